"""Errors of predicted amounts, intervals and sets."""

from typing import Any

import numpy as np

from surefit._data.columns import as_categories
from surefit._types import Floats
from surefit.errors import DataError
from surefit.families import Family, family_named
from surefit.families._links import plain_mean
from surefit.metrics._inputs import read, read_numbers


def unit_deviances(family: Family, y: Floats, mean: Floats) -> Floats:
    if not family.allows(y).all():
        outside = y[~family.allows(y)][0]
        raise DataError(f"y holds {outside:g}, outside the range of the {family.name} family.")
    low, high = family.support
    if (is_outside := (mean < low) | (mean > high)).any():
        raise DataError(
            f"A prediction is {mean[is_outside][0]:g}, outside the range of the {family.name} "
            "family, so its deviance is undefined. Use another metric."
        )
    with np.errstate(all="ignore"):
        unit = family.deviance(np, y, plain_mean(np, mean, 1.0, 0.0), family.parameter)
    return np.where(y == mean, 0.0, np.where(np.isnan(unit), np.inf, unit))


def _amounts(y: Any, predicted: Any, sample_weight: Any) -> tuple[Floats, Floats, Floats]:
    found = read_numbers(y, predicted, sample_weight)
    if found[1].ndim != 1:
        raise DataError(f"There must be one prediction a row, not {found[1].shape[1]}.")
    return found


def mean_deviance(
    y_true: Any,
    y_pred: Any,
    family: str | Family = "gaussian",
    *,
    exposure: Any = None,
    power: float | None = None,
    theta: float | None = None,
    sample_weight: Any = None,
) -> float:
    """A family's deviance for each row, or with `exposure` for each unit of that.

    `y_true` and `y_pred` are totals over the exposure, as `predict` gives them.
    """
    y, mean, weight = _amounts(y_true, y_pred, sample_weight)
    size = np.ones(len(y)) if exposure is None else _amounts(y_true, exposure, sample_weight)[1]
    if not (np.isfinite(size) & (size > 0)).all():
        raise DataError("The exposure must be positive and finite.")
    chosen = family_named(family, power=power, theta=theta)
    return float(weight @ unit_deviances(chosen, y, mean) / (weight @ size))


def _require_limits(limits: Floats) -> None:
    if limits.shape[1:] != (2,):
        raise DataError(f"Intervals must have shape (rows, 2), not {limits.shape}.")


def coverage(y_true: Any, regions: Any, *, classes: Any = None, sample_weight: Any = None) -> float:
    """The share of rows within their interval, or their boolean set of `classes`."""
    if np.asarray(regions).dtype != bool:
        y, limits, weight = read_numbers(y_true, regions, sample_weight)
        _require_limits(limits)
        return float(np.average((limits[:, 0] <= y) & (y <= limits[:, 1]), weights=weight))
    response, sets, weight = read(y_true, regions, sample_weight)
    codes, labels = as_categories(response.column)
    known = np.sort(np.array(labels)).tolist() if classes is None else list(classes)
    if sets.shape[1:] != (len(known),):
        raise DataError("Each class needs one column of the sets. Pass classes=model.classes_.")
    column = np.array([known.index(label) if label in known else -1 for label in labels])[codes]
    return float(np.average(sets[np.arange(len(sets)), column] * (column >= 0), weights=weight))


def mean_width(regions: Any, *, sample_weight: Any = None) -> float:
    """The mean length of intervals, or the mean number of classes in boolean sets."""
    _, values, weight = read(np.zeros(len(regions)), regions, sample_weight)
    if np.asarray(regions).dtype == bool:
        return float(np.average(values.sum(axis=1), weights=weight))
    _require_limits(values)
    return float(np.average(values[:, 1] - values[:, 0], weights=weight))
