"""A fit at one alpha, in the form that the other solvers give."""

import dataclasses

import numpy as np

from surefit._design.chunked import copy_of
from surefit._engines.glm.fitting import Fit, Request, Standing, fit_linear
from surefit._engines.glm.objective import Objective
from surefit._engines.glm.optimum import Optimum
from surefit._engines.losses.single import SquaredLoss
from surefit._engines.paths.problem import FIT_TOL, PathProblem
from surefit._engines.paths.rules import Penalty, response_factor
from surefit._engines.paths.walker import Walker, from_classes
from surefit._types import Floats, Mask

_MOST_SEARCHED_ORDER = 1000


def without_strength(penalty: Penalty) -> Penalty:
    """Only the bounds, which is what alpha=0 leaves."""
    sizes, factors = np.ones_like(penalty.group_sizes), np.zeros_like(penalty.factors)
    return dataclasses.replace(penalty, factors=factors, group_sizes=sizes, relax=0.0)


def _separation(problem: PathProblem, coef: Floats) -> tuple[Mask, Mask | None]:
    """The columns with no finite estimate, and their rows. Only those left free can have none."""
    penalty, is_separated = problem.penalty, np.zeros(coef.shape[1], bool)
    if not problem.loss.can_separate:
        return is_separated, None
    is_free = (penalty.factors == 0) | (coef.any(axis=0) & (penalty.relax == 1))
    is_free &= ((penalty.low < coef) & (coef < penalty.high)).all(axis=0)
    count = int(is_free[penalty.n_intercepts :].sum()) * len(coef)
    if not 0 < count <= _MOST_SEARCHED_ORDER:
        return is_separated, None
    (free,) = is_free.nonzero()
    design = copy_of(problem.design).select(free)
    alone = fit_linear(design, problem.loss, Request())
    is_separated[free] = (alone.standing == Standing.SEPARATED).any(axis=0)
    return is_separated, alone.separated_rows


def fit_at(problem: PathProblem, walker: Walker, alpha: float) -> Fit:
    (solution,) = problem.follow(walker, [alpha], FIT_TOL)
    design, loss = problem.design, problem.loss
    (intercepts, slopes), first = problem.user_entries([solution]), int(design.has_intercept)
    columns, outputs = np.divmod(slopes.variables, problem.n_outputs)
    coef = np.zeros((problem.n_outputs, design.n_columns))
    coef[:, :first], coef[outputs, columns + first] = intercepts.T, slopes.values
    unit = response_factor(loss)
    totals = np.array([solution.deviance / unit / unit])
    if not isinstance(loss, SquaredLoss):
        totals = walker.totals(solution)
    standing = np.zeros(coef.shape, np.int8)
    is_separated, separated_rows = _separation(problem, coef)
    standing[:, is_separated] = Standing.SEPARATED
    return Fit(
        coef=coef,
        standing=standing,
        kind="penalised",
        rank=int(coef.any(axis=0).sum()),
        loss=loss,
        totals=totals,
        null_deviance=np.array([walker.spread.null_deviance / unit / unit]),
        optimum=Optimum(Objective(design, loss), from_classes(coef), None, np.asarray),
        converged=solution.converged,
        decrement=solution.violation,
        iterations=max(walker.n_steps, 1),
        separated_rows=separated_rows,
    )
