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
    lane_sum,
    load,
    product_error,
    store,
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
    """eta += X coef."""
    dense, levels, bounds, slots, values = tile
    for row in range(count):
        products = load(dense, (0, row, 0)) * load(coef, (0,))
        for panel in range(1, len(dense)):
            products = fma(load(dense, (panel, row, 0)), load(coef, (panel * LANES,)), products)
        eta[row] += lane_sum(products)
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
        even = odd = broadcast(0.0)  # two chains, as one would wait on its own latency
        for row in range(0, count - 1, 2):
            even = fma(load(dense, (panel, row, 0)), broadcast(score[row]), even)
            odd = fma(load(dense, (panel, row + 1, 0)), broadcast(score[row + 1]), odd)
        if count % 2:
            even = fma(load(dense, (panel, count - 1, 0)), broadcast(score[count - 1]), even)
        store(gradient, (panel * LANES,), load(gradient, (panel * LANES,)) + (even + odd))
    if len(levels):
        for row in range(count):
            for factor in range(len(levels)):
                gradient[levels[factor, row]] += score[row]
    if len(values):
        for row in range(count):
            for entry in range(bounds[row], bounds[row + 1]):
                gradient[slots[entry]] += values[entry] * score[row]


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


@helper
def _add_outer_products(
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
        for k in range(4):
            _add(gram, panel * LANES + lane + k, column, upper[k])
            if MANY_REGISTERS:
                _add(gram, panel * LANES + lane + 4 + k, column, lower[k])


@helper
def add_dense_gram(
    tile: Tile,
    count: int,
    weight: Floats,
    weighted: Floats,
    gram: Floats,
    layout: Integers,
    next_first: int,
) -> None:
    """The lower triangle of X' W X, in the columns of the dense slots.

    Meanwhile the rows of `layout` from `next_first` on are fetched from memory.
    """
    dense, levels, bounds, slots, values = tile
    block, n_blocks = 0, len(dense) * (len(dense) + 1) // 2
    for panel in range(len(dense)):
        column = panel * LANES
        for row in range(count):
            store(weighted, (row, 0), load(dense, (panel, row, 0)) * broadcast(weight[row]))
        for later in range(panel, len(dense)):
            prefetch_share(layout, next_first, count, block, n_blocks)
            block += 1
            _add_outer_products(dense, later, count, weighted, column, gram)
        if len(levels):
            for row in range(count):
                right = load(weighted, (row, 0))
                for factor in range(len(levels)):
                    _add(gram, levels[factor, row], column, right)
        if len(values):
            for row in range(count):
                right = load(weighted, (row, 0))
                for entry in range(bounds[row], bounds[row + 1]):
                    _add(gram, slots[entry], column, broadcast(values[entry]) * right)


@helper
def add_coded_gram(tile: Tile, count: int, weight: Floats, gram: Floats) -> None:
    """The rest of the lower triangle, but for each factor's own block.

    That block is diagonal, and equals the factor's products with the column of ones.
    """
    _, levels, bounds, slots, values = tile
    for later in range(1, len(levels)):
        for earlier in range(later):
            for row in range(count):
                gram[levels[later, row], levels[earlier, row]] += weight[row]
    if len(values):
        for row in range(count):
            for entry in range(bounds[row], bounds[row + 1]):
                slot, weighted = slots[entry], weight[row] * values[entry]
                for other in range(bounds[row], entry + 1):
                    gram[slot, slots[other]] += weighted * values[other]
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
