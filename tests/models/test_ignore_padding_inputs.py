"""What `ignore_padding` takes for padding, ragged inputs, losses over whole rows, and TFLite."""

import judge
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import PINNED
from keras import layers as L
from keras import ops

import recipes
from recipes import ignore_padding

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
CLOSE = 2e-5
IDS = [np.int32(row) for row in ([3, 0, 7, 2, 0], [0], [5, 4, 8])]


def model_of(function, shape=(None, 1), **options):
    x = keras.Input(shape, **options)
    return judge.scramble(keras.Model(x, function(x)))


def mean(x, **options):
    return L.GlobalAveragePooling1D()(x, **options)


class FloatIds(keras.Layer):
    def build(self, shape):
        self.embed = L.Embedding(20, 2)
        self.embed.build(shape)

    def call(self, ids):
        return self.embed(ops.cast(ids, "int32"))


MUST_BE_TOLD = {
    "readings": lambda: model_of(mean),
    "each timestep": lambda: model_of(L.Dense(2)),
    "counts": lambda: model_of(lambda x: mean(ops.cast(x, "float32")), dtype="int32"),
    "ids moved up by one": lambda: model_of(
        lambda x: L.Embedding(9, 2)(x + 1), (None,), dtype="int32"
    ),
    "bins": lambda: model_of(
        lambda x: L.Embedding(3, 2)(L.Discretization([-1.0, 0.0])(x)), (None,)
    ),
    "another masked value": lambda: model_of(lambda x: mean(L.Masking(-1.0)(x))),
}
SHOWS_ITS_PADDING = {
    "ids": lambda: model_of(lambda x: mean(L.Embedding(9, 2)(x)), (None,), dtype="int32"),
    "float ids": lambda: model_of(lambda x: mean(L.Embedding(9, 2)(x)), (None,)),
    "float ids in a custom layer": lambda: model_of(lambda x: mean(FloatIds()(x)), (None,)),
    "shifted ids": lambda: model_of(lambda x: mean(L.Embedding(9, 2)(x[:, 1:])), (None,)),
    "ids less one": lambda: model_of(
        lambda x: mean(L.Embedding(9, 2)(x) * L.Embedding(9, 2)(ops.abs(x - 1))), (None,)
    ),
    "a strict vocabulary": lambda: model_of(
        lambda x: mean(
            L.Embedding(9, 2)(L.IntegerLookup(vocabulary=[7, 3, 5], num_oov_indices=0)(x))
        ),
        (None,),
        dtype="int64",
    ),
    "Masking": lambda: model_of(
        lambda x: L.GlobalMaxPooling1D()(L.Masking()(x[..., None])), (None,)
    ),
    "a mask by hand": lambda: model_of(lambda x: mean(x[..., None], mask=x != 0), (None,)),
}


@pytest.mark.parametrize("name", MUST_BE_TOLD)
def test_zero_is_not_taken_for_padding_without_evidence(name):
    with pytest.raises(ValueError, match=r"can't tell what is padding.*pad_value=.*with_mask=True"):
        ignore_padding(MUST_BE_TOLD[name]())


@pytest.mark.parametrize("name", SHOWS_ITS_PADDING)
def test_ids_and_masked_inputs_need_no_option(name):
    model = SHOWS_ITS_PADDING[name]()
    rows = [np.array(row, model.inputs[0].dtype) for row in ([3, 5, 7, 3], [7, 5])]
    right = judge.alone(model, [rows])
    assert judge.gap(judge.together(ignore_padding(model), [rows], right, extra=2), right) < CLOSE


def test_a_series_that_ends_in_zeros():
    series = np.float32([[[4], [0], [0], [0]]])
    batch = {"values": series, "mask": np.ones((1, 4), bool)}
    assert ignore_padding(model_of(mean), with_mask=True)(batch).numpy().tolist() == [[1]]
    assert ignore_padding(model_of(mean), pad_value=np.nan)(series).numpy().tolist() == [[1]]


def test_a_model_that_takes_its_own_mask_needs_no_option():
    inputs = {"mask": keras.Input((None,), dtype="bool"), "values": keras.Input((None, 1))}
    x = L.Conv1D(2, 3, padding="same")(inputs["values"])
    model = judge.scramble(keras.Model(inputs, mean(x, mask=inputs["mask"])))
    rows = [[[4.0], [0.0]], [[1.0]] * 3]
    got = ignore_padding(model)(next(iter(recipes.batches(rows, 2, with_mask=True))))
    assert judge.gap(got, recipes.predict(model, rows, with_mask=True)) < CLOSE


def test_side_may_be_a_list_as_for_batches():
    fixed = ignore_padding(model_of(mean), side=["left"], pad_value=0)
    assert fixed(np.float32([[[0], [2], [0]]])).numpy().tolist() == [[1]]


def keras_2_model(*head):
    start = keras.Input((None,), dtype="int32", ragged=True)
    return judge.scramble(keras.Sequential([start, L.Embedding(10, 4), *head]))


def test_a_ragged_input_reserves_no_id(tmp_path):
    model, ragged = keras_2_model(L.LSTM(3), L.Dense(1)), recipes.to_ragged(IDS)
    model.compile("sgd", "mse")
    right = np.concatenate([y for (y,) in judge.alone(model, [IDS])])
    ignore_padding(model).save(tmp_path / "model.keras")
    fixed = keras.saving.load_model(tmp_path / "model.keras")
    for got in (fixed(ragged), fixed.predict(ragged, verbose=0), recipes.predict(fixed, IDS)):
        assert judge.gap(got, right) < CLOSE
    assert recipes.check_padding(fixed, IDS).ok
    fixed.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensor_slices((ragged, np.ones(3))).batch(3)
    (loss,) = fixed.fit(data, shuffle=False, verbose=0).history["loss"]
    assert loss == pytest.approx(np.mean((right - 1) ** 2), rel=1e-5)
    with pytest.raises(ValueError, match=r"takes a tf\.RaggedTensor"):
        fixed(recipes.pad(IDS))
    archive, specs = keras.export.ExportArchive(), [tf.TensorSpec([None], "int32")] * 2
    archive.track(fixed)
    archive.add_endpoint("serve", lambda x, n: fixed(tf.RaggedTensor.from_row_lengths(x, n)), specs)
    archive.write_out(str(tmp_path / "exported"), verbose=False)
    served = tf.saved_model.load(tmp_path / "exported")
    assert judge.gap(served.serve(ragged.values, list(map(len, IDS))), fixed(ragged)) < CLOSE


def test_a_ragged_tagger_takes_ragged_targets():
    model = keras_2_model(L.Conv1D(3, 3, padding="same", activation="softmax"))
    fixed, tags = ignore_padding(model), [row % 3 for row in IDS]
    chances = np.concatenate([y[0] for (y,) in judge.alone(model, [IDS])])
    loss = recipes.per_token("sparse_categorical_crossentropy", mean_length=3)
    fixed.compile("sgd", loss, metrics=[recipes.per_token("accuracy")])
    data = tf.data.Dataset.from_tensor_slices(tuple(map(recipes.to_ragged, (IDS, tags)))).batch(2)
    truth = np.concatenate(tags)
    right = [-np.log(chances[np.arange(9), truth]).mean(), np.mean(chances.argmax(1) == truth)]
    assert fixed.evaluate(data, verbose=0) == pytest.approx(right, rel=1e-5)
    assert judge.gap(recipes.predict(fixed, IDS).values, chances) < CLOSE
    assert recipes.check_padding(fixed, IDS, targets=tags).ok


@pytest.mark.parametrize("size", [1, 2, 4])
def test_keras_predict_returns_no_padding_for_ragged_input(size, tmp_path):
    ids = keras.Input((None,), dtype="int32", ragged=True)
    x = L.Embedding(9, 4, mask_zero=True)(ids)  # its mask hides a real last timestep
    _, scores = L.MultiHeadAttention(2, 2)(2 * x, 2 * x, return_attention_scores=True)
    halved = L.Conv1D(2, 3, strides=2, padding="same")(x)
    model = keras.Model(ids, [L.Dense(2)(x), halved, scores, L.GlobalMaxPooling1D()(x)])
    rows = [[1, 4, 7], [2], [5, 0], [3, 3, 1, 2, 8]]
    ignore_padding(model).save(tmp_path / "model.keras")
    data = tf.data.Dataset.from_tensor_slices(recipes.to_ragged(rows)).batch(size)
    outputs = keras.saving.load_model(tmp_path / "model.keras").predict(data, verbose=0)
    for i, row in enumerate(rows):
        for got, right in zip(outputs, model(np.array([row])), strict=True):
            got = got[i].to_list() if isinstance(got[i], tf.RaggedTensor) else got[i]
            assert np.shape(got) == right[0].shape and judge.gap(np.array(got), right[0]) < CLOSE


def test_predict_takes_a_model_around_one_with_a_ragged_input():
    inner = ignore_padding(model_of(lambda x: 2 * x, ragged=True))
    outer = model_of(lambda x: [y := inner(x), L.GlobalMaxPooling1D()(y)], ragged=True)
    timesteps, most = recipes.predict(outer, [[[-4.0]], [[1.0], [2.0], [0.0]]])
    assert timesteps.to_list() == [[[-8]], [[2], [4], [0]]] and most.tolist() == [[-8], [4]]
    takes_dense = model_of(ignore_padding(model_of(mean), pad_value=0), ragged=True)
    assert recipes.predict(takes_dense, [[[4.0]], [[1.0], [2.0], [3.0]]]).tolist() == [[4], [2]]


@pytest.mark.backends
@pytest.mark.parametrize("more", [0, 1], ids=["as many rows as timesteps", "other sizes"])
def test_a_loss_over_a_whole_list_is_refused_and_the_way_offered_is_right(more):
    scorer = ignore_padding(model_of(lambda x: ops.squeeze(x, -1)), pad_value=0)
    scores, labels = [[[1.0], [2.0]], [[3.0]]], [[1.0, 0.0], [1.0]]
    data = recipes.batches((scores, labels), 2, multiple_of=2 + more)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    scorer.compile("sgd", loss)
    with pytest.raises(ValueError, match="one value for each example") as refusal:
        scorer.evaluate(data, verbose=0)
    code = str(refusal.value).split("over a list: ")[1].splitlines()[0].removesuffix(".")
    model = eval(code, {"keras": keras, "model": scorer})
    model.compile("sgd", loss)
    assert model.evaluate(data, verbose=0) == pytest.approx(np.log(1 + np.e) / 2, rel=1e-5)


@pytest.mark.backends
def test_targets_need_no_last_axis_unless_the_loss_is_over_a_list():
    model = ignore_padding(model_of(lambda x: 2 * x), pad_value=0)
    x, y = np.float32([[[1], [2]], [[0], [3]]]), np.zeros((2, 2), "float32")
    model.compile("sgd", keras.losses.MeanAbsoluteError())
    assert model.evaluate(x, y, verbose=0) == pytest.approx(4)
    model.compile("sgd", keras.losses.CategoricalCrossentropy(from_logits=True))
    with pytest.raises(ValueError, match="one value for each example"):
        model.evaluate(x, y, verbose=0)


def test_ctc_is_refused_too():
    model = ignore_padding(model_of(L.Dense(3)), pad_value=0)
    model.compile("sgd", "ctc")
    with pytest.raises(ValueError, match="one value for each example"):
        model.test_on_batch(np.ones((2, 2, 1)), np.ones((2, 1), "int32"))


@pytest.mark.parametrize("file", ["model.keras", "model.h5"])
def test_a_result_loads_inside_another_model(file, tmp_path):
    layers = [keras.Input((None,), dtype="int32"), L.Embedding(9, 2), L.GlobalMaxPooling1D()]
    model = keras.Sequential([ignore_padding(keras.Sequential(layers)), L.Dense(1)])
    right = model(recipes.pad(IDS))
    model.save(tmp_path / file)
    assert judge.gap(keras.saving.load_model(tmp_path / file)(recipes.pad(IDS)), right) == 0


TO_CONVERT = {
    "the README's": lambda x: L.Dense(1)(mean(L.Conv1D(4, 3, padding="same")(x))),
    "strides": lambda x: L.GlobalMaxPooling1D()(
        L.AveragePooling1D(3, 2, "same")(L.Conv1D(4, 2)(L.Conv1D(4, 3, 2, "same")(x)))
    ),
    "attention": lambda x: L.Dense(2)(L.MultiHeadAttention(2, 2)(x, x)),
}


@pytest.mark.more
@pytest.mark.skipif(not PINNED, reason="LiteRT is installed only beside the pinned TensorFlow")
@pytest.mark.parametrize("side", ["right", None])
@pytest.mark.parametrize("name", TO_CONVERT)
def test_it_converts_to_tflite_with_a_free_batch_and_width(name, side, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    model = model_of(
        lambda x: TO_CONVERT[name](L.Embedding(9, 4)(x)), (None,), dtype="int32", name="ids"
    )
    ignore_padding(model, side=side).export(tmp_path / "model", verbose=False)
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "model")).convert()
    run = Interpreter(model_content=converted).get_signature_runner()
    rows = [np.int32(row) for row in ([3, 1, 7, 2, 8, 8, 1], [6, 1, 2], [5, 4, 8, 1])]
    right = judge.alone(model, [rows])
    assert (
        judge.gap(judge.together(lambda x: run(ids=x), [rows], right, side or "left", 2), right)
        < 1e-4
    )
