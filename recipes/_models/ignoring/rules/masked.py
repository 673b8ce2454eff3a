"""Recurrent layers and attention. They take masks, so each is handed the right one."""

from typing import Any

import keras
from keras import ops, tree

from ...backend import under_xla
from ...graph import is_symbolic, symbolic_in
from ...internals import mask_of
from ...per_thread import view_of
from ..axes import (
    BATCH,
    Axes,
    BatchLengths,
    both_masks,
    picked,
    positions,
    spread,
    time_axes,
    with_mask,
)
from ..planning import Call, Fix, UnsupportedLayer
from .custom import unknown
from .reductions import mean


def recurrent(call: Call) -> Fix:
    op, axes = call.op, call.axes()
    both_ways = isinstance(op, keras.layers.Bidirectional)
    first = op.forward_layer if both_ways else op
    if op.stateful:
        raise UnsupportedLayer("Its state is kept from batch to batch. Pass initial_state instead.")
    if first.zero_output_for_mask and not op.return_sequences:
        raise UnsupportedLayer(
            "Its last output would be the padding's zero. Drop zero_output_for_mask."
        )
    if list(time_axes(axes)) != [1]:
        return unknown(call)
    time = time_axes(axes)[1]
    count = (2 if both_ways and op.merge_mode is None else 1) if op.return_sequences else 0
    # Keras hands a layer its input's mask only if it is given no other tensor.
    reads_mask = not symbolic_in(call.kwargs.get("initial_state"))
    every_step = view_of(op, "return_sequences", True) if _needs_no_mask(op) else None

    def run(batch: BatchLengths, x: Any, mask: Any = None, **kwargs: Any) -> Any:
        own = mask_of(x) if mask is None else mask
        used = own if reads_mask else mask
        real = both_masks(batch.mask(x, 1, time), used)
        # cuDNN takes a mask only if it hides the end of a row. So close the model's own gaps.
        closes_gaps = used is not None and isinstance(first, keras.layers.LSTM | keras.layers.GRU)
        steps = _count(real)[:, -1:] if closes_gaps else batch.lengths(time)
        x = picked(x, 1, _real_first(real)) if closes_gaps else x
        empty = steps == 0
        if every_step is not None and not under_xla():  # XLA is slow to keep every output
            result = every_step(with_mask(x, None), **kwargs)
            result = result if op.return_sequences else picked(result, 1, steps - 1)[:, 0]
        else:
            given = positions(x, 1) < steps if closes_gaps else real
            # cuDNN rejects a row that is all masked. So run one timestep, and drop the result.
            given = ops.logical_or(given, ops.logical_and(empty, positions(x, 1) == 0))
            result = op(x, mask=given, **kwargs)
        outputs = tree.flatten(result)
        starts = tree.flatten(kwargs.get("initial_state")) if op.return_state else [None]
        starts = [None] * (len(outputs) - len(starts)) + starts
        for i, (y, start) in list(enumerate(zip(outputs, starts, strict=True)))[count:]:
            start = ops.cast(0 if start is None else start, y.dtype)
            outputs[i] = ops.where(spread(empty, 1, len(y.shape)), start, y)
        for i, y in enumerate(outputs[:count]):
            if first.go_backwards:  # it met the padding first, and left it in front
                y = picked(y, 1, positions(y, 1) + ops.shape(y)[1] - steps)
            if closes_gaps:
                y = _with_gaps(y, real, batch.lengths(time), first)
            outputs[i] = with_mask(y, own if op.supports_masking else None)
        return tree.pack_sequence_as(result, outputs)

    def output(i: int, y: Any) -> Axes:
        return (BATCH, time if i < count else None, *[None] * (len(y.shape) - 2))

    return Fix([output(i, y) for i, y in enumerate(call.outputs)], run, needs_frozen=True)


def _needs_no_mask(op: Any) -> bool:
    """Whether it can run on into the padding, which is a quarter quicker than masking each step.

    Its outputs at the real timesteps must be all that is used, and its state must stay finite.
    """
    return (
        type(op) in (keras.layers.LSTM, keras.layers.GRU)
        and not (op.go_backwards or op.return_state or op.activity_regularizer)
        and op.activation is keras.activations.tanh
        and op.recurrent_activation is keras.activations.sigmoid
    )


def _count(real: Any) -> Any:
    """At each position, how many real timesteps there have been."""
    return ops.cumsum(ops.cast(real, "int32"), 1)


def _real_first(real: Any) -> Any:
    """Each row's positions, with the real ones first and in order."""
    place = positions(real, 1)
    return ops.cast(ops.argsort(ops.where(real, place, place + ops.shape(real)[1]), 1), "int32")


def _with_gaps(y: Any, real: Any, lengths: Any, layer: Any) -> Any:
    """Put the masked timesteps back. As in Keras, each repeats the output before it, or is zero."""
    if layer.go_backwards:
        real = ops.logical_and(picked(real, 1, lengths - 1 - positions(real, 1)), lengths > 0)
    seen = _count(real)
    has_output = real if layer.zero_output_for_mask else seen > 0
    return ops.where(ops.expand_dims(has_output, -1), picked(y, 1, seen - 1), ops.zeros_like(y))


def multi_head_attention(call: Call) -> Fix:
    op, value = call.op, call.kwargs["value"]
    key = value if call.kwargs.get("key") is None else call.kwargs["key"]
    if any(len(x.shape) != 3 for x in (call.args[0], value, key)):
        return unknown(call)
    queries = call.axes(call.args[0])[1]
    keys = [call.axes(value)[1], call.axes(key)[1]]
    if is_symbolic(mask := call.kwargs.get("attention_mask")):
        keys.append(call.axes(mask)[-1])
    seen: Any = (BATCH, call.planner.same(keys), None)

    def run(batch: BatchLengths, query: Any, value: Any, key: Any = None, **kwargs: Any) -> Any:
        given = kwargs.pop("attention_mask", None)
        key = value if key is None else key
        real = batch.real(value, seen)
        explicit = [v for name, v in kwargs.items() if name.endswith("_mask") and ops.is_tensor(v)]
        own = [mask for mask in map(mask_of, (query, value, key)) if mask is not None]
        if own or explicit or given is not None or queries is not seen[1]:
            # A query that may see nothing gets the mean of all values, padding too.
            centre = ops.cast(mean(value, real, [1], True), value.dtype)
            value = with_mask(ops.where(real, value, centre), mask_of(value))
        allowed = ops.swapaxes(real, 1, 2)
        if given is not None:
            if len(given.shape) == 2 and BATCH in call.axes(call.kwargs["attention_mask"]):
                given = ops.expand_dims(given, 1)  # alone, (1, timesteps) is a mask of the keys
            allowed = ops.expand_dims(allowed, 1) if len(given.shape) == 4 else allowed
            allowed = ops.logical_and(allowed, ops.cast(given, "bool"))
        return op(query, value, key, attention_mask=allowed, **kwargs)

    output = (BATCH, queries, *[None] * (len(call.outputs[0].shape) - 2))
    axes = [output, (BATCH, None, queries, seen[1])][: len(call.outputs)]
    return Fix(axes, run if seen[1] else None)


def attention(call: Call) -> Fix:
    """Attention and AdditiveAttention, which take [query, value] or [query, value, key]."""
    axes = [call.axes(x) for x in call.args[0]]
    if any(len(one) != 3 or one[2] for one in axes):
        return unknown(call)
    seen: Any = (BATCH, call.planner.same(one[1] for one in axes[1:]), None)

    def run(batch: BatchLengths, xs: Any, mask: Any = None, **kwargs: Any) -> Any:
        query, value, *key = xs
        own = list(map(mask_of, xs) if mask is None else mask)
        real = both_masks(batch.mask(value, 1, seen[1]), own[1])
        if axes[0][1] is not seen[1]:  # its row may have no timesteps
            value = batch.filled(value, seen)
        return call.op([query, value, *key], mask=[own[0], real], **kwargs)

    outputs: list[Axes] = [(BATCH, axes[0][1], None), (BATCH, axes[0][1], seen[1])]
    return Fix(outputs[: len(call.outputs)], run if seen[1] else None)
