"""Calibration.

A support vector machine's margins through a sigmoid are not probabilities. Platt scaling on 2,000
further rows makes them so.
"""

from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification

import surefit as sf


def run(ax):
    X, y = make_classification(14_000, n_informative=8, flip_y=0.05, random_state=0)
    machine = sf.SVC(standardize=False).fit(X[:2000], y[:2000])
    platt = sf.Calibrated(machine, "sigmoid", cv="prefit").fit(X[2000:4000], y[2000:4000])
    scores = {
        "margins through a sigmoid": expit(machine.decision_function(X[4000:])),
        "Platt scaling": platt.predict_proba(X[4000:])[:, 1],
    }
    ax.plot([0, 1], [0, 1], color="0.7")
    for name, score in scores.items():
        ax.plot(
            *calibration_curve(y[4000:], score, n_bins=15, strategy="uniform")[::-1],
            "o-",
            label=name,
        )
    ax.set(xlabel="predicted probability", ylabel="share that are positive")
    before, after = (sf.metrics.expected_calibration_error(y[4000:], s) for s in scores.values())
    return {"calibration error": (before, 0.164), "times that Platt cuts it": (before / after, 4.5)}
