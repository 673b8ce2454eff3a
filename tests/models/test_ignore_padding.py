import json

import judge
import keras
import numpy as np
import pytest
import tensorflow as tf
from custom_layers import Encoder, Gate, Positions, Residual, SoftmaxPool, WordsAndPositions
from keras import layers as L
from keras import ops
from processes import output_of
from sides import fixed_by_side

import recipes

pytestmark = [
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
    pytest.mark.filterwarnings("ignore:You are using a softmax over axis"),
]
CLOSE = 2e-5


def vectors(lengths=(9, 4, 6, 7), size=3, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(n, size)).astype("float32") for n in lengths]


def ids(*rows):
    return [np.array(row, "int32") for row in rows]


def model_of(function, *shapes, dtype="float32"):
    inputs = [keras.Input(shape, dtype=dtype) for shape in shapes or [(None, 3)]]
    return judge.scramble(keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs)))


def after_dense(function):
    """A bias makes the padding other than zero, and gives the gradients somewhere to go."""
    return model_of(lambda x: function(L.Dense(4)(x)))


def zero_padded(model, **options):
    return recipes.ignore_padding(model, pad_value=0, **options)


def assert_exact(model, by_side, *fields, extra=3):
    right, slopes = judge.with_gradients(model, lambda: judge.alone(model, fields))
    for side, fixed in by_side.items():
        got, gradients = judge.with_gradients(
            model, lambda m=fixed, side=side: judge.together(m, fields, right, side, extra)
        )
        assert judge.gap(got, right) < CLOSE
        assert judge.gap(gradients, slopes) < 10 * CLOSE


def assert_fixed(model, *fields):
    assert_exact(model, fixed_by_side(model, pad_value=0), *fields)


def twice(layer, **options):
    return lambda x: layer(x, x, **options)


def scores(x):
    return L.Dense(1)(x)[..., 0]


class ClassToken(keras.Layer):
    def build(self, shape):
        self.token = self.add_weight(shape=(1, 1, shape[-1]))

    def call(self, x):
        return ops.concatenate([ops.tile(self.token, (ops.shape(x)[0], 1, 1)), x], axis=1)


KINDS = {
    "separable": lambda x: L.SeparableConv1D(2, 4, strides=2, padding="same")(x),
    "depthwise": lambda x: L.DepthwiseConv1D(3, padding="same", dilation_rate=2)(x),
    "causal with a stride": lambda x: L.Conv1D(2, 3, strides=2, padding="causal")(x),
    "transposed": lambda x: L.Conv1DTranspose(2, 5, strides=2, padding="same")(x),
    "transposed, valid": lambda x: L.Conv1DTranspose(2, 4, strides=3)(x),
    "2-D over a spectrogram": lambda x: L.Reshape((-1, 4))(
        L.Conv2D(2, (5, 3), strides=2, padding="same")(L.Reshape((-1, 4, 1))(x))
    ),
    "2-D pooling": lambda x: L.GlobalMaxPooling2D()(
        L.AveragePooling2D(3, 2, "same")(ops.expand_dims(x, -1))
    ),
    "channels first": lambda x: L.GlobalAveragePooling1D("channels_first")(L.Permute((2, 1))(x)),
    "resizing": lambda x: L.ZeroPadding1D((1, 2))(L.Cropping1D((2, 1))(L.UpSampling1D(2)(x))),
    "ops.pad": lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=2.0),
    "stacked frames": lambda x: L.Reshape((-1, 8))(L.UpSampling1D(2)(x)),
    "backwards": lambda x: L.GRU(2, go_backwards=True, return_sequences=True, return_state=True)(x),
    "both ways": lambda x: L.Bidirectional(L.LSTM(2, return_sequences=True), merge_mode=None)(x),
    "a cell": lambda x: L.RNN([L.GRUCell(2), L.SimpleRNNCell(2)])(x),
    "attention scores": lambda x: L.MultiHeadAttention(2, 2)(x, x, return_attention_scores=True),
    "causal attention": lambda x: L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True),
    "grouped attention": lambda x: L.GroupQueryAttention(2, 4, 2)(x, x),
    "one query": lambda x: L.MultiHeadAttention(1, 2)(ops.mean(x, 1, keepdims=True), x),
    "additive attention": lambda x: L.AdditiveAttention()([x, x], return_attention_scores=True),
    "attention by hand": lambda x: ops.softmax(x @ ops.transpose(x, (0, 2, 1))) @ x,
    "einsum": lambda x: ops.einsum("bt,btd->bd", L.Activation("softmax")(scores(x)), x),
    "Dot": lambda x: L.Dot(1)([L.Softmax()(scores(x)), x]),
    "EinsumDense": lambda x: L.EinsumDense("abc,cd->abd", (None, 2), bias_axes="d")(x),
    "log-softmax": lambda x: ops.log_softmax(x, axis=1),
    "reductions": lambda x: [f(x, 1) for f in (ops.sum, ops.min, ops.prod, ops.std, ops.logsumexp)],
    "over two axes": lambda x: (x - ops.mean(x, (1, 2), True)) / ops.var(x, (1, 2), True),
    "argmax": lambda x: ops.cast(ops.argmax(x, 1), "float32") * x[:, 0],
    "indexes": lambda x: [x[:, -1], x[:, 0, :2], x[:, -2, None], x[..., 1]],
    "slices": lambda x: [x[:, 1:] - x[:, :-1], x[:, -5:], x[:, ::2], x[:, :5], x[:, -3:-1]],
    "one step against all": lambda x: x[:, -1:] * x,
    "reversed": lambda x: ops.cumsum(x[:, ::-1], 1) + ops.flip(ops.flip(x, 1), 2),
    "joined in time": lambda x: L.Concatenate(1)([x[:, ::2], ops.max(x, 1, True), x, x[:, 1:]]),
    "merges": lambda x: L.Maximum()([L.Add()([x, L.GlobalMaxPooling1D()(x)]), -x]),
    "split and stack": lambda x: ops.stack(ops.split(x, 2, -1), 1),
    "TimeDistributed": lambda x: L.TimeDistributed(L.Conv1D(2, 2))(ops.expand_dims(x, -1)),
    "nested": lambda x: keras.Sequential([L.Conv1D(3, 2), model_of(L.GlobalAveragePooling1D())])(x),
    "custom, each step": lambda x: Gate(2)(x),
    "custom positions": lambda x: Positions(16)(x),
    "custom Transformer block": lambda x: Encoder(2)(x),
    "custom convolution block": lambda x: Residual(3)(x),
    "custom pooling": lambda x: SoftmaxPool()(x),
    "custom class token": lambda x: Encoder(2)(ClassToken()(x))[:, 0],
    "Lambda": lambda x: L.Lambda(lambda t: ops.mean(t, axis=1) + t[:, -1])(x),
    "an operation with no rule": lambda x: ops.arctan(x),
    "custom stride": lambda x: L.Lambda(lambda t: tf.identity(t)[:, ::2], (None, 4))(x),
    "a subclass that crops": lambda x: Shifted(2, 3, padding="causal")(x),
    "a subclass of a pooling layer": lambda x: type("Pool", (L.GlobalMaxPooling1D,), {})()(x),
    "a function as an activation": lambda x: L.Dense(1, lambda t: ops.softmax(t, axis=1))(x),
    "a layer as an activation": lambda x: L.Dense(1, activation=L.Softmax(axis=1))(x),
    "a layer in Activation": lambda x: L.Activation(L.LeakyReLU())(x),
}


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_gradients_are_those_of_each_row_alone(kind):
    assert_fixed(after_dense(KINDS[kind]), vectors())


@pytest.mark.more
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("make", [lambda *a: L.Conv1D(2, *a), L.MaxPooling1D, L.AveragePooling1D])
def test_every_window_and_stride_at_every_remainder(make, padding):
    sizes = [(size, stride) for size in (1, 2, 3, 4, 5) for stride in (1, 2, 3, 4)]
    model = after_dense(lambda x: [make(size, stride, padding)(x) for size, stride in sizes])
    # Not 4: TensorFlow's own gradient is wrong for an average of 5 over a lone row of 4 steps.
    lengths = [1, 2, 3, 5, 6, 7, 8] if padding == "same" else [5, 6, 7, 8]
    assert_exact(model, {"right": zero_padded(model, side="right")}, vectors(lengths), extra=2)


def test_what_is_infinite_on_padding_stays_out_of_the_gradients():
    def risky(x):
        unit = L.UnitNormalization()(L.Dense(2, use_bias=False)(x))
        root = ops.sqrt(ops.square(L.Dense(2, use_bias=False)(x)))
        return [
            unit,
            root,
            L.Dense(1)(ops.log(x)),
            L.Dense(1)(1 / x),
            Gate(2)(L.Lambda(ops.log)(x)),
        ]

    assert_fixed(model_of(risky), [np.abs(row) + 0.1 for row in vectors()])


HOLES = ids([3, 0, 7, 2, 0, 0, 9], [0, 6, 1], [5, 0, 4, 8])


@pytest.mark.more
@pytest.mark.parametrize("mask_zero", [False, True])
def test_a_zero_inside_a_row_means_what_it_means_alone(mask_zero):
    def heads(x):
        words = L.Embedding(10, 4, mask_zero=mask_zero)
        both_ways = L.Bidirectional(L.GRU(2, return_sequences=True))(words(x))
        return [
            L.GlobalAveragePooling1D()(words(x)),
            L.GlobalAveragePooling1D()(L.Conv1D(2, 3, padding="same")(words(x))),
            L.GlobalAveragePooling1D()(L.Concatenate()([both_ways, words(x)])),
            L.LSTM(2)(L.LSTM(2, return_sequences=True, go_backwards=True)(words(x))),
            L.GRU(4)(words(x), initial_state=ops.sum(words(x), 1)),
            L.GlobalMaxPooling1D()(twice(L.MultiHeadAttention(2, 2))(words(x))),
            L.GlobalAveragePooling1D()(L.Attention()([words(x)] * 2)),
            L.GlobalAveragePooling1D()(Encoder(2)(words(x))),
            L.GlobalAveragePooling1D()(L.TimeDistributed(L.Dense(2))(words(x))),
        ]

    model = model_of(heads, (None,), dtype="int32")
    fixed = fixed_by_side(model, pad_value=0)
    assert_exact(model, {"right": fixed["right"]}, HOLES)
    assert_exact(model, {"left": fixed["left"]}, [row[::-1] for row in HOLES])


def test_masks_made_by_hand_and_by_masking_go_on_working():
    def masked(x):
        mask = ops.any(ops.not_equal(x, 0), -1)
        y = L.GRU(2, return_sequences=True)(x, mask=mask)
        y = L.MultiHeadAttention(1, 2)(y, y, attention_mask=mask[:, None])
        return [L.GlobalAveragePooling1D()(y, mask=mask), L.LSTM(2)(L.Masking()(x))]

    rows = vectors()
    rows[0][2] = rows[2][1] = 0
    assert_fixed(model_of(masked), rows)


def test_inputs_of_different_lengths_and_one_of_fixed_size():
    def pair(source, target, facts):
        memory, state = L.GRU(4, return_sequences=True, return_state=True)(source)
        y = L.GRU(4, return_sequences=True)(target, initial_state=state + L.Dense(4)(facts))
        return [L.MultiHeadAttention(2, 2)(y, memory), L.GRU(2)(L.Concatenate(1)([memory, y]))]

    model = model_of(pair, (None, 3), (None, 3), (2,))
    fields = [vectors((5, 2, 7)), vectors((3, 6, 1), seed=1), list(vectors([3], 2)[0])]
    right = judge.alone(model, fields)
    fixed = recipes.ignore_padding(model, side=("left", "right", None), pad_value=(9, 0, None))
    steps, whole = fixed(
        [judge.padded(fields[0], "left", 1, 9), judge.padded(fields[1]), np.stack(fields[2])]
    )
    got = [[steps[i : i + 1, : len(row)], whole[i : i + 1]] for i, row in enumerate(fields[1])]
    assert judge.gap(got, right) < CLOSE


def test_inputs_that_are_merged_timestep_by_timestep_share_their_lengths():
    def tagged(words, flags):
        flags = L.Conv1D(2, 3, padding="same")(L.Embedding(2, 2)(flags))
        return L.GlobalAveragePooling1D()(flags + L.Embedding(9, 2)(words))

    model = model_of(tagged, (None,), (None,), dtype="int32")
    assert_fixed(model, ids([1, 2, 3, 4], [5, 6]), ids([0, 1, 0, 0], [0, 0]))


def test_inputs_of_which_one_step_each_is_merged_do_not():
    model = model_of(lambda a, b: L.Dense(1)(a[:, -1:] + b[:, -1:]), (None, 3), (None, 3))
    fixed = zero_padded(model, side="right")
    assert_exact(model, {"right": fixed}, vectors((2, 5)), vectors((4, 1)))


@pytest.mark.parametrize("value", [-1.0, np.nan, [7, 8, 9]])
def test_any_pad_value(value):
    model, rows = after_dense(lambda x: L.Conv1D(2, 3, padding="same")(x)), vectors()
    rows[1][-1] = 0  # real
    right, fixed = judge.alone(model, [rows]), recipes.ignore_padding(model, pad_value=value)
    got, gradients = judge.with_gradients(
        model, lambda: judge.together(fixed, [rows], right, extra=1, value=value)
    )
    assert judge.gap(got, right) < CLOSE and np.isfinite(gradients[0]).all()


def text_model():
    layers = [L.Embedding(10, 4), L.Conv1D(4, 3, 2, "same"), L.GlobalAveragePooling1D()]
    return judge.scramble(keras.Sequential([keras.Input((None,), dtype="int32"), *layers]))


@pytest.mark.backends
@pytest.mark.parametrize("side", ["right", "left"])
def test_with_a_mask_a_row_may_end_in_zeros(side):
    model, rows = text_model(), ids([0, 3, 0, 0], [0], [4, 5, 6, 7, 0])
    fixed = recipes.ignore_padding(model, side=side, with_mask=True)
    batches = recipes.batches(rows, 3, side=side, with_mask=True, pad_value=-1)
    assert (
        judge.gap(list(fixed.predict(batches, verbose=0)[:, None]), judge.alone(model, [rows]))
        < CLOSE
    )


def test_options_by_name_and_outputs_by_name():
    words = keras.Input((None,), dtype="int32", name="words")
    sound = keras.Input((None, 3), name="sound")
    outputs = [L.GRU(1, name="a")(L.Embedding(9, 2)(words)), L.GRU(1, name="b")(sound)]
    model = judge.scramble(keras.Model([words, sound], outputs))
    data = {"words": ids([1, 0], [2, 3, 4]), "sound": vectors((4, 2))}
    options = {"with_mask": {"words": True}, "side": {"sound": "left"}}
    options["pad_value"] = {"sound": 0}
    fixed = recipes.ignore_padding(model, **options)
    batch = next(iter(recipes.batches(data, 2, **options)))
    right = judge.alone(model, list(data.values()))
    assert judge.gap(fixed(batch), [np.concatenate(y) for y in zip(*right, strict=True)]) < CLOSE
    fixed.compile("sgd", {"a": "mse", "b": "mae"})
    losses = fixed.test_on_batch(batch, [np.ones((2, 1))] * 2, return_dict=True)
    assert set(losses) == {"loss", "a_loss", "b_loss"}


def test_words_as_strings():
    layers = [L.StringLookup(vocabulary=["a", "b"]), L.Embedding(3, 2), L.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((None,), dtype="string"), *layers])
    got = recipes.ignore_padding(model)(tf.constant([["a", "b", "", ""]]))
    assert judge.gap(got, model(tf.constant([["a", "b"]]))) < CLOSE


def test_a_row_with_no_steps_left_gives_zeros_and_finite_gradients():
    def heads(x):
        x = L.Conv1D(2, 4)(x)
        pooled = [L.GlobalMaxPooling1D()(x), L.GlobalAveragePooling1D()(x), ops.std(x, 1)]
        return ops.concatenate([*pooled, L.GRU(2)(x), x[:, -1], SoftmaxPool()(x)], -1)

    model, rows = after_dense(heads), vectors((6, 0, 3))
    fixed = zero_padded(model)
    got, gradients = judge.with_gradients(model, lambda: fixed(judge.padded(rows)))
    assert judge.gap(got[:1], model(rows[0][None])) < CLOSE and not np.any(got[1:])
    assert all(np.isfinite(gradient).all() for gradient in gradients)


NORMS = {
    "plain": lambda: L.BatchNormalization(momentum=0.0),
    "TimeDistributed": lambda: L.TimeDistributed(L.BatchNormalization(momentum=0.0)),
    "nested": lambda: keras.Sequential([L.BatchNormalization(momentum=0.0)]),
}


@pytest.mark.backends
@pytest.mark.parametrize("kind", NORMS)
def test_batch_statistics_cover_the_real_steps(kind):
    convolution, norm, rows = L.Conv1D(2, 3, 2, "same"), NORMS[kind](), vectors((5, 2))
    model = model_of(lambda x: norm(convolution(x)))
    got = zero_padded(model)(judge.padded(rows, extra=4), training=True)
    steps = np.concatenate([ops.convert_to_numpy(convolution(row[None]))[0] for row in rows])
    scale, shift, mean, variance = norm.get_weights()
    assert judge.gap([mean, variance], [steps.mean(0), steps.var(0)]) < CLOSE
    assert (
        judge.gap(got[0, :3], (steps[:3] - mean) / np.sqrt(variance + 1e-3) * scale + shift) < CLOSE
    )


def test_batch_statistics_inside_a_custom_layer():
    block, rows = Residual(3), vectors()
    model = model_of(block)
    block.norm.momentum = 0.0
    zero_padded(model)(judge.padded(rows, extra=4), training=True)
    steps = np.concatenate([block.convolution(row[None])[0] for row in rows])
    assert judge.gap(block.norm.get_weights()[2:], [steps.mean(0), steps.var(0)]) < CLOSE


@pytest.mark.parametrize("make", [lambda: L.Dropout(0.5), lambda: Encoder(2)])
def test_dropout_is_on_in_training_only(make):
    fixed, x = zero_padded(model_of(make())), judge.padded(vectors())
    assert np.array_equal(fixed(x), fixed(x, training=False))
    assert not np.allclose(fixed(x), fixed(x, training=True))


def test_a_nested_model_called_with_training_false_behaves_as_in_the_original():
    model = model_of(lambda x: keras.Sequential([L.Dropout(0.5)])(x, training=False))
    x = np.ones((1, 30, 3), "float32")
    dropped = [not np.all(m(x, training=True)) for m in (model, zero_padded(model))]
    assert dropped[0] == dropped[1]


@pytest.mark.more
@pytest.mark.backends
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_compiled_step_of_a_tagger_counts_real_steps_only(side):
    def tagger(x):
        x = L.Conv1D(3, 3, padding="same")(L.Embedding(10, 3)(x))
        return L.Dense(3, "softmax")(L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(x))

    model = model_of(tagger, (None,), dtype="int32")
    rows, tags = ids([1, 2, 3, 4], [5, 6]), ids([0, 1, 2, 0], [2, 1])
    chances = np.concatenate([ops.convert_to_numpy(y)[0] for (y,) in judge.alone(model, [rows])])
    right = -np.log(chances[np.arange(6), np.concatenate(tags)]).mean()
    start, ends = model.get_weights(), []
    for extra in (0, 5):
        model.set_weights(start)
        fixed = recipes.ignore_padding(model, side=side)
        fixed.compile("sgd", "sparse_categorical_crossentropy", jit_compile=True)
        loss = fixed.train_on_batch(*(judge.padded(x, side, extra) for x in (rows, tags)))
        assert loss == pytest.approx(right, rel=1e-4)
        ends.append(model.get_weights())
    assert judge.gap(*ends) < CLOSE < judge.gap(ends[0], start)


def test_no_gradient_comes_from_padding_even_if_the_loss_reads_it():
    model, rows = after_dense(L.Dense(2)), vectors()
    fixed = zero_padded(model)
    _, got = judge.with_gradients(model, lambda: fixed(judge.padded(rows, extra=2)))
    assert (
        judge.gap(got, judge.with_gradients(model, lambda: judge.alone(model, [rows]))[1]) < CLOSE
    )


def many_kinds(x):
    x = L.Conv1D(4, 3, 2, "same")(WordsAndPositions(4)(x))
    x = L.AveragePooling1D(3, 2, "same")(L.MaxPooling1D(2, 1, "same")(x))
    x = L.GRU(4, return_sequences=True, go_backwards=True)(L.Concatenate(1)([x, x[:, -2:]]))
    x = twice(L.MultiHeadAttention(2, 2))(x) + L.TimeDistributed(L.Dense(4))(x)
    return ops.concatenate([x[:, -1], ops.max(x, 1), L.Lambda(lambda t: ops.mean(t, 1))(x)], -1)


@pytest.mark.more
@pytest.mark.backends
@pytest.mark.parametrize("how", ["traced at a free width", "XLA"])
def test_in_a_graph(how):
    if keras.backend.backend() != "tensorflow" and how != "XLA":
        pytest.skip("only TensorFlow traces at a free width")
    model = model_of(many_kinds, (None,), dtype="int32")
    rows = ids(range(1, 12), [4, 2, 9, 7, 1, 3])
    fixed = recipes.ignore_padding(model, side="left")
    fixed.compile(jit_compile=how == "XLA")
    got = fixed.predict(recipes.batches(rows, 2, side="left"), verbose=0)
    assert judge.gap(list(got[:, None]), judge.alone(model, [rows])) < CLOSE


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    def net(x):
        x = Encoder(2)(Residual(3)(L.Conv1D(4, 3, 2, "same")(x)))
        return L.Dense(2, dtype="float32")(L.GlobalAveragePooling1D()(x) + ops.max(x, 1))

    keras.config.set_dtype_policy(policy)
    try:
        model, rows = model_of(net), [vectors()]
        fixed, right = zero_padded(model), judge.alone(model, rows)
    finally:
        keras.config.set_dtype_policy("float32")
    got = judge.together(fixed, rows, right, extra=20)
    assert got[0][0].dtype == "float32" and judge.gap(got, right) < 0.02


def test_the_original_is_left_as_it_was_and_shares_its_weights():
    model = after_dense(lambda x: Residual(3)(Encoder(2)(x)))
    model.layers[1].trainable = False
    x = judge.padded(vectors())
    before = json.dumps(model.get_config()), model.get_weights(), model(x)
    fixed = zero_padded(model)
    assert json.dumps(model.get_config()) == before[0]
    assert judge.gap([model.get_weights(), model(x)], before[1:]) == 0
    for name in ("weights", "trainable_weights"):
        assert list(map(id, getattr(fixed, name))) == list(map(id, getattr(model, name)))


def test_it_loads_in_a_new_process_after_importing_recipes(tmp_path):
    model = text_model()
    model.layers[0].trainable = False
    recipes.ignore_padding(model, side="left", pad_value=-1).save(tmp_path / "model.keras")
    program = (
        "import sys, keras, numpy, recipes; model = keras.saving.load_model(sys.argv[1]);"
        "answer = model(numpy.array([[-1, -1, 4, 0, 7]])).numpy().tolist();"
        "print([answer, len(model.trainable_weights)])"
    )
    got, trainable = json.loads(output_of(program, tmp_path / "model.keras"))
    assert judge.gap(np.array(got), model(np.array([[4, 0, 7]]))) < CLOSE and trainable == 2


@pytest.mark.backends
def test_the_saved_form_is_fixed(tmp_path):
    fixed = recipes.ignore_padding(text_model(), with_mask=True)
    saved = keras.saving.serialize_keras_object(fixed.get_layer("ignore_padding"))
    assert saved["registered_name"] == "recipes>IgnorePadding"
    assert saved["config"]["paddings"] == [{"pad_value": 0, "side": None, "with_mask": True}]
    fixed.save(tmp_path / "model.keras")
    x = {"values": np.array([[3, 0, 5]]), "mask": np.array([[True, True, False]])}
    assert judge.gap(keras.saving.load_model(tmp_path / "model.keras")(x), fixed(x)) == 0


def test_it_exports(tmp_path):
    model = text_model()
    recipes.ignore_padding(model).export(tmp_path / "model", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "model")
    got = loaded.serve(tf.constant([[4, 1, 7, 0, 0, 0]]))
    assert judge.gap(got, model(np.array([[4, 1, 7]]))) < CLOSE


class Opaque(keras.Layer):
    """TensorFlow's own operations can't be traced by Keras."""

    def __init__(self, function, **kwargs):
        super().__init__(**kwargs)
        self.function = function

    def build(self, shape):
        self.gate = self.add_weight(shape=(), initializer="zeros")

    def call(self, x, training=None):
        return self.function(self, tf.identity(x), training)


class MaskedMean(keras.Layer):
    def call(self, x, mask=None):
        real = tf.ones_like(x) if mask is None else tf.cast(mask, x.dtype)[..., None]
        return tf.reduce_sum(x * real, 1) / tf.reduce_sum(real, 1)


class Penalty(keras.Layer):
    def call(self, x):
        self.add_loss(ops.mean(x))
        return x


class Shifted(L.Conv1D):
    def call(self, x):
        return super().call(x)[:, 1:]


def opaque(function):
    return lambda x: Opaque(function, name="it")(x)


REFUSED = {
    "a mean": (opaque(lambda _, x, t: tf.reduce_mean(x, 1)), "depends on the padding.*`mask`"),
    "behind a zero weight": (opaque(lambda s, x, t: x + s.gate * x[:, -1:]), "depends on"),
    "a faint leak": (opaque(lambda _, x, t: x + 1e-4 * x[:, -1:]), "depends on"),
    "by the width": (opaque(lambda _, x, t: x / tf.cast(tf.shape(x)[1], x.dtype)), "depends on"),
    "in training": (opaque(lambda _, x, t: x - tf.reduce_mean(x) if t else x), "In training"),
    "a new length": (
        opaque(lambda _, x, t: tf.tile(x, [1, tf.shape(x)[1], 1])),
        "number of timesteps",
    ),
    "random": (opaque(lambda _, x, t: x + tf.random.gamma(tf.shape(x), 1.0)), "is random"),
    "across rows": (lambda x: opaque(lambda _, x, t: x - x[-1])(x[:, 0]), "on the other examples"),
    "a loss": (lambda x: Penalty(name="it")(x), "adds a loss"),
    "a regularizer": (lambda x: L.Dense(1, activity_regularizer="l2", name="it")(x), "its weights"),
    "Flatten": (lambda x: L.Flatten(name="it")(L.Permute((2, 1))(x)), "Pool over the timesteps"),
    "statistics": (
        lambda x: L.TimeDistributed(keras.Sequential([L.BatchNormalization()]), name="it")(x),
        "Freeze",
    ),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_cannot_be_made_right_is_refused_by_name(kind):
    function, reason = REFUSED[kind]
    x = keras.Input((None, 3))
    with pytest.raises(ValueError, match=rf"can't fix 'it' \(\w+\)\. .*{reason}"):
        zero_padded(keras.Model(x, function(x)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.mean(x, axis=0), r"\(Mean\). It mixes the examples"),
        (lambda x: x - ops.max(x), r"\(Max\). It mixes the examples"),
        (lambda x: ops.roll(x, 1, axis=1), r"\(Roll\).*Move it into a layer"),
        (lambda x: x + np.ones((5, 3), "float32"), "fixed size"),
        (
            lambda x: keras.Sequential([Penalty(name="it")], name="inner")(x),
            r"'it' \(Penalty\), inside 'inner' \(Sequential\)",
        ),
    ],
)
def test_operations_and_nested_layers_are_named_too(function, message):
    with pytest.raises(ValueError, match=message):
        zero_padded(model_of(function))


def test_the_advice_to_take_a_mask_works():
    assert_fixed(after_dense(MaskedMean()), vectors())


def test_a_layer_that_insists_on_a_mask():
    class Insists(MaskedMean):
        def call(self, x, mask=None):
            return super().call(x, tf.convert_to_tensor(mask))

    model = model_of(lambda x: Insists()(L.Dense(2)(L.Masking()(x))))
    assert_fixed(model, vectors())


def test_the_advice_to_drop_the_models_own_masks_works():
    class Attends(keras.Layer):
        def build(self, shape):
            self.attention = L.MultiHeadAttention(1, 2)
            self.attention.build(shape, shape)

        def call(self, x):
            return tf.identity(self.attention(x, x))

    with pytest.raises(ValueError, match="Drop the model's own masks"):
        zero_padded(model_of(lambda x: Attends()(L.Masking()(x))))
    assert_fixed(model_of(Attends()), vectors())


def test_a_later_layer_can_read_the_output_lengths_from_the_mask():
    fixed = zero_padded(model_of(L.Conv1D(2, 3, 2, "same")))
    frames = L.Lambda(lambda x, mask: ops.sum(ops.cast(mask, "int32"), 1), output_shape=())
    model = keras.Model(fixed.input, frames(fixed.output))
    assert model.predict(judge.padded(vectors((9, 4, 1))), verbose=0).tolist() == [5, 2, 1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"side": "post"}, ValueError, "'left' or 'right'"),
        ({"pad_value": 0.5}, ValueError, "int32 would change to 0"),
        ({"pad_value": "<pad>"}, TypeError, "int32 is needed"),
        ({"pad_value": [0, 0]}, ValueError, "Give a scalar"),
        ({"pad_value": (0, -1)}, ValueError, "without the targets"),
        ({"side": {"words": "left"}}, ValueError, r"keys \['words'\]"),
        ({"with_mask": "yes"}, TypeError, "True or False"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        recipes.ignore_padding(text_model(), **options)


def test_bad_models():
    with pytest.raises(TypeError, match=r"takes a keras\.Model"):
        recipes.ignore_padding(lambda x: x)
    with pytest.raises(ValueError, match="only variable axis"):
        recipes.ignore_padding(model_of(L.Conv2D(1, 1), (None, None, 3)))
    x = keras.Input(batch_shape=(2, None, 3))
    with pytest.raises(ValueError, match="initial_state"):
        zero_padded(keras.Model(x, L.GRU(1, stateful=True)(x)))
