"""Conditioning.

Least squares on 400 x 30 with no noise. The normal equations square the condition number, and so
lose twice the digits.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 30)))[0] for rows in (400, 30))
    truth, powers = rng.normal(size=30), range(2, 11)
    digits = {"surefit": {}, "normal equations": {}}
    for power in powers:
        X = left * np.logspace(0, -power, 30) @ right.T
        y = X @ truth
        ours = sf.LinearRegression(fit_intercept=False).fit(X, y).coef_
        for found, coef in zip(
            digits.values(), (ours, np.linalg.solve(X.T @ X, X.T @ y)), strict=True
        ):
            found[power] = max(-np.log10(np.linalg.norm(coef - truth) / np.linalg.norm(truth)), 0)
    for name, found in digits.items():
        ax.semilogx(np.power(10.0, powers), list(found.values()), "o-", label=name)
    ax.set(xlabel="condition number", ylabel="correct digits")
    return {
        "digits at 1e8": (digits["surefit"][8], 9),
        "digits at 1e8, normal equations": (digits["normal equations"][8], 0),
    }
