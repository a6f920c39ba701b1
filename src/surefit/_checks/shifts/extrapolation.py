"""Rows lie beyond the range of a column in training."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._checks.finding import LEVEL, Finding, Skip, graded
from surefit._checks.shifts._context import Comparison, DriftContext, others, percent
from surefit._data.scan import HIGH, LOW
from surefit._linear.results import LinearFit
from surefit._runtime.messages import counted
from surefit._trees.base import TreeFit
from surefit._types import Floats, Integers
from surefit.plot._axes import label_axes

_MARGIN = 0.02  # as a share of the range: nearer values are as good as inside
_HORIZON = 1.0  # the same for later times, which a model with time= is there to predict
_LEAST_SHARE = 0.01
_WILD = 100.0  # ranges beyond the edge, at which one row is a finding
_MOST_LISTED_ROWS = 20


class _Excess(NamedTuple):
    name: str
    rows: Integers
    values: Floats  # of all rows
    low: float
    high: float
    farthest: float


def applies(context: DriftContext) -> bool:
    own = context._comparison
    return own is None or bool(own.table.numeric_names)


def _ranges(own: Comparison) -> tuple[Floats, Floats]:
    """The fingerprint ends with the numeric columns, and then any indicators of imputed ones."""
    imputation, width = own.inputs.schema.imputation, len(own.table.numeric_names)
    found = own.inputs.fingerprint[:, -width - (len(imputation.indicators) if imputation else 0) :]
    return found[LOW, :width], found[HIGH, :width]


def _chance(n_beyond: Any, n_new: Any, n_old: float) -> float:
    """That, of rows from one distribution, the `n_beyond` largest are all among the new."""
    log_factorials = scipy.special.gammaln(np.array([n_new, n_new + n_old]) + 1 - [[0], [n_beyond]])
    return float(np.exp(np.diff(np.diff(log_factorials, axis=0))).item())


def _excesses(own: Comparison) -> Iterator[_Excess]:
    table, (low, high) = own.table, _ranges(own)
    span, found, columns = high - low, table.numbers.scan().found, table.numbers.columns()
    is_wider = (found[LOW] < low - _MARGIN * span) | (found[HIGH] > high + _MARGIN * span)
    for j in np.flatnonzero(is_wider & (span >= 0)):
        if (name := table.numeric_names[j]) in own.unused and span[j]:
            continue
        values, ahead = columns[j], _HORIZON if name == own.time else _MARGIN
        sides = values < low[j] - _MARGIN * span[j], values > high[j] + ahead * span[j]
        counts, n_old = [np.count_nonzero(side) for side in sides], float(own.inputs.n_rows)
        if own.profile.at_most is not None:
            n_old *= max(own.profile.at_most[j, -1], 1) / own.n_sampled
        n_new = table.n_rows - np.count_nonzero(np.isnan(values))
        is_clear = _chance(max(counts), n_new, n_old) < LEVEL / len(low)
        gaps = low[j] - found[LOW, j], found[HIGH, j] - high[j]
        is_wild = max(gaps) > _WILD * span[j] > 0
        if is_wild or (is_clear and sum(counts) >= _LEAST_SHARE * table.n_rows):
            farthest = found[HIGH if gaps[1] > gaps[0] else LOW, j]
            yield _Excess(
                name, np.flatnonzero(sides[0] | sides[1]), values, low[j], high[j], farthest
            )


def _consequence(own: Comparison) -> str:
    if isinstance(own.fit, TreeFit):
        return "Trees predict there as they do at the edge of the range."
    if isinstance(own.fit, LinearFit):
        return "Predictions there extend the fitted terms, which no training row supports."
    return "No training row supports what the model gives there."


def _draw(excess: _Excess, ax: Any) -> None:
    values = excess.values[np.isfinite(excess.values)].astype(np.float64)
    ax.axvspan(excess.low, excess.high, color="C0", alpha=0.2, label="range in training")
    ax.hist(values, 50, color="C1", label="these rows", log=len(excess.rows) < 0.05 * len(values))
    ax.legend()
    label_axes(ax, excess.name, "rows")


def run(context: DriftContext) -> Iterator[Finding]:
    if (own := context.comparison).is_sparse:
        raise Skip("a model keeps no ranges of sparse columns.")
    if not (found := sorted(_excesses(own), key=lambda excess: -len(excess.rows))):
        return
    worst, names = found[0], [excess.name for excess in found]
    share, (low, high, farthest) = len(worst.rows) / own.table.n_rows, worst[3:]
    reach = max(low - farthest, farthest - high) / (high - low)
    rows = np.unique(np.concatenate([excess.rows[: _MOST_LISTED_ROWS + 1] for excess in found]))
    low_text, high_text, far_text = (own.value(worst.name, x) for x in worst[3:])
    severity = graded(share * min(1, 4 * reach), 0.02, 0.2)
    remedy = (
        "Check the column's unit and codes. If they are right, fit again on rows that cover the "
        "new range, or set these rows aside."
    )
    if names == [own.time] and farthest > high:
        severity = graded(share, 0.02)
        remedy = "That is further ahead than training goes back. Fit again on recent rows."
    yield Finding(
        "extrapolation",
        "high" if np.inf > reach > _WILD else severity,
        tuple(names),
        share,
        f"In {counted(len(worst.rows), 'row')} ({percent(share)}), {worst.name!r} lies outside its "
        f"training range, {low_text} to {high_text}, and reaches {far_text}.{others(names)} "
        + _consequence(own),
        remedy,
        breaks="predictions",
        draw=partial(_draw, worst),
        rows=tuple(rows.tolist()) if len(rows) <= _MOST_LISTED_ROWS else (),
    )
