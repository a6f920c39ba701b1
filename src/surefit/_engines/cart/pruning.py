"""Cost-complexity pruning of one tree whose every node has a value."""

from collections.abc import Sequence

import numpy as np

from surefit._engines.cart.grower import Grower, Task
from surefit._engines.cart.heap import pop, push
from surefit._engines.cart.search import Limits
from surefit._engines.trees.layout import LEAF, NUMERIC, Trees
from surefit._engines.trees.predictor import Predictor
from surefit._runtime.compiling import kernel
from surefit._runtime.threads import ordered_sum
from surefit._types import Array, Floats, Integers

_SAME_ALPHA = 1e-10


def parents_of(tree: Trees) -> Integers:
    """The root's is itself."""
    (splits,) = np.nonzero(tree.feature != LEAF)
    parents = np.zeros(len(tree.left), np.int64)
    parents[tree.left[splits]] = parents[tree.left[splits] + 1] = splits
    return parents


def depths_of(tree: Trees) -> Integers:
    """Each pass doubles how far up `above` points."""
    above = parents_of(tree)
    depths = np.minimum(np.arange(len(above)), 1)
    while above.any():
        depths, above = depths + depths[above], above[above]
    return np.asarray(depths)


def collapse_alphas(tree: Trees) -> Floats:
    """The least price of a leaf at which each split is given up; minus infinity at leaves."""
    size = len(tree.left)
    alphas, sizes = np.full(size, -np.inf), (tree.feature != LEAF).astype(np.float64)
    gains = tree.gain / tree.cover[0]
    _pool_gains(parents_of(tree), gains, sizes, np.arange(size), np.empty((2 * size, 2)), alphas)
    return alphas


@kernel
def _pool_gains(
    parents: Integers, gains: Floats, sizes: Floats, heads: Integers, heap: Floats, alphas: Floats
) -> None:
    """Splits that are given up together form a block, whose price is their mean gain.

    The block of greatest mean is settled if its parent is. Otherwise it joins its parent's, which
    must stay as long as it does. This gives weakest-link pruning's prices in n log n steps.
    """
    n_waiting = 0
    for node in range(len(parents)):
        if sizes[node]:
            push(heap, n_waiting, gains[node], node)
            n_waiting += 1
    while n_waiting:
        node = pop(heap, n_waiting)
        n_waiting -= 1
        if heads[node] != node or alphas[node] >= 0:
            continue
        above = parents[node]
        while heads[above] != above:
            heads[above] = heads[heads[above]]
            above = heads[above]
        if node == 0 or alphas[above] >= 0:
            alphas[node] = min(gains[node] / sizes[node], alphas[above] if node else np.inf)
            continue
        heads[node] = above
        gains[above] += gains[node]
        sizes[above] += sizes[node]
        push(heap, n_waiting, gains[above] / sizes[above], above)
        n_waiting += 1
    for node in range(len(parents)):
        alphas[node] = alphas[heads[node]]


def path_alphas(alphas: Floats) -> Floats:
    """Zero, then each price at which the tree shrinks. Ones that differ by rounding are merged."""
    steps = np.unique(alphas[alphas > 0])
    is_last = np.append(np.diff(steps) > _SAME_ALPHA * steps[1:], True)
    return np.append(0.0, steps[is_last[: len(steps)]])


def kept_totals(alphas: Floats, amounts: Floats, prices: Floats) -> Floats:
    """For each price, the sum of `amounts` over the splits that it keeps. Zero keeps them all."""
    order = np.argsort(-alphas)
    n_kept = np.searchsorted(-alphas[order], -np.where(prices > 0, prices, -1.0))
    totals: Floats = np.append(0.0, np.cumsum(amounts[order]))[n_kept]
    return totals


def pruned(tree: Trees, alphas: Floats, price: float) -> Trees:
    is_split = alphas > price * (1 + _SAME_ALPHA)
    is_kept = is_split[parents_of(tree)]
    is_kept[0] = True
    new_index = np.cumsum(is_kept, dtype=np.int32) - 1

    def at_splits(values: Array, blank: float) -> Array:
        return np.where(is_split, values, blank)[is_kept]

    return Trees(
        new_index[-1:] + 1, tree.outputs, at_splits(tree.feature, LEAF),
        at_splits(new_index[tree.left], 0), at_splits(tree.threshold, 0.0),
        (tree.null_left & is_split)[is_kept], at_splits(tree.level_start, NUMERIC),
        tree.value[is_kept], tree.cover[is_kept], at_splits(tree.gain, 0.0), tree.level_bits,
        tree.n_levels, tree.baseline,
    )  # fmt: skip


def cross_validated_alpha(
    tree: Trees,
    task: Task,
    limits: Limits,
    weight: Floats,
    folds: Sequence[tuple[Integers, Integers]],
    seed: int,
) -> float:
    """The price, on the path of `tree`, at which the folds' trees have the least held-out error."""
    prices = path_alphas(collapse_alphas(tree))
    # A subtree is best over a range of prices, whose geometric middle stands for it.
    middles = np.append(np.sqrt(prices[:-1]) * np.sqrt(prices[1:]), np.inf)

    def savings(fold: tuple[Integers, Integers]) -> Floats:
        train, test = (np.bincount(rows, minlength=len(weight)) * weight for rows in fold)
        share = float(train.sum() / weight.sum())
        own = limits._replace(leaf_weight=limits.leaf_weight * share, gain=limits.gain * share)
        part = Grower(task, own, bool((train == np.rint(train)).all())).grow(train, [seed])
        leaves = Predictor(part).leaves(task.features)[:, 0]
        return kept_totals(
            collapse_alphas(part), _held_out_savings(part, leaves, test, task), middles
        )

    saved = ordered_sum(savings, folds)
    return float(prices[np.flatnonzero(saved >= saved.max() * (1 - _SAME_ALPHA))[-1]])


def _held_out_savings(tree: Trees, leaves: Integers, weight: Floats, task: Task) -> Floats:
    """How much of other rows' squared error each split removes.

    The error of classes is that of their probabilities: the Brier score.
    """
    value = tree.value / task.unit
    size, root = len(value), value[0]
    sums = np.zeros((size, 1 + len(root)))  # weights, then weighted differences from the root
    sums[:, 0] = np.bincount(leaves, weight, size)
    if task.n_classes:
        np.add.at(sums, (leaves, 1 + task.y.astype(np.intp)), weight)
        sums[:, 1:] -= sums[:, :1] * root
    else:
        sums[:, 1] = np.bincount(leaves, weight * (task.scaled_y - root), size)
    _add_upwards(parents_of(tree), sums)
    step = value - root
    saved = (step * (2 * sums[:, 1:] - sums[:, :1] * step)).sum(axis=1)
    return np.asarray(saved[tree.left] + saved[np.minimum(tree.left + 1, size - 1)] - saved)


@kernel
def _add_upwards(parents: Integers, sums: Floats) -> None:
    for node in range(len(parents) - 1, 0, -1):
        for column in range(sums.shape[1]):
            sums[parents[node], column] += sums[node, column]
