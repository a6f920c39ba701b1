"""The Gaussian linear model with a Gaussian prior: its evidence, and its posterior."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from surefit._design.design import Design
from surefit._engines.squares.spectrum import Spectrum
from surefit._saved import record
from surefit._types import Floats

_BLOCK_CELLS = 2**20
_GRID = np.linspace(-40, 25, 131)  # logarithms of the penalty over the largest eigenvalue
_ZOOMS, _FRACTIONS = 3, np.linspace(0, 1, 25)


@record
class Posterior:
    """Independent *axes* of coefficients, in the user's units. Across them, the prior remains."""

    axes: Floats  # (axis, column)
    variances: Floats  # along each
    unexplored_variance: float  # the prior's, or 0 if the axes span everything
    centres: Floats  # of the columns
    scales: Floats  # what multiplies a centred column before the prior applies
    level_variance: float  # of the mean response; 0 without an intercept
    prior_variance: float
    noise_variance: float
    log_evidence: float

    def is_valid(self) -> bool:
        return (
            self.axes.shape == (*self.variances.shape, *self.centres.shape)
            and self.scales.shape == self.centres.shape
        )

    def _prior_axes(self) -> Floats:
        axes = np.diag(self.scales)
        axes[:, 0] -= self.scales * self.centres
        return axes

    def covariance(self) -> Floats:
        total: Floats = (self.axes.T * (self.variances - self.unexplored_variance)) @ self.axes
        if self.unexplored_variance:
            total += self.unexplored_variance * (prior := self._prior_axes()).T @ prior
        total[0, 0] += self.level_variance
        return total

    def coefficient_variances(self) -> Floats:
        prior = self.scales**2
        prior[0] += np.sum(prior * self.centres**2)
        total = (
            self.variances - self.unexplored_variance
        ) @ self.axes**2 + self.unexplored_variance * prior
        total[0] += self.level_variance
        return np.asarray(np.maximum(total, 0))

    def mean_variances(self, along_axes: Floats, design: Design) -> Floats:
        """For rows with these products with `axes`, as (axis, row)."""
        squares = along_axes * along_axes
        total = np.einsum("a,ar->r", self.variances, squares) + self.level_variance
        if self.unexplored_variance:
            lengths, step = np.zeros(design.n_rows), _BLOCK_CELLS // design.n_rows + 1
            for own in (slice(first, first + step) for first in range(0, design.n_columns, step)):
                lengths += np.square(
                    (design.given_columns(own) - self.centres[own]) * self.scales[own]
                ).sum(1)
            total += self.unexplored_variance * np.maximum(lengths - squares.sum(0), 0)
        return np.asarray(total)


def best_variances(
    spectrum: Spectrum, n_free: float, prior: float | None, noise: float | None
) -> tuple[float, float, float]:
    """The prior and noise variances that are not given, and the log evidence; in the loss's units.

    `n_free` is the number of observations, less one for an intercept, whose prior is flat.
    """
    values, squares, null = spectrum.values, spectrum.products[0] ** 2, spectrum.null_deviances[0]

    def at(log_ratios: Floats) -> tuple[Floats, Any, Floats]:
        ratios = np.exp(log_ratios)
        widened = values / ratios[:, None] + 1
        misfit = np.maximum(null - (squares / widened).sum(1) / ratios, max(1e-15 * null, 1e-200))
        own = noise or (prior * ratios if prior else misfit / max(n_free, 1))
        volume = n_free * np.log(2 * math.pi * own) + np.log(widened).sum(1)
        return own / ratios, own, -0.5 * (volume + misfit / own)

    if prior and noise:
        best = math.log(noise / prior)
    else:
        best = _peak(lambda points: at(points)[2], math.log(values.max(initial=1e-100)) + _GRID)
    prior, noise, evidence = np.hstack(at(np.array([best]))).tolist()
    return prior, noise, evidence


def _peak(heights_at: Callable[[Floats], Floats], points: Floats) -> float:
    """By ever finer grids and then a parabola, as many points cost hardly more than one."""
    heights = heights_at(points)
    for _ in range(_ZOOMS):
        best = int(heights.argmax())
        low, high = points[max(best - 1, 0)], points[min(best + 1, len(points) - 1)]
        heights = heights_at(points := low + (high - low) * _FRACTIONS)
    best = int(heights.argmax())
    if best in (0, len(points) - 1):
        return float(points[best])
    rise, fall = heights[best] - heights[best - 1], heights[best] - heights[best + 1]
    return float(points[best] + (points[1] - points[0]) * (rise - fall) / (rise + fall) / 2)
