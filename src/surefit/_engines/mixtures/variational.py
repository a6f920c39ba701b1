"""The variational update of a Gaussian mixture with conjugate priors.

Its objective is the evidence lower bound: the log likelihood under the expected log parameters,
less the posterior's divergence from the prior.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln

from surefit._engines.mixtures.em import (
    Expected,
    Likelihood,
    Mixture,
    diagonals,
    outer_squares,
    per_component,
)
from surefit._types import Floats


def _dirichlet(posterior: Floats, prior: Floats) -> tuple[Floats, float]:
    """The expected log shares along the last axis, and the divergence from the prior."""
    logs = digamma(posterior) - digamma(posterior.sum(axis=-1, keepdims=True))
    normalisers = [gammaln(v.sum(axis=-1)).sum() - gammaln(v).sum() for v in (posterior, prior)]
    return logs, float(normalisers[0] - normalisers[1] + ((posterior - prior) * logs).sum())


@dataclass
class Variational:
    likelihood: Likelihood
    is_process: bool  # a Dirichlet process, cut short; rather than a Dirichlet distribution
    concentration: float
    mean: Floats
    mean_precision: float
    freedom: float
    scatter: Floats  # the prior's, as a matrix or its diagonal

    def _shares(self, counts: Floats) -> tuple[Floats, Floats, float]:
        """The mean shares, the expected log shares, and the divergence."""
        if not self.is_process:
            posterior = counts + self.concentration
            logs, divergence = _dirichlet(posterior, np.full(len(counts), self.concentration))
            return posterior / posterior.sum(), logs, divergence
        prior = np.tile([1, self.concentration], (len(counts), 1))
        sticks = prior + np.c_[counts, np.append(counts[:0:-1].cumsum()[::-1], 0)]
        (logs, divergence), means = _dirichlet(sticks, prior), sticks / sticks.sum(1, keepdims=True)
        shares = means[:, 0] * np.append(1, means[:-1, 1].cumprod())
        return shares / shares.sum(), logs[:, 0] + np.append(0, logs[:-1, 1].cumsum()), divergence

    def _covariances(self, found: Expected) -> tuple[Floats, Floats]:
        """The inverses of the expected precisions, and their degrees of freedom."""
        counts, own = found.counts, self.likelihood.constrained(found)
        pull = self.mean_precision / (self.mean_precision + counts)
        spread = own + per_component(pull, own) * outer_squares(found.means - self.mean, own)
        scatters, freedoms = per_component(counts, own) * spread, self.freedom + counts
        if self.likelihood.shape == "tied":
            scatters[:], freedoms[:] = scatters.sum(axis=0), self.freedom + counts.sum()
        elif self.likelihood.shape == "spherical":
            scatters[:] = scatters.mean(axis=1, keepdims=True)
        return (self.scatter + scatters) / per_component(freedoms, own), freedoms

    def _wisharts(self, roots: Floats, freedoms: Floats) -> tuple[Floats, float]:
        """What each expected log determinant adds to that of the mean, and the divergence.

        A diagonal precision has a Wishart of order one for each column. A spherical one has one for
        all columns, whose degrees of freedom they all add to.
        """
        width, shape = roots.shape[1], self.likelihood.shape
        pooled = width if shape == "spherical" else 1
        lags = np.arange(width) * (roots.ndim == 3)
        halves, prior = (pooled * freedoms[:, None] - lags) / 2, (pooled * self.freedom - lags) / 2
        gains = (digamma(halves) - np.log(pooled * freedoms[:, None] / 2)).sum(axis=1)
        if roots.ndim == 3:
            log_size, traces = np.linalg.slogdet(self.scatter)[1], (roots @ self.scatter) * roots
        else:
            log_size, traces = np.log(self.scatter).sum(), roots * roots * self.scatter
        log_ratios = log_size + 2 * np.log(diagonals(roots)).sum(axis=1) - width * np.log(freedoms)
        gammas = (gammaln(prior) - gammaln(halves) + (halves - prior) * digamma(halves)).sum(axis=1)
        traced = traces.reshape(len(roots), -1).sum(axis=1) - width * freedoms
        divergences = gammas / pooled + (traced - self.freedom * log_ratios) / 2
        return gains, float(divergences[0] if shape == "tied" else divergences.sum())

    def __call__(self, found: Expected) -> tuple[Mixture, float]:
        width, precisions = len(self.mean), self.mean_precision + found.counts
        gaps = (found.counts / precisions)[:, None] * (found.means - self.mean)
        shares, log_shares, of_shares = self._shares(found.counts)
        covariances, freedoms = self._covariances(found)
        mixture = Mixture(shares, self.mean + gaps, covariances, log_shares)
        roots = mixture.roots()
        gains, of_precisions = self._wisharts(roots, freedoms)
        mixture.bonuses = log_shares + (gains - width / precisions) / 2
        whitened = roots * gaps if roots.ndim == 2 else roots @ gaps[:, :, None]
        ratios = self.mean_precision / precisions
        of_means = width * (ratios - 1 - np.log(ratios)).sum()
        of_means += self.mean_precision * np.square(whitened).sum()
        return mixture, -float(of_shares + of_precisions + of_means / 2)
