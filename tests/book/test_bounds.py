"""The check of the outputs that nbval doesn't compare."""

import re

import bounds
import pytest
from helpers import NOTEBOOKS

EXPECTED = "Top 5: {80..95}% of 1,000, {0..0.001} apart.\nSaid: {text}, {-2..2}"
PRINTED = "Top 5:  88.5% of 1,000, 2e-07 apart. Said: R AE G D, -1.5"


def test_numbers_in_their_ranges_pass():
    bounds.check(PRINTED, EXPECTED)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("88.5", "79.9", "79.9 is outside 80..95"),
        ("2e-07", "2e-02", "0.02 is outside"),
        ("-1.5", "-3", "-3 is outside"),
        ("88.5", "nan", "text differs"),
        ("1,000", "1,001", "text differs"),
        ("R AE", "R 7", "text differs"),
        ("-1.5", "-1.5 and 4", "text differs"),
    ],
)
def test_any_other_output_fails(old, new, complaint):
    with pytest.raises(AssertionError, match=re.escape(complaint)):
        bounds.check(PRINTED.replace(old, new), EXPECTED)


def test_each_file_has_a_notebook():
    assert {file.stem for file in bounds.FOLDER.iterdir()} <= {path.stem for path in NOTEBOOKS}
