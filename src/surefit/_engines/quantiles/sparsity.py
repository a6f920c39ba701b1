"""The response's density at each row's fitted quantile, which sets a quantile fit's errors.

Bandwidths are Hall and Sheather's. All but the adaptive estimate are those of R's `summary.rq`.
"""

import math

import numpy as np
from scipy.special import ndtri

from surefit._design.design import Design
from surefit._engines.quantiles.fitting import QuantileSolver, weighted_quantile
from surefit._engines.quantiles.interior_point import Program, solve_program
from surefit._types import Floats, Mask

ON_THE_PLANE = 1e-9  # as a share of the mean absolute residual
_MOST_STEPS = 500
# The rows within one deviation of the narrow and the wide kernel, over Hall and Sheather's count.
_REACHES = np.array([1.2, 1.7])
_ORDINARY_LEVERAGE = 3  # times the mean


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
    low, high = _repeated(residuals, counts, np.array([0.25, 0.75]) * (n - 1))
    spread = (high - low) / 1.34
    spread = min(deviation, spread) if spread > ON_THE_PLANE * deviation else deviation
    reach = (ndtri(quantile + width) - ndtri(quantile - width)) * spread
    return _normal_density(residuals / reach) / reach if reach > 0 else np.zeros(len(residuals))


def by_adaptive_kernel(
    residuals: Floats, counts: Floats | None, quantile: float, n: float, leverage: Floats, rank: int
) -> Floats:
    """Powell's, with a reach that is counted in rows, so that it suits any shape of noise.

    A wide kernel tells steadily how rows differ. It flattens the density, and the rows that the fit
    has put on its plane inflate it, so a narrow kernel without those rows sets the level.
    """
    sizes = np.abs(residuals)
    counts = np.ones(len(sizes)) if counts is None else counts
    is_off = _is_off_plane(sizes, counts)
    n_off, n_near = counts[is_off].sum(), _hall_sheather(quantile, n) * n
    positions = np.minimum(_REACHES * n_near, n_off - 1)
    narrow, wide = _repeated(sizes[is_off], counts[is_off], positions)
    n_placed = min(n - n_off, rank)
    near = np.sum(counts * _normal_density(residuals / narrow)) - n_placed * _normal_density(0.0)
    # Few rows bear on a rare level's coefficient, so they need the reach of a small sample.
    reach = wide * np.cbrt(np.maximum(leverage * (n / rank / _ORDINARY_LEVERAGE), 1))
    shape = _normal_density(residuals / reach) / reach
    return np.asarray(shape * (near / narrow / (n - n_placed) * n / np.sum(counts * shape)))


def _is_off_plane(sizes: Floats, counts: Floats) -> Mask:
    return np.asarray(sizes > ON_THE_PLANE * np.sum(sizes * counts) / counts.sum())


def by_order_statistics(
    residuals: Floats, counts: Floats | None, quantile: float, n: float, rank: int
) -> Floats:
    """One density for all rows, from the slope of the sorted residuals that are nearest zero."""
    counts, sizes = np.ones(len(residuals)) if counts is None else counts, np.abs(residuals)
    n_zero = counts[~_is_off_plane(sizes, counts)].sum()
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


def _repeated(values: Floats, counts: Floats | None, positions: Floats) -> Floats:
    """Interpolated order statistics, were each value repeated `counts` times."""
    ranks = np.array([np.floor(positions), np.ceil(positions)], np.intp)
    if counts is None or counts.max() == 1:
        low, high = np.sort(values)[ranks]
    else:
        order = np.argsort(values)
        low, high = values[order[np.searchsorted(np.cumsum(counts[order]), ranks, "right")]]
    return np.asarray(low + (positions - ranks[0]) * (high - low))
