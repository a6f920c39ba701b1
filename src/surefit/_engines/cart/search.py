"""The best split of one node."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._engines.cart.criteria import NO_CUT, TIE, Node, Tally, best_cut, target_of
from surefit._engines.cart.few_rows import MOST_FEW, best_cut_of_few
from surefit._engines.cart.levels import Levels, order_levels, write_level_bits
from surefit._engines.cart.ordering import (
    TARGET,
    WEIGHT,
    Entries,
    Sorter,
    Span,
    buckets_of,
    count_rows,
    forget_rows,
    last_rank,
    merge_lowest,
    put_in_order,
    span_leaving,
    to_buckets,
)
from surefit._engines.cart.ranks import NULL, Ranked
from surefit._engines.cart.sampling import Rows, below
from surefit._engines.cart.sparse import Sparse, gather_sparse, open_node
from surefit._engines.trees.layout import LEAF
from surefit._runtime.compiling import inline
from surefit._runtime.intrinsics import broadcast, store
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Integers

EVERY_RANK = 2**31 - 1
_ALWAYS_EXACT = 64  # the rows up to which a node tries every cut
_LEAST_SHARE = 1e-10  # of a node's weight; a lighter side would be lost in rounding


class Limits(NamedTuple):
    depth: int
    leaves: int  # 0 for any number
    split_rows: int
    leaf_rows: int
    leaf_weight: float
    gain: float
    tries: int  # features at each node
    n_bins: int  # in a large node; or EVERY_RANK
    free_levels: int  # how many levels a split may choose among without a handicap


@dataclass(frozen=True)
class Search(Pinned):
    """Room for one thread's searches."""

    rows: Rows
    spare: Rows
    found: Entries
    found_rows: Integers  # how many rows each entry stands for
    merged: Entries
    sorter: Sorter
    tally: Tally
    levels: Levels
    few: Floats
    features: Integers  # those that may be split
    pool: Integers  # the same, as the draws have shuffled them
    state: Integers  # of the random numbers


class Split(NamedTuple):
    feature: int
    gain: float
    luck: float  # the handicap on its gain
    cut: int  # the last rank that goes left, if the feature is numeric
    null_left: bool
    has_nulls: bool


@inline
def gather(ranked: Ranked, rows: Rows, node: Node, feature: int, keys: Integers) -> int:
    ranks, index = ranked.ranks[feature], rows.origin[node.start : node.stop]
    for entry in range(len(index)):
        keys[entry] = ranks[index[entry]]
    return len(index)


@inline
def _key_range(keys: Integers, count: int) -> tuple[int, int, bool]:
    """The least and greatest keys but nulls, and whether there are nulls."""
    least = before_low = np.uint32(EVERY_RANK)
    high = np.uint32(0)
    for entry in range(np.uint64(count)):
        key = np.uint32(keys[entry])
        least, high = min(least, key), max(high, key)
        before_low = min(before_low, np.uint32(key - 1))  # a null wraps round
    return int(np.int64(before_low) + 1), int(np.int64(high)), bool(least == NULL)


@inline
def _no_split() -> Split:
    return Split(LEAF, 0.0, 0.0, NO_CUT, False, False)


@inline
def _least_weight(node: Node, limits: Limits) -> float:
    return max(limits.leaf_weight, _LEAST_SHARE * node.weight)


@inline
def _best_in_order(
    search: Search, node: Node, limits: Limits, count: int, has_nulls: bool, bar: float
) -> tuple[float, int, bool]:
    """The gain, the last key that goes left, and whether nulls go with it."""
    ordered, n_nulls, best = search.sorter.ordered, 0, (bar, NO_CUT, True)
    while has_nulls and ordered.keys[n_nulls] == NULL:
        n_nulls += 1
    # Nulls come first, so they go left unless the scan skips them.
    for skips in range(1 + has_nulls):
        span = Span(n_nulls * skips, 0, count - 1 + skips)
        if limits.leaf_rows > 1:
            span = span_leaving(limits.leaf_rows, span.start, count, search.sorter)
        gain, key = best_cut(ordered, span, node, search.tally, _least_weight(node, limits), bar)
        if key != NO_CUT:
            best, bar = (gain, key, skips == 0), gain + TIE * node.impurity
    return best


@inline
def _best_of_feature(
    search: Search, node: Node, limits: Limits, feature: int, count: int, bar: float, bits: Integers
) -> Split:
    """A split whose gain, less its luck, is above `bar`. Only a categorical feature has `bits`."""
    found, sorter, n_rows, luck = search.found, search.sorter, node.stop - node.start, 0.0
    low, high, has_nulls = _key_range(found.keys, count)
    if low > high or (low == high and not has_nulls):
        return _no_split()
    is_exact = limits.n_bins == EVERY_RANK or n_rows <= _ALWAYS_EXACT or len(bits) > 0
    buckets = buckets_of(low, high, EVERY_RANK if is_exact else min(limits.n_bins, n_rows))
    n_lowest = to_buckets(found.keys, count, buckets)
    if limits.leaf_rows > 1:
        count_rows(found.keys, search.found_rows, count, sorter)
    if 2 * n_lowest > count and not node.n_classes:
        found, count = search.merged, merge_lowest(found, count, node.weight, search.merged)
    count = put_in_order(found, count, buckets.size, node.n_classes, feature, sorter)
    sorter.ordered.keys[count] = EVERY_RANK
    if len(bits):
        luck = _luck(
            node, limits, order_levels(sorter.ordered, count, node.n_classes, search.levels)
        )
    gain, key, null_left = _best_in_order(search, node, limits, count, has_nulls, bar + luck)
    if limits.leaf_rows > 1:
        forget_rows(count, sorter)
    if key == NO_CUT:
        return _no_split()
    if len(bits):
        write_level_bits(sorter.ordered, count, key, low, bits)
    return Split(feature, gain, luck, last_rank(buckets, key), null_left, has_nulls)


@inline
def _best_of_dense(
    ranked: Ranked, search: Search, node: Node, limits: Limits, feature: int, bar: float
) -> tuple[Split, int]:
    """The split, if there are few enough rows to find it at once; or else the entries gathered."""
    rows, count = search.rows, node.stop - node.start
    if count <= MOST_FEW and not (node.n_classes or ranked.n_levels[feature]):
        ranks, origin = ranked.ranks[feature], rows.origin[node.start : node.stop]
        first, differences, has_nulls = np.int32(ranks[origin[0]]), 0, False
        for entry in range(np.uint64(count)):
            rank = np.int32(ranks[origin[entry]])
            search.few[0, entry] = rank
            differences, has_nulls = differences | int(rank ^ first), has_nulls | (rank == NULL)
        if not differences:
            return _no_split(), 0
        if not has_nulls:
            least, pairs = _least_weight(node, limits), search.found.pairs
            gain, cut = best_cut_of_few(search.few, pairs, node, least, limits.leaf_rows, bar)
            return Split(LEAF if cut == NO_CUT else feature, gain, 0.0, cut, False, False), 0
    return _no_split(), gather(ranked, rows, node, feature, search.found.keys)


@inline
def _luck(node: Node, limits: Limits, n_levels: int) -> float:
    """About what the best subset of many levels gains by chance, beyond that of a few."""
    size = node.weight if limits.n_bins == EVERY_RANK else float(node.stop - node.start)
    return node.impurity * max(n_levels - limits.free_levels, 0) / max(size - 1, n_levels - 1, 1)


@inline
def _load_targets(search: Search, node: Node) -> None:
    weight, y = search.rows.weight[node.start : node.stop], search.rows.y[node.start : node.stop]
    pairs = search.found.pairs
    for entry in range(len(y)):
        target = target_of(node, search.tally, weight[entry], y[entry])
        pairs[entry, WEIGHT], pairs[entry, TARGET] = weight[entry], target
    store(search.few, (0, min(len(y), MOST_FEW)), broadcast(0.0))


@inline
def best_split(
    ranked: Ranked,
    sparse: Sparse | None,
    search: Search,
    node: Node,
    limits: Limits,
    bits: Integers,
) -> Split:
    """The best among some random features, or more if none of those can be split.

    If all are tried, a tie goes to the first from a random one on, whether dense or sparse.
    """
    rows, found, pool, state = search.rows, search.found, search.pool, search.state
    width, tries = len(pool), limits.tries
    tries_all, first = tries >= width, below(state, width)
    if sparse is None:
        _load_targets(search, node)
    if sparse is not None:
        pool, tries = open_node(sparse, rows, node, pool, tries, state)
    best, merit = _no_split(), -4 * node.impurity
    tie, in_turn = TIE * node.impurity, sparse is None or not tries_all
    for k in range(len(pool)):
        if (in_turn and merit >= node.impurity - tie) or (k >= tries and best.feature != LEAF):
            break
        if not tries_all:
            pick = k + below(state, len(pool) - k)
            pool[k], pool[pick] = pool[pick], pool[k]
        feature, bar = pool[k + first - width if tries_all and in_turn else k], merit + tie
        if sparse is not None:
            split, sizes = _no_split(), search.found_rows
            count = gather_sparse(sparse, rows, node, search.tally, feature, found, sizes)
            if count and not in_turn and (feature - first) % width < (best.feature - first) % width:
                bar = merit - tie
        else:
            split, count = _best_of_dense(ranked, search, node, limits, feature, bar)
        if count:
            own_bits = bits[: (ranked.n_levels[feature] + 7) >> 3]
            split = _best_of_feature(search, node, limits, feature, count, bar, own_bits)
        if split.feature != LEAF:
            best, merit = split, split.gain - split.luck
    return best
