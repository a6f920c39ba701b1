"""A covariance matrix by its leading axes, which serves however many columns there are."""

import numpy as np

from surefit._saved import record
from surefit._types import Floats

# Rounding alone gives a correlation matrix eigenvalues of about a thousandth of this, relatively.
NEGLIGIBLE = 1e-12


@record
class Spectrum:
    """Of the columns divided by `scale`: `variances` along `axes`, and `rest` in every other way.

    If `rest` is zero, other directions are ignored.
    """

    scale: Floats
    axes: Floats  # (axis, column), orthonormal
    variances: Floats
    rest: float

    def is_valid(self) -> bool:
        return self.axes.shape == (*self.variances.shape, *self.scale.shape) and self.axes.ndim == 2

    @property
    def _rest_matters(self) -> bool:
        return self.rest > 0 and len(self.axes) < len(self.scale)

    def covariance(self) -> Floats:
        scaled = (self.axes.T * (self.variances - self.rest)) @ self.axes
        scaled[np.diag_indices_from(scaled)] += self.rest
        return np.asarray(scaled * self.scale * self.scale[:, None])

    def solve(self, vectors: Floats) -> Floats:
        """Each row times the inverse of the covariance."""
        scaled = vectors / self.scale
        along = scaled @ self.axes.T
        solved = (along / self.variances) @ self.axes
        if self._rest_matters:
            solved += (scaled - along @ self.axes) / self.rest
        return np.asarray(solved / self.scale)

    def inverse_root(self) -> Floats:
        """A lower triangle L, for which `L.T @ L` is the inverse of the covariance."""
        width = len(self.scale)
        beside = np.zeros((width, width))
        if self._rest_matters:
            beside = (np.eye(width) - self.axes.T @ self.axes) / np.sqrt(self.rest)
        whitener = np.vstack([beside, (self.axes / np.sqrt(self.variances)[:, None])[::-1]])
        return np.asarray(np.flip(np.linalg.qr(whitener[:, ::-1], "r")) / self.scale)

    def log_peak(self) -> float:
        """The log density of the Gaussian with this covariance, at its mean."""
        logs = np.log(2 * np.pi * self.variances).sum() + 2 * np.log(self.scale).sum()
        if self._rest_matters:
            logs += (len(self.scale) - len(self.axes)) * np.log(2 * np.pi * self.rest)
        return float(-logs / 2)

    def log_density(self, gaps: Floats) -> Floats:
        """The same at these departures from its mean."""
        deviations = np.sqrt(self.variances)
        whitened = gaps @ (self.axes / self.scale / deviations[:, None]).T
        squares = np.einsum("ij,ij->i", whitened, whitened)
        if self._rest_matters:
            beside = gaps / self.scale - (whitened * deviations) @ self.axes
            squares += np.einsum("ij,ij->i", beside, beside) / self.rest
        return np.asarray(self.log_peak() - squares / 2)


def descending_eigenpairs(symmetric: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues, none below zero, and eigenvectors as rows."""
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1].clip(0), np.ascontiguousarray(vectors.T[::-1])


def fixed_signs(axes: Floats) -> Floats:
    """For each row, the sign that makes its largest entry positive. Near ties go to the first."""
    sizes = np.abs(axes)
    largest = (sizes >= (1 - 1e-9) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return np.where(axes[np.arange(len(axes)), largest] < 0, -1.0, 1.0)
