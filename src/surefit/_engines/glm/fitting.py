"""From a design and a loss to certified coefficients, each marked as estimated or not."""

import dataclasses
import math
import operator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Literal

import numpy as np

from surefit._chunks.lazy import stream_of, together
from surefit._design.design import Design
from surefit._design.scaling import Scaling
from surefit._engines.glm.basis import Basis, Conditioner
from surefit._engines.glm.boundary import follow_barrier, reachable_edges, touches_edge
from surefit._engines.glm.firth import Jeffreys, maximise_penalised
from surefit._engines.glm.newton import Solution
from surefit._engines.glm.objective import Factored, Objective, Point, Ridge
from surefit._engines.glm.optimum import Optimum
from surefit._engines.glm.row_space import has_few_distinct_rows, row_space
from surefit._engines.glm.separation import Limit
from surefit._engines.glm.starting import first_coef, fit_sample, null_point, point_at_null
from surefit._engines.glm.theta import estimate_theta
from surefit._engines.glm.tweedie import estimate_power
from surefit._engines.losses.single import FamilyLoss, Loss, SquaredLoss
from surefit._engines.losses.softmax import SoftmaxLoss
from surefit._types import Array, Floats, Mask

MOST_COEFFICIENTS = 12_000  # of an unpenalised fit, whose Hessian is formed
MOST_WIDE_CELLS = 250_000_000

# Rounding may be magnified this much before the basis is changed: standard errors then keep
# eleven digits. A penalised fit has none, and its Newton steps refine the coefficients.
_MOST_AMPLIFICATION = 1e5
_MOST_PENALISED_AMPLIFICATION = 1e10
# Beside an absorbed factor, the intercept alone has twice the rows over the reference level's.
_MOST_ABSORBED_AMPLIFICATION = 1e7
_MOST_WEIGHTED_AMPLIFICATION = 1e8
_MOST_TABLE_CELLS = 3_000
_LEAST_IMPLICIT_ORDER = 300
_LEAST_VARIANCE = 1e-13  # as a share of the mean square; less is rounding


class Standing(IntEnum):
    ESTIMATED = 0
    ALIASED = 1
    SEPARATED = 2


# Why a fit is or is not an ordinary maximum of the likelihood.
Kind = Literal["regular", "penalised", "minimum_norm", "boundary"]


@dataclass(slots=True)
class Request:
    alpha: float = 0.0
    standardised: Mask | None = None  # the columns that the penalty or the norm sees scaled
    repeats: Floats | None = None  # frequency weights
    estimate_parameter: bool = False  # the family's: theta, or Tweedie's power
    max_iter: int = 100
    firth: bool = False
    start: Floats | None = None  # coefficients that are near the optimum
    needs_hessian: bool = False  # of a penalised fit, which might otherwise never form it


@dataclass(slots=True)
class Fit:
    coef: Floats  # (output, column), in the user's units
    standing: Array  # of each coefficient
    kind: Kind
    rank: int
    loss: Loss  # with the family's parameter as estimated
    totals: Floats
    null_deviance: Floats  # for each total that is a deviance
    optimum: Optimum
    converged: bool
    decrement: float
    iterations: int
    separated_rows: Mask | None = None
    parameter_error: float = math.nan
    # If anything is aliased or separated: a random direction that changes no training predictor,
    # then for each output one that changes only separated ones.
    probes: Floats | None = None


def is_solvable(design: Design, loss: Loss, request: Request) -> bool:
    """Whether the problem is within the size limits."""
    if request.alpha or design.n_columns * loss.n_coupled <= MOST_COEFFICIENTS:
        return True
    if not _suits_row_space(design, request):
        core = _absorbing(design, loss, request).n_core
        return core * design.n_columns * loss.n_coupled**2 <= MOST_COEFFICIENTS**2
    cells = design.n_rows * design.n_columns
    return design.n_rows * loss.n_coupled <= MOST_COEFFICIENTS and cells <= MOST_WIDE_CELLS


def _absorbing(design: Design, loss: Loss, request: Request) -> Design:
    return design if not design.factors or request.alpha or loss.n_grams > 1 else design.absorbing()


def fit_linear(design: Design, loss: Loss, request: Request) -> Fit:
    """The design is left normalised."""
    fit = (_fit_scaled if loss.stream is None else _fit_chunks)(design, loss, request)
    if isinstance(loss, SquaredLoss):
        loss.restore(fit.coef)
        fit.null_deviance = fit.null_deviance.copy()
        for k, factor in enumerate(loss.factor):
            fit.totals[k] /= factor * factor
            fit.null_deviance[k] /= factor * factor
    return fit


def _fit_chunks(design: Design, loss: Loss, request: Request) -> Fit:
    """The solver starts from a sample's null model. The true one is found in the same passes."""
    tasks = (
        partial(_fit_scaled, design, loss, request),
        partial(null_point, loss, design.n_rows, design.has_intercept),
    )
    found = together(design, operator.call, tasks)
    fit: Fit = found[0]
    if not request.estimate_parameter:
        fit.null_deviance = found[1].totals[: len(fit.null_deviance)]
    return fit


def _fit_scaled(design: Design, loss: Loss, request: Request) -> Fit:
    scaling = design.normalise()
    if _suits_row_space(design, request):
        return _fit_in_row_space(design, scaling, loss, request)
    given = _absorbing(design, loss, request)
    fitter = _Fitter(given, scaling, loss, request)
    rank = fitter.objective.design.n_columns
    # Absorbed levels come first when columns are aliased. While it is cheap, keep the user's order.
    if given.absorbed is not None and design.n_columns <= _MOST_TABLE_CELLS:
        lost_core = fitter.objective.design.n_core < given.n_core
        fitter = _Fitter(design, scaling, loss, request) if lost_core else fitter
    # Repeated rows must give what their counts would give as weights, which is a wide problem.
    if rank < design.n_columns and not (
        request.alpha or _is_table_of_factors(design) or loss.stream
    ):
        outcome = np.vstack([loss.values, *([] if loss.offset is None else [loss.offset])])
        if has_few_distinct_rows(design, outcome, rank):
            return _fit_in_row_space(design, scaling, loss, request)
    return fitter.run()


def dependent_columns(design: Design, fit: Fit) -> Mask:
    """The aliased columns, and those that they are combinations of."""
    dependent: Mask = (fit.standing[0] == Standing.ALIASED) | (fit.kind == "minimum_norm")
    if fit.probes is not None and dependent.any():
        scaling = design.normalise()
        sizes = np.abs(fit.probes[0]) * (1 / np.where(scaling.factor > 0, scaling.factor, 1))
        centres = np.abs(fit.probes[0] * scaling.centre).sum()
        dependent |= sizes > 1e-8 * max(sizes.max(), 1e-6 * centres)
    return dependent


def _is_table_of_factors(design: Design) -> bool:
    """Its extra columns are empty cells: they are aliased, and the rest keep their errors."""
    return not design.dense.width and design.sparse is None


def _suits_row_space(design: Design, request: Request) -> bool:
    if design.n_rows >= design.n_columns or stream_of(design):
        return False
    if not request.alpha:
        return not _is_table_of_factors(design) or design.n_columns > _MOST_TABLE_CELLS
    # For ridge, the other way is some hundreds of passes of conjugate gradients.
    n_rows = design.n_rows
    return n_rows * (design.n_columns + 4 * n_rows) / 16 < 300 * design.row_work(1, 0)


def deviations_of(mean: Floats, square: Floats) -> tuple[Floats, Mask]:
    """Each column's standard deviation, and whether it varies.

    A constant column, which counts only without an intercept, is given its size.
    """
    variance = square - mean * mean
    varies = variance > _LEAST_VARIANCE * square
    return np.sqrt(np.where(varies, variance, square)), varies


def spreads_of(design: Design, scaling: Scaling, loss: Loss, request: Request) -> Floats:
    """What each coefficient is multiplied by in a penalty: a standard deviation, or 1."""
    if request.standardised is None or not request.standardised.any():
        return np.ones(design.n_columns)
    deviation, _ = deviations_of(*design.moments(loss.weight))
    in_user_units = np.divide(deviation, scaling.factor, deviation, where=scaling.factor > 0)
    return np.where(request.standardised, in_user_units, 1.0)


def _fit_in_row_space(design: Design, scaling: Scaling, loss: Loss, request: Request) -> Fit:
    spreads = spreads_of(design, scaling, loss, request)
    space = row_space(design, scaling, spreads, request.alpha > 0)
    reduced = Design.of_matrix(space.coordinates, design.has_intercept)
    plain = dataclasses.replace(request, standardised=None, start=None)
    fit = _Fitter(reduced, reduced.normalise(), loss, plain).run()
    coef, separated = space.lift(fit.coef), fit.separated_rows is not None
    standing = np.full(coef.shape, Standing.SEPARATED if separated else Standing.ESTIMATED, np.int8)
    return dataclasses.replace(
        fit,
        coef=coef,
        standing=standing,
        kind="penalised" if request.alpha else "minimum_norm",
        optimum=fit.optimum.then(space.lift),
        probes=None,
    )


class _Fitter:
    """Construction finds a starting point and a sound basis; `run` does the rest."""

    def __init__(self, design: Design, scaling: Scaling, loss: Loss, request: Request) -> None:
        self._scaling, self._request, self._width = scaling, request, design.n_columns
        self._basis: Basis | None = None
        self.objective = self._given = Objective(design, loss)
        if request.alpha:
            self._penalise()
        limit = _MOST_PENALISED_AMPLIFICATION if request.alpha else _MOST_AMPLIFICATION
        self._limit = limit = limit if design.absorbed is None else _MOST_ABSORBED_AMPLIFICATION
        # The one Hessian of least squares then serves to find aliasing too.
        if is_plain := loss.is_quadratic and not request.alpha:
            self.objective.least_pivot = 1 / limit
        self._null_coef, null_deviance = first_coef(design, loss)
        self._point, null_totals = self._first_point(null_deviance)
        self._null_deviance = null_totals if loss.is_quadratic else null_totals[:1]
        curvature = self._point.curvature
        if isinstance(curvature, Factored) and curvature.root.worst > limit:
            self._change_basis(loss.weight, self._point.coef, curvature if is_plain else None)

    def _penalise(self) -> None:
        objective, scaling = self.objective, self._scaling
        design, loss = objective.design, objective.loss
        total = design.n_rows if loss.weight is None else loss.weight.sum()
        spreads = spreads_of(design, scaling, loss, self._request)
        strength = self._request.alpha * total * (spreads * scaling.factor) ** 2
        strength[: design.has_intercept] = 0
        objective.ridge = Ridge(
            strength, loss.n_classes if isinstance(loss, SoftmaxLoss) else math.inf
        )
        objective.ends_on_hessian = loss.is_quadratic or self._request.needs_hessian
        order = design.n_columns * loss.n_coupled
        # Conjugate gradients take some hundreds of passes in all; Newton's method a few Hessians.
        costly = objective.curvature_cost() > (300 if loss.is_quadratic else 100)
        costly = costly and not self._request.needs_hessian
        objective.implicit = order > MOST_COEFFICIENTS or (order > _LEAST_IMPLICIT_ORDER and costly)

    def _first_point(self, null_deviance: float | None) -> tuple[Point, Floats]:
        objective = self.objective
        null_totals = None if null_deviance is None else np.array([null_deviance])
        rough, start = None, self._request.start
        if not objective.loss.is_quadratic:
            rough = (
                fit_sample(objective, self._null_coef)
                if start is None
                else self._scaling.from_user(start)
            )
        if rough is not None:
            if null_totals is None:
                null_totals = objective.evaluate(self._null_coef).totals
            point = objective.evaluate(rough, "expected")
            if 2 * point.value < null_totals[0]:
                return point, null_totals
        point = point_at_null(objective, self._null_coef)
        return point, point.totals if null_totals is None else null_totals

    def _change_basis(self, weight: Floats | None, coef: Floats, known: Factored | None) -> None:
        """Move to a basis that is sound under these weights, and start again from `coef`."""
        given, ridge, old = self._given.design, self._given.ridge, self._basis
        strength = None if ridge is None else ridge.strength
        conditioner = Conditioner(given, self._scaling, weight, strength, old, known)
        new, curvature = conditioner.find(self._limit)
        self._basis = new
        ridge = ridge and dataclasses.replace(ridge, strength=new.penalty(ridge.strength))
        self.objective = Objective(new.of(given), self.objective.loss, ridge)
        self._null_coef, coef = (
            new.coordinates(c if old is None else old.expand(c)) for c in (self._null_coef, coef)
        )
        if known is None or curvature is None:
            self._point = self.objective.evaluate(coef, "expected")
        else:
            point = self.objective.evaluate(coef)
            self._point = dataclasses.replace(point, curvature=curvature, information="expected")

    def _weights_cost_digits(self, limit: Limit, solution: Solution) -> bool:
        """Whether working weights of very different sizes have spoilt a sound basis."""
        if self._request.alpha or limit.null_space is not None:
            return False
        curvature = solution.point.curvature
        worst = curvature.root.worst if isinstance(curvature, Factored) else math.inf
        return isinstance(self.objective.loss, FamilyLoss) and worst > _MOST_WEIGHTED_AMPLIFICATION

    def _to_user(self, coef: Floats) -> Floats:
        return self._scaling.to_user(coef if self._basis is None else self._basis.expand(coef))

    def _minimise(self, limit: Limit, point: Point) -> tuple[Solution, bool]:
        """The solution, and whether it lies on the edge of the family's range."""
        max_iter, edges = self._request.max_iter, reachable_edges(limit.objective.loss)
        if not edges:
            return limit.minimise(point, max_iter), False
        solution = limit.minimise(point, min(max_iter, 25))
        if solution.status != "converged" or touches_edge(limit.objective, solution.coef, edges):
            solution = follow_barrier(limit.objective, self._null_coef, limit.scale, max_iter)
            limit.iterations += solution.iterations
            return solution, touches_edge(limit.objective, solution.coef, edges)
        return solution, False

    def _solve(self, scale: float) -> tuple[Limit, Solution, bool]:
        if self._request.firth:
            penalised = Jeffreys(self.objective.design, self.objective.loss)
            solution = maximise_penalised(
                penalised, self._point.coef, scale, self._request.max_iter
            )
            return Limit(penalised, self._null_coef, scale, solution.iterations), solution, False
        limit = Limit(self.objective, self._null_coef, scale)
        solution, on_edge = self._minimise(limit, self._point)
        if not on_edge and self._weights_cost_digits(limit, solution):
            coef, iterations = solution.point.coef, limit.iterations
            self._change_basis(self.objective.row_results(coef, 1)[1], coef, None)
            limit = Limit(self.objective, self._null_coef, scale, iterations)
            solution, on_edge = self._minimise(limit, self._point)
        return limit, solution, on_edge

    def _estimate_parameter(self, limit: Limit, solution: Solution) -> tuple[Loss, Solution, float]:
        loss = self.objective.loss
        assert isinstance(loss, FamilyLoss)

        def refit(point: Point) -> Solution:
            return self._minimise(limit, point)[0]

        if loss.family.name == "tweedie":
            return estimate_power(loss, limit, solution, refit, self._request.repeats)
        return estimate_theta(loss, limit, solution, refit)

    def run(self) -> Fit:
        request, null_deviance, parameter_error = self._request, self._null_deviance, math.nan
        scale = self.objective.loss.deviance(null_deviance)
        scale = scale if math.isfinite(scale) else 2 * self._point.value
        limit, solution, on_edge = self._solve(scale)
        design, loss = self.objective.design, self.objective.loss
        if request.estimate_parameter:
            loss, solution, parameter_error = self._estimate_parameter(limit, solution)
            null_deviance = null_point(loss, design.n_rows, design.has_intercept).totals[:1]
        curvature = solution.point.curvature if self.objective.ends_on_hessian else None
        root = curvature.root if isinstance(curvature, Factored) else None
        return Fit(
            coef=self._to_user(limit.approach(solution)),
            standing=self._standing(limit),
            kind="penalised" if request.alpha else "boundary" if on_edge else "regular",
            rank=design.n_columns,
            loss=loss,
            totals=solution.point.totals,
            null_deviance=null_deviance,
            optimum=Optimum(limit.objective, solution.coef, root, self._to_user),
            converged=solution.status == "converged",
            decrement=solution.decrement,
            iterations=limit.iterations,
            separated_rows=limit.separated_rows(),
            parameter_error=parameter_error,
            probes=self._probes(limit),
        )

    def _standing(self, limit: Limit) -> Array:
        standing = np.zeros((len(self._null_coef), self._width), np.int8)
        if limit.null_space is not None:
            directions = limit.null_space
            directions = directions if self._basis is None else self._basis.expand(directions)
            noise = 1e-8 * np.abs(directions).max(axis=(1, 2), keepdims=True)
            directions = np.where(np.abs(directions) > noise, directions, 0.0)
            # The intercept is involved unless its own part and the centres' cancel.
            shifts = directions * self._scaling.centre * self._scaling.factor
            directions[..., 0] -= shifts.sum(axis=-1)
            cancelled = np.abs(directions[..., 0]) <= 1e-8 * np.abs(shifts).sum(axis=-1)
            directions[..., 0] *= ~cancelled
            standing[directions.any(axis=0)] = Standing.SEPARATED
        if self._basis is not None and not self._request.alpha:
            standing[:, ~self._basis.kept] = Standing.ALIASED
        return standing

    def _probes(self, limit: Limit) -> Floats | None:
        basis, null_space = self._basis, limit.null_space
        if self._request.alpha or (null_space is None and (basis is None or basis.kept.all())):
            return None
        mixture = np.random.default_rng(0).uniform(1, 2, self._null_coef.size + self._width)
        aliased = np.zeros(self._width) if basis is None else basis.null_direction(mixture)
        probes = [self._scaling.to_user(aliased[None])]
        if null_space is not None:
            probes.append(
                self._to_user(np.einsum("d,d...->...", mixture[: len(null_space)], null_space))
            )
        return np.vstack(probes)
