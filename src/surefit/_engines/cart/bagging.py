"""Many trees, each on its own resample of the rows and on one thread."""

from typing import NamedTuple

import numpy as np

from surefit._engines.cart.grower import Grower, Task
from surefit._engines.cart.pruning import collapse_alphas, pruned
from surefit._engines.cart.sampling import bootstrap
from surefit._engines.cart.search import Limits
from surefit._engines.trees.layout import Features, Joiner, Trees
from surefit._engines.trees.predictor import Predictor
from surefit._runtime.progress import report
from surefit._runtime.threads import for_each
from surefit._types import Floats, Integers, Mask


class Bagging(NamedTuple):
    weight: Floats
    has_whole_weights: bool
    groups: Integers | None  # the units that are drawn, if they are not rows
    n_units: int
    n_draws: int  # 0 to use every row once
    ccp_alpha: float
    predicts_out_of_bag: bool
    class_factors: Floats | None  # which `weight` includes

    def weight_of_draw(self, seed: int) -> Floats:
        if not self.n_draws:
            return self.weight
        # Not the tree's own seed, whose stream picks the features.
        counts = bootstrap(seed + 2**63, self.n_units, self.n_draws)
        return self.weight * (counts if self.groups is None else counts[self.groups])


def undo_class_weights(tree: Trees, factors: Floats | None) -> None:
    """Give each node the class shares and the cover that its rows have without these factors.

    This must precede averaging: a pure leaf needs no correction, whatever the forest's mean is.
    """
    if factors is not None:
        plain = tree.value.clip(0) / factors
        shrinkage = plain.sum(axis=1) / tree.value.sum(axis=1)
        tree.value, tree.cover = plain / shrinkage[:, None], tree.cover * shrinkage


def bagged_trees(
    task: Task, limits: Limits, bagging: Bagging, seeds: list[int]
) -> tuple[Trees, Floats | None]:
    """Trees whose outputs add up to their mean; and each row's out-of-bag mean, if wanted."""
    idle: list[Grower] = []
    joiner = Joiner(len(seeds))
    n_rows = len(task.y) * bagging.predicts_out_of_bag
    sums, counts = np.zeros((n_rows, task.n_classes or 1)), np.zeros(n_rows)

    def grow(seed: int) -> tuple[Trees, Mask | None, Floats | None]:
        try:
            grower = idle.pop()
        except IndexError:
            grower = Grower(task, limits, bagging.has_whole_weights)
        weight = bagging.weight_of_draw(seed)
        tree = grower.grow(weight, seed, 1 / len(seeds))
        idle.append(grower)
        if bagging.ccp_alpha:
            tree = pruned(tree, collapse_alphas(tree), bagging.ccp_alpha)
        undo_class_weights(tree, bagging.class_factors)
        if not bagging.predicts_out_of_bag:
            return tree, None, None
        is_out = weight == 0
        return tree, is_out, Predictor(tree).totals(task.features) * is_out[:, None]

    def keep(result: tuple[Trees, Mask | None, Floats | None]) -> None:
        tree, is_out, outputs = result
        joiner.add(tree)
        if is_out is not None and outputs is not None:
            sums[:] += outputs
            counts[:] += is_out
        report("{} of {} trees", joiner.n_added, len(seeds))

    for_each(grow, seeds, keep)
    trees = joiner.joined()
    if not bagging.predicts_out_of_bag:
        return trees, None
    with np.errstate(invalid="ignore"):
        return trees, sums / (sums.sum(axis=1) if task.n_classes else counts / len(seeds))[:, None]


def mean_correlation(predictor: Predictor, features: Features) -> float:
    """Over pairs of trees, from the length of the sum of their standardised outputs; or NaN."""
    trees = predictor.trees
    total, n_varying = np.zeros((features.numbers.n_rows, len(trees.baseline))), 0
    for tree in range(len(trees) if len(total) else 0):
        outputs = np.zeros_like(total)
        predictor.add(features, range(tree, tree + 1), outputs)
        outputs -= outputs[0].copy()
        if outputs.any():
            outputs = (outputs - outputs.mean(axis=0)) / np.abs(outputs).max()
            total += outputs / np.sqrt(np.square(outputs).sum())
            n_varying += 1
    n_pairs = n_varying * (n_varying - 1)
    return (float(np.square(total).sum()) - n_varying) / n_pairs if n_pairs else np.nan
