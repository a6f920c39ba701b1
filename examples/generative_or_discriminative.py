"""Generative against discriminative.

Ten columns. Where classes are Gaussian, a linear discriminant learns sooner than logistic
regression and they end level. Where tails are heavy, logistic regression ends ahead.
"""

import numpy as np

import surefit as sf

SIZES = 40, 160, 640, 2560


def draw(rng, count, is_heavy):
    y, noise = np.arange(count) % 2, rng.normal(size=(count, 10))
    if is_heavy:
        noise /= np.sqrt(rng.chisquare(2, (count, 1)) / 2)
    return noise + (0.65 if is_heavy else 0.6) * y[:, None], y


def run(ax):
    rng, errors = np.random.default_rng(0), {}
    # A trace of ridge, since 40 rows are often separable.
    models = {"LDA": sf.LinearDiscriminantAnalysis(), "logistic": sf.LogisticRegression(alpha=1e-4)}
    for tails, style in {"Gaussian": "o-", "heavy tails": "s--"}.items():
        test = draw(rng, 10_000, tails != "Gaussian")
        samples = [[draw(rng, n, tails != "Gaussian") for _ in range(60)] for n in SIZES]
        for colour, (name, model) in enumerate(models.items()):
            scores = [[model.fit(*rows).score(*test) for rows in each] for each in samples]
            errors[tails, name] = 1 - np.mean(scores, axis=1)
            ax.semilogx(SIZES, errors[tails, name], f"C{colour}{style}", label=f"{name}, {tails}")
    ax.set(xlabel="training rows", ylabel="error rate")
    return {
        "LDA at 40 rows": (errors["Gaussian", "LDA"][0], 0.2315),
        "logistic at 40 rows": (errors["Gaussian", "logistic"][0], 0.2550),
        "gap at 2,560 rows": (
            errors["Gaussian", "logistic"][-1] - errors["Gaussian", "LDA"][-1],
            0,
        ),
        "heavy tails: LDA at 2,560": (errors["heavy tails", "LDA"][-1], 0.2023),
        "heavy tails: logistic at 2,560": (errors["heavy tails", "logistic"][-1], 0.1980),
    }
