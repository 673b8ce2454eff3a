"""What differs between Keras's back ends."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._core import runtime
from .internals import compiling_with_xla


def on_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"


def require_a_supported_backend() -> None:
    if (name := keras.backend.backend()) not in ("tensorflow", "jax"):
        raise ValueError(
            f"recipes can't run a model on Keras's {name} back end. Set KERAS_BACKEND to "
            "tensorflow or jax before you import Keras."
        )


def under_xla() -> bool:
    """Whether XLA compiles the code that is running. It always may on JAX."""
    return not on_tensorflow() or compiling_with_xla()


def can_raise() -> bool:
    """Whether a check of a tensor's values can fail here. XLA drops it, and JAX has none."""
    return not under_xla()


def replicas() -> int:
    """How many replicas share each batch, under a TensorFlow distribution strategy."""
    return runtime.replicas() if on_tensorflow() else 1


def to_numpy(value: Any) -> np.ndarray:
    """`value` as a NumPy array. Always a copy, since a callable may reuse its output array."""
    if isinstance(value, tf.RaggedTensor):
        value = value.to_tensor()
    return np.asarray(value).copy()


def for_model(inputs: Any) -> Any:
    """Tensors on TensorFlow, and elsewhere NumPy arrays, which every back end takes."""
    convert = tf.convert_to_tensor if on_tensorflow() else np.asarray
    return tf.nest.map_structure(convert, inputs)


def outside_any_trace() -> contextlib.AbstractContextManager[Any]:
    """Compute real values, even while a function is being traced."""
    if on_tensorflow():
        return tf.init_scope()
    if keras.backend.backend() != "jax":
        return contextlib.nullcontext()
    import jax

    return jax.ensure_compile_time_eval()


def at_each_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    """The cheapest way to run a model a few times. Eagerly, JAX would compile every operation."""
    if keras.backend.backend() != "jax":
        return function
    import jax

    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def as_in_fit(function: Callable[[Any, Any], Any], specs: Any) -> Callable[[Any, Any], Any]:
    """Trace `function(weights, inputs)` with unknown sizes. Some layers go wrong only then."""
    concrete: list[Any] = []

    def run(weights: Any, inputs: Any) -> Any:
        if not concrete:  # AutoGraph stops at Keras's own code, so in fit it reaches no layer
            traced = tf.function(function, autograph=False)
            concrete.append(traced.get_concrete_function(weights, specs))
        return concrete[0](weights, inputs)

    return run
