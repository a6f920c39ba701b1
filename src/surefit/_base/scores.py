"""What `score` reports."""

import numpy as np

from surefit._base.responses import family_problem
from surefit._base.sample import Sample
from surefit._data.categories import Level
from surefit._data.columns import as_categories
from surefit._engines.glm.starting import null_point
from surefit._engines.losses.single import SquaredLoss
from surefit._runtime.messages import listed
from surefit._types import Floats, Integers
from surefit.errors import DataError
from surefit.families import Family
from surefit.families._links import plain_mean


def share_explained(sample: Sample, family: Family, y: Floats, mean: Floats) -> float:
    """The share of deviance that `mean` explains, beyond the best constant for these rows."""
    deviance = deviance_of(family, y, mean, sample.weight)
    if y.min() == y.max() and is_fitted_by_a_constant(sample, family, y[0]):
        return share_removed(deviance, 0.0)
    loss = family_problem(sample, family, y[None], intercept=True).loss
    null = loss.deviance(null_point(loss, len(y), intercept=True).totals)
    if isinstance(loss, SquaredLoss):
        null /= float(loss.factor[0]) ** 2
    return share_removed(deviance, null)


def deviance_of(family: Family, y: Floats, mean: Floats, weight: Floats | None) -> float:
    with np.errstate(all="ignore"):
        unit = family.deviance(np, y, plain_mean(np, mean, 1.0, 0.0), family.parameter)
    return float(np.sum(unit if weight is None else unit * weight))


def is_fitted_by_a_constant(sample: Sample, family: Family, value: float) -> bool:
    """Whether a response that is `value` in every row would be."""
    return value in family.support or sample.exposure is sample.offset is None


def share_removed(loss: float, null: float) -> float:
    """With scikit-learn's convention for when there is nothing to explain."""
    return 1 - loss / null if null > 0 else float(loss == 0)


def accuracy(sample: Sample, classes: tuple[Level, ...], predicted: Integers) -> float:
    """The weighted share of rows whose label is `classes[predicted]`."""
    return float(np.average(class_codes(sample, classes) == predicted, weights=sample.weight))


def class_codes(sample: Sample, classes: tuple[Level, ...]) -> Integers:
    """The position of each row's label among `classes`, or -1."""
    if len(sample.responses) != 1:
        raise DataError(f"y has {len(sample.responses)} columns, but the model predicts 1.")
    codes, labels = as_categories(sample.responses[0].column)
    known = {label: code for code, label in enumerate(classes)}
    if {isinstance(v, str) for v in labels}.isdisjoint(isinstance(v, str) for v in known):
        raise DataError(f"y holds {listed(labels, 3)}, but the classes are {listed(known, 3)}.")
    return np.array([known.get(label, -1) for label in labels])[codes]
