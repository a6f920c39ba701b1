"""Pictures of what a linear model leaves unexplained."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.linear._fitted import fit_of
from surefit._checks.linear._working import Working
from surefit._data.categories import Categories
from surefit._runtime.messages import printable
from surefit._types import Floats
from surefit.plot._axes import add_legend, label_axes, label_levels

_MOST_LINES = 6


def residual_label(context: Context) -> str:
    response = fit_of(context).response
    if response.family == "quantile":
        return "share of rows above the fit, less its due"
    link = response.link_function.name
    return "mean residual" + f", on the {link} scale" * (link != "identity")


def residual_trend(
    context: Context, working: Working, x: Floats | Categories, label: str
) -> Callable[[Any], None]:
    draw = partial(
        _residual_trend, x, working.score, working.weight, label, residual_label(context)
    )
    is_date = (label, "date") in zip(context.table.names, context.table.kinds, strict=True)
    return partial(pictures.dated, draw) if is_date else draw


def _residual_trend(
    x: Floats | Categories, score: Floats, weight: Floats, x_label: str, y_label: str, ax: Any
) -> None:
    ax.axhline(0, color="0.5", lw=0.8)
    pictures.trend(x, score / np.where(weight > 0, weight, 1), weight, x_label, y_label, ax)


def crossed_trends(
    values: Mapping[str, Floats | Categories], score: Floats, weight: Floats, y_label: str, ax: Any
) -> None:
    """Residuals along one column, for each level or third of the other."""
    (x_label, x), (title, by) = sorted(values.items(), key=lambda v: isinstance(v[1], Categories))
    if isinstance(by, Categories):
        common = np.argsort(-by.totals(), kind="stable")[:_MOST_LINES]
        parts = {str(by.levels[k]): by.codes == k for k in np.sort(common)}
    else:
        low, high = np.quantile(by, [1 / 3, 2 / 3], method="lower")
        high = low if high == by.max() else high
        parts = {f"up to {low:.4g}": by <= low, "between": (by > low) & (by <= high)}
        parts[f"above {high:.4g}"] = by > high
    parts = {printable(name): rows for name, rows in parts.items() if weight[rows].any()}
    residuals, lines = score / np.where(weight > 0, weight, 1), []
    for rows in parts.values():
        own = x._replace(codes=x.codes[rows]) if isinstance(x, Categories) else x[rows]
        lines += ax.plot(*pictures.binned_means(own, residuals[rows], weight[rows])[:2], ".-")
    ax.axhline(0, color="0.5", lw=0.8)
    if isinstance(x, Categories):
        label_levels(ax, x.levels)
    add_legend(ax, lines, list(parts), title)
    label_axes(ax, x_label, y_label)
