"""A fixed length, no `Input`, a subclass, or raw text in front, on `pad_sequences` arrays.

The truth is the model's own layers, called one after another on each example alone.
"""

import functools

import judge
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops
from keras.utils import pad_sequences

import recipes
from recipes import check_padding, ignore_padding

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
CLOSE = 2e-5
WIDTH = 12
RANDOM = np.random.default_rng(0)
ROWS = [RANDOM.integers(2, 9, n, dtype="int32") for n in (3, 12, 5, 8, 4)]
X, Y = pad_sequences(ROWS, WIDTH), np.array([0, 1, 1, 0, 1])
WORDS = list("abcdefg")
TEXTS = tf.constant([" ".join(WORDS[i - 2] for i in row) for row in ROWS])


def through(layers, x):
    return functools.reduce(lambda x, layer: layer(x), layers, x)


def alone(layers, rows=ROWS):
    return np.concatenate([through(layers, row[None]) for row in rows])


def classifier():
    convolution = L.Conv1D(3, 3, padding="same", name="convolution")
    return [L.Embedding(9, 4), convolution, L.GlobalAveragePooling1D(), L.Dense(1, "sigmoid")]


@keras.saving.register_keras_serializable(package="tests")
class Net(keras.Model):
    def __init__(self, stack, **kwargs):
        super().__init__(**kwargs)
        self.stack = stack

    def call(self, x):
        return through(self.stack, x)

    def get_config(self):
        stack = list(map(keras.saving.serialize_keras_object, self.stack))
        return {"stack": stack}

    @classmethod
    def from_config(cls, config):
        return cls(list(map(keras.saving.deserialize_keras_object, config["stack"])))


def functional(layers, shape=(WIDTH,)):
    x = keras.Input(shape)
    return keras.Model(x, through(layers, x))


def vectorize(**options):
    return L.TextVectorization(vocabulary=WORDS, **options)


def of_text(layers, **options):
    text = keras.Input((1,), dtype="string")
    return keras.Model(text, through([vectorize(**options), *layers], text))


FORMS = {
    "no Input": keras.Sequential,
    "Sequential": lambda layers: keras.Sequential([keras.Input((WIDTH,)), *layers]),
    "Functional": functional,
    "nested": lambda layers: functional([functional(layers[:3]), layers[3]]),
    "subclass": Net,
    "text": lambda layers: of_text(layers, output_sequence_length=WIDTH),
    "text, to the longest": of_text,
    "text, with no Input": lambda layers: keras.Sequential(
        [vectorize(output_sequence_length=WIDTH), keras.Sequential(layers)]
    ),
}


def trained(form):
    layers, x = classifier(), TEXTS if form.startswith("text") else X
    model = FORMS[form](layers)
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    model.fit(x, Y, verbose=0)
    return model, layers, x


@pytest.mark.parametrize("form", FORMS)
def test_one_added_line_fixes_the_script(form, tmp_path):
    model, layers, x = trained(form)
    right, before = alone(layers), model.predict(x, verbose=0)
    assert judge.gap(before, right) > 1e-3
    fixed = ignore_padding(model)
    assert judge.gap(fixed.predict(x, verbose=0), right) < CLOSE
    assert judge.gap(model.predict(x, verbose=0), before) == 0
    loss = -np.log(np.where(Y, right[:, 0], 1 - right[:, 0])).mean()
    scores = [loss, np.mean((right[:, 0] > 0.5) == Y)]
    assert fixed.evaluate(x, Y, verbose=0) == pytest.approx(scores, rel=1e-4)
    fixed.fit(x, Y, validation_split=0.2, verbose=0)
    assert judge.gap(alone(layers), right) > 1e-3 and model.optimizer.iterations == 1
    fixed.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert judge.gap(loaded.predict(x, verbose=0), alone(layers)) < CLOSE
    assert loaded.optimizer.iterations == 1


@pytest.mark.more
@pytest.mark.parametrize("form", FORMS)
def test_check_padding_and_predict_take_the_same_models(form):
    model, layers, x = trained(form)
    rows = x if form.startswith("text") else ROWS
    assert judge.gap(recipes.predict(model, rows), alone(layers)) < CLOSE
    check = check_padding(model, x)
    assert not check.ok and check.message.endswith("\n    model = recipes.ignore_padding(model)")
    fixed = ignore_padding(model)
    assert check_padding(fixed, x).ok
    assert judge.gap(recipes.predict(fixed, x), alone(layers)) < CLOSE


@pytest.mark.backends
def test_the_line_may_come_before_compile():
    layers = classifier()
    model = ignore_padding(keras.Sequential(layers))
    model.compile("adam", "binary_crossentropy")
    model.fit(X, Y, validation_split=0.2, verbose=0)
    assert judge.gap(model.predict(X, verbose=0), alone(layers)) < CLOSE


def test_a_model_whose_input_is_unknown_is_told_to_take_one_example():
    series = pad_sequences([[[1.0], [3.0]], [[5.0]]], dtype="float32")
    for model in (keras.Sequential, Net):
        model = model([L.GlobalAveragePooling1D()])
        with pytest.raises(ValueError, match=r"never been called.*model\(X\[:1\]\)"):
            ignore_padding(model, pad_value=0)
        model(series[:1])
        assert ignore_padding(model, pad_value=0)(series).numpy().tolist() == [[2], [5]]


def test_a_subclass_keeps_its_ids_whole_under_mixed_precision():
    table = L.Embedding(3000, 1, weights=[np.arange(3000.0)[:, None] % 2])
    model = Net([table, L.GlobalAveragePooling1D()], dtype="mixed_float16")
    x = np.array([[0, 0, 2049, 2051]])  # float16 has no odd number beyond 2048
    model(x)
    assert ignore_padding(model)(x).numpy().tolist() == [[1]]


@pytest.mark.more
def test_sequences_are_told_from_features_and_categories():
    ids, flags, other = (keras.Input((n,)) for n in (WIDTH, WIDTH, 7))
    features, category = keras.Input((3,)), keras.Input((1,))
    encoder = functional([L.Embedding(9, 2), L.GRU(2)])
    table, last = L.Embedding(4, 2), L.Dense(1)
    weighted = ops.mean(L.Embedding(9, 1)(ids)[..., 0] * flags, 1, keepdims=True)
    second = through(encoder.layers[1:], other)
    parts = [encoder(ids), second, weighted, features, L.Flatten()(table(category))]
    inputs = [ids, flags, other, features, category]
    model = judge.scramble(keras.Model(inputs, last(ops.concatenate(parts, 1))))
    marks, short = [np.float32(row % 2) for row in ROWS], [row[:7] for row in ROWS[::-1]]
    numbers, kinds = np.float32(RANDOM.integers(0, 2, (5, 3))), np.arange(5)[:, None] % 2
    x = [X, pad_sequences(marks, WIDTH), pad_sequences(short, 7), numbers, kinds]
    weights = next(op for op in model.layers if getattr(op, "output_dim", 0) == 1)
    means = [[np.mean(weights(row)[:, 0] * mark)] for row, mark in zip(ROWS, marks, strict=True)]
    by_hand = [alone(encoder.layers[1:]), alone(encoder.layers[1:], short), means, numbers]
    right = last(np.hstack([*by_hand, table(kinds)[:, 0]]))
    fixed = ignore_padding(model)
    assert judge.gap(fixed.predict(x, verbose=0), right) < CLOSE
    assert not check_padding(model, x).ok and check_padding(fixed, x).ok


def test_attention_that_has_run_takes_a_free_length():
    embed, attend, pool = L.Embedding(9, 4), L.Attention(), L.GlobalAveragePooling1D()
    layers = [embed, lambda x: attend([x, x]), pool]
    model = functional(layers)
    model(X)
    assert judge.gap(ignore_padding(model)(X), alone(layers)) < CLOSE


class FixedPositions(keras.Layer):
    def call(self, x):
        return x + ops.arange(WIDTH, dtype="float32")[:, None]


NEED_THEIR_WIDTH = {
    "Flatten": lambda: [L.MaxPooling1D(), L.Flatten(name="it"), L.Dropout(0.1), L.Dense(1)],
    "Reshape": lambda: [L.Reshape((WIDTH, 4, 1), name="it"), L.GlobalMaxPooling2D()],
    "FixedPositions": lambda: [FixedPositions(name="it"), L.GlobalMaxPooling1D()],
}


@pytest.mark.parametrize("form", ["no Input", "Functional", "subclass"])
@pytest.mark.parametrize("kind", NEED_THEIR_WIDTH)
def test_a_layer_that_needs_its_width_is_named(kind, form):
    model = FORMS[form]([L.Embedding(9, 4), *NEED_THEIR_WIDTH[kind]()])
    right = model(X)
    with pytest.raises(ValueError, match=rf"can't fix 'it' \({kind}\)"):
        ignore_padding(model)
    check = check_padding(model, X)
    assert not check.ok and check.layer == "it"
    with pytest.raises(ValueError, match=r'takes only 12 timesteps.*side="left"'):
        recipes.predict(model, ROWS)
    assert judge.gap(recipes.predict(model, ROWS, side="left", per_step=False), right) < CLOSE


def test_an_unrolled_layer_is_named():
    model = Net([L.Embedding(9, 4), L.SimpleRNN(2, unroll=True, name="it")])
    model(X)
    with pytest.raises(ValueError, match=r"can't fix 'it'.*unroll=True"):
        ignore_padding(model)


def test_flatten_is_named_before_the_model_is_built_too():
    model = keras.Sequential([L.Embedding(9, 4), L.Flatten(name="it"), L.Dense(1)])
    with pytest.raises(ValueError, match=r"'it' \(Flatten\).*GlobalAveragePooling1D"):
        ignore_padding(model)
    assert model(X).shape == (5, 1)


def test_text_that_never_becomes_ids_is_refused():
    with pytest.raises(ValueError, match=r"raw text.*Counts of words have no padding"):
        ignore_padding(of_text([L.Dense(1)], output_mode="count"))


def test_a_metric_that_the_original_has_used_starts_afresh():
    model = keras.Sequential(classifier())
    model.compile("sgd", "mse", metrics=[keras.metrics.TruePositives(thresholds=0.0)])
    assert model.evaluate(X, Y, verbose=0)[1] == Y.sum()
    assert ignore_padding(model).evaluate(X, Y, verbose=0)[1] == Y.sum()


def test_a_model_with_its_own_training_step_is_not_compiled_without_it():
    class Trains(Net):
        def train_step(self, data):
            return {}

    model = Trains(classifier())
    model.compile("sgd", "mse")
    model(X)
    with pytest.raises(ValueError, match="compile"):
        ignore_padding(model).fit(X, Y)


def test_a_list_of_one_input_takes_what_batches_gives():
    layers, x = classifier(), keras.Input((None,), dtype="int32")
    fixed = ignore_padding(keras.Model([x], [through(layers, x)]), with_mask=True)
    got = fixed.predict(recipes.batches(ROWS, 5, with_mask=True), verbose=0)
    assert judge.gap(got, alone(layers)) < CLOSE
