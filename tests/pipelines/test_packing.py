import hypothesis.strategies as st
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ROOT, epoch, first, plain, rows_of
from hypothesis import given, settings

from recipes import from_sequences, packed_batches, segment_mask


def best_fit_decreasing(lengths, capacity):
    rooms = []
    for n in sorted(lengths, reverse=True):
        room = min((r for r in rooms if r >= n), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((room or capacity) - n)
    return len(rooms)


@pytest.mark.more
@settings(max_examples=15)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=60))
def test_as_tight_as_best_fit_decreasing(lengths):
    rows, best = rows_of(lengths), best_fit_decreasing(lengths, 20)
    assert len(packed_batches(rows, 20, 1)) <= best
    assert len(epoch(packed_batches(from_sequences(rows), 20, 1))) <= best


def test_the_reviews_fill_their_rows():
    reviews = pd.read_parquet(ROOT / "data/reviews.parquet")["ids"]
    rows = len(packed_batches(reviews, 1024, 1, truncate="right"))
    assert reviews.map(len).clip(upper=1024).sum() / (rows * 1024) >= 0.997


def test_a_pair_is_ready_for_fit():
    x, y, w = first(packed_batches(([[1, 2], [3]], [[4, 5], [6]]), 4, 1, pad_value=(None, -1)))
    assert x == {
        "values": [[1, 2, 3, 0]],
        "segment_ids": [[1, 1, 2, 0]],
        "positions": [[0, 1, 0, 0]],
    }
    assert (y, w) == ([[4, 5, 6, -1]], [[1, 1, 1, 0]])


def test_equal_lengths_swap_places():
    dataset = packed_batches(rows_of([3, 1] * 20), 4, 20, shuffle=True, seed=0)
    assert sorted(first(dataset)["values"]) != sorted(first(dataset)["values"])


def test_an_endless_dataset_is_packed_a_window_at_a_time():
    endless = from_sequences([[1, 2, 3], [4]]).repeat()
    assert first(packed_batches(endless, 4, 2))["values"] == [[1, 2, 3, 4]] * 2


@pytest.mark.parametrize("source", [lambda data: data, from_sequences], ids=["memory", "dataset"])
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[1], [1] * 5], {}, "Row 1 .* more than length=4.*truncate.*split=True"),
        ([[1], []], {}, "Row 1 is empty"),
        (([[1], [2, 3]], [[1], [2]]), {}, "Row 1 is not aligned"),
        (([[1], [2, 3]], [0, 1]), {}, "field 1 is fixed"),
        ([[1]], {"split": True, "truncate": "left"}, "contradicts"),
    ],
)
def test_refusals(source, data, options, message):
    if isinstance(data, tuple) and isinstance(data[1][0], list):
        data = (data[0], tf.ragged.constant(data[1]))
    with pytest.raises((ValueError, tf.errors.OpError), match=message):
        epoch(packed_batches(source(data), 4, 1, **options))


@pytest.mark.parametrize("causal", [False, True])
def test_the_mask_keeps_attention_inside_a_segment(causal, tmp_path):
    ids = [1, 1, 2, 2, 2, 0]
    expected = [
        [a == b != 0 and (j <= i or not causal) for j, b in enumerate(ids)]
        for i, a in enumerate(ids)
    ]
    assert plain(segment_mask([ids], causal=causal)) == [expected]
    x, segments = keras.Input((None, 4)), keras.Input((None,), dtype="int32")
    attention = keras.layers.MultiHeadAttention(1, 4)
    y = attention(x, x, attention_mask=segment_mask(segments, causal=causal))
    keras.Model([x, segments], y).save(tmp_path / "packed.keras")
    values = np.random.default_rng(0).normal(size=(1, 6, 4)).astype("float32")
    packed = keras.saving.load_model(tmp_path / "packed.keras")([values, np.array([ids])])
    alone = attention(values[:, 2:5], values[:, 2:5], use_causal_mask=causal)
    np.testing.assert_allclose(packed[:, 2:5], alone, atol=1e-5)
    assert np.isfinite(packed).all()


@pytest.mark.parametrize("source", [lambda data: data, from_sequences], ids=["memory", "dataset"])
@pytest.mark.parametrize(
    ("w", "options", "expected"),
    [
        ([[0, 1, 1], [0, 1]], {"length": 6, "pad_value": 7}, [[0, 1, 1, 0, 1, 0]]),
        ([0.5, 2], {"length": 6}, [[0.5, 0.5, 0.5, 2, 2, 0]]),
        ([[1, 2, 3], [4, 5]], {"length": 2, "truncate": "left"}, [[2, 3], [4, 5]]),
        ([[1, 2, 3], [4, 5]], {"length": 2, "split": True}, [[1, 2], [4, 5], [3, 0]]),
    ],
)
def test_step_weights_are_carried(source, w, options, expected):
    x = [[1, 2, 3], [4, 5]]
    batch = next(
        iter(packed_batches(source((x, x, w)), batch_size=3, step_weights=True, **options))
    )
    assert sorted(batch[0]) == ["positions", "segment_ids", "values"]
    assert plain(batch[2]) == expected and batch[2].dtype == tf.float32
