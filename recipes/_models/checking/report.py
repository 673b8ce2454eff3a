"""Put a finding into words."""

from collections.abc import Iterable

import numpy as np

from .advice import advice
from .blame import blame
from .cures import Cure
from .verdict import Finding

_UNSURE = {
    "blind": (
        "These rows get nearly the same answer as each other, so a change could hide in the "
        "rounding. Check rows that differ more, or the model without its last activation."
    ),
    "no room": (
        "The model has no room to pad these rows, or to pack two of them together, so there is "
        "nothing to compare. Check some shorter rows too."
    ),
    "pooled": (
        "A packed row holds several examples, and an output doesn't have one answer for each step, "
        "so it isn't known which are whose. Check the model up to its last per-step layer."
    ),
}
_NAN = (
    "The model gives NaN. If a row is empty, an average divides by zero real steps: filter out "
    "empty rows, or divide by at least 1. Otherwise look for NaN in the rows or the pad value."
)
_NO_PADDING = Cure('Batch with no padding at all: recipes.batches(..., buckets="shape").')
_STEP_WEIGHTS = (
    "Train on recipes.batches(..., step_weights=True). Then tell check_padding so, with "
    "step_weights=True."
)


def report(finding: Finding, cures: Iterable[Cure], training: bool) -> tuple[str | None, str]:
    """The layer at fault, and the message. `cures` are costly, and are read only if needed."""
    kind, sample = finding.kind, finding.plan.sample
    cause = "packing" if sample.packed else "padding"
    if kind == "ok":
        also = ", in training either" if training else ""
        return None, f"OK: {cause} doesn't change this model's answers{also}."
    if kind in _UNSURE:
        return None, f"CAN'T TELL: {_UNSURE[kind]}"
    if finding.skipped:
        example, step, layer = finding.skipped
        return layer.name, (
            f"FAILED: Step {step} of row {sample.numbers[example]} is real, but it equals the pad "
            f"value, so it is masked at '{layer.name}' ({type(layer).__name__}) and skipped.\n"
            "Pad with a value that no real step has, and mask that. Or take the mask from the "
            "lengths, with with_mask=True."
        )
    found = blame(finding)
    name = found.culprit.operation.name if found else None
    at = f" at {found.culprit.title}" if found else ""
    if kind == "random":
        return name, (
            f"CAN'T TELL: The model is random{at}: the same batch gets different answers each "
            "time. Check it without that, as by leaving training=True out of a dropout's call."
        )
    if kind == "lost":
        return name, (
            f"FAILED: The real answers are right, but the mask is lost{at}, so the loss and "
            f"metrics of a per-step output will count padding.\n{_STEP_WEIGHTS}"
        )
    nan = np.isnan(finding.difference)
    size = (
        f"by up to {finding.difference:.2g}"
        if np.isfinite(finding.difference)
        else "or breaks them"
    )
    when = " in training" if finding.subject.training else ""
    lines = [_NAN if nan else f"{cause.capitalize()} changes this model's answers{when}, {size}."]
    if sample.is_made_up(finding.example):
        steps = max(track.lengths[finding.example] for track in sample.tracks)
        lines[0] += (
            f" These rows don't show it, but one of length {steps} does, made from row "
            f"{sample.numbers[finding.example]}."
        )
    if finding.weights is not finding.subject.weights:
        lines[0] += " Its present weights hide this, but training will expose it."
    if found:
        lines.append(f"It starts{at}.")
    elif finding.error:
        lines.append(f"On a padded batch it raises {finding.error!r:.300}")
    if nan:
        return name, "FAILED: " + "\n".join(lines)
    ways = [] if sample.packed else list(cures)
    if found:
        by_hand = advice(found, sample)
        lines[-1] += f" {by_hand.why}"
        # A Sequential model has no place for code between its layers.
        if by_hand.code and not found.step.in_sequential:
            ways.insert(0, Cure(by_hand.how, "\n".join(by_hand.code)))
    for number, way in enumerate(ways or ([] if sample.packed else [_NO_PADDING])):
        lines.append(f"Or {way.how[0].lower()}{way.how[1:]}" if number else way.how)
        lines += [f"    {line}" for line in way.code.splitlines()]
    return name, "FAILED: " + "\n".join(lines)
