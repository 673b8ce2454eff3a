"""Batch data whose sizes are known beforehand, and whose examples are fetched by number."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from .._core.fields import Layout
from .._core.graph import after, no_autograph, require_each
from .._core.order import Run, shuffler
from .._core.ragged import Tensors, take_rows
from .._core.tf_data import ahead, rows_and_min_widths, spans, with_length
from .._plan.grouping import Grouping
from .._plan.plan import Plan
from .._plan.planning import plan_batches
from .._shape.collator import Collator, collator_with
from .._shape.labels import with_labels_found, with_labels_to_find
from .._shape.memory_limit import bytes_of, require_memory_for_rows
from .._shape.options import refuse_a_lost_square, refuse_a_pad_id_in_ones
from .._shape.padding import Padding
from .._sources.datasets import in_memory
from .._sources.lazy import NO_KEY, Lazy
from .cautions import refuse_lost_examples, warn_of_drops, warn_of_many_shapes

_LOADING = 2  # batches loaded at once. Each is parallel within, and more would delay the first.

# A batch's row numbers, the batch as NumPy arrays, and each variable field's real sizes.
Numbered: TypeAlias = tuple[np.ndarray, Any, dict[int, np.ndarray]]
# From the row numbers, any minimum widths, and what was drawn for the epoch.
MakeBatch: TypeAlias = Callable[[tf.Tensor, tf.Tensor | None, tf.Tensor], Any]


@dataclasses.dataclass(frozen=True)
class IndexedSource(abc.ABC):
    """Every row has been checked, as far as that can be done without loading it."""

    collator: Collator
    extents: dict[int, np.ndarray]  # for each variable field, (rows, ragged axes), once cut

    @property
    @abc.abstractmethod
    def columns(self) -> list[Tensors] | None:
        """All the values, if they are in memory. If not, a row may turn out shorter."""

    @abc.abstractmethod
    def take(self, rows: np.ndarray) -> list[Tensors]:
        """These rows of every column, not yet cut."""

    @abc.abstractmethod
    def padded(self, plan: Plan, run: Run, count: int | None) -> tf.data.Dataset:
        """The plan's batches. `count` declares a static number of rows."""

    @abc.abstractmethod
    def mapped(self, plan: Plan, finish: Callable[..., Any]) -> tf.data.Dataset:
        """`finish(columns, their row numbers, any minimum widths)` for each batch, in order."""

    @property
    def layout(self) -> Layout:
        return self.collator.layout

    @property
    def paddings(self) -> dict[int, Padding]:
        return self.collator.paddings

    @property
    def count(self) -> int:
        return len(self.extents[self.layout.variable[0]])

    @property
    def all_extents(self) -> np.ndarray:
        """With a column for each of the collator's axes."""
        return np.concatenate(list(self.extents.values()), 1)

    def batches(self, grouping: Grouping, run: Run) -> tf.data.Dataset:
        plan = self.checked_plan(grouping, run.workers)
        if grouping.drops_at_random:
            refuse_lost_examples(plan)
        warn_of_drops(plan.dropped, self.count)
        return self.padded(plan, run, grouping.static_rows)

    def numbered(self, plan: Plan) -> Iterator[Numbered]:
        """Batches for `predict`, with what it takes to put the outputs in order and unpad them."""

        def finish(columns: list[Tensors], rows: tf.Tensor, min_widths: tf.Tensor | None) -> Any:
            extents = {i: padding.extents(columns[i]) for i, padding in self.paddings.items()}
            return rows, self.collator.batch(columns, min_widths), extents

        return iter(self.mapped(plan, finish).as_numpy_iterator())

    def checked_plan(self, grouping: Grouping, workers: int = 1, warns: bool = True) -> Plan:
        """`plan`, for batches that will really be made."""
        for i, padding in self.paddings.items():
            column = self.columns[i] if self.columns else None
            refuse_a_lost_square(padding, self.extents[i], column, grouping.pad_to_bucket)
        plan = self.plan(grouping, workers)
        if warns and not grouping.shapes:
            warn_of_many_shapes(plan, self.collator.axes, self.all_extents, grouping.shuffle)
        return plan

    def plan(self, grouping: Grouping, workers: int = 1) -> Plan:
        """A plan in which every batch is known to fit, so that nothing fails in mid-epoch."""
        axes, extents = self.collator.axes, self.all_extents
        lengths = axes.lengths(extents)
        require_each(lengths > grouping.longest, grouping.too_long, np.arange(self.count), lengths)
        plan = plan_batches(extents, axes, grouping, workers)
        if not len(plan):
            return plan
        widths = (plan.widest if grouping.shuffle else plan.widths)(axes.padded(extents))
        parts = [(p.field, list(widths.T[axes.field == i])) for i, p in self.paddings.items()]
        worst = int(np.argmax(sum(bytes_of(plan.sizes, parts))))
        rows = plan.order[plan.starts[worst] : plan.stops[worst]]
        rows = np.flatnonzero(plan.bucket == plan.own[worst]) if grouping.shuffle else rows
        parts = [(field, [size[worst] for size in sizes]) for field, sizes in parts]
        steps = [sizes[rows].prod(1) for sizes in self.extents.values()]
        require_memory_for_rows(plan.sizes[worst], parts, rows, steps)
        return plan


@dataclasses.dataclass(frozen=True)
class InMemory(IndexedSource):
    tensors: list[Tensors]

    @property
    def columns(self) -> list[Tensors]:
        return self.tensors

    def take(self, rows: np.ndarray | tf.Tensor) -> list[Tensors]:
        return [take_rows(column, rows) for column in self.tensors]

    def padded(self, plan: Plan, run: Run, count: int | None) -> tf.data.Dataset:
        refuse_a_pad_id_in_ones(self.layout, self.paddings, self.tensors)
        collator = with_labels_found(self.collator, self.tensors)
        return from_memory(
            plan, run, lambda rows, least, _: collator.batch(self.take(rows), least, count=count)
        )

    def mapped(self, plan: Plan, finish: Callable[..., Any]) -> tf.data.Dataset:
        return from_memory(plan, Run(), lambda rows, least, _: finish(self.take(rows), rows, least))

    def numbered(self, plan: Plan) -> Iterator[Numbered]:
        """Pad sequences in NumPy. Through tf.data, a batch costs as much as a small model."""
        if any(len(padding.axes) > 1 for padding in self.paddings.values()):
            yield from super().numbered(plan)
            return
        columns, starts = list(self.tensors), {}
        for i, padding in self.paddings.items():
            cut = padding.cut(columns[i])
            # Padding is read from one more timestep, at the end.
            pad = np.full((1, *padding.field.step), padding.value, cut.dtype.as_numpy_dtype)
            columns[i], starts[i] = np.concatenate([cut.values, pad]), cut.row_starts().numpy()
        columns = list(map(np.asarray, columns))
        all_widths = plan.widths(self.collator.axes.padded(self.all_extents))
        for start, stop, widths in zip(plan.starts, plan.stops, all_widths, strict=True):
            rows = plan.order[start:stop]
            parts: list[Any] = [None if i in starts else x[rows] for i, x in enumerate(columns)]
            extents = {i: sizes[rows] for i, sizes in self.extents.items()}
            for (i, padding), width in zip(self.paddings.items(), widths, strict=True):
                at = np.arange(width) - (width - extents[i]) * (padding.axes[0].side == "left")
                real = (at >= 0) & (at < extents[i])
                values = columns[i][np.where(real, starts[i][rows, None] + at, -1)]
                parts[i] = {"values": values, "mask": real} if padding.with_mask else values
            yield rows, self.layout.nest(parts), extents


@dataclasses.dataclass(frozen=True)
class OnDemand(IndexedSource):
    lazy: Lazy

    @property
    def columns(self) -> None:
        return None

    def take(self, rows: np.ndarray) -> list[Tensors]:
        return list(self._load(tf.constant(rows, tf.int64), NO_KEY, tuple).get_single_element())

    def padded(self, plan: Plan, run: Run, count: int | None) -> tf.data.Dataset:
        collator, settle_labels = with_labels_to_find(self.collator)

        def batch(rows: tf.Tensor, least: tf.Tensor | None, key: tf.Tensor) -> tf.data.Dataset:
            return self._load(rows, key, lambda c: collator.batch(c, least, count=count))

        length = len(plan) // run.workers if run.start is None else tf.data.INFINITE_CARDINALITY
        return with_length(run.finished(settle_labels(self._loaded(plan, run, batch))), length)

    def mapped(self, plan: Plan, finish: Callable[..., Any]) -> tf.data.Dataset:
        def batch(rows: tf.Tensor, least: tf.Tensor | None, key: tf.Tensor) -> tf.data.Dataset:
            return self._load(rows, key, lambda columns: finish(columns, rows, least))

        return self._loaded(plan, Run(), batch)

    def _loaded(self, plan: Plan, run: Run, make_batch: MakeBatch) -> tf.data.Dataset:
        turns, batch = _schedule(plan, run, make_batch)
        return turns.interleave(batch, _LOADING, num_parallel_calls=_LOADING, deterministic=True)

    def _load(self, rows: tf.Tensor, key: Any, finish: Callable[..., Any]) -> tf.data.Dataset:
        @no_autograph
        def checked(*loaded: Tensors) -> Any:
            columns = self.collator.deepen(loaded, self.lazy.layout)
            return finish(after(self.collator.check(columns, rows), columns))

        return self.lazy.take(rows, key).map(checked)


def open_data(data: Any, **options: Any) -> IndexedSource:
    """A Dataset is read to its end. The options are those of `collator_with`."""
    if isinstance(data, Lazy):
        return _open_lazy(data, collator_with(data.layout, **options))
    layout, columns = in_memory(data)
    return open_columns(layout, [column.tensor() for column in columns], **options)


def open_columns(layout: Layout, tensors: list[Tensors], **options: Any) -> InMemory:
    collator = collator_with(layout, **options)
    tensors = collator.deepen(tensors, layout)
    collator.check(tensors, np.arange(tensors[0].shape[0]))
    extents = {i: p.extents(tensors[i]).numpy() for i, p in collator.paddings.items()}
    return InMemory(_without_needless_cuts(collator, extents), extents, tensors)


def from_memory(
    plan: Plan, run: Run, make_batch: MakeBatch, each_epoch: Callable[..., Any] | None = None
) -> tf.data.Dataset:
    """The Dataset of `make_batch`, which is given `each_epoch(a random key)`, or else the key."""
    length = len(plan) // run.workers if run.start is None else tf.data.INFINITE_CARDINALITY
    batches = run.finished(ahead(*_schedule(plan, run, make_batch, each_epoch)))
    # No batch can fail, so this can't hang as `with_length` describes. It comes last, or tf.data
    # would fuse the user's repeat with the shuffle that `finished` adds.
    return batches.apply(tf.data.experimental.assert_cardinality(length))


def _schedule(
    plan: Plan, run: Run, make_batch: MakeBatch, each_epoch: Callable[..., Any] | None = None
) -> tuple[tf.data.Dataset, Callable[..., Any]]:
    """An element for each batch of the run, and the function that makes the batch from it."""
    steps = len(plan) // run.workers
    if run.start is not None and not steps:
        raise ValueError("start needs an epoch with batches, but drop_remainder leaves none.")
    # Tensors made out here are shared with the functions. Arrays would be copied into them.
    order = None if run.buffer else tf.constant(plan.order)
    shuffled = shuffler(plan.bucket, plan.spare) if run.buffer else lambda _: order
    turns = run.turns(plan.starts, plan.sizes, plan.bucket.min() != plan.bucket.max())
    widths = [] if plan.min_widths is None else [plan.min_widths]
    table = tf.constant(np.column_stack([plan.starts, plan.sizes, *widths]))
    row_widths = None if plan.row_widths is None else tf.constant(plan.row_widths)

    def epoch(keys: list[tf.Tensor], skipped: tf.Tensor | None) -> tf.data.Dataset:
        mine = turns(keys[0], keys[1])
        state = (shuffled(keys[2]), each_epoch(keys[3]) if each_epoch else keys[3])
        return spans(state, tf.gather(table, mine if skipped is None else mine[skipped:]))

    @no_autograph
    def batch(state: tuple[tf.Tensor, tf.Tensor], span: tf.Tensor) -> Any:
        rows, least = rows_and_min_widths(state[0], span)
        if row_widths is not None:
            least = tf.maximum(least, tf.reduce_max(tf.gather(row_widths, rows), 0))
        return make_batch(rows, least, state[1])

    return run.epochs(steps, epoch), batch


def _open_lazy(source: Lazy, collator: Collator) -> OnDemand:
    extents, index = {}, np.arange(len(source))
    for i, padding in collator.paddings.items():
        declared = np.asarray(source.extents.get(i, np.zeros((len(source), 0), np.int64)))
        fixed = np.array(padding.field.shape[declared.shape[1] : padding.field.depth], np.int64)
        sizes = np.column_stack([declared, np.tile(fixed, (len(source), 1))])
        for axis in padding.limited:
            padding.check_axis(sizes[:, axis], axis, index)
        extents[i] = np.minimum(sizes, [axis.max_length or sizes.max() for axis in padding.axes])
    return OnDemand(collator, extents, source)


def _without_needless_cuts(collator: Collator, extents: dict[int, np.ndarray]) -> Collator:
    """Cutting costs ops in every batch, so leave it out where no row reaches the limit."""
    paddings = {}
    for i, padding in collator.paddings.items():
        axes = [
            dataclasses.replace(axis, truncate=None) if most < (axis.max_length or 0) else axis
            for axis, most in zip(padding.axes, extents[i].max(0), strict=True)
        ]
        paddings[i] = dataclasses.replace(padding, axes=tuple(axes))
    return dataclasses.replace(collator, paddings=paddings)
