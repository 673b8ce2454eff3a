"""An epoch's order: shuffling, `start`, `shard`, `shapes`, and restoring an iterator."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from helpers import epoch, plain, rows_of

import recipes
from recipes import batches, from_sequences, packed_batches
from recipes._sources import datasets

ROWS = rows_of([1 + i * i % 11 for i in range(61)])
WAYS = {
    "plain": lambda data, **o: batches(data, 8, **o),
    "left": lambda data, **o: batches(data, 8, side="left", **o),
    "shapes": lambda data, **o: batches(data, 8, shapes=3, max_length=12, **o),
    "budget": lambda data, **o: batches(data, max_tokens=40, **o),
    "packed": lambda data, **o: packed_batches(data, 16, 3, **o),
}


def ways(*names):
    return pytest.mark.parametrize("make", [WAYS[name] for name in names], ids=names)


def taken(batches, count=None):
    """The examples in each batch."""
    values = (b["values"] if isinstance(b, dict) else b for b in itertools.islice(batches, count))
    return [[n for n in dict.fromkeys(np.ravel(batch).tolist()) if n] for batch in values]


def lazy_rows():
    lengths = list(map(len, ROWS))
    return recipes.lazy((list(range(1, 62)), lengths), lambda i, n: tf.fill([n], i), lengths)


@ways("plain", "budget", "packed")
def test_start_is_the_same_run_from_a_later_batch(make):
    dataset = make(ROWS, shuffle=True, seed=3)
    steps, run = len(dataset), taken(dataset) + taken(dataset) + taken(dataset.repeat(2))
    for start in (0, steps - 1, steps, 2 * steps + 1):
        later = make(ROWS, shuffle=True, seed=3, start=start)
        assert later.cardinality() == tf.data.INFINITE_CARDINALITY
        assert taken(later, steps + 2) == run[start:][: steps + 2]
    assert taken(later, 2) == run[start:][:2]


def test_start_can_be_any_whole_number():
    far = taken(batches(ROWS, 8, shuffle=True, seed=0, start=8 * 10**30), 8)
    assert sorted(itertools.chain(*far)) == list(range(1, 62))
    assert taken(batches([[1], [2, 2], [3]], 2, start=10**9 + 1), 3) == [[3], [1, 2], [3]]


@ways("plain", "shapes", "budget", "packed")
def test_shares_are_disjoint_whole_and_equally_long(make):
    shares = []
    for index in range(3):
        tf.random.set_seed(index)  # as workers often do
        shares.append(make(ROWS, shuffle=True, seed=0, shard=(index, 3)))
    tf.random.set_seed(None)
    first, second = ([taken(share) for share in shares] for _ in range(2))
    for found in (first, second):
        assert sorted(n for share in found for b in share for n in b) == list(range(1, 62))
        assert {len(share) for share in found} == {len(shares[0])}
        assert all(itertools.chain(*found))
    assert set(itertools.chain(*first[0])) != set(itertools.chain(*second[0]))
    assert taken(make(ROWS, shuffle=True, seed=0, shard=(1, 3), start=1), 2) == first[1][1:3]
    policy = shares[0].options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF


def test_shares_change_even_when_each_bucket_is_one_batch():
    share = batches(rows_of(range(1, 17)), 1, buckets="shape", shuffle=True, seed=0, shard=(0, 2))
    assert sorted(taken(share)) != sorted(taken(share))


def test_unshuffled_shares_take_turns():
    rows = rows_of([1, 2, 1, 2, 1])
    assert [taken(batches(rows, 2, shard=(i, 2))) for i in (0, 1)] == [[[1, 2], [4]], [[3], [5]]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (list, {"shuffle": True, "start": 0}, "start needs a seed"),
        (list, {"shuffle": True, "shard": (0, 2)}, "shard needs a seed"),
        (list, {"start": -1}, "whole number from 0"),
        (list, {"start": 0, "batch_size": 99, "drop_remainder": True}, "leaves none"),
        (list, {"shard": (2, 2)}, "no such worker"),
        (list, {"shard": 2}, r"\(index, count\)"),
        (list, {"shard": (0, 10**9)}, "there are 61 rows"),
        (list, {"shard": (0, 2), "batch_size": 1}, "takes 62 batches"),
        (list, {"shapes": 3, "buckets": "shape"}, "Leave one of them out"),
        (list, {"shapes": 3, "pad_to_bucket": True}, "Leave one of them out"),
        (list, {"shapes": 1}, "drop_remainder"),
        (list, {"buckets": "shapes"}, "count, bounds or 'shape'"),
        (from_sequences, {"start": 0}, "tf.train.Checkpoint"),
        (from_sequences, {"shard": (0, 2)}, r"dataset.shard\(count, index\)"),
        (from_sequences, {"shapes": 3}, "needs max_length"),
        (from_sequences, {"shapes": 1, "max_length": 12}, "drop_remainder"),
    ],
)
@pytest.mark.filterwarnings("ignore:drop_remainder")
def test_refusals(source, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batches(source(ROWS), **{"batch_size": 8, **options})


@pytest.mark.parametrize("size", [{"batch_size": 4}, {"max_tokens": 40}], ids=str)
@pytest.mark.parametrize("source", [tuple, from_sequences], ids=["memory", "dataset"])
def test_shapes_holds_over_fields_and_epochs(source, size):
    targets = rows_of([1 + i % 5 for i in range(61)])
    options = {"shapes": 4, "max_length": (12, 6), "shuffle": True, "seed": 0}
    found = epoch(batches(source((ROWS, targets)), **size, **options).repeat(3))
    assert 2 < len({(np.shape(x), np.shape(y)) for x, y in found}) <= 4
    pairs = [[np.trim_zeros(row) for row in pair] for b in found for pair in zip(*b, strict=True)]
    assert sorted(pairs) == sorted(3 * [list(pair) for pair in zip(ROWS, targets, strict=True)])


@pytest.mark.more
@pytest.mark.parametrize(
    ("source", "way"),
    [
        *itertools.product(["memory"], ["plain", "budget", "packed"]),
        *itertools.product(["dataset"], ["plain", "left", "shapes", "packed"]),
        ("records", "budget"),
        ("lazy", "shapes"),
    ],
)
def test_a_restored_iterator_goes_on_through_later_epochs(source, way, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_FEWEST_IN_ALL", 0)  # the route with the most state
    recipes.write_records(ROWS, tmp_path / "records", shards=3)
    make = {
        "memory": lambda: ROWS,
        "dataset": lambda: from_sequences(ROWS),
        "records": lambda: recipes.read_records(tmp_path / "records", shuffle_shards=True, seed=0),
        "lazy": lazy_rows,
    }[source]
    running, restored = (iter(WAYS[way](make(), shuffle=True, seed=1).repeat()) for _ in range(2))
    taken(running, 45)
    path = tf.train.Checkpoint(batches=running).write(tmp_path / "saved")
    tf.train.Checkpoint(batches=restored).read(path)
    assert taken(restored, 40) == taken(running, 40)


def test_buckets_come_in_a_new_order_each_epoch():
    dataset = batches(rows_of([1, 2, 3, 4] * 10), 2, buckets=4, shuffle=True, seed=0)
    first, second = ([batch.shape[1] for batch in dataset] for _ in range(2))
    assert first != second and sorted(first) == sorted(second)


def test_the_global_seed_repeats_an_unseeded_run():
    runs = []
    for _ in range(2):
        tf.random.set_seed(5)
        runs.append(taken(batches(ROWS, 8, shuffle=True).repeat(2)))
    tf.random.set_seed(None)
    assert runs[0] == runs[1] and runs[0][:8] != runs[0][8:]


@pytest.mark.parametrize("source", [list, from_sequences], ids=["memory", "dataset"])
def test_packed_rows_are_shuffled(source):
    dataset = packed_batches(source(rows_of(range(21, 41))), 40, 20, shuffle=True, seed=0)
    order = [row[0] for row in plain(next(iter(dataset)))["values"]]  # no two can share or swap
    assert sorted(order) == list(range(1, 21)) and order != sorted(order, reverse=True)


def test_the_shuffle_window_of_a_dataset_is_ten_thousand():
    numbers = tf.data.Dataset.range(30_000).map(lambda i: tf.ragged.range([i], [i + 1]).values)
    first = next(iter(batches(numbers, 500, shuffle=True, seed=0))).numpy()
    assert 9_000 < first.max() < 10_500


def test_dropped_rows_take_turns():
    dataset = batches(ROWS, 4, shapes=3, drop_remainder=True, shuffle=True, seed=0)
    assert {batch.shape[0] for batch in dataset} == {4}
    assert set(itertools.chain(*taken(dataset.repeat(4)))) == set(range(1, 62))


def test_the_autotuner_is_off_for_batches_from_memory_but_not_for_later_stages(monkeypatch):
    tuning, read = [], tf.data.Dataset.__iter__

    def recording(dataset):
        tuning.append(dataset.options().autotune.enabled)
        return read(dataset)

    monkeypatch.setattr(tf.data.Dataset, "__iter__", recording)
    dataset = batches([[1, 2], [3]], 2)
    assert epoch(dataset) == epoch(dataset.map(tf.identity)) == [[[1, 2], [3, 0]]]
    assert epoch(dataset.prefetch(tf.data.AUTOTUNE)) == [[[1, 2], [3, 0]]]
    assert tuning == [False, None, False]
