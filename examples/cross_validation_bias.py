"""Cross-validation's bias.

Ridge regression on 80 x 20. Each fold trains on fewer rows than the final model, so few folds
overstate its error.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng, folds = np.random.default_rng(0), (2, 5, 10, 80)
    estimates, errors = [], []
    for _ in range(300):
        X, truth = rng.normal(size=(80, 20)), rng.normal(size=20)
        y = X @ truth + rng.normal(size=80)
        models = [
            sf.Ridge(alphas=[0.01], cv=None if k == 80 else k, standardize=False).fit(X, y)
            for k in folds
        ]
        estimates.append([model.tuning_["score"].iloc[0] for model in models])
        errors.append(1 + np.sum((models[0].coef_ - truth) ** 2) + models[0].intercept_ ** 2)
    excess = 100 * (np.mean(estimates, axis=0) / np.mean(errors) - 1)
    ax.bar(["2 folds", "5 folds", "10 folds", "leave one out"], excess)
    ax.set(ylabel="overstatement of the error, %")
    return {
        "2 folds, %": (excess[0], 50),
        "10 folds, %": (excess[2], 6),
        "leave one out, %": (excess[3], 2.5),
    }
