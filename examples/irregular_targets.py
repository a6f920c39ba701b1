"""Irregular targets.

Five of 20 columns matter, and the noise is 0.5. Boosting wins on steps, and ridge on a small table
that is nearly linear.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 20))
    used, noise = X[:, :5], rng.normal(0, 0.5, len(X))
    tasks = {
        "steps": (4000, np.sum(np.abs(used) > 0.8, axis=1) + (used[:, 0] > 0) + noise),
        "nearly linear": (150, np.sum(used + 0.1 * np.sin(2 * used), axis=1) + noise),
    }
    figures = {}
    for shift, (name, model) in enumerate(
        {"boosting": sf.GradientBoostingRegressor(), "ridge": sf.Ridge()}.items()
    ):
        for task, (count, y) in tasks.items():
            guesses = model.fit(X[:count], y[:count]).predict(X[4000:])
            error = sf.metrics.root_mean_squared_error(y[4000:], guesses)
            figures[f"{name}, {task}"] = (
                error,
                0.541 if (name, task) == ("boosting", "steps") else None,
            )
        ax.bar(
            np.arange(2) + 0.3 * shift, [figures[f"{name}, {t}"][0] for t in tasks], 0.3, label=name
        )
    ax.set(ylabel="root mean squared error", xticks=[0.15, 1.15], xticklabels=list(tasks))
    return figures
