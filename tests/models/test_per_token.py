"""`per_token`, against figures worked out in NumPy from the real timesteps alone."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from processes import output_of

import recipes
from recipes import per_token

CLASSES = 3
TABLE = np.float32([[0.9, 0.05, 0.05], [0.2, 0.7, 0.1], [0.5, 0.1, 0.4], [0.1, 0.3, 0.6]])
RANDOM = np.random.default_rng(0)
WORDS = [RANDOM.integers(1, 4, n, "int32") for n in (1, 2, 2, 3, 5, 8, 9, 13)]
# Longer rows have more errors, so that a mean of batch means is far from the mean of tokens.
TAGS = [
    np.where(RANDOM.random(len(row)) < len(row) / 14, row % 3, TABLE[row].argmax(1))
    for row in WORDS
]
MEAN_LENGTH = np.mean([len(row) for row in WORDS])
CROSS_ENTROPY = "sparse_categorical_crossentropy"


def tagger(masked=False):
    lookup = L.Embedding(4, CLASSES, mask_zero=masked, weights=[TABLE])
    return keras.Sequential([keras.Input((None,), dtype="int32"), lookup])


def true_scores(words=WORDS, tags=TAGS):
    words, tags = np.concatenate(words), np.concatenate(tags)
    chances, tags = TABLE[words[tags != -100]], tags[tags != -100]
    said = chances.argmax(1)
    f1 = [2 * np.sum((said == c) & (tags == c)) / np.sum([said == c, tags == c]) for c in range(3)]
    loss = -np.log(chances[np.arange(len(tags)), tags]).mean()
    return {"loss": loss, "accuracy": np.mean(said == tags), "f1_score": np.mean(f1)}


def compiled(model, mean_length=MEAN_LENGTH, rate=0.0, accumulate=None, **options):
    model.compile(
        keras.optimizers.SGD(rate, gradient_accumulation_steps=accumulate),
        per_token(CROSS_ENTROPY, mean_length=mean_length),
        weighted_metrics=[per_token("accuracy"), per_token(keras.metrics.F1Score("macro"))],
        **options,
    )
    return model


def logs_of(model, data):
    """What `fit` and `evaluate` each log, at a learning rate of 0."""
    history = model.fit(data, shuffle=False, verbose=0).history
    fitted = {name: float(value) for name, (value,) in history.items()}
    return fitted, model.evaluate(data, verbose=0, return_dict=True)


@pytest.mark.backends
@pytest.mark.parametrize("told_by", ["weights", "mask"])
def test_the_logs_are_those_of_the_tokens_under_any_batching(told_by):
    model = compiled(tagger(masked=told_by == "mask"))
    for options in ({"batch_size": 3}, {"batch_size": 2, "shapes": 2}, {"max_tokens": 16}):
        data = recipes.batches((WORDS, TAGS), step_weights=told_by == "weights", **options)
        for logs in logs_of(model, data):
            assert logs == pytest.approx(true_scores(), rel=1e-5)


def test_keras_alone_is_far_from_those_figures():
    model = tagger()
    loss = keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
    model.compile("sgd", loss, weighted_metrics=["accuracy"])
    _, accuracy = model.evaluate(recipes.batches((WORDS, TAGS), 2, step_weights=True), verbose=0)
    assert accuracy > true_scores()["accuracy"] + 0.05


@pytest.mark.backends
def test_labels_of_minus_100_never_count_under_xla():
    tags = [np.where(np.arange(len(row)) % 3 == 0, -100, row) for row in TAGS]
    counted = np.mean([np.sum(row != -100) for row in tags])
    model = compiled(tagger(masked=True), counted, jit_compile=True)
    for logs in logs_of(model, recipes.batches((WORDS, tags), 4, pad_value=(0, -100))):
        assert logs == pytest.approx(true_scores(tags=tags), rel=1e-5)
    assert np.isfinite(model.get_weights()[0]).all()


@pytest.mark.backends
def test_accumulated_gradients_are_those_of_one_batch():
    ends = []
    for size, accumulate in ((8, None), (2, 4)):
        model = compiled(tagger(), rate=0.1, accumulate=accumulate)
        model.fit(recipes.batches((WORDS, TAGS), size, step_weights=True), shuffle=False, verbose=0)
        ends.append(model.get_weights()[0])
    # Each token's loss is -log(p[tag] / sum(p)), and each row of the table adds up to 1.
    slope, words, tags = np.zeros_like(TABLE), np.concatenate(WORDS), np.concatenate(TAGS)
    np.add.at(slope, words, 1 - np.eye(3)[tags] / TABLE[words])
    for end in ends:
        np.testing.assert_allclose(end, TABLE - 0.1 * slope / len(words), atol=1e-6)


@pytest.mark.backends
def test_every_token_weighs_the_same_under_a_token_budget():
    ids, targets = [[1]] * 8 + [[1] * 8], [[0.0]] * 8 + [[1.0] * 8]
    data = recipes.batches((ids, targets), max_tokens=8, step_weights=True)
    assert sorted(len(x) for x, _, _ in data) == [1, 8]
    model = keras.Sequential([L.Embedding(2, 1, embeddings_initializer="zeros")])
    optimizer = keras.optimizers.SGD(0.5, gradient_accumulation_steps=2)
    model.compile(optimizer, per_token("mse", mean_length=data))
    # The mean loss is (w² + (w - 1)²) / 2, so one step of this size reaches its lowest point.
    assert model.fit(data, shuffle=False, verbose=0).history["loss"] == pytest.approx([0.5])
    assert model.get_weights()[0][1, 0] == pytest.approx(0.5)
    assert model.evaluate(data, verbose=0) == pytest.approx(0.25)


X, Y = [[1, 2, 3], [1], [2, 2]], [[0, -100, 1], [1], [0, 0]]  # 5 labels count
PAIRS = tf.data.Dataset.from_tensor_slices((recipes.to_ragged(X), recipes.to_ragged(Y)))
WEIGHTED = {"batch_size": 2, "step_weights": True}
DATASETS = {
    "no weights": (lambda: recipes.batches((X, Y), 2), 5 / 3, 1.5),
    "a weight each": (lambda: recipes.batches((X, Y, [2.0, 1.0, 1.0]), **WEIGHTED), 7 / 3, 1.5),
    "cut": (lambda: recipes.batches((X, Y), 3, max_length=1, truncate="right"), 1, 3),
    "endless": (lambda: recipes.batches((X, Y), 2, shuffle=True, seed=0, start=1), 5 / 3, 1.5),
    "more stages": (lambda: recipes.batches((X, Y), 2).cache().repeat().prefetch(1), 5 / 3, 1.5),
    "a part": (lambda: recipes.batches((X, Y), **WEIGHTED).take(1), 3 / 2, 2),
    "a stream": (lambda: recipes.batches(PAIRS, 2), 5 / 3, 1.5),
    "ragged": (lambda: PAIRS.batch(2), 5 / 3, 1.5),
    "packed": (lambda: recipes.packed_batches((X, Y), 3, 2), 5 / 2, 2),
    "a packed stream": (lambda: recipes.packed_batches(PAIRS, 3, 1), 5 / 2, 1),
    "two outputs": (lambda: recipes.batches((X, {"a": [0, 1, 0], "b": Y}), 2), 5 / 3, 1.5),
    "pixels": (lambda: recipes.batches((X[:2], [np.eye(2), np.eye(3)]), 2), 13 / 2, 2),
}


@pytest.mark.parametrize("name", DATASETS)
def test_the_means_come_from_the_dataset(name):
    make, *right = DATASETS[name]
    config = per_token(CROSS_ENTROPY, mean_length=make()).get_config()
    assert [config["mean_length"], config["mean_rows"]] == pytest.approx(right)


def test_counting_uses_up_no_epochs_order():
    counted, other = (recipes.batches((WORDS, TAGS), 8, shuffle=True, seed=0) for _ in range(2))
    per_token(CROSS_ENTROPY, mean_length=counted)
    np.testing.assert_equal(*(next(data.as_numpy_iterator()) for data in (counted, other)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: recipes.batches(X, 2), "which timesteps"),
        (lambda: recipes.batches((X, [0, 1, 0]), 2), "which timesteps"),
        (lambda: recipes.batches((X, Y), 2).map(lambda x, y: (x, y)), "step_weights=True"),
        (lambda: recipes.batches((X, Y), **WEIGHTED).take(0), "no timestep counts"),
        (lambda: recipes.batches((X, {"a": X, "b": Y}), 2), "pick the output"),
    ],
)
def test_a_dataset_that_gives_no_mean_length_is_refused(make, words):
    with pytest.raises(ValueError, match=words):
        per_token(CROSS_ENTROPY, mean_length=make())


@pytest.mark.backends
def test_it_saves_and_loads(tmp_path):
    data = recipes.batches((WORDS, TAGS), 3, step_weights=True)
    model = compiled(tagger(), data)
    model.fit(data, shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.loss.get_config()["mean_rows"] == 8 / 3
    for logs in logs_of(loaded, data):
        assert logs == pytest.approx(true_scores(), rel=1e-5)


@pytest.mark.more
def test_two_replicas_match_one_batch():
    script = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import runpy, sys, numpy as np, pytest, recipes
names = runpy.run_path(sys.argv[1])
data = recipes.batches((names["WORDS"], names["TAGS"]), 8, step_weights=True)
ends = []
for strategy in (tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])):
    with strategy.scope():
        model = names["compiled"](names["tagger"](), data, rate=0.1)
        fixed = recipes.ignore_padding(names["tagger"]())
        fixed.compile("sgd", names["CROSS_ENTROPY"], metrics=["accuracy"])
    right = [names["true_scores"]()[name] for name in ("loss", "accuracy")]
    assert fixed.evaluate(data, verbose=0) == pytest.approx(right, rel=1e-5)
    logs = model.evaluate(data, verbose=0, return_dict=True)
    assert logs == pytest.approx(names["true_scores"](), rel=1e-5), logs
    model.fit(data, shuffle=False, verbose=0)
    ends.append(model.get_weights()[0])
np.testing.assert_allclose(*ends, atol=1e-6)
"""
    output_of(script, __file__)


WEIGHTS = np.float32([[1, 1, 2], [1, 0, 0]])
REAL = WEIGHTS > 0
PROBABILITIES = RANDOM.dirichlet(np.ones(3), (2, 3)).astype("float32")
LABELS = np.array([[0, 2, 1], [1, 0, 0]])
FORMS = {
    "sparse": (keras.losses.SparseCategoricalCrossentropy(), LABELS, PROBABILITIES),
    "sparse, with an axis": (keras.losses.get(CROSS_ENTROPY), LABELS[..., None], PROBABILITIES),
    "logits": (
        keras.losses.SparseCategoricalCrossentropy(True, reduction="sum"),
        LABELS,
        PROBABILITIES,
    ),
    "one-hot": (
        keras.losses.CategoricalCrossentropy(label_smoothing=0.1),
        np.eye(3)[LABELS],
        PROBABILITIES,
    ),
    "binary": (keras.losses.BinaryCrossentropy(), LABELS % 2, PROBABILITIES[..., :1]),
    "vectors": (keras.losses.Huber(), np.eye(3)[LABELS], PROBABILITIES),
    "one number a timestep": (keras.losses.MeanSquaredError(), LABELS * 0.5, PROBABILITIES[..., 0]),
    "a reading of -100": (keras.losses.MeanAbsoluteError(), LABELS * -100, PROBABILITIES[..., :1]),
    "a function": (lambda y, p: keras.ops.abs(y - p), LABELS * -100.0, PROBABILITIES[..., :1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_target_with_junk_on_the_padding(form):
    loss, targets, outputs = FORMS[form]
    each, junk = [], 1e30 if form == "logits" else np.nan
    for y, p in zip(targets[REAL], outputs[REAL], strict=True):
        each.append(np.mean(loss(np.reshape(y, (1, -1)).astype("float32"), np.reshape(p, (1, -1)))))
    outputs = tf.Variable(np.where(REAL.reshape(2, 3, *[1] * (outputs.ndim - 2)), outputs, junk))
    with tf.GradientTape() as tape:
        got = per_token(loss, mean_length=2.5)(targets, outputs * 1, WEIGHTS)
    assert float(got) == pytest.approx(np.average(each, weights=WEIGHTS[REAL]), rel=1e-5)
    assert np.isfinite(tape.gradient(got, outputs)).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.metrics.SparseTopKCategoricalAccuracy(2),
        lambda: keras.metrics.MeanIoU(3, sparse_y_pred=False),
        lambda: keras.metrics.Precision(top_k=1, class_id=1),
        lambda: keras.metrics.F1Score(),
    ],
)
def test_a_metric_gets_the_real_timesteps_as_its_samples(make):
    plain = make()
    wants_one_hot = isinstance(plain, keras.metrics.Precision | keras.metrics.F1Score)
    right = plain(
        np.eye(3)[LABELS[REAL]] if wants_one_hot else LABELS[REAL],
        PROBABILITIES[REAL],
        WEIGHTS[REAL],
    )
    np.testing.assert_allclose(per_token(make())(LABELS, PROBABILITIES, WEIGHTS), right, rtol=1e-6)


def test_binary_labels_and_pixels():
    labels, chances = np.float32([[1, -100, 0]]), np.float32([[[0.8], [0.9], [0.6]]])
    assert float(per_token("accuracy")(labels, chances, np.ones((1, 3)))) == 0.5
    loss = per_token("binary_crossentropy")(labels, chances, np.ones((1, 3)))
    assert float(loss) == pytest.approx(-np.log(0.8 * 0.4))
    pixels = per_token("accuracy")(LABELS[None], PROBABILITIES[None], REAL[None])
    assert float(pixels) == np.mean(PROBABILITIES.argmax(-1)[REAL] == LABELS[REAL])


def test_class_weight_is_refused_and_weights_for_each_example_work():
    model = compiled(tagger(masked=True))
    with pytest.raises(ValueError, match="class_weight"):
        model.fit(recipes.batches((WORDS, TAGS), 8), class_weight={0: 1, 1: 5, 2: 1}, verbose=0)
    data = recipes.batches(([[1, 1], [2]], [[1, 1], [0]], [1.0, 3.0]), 2, step_weights=True)
    loss = compiled(model, mean_length=1).evaluate(data, verbose=0)[0]
    assert float(loss) == pytest.approx(-(2 * np.log(0.7) + 3 * np.log(0.5)) / 2)


def test_a_confident_error_is_not_clipped():
    outputs = keras.activations.softmax(tf.constant([[[40.0, 0.0]]]))
    assert float(per_token(CROSS_ENTROPY)([[1]], outputs, [[1.0]])) == pytest.approx(40)


def test_early_stopping_knows_which_way_is_better():
    data, model = recipes.batches((WORDS, TAGS), 8, step_weights=True), compiled(tagger())
    stop = keras.callbacks.EarlyStopping("val_accuracy")
    model.fit(data, validation_data=data, epochs=5, callbacks=[stop], shuffle=False, verbose=0)
    assert stop.stopped_epoch == 1 and stop.monitor_op(1.0, 0.0)


@pytest.mark.backends
def test_with_no_mask_and_no_weights_it_raises():
    with pytest.raises(ValueError, match="step_weights=True"):
        compiled(tagger()).evaluate(recipes.batches((WORDS, TAGS), 8), verbose=0)
    model = tagger()
    model.compile("sgd", per_token(CROSS_ENTROPY), metrics=[per_token("accuracy")])
    with pytest.raises(ValueError, match="in weighted_metrics"):
        model.evaluate(recipes.batches((WORDS, TAGS), 8, step_weights=True), verbose=0)


def test_a_loss_listed_as_a_metric_is_refused():
    model = tagger(masked=True)
    model.compile("sgd", per_token(CROSS_ENTROPY), metrics=[per_token(CROSS_ENTROPY)])
    with pytest.raises(ValueError, match=r"keras\.metrics"):
        model.evaluate(recipes.batches((WORDS, TAGS), 8), verbose=0)


class Unweighted(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_pred)


class Unread(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, **kwargs):
        super().update_state(y_pred[:, 1])


class PassedOn(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, **kwargs):
        super().update_state(y_pred[:, 1], **kwargs)


@pytest.mark.backends
def test_a_custom_metric_must_use_its_weights():
    data = recipes.batches(([[1, 1], [2]], [[1, 1], [0]]), 2, step_weights=True)
    model = tagger()
    model.compile("sgd", per_token(CROSS_ENTROPY), weighted_metrics=[per_token(PassedOn())])
    assert model.evaluate(data, verbose=0)[1] == pytest.approx((0.7 + 0.7 + 0.1) / 3)
    for metric in (Unweighted(), Unread()):
        model.compile("sgd", per_token(CROSS_ENTROPY), weighted_metrics=[per_token(metric)])
        with pytest.raises(ValueError, match="ignores sample_weight"):
            model.evaluate(data, verbose=0)


def test_a_column_of_weights_works_beside_a_mask():
    outputs = tagger(masked=True)(np.array([[1, 1], [2, 0]]))
    loss = per_token(CROSS_ENTROPY)(np.array([[1, 1], [0, 0]]), outputs, np.array([[1.0], [3.0]]))
    assert float(loss) == pytest.approx(-(2 * np.log(0.7) + 3 * np.log(0.5)) / 2)


PEARSON = keras.metrics.PearsonCorrelation


def test_a_correlation_of_each_timesteps_vector():
    targets = np.float32([[[1, 2, 3], [1, 2, 3], [0, 0, 0]]])
    outputs = np.float32([[[2, 4, 6], [1, 3, 2], [9, 9, 9]]])
    got = per_token(PEARSON())(targets, outputs, np.float32([[1, 1, 0]]))
    assert float(got) == pytest.approx((1 + 0.5) / 2)


def test_a_value_of_minus_100_that_batches_took_for_a_label_is_refused():
    def total(targets):
        _, y, w = next(iter(recipes.batches(([[1, 1], [1]], targets), 2, step_weights=True)))
        return 2 * float(per_token("mae")(y, tf.zeros((2, 2, 1)), w))

    with pytest.raises(ValueError, match="as floats"):
        total([[-100, 50], [20]])
    assert total([[-100.0, 50.0], [20.0]]) == total([[100, 50], [20]]) == 170


class OwnCall(keras.losses.MeanSquaredError):
    def __call__(self, y_true, y_pred, sample_weight=None):
        return 2 * super().__call__(y_true, y_pred, sample_weight)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: per_token("mse", mean_length=0), "positive number"),
        (lambda: per_token("accuracy", mean_length=3), "is for a loss"),
        (lambda: per_token(per_token("mse")), "already"),
        (lambda: per_token(["accuracy"]), "one loss or metric"),
        (lambda: per_token(keras.metrics.AUC), "one loss or metric"),
        (lambda: per_token("acuracy"), "acuracy"),
        (lambda: per_token(OwnCall()), "__call__ of its own"),
        (lambda: per_token("mse")(LABELS, LABELS, np.ones((2, 1))), "which timesteps are real"),
        (lambda: per_token(PEARSON())(LABELS, LABELS, WEIGHTS), "across the timesteps"),
        (
            lambda: per_token(PEARSON(axis=1))(PROBABILITIES, PROBABILITIES, WEIGHTS),
            "across the timesteps",
        ),
        (lambda: per_token("mse")(LABELS, LABELS, np.ones(2)), "which timesteps are real"),
        (
            lambda: per_token("mse")(LABELS[:, 0], PROBABILITIES, WEIGHTS),
            "target for each timestep",
        ),
        (lambda: per_token(lambda y, p: keras.ops.sum(p))(LABELS, LABELS, WEIGHTS), r"shape \(\)"),
        (lambda: per_token(lambda y, p: y - p[..., 0])(LABELS, LABELS, WEIGHTS), r"shape \(6, 6\)"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
