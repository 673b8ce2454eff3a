"""Small helpers for code that runs inside tf.data."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

_Function = TypeVar("_Function", bound=Callable[..., Any])


def as_written(function: _Function) -> _Function:
    """Trace without AutoGraph. We never branch on tensors, and converting is slow."""
    return tf.autograph.experimental.do_not_convert(function)


def ahead(data: tf.data.Dataset, make_batch: Callable[..., Any]) -> tf.data.Dataset:
    """Make a few batches ahead, in order, while the model works. This sets no tf.data options,
    which would apply to the rest of the user's pipeline too."""
    return data.map(as_written(make_batch), num_parallel_calls=16, deterministic=True)


def require(condition: Any, message: str, *values: Any) -> None:
    """Raise ValueError now, or a TensorFlow error when the graph runs. `{}` marks a value."""
    if tf.executing_eagerly():
        if not condition:
            for value in values:
                message = message.replace("{}", str(int(value)), 1)
            raise ValueError(message)
    else:
        # tf.debugging.Assert wraps this op in a branch, which costs more than the check.
        text = tf.strings.format(message, list(values)) if values else message
        tf.raw_ops.Assert(condition=condition, data=[text])


def round_up(value: Any, multiple: int) -> Any:
    return value if multiple == 1 else (value + (multiple - 1)) // multiple * multiple
