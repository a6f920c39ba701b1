"""Paths of least squares on few enough columns for their Gram matrix."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from surefit._engines.paths.gram_model import CALL_WORK, GramModel, descent_address
from surefit._engines.paths.penalty import HIGH, L2, LOW, SPREAD, UNIT, worst_violation
from surefit._engines.paths.rules import RuleMaker, Spread
from surefit._engines.paths.support import IN_DESCENT, Support, dot, subtract_multiple
from surefit._engines.paths.walker import GOOD_ENOUGH, INNER_SHARE, MOST_INNER_TOL, Solution, Walker
from surefit._engines.squares.sums import LEAST_EIGENVALUE, Squares, principal_axes
from surefit._runtime.compiling import kernel
from surefit._runtime.intrinsics import call
from surefit._types import Floats

_DEVIANCE, _WORST, _STEPS = range(3)
_MOST_LEAPING_ORDER = 64
_MOST_REFINEMENTS, _RIDGE_MARGIN = 5, 1e-3


class SquaresWalker(Walker):
    """Least squares, which never looks at the rows again."""

    _is_quadratic = True
    batch_size = 128

    def __init__(self, squares: Squares, has_intercept: bool, make_rules: RuleMaker) -> None:
        self._squares, weight = squares, squares.weight
        intercepts = squares.products[: int(has_intercept)] / weight
        null = max(squares.total - float(intercepts @ intercepts) * weight, 0.0)
        self.spread = Spread(
            weight, squares.sums / weight, squares.gram.diagonal() / weight, null, null
        )
        self.rules = make_rules(self.spread)
        self.variables = np.arange(len(self.rules))
        self.can_leap = len(self.rules) <= _MOST_LEAPING_ORDER
        self._start(intercepts)

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        (gram, products, _, total, _), descent = self._squares, np.empty(len(coef))
        return _fill_descent(gram, products, total, coef, descent), descent

    def _refresh(self) -> None:
        self._model = GramModel(self._squares.gram, self.n_intercepts)

    def _step(self, alpha: float, tol: float, guess: Floats | None, may_shorten: bool) -> bool:
        """The model is the loss, so no step can fail."""
        self.n_steps += 1
        before = self.coef
        self.coef = self._model.minimise(
            self.rules, self._groups, alpha, tol, before, self.descent
        )[0]
        self.deviance, self.descent = self._evaluate(self.coef)
        return bool((self.coef != before).any())

    def advance(self, alphas: Sequence[float], tol: float, relax: float) -> list[Solution]:
        if relax or self._is_smooth or self._groups:
            return super().advance(alphas, tol, relax)
        (gram, products, _, total, _), falling, done = self._squares, np.array(alphas), 0
        coefs, results = np.empty((len(alphas), len(self.coef))), np.zeros((len(alphas), 3))
        model = descent_address(), *self._model.gram, self.rules
        self.coef, self.descent = self.coef.copy(), self.descent.copy()
        while done < len(alphas):
            done = _walk(
                gram, products, total, *model, falling, tol, self.max_iter, done, self.coef,
                self.descent, coefs, results,
            )  # fmt: skip
            if done < len(alphas) and results[done, _STEPS] < 0:  # a long solve, which can pause
                self.deviance, self.descent = self._evaluate(self.coef)
                worst = self.settle(alphas[done], tol)
                coefs[done], results[done], done = self.coef, (self.deviance, worst, 0), done + 1
        self.alpha, self.deviance = alphas[-1], float(results[-1, _DEVIANCE])
        self.n_steps += int(results[:, _STEPS].sum())
        return _solutions(coefs, results[:, _DEVIANCE], results[:, _WORST] * tol, tol)

    def hessian(self, solution: Solution) -> Floats:
        return self._squares.gram[solution.variables][:, solution.variables]


class RidgeWalker(SquaresWalker):
    """With one squared penalty and no bounds, an eigendecomposition serves every alpha at once."""

    def _refresh(self) -> None:
        rules = self.rules
        sizes = np.sqrt(rules[:, L2]) * rules[:, SPREAD] * (rules[:, LOW] < rules[:, HIGH])
        values, self._axes = principal_axes(self._squares.gram, self.n_intercepts > 0, sizes)
        self._values = np.maximum(values, LEAST_EIGENVALUE * values.max(initial=0) + 1e-300)
        self._ridges, is_live = sizes**2, (sizes > 0) & (rules[:, UNIT] > 0)
        self._per_unit = np.divide(1, rules[:, UNIT], np.zeros(len(rules)), where=is_live)

    def advance(self, alphas: Sequence[float], tol: float, relax: float) -> list[Solution]:
        """Each from the null model, where it stays. Steps after the first only remove rounding."""
        squares, strengths = self._squares, np.array(alphas)[:, None]
        coefs, pulls = self.coef, self.descent[None]
        for _ in range(_MOST_REFINEMENTS):
            coefs = coefs + (pulls @ self._axes.T / (self._values + strengths)) @ self._axes
            pulls = squares.products - coefs @ squares.gram - strengths * self._ridges * coefs
            violations = (abs(pulls) * self._per_unit).max(axis=1)
            if (violations <= _RIDGE_MARGIN * tol).all():
                break
        return _solutions(coefs, squares.deviances(coefs).clip(0), violations, tol)


def _solutions(coefs: Floats, deviances: Floats, violations: Floats, tol: float) -> list[Solution]:
    rows, variables = coefs.nonzero()
    values, starts = coefs[rows, variables], np.searchsorted(rows, np.arange(len(coefs) + 1))
    parts = zip(pairwise(starts.tolist()), deviances.tolist(), violations.tolist(), strict=True)
    limit = max(tol, GOOD_ENOUGH)
    return [
        Solution(variables[start:stop], values[start:stop], deviance, miss, miss <= limit)
        for (start, stop), deviance, miss in parts
    ]


@kernel
def _fill_descent(
    gram: Floats, products: Floats, total: float, coef: Floats, descent: Floats
) -> float:
    """Gives the deviance."""
    for v in range(len(coef)):
        descent[v] = products[v]
    for v in range(len(coef)):
        if coef[v] != 0:
            subtract_multiple(descent, gram[v], coef[v])
    return max(total - dot(products, coef) - dot(descent, coef), 0.0)


@kernel
def _walk(
    gram: Floats, products: Floats, total: float, descend: int,
    centred: Floats, lean: Floats, inverse: Floats, curvatures: Floats, support: Support,
    rules: Floats, alphas: Floats, tol: float, max_iter: int, first: int,
    coef: Floats, descent: Floats, coefs: Floats, results: Floats,
) -> int:  # fmt: skip
    """`Walker.settle` at each alpha from `first` on, until a pause is due. Gives the next alpha.

    If it paused in the midst of that one, it marks its steps as negative.
    """
    work, inner = 0.0, min(tol * INNER_SHARE, MOST_INNER_TOL)
    deviance = _fill_descent(gram, products, total, coef, descent)
    for k in range(first, len(alphas)):
        alpha, worst, n_steps = alphas[k], np.inf, 0
        while True:
            before, worst = worst, worst_violation(rules, None, alpha, tol, coef, descent)
            if worst <= 1 or n_steps == max_iter or 0.5 * before < worst <= GOOD_ENOUGH / tol:
                break
            model = centred, lean, inverse, curvatures, support
            call(descend, (*model, rules, None, alpha, inner, CALL_WORK, coef, descent))
            own = support.work[IN_DESCENT]
            deviance = _fill_descent(gram, products, total, coef, descent)
            work, n_steps = work + own + 3.0 * len(coef) ** 2, n_steps + 1
            if own >= CALL_WORK:
                results[k, _STEPS] = -1.0
                return k
        results[k, _DEVIANCE], results[k, _WORST], results[k, _STEPS] = deviance, worst, n_steps
        for v in range(len(coef)):
            coefs[k, v] = coef[v]
        if work >= CALL_WORK:
            return k + 1
    return len(alphas)
