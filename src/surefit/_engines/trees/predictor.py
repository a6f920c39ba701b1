"""The one predictor of trees, forests and boosted models."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from surefit._engines.trees.chains import chains_of, run_chains
from surefit._engines.trees.layout import Features, Trees
from surefit._engines.trees.sweep import Moves, moves_of, sweep, sweep_sparse
from surefit._engines.trees.walk import RowPaths, Rows, paths_of, walk, walk_row
from surefit._runtime.compiling import frozen
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Array, Floats, Integers

_CYCLES_A_STEP, _CYCLES_A_SPARSE_STEP = 6, 24  # for each level of a balanced tree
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
        self._depth = math.log2(1 + len(trees.left) / max(len(trees), 1))

    def totals(self, features: Features) -> Floats:
        """(row, output)."""
        totals = np.empty((features.numbers.n_rows, len(self.trees.baseline)))
        totals[:] = self.trees.baseline
        self.add(features, range(len(self.trees)), totals)
        return totals

    def add(self, features: Features, trees: range, totals: Floats) -> None:
        """Add these adjacent trees' values to `totals`."""
        n_rows, matrix = len(totals), features.sparse
        moves = self._moves if n_rows >= _LEAST_SWEPT_ROWS else None
        if moves is not None and (matrix is None or not moves.n_levels.any()):
            n_slots = len(moves.features)
            work = moves.row_work(trees, n_slots if matrix is None else matrix.nnz / n_rows)
            if work <= self._walk_work(features, trees):
                rows = features.numbers.layout if matrix is None else rows_of(features)
                task = sweep if matrix is None else sweep_sparse
                return _over_rows(task, moves, rows, n_rows, work, trees, totals)
        return self._walk(features, trees, totals, _NO_LEAVES)

    def _walk_work(self, features: Features, trees: range) -> float:
        step = _CYCLES_A_STEP if features.sparse is None else _CYCLES_A_SPARSE_STEP
        return step * self._depth * len(trees)

    @functools.cached_property
    def _chains(self) -> tuple[Any, ...]:
        return tuple(chains_of(self.paths))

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
        how: tuple[Any, Any, Any] = walk, self._packed, features.numbers.layout
        if features.sparse is not None:
            how = run_chains, self._chains, tuple(rows_of(features))
        work = self._walk_work(features, trees)
        _over_rows(*how, features.numbers.n_rows, work, trees, totals, leaves)


def _over_rows(
    task: Callable[..., None],
    model: Any,
    rows: Any,
    n_rows: int,
    row_work: float,
    trees: range,
    *out: Array,
) -> None:
    def run(start: int) -> None:
        task(model, rows, start, min(start + chunks.step, n_rows), trees.start, trees.stop, *out)

    if n_rows:
        for_each(run, chunks := row_chunks(n_rows, row_work, 0, _CHUNK_MULTIPLE))
