"""The response's density at each row's fitted quantile, which sets a quantile fit's errors.

The three estimates are those of R's `summary.rq`, with Hall and Sheather's bandwidth.
"""

import math

import numpy as np
from scipy.special import ndtri

from surefit._design.design import Design
from surefit._engines.quantiles.fitting import QuantileSolver, weighted_quantile
from surefit._engines.quantiles.interior_point import Program, solve_program
from surefit._types import Floats

ON_THE_PLANE = 1e-9  # as a share of the mean absolute residual
_MOST_STEPS = 500


def _normal_density(z: Floats | float) -> Floats:
    return np.asarray(np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi))


def _hall_sheather(quantile: float, n: float) -> float:
    z = ndtri(quantile)
    return float(
        (ndtri(0.975) ** 2 * 1.5 * _normal_density(z) ** 2 / (2 * z * z + 1) / n) ** (1 / 3)
    )


def _bandwidth(quantile: float, n: float) -> float:
    width = _hall_sheather(quantile, n)
    while not 0 < quantile - width < quantile + width < 1:
        width /= 2
    return width


def by_neighbouring_fits(solver: QuantileSolver, quantile: float, n: float) -> Floats:
    """Hendricks and Koenker's: from the distance between fits at quantiles on either side."""
    width = _bandwidth(quantile, n)
    lower, upper = (solver.solve(quantile + side, _MOST_STEPS).coef for side in (-width, width))
    below = solver.residuals(lower)
    distance = below - solver.residuals(upper)
    apart = distance > ON_THE_PLANE * np.abs(below).mean()
    return np.divide(2 * width, distance, np.zeros(len(distance)), where=apart)


def by_kernel(residuals: Floats, counts: Floats | None, quantile: float, n: float) -> Floats:
    """Powell's: a normal kernel of each residual. It is zero throughout if they are all equal."""
    width = _bandwidth(quantile, n)
    centred = residuals - np.average(residuals, weights=counts)
    deviation = math.sqrt(np.average(centred**2, weights=counts) * n / (n - 1))
    if counts is None:
        low, high = np.quantile(residuals, [0.25, 0.75])
    else:
        low, high = _repeated(residuals, counts, np.array([0.25, 0.75]) * (n - 1))
    spread = (high - low) / 1.34
    spread = min(deviation, spread) if spread > ON_THE_PLANE * deviation else deviation
    reach = (ndtri(quantile + width) - ndtri(quantile - width)) * spread
    return _normal_density(residuals / reach) / reach if reach > 0 else np.zeros(len(residuals))


def by_order_statistics(
    residuals: Floats, counts: Floats | None, quantile: float, n: float, rank: int
) -> Floats:
    """One density for all rows, from the slope of the sorted residuals that are nearest zero."""
    counts, sizes = np.ones(len(residuals)) if counts is None else counts, np.abs(residuals)
    n_zero = counts[sizes <= ON_THE_PLANE * sizes.mean()].sum()
    span = max(rank + 1, math.ceil(n * _hall_sheather(quantile, n)))
    order, slope = np.argsort(sizes, kind="stable"), 0.0
    ranks = np.arange(n_zero, min(n_zero + span + 1, n))
    if len(ranks) > 2:
        nearest = np.sort(
            residuals[order[np.searchsorted(np.cumsum(counts[order]), ranks, "right")]]
        )
        positions = ranks - weighted_quantile(ranks, None, 0.5)
        line = Design.of_matrix(positions[:, None] / len(ranks), intercept=True)
        median = Program(line, nearest, np.ones(len(ranks)), 0.5, np.zeros((1, 2)))
        slope = solve_program(median, np.zeros((1, 2)), _MOST_STEPS).coef[0, 1] / len(ranks)
    is_sloped = slope * span > ON_THE_PLANE * sizes.mean()
    return np.full(len(residuals), 1 / (slope * (n - rank)) if is_sloped else 0.0)


def _repeated(values: Floats, counts: Floats, positions: Floats) -> Floats:
    """Interpolated order statistics, were each value repeated `counts` times."""
    order = np.argsort(values)
    ends, whole = np.cumsum(counts[order]), np.floor(positions)
    low, high = (values[order[np.searchsorted(ends, whole + k, "right")]] for k in (0, 1))
    return np.asarray(low + (positions - whole) * (high - low))
