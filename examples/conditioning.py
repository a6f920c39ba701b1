"""Conditioning.

Least squares on 400 x 30 with no noise. The normal equations square the condition number, and so
lose twice the digits.
"""

import numpy as np

import surefit as sf


def correct_digits(rng, power):
    left, right = (np.linalg.qr(rng.normal(size=(rows, 30)))[0] for rows in (400, 30))
    X, truth = left * np.logspace(0, -power, 30) @ right.T, rng.normal(size=30)
    y = X @ truth
    ours = sf.LinearRegression(fit_intercept=False).fit(X, y).coef_
    normal = np.linalg.lstsq(X.T @ X, X.T @ y, rcond=1e-300)[0]  # solve may find it singular
    errors = np.linalg.norm([ours - truth, normal - truth], axis=1) / np.linalg.norm(truth)
    return np.maximum(-np.log10(errors), 0)


def run(ax):
    rng, powers = np.random.default_rng(0), range(2, 11)
    digits = {"surefit": {}, "normal equations": {}}
    for power in powers:
        medians = np.median([correct_digits(rng, power) for _ in range(9)], axis=0)
        digits["surefit"][power], digits["normal equations"][power] = medians
    for name, found in digits.items():
        ax.semilogx(np.power(10.0, powers), list(found.values()), "o-", label=name)
    ax.set(xlabel="condition number", ylabel="correct digits")
    return {
        "digits at 1e8": (digits["surefit"][8], 9),
        "digits at 1e8, normal equations": (digits["normal equations"][8], 0),
    }
