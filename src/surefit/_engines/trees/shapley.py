"""Exact TreeSHAP, in time linear in the number of nodes, for a tile of rows at once.

A *player* is a set of features. Where a player is absent, its splits are followed both ways, in
proportion to the training weight. Along a path, let z be the product of a player's proportions,
and s be 1 if the row obeys all of its splits, or else 0. A leaf then gives the player

    value (s - z) * the integral from 0 to 1 of the product, over the others, of z (1 - t) + s t.

The integrand is a polynomial, so Gauss-Legendre nodes give it exactly. Going down, a branch
changes one factor of the product. Coming up, the leaves' products are summed, and each branch
settles its player's account for all the leaves below it.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._data.memory import aligned_zeros, padded
from surefit._engines.trees.layout import LEAF, NUMERIC, Features, Trees
from surefit._engines.trees.predictor import rows_of
from surefit._engines.trees.walk import (
    Paths,
    Rows,
    clear_tile,
    fill_tile,
    goes_right,
    paths_of,
    slot_of,
)
from surefit._runtime.compiling import frozen, inline, kernel
from surefit._runtime.intrinsics import (
    LANES,
    Lanes,
    broadcast,
    fma,
    load,
    select,
    store,
    where_less,
)
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Index, Integers, Mask

_TILE_ROWS = 64
_TILE_VALUES = 2**21
_CYCLES_A_NODE = 6
_NODE, _SIDE, _EARLIER = range(3)
_LEAVING, _OBEYING, _NOW, _BEFORE = range(4)


class Branches(NamedTuple):
    """For each node."""

    left: Integers  # counted from the first root; 0 at a leaf
    player: Integers
    threshold: Floats  # NaN where the split is by level
    null_left: Mask
    proportion: Floats  # of its parent's weight


class Game(NamedTuple):
    """The trees that add to one output."""

    value: Floats  # of each leaf
    matters: Mask  # whether a leaf below has a value
    roots: Integers
    rules: Floats  # ([point, weight], count of points, point)
    n_points: Integers  # that each tree needs


class Trail(NamedTuple):
    """The path to the current node, indexed by depth. Depth 0 stands for no split at all."""

    steps: Integers  # (depth, [_NODE, the _SIDE to take next, the player's _EARLIER depth])
    z: Floats
    factors: Floats  # (depth, [_LEAVING, _OBEYING, _NOW, _BEFORE], point)
    s: Floats  # (depth, row)
    products: Floats  # (depth, point, row)
    sums: Floats  # (depth, point, row): of value times product, over the leaves seen below
    latest: Integers  # each player's greatest depth


class Shapley:
    """`players` numbers each feature's player. Only those in `used` can get anything."""

    def __init__(self, trees: Trees, players: Integers) -> None:
        self._trees, self._paths = trees, paths_of(trees)
        self.used, compact = np.unique(players[self._paths.used], return_inverse=True)
        left = trees.left_children() * (trees.feature != LEAF)
        player = np.append(compact, 0)[self._paths.slots[trees.feature]]
        threshold = np.where(trees.level_start == NUMERIC, trees.threshold, np.nan)
        proportion, self._reach = np.ones((2, len(left)))
        self._branches = Branches(left, player, threshold, trees.null_left.copy(), proportion)
        counts = np.zeros((3, len(left)), np.int64)
        _go_down(tuple(self._branches), trees.cover.copy(), self._reach, counts)
        self._depth = int(counts[0].max(initial=0))
        self._n_points = _points_needed(np.maximum.reduceat(counts[1], trees.roots))
        self._rules = _gauss_legendre(int(self._n_points.max(initial=1)))

    def contributions(self, features: Features, output: int) -> tuple[Floats, float]:
        """(row, used player), and the expected output, which with a row's adds up to its own."""
        game, n_rows = self._game(output), features.numbers.n_rows
        found, n_slots = np.zeros((n_rows, len(self.used))), len(self._paths.used) + 1
        packed = tuple(map(tuple, (self._paths, rows_of(features), self._branches, game)))
        widest = max(n_slots, (self._depth + 1) * self._rules.shape[2])
        size = padded(min(n_rows, _TILE_ROWS, _TILE_VALUES // widest + 1))

        def task(start: int) -> None:
            tile, shares = np.zeros((2, n_slots, size))
            trail = tuple(self._new_trail(size))
            for first in range(start, min(start + chunks.step, n_rows), size):
                count = min(size, n_rows - first)
                _explain_tile(packed, trail, first, count, tile, shares)
                found[first : first + count] = shares[: len(self.used), :count].T

        if n_rows and len(self.used):
            chunks = row_chunks(n_rows, _CYCLES_A_NODE * int(game.matters.sum()), 0, size)
            for_each(task, chunks)
        return found, float(self._trees.baseline[output] + (game.value * self._reach).sum())

    def _game(self, output: int) -> Game:
        trees, left = self._trees, self._branches.left
        column = output - trees.outputs
        adds = (column >= 0) & (column < trees.value.shape[1])
        value, matters = np.zeros(len(left)), np.zeros(len(left), bool)
        spans = np.stack([trees.roots, trees.sizes, column], axis=1)[adds]
        rows, values = map(np.ascontiguousarray, (trees.rows_of_values(), trees.value))
        _go_up(left, frozen(rows), frozen(values), spans, value, matters)
        return Game(value, matters, trees.roots[adds], self._rules, self._n_points[adds])

    def _new_trail(self, n_rows: int) -> Trail:
        depths, n_points = self._depth + 1, self._rules.shape[2]

        def ones(*shape: int) -> Floats:
            array = aligned_zeros(math.prod(shape)).reshape(shape)
            return np.add(array, 1, out=array)

        return Trail(
            np.zeros((depths, 3), np.int64), ones(depths), ones(depths, 4, n_points),
            ones(depths, n_rows), ones(depths, n_points, n_rows), ones(depths, n_points, n_rows),

            np.zeros(len(self.used), np.int64),
        )  # fmt: skip


def _points_needed(n_players: Integers) -> Integers:
    """Half as many points as a path has players are exact. With q of them, the error is at most
    about exp(-4 q^2 / players), so on very long paths fewer reach rounding level."""
    enough = np.ceil(3.2 * np.sqrt(n_players)).astype(np.int64)
    return np.asarray(np.minimum((n_players + 1) // 2, enough))


@functools.lru_cache(maxsize=16)
def _gauss_legendre(most: int) -> Floats:
    rules = np.zeros((2, most + 1, padded(most + 1)))
    for count in range(1, most + 1):
        points, weights = scipy.special.roots_sh_legendre(count)
        rules[:, count, :count] = points, weights
    return rules


@kernel
def _go_down(packed: Any, cover: Floats, reach: Floats, counts: Integers) -> None:
    """Set each node's proportion; its depth; and a bound on the players above it, of whom the
    first 63 are remembered in a mask so that they count once."""
    left, player, _, _, proportion = packed
    depths, n_players, masks = counts[0], counts[1], counts[2]
    for node in range(len(left)):
        bit = 1 << player[node] if player[node] < 63 else 0
        for child in range(left[node], left[node] + 2 if left[node] else 0):
            total = cover[left[node]] + cover[left[node] + 1]
            proportion[child] = cover[child] / total if total > 0 else 0.5
            reach[child], depths[child] = reach[node] * proportion[child], depths[node] + 1
            n_players[child] = n_players[node] + (masks[node] & bit == 0)
            masks[child] = masks[node] | bit


@kernel
def _go_up(
    left: Integers, rows: Integers, values: Floats, spans: Integers, value: Floats, matters: Mask
) -> None:
    for tree in range(len(spans)):
        root, size, column = spans[tree, 0], spans[tree, 1], spans[tree, 2]
        for node in range(root + size - 1, root - 1, -1):
            if left[node]:
                matters[node] = matters[left[node]] | matters[left[node] + 1]
            else:
                value[node] = values[rows[node], column]
                matters[node] = value[node] != 0


@inline
def _enter(paths: Paths, branches: Branches, trail: Trail, tile: Floats, depth: Index) -> None:
    """Follow the next branch of the node above `depth`, and find which rows obey it."""
    parent, side = trail.steps[depth - 1, _NODE], trail.steps[depth - 1, _SIDE] - 1
    node, player = branches.left[parent] + side, branches.player[parent]
    earlier = trail.latest[player]
    trail.steps[depth, _NODE], trail.steps[depth, _SIDE] = node, 0
    trail.steps[depth, _EARLIER], trail.latest[player] = earlier, depth
    trail.z[depth] = trail.z[earlier] * branches.proportion[node]
    slot, limit = np.uint64(slot_of(paths, parent)), branches.threshold[parent]
    if limit != limit:
        for row in range(tile.shape[1]):
            obeys = goes_right(paths, parent, tile[slot, row]) == side
            trail.s[depth, row] = select(obeys, trail.s[earlier, row], 0.0)
        return
    if_right, if_left = broadcast(side), broadcast(1 - side)
    if_null, limits = broadcast(branches.null_left[parent] != side), broadcast(limit)
    for row in range(0, tile.shape[1], LANES):
        x = load(tile, (slot, np.uint64(row)))
        known = where_less(broadcast(-1.0), x * x, if_left, if_null)
        obeying = where_less(limits, x, if_right, known) * load(trail.s, (earlier, row))
        store(trail.s, (depth, row), obeying)


@inline
def _set_factors(
    rules: Floats, n_points: Index, proportion: float, trail: Trail, depth: Index
) -> None:
    """A branch multiplies the product by `proportion + s_before * leaving + s * obeying`.

    Its player gets the sum below times `s * now - s_before * before`. That is its own term, less
    the one that its earlier branch will give the same leaves.
    """
    z, z_before = broadcast(trail.z[depth]), broadcast(trail.z[trail.steps[depth, _EARLIER]])
    for k in range(0, n_points, LANES):
        t, weight = load(rules, (0, n_points, k)), load(rules, (1, n_points, k))
        rest = broadcast(1.0) - t
        inverse = broadcast(1.0) / fma(z_before, rest, t)
        store(trail.factors, (depth, _LEAVING, k), z * rest * inverse - broadcast(proportion))
        store(trail.factors, (depth, _OBEYING, k), t * inverse)
        store(trail.factors, (depth, _NOW, k), weight / (rest * fma(z, rest, t)))
        store(trail.factors, (depth, _BEFORE, k), weight * inverse / rest)


@inline
def _product(trail: Trail, depth: Index, k: Index, row: Index, parts: tuple[Lanes, ...]) -> Lanes:
    proportion, s_before, s = parts
    ratio = fma(s_before, broadcast(trail.factors[depth, _LEAVING, k]), proportion)
    ratio = fma(s, broadcast(trail.factors[depth, _OBEYING, k]), ratio)
    return load(trail.products, (depth - np.uint64(1), k, row)) * ratio


@inline
def _multiply(trail: Trail, depth: Index, n_points: Index, proportion: float) -> None:
    earlier = np.uint64(trail.steps[depth, _EARLIER])
    for first in range(0, trail.s.shape[1], LANES):
        row = np.uint64(first)
        parts = broadcast(proportion), load(trail.s, (earlier, row)), load(trail.s, (depth, row))
        for k in range(np.uint64(n_points)):
            store(trail.products, (depth, k, row), _product(trail, depth, k, row, parts))
            store(trail.sums, (depth, k, row), broadcast(0.0))


@inline
def _settle(
    trail: Trail, depth: Index, n_points: Index, proportion: float, value: float, share: Floats
) -> None:
    """Credit the branch's player, and pass its sums up. Only a leaf has a `value`."""
    earlier, above = np.uint64(trail.steps[depth, _EARLIER]), depth - np.uint64(1)
    for first in range(0, len(share), LANES):
        row, now, before = np.uint64(first), broadcast(0.0), broadcast(0.0)
        s_before, s = load(trail.s, (earlier, row)), load(trail.s, (depth, row))
        for k in range(np.uint64(n_points)):
            if value:
                parts = broadcast(proportion), s_before, s
                sums = _product(trail, depth, k, row, parts) * broadcast(value)
            else:
                sums = load(trail.sums, (depth, k, row))
            now = fma(sums, broadcast(trail.factors[depth, _NOW, k]), now)
            before = fma(sums, broadcast(trail.factors[depth, _BEFORE, k]), before)
            store(trail.sums, (above, k, row), load(trail.sums, (above, k, row)) + sums)
        store(share, (row,), load(share, (row,)) + (s * now - s_before * before))


@inline
def _explain_tree(
    paths: Paths,
    branches: Branches,
    game: Game,
    trail: Trail,
    n_points: int,
    tile: Floats,
    shares: Floats,
) -> None:
    depth, one = np.uint64(0), np.uint64(1)
    while True:
        node, side = trail.steps[depth, _NODE], trail.steps[depth, _SIDE]
        if branches.left[node] and side < 2:
            child, trail.steps[depth, _SIDE] = branches.left[node] + side, side + 1
            if game.matters[child]:
                depth += one
                _enter(paths, branches, trail, tile, np.int64(depth))
                _set_factors(game.rules, n_points, branches.proportion[child], trail, depth)
                if branches.left[child]:
                    _multiply(trail, depth, n_points, branches.proportion[child])
        elif depth:
            player, proportion = (
                branches.player[trail.steps[depth - one, _NODE]],
                branches.proportion[node],
            )
            _settle(trail, depth, n_points, proportion, game.value[node], shares[player])
            trail.latest[player] = trail.steps[depth, _EARLIER]
            depth -= one
        else:
            return


@kernel
def _explain_tile(
    packed: Any, room: Any, first: int, count: int, tile: Floats, shares: Floats
) -> None:
    paths, rows, trail = Paths(*packed[0]), Rows(*packed[1]), Trail(*room)
    branches, game = Branches(*packed[2]), Game(*packed[3])
    shares[:] = 0
    fill_tile(paths, rows, first, count, tile)
    for tree in range(len(game.roots)):
        trail.steps[0, _NODE], trail.steps[0, _SIDE] = game.roots[tree], 0
        _explain_tree(paths, branches, game, trail, game.n_points[tree], tile, shares)
    clear_tile(paths, rows, first, count, tile)
