"""Separation: directions in which the likelihood rises for ever.

When Newton's steps stop shrinking, the cells that they keep improving are set aside. That is
accepted only with a proof: a direction that improves each of those cells and leaves all others
alone. The rest is then fitted, which gives the limit of every coefficient that has one.
"""

import dataclasses
from typing import NamedTuple, cast

import numpy as np
import scipy.sparse

from surefit._chunks.lazy import each, gathered
from surefit._engines.glm.newton import Solution, minimise, settle_errors, tolerance_for
from surefit._engines.glm.objective import Factored, Objective, Point
from surefit._engines.losses.single import Loss
from surefit._linalg.bordered import Bordered, Symmetric
from surefit._linalg.cholesky import InverseRoot, factorise
from surefit._types import Floats, Mask

_NULL_PIVOT = 1e-10
_NEGLIGIBLE = 1e-9  # as a share of the largest margin
_MOST_PROOF_ATTEMPTS = 3
_FINAL_GAP = 1e-12  # how close to its limit a separated cell's fitted mean is taken
_SUSPECT_GAP = 1e-4
_SUSPECT_ERROR = 1e3  # a standard error this large, on a normalised column, suggests no estimate
_STEPS_BETWEEN_SEARCHES = 6
_MOST_PROGRAM_ROWS = 20_000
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
        self.scale, self.tolerance = null_deviance, tolerance_for(objective)
        self._null_coef, self._slow_steps = null_coef, 0

    def minimise(self, point: Point, max_iter: int) -> Solution:
        may_separate = self.objective.ridge is None and not self.objective.loss.is_quadratic
        while True:
            self._slow_steps = 0
            diverges = self._diverges if may_separate else None
            solution = minimise(
                self.objective,
                point,
                self.scale,
                max_iter=max_iter,
                tolerance=self.tolerance,
                diverges=diverges,
            )
            self.iterations += solution.iterations
            if solution.status != "diverging" and not (
                may_separate and self._is_suspect(solution) and self._search(solution.coef)
            ):
                if may_separate and solution.status == "stalled":
                    self._accept_if_flat(solution)
                elif may_separate and solution.status == "converged" and self.null_space is None:
                    settle_errors(self.objective, point, solution, self.tolerance)
                return solution
            point = self.objective.evaluate(solution.coef, "expected")

    def _diverges(self, coef: Floats, step: Floats) -> bool:
        if not self.objective.loss.can_separate:
            return False
        self._slow_steps += 1
        return self._set_aside(step) or (
            self._slow_steps % _STEPS_BETWEEN_SEARCHES == 0 and self._search(coef)
        )

    def _accept_if_flat(self, solution: Solution) -> None:
        """Cells can be fitted so well that no digit is left to place their finite optimum.

        The directions that only they determine are then as good as separated.
        """
        point = solution.point
        if not (self.objective.loss.can_separate and isinstance(point.curvature, Factored)):
            return
        directions, _ = _null_directions(point.curvature.matrix, point.curvature.root, point.coef)
        slopes = np.einsum("dj,j->d", directions, point.descent.ravel())
        if (
            len(directions)
            and max(solution.decrement, np.abs(slopes).max() / self.scale) < _NULL_PIVOT
        ):
            self.null_space, solution.status = (
                directions.reshape(-1, *point.coef.shape),
                "converged",
            )

    def _is_suspect(self, solution: Solution) -> bool:
        """One long step can take separated cells too far out to show in later ones."""
        curvature = solution.point.curvature
        if solution.status == "converged" and isinstance(curvature, Factored):
            variance = curvature.root.largest_variance() * self.scale
            if variance < _SUSPECT_ERROR**2 * self.objective.design.n_rows:
                return False
        return self.objective.loss.can_separate

    def _search(self, coef: Floats) -> bool:
        """Look for a recession among the directions that move only very well fitted cells."""
        design, loss = self.objective.design, self.objective.loss
        cells = loss.margins(design.matvec(coef, loss.offset)) > loss.limiting_margins(_SUSPECT_GAP)
        remaining = dataclasses.replace(self.objective, loss=loss.without(cells))
        _, null_space, _ = self._null_space(remaining, coef)
        if not 0 < len(null_space) * cells.sum() <= _MOST_PROGRAM_ENTRIES:
            return False
        margins = (self._margins(direction)[cells] for direction in null_space)
        mixture = _improve_most(gathered(each(np.column_stack, tuple(margins)), axis=0))
        return mixture is not None and self._set_aside(
            np.einsum("d,d...->...", mixture, null_space)
        )

    def _margins(self, direction: Floats) -> Floats:
        return self.objective.loss.margins(self.objective.design.matvec(direction))

    def _set_aside(self, step: Floats) -> bool:
        loss, margins = self.objective.loss, self._margins(step)
        # Cells that are merely still converging move either way, and by about as much.
        cells = margins > max(-10 * np.nanmin(margins), _NEGLIGIBLE * np.nanmax(margins))
        for _ in range(_MOST_PROOF_ATTEMPTS):
            if not cells.any():
                break
            remaining = dataclasses.replace(self.objective, loss=loss.without(cells))
            free, null_space, mixture = self._null_space(remaining, step)
            direction = np.einsum("d,d...->...", mixture, null_space)
            margins = self._margins(direction)
            noise = _NEGLIGIBLE * np.nanmax(np.abs(margins))
            improved = margins > noise
            if not (improved != cells).any() and np.nanmin(margins) >= -noise:
                self.recessions.append(Recession(loss, cells, direction))
                self.objective = dataclasses.replace(remaining, free=free)
                self.null_space = null_space
                return True
            cells = cells & improved
        return False

    def _null_space(self, remaining: Objective, guide: Floats) -> tuple[Mask, Floats, Floats]:
        """The coefficients that stay free, null directions, and `guide`'s amount of each."""
        curvature = remaining.evaluate(self._null_coef, "expected").curvature
        assert isinstance(curvature, Factored)
        root = factorise(curvature.matrix, _NULL_PIVOT)
        directions, mixture = _null_directions(curvature.matrix, root, guide)
        return root.kept, directions.reshape(-1, *guide.shape), mixture

    def approach(self, solution: Solution) -> Floats:
        """Finite coefficients that predict as the limit does, to twelve digits."""
        design, coef, curvature = self.objective.design, solution.coef, solution.point.curvature
        for loss, cells, direction in reversed(self.recessions):
            now = loss.margins(design.matvec(coef, loss.offset))
            gains = loss.margins(design.matvec(direction))
            shortfall = (loss.limiting_margins(_FINAL_GAP) - now)[cells]
            coef = coef + max(np.max(shortfall / gains[cells]), 0.0) * direction
        if self.recessions and solution.point.information == "expected" and curvature is not None:
            # Far along a direction, its rounding moves the other cells a little. Put them back.
            repaired = coef + curvature.solve(self.objective.evaluate(coef).descent, 0.0)
            if self._whole_loss(repaired) < self._whole_loss(coef) * (1 + 1e-12):
                coef = repaired
        return coef

    def _whole_loss(self, coef: Floats) -> float:
        return (
            dataclasses.replace(self.objective, loss=self.recessions[0].loss).evaluate(coef).value
        )

    def separated_rows(self) -> Mask | None:
        if not self.recessions:
            return None
        cells = np.vstack([cells for _, cells, _ in self.recessions])
        return cast(Mask, each(np.any, cells, 0))


def _null_directions(matrix: Symmetric, root: InverseRoot, guide: Floats) -> tuple[Floats, Floats]:
    """One for each column that was passed over, and the mixture that follows `guide` in those.

    Absorbed levels with no rows left can be thousands, so they share one, the way `guide` goes.
    """
    passed, guide = ~root.kept, guide.ravel()
    emptied = passed & (matrix.levels if isinstance(matrix, Bordered) else False)
    passed &= ~emptied
    directions = -root.solve_many(matrix[passed])
    directions[:, passed] = np.eye(len(directions))
    largest = np.abs(directions).max(axis=1, keepdims=True, initial=0)
    directions[np.abs(directions) < _NEGLIGIBLE * largest] = 0.0
    if not emptied.any():
        return directions, guide[passed]
    size = np.abs(guide[emptied]).max() or 1.0
    together = np.copysign(np.maximum(np.abs(guide) / size, 1e-3), guide) * emptied
    return np.vstack([directions, together]), np.append(guide[passed], size)


def _improve_most(gains: Floats) -> Floats | None:
    """A mixture of the columns that is positive in as many rows as can be, and negative in none."""
    gains = np.where(np.abs(gains) > _NEGLIGIBLE, gains, 0.0)
    rows = scipy.sparse.csr_array(np.unique(gains[gains.any(axis=1)], axis=0))
    n_rows, width = rows.shape
    if not 0 < n_rows <= _MOST_PROGRAM_ROWS:
        return None
    # Each row earns its gain, up to 1. Directions can be scaled, so all that can gain will earn 1.
    found = scipy.optimize.linprog(
        np.r_[np.zeros(width), -np.ones(n_rows)],
        scipy.sparse.hstack([-rows, scipy.sparse.eye_array(n_rows)]),
        np.zeros(n_rows),
        bounds=[(None, None)] * width + [(0, 1)] * n_rows,
    )
    return np.asarray(found.x[:width]) if found.status == 0 and found.fun < -0.5 else None
