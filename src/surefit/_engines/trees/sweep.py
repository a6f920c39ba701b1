"""Prediction by sweeping: rows become codes, and each small tree a list of moves.

A *slot* is a column of codes. A feature with more thresholds than a code can rank has several.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from surefit._data.memory import SPAN, prefetch_share, read_column
from surefit._engines.trees.codes import (
    LADDER,
    MOST_BINS,
    MOVE,
    NULL_CODE,
    TILE,
    add_level_moves,
    add_move,
    apply_move,
    build_ladder,
    rank_of,
    rank_values,
)
from surefit._engines.trees.layout import LEAF, Trees
from surefit._engines.trees.walk import Rows
from surefit._runtime.compiling import allocating_kernel, frozen, helper, kernel
from surefit._types import Array, Floats, Integers

_MOST_NODES = 511  # so that a leaf's number is a byte
_SLOT_EDGES = MOST_BINS - 1
_MOVES_A_CYCLE, _CYCLES_A_VALUE = 16, 6


class Moves(NamedTuple):
    features: Integers  # of each slot
    first_slots: Integers  # of each feature, and then the end
    n_levels: Integers
    ladders: Floats
    moves: Array
    move_starts: Integers  # of each tree, and then the end
    roots: Integers
    outputs: Integers
    values: Floats  # of each tree's leaves, from its root's place on

    def row_work(self, trees: range, n_values: float) -> float:
        """For rows that each have so many values to code."""
        n_moves = int(self.move_starts[trees.stop] - self.move_starts[trees.start])
        return n_moves / _MOVES_A_CYCLE + 2 * len(trees) + _CYCLES_A_VALUE * n_values


def moves_of(trees: Trees) -> Moves | None:
    """None unless every tree is small."""
    if trees.value.shape[1] > 1 or trees.sizes.max(initial=0) > _MOST_NODES:
        return None
    (splits,) = np.nonzero(trees.feature != LEAF)
    feature = trees.feature[splits]
    n_levels = trees.n_levels[feature]
    if n_levels.max(initial=0) > MOST_BINS:
        return None
    # Complex numbers sort by their real parts, and then by the others.
    pairs = feature.astype(np.complex128)
    pairs.imag = np.where(n_levels > 0, 0.0, trees.threshold[splits])
    distinct = np.sort(pd.unique(pairs))
    cut, owners = np.searchsorted(distinct, pairs), distinct.real.astype(np.int64)
    ranks = (np.arange(len(distinct)) - np.searchsorted(owners, owners)) % _SLOT_EDGES
    firsts = np.append(np.flatnonzero(ranks == 0), len(ranks))
    places = np.full((2, len(trees.feature)), LEAF)  # the slot and rank of each split
    places[:, splits] = (ranks == 0).cumsum()[cut] - 1, ranks[cut]
    features = owners[firsts[:-1]]
    found = Moves(
        features, np.searchsorted(features, np.arange(len(trees.n_levels) + 1)),
        trees.n_levels[features], np.empty((len(features), LADDER)),
        np.empty(len(splits) + int(((n_levels + 1) // 2).sum()), MOVE),
        np.zeros(len(trees) + 1, np.int64), trees.roots, trees.outputs.copy(),
        np.zeros(len(trees.feature)),
    )  # fmt: skip
    value = trees.value[trees.rows_of_values(), 0]
    nodes = (trees.left, trees.null_left, trees.level_start, trees.level_bits, value)
    arrays = tuple(frozen(np.ascontiguousarray(array)) for array in nodes)
    _write_moves(
        found, distinct.imag.copy(), firsts, places, np.empty(_MOST_NODES, np.int64), *arrays
    )
    return found


@kernel
def _write_moves(
    out: Moves,
    edges: Floats,
    firsts: Integers,
    places: Integers,
    leaves: Integers,
    left: Integers,
    null_left: Array,
    level_start: Integers,
    level_bits: Integers,
    value: Floats,
) -> None:
    for slot in range(len(out.features)):
        build_ladder(edges[firsts[slot] : firsts[slot + 1]], out.ladders[slot])
    moves, count = out.moves, 0
    for tree, root in enumerate(out.roots):
        leaves[0], n_leaves = 0, 1
        for node in range(root, out.roots[tree + 1] if tree + 1 < len(out.roots) else len(left)):
            source, slot = leaves[node - root], places[0, node]
            if slot == LEAF:
                out.values[root + source] = value[node]
                continue
            low = places[1, node] + 1
            if out.n_levels[slot]:
                bits, low = level_bits[level_start[node] :], NULL_CODE
                count = add_level_moves(
                    moves, count, slot, source, n_leaves, bits, out.n_levels[slot]
                )
            if low <= NULL_CODE - null_left[node]:
                count = add_move(
                    moves, count, slot, source, n_leaves, low, NULL_CODE - null_left[node]
                )
            leaves[left[node]], leaves[left[node] + 1] = source, n_leaves
            n_leaves += 1
        out.move_starts[tree + 1] = count


@helper
def _code_span(
    own: Moves, layout: Integers, first: int, values: Floats, codes: Integers, start: int
) -> None:
    for slot in range(len(own.features)):
        if 4 * len(own.features) > len(layout):
            prefetch_share(layout, first + SPAN, SPAN, slot, len(own.features))
        read_column(layout, own.features[slot], first, len(values), values)
        n_levels, out = own.n_levels[slot], codes[slot, start:]
        if not n_levels:
            rank_values(values, own.ladders[slot], out)
        for row in range(len(values) if n_levels else 0):
            is_known = (values[row] >= 0) & (values[row] < n_levels)
            out[row] = np.int32(values[row] if is_known else NULL_CODE)


@helper
def _code_entries(own: Moves, rows: Rows, first: int, count: int, codes: Integers) -> None:
    for slot in range(len(own.features)):
        zero, out = rank_of(0.0, own.ladders[slot], own.ladders[slot, -1]), codes[slot]
        for row in range(count):
            out[row] = zero
    for row in range(count):
        for entry in range(rows.starts[first + row], rows.starts[first + row + 1]):
            value, feature = rows.values[entry], rows.columns[entry]
            for slot in range(own.first_slots[feature], own.first_slots[feature + 1]):
                rank = np.uint8(rank_of(value, own.ladders[slot], own.ladders[slot, -1]))
                codes[slot, row] = rank if value == value else np.uint8(NULL_CODE)


@helper
def _add_trees(
    own: Moves, trees: range, codes: Integers, leaves: Integers, sums: Floats, totals: Floats
) -> None:
    """`sums` is room for `totals`, output by output."""
    for output in range(len(sums)):
        for row in range(len(totals)):
            sums[output, row] = totals[row, output]
    for tree in trees:
        for row in range(len(leaves)):
            leaves[row] = 0
        for move in own.moves[own.move_starts[tree] : own.move_starts[tree + 1]]:
            apply_move(move, codes[move["column"]], leaves)
        values, out = own.values[own.roots[tree] :], sums[own.outputs[tree]]
        for row in range(len(leaves)):
            out[row] += values[leaves[row]]
    for row in range(len(totals)):
        for output in range(len(sums)):
            totals[row, output] = sums[output, row]


@allocating_kernel
def sweep(
    own: Moves,
    layout: Integers,
    start: int,
    stop: int,
    first_tree: int,
    last_tree: int,
    totals: Floats,
) -> None:
    """Add these trees' values to these rows of `totals`."""
    codes, leaves = np.empty((len(own.features), TILE + 64), np.uint8), np.empty(TILE, np.uint8)
    values, sums = np.empty(SPAN), np.empty((totals.shape[1], TILE + 8))
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        for row in range(0, count, SPAN):
            _code_span(own, layout, first + row, values[: min(SPAN, count - row)], codes, row)
        trees = range(first_tree, last_tree)
        _add_trees(own, trees, codes, leaves[:count], sums, totals[first : first + count])


@allocating_kernel
def sweep_sparse(
    own: Moves, rows: Rows, start: int, stop: int, first_tree: int, last_tree: int, totals: Floats
) -> None:
    """As `sweep`, for trees that split no levels."""
    codes, leaves = np.empty((len(own.features), TILE + 64), np.uint8), np.empty(TILE, np.uint8)
    trees, sums = range(first_tree, last_tree), np.empty((totals.shape[1], TILE + 8))
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        _code_entries(own, rows, first, count, codes)
        _add_trees(own, trees, codes, leaves[:count], sums, totals[first : first + count])
