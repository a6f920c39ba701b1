"""Greedy k-means++, and the weighted sample that stands for a large table."""

import numpy as np

from surefit._data.memory import aligned_zeros
from surefit._engines.clustering.cloud import ChunkedCloud, Cloud
from surefit._engines.clustering.nearest import sparse_distances
from surefit._engines.distances.measures import TILE, fill_squares
from surefit._engines.distances.points import PANEL, Panels
from surefit._runtime.compiling import allocating_kernel, helper
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, lesser, load
from surefit._types import Floats, Integers

_LEAST_SAMPLED_ROWS = 8_000
_SAMPLED_ROWS_A_CLUSTER = 400
_SPAN = 128  # rows whose mass is added up together


def stand_in(cloud: Cloud, n_clusters: int, random: np.random.Generator) -> Cloud:
    """The cloud itself, or if that is large a sample of it."""
    size = max(_LEAST_SAMPLED_ROWS, _SAMPLED_ROWS_A_CLUSTER * n_clusters)
    if cloud.n_rows <= 2 * size:
        return cloud.in_memory() if isinstance(cloud, ChunkedCloud) else cloud
    rows, weight = cloud.sample(size, random)
    return Cloud(cloud.matrix.take(rows), weight, cloud.factor)


class Seeder:
    """Each new centre is the best of a few rows, drawn in proportion to their squared distances."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        if cloud.matrix.sparse is None:
            points = cloud.matrix.block(centre=cloud.origin) * cloud.factor
            self._panels = Panels.of(points).dense
            self._weight = np.zeros(len(self._panels) * PANEL)
            self._weight[: cloud.n_rows] = cloud.weight

    def centres(self, count: int, random: np.random.Generator) -> Floats:
        draws = random.random((count, 2 + int(np.log(count))))
        if self._cloud.matrix.sparse is not None:
            return self._cloud.matrix.block(self._sparse_seeds(draws))
        rows = _dense_seeds(self._panels, self._weight, draws).clip(max=self._cloud.n_rows - 1)
        return self._cloud.matrix.block(rows)

    def _sparse_seeds(self, draws: Floats) -> Integers:
        cloud, seeds = self._cloud, np.zeros(len(draws), np.int64)
        mass, nearest = cloud.weight, np.full(cloud.n_rows, np.inf)
        for k, own in enumerate(draws):
            running = mass.cumsum()
            tried = np.searchsorted(running, own[: None if k else 1] * running[-1])
            distances = np.minimum(sparse_distances(cloud, cloud.matrix.block(tried)).T, nearest)
            best = np.argmin(distances @ cloud.weight)
            seeds[k], nearest, mass = tried[best], distances[best], distances[best] * cloud.weight
        return seeds


@helper
def _mass(weight: Floats, nearest: Floats, distances: Floats) -> float:
    total = broadcast(0.0)
    for row in range(0, len(weight), LANES):
        total = fma(
            load(weight, (row,)), lesser(load(nearest, (row,)), load(distances, (row,))), total
        )
    return float(lane_sum(total))


@helper
def _draw(masses: Floats, weight: Floats, nearest: Floats, share: float) -> int:
    """The row at which the running sum of `weight * nearest` passes this share of the whole."""
    left, span = 0.0, 0
    for mass in masses:
        left += share * mass
    while span < len(masses) - 1 and left >= masses[span]:
        left, span = left - masses[span], span + 1
    row, last = span * _SPAN, min((span + 1) * _SPAN, len(weight)) - 1
    while row < last and left >= weight[row] * nearest[row]:
        left, row = left - weight[row] * nearest[row], row + 1
    return row


@allocating_kernel
def _dense_seeds(panels: Floats, weight: Floats, draws: Floats) -> Integers:
    n_rows, width, (count, n_trials) = len(weight), panels.shape[1], draws.shape
    # Farther than any two rows, and the same for all, so that the first draw goes by weight.
    nearest, masses = np.full(n_rows, 1e100), np.empty((n_rows + _SPAN - 1) // _SPAN)
    distances = aligned_zeros((n_trials + TILE - 1) // TILE * TILE * n_rows).reshape(-1, n_rows)
    seeds, tried = np.zeros(count, np.int64), np.zeros(n_trials, np.int64)
    points = np.empty((n_trials, width))
    for k in range(count):
        for span in range(len(masses)):
            rest = nearest[span * _SPAN :]
            masses[span] = _mass(weight[span * _SPAN : (span + 1) * _SPAN], rest, rest)
        trials, best, least = n_trials if k else 1, 0, np.inf
        for trial in range(trials):
            row = tried[trial] = _draw(masses, weight, nearest, draws[k, trial])
            for column in range(width):
                points[trial, column] = panels[row // PANEL, column, row % PANEL]
        fill_squares(points[:trials], panels, distances)
        for trial in range(trials):
            cost = _mass(weight, nearest, distances[trial])
            best, least = (trial, cost) if cost < least else (best, least)
        seeds[k] = tried[best]
        for row in range(n_rows):
            nearest[row] = min(nearest[row], distances[best, row])
    return seeds
