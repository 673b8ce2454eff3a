"""A Dataset read as ragged columns: by each route, and across a checkpoint."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from helpers import epoch, plain, rows_of, windows

import recipes
from recipes._columns import validation
from recipes._core.order import resumable
from recipes._sources import datasets
from recipes._sources.datasets import in_memory

Dataset = tf.data.Dataset
SIZE = datasets._FEWEST_EXAMPLES
ROWS = rows_of([i % 4 for i in range(2 * SIZE + 9)])


@pytest.fixture(autouse=True)
def as_for_a_big_dataset(monkeypatch):
    monkeypatch.setattr(datasets, "_FEWEST_IN_ALL", 0)


def flat(data):
    """Each example as (its number, the values of its fields)."""
    return [row for index, columns in epoch(data) for row in zip(index, *columns, strict=True)]


def ops_of(data):
    text = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(data))
    return {node.op for node in tf.compat.v1.GraphDef.FromString(text.numpy()).node}


def test_every_dtype_and_shape_without_a_call_for_each_example():
    lengths = [0] * SIZE + [i % 4 for i in range(SIZE + 9)]  # a window of empty rows comes first
    count = np.arange(sum(lengths))
    steps = {
        "bool": count % 2 == 0,
        "bytes": count.astype("uint8"),
        "nan": np.where(count % 3, np.nan, 0.0),
        "text": np.array([b"", b"a\0"] * len(count), object)[count],
        "vectors": np.stack([count, -count, 0 * count], 1).astype("complex64"),
    }
    data = {k: tf.RaggedTensor.from_row_lengths(v, lengths) for k, v in steps.items()}
    data |= {"label": np.arange(len(lengths)), "nested": [[[1] * n, []] for n in lengths]}
    found = windows(recipes.from_sequences(data), SIZE)
    assert "WindowDataset" in ops_of(found)
    expected = plain(data | {"nested": recipes.to_ragged(data["nested"])})
    numbers, *columns = zip(*flat(found), strict=True)
    assert list(numbers) == list(range(len(lengths)))
    np.testing.assert_equal(list(map(list, columns)), [expected[key] for key in sorted(data)])


@pytest.mark.parametrize("options", [{"buckets": [1, 2]}, {"max_tokens": 9, "side": "left"}])
def test_the_route_changes_no_batch(options, monkeypatch):
    def batches():
        data = recipes.from_sequences((ROWS, np.arange(len(ROWS))))
        return epoch(recipes.batches(data, 5, shuffle=True, seed=0, with_mask=True, **options))

    by_indices = batches()
    monkeypatch.setattr(datasets, "_FEWEST_IN_ALL", len(ROWS) + 1)
    assert batches() == by_indices


def test_long_rows_and_one_huge_row():
    lengths = [1000] * SIZE + [1] * (SIZE - 1) + [10**6]
    rows = [np.full(n, i, "int16") for i, n in enumerate(lengths)]
    found = [c for _, (c,) in windows(recipes.from_sequences(rows), SIZE)]
    assert np.concatenate([c.row_lengths() for c in found]).tolist() == lengths
    assert np.array_equal(np.concatenate([c.values for c in found]), np.concatenate(rows))


def test_counts_remainders_and_row_numbers():
    data = recipes.from_sequences(ROWS)
    assert len(recipes.batches(data, SIZE, side="left")) == 3
    assert len(flat(windows(data, SIZE, drop_remainder=True))) == 2 * SIZE
    mixed = flat(windows(data, SIZE, numbered=True, shuffle=50))
    assert mixed != sorted(mixed) == list(enumerate(ROWS))


@pytest.mark.parametrize("order", [{}, {"shuffle": 9, "numbered": True}])
def test_an_error_is_never_taken_for_the_end(order):
    short = recipes.from_sequences(ROWS).apply(tf.data.experimental.assert_cardinality(999))
    with pytest.raises(tf.errors.OpError, match="expected to contain 999"):
        epoch(windows(short, SIZE, **order))


def test_sparse_rows_get_their_true_lengths():
    def slices(rows):
        return Dataset.from_tensor_slices(tf.ragged.constant(rows).to_sparse())

    for rows in ([[1, 2, 3], [4], [], [5, 0]], [[[1, 2], [3, 0]], [], [[5, 6]]]):
        assert [row for _, row in flat(windows(slices(rows), 4))] == rows
    batch = plain(next(iter(recipes.batches(slices([[1, 2, 3], [4]]), 2, with_mask=True))))
    assert batch["mask"] == [[True] * 3, [True, False, False]]
    multi_hot = Dataset.from_tensor_slices(tf.sparse.from_dense([[0, 1, 0, 0], [1, 0, 1, 0]]))
    assert flat(windows(multi_hot, 2)) == [(0, [0, 1, 0, 0]), (1, [1, 0, 1, 0])]


def test_too_many_steps_are_refused(monkeypatch):
    data = recipes.from_sequences([[1] * 6, [2] * 5])
    monkeypatch.setattr(validation, "MOST_STEPS", 10)
    with pytest.raises(ValueError, match="11 timesteps in the data"):
        in_memory(data)
    monkeypatch.setattr(datasets, "MOST_STEPS", 10)
    assert len(epoch(windows(data, 1))) == 2
    with pytest.raises(tf.errors.OpError, match="11 timesteps, but the limit is 10"):
        epoch(windows(data, 2))


@pytest.mark.more
@pytest.mark.parametrize("source", ["dense", "ragged", "records"])
def test_a_restored_iterator_goes_on_through_later_epochs(tmp_path, source):
    rows = [[row, [7]] * len(row) for row in ROWS] if source == "ragged" else ROWS
    if source == "records":
        recipes.write_records(rows, tmp_path / "records", shards=5)

    def pipeline():
        if source == "records":
            data = recipes.read_records(tmp_path / "records", shuffle_shards=True, seed=2)
        else:
            data = recipes.from_sequences(rows)
        groups = windows(data, SIZE, numbered=True, shuffle=20, seed=1)
        return resumable(groups.prefetch(2)).repeat()

    running, saved, seen = iter(pipeline()), {}, []
    for step in range(24):  # eight epochs of three windows
        if step in (13, 15):
            saved[step] = tf.train.Checkpoint(it=running).write(str(tmp_path / str(step)))
        seen.append(plain(next(running)))
    assert len({str(window) for window in seen}) == 24
    for step, path in saved.items():
        restored = iter(pipeline())
        tf.train.Checkpoint(it=restored).read(path).assert_consumed()
        assert [plain(next(restored)) for _ in seen[step:]] == seen[step:]


def test_a_seeded_shuffle_keeps_its_inputs_options_and_python_functions():
    def pipeline():
        options = tf.data.Options()
        options.threading.private_threadpool_size = 3
        rows = Dataset.from_generator(lambda: ROWS, output_signature=tf.TensorSpec([None], "int32"))
        groups = windows(rows.with_options(options), SIZE, numbered=True, shuffle=9, seed=1)
        return resumable(groups)

    data = pipeline()
    gc.collect()
    assert sorted(flat(data)) == list(enumerate(ROWS))
    assert data.options().threading.private_threadpool_size == 3


def rows_from_the_service():
    datasets._FEWEST_IN_ALL = 0  # the fixture doesn't reach this process
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    config = service.WorkerConfig(dispatcher.target.split("://")[1], heartbeat_interval_ms=50)
    workers = [service.WorkerServer(config) for _ in range(2)]
    groups = windows(recipes.from_sequences(ROWS), SIZE, shuffle=9, seed=1)
    shared = service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target)
    rows = [row for _, row in flat(resumable(groups).apply(shared))]
    del workers
    return rows


def test_the_service_shares_out_windows_and_seeded_shuffles(privately):
    assert sorted(privately(rows_from_the_service)) == sorted(ROWS)
