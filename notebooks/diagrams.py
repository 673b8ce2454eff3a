"""Draw sequences as strips of cells. The lessons use this to show what a layer reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

REAL, PADDING, WRONG = "#9CCFEE", "#E3E3E3", "#F2A93B"
GROUPS = ["#9CCFEE", "#8FD6BF", "#E3B7D1", "#F5EE9A"]
WRONG_LINE, LINE = "#D55E00", "#555555"
HALF_HEIGHT = 0.4


@dataclass(frozen=True)
class Strip:
    """One row of cells. A value of None leaves a gap.

    `padding` and `wrong` have a boolean for each cell, and may end early. `groups` has a number for
    each cell, which chooses its colour. `reads` maps a cell to the cells that it is computed from,
    in the strip above.
    """

    name: str
    values: Any
    padding: Any = ()
    wrong: Any = ()
    groups: Any = ()
    reads: Mapping[int, Iterable[int]] = field(default_factory=dict)


class _Diagram(Figure):
    """A notebook saves a figure's `repr` beside its picture, where a test can read it."""

    def __repr__(self) -> str:
        return str(self.get_label())


def draw(
    title: str,
    *strips: Strip,
    across: str = "timestep",
    key: Sequence[str] = ("real", "padding", "wrong"),
) -> None:
    """Draw the strips from top to bottom. `key` names the blue, grey and orange cells."""
    texts = [[_text(value) for value in strip.values] for strip in strips]
    columns = max(map(len, texts))
    longest = max(len(line) for row in texts for text in row for line in (text or "").split("\n"))
    levels = np.cumsum([1.8 if strip.reads else 1 for strip in strips])
    names = [strip.name for strip in strips]
    margin = 0.08 * max(len(line) for name in names for line in name.split("\n")) + 1.6
    cells = max(columns * max(0.42, 0.1 * longest + 0.15), 0.075 * len(title) - margin / 2)
    size = (margin + cells, 0.42 * (levels[-1] - levels[0] + 1) + 0.95)
    figure, axes = plt.subplots(figsize=size, layout="constrained", FigureClass=_Diagram)
    figure.set_label("\n".join([title, *map(_in_words, strips, texts)]))

    used = set()
    for row, strip in enumerate(strips):
        for place, text in enumerate(texts[row]):
            if text is not None:
                used.add(colour := _colour(strip, place))
                _cell(axes, place, levels[row], text, colour)
        for place, sources in strip.reads.items():
            for source in sources:
                is_wrong = _colour(strips[row - 1], source) in (PADDING, WRONG)
                _arrow(axes, (source, levels[row - 1]), (place, levels[row]), is_wrong)

    axes.set(xlim=(-0.55, columns - 0.45), ylim=(levels[-1] + 0.55, levels[0] - 0.55))
    axes.set(xlabel=across, xticks=range(columns))
    axes.set_yticks(levels, names, parse_math=False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle(title, parse_math=False)
    handles = [
        Patch(label=name, **_style(colour))
        for name, colour in zip(key, (REAL, PADDING, WRONG), strict=True)
        if name and colour in used
    ]
    if len(handles) > 1 or used & {PADDING, WRONG}:
        axes.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    plt.show()


def _in_words(strip: Strip, texts: list[str | None]) -> str:
    """As in "output: 6 <15> (22)", where 15 is wrong and 22 is padding."""
    marks = {WRONG: "<{}>", PADDING: "({})"}
    cells = [
        marks.get(_colour(strip, place), "{}").format(text)
        for place, text in enumerate(texts)
        if text is not None
    ]
    return f"{strip.name}: {' '.join(cells)}"


def _text(value: Any) -> str | None:
    if value is None:
        return None
    value = np.asarray(value).tolist()
    if isinstance(value, list):
        return ", ".join(str(_text(part)) for part in value)
    if isinstance(value, float):
        return f"{round(value, 2) + 0:g}"
    return value.decode() if isinstance(value, bytes) else str(value)


def _colour(strip: Strip, place: int) -> str:
    for marks, colour in ((strip.wrong, WRONG), (strip.padding, PADDING)):
        if place < len(marks) and marks[place]:
            return colour
    return GROUPS[int(strip.groups[place]) % len(GROUPS)] if len(strip.groups) else REAL


def _style(colour: str) -> dict[str, Any]:
    """A wrong cell has an outline, so that colour is not its only mark."""
    return {"facecolor": colour, "edgecolor": "black" if colour == WRONG else "none"}


def _cell(axes: Axes, place: int, level: float, text: str, colour: str) -> None:
    corner = (place - 0.46, level - HALF_HEIGHT)
    axes.add_patch(Rectangle(corner, 0.92, 2 * HALF_HEIGHT, **_style(colour)))
    axes.text(place, level, text, ha="center", va="center", parse_math=False)


def _arrow(axes: Axes, start: tuple[int, float], end: tuple[int, float], is_wrong: bool) -> None:
    line = {"color": WRONG_LINE, "linestyle": "--"} if is_wrong else {"color": LINE}
    axes.annotate(
        "",
        (end[0], end[1] - HALF_HEIGHT),
        (start[0], start[1] + HALF_HEIGHT),
        arrowprops={"arrowstyle": "->", "shrinkA": 0, "shrinkB": 0, **line},
    )
