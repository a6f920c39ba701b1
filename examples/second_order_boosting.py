"""Second-order boosting.

200 trees of depth 3 at rate 0.1, on 800 rows of Friedman's first function. Under squared error the
two orders differ only by the penalty on leaves, so the gap is small. Splits here are binned.
"""

import numpy as np
from sklearn.datasets import make_friedman1

import surefit as sf


def run(ax):
    X, y = make_friedman1(800, noise=1, random_state=0)
    new, truth = make_friedman1(2000, noise=1, random_state=1)
    counts, figures = [25, 50, 100, 150, 200], {}
    for name, penalty, published in ("second order", 1, 2.18), ("first order", 0, 2.28):
        model = sf.GradientBoostingRegressor(
            learning_rate=0.1, max_depth=3, min_samples_leaf=1, l2_regularization=penalty,
            subsample=1.0, max_features=1.0, early_stopping=False,
        )  # fmt: skip
        fits = (model.set_params(n_estimators=count).fit(X, y) for count in counts)
        errors = [np.mean((fit.predict(new) - truth) ** 2) for fit in fits]
        ax.plot(counts, errors, "o-", label=name)
        figures[f"test error, {name}"] = errors[-1], published
    ax.set(xlabel="trees", ylabel="test error")
    return figures
