"""Forests.

600 rows, with five useful columns and five of noise. Trying fewer columns at a split makes the
trees less alike, which is what averaging needs.
"""

import numpy as np
from sklearn.datasets import make_friedman1

import surefit as sf


def run(ax):
    X, y = make_friedman1(600, noise=1, random_state=0)
    new, truth = make_friedman1(2000, noise=1, random_state=1)
    tried, correlations, tree_errors, forest_errors = [1, 2, 3, 5, 7, 10], [], [], []
    for count in tried:
        trees = (sf.RandomForestRegressor(1, max_features=count, random_state=k) for k in range(20))
        guesses = np.array([tree.fit(X, y).predict(new) for tree in trees])
        correlations.append(np.corrcoef(guesses)[np.triu_indices(20, 1)].mean())
        tree_errors.append(np.mean((guesses - truth) ** 2))
        forest = sf.RandomForestRegressor(200, max_features=count).fit(X, y)
        forest_errors.append(np.mean((forest.predict(new) - truth) ** 2))
    ax.plot(tried, tree_errors, "o-", label="one tree")
    ax.plot(tried, forest_errors, "o-", label="forest")
    ax.set(xlabel="columns tried at a split", ylabel="test error", ylim=(0, None))
    return {
        "trees' correlation, 1 column": (correlations[0], 0.24),
        "trees' correlation, 10 columns": (correlations[-1], 0.69),
        "one tree's error": (min(tree_errors), 11.3),
        "forest's error": (min(forest_errors), 4.1),
    }
