"""Every notebook, with other parameters. nbval compares the saved outputs in the same run."""

import re

import nbformat
import papermill
import pytest
from helpers import NOTEBOOKS

PARAMETERS = {"seed": 7, "batch_size": 48}
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def test_the_notebooks_are_numbered_without_a_gap():
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(max(len(NOTEBOOKS), 16)))


@every_notebook
def test_the_asserts_hold_with_other_parameters(path, tmp_path):
    # papermill accepts a parameter that the notebook never reads.
    assert set(papermill.inspect_notebook(path)) == set(PARAMETERS)
    ran = papermill.execute_notebook(
        path, tmp_path / path.name, PARAMETERS, cwd=path.parent, progress_bar=False
    )
    assert all(cell.execution_count for cell in ran.cells if cell.cell_type == "code")


@every_notebook
def test_the_saved_outputs_are_one_clean_run(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output["data"].get("text/plain", "")
        assert not re.search(r"(?<![\w>])/\w+/|Traceback|WARNING|INFO:|0x[0-9a-f]{6}", text)


@every_notebook
def test_no_cell_escapes_the_checks(path):
    for cell in code_cells(path):
        assert set(cell.metadata.get("tags", [])) <= {"parameters", "solution", "model"}
        assert not re.search(r"NBVAL_|PYTEST_VALIDATE|sys\.path", cell.source)


@every_notebook
def test_the_solutions_are_collapsed(path):
    solutions = [cell for cell in code_cells(path) if "solution" in cell.metadata.get("tags", [])]
    assert len(solutions) in (2, 3)
    assert all(cell.metadata.jupyter.source_hidden for cell in solutions)
