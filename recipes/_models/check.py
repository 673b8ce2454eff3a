"""`check_padding`: does padding change this model's answers?"""

import dataclasses
import textwrap
import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from .._core.options import documented
from .._core.types import Data, PadValue, PerAxis, PerField, Side
from .._sources.lazy import Lazy
from .backend import true_float32
from .checking.cures import cures
from .checking.report import report
from .checking.subject import takes_training
from .checking.verdict import find
from .inputs import Inputs, Model, open_inputs, read
from .sample import Sample, sample_of

_MOST_ROWS = 32


@dataclasses.dataclass(frozen=True, repr=False)
class PaddingCheck:
    """The verdict of `check_padding`. It is true when `ok` is.

    Attributes:
        ok: Whether the model passed. It is `False` too where the check can't tell.
        difference: The largest change in a real answer.
        layer: The name of the layer at fault, where that can be told. Otherwise `None`.
        message: What went wrong, and what to do. It starts with `OK`, `FAILED` or `CAN'T TELL`.
    """

    ok: bool
    difference: float
    layer: str | None
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = self.message.splitlines()
        return "\n".join(x if x.startswith(" ") else textwrap.fill(x, 96) for x in lines)


@documented
def check_padding(
    model: Model,
    rows: Data | Lazy,
    *,
    pad_value: PerField[PadValue] = None,
    side: PerField[PerAxis[Side]] = "right",
    multiple_of: PerField[PerAxis[int]] = 1,
    with_mask: PerField[bool] = False,
    step_weights: bool = False,
    packed: bool = False,
    training: bool = False,
) -> PaddingCheck:
    """Run each row alone, then padded by several amounts, and compare the real answers.

    Pass the padding options that you train with. The check fails if:

    - An answer changes by more than rounding would change it, or is NaN.
    - It would change with other weights, as training might find. So an untrained model can't pass
      by luck. A model in 16 bits is also run in 32, where rounding hides less.
    - A real step equals the pad value, and the model masks it.
    - A per-step output has lost a mask that the model made, so that the loss would count padding.

    Where it can't tell, as of a model that is random or gives every row one answer, it says so and
    doesn't pass. For Sequential and Functional models it names the first layer at fault. In the
    code that it suggests, `layer` is that layer, `x` its input, and `inputs` the model's. A cure
    for the whole model, such as `ignore_padding`, is offered only if the check passes with it.

    The verdict rests on these rows, and on short ones made from them, so include any odd ones.

    Args:
        model: A Keras model or any callable. No weight is altered. Layers that aren't built yet
            get built, as by any first call.
        rows: A few inputs of different lengths, without targets. Of more than 32, it takes 32
            spread from the shortest to the longest.
        multiple_of: Round every width up to a multiple of this, a lone row's too, for a model that
            needs it.
        step_weights: Say that you train with step weights, so that a lost mask does no harm.
        packed: The model takes the dict of `packed_batches`. Pack `rows`, and check that no
            example's answers depend on what shares its row.
        training: Also run with `training=True` and dropout off, and check that padding stays out
            of batch statistics. A function must take a `training` argument.

    Example:
        >>> check_padding(lambda x: keras.ops.sum(x, 1), [[1.0, 2.0], [3.0]])
        OK: padding doesn't change this model's answers.
        >>> check_padding(lambda x: keras.ops.mean(x, 1), [[1.0, 2.0], [3.0]]).ok
        False
    """
    if training and not isinstance(model, keras.Layer) and not takes_training(model):
        raise TypeError("training=True needs a Keras model, or a function that takes `training`.")
    if packed and (side, with_mask, multiple_of) != ("right", False, 1):
        raise ValueError("Packed rows have no side, with_mask or multiple_of. Leave those out.")
    if isinstance(model, keras.Sequential) and not model.built:
        # Its first call would record one width, so build a twin that shares its layers.
        model = keras.Sequential(model.layers, name=model.name)
    options = dict(pad_value=pad_value, side=side, multiple_of=multiple_of, with_mask=with_mask)
    source = read(rows)
    sample = _sample(open_inputs(model, source, options, packed), packed)

    def passes(other: Any, **changed: Any) -> bool:
        try:
            again = _sample(open_inputs(other, source, options | changed), False)
            return find(other, again, training, step_weights).kind == "ok"
        except Exception:
            return False

    with warnings.catch_warnings(), true_float32(), np.errstate(all="ignore"):
        # The verdict covers a lost mask, and a one-step row makes attention warn needlessly.
        warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask")
        warnings.filterwarnings("ignore", "You are using a softmax over axis")
        finding = find(model, sample, training, step_weights)
        layer, message = report(finding, cures(model, sample, options, passes), training)
    return PaddingCheck(finding.kind == "ok", float(finding.difference), layer, message)


def _sample(inputs: Inputs, packed: bool) -> Sample:
    order = np.argsort(sum(track.lengths for track in inputs.tracks), kind="stable")
    spread = np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS)).round().astype(int)
    sample = sample_of(inputs, np.sort(order[spread]).tolist(), packed)
    if not packed:
        return sample
    layout = sample.layout
    if isinstance(layout.structure, Mapping) and "segment_ids" in layout.structure:
        raise ValueError(
            "Give check_padding the examples, not a packed batch: it packs them itself."
        )
    if (
        len(sample.tracks) > 1
        or len(layout.variable) < len(layout.fields)
        or not sample.tracks[0].lengths.all()
    ):
        raise ValueError(
            "packed=True needs rows that packed_batches can pack: none is empty, and every field "
            "has one value for each step."
        )
    return sample
