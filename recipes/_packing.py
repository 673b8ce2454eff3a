"""`packed_batches` and `segment_mask`: several whole examples in each row."""

import bisect
import collections
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ._assembly import Assembly
from ._fields import Field, positive, read_table, require_sequences
from ._graph import after_checks, ahead, as_written, require
from ._padding import MAX_BATCH_BYTES, padding_for, paddings_for, require_each
from ._plan import dense_labels, epoch_seeds, permutation, shuffled_within
from ._streaming import shuffle_window
from ._windows import layout_of, windows

_PACKING_WINDOW = 2048  # the fewest examples of a Dataset that are packed together


def packed_batches(
    data: Any,
    length: int,
    batch_size: int,
    *,
    shuffle: bool | int = False,
    seed: int | None = None,
    pad_value: Any = None,
    truncate: str | None = None,
    split: bool = False,
) -> tf.data.Dataset:
    """Pack whole examples into rows of `length` steps, from memory or a Dataset.

    A batch is {"values", "segment_ids", "positions"}. A pair (x, y) gives (that dict for x, y,
    weights). Segment ids count from 1, and 0 is padding. An example that is too long is an
    error, unless `truncate` names the end to cut or `split` continues it as another segment.

    >>> batch = next(iter(packed_batches([[1, 2, 3], [4, 5], [6]], 4, 2)))
    >>> batch["values"].numpy().tolist(), batch["segment_ids"].numpy().tolist()
    ([[1, 2, 3, 6], [4, 5, 0, 0]], [[1, 1, 1, 2], [1, 1, 0, 0]])
    """
    length, batch_size = positive("length", length), positive("batch_size", batch_size)
    if split and truncate:
        raise ValueError("split contradicts truncate: a long row is either continued or cut.")
    streamed = isinstance(data, tf.data.Dataset)
    layout, columns = (layout_of(data), []) if streamed else read_table(data)
    require_sequences(layout)
    for field in layout.fields:
        if not field.depth:
            raise ValueError(
                f"{field.name} is fixed, but packing needs one value for each step in every "
                "field. Repeat it along the steps, or use recipes.batches with buckets."
            )
    cap = None if split else length
    paddings = paddings_for(
        layout, "length", pad_value=pad_value, max_length=cap, truncate=truncate
    )
    packer = _Packer(Assembly(layout, paddings, layout.variable, aligned=True), length, split)
    window = shuffle_window(shuffle)
    if streamed:
        return _from_dataset(data, packer, batch_size, window, seed)
    return _from_memory([c.tensor() for c in columns], packer, batch_size, bool(window), seed)


def segment_mask(segment_ids: Any, *, causal: bool = False) -> tf.Tensor:
    """The (batch, length, length) attention mask that keeps packed examples apart.

    A step sees the steps of its own segment, or with `causal` only those up to itself. Padding
    sees nothing and is not seen. This also works on a `keras.Input`, and the model can be saved.

    >>> segment_mask([[1, 1, 2, 0]], causal=True).numpy().astype(int)[0].tolist()
    [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    """
    ops = keras.ops
    ids = (
        segment_ids
        if keras.backend.is_keras_tensor(segment_ids)
        else tf.convert_to_tensor(segment_ids)
    )
    if len(ids.shape) != 2:
        raise ValueError(f"segment_ids must be (batch, length), but has the shape {ids.shape}.")
    query, key = ops.expand_dims(ids, 2), ops.expand_dims(ids, 1)
    mask = ops.logical_and(ops.equal(query, key), ops.not_equal(key, 0))
    if causal:
        step = ops.cumsum(ops.cast(ops.equal(ids, ids), "int32"), axis=1)
        mask = ops.logical_and(
            mask, ops.greater_equal(ops.expand_dims(step, 2), ops.expand_dims(step, 1))
        )
    return mask


class _Packer:
    """Turns examples into segments, and planned rows of segments into a batch."""

    def __init__(self, assembly: Assembly, length: int, split: bool) -> None:
        self.assembly, self.length, self.split = assembly, length, split

    def segments(self, columns: Any, index: Any) -> list[tf.RaggedTensor]:
        lengths = columns[0].row_lengths()
        empty = "Row {} is empty, and a packed row has no place for that. Filter out empty rows."
        require_each(lengths == 0, empty, index)
        if not self.split and not self.assembly.paddings[0].truncate:
            too_long = self.assembly.paddings[0].too_long + " Or continue it with split=True."
            require_each(lengths > self.length, too_long, index, lengths)
        self.assembly.check(columns, index)
        columns = after_checks(columns)
        if not self.split:
            return [padding.cut(columns[i]) for i, padding in self.assembly.paddings.items()]
        edges = columns[0].row_splits
        starts = tf.ragged.range(edges[:-1], edges[1:], self.length).values
        return [_regroup(column.values, tf.concat([starts, edges[-1:]], 0)) for column in columns]

    def batch(self, segments: list[tf.RaggedTensor], rows: tf.RaggedTensor) -> Any:
        """`rows` holds the numbers of the segments in each packed row."""
        picked = [tf.gather(column, rows.values) for column in segments]
        lengths, edges = picked[0].row_lengths(), tf.gather(picked[0].row_splits, rows.row_splits)
        parts = []
        for padding, column in zip(self.assembly.paddings.values(), picked, strict=True):
            joined = _regroup(column.values, edges)
            widths = [self.length, *padding.widths(joined)[1:]]
            fits = padding.bytes_of(rows.nrows(), widths) <= MAX_BATCH_BYTES
            require(fits, "A packed batch would take over 4 GiB. Lower length or batch_size.")
            parts.append((padding, after_checks(joined), widths))
        values = self.assembly.layout.nest([p.dense(joined, widths) for p, joined, widths in parts])
        positions = tf.ragged.range(lengths)
        numbers = tf.ragged.range(1, rows.row_lengths() + 1).values
        steps = {
            "segment_ids": tf.gather(numbers, positions.value_rowids()),
            "positions": positions.values,
        }
        zeros = padding_for(Field((), tf.int32, (None,), 1))
        extra = {
            name: zeros.dense(_regroup(tf.cast(flat, tf.int32), edges), [self.length])
            for name, flat in steps.items()
        }
        if not (isinstance(values, tuple) and len(values) == 2):
            return {"values": values, **extra}
        masks = [tf.cast(p.mask(joined, widths), tf.float32) for p, joined, widths in parts]
        return {"values": values[0], **extra}, values[1], self.assembly.layout.nest(masks)[1]


def _regroup(values: Any, edges: Any) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, edges, validate=False)


def best_fit(lengths: np.ndarray, capacity: int) -> np.ndarray:
    """The packed row of each length. Longest first, each goes in the fullest row with room."""
    order = np.argsort(-lengths, kind="stable")
    rows_with: dict[int, list[int]] = collections.defaultdict(list)  # room left -> rows
    rooms: list[int] = []  # the amounts of room that some row has, ascending
    chosen, count = [], 0
    for length in lengths[order].tolist():
        at = bisect.bisect_left(rooms, length)
        if at == len(rooms):
            room, row, count = capacity, count, count + 1
        else:
            room = rooms[at]
            row = rows_with[room].pop()
            if not rows_with[room]:
                del rooms[at]
        if not rows_with[room - length]:
            bisect.insort(rooms, room - length)
        rows_with[room - length].append(row)
        chosen.append(row)
    result = np.empty_like(order)
    result[order] = chosen
    return result


def _from_memory(
    columns: list[Any], packer: _Packer, batch_size: int, shuffle: bool, seed: int | None
) -> tf.data.Dataset:
    segments = packer.segments(columns, tf.range(columns[0].nrows()))
    lengths = segments[0].row_lengths().numpy()
    row_of = best_fit(lengths, packer.length)
    # The plan holds ranks by length, so that a shuffle can swap segments of equal length.
    by_length = np.argsort(lengths, kind="stable")
    ranks = np.argsort(by_length)[np.argsort(row_of, kind="stable")]
    plan = tf.RaggedTensor.from_row_lengths(ranks, np.bincount(row_of))
    count = int(plan.nrows())

    groups = dense_labels(lengths)

    @as_written
    def draw(seed: tf.Tensor) -> tf.RaggedTensor:
        rows = plan.with_values(tf.gather(shuffled_within(groups, seed), plan.values))
        return tf.gather(rows, permutation(count, seed + 1))

    if shuffle:
        whole = epoch_seeds(seed).map(draw)
    else:
        whole = tf.data.Dataset.from_tensors(plan.with_values(tf.gather(by_length, plan.values)))
    known = tf.data.experimental.assert_cardinality(-(-count // batch_size))
    planned = whole.unbatch().batch(batch_size).apply(known)
    return ahead(planned, lambda rows: packer.batch(segments, rows))


def _from_dataset(
    data: tf.data.Dataset, packer: _Packer, batch_size: int, shuffle: int, seed: int | None
) -> tf.data.Dataset:
    """Pack a window at a time. Long rows need a big window to fill more than a few of them."""
    size = max(_PACKING_WINDOW, packer.length)

    @as_written
    def pack(index: tf.Tensor, columns: Any) -> Any:
        segments = packer.segments(columns, index)
        row_of = _best_fit_in_graph(tf.cast(segments[0].row_lengths(), tf.int32), packer.length)
        counts = tf.math.bincount(row_of, dtype=tf.int64)
        rows = tf.RaggedTensor.from_row_lengths(
            tf.argsort(row_of, stable=True), counts, validate=False
        )
        if shuffle:  # or each window would give its longest examples first
            turns = permutation(rows.nrows(), tf.stack([index[0], index[-1]]))
            rows = tf.gather(rows, turns)
        return tf.nest.map_structure(
            lambda c: _regroup(tf.gather(c, rows.values), rows.row_splits), tuple(segments)
        )

    def assemble(*packed: tf.RaggedTensor) -> Any:
        rows = _regroup(tf.range(packed[0].row_splits[-1]), packed[0].row_splits)
        return packer.batch([column.values for column in packed], rows)

    source = windows(data, size, numbered=True, shuffle=shuffle, seed=seed)
    return ahead(source.map(pack).unbatch().batch(batch_size), assemble)


def _best_fit_in_graph(lengths: tf.Tensor, capacity: int) -> tf.Tensor:
    """`best_fit` in TensorFlow ops, so that a tf.data service worker can run it."""
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)
    # Best fit leaves at most one row half empty, which bounds the number of rows.
    most = tf.minimum(tf.size(lengths), 2 * (tf.reduce_sum(lengths) // capacity) + 2)

    def place(state: Any, length: tf.Tensor) -> Any:
        room = state[0]
        row = tf.argmin(tf.where(room >= length, room, capacity + 1), output_type=tf.int32)
        return tf.tensor_scatter_nd_sub(room, [[row]], [length]), row

    start = (tf.fill([most], capacity), tf.constant(0))
    _, chosen = tf.scan(place, tf.gather(lengths, order), start)
    # argmin may pick any of the unopened rows, so renumber the rows without gaps.
    return tf.gather(tf.unique(chosen).idx, tf.math.invert_permutation(order))
