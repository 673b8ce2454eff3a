"""Decide whether padding changes a model's answers. What to do about it is decided elsewhere."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from ..backend import for_model
from ..graph import in_float32, layers_of, makes_a_mask, overridden
from ..sample import Batch, Sample
from . import masks
from .comparing import Change, changes
from .plans import Plan, packed_plan, padded_plan, with_short_rows
from .subject import FLOAT32, Run, Subject, call, subject_of, without_noise
from .weights import Weights, stand_ins

Kind = Literal[
    "ok", "changed", "crashed", "random", "skipped", "lost", "blind", "no room", "pooled"
]


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: Kind
    difference: float
    subject: Subject
    plan: Plan
    weights: Weights  # the subject's own, or the stand-ins that showed it
    output: int = 0  # among the subject's answers
    example: int = 0  # the first that showed it
    skipped: tuple[int, int, Any] | None = None
    error: Exception | None = None
    promoted: bool = False  # found with the model's 16-bit layers in float32

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        """The model, as it was when this was found."""
        model = self.subject.model
        quiet = without_noise(model) if self.subject.training else []
        with overridden(quiet + (in_float32(layers_of(model)) if self.promoted else [])):
            yield


def find(model: Any, sample: Sample, training: bool, step_weights: bool) -> Finding:
    subject = _subject(model, sample)

    ranks = [x.ndim for x in subject.eager(subject.weights, sample.alone(0).inputs)]

    def runs(run: Run, inputs: Any, least: int = 0) -> bool:
        with contextlib.suppress(Exception):  # past the end of a table, JAX gives NaN instead
            found = run(subject.weights, inputs)
            sound = all((x == x).all() and x.size >= least for x in found)
            return sound and [x.ndim for x in found] == ranks
        return False

    def takes(batch: Batch) -> bool:
        """If it fails at this width with no padding too, then padding is not the cause."""
        needed = not sample.packed and batch.widths == sample.least_widths(sample.examples)
        if needed or runs(subject.traced, batch.inputs):
            return True
        inputs = sample.filling(batch.widths)
        if sample.packed:  # each example counts its positions from 0
            inputs["positions"][:] = 0
        return runs(subject.eager, inputs)

    if sample.packed:
        plan = packed_plan(sample, takes)
    else:
        more = with_short_rows(sample, lambda batch: runs(subject.eager, batch.inputs, least=1))
        plan = padded_plan(more, takes)
    if not plan.tells:
        _require_alone(subject, plan)
        return Finding("no room", 0.0, subject, plan, subject.weights)
    finding = _in_each_precision(subject, plan)
    if finding.kind in ("ok", "blind"):
        if skipped := masks.skipped_step(subject, plan.alone[: len(sample.values)]):
            return dataclasses.replace(finding, kind="skipped", skipped=skipped)
        if not step_weights and not sample.packed and (k := _lost_mask(subject, plan)) is not None:
            return Finding("lost", 0.0, subject, plan, subject.weights, k)
    if finding.kind != "ok" or not training:
        return finding
    with overridden(without_noise(model)):
        plan = plan.in_training()
        subject = subject_of(model, sample, plan.alone[0].inputs, training=True)
        if not plan.tells:
            return Finding("no room", 0.0, subject, plan, subject.weights)
        trained = _in_each_precision(subject, plan)
    return finding if trained.kind in ("ok", "blind") else trained


def _subject(model: Any, sample: Sample) -> Subject:
    batch = sample.alone(0)
    try:
        with keras.StatelessScope():  # the first call builds any layer that isn't built
            if not all(layer.built for layer in layers_of(model)):
                call(model, for_model(batch.inputs), False)
        return subject_of(model, sample, batch.inputs)
    except Exception as error:
        raise _cannot_run_alone(model, sample, 0) from error


def _require_alone(subject: Subject, plan: Plan) -> None:
    for example, batch in enumerate(plan.alone):
        try:
            subject.eager(subject.weights, batch.inputs)
        except Exception as error:
            raise _cannot_run_alone(subject.model, plan.sample, example) from error


def _cannot_run_alone(model: Any, sample: Sample, example: int) -> ValueError:
    def runs(widths: list[int]) -> bool:
        with contextlib.suppress(Exception), keras.StatelessScope():
            return bool(call(model, for_model(sample.padded([example], widths).inputs), False))
        return False

    cure = "Give check_padding only the model's inputs, without targets."
    least = sample.least_widths([example])
    if any(t.declared not in (None, w) for t, w in zip(sample.tracks, least, strict=True)):
        cure = "Its input has a fixed length. Give it a free time axis, as in keras.Input((None,))."
    elif runs([w + -w % 64 for w in least]):
        cure = (
            "It does run once padded. If the model needs more steps, check longer rows. If it "
            "needs a multiple of some number, say so with multiple_of."
        )
    return ValueError(
        f"The model can't run row {sample.numbers[example]} alone, without padding. {cure} The "
        "error above has the cause."
    )


def _in_each_precision(subject: Subject, plan: Plan) -> Finding:
    """Rounding in 16 bits is as big as many faults, so look again in 32."""
    if coarse := in_float32(layers_of(subject.model)):
        finding = _under_each_weights(subject, plan, others=False)
        if finding.kind not in ("ok", "blind"):
            return finding
        with overridden(coarse):
            try:
                fine = subject_of(
                    subject.model, plan.sample, plan.alone[0].inputs, subject.training
                )
            except Exception:  # it has casts of its own
                fine = subject
            if fine.epsilon == FLOAT32:
                return dataclasses.replace(_under_each_weights(fine, plan), promoted=True)
    return _under_each_weights(subject, plan)


def _under_each_weights(subject: Subject, plan: Plan, others: bool = True) -> Finding:
    def finding(kind: Kind, difference: float, weights: Weights, k: int = 0, e: int = 0) -> Finding:
        return Finding(kind, difference, subject, plan, weights, output=k, example=e)

    try:
        own = changes(plan, subject.traced, subject.weights, subject.epsilon, subject.eager)
    except Exception as error:
        _require_alone(subject, plan)
        return Finding("crashed", np.inf, subject, plan, subject.weights, error=error)
    if any(change is None for change in own[: subject.outputs]):
        raise ValueError(
            "An output doesn't have one entry for each row. Every output needs the rows on its "
            "first axis, so check a model that returns its answers, not a mean."
        )
    outputs: list[Any] = own[: subject.outputs]
    if plan.sample.packed and any(set(c.follows) <= {None} or not c.in_step for c in outputs):
        return finding("pooled", 0.0, subject.weights)
    trials = [own]
    weights, rest = subject.weights, stand_ins(subject.variables, subject.weights)
    while True:
        for k, change in enumerate(trials[-1]):
            if change and change.beyond_rounding:
                kind: Kind = "random" if _is_random(subject, plan, weights) else "changed"
                return finding(kind, change.difference, weights, k, change.example)
        if not others or (weights := next(rest, [])) == []:
            break
        trial = changes(plan, subject.traced, weights, subject.epsilon)
        if not any(change and change.nan_alone for change in trial):  # else they don't suit it
            trials.append(trial)
    largest = max(change.difference for change in outputs)
    if len(plan.alone) == 1 and _is_random(subject, plan, subject.weights):
        return finding("random", largest, subject.weights)
    blind = others and not subject.training and _is_blind(subject, plan, trials)
    return finding("blind" if blind else "ok", largest, subject.weights)


def _is_random(subject: Subject, plan: Plan, weights: Weights) -> bool:
    # Both calls are in one scope, so that the seeds move on between them.
    run = subject.runner(lambda x: [call(subject.model, x, subject.training) for _ in range(2)])
    first, second = run(weights, plan.narrow.inputs)
    return any(map(differ, first, second))


def differ(a: np.ndarray, b: np.ndarray) -> bool:
    """By more than a GPU's sums do from one run to the next."""
    if a.shape != b.shape or a.dtype.kind in "OSU":
        return not np.array_equal(a, b)
    return not np.allclose(a.astype(complex), b.astype(complex), 1e-5, 1e-7, equal_nan=True)


def _is_blind(subject: Subject, plan: Plan, trials: list[list[Change | None]]) -> bool:
    """Agreement proves nothing if different rows get the same answer too."""
    inputs = [tf.nest.flatten(batch.inputs) for batch in plan.alone]
    if all(all(map(np.array_equal, inputs[0], other)) for other in inputs):
        return plan.sample.packed
    if _sees(subject, trials):
        return False
    with contextlib.suppress(Exception):  # these rows may agree by chance, so make up some others
        others = plan.sample
        for example in plan.sample.examples[:4]:
            widths = plan.sample.least_widths([example - 1])
            others = others.stretched(example, widths, start=1)
        tried = [others.padded(others.examples, plan.tried[-1].widths)]
        wider = Plan(others, [others.alone(e) for e in others.examples], tried)
        if _sees(subject, [changes(wider, subject.traced, subject.weights, subject.epsilon)]):
            return False
    if subject.graph is None:
        return True
    run = subject.runner(subject.step_values, traced=True)
    weights = [subject.weights, *stand_ins(subject.variables, subject.weights)][:3]
    steps = (step for w in weights for step in changes(plan, run, w, subject.epsilon))
    return subject.epsilon > FLOAT32 or any(step and step.beyond_rounding for step in steps)


def _sees(subject: Subject, trials: list[list[Change | None]]) -> bool:
    answers = [[c for c in each if c] for each in zip(*trials, strict=True)]
    sharp = [any(c.sharp for c in each) for each in answers]
    constant = [all(c.constant for c in each) for each in answers]
    # An output may come twice: as it is, and from before what could hide a change.
    n = subject.outputs
    return any(sharp) and all(any(sharp[k::n]) or constant[k] for k in range(n))


def _lost_mask(subject: Subject, plan: Plan) -> int | None:
    """A per-step output that has lost the model's mask, if there is one."""
    batch, shortest = plan.narrow, min(plan.alone, key=lambda b: sum(b.widths))
    if subject.graph is None and not any(map(makes_a_mask, layers_of(subject.model))):
        return None
    if not isinstance(subject.model, keras.Layer):  # a function has no loss that reads its mask
        return None
    alone, padded = (subject.traced(subject.weights, b.inputs) for b in (shortest, plan.tried[-1]))
    per_step = [k for k in range(subject.outputs) if alone[k].shape[1:2] != padded[k].shape[1:2]]
    unmasked = masks.unmasked_outputs(subject, batch, per_step) if per_step else []
    if unmasked and subject.graph:
        steps, outputs = subject.steps(subject.weights, batch.inputs)
        unmasked = [k for k in unmasked if masks.mask_loser(steps, outputs[k])]
    return next(iter(unmasked), None)
