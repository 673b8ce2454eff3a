import keras
import numpy as np
import pytest
import simulated_gpu
import tensorflow as tf
from helpers import model_of_all
from keras import layers, ops

from recipes import check_padding, pad, segment_mask

ROWS = [[1, 2, 3], [4], [2, 2, 1, 4, 3]]
SERIES = [np.float32([[1, 2], [3, -1]]), np.float32([[0.5, 1]])]
KERAS_3_16 = keras.__version__ == "3.16.0"  # its LSTM drops masks, and TimeDistributed steps
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def model_of(body, mask_zero=True):
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(5, 4, mask_zero=mask_zero)(ids)
    return keras.Model(ids, body(x, ops.not_equal(ids, 0)))


def stack(*parts):
    return keras.Sequential(
        [keras.Input((None,), dtype="int32"), layers.Embedding(5, 4, mask_zero=True), *parts]
    )


def mean(x, mask=None, name="culprit"):
    return layers.GlobalAveragePooling1D(name=name)(x, mask=mask)


def attend(x, **options):
    return layers.MultiHeadAttention(2, 4, dropout=0.5, name="attention")(x, x, **options)


CORRECT = {
    "lstm": lambda x, m: layers.Dense(3, "softmax")(layers.LSTM(3, dropout=0.5)(x)),
    "stacked": lambda x, m: layers.LSTM(3)(layers.GRU(3, return_sequences=True)(x, mask=m), mask=m),
    "both ways": lambda x, m: layers.Bidirectional(layers.LSTM(3))(x),
    "normalised": lambda x, m: mean(layers.BatchNormalization()(layers.Dropout(0.5)(x))),
    "attention": lambda x, m: mean(layers.LayerNormalization()(attend(x))),
    "attention mask": lambda x, m: mean(attend(x * 1, attention_mask=m[:, None, :]), m),
    "convolution": lambda x, m: mean(
        layers.Conv1D(4, 3, padding="same")(x * ops.cast(m[..., None], "float32")), m
    ),
    "per step": lambda x, m: layers.Dense(2)(x),
    "two outputs": lambda x, m: {"steps": layers.Dense(5)(x), "whole": mean(x)},
    # Keras 3.13 loses an input's mask when it casts it, so this one is given.
    "half precision": lambda x, m: layers.GRU(8, dtype="mixed_bfloat16")(x, mask=m),
}


def assert_ok_unless_cudnn_refuses(check, it_would=True):
    """On a GPU, Keras raises for a mask that doesn't hide just the end of each row."""
    if it_would and simulated_gpu.is_on():
        assert not check.ok and "runs on cuDNN" in check.message
    else:
        assert check.ok and check and check.layer is None, check


@pytest.mark.parametrize("name", CORRECT)
def test_no_false_alarm(name):
    side = "left" if len(name) % 2 else "right"
    check = check_padding(model_of(CORRECT[name]), ROWS, side=side)
    assert_ok_unless_cudnn_refuses(check, side == "left" and name in ("stacked", "both ways"))


FAULTY = {
    "convolution": (
        lambda x, m: mean(layers.Conv1D(4, 3, padding="same", name="c")(x), m),
        "c",
        "takes no mask",
    ),
    "operator": (lambda x, m: mean(x * 2.0), "culprit", "lost at 'multiply"),
    "maximum": (lambda x, m: layers.GlobalMaxPooling1D(name="c")(x), "c", "takes no mask"),
    "attention": (lambda x, m: mean(attend(x * 1), m), "attention", "lost at 'multiply"),
    "last step": (
        lambda x, m: layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)[:, -1],
        "get_item",
        "Operations never see masks",
    ),
    "nested": (
        lambda x, m: keras.Sequential([layers.Dense(3), layers.GlobalMaxPooling1D(name="c")])(x),
        "c",
        "takes no mask",
    ),
    "strided": (lambda x, m: layers.Conv1D(2, 3, 2, "same", name="c")(x), "c", "takes no mask"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_names_the_layer_and_the_cause(name):
    body, layer, words = FAULTY[name]
    check = check_padding(model_of(body), ROWS)
    assert not check and not check.ok and check.difference > 1e-4
    assert check.layer.startswith(layer) and words in check.message, check


def test_time_distributed_is_named_when_it_crashes_the_traced_model():
    model = model_of(
        lambda x, m: mean(layers.TimeDistributed(layers.Dense(1), name="c")(x), m, "m")
    )
    check = check_padding(model, ROWS * 3)
    assert (check.ok, check.layer) == ((False, "c") if KERAS_3_16 else (True, None))


def test_stacked_lstms_follow_the_keras_version():
    check = check_padding(
        stack(layers.LSTM(3, return_sequences=True, name="a"), layers.LSTM(3, name="b")), ROWS
    )
    assert (check.ok, check.layer) == ((False, "b") if KERAS_3_16 else (True, None))
    assert check.ok or "lost at 'a'" in check.message


def test_a_taggers_lost_mask_follows_the_keras_version():
    model = stack(
        layers.LSTM(3, return_sequences=True, name="a"), layers.Dense(1, kernel_initializer="zeros")
    )
    check = check_padding(model, ROWS)
    assert (check.ok, check.layer) == ((False, "a") if KERAS_3_16 else (True, None))
    assert check.ok or "step_weights" in check.message
    assert check_padding(model, ROWS, step_weights=True).ok


def test_a_lost_mask_fails_even_when_real_answers_agree():
    check = check_padding(model_of(lambda x, m: layers.Dense(1)(x * 0.0)), ROWS)
    assert not check.ok and check.difference == 0 and check.layer.startswith("multiply")
    assert check_padding(model_of(lambda x, m: layers.Dense(1)(x), mask_zero=False), ROWS).ok


def test_a_subclassed_model_is_checked_without_a_layer():
    class Tagger(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.embed = layers.Embedding(5, 4, mask_zero=True)

        def call(self, ids):
            return self.embed(ids) * 2.0

    model = Tagger()
    check = check_padding(model, ROWS)
    assert not check.ok and check.layer is None and "mask is lost" in check.message


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x)], ids=["model", "callable"])
def test_zero_biases_dont_hide_left_padding_and_the_model_is_unchanged(wrap):
    model = keras.Sequential([keras.Input((None, 2)), layers.BatchNormalization(), layers.LSTM(3)])
    before = [v.numpy() for v in model.variables]
    check = check_padding(wrap(model), SERIES, side="left")
    assert not check.ok and "training will expose" in check.message
    assert all(np.array_equal(a, v.numpy()) for a, v in zip(before, model.variables, strict=True))


def test_nan_is_a_failure():
    check = check_padding(stack(layers.GlobalAveragePooling1D(name="mean")), [[1, 2], []])
    assert not check.ok and np.isnan(check.difference) and check.layer == "mean"
    assert_ok_unless_cudnn_refuses(check_padding(stack(layers.LSTM(2)), [[1, 2], []]))
    assert check_padding(stack(layers.Dense(2)), [[1, 2], []], side="left").ok


def test_nan_among_the_padding_is_a_failure_too():
    assert np.isnan(check_padding(lambda x: x * x / x, SERIES).difference)


def test_the_pad_value_must_be_the_masked_value():
    model = keras.Sequential([layers.Masking(-1.0), layers.GRU(3, name="gru")])
    assert check_padding(model, SERIES, pad_value=-1).ok
    assert check_padding(model, SERIES).layer == "gru"
    assert not model.built


def test_two_inputs_padded_on_different_sides():
    source, target = (keras.Input((None,), dtype="int32", name=n) for n in ("source", "target"))
    embed = layers.Embedding(5, 4, mask_zero=True)
    context = layers.GRU(4)(embed(source))
    outputs = layers.GRU(4, return_sequences=True)(embed(target), initial_state=context)
    model = keras.Model({"source": source, "target": target}, outputs)
    rows = {"source": ROWS, "target": [[1], [2, 3, 4, 1, 2], [3, 3]]}
    check = check_padding(model, rows, side={"source": "left"}, step_weights=True)
    assert_ok_unless_cudnn_refuses(check)


def test_a_mask_input_and_a_dataset():
    def total(x):
        return tf.reduce_sum(tf.where(x["mask"], x["values"], 0), 1)

    dataset = tf.data.Dataset.from_tensor_slices(tf.ragged.constant(ROWS))
    assert check_padding(total, dataset, pad_value=9, with_mask=True).ok
    assert (
        check_padding(lambda x: tf.reduce_sum(x, 1), dataset, pad_value=1).difference == 52
    )  # 4 + 48


def test_inner_axes_are_padded_too():
    nested = [[[1.0], [2.0, 3.0]], [[4.0]]]
    assert check_padding(lambda x: tf.reduce_sum(x, [1, 2]), nested).ok
    assert not check_padding(lambda x: tf.reduce_sum(tf.reduce_mean(x, 2), 1), nested).ok


def test_a_table_of_positions_limits_the_padding_but_is_no_fault():
    def body(x, mask):
        positions = ops.cumsum(ops.ones_like(mask, "int32"), 1) - 1
        return mean(x + layers.Embedding(7, 4)(positions), mask)

    assert check_padding(model_of(body), ROWS).ok
    assert not check_padding(model_of(body), ROWS, side="left").ok


def test_a_free_time_axis_is_not_asked_for_when_there_is_one():
    model = model_of(lambda x, m: layers.GlobalMaxPooling1D()(layers.Conv1D(2, 3)(x)))
    with pytest.raises(ValueError, match=r"row 1 alone.*needs more timesteps") as error:
        check_padding(model, ROWS)
    assert "variable time axis" not in str(error.value)
    with pytest.raises(ValueError, match="any targets as targets="):
        check_padding(model, (ROWS, [0, 1, 0]))


def test_a_batch_that_raises_is_a_failure_with_its_cause():
    check = check_padding(lambda x: np.sum(x).reshape(len(x)), ROWS)
    assert not check.ok and "cannot reshape" in check.message


def test_a_mean_over_the_rows_is_refused():
    with pytest.raises(ValueError, match="batch as its first axis"):
        check_padding(lambda x: ops.sum(x), ROWS)


def test_an_unbuilt_subclass_gets_its_own_verdict():
    class Net(keras.Model):
        def __init__(self, mask=True):
            super().__init__()
            self.embed = layers.Embedding(5, 4, mask_zero=mask)
            self.average = layers.GlobalAveragePooling1D()

        def get_config(self):
            return {}

        def call(self, ids):
            return self.average(self.embed(ids))

    assert not check_padding(Net(mask=False), ROWS).ok
    assert check_padding(Net(), ROWS).ok
    assert "Timestep 1 of row 0 is real" in check_padding(Net(), [[1, 0, 2], [3]]).message


@pytest.mark.backends
def test_a_real_reading_that_is_masked_fails():
    model = keras.Sequential([layers.Masking(name="m"), layers.GlobalAveragePooling1D()])
    check = check_padding(model, [[[1.0]], [[2.0], [0.0], [3.0]]])
    assert not check.ok and check.layer == "m" and "Timestep 1 of row 1 is real" in check.message


def test_a_real_zero_is_no_fault_where_nothing_masks_it():
    rows = [[[1.0]], [[2.0], [0.0], [3.0]]]
    model = keras.Sequential([keras.Input((None, 1)), layers.Masking(-1.0), layers.GRU(2)])
    assert check_padding(model, rows, pad_value=-1.0).ok
    inputs = {"values": keras.Input((None, 1)), "mask": keras.Input((None,), dtype="bool")}
    model = keras.Model(inputs, mean(inputs["values"], inputs["mask"]))
    assert check_padding(model, rows, with_mask=True).ok
    assert not check_padding(model_of(lambda x, m: mean(x, m), False), [[1, 0, 2], [3]]).ok


def test_a_merge_that_spoils_a_mask_is_named():
    def joined(x, mask):
        return layers.Concatenate(name="merge")([x, x * 2.0])

    check = check_padding(model_of(lambda x, m: layers.LSTM(2)(joined(x, m))), ROWS)
    assert not check.ok and check.layer == "merge" and "merges a masked input" in check.message
    check = check_padding(model_of(lambda x, m: layers.Dense(2)(joined(x, m))), ROWS)
    assert not check.ok and check.layer == "merge" and "loss" in check.message


def test_a_random_model_is_called_random():
    class AlwaysOn(layers.Dropout):
        def call(self, inputs, training=False):
            return super().call(inputs, training=True)

    check = check_padding(model_of(lambda x, m: mean(AlwaysOn(0.5, name="d")(x), m)), ROWS)
    assert not check.ok and check.layer == "d"
    assert check.message.startswith("CAN'T TELL: The model is random")


@pytest.mark.skipif(not KERAS_3_16, reason="in older versions the model's `training` wins")
def test_dropout_called_with_training_is_called_random():
    model = model_of(lambda x, m: mean(layers.Dropout(0.5, name="d")(x, training=True)))
    check = check_padding(model, ROWS)
    assert not check.ok and check.layer == "d" and "random" in check.message


def test_many_rows_are_thinned_out_but_for_the_shortest_and_longest():
    seen = set()

    def total(x):
        seen.update(np.count_nonzero(x, axis=1).tolist())
        return ops.sum(x, 1)

    assert check_padding(total, [[1] * n for n in range(200, 0, -1)]).ok
    assert {1, 200} <= seen and len(seen) == 32


def test_multiple_of_is_for_a_model_that_needs_it():
    def halves(x):
        return ops.sum(ops.max(ops.reshape(x, (x.shape[0], x.shape[1] // 2, 2)), 2), 1)

    with pytest.raises(ValueError, match="give multiple_of"):
        check_padding(halves, ROWS)
    assert check_padding(halves, ROWS, multiple_of=2).ok
    assert check_padding(lambda x: x[:, ::2], ROWS, multiple_of=4).ok


@pytest.mark.parametrize("model", [lambda x: x[:, -1], lambda x: ops.min(x, 1)])
def test_multiple_of_hides_nothing_by_padding_every_row(model):
    assert not check_padding(model, ROWS, multiple_of=8).ok


def test_a_model_of_one_width_leaves_nothing_to_compare():
    check = check_padding(lambda x: ops.reshape(x, (len(x), 16)), SERIES, multiple_of=8)
    assert not check.ok and check.message.startswith("CAN'T TELL")


@pytest.mark.backends
def test_batch_statistics_are_checked_in_training():
    def body(x, mask, masked):
        x = layers.Dropout(0.5)(x)
        x = layers.BatchNormalization(name="norm")(x, mask=mask if masked else None)
        return mean(x, mask)

    wrong, right = (model_of(lambda x, m, masked=k: body(x, m, masked), False) for k in (0, 1))
    before = [ops.convert_to_numpy(v) for v in wrong.variables]
    check = check_padding(wrong, ROWS, training=True)
    assert not check.ok and check.layer == "norm" and "in training" in check.message
    assert all(map(np.array_equal, before, map(ops.convert_to_numpy, wrong.variables)))
    assert check_padding(right, ROWS, training=True).ok
    assert not any("call" in vars(layer) for layer in wrong.layers)


def test_every_kind_of_dropout_is_off_in_training():
    def body(x, mask):
        x = attend(layers.GaussianNoise(1.0)(x))
        return layers.GRU(3, dropout=0.5, recurrent_dropout=0.5)(x, mask=mask)

    assert check_padding(model_of(body), ROWS, training=True).ok


def test_running_statistics_count_though_no_answer_shows_them():
    class Tally(layers.Layer):
        def build(self, shape):
            self.seen = self.add_weight((), "zeros", trainable=False)

        def call(self, x, training=False):
            if training:
                self.seen.assign(ops.mean(x))
            return ops.sum(x, 1)

    assert check_padding(Tally(), SERIES).ok
    assert not check_padding(Tally(), SERIES, training=True).ok
    with pytest.raises(TypeError, match="takes `training`"):
        check_padding(lambda x: x, ROWS, training=True)


def packed_model(apart=True, restart=True, length=None, last=None):
    names = ["values", "segment_ids", "positions"]
    inputs = {name: keras.Input((length,), dtype="int32", name=name) for name in names}
    ones = ops.ones_like(inputs["positions"])
    positions = inputs["positions"] if restart else ops.cumsum(ones, 1) - 1
    x = layers.Embedding(5, 4)(inputs["values"]) + layers.Embedding(9, 4)(positions)
    mask = segment_mask(inputs["segment_ids"] if apart else ones, causal=True)
    x = attend(x, attention_mask=mask)
    return model_of_all(inputs, last(x) if last else x)


@pytest.mark.parametrize("length", [None, pytest.param(6, marks=pytest.mark.backends)])
def test_packed_examples_must_not_see_each_other(length):
    assert check_padding(packed_model(length=length), ROWS, packed=True).ok
    check = check_padding(packed_model(apart=False, length=length), ROWS, packed=True)
    assert not check.ok and check.layer == "attention" and "segment_mask" in check.message


def test_packed_positions_must_restart():
    check = check_padding(packed_model(restart=False), ROWS, packed=True)
    assert not check.ok and "position embeddings must come from" in check.message


def test_packing_needs_per_step_answers_and_room():
    pooled = check_padding(packed_model(last=mean), ROWS, packed=True)
    full = check_padding(packed_model(length=3), [[1, 2, 3], [4, 1]], packed=True)
    assert all(not c.ok and c.message.startswith("CAN'T TELL") for c in (pooled, full))
    with pytest.raises(ValueError, match="none is empty"):
        check_padding(lambda x: x["values"], [[1], []], packed=True)
    with pytest.raises(ValueError, match="no side"):
        check_padding(lambda x: x["values"], ROWS, packed=True, side="left")


def held_in_a_dict(model):
    models = {"net": model}
    return lambda x: models["net"](x)


WAYS_TO_REACH = {
    "a dict": held_in_a_dict,
    "an object": lambda model: type("Server", (), {"__call__": lambda _, x: model(x)})(),
    "tf.function": lambda model: tf.function(lambda x: model(x)),
    "predict": lambda model: lambda x: model.predict(x, verbose=0),
    "predict_on_batch": lambda model: model.predict_on_batch,
}


@pytest.mark.more
@pytest.mark.parametrize("way", WAYS_TO_REACH)
def test_the_verdict_does_not_depend_on_how_a_function_reaches_its_model(way):
    reach, masked = WAYS_TO_REACH[way], stack(layers.GlobalAveragePooling1D())
    function, batch = reach(masked), np.int32([[1, 2]])
    before = np.array(function(batch))
    assert "Timestep 1 of row 0 is real" in check_padding(function, [[3, 0, 4], [2, 1]]).message
    assert check_padding(function, ROWS).ok
    np.testing.assert_array_equal(function(batch), before)
    hidden = keras.Sequential([keras.Input((None, 2)), layers.SimpleRNN(3)])  # by its zero bias
    assert "training will expose" in check_padding(reach(hidden), SERIES, side="left").message


@pytest.mark.parametrize("rows", [[[3, 0, 4], [2, 1]], [[1, 0, 1], [1]]])
@pytest.mark.parametrize("name", ["ids", "masked_ids", "mask"])
def test_nor_on_the_name_of_a_field(name, rows):
    ids = keras.Input((None,), dtype="int32", name=name)
    model = keras.Model({name: ids}, mean(layers.Embedding(5, 4, mask_zero=True)(ids)))
    assert "Timestep 1 of row 0 is real" in check_padding(model, {name: rows}).message


def test_a_field_that_is_a_mask_may_skip_real_timesteps():
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("ids", "keep")}
    x = mean(layers.Embedding(5, 4)(inputs["ids"]), ops.cast(inputs["keep"], "bool"))
    rows = {"ids": [[3, 0, 4], [2, 1]], "keep": [[1, 0, 1], [1, 1]]}
    assert check_padding(keras.Model(inputs, x), rows).ok


def test_short_rows_that_it_makes_up_never_show_stale_memory():
    convolutions = [layers.Conv1D(8, 7, strides=3) for _ in range(2)]
    model = stack(*convolutions, layers.GlobalMaxPooling1D(name="pool"))
    rows = [np.random.default_rng(n).integers(1, 5, n) for n in (25, 38, 60)]
    alone = np.concatenate([model(row[None]) for row in rows])
    true_change = np.abs(model(pad(rows, length=108)) - alone).max()
    for given in (model, lambda x: model(x)):
        check = check_padding(given, rows)
        assert check.message.startswith("FAILED") and check.difference == pytest.approx(true_change)
    assert check_padding(model, rows).layer == "pool"
    with pytest.raises(ValueError, match=r"row 1 alone.*needs more timesteps"):
        check_padding(model, [rows[0], rows[0][:12]])
