"""Compare each example's real answers across batches, and tell a change from rounding.

No fixed tolerance can do that: a logit of -1e9 would hide every other, and an answer near zero
carries the rounding of the large sums that made it. So each channel is held to its own size, to
how much it varies between rows, and to how far it moves when weights and inputs are jittered.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from ..sample import Batch
from .plans import Plan
from .subject import FLOAT32, Run
from .weights import Weights, jittered

_ROUNDINGS = 16  # in float32. Sums in 16 bits are mostly made in 32, and rounded once.
_ROUNDINGS_16_BITS = 2
_SHARP = 0.05  # agreement counts when it is within this share of the spread between rows
_SENTINEL = 1e4  # a value this many times the usual is a ban, such as -1e9, and sets no scale


@dataclasses.dataclass(frozen=True)
class Change:
    """What happened to one tensor."""

    difference: float  # NaN for NaN, and infinite where steps have gone missing
    beyond_rounding: bool
    sharp: bool  # a change would have shown
    constant: bool = False
    nan_alone: bool = False
    follows: tuple[int | None, ...] = ()  # for each axis after the rows: its track, if any
    in_step: bool = False  # those axes have one step for each step of the input
    example: int = 0  # the first that is beyond rounding


def changes(
    plan: Plan, run: Run, weights: Weights, epsilon: float, run_alone: Run | None = None
) -> list[Change | None]:
    """A Change for each tensor that `run` gives, or None if its first axis isn't the rows."""
    alone = [(run_alone or run)(weights, batch.inputs) for batch in plan.alone]
    tried = [run(weights, batch.inputs) for batch in plan.tried]
    batches = [plan.together] if plan.together else plan.alone
    reference = [run(weights, plan.together.inputs)] if plan.together else alone
    rounding = epsilon * (_ROUNDINGS if epsilon == FLOAT32 else _ROUNDINGS_16_BITS)

    @functools.cache
    def shaken(seed: int) -> list[list[np.ndarray]]:
        random = np.random.default_rng(seed)
        moved = [jittered(value, rounding, random) for value in weights]
        return [run(moved, _shake(plan, batch.inputs, rounding, random)) for batch in batches]

    def change(k: int) -> Change | None:
        pairs = list(zip([*plan.alone, *plan.tried], [x[k] for x in alone + tried], strict=True))
        if any(x.shape[:1] != (_rows(batch),) for batch, x in pairs):
            return None
        if len({x.ndim for _, x in pairs}) > 1:
            return Change(np.inf, True, True)
        cutter = _cutter(plan, pairs)
        want = cutter.real(batches, [x[k] for x in reference])
        got = [cutter.real([b], [x[k]]) for b, x in zip(plan.tried, tried, strict=True)]
        about: dict[str, Any] = {"follows": cutter.follows, "in_step": cutter.in_step}
        if want is None or any(g is None for g in got):
            return Change(np.inf, True, True, **about)
        # NaN among the padding counts too: even a weight of 0 keeps it.
        if np.isnan(want).any() or any(np.isnan(_numbers(x[k])).any() for x in tried):
            return Change(np.nan, True, True, nan_alone=bool(np.isnan(want).any()), **about)
        gap = np.max([_distance(g, want) for g in got], axis=0)
        kind, largest = alone[0][k].dtype.kind, float(gap.max(initial=0))
        exact = kind in "iubOSU"
        size, spread = _scales(want)
        allowed = 0.0 if exact else rounding * (size + 8 * spread)
        if (gap > allowed).any():
            moved = [cutter.real(batches, [x[k] for x in shaken(seed)]) for seed in (1, 2)]
            noise = np.max([_distance(m, want) for m in moved if m is not None] or [0 * gap], 0)
            allowed = allowed + 4 * _by_channel(np.nan_to_num(noise, posinf=0), want)
        grain = (0 if exact else 2.0**-52 if alone[0][k].itemsize == 8 else epsilon) * size
        close = (gap <= _SHARP * spread + 2 * grain).all()
        sharp = close and ((grain < _SHARP * spread).all(0) & (spread > 0)).any()
        constant = not largest and not np.any(spread)
        largest = np.inf if largest and kind in "OSU" else largest
        beyond = (gap > allowed).any(1)
        about["example"] = cutter.owner(int(beyond.argmax()), gap.shape[1]) if beyond.any() else 0
        return Change(largest, bool(beyond.any()), bool(sharp), constant, **about)

    return [change(k) for k in range(len(alone[0]))]


@dataclasses.dataclass(frozen=True)
class _Cutter:
    """Takes the real part of each example out of one tensor."""

    plan: Plan
    follows: tuple[int | None, ...]
    in_step: bool
    shapes: list[list[int]]  # of each example's real part

    def real(self, batches: list[Batch], values: list[np.ndarray]) -> Any:
        """As (steps of all examples, channels). None if steps have gone missing."""
        parts, tracks = {}, self.plan.sample.tracks
        for batch, value in zip(batches, values, strict=True):
            for example, (row, start) in batch.spots.items():
                place, shape = [], self.shapes[example]
                for track, n, size in zip(self.follows, shape, value.shape[1:], strict=True):
                    at = 0 if track is None else size - n if tracks[track].side == "left" else start
                    if at < 0 or at + n > size:
                        return None
                    place.append(slice(at, at + n))
                channels = shape[-1] if self.follows[-1:] == (None,) else 1
                parts[example] = _numbers(value[row, ...][tuple(place) or ...]).reshape(
                    -1, max(channels, 1)
                )
        return np.concatenate([parts[example] for example in sorted(parts)])

    def owner(self, step: int, channels: int) -> int:
        """The example that this step of `real` is from."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        return int(np.searchsorted(ends, step * channels, "right"))


def _cutter(plan: Plan, pairs: list[tuple[Batch, np.ndarray]]) -> _Cutter:
    tracks = plan.sample.tracks
    widths = np.array([batch.widths for batch, _ in pairs]).T
    sizes = np.array([value.shape[1:] for _, value in pairs]).T
    follows: list[int | None] = []
    for axis, size in enumerate(sizes):
        if np.ptp(size):  # after a stride, the size is still nearly a line in its track's width
            misfits = [_misfit(width, size) for width in widths]
            follows.append(int(np.argmin(misfits)))
        else:  # packed rows of one fixed length give nothing to go by but the size
            steps = axis == 0 or pairs[0][1].dtype == bool
            follows.append(0 if plan.sample.packed and steps and all(size == widths[0]) else None)
    shapes = [
        [
            size if t is None else math.ceil(size * tracks[t].lengths[e] / batch.widths[t])
            for t, size in zip(follows, value.shape[1:], strict=True)
        ]
        for e, (batch, value) in zip(plan.sample.examples, pairs, strict=False)
    ]
    in_step = all(t is None or all(s == widths[t]) for t, s in zip(follows, sizes, strict=True))
    return _Cutter(plan, tuple(follows), in_step, shapes)


def _misfit(width: np.ndarray, size: np.ndarray) -> float:
    if (width == size).all():
        return -1.0
    line = np.stack([width, np.ones_like(width)], 1).astype(float)
    return float(np.abs(line @ np.linalg.lstsq(line, size, rcond=None)[0] - size).sum())


def _rows(batch: Batch) -> int:
    return 1 + max(row for row, _ in batch.spots.values())


def _numbers(value: np.ndarray) -> np.ndarray:
    if value.dtype.kind in "OSU":
        return np.array([hash(x) % 2**50 for x in value.flat], float).reshape(value.shape)
    return value.real + math.pi * value.imag if value.dtype.kind == "c" else value.astype(float)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Equal infinities are no distance apart."""
    return np.abs(np.subtract(a, b, out=np.zeros(a.shape), where=a != b))


def _ordinary(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    usual = np.quantile(sizes, 0.1, method="lower") if sizes.size else 1
    return np.abs(values) <= _SENTINEL * max(usual, 1)


def _scales(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The size of each value, and the spread of each channel. Neither is under the median."""
    ordinary = _ordinary(values)
    if not ordinary.any():
        return np.zeros(values.shape), np.zeros(values.shape[1])
    high = values.max(0, where=ordinary, initial=-np.inf)
    spread = (high - values.min(0, where=ordinary, initial=np.inf)).clip(0)
    size = np.nan_to_num(np.abs(values), posinf=0)
    return np.maximum(size, np.median(size[ordinary])), np.maximum(spread, np.median(spread))


def _by_channel(noise: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One value can sit still by luck, so give it its channel's noise."""
    most = noise.max(0, where=_ordinary(values), initial=0)
    return np.maximum(noise, np.maximum(most, np.median(most)))


def _shake(plan: Plan, inputs: Any, size: float, random: Any) -> Any:
    """Jitter float inputs. Whole numbers may be ids, and pad values must stay as they are."""
    pads = [np.ravel(padding.value) for padding in plan.sample.paddings.values()]

    def shake(value: np.ndarray) -> np.ndarray:
        if value.dtype.kind != "f":
            return value
        padding = np.isin(value, [x for pad in pads if pad.dtype == value.dtype for x in pad])
        return np.where(padding | (value == value.round()), value, jittered(value, size, random))

    return tf.nest.map_structure(shake, inputs)
