"""Trees do not extrapolate.

y = 2x, learnt on [0, 10] and asked at 20.
"""

import numpy as np

import surefit as sf


def run(ax):
    x, asked = np.random.default_rng(0).uniform(0, 10, (200, 1)), np.linspace(0, 20, 200)[:, None]
    line = sf.LinearRegression().fit(x, 2 * x[:, 0]).predict(asked)
    tree = sf.DecisionTreeRegressor(max_depth=4).fit(x, 2 * x[:, 0]).predict(asked)
    ax.axvspan(0, 10, color="0.93", label="training range")
    ax.plot(asked, line, label="line")
    ax.plot(asked, tree, label="tree")
    ax.set(xlabel="x", ylabel="prediction")
    return {"tree at 20 (a ceiling)": (tree[-1], 20), "line at 20": (line[-1], 40)}
