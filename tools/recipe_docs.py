"""Write docs/recipes.md from the notebooks' cells that are tagged `recipe`: `make docs`."""

from pathlib import Path

from .book import ROOT, Cell, anchored, parts, read, short_title, slug

INTRODUCTION = """\
# Recipes

The book's fixes in plain TensorFlow. Each runs when pasted into an empty file, and none needs the
`recipes` package. Put your own data in place of the sample at its top."""


def recipes_in(notebooks: list[Path]) -> list[tuple[Path, Cell]]:
    return [
        (path, cell)
        for path in notebooks
        for cell in read(path)["cells"]
        if "recipe" in cell["metadata"].get("tags", [])
    ]


def section(path: Path, cell: Cell) -> str:
    about = cell["metadata"]["recipe"]
    printed = "".join("".join(output.get("text", [])) for output in cell["outputs"])
    return (
        f"{anchored('###', about['title'])}\n\n{about['does']}\n\n"
        f"```python\n{''.join(cell['source'])}\n```\n\n```text\n{printed.rstrip()}\n```\n\n"
        f"Explained in [{short_title(path)}](../notebooks/{path.name})."
    )


def page() -> str:
    index, sections = [INTRODUCTION], []
    for part, notebooks in parts().items():
        found = recipes_in(notebooks)
        if not found:
            continue
        titles = [cell["metadata"]["recipe"]["title"] for _, cell in found]
        index += [f"**{part}**", "\n".join(f"- [{title}](#{slug(title)})" for title in titles)]
        sections += [f"## {part}", *(section(*recipe) for recipe in found)]
    return "\n\n".join([*index, *sections]) + "\n"


if __name__ == "__main__":
    (ROOT / "docs/recipes.md").write_text(page(), "utf-8", newline="\n")
