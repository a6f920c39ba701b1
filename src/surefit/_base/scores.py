"""What `score` reports."""

import numpy as np

from surefit._base.responses import family_problem
from surefit._base.sample import Sample
from surefit._data.categories import Level
from surefit._data.columns import as_categories
from surefit._engines.losses import SquaredLoss
from surefit._engines.starting import null_point
from surefit._runtime.messages import listed
from surefit._types import Floats, Integers
from surefit.errors import DataError
from surefit.families import Family
from surefit.families._links import plain_mean


def share_explained(sample: Sample, family: Family, y: Floats, mean: Floats) -> float:
    """The share of deviance that `mean` explains, beyond the best constant for these rows."""
    with np.errstate(all="ignore"):
        unit = family.deviance(np, y, plain_mean(np, mean, 1.0, 0.0), family.parameter)
    deviance = float(np.sum(unit if sample.weight is None else unit * sample.weight))
    if y.min() == y.max() and (y[0] in family.support or sample.exposure is sample.offset is None):
        return float(deviance == 0)  # scikit-learn's convention when there is nothing to explain
    loss = family_problem(sample, family, y[None], intercept=True).loss
    null = loss.deviance(null_point(loss, len(y), intercept=True).totals)
    if isinstance(loss, SquaredLoss):
        null /= float(loss.factor[0]) ** 2
    return 1 - deviance / null if null > 0 else float(deviance == 0)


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
