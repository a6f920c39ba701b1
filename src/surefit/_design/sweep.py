"""The one compiled pass over a design.

For each tile of rows it forms the linear predictors, hands them to a *row function*, and sums what
that returns into X'score and X'WX. Products, Gram matrices and Newton passes differ only in the
row function, which is passed by address so that this pass is compiled once.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surefit._data.numbers import (
    aligned_zeros,
    load_tile,
    padded,
    read_column,
    row_major_panels,
    tile_rows,
)
from surefit._design.tile import (
    Tile,
    add_coded_gram,
    add_dense_gram,
    add_gradient,
    add_predictor,
    derive_columns,
    square_in_place,
)
from surefit._runtime.compiling import address_of, frozen, helper, kernel
from surefit._runtime.intrinsics import LANES, call
from surefit._types import Floats, Integers

_LEAST_GRAM_ROWS = 128  # fewer would not repay reading and writing the Gram matrix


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


class Plan(NamedTuple):
    """What a pass computes."""

    n_scores: int = 0
    n_grams: int = 0
    n_totals: int = 0
    diagonal_only: int = 0  # 1: of each Gram matrix, only the diagonal
    stride: int = 1  # visit one tile in this many


NO_VECTOR = frozen(np.empty(0))
NO_MATRIX = np.empty((0, 0))
NO_ROWS = Rows(frozen(NO_MATRIX), NO_VECTOR, NO_VECTOR, np.empty(0), NO_MATRIX)


class RowFunction:
    """A kernel of `(rows, first, count, batch)`, which `sweep` calls on each tile."""

    def __init__(self, compiled: Callable[[Rows, int, int, Batch], None]) -> None:
        self._compiled = compiled

    @cached_property
    def address(self) -> int:
        vector = np.empty(0)
        batch = Batch(NO_MATRIX, vector, NO_MATRIX, NO_MATRIX, NO_MATRIX, vector)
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
            tile.levels[factor, row] = np.int32(staged[row]) + start
    if len(blocks.indptr):
        indptr = blocks.indptr[first:]
        indices, data = blocks.indices[indptr[0] :], blocks.data[indptr[0] :]
        for row in range(count + 1):
            tile.bounds[row] = indptr[row] - indptr[0]
        for entry in range(tile.bounds[count]):
            column = np.uint32(indices[entry])
            tile.slots[entry] = column + len(tile.dense) * LANES
            tile.values[entry] = data[entry] * blocks.sparse_factor[column]


@helper
def _load_roles(rows: Rows, first: int, count: int, batch: Batch) -> None:
    weight, offset = rows.weight[first:], rows.offset[first:]
    for row in range(count):
        batch.weight[row] = weight[row] if len(weight) else 1.0
    for output in range(len(batch.eta)):
        for row in range(count):
            batch.eta[output, row] = offset[row] if len(offset) else 0.0


@helper
def _most_entries(indptr: Integers, start: int, stop: int, size: int) -> int:
    most = 0
    if len(indptr):
        for first in range(start, stop, size):
            most = max(most, indptr[min(first + size, stop)] - indptr[first])
    return most


@helper
def sum_shapes(blocks: Blocks, plan: Plan) -> tuple[int, int, int]:
    """Slots, the columns that a Gram matrix needs, and the length of all sums together."""
    starts = blocks.level_starts
    n_slots = padded(starts[-1])
    # The last factor, the largest, meets only the columns before it.
    width = 1 if plan.diagonal_only else padded(starts[max(len(starts) - 2, 0)])
    return n_slots, width, (plan.n_scores + plan.n_grams * width) * n_slots + plan.n_totals


@kernel
def sweep(
    blocks: Blocks, function: int, rows: Rows, coef: Floats, plan: Plan, start: int, stop: int
) -> Floats:
    """The gradients, the Gram matrices and the totals of rows start:stop, end to end."""
    n_slots, width, length = sum_shapes(blocks, plan)
    sums = aligned_zeros(length)
    grams_start, totals_start = plan.n_scores * n_slots, length - plan.n_totals
    gradients = sums[:grams_start].reshape(plan.n_scores, n_slots)
    grams = sums[grams_start:totals_start].reshape(plan.n_grams, n_slots, width)

    n_dense = blocks.affine.shape[1] + blocks.recipes.shape[1]
    size = max(tile_rows(n_dense), _LEAST_GRAM_ROWS * min(plan.n_grams, 1 - plan.diagonal_only))
    size = min(size, padded(stop - start + 1))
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
    )
    staged = aligned_zeros(LANES * size).reshape(LANES, size)
    weighted = staged.reshape(size, LANES)
    direct_panels = row_major_panels(blocks.dense)

    for first in range(start, stop, size * plan.stride):
        count = min(size, stop - first)
        load_tile(blocks.dense, direct_panels, first, count, blocks.affine, staged, tile.dense)
        _load_coded(blocks, first, count, staged[0], tile)
        derive_columns(tile, count, blocks.recipes)
        _load_roles(rows, first, count, batch)
        for output in range(len(coef)):
            add_predictor(tile, count, coef[output], batch.eta[output])
        call(function, (rows, first, count, batch))
        for output in range(plan.n_scores):
            add_gradient(tile, count, batch.score[output], gradients[output])
        if plan.diagonal_only:
            square_in_place(tile, count)
        for k in range(plan.n_grams):
            if plan.diagonal_only:
                add_gradient(tile, count, batch.curvature[k], sums[grams_start + k * n_slots :])
            else:
                weight, following = batch.curvature[k], first + size * plan.stride
                add_dense_gram(tile, count, weight, weighted, grams[k], blocks.dense, following)
                add_coded_gram(tile, count, weight, grams[k])
    return sums


@kernel
def gather_grams(blocks: Blocks, plan: Plan, sums: Floats, slots: Integers, out: Floats) -> None:
    """Write the chosen slots of each Gram matrix in `sums` as full symmetric matrices."""
    n_slots, width, _ = sum_shapes(blocks, plan)
    starts, ones = blocks.level_starts, len(blocks.dense)
    for k in range(plan.n_grams):
        gram = sums[(plan.n_scores + k * width) * n_slots :]
        for i in range(len(slots)):
            for j in range(i + 1):
                later, earlier = max(slots[i], slots[j]), min(slots[i], slots[j])
                if later == earlier >= starts[0]:
                    earlier = ones
                out[k, i, j] = out[k, j, i] = (
                    gram[later * width + earlier] if earlier < width else 0.0
                )
