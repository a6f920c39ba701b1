"""One support vector machine for each pair of classes. Scores are positive for a pair's first."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse

from surefit._base.copies import Copies
from surefit._base.splits import Split
from surefit._engines.kernels.decomposition import Dual, Limits, solve_dual
from surefit._engines.kernels.features import Features
from surefit._engines.kernels.hinge import Hinge
from surefit._engines.kernels.hinge_newton import solve_by_newton
from surefit._engines.kernels.platt import fit_sigmoid
from surefit._kernel_models.base import Setting
from surefit._types import Floats, Integers
from surefit.errors import DataError
from surefit.kernels import Kernel


class Pair(NamedTuple):
    rows: Integers
    signs: Floats
    costs: Floats

    def share(self, shares: Floats) -> "Pair":
        """With each row's cost times its share, of which `shares` has one for every row of all."""
        kept = (own := shares[self.rows]) > 0
        return Pair(self.rows[kept], self.signs[kept], (self.costs * own)[kept])


class Fold(NamedTuple):
    """The share of each row's weight that trains, and the share that is held out."""

    training: Floats
    held_out: Floats

    @classmethod
    def of(cls, split: Split, n_rows: int) -> "Fold":
        return cls(*(np.bincount(rows, minlength=n_rows).clip(max=1.0) for rows in split))


def folds_of_copies(splits: list[Split], copies: Copies) -> list[Fold]:
    """`splits` part the sets of copies. A set's further observations go to the next folds in turn.

    So no row is scored by its own copy, and a whole weight gives the folds of repeated rows.
    """
    first, count = np.empty(len(copies.rows)), len(splits)
    for k, split in enumerate(splits):
        first[split.held_out] = k
    held = (np.ceil((copies.observations - (k - first) % count) / count) for k in range(count))
    shares = ((own / copies.observations)[copies.sets] for own in held)
    return [Fold(1 - own, own) for own in shares]


class Machine(Protocol):
    def solve(self, pair: Pair) -> Dual: ...

    def scores(self, pair: Pair, solution: Dual, rows: Integers) -> Floats: ...


@dataclass
class Exact:
    setting: Setting
    limits: Limits

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.setting.kernel, Kernel)

    def solve(self, pair: Pair) -> Dual:
        is_all = len(pair.rows) == len(self.setting.weight)
        own = self.setting if is_all else self.setting.take(pair.rows)
        return solve_dual(own.similarity, own.points, own.positions, *pair[1:], self.limits)

    def scores(self, pair: Pair, solution: Dual, rows: Integers) -> Floats:
        support = self.setting.take(pair.rows[solution.coef != 0])
        columns = support.similarity.at(support.points, support.positions)
        coef = solution.coef[None, solution.coef != 0]
        return columns.product(self.setting.points[rows], coef)[:, 0] + solution.intercept


@dataclass
class Approximate:
    """Its solutions' coefficients are of the features, and their violation is the duality gap."""

    features: Features
    limits: Limits

    def solve(self, pair: Pair) -> Dual:
        is_all = len(pair.rows) == self.features.n_rows
        features = self.features if is_all else self.features.take(pair.rows)
        problem = Hinge(pair.signs, pair.costs, False, True)
        steps = min(self.limits.most_steps, 1000)
        plane = solve_by_newton(features, problem, self.limits.tol, steps)
        size = float(plane.coef @ plane.coef)
        return Dual(plane.coef, plane.intercept, plane.objective, size, plane.gap, plane.steps)

    def scores(self, pair: Pair, solution: Dual, rows: Integers) -> Floats:
        return self.features.take(rows).matvec(solution.coef) + solution.intercept


def held_out_sigmoid(
    machine: Machine, pair: Pair, folds: list[Fold], weight: Floats, labels: str
) -> tuple[float, float]:
    """Platt's slope and intercept, from scores of rows that the scoring machine did not see."""
    held = []
    for fold in folds:
        kept, own = map(pair.share, fold)
        if len(own.rows) and len(kept.rows) and np.ptp(kept.signs):
            scores = machine.scores(kept, machine.solve(kept), own.rows)
            held.append((scores, own.signs, (weight * fold.held_out)[own.rows]))
    if not held:
        raise DataError(
            f"No fold can give probabilities for the classes {labels}: each lacks one of them in "
            "training. Merge rare classes, or change cv."
        )
    return fit_sigmoid(*map(np.concatenate, zip(*held, strict=True)))


def votes(scores: Floats, n_classes: int) -> Floats:
    """Each class's wins, and less than a third more or fewer for its total score."""
    first, second = np.triu_indices(n_classes, 1)
    pairs = np.arange(len(first))
    entries = np.repeat([1.0, -1.0], len(first)), (np.r_[first, second], np.r_[pairs, pairs])
    sides, scores = scipy.sparse.csr_array(entries), np.ascontiguousarray(scores.T)
    wins, totals = (sides @ (scores >= 0)).T + np.arange(n_classes), (sides @ scores).T
    return np.asarray(wins + totals / (3 * (np.abs(totals) + 1)))
