"""Sets of identical rows, and how many separate observations each set holds, for tuning.

A row that is held out beside its own copy is predicted perfectly, so tuning would find no noise.
But where a response takes few values, rows also coincide by chance, and then each one counts.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefit._base.splits import Split
from surefit._chunks.lazy import each
from surefit._design.design import Design
from surefit._engines.distances.points import Points, is_sparse
from surefit._engines.losses.single import Loss
from surefit._types import Array, Floats, Integers, Mask


class Copies(NamedTuple):
    rows: Integers  # the first of each set, in order
    sets: Integers  # of each row
    weight: Floats  # of each set
    observations: Floats  # in each set

    def left_out(self) -> Floats:
        """For each row, the weight of one of its set's observations."""
        return np.asarray(self.weight / self.observations)[self.sets]

    def kept_together(self, splits: Sequence[Split]) -> Sequence[Split]:
        """These folds, with each set that is one observation moved to its first row's."""
        every = np.arange(len(self.sets))
        leaders = np.where(self.observations[self.sets] == 1, self.rows[self.sets], every)
        if (leaders == every).all():
            return splits
        masks = (np.bincount(split.held_out, minlength=len(every))[leaders] > 0 for split in splits)
        moved = [Split(every[~own], every[own]) for own in masks if 0 < own.sum() < len(own)]
        return moved or splits


def copies_of(weight: Floats) -> Floats:
    """How many rows each stands for: its weight if all are whole numbers, and otherwise one."""
    return weight if (weight == np.round(weight)).all() else np.ones(len(weight))


def _labels(matrix: Floats) -> Integers:
    """Equal rows get equal labels, which count up from zero."""
    matrix = np.add(matrix, 0.0, order="C")  # -0.0 becomes 0.0
    _, first, labels = np.unique(matrix[:, 0], return_index=True, return_inverse=True)
    if (matrix == matrix[first[labels]]).all():  # the first column tells the rows apart
        return labels
    return np.unique(matrix.view(f"V{matrix.strides[0]}").ravel(), return_inverse=True)[1]


def _coincide_by_chance(columns: Iterable[Floats], places: Integers, responses: Integers) -> Mask:
    """For distinct rows: a coarse response, on a coarse grid or at a point that has others too."""
    if 2 * (responses.max() + 1) > len(places):
        return np.full(len(places), len(places) == 1)
    is_shared: Mask = np.bincount(places)[places] > 1
    if is_shared.mean() > 0.5 or all(len(np.unique(own)) ** 2 <= len(places) for own in columns):
        return np.ones(len(places), bool)
    return is_shared


def _are_distinct(values: Array) -> bool:
    ordered = np.sort(values)
    return len(values) > 1 and bool((ordered[1:] != ordered[:-1]).all())


def copies_by_keys(
    keys: Floats, y: Array, weight: Floats, columns: Iterable[Floats] | None = None
) -> Copies:
    """`keys` has equal rows for equal points. It may be a projection of their `columns`."""
    y, every = y.reshape(len(y), -1), np.arange(len(y))
    # Without copies or whole weights, it does not matter what could coincide by chance.
    if _are_distinct(y[:, 0]) or ((copies_of(weight) == 1).all() and _are_distinct(keys[:, 0])):
        return Copies(every, every, weight, np.ones(len(y)))
    responses, places = _labels(y), _labels(keys)
    _, first, labels = np.unique(
        places * len(y) + responses, return_index=True, return_inverse=True
    )
    rows, sets = np.unique(first[labels], return_inverse=True)
    columns = keys.T if columns is None else columns
    by_chance = _coincide_by_chance(columns, places[rows], responses[rows])
    by_chance |= len(rows) ** 2 <= len(y)  # a few cases, each seen often, are a replicated design
    observations = np.where(by_chance, np.bincount(sets, copies_of(weight)), 1.0)
    return Copies(rows, sets, np.bincount(sets, weight).astype(np.float64), observations)


def find_copies(points: Points, y: Array, weight: Floats) -> Copies:
    """The sets of rows that agree in their point and their response."""
    return copies_by_keys(
        points @ _mixing(points.shape[1]).T if is_sparse(points) else points, y, weight
    )


def _mixing(width: int) -> Floats:
    return np.random.default_rng(0).normal(size=(2, width))


def copies_in(design: Design, loss: Loss) -> Copies:
    """Of a normalised design. Rows in chunks give a lazy value, and are compared within each."""
    columns = None
    if loss.stream is None and design.sparse is None:  # levels are coarse anyway
        (dense,) = np.nonzero(design.cells < design.dense.width)
        columns = (design.given_columns(slice(j, j + 1)) for j in dense.tolist())

    keys = design.matvec(_mixing(design.n_columns))
    found: Copies = each(_by_mixed_keys, keys, loss.values, loss.row_weights, columns)
    return found


def _by_mixed_keys(keys: Floats, y: Floats, weight: Floats, columns: Any) -> Copies:
    return copies_by_keys(keys.T, y.T, weight, columns)
