"""Paths on designs with few enough columns for their whole Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefit._chunks.lazy import add_fields, summed
from surefit._design.design import Design
from surefit._design.sweep import Plan
from surefit._engines.glm.boundary import reachable_edges
from surefit._engines.glm.objective import Objective, join_blocks
from surefit._engines.losses.single import FamilyLoss, Loss
from surefit._engines.paths.gram_model import GramModel
from surefit._engines.paths.penalty import HIGH, L2, LOW, SPREAD
from surefit._engines.paths.rules import Spread, n_outputs_of
from surefit._engines.paths.walker import (
    Solution,
    Walker,
    at_null,
    from_classes,
    never_negative,
    terms_of,
    to_classes,
)
from surefit._types import Floats

RuleMaker = Callable[[Spread], Floats]
_ADDED_CURVATURE = 1e-3  # as a share of the mean


class TallWalker(Walker):
    """Each evaluation is one pass over the design."""

    def __init__(self, design: Design, loss: Loss, make_rules: RuleMaker) -> None:
        self._design, self._loss, self._n_outputs = design, loss, n_outputs_of(loss)
        self._rows = loss.rows(observed=True)
        moments = design.moments(loss.weight)
        intercepts, spread = at_null(
            terms_of(loss), loss, design.n_rows, design.has_intercept, *moments
        )
        self.rules, self.spread = make_rules(spread), spread
        self.variables = np.arange(len(self.rules))
        # Python's share of a small pass is the same, with or without the Hessian.
        passes = Objective(design, loss).curvature_cost()
        work = design.n_rows * design.row_work(loss.n_outputs, 0)
        self._hessian_cost = 1 + (passes - 1) * work / (work + 3e5)
        self._start(intercepts)

    def _sweep(self, coef: Floats, n_grams: int) -> tuple[Floats, Floats, Floats]:
        loss, by_output = self._loss, from_classes(coef.reshape(-1, self._n_outputs).T)
        plan = Plan(loss.n_outputs, n_grams, loss.n_totals)
        return self._design.sweep(loss.function, self._rows, by_output, plan)

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        gradient, _, totals = self._sweep(coef, 0)
        return self._loss.deviance(totals), to_classes(gradient, self._loss).T.ravel()

    def _hessian_at(self, coef: Floats) -> Floats:
        design, loss = self._design, self._loss
        if isinstance(loss, FamilyLoss) and not loss.family.is_convex:
            curvature = never_negative(Objective(design, loss).row_results(coef[None], 1, True)[1])
            if reachable_edges(loss):  # rows on them may have none, which leaves no minimum
                is_used = True if loss.weight is None else loss.weight > 0
                curvature += _ADDED_CURVATURE * curvature.mean() * is_used
            return np.asarray(design.gram(curvature))
        hessian: Floats = join_blocks(self._sweep(coef, self._loss.n_grams)[1])
        if self._n_outputs == 1:
            return hessian
        width = self._design.n_columns
        blocks = hessian.reshape(-1, width, self._n_outputs - 1, width)
        for axis in (0, 2):
            blocks = np.concatenate([-blocks.sum(axis, keepdims=True), blocks], axis)
        return blocks.transpose(1, 0, 3, 2).reshape(len(coef), len(coef))

    def _refresh(self) -> None:
        self._model = GramModel(self._hessian_at(self.coef), self.n_intercepts)

    def _propose(self, alpha: float, tol: float, descent: Floats) -> tuple[Floats, Floats | None]:
        return self._model.minimise(self.rules, alpha, tol, self.coef, descent)

    def _whole(self, solution: Solution) -> Floats:
        coef = np.zeros(len(self.coef))
        coef[solution.variables] = solution.coef
        return coef

    def hessian(self, solution: Solution) -> Floats:
        return self._hessian_at(self._whole(solution))[solution.variables][:, solution.variables]

    def totals(self, solution: Solution) -> Floats:
        return self._sweep(self._whole(solution), 0)[2]


class Squares(NamedTuple):
    """All that least squares needs of some rows. Those of disjoint rows add."""

    gram: Floats
    products: Floats  # of the columns and the response
    sums: Floats  # of the columns
    total: float  # of the response's squares
    weight: float

    @staticmethod
    @summed(add_fields)
    def of(design: Design, loss: Loss) -> "Squares":
        zeros = np.zeros((1, design.n_columns))
        products, (gram,), totals = design.sweep(loss.function, loss.rows(), zeros, Plan(1, 1, 1))
        weight = float(design.n_rows if loss.weight is None else loss.weight.sum())
        sums = (
            gram[0]
            if design.has_intercept or not weight
            else design.moments(loss.weight)[0] * weight
        )
        return Squares(gram, products[0], sums, float(totals[0]), weight)

    def without(self, part: "Squares") -> "Squares":
        left = Squares(*(whole - own for whole, own in zip(self, part, strict=True)))  # type: ignore[operator]
        # What is left of a column that only those rows used is rounding.
        is_gone = left.gram.diagonal() < 1e-13 * self.gram.diagonal()
        left.gram[is_gone] = left.gram[:, is_gone] = left.sums[is_gone] = 0
        return left

    def deviances(self, coef: Floats) -> Floats:
        """For each row of coefficients."""
        return np.asarray(self.total + ((coef @ self.gram - 2 * self.products) * coef).sum(1))


class SquaresWalker(Walker):
    """Least squares, which never looks at the rows again."""

    _is_quadratic = True

    def __init__(self, squares: Squares, has_intercept: bool, make_rules: RuleMaker) -> None:
        self._squares, weight = squares, squares.weight
        intercepts = squares.products[: int(has_intercept)] / weight
        null = max(squares.total - float(intercepts @ intercepts) * weight, 0.0)
        self.spread = Spread(
            weight, squares.sums / weight, squares.gram.diagonal() / weight, null, null
        )
        self.rules = make_rules(self.spread)
        self.variables = np.arange(len(self.rules))
        self._start(intercepts)

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        squares = self._squares
        descent = squares.products - squares.gram @ coef
        return max(squares.total - float((squares.products + descent) @ coef), 0.0), descent

    def _refresh(self) -> None:
        self._model = GramModel(self._squares.gram, self.n_intercepts)

    def _step(self, alpha: float, tol: float, guess: Floats | None, may_shorten: bool) -> bool:
        """The model is the loss, so no step can fail."""
        self.n_steps += 1
        before = self.coef
        self.coef = self._model.minimise(self.rules, alpha, tol, before, self.descent)[0]
        self.deviance, self.descent = self._evaluate(self.coef)
        return bool((self.coef != before).any())

    def hessian(self, solution: Solution) -> Floats:
        return self._squares.gram[solution.variables][:, solution.variables]


class RidgeWalker(SquaresWalker):
    """With one squared penalty and no bounds, an eigendecomposition serves every alpha."""

    def _refresh(self) -> None:
        super()._refresh()
        rules, first, gram = self.rules, self.n_intercepts, self._squares.gram
        self._live = live = np.flatnonzero((rules[:, L2] > 0) & (rules[:, LOW] < rules[:, HIGH]))
        self._lean = gram[:first, live] / self._squares.weight
        scale = 1 / (np.sqrt(rules[live, L2]) * rules[live, SPREAD])
        centred = gram[np.ix_(live, live)] - gram[live, :first] @ self._lean
        values, vectors = np.linalg.eigh(centred * scale * scale[:, None])
        self._values, self._axes = (
            np.maximum(values, 1e-14 * values.max(initial=0)),
            vectors.T * scale,
        )

    def _step(self, alpha: float, tol: float, guess: Floats | None, may_shorten: bool) -> bool:
        self.n_steps += 1
        live, first, coef, rules = (
            self._live,
            self.n_intercepts,
            self.coef.copy(),
            self.rules[self._live],
        )
        pull = (
            self.descent[live]
            - self.descent[:first] @ self._lean
            - alpha * rules[:, L2] * rules[:, SPREAD] ** 2 * coef[live]
        )
        step = (self._axes @ pull / (self._values + alpha)) @ self._axes
        coef[live] += step
        coef[:first] += self.descent[:first] / self._squares.weight - self._lean @ step
        self.coef, (self.deviance, self.descent) = coef, self._evaluate(coef)
        return True
