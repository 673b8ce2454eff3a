"""Lessons that open with their short answer as a code cell, and what they claim about their scores.

An assert in such a lesson holds for any data. What its text says about the book's own data is
checked by `check_claims(printed)`, in `test_<name>_lesson.py` for the notebook `NN_<name>.ipynb`.
`printed(text)` gives the output of the one code cell whose source holds `text`. `test_notebooks.py`
calls it on the saved outputs, and on papermill's run with another seed, so it costs no further run.
"""

import importlib
import re

import nbformat
from helpers import NOTEBOOKS


def short_answers_in_markdown(notebook):
    return re.findall(r"```python\n(.*?)```", notebook.cells[0].source, re.S)


# All but the tour, and those that have their short answer in the Markdown under the title.
LESSONS = [path for path in NOTEBOOKS[1:] if not short_answers_in_markdown(nbformat.read(path, 4))]


def text_of(cell):
    return "".join(
        output.get("text") or output.get("data", {}).get("text/plain", "")
        for output in cell.outputs
    )


def numbers(text):
    return [float(number) for number in re.findall(r"\d+\.?\d*", text)]


def check_claims(path, ran=None):
    """On the saved outputs, or on those of `ran`."""
    saved = nbformat.read(path, 4)
    outputs = {cell.id: text_of(cell) for cell in (ran or saved).cells if cell.cell_type == "code"}

    def printed(text):
        (cell,) = [cell for cell in saved.cells if cell.cell_type == "code" and text in cell.source]
        return outputs[cell.id]

    importlib.import_module(f"test_{path.stem[3:]}_lesson").check_claims(printed)
