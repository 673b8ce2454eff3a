"""Find the sequences in padded arrays, as a model reads them."""

import contextlib
import dataclasses
import statistics
from typing import Any

import numpy as np
import tensorflow as tf

from ..._core.fields import Layout, per_field
from ..._core.ragged import ragged_to_depth
from ..._shape.unpad import BOTH_ENDS, padded_ends, trimmed
from ..._sources.lazy import Lazy
from ..carried import open_for
from ..graph import declared_inputs
from ..ignore import first_layer
from ..ignoring.axes import time_axes
from ..ignoring.execution import Execution, planned
from ..ignoring.options import InputPadding, is_sequence
from ..ignoring.planning import Decisions, Refusal
from ..inputs import Table
from ..internals import functional_of


@dataclasses.dataclass(frozen=True)
class Padded:
    """How one field was padded. The arrays count timesteps, for each row."""

    before: np.ndarray
    lengths: np.ndarray
    width: int
    may_be_cut: bool = True  # the width was given, and is not just that of the longest row

    def taken(self, rows: np.ndarray) -> "Padded":
        return dataclasses.replace(self, before=self.before[rows], lengths=self.lengths[rows])

    @property
    def real(self) -> np.ndarray:
        """(rows, width), and true on the real timesteps."""
        place = np.arange(self.width) - self.before[:, None]
        return (place >= 0) & (place < self.lengths[:, None])

    @property
    def behind(self) -> np.ndarray:
        return self.width - self.before - self.lengths

    @property
    def sides(self) -> list[str]:
        """Where some row has padding. An empty row shows no side."""
        ends = {"left": self.before, "right": self.behind}
        return [side for side, counts in ends.items() if counts[self.lengths > 0].any()]


def as_arrays(source: Table | Lazy) -> Table | None:
    """With dense fields, if it is arrays, or lists whose rows all have one length."""
    if not isinstance(source, Table):
        return None
    fields, columns = list(source.layout.fields), list(source.columns)
    for i in source.layout.variable:
        lengths = columns[i].row_lengths().numpy()
        if not source.may_be_padded or fields[i].depth > 1 or len(lengths) < 2 or np.ptp(lengths):
            return None
        fields[i] = dataclasses.replace(
            fields[i], shape=(int(lengths[0]), *fields[i].step), depth=0
        )
        columns[i] = columns[i].to_tensor()
    return Table(Layout(source.layout.structure, fields), columns)


def unpadded(model: Any, table: Table, options: dict[str, Any]) -> tuple[Table, dict[int, Padded]]:
    """`table` has only dense fields. `model` takes any length on the inputs that are sequences."""
    fields = _sequence_fields(model, table.layout)
    if not fields or not all(table.columns[i].shape[1] for i in fields):
        return table, {}
    rows = as_sequences(table, fields)
    inputs = open_for(model, rows, options)
    if inputs.ragged or any(padding.with_mask for padding in inputs.indexed.paddings.values()):
        return table, {}  # the pad value is not what marks their padding
    told = per_field("side", options["side"], table.layout)
    found: dict[int, Padded] = {}
    for tie in _ties(model, table.layout, fields):
        ends = [_ends(model, rows, i, inputs.indexed.paddings[i].value) for i in tie]
        before, behind = np.min(ends, axis=0)
        width = table.columns[tie[0]].shape[1]
        if options["pad_value"] is None and not (before.any() or behind.any()):
            _require_no_other_padding(rows.columns[tie[0]])
        side = next((inputs.indexed.paddings[i].axes[0].side for i in tie if told[i]), None)
        if side is None and inputs.fields and tie[0] not in inputs.either_end:
            side = inputs.indexed.paddings[tie[0]].axes[0].side
            _require_padding_on(side, before, behind, width)
        found |= dict.fromkeys(tie, _padded(before, behind, width, side))
    return cut(table, found), found


def as_sequences(table: Table, chosen: Any) -> Table:
    """With a ragged first axis in these dense fields."""
    fields, columns = list(table.layout.fields), list(table.columns)
    for i in chosen:
        fields[i] = dataclasses.replace(fields[i], shape=(None, *fields[i].shape[1:]), depth=1)
        columns[i] = ragged_to_depth(columns[i], fields[i])
    return Table(Layout(table.layout.structure, fields), columns)


def cut(table: Table, padded: dict[int, Padded]) -> Table:
    """With only the real timesteps of these dense fields."""
    rows = as_sequences(table, padded)
    columns = [
        trimmed(column, padded[i].before, padded[i].behind) if i in padded else column
        for i, column in enumerate(rows.columns)
    ]
    return Table(rows.layout, columns)


def fields_by_input(model: Any, layout: Layout) -> dict[int, int]:
    """For each of a graph's inputs, by its position, the field that feeds it."""
    pairs = declared_inputs(model, layout.nest(list(range(len(layout.fields)))))
    fields = {id(x): field for field, x in pairs}
    return {k: fields[id(x)] for k, x in enumerate(model.inputs) if id(x) in fields}


def _sequence_fields(model: Any, layout: Layout) -> list[int]:
    if functional_of(model) is None:  # a function doesn't say, so every field may be one
        return [i for i, field in enumerate(layout.fields) if field.shape]
    shapes = {i: model.inputs[k].shape[1:] for k, i in fields_by_input(model, layout).items()}
    if any(None in shape[1:] for shape in shapes.values()):  # images, with padding on two axes
        return []
    return [i for i, shape in shapes.items() if None in shape and layout.fields[i].shape]


def followed_fields(model: Any, layout: Layout, fields: list[int]) -> list[int | None]:
    """For each output: which of these fields its first axis follows, if it has timesteps."""
    outputs = model.outputs if functional_of(model) else []
    found: list[int | None] = [fields[0] if y.shape[1:2] == (None,) else None for y in outputs]
    if len(fields) > 1 and (plan := _plan(model, layout)):
        execution, field_of = plan
        for k, axes in enumerate(execution.program.axes[: len(found)]):
            if found[k] is not None and (time := time_axes(axes).get(1)):
                found[k] = field_of[execution.sources(time)[0]]
    return found


def _ties(model: Any, layout: Layout, fields: list[int]) -> list[list[int]]:
    """The fields, in groups whose lengths the model needs to be equal."""
    if len(fields) > 1 and (plan := _plan(model, layout)):
        execution, field_of = plan
        return [[field_of[k] for k in tie] for tie in execution.ties]
    return [[i] for i in fields]


def _plan(model: Any, layout: Layout) -> tuple[Execution, dict[int, int]] | None:
    """How `ignore_padding` would run the model, and the field for each input of that plan."""
    if not functional_of(model) or len(field_of := fields_by_input(model, layout)) < len(
        model.inputs
    ):
        return None
    if layer := first_layer(model):
        places = [[id(x) for x in model.inputs].index(id(x)) for x, _ in layer.sources]
        return layer.execution, {k: field_of[place] for k, place in enumerate(places)}
    zeros = InputPadding(0, "right", False)
    paddings = [zeros if is_sequence(x) else None for x in model.inputs]
    with contextlib.suppress(Refusal):
        return planned(model, paddings, Decisions()), field_of
    return None


def _ends(model: Any, rows: Table, field: int, value: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """`padded_ends` in the model's precision, to which it rounds the rows and its pad value."""
    column = rows.columns[field]
    if column.dtype == tf.float64 and functional_of(model):
        fed = [k for k, i in fields_by_input(model, rows.layout).items() if i == field]
        if any(model.inputs[k].dtype == "float32" for k in fed):
            column, value = tf.cast(column, tf.float32), np.asarray(value, "float32")
    return padded_ends(column, value)


def _padded(before: np.ndarray, behind: np.ndarray, width: int, side: str | None) -> Padded:
    is_empty = before == width
    if side is None and (both := (before > 0) & (behind > 0) & ~is_empty).any():
        raise ValueError(BOTH_ENDS.format(both.argmax()))
    before = before * (side != "right") * (side == "left" or ~is_empty)
    return Padded(before, width - before - behind * (side != "left"), width)


def _require_no_other_padding(rows: tf.RaggedTensor) -> None:
    """Taggers are often padded with the last id, and scaling turns zeros into another timestep.

    Unseen, such padding would pass for data.
    """
    for end, edges in enumerate((rows.row_starts(), rows.row_limits() - 1)):
        steps = tf.gather(rows.values, edges).numpy()
        keys = [tuple(step.ravel()) if steps.ndim > 1 else step for step in steps]
        value = np.asarray(steps[keys.index(statistics.mode(keys))], steps.dtype)
        runs = padded_ends(rows, value)[end].numpy()
        if (runs > 1).mean() > 0.5 and np.ptp(runs):
            shown = _as_typed(value if len(set(value.flat)) > 1 else value.flat[0])
            scaled = " If you scaled the array after padding it, scale first and pad afterwards."
            raise ValueError(
                f"Most rows {'end' if end else 'start'} in a run of {shown!r}, and none has the "
                f"pad value.{scaled * rows.dtype.is_floating} If that is your padding, give "
                f"pad_value={shown!r}, here and to ignore_padding. If it is real data, say what "
                "the pad value is, as in pad_value=0."
            )


def _as_typed(value: Any) -> Any:
    """As a reader would write it: text as `str`, and a float32 with its own few digits."""
    if np.ndim(value):
        return [_as_typed(part) for part in value]
    if isinstance(value, bytes):
        return value.decode()
    return float(str(value)) if isinstance(value.item(), float) else value.item()


def _require_padding_on(side: str, before: np.ndarray, behind: np.ndarray, width: int) -> None:
    """A start or end token is as long in every row. Padding is not."""
    own, other = (ends[before < width] for ends in (before, behind)[:: 1 if side == "left" else -1])
    if other.size and not own.any() and np.ptp(other):
        raise ValueError(
            f"These rows seem to be padded on the {'right' if side == 'left' else 'left'}, but the "
            f"model was made by ignore_padding with side={side!r}, so it reads that padding as "
            "data. Call ignore_padding on it again, with the side of your padding. If those values "
            f"are real, give side={side!r} here too."
        )
