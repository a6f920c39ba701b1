"""The sums of a design over one tile of rows, small enough to stay in cache.

Each column has a slot: first the dense columns (then a column of ones, then derived columns), in
panels of eight; then the sparse columns; then one slot for each level of each factor.
"""

from typing import NamedTuple

from surefit._data.memory import prefetch_share
from surefit._runtime.compiling import helper, inline
from surefit._runtime.intrinsics import (
    LANES,
    MANY_REGISTERS,
    Lanes,
    broadcast,
    fma,
    load,
    product_error,
    store,
    transpose,
)
from surefit._types import Floats, Integers


class Tile(NamedTuple):
    dense: Floats  # (panel, row, lane), centred and scaled
    levels: Integers  # (factor, row): the slot of the row's level
    bounds: Integers  # row r has the sparse entries bounds[r]:bounds[r + 1]
    slots: Integers  # of each sparse entry
    values: Floats  # of each sparse entry, scaled


@inline
def _add(array: Floats, row: int, column: int, value: Lanes) -> None:
    store(array, (row, column), load(array, (row, column)) + value)


@helper
def add_predictor(tile: Tile, count: int, coef: Floats, eta: Floats) -> None:
    """eta += X coef, for eight rows at a time. A tile has rows to spare."""
    dense, levels, bounds, slots, values = tile
    for row in range(0, count, LANES):
        a = b = c = d = e = f = g = h = broadcast(0.0)
        for panel in range(len(dense)):
            own = load(coef, (panel * LANES,))
            a = fma(load(dense, (panel, row, 0)), own, a)
            b = fma(load(dense, (panel, row + 1, 0)), own, b)
            c = fma(load(dense, (panel, row + 2, 0)), own, c)
            d = fma(load(dense, (panel, row + 3, 0)), own, d)
            e = fma(load(dense, (panel, row + 4, 0)), own, e)
            f = fma(load(dense, (panel, row + 5, 0)), own, f)
            g = fma(load(dense, (panel, row + 6, 0)), own, g)
            h = fma(load(dense, (panel, row + 7, 0)), own, h)
        # Each row's lanes are added in the order of `lane_sum`.
        a, b, c, d, e, f, g, h = transpose((a, b, c, d, e, f, g, h))
        store(eta, (row,), load(eta, (row,)) + (((a + e) + (c + g)) + ((b + f) + (d + h))))
    for factor in range(len(levels)):
        for row in range(count):
            eta[row] += coef[levels[factor, row]]
    if len(values):
        for row in range(count):
            total = 0.0
            for entry in range(bounds[row], bounds[row + 1]):
                total += values[entry] * coef[slots[entry]]
            eta[row] += total


@helper
def add_gradient(tile: Tile, count: int, score: Floats, gradient: Floats) -> None:
    """gradient += X' score."""
    dense, levels, bounds, slots, values = tile
    for panel in range(len(dense)):
        a = b = c = d = broadcast(0.0)  # four chains, as one would wait on its own latency
        for quad in range(count // 4):
            row = 4 * quad
            a = fma(load(dense, (panel, row, 0)), broadcast(score[row]), a)
            b = fma(load(dense, (panel, row + 1, 0)), broadcast(score[row + 1]), b)
            c = fma(load(dense, (panel, row + 2, 0)), broadcast(score[row + 2]), c)
            d = fma(load(dense, (panel, row + 3, 0)), broadcast(score[row + 3]), d)
        for row in range(count - count % 4, count):
            a = fma(load(dense, (panel, row, 0)), broadcast(score[row]), a)
        store(gradient, (panel * LANES,), load(gradient, (panel * LANES,)) + ((a + b) + (c + d)))
    if len(levels):
        for row in range(count):
            for factor in range(len(levels)):
                gradient[levels[factor, row]] += score[row]
    if len(values):
        for row in range(count):
            own = score[row]
            for entry in range(bounds[row], bounds[row + 1]):
                gradient[slots[entry]] += values[entry] * own


@inline
def _accumulate_four(
    sums: tuple[Lanes, ...], dense: Floats, panel: int, row: int, lane: int, right: Lanes
) -> tuple[Lanes, ...]:
    return (
        fma(broadcast(dense[panel, row, lane]), right, sums[0]),
        fma(broadcast(dense[panel, row, lane + 1]), right, sums[1]),
        fma(broadcast(dense[panel, row, lane + 2]), right, sums[2]),
        fma(broadcast(dense[panel, row, lane + 3]), right, sums[3]),
    )


@inline
def _add_four(gram: Floats, row: int, column: int, sums: tuple[Lanes, ...]) -> None:
    for k in range(4):
        _add(gram, row + k, column, sums[k])


@helper
def _add_block(
    dense: Floats, panel: int, count: int, weighted: Floats, column: int, gram: Floats
) -> None:
    """One 8 x 8 block of the Gram matrix, accumulated in registers."""
    zero = broadcast(0.0)
    for lane in range(0, LANES, 8 if MANY_REGISTERS else 4):
        upper: tuple[Lanes, ...] = (zero, zero, zero, zero)
        lower = upper
        for row in range(count):
            right = load(weighted, (row, 0))
            upper = _accumulate_four(upper, dense, panel, row, lane, right)
            if MANY_REGISTERS:
                lower = _accumulate_four(lower, dense, panel, row, lane + 4, right)
        _add_four(gram, panel * LANES + lane, column, upper)
        if MANY_REGISTERS:
            _add_four(gram, panel * LANES + lane + 4, column, lower)


@helper
def _add_two_blocks(
    dense: Floats, panel: int, count: int, weighted: Floats, column: int, gram: Floats
) -> None:
    """Side by side, so that each value that is loaded serves twice."""
    zero = broadcast(0.0)
    a: tuple[Lanes, ...] = (zero, zero, zero, zero)
    b = c = d = a
    for row in range(count):
        left, right = load(weighted, (row, 0)), load(weighted, (row, LANES))
        a = _accumulate_four(a, dense, panel, row, 0, left)
        b = _accumulate_four(b, dense, panel, row, 0, right)
        c = _accumulate_four(c, dense, panel, row, 4, left)
        d = _accumulate_four(d, dense, panel, row, 4, right)
    _add_four(gram, panel * LANES, column, a)
    _add_four(gram, panel * LANES, column + LANES, b)
    _add_four(gram, panel * LANES + 4, column, c)
    _add_four(gram, panel * LANES + 4, column + LANES, d)


@helper
def add_dense_gram(
    dense: Floats,
    count: int,
    weight: Floats,
    weighted: Floats,
    gram: Floats,
    layout: Integers,
    next_first: int,
) -> None:
    """The lower triangle of X' W X, among the dense slots.

    Meanwhile the rows of `layout` from `next_first` on are fetched from memory.
    """
    n_panels, step = len(dense), 2 if MANY_REGISTERS else 1
    n_strips = (n_panels + step - 1) // step
    visit, n_visits = 0, n_strips * n_panels - step * n_strips * (n_strips - 1) // 2
    for panel in range(0, n_panels, step):
        for k in range(min(step, n_panels - panel)):
            for row in range(count):
                x = load(dense, (panel + k, row, 0))
                store(weighted, (row, k * LANES), x * broadcast(weight[row]))
        for later in range(panel, n_panels):
            prefetch_share(layout, next_first, count, visit, n_visits)
            visit += 1
            if MANY_REGISTERS and later > panel:
                _add_two_blocks(dense, later, count, weighted, panel * LANES, gram)
            else:
                _add_block(dense, later, count, weighted, panel * LANES, gram)


@helper
def add_level_gram(tile: Tile, count: int, weight: Floats, gram: Floats) -> None:
    """The factors' rows of the lower triangle, by the dense slots and earlier factors.

    A factor's own block is diagonal, and equals its products with the column of ones.
    """
    dense, levels = tile.dense, tile.levels
    for panel in range(len(dense)):
        for row in range(count):
            weighted = load(dense, (panel, row, 0)) * broadcast(weight[row])
            for factor in range(len(levels)):
                _add(gram, levels[factor, row], panel * LANES, weighted)
    for later in range(1, len(levels)):
        for earlier in range(later):
            for row in range(count):
                gram[levels[later, row], levels[earlier, row]] += weight[row]


@helper
def add_sparse_gram(tile: Tile, count: int, weight: Floats, gram: Floats) -> None:
    """The rest of the lower triangle, where a sparse column is one of the two."""
    dense, levels, bounds, slots, values = tile
    for row in range(count):
        for entry in range(bounds[row], bounds[row + 1]):
            slot, weighted = slots[entry], weight[row] * values[entry]
            for panel in range(len(dense)):
                _add(gram, slot, panel * LANES, load(dense, (panel, row, 0)) * broadcast(weighted))
            for other in range(bounds[row], entry):
                gram[slot, slots[other]] += weighted * values[other]
            gram[slot, slot] += weighted * values[entry]
            for factor in range(len(levels)):
                gram[levels[factor, row], slot] += weighted


@helper
def square_in_place(tile: Tile, count: int) -> None:
    dense, _, bounds, _, values = tile
    for panel in range(len(dense)):
        for row in range(count):
            x = load(dense, (panel, row, 0))
            store(dense, (panel, row, 0), x * x)
    for entry in range(bounds[count]):
        values[entry] *= values[entry]


@inline
def _add_exactly(total: Lanes, lost: Lanes, x: float, coef: Lanes) -> tuple[Lanes, Lanes]:
    """total + x * coef, with what each rounding loses gathered in `lost`."""
    term = broadcast(x) * coef
    after = total + term
    taken = after - total
    rounding = (total - (after - taken)) + (term - taken)
    return after, lost + (rounding + product_error(broadcast(x), coef))


@helper
def derive_columns(tile: Tile, count: int, recipes: Floats) -> None:
    """Fill the last dense panels with X recipes, in twice the working precision.

    Derived columns are the small differences between nearly dependent ones, so plain arithmetic
    would lose to cancellation the very digits that they exist to keep.
    """
    dense, levels, bounds, slots, values = tile
    given_panels = len(dense) - recipes.shape[1] // LANES
    for panel in range(given_panels, len(dense)):
        column = (panel - given_panels) * LANES
        for row in range(count):
            total = lost = broadcast(0.0)
            for slot in range(given_panels * LANES):
                x = dense[slot // LANES, row, slot % LANES]
                total, lost = _add_exactly(total, lost, x, load(recipes, (slot, column)))
            for factor in range(len(levels)):
                coef = load(recipes, (levels[factor, row], column))
                total, lost = _add_exactly(total, lost, 1.0, coef)
            for entry in range(bounds[row], bounds[row + 1]):
                coef = load(recipes, (slots[entry], column))
                total, lost = _add_exactly(total, lost, values[entry], coef)
            store(dense, (panel, row, 0), total + lost)
