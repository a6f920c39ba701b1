"""Separation: directions in which the likelihood rises for ever.

When Newton's steps stop shrinking, the cells that they keep improving are set aside. That is
accepted only with a proof: a direction that improves each of those cells and leaves all others
alone. The rest is then fitted, which gives the limit of every coefficient that has one.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.optimize

from surefit._engines.losses import Loss
from surefit._engines.newton import Solution, minimise
from surefit._engines.objective import Factored, Objective, Point
from surefit._linalg.cholesky import factorise
from surefit._runtime.blas import single_threaded_blas
from surefit._types import Floats, Mask

_NULL_PIVOT = 1e-10
_NEGLIGIBLE = 1e-9  # as a share of the largest margin
_MOST_PROOF_ATTEMPTS = 3
_FINAL_GAP = 1e-12  # how close to its limit a separated cell's fitted mean is taken
_SUSPECT_GAP = 1e-4
_SUSPECT_ERROR = 1e3  # a standard error this large, on a normalised column, suggests no estimate
_MOST_PROGRAM_ENTRIES = 20_000_000


class Recession(NamedTuple):
    """Going along `direction` fits `cells` of `loss` ever better, and changes no other."""

    loss: Loss
    cells: Mask
    direction: Floats


class Limit:
    """Minimises an objective, or else finds where its infimum lies."""

    def __init__(
        self, objective: Objective, null_coef: Floats, null_deviance: float, iterations: int = 0
    ) -> None:
        self.objective = objective  # with the separated cells set aside
        self.recessions: list[Recession] = []
        # (direction, output, column): what the remaining cells leave undetermined.
        self.null_space: Floats | None = None
        self.iterations = iterations
        self.scale = null_deviance
        self._null_coef = null_coef

    def minimise(self, point: Point, max_iter: int) -> Solution:
        diverges = self._set_aside if self.objective.ridge is None else None
        while True:
            solution = minimise(
                self.objective, point, self.scale, max_iter=max_iter, diverges=diverges
            )
            self.iterations += solution.iterations
            if solution.status != "diverging" and not (diverges and self._has_overshot(solution)):
                return solution
            point = self.objective.evaluate(solution.coef, "expected")

    def _has_overshot(self, solution: Solution) -> bool:
        """Look for separated cells that one long step took too far out to show in later ones."""
        design, loss, curvature = (
            self.objective.design,
            self.objective.loss,
            solution.point.curvature,
        )
        if loss.is_quadratic:
            return False
        if solution.status == "converged" and isinstance(curvature, Factored):
            errors = np.abs(curvature.root.root).max(initial=0)
            if errors**2 * self.scale < _SUSPECT_ERROR**2 * design.n_rows:
                return False
        if not loss.can_separate:
            return False
        margins = loss.margins(design.matvec(solution.coef, loss.offset))
        cells = margins > loss.limiting_margins(_SUSPECT_GAP)
        _, null_space = self._null_space(
            dataclasses.replace(self.objective, loss=loss.without(cells))
        )
        if not 0 < len(null_space) * cells.sum() <= _MOST_PROGRAM_ENTRIES:
            return False
        # Among the directions that move only these cells, find one that worsens none.
        gains = np.column_stack([self._margins(direction)[cells] for direction in null_space])
        gains = np.unique(gains, axis=0)
        found = scipy.optimize.linprog(
            -gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1)
        )
        if found.status != 0 or found.fun > -1e-6:
            return False
        return self._set_aside(np.einsum("d,d...->...", found.x, null_space))

    def _margins(self, direction: Floats) -> Floats:
        return self.objective.loss.margins(self.objective.design.matvec(direction))

    def _set_aside(self, step: Floats) -> bool:
        loss = self.objective.loss
        if not loss.can_separate:
            return False
        margins = self._margins(step)
        # Cells that are merely still converging move either way, and by about as much.
        cells = margins > max(-10 * np.nanmin(margins), _NEGLIGIBLE * np.nanmax(margins))
        for _ in range(_MOST_PROOF_ATTEMPTS):
            if not cells.any():
                break
            remaining = dataclasses.replace(self.objective, loss=loss.without(cells))
            free, null_space = self._null_space(remaining)
            direction = np.einsum("d,d...->...", step.ravel()[~free], null_space)
            margins = self._margins(direction)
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
        largest = np.abs(directions).max(axis=1, keepdims=True, initial=0)
        directions[np.abs(directions) < _NEGLIGIBLE * largest] = 0.0
        return root.kept, directions.reshape(-1, *self._null_coef.shape)

    def approach(self, coef: Floats) -> Floats:
        """Finite coefficients that predict as the limit does, to twelve digits."""
        design = self.objective.design
        for loss, cells, direction in reversed(self.recessions):
            now = loss.margins(design.matvec(coef, loss.offset))
            gains = loss.margins(design.matvec(direction))
            shortfall = (loss.limiting_margins(_FINAL_GAP) - now)[cells]
            coef = coef + max(np.max(shortfall / gains[cells]), 0.0) * direction
        return coef

    def separated_rows(self) -> Mask | None:
        if not self.recessions:
            return None
        return np.asarray(np.any([cells.any(axis=0) for _, cells, _ in self.recessions], axis=0))
