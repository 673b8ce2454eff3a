"""Batch a Dataset, whose lengths are known only as its examples arrive."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from .._core.fields import layout_of, leaves
from .._core.graph import after, no_autograph, require
from .._core.order import Run, shuffled
from .._core.ragged import Tensors, count_rows
from .._core.tf_data import ahead, reads_a_generator, with_length
from .._plan.grouping import MOST_CHOSEN, Grouping
from .._plan.planning import plan_batches
from .._plan.shapes import SAMPLE
from .._shape.collator import Collator, collator_with, pad_values, padded_batch_suffices, widened
from .._shape.labels import with_labels_to_find
from .._shape.memory_limit import most_steps
from .._shape.options import BY_AXIS
from .._sources.datasets import Windowed, Windowing, as_datasets, refuse_batches, windows
from .cautions import DROP_WARNING, refuse_lost_examples, warn_of_drops
from .stream_bucketing import Bucketer, bucketed, bucketer_for

# Examples sorted into buckets at once. This changes the speed, and not the batches.
_BUCKETING_WINDOW = 1024
_SHUFFLED_WINDOW = 2048  # quicker, where the shuffle already holds that many
_WIDEST_WINDOW = 4096  # tf.data sets aside memory for a whole window, even if few examples come
_MEASURED_BATCHES = 16  # whose size in memory is judged at once
_COMPARED = 64  # examples from the start of each of two passes


@dataclasses.dataclass(frozen=True)
class Streamed:
    collator: Collator
    data: tf.data.Dataset

    def batches(self, grouping: Grouping, run: Run) -> tf.data.Dataset:
        collator, settle_labels = with_labels_to_find(self.collator)
        source, count, size = Streamed(collator, self.data), self._count, grouping.most_rows
        bucketer = bucketer_for(collator, grouping, count, self._sample)
        if grouping.drop_remainder:
            self._warn_of_drops(bucketer)
        if grouping.by_length or size > _WIDEST_WINDOW:
            batches, count = source._bucketed(bucketer, run), tf.data.UNKNOWN_CARDINALITY
        else:
            batches = source._in_order(grouping, run)
            if count > 0:
                count = count // size if grouping.drop_remainder else math.ceil(count / size)
        batches = refusing_an_empty_epoch(settle_labels(batches), self.data)
        return with_length(run.finished(batches), count)

    def is_a_random_generator(self) -> bool:
        """Whether two passes start with other lengths. Only `from_generator`'s can be asked."""
        if not (isinstance(self.data, Windowed) and reads_a_generator(self.data)):
            return False
        first, second = (np.asarray(self._sample(_COMPARED)) for _ in range(2))
        return not np.array_equal(first, second)

    @property
    def _count(self) -> int:
        return int(self.data.cardinality())

    def _bucketed(self, bucketer: Bucketer, run: Run) -> tf.data.Dataset:
        numbered = self.collator.has_checks or bucketer.grouping.max_tokens is not None
        size = int(np.clip(run.buffer, _BUCKETING_WINDOW, _SHUFFLED_WINDOW))
        source = windows(self.data, Windowing(size, numbered, run.buffer, run.seed))
        return bucketed(source, layout_of(self.data), bucketer)

    def _in_order(self, grouping: Grouping, run: Run) -> tf.data.Dataset:
        data, collator = self.data, self.collator
        if not isinstance(data, Windowed) and padded_batch_suffices(data.element_spec, collator):
            return self._by_padded_batch(grouping, run)

        def collate(index: tf.Tensor, window: tuple[Tensors, ...]) -> Any:
            columns = collator.deepen(window, layout_of(data))
            columns = after(collator.check(columns, index), columns)
            return collator.batch(columns, index=index, count=grouping.static_rows)

        size, drop = grouping.most_rows, grouping.drop_remainder
        how = Windowing(size, collator.has_checks, run.buffer, run.seed, drop)
        return ahead(windows(data, how), collate)

    def _by_padded_batch(self, grouping: Grouping, run: Run) -> tf.data.Dataset:
        """Batch with `padded_batch`, which is many times as fast as making the rows ragged.

        It crashes if it can't allocate a batch, so a run of very long examples is made ragged
        instead.
        """
        collator, size, drop = self.collator, grouping.most_rows, grouping.drop_remainder
        layout, span = collator.layout, size * _MEASURED_BATCHES
        safe = most_steps(size, [layout.fields[i] for i in layout.variable])
        constant = tf.data.Dataset.from_tensors

        @no_autograph
        def measured(number: tf.Tensor, window: Any) -> tf.data.Dataset:
            # Joining the rows gives an element only if they are long, and calls nothing for each.
            is_long = constant(False)
            for i in layout.variable:
                long = tf.nest.flatten(window)[i].rebatch(safe, drop_remainder=True)
                is_long = long.map(no_autograph(lambda _: True)).concatenate(is_long)
            return is_long.take(1).flat_map(no_autograph(lambda x: padded(number, window, x)))

        def padded(number: tf.Tensor, window: Any, is_long: tf.Tensor) -> tf.data.Dataset:
            def guarded(batch: tf.Tensor, columns: Any) -> Any:
                columns = tf.nest.flatten(columns)
                index = number * span + batch * size + tf.range(count_rows(columns[0]))
                return collator.batch(columns, index=index)

            fields = tf.nest.map_structure(
                lambda rows, value: rows.padded_batch(size, None, value, drop),
                window,
                pad_values(collator),
            )
            quick, rows = tf.data.Dataset.zip(fields), tf.data.Dataset.zip(window)
            careful = rows.ragged_batch(size, drop).enumerate().map(no_autograph(guarded))
            return tf.cond(is_long, lambda: careful, lambda: quick)

        data = shuffled(self.data, run.buffer, run.seed) if run.buffer else self.data
        batches = as_datasets(data, span, False, bool(run.buffer)).enumerate().flat_map(measured)
        return ahead(batches, lambda *batch: widened(collator, batch, grouping.static_rows))

    def _warn_of_drops(self, bucketer: Bucketer) -> None:
        grouping, count, axes = bucketer.grouping, self._count, self.collator.axes
        if count == tf.data.INFINITE_CARDINALITY or callable(bucketer.buckets):
            return
        bounds, sizes, _ = bucketer.buckets
        if grouping.fills_in_order:  # it drops less than one batch, of a size that isn't known
            return
        pooled = grouping.shapes or (grouping.shuffle and not grouping.by_shape)
        if pooled or not grouping.by_length:
            warn_of_drops(count % sizes[-1] if count > 0 else 0, max(count, 0))
            if count >= 0 or (pooled and grouping.by_length):
                return
        # With this many examples, even a remainder in every likely bucket is under the limit.
        given = grouping.buckets or MOST_CHOSEN
        likely = 1 + (len(given) if isinstance(given, list) else given)
        enough = int((sizes[:likely] - 1).sum() / DROP_WARNING) + 1
        if (count < enough or grouping.by_shape) and (found := self._sample(enough)) is not None:
            fixed = dataclasses.replace(grouping, buckets=bounds.tolist())
            plan = plan_batches(found.clip(max=grouping.longest), axes, fixed)
            if grouping.by_shape and grouping.drops_at_random and len(found) < enough:
                refuse_lost_examples(plan)  # the sample is the whole Dataset
            warn_of_drops(plan.dropped, len(found))

    def _sample(self, count: int = SAMPLE) -> np.ndarray | None:
        """The extents of the first examples. None if reading them might use them up."""
        data, collator = self.data, self.collator
        if not isinstance(data, Windowed) and reads_a_generator(data):
            return None
        sample = windows(data.take(count), Windowing(_BUCKETING_WINDOW))
        found = [collator.extents(collator.deepen(rows, layout_of(data))) for _, rows in sample]
        if not found:
            raise ValueError("There are no rows in the Dataset. Check what loads it.")
        return np.concatenate(found)


def open_stream(data: tf.data.Dataset, **options: Any) -> Streamed:
    """The options are those of `collator_with`."""
    if not any(isinstance(value, list) for _, value in leaves(tuple(map(options.get, BY_AXIS)))):
        refuse_batches(data)
    return Streamed(collator_with(layout_of(data), **options), data)


def refusing_an_empty_epoch(batches: tf.data.Dataset, data: tf.data.Dataset) -> tf.data.Dataset:
    """A generator that can be read only once gives nothing in its second epoch."""
    if isinstance(data, Windowed) or not reads_a_generator(data):  # from_generator checks its own
        return batches

    @no_autograph
    def is_a_batch(number: tf.Tensor, batch: tf.experimental.Optional) -> tf.Tensor:
        require(
            batch.has_value() | (number > 0),
            "This epoch has no batches, so the generator was probably used up. Give from_generator "
            "a function that starts again each time it is called.",
        )
        return batch.has_value()

    end = tf.data.Dataset.from_tensors(tf.experimental.Optional.empty(batches.element_spec))
    wrapped = tf.data.Dataset.zip((batches,)).map(no_autograph(tf.experimental.Optional.from_value))
    kept = wrapped.concatenate(end).enumerate().filter(is_a_batch)
    return kept.map(no_autograph(lambda _, batch: batch.get_value()))
