"""Choosing alpha: by cross-validation, or by an information criterion."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from surefit._chunks.lazy import each, later, together
from surefit._design.design import Design
from surefit._engines.paths.columns import add_columns
from surefit._engines.paths.problem import PathProblem
from surefit._engines.paths.rules import response_factor
from surefit._engines.paths.tall import TallWalker
from surefit._engines.paths.walker import RowTerms, Solution, Walker, terms_of
from surefit._engines.squares.sums import Squares
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.intrinsics import LANES
from surefit._runtime.progress import report
from surefit._runtime.threads import parallel_map
from surefit._types import Floats, Integers

# They change a held-out deviance by far less than its standard error.
_FOLD_TOL, _AHEAD_TOL, _SQUARES_TOL = 1e-2, 5e-2, 1e-6
# As a share of the first. From Gram matrices, lower scores are mostly rounding, and would choose.
_LEAST_SCORE = 1e-12
_LEAST_THREADED_CELLS = 60_000  # below this, threads only contend for the interpreter
_CLEAR_RISE = 3.0  # in standard errors of the folds' differences from their best


class Curve(NamedTuple):
    alphas: Floats  # falling; those tried before the scores had clearly turned up
    scores: Floats
    errors: Floats  # standard errors; empty for a criterion

    def best(self, within_one_error: bool) -> int:
        best = int(self.scores.argmin())
        reach = self.errors[best] if within_one_error and len(self.errors) else 0.0
        return int(np.argmax(self.scores <= self.scores[best] + reach))


class _Fold:
    def __init__(self, problem: PathProblem, training: Integers, held_out: Integers) -> None:
        self._problem, self._held_out = problem, held_out
        design, loss = (
            problem.design,
            problem.loss.take(held_out, each(np.ones_like, held_out, float)),
        )
        counts = each(_counts, training, design)
        weight = later(np.sum, loss.row_weights)
        self._design = design.take(held_out) if problem.columns is None else None
        self._squares: Squares | None = None
        if self._design is not None and loss.is_quadratic:
            is_rest = later(_are_rest, counts, held_out, merge=min)
            self._squares, self._design = Squares.of(self._design, loss), None
            self.walker = problem.walker(
                problem.squares.without(self._squares) if is_rest() else counts
            )
        else:
            self._terms, self.walker = terms_of(loss), problem.walker(counts)
        self._tol = _SQUARES_TOL if self._squares else _FOLD_TOL
        if isinstance(self.walker, TallWalker):
            self.walker.looks_ahead, self._tol = True, _AHEAD_TOL
        self.weight = float(weight())

    def deviances(self, alphas: Sequence[float]) -> Floats:
        problem = self._problem
        solutions = problem.follow(self.walker, alphas, self._tol)
        if self._squares is not None:
            with single_threaded_blas():
                return self._squares.deviances(problem.dense(solutions))
        found = [later(_deviance, self._terms, self._predictors(own)) for own in solutions]
        return np.array([deviance() for deviance in found])

    def _predictors(self, solution: Solution) -> Floats:
        problem = self._problem
        columns, outputs = np.divmod(solution.variables, problem.n_outputs)
        if self._design is not None:
            coef = np.zeros((problem.n_outputs, problem.design.n_columns))
            coef[outputs, columns] = solution.coef
            return self._design.matvec(coef)
        assert problem.columns is not None
        eta = np.zeros((problem.n_outputs, problem.design.n_rows))
        add_columns(problem.columns, columns, outputs, solution.coef, eta)
        return eta[:, self._held_out]


def _counts(rows: Integers, design: Design) -> Floats:
    return np.bincount(rows, minlength=design.n_rows).astype(np.float64)


def _are_rest(counts: Floats, held_out: Integers) -> bool:
    return bool((counts + np.bincount(held_out, minlength=len(counts)) == 1).all())


def _deviance(terms: RowTerms, eta: Floats) -> float:
    terms.eta[:] = eta
    return terms.evaluate()[0]


def cross_validate(
    targets: Sequence[PathProblem],
    alphas: Floats,
    splits: Sequence[tuple[Integers, Integers]],
    beyond: Floats | None,
) -> Curve:
    """The held-out deviance, averaged over rows and targets. Each fold learns its own scaling.

    Unless `beyond` is None, the search ends once the scores have clearly turned up, and goes on to
    those alphas while they clearly fall.
    """
    for problem in targets:
        if problem.has_squares:
            problem.squares  # noqa: B018  (before the threads ask for it)
    design = targets[0].design
    is_small = design.n_columns * (design.n_rows + 20 * design.n_columns) < _LEAST_THREADED_CELLS
    for_folds = partial(together, design, otherwise=map if is_small else parallel_map)
    folds = for_folds(lambda split: [_Fold(problem, *split) for problem in targets], splits)
    weights = np.array([own[0].weight for own in folds])
    factors = np.array([response_factor(problem.loss) for problem in targets])
    shares = (factors.min() / factors) ** 2 / len(targets)
    means, batches = np.empty((len(folds), 0)), [alphas]
    if beyond is not None:
        batches = (batches if targets[0].has_squares else _batches(alphas)) + _batches(beyond)
    for batch in batches:
        if means.shape[1] >= len(alphas) and not _is_falling(means, weights):
            break

        def deviances(own: list[_Fold], batch: Floats = batch) -> Floats:
            return np.asarray(shares @ [fold.deviances(batch.tolist()) for fold in own])

        means = np.hstack([means, np.array(for_folds(deviances, folds)) / weights[:, None]])
        report("cross-validating, at alpha {:.3g}", batch[-1])
        if _has_turned(means, weights):
            break
    scores, errors = (part / factors.min() ** 2 for part in _mean_and_error(means, weights))
    if targets[0].has_squares:
        scores = np.maximum(scores, _LEAST_SCORE * max(scores[0], 0))
    return Curve(np.concatenate(batches)[: len(scores)], scores, errors)


def _batches(alphas: Floats) -> list[Floats]:
    return [alphas[first : first + LANES] for first in range(0, len(alphas), LANES)]


@np.errstate(invalid="ignore")
def _has_turned(means: Floats, weights: Floats) -> bool:
    best = int((weights @ means).argmin())
    rise, error = _mean_and_error(means[:, -1:] - means[:, best, None], weights)
    return bool(best < means.shape[1] - LANES and rise[0] > _CLEAR_RISE * error[0])


def _is_falling(means: Floats, weights: Floats) -> bool:
    """Whether the last score is the best, and the last batch gained over a standard error."""
    scores, errors = _mean_and_error(means, weights)
    is_best = scores.argmin() == len(scores) - 1
    return bool(is_best and scores[-LANES - 1 :][0] - scores[-1] > errors[-1])


@np.errstate(invalid="ignore")
def _mean_and_error(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = np.average(values, 0, weights)
    variance = np.average((values - mean) ** 2, 0, weights)
    return mean, np.nan_to_num(np.sqrt(variance / max(len(weights) - 1, 1)))


def criterion(
    deviance: Floats, df: Floats, n: float, price: float, fixed_dispersion: bool
) -> Floats:
    """Up to a constant. With a dispersion to estimate, a fit near every row means nothing."""
    if fixed_dispersion:
        return deviance + price * df
    fit = n * np.log(np.maximum(deviance, 1e-300) / n)
    return np.where(df <= max(n / 2, df.min()), fit + price * df, np.inf)


def by_criterion(
    problem: PathProblem,
    walker: Walker,
    alphas: Floats,
    n: float,
    price: float,
    fixed_dispersion: bool,
    beyond: Floats,
) -> Curve:
    """The search goes on to the alphas `beyond` while the last score is the best."""
    deviances: list[float] = []
    df: list[float] = []
    scores, batches = np.empty(0), _batches(alphas) + _batches(beyond)
    for batch in map(np.ndarray.tolist, batches):
        if len(scores) >= len(alphas) and scores.argmin() < len(scores) - 1:
            break
        for alpha, solution in zip(batch, problem.follow(walker, batch, 1e-5), strict=True):
            deviances.append(solution.deviance / response_factor(problem.loss) ** 2)
            df.append(problem.degrees_of_freedom(walker, alpha, solution))
        scores = criterion(np.array(deviances), np.array(df), n, price, fixed_dispersion)
        is_beaten = math.isinf(scores[-1]) or (fixed_dispersion and price * df[-1] > scores.min())
        if is_beaten or solution.violation > 1:  # as on the edge of the family's range
            break
    scores = scores[: np.flatnonzero(np.isfinite(scores))[-1] + 1]
    return Curve(np.concatenate(batches)[: len(scores)], scores, np.empty(0))
