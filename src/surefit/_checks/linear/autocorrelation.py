"""Rows that are close in time, or in one group, share their noise."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.context import MOST_ROWS, Context
from surefit._checks.finding import LEVEL, Finding, Skip, graded, spelled
from surefit._checks.keys import likely_clock
from surefit._checks.linear._dependence import groups_of, lag_one
from surefit._checks.linear._fitted import Fitted, errors_of, fit_of
from surefit._checks.linear._search import adjusted_residuals
from surefit._checks.linear._terms import error_in_words
from surefit._checks.linear._working import encode, outputs, outputs_at
from surefit._data.categories import Categories
from surefit._linear.inference.covariances import ranks_of, role_column
from surefit._types import Floats, Integers
from surefit.plot._axes import label_axes

_LEAST_CORRELATION = 0.2
_LEAST_GROUP_FACTOR = 1.2  # by which groups widen the error of a mean
_LEAST_PERIODS = 12
_MOST_PERIODS = 30_000
_MOST_LAGS = 500
_CLIP = 5.0  # root mean squares
_PLOTTED_LAGS = 30


def applies(context: Context) -> bool:
    fit = fit_of(context)
    is_allowed_for = errors_of(context) in (None, "cluster", "newey_west")
    return not is_allowed_for and fit.method in ("", "firth") and len(fit.coef) == 1


def _tamed(residuals: Floats) -> Floats:
    """Centred, with the wildest pulled in, since the tests assume light tails."""
    reach = _CLIP * math.sqrt(residuals @ residuals / len(residuals))
    clipped = residuals.clip(-reach, reach)
    return np.asarray(clipped - clipped.mean())


def _periods(context: Context, time: str | None) -> Integers | None:
    """Each row's rank in time; None if the rows are in order already."""
    rows = context.all_rows
    if time is None:
        return None
    times = role_column(rows.training, time, "time")
    if not isinstance(times.values, Categories) and (times.values[1:] > times.values[:-1]).all():
        return None
    return ranks_of(times, time).codes.astype(np.intp)


def _widening(context: Context, rows: Integers, units: Integers, lags: int) -> tuple[str, float]:
    """The slope whose error grows most if each of `units` counts as one, and `lags` are allowed."""
    working = outputs_at(context, encode(context, rows))[0]
    names, moves = working.sensitivities(fit_of(context).encoder)
    parts = moves * working.residuals
    totals = np.array([np.bincount(units, part) for part in parts])
    variances = (totals**2).sum(axis=1)
    for lag in range(1, lags + 1):
        variances += (
            2 * (1 - lag / (lags + 1)) * np.einsum("ij,ij->i", totals[:, lag:], totals[:, :-lag])
        )
    factors = np.nan_to_num(np.sqrt(variances / (parts**2).sum(axis=1)), nan=1)
    worst = int(np.argmax(np.abs(np.log(factors))))
    return names[worst], float(factors[worst])


def _harm(term: str, factor: float) -> str:
    if abs(math.log(factor)) < 0.15:
        return "The slopes' errors barely change, but those of the intercept and of means do."
    return f"{error_in_words(term, factor)}."


def _draw_correlations(series: Floats, ax: Any) -> None:
    lags = range(1, min(_PLOTTED_LAGS, len(series) // 4) + 1)
    ax.bar(lags, [series[k:] @ series[:-k] / (series @ series) for k in lags], 0.6)
    reach = 2 / len(series) ** 0.5
    ax.axhspan(-reach, reach, color="0.5", alpha=0.25, lw=0)
    label_axes(ax, "lag", "correlation of residuals; grey is chance")


def _is_an_artefact(context: Context, correlation: float) -> bool:
    """Of rows that are sorted by the response, or by a column whose curve the model misses."""
    fitted = context.shared(Fitted)
    y, mean = fitted.y[:_MOST_PERIODS], fitted.mean[:_MOST_PERIODS]
    steps = np.diff(y)
    # A series that grows is in order too, but then its predictions are as smooth as it is.
    is_smooth = np.abs(steps).mean() < 0.3 * min(y.std(), np.abs(np.diff(mean)).mean())
    is_in_runs = np.mean(steps == 0) > 0.9 and steps.var() < 0.5 * y.var()
    if is_in_runs or (is_smooth and max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9):
        raise Skip("the rows are sorted by the response. Name their true order with time=.")
    if correlation < 0:  # tables often alternate, as pairs do, and errors are then on the safe side
        return correlation > -2 * _LEAST_CORRELATION
    before, after = map(
        lag_one, (context.shared(outputs)[0].residuals, adjusted_residuals(context))
    )
    return before > correlation / 2 and after < min(before / 2, _LEAST_CORRELATION)


def _matters(context: Context, series: Floats, correlation: float) -> bool:
    # Fitting makes neighbours differ: by a half, if each pair of them has a level of its own.
    size = max(correlation, -correlation - fit_of(context).statistics.rank / context.n_rows)
    if not size >= _LEAST_CORRELATION:
        return False
    products = series[1:] * series[:-1]
    error = max(math.sqrt(products @ products) / (series @ series), len(series) ** -0.5)
    return bool(scipy.special.ndtr(-size / error) < LEVEL / 2)


def _lags_for(correlation: float, n_periods: int) -> int:
    """Andrews' bandwidth for Bartlett's weights, under an AR(1)."""
    ratio = 2 * correlation / max(1 - correlation**2, 1e-3)
    lags: int = round(1.1447 * (ratio**2 * n_periods) ** (1 / 3))
    return max(min(lags, n_periods // 5, _MOST_LAGS), 1)


def _in_time(context: Context, time: str | None) -> Finding | None:
    fitted, periods = context.shared(Fitted), _periods(context, time)
    if fitted.repeats is not None and time is None:
        raise Skip("rows with frequency weights have no order, unless time= gives one.")
    totals: Any = fitted.pearson if periods is None else np.bincount(periods, fitted.pearson)
    if len(totals) < _LEAST_PERIODS:
        raise Skip(f"it needs {_LEAST_PERIODS} rows or periods.")
    correlation = lag_one(series := _tamed(totals[:_MOST_PERIODS]))
    if not _matters(context, series, correlation):
        return None
    if time is None and _is_an_artefact(context, correlation):
        return None
    lags, rows = _lags_for(correlation, len(totals)), np.arange(min(len(totals), MOST_ROWS))
    if periods is not None:  # the earliest periods, whole
        last = max(MOST_ROWS * len(totals) // len(periods), 5 * lags)
        rows = np.flatnonzero(periods <= last)
    term, factor = _widening(context, rows, rows if periods is None else periods[rows], lags)
    arguments: dict[str, Any] = {"cov": "newey_west", "lags": lags}
    arguments |= {} if time == context.model.time else {"time": time}
    doubt = " If the rows are sorted by group, not by time, name the group with cluster=."
    return Finding(
        "autocorrelation",
        graded(max(factor, 1 / factor), 1.2, math.inf if time is None else 2),
        () if time is None else (time,),
        correlation,
        f"Each residual has a correlation of {correlation:.2f} with the one before, in order of "
        f"{'the rows' if time is None else repr(time)}. {_harm(term, factor)}",
        f"Pass {spelled(arguments)}.{doubt * (time is None)}",
        breaks="errors",
        arguments=arguments,
        draw=partial(_draw_correlations, series),
    )


def _in_groups(context: Context, name: str, groups: Integers) -> Finding | None:
    residuals = _tamed(context.shared(Fitted).pearson)
    totals, own = np.bincount(groups, residuals), np.bincount(groups, residuals**2)
    ratio, df = totals @ totals / own.sum(), own.sum() ** 2 / (own @ own)  # Satterthwaite's df
    if not (ratio >= _LEAST_GROUP_FACTOR**2 and scipy.special.chdtrc(df, ratio * df) < LEVEL):
        return None
    counts = np.bincount(groups)
    correlation = min(float((ratio - 1) / (counts @ counts / len(groups) - 1)), 1.0)
    rows = np.flatnonzero(groups % max(min(len(groups) // MOST_ROWS, len(counts) // 50), 1) == 0)
    term, factor = _widening(context, rows, groups[rows], 0)
    is_column = name in context.all_rows.training.source
    arguments = {"cov": "cluster", "cluster": name} if is_column else {}
    others = (totals[groups[rows]] - residuals[rows]) / np.maximum(counts[groups[rows]] - 1, 1)
    labels = "mean residual of the group's other rows", "mean residual"
    return Finding(
        "autocorrelation",
        graded(max(factor, 1 / factor), 1.2, 2),
        (name,) * is_column,
        correlation,
        f"Residuals with the same {repr(name) if is_column else 'group'} have a correlation of "
        f"{correlation:.2f}. {_harm(term, factor)}",
        f"Pass {spelled(arguments)}." if is_column else "Pass the groups to summary(cluster=).",
        breaks="errors",
        arguments=arguments,
        draw=partial(pictures.trend, others, residuals[rows], np.ones(len(rows)), *labels),
    )


def _by_unnamed_time(context: Context) -> Finding | None:
    """Rows in another order than that of a date which the model leaves unused."""
    clock = None if context.all_rows.time else context.shared(likely_clock)
    if clock is None or clock.is_text or clock.name in context.table.names:
        return None
    ordered = context.shared(Fitted).pearson[context.sampled][
        np.argsort(clock.times, kind="stable")
    ]
    if not lag_one(_tamed(ordered)) > max(_LEAST_CORRELATION / 2, 3 / len(ordered) ** 0.5):
        return None
    with contextlib.suppress(Skip):
        return _in_time(context, clock.name)
    return None


def finding(context: Context) -> Finding | None:
    groups = context.shared(groups_of)
    if found := groups and _in_groups(context, *groups):
        return found
    return _in_time(context, context.all_rows.time) or _by_unnamed_time(context)


def run(context: Context) -> Iterator[Finding]:
    yield from filter(None, [context.shared(finding)])
