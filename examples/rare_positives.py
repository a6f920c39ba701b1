"""Rare positives.

1% of 100,000 rows are positive. One score separates all of them a little, and the other separates
some of them well. The area under the ROC curve prefers the first, and average precision the second.
"""

import numpy as np
from sklearn.metrics import precision_recall_curve

import surefit as sf


def run(ax):
    rng, y = np.random.default_rng(0), np.arange(100_000) < 1000
    scores = {
        "broad": (rng.normal(size=len(y)) + 1.87 * y, 0.907, 0.215),
        "sharp": (
            rng.normal(size=len(y)) + y * rng.choice([4.2, 1.2], len(y), p=[0.4, 0.6]),
            0.882,
            0.417,
        ),
    }
    figures = {}
    for name, (score, area, precision) in scores.items():
        ax.plot(*precision_recall_curve(y, score)[1::-1], label=name)
        figures[f"{name}: AUC"] = sf.metrics.roc_auc_score(y, score), area
        figures[f"{name}: average precision"] = (
            sf.metrics.average_precision_score(y, score),
            precision,
        )
    ax.set(xlabel="recall", ylabel="precision")
    return figures
