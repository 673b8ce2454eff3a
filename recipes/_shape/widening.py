"""Finish a batch that `padded_batch` made. Where that is enough, it saves making rows ragged."""

from typing import Any

import numpy as np
import tensorflow as tf

from .._core.graph import after
from .._plan.sizes import round_up
from .assembly import Assembly
from .room import require_room_for_width


def padded_batch_suffices(specs: Any, assembly: Assembly) -> bool:
    """Whether examples of these specs need only padding on the right, and nothing needs lengths."""
    dense = all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(specs))
    plain = all(
        len(p.axes) == 1
        and None in p.field.shape
        and p.axes[0].side == "right"
        and not (p.with_mask or p.axes[0].max_length or np.ndim(p.value))
        for p in assembly.paddings.values()
    )
    return dense and plain and not (assembly.has_checks or assembly.weights)


def pad_values(assembly: Assembly) -> Any:
    """Nested as `padded_batch` wants them."""
    layout, paddings = assembly.layout, assembly.paddings
    values = [
        tf.constant(paddings[i].value, field.dtype) if i in paddings else tf.zeros((), field.dtype)
        for i, field in enumerate(layout.fields)
    ]
    return layout.nest(values)


def widened(assembly: Assembly, batch: Any, count: int | None, floors: Any = None) -> Any:
    """Each field at least 1 wide, a multiple of its `multiple_of`, and as wide as its floor."""
    parts = tf.nest.flatten(batch)
    for axis, (i, padding) in enumerate(assembly.paddings.items()):
        rows, own = tf.unstack(tf.shape(parts[i], tf.int64))[:2]
        width = round_up(tf.maximum(own, 1), padding.axes[0].multiple_of)
        width = width if floors is None else tf.maximum(width, floors[axis])
        width = after([require_room_for_width(rows, [(padding.field, [width])], width)], width)
        edges = (width - own) * np.array([[0, 0], [0, 1], *[[0, 0]] * len(padding.field.step)])
        value = tf.constant(padding.value, padding.field.dtype)
        parts[i] = tf.pad(parts[i], edges, constant_values=value)
    for part, field in zip(parts, assembly.layout.fields, strict=True):
        part.set_shape([count, *field.shape])
    return assembly.layout.nest(parts)
