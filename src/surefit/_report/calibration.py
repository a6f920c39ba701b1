"""Held-out predictions set against what happened."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from surefit._base.roles import Arguments
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._decisions.evaluation import by_cluster, estimate_with_limits
from surefit._decisions.measures import COVERAGE, positive_class
from surefit._decisions.rows import Rows
from surefit._report import charts, words
from surefit._report.charts import Chart, Style
from surefit._report.columns import column_axis, commonest_levels, readable_columns
from surefit._report.evidence import LEVEL, Evidence
from surefit._types import Array, Floats, Integers
from surefit.metrics._probabilities import quantile_bins
from surefit.metrics._ranking import Ranking

_MOST_BANDS, _ROWS_IN_A_BAND = 10, 15
_MOST_SPECKS = 600
_CURVE_POINTS = 120
_MOST_COLUMNS = 4
_MANY_ZEROS = 0.25  # the share above which a scatter plot shows little
_NO_CHANCES = "only its classes can be judged. For probabilities, wrap it in Calibrated."
_MOST_LISTED_CLASSES = 40


class Band(NamedTuple):
    n_rows: int
    predicted: float
    observed: float
    lower: float
    upper: float


class Outcome(NamedTuple):
    """What became of the rows of one class."""

    label: str
    n_rows: int
    shares: list[float]  # put in each class
    right: float
    mistaken_for: str


class Calibration(NamedTuple):
    summary: str  # to follow "On so many rows,"
    charts: Sequence[Chart]
    bands: Sequence[Band] = ()
    by_column: Sequence[Chart] = ()


def _with_response(rows: Rows, happened: Array, size: Floats) -> Rows:
    """`happened` is for one unit of `size`."""
    return replace(rows, given=Arguments(None), y=happened.astype(float), weight=size)


def _band(rows: Rows, predicted: Floats) -> Band:
    """Limits are Wilson's for a share, on the log scale for an amount, and else symmetric."""
    mean, values = replace(COVERAGE, is_share=rows.classes is not None), {COVERAGE.needs: rows.y}
    observed, lower, upper = estimate_with_limits(mean, rows, values, LEVEL)
    if rows.y.min() < 0:
        influence = by_cluster(rows, mean.of(rows, values)[1])
        reach = scipy.special.stdtrit(len(influence) - 1, (1 + LEVEL) / 2)
        reach *= np.sqrt(len(influence) * np.var(influence, ddof=1))
        lower, upper = observed - reach, observed + reach
    return Band(
        len(rows), float(np.average(predicted, weights=rows.weight)), observed, lower, upper
    )


def _bins(values: Floats, weight: Floats) -> Integers:
    n_bins = int(np.clip(len(values) // _ROWS_IN_A_BAND, 2, _MOST_BANDS))
    return quantile_bins(values, weight, n_bins)


def _bands(rows: Rows, predicted: Floats, bins: Integers) -> list[Band]:
    """Rows in a negative bin are left out."""
    parts = (np.flatnonzero(bins == own) for own in np.unique(bins[bins >= 0]))
    return [_band(rows.take(own), predicted[own]) for own in parts]


def _overall(rows: Rows, predicted: Floats, show: Callable[[float], str]) -> str:
    mean, observed, lower, upper = map(show, _band(rows, predicted)[1:])
    return f"{observed} (95% limits {lower} to {upper}), against {mean} predicted."


def _band_chart(bands: list[Band], x: str, y: str, style: Style) -> Chart:
    _, predicted, observed, lower, upper = np.array(bands).T
    axis = charts.scale(x, predicted, observed, lower, upper, style=style)
    note = "Bands of equal weight, with 95% limits. On the diagonal, the two agree."
    chart = Chart("Observed against predicted", axis, axis._replace(title=y), note).add_diagonal()
    chart.add("spans", "c0", predicted, lower, predicted, upper)
    return chart.add("dots", "c0", predicted, observed)


def _gains(rows: Rows, score: Floats, what: str) -> Chart:
    """The share of all events that falls in the rows of highest score."""
    x, y = Ranking.of(rows.y, score, rows.weight).gains()
    shares = np.linspace(0, 1, _CURVE_POINTS)
    unit = "rows" if rows.exposure is None else "exposure"
    axis = charts.scale(f"share of {unit}, highest prediction first", [0, 1], style="share")
    note = f"The top tenth holds {words.percent(np.interp(0.1, x, y))}. The diagonal is chance."
    chart = Chart("How well it ranks", axis, axis._replace(title=f"share of {what}"), note)
    return chart.add_diagonal().add("line", "c0", shares, np.interp(shares, x, y))


def _scatter(observed: Array, predicted: Floats) -> Chart:
    some = np.random.default_rng(0).permutation(len(observed))[:_MOST_SPECKS]
    axis = charts.scale("predicted", observed[some], predicted[some])
    note = f"A random {len(some):,} of the rows." * (len(some) < len(observed))
    chart = Chart("Row by row", axis, axis._replace(title="observed"), note)
    return chart.add("specks", "c0", predicted[some], observed[some]).add_diagonal()


def _by_column(name: str, column: Column, rows: Rows, predicted: Floats) -> Chart:
    """Actual against expected, for the commonest levels or for bands of values."""
    values, bins = column.values, np.full(len(rows), -1)
    if isinstance(values, Categories):
        common = commonest_levels(values)
        bins = np.where(np.isin(values.codes, common), values.codes, bins)
    elif (known := np.isfinite(values)).any():
        bins[known] = _bins(values[known], rows.weight[known])
    _, expected, observed, lower, upper = np.reshape(_bands(rows, predicted, bins), (-1, 5)).T
    style: Style = "number" if rows.classes is None else "share"
    # The limits of a small level could dwarf all the rest.
    reach = np.ptp(np.r_[observed, expected]) + np.median(upper - lower) if len(upper) else 0
    limits = np.maximum(lower, observed - reach / 2), np.minimum(upper, observed + reach / 2)
    axis = charts.scale("", expected, observed, *limits, style=style)
    if isinstance(values, Categories):
        y = np.arange(len(common))
        chart = Chart(name, axis, charts.levels([values.levels[code] for code in common]))
        chart.add("spans", "c0", lower, y, upper, y).add("dots", "c0", observed, y)
        return chart.add("rings", "c1", expected, y)
    x = pd.Series(values[known], dtype=float).groupby(bins[known]).median().to_numpy()
    chart = Chart(name, column_axis(column, x), axis).add("line", "c1", x, expected)
    return chart.add("spans", "c0", x, lower, x, upper).add("dots", "c0", x, observed)


def _by_columns(given: Any, names: Sequence[str], rows: Rows, predicted: Floats) -> list[Chart]:
    columns = readable_columns(open_table(given), names) if names else {}
    return [_by_column(name, column, rows, predicted) for name, column in columns.items()]


def _of_amounts(evidence: Evidence, leading: Sequence[str]) -> Calibration:
    rows, predicted = evidence.trial.rows, evidence.trial.predictions["mean"]
    second = _scatter(rows.y, predicted)
    if evidence.ratio.metric == "pinball":
        below = words.percent(np.average(rows.y <= predicted, weights=rows.weight))
        return Calibration(f"{below} of responses are at most their predicted quantile.", [second])
    unit, exposure = ("mean", 1) if rows.exposure is None else ("rate", rows.exposure)
    rates = _with_response(rows, rows.y / exposure, rows.weight * exposure)
    expected = predicted / exposure
    if rows.y.min() == 0 and _MANY_ZEROS < np.mean(rows.y == 0) < 1:
        second = _gains(rates, expected, "the total")
    bands = _bands(rates, expected, _bins(expected, rates.weight))
    return Calibration(
        f"the observed {unit} is {_overall(rates, expected, words.number)}",
        [_band_chart(bands, f"predicted {unit}", f"observed {unit}", "number"), second],
        bands,
        _by_columns(rows.given.X, leading, rates, expected),
    )


def _of_two_classes(evidence: Evidence, classes: Array, leading: Sequence[str]) -> Calibration:
    rows, predictions = evidence.trial.rows, evidence.trial.predictions
    positive = positive_class(evidence.model, classes)
    events = _with_response(rows, rows.y == positive, rows.weight)
    name, ranking = words.quoted(classes[positive]), []
    if "score" in predictions:
        ranking = [_gains(events, predictions["score"] * (1 if positive else -1), name)]
    if "chances" not in predictions:
        return Calibration(_NO_CHANCES, ranking)
    chance = predictions["chances"][:, positive]
    bands = _bands(events, chance, _bins(chance, rows.weight))
    return Calibration(
        f"{name} made up {_overall(events, chance, words.percent)}",
        [_band_chart(bands, f"probability of {name}", "observed share", "share"), *ranking],
        by_column=_by_columns(rows.given.X, leading, events, chance),
    )


def _accuracy_of_surest(hits: Rows, chance: Floats) -> Chart:
    ranking, shares = Ranking.of(hits.y, chance, hits.weight), np.linspace(0.05, 1, _CURVE_POINTS)
    accuracy = (
        np.interp(shares, *ranking.gains()) / shares * np.average(hits.y, weights=hits.weight)
    )
    x = charts.scale("share of rows, surest first", [0, 1], style="share")
    y = charts.scale("share in which it was right", accuracy, 1, 0.95, style="share")
    note = "What is gained by leaving the least sure rows to a person."
    return Chart("Accuracy where it is sure", x, y, note).add("line", "c0", shares, accuracy)


def _of_many_classes(rows: Rows, chances: Floats) -> Calibration:
    hits = _with_response(rows, rows.y == chances.argmax(axis=1), rows.weight)
    chance = chances.max(axis=1)
    labels = ("probability of the likeliest class", "share in which it was right")
    bands = _bands(hits, chance, _bins(chance, rows.weight))
    return Calibration(
        f"the likeliest class was right in {_overall(hits, chance, words.percent)}",
        [_band_chart(bands, *labels, "share"), _accuracy_of_surest(hits, chance)],
    )


def calibration(evidence: Evidence, leading: Sequence[str]) -> Calibration:
    """`leading` are the columns that matter most, the first few of which are looked along."""
    rows = evidence.trial.rows
    predictions = evidence.trial.predictions
    leading = leading[:_MOST_COLUMNS]
    if rows.classes is None:
        return _of_amounts(evidence, leading)
    if len(rows.classes) == 2:
        return _of_two_classes(evidence, rows.classes, leading)
    if "chances" not in predictions:
        return Calibration(_NO_CHANCES, [])
    return _of_many_classes(rows, predictions["chances"])


def outcomes(evidence: Evidence) -> list[Outcome]:
    rows, found = evidence.trial.rows, list[Outcome]()
    if (classes := rows.classes) is None:
        return found
    best, counts = evidence.trial.predictions["best"], np.bincount(rows.y, minlength=len(classes))
    for k in np.sort(np.argsort(-counts, kind="stable")[:_MOST_LISTED_CLASSES]):
        own = rows.y == k
        shares = np.bincount(best[own], rows.weight[own], len(classes)) / rows.weight[own].sum()
        wrong = np.where(np.arange(len(classes)) == k, 0, shares)
        usual = f"{classes[wrong.argmax()]} ({words.percent(wrong.max())})"
        mistaken = usual if wrong.max() > 0 else ""
        found.append(Outcome(str(classes[k]), counts[k], shares.tolist(), shares[k], mistaken))
    return found
