"""The one predictor of trees, forests and boosted models."""

import functools
import math
from collections.abc import Callable

import numpy as np

from surefit._engines.trees.layout import Features, Trees
from surefit._engines.trees.sweep import Moves, moves_of, sweep
from surefit._engines.trees.walk import RowPaths, Rows, paths_of, walk, walk_row
from surefit._runtime.compiling import frozen
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_CYCLES_A_STEP = 6
_CHUNK_MULTIPLE = 1024
_LEAST_SWEPT_ROWS = 200
_NO_TOTALS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)
_NO_ENTRIES = frozen(np.empty(0, np.int64)), frozen(np.empty(0, np.int32)), frozen(np.empty(0))


def rows_of(features: Features) -> Rows:
    if (matrix := features.sparse) is None:
        return Rows(features.numbers.layout, *_NO_ENTRIES)
    parts = zip((matrix.indptr, matrix.indices, matrix.data), _NO_ENTRIES, strict=True)
    entries = (frozen(np.ascontiguousarray(part, like.dtype)) for part, like in parts)
    return Rows(features.numbers.layout, *entries)


class Predictor:
    """Every method gives a row the same bits, whatever rows come with it."""

    def __init__(self, trees: Trees) -> None:
        self.trees = trees
        self.paths = paths_of(trees)
        self._packed = tuple(self.paths)
        self._tree_work = _CYCLES_A_STEP * math.log2(1 + len(trees.left) / max(len(trees), 1))

    def totals(self, features: Features) -> Floats:
        """(row, output)."""
        totals = np.empty((features.numbers.n_rows, len(self.trees.baseline)))
        totals[:] = self.trees.baseline
        self.add(features, range(len(self.trees)), totals)
        return totals

    def add(self, features: Features, trees: range, totals: Floats) -> None:
        """Add these adjacent trees' values to `totals`."""
        n_rows, layout = len(totals), features.numbers.layout
        moves = self._moves if n_rows >= _LEAST_SWEPT_ROWS and features.sparse is None else None
        if moves is None or (work := moves.row_work(trees)) > len(trees) * self._tree_work:
            self._walk(features, trees, totals, _NO_LEAVES)
            return

        def task(start: int, stop: int) -> None:
            sweep(moves, layout, start, stop, trees.start, trees.stop, totals)

        _over_rows(task, n_rows, work)

    @functools.cached_property
    def _moves(self) -> Moves | None:
        return moves_of(self.trees)

    def row_totals(self, row: Floats) -> Floats:
        """As `totals`, for one row of features in a C-ordered (1, feature) array."""
        totals = np.empty((1, len(self.trees.baseline)))
        walk_row(self._pinned, row, totals)
        return totals

    @functools.cached_property
    def _pinned(self) -> RowPaths:
        return RowPaths(*self.paths, self.trees.baseline.copy())

    def leaves(self, features: Features, trees: range | None = None) -> Integers:
        """(row, tree): the node that each row reaches, counted from the root."""
        trees = range(len(self.trees)) if trees is None else trees
        leaves = np.empty((features.numbers.n_rows, len(trees)), np.int32)
        self._walk(features, trees, _NO_TOTALS, leaves)
        return leaves

    def _walk(self, features: Features, trees: range, totals: Floats, leaves: Integers) -> None:
        rows = tuple(rows_of(features))

        def task(start: int, stop: int) -> None:
            walk(self._packed, rows, start, stop, trees.start, trees.stop, totals, leaves)

        _over_rows(task, features.numbers.n_rows, len(trees) * self._tree_work)


def _over_rows(task: Callable[[int, int], None], n_rows: int, row_work: float) -> None:
    if n_rows:
        chunks = row_chunks(n_rows, row_work, 0, _CHUNK_MULTIPLE)
        for_each(lambda start: task(start, min(start + chunks.step, n_rows)), chunks)
