"""Losses as a pass takes them: an output for every class, and the response on its own scale."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from surefit._design.sweep import Batch, RowFunction, Rows
from surefit._engines.descent.state import Moments
from surefit._engines.losses.single import FamilyLoss, Loss, SquaredLoss, weighted_mean
from surefit._engines.losses.softmax import SoftmaxLoss
from surefit._runtime import scalar
from surefit._runtime.compiling import summing_kernel
from surefit._types import Floats, Integers

_FAR_AHEAD = 300.0


@dataclass
class HingeLoss(Loss):
    """Each class against the rest, or the second of two. `values[0]` holds each row's class."""

    n_classes: int
    is_squared: bool

    @property
    def n_outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    @property
    def n_grams(self) -> int:
        return self.n_outputs

    def deviance(self, totals: Floats) -> float:
        return 2 * float(totals[0])

    @property
    def function(self) -> RowFunction:
        return _hinge_rows

    def parameters(self, observed: bool) -> Floats:
        return np.array([float(self.n_classes == 2), float(self.is_squared)])


@RowFunction
@summing_kernel
def _hinge_rows(rows: Rows, first: int, count: int, batch: Batch) -> None:
    """The plain hinge's curvature, on average, is of the order of the share of rows inside it."""
    y, is_squared, total = rows.values[0, first:], rows.parameters[1] > 0, 0.0
    curvature = batch.curvature if len(batch.curvature) else batch.scratch
    for k in range(len(batch.eta)):
        for row in range(count):
            sign = scalar.where(y[row] == k + rows.parameters[0], 1.0, -1.0)
            slack = scalar.maximum(1.0 - sign * batch.eta[k, row], 0.0)
            weight = scalar.where(slack > 0.0, batch.weight[row], 0.0)
            batch.score[k, row] = weight * sign * scalar.where(is_squared, 2.0 * slack, 1.0)
            curvature[k, row] = weight * scalar.where(is_squared, 2.0, 1.0)
            total += weight * slack * scalar.where(is_squared, slack, 1.0)
    batch.totals[0] += total


def symmetric_softmax(codes: Integers, weight: Floats | None, n_classes: int) -> Loss:
    """No class is the reference: that part goes to an extra one, which is never likely."""
    return SoftmaxLoss(
        codes[None].astype(np.float64) + 1, weight, np.full(len(codes), _FAR_AHEAD), n_classes + 1
    )


def unscaled(loss: Loss) -> Loss:
    if not isinstance(loss, SquaredLoss):
        return loss
    return dataclasses.replace(loss, centre=[0.0] * loss.n_outputs, factor=[1.0] * loss.n_outputs)


def has_fixed_dispersion(loss: Loss) -> bool:
    if isinstance(loss, FamilyLoss):
        return loss.family.fixed_dispersion
    return not (loss.is_quadratic or (isinstance(loss, HingeLoss) and loss.is_squared))


def response_moments(loss: Loss) -> Moments:
    """For each output: of the response, or of the indicator of its class."""
    values, weight = np.atleast_2d(loss.values), loss.weight
    total = float(values.shape[1] if weight is None else weight.sum())
    if isinstance(loss, SoftmaxLoss | HingeLoss):
        totals = np.bincount(values[0].astype(np.intp), weight, loss.n_classes)
        shares = totals[-loss.n_outputs :] / total
        return Moments(total, shares, shares * (1 - shares))
    mean = weighted_mean(values, weight)
    return Moments(total, mean, weighted_mean(np.square(values - mean[:, None]), weight))


def first_intercepts(loss: Loss, response: Moments) -> Floats:
    """Finite even if these rows lack a class, or have no events."""
    half_row = 0.5 / loss.values.shape[-1]
    if isinstance(loss, HingeLoss):
        return 2 * response.mean - 1
    if isinstance(loss, SoftmaxLoss):
        return np.asarray(np.log(response.mean + half_row))
    if isinstance(loss, FamilyLoss) and (edge := response.mean[0]) in loss.family.link.limits:
        inside = np.full(len(loss.values), edge + math.copysign(half_row, 0.5 - edge))
        loss = dataclasses.replace(loss, values=inside)
    return next(iter(loss.intercepts()), np.zeros(1))
