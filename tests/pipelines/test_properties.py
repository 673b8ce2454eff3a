"""Hold pad, batches and packed_batches to a few lines of plain Python."""

import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from helpers import epoch, plain
from hypothesis import given
from hypothesis.extra.numpy import arrays, from_dtype

import recipes

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()
SIDES = st.sampled_from(["left", "right"])


@st.composite
def columns(draw, min_length=0):
    """Rows, a pad value, and the step that it stands for."""
    dtype = np.dtype(draw(st.sampled_from([*DTYPES, "complex64", "object"])))
    values = st.binary(max_size=3) if dtype.kind == "O" else from_dtype(dtype, allow_nan=False)
    step = draw(st.sampled_from([(), (), (1,), (2,), (2, 3)]))
    lengths = draw(st.lists(st.integers(min_length, 9), min_size=1, max_size=14))
    rows = [draw(arrays(dtype, (n, *step), elements=values)) for n in lengths]
    if dtype.kind == "O":  # an empty array of objects can't tell that it is for text
        rows.append(draw(arrays(dtype, (1, *step), elements=values)))
    given_value = draw(
        st.none() | arrays(dtype, draw(st.sampled_from([(), step])), elements=values)
    )
    default = b"" if dtype.kind == "O" else 0
    filler = np.broadcast_to(np.array(default if given_value is None else given_value, dtype), step)
    return rows, given_value, filler.tolist()


def cut(row, limit, end):
    return row if limit is None else row[-limit:] if end == "left" else row[:limit]


def padded(row, width, filler, side):
    padding = [filler] * (width - len(row))
    return padding + row if side == "left" else row + padding


def width_for(rows, multiple):
    return -(-max(1, *map(len, rows)) // multiple) * multiple


def streamed(data, how):
    if how == "dense":
        return recipes.from_sequences(data)
    return tf.data.Dataset.from_tensor_slices(data)


@given(columns(), SIDES, st.integers(1, 4), st.none() | st.integers(1, 4), SIDES, st.booleans())
def test_pad(column, side, multiple, units, end, traced):
    rows, value, filler = column
    length = units and units * multiple

    def pad(rows):
        options = {"side": side, "multiple_of": multiple, "length": length}
        return recipes.pad(rows, pad_value=value, truncate=length and end, **options)

    result = tf.function(pad)(recipes.to_ragged(rows)) if traced else pad(rows)
    kept = [cut(row.tolist(), length, end) for row in rows]
    width = length or width_for(kept, multiple)
    assert plain(result) == [padded(row, width, filler, side) for row in kept]
    assert result.dtype.as_numpy_dtype == rows[0].dtype


@pytest.mark.parametrize(
    "source", ["memory", *(pytest.param(x, marks=pytest.mark.more) for x in ("dense", "ragged"))]
)
@given(columns(), st.data())
def test_batches(source, column, data):
    rows, value, filler = column
    draw = data.draw
    size, multiple = draw(st.integers(1, 5)), draw(st.integers(1, 3))
    limit = draw(st.none() | st.integers(1, 4).map(lambda n: n * multiple))
    side, end, shuffle, with_mask = draw(st.tuples(SIDES, SIDES, st.booleans(), st.booleans()))
    buckets = draw(st.none() | st.integers(1, 4) | st.just([multiple, 2 * multiple]))
    budget = draw(st.none() | st.integers(10, 30))
    to_bucket = buckets is not None and draw(st.booleans())
    examples = (recipes.to_ragged(rows), np.arange(len(rows)))
    dataset = recipes.batches(
        examples if source == "memory" else streamed(examples, source),
        size,
        max_tokens=budget,
        buckets=buckets,
        pad_to_bucket=to_bucket,
        shuffle=shuffle,
        pad_value=(value, None),
        side=side,
        multiple_of=multiple,
        max_length=limit,
        truncate=limit and end,
        with_mask=with_mask,
    )
    found = epoch(dataset)
    for x, labels in found:
        values = x["values"] if with_mask else x
        kept = [cut(rows[label].tolist(), limit, end) for label in labels]
        width = len(values[0])
        assert (
            width >= width_for(kept, multiple) if to_bucket else width == width_for(kept, multiple)
        )
        assert width % multiple == 0 and width <= (limit or width)
        assert values == [padded(row, width, filler, side) for row in kept]
        assert not with_mask or x["mask"] == [
            padded([True] * len(r), width, False, side) for r in kept
        ]
        assert len(labels) <= size and len(labels) * width <= (budget or np.inf)
    order = [label for _, labels in found for label in labels]
    assert (sorted(order) if shuffle or buckets or budget else order) == list(range(len(rows)))
    spec = dataset.element_spec[0]["values"] if with_mask else dataset.element_spec[0]
    assert spec.dtype.as_numpy_dtype == rows[0].dtype and spec.shape[2:] == rows[0].shape[1:]
    assert source != "memory" or len(dataset) == len(found)


@pytest.mark.more
@pytest.mark.parametrize("source", ["memory", "dense"])
@given(
    columns(min_length=1), st.integers(1, 12), st.integers(1, 3), st.booleans(), SIDES | st.none()
)
def test_packed_batches(source, column, length, size, shuffle, end):
    rows, value, filler = column
    examples = {"x": rows, "owner": [[i] * len(row) for i, row in enumerate(rows)]}
    dataset = recipes.packed_batches(
        examples if source == "memory" else streamed(examples, source),
        length,
        size,
        shuffle=shuffle,
        pad_value={"x": value},
        truncate=end,
        split=end is None,
    )
    expected = [
        (i, piece)
        for i, row in enumerate(row.tolist() for row in rows)
        for piece in (
            [cut(row, length, end)]
            if end
            else [row[k : k + length] for k in range(0, len(row), length)]
        )
    ]
    found = epoch(dataset)
    for batch in found:
        parts = (
            batch["values"]["x"],
            batch["values"]["owner"],
            batch["segment_ids"],
            batch["positions"],
        )
        for x, owner, ids, positions in zip(*parts, strict=True):
            sizes = [ids.count(k) for k in range(1, max(ids) + 1)]
            assert ids == padded(
                [k + 1 for k, n in enumerate(sizes) for _ in range(n)], length, 0, "right"
            )
            assert positions == padded([p for n in sizes for p in range(n)], length, 0, "right")
            assert x[sum(sizes) :] == [filler] * (length - sum(sizes))
            for k, n in enumerate(sizes, 1):
                expected.remove((owner[ids.index(k)], x[ids.index(k) :][:n]))
    assert expected == []
    assert all(len(batch["positions"]) == size for batch in found[:-1])
    assert source != "memory" or len(dataset) == len(found)


NESTED = st.lists(
    st.lists(st.lists(st.integers(1, 9), max_size=3), max_size=3), min_size=1, max_size=6
)


@pytest.mark.more
@pytest.mark.parametrize("source", ["memory", "dense", "ragged"])
@given(NESTED, SIDES, st.none() | st.just([1]))
def test_inner_axes_are_padded_and_masked(source, rows, side, buckets):
    examples = (tf.ragged.constant(rows, tf.int32, ragged_rank=2), np.arange(len(rows)))
    data = examples if source == "memory" else streamed(examples, source)
    seen, is_square = [], all(len(s) == len(row) for row in rows for s in row)
    sides = [side, "right"] if is_square else side  # one side for squares is refused
    for x, labels in epoch(recipes.batches(data, 3, side=sides, with_mask=True, buckets=buckets)):
        kept = [rows[label] for label in labels]
        inner = len(x["values"][0][0])
        assert inner >= width_for([[], *(s for row in kept for s in row)], 1)
        assert x["values"] == [
            padded(
                [padded(s, inner, 0, "right") for s in row], width_for(kept, 1), [0] * inner, side
            )
            for row in kept
        ]
        assert x["mask"] == (np.array(x["values"]) != 0).tolist()
        seen += labels
    assert sorted(seen) == list(range(len(rows)))


@given(st.integers(-(2**63), 2**63 - 1) | st.integers(-300, 70000), st.sampled_from(DTYPES))
def test_a_whole_number_is_kept_or_refused(number, dtype):
    with np.errstate(all="ignore"):
        holds = np.array([number]).astype(dtype).item() == number
    for rows in ([[number]], [np.array([number])]):
        if holds:
            assert plain(recipes.to_ragged(rows, dtype)) == [[number]]
        else:
            with pytest.raises(ValueError, match="row 0 holds"):
                recipes.to_ragged(rows, dtype)
