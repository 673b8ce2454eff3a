"""Small real jobs through model.fit."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, rows_of
from keras import layers

import recipes

pytestmark = pytest.mark.more
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
PER_TOKEN = recipes.per_token(LOSS, mean_length=3.5)
RANDOM = np.random.default_rng(0)
WORDS = [RANDOM.integers(1, 6, n) for n in RANDOM.integers(1, 7, 256)]


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def accuracy(logits, targets):
    return np.mean(logits.values.numpy().argmax(-1) == np.concatenate(targets))


def test_a_tagger_with_step_weights():
    tags = [np.append(0, word[:-1]) for word in WORDS]  # the token before
    ids = keras.Input((None,), dtype="int32")
    x = layers.GRU(24, return_sequences=True)(
        layers.Embedding(6, 8)(ids), mask=keras.ops.not_equal(ids, 0)
    )
    model = keras.Model(ids, layers.Dense(6)(x))
    model.compile(keras.optimizers.Adam(0.03), PER_TOKEN)
    options = {"aligned": True, "step_weights": True}
    model.fit(
        recipes.batches((WORDS, tags), 32, shuffle=True, seed=0, **options),
        epochs=10,
        shuffle=False,
        verbose=0,
    )
    assert accuracy(recipes.predict(model, WORDS), tags) > 0.98
    losses = [
        model.evaluate(recipes.batches((WORDS, tags), 256, multiple_of=m, **options), verbose=0)
        for m in (1, 16)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_pair_padded_on_different_sides():
    targets = [word[::-1][:2] for word in WORDS]
    inputs = {"source": WORDS, "shifted": [np.append(6, target[:-1]) for target in targets]}
    ids = {name: keras.Input((None,), dtype="int32", name=name) for name in inputs}
    masks = {name: keras.ops.not_equal(value, 0) for name, value in ids.items()}
    embed = layers.Embedding(7, 8)
    state = layers.GRU(32, use_cudnn=False)(embed(ids["source"]), mask=masks["source"])
    x = layers.GRU(32, return_sequences=True)(
        embed(ids["shifted"]), initial_state=state, mask=masks["shifted"]
    )
    model = keras.Model(ids, layers.Dense(6)(x))
    model.compile(keras.optimizers.Adam(0.03), PER_TOKEN)
    side = {"source": "left"}
    data = recipes.batches(
        (inputs, targets), 32, shuffle=True, seed=0, side=(side, None), step_weights=True
    )
    model.fit(data, epochs=15, shuffle=False, verbose=0)
    assert accuracy(recipes.predict(model, inputs, side=side), targets) > 0.95


def test_sensor_series_from_a_long_table():
    table = pd.read_csv(ROOT / "data/vowels.csv")

    def examples(split):
        groups = table[table["split"] == split].groupby("utterance")
        return [group.loc[:, "c1":] for _, group in groups], groups["speaker"].first()

    model = keras.Sequential(
        [keras.Input((None, 12)), layers.Masking(), layers.GRU(32), layers.Dense(9)]
    )
    model.compile(keras.optimizers.Adam(0.02), LOSS)
    model.fit(
        recipes.batches(examples("train"), 16, buckets=2, shuffle=True, seed=0),
        epochs=15,
        shuffle=False,
        verbose=0,
    )
    series, speakers = examples("test")
    assert np.mean(recipes.predict(model, series).argmax(1) == speakers) > 0.85


@pytest.mark.parametrize("streamed", [False, True])
def test_no_epoch_is_empty_or_cut_short(streamed):
    data = (rows_of(RANDOM.integers(1, 30, 50)), np.ones(50))
    source = recipes.from_generator(lambda: zip(*data, strict=True)) if streamed else data
    dataset = recipes.batches(source, max_tokens=60, shuffle=True)
    model = keras.Sequential([layers.Embedding(51, 1), layers.GlobalAveragePooling1D()])
    model.compile("sgd", "mse")
    # Not optimizer.iterations: on TensorFlow 2.16, finding the end of any dataset adds one.
    steps = []
    count = keras.callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: steps.append(i))
    history = model.fit(dataset, epochs=3, shuffle=False, verbose=0, callbacks=[count]).history
    assert steps == 3 * list(range(len(list(dataset)))) and min(history["loss"]) > 0
