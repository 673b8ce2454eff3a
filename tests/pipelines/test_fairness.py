"""A shuffle favours no example, however few the shapes."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from helpers import rows_of

from recipes import batches, from_sequences

pytestmark = pytest.mark.more
LENGTHS = np.random.default_rng(0).lognormal(2.5, 0.6, 993).astype(int).clip(1, 90)
SOURCES = pytest.mark.parametrize("source", [tuple, from_sequences], ids=["memory", "dataset"])


def numbered(lengths):
    return rows_of(lengths), np.arange(len(lengths))


def epochs(dataset, count):
    """For each epoch, each batch's shape and rows."""
    return [[(tuple(x.shape), y.numpy().tolist()) for x, y in dataset] for _ in range(count)]


@SOURCES
def test_the_part_filled_batch_is_drawn_from_all_the_rows(source):
    lengths = np.append(LENGTHS[:135], 99)
    options = {"shapes": 8, "max_length": 99, "shuffle": True, "seed": 0}
    dataset = batches(source(numbered(lengths)), 16, **options)
    found = [(x.shape, rows) for x, rows in dataset.repeat(100).as_numpy_iterator()]
    assert len({shape for shape, _ in found}) <= 8
    assert set(np.bincount(np.concatenate([rows for _, rows in found]))) == {100}
    assert all(lengths[rows].max() <= shape[1] for shape, rows in found)
    alone = np.bincount(np.concatenate([rows for _, rows in found if len(rows) == 8]), None, 136)
    quarters = alone[np.argsort(lengths)].reshape(4, -1).sum(1)
    assert alone.max() < 20 and quarters.min() > 150 and quarters.max() < 250


@pytest.mark.parametrize(("small", "drawn"), [(3, 44), (0, 20)], ids=["some fit both", "none"])
def test_tall_and_wide_images_take_their_turns_whole(small, drawn):
    sizes = [(2, 2)] * small + [(2 + i % 3, 9)[:: (-1) ** i] for i in range(51 - small)]
    data = [np.ones(size, "int32") for size in sizes], np.arange(51)
    dataset = batches(data, 4, shapes=3, shuffle=True, seed=0).repeat(60)
    alone, shapes = collections.Counter(), set()
    for x, rows in dataset.as_numpy_iterator():
        assert x.sum((1, 2)).tolist() == [np.prod(sizes[row]) for row in rows]
        alone.update(rows.tolist() if len(rows) == 3 else [])
        shapes.add(x.shape)
    assert len(shapes) == 3 and len(alone) > drawn and max(alone.values()) < 15


@SOURCES
@pytest.mark.parametrize("size", [{"batch_size": 32}, {"max_tokens": 600}], ids=str)
def test_small_data_gets_new_batches(source, size):
    options = {"shapes": 8, "max_length": 90, "shuffle": True, "seed": 0}
    one, two = epochs(batches(source(numbered(LENGTHS[:256])), **size, **options), 2)
    same = {frozenset(rows) for _, rows in one} & {frozenset(rows) for _, rows in two}
    assert len(same) <= ("max_tokens" in size)


def test_every_row_is_as_likely_to_be_dropped():
    dataset = batches(
        numbered(LENGTHS[:59]), 4, shapes=3, drop_remainder=True, shuffle=True, seed=0
    )
    seen = np.bincount(np.concatenate([rows for _, rows in dataset.repeat(200)]))
    assert 175 < seen.min() <= seen.max() < 200


@SOURCES
def test_an_outlier_gets_no_bucket_to_itself(source):
    data = source(numbered([*LENGTHS[:127], 5000]))
    found = epochs(batches(data, 8, buckets=4, shuffle=True, seed=0), 10)
    assert sum(rows == [127] for epoch in found for _, rows in epoch) < 3


@SOURCES
@pytest.mark.parametrize("shuffle", [False, True])
def test_one_bucket_draws_the_batches_of_plain_shuffling(source, shuffle):
    data, options = numbered(LENGTHS), {"max_length": 90, "shuffle": shuffle, "seed": 3}
    plain = epochs(batches(source(data), 32, **options), 3)
    few = epochs(batches(source(data), 32, shapes=4, buckets=1, **options), 3)
    shapes = {shape for found in few for shape, _ in found}
    widths = sorted({width for _, width in shapes})
    assert len(shapes) == 4 and (1, widths[-1]) in shapes
    for ours, theirs in zip(few, plain, strict=True):
        assert [rows for _, rows in ours] == [rows for _, rows in theirs]
        needed = [widths[np.searchsorted(widths, shape[1])] for shape, _ in theirs[:-1]]
        assert [shape[1] for shape, _ in ours[:-1]] == needed


def test_one_bucket_on_workers_and_two_axes():
    sizes = np.random.default_rng(0).integers(1, 9, (101, 2))
    data = [np.ones(size, "int32") for size in sizes], np.arange(101)
    shares = [
        batches(data, 4, shapes=4, buckets=1, shuffle=True, seed=0, shard=(i, 3)) for i in range(3)
    ]
    found = [batch for share in shares for batch in share.repeat(3)]
    assert len({tuple(x.shape) for x, _ in found}) <= 4
    assert set(np.bincount(np.concatenate([rows for _, rows in found]))) == {3}
    assert all((tf.reduce_sum(x, (1, 2)) == sizes[rows].prod(1)).numpy().all() for x, rows in found)
