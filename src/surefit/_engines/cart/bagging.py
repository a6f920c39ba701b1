"""Many trees, each on its own resample of the rows and on one thread."""

from typing import NamedTuple

import numpy as np

from surefit._engines.cart.grower import Bootstrap, Grower, Task
from surefit._engines.cart.pruning import collapse_alphas, pruned
from surefit._engines.cart.search import Limits
from surefit._engines.trees.layout import LEAF, Features, Joiner, Trees
from surefit._engines.trees.predictor import Predictor
from surefit._runtime.compiling import kernel
from surefit._runtime.progress import report
from surefit._runtime.threads import for_each, thread_count
from surefit._types import Floats, Integers, Mask

_BATCH_CELLS = 2**17  # a tree with fewer rows times tries is over too soon for a call of its own


class Bagging(NamedTuple):
    weight: Floats
    has_whole_weights: bool
    bootstrap: Bootstrap
    ccp_alpha: float
    predicts_out_of_bag: bool
    class_factors: Floats | None  # which `weight` includes


def undo_class_weights(tree: Trees, factors: Floats | None) -> None:
    """Give each node the class shares and the cover that its rows have without these factors.

    This must precede averaging: a pure leaf needs no correction, whatever the forest's mean is.
    """
    if factors is not None:
        plain = tree.value.clip(0) / factors
        shrinkage = plain.sum(axis=1) / tree.value.sum(axis=1)
        tree.value, tree.cover = plain / shrinkage[:, None], tree.cover * shrinkage


def _share_pure_values(trees: Trees) -> None:
    """Most leaves hold one class. Those point to its row, and only the others keep their own."""
    trees.value_rows = np.empty(len(trees.feature), np.int32)
    trees.value = trees.value[: _keep_mixed(trees.feature, trees.value, trees.value_rows)]


@kernel
def _keep_mixed(feature: Integers, value: Floats, rows: Integers) -> int:
    count, n_classes = 0, value.shape[1]
    for node in range(len(feature)):
        n_held = label = 0
        for k in range(n_classes if feature[node] == LEAF else 0):
            n_held += value[node, k] != 0
            label += k * (value[node, k] != 0)
        rows[node] = label if n_held < 2 else n_classes + count
        if n_held > 1:
            for k in range(n_classes):
                value[count, k] = value[node, k]
            count += 1
    return count


def _batches(seeds: list[int], cells: int) -> list[list[int]]:
    """Each thread gets as many. They change no tree."""
    count = -(-len(seeds) // max(_BATCH_CELLS // cells, 1))
    count = min(count + -count % thread_count(), len(seeds))
    return [seeds[k * len(seeds) // count : (k + 1) * len(seeds) // count] for k in range(count)]


def bagged_trees(
    task: Task, limits: Limits, bagging: Bagging, seeds: list[int]
) -> tuple[Trees, Floats | None]:
    """Trees whose outputs add up to their mean; and each row's out-of-bag mean, if wanted."""
    idle: list[Grower] = []
    is_one_by_one = bagging.ccp_alpha or bagging.predicts_out_of_bag
    batches = _batches(seeds, _BATCH_CELLS if is_one_by_one else len(task.y) * limits.tries)
    most_trees, share = max(map(len, batches)), 1 / len(seeds)
    joiner = Joiner(len(batches), share * np.eye(task.n_classes) if task.n_classes else None)
    n_rows = len(task.y) * bagging.predicts_out_of_bag
    sums, counts = np.zeros((n_rows, task.n_classes or 1)), np.zeros(n_rows)

    def grow(batch: list[int]) -> tuple[Trees, Mask | None, Floats | None]:
        try:
            grower = idle.pop()
        except IndexError:
            grower = Grower(task, limits, bagging.has_whole_weights, bagging.bootstrap, most_trees)
        tree, outputs = grower.grow(bagging.weight, batch, share), None
        is_out = grower.is_out_of_bag() if bagging.predicts_out_of_bag else None
        if bagging.ccp_alpha:
            tree = pruned(tree, collapse_alphas(tree), bagging.ccp_alpha)
        undo_class_weights(tree, bagging.class_factors)
        if is_out is not None:
            outputs = Predictor(tree).totals(task.features) * is_out[:, None]
        if task.n_classes:
            _share_pure_values(tree)
        tree.value = tree.value.copy()
        idle.append(grower)
        return tree, is_out, outputs

    def keep(result: tuple[Trees, Mask | None, Floats | None]) -> None:
        tree, is_out, outputs = result
        joiner.add(tree)
        if is_out is not None and outputs is not None:
            sums[:] += outputs
            counts[:] += is_out
        report("{} of {} trees", joiner.n_trees, len(seeds))

    for_each(grow, batches, keep)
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
