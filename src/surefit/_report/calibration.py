"""Held-out predictions set against what happened."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._base.roles import Arguments
from surefit._decisions.evaluation import by_cluster, estimate_with_limits
from surefit._decisions.measures import COVERAGE, positive_class
from surefit._decisions.rows import Rows
from surefit._report import charts, words
from surefit._report.charts import Chart, Style
from surefit._report.evidence import LEVEL, Evidence
from surefit._types import Array, Floats
from surefit.metrics._probabilities import quantile_bins
from surefit.metrics._ranking import Ranking

_MOST_BANDS, _ROWS_IN_A_BAND = 10, 15
_MOST_SPECKS = 600
_CURVE_POINTS = 120
_MOST_CROSSED_CLASSES = 8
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
    summary: str
    charts: list[Chart]
    bands: list[Band]
    is_share: bool
    outcomes: list[Outcome]
    is_crossed: bool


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


def _bands(rows: Rows, happened: Array, predicted: Floats, size: Floats) -> list[Band]:
    """All the rows, and then each band. `happened` and `predicted` are for one unit of `size`."""
    rows = replace(rows, given=Arguments(None), y=happened, weight=size)
    bins = quantile_bins(
        predicted, size, int(np.clip(len(rows) // _ROWS_IN_A_BAND, 2, _MOST_BANDS))
    )
    parts = np.arange(len(rows)), *(np.flatnonzero(bins == own) for own in np.unique(bins))
    return [_band(rows.take(own), predicted[own]) for own in parts]


def _band_chart(bands: list[Band], x: str, y: str, style: Style) -> Chart:
    _, predicted, observed, lower, upper = np.array(bands).T
    axis = charts.scale(x, predicted, observed, lower, upper, style=style)
    note = "Bands of equal weight, with 95% limits. On the diagonal, the two agree."
    chart = Chart("Observed against predicted", axis, axis._replace(title=y), note).add_diagonal()
    chart.add("spans", "c0", predicted, lower, predicted, upper)
    return chart.add("dots", "c0", predicted, observed)


def _gains(rows: Rows, happened: Array, score: Floats, size: Floats, what: str) -> Chart:
    """The share of all events that falls in the rows of highest score."""
    found = Ranking.of(np.ones(len(rows), bool), score, size * happened).positives
    sizes = Ranking.of(np.ones(len(rows), bool), score, size).positives
    x, y = (np.r_[0, part.cumsum()] / part.sum() for part in (sizes, found))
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


def _of_amounts(evidence: Evidence) -> Calibration:
    rows, predicted = evidence.trial.rows, evidence.trial.predictions["mean"]
    exposure = np.ones(len(rows)) if rows.exposure is None else rows.exposure
    rates, expected, size = rows.y / exposure, predicted / exposure, rows.weight * exposure
    if evidence.ratio.metric == "pinball":
        below = words.percent(np.average(rows.y <= predicted, weights=rows.weight))
        said = f"{below} of responses lie at or below their predicted quantile."
        return Calibration(said, [_scatter(rows.y, predicted)], [], False, [], False)
    unit = "mean" if rows.exposure is None else "rate"
    (_, mean, *observed), *bands = _bands(rows, rates, expected, size)
    said = "the observed {} is {} (95% limits {} to {}), against {} predicted.".format(
        unit, *map(words.number, (*observed, mean))
    )
    is_sparse = rows.y.min() >= 0 and 0.25 < np.mean(rows.y == 0) < 1
    second = (
        _gains(rows, rates, expected, size, "the total")
        if is_sparse
        else _scatter(rows.y, predicted)
    )
    first = _band_chart(bands, f"predicted {unit}", f"observed {unit}", "number")
    return Calibration(said, [first, second], bands, False, [], False)


def _outcomes(rows: Rows, best: Array, classes: Any) -> list[Outcome]:
    found, counts = [], np.bincount(rows.y, minlength=len(classes))
    for k in np.sort(np.argsort(-counts, kind="stable")[:_MOST_LISTED_CLASSES]):
        own = rows.y == k
        shares = np.bincount(best[own], rows.weight[own], len(classes)) / rows.weight[own].sum()
        wrong = np.where(np.arange(len(classes)) == k, 0, shares)
        mistaken = f"{classes[wrong.argmax()]} ({words.percent(wrong.max())})" * bool(
            wrong.max() > 0
        )
        found.append(Outcome(str(classes[k]), counts[k], shares.tolist(), shares[k], mistaken))
    return found


def calibration(evidence: Evidence) -> Calibration:
    rows, predictions = evidence.trial.rows, evidence.trial.predictions
    if (classes := rows.classes) is None:
        return _of_amounts(evidence)
    table = _outcomes(rows, predictions["best"], classes), len(classes) <= _MOST_CROSSED_CLASSES
    positive, drawn = positive_class(evidence.model, classes), []
    happened, name = (rows.y == positive).astype(float), words.quoted(classes[positive])
    if len(classes) == 2 and "score" in predictions and happened.any():
        score = predictions["score"] * (1 if positive else -1)
        drawn.append(_gains(rows, happened, score, rows.weight, name))
    if "chances" not in predictions:
        said = "only its classes can be judged: it gives no probabilities, unless in Calibrated."
        return Calibration(said, drawn, [], True, *table)
    chance, event = predictions["chances"][:, positive], f"{name} made up"
    labels = f"predicted probability of {name}", "observed share"
    if len(classes) > 2:
        chances, event = predictions["chances"], "the likeliest class was right in"
        happened, chance = (rows.y == chances.argmax(axis=1)).astype(float), chances.max(axis=1)
        labels = "probability of the likeliest class", "share in which it was right"
    (_, mean, *observed), *bands = _bands(rows, happened, chance, rows.weight)
    said = "{} {} (95% limits {} to {}), against {} predicted.".format(
        event, *map(words.percent, (*observed, mean))
    )
    return Calibration(said, [_band_chart(bands, *labels, "share"), *drawn], bands, True, *table)
