"""The few rows that a pass under a log link keeps whole.

Far out in a column, a small change of a coefficient multiplies a row's mean many times over. No
quadratic can stand for that row, and a fit that trusted one would predict huge values there.
"""

from dataclasses import dataclass, replace

import numpy as np

from surefit._data.scan import HIGH, LOW
from surefit._design.design import Design
from surefit._engines.losses.single import FamilyLoss
from surefit._types import Floats, Integers
from surefit.families._family import Family

MOST_FAR_ROWS = 32
_FAR = 6.0  # standard deviations


@dataclass(eq=False)
class FarRows:
    family: Family
    columns: Floats  # (row, column), less the pass's centre
    roles: Floats  # (row, 3): the response, weight and offset

    @classmethod
    def of(cls, design: Design, loss: FamilyLoss, rows: Integers, centre: Floats) -> "FarRows":
        own = loss.take(rows, np.ones(len(rows)))
        offset = np.zeros(len(rows)) if own.offset is None else own.offset
        roles = np.column_stack([own.values, own.row_weights, offset])
        return cls(loss.family, design.take(rows).given_columns(slice(None)) - centre, roles)

    def joined(self, other: "FarRows") -> "FarRows":
        return FarRows(
            other.family, np.r_[self.columns, other.columns], np.r_[self.roles, other.roles]
        )

    def split(self, mean: Floats, deviation: Floats) -> tuple["FarRows", "FarRows"]:
        """Those to keep, and the rest."""
        distances = (abs(self.columns - mean) / deviation).max(axis=1)
        order = np.argsort(-distances, kind="stable")
        kept, rest = np.split(order, [min(MOST_FAR_ROWS, int((distances > _FAR).sum()))])
        return self._take(kept), self._take(rest)

    def _take(self, rows: Integers) -> "FarRows":
        return replace(self, columns=self.columns[rows], roles=self.roles[rows])

    def evaluate(self, coef: Floats) -> tuple[Floats, Floats, Floats]:
        """The loss's totals, minus its gradient, and its Hessian."""
        y, weight, offset = self.roles.T
        terms = self.family.terms(np, y, self.columns @ coef[0] + offset)
        curvature = weight * (terms.observed if self.family.is_convex else terms.expected)
        totals = np.array([weight @ terms.deviance, weight @ terms.pearson])
        hessian = self.columns.T * curvature @ self.columns
        return totals, (weight * terms.score)[None] @ self.columns, hessian


def farthest_rows(design: Design, mean: Floats, deviation: Floats) -> Integers:
    """By any dense column. The others have an infinite `deviation`."""
    extremes, found, distances = design.dense.scan().found[[LOW, HIGH]], [], []
    dense = np.flatnonzero(np.isfinite(deviation))
    reach = abs(extremes[:, design.cells[dense]] - mean[dense]).max(axis=0) / deviation[dense]
    for j in dense[reach > _FAR].tolist():
        own = abs(design.given_columns(slice(j, j + 1))[:, 0] - mean[j]) / deviation[j]
        found.append(np.flatnonzero(own > _FAR))
        distances.append(own[found[-1]])
    if not found:
        return np.empty(0, np.intp)
    rows = np.concatenate(found)[np.argsort(-np.concatenate(distances), kind="stable")]
    return rows[np.sort(np.unique(rows, return_index=True)[1])[:MOST_FAR_ROWS]]
