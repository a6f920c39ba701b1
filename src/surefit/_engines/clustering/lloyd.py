"""Lloyd's iteration from one start or several."""

from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from surefit._chunks.lazy import add_fields, add_up, each, on_sample, stream_of, together
from surefit._engines.clustering.assignment import (
    CHANGES,
    COUNT,
    WEIGHT,
    Clusters,
    assign_dense,
    assign_sparse,
    iterate,
    measure_dense,
    measure_sparse,
    move_centres,
)
from surefit._engines.clustering.cloud import Cloud
from surefit._engines.clustering.seeding import Seeder, stand_in
from surefit._engines.distances.centres import describe
from surefit._runtime.compiling import address_of
from surefit._runtime.progress import report
from surefit._runtime.threads import ordered_sum, parallel_map, row_chunks
from surefit._types import Floats, Integers

# The tolerance follows the rows' variance, but at most this many times that within clusters.
_MOST_VARIANCE_RATIO = 100
_ROUNDS_A_CALL = 50
_SMALL_WORK = 800_000  # up to here, restarts cost less than the Python around them
_ADDRESSES: dict[Any, tuple[int, int]] = {}  # looking them up outlasts a small table's run


class Clustering(NamedTuple):
    centres: Floats
    labels: Integers
    sizes: Floats  # the weight of each cluster
    inertia: float
    n_iter: int
    converged: bool


class _Stray(NamedTuple):
    distance: float
    row: int
    label: int
    sums: Floats  # what it adds to its cluster's


class Lloyd:
    """Creating it gives each row its nearest centre."""

    def __init__(self, cloud: Cloud, centres: Floats) -> None:
        self.cloud, self.clusters = cloud, Clusters.at(cloud, centres)
        self._is_dense = cloud.matrix.sparse is None
        self._step = assign_dense if self._is_dense else assign_sparse
        work = 6 + cloud.row_size * len(self.clusters.centres.tags) / 256  # once bounds skip rows
        self._chunks = row_chunks(cloud.n_rows, work, max(self.clusters.sums.size, 300_000 / 12))
        self._assign()

    def _stop(self, start: int) -> int:
        return min(start + self._chunks.step, self.cloud.n_rows)

    def _assign(self) -> None:
        sums = self.clusters.sums

        def changes(start: int) -> Floats:
            found = np.zeros(sums.shape)
            self._step(self.cloud.points, self.clusters, start, self._stop(start), found)
            return found

        sums[0, CHANGES] = 0
        sums += ordered_sum(changes, self._chunks)

    def measure(self) -> tuple[Floats, Floats]:
        """Each row's squared distance to its centre, and each centre's way to its rows' mean."""
        clusters, points, distances = self.clusters, self.cloud.points, np.empty(self.cloud.n_rows)
        sizes = clusters.sums[:, WEIGHT, None]
        if not self._is_dense:
            measure_sparse(points, clusters, 0, len(distances), distances)
            gaps = clusters.sums[:, :WEIGHT] - sizes * clusters.centres.points
        else:

            def gaps_of(start: int) -> Floats:
                found = np.zeros(clusters.centres.points.shape)
                measure_dense(points, clusters, start, self._stop(start), distances, found)
                return found

            gaps = ordered_sum(gaps_of, self._chunks)
        return distances, gaps / np.where(clusters.sums[:, COUNT, None] > 0, sizes, np.inf)

    @property
    def labels(self) -> Integers:
        return self.clusters.labels

    def _inertia_and_ways(self) -> tuple[float, Floats]:
        distances, ways = self.measure()
        return float(self.cloud.weight @ distances), ways

    def _farthest(self) -> list[_Stray]:
        """As many rows as there are clusters, those farthest from their centres first."""
        cloud, distances = self.cloud, self.measure()[0]
        count = min(len(self.clusters.sums), len(distances))
        rows = np.argpartition(-distances, count - 1)[:count]
        rows = rows[np.lexsort((rows, -distances[rows]))]
        weight = cloud.weight[rows]
        sums = np.c_[
            cloud.matrix.block(rows, cloud.origin) * weight[:, None], weight, np.ones(count)
        ]
        return list(map(_Stray, distances[rows], rows, self.labels[rows], sums))

    def _relabel(self, row: int, label: int) -> None:
        self.clusters.labels[row], self.clusters.upper[row] = label, np.inf

    def _fill_empty_clusters(self) -> None:
        """Each takes the row farthest from its centre, of those that are not alone."""
        sums = self.clusters.sums
        empty = np.flatnonzero(sums[:, COUNT] == 0).tolist()
        for stray in self._farthest():
            if empty and sums[stray.label, COUNT] > 1:
                sums[new := empty.pop(0), :CHANGES] = stray.sums
                sums[stray.label, :CHANGES] -= stray.sums
                self._relabel(stray.row, new)

    @cached_property
    def _iterate(self) -> Callable[[int, float], tuple[int, float]]:
        both, sums = (self.cloud.points, self.clusters), self.clusters.sums
        if (step := self._step) not in _ADDRESSES:
            _ADDRESSES[step] = address_of(move_centres, *both), address_of(step, *both, 0, 0, sums)
        return partial(iterate, *both, *_ADDRESSES[step])

    def _advance(self, most: int, tolerance: float) -> tuple[int, float]:
        if len(self._chunks) == 1:
            return self._iterate(min(most, _ROUNDS_A_CALL), tolerance)
        move_centres(self.cloud.points, self.clusters)
        self._assign()
        return 1, float(self.clusters.moved[0])

    @cached_property
    def _variance(self) -> float:
        """The mean of the columns' variances."""
        cloud, total = self.cloud, self.clusters.sums.sum(axis=0)
        mean = total[:WEIGHT] * cloud.factor / total[WEIGHT]
        return float(max(cloud.masses.sum() / total[WEIGHT] - mean @ mean, 0) / cloud.width)

    def restart(self, centres: Floats) -> Self:
        """Begin again in the same memory, which spoils any earlier result."""
        clusters = self.clusters
        clusters.centres.points[:], clusters.sums[:] = centres, 0
        clusters.labels[:], clusters.upper[:] = -1, np.inf
        describe(clusters.centres)
        self._step(self.cloud.points, clusters, 0, self.cloud.n_rows, clusters.sums)
        return self

    def inertia_from(self, centres: Floats, max_iter: int, tol: float) -> float:
        """That of `run` from these centres, to rounding, without its upkeep in the usual case."""
        clusters, n_rows = self.restart(centres).clusters, self.cloud.n_rows
        counts, distances = clusters.sums[:, COUNT], np.empty(n_rows)
        if 0 not in counts.tolist():
            self._iterate(max_iter, float(tol * self._variance))
        if clusters.sums[0, CHANGES] or 0 in counts.tolist():
            return self.restart(centres).run(max_iter, tol).inertia
        if self._is_dense:
            measure_dense(
                self.cloud.points, clusters, 0, n_rows, distances, np.zeros(centres.shape)
            )
        else:
            measure_sparse(self.cloud.points, clusters, 0, n_rows, distances)
        return float(self.cloud.weight.dot(distances))

    def run(self, max_iter: int, tol: float) -> Clustering:
        cloud, clusters, sums = self.cloud, self.clusters, self.clusters.sums
        tolerance, n_iter, may_be_too_few = float(tol * self._variance), 0, True
        while True:
            if not sums[:, COUNT].all():
                if may_be_too_few and (few := _too_few(cloud, len(sums))) is not None:
                    return few
                may_be_too_few = False
                self._fill_empty_clusters()
            rounds, moved = self._advance(max_iter - n_iter, tolerance)
            n_iter, is_full = n_iter + rounds, bool(sums[:, COUNT].all())
            report("step {}, {:,.0f} rows changed cluster", n_iter, sums[0, CHANGES])
            is_fixed = is_full and not sums[0, CHANGES]
            if not (is_fixed or n_iter == max_iter or (is_full and moved <= tolerance)):
                continue
            inertia, ways = self._inertia_and_ways()
            sizes = sums[:, WEIGHT] * (sums[:, COUNT] > 0)
            within = inertia / sizes.sum() / cloud.width
            tolerance = min(tolerance, tol * _MOST_VARIANCE_RATIO * within)
            if is_fixed or n_iter == max_iter or moved <= tolerance:
                break
        if is_fixed:  # running sums may have lost digits, which the last pass restores
            inertia = max(inertia - sizes @ np.square(ways * cloud.factor).sum(axis=1), 0.0)
            clusters.centres.points[:] += ways
            describe(clusters.centres)
            n_iter += moved > tolerance and n_iter < max_iter  # the step that finds no change
        converged = is_fixed or moved <= tolerance
        return Clustering(clusters.centres.points, self.labels, sizes, inertia, n_iter, converged)


class _ChunkedLloyd(Lloyd):
    """It keeps nothing for each row. A step is one pass, in which every chunk starts afresh."""

    def __init__(self, cloud: Cloud, centres: Floats) -> None:
        self.cloud, held = cloud, on_sample(cloud)
        self.clusters, self._points = Clusters.at(held, centres), held.points
        self._assign()

    def _assign(self) -> None:
        sums = self.clusters.sums
        self._parts = each(Lloyd, self.cloud, self.clusters.centres.points.copy())
        found, self._inertia, gaps = add_up(_totals, self._parts, merge=add_fields)
        # The same labels give the same sums, to the bit.
        has_changed = not np.array_equal(found[:, :CHANGES], sums[:, :CHANGES])
        least_changes = np.abs(found[:, COUNT] - sums[:, COUNT]).sum() / 2
        sums[:] = found
        sums[0, CHANGES] = max(least_changes, has_changed)
        self._ways = gaps / np.where(sums[:, COUNT] > 0, sums[:, WEIGHT], np.inf)[:, None]

    @property
    def labels(self) -> Any:
        return each(attrgetter("labels"), self._parts)

    def _inertia_and_ways(self) -> tuple[float, Floats]:
        return self._inertia, self._ways

    def _farthest(self) -> Any:
        count = len(self.clusters.sums)

        def farthest(first: list[_Stray], second: list[_Stray]) -> list[_Stray]:
            return sorted(first + second, key=lambda stray: -stray.distance)[:count]

        return add_up(Lloyd._farthest, self._parts, merge=farthest)

    def _relabel(self, row: int, label: int) -> None:
        """The next pass labels every row anew."""

    def _advance(self, most: int, tolerance: float) -> tuple[int, float]:
        move_centres(self._points, self.clusters)
        self._assign()
        return 1, float(self.clusters.moved[0])


def _totals(assigned: Lloyd) -> tuple[Floats, float, Floats]:
    sums, (inertia, ways) = assigned.clusters.sums, assigned._inertia_and_ways()
    return sums, inertia, ways * sums[:, WEIGHT, None]


def lloyd_from(cloud: Cloud, centres: Floats) -> Lloyd:
    return (Lloyd if stream_of(cloud) is None else _ChunkedLloyd)(cloud, centres)


def _too_few(cloud: Cloud, count: int) -> Clustering | None:
    """If there are fewer distinct rows than clusters, a centre on each; the others repeat them."""
    if len(rows := cloud.distinct_rows(count)) >= count:
        return None
    centres = cloud.matrix.block(rows)
    labels = lloyd_from(cloud, centres).labels
    sizes = np.bincount(labels, cloud.weight, count).astype(np.float64)
    return Clustering(np.resize(centres, (count, cloud.width)), labels, sizes, 0.0, 1, True)


class Restarts(NamedTuple):
    n_starts: int
    on_sample: bool  # whether, in a large table, they compete on a sample
    init: str = "k-means++"
    max_iter: int = 300
    tol: float = 1e-4


def _least(inertias: Floats) -> int:
    return int(np.argmax(inertias <= inertias.min() * (1 + 1e-10)))  # rounding never picks


def best_clustering(
    cloud: Cloud, n_clusters: int, restarts: Restarts, random: np.random.Generator
) -> tuple[Clustering, Floats]:
    """The best, and the inertia of each restart."""
    sample = stand_in(cloud, n_clusters, random)
    if stream_of(cloud) is not None and sample.n_rows == cloud.n_rows:
        cloud = sample  # which is all of it, in memory
    seeder, field = Seeder(sample), sample if restarts.on_sample else cloud
    pool = cloud if stream_of(cloud) is None else sample  # of random starts
    limits = restarts.max_iter, restarts.tol

    def start(own: np.random.Generator) -> Floats:
        if restarts.init != "random":
            return seeder.centres(n_clusters, own)
        chances = pool.weight / pool.weight.sum()
        return pool.matrix.block(own.choice(pool.n_rows, n_clusters, False, chances))

    def restart(own: np.random.Generator) -> Clustering:
        return lloyd_from(field, start(own)).run(*limits)

    is_small = field is sample and field.n_rows * (field.row_size + 16) * n_clusters <= _SMALL_WORK
    if is_small and restarts.n_starts > 1:
        starts = [start(random) for _ in range(restarts.n_starts)]
        lloyd = Lloyd(field, starts[0])
        inertias = np.array([lloyd.inertia_from(centres, *limits) for centres in starts])
        best = lloyd.restart(starts[winner := _least(inertias)]).run(*limits)
        inertias[winner] = best.inertia
    else:
        if field is sample and not is_small:
            found = parallel_map(restart, random.spawn(restarts.n_starts))
        else:
            found = together(field, restart, [random] * restarts.n_starts)
        inertias = np.array([clustering.inertia for clustering in found])
        best = found[_least(inertias)]
    if field is not cloud:
        best = lloyd_from(cloud, best.centres).run(*limits)
    return best, inertias
