"""KerasHub's backbones, scaled down, with random weights."""

import judge
import keras
import numpy as np
import pytest

import recipes

pytestmark = pytest.mark.more
keras_hub = pytest.importorskip("keras_hub")
SIZES = dict(vocabulary_size=50, num_layers=2, num_heads=2, hidden_dim=8, intermediate_dim=16)
# The last row ends in id 0, which is a real token to GPT-2.
TOKENS = [np.int32(row) for row in ([5, 9, 2, 44, 7, 1], [8], [3, 12, 0])]
ROWS = {"token_ids": TOKENS, "padding_mask": [np.ones_like(row) for row in TOKENS]}


def test_a_task_that_compiles_itself_saves_and_loads(tmp_path):
    backbone = keras_hub.models.GPT2Backbone(**SIZES, max_sequence_length=64)
    model = keras_hub.models.GPT2CausalLM(backbone, preprocessor=None)
    recipes.ignore_padding(model, side="left").save(tmp_path / "model.keras")
    got = recipes.predict(keras.saving.load_model(tmp_path / "model.keras"), ROWS)
    assert judge.gap(got.values, recipes.predict(model, ROWS).values) < 2e-5


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["DistilBertBackbone", "GPT2Backbone"])
def test_a_backbone_on_either_side(kind, side, tmp_path):
    model = judge.scramble(getattr(keras_hub.models, kind)(**SIZES, max_sequence_length=64))
    right = [[model({name: rows[i][None] for name, rows in ROWS.items()})] for i in range(3)]
    assert recipes.check_padding(model, ROWS, side=side, step_weights=True).ok == (side == "right")
    recipes.ignore_padding(model, side=side).save(tmp_path / "model.keras")
    fixed = keras.saving.load_model(tmp_path / "model.keras")
    batch = fixed(next(iter(recipes.batches(ROWS, 3, side=side, multiple_of=8))))
    assert (
        judge.gap([[judge.part(batch, i, y, side)] for i, (y,) in enumerate(right)], right) < 2e-5
    )
    assert judge.gap([[np.array(y)[None]] for y in recipes.predict(fixed, ROWS)], right) < 2e-5
