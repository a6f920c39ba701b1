"""The compiled loop that grows trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._engines.cart.criteria import TIE, Node, summarise
from surefit._engines.cart.heap import pop, push
from surefit._engines.cart.parting import part
from surefit._engines.cart.ranks import Ranked
from surefit._engines.cart.sampling import ABSENT, Draw, take_rows
from surefit._engines.cart.search import EVERY_RANK, Limits, Search, Split, best_split
from surefit._engines.cart.sparse import Sparse
from surefit._engines.trees.layout import LEAF, NUMERIC
from surefit._runtime.compiling import inline, kernel
from surefit._runtime.intrinsics import select
from surefit._runtime.pinned import Pinned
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
N_TREES, N_NODES, N_EXAMINED, N_WAITING, N_BYTES = range(5)
_ROWS_A_CALL = 2**26  # rows times features; then Python gets a chance to see Ctrl-C


@dataclass(frozen=True)
class Sapling(Pinned):
    """Trees so far. A node whose `left` is 0 is a leaf, whatever split has been found for it."""

    roots: Integers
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
def _plant(search: Search, sparse: Sparse | None, tree: Sapling, draw: Draw, seed: int) -> None:
    """Start the next tree."""
    n_rows, index = take_rows(draw, seed, search.rows), tree.counts[N_NODES]
    if sparse is not None:
        for row in range(len(sparse.places)):
            sparse.places[row] = ABSENT
        for place in range(n_rows):
            sparse.places[search.rows.origin[place]] = place
    for k in range(len(search.pool)):
        search.pool[k] = search.features[k]
    search.state[0], root = seed, tree.nodes[index]
    root["start"], root["stop"], root["depth"] = 0, n_rows, 0
    tree.roots[tree.counts[N_TREES]], tree.counts[N_WAITING] = index, 0
    tree.counts[N_TREES] += 1
    tree.counts[N_NODES] += 1


@kernel
def grow(
    ranked: Ranked,
    sparse: Sparse | None,
    search: Search,
    tree: Sapling,
    draw: Draw,
    plain_limits: tuple[Any, ...],
    seeds: Integers,
) -> bool:
    """Grow for a while, and say whether there is a finished tree for each seed.

    `Limits` comes as a plain tuple, whose type Numba looks up far sooner.
    """
    limits, counts, work = Limits(*plain_limits), tree.counts, 0
    while work < _ROWS_A_CALL:
        index = counts[N_EXAMINED]
        if index == counts[N_NODES]:
            size = index - tree.roots[counts[N_TREES] - 1]
            if counts[N_WAITING] and size != 2 * limits.leaves - 1:
                _make_next_split(tree, limits.leaves > 0)
            elif counts[N_TREES] < len(seeds):
                _plant(search, sparse, tree, draw, seeds[counts[N_TREES]])
            else:
                return True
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
        parted = part(
            ranked, sparse, search.rows, search.spare, node, split, search.found.keys, bits
        )
        record["middle"], record["before"], record["after"] = parted
        if node.start < record["middle"] < node.stop:
            _note_split(ranked, tree, index, split, limits.leaves > 0)
    return False


@kernel
def harvest(tree: Sapling, ranked: Ranked, fields: tuple[Array, ...]) -> None:
    """Fill the fields of a `Trees`. Nulls that a node has not seen follow the greater weight.

    Thresholds wait until now so that their cache misses overlap.
    """
    feature, left, threshold, null_left, level_start, cover, gain = fields
    nodes, root = tree.nodes, 0
    for index in range(len(left)):
        node = nodes[index]
        child, root = node["left"], root if node["depth"] else index
        left[index], cover[index] = max(child - root, 0), node["cover"]
        feature[index], level_start[index] = LEAF, NUMERIC
        threshold[index], null_left[index], gain[index] = 0.0, False, 0.0
        if child:
            feature[index], level_start[index] = node["feature"], node["level_start"]
            is_left_heavier = nodes[child]["cover"] > nodes[child + 1]["cover"]
            null_left[index] = node["null_left"] if node["has_nulls"] else is_left_heavier
            gain[index] = node["gain"]
        if child and node["level_start"] == NUMERIC:
            values = ranked.distinct[ranked.origins[node["feature"]] :]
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
