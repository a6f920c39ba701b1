"""Plots of held-out predictions. As in `evaluate`, an unfitted model is scored out of fold.

`options` are those of `evaluate`: `sample_weight`, `exposure`, `offset`, `groups`, `time`, `cv` and
`random_state`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surefit._base.roles import Arguments
from surefit._data.categories import Categories
from surefit._data.sources import open_table
from surefit._decisions.evaluation import held_out_predictions
from surefit._decisions.measures import Predictions, measures_for, positive_class, predictions_of
from surefit._decisions.models import require_predictor
from surefit._decisions.rows import Rows, read_rows
from surefit._decisions.scheduling import expecting_new_levels
from surefit._runtime.messages import require_choice, require_number
from surefit._runtime.seeds import seed_of
from surefit._types import Array, Floats
from surefit.errors import SurefitError
from surefit.metrics import reliability_table
from surefit.metrics._probabilities import quantile_bins
from surefit.metrics._ranking import Ranking, area_under_roc, average_precision
from surefit.plot._axes import label_axes, label_dates, label_levels, new_axes

_GUIDE: dict[str, Any] = {"color": "0.6", "lw": 0.8, "ls": "--", "zorder": 0}


def _given(X: Any, y: Any, options: dict[str, Any]) -> Arguments:
    """Takes the vectors out of `options`."""
    return Arguments(X, y, *(options.pop(name, None) for name in Arguments._fields[2:]))


def _held_out(model: Any, X: Any, y: Any, options: dict[str, Any]) -> tuple[Rows, Predictions]:
    require_predictor(model, "This plot")
    given = _given(X, y, options)
    return held_out_predictions(model, given, **options)


def _binary_scores(
    model: Any, X: Any, y: Any, options: dict[str, Any]
) -> tuple[Array, Floats, Floats]:
    rows, predictions = _held_out(model, X, y, options)
    if rows.classes is None or len(rows.classes) != 2 or "score" not in predictions:
        raise SurefitError("This plot needs a classifier of two classes that gives scores.")
    positive = positive_class(model, rows.classes)
    return rows.y == positive, predictions["score"] * (1 if positive else -1), rows.weight


def _finish(ax: Any, x: str, y: str) -> Any:
    label_axes(ax, x, y)
    for text in ax.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return ax


def roc(model: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any) -> Any:
    """The share of positives found against the share of negatives flagged."""
    scored = _binary_scores(model, X, y, options)
    label = f"{type(model).__name__}, AUC {area_under_roc(*scored)[0]:.3f}"
    ranking, ax = Ranking.of(*scored), new_axes(ax)
    rates = (
        np.r_[0, side.cumsum()] / side.sum() for side in (ranking.negatives, ranking.positives)
    )
    ax.plot(*rates, label=label)
    ax.plot([0, 1], [0, 1], **_GUIDE)
    return _finish(ax, "false positive rate", "true positive rate")


def precision_recall(model: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any) -> Any:
    """Precision against recall. The dashed line is the share of positives."""
    scored = _binary_scores(model, X, y, options)
    label = f"{type(model).__name__}, average precision {average_precision(*scored)[0]:.3f}"
    (flagged, found), ax = Ranking.of(*scored).gains(), new_axes(ax)
    prevalence = np.average(scored[0], weights=scored[2])
    precision = found[1:] * prevalence / flagged[1:]
    ax.step(found, np.r_[precision[0], precision], label=label)
    ax.axhline(prevalence, **_GUIDE)
    ax.set_ylim(0, 1.03)
    return _finish(ax, "recall", "precision")


def lift(model: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any) -> Any:
    """How many times commoner positives are among the top share of rows than among all."""
    ranking = Ranking.of(*_binary_scores(model, X, y, options))
    ranking.require_both_classes("Lift")
    shares, ax = np.linspace(0.01, 1, 199), new_axes(ax)
    ax.plot(shares, np.interp(shares, *ranking.gains()) / shares, label=type(model).__name__)
    ax.axhline(1, **_GUIDE)
    return _finish(ax, "share of rows flagged", "lift")


def reliability(
    model: Any, X: Any, y: Any = None, *, n_bins: int = 10, ax: Any = None, **options: Any
) -> Any:
    """Observed against predicted shares, in bins of equal weight."""
    if not hasattr(model, "predict_proba"):
        raise SurefitError("This plot needs probabilities. Wrap the model in Calibrated.")
    rows, predictions = _held_out(model, X, y, options)
    happened, chance = rows.y == 1, predictions["score"]
    if (chances := predictions["chances"]).shape[1] > 2:
        happened, chance = rows.y == chances.argmax(axis=1), chances.max(axis=1)
    table = reliability_table(
        happened, chance, n_bins=n_bins, strategy="quantile", sample_weight=rows.weight
    )
    ax, ends = new_axes(ax), [0, max(table.predicted.max(), table.observed.max())]
    ax.plot(table.predicted, table.observed, marker="o", ms=4, label=type(model).__name__)
    ax.plot(ends, ends, **_GUIDE)
    return _finish(ax, "predicted probability", "observed share")


def actual_expected(
    model: Any, X: Any, y: Any = None, *, by: str, n_bins: int = 10, ax: Any = None, **options: Any
) -> Any:
    """The mean response and prediction by a column's levels or bins; rates, with an exposure.

    The bars are two standard errors, for independent rows.
    """
    rows, predictions = _held_out(model, X, y, options)
    if rows.classes is not None and (len(rows.classes) > 2 or "chances" not in predictions):
        raise SurefitError("This plot needs a regressor, or probabilities of two classes.")
    expected = predictions["mean" if rows.classes is None else "score"]
    kind, values = open_table(rows.given.X).column(by, "is given as by=")
    size, ax = rows.weight * (1 if rows.exposure is None else rows.exposure), new_axes(ax)
    if isinstance(values, Categories):
        bins, places = values.codes, np.arange(len(values.levels), dtype=np.float64)
        label_levels(ax, values.levels)
    else:
        bins = quantile_bins(values, size, n_bins)
        bins = np.unique(np.where(np.isnan(values), -1, bins), return_inverse=True)[1]
        places = np.bincount(bins, size * values) / np.bincount(bins, size)
        if kind == "date":  # Matplotlib counts days from 1970 too
            label_dates(ax)
    line = "none" if isinstance(values, Categories) else "-"
    totals = np.bincount(bins, size)
    actual, predicted = (np.bincount(bins, rows.weight * v) / totals for v in (rows.y, expected))
    reach = 2 * np.sqrt(np.bincount(bins, np.square(rows.weight * (rows.y - expected)))) / totals
    (dots,) = ax.plot(places, actual, marker="o", ls=line, label="actual")
    lows = (actual - reach).clip(0 if rows.y.min() >= 0 else -np.inf)
    ax.vlines(places, lows, actual + reach, dots.get_color(), alpha=0.4)
    ax.plot(places, predicted, marker="x", ls=line, label="expected")
    return _finish(ax, by, "mean" if rows.exposure is None else "rate")


@expecting_new_levels()
def learning_curve(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    shares: Sequence[float] = (0.1, 0.2, 0.4, 0.7, 1.0),
    metric: str | None = None,
    cv: Any = 5,
    random_state: Any = 0,
    ax: Any = None,
    **options: Any,
) -> Any:
    """A metric on training and held-out rows, as the share of each fold's training rows grows."""
    require_predictor(model, "learning_curve")
    given, seed = _given(X, y, options), seed_of(random_state)
    rows = read_rows([model], given, **options)
    measures, splits = measures_for([model], rows), rows.splits(cv, seed)
    require_choice("metric", metric, (None, *measures))
    metric = metric or next(iter(measures))
    places = np.random.default_rng(seed).random(len(rows))
    found = np.empty((3, len(shares), len(splits)))
    strata = np.zeros(len(rows)) if rows.classes is None else rows.y
    for s, share in enumerate(shares):
        require_number("shares", share, 0, 1, "(]")
        for k, (training, held_out) in enumerate(splits):
            pools = (training[strata[training] == value] for value in np.unique(strata))
            kept = [
                pool[places[pool].argsort()[: int(np.ceil(share * len(pool)))]] for pool in pools
            ]
            own = rows.take(np.sort(np.concatenate(kept)))
            fitted, parts = own.fit_with_every_class(model), (own, rows.take(held_out))
            scores = (measures[metric].of(p, predictions_of(fitted, p))[0] for p in parts)
            found[:, s, k] = len(own), *scores
    sizes, ax = found[0].mean(axis=1), new_axes(ax)
    for label, values in zip(("training", "held out"), found[1:], strict=True):
        ax.plot(sizes, values.mean(axis=1), marker="o", ms=4, label=label)
        ax.fill_between(sizes, values.min(axis=1), values.max(axis=1), alpha=0.15, lw=0)
    return _finish(ax, "training rows", metric)


def cost(model: Any, *, ax: Any = None) -> Any:
    """A fitted `Thresholded` model's held-out cost at each cut, with its own cut marked."""
    if not hasattr(model, "curve_"):
        raise SurefitError("This plot needs a fitted Thresholded model.")
    curve, ax = model.curve_[np.isfinite(model.curve_.threshold)], new_axes(ax)
    ax.plot(curve.threshold, curve.cost)
    ax.axvline(model.threshold_, **_GUIDE, label=f"threshold = {model.threshold_:.3g}")
    return _finish(ax, "threshold", "cost a row")
