"""Each feature is sorted once, and its ranks then serve every node of every tree."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from surefit._data.memory import read_column
from surefit._data.numbers import Numbers
from surefit._engines.trees.layout import Features
from surefit._runtime.compiling import kernel
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each
from surefit._types import Floats, Integers

NULL = 0  # the rank of a null; other values count from 1, and equal ones share a rank

_BLOCK_VALUES = 2**16
_CELLS_AN_ENTRY = 8  # a sparse matrix with fewer is searched sooner as a dense one


@dataclass(frozen=True)
class Ranked(Pinned):
    ranks: Integers  # (feature, row) in uint32, if dense; a level's rank is its code plus 1
    distinct: Floats  # a feature's value of rank r is at `origins[feature] + r`
    origins: Integers
    n_levels: Integers


class SparseRanks(NamedTuple):
    """The ranks of a sparse matrix's entries, both by column and by row."""

    zeros: Integers  # the rank of zero in each column
    column_starts: Integers
    by_column: Integers  # (entry, [row, rank])
    row_starts: Integers
    by_row: Integers  # (entry, [column, rank])


def rank_features(features: Features) -> tuple[Ranked, SparseRanks | None]:
    numbers, matrix, n_levels = features
    if matrix is None:
        return _rank_dense(numbers, n_levels), None
    if matrix.shape[0] * matrix.shape[1] <= max(_CELLS_AN_ENTRY * matrix.nnz, _BLOCK_VALUES):
        return _rank_dense(Numbers(matrix.shape[0], [matrix.toarray()]), n_levels), None
    return _rank_sparse(matrix, n_levels)


def _rank_dense(numbers: Numbers, n_levels: Integers) -> Ranked:
    n_rows, width = numbers.n_rows, numbers.width
    # Pages of `distinct` that a feature does not need are never touched, and so cost nothing.
    ranks, distinct = np.empty((width, n_rows), np.uint32), np.empty((width, n_rows + 1))
    step = max(_BLOCK_VALUES // n_rows, 1)

    def rank_block(first: int) -> None:
        block = slice(first, first + step)
        values = np.empty(ranks[block].shape)
        _read_block(numbers.layout[block], values, ranks[block])
        _rank_block(values, values.argsort(), distinct[block], ranks[block])

    for_each(rank_block, range(0, width, step))
    return Ranked(ranks, distinct.ravel(), np.arange(width) * (n_rows + 1), n_levels)


@kernel
def _read_block(layout: Integers, values: Floats, is_known: Integers) -> None:
    """Nulls become infinite, since NumPy's vectorised sort takes no NaN."""
    for column in range(len(values)):
        read_column(layout, column, 0, values.shape[1], values[column])
        for row in range(values.shape[1]):
            value = values[column, row]
            is_known[column, row] = value == value
            values[column, row] = value if value == value else np.inf


@kernel
def _rank_block(values: Floats, order: Integers, distinct: Floats, ranks: Integers) -> None:
    for column in range(len(values)):
        rank, last = 0, np.nan
        for place in range(values.shape[1]):
            row = np.uint64(order[column, place])
            if ranks[column, row] != NULL:
                rank += values[column, row] != last
                distinct[column, rank] = last = values[column, row]
                ranks[column, row] = rank


def _rank_sparse(matrix: Any, n_levels: Integers) -> tuple[Ranked, SparseRanks]:
    width, transposed = matrix.shape[1], matrix.tocsc()
    starts, row_starts = transposed.indptr.astype(np.int64), matrix.indptr.astype(np.int64)
    origins = starts[:-1] + 2 * np.arange(width)  # with room for a null and a zero
    distinct, zeros = np.empty(starts[-1] + 2 * width), np.empty(width, np.uint32)
    by_column, by_row = np.empty((2, starts[-1], 2), np.uint32)

    def rank_block(span: tuple[int, int]) -> None:
        block, entries = slice(*span), slice(starts[span[0]], starts[span[1]])
        own = np.arange(span[1] - span[0])
        # One more entry in each column stands for its zeros.
        values = np.concatenate([np.zeros(len(own)), transposed.data[entries]], dtype=np.float64)
        columns = np.concatenate([own, np.repeat(own, np.diff(starts[span[0] : span[1] + 1]))])
        ranks, firsts = np.zeros(len(values), np.uint32), origins[block]
        _rank_entries(values, columns, values.argsort(), firsts, firsts.copy(), distinct, ranks)
        zeros[block], by_column[entries, 1] = ranks[: len(own)], ranks[len(own) :]
        by_column[entries, 0] = transposed.indices[entries]

    edges = np.searchsorted(origins, np.arange(0, len(distinct), _BLOCK_VALUES))
    for_each(rank_block, list(itertools.pairwise(np.union1d(edges, width).tolist())))
    _transpose(starts, by_column, row_starts.copy(), by_row)
    sparse = SparseRanks(zeros, starts, by_column, row_starts, by_row)
    return Ranked(np.empty((0, 0), np.uint32), distinct, origins, n_levels), sparse


@kernel
def _transpose(starts: Integers, by_column: Integers, ends: Integers, by_row: Integers) -> None:
    for column in range(len(starts) - 1):
        for entry in range(starts[column], starts[column + 1]):
            row = by_column[entry, 0]
            by_row[ends[row], 0], by_row[ends[row], 1] = column, by_column[entry, 1]
            ends[row] += 1


@kernel
def _rank_entries(
    values: Floats,
    columns: Integers,
    order: Integers,
    origins: Integers,
    ends: Integers,
    distinct: Floats,
    ranks: Integers,
) -> None:
    for origin in origins:
        distinct[origin] = np.nan
    for entry in order:
        column, value = columns[entry], values[entry]
        if value == value:
            ends[column] += value != distinct[ends[column]]
            distinct[ends[column]] = value
            ranks[entry] = ends[column] - origins[column]
