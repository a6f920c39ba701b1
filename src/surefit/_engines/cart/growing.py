"""The compiled loop that grows a tree."""

from typing import Any, NamedTuple

import numpy as np

from surefit._engines.cart.criteria import TIE, Node, Tally, summarise
from surefit._engines.cart.heap import pop, push
from surefit._engines.cart.levels import Levels
from surefit._engines.cart.ordering import Entries, Sorter
from surefit._engines.cart.parting import part
from surefit._engines.cart.ranks import Ranked
from surefit._engines.cart.sampling import Rows
from surefit._engines.cart.search import EVERY_RANK, Limits, Search, Split, best_split
from surefit._engines.cart.sparse import Sparse
from surefit._engines.trees.layout import LEAF, NUMERIC
from surefit._runtime.compiling import inline, kernel
from surefit._runtime.intrinsics import select
from surefit._types import Array, Floats, Integers

NODE = np.dtype(
    [
        *((name, "f8") for name in ("cover", "gain")),
        *((name, "i4") for name in ("feature", "left", "level_start", "depth")),
        *((name, "i4") for name in ("start", "middle", "stop")),  # of its rows
        *((name, "i4") for name in ("before", "after")),  # the ranks beside its cut
        *((name, "?") for name in ("null_left", "has_nulls")),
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
def _note_split(ranked: Ranked, tree: Sapling, index: int, split: Split, best_first: bool) -> None:
    record, n_levels = tree.nodes[index], ranked.n_levels[split.feature]
    record["feature"], record["gain"] = split.feature, max(split.gain, 0.0)
    record["null_left"], record["has_nulls"] = split.null_left, split.has_nulls
    record["level_start"] = tree.counts[N_BYTES] if n_levels else NUMERIC
    tree.counts[N_BYTES] += (n_levels + 7) >> 3
    push(tree.waiting, tree.counts[N_WAITING], split.gain * best_first, index)
    tree.counts[N_WAITING] += 1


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
    rows, found, found_rows, sorter, tally, levels, few, pool, state = packed
    ordered, cells, spare, digits, sizes = sorter
    starts, weights, scores, order, direction, runs = levels
    return Search(
        Rows(*rows), Entries(*found), found_rows,
        Sorter(Entries(*ordered), cells, spare, digits, sizes), Tally(*tally),
        Levels(starts, weights, scores, order, direction, Entries(*runs)), few, pool, state,
    )  # fmt: skip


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
        bits = tree.level_bits[counts[N_BYTES] :]
        split = best_split(ranked, sparse, search, node, limits, bits)
        if split.feature == LEAF or max(split.gain, 0.0) + TIE * node.impurity < limits.gain:
            continue
        parted = part(ranked, sparse, search.rows, spare, node, split, search.found.keys, bits)
        record["middle"], record["before"], record["after"] = parted
        if node.start < record["middle"] < node.stop:
            _note_split(ranked, tree, index, split, limits.leaves > 0)
    return False


@kernel
def harvest(nodes: Array, distinct: Floats, origins: Integers, fields: tuple[Array, ...]) -> None:
    """Fill the fields of a `Trees`. Nulls that a node has not seen follow the greater weight.

    Thresholds wait until now so that their cache misses overlap.
    """
    feature, left, threshold, null_left, level_start, cover, gain = fields
    for index in range(len(nodes)):
        node = nodes[index]
        child = node["left"]
        left[index], cover[index] = child, node["cover"]
        feature[index], level_start[index] = LEAF, NUMERIC
        threshold[index], null_left[index], gain[index] = 0.0, False, 0.0
        if child:
            feature[index], level_start[index] = node["feature"], node["level_start"]
            is_left_heavier = nodes[child]["cover"] > nodes[child + 1]["cover"]
            null_left[index] = node["null_left"] if node["has_nulls"] else is_left_heavier
            gain[index] = node["gain"]
        if child and node["level_start"] == NUMERIC:
            values = distinct[origins[node["feature"]] :]
            threshold[index] = _threshold(values, node["before"], node["after"])


@inline
def _threshold(values: Floats, before: int, after: int) -> float:
    """Midway between two ranks' values, where there is such a number."""
    if after == EVERY_RANK:
        return np.inf
    middle = values[before] / 2 + values[after] / 2
    return float(
        select((values[before] <= middle) & (middle < values[after]), middle, values[before])
    )
