"""What batching says of dropped examples, and of too many shapes."""

import numpy as np

from .._core import runtime
from .._plan.plan import Plan
from .._plan.planning import Axes

DROP_WARNING = 0.05
_MANY_SHAPES = 32


def refuse_lost_examples(plan: Plan) -> None:
    if len(plan) and len(lost := plan.never_drawn):
        raise ValueError(
            f"drop_remainder would leave {len(lost)} examples out of every epoch, such as row "
            f"{lost[0]}, since their buckets get no whole batch. Leave out drop_remainder, or "
            "use fewer buckets or smaller batches."
        )


def warn_of_drops(dropped: int, count: int) -> None:
    if dropped > DROP_WARNING * count:
        runtime.warn(
            f"drop_remainder leaves out {dropped} of {count} examples ({dropped / count:.0%}) each "
            "epoch, since every bucket drops its own remainder. Use fewer buckets or smaller "
            "batches, or keep the remainders."
        )


def warn_of_many_shapes(plan: Plan, axes: Axes, extents: np.ndarray, shuffle: bool) -> None:
    if len(plan) > _MANY_SHAPES and runtime.compiles_by_default():
        count = plan.count_shapes(axes.padded(extents), shuffle)
        if count > _MANY_SHAPES:
            runtime.warn(
                f"These batches come in about {count} shapes. On a GPU or on JAX, Keras compiles "
                "the model again for each, which can take longer than the training. Give "
                "shapes=8 in place of buckets, or compile with jit_compile=False."
            )
