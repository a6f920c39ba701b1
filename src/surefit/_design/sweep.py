"""The one compiled pass over a design.

For each tile of rows it forms the linear predictors, hands them to a *row function*, and sums what
that returns into X'score and X'WX. Products, Gram matrices and Newton passes differ only in the
row function, which is passed by address so that this pass is compiled once.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surefit._data.memory import SPAN, aligned_zeros, is_row_major, padded, read_column
from surefit._design.dense_tile import load_columns, load_rows
from surefit._design.tile import (
    Tile,
    add_dense_gram,
    add_gradient,
    add_level_gram,
    add_predictor,
    add_sparse_gram,
    derive_columns,
    square_in_place,
)
from surefit._runtime.compiling import address_of, allocating_kernel, frozen, helper, inline, kernel
from surefit._runtime.intrinsics import LANES, call
from surefit._types import Floats, Integers

_FIRST_CACHE_CELLS = 4_096
_SECOND_CACHE_CELLS = 65_536


class Blocks(NamedTuple):
    """A design as the kernel reads it."""

    dense: Integers  # a `Numbers` layout
    affine: Floats  # centre and factor of each dense slot
    codes: Integers  # a `Numbers` layout, one column for each factor
    level_starts: Integers  # each factor's first slot, and then the number of slots
    indptr: Integers  # these three are CSR; `indptr` is empty if there are no sparse columns
    indices: Integers
    data: Floats
    sparse_factor: Floats
    recipes: Floats  # (slot, derived column)


class Rows(NamedTuple):
    """What a row function may read and write. An array with no rows stands for zeros or ones."""

    values: Floats  # (any, n), read-only: the response, or vectors to multiply
    weight: Floats  # (n,), read-only
    offset: Floats  # (n,), read-only
    parameters: Floats
    out: Floats  # (any, n)


class Batch(NamedTuple):
    """A row function's view of one tile. Each array has a column for each row of the tile."""

    eta: Floats  # in: (output, row)
    weight: Floats  # in: (row,)
    score: Floats  # out: (output, row)
    curvature: Floats  # out: (Gram matrix, row)
    scratch: Floats  # (output + 2, row)
    totals: Floats  # out: anything to be summed over all rows
    tile: Tile  # in: the rows themselves


class Plan(NamedTuple):
    """What a pass computes."""

    n_scores: int = 0
    n_grams: int = 0
    n_totals: int = 0
    diagonal_only: int = 0  # 1: of each Gram matrix, only the diagonal
    stride: int = 1  # visit one span of rows in this many


NO_VECTOR = frozen(np.empty(0))
NO_MATRIX = np.empty((0, 0))
NO_ROWS = Rows(frozen(NO_MATRIX), NO_VECTOR, NO_VECTOR, np.empty(0), NO_MATRIX)


class RowFunction:
    """A kernel of `(rows, first, count, batch)`, which `sweep` calls on each tile."""

    def __init__(self, compiled: Callable[[Rows, int, int, Batch], None]) -> None:
        self._compiled = compiled

    @cached_property
    def address(self) -> int:
        vector, slots = np.empty(0), np.empty(0, np.uint32)
        tile = Tile(np.empty((0, 0, 0)), np.empty((0, 0), np.uint32), slots, slots, vector)
        batch = Batch(NO_MATRIX, vector, NO_MATRIX, NO_MATRIX, NO_MATRIX, vector, tile)
        return address_of(self._compiled, NO_ROWS, 0, 0, batch)


@RowFunction
@kernel
def keep_predictors(rows: Rows, first: int, count: int, batch: Batch) -> None:
    for output in range(len(batch.eta)):
        out, eta = rows.out[output, first:], batch.eta[output]
        for row in range(count):
            out[row] = eta[row]


@RowFunction
@kernel
def weigh_rows(rows: Rows, first: int, count: int, batch: Batch) -> None:
    """Scores are the weighted `values`, and the Gram matrix has the prior weights."""
    for output in range(len(batch.score)):
        score, values = batch.score[output], rows.values[output, first:]
        for row in range(count):
            score[row] = batch.weight[row] * values[row]
    for output in range(len(batch.curvature)):
        for row in range(count):
            batch.curvature[output, row] = batch.weight[row]


@helper
def _load_coded(blocks: Blocks, first: int, count: int, staged: Floats, tile: Tile) -> None:
    for factor in range(len(tile.levels)):
        read_column(blocks.codes, factor, first, count, staged)
        start = blocks.level_starts[factor]
        for row in range(count):
            tile.levels[factor, row] = np.int32(staged[row] + start)
    if len(blocks.indptr):
        indptr = blocks.indptr[first:]
        indices, data = blocks.indices[indptr[0] :], blocks.data[indptr[0] :]
        for row in range(count + 1):
            tile.bounds[row] = indptr[row] - indptr[0]
        for entry in range(tile.bounds[count]):
            tile.slots[entry] = indices[entry] + len(tile.dense) * LANES
        for entry in range(tile.bounds[count]):
            tile.values[entry] = data[entry] * blocks.sparse_factor[np.uint32(indices[entry])]


@helper
def _copy_or_fill(values: Floats, first: int, count: int, otherwise: float, out: Floats) -> None:
    if len(values):
        values = values[first:]
        for row in range(count):
            out[row] = values[row]
    else:
        for row in range(count):
            out[row] = otherwise


@helper
def _load_roles(rows: Rows, first: int, count: int, batch: Batch) -> None:
    _copy_or_fill(rows.weight, first, count, 1.0, batch.weight)
    for output in range(len(batch.eta)):
        _copy_or_fill(rows.offset, first, count, 0.0, batch.eta[output])


@helper
def _most_entries(indptr: Integers, start: int, stop: int, size: int) -> int:
    most = 0
    if len(indptr):
        for first in range(start, stop, size):
            most = max(most, indptr[min(first + size, stop)] - indptr[first])
    return most


@inline
def gram_shape(level_starts: Integers) -> tuple[int, int]:
    """The last factor, the largest, meets only the slots before it, so it needs no columns."""
    width = padded(level_starts[max(len(level_starts) - 2, 0)])
    # Rows that lay a power of two apart would all fall in the same cache sets.
    return padded(level_starts[-1]), width + LANES * (width % 128 == 0)


@helper
def _tile_rows(blocks: Blocks, plan: Plan, n_dense: int) -> int:
    """A power of two that divides a span."""
    if plan.n_grams and not plan.diagonal_only:
        cells, size = _SECOND_CACHE_CELLS, SPAN // 2  # fewer would not repay a visit to the Gram
    elif is_row_major(blocks.dense):
        cells, size = _FIRST_CACHE_CELLS, 16  # short steps keep memory busy while the core works
    else:
        cells, size = _SECOND_CACHE_CELLS, 32
    while size < SPAN and 2 * size * n_dense <= cells:
        size *= 2
    return size


class _Work(NamedTuple):
    batch: Batch
    staged: Floats  # (lane, row)
    addresses: Integers
    weighted: Floats  # (row, lane)
    gradients: Floats  # (score and then diagonal, slot)
    grams: Floats


@helper
def _visit_tiles(
    blocks: Blocks,
    function: int,
    rows: Rows,
    coef: Floats,
    plan: Plan,
    start: int,
    stop: int,
    work: _Work,
) -> None:
    batch, staged, addresses, weighted, gradients, grams = work
    tile, size, row_major = batch.tile, len(batch.weight), is_row_major(blocks.dense)
    for span in range(start, stop, SPAN * plan.stride):
        for first in range(span, min(span + SPAN, stop), size):
            count = min(size, stop - first)
            if row_major:
                load_rows(blocks.dense, first, count, blocks.affine, tile.dense)
            elif len(blocks.dense) or first == start:  # the ones alone never change
                load_columns(
                    blocks.dense, first, count, blocks.affine, staged, addresses, tile.dense
                )
            if len(tile.levels) or len(blocks.indptr):
                _load_coded(blocks, first, count, staged[0], tile)
            if blocks.recipes.size:
                derive_columns(tile, count, blocks.recipes)
            _load_roles(rows, first, count, batch)
            for output in range(len(coef)):
                add_predictor(tile, count, coef[output], batch.eta[output])
            call(function, (rows, first, count, batch))
            for output in range(plan.n_scores):
                add_gradient(tile, count, batch.score[output], gradients[output])
            if plan.diagonal_only:
                square_in_place(tile, count)
            following = first + size + SPAN * (plan.stride - 1)
            for k in range(plan.n_grams):
                weight = batch.curvature[k]
                if plan.diagonal_only:
                    add_gradient(tile, count, weight, gradients[plan.n_scores + k])
                else:
                    gram = grams[k]
                    add_dense_gram(
                        tile.dense, count, weight, weighted, gram, blocks.dense, following
                    )
                    if len(tile.levels):
                        add_level_gram(tile, count, weight, gram)
                    if len(tile.values):
                        add_sparse_gram(tile, count, weight, gram)


@allocating_kernel
def sweep(
    blocks: Blocks,
    slots: Integers,
    function: int,
    rows: Rows,
    coef: Floats,
    plan: Plan,
    start: int,
    stop: int,
    zeros: Floats,
) -> Floats:
    """The gradients, the Gram matrices and the totals of rows start:stop, end to end, by slot.

    They are added to `zeros`, unless that is empty.
    """
    n_slots, width = gram_shape(blocks.level_starts)
    full_grams = plan.n_grams * (1 - plan.diagonal_only)
    n_vectors = plan.n_scores + plan.n_grams - full_grams
    totals_start = (n_vectors + full_grams * width) * n_slots
    sums = zeros if len(zeros) else aligned_zeros(totals_start + plan.n_totals)
    by_slot = aligned_zeros(len(coef) * n_slots).reshape(len(coef), n_slots)
    for output in range(len(coef)):
        for column in range(len(slots)):
            by_slot[output, slots[column]] = coef[output, column]
    n_dense = blocks.affine.shape[1] + blocks.recipes.shape[1]
    size = _tile_rows(blocks, plan, n_dense)
    entries = _most_entries(blocks.indptr, start, stop, size)
    tile = Tile(
        # The spare row keeps the panels from all falling in the same cache sets.
        aligned_zeros(n_dense * (size + 1)).reshape(n_dense // LANES, size + 1, LANES),
        np.zeros(len(blocks.codes) * size, np.uint32).reshape(len(blocks.codes), size),
        np.zeros(size + 1, np.uint32),
        np.zeros(entries, np.uint32),
        aligned_zeros(entries),
    )
    batch = Batch(
        aligned_zeros(len(coef) * size).reshape(len(coef), size),
        aligned_zeros(size),
        aligned_zeros(plan.n_scores * size).reshape(plan.n_scores, size),
        aligned_zeros(plan.n_grams * size).reshape(plan.n_grams, size),
        aligned_zeros((len(coef) + 2) * size).reshape(len(coef) + 2, size),
        sums[totals_start:],
        tile,
    )
    staged = aligned_zeros(2 * LANES * size)
    work = _Work(
        batch,
        staged.reshape(2 * LANES, size),
        np.zeros(2 * LANES, np.int64),
        staged.reshape(size, 2 * LANES),
        sums[: n_vectors * n_slots].reshape(n_vectors, n_slots),
        sums[n_vectors * n_slots : totals_start].reshape(full_grams, n_slots, width),
    )
    _visit_tiles(blocks, function, rows, by_slot, plan, start, stop, work)
    return sums
