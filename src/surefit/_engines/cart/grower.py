"""What Python sees of growing: one `Task` for all trees, and a `Grower` for each thread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import scipy.special

from surefit._engines.cart.criteria import Tally
from surefit._engines.cart.few_rows import new_room
from surefit._engines.cart.growing import N_BYTES, N_NODES, N_TREES, NODE, Sapling, grow, harvest
from surefit._engines.cart.levels import new_levels
from surefit._engines.cart.ordering import new_entries, new_sorter
from surefit._engines.cart.ranks import rank_features
from surefit._engines.cart.sampling import Draw, new_rows
from surefit._engines.cart.search import Limits, Search
from surefit._engines.cart.sparse import new_sparse
from surefit._engines.trees.layout import Features, Trees
from surefit._types import Floats, Integers, Mask

Criterion = Literal["squared_error", "gini", "entropy"]

_MOST_TABULATED = 2**20


@dataclass
class Task:
    """`y` holds numbers, or the codes of `n_classes` classes.

    A feature with more than `most_levels` levels is never split.
    """

    features: Features
    y: Floats
    n_classes: int
    criterion: Criterion
    most_levels: int

    def __post_init__(self) -> None:
        self.ranked, self.sparse = rank_features(self.features)
        self.pool = np.flatnonzero(self.features.n_levels <= self.most_levels)
        # For two classes, Gini's impurity is twice the variance of their codes.
        self.is_coded = self.n_classes == 2 and self.criterion == "gini"
        self.n_tallied = 0 if self.is_coded else self.n_classes
        # A power of two changes no digit, and keeps squares from overflowing.
        self.unit = 1.0 if self.n_classes else 2.0 ** (math.frexp(np.abs(self.y).max())[1] - 1)
        self.gain_unit = 2.0 if self.is_coded else min(max(self.unit * self.unit, 1e-280), 1e280)
        self.scaled_y = self.y / self.unit

    def impurity(self, weight: Floats) -> float:
        """Of all the rows together."""
        if not self.n_classes:
            excess = self.scaled_y - np.average(self.scaled_y, weights=weight)
            return float(np.average(excess**2, weights=weight)) * self.gain_unit
        shares = np.bincount(self.y.astype(np.intp), weight) / weight.sum()
        if self.criterion == "gini":
            return float(1 - shares @ shares)
        return float(scipy.special.entr(shares).sum()) / math.log(2)


class Bootstrap(NamedTuple):
    units: Integers | None = None  # the group of each row, if those are drawn
    n_draws: int = 0  # 0 to use every row once


class Grower:
    """Holds the room that growing needs, for up to `most_trees` at a time.

    `keeps_orders` spares later trees the root's sorting, for 4 bytes a dense cell.
    """

    def __init__(
        self,
        task: Task,
        limits: Limits,
        has_whole_weights: bool,
        bootstrap: Bootstrap = Bootstrap(),  # noqa: B008
        most_trees: int = 1,
        keeps_orders: bool = False,
    ) -> None:
        n_rows, n_tallied, is_entropy = len(task.y), task.n_tallied, task.criterion == "entropy"
        whole = np.arange(float(min(n_rows + 1, _MOST_TABULATED) * is_entropy * has_whole_weights))
        x_log_x = scipy.special.xlogy(whole, whole) / math.log(2)
        totals, targets, held, left = np.zeros((4, n_tallied))
        tally = Tally(totals, targets, held, left, is_entropy, x_log_x)
        size, n_levels = n_rows + n_tallied + 1, int(task.features.n_levels[task.pool].max())
        n_root_rows = n_rows * (keeps_orders and task.sparse is None)
        self._search = Search(
            new_rows(n_rows), new_rows(n_rows), new_entries(size), np.ones(size, np.int32),
            new_entries(size // 2 + 1),
            new_sorter(size, len(task.features.n_levels), n_root_rows), tally,
            new_levels(n_levels, n_tallied, new_entries(size * (n_levels > 0))), new_room(),
            task.pool, task.pool.copy(), np.zeros(1, np.uint64),
        )  # fmt: skip
        n_leaves = min(n_rows, limits.leaves or n_rows, 2 ** min(limits.depth, 40))
        n_nodes, n_bytes = 2 * n_leaves, (min(2 * n_leaves, n_rows) + 1) * ((n_levels + 7) // 8)
        self._tree = Sapling(
            np.zeros(most_trees + 1, np.int64),
            np.empty(most_trees * n_nodes, NODE),
            np.empty((most_trees * n_nodes, n_tallied or 1)),
            np.empty(most_trees * n_bytes, np.uint8),
            np.empty((n_leaves + 1, 2)),
            np.zeros(5, np.int64),
        )
        units = np.empty(0, np.intp) if bootstrap.units is None else bootstrap.units
        counts = np.empty(units.max() + 1 if len(units) else n_rows, np.int32)
        self._draw = Draw(
            task.scaled_y,
            np.empty(n_rows),
            units,
            bootstrap.n_draws,
            counts,
            np.empty(1, np.uint64),
        )
        self._limits = tuple(limits._replace(gain=limits.gain / task.gain_unit))
        self._task, self._sparse = task, task.sparse and new_sparse(task.sparse)

    def grow(self, weight: Floats, seeds: Sequence[int], factor: float = 1.0) -> Trees:
        """A tree for each seed, on rows of positive weight. Each node's value is times `factor`.

        The next call may overwrite those values.
        """
        self._tree.counts[:], self._draw.weight[:] = 0, weight
        room = self._task.ranked, self._sparse, self._search, self._tree, self._draw
        while not grow(*room, self._limits, np.array(seeds, np.uint64)):
            pass
        return self._harvest(factor)

    def is_out_of_bag(self) -> Mask:
        """Whether the last tree left out each row."""
        counts, units = self._draw.counts, self._draw.units
        return np.asarray((counts[units] if len(units) else counts) == 0)

    def leaves(self) -> Integers:
        """The leaf of each row of the only tree. All must have had weight."""
        nodes = self._tree.nodes[: self._tree.counts[N_NODES]]
        leaves = np.empty(len(self._task.y), np.intp)
        (found,) = np.nonzero(nodes["left"] == 0)
        found = found[nodes["start"][found].argsort()]
        sizes = nodes["stop"][found] - nodes["start"][found]
        leaves[self._search.rows.origin[: len(leaves)]] = np.repeat(found, sizes)
        return leaves

    def _harvest(self, factor: float) -> Trees:
        task, tree = self._task, self._tree
        n_trees, size = int(tree.counts[N_TREES]), int(tree.counts[N_NODES])
        tree.roots[n_trees] = size
        sizes = (tree.roots[1 : n_trees + 1] - tree.roots[:n_trees]).astype(np.int32)
        feature, left, level_start = np.empty((3, size), np.int32)
        (threshold, cover, gain), null_left = np.empty((3, size)), np.empty(size, bool)
        fields = feature, left, threshold, null_left, level_start, cover, gain
        harvest(tree, task.ranked, fields)
        gain *= task.gain_unit
        value, level_bits = tree.value[:size], tree.level_bits[: tree.counts[N_BYTES]].copy()
        if task.is_coded:
            value = np.concatenate([1 - value, value], axis=1)
        value *= task.unit * factor
        return Trees(
            sizes, np.zeros(n_trees, np.int32), *fields[:5],
            value, cover, gain, level_bits,
            task.features.n_levels, np.zeros(value.shape[1]),
        )  # fmt: skip
