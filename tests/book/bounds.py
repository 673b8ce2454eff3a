"""Hold each number that varies to a bound of its own.

nbval doesn't compare the output of a cell tagged `nbval-ignore-output`. So `varying/<notebook>.txt`
has what each such cell must print, in the cells' order, with a line of `---` between two cells:

    Test accuracy: {85..93}%. Baseline: 49.9%. Predicted: {text}

`{85..93}` is a number in that range, with its ends. `{text}` is any text that has no digit. All the
rest must be printed as it stands, apart from spaces and line breaks. Both the saved outputs and
those of nbval's run are held to it.
"""

import re
from pathlib import Path

FOLDER = Path(__file__).parent / "varying"
TAG = "nbval-ignore-output"
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?"
RANGE = r"\{(-?[\d.]+?)\.\.(-?[\d.]+)\}"
TOKEN = re.compile(rf"{RANGE}|\{{text\}}|{NUMBER}|\w+|\S")


def varies(cell):
    return TAG in cell.metadata.get("tags", [])


def expected_by_cell(path, notebook):
    file, cells = FOLDER / f"{path.stem}.txt", list(filter(varies, notebook.cells))
    texts = file.read_text("utf-8").split("\n---\n") if file.exists() else []
    assert len(texts) == len(cells), f"{file} needs one text for each cell tagged {TAG}."
    return {cell.id: text for cell, text in zip(cells, texts, strict=True)}


def printed_in(outputs):
    """The text of a cell's outputs, apart from its pictures."""
    return "\n".join(
        output.get("text") or output["data"]["text/plain"]
        for output in outputs
        if "image/png" not in output.get("data", {})
    )


def check(printed, expected):
    pattern, ranges = "", []
    for token in TOKEN.finditer(expected):
        if token[1]:
            pattern += f" ((?:- )?{NUMBER})"
            ranges.append((float(token[1]), float(token[2])))
        else:
            pattern += r"\D*" if token[0] == "{text}" else " " + re.escape(token[0])
    found = re.fullmatch(pattern, "".join(f" {token[0]}" for token in TOKEN.finditer(printed)))
    both = f"It printed:\n{printed}\n\nand {FOLDER.name}/ expects:\n{expected}"
    assert found, f"The text differs. {both}"
    for number, (low, high) in zip(found.groups(), ranges, strict=True):
        value = float(re.sub("[ ,]", "", number))
        assert low <= value <= high, f"{value:g} is outside {low:g}..{high:g}. {both}"
