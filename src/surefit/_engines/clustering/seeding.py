"""Greedy k-means++, and the weighted sample that stands for a large table."""

import copy
import math

import numpy as np

from surefit._data.memory import aligned_zeros
from surefit._engines.clustering.cloud import ChunkedCloud, Cloud
from surefit._engines.distances.measures import SQUARED, TILE, fill_squares, measure_sparse_row
from surefit._engines.distances.points import Panels, Rows, whole_steps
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
        self._matrix, sparse = cloud.matrix, cloud.matrix.sparse
        if sparse is None:
            self._given = cloud.matrix.block()
            points = (self._given - cloud.origin) * cloud.factor
        else:
            points = copy.copy(sparse)
            points.data = sparse.data * cloud.factor[sparse.indices]
        self._rows, self._panels = Rows.of(points), Panels.of(points)
        self._weight = np.zeros(whole_steps(cloud.n_rows))
        self._weight[: cloud.n_rows] = cloud.weight

    def centres(self, count: int, random: np.random.Generator) -> Floats:
        draws, rows = random.random((count, 2 + int(math.log(count)))), np.empty(count, np.int64)
        _choose_seeds(self._rows, self._panels, self._weight, draws, rows)
        return (
            self._given.take(rows, 0) if self._matrix.sparse is None else self._matrix.block(rows)
        )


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
def _choose_seeds(
    rows: Rows, panels: Panels, weight: Floats, draws: Floats, seeds: Integers
) -> None:
    n_rows, width, (count, n_trials) = len(weight), rows.dense.shape[1], draws.shape
    # Farther than any two rows, and the same for all, so that the first draw goes by weight.
    nearest, masses = np.full(n_rows, 1e100), np.empty((n_rows + _SPAN - 1) // _SPAN)
    distances = aligned_zeros((n_trials + TILE - 1) // TILE * TILE * n_rows).reshape(-1, n_rows)
    tried, points = np.empty(n_trials, np.int64), np.empty((n_trials, width))
    for k in range(count):
        for span in range(len(masses)):
            rest = nearest[span * _SPAN :]
            masses[span] = _mass(weight[span * _SPAN : (span + 1) * _SPAN], rest, rest)
        trials, best, least = n_trials if k else 1, 0, np.inf
        for trial in range(trials):
            row = tried[trial] = min(
                _draw(masses, weight, nearest, draws[k, trial]), panels.count - 1
            )
            if len(rows.starts):
                measure_sparse_row(SQUARED, rows, row, panels, distances[trial])
            for column in range(width):
                points[trial, column] = rows.dense[row, column]
        if width:
            fill_squares(points[:trials], panels.dense, distances)
        for trial in range(trials):
            cost = _mass(weight, nearest, distances[trial])
            best, least = (trial, cost) if cost < least else (best, least)
        seeds[k] = tried[best]
        for row in range(n_rows):
            nearest[row] = min(nearest[row], distances[best, row])
