"""Distance concentration.

Distances to 4,000 points of a uniform cube. In many dimensions the nearest is hardly nearer than
any.
"""

import numpy as np

import surefit as sf


def run(ax):
    rng, widths, spreads, leads = np.random.default_rng(0), [2, 10, 100, 1000], [], []
    for width in widths:
        search = sf.NearestNeighbors(4000).fit(rng.random((4000, width)))
        distances = search.kneighbors(rng.random((10, width)))[0]
        spreads.append(np.mean(distances.std(axis=1) / distances.mean(axis=1)))
        leads.append(np.mean(1 - distances[:, 0] / distances.mean(axis=1)))
    ax.loglog(widths, spreads, "o-", label="standard deviation")
    ax.loglog(widths, leads, "o-", label="how much closer the nearest is")
    ax.set(xlabel="dimensions", ylabel="share of the mean distance")
    return {"spread at 1,000": (spreads[-1], 0.019), "nearest's lead at 1,000": (leads[-1], 0.06)}
