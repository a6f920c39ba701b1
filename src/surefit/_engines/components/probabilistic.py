"""Probabilistic PCA on rows with gaps: each row's posterior, and EM."""

from typing import NamedTuple

import numpy as np

from surefit._engines.components.principal import Principal
from surefit._engines.matrices.matrix import Matrix, Span
from surefit._runtime.progress import report
from surefit._types import Floats

LEAST_NOISE = 1e-14  # as a share of the largest variance


class Factors(NamedTuple):
    """`x = mean + z @ loadings + noise`, with z standard normal."""

    mean: Floats
    loadings: Floats  # (factor, column)
    noise: float  # its variance

    @classmethod
    def closed_form(cls, found: Principal, total_weight: float) -> "Factors":
        variances, rest = found.squares / total_weight, len(found.mean) - len(found.axes)
        noise = max(found.dropped / total_weight / rest, LEAST_NOISE * variances[0])
        return cls(found.mean, found.axes * np.sqrt((variances - noise).clip(0))[:, None], noise)

    @property
    def work(self) -> float:
        count, width = self.loadings.shape
        return float(count * count * (width / 4 + 50) + 10 * width + 1000)


class Posterior(NamedTuple):
    gaps: Floats  # the rows less the mean, with zeros for nulls
    known: Floats  # 1 where they are not null
    means: Floats  # (row, factor)
    covariances: Floats  # (row, factor, factor); one for all, if there are no nulls
    log_densities: Floats  # of the values that are known


def posterior(model: Factors, matrix: Matrix, rows: Span) -> Posterior:
    gaps, loadings, count = matrix.block(rows, model.mean), model.loadings, len(model.loadings)
    nulls = np.isnan(gaps)
    gaps[nulls], known = 0.0, 1.0 - nulls
    products = (loadings[:, None] * loadings).reshape(count * count, -1) / model.noise
    precisions = (known[: None if nulls.any() else 1] @ products.T).reshape(-1, count, count)
    precisions += np.eye(count)
    covariances = np.asarray(np.linalg.inv(precisions), np.float64)
    means = (covariances @ (gaps @ loadings.T / model.noise)[:, :, None])[:, :, 0]
    errors = (gaps - means @ loadings) * known
    squares = np.einsum("ij,ij->i", errors, errors) / model.noise + np.square(means).sum(axis=1)
    sizes = known.sum(axis=1) * np.log(2 * np.pi * model.noise) + np.linalg.slogdet(precisions)[1]
    return Posterior(gaps, known, means, covariances, -0.5 * (squares + sizes))


def _step(model: Factors, matrix: Matrix, weight: Floats) -> tuple[Factors, float]:
    """The next model, and this one's mean log likelihood. Each column is regressed on (z, 1)."""
    size, width = len(model.loadings) + 1, matrix.width

    def sums(rows: Span) -> Floats:
        found, own = posterior(model, matrix, rows), weight[rows, None]
        z = np.c_[found.means, np.ones(len(own))]
        seconds = z[:, :, None] * z[:, None]
        seconds[:, :-1, :-1] += found.covariances
        seconds = seconds.reshape(len(own), -1) * own
        totals = [own[:, 0] @ np.square(found.gaps).sum(axis=1), own[:, 0] @ found.log_densities]
        parts = found.known.T @ seconds, found.gaps.T @ (z * own), seconds.sum(axis=0)
        return np.concatenate([*(part.ravel() for part in parts), totals])

    ends = np.cumsum([width * size * size, width * size, size * size])
    grams, cross, latent, (squares, likelihood) = np.split(matrix.add_up(sums, model.work), ends)
    grams, cross = grams.reshape(width, size, size), cross.reshape(width, size)
    solved = np.linalg.solve(grams, cross[:, :, None])[:, :, 0]
    noise = (squares - np.vdot(solved, cross)) / grams[:, -1, -1].sum()
    # Folding z's own mean and covariance into the model (parameter expansion) saves most steps.
    latent = latent.reshape(size, size) / latent[-1]
    shift, loadings = latent[-1, :-1], solved[:, :-1].T
    root = np.linalg.cholesky(latent[:-1, :-1] - np.outer(shift, shift))
    mean, loadings = model.mean + solved[:, -1] + shift @ loadings, root.T @ loadings
    noise = max(noise, LEAST_NOISE * np.square(loadings).sum())
    return Factors(mean, loadings, float(noise)), float(likelihood / weight.sum())


def fit_with_gaps(
    start: Factors, matrix: Matrix, weight: Floats, max_iter: int, tol: float
) -> tuple[Factors, Floats, bool]:
    """The model, the mean log likelihood before each step and after the last, and convergence."""
    model, trace = start, []
    while True:
        following, likelihood = _step(model, matrix, weight)
        trace.append(likelihood)
        report("step {}, log likelihood {:.6g}", len(trace), likelihood)
        if (converged := len(trace) > 1 and trace[-1] - trace[-2] < tol) or len(trace) > max_iter:
            return model, np.array(trace), converged
        model = following
