"""The compiled loop that grows a tree."""

from typing import Any, NamedTuple

import numpy as np

from surefit._engines.cart.criteria import TIE, Node, Tally, summarise
from surefit._engines.cart.heap import pop, push
from surefit._engines.cart.levels import Levels, order_levels, write_level_bits
from surefit._engines.cart.ordering import Entries, Sorter
from surefit._engines.cart.ranks import Ranked
from surefit._engines.cart.sampling import Rows
from surefit._engines.cart.search import (
    EVERY_RANK,
    Limits,
    Search,
    Split,
    best_split,
    gather,
    nearest_keys,
    part_dense,
)
from surefit._engines.cart.sparse import Sparse, gather_sparse, part_sparse
from surefit._engines.trees.layout import LEAF, NUMERIC
from surefit._runtime.compiling import helper, inline, kernel
from surefit._types import Array, Floats, Integers

NODE = np.dtype(
    [
        *((name, "f8") for name in ("threshold", "cover", "gain")),
        *((name, "i4") for name in ("feature", "left", "level_start")),
        *((name, "i4") for name in ("start", "middle", "stop", "depth")),
        ("null_left", "?"),
    ],
    align=True,
)
N_NODES, N_EXAMINED, N_WAITING, N_BYTES = range(4)
_ROWS_A_CALL = 2**26  # rows times features; then Python gets a chance to see Ctrl-C


class Sapling(NamedTuple):
    """A tree so far. A node whose `left` is 0 is a leaf, whatever split has been found for it."""

    nodes: Array
    value: Floats
    level_bits: Integers
    waiting: Floats  # the nodes whose splits are found but not made: a heap, or else a stack
    counts: Integers


@inline
def _threshold(ranked: Ranked, feature: int, before: int, after: int) -> float:
    """Midway between two ranks' values, where there is such a number."""
    if after == EVERY_RANK:
        return np.inf
    low, high = (
        ranked.distinct[ranked.origins[feature] + before],
        ranked.distinct[ranked.origins[feature] + after],
    )
    middle = low / 2 + high / 2
    return float(middle if low <= middle < high else low)


@helper
def _part(
    ranked: Ranked, sparse: Sparse | None, search: Search, spare: Rows, node: Node, split: Split
) -> tuple[int, float]:
    """Put the left side's rows first. Gives where the right side starts, and the threshold."""
    rows, found, feature = search.rows, search.found, split.feature
    if sparse is not None:
        count = gather_sparse(sparse, rows, node, search.tally, feature, found, search.found_rows)
    else:
        count = gather(ranked, rows, node, feature, found.keys)
    threshold = 0.0
    if ranked.n_levels[feature]:
        order_levels(found, count, search.tally.totals, search.levels)
    else:
        threshold = _threshold(ranked, feature, *nearest_keys(found.keys, count, split.cut))
    if sparse is not None:
        cut, null_left = split.cut, split.null_left
        return part_sparse(
            sparse, rows, spare, node, feature, found.keys, cut, null_left
        ), threshold
    return part_dense(rows, spare, node, found.keys, split), threshold


@inline
def _describe(search: Search, tree: Sapling, index: int) -> Node:
    record, totals = tree.nodes[index], search.tally.totals
    node = summarise(
        search.rows.weight, search.rows.y, np.int64(record["start"]), np.int64(record["stop"]),
        search.tally,
    )  # fmt: skip
    record["cover"], record["left"] = node.weight, 0
    tree.value[index, 0] = node.origin + node.shift
    for label in range(len(totals)):
        tree.value[index, label] = totals[label] / node.weight
    return node


@inline
def _note_split(ranked: Ranked, search: Search, tree: Sapling, index: int, split: Split) -> None:
    """What the node has not seen, a null or a level, will follow the greater weight."""
    record, weight = tree.nodes[index], search.rows.weight
    start, middle, stop = record["start"], record["middle"], record["stop"]
    first, last = (start, middle) if middle - start <= stop - middle else (middle, stop)
    fewer = 0.0
    for place in range(np.uint64(first), np.uint64(last)):
        fewer += weight[place]
    is_left_heavier = (fewer if first == start else record["cover"] - fewer) > record["cover"] / 2
    record["feature"], record["gain"] = split.feature, max(split.gain, 0.0)
    record["null_left"] = split.null_left if split.has_nulls else is_left_heavier
    record["level_start"] = NUMERIC
    n_levels = ranked.n_levels[split.feature]
    if n_levels:
        record["level_start"] = tree.counts[N_BYTES]
        bits = tree.level_bits[tree.counts[N_BYTES] :]
        write_level_bits(search.levels, n_levels, split.cut, is_left_heavier, bits)
        tree.counts[N_BYTES] += (n_levels + 7) // 8


@inline
def _make_next_split(tree: Sapling, best_first: bool) -> None:
    n_waiting, left = tree.counts[N_WAITING], tree.counts[N_NODES]
    index = pop(tree.waiting, n_waiting) if best_first else int(tree.waiting[n_waiting - 1, 1])
    parent, first, second = tree.nodes[index], tree.nodes[left], tree.nodes[left + 1]
    parent["left"] = left
    first["start"], second["stop"] = parent["start"], parent["stop"]
    first["stop"], second["start"] = parent["middle"], parent["middle"]
    first["depth"], second["depth"] = parent["depth"] + 1, parent["depth"] + 1
    tree.counts[N_WAITING] -= 1
    tree.counts[N_NODES] += 2


@inline
def _unpack(packed: Any) -> Search:
    rows, found, found_rows, (ordered, cells, spare, digits, sizes), tally, levels, pool, state = (
        packed
    )
    sorter = Sorter(Entries(*ordered), cells, spare, digits, sizes)
    return Search(
        Rows(*rows),
        Entries(*found),
        found_rows,
        sorter,
        Tally(*tally),
        Levels(*levels),
        pool,
        state,
    )


@kernel
def grow(packed: tuple[Any, ...], sparse: Sparse | None) -> bool:
    """Grow for a while, and say whether the tree is finished.

    Named tuples come as plain ones, whose types Numba looks up far sooner.
    """
    ranked, search, spare = Ranked(*packed[0]), _unpack(packed[1]), Rows(*packed[2])
    tree, limits = Sapling(*packed[3]), Limits(*packed[4])
    counts, work = tree.counts, 0
    while work < _ROWS_A_CALL:
        index = counts[N_EXAMINED]
        if index == counts[N_NODES]:
            if not counts[N_WAITING] or counts[N_NODES] == 2 * limits.leaves - 1:
                return True
            _make_next_split(tree, limits.leaves > 0)
        counts[N_EXAMINED] += 1
        node, record = _describe(search, tree, index), tree.nodes[index]
        n_rows = node.stop - node.start
        if node.impurity <= 0 or n_rows < limits.split_rows or record["depth"] >= limits.depth:
            continue
        work += n_rows * limits.tries
        split = best_split(ranked, sparse, search, node, limits)
        if split.feature == LEAF or max(split.gain, 0.0) + TIE * node.impurity < limits.gain:
            continue
        record["middle"], record["threshold"] = _part(ranked, sparse, search, spare, node, split)
        if node.start < record["middle"] < node.stop:
            _note_split(ranked, search, tree, index, split)
            push(tree.waiting, counts[N_WAITING], split.gain if limits.leaves else 0.0, index)
            counts[N_WAITING] += 1
    return False
