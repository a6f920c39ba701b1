"""The geometry of a chart, in percent of its frame. `templates/charts.html` draws it.

Its labels are the page's own text, so they keep their size on a phone, and cost no layout time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from surefit._report import words
from surefit._types import Floats

_MARGIN = 0.04
_STEPS = (1, 2, 2.5, 5, 10)
_MOST_STEPS = 5
_MOST_DATES = 4
_LONGEST_LABEL = 18

Style = Literal["number", "share", "date"]


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    has_levels: bool = False

    def place(self, values: Any) -> Floats:
        return np.asarray(100 * (np.asarray(values, float) - self.low) / (self.high - self.low))

    @property
    def marks(self) -> list[tuple[float, str]]:
        return [(round(float(self.place(at)), 2), label) for at, label in self.ticks.items()]

    @property
    def width(self) -> int:
        """Of the longest label, in characters."""
        return max(map(len, self.ticks.values()), default=0)


def _tick_labels(ticks: Floats, style: Style) -> list[str]:
    if style == "date":
        return list(map(words.date, ticks))
    if style == "share":
        return [f"{words.short(100 * tick, 6)}%" for tick in ticks]
    size, unit = 1.0, ""
    for least, own, letter in ((1e4, 1e3, "k"), (1e6, 1e6, "M"), (1e9, 1e9, "bn")):
        if least <= np.ptp(ticks) and np.abs(ticks).max() < 1e12:
            size, unit = own, letter
    return [words.short(tick / size, 10) + unit * bool(tick) for tick in ticks]


def _calendar_ticks(low: float, high: float) -> dict[float, str]:
    """The first days of years or months."""
    unit = "Y" if high - low > 2 * 366 else "M"
    first, last = np.array([low, high]).astype("M8[D]").astype(f"M8[{unit}]")
    starts = np.arange(first + 1, last + 1)
    starts = starts[:: -(-len(starts) // _MOST_DATES) or 1]
    return dict(zip(starts.astype("M8[D]").astype(float).tolist(), map(str, starts), strict=True))


def scale(title: str, *values: Any, style: Style = "number", is_whole: bool = False) -> Axis:
    """It spans all the finite `values`, with round ticks."""
    known = np.concatenate([np.ravel(part) for part in values]).astype(float)
    known = known[np.isfinite(known)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
    if high - low <= 1e-9 * abs(high):
        low, high = (low + side * (abs(high) / 10 or 1) for side in (-1, 1))
    most = _MOST_STEPS if style != "date" and max(-low, high) < 1e4 * (high - low) else 2
    least = max((high - low) / most, is_whole or style == "date")
    unit = 10 ** math.floor(math.log10(least))
    step = next(k * unit for k in _STEPS if k * unit >= least and not (is_whole and k == 2.5))
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    if style == "date" and len(starts := _calendar_ticks(low, high)) > 1:
        return Axis(title, low, high, starts)
    ticks = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * float(step)
    labels = _tick_labels(ticks, style) if len(ticks) else []
    return Axis(title, low, high, dict(zip(ticks.tolist(), labels, strict=True)))


def levels(labels: Sequence[Any]) -> Axis:
    """For the y axis: the first at the top."""
    shown = [words.clipped(label, _LONGEST_LABEL) for label in labels]
    return Axis("", len(labels) - 0.5, -0.5, dict(enumerate(shown)), True)


class Mark(NamedTuple):
    kind: Literal["line", "dots", "specks", "rings", "arrows", "spans", "bars"]
    colour: str  # a class of the style sheet
    points: list[list[float]]  # x and y; for spans and bars, those of two corners


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    note: str = ""
    marks: list[Mark] = field(default_factory=list)

    def add(self, kind: Any, colour: str, *coordinates: Any) -> "Chart":
        """`coordinates` alternate between x and y. Those outside the frame go to its edge."""
        placed = [(self.x, self.y)[k % 2].place(values) for k, values in enumerate(coordinates)]
        points = np.column_stack(np.broadcast_arrays(*placed))
        points = points[~np.isnan(points).any(axis=1)].clip(0, 100)
        points[:, 1::2] = 100 - points[:, 1::2]
        self.marks.append(Mark(kind, colour, points.round(2).tolist()))
        return self

    def add_diagonal(self) -> "Chart":
        ends = [max(self.x.low, self.y.low), min(self.x.high, self.y.high)]
        return self.add("line", "guide", ends, ends)
