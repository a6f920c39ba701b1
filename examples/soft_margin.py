"""The soft margin.

A linear support vector machine on 400 overlapping points. A higher cost narrows the margin and
leaves fewer support vectors, and both soon level off.
"""

import numpy as np

import surefit as sf


def run(ax):
    y = np.arange(400) % 2
    X = np.random.default_rng(0).normal(size=(400, 2)) + 1.2 * y[:, None]
    ax.scatter(*X.T, c=y, s=8, cmap="Greys", vmin=-0.6)
    figures, ends = {}, np.array([-3, 4])
    published = {0.01: (1.300, 255), 1: (0.818, 184), 100: (0.797, 182)}
    for colour, (cost, (half_width, count)) in enumerate(published.items()):
        model = sf.SVC(cost, kernel="linear", standardize=False).fit(X, y)
        (a, b), intercept = model.coef_[0], model.intercept_[0]
        for side, label in ((-1, f"C = {cost}"), (1, None)):
            ax.plot(ends, (side - intercept - a * ends) / b, f"C{colour}", lw=1, label=label)
        figures[f"half the margin at C = {cost}"] = model.margin_ / 2, half_width
        figures[f"support vectors at C = {cost}"] = len(model.support_), count
    ax.set(xlabel="first column", ylabel="second column", xlim=ends, ylim=ends)
    return figures
