"""The best split of one node, and the parting of its rows."""

from typing import NamedTuple

import numpy as np

from surefit._engines.cart.criteria import NO_CUT, TIE, Node, Tally, best_cut, target_of
from surefit._engines.cart.levels import Levels, order_levels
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
    put_in_order,
    span_leaving,
)
from surefit._engines.cart.ranks import NULL, Ranked
from surefit._engines.cart.sampling import Rows, below, copy_row
from surefit._engines.cart.sparse import Sparse, gather_sparse, goes_left, open_node
from surefit._engines.trees.layout import LEAF
from surefit._runtime.compiling import helper, inline
from surefit._types import Integers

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


class Search(NamedTuple):
    """Room for one thread's searches."""

    rows: Rows
    found: Entries
    found_rows: Integers  # how many rows each entry stands for
    sorter: Sorter
    tally: Tally
    levels: Levels
    pool: Integers  # the features that may be split
    state: Integers  # of the random numbers


class Split(NamedTuple):
    feature: int
    gain: float
    cut: int  # the last key that goes left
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
def _best_of_feature(
    search: Search, node: Node, limits: Limits, feature: int, count: int, n_bins: int, bar: float
) -> Split:
    best, sorter = Split(LEAF, bar, NO_CUT, False, False), search.sorter
    low, high, has_nulls = _key_range(search.found.keys, count)
    if low > high or (low == high and not has_nulls):
        return best
    buckets, ordered = buckets_of(low, high, n_bins), sorter.ordered
    if limits.leaf_rows > 1:
        count_rows(search.found.keys, search.found_rows, count, buckets, sorter)
    count = put_in_order(search.found, count, buckets, len(search.tally.totals), sorter)
    ordered.keys[count], n_nulls = EVERY_RANK, 0
    while has_nulls and ordered.keys[n_nulls] == NULL:
        n_nulls += 1
    least = max(limits.leaf_weight, _LEAST_SHARE * node.weight)
    # Nulls come first, so they go left unless the scan skips them.
    for skips in range(1 + has_nulls):
        span = Span(n_nulls * skips, 0, count - 1 + skips)
        if limits.leaf_rows > 1:
            span = span_leaving(limits.leaf_rows, span.start, count, sorter)
        gain, key = best_cut(ordered, span, node, search.tally, least, bar)
        if key != NO_CUT:
            best = Split(feature, gain, last_rank(buckets, key), skips == 0, has_nulls)
            bar = gain + TIE * node.impurity
    if limits.leaf_rows > 1:
        forget_rows(count, sorter)
    return best


@inline
def _luck(node: Node, limits: Limits, n_levels: int) -> float:
    """About what the best subset of many levels gains by chance, beyond that of a few."""
    size = node.weight if limits.n_bins == EVERY_RANK else float(node.stop - node.start)
    return node.impurity * max(n_levels - limits.free_levels, 0) / max(size - 1, n_levels - 1, 1)


@inline
def _load_targets(search: Search, node: Node) -> None:
    weight, y = search.rows.weight[node.start : node.stop], search.rows.y[node.start : node.stop]
    pairs, has_classes = search.found.pairs, len(search.tally.totals) > 0
    for entry in range(len(y)):
        target = target_of(node, has_classes, weight[entry], y[entry])
        pairs[entry, WEIGHT], pairs[entry, TARGET] = weight[entry], target


@helper
def best_split(
    ranked: Ranked, sparse: Sparse | None, search: Search, node: Node, limits: Limits
) -> Split:
    """The best among some random features, or more if none of those can be split.

    If all are tried, a tie goes to the first from a random one on, whether dense or sparse.
    """
    rows, found, found_rows, _, tally, levels, pool, state = search
    width, tries, n_rows = len(pool), limits.tries, node.stop - node.start
    tries_all, first = tries >= width, below(state, width)
    if sparse is None:
        _load_targets(search, node)
    if sparse is not None:
        pool, tries = open_node(sparse, rows, node, pool, tries, state)
    is_exact = limits.n_bins == EVERY_RANK or n_rows <= _ALWAYS_EXACT
    best, merit = Split(LEAF, 0.0, NO_CUT, False, False), -4 * node.impurity
    tie, in_turn = TIE * node.impurity, sparse is None or not tries_all
    for k in range(len(pool)):
        if (in_turn and merit >= node.impurity - tie) or (k >= tries and best.feature != LEAF):
            break
        if not tries_all:
            pick = k + below(state, len(pool) - k)
            pool[k], pool[pick] = pool[pick], pool[k]
        feature = pool[k + first - width if tries_all and in_turn else k]
        if sparse is not None:
            count = gather_sparse(sparse, rows, node, tally, feature, found, found_rows)
        else:
            count = gather(ranked, rows, node, feature, found.keys)
        n_bins, bar, luck = EVERY_RANK if is_exact else min(limits.n_bins, n_rows), merit + tie, 0.0
        if ranked.n_levels[feature]:
            n_bins = EVERY_RANK
            luck = _luck(node, limits, order_levels(found, count, tally.totals, levels))
        if not in_turn and (feature - first) % width < (best.feature - first) % width:
            bar = merit - tie
        split = _best_of_feature(search, node, limits, feature, count, n_bins, bar + luck)
        if split.feature != LEAF:
            best, merit = split, split.gain - luck
    return best


@helper
def nearest_keys(keys: Integers, count: int, cut: int) -> tuple[int, int]:
    """The greatest key up to `cut`, and the least beyond it."""
    before, after = np.int32(NULL), np.int32(EVERY_RANK)
    for entry in range(np.uint64(count)):
        key = keys[entry]
        before = max(before, key if key <= cut else np.int32(NULL))
        after = min(after, key if key > cut else np.int32(EVERY_RANK))
    return int(before), int(after)


@helper
def part_dense(rows: Rows, spare: Rows, node: Node, keys: Integers, split: Split) -> int:
    """Rows keep their order, so that columns are read forwards. Gives where the right starts."""
    left, n_right = np.uint64(node.start), np.uint64(0)
    for entry in range(np.uint64(node.stop - node.start)):
        is_left = goes_left(keys[entry], split.cut, split.null_left)
        copy_row(rows, left + n_right, spare, n_right)
        copy_row(rows, left + n_right, rows, left)
        left += np.uint64(is_left)
        n_right += np.uint64(not is_left)
    for entry in range(n_right):
        copy_row(spare, entry, rows, left + entry)
    return int(np.int64(left))
