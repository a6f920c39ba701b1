"""A picture of a decision tree."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from surefit._trees.rules import outcomes, sizes
from surefit.errors import SurefitError

if TYPE_CHECKING:  # the checks import this package, and most runs draw nothing
    from matplotlib.axes import Axes

_MOST_TIPS = 128
_LINE_WIDTH, _MOST_LINES = 26, 4
_POINTS = 9.0  # the size of text, where there is room
_WIDTH_A_CHARACTER, _HEIGHT_A_LINE = 0.62 * _POINTS / 72, 1.45 * _POINTS / 72  # in inches


def tree(model: Any, max_depth: int | None = 3, ax: "Axes | None" = None) -> "Axes":
    """Draw a fitted decision tree from left to right, down to `max_depth`.

    Each box has the condition that leads to it, the prediction there, and the training weight. Its
    colour shows the prediction. A dashed edge marks a node with further splits below it.
    """
    if not hasattr(model, "nodes"):
        raise SurefitError(f"plot.tree draws a single decision tree, not a {type(model).__name__}.")
    nodes = model.nodes(max_depth, digits=5)
    y = _heights(nodes)
    labels = [
        f"{_wrapped(condition)}\n{_wrapped(f'{outcome}, {size}')}"
        for condition, outcome, size in zip(
            nodes["condition"], outcomes(nodes), sizes(nodes), strict=True
        )
    ]
    n_columns, n_rows = int(nodes["depth"].max()) + 1, y.max() + 1
    widest = max(len(line) for label in labels for line in label.split("\n"))
    tallest = max(label.count("\n") + 1 for label in labels)
    inches = n_columns * (widest + 7) * _WIDTH_A_CHARACTER, n_rows * (tallest + 1) * _HEIGHT_A_LINE
    ax = _new_axes(inches) if ax is None else ax
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows - 0.5, -0.5))
    ax.set_axis_off()
    points = _POINTS * min(1.0, *np.divide(ax.bbox.size, inches) / ax.figure.dpi)
    is_cut = ~nodes["is_leaf"] & ~nodes.index.isin(nodes["parent"])
    for node, label, colour in zip(nodes.index, labels, _colours(nodes), strict=True):
        x, parent = nodes["depth"][node], nodes["parent"][node]
        if parent >= 0:
            across, down = [x - 1, x - 0.5, x - 0.5, x], y[[parent, parent, node, node]]
            ax.plot(across, down, color="0.55", linewidth=0.8, zorder=1)
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "0.35"}
        ax.text(
            x, y[node], label, ha="center", va="center", fontsize=points, color="black",
            parse_math=False, usetex=False, bbox=box | {"linestyle": "--" if is_cut[node] else "-"},
        )  # fmt: skip
    return ax


def _new_axes(inches: tuple[float, float]) -> "Axes":
    import matplotlib.pyplot as plt  # it picks a backend, which a caller with axes may not want

    return plt.figure(figsize=inches).add_axes((0, 0, 1, 1))


def _heights(nodes: pd.DataFrame) -> pd.Series:
    """Tips are a unit apart, and a parent lies midway between its children."""
    is_tip = ~nodes.index.isin(nodes["parent"])
    if is_tip.sum() > _MOST_TIPS:
        raise SurefitError(
            f"A picture of {is_tip.sum():,} branches could not be read. Pass a smaller max_depth."
        )
    heights = dict(zip(nodes.index, (is_tip.cumsum() - 1.0) * is_tip, strict=True))
    for node, parent in nodes["parent"].iloc[:0:-1].items():
        heights[parent] += heights[node] / 2
    return pd.Series(heights)


def _wrapped(text: str) -> str:
    return "\n".join(textwrap.wrap(text, _LINE_WIDTH, max_lines=_MOST_LINES, placeholder=" ..."))


def _colours(nodes: pd.DataFrame) -> Any:
    """Pale enough for black text: a hue for each class, deeper as it is surer; or else blues."""
    import matplotlib

    if "probability" in nodes:
        codes = pd.factorize(nodes["prediction"], sort=True)[0]
        full = matplotlib.colormaps["tab10"](codes % 10)
        depth = nodes["probability"].to_numpy() ** 2
    else:
        values = nodes["prediction"].to_numpy()
        full = matplotlib.colormaps["tab10"](np.zeros(len(values), int))
        depth = (values - values.min()) / (np.ptp(values) or 1.0)
    return 1 - 0.6 * depth[:, None] * (1 - full)
