"""The classes overlap so much that a bare label, or the vote of a few rows, is close to a guess."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks.context import Context
from surefit._checks.distances._kinds import metric_of
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.held_out import held_out
from surefit._checks.points import cloud
from surefit._checks.trying import changed, is_calibrated, tried
from surefit._decisions.calibrated import Calibrated
from surefit._decisions.measures import Predictions
from surefit._engines.distances.index import Index
from surefit._kernel_models.margins import MarginClassifier
from surefit._neighbors.predictors import KNeighborsClassifier
from surefit._types import Array, Floats
from surefit.plot._axes import add_legend, label_axes

_LEAST_ERROR, _SURE_ERROR = 0.2, 0.15  # the mean over classes: as measured, and beyond doubt
_CLEAR = 2.9  # standard errors
_FEW_VOTERS, _MANY_VOTERS = 3, 25
_LEAST_GAIN = 0.2
_N_POINTS, _N_QUERIES = 2000, 400
_MOST_DRAWN_CLASSES = 6


def applies(context: Context) -> bool:
    model = context.model
    if isinstance(model, KNeighborsClassifier):
        return model.n_neighbors != "cv" and model.n_neighbors_ <= _FEW_VOTERS
    is_plain = isinstance(model, MarginClassifier) and not hasattr(model, "predict_proba")
    is_decided = any(hasattr(holder, "threshold_") for holder in context.holders)
    return is_plain and not (
        is_calibrated(context) or is_decided or model.__sklearn_tags__().input_tags.pairwise
    )


def _balanced_error(y: Array, is_wrong: Array) -> tuple[float, float]:
    """And its standard error."""
    counts = np.bincount(y)
    rates, counts = (np.bincount(y, is_wrong) / counts)[counts > 0], counts[counts > 0]
    return float(rates.mean()), float(np.sqrt(np.sum(0.25 / counts)) / len(counts))


def _fairest(y: Array, predictions: Predictions) -> Array:
    """Of two classes, the labels at the best threshold, so that imbalance is not called overlap."""
    if (scores := predictions.get("score")) is None or len(np.unique(y)) < 2:
        return predictions["best"]
    order = np.argsort(scores, kind="stable")
    leads = np.cumsum((np.array([1, -1]) / np.bincount(y))[y[order]])
    return np.asarray(scores > scores[order[leads.argmax()]])


def _company(context: Context) -> tuple[Array, Floats]:
    """Some rows' classes, and the share of each class among their neighbours."""
    own = context.shared(cloud).thinned(_N_POINTS, context)
    queries = np.arange(0, len(own.y), -(-len(own.y) // _N_QUERIES))
    k = min(_MANY_VOTERS, len(own.y) // 4)
    index = Index(own.points, metric_of(context.model))
    near = index.nearest_others(queries, own.points[queries], k)[1]
    classes = np.arange(len(context.model.classes_))
    return own.y[queries], (own.y[near][:, :, None] == classes).mean(axis=1)


def _draw(classes: Array, y: Array, shares: Floats, ax: Any) -> None:
    codes = np.argsort(-np.bincount(y), kind="stable")[:_MOST_DRAWN_CLASSES]
    own, bins = shares[np.arange(len(y)), y], np.linspace(0, 1.001, 14)
    lines = [ax.hist(own[y == code], bins, histtype="step", lw=1.5)[2][0] for code in codes]
    add_legend(ax, lines, list(map(str, classes[codes])), "class")
    label_axes(ax, "share of a row's neighbours that are of its class", "rows")


def _of_votes(context: Context) -> Iterator[Finding]:
    model, many = context.model, min(_MANY_VOTERS, len(context.rows) // 4)
    if many <= _FEW_VOTERS:
        return
    if (gain := tried(context, changed(model, {"n_neighbors": many}))).reaches(_LEAST_GAIN):
        yield Finding(
            "heavy_overlap",
            graded(gain.share, 0.3),
            (),
            gain.share,
            f"The classes overlap, so with n_neighbors={model.n_neighbors_} a vote mostly repeats "
            f"the noise in a few labels. {many} neighbours lower {gain}.",
            "Pass n_neighbors='cv'.",
            breaks="predictions",
            draw=partial(_draw, model.classes_, *_company(context)),
            arguments={"n_neighbors": "cv"},
        )


def _of_margins(context: Context) -> Iterator[Finding]:
    model, (rows, _, predictions) = context.model, context.shared(held_out)
    error, deviation = _balanced_error(rows.y, _fairest(rows.y, predictions) != rows.y)
    if error < max(_LEAST_ERROR, _SURE_ERROR + _CLEAR * deviation):
        return
    # If neighbours can part the classes, then the fault is the model's and not theirs.
    y, shares = _company(context)
    best = (shares / np.maximum(shares.mean(axis=0), 1e-9)).argmax(axis=1)
    if _balanced_error(y, best != y)[0] < _SURE_ERROR:
        return
    arguments = {"probability": True} if "probability" in model.get_params() else {}
    yield Finding(
        "heavy_overlap",
        graded(error, 0.3),
        (),
        error,
        f"The classes overlap: on average, {error:.0%} or more of a class's held-out rows get the "
        "wrong label, and nearest neighbours cannot part them either. A margin gives no "
        "probabilities, so nothing shows which labels are guesses.",
        f"{f'Pass {spelled(arguments)}' if arguments else 'Use sf.Calibrated(model)'}, and decide "
        "from predict_proba.",
        breaks="predictions",
        draw=partial(_draw, model.classes_, y, shares),
        arguments=arguments,
        rebuild=None if arguments else Calibrated,
    )


def run(context: Context) -> Iterator[Finding]:
    return (_of_votes if isinstance(context.model, KNeighborsClassifier) else _of_margins)(context)
