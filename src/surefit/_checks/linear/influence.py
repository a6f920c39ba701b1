"""A few rows that do not follow the model move its coefficients."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.bins import binned
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, graded
from surefit._checks.linear._fitted import Fitted, is_likelihood_fit
from surefit._checks.linear._outliers import outliers
from surefit._checks.linear._search import adjusted_residuals, search
from surefit._checks.linear._working import outputs
from surefit._runtime.messages import listed
from surefit._types import Floats, Integers

_FAR = 4.0  # standard deviations
_GROSS = 10.0  # so far out, a spline would bend to any value
_MOST_NAMED_COLUMNS = 3
_HARMFUL = 0.5  # a move of the predictions, in standard deviations of the noise

applies = is_likelihood_fit


def _extremes(context: Context, rows: Integers) -> dict[str, float]:
    """For each column in which one of the rows lies far out, its value, the furthest first."""
    table, bins = context.whole_table.take(rows), context.shared(binned)
    if table.sparse is not None or not len(bins.numbers):
        return {}
    values = np.array(table.numbers.columns(), np.float64)
    usual = bins.numbers[:, ~np.isin(context.sampled, rows)]
    scores = np.abs(values - np.nanmean(usual, axis=1)[:, None]) / np.nanstd(usual, axis=1)[:, None]
    scores = np.nan_to_num(scores)
    order = np.argsort(-scores.max(axis=1), kind="stable")[:_MOST_NAMED_COLUMNS]
    return {bins.names[k]: values[k, scores[k].argmax()] for k in order if scores[k].max() > _FAR}


def _are_symptoms(context: Context, rows: Integers, without: Context) -> bool:
    """Whether they only lie on a curve that the other rows show to be missing too."""
    places, bins = np.flatnonzero(np.isin(context.sampled, rows)), context.shared(binned)
    usual = np.delete(bins.numbers, places, axis=1)
    distances = np.abs(bins.numbers[:, places] - usual.mean(axis=1)[:, None])
    if len(places) < len(rows) or (distances > _GROSS * usual.std(axis=1)[:, None]).any():
        return False
    if not without.shared(search).steps:
        return False
    before = context.shared(outputs)[0].residuals[places]
    after = adjusted_residuals(context)[places]
    return bool(after @ after < before @ before / 3)


def _draw(
    leverage: Floats, residuals: Floats, marked: Integers, labels: list[Any], ax: Any
) -> None:
    pictures.points(leverage, residuals, "leverage", "standardised residual", ax)
    ax.scatter(leverage[marked], residuals[marked], 30, color="C3")
    for k, label in zip(marked, labels, strict=True):
        style = {"textcoords": "offset points", "ha": "right", "size": "small", "parse_math": False}
        ax.annotate(f"row {label}", (leverage[k], residuals[k]), (-6, 0), **style)
    ax.axhline(0, color="0.5", lw=0.8)
    ax.margins(x=0.1)


def run(context: Context) -> Iterator[Finding]:
    if (found := context.shared(outliers)) is None:
        return
    with contextlib.suppress(Skip):
        if _are_symptoms(context, found.pulls.rows[found.marked], found.without):
            return
    pulls, origin = found.pulls, context.all_rows.training.sample.table.origin
    rows = pulls.rows[found.marked]
    positions = (rows if origin is None else origin[rows]).tolist()
    extremes = _extremes(context, rows)
    furthest = next(
        (f" {name!r} reaches {value:.6g} there." for name, value in extremes.items()), ""
    )
    subject = "Row {} does" if len(rows) == 1 else "Rows {} do"
    spreads = np.sqrt(pulls.working.dispersion * (1 - pulls.leverage))
    residuals = context.shared(Fitted).pearson[pulls.rows] / spreads
    yield Finding(
        "influence",
        "high" if found.size >= _HARMFUL else graded(found.errors, 3),
        tuple(extremes),
        found.errors,
        f"{subject.format(listed(positions, len(rows)))} not follow the rest, and "
        f"move{'s' * (len(rows) == 1)} the coefficients by {found.errors:,.1f} standard errors."
        f"{furthest} Rows count from 0.",
        "Look for a recording error. Correct it, or give those rows a weight of 0.",
        breaks="predictions" if found.size >= _HARMFUL else "coefficients",
        rows=tuple(positions),
        draw=partial(_draw, pulls.leverage, residuals, found.marked, positions),
    )
