"""On labelled rows, outcomes no longer come as often, or as large, as the model says."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.finding import LEVEL, Finding, Skip, graded
from surefit._checks.shifts._context import DriftContext
from surefit._decisions.conformal import Conformal
from surefit._decisions.measures import _quantile_of, predictions_of
from surefit._decisions.models import core, family_of
from surefit._decisions.rows import Rows
from surefit._types import Floats

_LEAST_GAP = 0.15  # in standard deviations of the errors
_LEAST_RATIO = 0.1  # by which a total of counts, amounts or events is off
_LEAST_EXCESS_MISSES = 0.25
_ROWS_A_BIN, _MOST_BINS = 100, 5


class _Claim(NamedTuple):
    """That `observed` has the mean `expected` in each row."""

    what: str
    observed: Floats
    expected: Floats
    along: Floats  # the predictions by which rows are binned
    n_learnt: float  # the rows that it rests on, whose luck is no drift
    is_chance: bool
    has_ratio: bool


class _Gap(NamedTuple):
    size: float  # in multiples of the least that matters; 0 without evidence
    words: str
    claim: _Claim


def applies(context: DriftContext) -> bool:
    return bool(context.is_supervised)


def _claims(context: DriftContext, rows: Rows, predictions: Any) -> Iterator[_Claim]:
    model, n_learnt = context.model, context.n_trained
    if rows.classes is not None:
        chances = predictions.get("chances", np.empty((0, 0)))
        codes = range(chances.shape[1])
        for code in [int(chances[:, 1].mean() < 0.5)] if len(codes) == 2 else codes:
            what, chance = f"share of class {rows.classes.tolist()[code]!r}", chances[:, code]
            yield _Claim(what, 1.0 * (rows.y == code), chance, chance, n_learnt, True, True)
        return
    predicted, loss = predictions["mean"], getattr(core(model), "family", None)
    if (level := 0.5 if loss == "absolute" else _quantile_of(model)) is not None:
        below = np.where(rows.y == predicted, level, rows.y < predicted)
        what = "share of responses below the prediction"
        yield _Claim(what, below, np.full(len(rows), level), predicted, n_learnt, True, False)
    elif loss != "huber":
        has_ratio = family_of(model) is not None and predicted.min() >= 0
        yield _Claim("mean response", rows.y, predicted, predicted, n_learnt, False, has_ratio)


def _bin_errors(claim: _Claim, rows: Rows, bins: Any) -> tuple[Floats, Floats, Floats]:
    """Each bin's weight, its mean error, and the variance of that."""
    weight, errors = rows.weight, claim.observed - claim.expected
    totals = np.bincount(bins, weight).astype(np.float64)
    means = np.bincount(bins, weight * errors) / totals
    # Centred, or a few rows could never be evidence; a chance's own variance guards against luck.
    parts, owners = weight * (errors - means[bins]), bins
    if rows.clusters is not None:
        cells, places = np.unique(rows.clusters * len(totals) + bins, return_inverse=True)
        parts, owners = np.bincount(places, parts), cells % len(totals)
    variances = np.bincount(owners, parts**2)
    if claim.has_ratio or claim.is_chance:
        spread = claim.expected * (1 - claim.expected * claim.is_chance)
        spread *= 1 if claim.is_chance else (weight @ errors**2) / (weight @ spread)
        variances = np.maximum(variances, np.bincount(bins, weight**2 * spread))
    return totals, means, variances / totals**2 * (1 + len(rows) / claim.n_learnt)


def _gap(claim: _Claim, rows: Rows, level: float) -> _Gap:
    """The worse of the overall error, and of those in bins of the predictions."""
    weight, n_bins = rows.weight, int(np.clip(len(rows) // _ROWS_A_BIN, 1, _MOST_BINS))
    edges = np.quantile(claim.along, np.arange(1, n_bins) / n_bins)
    bins = np.unique(np.searchsorted(edges, claim.along), return_inverse=True)[1]
    errors, sizes, where = claim.observed - claim.expected, [], []
    noise = np.average((errors - np.average(errors, weights=weight)) ** 2, weights=weight)
    for own in (np.zeros_like(bins), bins):
        totals, means, variances = _bin_errors(claim, rows, own)
        score = np.nansum(means**2 / variances) / len(means)
        is_clear = scipy.special.fdtrc(len(means), len(rows) - len(means), score) < level
        size = (
            np.sqrt(np.average(means**2 - variances, weights=totals).clip(0) / noise) / _LEAST_GAP
        )
        if claim.has_ratio and len(means) == 1:
            size = max(size, abs(means[0]) * totals[0] / (weight @ claim.expected) / _LEAST_RATIO)
        is_real = np.abs(means).max() > 1e-9 * np.abs(claim.observed).max()  # not rounding
        sizes.append(float(size) if is_clear and is_real else 0.0)
        where.append(own == np.abs(means).argmax())
    chosen = where[int(sizes[1] > 1.5 * sizes[0])]
    observed, expected = (np.average(v[chosen], weights=weight[chosen]) for v in claim[1:3])
    place = "On these rows"
    if not chosen.all():
        ends = claim.along[chosen].min(), claim.along[chosen].max()
        place = f"Where predictions are from {ends[0]:.4g} to {ends[1]:.4g},"
    words = f"{place} the {claim.what} is {observed:.4g}, but the model expects {expected:.4g}."
    return _Gap(max(sizes), words, claim)


def _coverage(model: Conformal, rows: Rows, predictions: Any) -> _Gap:
    covered, level = 1.0 * predictions["covered"], model.level
    n_learnt = sum(int(cells[0].starts[-1]) for cells in model._fitted.cells)
    along = predictions.get("mean", predictions.get("score", predictions["width"]))
    claim = _Claim(
        "share covered", covered, np.full(len(rows), level), along, n_learnt, True, False
    )
    _, (gap,), (variance,) = _bin_errors(claim, rows, np.zeros(len(rows), np.intp))
    is_clear = scipy.special.ndtr(gap / np.sqrt(variance)) < LEVEL / 2
    words = f"Its {model._fitted.kind}s cover {level + gap:.1%} of these rows, not {level:.1%}."
    return _Gap(-gap / (1 - level) / _LEAST_EXCESS_MISSES * is_clear, words, claim)


def _draw(claim: _Claim, weight: Floats, ax: Any) -> None:
    errors = claim.observed - claim.expected
    pictures.trend(claim.along, errors, weight, "prediction", f"{claim.what}, less expected", ax)
    ax.axhline(0, color="0.4", lw=1)


def run(context: DriftContext) -> Iterator[Finding]:
    if not context.has_labels:
        raise Skip("it needs labels. Pass y.")
    model, rows = context.model, context.rows
    predictions = predictions_of(model, rows)
    claims = list(_claims(context, rows, predictions))
    gaps = [_gap(claim, rows, LEVEL / len(claims)) for claim in claims]
    remedy = "Fit again on recent rows."
    if rows.classes is not None:
        remedy = 'Fit sf.Calibrated(model, cv="prefit") on recent rows, or the model itself.'
    if isinstance(model, Conformal) and (covering := _coverage(model, rows, predictions)).size >= 1:
        gaps = [covering]
        remedy = f'Fit sf.Conformal(model.model_, {model.level}, cv="prefit") on recent rows.'
    elif not (gaps or isinstance(model, Conformal)):
        raise Skip("the model predicts no probabilities, means or quantiles.")
    if gaps and (worst := max(gaps, key=lambda gap: gap.size)).size >= 1:
        errors = worst.claim.observed - worst.claim.expected
        yield Finding(
            "calibration_drift",
            graded(worst.size, 1.5, 3),
            (),
            float(np.average(errors, weights=rows.weight)),
            worst.words,
            f"{remedy} If drift finds it as far off in training, the rows are not to blame.",
            breaks="predictions",
            draw=partial(_draw, worst.claim, rows.weight),
        )
