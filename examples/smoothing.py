"""Smoothing.

Naive Bayes on 300 documents of 25 words, from 5,000. Without smoothing, one word that a class has
never used rules that class out.
"""

import numpy as np
import scipy.sparse

import surefit as sf


def run(ax):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 0.4, (2, 5000)) / np.arange(10, 5010)
    y = np.arange(1300) % 2
    X = scipy.sparse.csr_array(rng.multinomial(25, (rates / rates.sum(axis=1)[:, None])[y]))
    accuracy = {
        alpha: sf.MultinomialNB(alpha).fit(X[:300], y[:300]).score(X[300:], y[300:])
        for alpha in (1e-10, 1e-6, 1e-3, 0.1, 1, 5, 25)
    }
    ax.semilogx(list(accuracy), list(accuracy.values()), "o-")
    ax.set(xlabel="alpha", ylabel="held-out accuracy")
    return {
        "accuracy unsmoothed": (accuracy[1e-10], 0.676),
        "accuracy at alpha 1": (accuracy[1], 0.836),
        "accuracy at alpha 5": (accuracy[5], 0.855),
    }
