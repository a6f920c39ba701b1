"""The negative binomial's theta, by maximum likelihood.

Theta and the coefficients are orthogonal parameters, so fitting each in turn converges fast.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import digamma, polygamma

from surefit._chunks.lazy import add_fields, add_up, each, on_sample
from surefit._design.design import as_vector
from surefit._engines.glm.newton import TOLERANCE, Solution
from surefit._engines.glm.objective import Point
from surefit._engines.glm.separation import Limit
from surefit._engines.losses.single import FamilyLoss, weighted_mean
from surefit._runtime import scalar
from surefit._runtime.compiling import summing_kernel
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats
from surefit.families._builtin import family_named
from surefit.families._likelihoods import tally

_POISSON_LIKE = 1e6  # theta this many times the mean count cannot be told from infinity
_MOST_STEPS = 100


def estimate_theta(
    loss: FamilyLoss, limit: Limit, solution: Solution, refit: Callable[[Point], Solution]
) -> tuple[FamilyLoss, Solution, float]:
    """The loss at the best theta, the solution there, and theta's standard error."""
    family, design = loss.family, limit.objective.design
    for _ in range(_MOST_STEPS):
        remaining = limit.objective.loss  # separated rows have no weight in it
        assert isinstance(remaining, FamilyLoss)
        likelihood = _ThetaLikelihood(loss.values, remaining.weight)
        mean = each(family.link.inverse, design.matvec(solution.coef, loss.offset)[0])
        theta = likelihood.maximise(mean, family.parameter)
        # Near the Poisson limit, rounding blurs theta, but then its value hardly matters.
        change = abs(1 / theta - 1 / family.parameter)
        if change <= max(limit.tolerance / theta, 1e-2 * TOLERANCE / max(loss.mean_response, 1)):
            break
        family = family_named("negative_binomial", family.link, theta=theta)
        remaining = dataclasses.replace(remaining, family=family)
        limit.objective = dataclasses.replace(limit.objective, loss=remaining)
        solution = refit(limit.objective.evaluate(solution.point.coef, "expected"))
    else:
        solution.status = "exhausted"
    error = likelihood.standard_error(mean, family.parameter)
    return dataclasses.replace(loss, family=family), solution, error


def best_theta(y: Floats, weight: Floats | None, mean: Floats) -> float:
    return _ThetaLikelihood(y, weight).maximise(mean, 1.0)


class _Counts:
    def __init__(self, y: Floats, weight: Floats | None) -> None:
        self._y, self._weight = as_vector(y), as_vector(weight)
        self._counts, self._frequencies = tally(y, weight)

    def derivatives(self, mean: Floats, theta: float) -> tuple[float, float]:
        y, weight, mu = self._y, self._weight, as_vector(mean)
        chunks = row_chunks(len(y), 10)

        def add_up(start: int) -> Floats:
            rows = slice(start, start + chunks.step)
            return np.array(_mean_terms(y[rows], mu[rows], weight[rows], theta))

        first, second = ordered_sum(add_up, chunks)
        shifted = self._counts + theta
        first += np.sum(self._frequencies * (digamma(shifted) - digamma(theta)))
        second += np.sum(self._frequencies * (polygamma(1, shifted) - polygamma(1, theta)))
        return float(first), float(second)


class _ThetaLikelihood:
    def __init__(self, y: Floats, weight: Floats | None) -> None:
        self._rows = each(_Counts, y, weight)
        self._largest = _POISSON_LIKE * max(weighted_mean(*on_sample((y, weight))), 1.0)

    def derivatives(self, mean: Floats, theta: float) -> Any:
        """The first and second derivatives of the log-likelihood in theta."""
        return add_up(_Counts.derivatives, self._rows, mean, theta, merge=add_fields)

    def maximise(self, mean: Floats, start: float) -> float:
        """Newton's method on log(theta), inside a bracket. Infinite without overdispersion."""
        low, high = -math.inf, math.inf
        position = math.log(min(start, self._largest))
        for _ in range(_MOST_STEPS):
            theta = math.exp(position)
            first, second = self.derivatives(mean, theta)
            if first > 0 and theta >= 0.999 * self._largest:
                return math.inf
            low, high = (position, high) if first > 0 else (low, position)
            bend = first + theta * second
            step = min(max(-first / bend, -2), 2) if bend < 0 else math.copysign(2, first)
            if abs(step) < 1e-7 or high - low < 1e-9:
                return math.exp(min(max(position + step, low), high))
            position = position + step if low < position + step < high else (low + high) / 2
        return math.exp(position)

    def standard_error(self, mean: Floats, theta: float) -> float:
        information = -self.derivatives(mean, theta)[1] if math.isfinite(theta) else 0.0
        return information**-0.5 if information > 0 else math.nan


@summing_kernel
def _mean_terms(y: Floats, mu: Floats, weight: Floats, theta: float) -> tuple[float, float]:
    first = second = 0.0
    for row in range(len(y)):
        w, inverse = weight[row] if len(weight) else 1.0, 1.0 / (theta + mu[row])
        gap = (mu[row] - y[row]) * inverse
        first += w * (gap - scalar.log1p(mu[row] / theta))
        second += w * (mu[row] / theta - gap) * inverse
    return first, second
