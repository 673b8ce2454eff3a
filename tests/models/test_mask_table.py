"""docs/mask_table.md says what this version of Keras does. CI runs it on both that it names."""

import re

import keras
import pytest
from keras import layers, ops

from tools import mask_table
from tools.mask_table import Entry, lines, probe

pytestmark = pytest.mark.more
PAGE = mask_table.PAGE.read_text("utf-8")
ROWS = dict(re.findall(r"(?m)^\| `(.*)` \| (.*) \|$", PAGE))
NEW, OLD = re.search(r"on Keras ([\d.]+)\. Where Keras ([\d.]+)", PAGE).groups()
CALLS = [call for calls in mask_table.CALLS.values() for call in lines(calls)]


def documented(call):
    assert keras.__version__ in (NEW, OLD), "Keras's pin has changed: run make mask-table."
    part = r"\1" if keras.__version__ == NEW else r"\2"
    cells = ROWS[call].split(" | ")
    return Entry(*(re.sub(r"\*\*(.*)\*\* \([\d.]+: (.*)\)", part, cell) for cell in cells))


@pytest.mark.parametrize("group", mask_table.CALLS)
def test_the_table_is_true(group):
    calls = lines(mask_table.CALLS[group])
    assert {call: mask_table.observe(call) for call in calls} == {
        call: documented(call) for call in calls
    }


def test_the_page_is_current_and_accounts_for_every_layer():
    assert list(ROWS) == CALLS
    assert PAGE.startswith(mask_table.INTRODUCTION.format(new=NEW, old=OLD))
    names = set().union(
        *map(mask_table.layers_in, CALLS), *map(str.split, mask_table.LEFT_OUT.values())
    )
    named = {getattr(layers, name, None) for name in names}  # classes, since some have two names
    built_in = {
        x for x in vars(layers).values() if isinstance(x, type) and issubclass(x, keras.Layer)
    }
    assert built_in - named == set()


class Known(keras.Layer):
    def __init__(self, function, new_mask):
        super().__init__()
        self.function, self.new_mask = function, new_mask

    def call(self, x, mask=None):
        return self.function(x, ops.ones_like(x, "bool") if mask is None else mask[..., None])

    def compute_mask(self, x, mask=None):
        return None if mask is None else self.new_mask(mask)


@pytest.mark.parametrize(
    ("function", "new_mask", "entry"),
    [
        (lambda x, _: 2 * x, lambda m: m, ("no", "passed on", "no", "no")),
        (lambda x, _: 2 * x, lambda m: None, ("no", "dropped", "no", "no")),
        (lambda x, _: 2 * x, ops.ones_like, ("no", "wrong", "no", "no")),
        (lambda x, _: ops.cumsum(x, 1), lambda m: m, ("no", "passed on", "no", "unless zero")),
        (lambda x, _: ops.mean(x, 1), lambda m: None, ("no", "not needed", "yes", "yes")),
        (
            lambda x, real: ops.sum(x * ops.cast(real, x.dtype), 1),
            lambda m: None,
            ("yes", "not needed", "only NaN", "only NaN"),
        ),
        (
            lambda x, real: ops.sum(ops.where(real, x, 0.0), 1),
            lambda m: None,
            ("yes", "not needed", "no", "no"),
        ),
    ],
)
def test_the_probe_is_right_about_layers_that_we_know(function, new_mask, entry):
    assert probe(Known(function, new_mask)) == entry
