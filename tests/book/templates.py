"""Run a notebook that has a data cell on other files, and get back what it computed."""

import pickle
import re

import nbformat
from helpers import NOTEBOOKS
from kernels import execute


def notebook(number):
    (path,) = [path for path in NOTEBOOKS if int(path.name[:2]) == number]
    return path


def cell(number, text):
    """The source of the one code cell that holds `text`."""
    cells = nbformat.read(notebook(number), 4).cells
    (source,) = [one.source for one in cells if one.cell_type == "code" and text in one.source]
    return source


def run(number, data, wanted, tmp_path):
    """Run all of it with papermill, changing only its data cell. Return the value of `wanted`."""
    result, copy = tmp_path / "result.pickle", nbformat.read(notebook(number), 4)
    save = (
        f"import pathlib, pickle\npathlib.Path({str(result)!r}).write_bytes(pickle.dumps({wanted}))"
    )
    copy.cells.append(nbformat.v4.new_code_cell(save))
    nbformat.write(copy, tmp_path / "copy.ipynb")
    execute(tmp_path / "copy.ipynb", None, data, notebook(number).parent)
    return pickle.loads(result.read_bytes())


def run_cells(number, data, *texts):
    """Run only the imports and the cells that hold `texts`, in this process. Return their names."""
    setup, names = cell(number, "\nimport recipes\n"), {}
    exec("\n".join(re.findall(r"^(?:import|from) (?!diagrams).*", setup, re.M)), names)
    exec(cell(number, "seed = 0"), names)
    names.update(data)
    for text in texts:
        exec(cell(number, text), names)
    return names
