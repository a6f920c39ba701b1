"""The few kinds of plot that findings draw. Each takes its axes last, to suit `partial`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surefit._data.categories import Categories
from surefit._runtime.messages import printable
from surefit._types import Array, Floats
from surefit.plot._axes import label_axes, label_levels

_MOST_BARS = 12
_MOST_POINTS = 3000


def bars(
    labels: Sequence[Any],
    values: Sequence[float] | Floats,
    measure: str,
    limit: float | None,
    ax: Any,
) -> None:
    """The first few values, from the top down. A dashed line marks `limit`."""
    shown = [printable(str(label))[:40] for label in labels[:_MOST_BARS]]
    ax.barh(range(len(shown)), values[:_MOST_BARS], 0.6, color="C0")
    ax.set_yticks(range(len(shown)), shown, parse_math=False)
    ax.set_ylim(max(len(shown), 2) - 0.4, -0.6)
    if limit is not None:
        ax.axvline(limit, color="C3", lw=1, ls="--")
    label_axes(ax, measure, "")


def points(x: Floats, y: Floats, x_label: str, y_label: str, ax: Any) -> None:
    """A scatter plot; of many rows, an even sample."""
    step, is_few = -(-len(x) // _MOST_POINTS), len(x) < 500
    ax.scatter(x[::step], y[::step], 14 if is_few else 6, alpha=0.7 if is_few else 0.3, lw=0)
    label_axes(ax, x_label, y_label)


def binned_means(
    x: Floats | Categories, y: Floats, weight: Floats
) -> tuple[Floats, Floats, Floats]:
    """In bins of x of about equal count: the mean of x, that of y, and its standard error."""
    keys: Array
    places: Array
    if isinstance(x, Categories):
        keys = places = x.codes
    else:
        x, y, weight = (values[~np.isnan(x)] for values in (x, y, weight))
        n_bins, places, keys = int(np.clip(len(x) ** 0.4, 2, 20)), x, x
        if len(np.unique(x)) > n_bins:
            keys = np.searchsorted(np.quantile(x, np.arange(1, n_bins) / n_bins), x)
    rows = weight > 0
    keys, places, y, weight = keys[rows], places[rows], y[rows], weight[rows]
    bins = np.unique(keys, return_inverse=True)[1]
    totals = np.bincount(bins, weight)
    centres, means = (np.bincount(bins, weight * v) / totals for v in (places, y))
    return centres, means, np.sqrt(np.bincount(bins, (weight * (y - means[bins])) ** 2)) / totals


def trend(
    x: Floats | Categories, y: Floats, weight: Floats, x_label: str, y_label: str, ax: Any
) -> None:
    """The weighted mean of y along x, or by its levels, with 95% limits."""
    centres, means, errors = binned_means(x, y, weight)
    if isinstance(x, Categories):
        ax.errorbar(centres, means, 2 * errors, fmt="o", color="C3", ms=4, lw=1.2)
        label_levels(ax, x.levels)
    else:
        ax.plot(centres, means, ".-", color="C3", lw=1.2)
        ax.fill_between(
            centres, means - 2 * errors, means + 2 * errors, color="C3", alpha=0.2, lw=0
        )
    label_axes(ax, x_label, y_label)


def dated(draw: Callable[[Any], object], ax: Any) -> None:
    """A plot whose x is a date, which tables hold as days from 1970, as Matplotlib does."""
    draw(ax)
    ax.xaxis_date()
    for label in ax.get_xticklabels():
        label.set(rotation=30, ha="right")


def paired_bars(
    labels: Sequence[Any], series: Mapping[str, Sequence[float] | Floats], measure: str, ax: Any
) -> None:
    """As `bars`, with a bar for each of two series."""
    shown = [printable(str(label))[:40] for label in labels[:_MOST_BARS]]
    for shift, (name, values) in zip((-0.19, 0.19), series.items(), strict=True):
        ax.barh(np.arange(len(shown)) + shift, values[:_MOST_BARS], 0.38, label=name)
    ax.set_yticks(range(len(shown)), shown, parse_math=False)
    ax.set_ylim(max(len(shown), 2) - 0.4, -0.6)
    ax.legend()
    label_axes(ax, measure, "")


def curve(x: Floats, y: Floats, marked: float, x_label: str, y_label: str, ax: Any) -> None:
    """A loss along a setting, on a log scale. A dashed line marks the model's own."""
    ax.semilogx(x, y, ".-")
    ax.tick_params(axis="x", which="minor", labelbottom=bool(max(x) < 10 * min(x)))
    ax.axvline(marked, color="C3", lw=1, ls="--", label="this model")
    ax.legend()
    label_axes(ax, x_label, y_label)
