"""`ignore_padding` for both sides, with one self-check, which is most of the call's time."""

from unittest import mock

from recipes import ignore_padding
from recipes._models import ignore


def fixed_by_side(model, **options):
    """The check for the left side does all that the one for the right does, and more.

    So the model for the right side takes its decisions, as a loaded model takes the saved ones.
    """
    left = ignore_padding(model, side="left", **options)
    decisions = left.get_layer("ignore_padding").execution.planner.decisions
    with mock.patch.object(ignore, "decided", return_value=(decisions, None)):
        return {"right": ignore_padding(model, side="right", **options), "left": left}
