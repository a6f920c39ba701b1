"""Exact nearest neighbours, by whichever search suits the points."""

import functools
import math
from typing import Any

import numpy as np
import scipy.sparse

from surefit._engines.distances.kd_tree import KDTree
from surefit._engines.distances.measures import DOT, MANHATTAN, SQUARED, TILE
from surefit._engines.distances.nearest import Found, sort_found
from surefit._engines.distances.points import Points, Rows, is_sparse, squared_norms
from surefit._engines.distances.scan import Scan
from surefit._engines.distances.screen import MOST_COLUMNS, Screen
from surefit._runtime.progress import report
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers, Mask

METRICS = ("euclidean", "manhattan", "cosine")
ALGORITHMS = ("auto", "kd_tree", "brute")

_LEAST_SCREENED_POINTS = 256
_BATCH = 256  # the most queries that pass over the points together, so that they stay in cache


def _divided(points: Points, sizes: Floats) -> Points:
    divisors = np.where(sizes > 0, sizes, 1.0)
    if not is_sparse(points):
        return points / divisors[:, None]
    values = points.data / divisors.repeat(np.diff(points.indptr))
    return scipy.sparse.csr_array((values, points.indices, points.indptr), points.shape)


def _unit_rows(points: Points) -> tuple[Points, Mask]:
    """The rows at length one, and which of them are zero."""
    largest = abs(points).max(axis=1)
    largest = largest.toarray().ravel() if is_sparse(points) else largest
    points = _divided(points, largest)  # so that squares cannot overflow
    return _divided(points, np.sqrt(squared_norms(points))), largest == 0


def _safe_factor(points: Points) -> float:
    """A power of two that keeps squares from overflowing or vanishing; nearly always 1."""
    values = points.data if is_sparse(points) else points[:: -(-len(points) // 100)]
    exponent = math.frexp(np.abs(values).max(initial=0.0))[1]
    return 1.0 if abs(exponent) < 300 else math.ldexp(1.0, min(-exponent, 1000))


def _suits_tree(count: int, width: int, measure: int) -> bool:
    """A tree's work for a query grows about threefold with each dimension."""
    return width <= 3 or (width < 16 and count >= 3**width * (100 if measure == SQUARED else 10))


class Index:
    """Of points at equal distances, the earliest come first. A zero row's cosine distance is 1."""

    def __init__(self, points: Points, metric: str, algorithm: str = "auto") -> None:
        self._metric, self._factor, self._marks_zeros = metric, 1.0, False
        self._measure = MANHATTAN if metric == "manhattan" else SQUARED
        if metric == "cosine":  # half the squared distance between unit rows
            points, zeros = _unit_rows(points)
            if is_sparse(points):
                self._measure = DOT
            elif zeros.any():
                points, self._marks_zeros = np.c_[points, zeros], True
        elif (factor := _safe_factor(points)) != 1:
            points, self._factor = points * factor, factor
        self._points = points
        count, width = points.shape
        if algorithm == "auto":
            algorithm = "kd_tree" if _suits_tree(count, width, self._measure) else "brute"
        self._search: Any
        if is_sparse(points):
            self._search, self._work = self._scan, self._scan.panels.work
        elif algorithm == "kd_tree":
            self._search, self._work = KDTree.of(points), min(100 * 3 ** min(width, 20), count * 20)
        elif self._measure == SQUARED and count >= _LEAST_SCREENED_POINTS and width <= MOST_COLUMNS:
            self._search, self._work = Screen.of(points), count * (0.1 + width / 60)
        else:
            self._search, self._work = self._scan, self._scan.panels.work

    @functools.cached_property
    def _scan(self) -> Scan:
        return Scan.of(self._points)

    def nearest(self, queries: Points, k: int) -> tuple[Floats, Integers]:
        """(query, rank): the distances and positions of the `k` nearest points."""
        if not 0 < k <= self._points.shape[0]:
            raise ValueError(f"There are not {k} points.")
        if self._metric != "cosine":
            queries = queries if self._factor == 1 else queries * self._factor
            distances, points = self._find(self._search, queries, k)
            if self._measure == SQUARED:
                np.sqrt(distances, out=distances)
            return distances if self._factor == 1 else distances / self._factor, points
        queries, zeros = _unit_rows(queries)
        if self._marks_zeros:
            queries = np.c_[queries, np.zeros(len(queries))]
        distances, points = self._find(self._search, queries, k)
        if self._measure == SQUARED:
            distances /= 2
            distances[zeros], points[zeros] = 1.0, np.arange(k)
        return distances, points

    def _find(self, search: Any, queries: Points, k: int) -> tuple[Floats, Integers]:
        n_queries = queries.shape[0]
        found = Found.empty(Rows.of(queries), self._measure, k)
        unfinished = np.zeros(n_queries, bool)
        passing = 0 if isinstance(search, KDTree) else 8 * self._work  # reading every point
        chunks = row_chunks(n_queries, self._work + 400 * k, passing, TILE)

        def search_chunk(first: int) -> None:
            last = min(first + chunks.step, n_queries)
            for start in range(first, last, _BATCH):
                stop = min(start + _BATCH, last)
                if (left := search.search(found, start, stop)) is not None:
                    unfinished[start:stop] = left
            sort_found(found, first, last)
            report("{:,} of {:,} rows", last, n_queries)

        for_each(search_chunk, chunks)
        if unfinished.any():
            again = self._find(self._scan, queries[unfinished], k)
            found.distances[unfinished], found.points[unfinished] = again
        return found.distances, found.points

    def nearest_others(self, rows: Integers, own: Points, k: int) -> tuple[Floats, Integers]:
        """As `nearest`, for the points `own` at positions `rows`, each without itself."""
        distances, points = self.nearest(own, k + 1)
        is_other = points != rows[:, None]
        is_other[is_other.all(axis=1), -1] = False  # it was behind k + 1 copies of itself
        return distances[is_other].reshape(-1, k), points[is_other].reshape(-1, k)
