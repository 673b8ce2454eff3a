"""Decide which rows share a batch, and draw each epoch's order inside the graph."""

import dataclasses

import numpy as np
import tensorflow as tf

from ._buckets import Buckets
from ._graph import as_written


@dataclasses.dataclass(frozen=True)
class Plan:
    """Batch b is `order[starts[b]:stops[b]]`. Shuffling changes the order but not the spans."""

    bucket: np.ndarray  # of each row
    order: np.ndarray  # the rows, bucket by bucket
    starts: np.ndarray
    stops: np.ndarray
    bounds: np.ndarray  # of each batch


def plan_batches(lengths: np.ndarray, buckets: Buckets, drop_remainder: bool = False) -> Plan:
    bucket = buckets.of(lengths)
    order = np.argsort(bucket, kind="stable")
    ends = np.cumsum(np.bincount(bucket, minlength=len(buckets.sizes)))
    spans = zip(np.append(0, ends), ends, buckets.sizes, strict=False)
    starts = np.concatenate([np.arange(start, end, size) for start, end, size in spans])
    starts = starts[np.argsort(order[starts])]  # mix the buckets as the data mixes them
    own = bucket[order[starts]]
    stops = np.minimum(starts + buckets.sizes[own], ends[own])
    keep = stops - starts == buckets.sizes[own] if drop_remainder else slice(None)
    return Plan(bucket, order, starts[keep], stops[keep], buckets.bounds[own][keep])


def epoch_seeds(seed: int | None) -> tf.data.Dataset:
    """One element: a seed for the stateless random ops, which is new each epoch."""
    return tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(2).batch(2, True)


def permutation(count: int, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.experimental.stateless_shuffle(tf.range(count, dtype=tf.int64), seed)


def dense_labels(values: np.ndarray) -> tuple[tf.Tensor, int]:
    """Each value's rank among the distinct values, and how many of those there are."""
    distinct, labels = np.unique(values, return_inverse=True)
    return tf.constant(labels, tf.int32), len(distinct)


def shuffled_within(groups: tuple[tf.Tensor, int], seed: tf.Tensor) -> tf.Tensor:
    """The row numbers in order of their group, and in random order within each group."""
    labels, count = groups
    order = permutation(labels.shape[0], seed)
    if count == 1:
        return order
    return tf.concat(tf.dynamic_partition(order, tf.gather(labels, order), count), 0)


def planned_rows(plan: Plan, shuffle: bool, seed: int | None) -> tf.data.Dataset:
    """The row numbers of each batch."""
    count = len(plan.starts)
    if not count:
        return tf.data.Dataset.range(0).batch(1)
    slots = tf.ragged.range(plan.starts, plan.stops).values
    if shuffle:
        groups = dense_labels(plan.bucket)
        draw = as_written(lambda seed: tf.gather(shuffled_within(groups, seed), slots))
        order = epoch_seeds(seed).map(draw)
    else:
        order = tf.data.Dataset.from_tensors(tf.gather(plan.order, slots))
    # The last two sizes are never reached. They stop rebatch from declaring a static size.
    rows = order.rebatch(np.append(plan.stops - plan.starts, [1, 2]))
    if shuffle and plan.bucket.min() != plan.bucket.max():
        rows = rows.shuffle(count, seed)
    return rows.apply(tf.data.experimental.assert_cardinality(count))
