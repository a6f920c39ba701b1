"""Naive Bayes adds up columns that say the same thing, and so is far too sure.

Were the columns independent within a class, the variance of their summed evidence would be the sum
of their variances. The ratio of the two is how many times over the evidence is counted.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded
from surefit._checks.held_out import held_out
from surefit._checks.points import Cloud, cloud, leading
from surefit._checks.trying import is_calibrated
from surefit._decisions.calibrated import Calibrated
from surefit._engines.matrices.matrix import Matrix
from surefit._generative.counts import MultinomialNB
from surefit._generative.naive_bayes import GaussianNB, NaiveBayes
from surefit._runtime.messages import listed
from surefit._types import Floats

_LEAST_FACTOR = 1.5
_LEAST_EXCESS, _LEAST_GAP = 1.3, 0.005  # of the error rate over the one that it expects
_CLEAR = 3.0  # standard errors
_MOST_CLASSES, _MOST_ROWS, _LEAST_ROWS = 8, 4000, 10


def applies(context: Context) -> bool:
    return isinstance(context.model, NaiveBayes) and not is_calibrated(context)


def _evidence(model: Any, points: Any, own: int, rival: int) -> Any:
    """(row, column): each cell's part in the log-odds of `own` against `rival`, less a constant."""
    fit = model._fitted
    if isinstance(model, GaussianNB):
        points = points if isinstance(points, np.ndarray) else points[:200].toarray()
        means, variances = model.theta_, np.where(model.var_ > 0, model.var_, np.inf)
        squares = [(points - means[k]) ** 2 / variances[k] for k in (own, rival)]
        # One wild value would hide how the rest move together.
        return np.clip((squares[1] - squares[0]) / 2, -10, 10)
    slopes = model._line(fit.totals, fit.counts, fit.alpha)[0].clip(-50, 50)
    contrast, events = slopes[own] - slopes[rival], model._events(Matrix.of(points), fit.indicators)
    events = events.block() if events.sparse is None else events.sparse
    if isinstance(model, MultinomialNB):  # a text's length is given, so it is no evidence
        contrast -= np.sum(events @ contrast) / max(events.sum(), 1e-300)
    return events * contrast


def _redundancy(model: Any, own: Cloud, chances: Floats, y: Any) -> tuple[float, Floats, int]:
    """The factor, each column's covariance with the others' evidence, and the rows behind them."""
    covariances, n_rows = np.zeros(len(own.origins)), 0
    counts = np.bincount(own.y)
    for code in np.argsort(-counts)[: min(_MOST_CLASSES, np.count_nonzero(counts >= _LEAST_ROWS))]:
        rivals = chances[y == code].sum(axis=0)
        rivals[code] = -1
        parts = _evidence(model, own.points[own.y == code], code, int(rivals.argmax()))
        count, total = parts.shape[0], parts.sum(axis=1)
        alone = (parts**2).sum(axis=0) - parts.sum(axis=0) ** 2 / count
        if (scale := alone.sum() / count) > 0:
            covariances += (parts.T @ (total - total.mean()) - alone) / scale
            n_rows += count
    return 1 + covariances.sum() / max(n_rows, 1), covariances, n_rows


def run(context: Context) -> Iterator[Finding]:
    model, (rows, _, predictions) = context.model, context.shared(held_out)
    chances, shares = predictions["chances"], rows.weight / rows.weight.sum()
    doubt, is_wrong = 1 - chances.max(axis=1), chances.argmax(axis=1) != rows.y
    expected, actual = shares @ doubt, shares @ is_wrong
    error = np.linalg.norm(shares * (is_wrong - doubt - actual + expected))
    if actual < max(_LEAST_EXCESS * expected, expected + max(_LEAST_GAP, _CLEAR * error)):
        return
    own = context.shared(cloud).thinned(_MOST_ROWS, context)
    factor, covariances, n_rows = _redundancy(model, own, chances, rows.y)
    if factor < max(_LEAST_FACTOR, 1 + _CLEAR * np.sqrt(2 / max(n_rows, 1))):
        return
    sizes = own.by_column(covariances)
    names = leading(sizes, 0.25)
    labels, order = model.column_names_, np.argsort(-covariances)[:12]
    other = (
        "sf.LinearDiscriminantAnalysis"
        if isinstance(model, GaussianNB)
        else "sf.LogisticRegression"
    )
    yield Finding(
        "redundant_evidence",
        graded(actual - expected, 0.02, 0.1),
        names,
        factor,
        f"Columns move together within a class, above all {listed(labels[order[:3]].tolist())}, so "
        f"their evidence is counted {factor:.1f} times over. The model expects to be wrong in "
        f"{expected:.1%} of held-out rows, and is in {actual:.1%}.",
        f"Use sf.Calibrated(model) to mend the probabilities, or {other} to weigh the columns "
        "jointly.",
        breaks="predictions",
        draw=partial(
            pictures.bars,
            labels[order],
            covariances[order] / covariances.sum(),
            "share of the evidence that is counted again",
            None,
        ),
        rebuild=Calibrated,
    )
