"""Predictions for rows that their model never saw."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._base.responses import with_exposure
from surefit._base.splits import Split
from surefit._checks.capacity import is_lean
from surefit._checks.context import Context, spread_rows
from surefit._checks.finding import Skip
from surefit._checks.linear._fitted import Fitted, is_likelihood_fit
from surefit._checks.linear._working import (
    MOST_CLASSES,
    Working,
    left_out_predictors,
    outputs,
    sampled,
)
from surefit._decisions.measures import Predictions, predictions_of
from surefit._decisions.pooling import stacked
from surefit._decisions.rows import Rows, take
from surefit._linear.base import LinearEstimator
from surefit._neighbors.search import Searcher
from surefit._types import Integers

N_FOLDS = 3  # they cost two fits
_LEAST_ROWS = 20
_MOST_REFITTED = 1_500
_MOST_SEARCHED = 3_000
_ROWS_FOR_NO_OPTIMISM = 2_000  # for each coefficient


class HeldOut(NamedTuple):
    rows: Rows
    positions: Integers  # among the context's sampled rows; under `time=` the earliest are absent
    predictions: Predictions


def folds(context: Context) -> list[Split]:
    """Of the sampled rows. They keep groups together, and follow time."""
    rows = context.rows
    if len(rows) < _LEAST_ROWS:
        raise Skip(f"it needs {_LEAST_ROWS} rows, to hold some out.")
    if rows is not context.all_rows:  # a splitter reads groups and times from `training`
        sample = replace(
            rows.training.sample, table=rows.training.sample.table.take(context.sampled)
        )
        training = replace(rows.training, sample=sample)
        if hasattr(training, "groups"):
            training.groups = training.groups.take(context.sampled)
        rows = replace(rows, training=training)
    return [scored(context, split) for split in rows.splits(N_FOLDS, context.seed)]


def scored(context: Context, split: Split) -> Split:
    """Neighbours learn for nothing, and pay for each prediction: so they predict fewer rows."""
    n_rows = len(context.sampled)
    if not isinstance(context.model, Searcher) or n_rows <= _MOST_SEARCHED:
        return split
    is_scored = np.zeros(n_rows, bool)
    is_scored[spread_rows(n_rows, max(_MOST_SEARCHED, n_rows // 4), context.rng())] = True
    return split._replace(held_out=split.held_out[is_scored[split.held_out]])


def _fitted_to(context: Context, splits: list[Split], model: Any) -> list[tuple[Any, Rows]]:
    rows = context.rows
    try:
        return [
            (rows.take(own).fit_with_every_class(model), rows.take(held)) for own, held in splits
        ]
    except ValueError as error:
        raise Skip(f"the model cannot be fitted to a part of the rows. {error}") from error


def fold_fits(context: Context) -> list[tuple[Any, Rows]]:
    """The model of each fold, and the rows held out from it. Ask through `context.shared`."""
    return _fitted_to(context, context.shared(folds), context.model)


def adopt_folds(context: Context, fits: Sequence[tuple[Split, Any]]) -> None:
    """Take these splits and fits as the context's own, if they hold out each of its rows once."""
    if not fits or isinstance(context.model, LinearEstimator):  # whose refits keep its penalty
        return
    held = np.sort(np.concatenate([split.held_out for split, _ in fits]))
    if context.rows is context.all_rows and np.array_equal(held, context.sampled):
        context.share(folds, [split for split, _ in fits])
        context.share(fold_fits, [(own, context.rows.take(split.held_out)) for split, own in fits])


def out_of_fold(context: Context, splits: list[Split], model: object = None) -> HeldOut:
    """From copies of `model`, or of the context's own, fitted to each split of the sampled rows."""
    rows = context.rows
    if model is None and splits is context.shared(folds):
        fits = context.shared(fold_fits)
    else:
        fits = _fitted_to(context, splits, context.model if model is None else model)
    try:
        parts = [predictions_of(*fit) for fit in fits]
    except ValueError as error:
        raise Skip(f"the model cannot predict the rows held out. {error}") from error
    held = np.concatenate([split.held_out for split in splits])
    order = np.argsort(held)
    predictions = {key: values[order] for key, values in stacked(parts).items()}
    return HeldOut(
        rows if len(held) == len(rows) else rows.take(held[order]), held[order], predictions
    )


def to_refit(context: Context) -> Any:
    """A linear model keeps whatever its own fit tuned. None stands for the model as it is."""
    return context.model._settled() if isinstance(context.model, LinearEstimator) else None


def require_quick_refits(context: Context) -> None:
    """A part of the rows can leave a large factor aliased, which makes a fit many times slower."""
    model = context.model
    if (
        isinstance(model, LinearEstimator)
        and model._fitted.kind == "regular"
        and (width := model._fitted.coef.size) > _MOST_REFITTED
    ):
        raise Skip(f"it would refit {width:,} coefficients to parts of the rows.")


def plain_step(context: Context) -> Working | None:
    """Of an unpenalised linear model: it tells what a refit would do, at a fraction of the cost."""
    if isinstance(context.model, LinearEstimator) and is_likelihood_fit(context):
        with contextlib.suppress(Skip):
            return context.shared(outputs)[0] if context.model._fitted.kind == "regular" else None
    return None


def refitted(context: Context) -> HeldOut:
    """Out of fold, even where there is a short cut."""
    return out_of_fold(context, context.shared(folds), to_refit(context))


def _linear_predictions(context: Context) -> Predictions | None:
    """Without refits, where independent rows are many or a closed form leaves each one out."""
    fit, rows = context.model._fitted, context.all_rows
    if rows.groups is not None or rows.time is not None:
        return None
    fitted = context.shared(Fitted)
    is_regular = fit.covariance is not None and fit.response.family != "quantile" and not fit.rho
    if is_regular and len(rows) > 3 * fit.statistics.rank and len(fit.coef) <= MOST_CLASSES:
        eta = left_out_predictors(context)
    elif len(rows) >= _ROWS_FOR_NO_OPTIMISM * fit.coef.size:
        eta = fitted.eta_at(context.shared(sampled).table, context.sampled)
    else:
        return None
    if rows.classes is None:
        link, exposure = fit.response.link_function, take(rows.exposure, context.sampled)
        means = with_exposure(link, link.inverse(eta[0]), exposure)
        is_inside = fitted.family is None or fitted.family.allows(means).all()
        return dict.fromkeys(("mean", "median", "quantile"), means) if is_inside else None
    best = context.model._decide(eta.T)
    chances = (
        scipy.special.softmax(eta, 0) if len(eta) > 1 else scipy.special.expit([-eta[0], eta[0]])
    )
    return {"best": best, "flagged": best == 1, "chances": chances.T, "score": chances[-1]}


def held_out(context: Context) -> HeldOut:
    """Out of fold; or the model's own, if it is lean or the rows are new. Ask through `shared`."""
    every = np.arange(len(context.sampled))
    # Rows that share a group or a time are not independent, so fewer parameters can fit them.
    is_plain = context.all_rows.groups is None and context.all_rows.time is None
    if not context.is_training or (is_plain and is_lean(context.model)):
        return HeldOut(context.rows, every, predictions_of(context.model, context.rows))
    if isinstance(context.model, LinearEstimator) and context.n_rows >= _LEAST_ROWS:
        with contextlib.suppress(Skip):
            if (predictions := _linear_predictions(context)) is not None:
                return HeldOut(context.rows, every, predictions)
    return context.shared(refitted)
