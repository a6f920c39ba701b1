"""Greedy k-means++, and the weighted sample that stands for a large table."""

import numpy as np

from surefit._engines.clustering.cloud import Cloud
from surefit._engines.mixtures.tiles import TILE, as_tiles, by_tile, diagonal_squares
from surefit._runtime.compiling import allocating_kernel, helper
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, lesser, load
from surefit._types import Floats, Integers

_LEAST_SAMPLED_ROWS = 8_000
_SAMPLED_ROWS_A_CLUSTER = 400


def stand_in(cloud: Cloud, n_clusters: int, random: np.random.Generator) -> Cloud:
    """The cloud itself, or if that is large a sample of it."""
    size = max(_LEAST_SAMPLED_ROWS, _SAMPLED_ROWS_A_CLUSTER * n_clusters)
    if cloud.n_rows <= 2 * size:
        return cloud
    rows, weight = cloud.sample(size, random)
    return Cloud(cloud.matrix.take(rows), weight, cloud.factor)


class Seeder:
    """Each new centre is the best of a few rows, drawn in proportion to their squared distances."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        if cloud.matrix.sparse is None:
            self._tiles = as_tiles(cloud.matrix.block(centre=cloud.origin) * cloud.factor)
            self._weight = by_tile(cloud.weight)

    def centres(self, count: int, random: np.random.Generator) -> Floats:
        draws = random.random((count, 2 + int(np.log(count))))
        if self._cloud.matrix.sparse is not None:
            return self._cloud.matrix.block(self._sparse_seeds(draws))
        rows = _dense_seeds(self._tiles, self._weight, draws).clip(max=self._cloud.n_rows - 1)
        return self._cloud.matrix.block(rows)

    def _sparse_seeds(self, draws: Floats) -> Integers:
        cloud, seeds = self._cloud, np.zeros(len(draws), np.int64)
        mass, nearest, squares = cloud.weight, np.full(cloud.n_rows, np.inf), cloud.points.squares
        for k, own in enumerate(draws):
            running = mass.cumsum()
            tried = np.searchsorted(running, own[: None if k else 1] * running[-1])
            products = cloud.matrix.project(cloud.matrix.block(tried) * cloud.factor**2).T
            distances = np.minimum((squares + squares[tried, None] - 2 * products).clip(0), nearest)
            best = np.argmin(distances @ cloud.weight)
            seeds[k], nearest, mass = tried[best], distances[best], distances[best] * cloud.weight
        return seeds


@helper
def _mass(weight: Floats, nearest: Floats, distances: Floats) -> float:
    total = broadcast(0.0)
    for row in range(0, TILE, LANES):
        total = fma(
            load(weight, (row,)), lesser(load(nearest, (row,)), load(distances, (row,))), total
        )
    return float(lane_sum(total))


@helper
def _draw(masses: Floats, weight: Floats, nearest: Floats, share: float) -> int:
    """The row at which the running sum of `weight * nearest` passes this share of the whole."""
    left, tile, row = 0.0, 0, 0
    for mass in masses:
        left += share * mass
    while tile < len(masses) - 1 and left >= masses[tile]:
        left, tile = left - masses[tile], tile + 1
    while row < TILE - 1 and left >= weight[tile, row] * nearest[tile, row]:
        left, row = left - weight[tile, row] * nearest[tile, row], row + 1
    return tile * TILE + row


@allocating_kernel
def _dense_seeds(tiles: Floats, weight: Floats, draws: Floats) -> Integers:
    (n_tiles, width, _), (count, n_trials) = tiles.shape, draws.shape
    # Farther than any two rows, and the same for all, so that the first draw goes by weight.
    nearest, ones = np.full((n_tiles, TILE), 1e100), np.full(width, 1.0)
    masses, distances = np.empty(n_tiles), np.empty((n_trials, n_tiles, TILE))
    seeds, tried = np.zeros(count, np.int64), np.zeros(n_trials, np.int64)
    points, costs = np.empty((n_trials, width)), np.empty(n_trials)
    for k in range(count):
        for tile in range(n_tiles):
            masses[tile] = _mass(weight[tile], nearest[tile], nearest[tile])
        for trial in range(n_trials if k else 1):
            tried[trial], costs[trial] = _draw(masses, weight, nearest, draws[k, trial]), 0.0
            for column in range(width):
                points[trial, column] = tiles[tried[trial] // TILE, column, tried[trial] % TILE]
        for tile in range(n_tiles):
            for trial in range(n_trials if k else 1):
                diagonal_squares(tiles[tile], points[trial], ones, distances[trial, tile])
                costs[trial] += _mass(weight[tile], nearest[tile], distances[trial, tile])
        best = 0
        for trial in range(n_trials if k else 1):
            best = trial if costs[trial] < costs[best] else best
        seeds[k] = tried[best]
        for tile in range(n_tiles):
            for row in range(TILE):
                nearest[tile, row] = min(nearest[tile, row], distances[best, tile, row])
    return seeds
