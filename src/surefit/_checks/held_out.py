"""Predictions for rows that their model never saw."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from surefit._base.splits import Split
from surefit._checks.context import Context
from surefit._checks.finding import Skip
from surefit._decisions.measures import Predictions, predictions_of
from surefit._decisions.rows import Rows
from surefit._types import Integers

N_FOLDS = 3  # they cost two fits
_LEAST_ROWS = 20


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
    return rows.splits(N_FOLDS, context.seed)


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
    predictions = {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}
    return HeldOut(
        rows if len(held) == len(rows) else rows.take(held[order]), held[order], predictions
    )


def held_out(context: Context) -> HeldOut:
    """Out of fold; or on new rows, the model's own. Ask for it through `context.shared`."""
    if context.is_training:
        return out_of_fold(context, context.shared(folds))
    rows = context.rows
    return HeldOut(rows, np.arange(len(rows)), predictions_of(context.model, rows))
