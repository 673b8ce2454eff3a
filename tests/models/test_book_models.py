"""The models that the book recommends. `make test-more` runs this on both versions of Keras.

A notebook cell tagged `model` defines one function that makes a model. The cell's `check_padding`
metadata holds the options that the notebook uses with it.
"""

import json

import keras
import numpy as np
import pytest
from helpers import NOTEBOOKS

import recipes

pytestmark = [
    pytest.mark.more,
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
]
CELLS = [
    pytest.param(cell, id=f"{path.stem}-cell{number}")
    for path in NOTEBOOKS
    for number, cell in enumerate(json.loads(path.read_text("utf-8"))["cells"])
    if "model" in cell["metadata"].get("tags", [])
]


def rows_for(spec):
    random, lengths = np.random.default_rng(0), (2, 7, 4)
    if spec.name == "segment_ids":
        return [np.ones(n, "int32") for n in lengths]
    if spec.name == "positions":
        return [np.arange(n, dtype="int32") for n in lengths]
    if spec.dtype == "int32":
        return [random.integers(2, 10, n, dtype="int32") for n in lengths]
    return [random.normal(size=(n, *spec.shape[2:])).astype("float32") for n in lengths]


def test_the_cells_are_found():
    assert len(CELLS) >= 13


@pytest.mark.parametrize("cell", CELLS)
def test_padding_changes_nothing_before_or_after_saving(cell, tmp_path):
    made, options = {}, cell["metadata"]["check_padding"]
    names = {"keras": keras, "layers": keras.layers, "ops": keras.ops, "recipes": recipes}
    exec("".join(cell["source"]), names, made)
    keras.utils.set_random_seed(0)
    (make,) = made.values()
    model = make()
    inputs = {spec.name: rows_for(spec) for spec in model.inputs if spec.name != "mask"}
    rows = inputs if len(inputs) > 1 else inputs.popitem()[1]
    model.save(tmp_path / "model.keras")
    for candidate in (model, keras.saving.load_model(tmp_path / "model.keras")):
        check = recipes.check_padding(candidate, rows, **options)
        assert check.ok, check.message
