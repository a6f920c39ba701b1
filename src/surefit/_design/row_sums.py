"""Passes that inference needs: a quadratic form of each row, and the sum of each group of rows.

Neither expands a factor, so their cost does not grow with its levels.
"""

import numpy as np

from surefit._design.design import Design, as_matrix
from surefit._design.sweep import NO_MATRIX, NO_ROWS, Batch, Plan, RowFunction, Rows
from surefit._design.tile import Tile
from surefit._linalg.bordered import Bordered, Symmetric
from surefit._runtime.compiling import helper, kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, load, store
from surefit._types import Floats


def quadratic_forms(design: Design, matrix: Symmetric) -> Floats:
    """`x' matrix x` for each row x."""
    out = np.empty((1, design.n_rows))
    rows = NO_ROWS._replace(values=as_matrix(_lower_triangle(design, matrix)), out=out)
    design.sweep(_quadratic_forms, rows, NO_MATRIX, Plan())
    return np.asarray(out[0])


def _lower_triangle(design: Design, matrix: Symmetric) -> Floats:
    """By slot, laid out as a pass lays out a Gram matrix, with entries off the diagonal doubled."""
    slots, table = design.slots, np.zeros(design.gram_shape)
    inner = slots < table.shape[1]
    if isinstance(matrix, Bordered):
        inner &= ~matrix.levels
    table[np.ix_(slots, slots[inner])] = 2 * (matrix[inner] * (slots > slots[inner, None])).T
    # The square of an indicator is its product with the column of ones.
    partners = np.where(design.is_level, design.dense.width, slots)
    table[slots, partners] += matrix.diagonal()
    return table


@helper
def _dense_forms(tile: Tile, count: int, table: Floats, out: Floats) -> None:
    """Four rows at a time, which share each load of the table. A tile has rows to spare."""
    dense = tile.dense
    for row in range(0, count, 4):
        totals = (0.0, 0.0, 0.0, 0.0)
        for panel in range(len(dense)):
            a = b = c = d = broadcast(0.0)
            for later in range(panel, len(dense)):
                for lane in range(LANES):
                    entries = load(table, (later * LANES + lane, panel * LANES))
                    a = fma(broadcast(dense[later, row, lane]), entries, a)
                    b = fma(broadcast(dense[later, row + 1, lane]), entries, b)
                    c = fma(broadcast(dense[later, row + 2, lane]), entries, c)
                    d = fma(broadcast(dense[later, row + 3, lane]), entries, d)
            totals = (
                totals[0] + lane_sum(a * load(dense, (panel, row, 0))),
                totals[1] + lane_sum(b * load(dense, (panel, row + 1, 0))),
                totals[2] + lane_sum(c * load(dense, (panel, row + 2, 0))),
                totals[3] + lane_sum(d * load(dense, (panel, row + 3, 0))),
            )
        for k in range(min(4, count - row)):
            out[row + k] = totals[k]


@helper
def _add_coded_forms(tile: Tile, count: int, table: Floats, out: Floats) -> None:
    dense, levels, bounds, slots, values = tile
    for row in range(count):
        products, total = broadcast(0.0), 0.0
        for panel in range(len(dense)):
            entries = broadcast(0.0)
            for factor in range(len(levels)):
                entries = entries + load(table, (levels[factor, row], panel * LANES))
            for entry in range(bounds[row], bounds[row + 1]):
                found = load(table, (slots[entry], panel * LANES))
                entries = fma(broadcast(values[entry]), found, entries)
            products = fma(entries, load(dense, (panel, row, 0)), products)
        for later in range(1, len(levels)):
            for earlier in range(later):
                total += table[levels[later, row], levels[earlier, row]]
        for entry in range(bounds[row], bounds[row + 1]):
            partial = 0.0
            for other in range(bounds[row], entry + 1):
                partial += table[slots[entry], slots[other]] * values[other]
            for factor in range(len(levels)):
                partial += table[levels[factor, row], slots[entry]]
            total += partial * values[entry]
        out[row] += total + lane_sum(products)


@RowFunction
@kernel
def _quadratic_forms(rows: Rows, first: int, count: int, batch: Batch) -> None:
    tile, out = batch.tile, rows.out[0, first:]
    _dense_forms(tile, count, rows.values, out)
    if len(tile.levels) or len(tile.values):
        _add_coded_forms(tile, count, rows.values, out)


def group_sums(
    design: Design, keyed_scores: Floats, n_groups: int, start: int, stop: int
) -> Floats:
    """(group, score and core column): each score times the row, summed by group over start:stop.

    `keyed_scores` holds each row's group, and then its scores.
    """
    n_scores, absorbs = len(keyed_scores) - 1, design.absorbed is not None
    slots = design.slots if design.absorbed is None else design.slots[~design.absorbed]
    n_slots = design.gram_shape[absorbs]
    out = np.zeros((n_groups, n_scores * n_slots))
    n_factors = np.array([float(len(design.factors) - absorbs)])
    rows = NO_ROWS._replace(values=keyed_scores, parameters=n_factors, out=out)
    design.visit(_add_to_groups, rows, start, stop)
    return out.take((np.arange(n_scores)[:, None] * n_slots + slots).ravel(), axis=1)


@RowFunction
@kernel
def _add_to_groups(rows: Rows, first: int, count: int, batch: Batch) -> None:
    dense, levels, bounds, slots, values = batch.tile
    keys, n_scores = rows.values[0, first:], len(rows.values) - 1
    n_slots, n_factors = rows.out.shape[1] // n_scores, int(rows.parameters[0])
    for k in range(n_scores):
        scores = rows.values[k + 1, first:]
        for row in range(count):
            out, score = rows.out[int(keys[row]), k * n_slots :], scores[row]
            for panel in range(len(dense)):
                x = load(dense, (panel, row, 0))
                store(out, (panel * LANES,), fma(x, broadcast(score), load(out, (panel * LANES,))))
            for factor in range(n_factors):
                out[levels[factor, row]] += score
            for entry in range(bounds[row], bounds[row + 1]):
                out[slots[entry]] += score * values[entry]
