"""Show the bugs of notebook 14, and grade your fixes. The truth is each example alone."""

import copy
import reprlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from diagrams import Strip, draw
from exercises import expect, require

import recipes

Sequences = list[list[Any]]
Batched = Callable[[Sequences], Any]  # from a list of sequences to one output for each

# Each set has odd, even and equal lengths. Its last sequence is long, so that truncation shows.
_LENGTHS = (3, 2, 5, 5, 4, 7, 2, 50)
_random = np.random.default_rng(0)
SENTENCES: Sequences = [_random.integers(1, 9, n).tolist() for n in _LENGTHS]
_PRICES: Sequences = [_random.uniform(0.5, 20, n).round(2).tolist() for n in _LENGTHS]
READINGS: Sequences = [[1.5, 0.25, 0.0], [0.0, 0.0], [0.0, 0.5, 0.0, 2.25], *_PRICES]
# Real values that are lower than any limit or pad value that a fix could choose.
PRICES: Sequences = [[0.05, 3.0], [1e-37], *_PRICES]
SCORES: Sequences = [
    [-0.5],
    [-3e38, -2e38],
    [-np.inf],
    [-4.0, 0.0, -2.0],
    *([-price for price in prices] for prices in _PRICES),
    [-3.0] * 50 + [-2.0],
]
_VERY_LOW_BIAS = -20_000.0


def show_bug(
    broken: Batched, examples: Sequences, correct: Batched | None = None, side: str = "right"
) -> None:
    """Draw the shortest example whose output in a batch is not its output alone, or `correct`'s."""
    got, wanted = _outputs(broken, examples), _alone(correct or broken, examples)
    wrong = [i for i, output in enumerate(got) if any(_differences(output, wanted[i]))]
    assert wrong, "These examples show no bug."
    print(f"{len(wrong)} of {len(examples)} examples get a wrong output.")

    i = min(wrong, key=lambda i: len(examples[i]))
    missing = max(map(len, examples)) - len(examples[i])
    ends = (0, missing) if side == "right" else (missing, 0)
    is_padding = np.pad(np.zeros(len(examples[i]), bool), ends, constant_values=True)
    draw(
        f"The example {examples[i]}",
        Strip("in the batch", np.pad(examples[i], ends), padding=is_padding),
        Strip("its output", got[i], wrong=_differences(got[i], wanted[i])),
        Strip("correct output", wanted[i]),
        across="place",
    )


def grade(fixed: Batched, original: Batched, examples: Sequences, tolerance: float = 1e-4) -> None:
    """Check that `fixed` gives, alone and in batches, what `original` gives each example alone."""
    got, wanted = _alone(fixed, examples), _alone(original, examples)
    for example, output, correct in zip(examples, got, wanted, strict=True):
        hint = f"{reprlib.repr(example)} gets the wrong output even alone, with no padding."
        expect(output, correct, f"{hint} Is this still the same calculation?", tolerance)

    everything = list(range(len(examples)))
    for batch in (everything[:2], everything[2:-1], everything, everything[::-1]):
        for i, output in zip(batch, _outputs(fixed, [examples[i] for i in batch]), strict=True):
            hint = f"{reprlib.repr(examples[i])} is correct alone, but not in a batch."
            expect(output, wanted[i], hint, tolerance)

    require(
        _library_calls(fixed, examples * 2) == _library_calls(fixed, examples),
        "The outputs are correct, but the examples run one at a time. Compute on the whole batch.",
    )


def grade_model(fixed: keras.Model, original: keras.Model, side: str = "right") -> None:
    """`grade` two models of ids, with the same weights in both."""
    require(isinstance(fixed, keras.Model), "Return a Keras model.")
    functions = predictor(fixed, side), predictor(original, side)
    shapes = [sorted(tuple(w.shape) for w in model.weights) for model in (fixed, original)]
    require(shapes[0] == shapes[1], "Keep each layer that has weights, at its size, and add none.")
    grade(*functions, SENTENCES)

    # Real scores can be lower than a pad value such as -999. float32 then keeps fewer decimals.
    for weight in (*fixed.weights, *original.weights):
        if tuple(weight.shape) == (1,):
            weight.assign([_VERY_LOW_BIAS])
    grade(*functions, SENTENCES, tolerance=1e-2)


def grade_loss(fixed: Callable[[Any], Any], original: Callable[[Any], Any]) -> None:
    """Check a function from batches of `(ids, tags, weights)` to the mean loss of a token."""
    for sentences in (SENTENCES, SENTENCES[:5]):
        pairs = [(ids, [(word + i) % 3 for i, word in enumerate(ids)]) for ids in sentences]
        sizes = (len(pairs), 3, 1)
        got = [fixed(recipes.batches(pairs, size, step_weights=True)) for size in sizes]
        alone = [original(recipes.batches([pair], 1, step_weights=True)) for pair in pairs]
        correct = np.average(alone, weights=[len(ids) for ids in sentences])
        for size, loss in zip(sizes, got, strict=True):
            hint = f"In batches of {size}, this isn't the mean over all the real tokens."
            expect(loss, correct, hint, tolerance=1e-4)


def set_test_weights(model: keras.Model) -> None:
    """Set weights that depend only on their shapes. None is zero, as an untrained bias would be."""
    random = np.random.default_rng(0)
    # A fix may change the order in which a model lists its layers.
    for weight in sorted(model.weights, key=lambda weight: tuple(weight.shape)):
        weight.assign(random.normal(0, 0.7, weight.shape))


def predictor(model: keras.Model, side: str = "right") -> Batched:
    """Give `model` the test weights. Return a function that pads ids with 0, and calls it."""

    def predict(sentences: Sequences) -> Any:
        padding = "post" if side == "right" else "pre"
        return model(keras.utils.pad_sequences(sentences, padding=padding))

    predict(SENTENCES[:1])  # a model with no Input has no weights until it is called
    set_test_weights(model)
    return predict


def unpadded(make_batch: Batched) -> Batched:
    """Wrap a function that returns padded ids, to remove the zeros at both ends of each row."""

    def make_rows(sentences: Sequences) -> Any:
        batch = make_batch(sentences)
        is_padded = hasattr(batch, "shape") and len(batch.shape) == 2 and batch.shape[1] is not None
        require(is_padded, "Return one padded tensor or array, of shape (batch, timesteps).")
        return [np.trim_zeros(row) for row in np.asarray(batch)]

    return make_rows


def with_gradient(loss: Callable[[Sequences, tf.Variable], Any]) -> Batched:
    """Wrap `loss(sequences, weight)`, to return each example's loss and then its gradient."""

    def losses_and_gradients(sequences: Sequences) -> Any:
        weight = tf.Variable(0.5)
        with tf.GradientTape(persistent=True) as tape:
            losses = loss(sequences, weight)
            _require_one_each(losses, sequences)
            losses = tf.unstack(tf.cast(losses, "float32"))
        return [(one, tape.gradient(one, weight, unconnected_gradients="zero")) for one in losses]

    return losses_and_gradients


def _require_one_each(outputs: Any, examples: Sequences) -> None:
    require(outputs is not None, "Your function returned None. Does it end with `return`?")
    shape = (len(outputs),) if isinstance(outputs, list | tuple) else getattr(outputs, "shape", ())
    require(tuple(shape)[:1] == (len(examples),), "Return one output for each example.")


def _outputs(function: Batched, examples: Sequences) -> Sequences:
    """A flat list of numbers for each example. The function gets a copy, which it may change."""
    outputs = function(copy.deepcopy(examples))
    _require_one_each(outputs, examples)
    return [np.ravel(output).tolist() for output in outputs]


def _alone(function: Batched, examples: Sequences) -> Sequences:
    return [_outputs(function, [example])[0] for example in examples]


def _differences(got: list[Any], wanted: list[Any]) -> list[bool]:
    return [
        place >= len(wanted) or not np.isclose(number, wanted[place], atol=1e-3)
        for place, number in enumerate(got)
    ]


def _library_calls(function: Batched, examples: Sequences) -> int:
    """How often the notebook's own code calls a library, such as NumPy or TensorFlow."""
    callees: list[str] = []

    def record(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call" and frame.f_back and _module(frame.f_back) == "__main__":
            callees.append(_module(frame))
        elif event == "c_call" and _module(frame) == "__main__":
            callees.append(builtin.__module__ or type(builtin.__self__).__module__)

    examples, earlier = [list(example) for example in examples], sys.getprofile()
    sys.setprofile(record)
    try:
        function(examples)
    finally:
        sys.setprofile(earlier)
    return sum(callee not in ("__main__", "builtins") for callee in callees)


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
