"""EM for Gaussian mixtures. An *update* turns expected moments into the next mixture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from surefit._chunks.lazy import each, row_numbers, stream_of, summed
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.mixtures.tiles import TILE, Gaussians, by_tile, expected_moments, tiles_of
from surefit._runtime.progress import report
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import DataError

Shape = Literal["full", "tied", "diag", "spherical"]
SHAPES = ("full", "tied", "diag", "spherical")

_NO_LABELS = np.empty((0, 0))
_MOST_CANCELLATION = 1e4


@record
class Mixture:
    shares: Floats
    means: Floats
    covariances: Floats  # a matrix for each component, or its diagonal
    bonuses: Floats  # added to each log density: the log of the share, or its variational stand-in

    def is_valid(self) -> bool:
        count, width = self.means.shape
        return self.shares.shape == self.bonuses.shape == (count,) and self.covariances.shape in (
            (count, width),
            (count, width, width),
        )

    def roots(self) -> Floats:
        """The inverse of each covariance's Cholesky factor."""
        if self.covariances.ndim == 2:
            if self.covariances.min() > 0:
                return 1 / np.sqrt(self.covariances)
        else:
            factors = [dpotrf(covariance, lower=True) for covariance in self.covariances]
            if not any(failure for _, failure in factors):
                return np.array([dtrtri(factor, lower=True)[0] for factor, _ in factors])
        raise DataError(
            "A component has no variance in some direction. Leave reg_covar at 'auto', or raise it."
        )

    def gaussians(self) -> Gaussians:
        roots = self.roots()
        constants = np.log(diagonals(roots)).sum(axis=1) - roots.shape[1] / 2 * np.log(2 * np.pi)
        return Gaussians.of(self.means, roots, constants + self.bonuses)


def diagonals(matrices: Floats) -> Floats:
    """A writable view."""
    return matrices if matrices.ndim == 2 else np.einsum("kii->ki", matrices)


def outer_squares(vectors: Floats, like: Floats) -> Floats:
    """Each row's product with itself: whole or only its diagonal, as in `like`."""
    return vectors * vectors if like.ndim == 2 else vectors[:, :, None] * vectors[:, None]


def per_component(values: Floats, like: Floats) -> Floats:
    return values.reshape(-1, *(1,) * (like.ndim - 1))


class Expected(NamedTuple):
    counts: Floats
    means: Floats
    covariances: Floats  # as in a `Mixture`
    log_likelihood: float  # the weighted sum over rows


# Gives the next mixture, and what its objective adds to the log likelihood.
Update = Callable[[Expected], tuple[Mixture, float]]


class Tiled:
    """The training rows, copied once into tiles."""

    def __init__(self, matrix: Matrix, weight: Floats | None, shape: Shape) -> None:
        self.matrix, self._is_full = matrix, shape in ("full", "tied")
        self.tiles, self.weight = each(tiles_of, matrix), each(_tiled_weight, matrix, weight)
        self.total = float(matrix.n_rows if weight is None else weight.sum())

    def _pass(self, model: Gaussians, labels: Floats) -> Expected:
        sums, width = _sums(model, self.tiles, self.weight, labels), self.matrix.width
        counts = sums[:, 0, 0] + 1e-15 * self.total / self.matrix.n_rows  # none is quite empty
        shifts = sums[:, 1, :width] / counts[:, None]
        squares = sums[:, 2:, :width][:, :width] if self._is_full else sums[:, 2, :width]
        covariances = squares / per_component(counts, squares) - outer_squares(shifts, squares)
        return Expected(counts, model.anchors[:, :width] + shifts, covariances, sums[0, 0, 1])

    def _moments(self, model: Gaussians, labels: Floats = _NO_LABELS) -> Expected:
        found, width = self._pass(model, labels), self.matrix.width
        # Sums about the old means lose digits if a mean has just moved by many deviations.
        moves = np.square(found.means - model.anchors[:, :width])
        if (moves > _MOST_CANCELLATION * diagonals(found.covariances)).any():
            found = self._pass(model.about(found.means), labels)
        return found

    def expected(self, mixture: Mixture) -> Expected:
        return self._moments(mixture.gaussians())

    def of_partition(self, labels: Integers, centres: Floats) -> Expected:
        count, width = centres.shape
        roots = np.zeros((count, width, width) if self._is_full else (count, width))
        if (stream := stream_of(self.matrix)) is not None and stream_of(labels) is None:
            labels = each(np.take, labels, row_numbers(stream))
        return self._moments(Gaussians.of(centres, roots, np.zeros(count)), each(by_tile, labels))


def _tiled_weight(matrix: Matrix, weight: Floats | None) -> Floats:
    return by_tile(np.ones(matrix.n_rows) if weight is None else weight)


@summed()
def _sums(model: Gaussians, tiles: Floats, weight: Floats, labels: Floats) -> Any:
    chunks = row_chunks(len(tiles), TILE * model.work, max(2 * model.roots.size, 100_000))

    def of_chunk(start: int) -> Floats:
        own = slice(start, start + chunks.step)
        return expected_moments(model, tiles[own], weight[own], labels[own])

    return ordered_sum(of_chunk, chunks)


@dataclass
class Likelihood:
    """The maximum-likelihood update, with `floor` added to each column's variance."""

    shape: Shape
    floor: Floats

    def constrained(self, found: Expected) -> Floats:
        """The covariances, in the mixture's shape and with the floor."""
        covariances = found.covariances.copy()
        if self.shape == "tied":
            covariances[:] = np.tensordot(found.counts / found.counts.sum(), covariances, 1)
        variances = diagonals(covariances)
        # The second term keeps a matrix with wild values positive definite despite rounding.
        variances[:] = variances.clip(0) * (1 + 1e-12 * self.floor.any()) + self.floor
        if self.shape == "spherical":
            variances[:] = variances.mean(axis=1, keepdims=True)
        return covariances

    def __call__(self, found: Expected) -> tuple[Mixture, float]:
        shares = found.counts / found.counts.sum()
        return Mixture(shares, found.means, self.constrained(found), np.log(shares)), 0.0


class Run(NamedTuple):
    mixture: Mixture
    trace: Floats  # the objective per unit of weight, before each update
    converged: bool


def run_em(
    rows: Tiled, update: Update, start: tuple[Mixture, float], max_iter: int, tol: float
) -> Run:
    (mixture, extra), trace = start, []
    for step in range(max_iter):
        found = rows.expected(mixture)
        trace.append((found.log_likelihood + extra) / rows.total)
        mixture, extra = update(found)
        report("step {}, objective {:.6g}", step + 1, trace[-1])
        if step and abs(trace[-1] - trace[-2]) < tol:
            return Run(mixture, np.array(trace), True)
    return Run(mixture, np.array(trace), False)


def local_variances(matrix: Matrix, variances: Floats) -> Floats:
    """Each column's variance, or less where that is due to outliers or to gaps between clusters."""
    some = np.sort(matrix.block(np.arange(0, matrix.n_rows, -(-matrix.n_rows // 512))), axis=0)
    steps = np.diff(some[np.linspace(0, len(some) - 1, 33).astype(int)], axis=0)
    rising = (steps > 0).sum(axis=0)
    middle = np.sort(steps, axis=0)[-1 - rising // 2, np.arange(matrix.width)]
    local = np.square(10 * middle)  # for a Gaussian column, about its variance
    return np.where(local > 0, np.minimum(variances, local), variances)
