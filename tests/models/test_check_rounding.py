"""`check_padding` tells a change from rounding, at any precision and scale."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from recipes import check_padding

ROWS = [[3, 7, 2, 9, 4, 8, 5, 11], [6, 1], [12, 5, 9, 3]]
RANDOM = np.random.default_rng(0)
SERIES = [RANDOM.normal(size=(n, 3)).astype("float32") for n in (300, 2, 41)]
pytestmark = [
    pytest.mark.more,
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
]


def classifier(masked, last=lambda x: x, dtype=None, activation=None):
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(13, 8, mask_zero=masked, dtype=dtype)(ids)
    x = layers.GlobalAveragePooling1D(name="mean", dtype=dtype)(x)
    return keras.Model(ids, last(layers.Dense(3, activation, dtype=dtype)(x)))


@pytest.mark.parametrize("seed", range(5))
def test_16_bits_hide_no_fault(seed):
    keras.utils.set_random_seed(seed)
    model = classifier(False, dtype="mixed_float16", activation="sigmoid")
    check = check_padding(model if seed else lambda x: model(x), ROWS)
    assert check.message.startswith("FAILED") and check.layer == ("mean" if seed else None)
    assert model.layers[1].dtype_policy.name == "mixed_float16"


@pytest.mark.parametrize(
    "dtype", [pytest.param("mixed_float16", marks=pytest.mark.backends), "bfloat16", "float64"]
)
def test_no_precision_raises_a_false_alarm(dtype):
    keras.utils.set_random_seed(0)
    check = check_padding(classifier(True, dtype=dtype, activation="sigmoid"), ROWS)
    assert check.ok, check


def test_a_small_leak_in_16_bits_is_found_in_32():
    steps = keras.Input((None, 3))
    mask, half = ops.any(steps != 0, axis=-1), {"dtype": "mixed_bfloat16"}
    x = layers.Dense(4, **half)(steps)
    right = layers.GlobalAveragePooling1D(**half)(x, mask=mask)
    leak = layers.Rescaling(1e-3, **half)(layers.GlobalAveragePooling1D(name="leak", **half)(x))
    assert (
        check_padding(keras.Model(steps, layers.Add(**half)([right, leak])), SERIES).layer == "leak"
    )


LAST = {
    "a banned class": lambda x: x + np.float32([0, -1e9, 0]),
    "a class at minus infinity": lambda x: ops.softmax(x + np.float32([0, -np.inf, 0])),
    "a huge offset": lambda x: x + 1e9,
    "a tiny scale": lambda x: x * 1e-12,
    "a saturated sigmoid": lambda x: ops.sigmoid(x + 100),
    "only the best class": lambda x: ops.argmax(x + np.float32([0, 50, 0]), -1),
}


@pytest.mark.parametrize("name", LAST)
def test_the_scale_of_the_outputs_neither_hides_nor_makes_a_fault(name):
    keras.utils.set_random_seed(0)
    check = check_padding(classifier(False, LAST[name]), ROWS)
    assert check.message.startswith("FAILED") and check.layer == "mean", check
    assert check_padding(classifier(True, LAST[name]), ROWS).ok


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_function_is_held_to_its_own_scale(scale):
    def model(x, leak):
        x = np.asarray(x)
        sums = (x.sum(1) + np.float32(leak) * (x == 0).all(-1).any(1)[:, None]) * np.float32(scale)
        return np.concatenate([sums, np.full((len(x), 1), -1e9 * max(scale, 1), "float32")], 1)

    assert check_padding(lambda x: model(x, 0), SERIES).ok
    # The sums are some 10 apart, so this is a few parts in 10,000.
    assert check_padding(lambda x: model(x, 0.005), SERIES).message.startswith("FAILED")


@pytest.mark.parametrize("seed", range(6))
def test_an_untrained_model_cant_pass_by_luck(seed):
    keras.utils.set_random_seed(seed)
    ids = keras.Input((None,), dtype="int32")
    mask = ops.not_equal(ids, 0)
    x = ops.where(mask[..., None], layers.Embedding(13, 8)(ids), 0.0)
    x = layers.Conv1D(8, 3, padding="same")(x)
    x = layers.MultiHeadAttention(2, 4)(x, x, attention_mask=mask[:, None, :])
    model = keras.Model(ids, layers.Dense(1)(layers.GlobalMaxPooling1D(name="pool")(x)))
    assert check_padding(model, ROWS).layer == "pool"


def test_long_rows_dont_hide_an_unmasked_maximum():
    model = keras.Sequential([layers.Embedding(5000, 2), layers.GlobalMaxPooling1D(name="pool")])
    assert check_padding(model, [RANDOM.integers(1, 5000, n) for n in (900, 700)]).layer == "pool"


def test_nor_do_they_where_a_short_row_has_no_answer():
    def model(x):  # the padding wins the maximum only if no step is above zero
        return (x - ops.max(x, axis=1, keepdims=True))[:, 40:]

    rows = [np.resize([-1.0, 2.0, 3.0], n) for n in (50, 60)]
    assert "don't show it, but one of length 50 does" in check_padding(model, rows).message


def test_a_fault_that_only_a_short_row_shows_is_said_to_be_one():
    x = keras.Input((None,), dtype="int32")
    model = keras.Model(x, layers.Conv1D(2, 3, padding="same")(layers.Embedding(9, 2)(x))[:, 0])
    message = check_padding(model, [[1, 2, 3, 4], [5, 6, 7]]).message
    assert "These examples don't show it, but one of length 1 does, made from row 1." in message
    message = check_padding(model, [[1, 2, 3, 4], [5]]).message
    assert message.startswith("FAILED") and "These examples" not in message


def test_weights_that_only_happen_to_hide_a_fault_are_replaced():
    model = keras.Sequential(
        [keras.Input((None,)), layers.Embedding(13, 2), layers.GlobalMaxPooling1D()]
    )
    model.set_weights([np.arange(1.0, 27).reshape(13, 2)])  # the padding's are the lowest
    assert "training will expose" in check_padding(model, ROWS).message
    model.trainable = False
    assert check_padding(model, ROWS).ok


def test_an_answer_near_zero_keeps_the_rounding_of_its_sums():
    rows = [row + 1000 for row in SERIES]

    def centred(x):
        real = ops.cast(x != 0, "float32")
        return ops.mean(x, 1) / ops.mean(real, 1) - 1000

    check = check_padding(centred, rows)
    assert check.ok and check.difference > 1e-5


def test_a_change_that_is_undone_later_is_no_fault():
    steps = keras.Input((None, 3))
    share = ops.mean(ops.cast(steps != 0, "float32"), 1)
    assert check_padding(keras.Model(steps, ops.mean(steps, 1) / share), SERIES).ok


def test_a_function_that_gives_every_row_one_answer_is_not_passed():
    check = check_padding(lambda x: ops.mean(ops.cast(x, "float32"), 1) + 1e12, ROWS)
    assert not check.ok and check.message.startswith("CAN'T TELL")
    assert check_padding(lambda x: ops.sum(x, 1), ROWS[:1]).ok
