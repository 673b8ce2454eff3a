"""Which batches to compare."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from ..._plan.sizes import round_up
from ..sample import Batch, Sample

# Beyond the longest row. Small ones cover the phases of a stride, and a big one magnifies a leak.
_EXTRA_STEPS = (0, 1, 2, 15, 48)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Each example must get the same answer in every tried batch as in the reference."""

    sample: Sample
    alone: list[Batch]  # one for each example
    tried: list[Batch]  # the widest is last
    together: Batch | None = None  # the reference in training, where rows do affect each other

    @property
    def tells(self) -> bool:
        """Is any example treated otherwise than in its reference?"""
        if self.sample.packed:
            return any(start for batch in self.tried for _, start in batch.spots.values())
        reference = [self.together] if self.together else self.alone
        return any(a.widths != b.widths for a in reference for b in self.tried)

    @property
    def narrow(self) -> Batch:
        """A batch for what runs eagerly, step by step: padded, but no wider than it takes."""
        count, least = len(self.alone), min(batch.widths for batch in self.alone)
        telling = (b for b in self.tried if b.widths != least and count not in b.widths)
        return next(telling, self.tried[-1])

    def in_training(self) -> "Plan":
        examples = self.sample.examples
        widths = np.max([batch.widths for batch in self.alone], axis=0).tolist()
        return dataclasses.replace(self, together=self.sample.padded(examples, widths))


def with_short_rows(sample: Sample, answers: Callable[[Batch], bool]) -> Sample:
    """Among many steps the padding seldom wins a maximum, so make rows of one step and a few.

    Where the model has no answer for one step, a row of its copies does as well.
    """
    lengths = np.max([track.lengths for track in sample.tracks], axis=0)
    example = int(np.argmin(np.where(lengths, lengths, np.inf)))
    if any(field.dtype.is_integer and not field.depth for field in sample.layout.fields):
        return sample  # that field could be a length or a position, which would be out of date
    even = [
        track.fixed or (len(lengths) > 1 and not np.ptp(track.lengths)) for track in sample.tracks
    ]
    own = list(zip(sample.tracks, sample.least_widths([example]), even, strict=True))

    def with_row(sample: Sample, most: int, flat: bool = False) -> Sample:
        widths = [n if keep else min(n, round_up(most, t.multiple_of)) for t, n, keep in own]
        more = sample.stretched(example, widths, flat=flat)
        return more if answers(more.alone(len(sample.values))) else sample

    if lengths[example] <= 1:
        return sample
    one = with_row(sample, 1)
    tries = (with_row(one, most) for most in (2, 4, 8, 16) if most < lengths[example])
    few = next((more for more in tries if more is not one), one)
    return with_row(few, int(lengths[example]), flat=True) if one is sample else few


def padded_plan(sample: Sample, takes: Callable[[Batch], bool]) -> Plan:
    """`takes` says whether the model has room for a batch: a table of positions may run out."""
    for example in sample.examples:
        # With multiple_of, a row is padded even alone. Add one that isn't, or `[:, -1]` passes.
        widths = sample.least_widths([example])
        if any(0 < t.lengths[example] < w for t, w in zip(sample.tracks, widths, strict=True)):
            sample = sample.stretched(example, widths)
    alone = [sample.alone(e) for e in sample.examples]
    tried = (sample.padded(sample.examples, widths) for widths in dict.fromkeys(_widths(sample)))
    return Plan(sample, alone, list(filter(takes, tried)))


def _widths(sample: Sample) -> Iterator[tuple[int, ...]]:
    """All different once widened, so that the size of an axis tells which track it follows."""
    narrowest = sample.least_widths(sample.examples)
    # An axis that these rows don't vary may be one that the model can't, so also try without it.
    uneven = [bool(np.ptp(track.lengths)) for track in sample.tracks]
    choices = [uneven] * (any(uneven) and not all(uneven)) + [[True] * len(uneven)]
    for grows, extra in itertools.product(choices, _EXTRA_STEPS):
        widths: list[int] = []
        for t, (track, least) in enumerate(zip(sample.tracks, narrowest, strict=True)):
            more = extra if grows[t] and not track.fixed else 0
            width = round_up(least + more, track.multiple_of)
            while more and width in widths:
                width += track.multiple_of
            widths.append(width)
        yield tuple(widths)


def packed_plan(sample: Sample, takes: Callable[[Batch], bool]) -> Plan:
    """Two examples to a row, then three in the other order with padding after them."""
    lengths, fixed = sample.tracks[0].lengths, sample.tracks[0].fixed
    alone = [sample.alone(e) for e in sample.examples]
    order, tried = np.argsort(lengths, kind="stable").tolist(), []
    for examples, most, extra in ((order, 2, 0), (order[::-1], 2, 0), (order[::-1], 3, 3)):
        rows: list[list[int]] = [[]]
        for e in examples:
            if len(rows[-1]) == most or (fixed and lengths[[*rows[-1], e]].sum() > fixed):
                rows.append([])
            rows[-1].append(e)
        tried.append(
            sample.batch(rows, [fixed or int(max(lengths[r].sum() for r in rows)) + extra])
        )
    return Plan(sample, alone, sorted(filter(takes, tried), key=lambda batch: batch.widths))
