"""Tweedie's power, by profile likelihood.

Between 1 and 2 the response is a Poisson number of gamma amounts. Its density is a sum over that
number, which only the rows with a positive response need.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy.special import gammaln

from surefit._chunks.lazy import summed
from surefit._engines.glm.newton import Solution
from surefit._engines.glm.objective import Point
from surefit._engines.glm.separation import Limit
from surefit._engines.losses.single import FamilyLoss
from surefit._runtime import progress
from surefit._runtime.compiling import helper, kernel
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats
from surefit.families._builtin import family_named

POWERS = (1.01, 1.99)
_TABLED_COUNTS = 1024
_NEGLIGIBLE_LOG = -36.0
_POWER_STEP = 1e-3


def estimate_power(
    loss: FamilyLoss,
    limit: Limit,
    solution: Solution,
    refit: Callable[[Point], Solution],
    repeats: Floats | None,
) -> tuple[FamilyLoss, Solution, float]:
    """The loss at the best power, the solution there, and the power's standard error."""
    density = _Density(loss, repeats)

    def misfit(power: float) -> float:
        nonlocal solution, loss
        progress.report("power {:.4f}", power)
        family = family_named("tweedie", loss.family.link, power=float(power))
        loss, remaining = dataclasses.replace(loss, family=family), limit.objective.loss
        assert isinstance(remaining, FamilyLoss)
        remaining = dataclasses.replace(remaining, family=family)
        limit.objective = dataclasses.replace(limit.objective, loss=remaining)
        solution = refit(limit.objective.evaluate(solution.point.coef, "expected"))
        return -density.log_likelihood(float(power), solution.point.totals[0])

    found = scipy.optimize.minimize_scalar(misfit, bounds=POWERS, options={"xatol": 1e-6})
    power = min(POWERS, key=lambda end: abs(end - found.x))
    if abs(power - found.x) < _POWER_STEP:
        misfit(power)
        return loss, solution, math.nan
    bend = misfit(found.x - _POWER_STEP) + misfit(found.x + _POWER_STEP) - 2 * misfit(found.x)
    return loss, solution, _POWER_STEP / math.sqrt(bend) if bend > 0 else math.nan


class _Density:
    def __init__(self, loss: FamilyLoss, repeats: Floats | None) -> None:
        positive = loss.values > 0
        self._log_y = np.log(loss.values[positive])
        self._counts = np.ones_like(self._log_y) if repeats is None else repeats[positive]
        weight = self._counts if loss.weight is None else loss.weight[positive]
        self._log_precision = np.log(weight / self._counts)

    def log_likelihood(self, power: float, deviance: float) -> float:
        """At the best dispersion, found by Newton's method on its logarithm."""
        shape = (2 - power) / (power - 1)
        log_size = (2 - power) * self._log_y + self._log_precision
        exposed = deviance / 2 + np.sum(self._counts * np.exp(log_size)) / (power - 1) / (2 - power)
        log_rate = log_size - math.log(2 - power)  # of the Poisson number, at unit dispersion
        counts = np.arange(_TABLED_COUNTS)
        table = gammaln(counts + 1) + gammaln(counts * shape)
        log_dispersion = math.log(max(deviance, 1e-12 * exposed) / self._counts.sum())

        for _ in range(100):
            value, mean, variance = _series(log_rate, log_dispersion, self._counts, shape, table)
            cost = exposed * math.exp(-log_dispersion)
            slope, bend = cost - (1 + shape) * mean, (1 + shape) ** 2 * variance - cost
            step = min(max(-slope / bend, -1), 1) if bend < 0 else math.copysign(0.5, slope)
            if abs(step) < 1e-5:
                break
            log_dispersion += step
        return float(value - cost + slope * step / 2)


@summed()
def _series(log_rate: Floats, shift: float, weight: Floats, shape: float, table: Floats) -> Any:
    chunks = row_chunks(len(log_rate), 300)

    def add_up(start: int) -> Floats:
        rows = slice(start, start + chunks.step)
        return np.array(_sum_series(log_rate[rows] - shift, weight[rows], shape, table))

    return ordered_sum(add_up, chunks)


@helper
def _log_term(count: float, log_z: float, shape: float, table: Floats) -> float:
    if count < len(table):
        return float(count * log_z - table[int(count)])
    return count * log_z - math.lgamma(count + 1) - math.lgamma(count * shape)


@kernel
def _sum_series(
    log_rate: Floats, weight: Floats, shape: float, table: Floats
) -> tuple[float, float, float]:
    """Weighted sums of each series' logarithm, and of the mean and variance of its index."""
    value = mean = variance = 0.0
    for row in range(len(log_rate)):
        log_z = (1 + shape) * log_rate[row] + shape * math.log(shape)
        peak = max(np.floor(math.exp(log_rate[row]) + 0.5), 1.0)
        # A wide bell of terms is summed to rounding by every few of them.
        stride = max(np.floor(math.sqrt(peak / (1 + shape)) / 2), 1.0)
        top = _log_term(peak, log_z, shape, table)
        total, first, second = 1.0, 0.0, 0.0
        for step in (-stride, stride):
            gap = step
            while peak + gap >= 1:
                drop = _log_term(peak + gap, log_z, shape, table) - top
                if not drop > _NEGLIGIBLE_LOG:
                    break
                term = math.exp(drop)
                total, first, second = total + term, first + gap * term, second + gap * gap * term
                gap += step
        value += weight[row] * (top + math.log(total * stride))
        mean += weight[row] * (peak + first / total)
        variance += weight[row] * (second / total - (first / total) ** 2)
    return value, mean, variance
