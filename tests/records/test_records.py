import collections
import itertools
import json
from pathlib import Path

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, epoch, first, rows_of, windows
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from processes import output_of

from recipes import batches, from_sequences, packed_batches, read_records, write_records
from recipes._records import reading, writing

ROWS = rows_of([1 + i % 5 for i in range(40)])
Pair = collections.namedtuple("Pair", "x y")
# The examples in tests/records_v1, which every release must go on reading.
EXAMPLES = [
    (
        {
            "text": ["grün", "日本"],
            "steps": np.array([[0.1, 1e300]]),
            "nested": [[1], [], [2**40, 3]],
        },
        Pair(True, np.float32([0.5, 1])),
    ),
    ({"text": [], "steps": np.empty((0, 2)), "nested": []}, Pair(False, np.float32([2, 3]))),
    (
        {"text": [""], "steps": np.full((2, 2), -np.inf), "nested": [[]]},
        Pair(True, np.float32([4, 5])),
    ),
]


def same(a, b):
    return a.element_spec == b.element_spec and epoch(a) == epoch(b) and len(a) == len(b)


@pytest.mark.parametrize("shards", [None, 2, 5])
@pytest.mark.parametrize(
    "source",
    [
        list,
        iter,
        lambda e: lambda: e,
        from_sequences,
        lambda e: from_sequences(e).filter(lambda *_: True),
    ],
)
def test_round_trip(tmp_path, source, shards):
    write_records(source(EXAMPLES), tmp_path, shards=shards)
    assert same(read_records(tmp_path), from_sequences(EXAMPLES))
    assert len(list(tmp_path.iterdir())) == (shards or 1) + 1


def test_version_1_files_still_open():
    assert same(read_records(ROOT / "tests/records_v1"), from_sequences(EXAMPLES))


@pytest.mark.parametrize(
    "dtype", "bool int8 uint32 int64 uint64 float16 float32 float64 complex64 complex128".split()
)
@settings(max_examples=4)
@given(st.data())
def test_every_dtype_comes_back_exactly(tmp_path_factory, dtype, data):
    rows = [data.draw(arrays(dtype, (n, 2))) for n in (3, 0, 1)]
    fixed, folder = data.draw(arrays(dtype, 3)), tmp_path_factory.mktemp("records")
    write_records((rows, fixed), folder)
    for (x, y), row, value in zip(read_records(folder), rows, fixed, strict=True):
        np.testing.assert_array_equal(x.numpy(), row, strict=True)
        np.testing.assert_array_equal(y.numpy(), value, strict=True)


def test_plain_tensorflow_reads_the_files_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SHARD_BYTES", 200)
    write_records({"ids": ROWS}, tmp_path)
    files = sorted(map(str, tmp_path.glob("*.tfrecord")))
    spec = {"ids": tf.io.RaggedFeature(tf.int64)}
    parsed = tf.data.TFRecordDataset(files).map(
        lambda r: tf.io.parse_single_example(r, spec)["ids"]
    )
    assert len(files) > 2 and epoch(parsed) == ROWS


def test_ready_for_batching(tmp_path):
    write_records(ROWS, tmp_path, shards=3)
    dataset = read_records(tmp_path)
    assert first(dataset.padded_batch(2)) == first(batches(dataset, 2)) == [[1, 0], [2, 2]]
    assert np.count_nonzero(first(packed_batches(dataset, 8, 99))["values"]) == 120
    assert read_records(tmp_path, declare_length=False).cardinality() == tf.data.UNKNOWN_CARDINALITY


@pytest.mark.more
@pytest.mark.parametrize(
    "options",
    [{}, {"buckets": [1], "with_mask": True}, {"max_tokens": 9, "shuffle": True, "seed": 1}],
)
@pytest.mark.parametrize(
    "data",
    [
        EXAMPLES,
        {"z": ROWS, "a": (np.arange(40), [[[1] * len(row), [2]] for row in ROWS])},
        [np.ones((2, 3)), np.ones((1, 4)), np.ones((3, 1))],
    ],
)
def test_batching_straight_from_records_is_only_a_short_cut(tmp_path, data, options):
    write_records(data, tmp_path, shards=2)
    examples = read_records(tmp_path)
    short, long = (batches(source, 2, **options) for source in (examples, examples.skip(0)))
    assert short.element_spec == long.element_spec and short.cardinality() == long.cardinality()
    assert epoch(short) == epoch(long)


def test_the_short_cut_is_taken(tmp_path):
    def calls_for_each_example(source):
        """Only the long way has a step whose elements are single rows of ids."""
        variant = tf.data.experimental.to_variant(batches(source, 2))
        graph = tf.compat.v1.GraphDef.FromString(
            tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy()
        )
        return any(
            node.op == "MapDataset"
            and list(node.attr["output_types"].list.type) == [tf.int32.as_datatype_enum]
            and len(node.attr["output_shapes"].list.shape[0].dim) == 1
            for node in graph.node
        )

    write_records(ROWS, tmp_path)
    assert calls_for_each_example(read_records(tmp_path).skip(0))
    assert not calls_for_each_example(read_records(tmp_path))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_restored_iterator_goes_on_through_later_epochs(tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(reading, "_MOST_PARSED", 4)
    write_records((ROWS, [[row, []] for row in ROWS]), tmp_path / "records", shards=3)

    def start():
        return iter(read_records(tmp_path / "records", shuffle_shards=shuffle, seed=1).repeat())

    running, saved, seen = start(), {}, []
    for step in range(320):
        if step in (175, 199, 200):  # in the fifth epoch, at its last example, and after that
            saved[step] = tf.train.Checkpoint(it=running).write(str(tmp_path / str(step)))
        seen.append(next(running)[0].numpy().tolist())
    for step, path in saved.items():
        restored = start()
        tf.train.Checkpoint(it=restored).read(path).assert_consumed()
        assert [next(restored)[0].numpy().tolist() for _ in seen[step:]] == seen[step:]


def test_a_checkpoint_in_a_shards_last_chunk(tmp_path):
    write_records([[i] * (1 + i % 3) for i in range(1000)], tmp_path / "records")
    running, restored = (iter(read_records(tmp_path / "records")) for _ in range(2))
    for _ in range(900):
        next(running)
    tf.train.Checkpoint(it=restored).read(
        tf.train.Checkpoint(it=running).write(str(tmp_path / "c"))
    )
    assert [int(row[0]) for row in restored] == list(range(900, 1000))


@pytest.mark.parametrize("shards", [2, 3])
@pytest.mark.parametrize("moves", [0, 1, 2, 3])
def test_of_two_writers_only_the_winners_files_stay(tmp_path, monkeypatch, shards, moves):
    """A rival, which also found the directory empty, publishes as this writer begins a move."""
    rename, calls, errors = tf.io.gfile.rename, itertools.count(), []

    def write(rows, shards):
        try:
            write_records(rows, tmp_path, shards=shards)
        except FileExistsError as error:
            errors.append((rows, str(error)))

    def interrupted(*args, **options):
        if next(calls) == moves:
            monkeypatch.setattr(writing, "_require_empty", lambda _: None)
            write(ROWS[:9], shards)
        rename(*args, **options)

    monkeypatch.setattr(writing.gfile, "rename", interrupted)
    write(ROWS, 3)
    [(lost, message)] = errors
    won = ROWS[:9] if lost is ROWS else ROWS
    assert "never overwrites" in message and epoch(read_records(tmp_path)) == won
    listed = [s["file"] for s in json.loads((tmp_path / "manifest.json").read_text())["shards"]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["manifest.json", *listed]


def test_sizes_past_the_limits_are_refused_at_once(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="shards=1,000,000,000 is over the limit of 100,000"):
        write_records(ROWS, tmp_path, shards=10**9)
    monkeypatch.setattr(writing, "_MOST_RECORD_BYTES", 11)
    with pytest.raises(ValueError, match="Example 1 takes at least 12 bytes"):
        write_records([[0.5], [0.5] * 3], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "read", [epoch, lambda data: [row for _, (rows,) in epoch(data) for row in rows]]
)
def test_shuffling_across_shards(tmp_path, read):
    write_records(ROWS, tmp_path, shards=8)
    dataset = read_records(tmp_path, shuffle_shards=True, seed=0)
    dataset = dataset if read is epoch else windows(dataset, 16)
    one, two = read(dataset), read(dataset)
    assert one != two and sorted(one) == sorted(two) == ROWS
    assert {(row[0] - 1) // 5 for row in one[:8]} == set(range(8))


def test_keys_that_would_collide_and_a_remote_style_path():
    data = {"a/b": [[1], [2, 3]], "a": {"b": [[4, 5], [6]]}}
    write_records(data, "ram://records", shards=2)
    assert epoch(read_records("ram://records")) == epoch(from_sequences(data))


def test_a_write_never_destroys_data(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(FileExistsError, match="never overwrites"):
            write_records(ROWS, target)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["mine"]


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"example 1000 holds 0\.5.*signature="):
        write_records(iter([[1], [2, 3]] * 500 + [[0.5]]), tmp_path)
    with pytest.raises(ValueError, match="no rows"):
        write_records(from_sequences(ROWS).take(0), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_killed_write_cannot_be_read_and_can_be_redone(tmp_path):
    code = """
import os, sys, recipes
recipes._records.writing._SHARD_BYTES = 1000
rows = ([1] * (i % 3) if i < 2000 else os._exit(9) for i in range(3000))
recipes.write_records(rows, sys.argv[1])
"""
    output_of(code, tmp_path, exit_code=9)
    assert len(list(tmp_path.rglob("*"))) > 2 and not list(tmp_path.rglob("*.tfrecord"))
    with pytest.raises(FileNotFoundError, match=r"manifest\.json.*did not finish"):
        read_records(tmp_path)
    write_records(ROWS, tmp_path)
    assert epoch(read_records(tmp_path)) == ROWS


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "damage", [None, lambda b: b[:-1], lambda b: b + b"x", *map(flip, (0, 14, 200, -1))]
)
def test_a_bad_shard_is_named(tmp_path, damage, shuffle):
    write_records(ROWS, tmp_path, shards=3)
    shard = tmp_path / "part-00001-of-00003.tfrecord"
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    with pytest.raises((OSError, ValueError, tf.errors.OpError), match=shard.name):
        epoch(batches(read_records(tmp_path, shuffle_shards=shuffle), 4, buckets=[3]))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "replace", [lambda p: None, Path.mkdir, Path.touch, lambda p: p.symlink_to(p.name)]
)
def test_a_shard_that_goes_after_the_call_is_named(tmp_path, replace, shuffle):
    write_records(ROWS, tmp_path, shards=3)
    dataset = read_records(tmp_path, shuffle_shards=shuffle)
    shard = tmp_path / "part-00001-of-00003.tfrecord"
    shard.unlink()
    replace(shard)  # by nothing, a folder, an empty file, or a link that can't be opened
    for reader in (dataset, batches(dataset, 4, shuffle=True)):
        with pytest.raises(tf.errors.OpError, match=f"{shard.name} is gone"):
            epoch(reader)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: json.dumps(m | {"version": 2, "shards": None}), "format version 2.*Upgrade"),
        (lambda m: json.dumps(m)[:-9], "is corrupt"),
        (lambda m: json.dumps(m | {"shards": m["shards"][1:]}), "is corrupt"),
        (lambda m: "[]", "is corrupt"),
        (lambda m: json.dumps(m | {"shards": m["shards"][:1] * 2}), "lists a shard twice"),
        (lambda m: json.dumps(m).replace('"values"', '"ids"'), "feature 'ids', but .*'values'"),
        (lambda m: json.dumps(m).replace('"ragged_axes": 1', '"ragged_axes": 0'), "disagree"),
        (lambda m: json.dumps(m | {"version": 0.5}), "is corrupt.*0.5 is not a whole number"),
    ],
)
def test_a_bad_manifest_is_named(tmp_path, change, message):
    write_records(ROWS, tmp_path, shards=2)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(change(json.loads(manifest.read_text())))
    with pytest.raises(ValueError, match=rf"manifest\.json .*{message}"):
        read_records(tmp_path)


def test_a_manifest_whose_numbers_were_rewritten_as_floats_still_reads(tmp_path):
    write_records([[[1, 2], [3, 4]], [[5, 6]]], tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text(), parse_int=float)))
    found = [row.numpy().tolist() for row in read_records(tmp_path)]
    assert found == [[[1, 2], [3, 4]], [[5, 6]]]


def test_only_a_long_write_shows_progress(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(writing, "_QUIET_SECONDS", 1000)
    write_records(ROWS, tmp_path / "short")
    monkeypatch.setattr(writing, "_QUIET_SECONDS", 0)
    write_records(ROWS, tmp_path / "quiet", progress=False)
    assert capsys.readouterr().err == ""
    write_records(ROWS, tmp_path / "long")
    assert capsys.readouterr().err.endswith("Wrote 40 of 40 examples\n")
