"""k-means restarts.

Six clusters of 120 points. Many starts from random rows end in a worse optimum than the default
finds.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng = np.random.default_rng(0)
    centres = [[0, 0], [4, 0], [8, 1], [0, 5], [4, 4], [12, 8]]
    X = np.repeat(centres, 120, axis=0) + rng.normal(size=(720, 2))
    single = sf.KMeans(6, init="random", n_init=200, tol=0).fit(X).inertias_
    excess = 100 * (single / single.min() - 1)
    ax.hist(excess, 40)
    ax.set(xlabel="inertia above the best, %", ylabel="starts")
    return {
        "starts that reach the best, %": (100 * np.mean(excess < 0.1), 30),
        "worst start's excess, %": (excess.max(), 42),
        "default's excess, %": (
            round(100 * (sf.KMeans(6).fit(X).inertia_ / single.min() - 1), 6),
            None,
        ),
    }
