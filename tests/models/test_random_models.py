"""Hold `ignore_padding`, `check_padding` and `predict` to the judge, on models composed at random.

`MODELS=500 pytest tests/models/test_random_models.py` tries more of them.
"""

import os

import judge
import keras
import numpy as np
import pytest
import tensorflow as tf
from random_models import random_case, with_holes
from sides import fixed_by_side

import recipes

pytestmark = [
    pytest.mark.more,
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
    pytest.mark.filterwarnings("ignore:You are using a softmax over axis"),
]
CLOSE = 2e-5
SIDES = ("right", "left")


@pytest.fixture(scope="module", params=range(int(os.environ.get("MODELS", "6"))))
def case(request):
    made = random_case(request.param)
    made.side = SIDES[request.param % 2]
    print(made.story)
    return made


def as_given(fields):
    return tuple(fields) if len(fields) > 1 else fields[0]


def test_fixed_outputs_and_gradients_on_either_side_and_after_loading(case, tmp_path):
    fields = with_holes(case.fields)
    right, slopes = judge.with_gradients(case.model, lambda: judge.alone(case.model, fields))
    for side, fixed in fixed_by_side(case.model, pad_value=0).items():
        if side == case.side:
            fixed.save(tmp_path / "model.keras")
            fixed = keras.saving.load_model(tmp_path / "model.keras")
        got, gradients = judge.with_gradients(
            fixed, lambda m=fixed, side=side: judge.together(m, fields, right, side, extra=2)
        )
        assert judge.gap(got, right) < CLOSE
        assert judge.gap(gradients, slopes) < 10 * CLOSE


def test_predict_gives_each_row_its_own_output(case):
    right, rows = judge.alone(case.model, case.fields), as_given(case.fields)
    for options in ({}, {"shapes": 1, "side": case.side}):
        got = recipes.predict(case.model, rows, **options)
        assert judge.gap([np.asarray(row)[None] for row in got], right) < CLOSE


def has_outputs(model, fields):
    try:
        outputs = [np.asarray(y) for y in tf.nest.flatten(judge.alone(model, fields))]
    except (tf.errors.OpError, ValueError):
        return False
    return all(y.size and np.isfinite(y).all() for y in outputs)


def padding_matters(case):
    """The judge's verdict. A maximum can hide a leak, so it tries other weights and rows."""
    model = case.model
    if any(isinstance(layer, keras.layers.TimeDistributed) for layer in model.layers):
        # This one goes wrong only when it is traced at a free length, as it is by fit.
        specs = as_given([tf.TensorSpec(x.shape, x.dtype) for x in model.inputs])
        traced = tf.function(lambda x: case.model(x), input_signature=[specs])
        model = lambda x: traced(tuple(x) if isinstance(x, list) else x)  # noqa: E731
    # Padding seldom beats several different steps to a maximum, but often beats copies of one.
    flat = [[np.repeat(row[:1], len(row), axis=0) for row in rows] for rows in case.fields]
    # An end of the row, as in [:, -1], can be out of the padding's reach unless the row is short.
    short = [[[row[:n] for row in rows] for rows in case.fields] for n in (1, 2)]
    short = [fields for fields in short if has_outputs(case.model, fields)]
    for draw, fields in enumerate([case.fields, flat] * 3 + short):
        right = judge.alone(judge.scramble(case.model, draw), fields)
        try:
            got = judge.together(model, fields, right, case.side, extra=draw)
        except (tf.errors.OpError, ValueError):
            return True
        if judge.gap(got, right) > CLOSE:
            return True
    return False


def test_check_padding_agrees_with_the_judge(case):
    rows = as_given(case.fields)
    check = recipes.check_padding(case.model, rows, side=case.side, step_weights=True)
    assert check.ok != padding_matters(case), check.message
    fixed = recipes.ignore_padding(case.model, side=case.side, pad_value=0)
    assert recipes.check_padding(fixed, rows).ok  # so a checker that always fails can't pass
