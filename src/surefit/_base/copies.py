"""Sets of identical rows, and how many separate observations each set holds, for tuning.

A row that is held out beside its own copy is predicted perfectly, so tuning would find no noise.
But where a response takes few values, rows also coincide by chance, and then each one counts.
"""

from typing import NamedTuple

import numpy as np

from surefit._engines.distances.points import Points, is_sparse
from surefit._types import Array, Floats, Integers, Mask


class Copies(NamedTuple):
    rows: Integers  # the first of each set, in order
    sets: Integers  # of each row
    weight: Floats  # of each set
    observations: Floats  # in each set


def copies_of(weight: Floats) -> Floats:
    """How many rows each stands for: its weight if all are whole numbers, and otherwise one."""
    return weight if (weight == np.round(weight)).all() else np.ones(len(weight))


def _labels(matrix: Floats) -> Integers:
    """Equal rows get equal labels, which count up from zero."""
    matrix = np.add(matrix, 0.0, order="C")  # -0.0 becomes 0.0
    rows = matrix.view(f"V{matrix.strides[0]}") if matrix.shape[1] > 1 else matrix
    return np.unique(rows.ravel(), return_inverse=True)[1]


def _coincide_by_chance(keys: Floats, places: Integers, responses: Integers) -> Mask:
    """For distinct rows: a coarse response, on a coarse grid or at a point that has others too."""
    if 2 * (responses.max() + 1) > len(places):
        return np.full(len(places), len(places) == 1)
    is_shared: Mask = np.bincount(places)[places] > 1
    if is_shared.mean() > 0.5 or all(
        len(np.unique(column)) ** 2 <= len(places) for column in keys.T
    ):
        return np.ones(len(places), bool)
    return is_shared


def find_copies(points: Points, y: Array, weight: Floats) -> Copies:
    """The sets of rows that agree in their point and their response."""
    responses, every = _labels(y.reshape(len(y), -1)), np.arange(len(y))
    if responses.max() + 1 == len(y) > 1:
        return Copies(every, every, weight, np.ones(len(y)))
    keys = points
    if is_sparse(points):
        keys = points @ np.random.default_rng(0).normal(size=(points.shape[1], 2))
    places = _labels(keys)
    _, first, labels = np.unique(
        places * len(y) + responses, return_index=True, return_inverse=True
    )
    rows, sets = np.unique(first[labels], return_inverse=True)
    by_chance = _coincide_by_chance(keys, places[rows], responses[rows])
    observations = np.where(by_chance, np.bincount(sets, copies_of(weight)), 1.0)
    return Copies(rows, sets, np.bincount(sets, weight).astype(np.float64), observations)
