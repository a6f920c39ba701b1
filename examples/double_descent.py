"""Double descent.

Minimum-norm least squares on random ReLU features of 60 rows. The error peaks where the model can
just interpolate, and a small ridge cuts the peak.
"""

import warnings

import numpy as np

import surefit as sf

COUNTS = 5, 10, 20, 30, 40, 50, 55, 60, 65, 80, 120, 300, 1000


def run(ax):
    rng = np.random.default_rng(0)
    errors = np.empty((2, len(COUNTS), 15))
    for repeat in range(errors.shape[2]):
        X = rng.normal(size=(560, 10))
        truth = X.sum(axis=1) / 10**0.5
        y = truth[:60] + rng.normal(0, 0.3, 60)
        for k, count in enumerate(COUNTS):
            features = np.maximum(X @ rng.normal(size=(10, count)), 0) / np.sqrt(10 * count)
            for kind, alpha in enumerate((0, 1e-5)):
                model = sf.LinearRegression(alpha=alpha, standardize=False)
                with warnings.catch_warnings(action="ignore"):  # of no residual freedom
                    model.fit(features[:60], y)
                errors[kind, k, repeat] = np.mean((model.predict(features[60:]) - truth[60:]) ** 2)
    plain, ridge = (dict(zip(COUNTS, row, strict=True)) for row in np.median(errors, axis=2))
    ax.loglog(COUNTS, list(plain.values()), "o-", label="minimum norm")
    ax.loglog(COUNTS, list(ridge.values()), "o-", label="small ridge")
    ax.set(xlabel="features", ylabel="median test error")
    return {
        "error at 40 features": (plain[40], 0.61),
        "peak error": (max(plain.values()), 16.2),
        "error at 1,000 features": (plain[1000], 0.10),
        "peak error with a ridge": (max(ridge.values()), 2.9),
    }
