"""`check_padding` on arrays that are padded already."""

import json
import re

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops
from keras.utils import pad_sequences

import recipes
from recipes import audit, check_padding, ignore_padding

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
ROWS = [[2], [1, 3, 4], [3, 3, 1, 2, 4], [4, 1, 2, 2, 1, 3]]
LEFT, RIGHT = pad_sequences(ROWS, 8), pad_sequences(ROWS, 8, padding="post")


def on_ids(*stack, width=8, mask_zero=False):
    embedding = L.Embedding(5, 2, mask_zero=mask_zero, name="embedding")
    return keras.Sequential([keras.Input((width,)), embedding, *stack])


@pytest.mark.parametrize("width", [8, None])
def test_the_padding_is_checked_where_the_arrays_have_it(width):
    first = on_ids(L.Lambda(lambda x: x[:, 0], name="first"), width=width)
    assert check_padding(first, RIGHT).ok
    for x in (LEFT, np.vstack([RIGHT, LEFT])):
        check = check_padding(first, x)
        assert check.layer == "first" and "Padding on the left changes" in check.message
    assert 'pad_sequences(..., padding="post")' in check.message


def test_a_fixed_length_model_must_pass_on_both_sides_of_unpadded_rows():
    first = on_ids(L.Lambda(lambda x: x[:, 0]))
    assert not check_padding(first, ROWS).ok and check_padding(first, ROWS, side="right").ok


def test_the_arrays_own_width_is_checked():
    def wrong_when_wide(x):
        return ops.sum(x, 1) + ops.cast(ops.shape(x)[1] > 100, x.dtype)

    assert check_padding(wrong_when_wide, RIGHT).ok
    assert not check_padding(wrong_when_wide, pad_sequences(ROWS, 200)).ok


def test_rows_too_short_for_a_kernel_do_not_stop_the_check():
    model = on_ids(L.Conv1D(2, 3), L.GlobalAveragePooling1D())
    assert check_padding(model, pad_sequences([[], *ROWS], 8)).message.startswith("FAILED: Padding")


def test_a_mask_is_offered_to_a_fixed_length_model():
    assert "give 'embedding' mask_zero=True" in check_padding(on_ids(L.SimpleRNN(2)), LEFT).message


def test_readings_are_offered_their_pad_value():
    model = keras.Sequential([L.GlobalMaxPooling1D()])
    series = [[[-1.0], [-2.0]], [[-3.0]]]
    for value, code in ((None, "0"), (9, "9"), (np.nan, 'float("nan")')):
        x = pad_sequences(series, 4, "float32", value=value or 0)
        assert not (check := check_padding(model, x, pad_value=value)).ok
        assert value is np.nan or f"ignore_padding(model, pad_value={code})" in check.message


def test_a_model_made_for_the_other_side_is_refused():
    fixed = ignore_padding(on_ids(L.GlobalAveragePooling1D()), side="right")
    with pytest.raises(ValueError, match="seem to be padded on the left"):
        check_padding(fixed, LEFT)
    starts_with_zero = pad_sequences([[0, *row] for row in ROWS], 8, padding="post")
    assert check_padding(fixed, starts_with_zero).ok
    with pytest.raises(ValueError, match="Row 0 has the pad value at both ends"):
        check_padding(on_ids(L.GlobalAveragePooling1D()), starts_with_zero)


def test_padding_with_another_value_is_not_taken_for_data():
    model, x = on_ids(L.GlobalAveragePooling1D()), pad_sequences([[1, 2], [3], [2] * 8], 8, value=4)
    for checked in (model, ignore_padding(model)):
        with pytest.raises(ValueError, match=r"start in a run of 4.*give pad_value=4"):
            check_padding(checked, x)
    assert not check_padding(model, x, pad_value=4).ok
    assert check_padding(ignore_padding(model, pad_value=4), x).ok


@pytest.mark.parametrize("padding", ["pre", "post"])
@pytest.mark.parametrize("check", [check_padding, audit])
def test_padding_that_was_scaled_is_not_taken_for_data(check, padding):
    rows = [np.arange(2 * n).reshape(n, 2) + 5.0 for n in (2, 3, 1, 6)]
    x = (pad_sequences(rows, dtype="float32", padding=padding) - [1, 2]) / [3, 7]
    model = keras.Sequential([keras.Input((None, 2)), L.Masking(), L.GlobalAveragePooling1D()])
    with pytest.raises(ValueError, match="scale first and pad afterwards") as caught:
        check(model, x)
    offered = json.loads(re.search(r"give pad_value=(\[.*?\])", str(caught.value))[1])
    assert offered == pytest.approx([-1 / 3, -2 / 7])
    assert not check_padding(model, x, pad_value=offered).ok
    assert check_padding(ignore_padding(model, pad_value=offered), x).ok


def test_padded_targets_lose_the_same_timesteps():
    tagger, tags = on_ids(L.Dense(2, "softmax"), mask_zero=True), LEFT % 2
    # Initial weights can give every token nearly one loss, and then every mean of them agrees.
    tagger.set_weights([np.arange(10.0).reshape(5, 2), np.diag([1.0, 0.0]), np.zeros(2)])
    tagger.compile("sgd", "sparse_categorical_crossentropy")
    assert check_padding(tagger, LEFT).ok
    assert "per_token" in check_padding(tagger, LEFT, targets=tags).message
    tagger.compile("sgd", recipes.per_token("sparse_categorical_crossentropy"))
    assert check_padding(tagger, LEFT, targets=tags).ok


def test_time_distributed_is_not_blamed_for_a_length_that_the_model_never_leaves_free():
    assert check_padding(on_ids(L.TimeDistributed(L.Dense(2))), LEFT).ok


def test_batches_asks_whether_an_array_is_padded():
    with pytest.raises(ValueError, match=r"^Is the data padded already\?.*recipes\.unpad\(X\)"):
        recipes.batches((LEFT, [0, 1, 0, 1]), 32, pad_value=0)


def test_a_layer_that_uses_a_mask_is_told_to_get_one():
    class MaskedSum(keras.Layer):
        def call(self, x, mask=None):
            return ops.sum(
                x + 1 if mask is None else (x + 1) * ops.cast(mask[..., None], x.dtype), 1
            )

    check = check_padding(MaskedSum(), [[[1.0], [2.0]], [[3.0]]])
    assert "put it after keras.layers.Masking(0.0)" in check.message


def test_two_examples_are_not_taken_for_values_and_their_mask():
    rows = [np.array([[2.0], [4.0]], "float32"), np.array([[6.0]], "float32")]
    values, mask = keras.Input((None, 1)), keras.Input((None,), dtype="bool")
    by_hand = keras.Model(
        {"values": values, "mask": mask}, L.GlobalAveragePooling1D()(values, mask)
    )
    assert recipes.predict(by_hand, rows, with_mask=True).tolist() == [[3], [6]]
    assert check_padding(by_hand, rows, with_mask=True).ok
    fixed = ignore_padding(keras.Model(values, L.GlobalAveragePooling1D()(values)), with_mask=True)
    assert recipes.predict(fixed, rows).tolist() == [[3], [6]]
    assert check_padding(fixed, rows).ok
