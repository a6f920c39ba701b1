"""Probabilistic PCA.

Three factors in 600 x 10, with noise of variance 0.16. The estimate is the mean dropped eigenvalue.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng, estimates = np.random.default_rng(0), []
    for _ in range(5):
        X = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 10)) + rng.normal(0, 0.4, (600, 10))
        estimates.append(sf.ProbabilisticPCA(3).fit(X).noise_variance_)
    ax.semilogy(range(1, 11), sf.PCA().fit(X).explained_variance_, "o", label="eigenvalues")
    ax.axhline(estimates[-1], color="C1", label="estimated noise")
    ax.set(xlabel="component", ylabel="variance")
    return {"lowest of five": (min(estimates), 0.158), "highest of five": (max(estimates), 0.165)}
