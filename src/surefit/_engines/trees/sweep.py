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
    rank_values,
)
from surefit._engines.trees.layout import LEAF, Trees
from surefit._runtime.compiling import allocating_kernel, frozen, helper, kernel
from surefit._types import Array, Floats, Integers

_MOST_NODES = 511  # so that a leaf's number is a byte
_SLOT_EDGES = MOST_BINS - 1
_MOVES_A_CYCLE, _CYCLES_A_SLOT = 16, 6


class Moves(NamedTuple):
    features: Integers  # of each slot
    n_levels: Integers
    ladders: Floats
    moves: Array
    move_starts: Integers  # of each tree, and then the end
    roots: Integers
    outputs: Integers
    values: Floats  # of each tree's leaves, from its root's place on

    def row_work(self, trees: range) -> float:
        n_moves = int(self.move_starts[trees.stop] - self.move_starts[trees.start])
        return n_moves / _MOVES_A_CYCLE + 2 * len(trees) + _CYCLES_A_SLOT * len(self.features)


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
        features, trees.n_levels[features], np.empty((len(features), LADDER)),
        np.empty(len(splits) + int(((n_levels + 1) // 2).sum()), MOVE),
        np.zeros(len(trees) + 1, np.int64), trees.roots, trees.outputs.copy(),
        np.zeros(len(trees.feature)),
    )  # fmt: skip
    nodes = (trees.left, trees.null_left, trees.level_start, trees.level_bits, trees.value[:, 0])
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
def _add_tree(own: Moves, tree: int, codes: Integers, leaves: Integers, totals: Floats) -> None:
    for row in range(len(leaves)):
        leaves[row] = 0
    for move in own.moves[own.move_starts[tree] : own.move_starts[tree + 1]]:
        apply_move(move, codes[move["column"]], leaves)
    values = own.values[own.roots[tree] :]
    for row in range(len(leaves)):
        totals[row] += values[leaves[row]]


@helper
def _copy(source: Floats, target: Floats) -> None:
    for row in range(source.shape[0]):
        for output in range(source.shape[1]):
            target[row, output] = source[row, output]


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
        rows, by_output = totals[first : first + count], sums[:, :count]
        _copy(rows.T, by_output)
        for tree in range(first_tree, last_tree):
            _add_tree(own, tree, codes, leaves[:count], sums[own.outputs[tree]])
        _copy(by_output, rows.T)
