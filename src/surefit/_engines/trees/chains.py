"""Prediction for sparse rows, whose deep trees mostly ask about features that are zero.

Nodes are put in an order in which the child that a zero goes to comes next. A row then runs along
a *chain* of nodes, without waiting for any, until it meets a feature that it has.
"""

from typing import Any, NamedTuple

import numpy as np

from surefit._engines.trees.walk import Paths, Rows, goes_right, record_leaves, slot_of
from surefit._runtime.compiling import allocating_kernel, helper, inline, kernel
from surefit._types import Array, Floats, Integers

_GROUP_NODES = 32_768  # of the trees that each row meets in turn, which stay in the cache
_GROUP_TREES, _TILE_ROWS = 128, 64


class Chains(NamedTuple):
    """At a leaf, the slot is one that every row has, and `left` is the leaf's own number."""

    paths: tuple[Array, ...]
    reordered: tuple[Array, ...]  # `left` is the place of the child that a zero does not go to
    slots: Integers
    ends: Integers  # of each tree's nodes


def chains_of(paths: Paths) -> Chains:
    size = len(paths.nodes)
    nodes, slots = np.empty_like(paths.nodes), np.empty(size, np.uint32)
    _reorder(tuple(paths), np.ones(size, np.int64), np.empty(size, np.int64), nodes, slots)
    ends = np.append(paths.roots[1:], size)
    return Chains(tuple(paths), tuple(paths._replace(nodes=nodes)), slots, ends)


@kernel
def _reorder(
    packed: tuple[Array, ...], sizes: Integers, places: Integers, nodes: Array, slots: Integers
) -> None:
    paths = Paths(*packed)
    for node in range(len(nodes) - 1, -1, -1):
        left = np.int64(paths.nodes[node]["left"])
        if left:
            sizes[node] += sizes[left] + sizes[left + 1]
    for root in paths.roots:
        places[root] = root
    for node in range(len(nodes)):
        place, left = places[node], np.int64(paths.nodes[node]["left"])
        nodes[place], slots[place] = paths.nodes[node], len(paths.used) + 1
        nodes[place]["left"] = node
        if left:
            side = goes_right(paths, node, 0.0)
            places[left + side], slots[place] = place + 1, slot_of(paths, node)
            nodes[place]["left"] = places[left + 1 - side] = place + 1 + sizes[left + side]


@inline
def _leaf(paths: Paths, slots: Integers, root: int, x: Floats) -> int:
    place, one = np.uint64(root), np.uint64(1)
    while True:
        while x[slots[place]] == 0:
            place += one
        other = np.uint64(paths.nodes[place]["left"])
        if slots[place] == len(x) - 1:
            return other  # type: ignore[return-value]
        parts = goes_right(paths, place, x[slots[place]]) != goes_right(paths, place, 0.0)  # type: ignore[arg-type]
        place = other if parts else place + one


@helper
def _run_group(
    paths: Paths, slots: Integers, rows: Rows, own: range, trees: range, x: Floats, out: Integers
) -> None:
    for row in own:
        entries = range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1]))
        for entry in entries:
            x[np.uint32(paths.slots[np.uint32(rows.columns[entry])])] = rows.values[entry]
        for tree in trees:
            out[tree - trees.start, row - own.start] = _leaf(paths, slots, paths.roots[tree], x)
        for entry in entries:
            x[np.uint32(paths.slots[np.uint32(rows.columns[entry])])] = 0.0


@allocating_kernel
def run_chains(
    chains: tuple[Any, ...],
    source: tuple[Array, ...],
    start: int,
    stop: int,
    first_tree: int,
    last_tree: int,
    totals: Floats,
    leaves: Integers,
) -> None:
    """As `walk.walk`."""
    packed, reordered, slots, ends = chains
    paths, chained, rows = Paths(*packed), Paths(*reordered), Rows(*source)
    x, reached = np.zeros(len(paths.used) + 2), np.empty((_GROUP_TREES, _TILE_ROWS), np.uint32)
    x[-1], end = 1.0, first_tree
    while end < last_tree:
        begin, end = end, end + 1
        most = min(begin + _GROUP_TREES, last_tree)
        while end < most and ends[end] - paths.roots[begin] <= _GROUP_NODES:
            end += 1
        for first in range(start, stop, _TILE_ROWS):
            last = min(first + _TILE_ROWS, stop)
            _run_group(chained, slots, rows, range(first, last), range(begin, end), x, reached)
            for tree in range(begin, end):
                own = reached[tree - begin, : last - first]
                record_leaves(
                    paths, tree, own, totals[first:last], leaves[first:last], tree - first_tree
                )
