"""Separation: directions in which the likelihood rises for ever.

When Newton's steps stop shrinking, the cells that they keep improving are set aside. That is
accepted only with a proof: a direction that improves each of those cells and leaves all others
alone. The rest is then fitted, which gives the limit of every coefficient that has one.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from surefit._engines.losses import Loss
from surefit._engines.newton import Solution, minimise
from surefit._engines.objective import Factored, Objective, Point
from surefit._linalg.cholesky import factorise
from surefit._runtime.blas import single_threaded_blas
from surefit._types import Floats, Mask

_NULL_PIVOT = 1e-10
_NEGLIGIBLE = 1e-9  # as a share of the largest margin
_MOST_PROOF_ATTEMPTS = 3


class Recession(NamedTuple):
    """Going along `direction` fits `cells` of `loss` ever better, and changes no other."""

    loss: Loss
    cells: Mask
    direction: Floats


class Limit:
    """Minimises an objective, or else finds where its infimum lies."""

    def __init__(self, objective: Objective, null_coef: Floats, null_deviance: float) -> None:
        self.objective = objective  # with the separated cells set aside
        self.recessions: list[Recession] = []
        # (direction, output, column): what the remaining cells leave undetermined.
        self.null_space: Floats | None = None
        self.iterations = 0
        self.scale = null_deviance
        self._null_coef = null_coef

    def minimise(self, point: Point, max_iter: int) -> Solution:
        diverges = self._set_aside if self.objective.ridge is None else None
        while True:
            solution = minimise(
                self.objective, point, self.scale, max_iter=max_iter, diverges=diverges
            )
            self.iterations += solution.iterations
            if solution.status != "diverging":
                return solution
            point = self.objective.evaluate(solution.coef, "expected")

    def _set_aside(self, step: Floats) -> bool:
        design, loss = self.objective.design, self.objective.loss
        margins = loss.margins(design.matvec(step))
        if margins is None:
            return False
        # Cells that are merely still converging move either way, and by about as much.
        cells = margins > max(-10 * np.nanmin(margins), _NEGLIGIBLE * np.nanmax(margins))
        for _ in range(_MOST_PROOF_ATTEMPTS):
            if not cells.any():
                break
            remaining = dataclasses.replace(self.objective, loss=loss.without(cells))
            free, null_space = self._null_space(remaining)
            direction = np.einsum("d,d...->...", step.ravel()[~free], null_space)
            margins = loss.margins(design.matvec(direction))
            assert margins is not None
            noise = _NEGLIGIBLE * np.nanmax(np.abs(margins))
            improved = margins > noise
            if np.array_equal(improved, cells) and np.nanmin(margins) >= -noise:
                self.recessions.append(Recession(loss, cells, direction))
                self.objective = dataclasses.replace(remaining, free=free)
                self.null_space = null_space
                return True
            cells = cells & improved
        return False

    def _null_space(self, remaining: Objective) -> tuple[Mask, Floats]:
        """The coefficients that stay free, and a null direction for each of the others."""
        curvature = remaining.evaluate(self._null_coef, "expected").curvature
        assert isinstance(curvature, Factored)
        root = factorise(curvature.matrix, _NULL_PIVOT)
        with single_threaded_blas:
            directions = -(curvature.matrix[~root.kept] @ root.root.T) @ root.root
        directions[:, ~root.kept] = np.eye(len(directions))
        largest = np.abs(directions).max(axis=1, keepdims=True)
        directions[np.abs(directions) < _NEGLIGIBLE * largest] = 0.0
        return root.kept, directions.reshape(-1, *self._null_coef.shape)

    def approach(self, coef: Floats) -> Floats:
        """Finite coefficients that predict as the limit does, to twelve digits."""
        design = self.objective.design
        for loss, cells, direction in reversed(self.recessions):
            now = loss.margins(design.matvec(coef, loss.offset))
            gains = loss.margins(design.matvec(direction))
            assert now is not None and gains is not None
            shortfall = (loss.limiting_margins() - now)[cells]
            coef = coef + max(np.max(shortfall / gains[cells]), 0.0) * direction
        return coef

    def separated_rows(self) -> Mask | None:
        if not self.recessions:
            return None
        return np.asarray(np.any([cells.any(axis=0) for _, cells, _ in self.recessions], axis=0))
