"""The lines that `audit` offers, in order of gain. They call the data `X` and `y`."""

from typing import Any

from .._models.checking.offers import keywords
from .._models.describing import learns_statistics, too_short
from .._models.ignore import first_layer
from .._pipelines.batches import batches
from .fix import Fix
from .result import ALONE, AS_PADDED, Advice
from .running import Alone
from .sample import Sample

_WORTH_A_CHANGE = 1 / 3  # of the timesteps
_CLEARLY_HIGHER = 1.02
_NOTHING = Advice("Change nothing: each example already gets the output that it gets alone.")


def advice_for(
    model: Any, fix: Fix, sample: Sample, alone: Alone, scores: dict[str, Any], hurts: bool
) -> list[Advice]:
    if fix.model is None:
        return _without_a_fix(fix) if hurts else [_NOTHING]
    has_timesteps = any(alone.spans)
    # Where padded timesteps may be scored, the two losses don't show what the model has learned.
    advice = _to_fix(fix, {} if has_timesteps else scores) if hurts else []
    if hurts or first_layer(model):
        advice += _for_short_rows(fix, sample)
    advice = advice or [_NOTHING]
    if fix.rows and not has_timesteps:
        advice += _to_speed_up(model, fix, sample, needs_line=not (hurts or first_layer(model)))
    return advice


def _to_fix(fix: Fix, scores: dict[str, Any]) -> list[Advice]:
    if AS_PADDED not in scores:
        when = "If the model was trained without that line, train it again with it."
    elif scores[ALONE]["loss"] > scores[AS_PADDED]["loss"] * _CLEARLY_HIGHER:
        when = "Then train again: these weights have learned to expect the padding."
    else:
        when = "The loss is no worse with that line. Training again with it may gain more."
    return [Advice("To fix it, add this line after you make the model:", (fix.line,)), Advice(when)]


def _for_short_rows(fix: Fix, sample: Sample) -> list[Advice]:
    if not (count := too_short(fix.model, sample.lengths).sum()):
        return []
    text = (
        f"Without their padding, {count:,} of these rows are too short for a convolution or a "
        'pooling layer, so the model sees nothing of them. Give those layers padding="same".'
    )
    return [Advice(text)]


def _without_a_fix(fix: Fix) -> list[Advice]:
    if fix.rows is None:
        return [Advice(fix.refusal)]
    line = f"predictions = recipes.predict(model, {fix.rows}{keywords(fix.options)})"
    return [Advice(fix.refusal), Advice("Until then, this predicts with no padding:", (line,))]


def _to_speed_up(model: Any, fix: Fix, sample: Sample, needs_line: bool) -> list[Advice]:
    (padded,) = sample.padded.values()
    # Batches of similar lengths would give each length its own batch statistics.
    options: dict[str, Any] = {
        "shapes": 8,
        "buckets": 1 if learns_statistics(model) else None,
        "shuffle": True,
    }
    options = {name: x for name, x in (options | fix.padding).items() if x is not None}
    timesteps = sum(x.shape[0] * x.shape[1] for x in batches(sample.rows, 32, seed=0, **options))
    if (saved := 1 - timesteps / (len(sample) * padded.width)) < _WORTH_A_CHANGE:
        return []
    code = (
        *[fix.line] * needs_line,
        f"dataset = recipes.batches(({fix.rows}, y), 32{keywords(options)})",
        "model.fit(dataset, shuffle=False)  # give it validation_data, not validation_split",
    )
    return [Advice(f"Optional, for speed: this trains on {saved:.0%} fewer timesteps.", code)]
