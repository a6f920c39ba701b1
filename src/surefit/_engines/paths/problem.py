"""A design, a loss and a penalty, made ready for paths on any weighting of the rows."""

import copy
import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from surefit._chunks.lazy import each
from surefit._design.design import Design
from surefit._engines.glm.fitting import MOST_COEFFICIENTS
from surefit._engines.losses.single import Loss, SquaredLoss
from surefit._engines.paths.columns import Columns, columns_of
from surefit._engines.paths.groups import group_starts, penalty_derivatives
from surefit._engines.paths.leaping import LeapingWalker
from surefit._engines.paths.penalty import L2, SPREAD, UNIT
from surefit._engines.paths.rules import Penalty, Spread, n_outputs_of, response_factor, rules_for
from surefit._engines.paths.squares import RidgeWalker, SquaresWalker
from surefit._engines.paths.tall import TallWalker, share_entering
from surefit._engines.paths.walker import Solution, Walker
from surefit._engines.paths.wide import WideWalker
from surefit._engines.squares.sums import Squares
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.progress import report
from surefit._types import Floats, Integers
from surefit.errors import DataError

FIT_TOL = 1e-10
N_ALPHAS = 100
_TALL_SHARE, _WIDE_SHARE, _RIDGE_SHARE = 1e-4, 1e-2, 1e-7  # a grid's last alpha over its first
_SMALL_PATH_TOL, _LARGE_SQUARES_TOL, _LARGE_PATH_TOL = 1e-7, 1e-4, 1e-3
_MOST_EXACT_ALPHAS, _MOST_SMALL_CELLS = 10, 1_000_000
_APPROACH_TOL, _APPROACH_RATIO = 0.02, 0.6
_MOST_TALL_ORDER, _ALWAYS_TALL_ORDER = 2500, 120
_LEAST_SPARED_PASSES, _MOST_COPIED_CELLS, _MOST_ENTERING_SHARE = 12, 50_000_000, 0.35
_MOST_UNTESTED_CELLS = 4_000_000  # if nearly square, a copy costs less than asking if it pays
_MOST_EXACT_DF_ORDER = 2000
_TRACE_WEIGHT = 1e-6


class Entries(NamedTuple):
    """Of a matrix with a row for each solution, in order."""

    rows: Integers
    variables: Integers
    values: Floats


def _entries(solutions: Sequence[Solution]) -> Entries:
    variables, values = [s.variables for s in solutions], [s.coef for s in solutions]
    rows = np.arange(len(values)).repeat(list(map(len, values)))
    return Entries(rows, np.concatenate(variables), np.concatenate(values))


class PathProblem:
    def __init__(
        self, design: Design, loss: Loss, penalty: Penalty, max_iter: int = 100, alpha: float = 0.0
    ) -> None:
        """The design is left normalised. Give `alpha` if it is the only one that will be fitted."""
        self.design, self.loss, self.penalty, self._max_iter = design, loss, penalty, max_iter
        self.scaling, self.n_outputs = design.normalise(), n_outputs_of(loss)
        order = design.n_columns * self.n_outputs
        if penalty.has_groups and order > MOST_COEFFICIENTS:
            raise DataError(
                f"The group penalty takes at most {MOST_COEFFICIENTS:,} coefficients, but this "
                f"model has {order:,}. Merge rare levels, or leave out group_penalty=."
            )
        is_tall = order <= _ALWAYS_TALL_ORDER or (
            order <= _MOST_TALL_ORDER and 2 * order <= design.n_rows
        )
        self.columns: Columns | None = None
        if loss.stream is not None and order > MOST_COEFFICIENTS:
            raise DataError(
                f"With rows in chunks, this penalty takes at most {MOST_COEFFICIENTS:,} "
                f"coefficients, but the model has {order:,}. Merge rare levels, or use a ridge "
                "penalty with a number as alpha."
            )
        if not (penalty.has_groups or loss.stream) and (not is_tall or self._selects_few(alpha)):
            self.columns, self.scaling = columns_of(design, self.scaling)

    def _selects_few(self, alpha: float) -> bool:
        """Whether a working set would repay its copy of the columns, by sparing the Hessian."""
        design, loss = self.design, self.loss
        is_costly = design.row_work(1, 1) > _LEAST_SPARED_PASSES * design.row_work(1, 0)
        fits = design.n_rows * design.dense.width <= _MOST_COPIED_CELLS
        if not (alpha and self.penalty.l1_ratio and is_costly and fits):
            return False
        most_rows = min(_MOST_UNTESTED_CELLS / design.n_columns, 4 * design.n_columns)
        if self._may_leap and design.n_rows <= most_rows:
            return True
        return share_entering(design, loss, self._rules, alpha) < _MOST_ENTERING_SHARE

    @property
    def _may_leap(self) -> bool:
        design, penalty = self.design, self.penalty
        is_dense = design.sparse is None and not design.factors
        return bool(is_dense and self.loss.is_quadratic and penalty.l1_ratio and not penalty.relax)

    def leaper(self) -> Walker | None:
        """A walker that is quicker for one alpha above zero, if there is one."""
        loss = self.loss
        if self.columns is None or not (self._may_leap and isinstance(loss, SquaredLoss)):
            return None
        walker = LeapingWalker(self.columns, loss, self.design.has_intercept, self._rules)
        walker.max_iter = self._max_iter
        return walker

    @property
    def has_squares(self) -> bool:
        return self.columns is None and self.loss.is_quadratic

    @cached_property
    def squares(self) -> Squares:
        return Squares.of(self.design, self.loss)

    def by_target(self) -> list["PathProblem"]:
        """Least squares may have several, which share the columns."""
        loss = self.loss
        if not isinstance(loss, SquaredLoss) or loss.n_outputs == 1:
            return [self]
        parts = [copy.copy(self) for _ in loss.centre]
        for t, part in enumerate(parts):
            own = slice(t, t + 1)
            part.loss = dataclasses.replace(
                loss, values=loss.values[own], centre=loss.centre[own], factor=loss.factor[own]
            )
        return parts

    def _rules(self, rows: Spread) -> Floats:
        return rules_for(self.penalty, self.scaling, self.loss, self.design.has_intercept, rows)

    def walker(self, rows: Floats | Squares | None = None) -> Walker:
        """`rows` multiplies the weights, or has the sums of the rows to fit."""
        loss, has_intercept = self.loss, self.design.has_intercept
        if not (rows is None or isinstance(rows, Squares)):
            rows = rows if loss.is_quadratic else _with_every_outcome(loss, rows)
            loss = dataclasses.replace(
                loss, weight=rows if loss.weight is None else rows * loss.weight
            )
        walker: Walker
        with single_threaded_blas():
            if self.columns is not None:
                walker = WideWalker(self.columns, loss, has_intercept, self._rules)
            elif not loss.is_quadratic:
                walker = TallWalker(self.design, loss, self._rules)
            else:
                own = self.squares if rows is None else rows
                if not isinstance(own, Squares):
                    own = Squares.of(self.design, loss)
                kind = RidgeWalker if self.penalty.is_plain_ridge else SquaresWalker
                walker = kind(own, has_intercept, self._rules)
        walker.max_iter = self._max_iter
        return walker

    def default_tol(self, n_alphas: int) -> float:
        """Tight, unless each further digit would cost passes over a large table at many alphas."""
        if n_alphas <= _MOST_EXACT_ALPHAS:
            return FIT_TOL
        is_small = self.design.n_rows * self.design.n_columns <= _MOST_SMALL_CELLS
        if is_small or self.has_squares:
            return _SMALL_PATH_TOL
        return _LARGE_SQUARES_TOL if self.loss.is_quadratic else _LARGE_PATH_TOL

    def grid(self, walker: Walker, count: int, least_share: float | None = None) -> Floats:
        """Geometric, from the alpha that leaves nothing, or for ridge next to nothing."""
        if self.penalty.l1_ratio > 0:
            is_wide = self.design.n_rows < self.design.n_columns
            top, share = walker.top * (1 + 1e-9), _WIDE_SHARE if is_wide else _TALL_SHARE
        else:
            rules = walker.rules[walker.rules[:, L2] > 0]
            curvatures = rules[:, UNIT] ** 2 / (walker.spread.null_deviance or 1)
            halving = curvatures / rules[:, L2] / rules[:, SPREAD] ** 2  # each coefficient alone
            top, share = float(halving.sum() * (1 + 100 / max(len(halving), 1))), _RIDGE_SHARE
        return (top or 1.0) * (least_share or share) ** np.linspace(0, 1, count)

    def beyond(self, grid: Floats) -> Floats:
        """How a default grid would go on, if a search had found no turn by its end."""
        ratio = grid[1] / grid[0]
        last = grid[0] * (_TALL_SHARE * self.penalty.l1_ratio or _RIDGE_SHARE**2)
        count = round(float(np.log(last / grid[-1]) / np.log(ratio)))
        return np.asarray(grid[-1] * ratio ** np.arange(1, count + 1))

    def follow(self, walker: Walker, alphas: Sequence[float], tol: float) -> list[Solution]:
        """The solutions at falling alphas. Long leaps go by way of rough solutions between."""
        found: list[Solution] = []
        with single_threaded_blas():
            while len(found) < len(alphas):
                first = alphas[len(found)]
                start = min(walker.alpha, walker.top)
                if not walker.can_leap and (between := _approach(start, first)):
                    walker.advance(between, _APPROACH_TOL, 0.0)
                batch = [first]
                for alpha in alphas[len(found) + 1 : len(found) + walker.batch_size]:
                    if walker.top and alpha < _APPROACH_RATIO * batch[-1]:
                        break
                    batch.append(alpha)
                found += walker.advance(batch, tol, self.penalty.relax)
                report("alpha {:.3g}, with {:,} coefficients", batch[-1], len(found[-1].coef))
        return found

    def dense(self, solutions: Sequence[Solution]) -> Floats:
        """(solution, variable), on the normalised design."""
        rows, variables, values = _entries(solutions)
        coefs = np.zeros((len(solutions), self.design.n_columns * self.n_outputs))
        coefs[rows, variables] = values
        return coefs

    def user_entries(self, solutions: Sequence[Solution]) -> tuple[Floats, Entries]:
        """The intercepts, as (solution, output), and the slopes that are not zero."""
        n_outputs, (rows, variables, values) = self.n_outputs, _entries(solutions)
        if n_outputs > 1:
            rows, variables, values = self._centred_over_classes(Entries(rows, variables, values))
        columns, outputs = np.divmod(variables, n_outputs)
        values = values * (self.scaling.factor[columns] / response_factor(self.loss))
        if not self.design.has_intercept:
            return np.zeros((len(solutions), n_outputs)), Entries(rows, variables, values)
        is_slope = columns > 0
        parts = values * np.where(is_slope, -self.scaling.centre[columns], 1.0)
        sums: Any = np.bincount(rows * n_outputs + outputs, parts, len(solutions) * n_outputs)
        intercepts = sums.reshape(-1, n_outputs)
        if isinstance(self.loss, SquaredLoss):
            intercepts = intercepts + self.loss.centre[0]
        elif n_outputs > 1:
            intercepts = intercepts - intercepts.mean(1, keepdims=True)
        slopes = Entries(rows[is_slope], variables[is_slope] - n_outputs, values[is_slope])
        return intercepts, slopes

    def to_user(self, solutions: Sequence[Solution]) -> tuple[Floats, Any]:
        """The same, with the slopes as CSR (solution, variable)."""
        intercepts, (rows, variables, values) = self.user_entries(solutions)
        starts = np.searchsorted(rows, np.arange(len(solutions) + 1))
        width = (self.design.n_columns - self.design.has_intercept) * self.n_outputs
        slopes = scipy.sparse.csr_array((values, variables, starts), (len(solutions), width))
        return intercepts, slopes

    def _centred_over_classes(self, entries: Entries) -> Entries:
        """Only the differences between classes matter, where no penalty or bound chooses."""
        penalty, n_classes = self.penalty, self.n_outputs
        is_free = (penalty.factors == 0) & np.isinf(penalty.low) & np.isinf(penalty.high)
        if not (is_free[penalty.n_intercepts :].any() and len(entries.rows)):
            return entries
        shape = entries.rows[-1] + 1, len(is_free) * n_classes
        matrix = scipy.sparse.csr_array((entries.values, entries[:2]), shape)
        mean = np.full((n_classes, n_classes), 1 / n_classes)
        means = scipy.sparse.kron(scipy.sparse.diags_array(is_free * 1.0), mean, "csr")
        centred = (matrix - matrix @ means).tocoo()
        return Entries(centred.row, centred.col, centred.data)

    def deviations(self, walker: Walker) -> Floats:
        """The standard deviation of each slope's column, in the user's units."""
        rows, factor = walker.spread, self.scaling.factor
        own = np.sqrt(np.maximum(rows.square - rows.mean**2, 0)) / np.where(factor > 0, factor, 1)
        return np.asarray(own.repeat(self.n_outputs)[walker.n_intercepts :])

    def degrees_of_freedom(self, walker: Walker, alpha: float, solution: Solution) -> float:
        """The trace of the hat matrix: for the lasso, the number of free coefficients."""
        n_intercepts, coef = walker.n_intercepts, solution.coef
        rules = walker.all_rules[solution.variables]
        redundant = n_intercepts > 1  # adding to every class's intercept changes nothing
        if self.penalty.relax == 1 or (self.penalty.l1_ratio == 1 and not self.penalty.has_groups):
            return float(
                np.count_nonzero(solution.variables >= n_intercepts) + n_intercepts - redundant
            )
        if len(coef) > _MOST_EXACT_DF_ORDER:
            raise DataError(
                f"AIC and BIC need the hat matrix of {len(coef):,} coefficients; the limit is "
                f"{_MOST_EXACT_DF_ORDER:,}. Use alpha='cv'."
            )
        starts = group_starts(walker.all_rules)[solution.variables]
        bend = penalty_derivatives(rules, starts, alpha * (1 - self.penalty.relax), coef)[1]
        with single_threaded_blas():
            hessian = walker.hessian(solution)
            total = hessian + bend + np.diag(1e-10 * hessian.diagonal() + 1e-300)
            return float(np.linalg.solve(total, hessian).trace())


def _with_every_outcome(loss: Loss, counts: Floats) -> Floats:
    """Rows that lack a class, or have only zeros, would have an infinite intercept."""
    y = each(np.ravel, loss.values)
    if (n_classes := n_outputs_of(loss)) > 1:
        codes = y.astype(np.intp)
        is_absent = each(np.take, np.bincount(codes, counts, n_classes) == 0, codes)
    else:
        used = y[counts > 0]
        is_absent = (y != used.max()) & (used.min() == used.max())
    return np.where(is_absent, _TRACE_WEIGHT, counts)


def _approach(start: float, end: float) -> list[float]:
    count = int(np.log(end / start) / np.log(_APPROACH_RATIO)) if 0 < end < start else 0
    return [start * _APPROACH_RATIO**k for k in range(1, min(count, 30) + 1)]
