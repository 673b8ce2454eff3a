"""Run a model with its own weights or with random stand-ins, and never alter it."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .backend import as_in_fit, at_each_shape, for_model, on_tensorflow, to_numpy
from .patching import eagerly, uncompiled

Weights = list[Any]  # a value for each of a runner's variables, as `for_model` gives it
Run = Callable[[Weights, Any], Any]  # from weights and a batch to NumPy arrays

FLOAT32 = 2.0**-23
EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10}
_POOL = 65_521  # a prime. Bigger tensors repeat this many random numbers, which is far quicker.


@dataclasses.dataclass(frozen=True)
class ModelRunner:
    model: Any
    variables: list[Any]  # the floats that it reads
    weights: Weights  # their own values

    def runner(self, function: Callable[[Any], Any], specs: Any = None) -> Run:
        """`function(batch)` under any weights. With `specs`, it is traced as `fit` traces it."""

        def stateless(weights: Weights, batch: Any) -> Any:
            mapping = list(zip(self.variables, weights, strict=True))
            with keras.StatelessScope(mapping, collect_losses=True):
                return function(batch)

        traced = specs is not None and is_compiled(self.model) and on_tensorflow()
        inner = as_in_fit(stateless, specs) if traced else run_few_times(self.model, stateless)

        def run(weights: Weights, batch: Any) -> Any:
            found = inner(weights, for_model(batch))
            return tf.nest.map_structure(lambda x: x if x is None else to_numpy(x), found)

        return run

    def stand_ins(self, trainable: list[Any], gains: tuple[float | None, ...]) -> Iterator[Weights]:
        """Weights such as training might reach. New biases are zero, which hides many bugs.

        With a gain of None only the zeros change. With a number, all are new, at that scale.
        """
        moving, random = set(map(id, trainable)), np.random.default_rng(0)
        pairs = list(zip(self.variables, self.weights, strict=True))
        moves = [id(v) in moving or (v.name == "moving_mean" and not np.any(w)) for v, w in pairs]
        for gain in gains if any(moves) else ():
            yield [
                _stand_in(variable, value, gain, random) if move else value
                for (variable, value), move in zip(pairs, moves, strict=True)
            ]


def runner_of(model: Any, variables: list[Any]) -> ModelRunner:
    floats = [variable for variable in variables if "float" in variable.dtype]
    values = [keras.ops.cast(v.value, "float64" if "64" in v.dtype else "float32") for v in floats]
    return ModelRunner(model, floats, for_model(values))


def remembering(run: Run) -> Run:
    """`run`, cached for equal batches while the weights stay the same."""
    results: list[tuple[Weights, list[np.ndarray], Any]] = []

    def remembered(weights: Weights, batch: Any) -> Any:
        results[:], arrays = [x for x in results if x[0] is weights], tf.nest.flatten(batch)
        for _, known, result in results:
            if all(map(np.array_equal, known, arrays)):
                return result
        results.append((weights, arrays, run(weights, batch)))
        return results[-1][2]

    return remembered


def is_compiled(model: Any) -> bool:
    """Whether `fit` and `predict` would run it as a graph."""
    return isinstance(model, keras.Model) and not getattr(model, "run_eagerly", False)


def run_few_times(model: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which calls the model, run at exact shapes and with its layers observable."""
    inner = at_each_shape(function) if is_compiled(model) else function

    def run(*args: Any) -> Any:
        with (
            eagerly(),
            contextlib.nullcontext() if isinstance(model, keras.Layer) else uncompiled(),
        ):
            return inner(*args)

    return run


def call(model: Any, batch: Any, training: bool) -> list[Any]:
    told = isinstance(model, keras.Layer) or (training and takes_training(model))
    outputs = model(batch, training=training) if told else model(batch)
    return [output for output in tf.nest.flatten(outputs) if output is not None]


def takes_training(function: Any) -> bool:
    return "training" in inspect.signature(function).parameters


def running_statistics(variables: list[Any]) -> list[Any]:
    """The present values of those that layers update themselves, such as a moving mean."""
    own = [v for v in variables if not v.trainable and v.ndim < 2 and "float" in v.dtype]
    return [keras.ops.reshape(keras.ops.cast(v.value, "float32"), (-1,)) for v in own]


def for_each_row(values: list[Any], batch: Any) -> Any:
    """Vectors that belong to a whole batch, joined and copied for each row, to be compared."""
    rows = keras.ops.shape(tf.nest.flatten(batch)[0])[0]
    joined = keras.ops.expand_dims(keras.ops.concatenate([keras.ops.zeros(1), *values]), 0)
    return keras.ops.broadcast_to(joined, (rows, keras.ops.shape(joined)[1]))


def jittered(value: Any, size: float, random: np.random.Generator) -> np.ndarray:
    """`value`, off by a few roundings. Part of the error is shared, so a mean can't cancel it."""
    value = np.asarray(value)
    error = _normal(value.size, random) + np.float32(random.choice([-1, 1]))
    return value * np.resize(1 + np.asarray(size * error, value.dtype), value.shape)


def _normal(count: int, random: np.random.Generator) -> np.ndarray:
    return random.standard_normal(min(count, _POOL), np.float32)


def _stand_in(variable: Any, tensor: Any, gain: float | None, random: np.random.Generator) -> Any:
    value = np.asarray(tensor)
    if gain is None and value.all():
        return tensor
    new = _normal(value.size, random)
    if value.ndim < 2 or "bias" in variable.name:
        # A scale or a temperature stays positive. Anything else is an offset.
        positive = (value > 0).all() and "bias" not in variable.name
        new = np.exp(0.3 * new) if positive else 0.5 * new
    elif variable.name != "embeddings":
        new *= (gain or 1) / math.sqrt(math.prod(value.shape[:-1]) or 1)
    new = np.resize(new.astype(value.dtype), value.shape)
    new = np.where(value == 0, new, value) if gain is None else new
    return for_model(to_numpy(variable.constraint(new)) if variable.constraint else new)
