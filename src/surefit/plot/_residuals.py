"""A linear model's residuals."""

from typing import Any

import numpy as np
import scipy.special

from surefit._runtime.messages import require_choice
from surefit._types import Floats, Integers
from surefit.errors import SurefitError
from surefit.plot._axes import label_axes, new_axes

_MOST_POINTS = 4000
_EXTREMES = 100
_NAMED_ROWS = 3
_LABELS = {
    "fitted": ("fitted value", "Pearson residual"),
    "scale": ("fitted value", "root of |standardised residual|"),
    "qq": ("normal quantile", "standardised residual"),
    "leverage": ("leverage", "standardised residual"),
    "binned": ("fitted value", "mean residual, 95% limits"),
}


def residuals(model: Any, kind: str = "fitted", *, ax: Any = None) -> Any:
    """One view of the training residuals. Of many rows, it draws the extremes and a sample.

    Parameters
    ----------
    model : fitted linear model, or its `diagnostics()`
    kind : {"fitted", "binned", "scale", "qq", "leverage"}, default="fitted"
        A trend in "fitted" shows a missing term; "binned" shows only that trend, and suits counts
        and classes. One in "scale" shows a wrong variance. "qq" shows the tails, and "leverage"
        names the rows of largest Cook's distance.
    ax : matplotlib.axes.Axes, optional
    """
    require_choice("kind", kind, tuple(_LABELS))
    rows: Any = getattr(model.diagnostics() if hasattr(model, "diagnostics") else model, "rows", ())
    if "pearson" not in rows:
        raise SurefitError("Residual plots need a linear model of a number, or of two classes.")
    if (rows := rows[rows["standardized"].notna()]).empty:
        raise SurefitError("The fit is exact, so it has no residuals to plot.")
    x, y = _coordinates(rows, kind)
    ax = new_axes(ax)
    if kind != "binned":
        shown, is_few = _shown(x, y, rows["cooks_distance"].to_numpy()), len(x) < 500
        ax.scatter(x[shown], y[shown], 14 if is_few else 6, alpha=0.7 if is_few else 0.35, lw=0)
    if kind == "qq":
        ax.axline((0, 0), slope=1, color="0.5", lw=0.8)
    elif kind != "scale":
        ax.axhline(0, color="0.5", lw=0.8)
    if kind == "leverage":
        for k in np.argsort(-rows["cooks_distance"].to_numpy())[:_NAMED_ROWS]:
            side, shift = ("right", -4) if 2 * x[k] > x.min() + x.max() else ("left", 4)
            style = {"textcoords": "offset points", "ha": side, "va": "center", "size": "small"}
            ax.annotate(str(rows.index[k]), (x[k], y[k]), (shift, 0), parse_math=False, **style)
    elif kind != "qq":
        _draw_trend(ax, x, y)
    label_axes(ax, *_LABELS[kind])
    return ax


def _coordinates(rows: Any, kind: str) -> tuple[Floats, Floats]:
    scaled = rows["standardized"].to_numpy()
    if kind == "qq":
        return scipy.special.ndtri((np.argsort(np.argsort(scaled)) + 0.5) / len(scaled)), scaled
    if kind == "leverage":
        return rows["leverage"].to_numpy(), scaled
    y = (
        np.abs(scaled) ** 0.5
        if kind == "scale"
        else rows["pearson" if kind == "fitted" else "response"]
    )
    return rows["fitted"].to_numpy(), np.asarray(y)


def _shown(x: Floats, y: Floats, influence: Floats) -> Integers:
    if len(x) <= _MOST_POINTS:
        return np.arange(len(x))
    extremes = [np.argpartition(v, _EXTREMES)[:_EXTREMES] for v in (x, -x, y, -y, -influence)]
    sample = np.random.default_rng(0).choice(len(x), _MOST_POINTS, replace=False)
    return np.unique(np.concatenate([sample, *extremes]))


def _draw_trend(ax: Any, x: Floats, y: Floats) -> None:
    """The mean of y in bins of about equal count, from all rows."""
    n_bins = int(np.clip(len(x) ** 0.4, 2, 30))
    edges = np.quantile(x, np.arange(1, n_bins) / n_bins)
    _, bins, counts = np.unique(np.searchsorted(edges, x), return_inverse=True, return_counts=True)
    centres, means = (np.bincount(bins, v) / counts for v in (x, y))
    variances = np.bincount(bins, (y - means[bins]) ** 2) / np.maximum(counts - 1, 1)
    reach = scipy.special.stdtrit(np.maximum(counts - 1, 1), 0.975) * np.sqrt(variances / counts)
    ax.plot(centres, means, ".-", color="C3", lw=1.2)
    ax.fill_between(centres, means - reach, means + reach, color="C3", alpha=0.2, lw=0)
