"""What plots share. Users' names are drawn as text, never as mathematics."""

import importlib
from collections.abc import Sequence
from typing import Any

_MOST_TICKS = 40
_MOST_LEVEL_CHARACTERS = 60  # in all, before labels are slanted


def new_axes(ax: Any) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def label_axes(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def add_legend(ax: Any, lines: Sequence[Any], labels: Sequence[str], title: str) -> None:
    legend = ax.legend(lines, labels, title=title)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)


def label_levels(ax: Any, levels: Sequence[Any]) -> None:
    """Levels at 0, 1 and so on along the x axis."""
    ticks = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
    labels = ["(missing)" if (v := levels[k]) is None or v != v else str(v)[:30] for k in ticks]
    is_crowded = (max(map(len, labels)) + 1) * len(labels) > _MOST_LEVEL_CHARACTERS
    slant = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(ticks, labels, parse_math=False, **slant)
    ax.set_xlim(-0.6, len(levels) - 0.4)


def label_dates(ax: Any) -> None:
    dates: Any = importlib.import_module("matplotlib.dates")
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=8))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
