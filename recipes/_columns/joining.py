"""Join a Dataset's examples into ragged columns, without a function call for each example.

`ragged_batch` makes such a call, which costs more than all else that a short example needs.
"""

import math
from typing import Any

import tensorflow as tf

from .._core.graph import as_written

_FEWEST_EXAMPLES = 128  # in a window, to make up for the Datasets that each window needs
_FEWEST_IN_ALL = 4096  # examples, to make up for the time that each epoch takes to start
_MOST_VALUES = 512  # in an average row. For more, listing their indices costs more than a call.
_WIDEST_STEP = 32
_SAMPLE = 16  # rows of each window, from which to judge the average


def joined(
    data: tf.data.Dataset, size: int, *, drop_remainder: bool, counted: bool, shuffled: bool
) -> tf.data.Dataset:
    """`ragged_batch`, except that the elements may come flattened, and the count be unknown."""
    specs = tf.nest.flatten(data.element_spec)
    uneven = [spec for spec in specs if _is_uneven(spec)]
    if not uneven:
        return data.batch(size, drop_remainder)
    count = int(data.cardinality())
    loses_count = counted and count != tf.data.UNKNOWN_CARDINALITY
    few = size < _FEWEST_EXAMPLES or 0 <= count < _FEWEST_IN_ALL
    if loses_count or few or not all(map(_has_small_steps, uneven)):
        return data.ragged_batch(size, drop_remainder)

    @as_written
    def join(*window: Any) -> tf.data.Dataset:
        parts = [
            _ragged(rows, size) if _is_uneven(rows.element_spec) else rows.batch(size)
            for rows in tf.nest.flatten(window)
        ]
        return tf.data.Dataset.zip(tuple(parts))

    # assert_cardinality reports its error along with the end, and window would see only the end.
    # Any shuffle, even of one element, passes on the error alone.
    data = data if shuffled else data.shuffle(1, seed=0)
    return data.window(size, drop_remainder=drop_remainder).prefetch(1).flat_map(join)


def _is_uneven(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and not spec.shape.is_fully_defined()


def _has_small_steps(spec: tf.TensorSpec) -> bool:
    return 0 < (spec.shape[1:].num_elements() or 0) <= _WIDEST_STEP


def _ragged(rows: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """One element: all of `rows`, which are in memory and can be read more than once."""
    step = rows.element_spec.shape[1:].as_list()

    @as_written
    def from_sparse(batch: tf.SparseTensor) -> tf.RaggedTensor:
        edges = tf.range(batch.dense_shape[0] + 1)
        splits = tf.searchsorted(batch.indices[:, 0], edges, out_type=tf.int64) // math.prod(step)
        values = tf.reshape(batch.values, [-1, *step])
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)

    # This has an element only if the rows are long.
    long = rows.take(_SAMPLE).rebatch(
        _SAMPLE * _MOST_VALUES // math.prod(step), drop_remainder=True
    )
    by_calls = long.flat_map(as_written(lambda _: rows.ragged_batch(size)))
    by_indices = rows.sparse_batch(size, rows.element_spec.shape).map(from_sparse)
    return by_calls.concatenate(by_indices).take(1)
