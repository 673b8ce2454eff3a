"""Every notebook cell tagged `recipe`, as a reader uses it: pasted alone, and with other data.

A recipe whose sample data is named `rows` and `labels` has each of `SWAPS` put in their place. Its
`dataset` must then yield `(x, y)` batches that hold every row once, padded, beside its own label.
Two optional keys in the cell's `recipe` metadata adjust that:

- `"also"`: names from `FURTHER_SWAPS` that the recipe must survive too.
- `"check"`: Python to run after the cell, among its names, in place of the check above. It is for
  a result of another form, such as packed rows. It runs after each swap too, so it should compare
  the result with `rows` and `labels`, not with fixed values.
"""

import ast
import contextlib
import io
import os
import sys

import numpy as np
import pytest
import tensorflow as tf
from helpers import NOTEBOOKS, ROOT
from processes import call_alone

from tools import recipe_docs

CELLS = recipe_docs.recipes_in(NOTEBOOKS)
RECIPES = [
    pytest.param(cell, id=f"{path.stem}-{cell['metadata']['recipe']['title']}")
    for path, cell in CELLS
]


def each_row(change):
    return lambda rows, labels: ([change(np.array(row)) for row in rows], labels)


SWAPS = {
    "float rows": each_row(lambda row: (row + 0.25).tolist()),
    "float labels": lambda rows, labels: (rows, [label + 0.7 for label in labels]),
    "an empty row": lambda rows, labels: ([rows[0], [], *rows[1:]], [*labels, len(labels)]),
}
FURTHER_SWAPS = {
    "vector steps": each_row(lambda row: np.stack([row, row + 20], axis=-1).tolist()),
    "arrays": each_row(lambda row: row.astype("float32") / 3),
    "big ids": each_row(lambda row: (row.astype("int64") + 2**53 + 1).tolist()),
    "an empty first row": lambda rows, labels: ([[], *rows], [*labels, len(labels)]),
    "a batch of empty rows": lambda rows, labels: ([[]] * 8 + rows, list(range(len(rows) + 8))),
}


def sample_data(tree):
    """The statements that assign `rows` and `labels`, by name."""
    return {
        target.id: node
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and target.id in ("rows", "labels")
    }


def run(source, swapped=None):
    """Run a cell, and return its names. `swapped` replaces its sample data."""
    tree, names = ast.parse(source), {"__name__": "__main__", "_swapped": swapped}
    if swapped:
        for name, node in sample_data(tree).items():
            node.value = ast.parse(f"_swapped[{name!r}]", mode="eval").body
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(tree, "<recipe>", "exec"), names)
    assert printed.getvalue().strip(), "A recipe prints its result: a script shows no last value."
    return names


def holds(padded, row):
    """Whether `padded` is `row`, with one step repeated before it or after it."""
    row = np.array(row).reshape(len(row), *padded.shape[1:])
    if row.dtype.kind == "f":
        row = row.astype(padded.dtype)  # TensorFlow reads a Python float as float32
    gap = len(padded) - len(row)
    ends = [(padded[: len(row)], padded[len(row) :]), (padded[gap:], padded[:gap])]
    return any(np.array_equal(real, row) and (rest == rest[:1]).all() for real, rest in ends)


def check_batches(dataset, rows, labels):
    """Each label is different, so it says which row must be beside it."""
    real, seen = np.concatenate([row for row in rows if len(row)]), []
    for x, y, *_ in dataset:
        x = x["values"] if isinstance(x, dict) and "values" in x else tf.nest.flatten(x)[0]
        x, y = x.numpy(), y.numpy()
        assert x.dtype.kind == real.dtype.kind, f"rows of {real.dtype} became {x.dtype}"
        assert x.dtype == real.dtype or isinstance(rows[-1], list), f"the rows became {x.dtype}"
        assert y.dtype.kind == np.array(labels).dtype.kind, f"the labels became {y.dtype}"
        for padded, label in zip(x, y, strict=True):
            found = np.flatnonzero(np.isclose(labels, label))
            assert len(found) == 1, f"{label} is none of the labels {labels}"
            assert holds(padded, rows[found[0]]), f"{rows[found[0]]} became {padded.tolist()}"
            seen.append(found[0])
    assert sorted(seen) == list(range(len(rows))), f"rows {seen} came out, of {len(rows)}"


def try_recipe(source, about, folder):
    os.chdir(folder)
    sys.modules["recipes"] = None  # importing it raises
    names = run(source)
    exec(about.get("check", ""), names)
    if len(sample_data(ast.parse(source))) < 2:
        assert not {"rows", "labels"} <= set(names), "Assign rows and labels on a line each."
        return
    rows = [np.array(row).tolist() for row in names["rows"]]
    swaps = {"other labels": lambda *data: data} | SWAPS
    for name, swap in (swaps | {key: FURTHER_SWAPS[key] for key in about.get("also", [])}).items():
        data = dict(zip(("rows", "labels"), swap(rows, list(range(len(rows)))), strict=True))
        try:
            names = run(source, data)
            if "check" in about:
                exec(about["check"], names)
            else:
                check_batches(names["dataset"], **data)
        except Exception as error:  # TensorFlow's errors don't all cross between processes
            raise AssertionError(f"With {name}, {data}: {error}") from error


@pytest.mark.parametrize("cell", RECIPES)
def test_a_recipe_runs_alone_and_on_other_data(cell, tmp_path):
    call_alone(try_recipe, "".join(cell["source"]), cell["metadata"]["recipe"], tmp_path)


SOUND = """
import numpy as np
import tensorflow as tf
rows = [[5, 3, 8], [2], [7, 4]]
labels = [1, 0, 1]
values = np.concatenate([row for row in rows if len(row)])
ragged = tf.RaggedTensor.from_row_lengths(values, [len(row) for row in rows])
dataset = tf.data.Dataset.from_tensor_slices((ragged, labels)).batch(2)
dataset = dataset.map(lambda x, y: (x.to_tensor(), y))
print(dataset)
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("import numpy", "import recipes, numpy", "import of recipes"),
        (" if len(row)", "", "With an empty row.*became float64"),
        ("(ragged, labels)", "(ragged, np.int64(labels))", "With float labels"),
        ("(values,", "(np.int64(values),", "With float rows"),
        ("(ragged, labels)", "(ragged, labels[::-1])", r"\[7, 4\] became \[5, 3, 8\]"),
        ("batch(2)", "batch(2, drop_remainder=True)", "came out, of 3"),
    ],
)
def test_a_wrong_recipe_is_caught(old, new, complaint, tmp_path):
    with pytest.raises((AssertionError, ImportError), match=complaint):
        call_alone(try_recipe, SOUND.replace(old, new), {}, tmp_path)


def test_the_page_of_recipes_is_current():
    assert (ROOT / "docs/recipes.md").read_text("utf-8") == recipe_docs.page(), "Run `make docs`."
