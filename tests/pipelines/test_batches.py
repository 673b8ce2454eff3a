import warnings

import numpy as np
import pytest
import tensorflow as tf
from helpers import epoch, first, rows_of

from recipes import batches, from_sequences, lazy, packed_batches, pad, to_ragged
from recipes._core import ragged

X, Y = [[1, 2, 3], [4]], [[5], [6, 7]]
MANY = rows_of([1 + i % 7 for i in range(60)])
FAULTS = (ValueError, tf.errors.OpError)


@pytest.fixture(params=[lambda data: data, from_sequences], ids=["memory", "dataset"])
def source(request):
    return request.param


def groups(dataset):
    return [[row[0] for row in batch] for batch in epoch(dataset)]


def test_options_for_each_field(source):
    found = first(batches(source((X, Y)), 2, side=("left", None), pad_value=(None, -1)))
    assert found == ([[1, 2, 3], [0, 0, 4]], [[5, -1], [6, 7]])
    data = source(({"a": X, "b": Y}, [0, 1]))
    x, _ = first(
        batches(
            data, 2, max_length=({"a": 2}, None), truncate="left", with_mask=({"b": True}, None)
        )
    )
    assert x == {
        "a": [[2, 3], [4, 0]],
        "b": {"values": [[5, 0], [6, 7]], "mask": [[True, False], [True, True]]},
    }


def test_a_mask_comes_from_lengths_and_width_is_at_least_one(source):
    assert first(batches(source([[0, 0], [0]]), 2, with_mask=True))["mask"] == [[1, 1], [1, 0]]
    assert epoch(batches(source([[], [], [1]]), 2, pad_value=7)) == [[[7], [7]], [[1]]]


def test_step_weights(source):
    assert first(batches(source((X, Y)), 2, step_weights=True))[2] == [[1, 0], [1, 1]]
    assert first(batches(source((X, Y, [2, 3])), 2, step_weights=True))[2] == [[2, 0], [3, 3]]
    per_step = source((X, Y, [[0.5], [2, 3]]))
    assert first(batches(per_step, 2, step_weights=True, side=(None, "left", None)))[2] == [
        [0, 0.5],
        [2, 3],
    ]
    two = source((X, {"tags": X, "label": [0, 1]}, [2.0, 3.0]))
    assert first(batches(two, 2, step_weights=True))[2] == {
        "tags": [[2, 2, 2], [3, 0, 0]],
        "label": [2, 3],
    }


@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"buckets": 2}])
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            ([[1], [2], [3, 4]], [[1], [2], [3, 4, 5]]),
            {"aligned": True},
            "Row 2 is not aligned: it has 2 timesteps in field 0 and 3",
        ),
        ((X, X, [[1.0] * 3, [1.0] * 2]), {"step_weights": True}, "Row 1 is not aligned"),
        (
            {"x": [[1], [2], [3, 4, 5]]},
            {"max_length": 2},
            "Row 2 of field .x. has 3 timesteps.*truncate",
        ),
        ([[1], [2], [3] * 9], {"max_tokens": 8}, "Row 2 has 9 timesteps, but max_tokens=8"),
        ([[1], [2], [3] * 9], {"max_tokens": 10, "multiple_of": 4}, "allows only 8"),
    ],
)
def test_a_bad_row_is_named(source, order, data, options, message):
    with pytest.raises(FAULTS, match=message):
        epoch(batches(source(data), 2, **options, **order))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": None}, "batch_size, max_tokens or both"),
        ({"batch_size": 0}, "batch_size must be a positive"),
        ({"batch_size": 2.5}, "batch_size must be a positive"),
        ({"max_length": 10, "multiple_of": 8}, "max_length=10 contradicts multiple_of=8"),
        ({"max_tokens": 4, "multiple_of": 8}, "contradicts"),
        ({"truncate": "left"}, "Give max_length"),
        ({"pad_to_bucket": True}, "Give buckets"),
        ({"buckets": [4, 2]}, "ascending"),
        ({"buckets": 0}, "positive"),
        ({"buckets": [3], "pad_to_bucket": True, "multiple_of": 2}, "contradicts"),
        ({"side": ("left",)}, "side gives a tuple of 1"),
        ({"side": {"x": "left"}}, "side gives a dict"),
        ({"length_of": "x"}, r"Choose from \[0, 1\]"),
        ({"aligned": True, "side": ("left", "right")}, "no longer line up"),
        ({"shuffle": 1}, "shuffles nothing"),
    ],
)
def test_bad_options_fail_at_once(source, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batches(source((X, X)), **{"batch_size": 2, **options})


def test_a_tuple_is_never_mistaken_for_a_step(source):
    data = source(([[[1, 2], [3, 4]], [[5, 6]]], [0, 1]))
    assert first(batches(data, 2, pad_value=[7, 9]))[0][1] == [[5, 6], [7, 9]]
    with pytest.raises(ValueError, match=r"as a list, \[7, 9\]"):
        batches(data, 2, pad_value=(7, 9))
    with pytest.raises(ValueError, match="y is fixed"):
        batches(data, 2, step_weights=True)


@pytest.mark.more
@pytest.mark.parametrize(
    "make",
    [
        lambda data, **o: batches(data, 4, **o),
        lambda data, **o: batches(data, 4, buckets=3, **o),
        lambda data, **o: batches(data, max_tokens=20, **o),
        lambda data, **o: packed_batches(data, 9, 4, **o).map(lambda batch: batch["values"]),
    ],
    ids=["plain", "buckets", "budget", "packed"],
)
def test_epochs_differ_and_a_seed_repeats_them(source, make):
    def run(seed):
        dataset = make(source(MANY), shuffle=True, seed=seed)
        return [epoch(dataset), epoch(dataset), epoch(dataset.repeat(2))]

    one, two, repeated = run(0)
    assert [one, two, repeated] == run(0) != run(1)
    assert {str(sorted(b)) for b in one} != {str(sorted(b)) for b in two}
    assert repeated[: len(one)] != repeated[len(one) :]
    unseeded = make(source(MANY), shuffle=True)
    assert epoch(unseeded) != epoch(unseeded)


def test_a_dataset_is_shuffled_within_a_window():
    order = np.concatenate(groups(batches(from_sequences(MANY), 4, shuffle=5, seed=0)))
    assert list(order) != sorted(order) and all(order <= np.arange(60) + 5)


def test_rows_wait_across_windows_for_full_batches():
    rows = rows_of(np.random.default_rng(0).integers(1, 30, 2500))
    data = from_sequences(rows)
    theirs = groups(data.bucket_by_sequence_length(tf.size, [4, 11], [32] * 3))
    ours = groups(batches(data, 32, buckets=[3, 10, 30]))
    assert ours[:-3] == theirs[:-3] and sorted(ours) == sorted(theirs)


def test_bounds_double_beyond_a_sorted_sample():
    data = from_sequences(rows_of([3] * 1000 + list(range(4, 41))))
    found = epoch(batches(data, 50, buckets=4, pad_to_bucket=True))
    assert {len(batch[0]) for batch in found} == {3, 6, 12, 24, 48}


def test_a_row_as_long_as_the_last_bound_fits(source):
    data = source([[1, 2, 3, 4], [5]])
    assert epoch(batches(data, 2, buckets=[4], pad_to_bucket=True)) == [
        [[1, 2, 3, 4], [5, 0, 0, 0]]
    ]


@pytest.mark.parametrize("length_of", ["audio", (0, "audio"), 0])
def test_short_labels_are_not_padded_to_the_bucket(source, length_of):
    data = source(({"audio": rows_of([6, 7])}, rows_of([2, 1])))
    x, y = first(batches(data, 2, buckets=[8], pad_to_bucket=True, length_of=length_of))
    assert (np.shape(x["audio"]), np.shape(y)) == ((2, 8), (2, 2))


def test_remainders_are_kept_unless_asked_and_then_it_warns(source):
    data = source(rows_of([1] * 7 + [5] * 3 + [9] * 2))
    assert sum(map(len, epoch(batches(data, 4, buckets=[3, 7])))) == 12
    with pytest.warns(UserWarning, match="8 of 12") as caught:
        dropping = batches(data, 4, buckets=[3, 7], drop_remainder=True)
    assert caught[0].filename == __file__
    assert sum(map(len, epoch(dropping))) == 4 and dropping.element_spec.shape[0] == 4
    with pytest.warns(UserWarning, match="12 of 12"):
        assert epoch(batches(data, 13, drop_remainder=True)) == []
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert sum(map(len, epoch(batches(source(MANY), 29, drop_remainder=True)))) == 58


def test_the_length_is_known_after_bucketing():
    assert len(batches(rows_of(range(1, 9)), 2, buckets=[3])) == 5


def test_a_token_budget(source):
    found = epoch(batches(source(rows_of([2, 16, 2, 2, 8, 2, 8, 4])), max_tokens=16))
    assert max(map(np.size, found)) == 16 and sum(map(len, found)) == 8


def test_a_huge_batch_is_refused_before_it_is_made():
    rows = [np.ones(1, "int32")] * 2047 + [np.ones(10**6, "int32")]
    for shuffle in (False, True):
        with pytest.raises(ValueError, match=r"4 GiB.*row 2047 .*max_length.*max_tokens"):
            batches(rows, 2048, shuffle=shuffle)
    with pytest.raises(tf.errors.OpError, match=r"4 GiB.*row 2047"):
        epoch(batches(from_sequences(rows), 2048, side="left"))
    with pytest.raises(ValueError, match="4 GiB"):
        batches([[np.ones(10**6, "int32")], [[1]] * 2000], 2)
    assert len(batches(rows, 2047)) == 2 and len(batches(rows, 2048, buckets=2)) == 2


@pytest.mark.parametrize("options", [{}, {"buckets": [4]}])
def test_sparse_and_ragged_fields(options):
    ragged = tf.ragged.constant(X, row_splits_dtype=tf.int32)
    sparse = from_sequences(X).map(tf.sparse.from_dense)
    data = tf.data.Dataset.zip(sparse, tf.data.Dataset.from_tensor_slices(ragged))
    assert first(batches(data, 2, pad_value=9, **options)) == ([[1, 2, 3], [4, 9, 9]],) * 2


def test_datasets_that_cannot_be_batched():
    with pytest.raises(ValueError, match=r"unknown rank.*ensure_shape"):
        batches(from_sequences(X).map(lambda x: tf.numpy_function(np.copy, [x], tf.int32)), 2)
    with pytest.raises(ValueError, match="transpose"):
        batches(from_sequences([np.ones((12, 3)), np.ones((12, 4))]), 2)
    with pytest.raises(ValueError, match="no rows"):
        batches(from_sequences(X).take(0), 2, buckets=2)


def test_no_python_runs_and_no_options_are_set(source):
    for dataset in (
        batches(source(MANY), 4, buckets=2, shuffle=True, seed=0),
        packed_batches(source(MANY), 8, 2),
    ):
        assert b"PyFunc" not in dataset._as_serialized_graph().numpy()
        assert dataset.options() == tf.data.Options()


def test_one_trace_serves_every_width_and_buckets_give_few_shapes():
    dataset = batches(to_ragged(rows_of(range(1, 9))), 1)
    step = tf.function(lambda batch: tf.reduce_sum(batch), input_signature=[dataset.element_spec])
    assert [int(step(batch)) for batch in dataset] == [n * n for n in range(1, 9)]
    assert step.experimental_get_tracing_count() == 1
    shapes = {np.shape(batch) for batch in epoch(batches(rows_of(range(5, 17)), 1, multiple_of=16))}
    assert shapes == {(1, 16)}  # so XLA compiles once


def test_aligned_is_never_an_empty_promise(source):
    with pytest.raises(ValueError, match="field 1 all have 3 values"):
        batches(source((X, [[1, 2, 3], [4, 0, 0]])), 2, aligned=True)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", ["dense", "ragged"])
def test_an_error_at_the_end_of_a_dataset_is_not_taken_for_its_end(kind, shuffle):
    rows = rows_of([1, 2, 3] * 200)
    slices = tf.data.Dataset.from_tensor_slices(to_ragged(rows))
    source = from_sequences(rows) if kind == "dense" else slices
    short = source.apply(tf.data.experimental.assert_cardinality(601))
    for dataset in (
        batches(short, 8, shuffle=shuffle),
        batches(short, 8, shuffle=shuffle, buckets=[2]),
        packed_batches(short, 8, 8, shuffle=shuffle),
    ):
        with pytest.raises(tf.errors.FailedPreconditionError, match="expected to contain 601"):
            list(dataset)


@pytest.mark.parametrize("aligned", [["a", "b"], ("a", "b"), [["a", "b"]]], ids=str)
def test_aligned_can_name_its_fields(source, aligned):
    found = first(batches(source({"a": X, "b": X, "c": Y}), 2, aligned=aligned))
    assert found["c"] == [[5, 0], [6, 7]]
    with pytest.raises(FAULTS, match="Row 0 is not aligned"):
        epoch(batches(source({"a": X, "b": Y, "c": X}), 2, aligned=aligned))


def test_aligned_fields_share_the_width_of_their_bucket(source):
    options = {"buckets": [8], "pad_to_bucket": True, "length_of": 0, "aligned": True}
    assert np.shape(first(batches(source((X, X)), 2, **options))) == (2, 2, 8)


def test_a_check_in_the_users_graph_is_not_ours_to_wait_for():
    @tf.function
    def padded(rows):
        tf.raw_ops.Assert(condition=True, data=["theirs"], name="theirs")
        return pad(rows, length=4)

    graph = padded.get_concrete_function(to_ragged(X)).graph
    waiting = [op for op in graph.get_operations() if op.type == "Identity" and op.control_inputs]
    assert waiting and all("theirs" not in str(op.control_inputs) for op in waiting)


def test_a_big_column_gives_the_batches_that_a_small_one_does(monkeypatch):
    nested = [[[i] * (i % 3), [i, 1]][: i % 3] for i in range(30)]

    def found():
        keys = lazy(MANY, lambda row: row, list(map(len, MANY)))
        options = {"shuffle": True, "seed": 0}
        datasets = [batches(data, 4, **options) for data in (MANY, nested, keys)]
        return list(map(epoch, [*datasets, packed_batches(MANY, 64, 2, **options)]))

    expected = found()
    monkeypatch.setattr(ragged, "_FEW_ROWS", 0)
    assert found() == expected
