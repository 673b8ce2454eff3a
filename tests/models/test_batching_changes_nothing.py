"""The promise, as a seeded property: outputs, loss, metrics and update are those of the examples
alone, for random models, targets and batchings.

`MODELS=60 pytest tests/models/test_batching_changes_nothing.py` tries more of them.
"""

import os

import judge
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from processes import output_of
from random_models import random_case

import recipes

pytestmark = [
    pytest.mark.more,
    pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"),
    pytest.mark.filterwarnings("ignore:You are using a softmax over axis"),
]
SEEDS = range(int(os.environ.get("MODELS", "4")))
ROWS, RATE, CLOSE = 8, 0.1, 5e-5


class Job:
    """A model with two logits for each timestep or each row, random data, and the truth."""

    def __init__(self, model, fields, seed):
        random = np.random.default_rng(seed)
        self.model, self.fields = model, fields
        with tf.GradientTape() as tape:
            self.outputs = [y[0] for (y,) in judge.alone(model, fields)]
            self.per_timestep = self.outputs[0].ndim == 2
            self.targets = [random.integers(0, 2, y.shape[:-1]) for y in self.outputs]
            self.weights = [
                random.choice([0.5, 1, 2], y.shape[:-1]).astype("f") for y in self.outputs
            ]
            if self.per_timestep:
                for row in self.targets:
                    row[1:][random.random(len(row) - 1) < 0.3] = -100
            labels, weights = (np.hstack(x) for x in (self.targets, self.weights))
            logits = tf.concat([tf.reshape(y, (-1, 2)) for y in self.outputs], 0)[labels != -100]
            labels, weights = labels[labels != -100], weights[labels != -100]
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            loss = tf.reduce_sum(losses * weights) / len(labels)
        slopes = tape.gradient(loss, model.trainable_weights, unconnected_gradients="zero")
        self.update = [-RATE * np.array(tf.convert_to_tensor(slope)) for slope in slopes]
        # Logits that tie, to within rounding, may go either way.
        self.has_ties = np.abs(np.diff(logits)).min() < 1e-4
        accuracy = np.average(np.argmax(logits, 1) == labels, weights=weights)
        self.scores, self.counted = [float(loss), accuracy], len(labels)
        self.start = model.get_weights()

    @property
    def inputs(self):
        return tuple(self.fields) if len(self.fields) > 1 else self.fields[0]

    def batches(self, **options):
        if not self.per_timestep:
            return recipes.batches(
                (self.inputs, *map(np.array, (self.targets, self.weights))), **options
            )
        return recipes.batches(
            (self.inputs, self.targets, self.weights), step_weights=True, **options
        )

    def compile(self, model, rows=ROWS, accumulate=None):
        loss, metric = keras.losses.SparseCategoricalCrossentropy(from_logits=True), "accuracy"
        if self.per_timestep:
            loss = recipes.per_token(loss, mean_length=self.counted / rows)
            metric = recipes.per_token(metric)
        optimizer = keras.optimizers.SGD(RATE, gradient_accumulation_steps=accumulate)
        model.compile(optimizer, loss, weighted_metrics=[metric])

    def assert_true_scores(self, model, data):
        scores = model.evaluate(data, verbose=0)[: 1 if self.has_ties else 2]
        assert scores == pytest.approx(self.scores[: len(scores)], rel=CLOSE)

    def assert_true_update(self, model, data):
        before = [weight.numpy() for weight in model.trainable_weights]
        model.fit(data, shuffle=False, verbose=0)
        update = [w.numpy() - old for w, old in zip(model.trainable_weights, before, strict=True)]
        self.model.set_weights(self.start)
        assert judge.gap(update, self.update) < 20 * CLOSE


def steady_case(seed):
    """Even seeds give a tagger. Training is as inference, with no dropout or batch statistics."""
    case = random_case(1000 + seed, rows=ROWS, per_timestep=seed % 2 == 0)
    for layer in case.model._flatten_layers():
        if isinstance(layer, L.Dropout):
            layer.rate = 0.0
        if isinstance(layer, L.BatchNormalization):
            layer.trainable = False
    return case


def random_job(seed):
    case = steady_case(seed)
    print(case.story)
    return Job(case.model, case.fields, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_plain_few_shapes_a_token_budget_and_accumulation(seed):
    job, side = random_job(seed), ("right", "left")[seed // 2 % 2]
    model = recipes.ignore_padding(job.model, pad_value=0, side=side)
    job.compile(model, accumulate=4)
    for options in ({"batch_size": 3}, {"batch_size": 3, "shapes": 2}, {"max_tokens": 30}):
        job.assert_true_scores(model, job.batches(side=side, **options))
        outputs = recipes.predict(model, job.inputs, **options)
        assert judge.gap([np.asarray(y) for y in outputs], job.outputs) < CLOSE
    job.assert_true_update(model, job.batches(batch_size=2, side=side, buckets=1))
    targets = job.targets if job.per_timestep else np.array(job.targets)
    check = recipes.check_padding(model, job.inputs, targets=targets, step_weights=job.per_timestep)
    assert check.ok, check


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_packed(seed):
    random = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)
    inputs = {
        n: keras.Input((None,), dtype="int32", name=n)
        for n in ("positions", "segment_ids", "values")
    }
    x = L.Embedding(30, 4)(inputs["values"]) + L.Embedding(9, 4)(inputs["positions"])
    for causal in random.choice([False, True], random.integers(1, 3)):
        mask = recipes.segment_mask(inputs["segment_ids"], causal=causal)
        x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 2)(x, x, attention_mask=mask))
    model = judge.scramble(keras.Model(inputs, L.Dense(2)(x)), seed)
    # Packed in rows of 10, these make 4 rows.
    words = [
        random.integers(1, 30, n, "int32") for n in random.permutation([9, 8, 6, 5, 4, 3, 2, 1])
    ]
    fields = [[np.arange(len(w), dtype="int32") for w in words], [w * 0 + 1 for w in words], words]
    job = Job(model, fields, seed)
    data = recipes.packed_batches((words, job.targets, job.weights), 10, 2, step_weights=True)
    job.compile(model, rows=4, accumulate=2)
    job.assert_true_scores(model, data)
    job.assert_true_update(model, data)
    assert recipes.check_padding(model, words, packed=True, targets=job.targets).ok


def on_two_replicas():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for seed in SEEDS[: len(SEEDS) // 2]:
        job = random_job(seed)
        with strategy.scope():
            model = recipes.ignore_padding(steady_case(seed).model, pad_value=0)
            job.compile(model)
        job.assert_true_scores(model, job.batches(batch_size=4))
        job.assert_true_update(model, job.batches(batch_size=ROWS))


def test_two_replicas():
    script = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import runpy, sys
runpy.run_path(sys.argv[1])["on_two_replicas"]()
"""
    output_of(script, __file__)
