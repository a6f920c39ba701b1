"""Independent components.

A square wave and a modulated sine, mixed by [[1, 0.7], [0.4, 1]]. PCA only makes them uncorrelated.
"""

import numpy as np

import surefit as sf


def run(ax):
    t = np.linspace(0, 30, 3000)
    sources = np.c_[np.sign(np.sin(2 * t)), np.sin(5.3 * t) * (1.3 + 0.4 * np.sin(0.7 * t))]
    X, figures = sources @ np.array([[1, 0.7], [0.4, 1]]).T, {}
    for place, (model, published) in enumerate([(sf.ICA(), 0.994), (sf.PCA(), 0.743)]):
        found, name = model.fit_transform(X), type(model).__name__
        matches = np.abs(np.corrcoef(sources.T, found.T)[:2, 2:]).max(axis=1)
        figures[f"{name}'s correlation with the sources"] = matches.mean(), published
        ax.plot(t[:1200], (found / found.std(axis=0))[:1200] - [0, 5] - 10 * place, f"C{place}")
    ax.set(xlabel="time", yticks=[-2.5, -12.5], yticklabels=["ICA", "PCA"])
    return figures
