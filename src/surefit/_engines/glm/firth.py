"""Firth's penalty: half the log-determinant of the information, which is Jeffreys' prior.

It falls to minus infinity wherever fitted means run to the end of their range, so the optimum is
finite even under separation. With a canonical link it also removes the leading term of the bias.
"""

import math

import numpy as np

from surefit._chunks.lazy import by_chunk
from surefit._engines.glm.leverage import predictor_covariances, predictor_variances
from surefit._engines.glm.newton import Solution, descend, tolerance_for
from surefit._engines.glm.objective import Factored, Information, Objective, Point
from surefit._engines.losses.single import FamilyLoss
from surefit._linalg.cholesky import InverseRoot
from surefit._types import Floats


class Jeffreys(Objective):
    """Its curvature is that of the loss alone, which quasi-Newton updates then correct."""

    def evaluate(self, coef: Floats, information: Information | None = None) -> Point:
        point = super().evaluate(coef, "expected")
        if not (isinstance(point.curvature, Factored) and point.curvature.is_definite):
            return Point(coef, math.inf, point.descent, point.totals, None, None)
        root, loss = point.curvature.root, self.loss
        if isinstance(loss, FamilyLoss):
            slopes = self._family_slopes(loss, coef, root)
        else:
            slopes = self._class_slopes(coef, root)
        slopes *= 0.5 if loss.weight is None else 0.5 * loss.weight
        point.value -= 0.5 * root.log_determinant()
        point.descent = point.descent + self.design.rmatvec(slopes)
        return point

    @by_chunk
    def _family_slopes(self, loss: FamilyLoss, coef: Floats, root: InverseRoot) -> Floats:
        """The log-determinant's derivative in each row's predictor, at unit weight."""
        family = loss.family
        assert family.variance_slope is not None
        with np.errstate(all="ignore"):  # of fields that are not read
            mean = family.link.mean(np, self.design.matvec(coef, loss.offset))
        gain = mean.slope / family.variance(np, mean, family.parameter)
        bend = 2 * mean.curvature - gain * mean.slope * family.variance_slope(
            np, mean, family.parameter
        )
        return np.asarray(predictor_variances(self.design, root) * gain * bend)

    @by_chunk
    def _class_slopes(self, coef: Floats, root: InverseRoot) -> Floats:
        slopes = self.row_results(coef, len(coef))[len(coef) :]
        for rows, forms in predictor_covariances(self.design, root):
            probability = slopes[:, rows].T
            pull = forms.diagonal(axis1=1, axis2=2) - 2 * np.einsum(
                "iab,ib->ia", forms, probability
            )
            slopes[:, rows] *= (pull - np.sum(probability * pull, axis=1, keepdims=True)).T
        return slopes


def maximise_penalised(objective: Jeffreys, coef: Floats, scale: float, max_iter: int) -> Solution:
    # The null deviance is zero if every count is the same.
    scale = max(scale, 1.0)
    return descend(objective, objective.evaluate(coef), scale, tolerance_for(objective), max_iter)
