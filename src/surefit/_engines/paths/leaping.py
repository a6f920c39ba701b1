"""Least squares on dense columns at a single alpha, for which few of them matter.

Each round makes one pass for every variable's gradient, adds the worst offenders to a working set,
and solves on that set's Gram matrix. With no path to follow, it needs few rounds and little Python.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from surefit._engines.losses.single import SquaredLoss
from surefit._engines.paths.columns import Columns, add_columns
from surefit._engines.paths.gram_model import GramModel
from surefit._engines.paths.penalty import HIGH, L1, LOW, worst_violation
from surefit._engines.paths.products import lower_products
from surefit._engines.paths.rules import RuleMaker, Spread
from surefit._engines.paths.walker import GOOD_ENOUGH, INNER_SHARE, Solution, Walker
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_LEAST_JOINERS, _FIRST_ROOM = 48, 320
_TALL_RATIO, _WIDE_RATIO, _LEVEL_TOL = 0.22, 0.4, 0.006  # of the rough solutions on the way down
_CROWDED_SHARE, _CROWDED_RATIO = 0.7, 0.6
_MOST_ORDER, _MOST_ORDER_PER_ROW, _MOST_DROPS = 2500, 4, 20


class Outgrown(Exception):
    """The working set has become too large, or too dependent, for a Gram matrix."""


class LeapingWalker(Walker):
    """Its `rules`, `coef` and `descent` are those of all variables, not only the working ones."""

    can_leap, batch_size, top, _groups = True, 1, np.inf, None
    _n_drops = 0

    def __init__(
        self, columns: Columns, loss: SquaredLoss, has_intercept: bool, make_rules: RuleMaker
    ) -> None:
        self._columns, self._weight, self.n_intercepts = columns, loss.weight, int(has_intercept)
        y = loss.targets()[0]
        y = y if loss.offset is None else y - loss.offset
        total = float(len(y) if loss.weight is None else loss.weight.sum())
        self._mean = float(self._weighted(y).sum()) / total if has_intercept else 0.0
        self._y = y = y - self._mean
        null = float(self._weighted(y * y).sum())
        self.spread = Spread(total, *columns.moments(loss.weight), null, null)
        self.rules = rules = make_rules(self.spread)
        self.coef = np.minimum(np.maximum(rules[:, LOW], 0.0), rules[:, HIGH])
        self.variables = np.flatnonzero((rules[:, L1] == 0) | (self.coef != 0))
        self._model: GramModel | None = None
        self._most = min(max(_MOST_ORDER_PER_ROW * len(y), _FIRST_ROOM), _MOST_ORDER)

    def _weighted(self, values: Floats) -> Floats:
        return values if self._weight is None else values * self._weight

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        own, residuals = self.variables, self._y.copy()
        add_columns(self._columns, own, np.zeros(len(own), np.int64), -coef[own], residuals[None])
        scores = self._weighted(residuals)
        dense = self._columns.dense
        descent, chunks = np.empty(len(dense)), row_chunks(len(dense), 1.5 * len(scores))

        def task(start: int) -> None:
            part = slice(start, start + chunks.step)
            with single_threaded_blas() if len(chunks) > 1 else nullcontext():  # in this thread too
                np.dot(dense[part], scores, descent[part])

        for_each(task, chunks)
        return float(scores @ residuals), descent

    def _next_level(self, alpha: float, level: float, highest: float) -> tuple[float, float]:
        """The alpha to solve at, and the entry alpha above which a variable joins first."""
        n_rows, n_kept = len(self._y), np.count_nonzero(self.coef)
        if n_rows >= len(self.coef) or level == np.inf or n_kept < _CROWDED_SHARE * n_rows:
            ratio = _TALL_RATIO if n_rows >= len(self.coef) else _WIDE_RATIO
            level = max(alpha, ratio * min(level, highest))
            return level, level
        # With nearly a variable for each row, long steps would make the support dependent.
        return max(alpha, min(level, _CROWDED_RATIO * max(level, highest))), level

    def _joining(self, entries: Floats, bar: float) -> Integers:
        (joining,) = (entries > bar).nonzero()
        most = max(min(len(self.variables), self._most) // 2, _LEAST_JOINERS)
        if len(joining) > most:
            joining = joining[(-entries[joining]).argsort(kind="stable")[:most]]
        return joining

    def _drop_zeros(self) -> None:
        own = self.variables
        self.variables, self._model = own[(self.coef[own] != 0) | (self.rules[own, L1] == 0)], None
        self._n_drops += 1
        if 2 * len(self.variables) > self._most or self._n_drops > _MOST_DROPS:
            raise Outgrown

    def _join(self, joining: Integers) -> GramModel:
        first, model = len(self.variables), self._model
        self.variables = np.concatenate([self.variables, joining])
        size = len(self.variables)
        if model is not None and size <= model.room:
            model.extend(self._hessian_rows(first))
            return model
        room = min(max(3 * size, _FIRST_ROOM), self._most, len(self.rules))
        return GramModel(self._hessian_rows(0), self.n_intercepts, room)

    def _hessian_rows(self, first: int) -> Floats:
        dense, new = self._columns.dense, self.variables[first:]
        if self._weight is None:
            return lower_products(dense, new, dense, self.variables)
        return lower_products(dense[new] * self._weight, np.arange(len(new)), dense, self.variables)

    def advance(self, alphas: Sequence[float], tol: float, relax: float) -> list[Solution]:
        (alpha,), level, before, n_refinements = alphas, np.inf, np.inf, 0
        while True:
            self.deviance, self.descent = self._evaluate(self.coef)
            if not math.isfinite(self.deviance):
                raise Outgrown
            worst = worst_violation(self.rules, None, alpha, tol, self.coef, self.descent)
            has_stalled = 0.5 * before < worst <= GOOD_ENOUGH / tol
            entries = self.entry_alphas(self.rules, self.descent)
            entries[self.variables] = 0
            highest = float(entries.max())
            is_complete = highest <= alpha * (1 + tol)
            if worst <= 1 or (is_complete and has_stalled) or n_refinements == self.max_iter:
                break
            level, bar = self._next_level(alpha, level, highest)
            before, n_refinements = worst, n_refinements + (is_complete and level == alpha)
            if self._model is None or not is_complete:
                joining = self._joining(entries, bar)
                if len(self.variables) + len(joining) > self._most:
                    self._drop_zeros()
                if self._model is None or len(joining):
                    self._model = self._join(joining)
            own, inner = self.variables, tol * INNER_SHARE if level == alpha else _LEVEL_TOL
            self.coef[own] = self._model.minimise(
                self.rules[own], None, level, inner, self.coef[own], self.descent[own]
            )[0]
            self.n_steps += 1
        coef = self.coef.copy()
        coef[: self.n_intercepts] += self._mean
        (kept,), missed = coef.nonzero(), worst * tol
        return [Solution(kept, coef[kept], self.deviance, missed, missed <= max(tol, GOOD_ENOUGH))]
