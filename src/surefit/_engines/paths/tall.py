"""Paths of any loss on designs with few enough columns for their whole Hessian."""

import numpy as np

from surefit._design.design import Design
from surefit._design.sweep import Plan
from surefit._engines.glm.boundary import reachable_edges
from surefit._engines.glm.objective import Objective, join_blocks
from surefit._engines.losses.single import FamilyLoss, Loss
from surefit._engines.paths.gram_model import GramModel
from surefit._engines.paths.penalty import L1, SPREAD
from surefit._engines.paths.rules import RuleMaker, Spread, n_outputs_of
from surefit._engines.paths.walker import (
    RowTerms,
    Solution,
    Walker,
    at_null,
    from_classes,
    never_negative,
    terms_of,
    to_classes,
)
from surefit._types import Floats

_MOST_FREE_HESSIAN_COST = 2.0  # in plain passes
_AHEAD_SHARE = 0.01  # of the tolerance
_ADDED_CURVATURE = 1e-3  # as a share of the mean


def _null_model(design: Design, loss: Loss, terms: RowTerms) -> tuple[Floats, Spread]:
    return at_null(terms, loss, design.n_rows, design.has_intercept, *design.moments(loss.weight))


def share_entering(design: Design, loss: Loss, make_rules: RuleMaker, alpha: float) -> float:
    """Of the variables, at the null model. Fewer usually end off zero."""
    terms = terms_of(loss)
    rules = make_rules(_null_model(design, loss, terms)[1])
    descent = design.rmatvec(terms.evaluate()[1]).T.ravel()
    return float(np.mean(abs(descent) >= alpha * rules[:, L1] * rules[:, SPREAD]))


class TallWalker(Walker):
    """Each evaluation is one pass over the design."""

    # Whether solutions take one more step, which needs no pass but leaves them unchecked.
    looks_ahead = False

    def __init__(self, design: Design, loss: Loss, make_rules: RuleMaker) -> None:
        self._design, self._loss, self._n_outputs = design, loss, n_outputs_of(loss)
        self._rows = loss.rows(observed=True)
        intercepts, spread = _null_model(design, loss, terms_of(loss))
        self.rules, self.spread = make_rules(spread), spread
        self.variables = np.arange(len(self.rules))
        # Python's share of a small pass is the same, with or without the Hessian.
        passes = Objective(design, loss).curvature_cost()
        work = design.n_rows * design.row_work(loss.n_outputs, 0)
        self._hessian_cost = 1 + (passes - 1) * work / (work + 3e5)
        # Where reading the rows is most of a pass, each brings a new Hessian, and steps are long.
        is_convex = not isinstance(loss, FamilyLoss) or loss.family.is_convex
        self._n_grams, self._last = 0, (np.empty(0), np.empty(0))
        if loss.stream is not None and is_convex and passes < _MOST_FREE_HESSIAN_COST:
            self._n_grams, self._hessian_cost, self.can_leap = loss.n_grams, 0.0, True
        self._start(intercepts)

    def _sweep(self, coef: Floats, n_grams: int) -> tuple[Floats, Floats, Floats]:
        loss, by_output = self._loss, from_classes(coef.reshape(-1, self._n_outputs).T)
        plan = Plan(loss.n_outputs, n_grams, loss.n_totals)
        return self._design.sweep(loss.function, self._rows, by_output, plan)

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        gradient, grams, totals = self._sweep(coef, self._n_grams)
        self._last = coef, grams
        return self._loss.deviance(totals), to_classes(gradient, self._loss).T.ravel()

    def _hessian_at(self, coef: Floats) -> Floats:
        design, loss = self._design, self._loss
        if isinstance(loss, FamilyLoss) and not loss.family.is_convex:
            curvature = never_negative(Objective(design, loss).row_results(coef[None], 1, True)[1])
            if reachable_edges(loss):  # rows on them may have none, which leaves no minimum
                is_used = True if loss.weight is None else loss.weight > 0
                curvature += _ADDED_CURVATURE * curvature.mean() * is_used
            return np.asarray(design.gram(curvature))
        is_known = self._n_grams and coef is self._last[0]
        hessian: Floats = join_blocks(
            self._last[1] if is_known else self._sweep(coef, loss.n_grams)[1]
        )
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
        return self._model.minimise(self.rules, self._groups, alpha, tol, self.coef, descent)

    def solution(self, alpha: float, tol: float, worst: float, relax: float) -> Solution:
        found = super().solution(alpha, tol, worst, relax)
        if relax or not self.looks_ahead or worst > 1:
            return found
        inner = _AHEAD_SHARE * tol * self._strictness
        coef = self._propose(alpha, inner, self.descent)[0]
        (kept,) = coef.nonzero()
        return found._replace(variables=kept, coef=coef[kept])

    def _whole(self, solution: Solution) -> Floats:
        coef = np.zeros(len(self.coef))
        coef[solution.variables] = solution.coef
        return coef

    def hessian(self, solution: Solution) -> Floats:
        return self._hessian_at(self._whole(solution))[solution.variables][:, solution.variables]

    def totals(self, solution: Solution) -> Floats:
        return self._sweep(self._whole(solution), 0)[2]
