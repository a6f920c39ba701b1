"""The lasso's coin flip.

Two nearly identical columns, in 100 bootstrap samples. The lasso keeps one or the other, and the
elastic net keeps both.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=200)
    X = signal[:, None] + rng.normal(0, 0.003, (200, 2))
    y = 2 * signal + rng.normal(size=200)
    samples, figures = rng.integers(200, size=(100, 200)), {}
    for name, kind in {"lasso": sf.Lasso, "elastic net": sf.ElasticNet}.items():
        coefs = np.array([kind(0.1, standardize=False).fit(X[s], y[s]).coef_ for s in samples])
        ax.scatter(*coefs.T, s=14, alpha=0.6, label=name)
        figures[f"{name}: share that keep both"] = coefs.all(axis=1).mean(), float(kind != sf.Lasso)
        figures[f"{name}: share that keep the first"] = (coefs[:, 0] != 0).mean(), None
    ax.set(xlabel="first coefficient", ylabel="second coefficient")
    return figures
