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

from surefit._engines.trees.layout import LEAF, Features, Trees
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
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import select
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers, Mask

_TILE_ROWS = 128
_TILE_VALUES = 2**21
_CYCLES_A_NODE = 6
_NODE, _SIDE, _EARLIER = range(3)


class Game(NamedTuple):
    left: Integers  # counted from the first root; 0 at a leaf
    player: Integers  # of each split
    proportion: Floats  # of its parent's weight that each node has
    value: Floats  # of each leaf, for one output
    matters: Mask  # whether a leaf below has a value
    roots: Integers  # of the trees that add to the output
    points: Floats  # Gauss-Legendre's, and their weights
    weights: Floats


class Trail(NamedTuple):
    """The path to the current node, indexed by depth. Depth 0 stands for no split at all."""

    steps: Integers  # (depth, [_NODE, the _SIDE to take next, the player's _EARLIER depth])
    z: Floats
    s: Floats  # (depth, row)
    products: Floats  # (depth, point, row)
    sums: Floats  # (depth, point, row): of value times product, over the leaves seen below
    latest: Integers  # each player's greatest depth


class Shapley:
    """`players` numbers each feature's player. Only those in `used` can get anything."""

    def __init__(self, trees: Trees, players: Integers) -> None:
        self._trees, self._paths = trees, paths_of(trees)
        is_split = trees.feature != LEAF
        self.used, compact = np.unique(players[self._paths.used], return_inverse=True)
        self._left = trees.left_children() * is_split
        self._player = np.append(compact, 0)[self._paths.slots[trees.feature]]
        self._proportion, self._reach = np.ones((2, len(is_split)))
        depths = np.zeros(len(is_split), np.int32)
        _go_down(self._left, np.array(trees.cover), self._proportion, self._reach, depths)
        self._depth = int(depths.max(initial=0))
        self._rule = _gauss_legendre(min(self._depth, len(self.used)))

    def contributions(self, features: Features, output: int) -> tuple[Floats, float]:
        """(row, used player), and the expected output, which with a row's adds up to its own."""
        game, n_rows = self._game(output), features.numbers.n_rows
        found = np.zeros((n_rows, len(self.used)))
        packed = tuple(self._paths), tuple(rows_of(features)), tuple(game)
        widest = max(len(self._paths.used), (self._depth + 1) * len(game.points))
        size = min(n_rows, _TILE_ROWS, max(_TILE_VALUES // widest, 16))
        if n_rows and len(self.used):
            chunks = row_chunks(n_rows, _CYCLES_A_NODE * int(game.matters.sum()), 0, size)

            def task(start: int) -> None:
                tile, shares = (
                    np.zeros((len(self._paths.used) + 1, size)),
                    np.empty((len(self.used), size)),
                )
                trail = self._new_trail(size)
                for first in range(start, min(start + chunks.step, n_rows), size):
                    count = min(size, n_rows - first)
                    _explain_tile(*packed, tuple(trail), first, count, tile, shares)
                    found[first : first + count] = shares[:, :count].T

            for_each(task, chunks)
        return found, float(self._trees.baseline[output] + (game.value * self._reach).sum())

    def _game(self, output: int) -> Game:
        trees = self._trees
        column = output - trees.outputs
        adds = (column >= 0) & (column < trees.value.shape[1])
        columns = np.repeat(column * adds, trees.sizes)
        is_counted = np.repeat(adds, trees.sizes) & (self._left == 0)
        value = np.where(is_counted, trees.value[np.arange(len(columns)), columns], 0.0)
        matters = value != 0
        _go_up(self._left, matters)
        return Game(
            self._left,
            self._player,
            self._proportion,
            value,
            matters,
            trees.roots[adds],
            *self._rule,
        )

    def _new_trail(self, n_rows: int) -> Trail:
        depths = self._depth + 1
        products, sums = np.ones((2, depths, len(self._rule[0]), n_rows))
        steps, latest = np.zeros((depths, 3), np.int64), np.zeros(len(self.used), np.int64)
        return Trail(steps, np.ones(depths), np.ones((depths, n_rows)), products, sums, latest)


@functools.cache
def _gauss_legendre(n_players: int) -> tuple[Floats, Floats]:
    """Half as many points as players are exact. With q of them, the error is at most about
    exp(-4 q^2 / players), so on very long paths fewer reach rounding level."""
    count = max(min((n_players + 1) // 2, math.ceil(3.2 * math.sqrt(n_players))), 1)
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


@kernel
def _go_down(
    left: Integers, cover: Floats, proportion: Floats, reach: Floats, depths: Integers
) -> None:
    for node in range(len(left)):
        for child in range(left[node], left[node] + 2 if left[node] else 0):
            total = cover[left[node]] + cover[left[node] + 1]
            proportion[child] = cover[child] / total if total > 0 else 0.5
            reach[child], depths[child] = reach[node] * proportion[child], depths[node] + 1


@kernel
def _go_up(left: Integers, matters: Mask) -> None:
    for node in range(len(left) - 1, -1, -1):
        if left[node]:
            matters[node] = matters[left[node]] | matters[left[node] + 1]


@inline
def _enter(paths: Paths, game: Game, trail: Trail, tile: Floats, depth: int, side: int) -> None:
    """Follow a branch of the node at `depth - 1`."""
    parent = trail.steps[depth - 1, _NODE]
    node, player = game.left[parent] + side, game.player[parent]
    earlier, proportion = trail.latest[player], game.proportion[node]
    trail.steps[depth, _NODE], trail.steps[depth, _SIDE] = node, 0
    trail.steps[depth, _EARLIER], trail.latest[player] = earlier, depth
    z_before = trail.z[earlier]
    z = trail.z[depth] = z_before * proportion
    x, s, s_before = tile[slot_of(paths, parent)], trail.s[depth], trail.s[earlier]
    for row in range(len(s)):
        s[row] = select(goes_right(paths, parent, x[row]) == side, s_before[row], 0.0)
    for k in range(len(game.points) if game.left[node] else 0):
        t = game.points[k]
        inverse = 1 / (z_before * (1 - t) + t)
        # The player's factor changes by one of three ratios, linear in s and in its earlier value.
        leaving, obeying = z * (1 - t) * inverse - proportion, t * inverse
        above, products, sums = (
            trail.products[depth - 1, k],
            trail.products[depth, k],
            trail.sums[depth, k],
        )
        for row in range(len(s)):
            products[row] = above[row] * (proportion + s_before[row] * leaving + s[row] * obeying)
            sums[row] = 0


@inline
def _leave(game: Game, trail: Trail, depth: int, shares: Floats) -> None:
    """Credit the branch's player, and take back what its earlier branch will give these leaves."""
    node, earlier = trail.steps[depth, _NODE], trail.steps[depth, _EARLIER]
    player, proportion = game.player[trail.steps[depth - 1, _NODE]], game.proportion[node]
    z, z_before, trail.latest[player] = trail.z[depth], trail.z[earlier], earlier
    s, s_before, share = trail.s[depth], trail.s[earlier], shares[player]
    for k in range(len(game.points)):
        t, weight = game.points[k], game.weights[k]
        inverse = 1 / (z_before * (1 - t) + t)
        # (s - z) / (z (1 - t) + s t) is -1 / (1 - t) where s is 0, whatever z is.
        now, before = weight / ((1 - t) * (z * (1 - t) + t)), weight * inverse / (1 - t)
        above = trail.sums[depth - 1, k]
        if game.left[node]:
            sums = trail.sums[depth, k]
            for row in range(len(s)):
                share[row] += sums[row] * (s[row] * now - s_before[row] * before)
                above[row] += sums[row]
        else:
            value, products = game.value[node], trail.products[depth - 1, k]
            leaving, obeying = value * (z * (1 - t) * inverse - proportion), value * t * inverse
            for row in range(len(s)):
                term = products[row] * (
                    value * proportion + s_before[row] * leaving + s[row] * obeying
                )
                share[row] += term * (s[row] * now - s_before[row] * before)
                above[row] += term


@helper
def _explain_tree(paths: Paths, game: Game, trail: Trail, tile: Floats, shares: Floats) -> None:
    depth = 0
    while True:
        node, side = trail.steps[depth, _NODE], trail.steps[depth, _SIDE]
        if game.left[node] and side < 2:
            trail.steps[depth, _SIDE] += 1
            if game.matters[game.left[node] + side]:
                depth += 1
                _enter(paths, game, trail, tile, depth, side)
        elif depth:
            _leave(game, trail, depth, shares)
            depth -= 1
        else:
            return


@kernel
def _explain_tile(
    packed: Any,
    source: Any,
    rules: Any,
    room: Any,
    first: int,
    count: int,
    tile: Floats,
    shares: Floats,
) -> None:
    paths, rows, game, trail = Paths(*packed), Rows(*source), Game(*rules), Trail(*room)
    shares[:] = 0
    fill_tile(paths, rows, first, count, tile)
    for root in game.roots:
        trail.steps[0, _NODE], trail.steps[0, _SIDE] = root, 0
        _explain_tree(paths, game, trail, tile, shares)
    clear_tile(paths, rows, first, count, tile)
