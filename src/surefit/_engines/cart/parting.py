"""Putting the rows of a split's left side before those of its right."""

import numpy as np

from surefit._engines.cart.criteria import Node
from surefit._engines.cart.ranks import NULL, Ranked
from surefit._engines.cart.sampling import Rows, copy_row
from surefit._engines.cart.search import EVERY_RANK, Split, gather
from surefit._engines.cart.sparse import Sparse, find_entries
from surefit._runtime.compiling import inline
from surefit._types import Integers


@inline
def part(
    ranked: Ranked,
    sparse: Sparse | None,
    rows: Rows,
    spare: Rows,
    node: Node,
    split: Split,
    keys: Integers,
    bits: Integers,
) -> tuple[int, int, int]:
    """Gives where the right side starts, and the ranks on either side of the cut."""
    if sparse is not None:
        count = find_entries(sparse, node, split.feature, keys)
        keys[count] = sparse.zeros[split.feature]
        before, after = _nearest_keys(keys, count + (count < node.stop - node.start), split.cut)
        return _part_sparse(sparse, rows, spare, node, keys, count, split), before, after
    count = gather(ranked, rows, node, split.feature, keys)
    if ranked.n_levels[split.feature]:
        for entry in range(np.uint64(count)):
            code = np.uint32(keys[entry] - 1)
            keys[entry] = split.cut + 1 - (bits[code >> np.uint32(3)] >> (code & 7) & 1)
    before, after = _nearest_keys(keys, count, split.cut)
    return _part_dense(rows, spare, node, keys, split), before, after


@inline
def _nearest_keys(keys: Integers, count: int, cut: int) -> tuple[int, int]:
    """Less the first key beyond the cut, those up to the cut wrap round to be the greatest."""
    least, most = np.uint32(EVERY_RANK - cut - 1), np.uint32(NULL - cut - 1)
    for entry in range(np.uint64(count)):
        beyond = np.uint32(keys[entry] - cut - 1)
        least, most = min(least, beyond), max(most, beyond)
    return int(np.int64(np.int32(most))) + cut + 1, int(np.int64(least)) + cut + 1


@inline
def _goes_left(key: int, split: Split) -> bool:
    """Where nulls go right, theirs is the only key that wraps round."""
    lowest = np.int64(not split.null_left)
    return bool(np.uint64(key - lowest) <= np.uint64(split.cut - lowest))


@inline
def _part_dense(rows: Rows, spare: Rows, node: Node, keys: Integers, split: Split) -> int:
    """Rows keep their order, so that columns are read forwards."""
    left, n_right = np.uint64(node.start), np.uint64(0)
    for entry in range(np.uint64(node.stop - node.start)):
        is_left, place = _goes_left(keys[entry], split), np.uint64(node.start) + entry
        origin, weight, y = rows.origin[place], rows.weight[place], rows.y[place]
        spare.origin[n_right], spare.weight[n_right], spare.y[n_right] = origin, weight, y
        rows.origin[left], rows.weight[left], rows.y[left] = origin, weight, y
        left += np.uint64(is_left)
        n_right += np.uint64(not is_left)
    for entry in range(n_right):
        copy_row(spare, entry, rows, left + entry)
    return int(np.int64(left))


@inline
def _part_sparse(
    sparse: Sparse, rows: Rows, spare: Rows, node: Node, keys: Integers, count: int, split: Split
) -> int:
    """Move only the rows that part from the zeros."""
    zeros_left, movers, n_movers = sparse.zeros[split.feature] <= split.cut, sparse.members, 0
    for entry in range(count):
        movers[n_movers] = rows.origin[movers[entry]]
        n_movers += _goes_left(keys[entry], split) != zeros_left
    for k in range(n_movers):
        place = np.int64(sparse.places[movers[k]])
        new_place = node.stop - 1 - k if zeros_left else node.start + k
        copy_row(rows, new_place, spare, 0)
        copy_row(rows, place, rows, new_place)
        copy_row(spare, 0, rows, place)
        sparse.places[rows.origin[place]], sparse.places[rows.origin[new_place]] = place, new_place
    return node.stop - n_movers if zeros_left else node.start + n_movers
