"""The padding options that a model from `ignore_padding` carries with it."""

import dataclasses
from typing import Any

import numpy as np

from .._core.batched import PaddedWith
from .._core.fields import per_field
from .._sources.lazy import Lazy
from .ignore import first_layer
from .ignoring.agreement import contradictions, equal, fields_feeding, paddings_by_field
from .ignoring.layer import IgnorePadding
from .inputs import Inputs, Table, open_inputs
from .internals import functional_of, sublayers


@dataclasses.dataclass(frozen=True)
class _Default:
    """A default that can be distinguished from the same value, passed explicitly."""

    value: Any

    def __repr__(self) -> str:
        return repr(self.value)


RIGHT: Any = _Default("right")
NO_MASK: Any = _Default(False)


def given(**options: Any) -> dict[str, Any]:
    """The options, with None for those that were left at their defaults."""
    return {name: None if isinstance(x, _Default) else x for name, x in options.items()}


def open_for(
    model: Any,
    source: Table | Lazy,
    options: dict[str, Any],
    packed: bool = False,
    prefers_right: bool = False,
) -> Inputs:
    """Open the inputs with these options, and with the model's own for those that aren't given.

    With `prefers_right`, an input that the model takes on either side is padded on the right.
    """
    layout, layer = source.layout, first_layer(model)
    positions = layout.nest(list(range(len(layout.fields))))
    fields = None if packed or layer is None else fields_feeding(layer, model, positions)
    if layer is None or fields is None:
        return _with_inner_ragged_inputs(model, open_inputs(model, source, options, packed))
    own = paddings_by_field(layer, fields)
    ragged = {i for i, (x, _) in zip(fields, layer.sources, strict=True) if x.ragged}
    own |= {i: dataclasses.replace(own[i], with_mask=True) for i in ragged}
    merged = dict(options)
    for name in ("pad_value", "side", "with_mask"):
        values = per_field(name, options[name], layout)
        for i, carried in own.items():
            if values[i] is None or (name == "side" and prefers_right and not carried.side):
                values[i] = getattr(carried, name)
        merged[name] = layout.nest(values)
    inputs = open_inputs(model, source, merged)
    for i, carried in own.items():
        padding = inputs.indexed.paddings[i]
        found = PaddedWith(padding.value, padding.axes[0].side, padding.with_mask)
        for name in contradictions(carried, padding.field, found):
            raise ValueError(
                f"{name}={options[name]!r} contradicts the model, which ignore_padding made with "
                f"{name}={getattr(carried, name)!r} for {padding.field.name}. Leave {name} out."
            )
    ties = [[fields[k] for k in tie] for tie in layer.execution.ties]
    by_value = [tie for tie in ties if not any(own[i].with_mask for i in tie)]
    either = frozenset(i for i, carried in own.items() if not carried.side)
    return dataclasses.replace(
        inputs, ragged=frozenset(ragged), fields=fields, by_value=by_value, either_end=either
    )


def _with_inner_ragged_inputs(model: Any, inputs: Inputs) -> Inputs:
    """A model around one from `ignore_padding` needs its ragged inputs as ragged tensors too."""
    if not functional_of(model):
        return inputs
    inner = [layer.model for layer in sublayers(model) if isinstance(layer, IgnorePadding)]
    if not any(x.ragged for each in inner for x in each.inputs):
        return inputs
    fields = {inputs.symbols.get(id(x)) for x in model.inputs if x.ragged}
    paddings = inputs.indexed.paddings
    masked = {i: dataclasses.replace(x, with_mask=True) for i, x in paddings.items() if i in fields}
    return dataclasses.replace(inputs.with_paddings(paddings | masked), ragged=frozenset(masked))


def lost_ending(inputs: Inputs, values: Any, lengths: Any, numbers: Any) -> str | None:
    """A message if the model would take a real timestep of this batch for padding, or else None.

    `values` and `lengths` have an entry for each field, and `numbers` names the rows.
    """
    paddings = inputs.indexed.paddings

    def is_pad_value(i: int, end: str) -> np.ndarray:
        x, n, left = np.asarray(values[i]), lengths[i], paddings[i].axes[0].side == "left"
        first = x.shape[1] - np.maximum(n, 1) if left else np.zeros_like(n)
        ends = x[np.arange(len(x)), first if end == "left" else first + n - 1]
        return equal(ends, paddings[i].value).reshape(len(x), -1).all(1) & (n > 0)

    for tie in inputs.by_value:
        padding, either = paddings[tie[-1]], tie[-1] in inputs.either_end
        for end in ("right", "left") if either else (padding.axes[0].side,):
            lost = np.all([is_pad_value(i, end) for i in tie], axis=0)
            if lost.any():
                other = "right" if end == "left" else "left"
                by_side = f' If you pad on the {other}, side="{other}" is enough.' * either
                return (
                    f"Row {numbers[lost.argmax()]} of {padding.field.name} "
                    f"{'starts' if end == 'left' else 'ends'} with the pad value, so the model "
                    "treats that timestep as padding. If the rows are padded already, give them as "
                    "an array. Otherwise call ignore_padding with with_mask=True, or with a "
                    f"pad_value that no sequence has.{by_side}"
                )
    return None
