"""What trees would predict had they stopped growing sooner."""

import numpy as np

from surefit._engines.trees.layout import LEAF, Trees
from surefit._runtime.compiling import kernel
from surefit._types import Floats, Integers


def truncated_totals(trees: Trees, leaves: Integers, keys: Floats, cuts: Floats) -> Floats:
    """(cut, row, output), with only the splits whose key exceeds the cut.

    A split's value is the mean of its leaves'. Keys must not rise from parent to child, and `cuts`
    must rise.
    """
    (splits,) = np.nonzero(trees.feature != LEAF)
    parents, left = np.full(len(keys), -1, np.int64), trees.left_children()[splits]
    parents[left] = parents[left + 1] = splits
    totals = np.tile(trees.baseline, (len(cuts), len(leaves), 1))
    values = trees.value[trees.rows_of_values()] * (trees.feature == LEAF)[:, None]
    _average_upwards(parents, trees.cover.copy(), values)
    _climb((leaves + trees.roots).T.copy(), parents, keys.copy(), values, cuts, totals)
    return totals


@kernel
def _average_upwards(parents: Integers, cover: Floats, values: Floats) -> None:
    for node in range(len(parents) - 1, -1, -1):
        parent = parents[node]
        for output in range(values.shape[1] if parent >= 0 else 0):
            values[parent, output] += values[node, output] * (cover[node] / cover[parent])


@kernel
def _climb(
    leaves: Integers, parents: Integers, keys: Floats, values: Floats, cuts: Floats, totals: Floats
) -> None:
    for tree in range(leaves.shape[0]):
        for row in range(leaves.shape[1]):
            node = leaves[tree, row]
            for k in range(len(cuts)):
                while parents[node] >= 0 and keys[parents[node]] <= cuts[k]:
                    node = parents[node]
                for output in range(values.shape[1]):
                    totals[k, row, output] += values[node, output]
