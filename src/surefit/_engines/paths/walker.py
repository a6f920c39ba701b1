"""What every way of following a path shares. A *walker* holds one solution, and moves it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefit._chunks.lazy import add_fields, add_up, by_chunk
from surefit._data.numbers import Numbers
from surefit._design.design import Design, dense_cells
from surefit._design.sweep import Plan
from surefit._engines.glm.starting import null_point
from surefit._engines.losses.single import Loss
from surefit._engines.paths.penalty import (
    GROUP,
    HIGH,
    L1,
    L2,
    LOW,
    UNIT,
    Groups,
    entry_alphas,
    penalty_value,
    worst_violation,
)
from surefit._engines.paths.rules import Spread, n_outputs_of
from surefit._runtime.intrinsics import LANES
from surefit._types import Floats, Integers
from surefit.errors import DataError

FOREVER = 1e100  # an alpha at which only unpenalised variables move
_LEAST_RELAXED_SHARE = 1e-9  # of alpha, so that separation still has an answer
_FRESH_RATE = 0.01  # how much a step on a new Hessian cuts the violation
INNER_SHARE, MOST_INNER_TOL = 0.3, 0.01  # for the quadratic model: of the tolerance, and at most
GOOD_ENOUGH = 1e-7  # a violation that rounding may leave on ill-conditioned columns
_MOST_HALVINGS = 40
_MOST_STRICTNESS, _LEAST_LEFT = 1e-3, 1e-3


class Solution(NamedTuple):
    variables: Integers  # those that are not zero
    coef: Floats  # of the normalised design
    deviance: float
    violation: float  # of the KKT conditions, as a share of the threshold
    converged: bool


class RowTerms:
    """A loss at any predictors, which the caller writes in `eta`."""

    def __init__(self, loss: Loss, n_rows: int) -> None:
        self.loss, n_outputs = loss, n_outputs_of(loss)
        self.eta = np.zeros((n_outputs, n_rows))
        self._design = Design(Numbers(n_rows, [self.eta.T]), dense_cells(n_outputs, False))
        self._coef = from_classes(np.eye(n_outputs))
        self._out = np.empty((2 * loss.n_outputs, n_rows))
        self._rows = loss.rows(True, self._out)
        self._plan = Plan(loss.n_outputs, 0, loss.n_totals)

    def evaluate(self) -> tuple[float, Floats]:
        """The deviance, and each output's weighted scores."""
        self.totals = totals = self._design.sweep(
            self.loss.function, self._rows, self._coef, self._plan
        ).totals
        deviance, scores = (
            self.loss.deviance(totals),
            to_classes(self._out[: len(self._coef)], self.loss),
        )
        return deviance if math.isfinite(deviance) else math.inf, scores

    def curvature(self) -> tuple[Floats, Floats]:
        """At the last evaluation, as a `RowModel` takes them."""
        state = self._out[len(self._coef) :]
        if len(self.eta) == 1:
            return never_negative(state), np.empty((0, 0))
        probability = np.vstack([np.maximum(1 - state.sum(0), 0), state])
        return probability * (1.0 if self.loss.weight is None else self.loss.weight), probability

    def at_intercepts(self, intercepts: Floats) -> tuple[float, float, float]:
        """The rows' weight, their deviance, and the weighted sum of unweighted scores' squares."""
        self.eta[:] = intercepts[:, None]
        (deviance, scores), weight = self.evaluate(), self.loss.row_weights
        squares = float((scores * scores / np.where(weight > 0, weight, 1)).sum()) / len(self.eta)
        return weight.sum(), deviance, squares


def at_null(
    terms: RowTerms, loss: Loss, n_rows: int, has_intercept: bool, mean: Floats, square: Floats
) -> tuple[Floats, Spread]:
    """The null model's intercepts, and these moments with what it adds to them."""
    n_outputs = n_outputs_of(loss)
    intercepts = np.zeros(n_outputs)
    intercepts[n_outputs > 1 :] = null_point(loss, n_rows, has_intercept).coef[:, 0]
    weight, deviance, squares = add_up(RowTerms.at_intercepts, terms, intercepts, merge=add_fields)
    if math.isinf(deviance):
        raise DataError("With this link, a penalised fit needs an intercept.")
    return intercepts[: n_outputs * has_intercept], Spread(weight, mean, square, deviance, squares)


@by_chunk
def terms_of(loss: Loss) -> RowTerms:
    return RowTerms(loss, loss.values.shape[-1])


def never_negative(curvature: Floats) -> Floats:
    """Overstated curvature converges steadily, where Fisher scoring may overshoot for ever."""
    return np.maximum(curvature, -0.1 * curvature)


def from_classes(coef: Floats) -> Floats:
    """Each class's coefficients, measured from the first's. A single output stays as it is."""
    return coef if len(coef) == 1 else np.asarray(coef[1:] - coef[0])


def to_classes(gradient: Floats, loss: Loss) -> Floats:
    """The transpose of `from_classes`, as a new array."""
    return gradient.copy() if n_outputs_of(loss) == 1 else np.vstack([-gradient.sum(0), gradient])


class Walker:
    """Its `rules`, `coef` and `descent` are those of its `variables`: all, or a working set."""

    variables: Integers
    rules: Floats
    coef: Floats
    descent: Floats  # minus the gradient of half the deviance
    deviance: float
    spread: Spread
    top: float  # the least alpha at which every penalised variable is zero
    n_intercepts: int

    max_iter = 100
    batch_size = LANES  # the most alphas that `advance` should get
    can_leap = False  # to a far smaller alpha, with no solutions between
    n_steps = 0
    _waste = 0.0  # in passes, since the Hessian was new
    _hessian_cost = 0.0
    _is_quadratic = False
    _strictness = 1.0  # multiplies the tolerance
    _defect: Floats | None = None  # the last alpha's true descent, less the model's
    alpha = _ratio = math.inf  # the last one, and its ratio to the one before

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        """The deviance and the descent."""
        raise NotImplementedError

    def _refresh(self) -> None:
        """Take the Hessian at `coef`, which was the last point evaluated."""
        raise NotImplementedError

    def _propose(self, alpha: float, tol: float, descent: Floats) -> tuple[Floats, Floats | None]:
        """The quadratic model's minimum and, if it is known, the model's descent there."""
        raise NotImplementedError

    def hessian(self, solution: Solution) -> Floats:
        """Among a solution's variables."""
        raise NotImplementedError

    def totals(self, solution: Solution) -> Floats:
        """The loss's own."""
        raise NotImplementedError

    @property
    def all_rules(self) -> Floats:
        return self.rules

    def _start(self, intercepts: Floats) -> None:
        """Fit whatever is not penalised."""
        self.n_intercepts, self._is_smooth = len(intercepts), not self.all_rules[:, L1].any()
        self._groups: Groups = True if self.all_rules[:, GROUP].max() > 1 else None
        self.coef = np.minimum(np.maximum(self.rules[:, LOW], 0.0), self.rules[:, HIGH])
        self.coef[: len(intercepts)] = intercepts
        self.deviance, self.descent = self._evaluate(self.coef)
        self._refresh()
        free = self.rules[len(intercepts) :]
        if ((free[:, L1] == 0) & (free[:, L2] == 0)).any():
            self.settle(FOREVER, 1e-10)
        self.top = float(self.entry_alphas(self.rules, self.descent).max(initial=0))

    def entry_alphas(self, rules: Floats, descent: Floats) -> Floats:
        """0 for variables that have no threshold."""
        entries = np.zeros(len(descent))
        entry_alphas(rules, self._groups, descent, entries)
        return entries

    def advance(self, alphas: Sequence[float], tol: float, relax: float) -> list[Solution]:
        """The solutions at these falling alphas."""
        found = []
        for alpha in alphas:
            found.append(self.solution(alpha, tol, self.settle(alpha, tol), relax))
        return found

    def solution(self, alpha: float, tol: float, worst: float, relax: float) -> Solution:
        if not relax:
            (kept,) = self.coef.nonzero()
            return Solution(
                self.variables[kept],
                self.coef[kept],
                self.deviance,
                worst * tol,
                worst * tol <= max(tol, GOOD_ENOUGH),
            )
        rules, coef, place = self.rules, self.coef, (self.alpha, self._ratio)
        self.rules = rules.copy()
        self.rules[(coef == 0) & (rules[:, L1] > 0), LOW : HIGH + 1] = 0
        share = max(1 - relax, _LEAST_RELAXED_SHARE)
        if share == _LEAST_RELAXED_SHARE:  # as a ridge term, whose tolerance is the gradient's own
            self.rules[:, L2] += rules[:, L1]
            self.rules[:, L1], self.rules[:, GROUP] = 0, 1
        relaxed = self.solution(alpha, tol, max(worst, self.settle(alpha * share, tol)), 0.0)
        self.rules, self.coef, self._defect, (self.alpha, self._ratio) = rules, coef, None, place
        self.deviance, self.descent = self._evaluate(coef)
        return relaxed

    def settle(self, alpha: float, tol: float) -> float:
        """Proximal Newton steps, on a Hessian that is kept while that is cheaper.

        Gives the worst violation, in allowances.
        """
        worst = self._worst(alpha, tol)
        # Equal steps along a path stray from the model in much the same way.
        ratio = alpha / self.alpha if self.alpha else 1.0
        is_even = abs(ratio - self._ratio) < 1e-6
        guess = self._defect if is_even else None
        if alpha != self.alpha:
            self.alpha, self._ratio, self._defect = alpha, ratio, None
        for _ in range(self.max_iter):
            if worst <= 1:
                break
            is_fresh = self._is_quadratic or self._waste >= self._hessian_cost
            if is_fresh and not self._is_quadratic:
                self._refresh()
                self._waste, guess = 0.0, None
            # While the model is wrong by far more than the tolerance, solve it roughly.
            inner = tol * max(INNER_SHARE, 0.0 if self._is_quadratic else 1e-4 * worst)
            if not self._step(
                alpha, min(inner, MOST_INNER_TOL) * self._strictness, guess, is_fresh
            ):
                if is_fresh and guess is None:
                    break
                self._waste = math.inf
            guess, before = None, worst
            worst = self._worst(alpha, tol)
            if is_fresh and 0.5 * before < worst <= GOOD_ENOUGH / tol:
                break
            if worst > 1:
                self._waste += max(1 - math.log(worst / before) / math.log(_FRESH_RATE), 0)
        return worst

    def _worst(self, alpha: float, tol: float) -> float:
        if self._is_smooth:  # with no threshold, the gradient's own size sets the scale
            units = self.rules[:, UNIT]
            relative = self.descent[units > 0] / units[units > 0]
            size = math.sqrt(float(relative @ relative) / max(len(relative), 1))
            # Near separation, every gradient shrinks with the deviance.
            left = 1.0 if self._is_quadratic else self.deviance / (self.spread.null_deviance or 1)
            self._strictness = min(max(size, _MOST_STRICTNESS * max(left, _LEAST_LEFT)), 1.0)
        tol *= self._strictness
        return worst_violation(self.rules, self._groups, alpha, tol, self.coef, self.descent)

    def _penalty(self, alpha: float, coef: Floats) -> float:
        return penalty_value(self.rules, self._groups, alpha, coef)

    def _step(self, alpha: float, tol: float, guess: Floats | None, may_shorten: bool) -> bool:
        self.n_steps += 1
        target, slope = self._propose(
            alpha, tol, self.descent if guess is None else self.descent + guess
        )
        limit = 0.5 * self.deviance + self._penalty(alpha, self.coef)
        limit += 1e-13 * (limit + self.spread.null_deviance)
        for halvings in range(_MOST_HALVINGS if may_shorten else 1):
            deviance, descent = self._evaluate(target)
            if 0.5 * deviance + self._penalty(alpha, target) <= limit:
                if slope is not None and not (halvings or self._is_quadratic):
                    known = guess if guess is not None else self._defect
                    self._defect = descent - slope + (0 if known is None else known)
                has_moved = not np.array_equal(target, self.coef)
                self.coef, self.deviance, self.descent = target, deviance, descent
                return has_moved
            target = 0.5 * (target + self.coef)
        self.deviance, self.descent = self._evaluate(self.coef)
        return False
