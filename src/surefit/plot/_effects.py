"""What a linear model says of one column: average predictions, and relativities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from surefit.errors import SurefitError
from surefit.plot._axes import add_legend, label_axes, label_levels, new_axes

_MOST_SERIES = 12


def _summary_of(model: Any) -> Any:
    summary = model.summary() if hasattr(model, "summary") else model
    if not hasattr(summary, "average_predictions"):
        raise SurefitError("This plot needs a fitted linear model, or its summary.")
    return summary


def effect(
    model: Any,
    column: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    ax: Any = None,
) -> Any:
    """The average prediction along one column, with its confidence band.

    Parameters
    ----------
    model : fitted linear model, or its summary
        A summary brings its own errors and level.
    column : str
    by : str, optional
        A second column, with a curve for each of its levels, or of its values in `at`.
    at : dict, optional
        As for `Summary.average_predictions`. Set the exposure to 1 for rates.
    ax : matplotlib.axes.Axes, optional
    """
    summary = _summary_of(model)
    table = summary.average_predictions(column, *([] if by is None else [by]), at=at)
    x = table.index.get_level_values(0).unique()
    n_points, n_series = len(x), len(table) // len(x)
    if n_series > _MOST_SERIES and by is not None:
        raise SurefitError(
            f"by={by!r} gives {n_series} curves. Choose a few of its values, as in "
            f"at={{{by!r}: [...]}}."
        )
    ax, is_measured = new_axes(ax), x.dtype.kind in "fM"
    series = [table.iloc[k::n_series] for k in range(n_series)]
    if is_measured:
        lines = [_curve(ax, x, each) for each in series]
    else:
        places = np.arange(n_points) + (np.arange(n_series)[:, None] + 0.5) / (2 * n_series) - 0.25
        lines = [_points(ax, p, s["estimate"], s) for p, s in zip(places, series, strict=True)]
        label_levels(ax, list(map(_named, x)))
    if n_series > 1:
        labels = [", ".join(map(_named, each.index[0][1:])) for each in series]
        add_legend(ax, lines, labels, ", ".join(table.index.names[1:]))
    limits = f", {100 * summary.level:g}% limits" * (summary.cov is not None)
    label_axes(ax, column, f"{summary.response}\naverage prediction{limits}")
    return ax


def _named(level: Any) -> str:
    return "(missing)" if pd.isna(level) else str(level)


def _curve(ax: Any, x: Any, table: pd.DataFrame) -> Any:
    (line,) = ax.plot(x, table["estimate"])
    ax.fill_between(x, table["lower"], table["upper"], color=line.get_color(), alpha=0.2, lw=0)
    return line


def _points(ax: Any, x: Any, values: Any, limits: pd.DataFrame) -> Any:
    (line,) = ax.plot(x, values, "o", markersize=5)
    ax.vlines(x, limits["lower"], limits["upper"], color=line.get_color())
    return line


def relativities(model: Any, factor: str, *, ax: Any = None) -> Any:
    """Each level's relativity and its limits, over bars of exposure.

    Parameters
    ----------
    model : fitted linear model, or its summary
    factor : str
    ax : matplotlib.axes.Axes, optional
    """
    summary = _summary_of(model)
    table, ax = summary.relativities(factor).droplevel(0), new_axes(ax)
    x, bars = np.arange(len(table)), ax.twinx()
    bars.bar(x, table["exposure"], color="0.88")
    bars.set_ylim(0, 3 * table["exposure"].max())
    bars.set_ylabel("exposure", loc="bottom", color="0.4")
    bars.set_yticks([tick for tick in bars.get_yticks() if tick <= 1.2 * table["exposure"].max()])
    bars.tick_params(colors="0.4")
    bars.spines[["top", "right"]].set_visible(False)
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)
    ax.axhline(1, color="0.5", lw=0.8)
    _points(ax, x, table["relativity"], table)
    label_levels(ax, list(table.index))
    label_axes(ax, factor, f"{summary.ratio_name}, {100 * summary.level:g}% limits")
    return ax
