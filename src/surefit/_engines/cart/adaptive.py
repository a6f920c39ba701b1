"""AdaBoost's rounds, for any number of classes (Zhu, Zou, Rosset and Hastie's SAMME)."""

import dataclasses
import math

import numpy as np

from surefit._engines.cart.grower import Grower, Task
from surefit._engines.cart.search import Limits
from surefit._engines.trees.layout import Joiner, Trees
from surefit._runtime.progress import report
from surefit._types import Floats

_LEAST_ERROR = 1e-12  # stands in for none, whose vote would be infinite
_ROUNDING = 1e-10


def vote(error: float, n_classes: int) -> float:
    return 0.5 * math.log((n_classes - 1) * (1 - error) / error)


def voting_trees(
    task: Task, limits: Limits, weight: Floats, learning_rate: float, seeds: list[int]
) -> tuple[Trees, list[float], list[float]]:
    """Trees that add their vote to their leaf's class; those votes; and the weighted errors.

    With two classes there is one output: the second's votes less the first's.
    """
    grower = Grower(task, limits, False, keeps_orders=True)
    n_classes, total = task.n_classes, weight.sum()
    ballots = np.array([[-1.0], [1.0]]) if n_classes == 2 else np.eye(n_classes)
    joiner = Joiner(len(seeds))
    votes: list[float] = []
    errors: list[float] = []
    for seed in seeds:
        tree = grower.grow(weight, [seed])
        choices = (tree.value >= tree.value.max(axis=1, keepdims=True) - _ROUNDING).argmax(axis=1)
        is_wrong = choices[grower.leaves()] != task.y
        error = float((weight * is_wrong).sum() / total)
        is_chance = error >= 1 - 1 / n_classes - _ROUNDING
        if is_chance and votes:
            break
        size = 0.0 if is_chance else learning_rate * vote(max(error, _LEAST_ERROR), n_classes)
        size += sum(votes) * (not is_wrong.any())  # a faultless tree outvotes all the others
        value, baseline = size * ballots[choices], np.zeros(ballots.shape[1])
        joiner.add(
            dataclasses.replace(tree, value=value, gain=_weighed(tree, size), baseline=baseline)
        )
        votes.append(size)
        errors.append(error)
        report("{} of {} trees", len(votes), len(seeds))
        if is_chance or error == 0:
            break
        weight = weight * np.where(is_wrong, 1.0, math.exp(-2 * size))
        weight = np.maximum(weight * (total / weight.sum()), 1e-100)
    return joiner.joined(), votes, errors


def _weighed(tree: Trees, size: float) -> Floats:
    """Gains that add up to the tree's vote, for each unit of weight."""
    total = tree.gain.sum()
    return tree.gain * (size * tree.cover[0] / total) if total else tree.gain
