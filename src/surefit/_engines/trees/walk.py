"""Prediction by walking: many (row, tree) pairs descend a level at a time, without branches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._data.memory import read_column
from surefit._engines.trees.layout import LEAF, NUMERIC, Trees
from surefit._runtime.compiling import allocating_kernel, frozen, helper, inline, kernel
from surefit._runtime.pinned import Pinned
from surefit._types import Array, Floats, Integers

_WALKERS = 1024  # enough independent loads to hide each other's cache misses
_TILE_VALUES = 32_768
_LEAST_TILE_ROWS = 8
_NULL_LEFT, _BY_LEVEL, _SLOT_SHIFT = 1, 2, 2  # the parts of a node's `rule`
# Sixteen bytes, so that a step touches one cache line. At a leaf, `left` is 0, and `rule` is the
# row of its value.
_NODE = np.dtype([("threshold", "f8"), ("rule", "u4"), ("left", "u4")], align=True)


class Paths(NamedTuple):
    """Trees, packed for walking. Each feature that they use has a *slot* in a tile of rows."""

    nodes: Array  # where a split is by level, `threshold` holds its place in `level_bits`
    roots: Integers
    outputs: Integers
    value: Floats
    level_bits: Integers
    slots: Integers  # of each feature; unused ones share the last
    used: Integers  # the feature in each slot
    n_levels: Floats  # of each slot


@dataclass(frozen=True)
class RowPaths(Pinned):
    """`Paths` and the baseline, for calls so short that passing arrays would be most of them."""

    nodes: Array
    roots: Integers
    outputs: Integers
    value: Floats
    level_bits: Integers
    slots: Integers
    used: Integers
    n_levels: Floats
    baseline: Floats


class Rows(NamedTuple):
    """A dense layout, or else the parts of a CSR matrix."""

    layout: Integers
    starts: Integers
    columns: Integers
    values: Floats


def paths_of(trees: Trees) -> Paths:
    is_used = np.zeros(len(trees.n_levels) + 1, bool)
    is_used[trees.feature] = True  # leaves mark the spare last place
    (used,) = np.nonzero(is_used[:-1])
    slots = np.full(len(trees.n_levels), len(used), np.int64)
    slots[used] = np.arange(len(used))
    nodes = np.empty(len(trees.feature), _NODE)
    fields = (
        trees.sizes,
        trees.feature,
        trees.left,
        trees.threshold,
        trees.null_left,
        trees.level_start,
        trees.rows_of_values(),
    )
    arguments = [*(frozen(np.ascontiguousarray(field)) for field in fields), slots, nodes]
    _pack(*arguments)
    arrays: tuple[Array, ...] = (trees.outputs, trees.value, trees.level_bits)
    outputs, value, level_bits = (np.require(array, requirements=["C", "W"]) for array in arrays)
    n_levels = trees.n_levels[used].astype(np.float64)
    return Paths(nodes, trees.roots, outputs, value, level_bits, slots, used.copy(), n_levels)


@kernel
def _pack(
    sizes: Integers,
    feature: Integers,
    left: Integers,
    threshold: Floats,
    null_left: Array,
    level_start: Integers,
    value_rows: Integers,
    slots: Integers,
    nodes: Array,
) -> None:
    root = 0
    for size in sizes:
        for k in range(np.uint64(root), np.uint64(root + size)):
            node, is_split = nodes[k], feature[k] != LEAF
            by_level = is_split & (level_start[k] != NUMERIC)
            node["threshold"] = level_start[k] if by_level else threshold[k]
            rule = slots[max(feature[k], 0)] << _SLOT_SHIFT | by_level * _BY_LEVEL | null_left[k]
            node["rule"] = rule if is_split else value_rows[k]
            node["left"] = (root + left[k]) * is_split
        root += size


@inline
def goes_right(paths: Paths, node: int, x: float) -> bool:
    """The rule of a split, for a value of the feature in its slot."""
    threshold, rule = paths.nodes[node]["threshold"], paths.nodes[node]["rule"]
    null_right = rule & _NULL_LEFT == 0
    if rule & _BY_LEVEL == 0:
        return bool((x > threshold) | ((x != x) & null_right))
    if not 0 <= x < paths.n_levels[rule >> _SLOT_SHIFT]:
        return bool(null_right)
    code = np.int64(x)
    return bool(paths.level_bits[np.int64(threshold) + (code >> 3)] >> (code & 7) & 1 == 0)


@inline
def slot_of(paths: Paths, node: int) -> int:
    return int(paths.nodes[node]["rule"] >> _SLOT_SHIFT)


@inline
def tile_rows(paths: Paths, n_rows: int) -> int:
    fitting = max(_TILE_VALUES // (len(paths.used) + 1), _LEAST_TILE_ROWS)
    return min(n_rows, fitting, _WALKERS)


@helper
def fill_tile(paths: Paths, rows: Rows, first: int, count: int, tile: Floats) -> None:
    """Put rows in a (slot, row) tile, which has one spare slot and starts as zeros."""
    for slot in range(len(paths.used) if len(rows.layout) else 0):
        read_column(rows.layout, paths.used[slot], first, count, tile[slot])
    _scatter(paths, rows, first, count, True, tile)


@helper
def clear_tile(paths: Paths, rows: Rows, first: int, count: int, tile: Floats) -> None:
    """Make the tile ready for the next `fill_tile`."""
    _scatter(paths, rows, first, count, False, tile)


@inline
def _scatter(paths: Paths, rows: Rows, first: int, count: int, keep: bool, tile: Floats) -> None:
    for row in range(0 if len(rows.layout) else count):
        for entry in range(rows.starts[first + row], rows.starts[first + row + 1]):
            tile[paths.slots[rows.columns[entry]], row] = rows.values[entry] if keep else 0.0


@helper
def _descend(paths: Paths, tile: Floats, trees: range, count: int, walkers: Integers) -> None:
    """Leave in `walkers[0]` the leaf of each pair, tree by tree."""
    reached, moving = walkers[0], walkers[1]
    n_moving = np.uint64(0)
    for k in range(len(trees)):
        root = paths.roots[trees.start + k]
        for row in range(count):
            reached[k * count + row] = root
            moving[n_moving] = (k * count + row) << 16 | row
            n_moving += np.uint64(paths.nodes[root]["left"] != 0)
    while n_moving:
        n_walkers, n_moving = n_moving, np.uint64(0)
        for k in range(n_walkers):
            walker = moving[k]
            pair, place = np.uint32(walker >> 16), np.uint16(walker)
            node = reached[pair]
            x = tile[np.uint32(slot_of(paths, node)), place]
            child = np.uint32(paths.nodes[node]["left"] + goes_right(paths, node, x))
            reached[pair], moving[n_moving] = child, walker
            n_moving += np.uint64(paths.nodes[child]["left"] != 0)


@helper
def record_leaves(
    paths: Paths, tree: int, reached: Integers, totals: Floats, leaves: Integers, column: int
) -> None:
    """Add a tree's values to `totals`, or set a column of `leaves`: whichever has any rows."""
    for row in range(len(leaves)):
        leaves[row, column] = reached[row] - paths.roots[tree]
    first = np.uint32(paths.outputs[tree])
    if paths.value.shape[1] == 1:
        for row in range(len(totals)):
            totals[row, first] += paths.value[paths.nodes[reached[row]]["rule"], 0]
        return
    for row in range(len(totals)):
        value, total = paths.value[paths.nodes[reached[row]]["rule"]], totals[row, first:]
        for k in range(len(value)):
            total[k] += value[k]


@helper
def _walk_tile(
    paths: Paths, tile: Floats, trees: range, walkers: Integers, totals: Floats, leaves: Integers
) -> None:
    count = max(len(totals), len(leaves))
    at_once = _WALKERS // count
    for start in range(trees.start, trees.stop, at_once):
        group = range(start, min(start + at_once, trees.stop))
        _descend(paths, tile, group, count, walkers)
        for tree in group:
            reached = walkers[0, (tree - start) * count : (tree - start + 1) * count]
            record_leaves(paths, tree, reached, totals, leaves, tree - trees.start)


@allocating_kernel
def walk(
    packed: tuple[Array, ...],
    layout: Integers,
    start: int,
    stop: int,
    first_tree: int,
    last_tree: int,
    totals: Floats,
    leaves: Integers,
) -> None:
    """Add to these rows of `totals`, or set those of `leaves`: whichever has any.

    `Paths` comes as a plain tuple, whose type Numba looks up far sooner.
    """
    paths, trees = Paths(*packed), range(first_tree, last_tree)
    size = tile_rows(paths, stop - start)
    tile, walkers = np.empty((len(paths.used) + 1, size)), np.empty((2, _WALKERS), np.uint32)
    for first in range(start, stop, size):
        end = min(first + size, stop)
        for slot in range(len(paths.used)):
            read_column(layout, paths.used[slot], first, end - first, tile[slot])
        _walk_tile(paths, tile, trees, walkers, totals[first:end], leaves[first:end])


@allocating_kernel
def walk_row(own: RowPaths, row: Floats, totals: Floats) -> None:
    paths = Paths(
        own.nodes, own.roots, own.outputs, own.value, own.level_bits, own.slots, own.used,
        own.n_levels,
    )  # fmt: skip
    tile, walkers = np.empty((len(own.used) + 1, 1)), np.empty((2, _WALKERS), np.uint32)
    for slot in range(len(own.used)):
        tile[slot, 0] = row[0, own.used[slot]]
    for output in range(len(own.baseline)):
        totals[0, output] = own.baseline[output]
    _walk_tile(paths, tile, range(len(own.roots)), walkers, totals, np.empty((0, 0), np.int32))
