"""A node's share of a sparse column, at a cost that grows with its entries alone."""

from dataclasses import dataclass

import numpy as np

from surefit._engines.cart.criteria import Node, Tally, target_of
from surefit._engines.cart.ordering import TARGET, WEIGHT, Entries
from surefit._engines.cart.ranks import SparseRanks
from surefit._engines.cart.sampling import Rows, below
from surefit._runtime.compiling import inline
from surefit._runtime.pinned import Pinned
from surefit._types import Integers

_END = -1
_COLUMN_OVERHEAD, _LINKING_COST = 8, 3  # in entries read


@dataclass(frozen=True)
class Sparse(Pinned):
    """A small node links its rows' entries into a chain for each column. A large one filters
    whole columns."""

    zeros: Integers
    column_starts: Integers
    by_column: Integers
    row_starts: Integers
    by_row: Integers
    places: Integers  # of each row in the sample, or `ABSENT`
    members: Integers  # the place of each entry found
    heads: Integers  # of each column's chain
    links: Integers  # (entry, [next, place, rank])
    chained: Integers  # the columns that have chains; its last item counts them


def new_sparse(ranks: SparseRanks) -> Sparse:
    width, n_rows = len(ranks.zeros), len(ranks.row_starts) - 1
    places, members = np.empty((2, n_rows + 1), np.uint32)
    links = np.empty((len(ranks.by_row), 3), np.int64)
    heads, chained = np.full(width, _END), np.zeros(width + 2, np.int64)
    return Sparse(*ranks, places, members, heads, links, chained)


@inline
def open_node(
    sparse: Sparse, rows: Rows, node: Node, pool: Integers, tries: int, state: Integers
) -> tuple[Integers, int]:
    """The columns to draw from, and how many to draw: as many as `tries` from all would give."""
    for column in sparse.chained[: sparse.chained[-1]]:
        sparse.heads[column] = _END
    sparse.chained[-1] = n_chained = n_links = 0
    width, n_entries = len(pool), len(sparse.by_row)
    expected = (node.stop - node.start) * n_entries / len(sparse.places) + 1
    if _LINKING_COST * expected > max(tries, width / expected) * (
        n_entries / width + _COLUMN_OVERHEAD
    ):
        return pool, tries
    for place in range(node.start, node.stop):
        row = rows.origin[place]
        for entry in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            column, link = sparse.by_row[entry, 0], sparse.links[n_links]
            link[0], link[1], link[2] = sparse.heads[column], place, sparse.by_row[entry, 1]
            sparse.heads[column], sparse.chained[n_chained] = n_links, column
            n_chained += link[0] == _END
            n_links += 1
    sparse.chained[-1] = n_chained
    rounding = below(state, width) if tries < width else 0
    return sparse.chained[:n_chained], (tries * n_chained + rounding) // width


@inline
def find_entries(sparse: Sparse, node: Node, column: int, keys: Integers) -> int:
    """Set `keys` and `sparse.members` for the node's entries in a column, and count them."""
    count = np.uint64(0)
    if sparse.chained[-1]:
        link = sparse.heads[column]
        while link != _END:
            sparse.members[count], keys[count] = sparse.links[link, 1], sparse.links[link, 2]
            link = sparse.links[link, 0]
            count += np.uint64(1)
    else:
        first, last = sparse.column_starts[column], sparse.column_starts[column + 1]
        for entry in range(np.uint64(first), np.uint64(last)):
            sparse.members[count] = place = sparse.places[sparse.by_column[entry, 0]]
            keys[count] = sparse.by_column[entry, 1]
            count += np.uint64((node.start <= place) & (place < node.stop))
    return int(np.int64(count))


@inline
def gather_sparse(
    sparse: Sparse,
    rows: Rows,
    node: Node,
    tally: Tally,
    column: int,
    found: Entries,
    sizes: Integers,
) -> int:
    """The zeros come last, summed into one entry, or one for each class. `sizes` counts rows."""
    count = find_entries(sparse, node, column, found.keys)
    n_classes, rest, rest_target = node.n_classes, node.weight, 0.0
    for entry in range(np.uint64(count)):
        weight, y = rows.weight[sparse.members[entry]], rows.y[sparse.members[entry]]
        found.pairs[entry, WEIGHT], sizes[entry] = weight, 1
        found.pairs[entry, TARGET] = target = target_of(node, tally, weight, y)
        rest, rest_target = rest - weight, rest_target - target
        if n_classes:
            tally.left[np.uint32(target)] += weight
    n_known, n_zeros = count, node.stop - node.start - count
    for label in range(max(n_classes, 1) if count else 0):
        if n_classes:
            rest, rest_target = tally.held[label] - tally.left[label], label
            tally.left[label] = 0
        found.keys[count], sizes[count] = sparse.zeros[column], n_zeros * (count == n_known)
        found.pairs[count, WEIGHT], found.pairs[count, TARGET] = rest, rest_target
        count += (n_zeros > 0) & (rest > 0)
    return count
