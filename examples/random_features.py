"""Random features.

Fourier features for an RBF kernel with gamma 0.5, on 300 x 8. Four times as many halve the error.
"""

import numpy as np

import surefit as sf


def run(ax):
    X = np.random.default_rng(0).normal(size=(300, 8))
    exact = np.exp(-0.5 * np.square(X[:, None] - X).sum(axis=2))
    counts, errors = np.array([16, 64, 256, 1024, 4096]), []
    for count in counts:
        features = sf.RandomFourierFeatures(count, gamma=0.5, standardize=False).fit_transform(X)
        errors.append(np.abs(features @ features.T - exact).mean())
    ax.loglog(counts, errors, "o", label="surefit")
    ax.loglog(counts, errors[0] * np.sqrt(counts[0] / counts), label="one over the root")
    ax.set(xlabel="features", ylabel="mean absolute error of the kernel")
    return {"error's ratio as the count quadruples": ((errors[-1] / errors[0]) ** 0.25, 0.5)}
