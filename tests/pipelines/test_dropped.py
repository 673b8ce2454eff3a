"""With `shuffle`, no example is left out of every epoch. No epoch is cut short."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import epoch, rows_of

from recipes import batches, from_sequences, packed_batches, read_records, write_records

pytestmark = pytest.mark.filterwarnings("ignore:drop_remainder leaves out")
FEW_LONG = rows_of([3] * 96 + [50] * 4)
FEW_SHORT = rows_of([3] * 4 + [50] * 96)


@pytest.mark.parametrize("source", [list, from_sequences], ids=["memory", "dataset"])
@pytest.mark.parametrize("rows", [FEW_LONG, FEW_SHORT], ids=["few long", "few short"])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 8, "buckets": [3, 50]},
        {"max_tokens": 400, "batch_size": 16},
        {"batch_size": 8, "shapes": 3},
    ],
    ids=str,
)
def test_every_example_is_in_some_epoch(source, rows, options):
    dataset = batches(
        source(rows), shuffle=True, seed=0, drop_remainder=True, max_length=50, **options
    )
    epochs = [[row[0] for batch in epoch(dataset) for row in batch] for _ in range(4)]
    assert all(len(set(found)) == len(found) >= 96 for found in epochs)
    assert set(np.concatenate(epochs)) == set(range(1, 101))


@pytest.mark.parametrize("source", [list, from_sequences], ids=["memory", "dataset"])
def test_shapes_that_are_too_rare_for_a_batch_are_refused(source):
    with pytest.raises(ValueError, match="4 examples out of every epoch, such as row 96"):
        batches(source(FEW_LONG), 8, buckets="shape", shuffle=True, drop_remainder=True)


def test_packing_refuses_epochs_of_different_lengths():
    data = from_sequences(FEW_LONG)
    with pytest.raises(ValueError, match="shuffles itself"):
        packed_batches(data.shuffle(100).map(lambda row: row + 1), 64, 2)
    once = data.shuffle(100, reshuffle_each_iteration=False)
    for same in (once, data.shuffle(100).cache()):
        assert len(epoch(packed_batches(same, 64, 8))) == 1
    assert len(epoch(packed_batches(data.shuffle(100).repeat(), 64, 2).take(3))) == 3


def test_packing_takes_shuffled_shards_only_as_they_are_read(tmp_path):
    write_records(FEW_LONG, tmp_path, shards=4, progress=False)
    records = read_records(tmp_path, shuffle_shards=True, seed=0)
    packed = packed_batches(records, 64, 1)
    assert len({len(epoch(packed)) for _ in range(3)}) == 1
    with pytest.raises(ValueError, match="shuffles itself"):
        packed_batches(records.map(lambda row: row + 1), 64, 8)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: batches(data, 8),
        lambda data: batches(data, 8, buckets=4, shuffle=True),
        lambda data: packed_batches(data, 64, 8),
    ],
    ids=["plain", "buckets", "packed"],
)
def test_ignore_errors_after_batches_loses_only_the_bad_example(make):
    def load(number):
        tf.debugging.assert_none_equal(number, np.int64(1500))
        return tf.fill([1 + number % 5], number)

    dataset = make(tf.data.Dataset.range(1, 3001).map(load)).ignore_errors()
    found = [np.ravel(batch["values"] if isinstance(batch, dict) else batch) for batch in dataset]
    assert set(np.concatenate(found)) - {0} == set(range(1, 3001)) - {1500}
