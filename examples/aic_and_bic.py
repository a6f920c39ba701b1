"""AIC and BIC.

Polynomials fitted to 120 points of a cubic, with noise 0.6, 100 times over. Both usually choose
degree 3, and AIC goes higher more often.
"""

import numpy as np
import pandas as pd

import surefit as sf


def run(ax):
    rng, degrees, chosen = np.random.default_rng(0), np.arange(1, 8), {"AIC": [], "BIC": []}
    for x in rng.uniform(-2, 2, (100, 120)):
        table = pd.DataFrame({"x": x, "y": 1 - 2 * x + x**3 + rng.normal(0, 0.6, 120)})
        models = (sf.LinearRegression(formula=f"y ~ poly(x, {k})").fit(table) for k in degrees)
        summaries = [model.summary() for model in models]
        chosen["AIC"].append(degrees[np.argmin([summary.aic for summary in summaries])])
        chosen["BIC"].append(degrees[np.argmin([summary.bic for summary in summaries])])
    ax.hist(list(chosen.values()), np.arange(0.5, 8), label=list(chosen))
    ax.set(xlabel="degree chosen", ylabel="repeats")
    return {f"{name}'s usual degree": (np.bincount(v).argmax(), 3) for name, v in chosen.items()}
