"""The classes differ in spread, and a linear discriminant gives them one covariance."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, Skip, graded, spelled
from surefit._checks.points import cloud, leading
from surefit._checks.remedies import recast
from surefit._checks.trying import tried
from surefit._generative.discriminants import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from surefit._runtime.messages import listed
from surefit._types import Floats

_LEAST_DIVERGENCE = 0.02  # nats for each row
_LEAST_GAIN = 0.05
_FLOOR = 1e-6  # under each variance, as a share of the pooled one


def applies(context: Context) -> bool:
    return isinstance(context.model, LinearDiscriminantAnalysis)


def _box_test(covariances: Floats, freedom: Floats) -> tuple[float, float]:
    """Box's M for each row, less what chance would give; and its p-value."""
    total, width, extra = freedom.sum(), covariances.shape[1], len(freedom) - 1
    pooled = np.tensordot(freedom, covariances, 1) / total
    m = total * np.linalg.slogdet(pooled)[1] - freedom @ np.linalg.slogdet(covariances)[1]
    shape = (2 * width**2 + 3 * width - 1) / (6 * (width + 1) * extra)
    m *= 1 - shape * (np.sum(1 / freedom) - 1 / total)
    df = extra * width * (width + 1) / 2
    return (m - df) / (2 * total), float(scipy.special.chdtrc(df, max(m, 0)))


def run(context: Context) -> Iterator[Finding]:
    model, own = context.model, context.shared(cloud)
    (measured,) = np.nonzero(own.has_units & (np.ptp(own.dense, axis=0) > 0))
    counts = np.bincount(own.y)
    (codes,) = np.nonzero(counts > len(measured) + 2)
    if len(codes) < 2 or not len(measured):
        raise Skip("it needs measured columns, and two classes with more rows than those.")
    x, freedom = own.dense[:, measured], counts[codes].astype(np.float64) - 1
    covariances = np.array([np.atleast_2d(np.cov(x[own.y == code].T)) for code in codes])
    scale = np.sqrt(np.average(covariances, 0, freedom).diagonal() + _FLOOR * x.var(axis=0))
    covariances = covariances / np.outer(scale, scale) + _FLOOR * np.eye(len(scale))
    divergence, chance = _box_test(covariances, freedom)
    if divergence < _LEAST_DIVERGENCE or chance > LEVEL:
        return
    shrinkage = model.shrinkage if model.shrinkage is not None or own.has_units.all() else "auto"
    arguments = {} if shrinkage is None else {"shrinkage": shrinkage}
    rebuild = partial(recast, QuadraticDiscriminantAnalysis, priors=model.priors, **arguments)
    if not (gain := tried(context, rebuild(model))).reaches(_LEAST_GAIN):
        return
    gaps, sizes = covariances - np.average(covariances, 0, freedom), np.zeros(len(own.origins))
    sizes[measured] = freedom @ np.square(gaps).sum(axis=2)
    names, j = leading(own.by_column(sizes), 0.3), sizes[measured].argmax()
    label, classes = model.column_names_[measured[j]], model.classes_[codes].tolist()
    deviations = np.sqrt(covariances[:, j, j]) * scale[j]
    order = np.argsort(-deviations)
    if deviations.max() > 1.3 * deviations.min():
        how = (
            f"spread: the standard deviation of {label!r} is {deviations.max():.3g} in class "
            f"{classes[order[0]]!r}, and {deviations.min():.3g} in {classes[order[-1]]!r}"
        )
        draw = partial(
            pictures.bars,
            [classes[k] for k in order],
            deviations[order],
            f"standard deviation of {label}, by class",
            None,
        )
    else:
        how = f"the correlations among {listed(names, 4)}"
        draw = partial(gain.draw, "one covariance", "one for each class")
    yield Finding(
        "unequal_covariance",
        graded(gain.share, 0.1, 0.4),
        names,
        gain.share,
        f"The classes differ in {how}. A covariance for each lowers {gain}.",
        f"Use sf.QuadraticDiscriminantAnalysis({spelled(arguments)}).",
        breaks="predictions",
        draw=draw,
        rebuild=rebuild,
    )
