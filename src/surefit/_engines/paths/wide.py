"""Paths on designs with many columns, of which few matter at a time.

Newton steps move a *working set*. After each, a wider set of *candidates* is checked for variables
that should join it. All the rest are checked once for eight alphas, in a single pass.
"""

from collections.abc import Sequence

import numpy as np

from surefit._data.memory import aligned_zeros
from surefit._engines.losses.single import Loss
from surefit._engines.paths.columns import BLOCK, Columns, add_columns, screen
from surefit._engines.paths.gram_model import GramModel
from surefit._engines.paths.hessians import dense_rows, sparse_rows
from surefit._engines.paths.penalty import HIGH, L1, LOW
from surefit._engines.paths.row_model import RowModel
from surefit._engines.paths.rules import RuleMaker, n_outputs_of
from surefit._engines.paths.walker import RowTerms, Solution, Walker, at_null
from surefit._runtime.intrinsics import LANES
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers, Mask

_CANDIDATE_SHARE = 0.9  # of alpha: a variable last seen to enter above it is a candidate
_JOINING_SHARE = 0.97  # of the next alpha; it makes joining rarer
_LEAST_JOINERS = 64
_MOST_GRAM_ORDER = 5000


class WideWalker(Walker):
    def __init__(
        self, columns: Columns, loss: Loss, has_intercept: bool, make_rules: RuleMaker
    ) -> None:
        self._all, self._n_outputs = columns, n_outputs_of(loss)
        self._terms = RowTerms(loss, columns.dense.shape[1])
        self._is_quadratic, self._is_dense = (
            loss.is_quadratic,
            2 * len(columns.dense) > len(columns.places),
        )
        intercepts, spread = at_null(
            self._terms, loss, loss.values.shape[-1], has_intercept, *columns.moments(loss.weight)
        )
        self._all_rules, self.spread = make_rules(spread), spread
        rules = self._all_rules
        self._is_working = (rules[:, L1] == 0) | (rules[:, LOW] > 0) | (rules[:, HIGH] < 0)
        self._model: GramModel | RowModel | None = None
        self._previous = np.empty(0)
        self._exact: tuple[Floats, Floats] | None = None  # a point whose descent the model knows
        self._set_variables(np.flatnonzero(self._is_working))
        self._start(intercepts)
        self._entries = self._screen([self._scores], [np.inf])[0]
        self._entries[self._is_working] = 0
        self.top = max(self.top, float(self._entries.max()))

    def _set_variables(self, variables: Integers) -> None:
        self.variables, self.rules = variables, self._all_rules[variables]
        columns, self._outputs = np.divmod(variables, self._n_outputs)
        self._columns, self._numbers = self._all.subset(columns), np.arange(len(variables))

    @property
    def _suits_gram(self) -> bool:
        """Whether a row of the Hessian is no longer than a few columns."""
        size, work = len(self.variables), self._columns.work
        if self._is_dense:
            return size <= min(max(6 * work, 400), _MOST_GRAM_ORDER)
        return self._n_outputs == 1 and 0 < size <= min(work / 2, _MOST_GRAM_ORDER)

    def _evaluate(self, coef: Floats) -> tuple[float, Floats]:
        self._terms.eta[:] = 0
        add_columns(self._columns, self._numbers, self._outputs, coef, self._terms.eta)
        deviance, self._scores = self._terms.evaluate()
        if self._exact is not None and coef is self._exact[0]:
            return deviance, self._exact[1]
        return deviance, self._columns.dots(self._numbers, self._outputs, self._scores)

    def _refresh(self) -> None:
        self._curvature, size = self._terms.curvature(), len(self.variables)
        if not self._suits_gram:
            self._model, self._hessian_cost = RowModel(*self._curvature, self.n_intercepts > 0), 0.0
            return
        n_rows, room = (
            self._terms.eta.shape[1],
            min(2 * size + 4 * _LEAST_JOINERS, _MOST_GRAM_ORDER),
        )
        self._block = np.empty((room * self._is_dense, n_rows))
        self._model = GramModel(self._hessian_rows(0), self.n_intercepts, room)
        self._hessian_cost = 1 + (
            size / 60 if self._is_dense else len(self._all.values) / n_rows / 2
        )

    def _hessian_rows(self, first: int) -> Floats:
        own = self._outputs, first, *self._curvature
        if not self._is_dense:
            return sparse_rows(self._all, self.variables // self._n_outputs, *own)
        block = self._block[: len(self.variables)]
        block[first:] = self._columns.dense_block(self._numbers[first:])
        return dense_rows(block, *own)

    @property
    def all_rules(self) -> Floats:
        return self._all_rules

    def _terms_at(self, solution: Solution) -> RowTerms:
        terms = RowTerms(self._terms.loss, self._terms.eta.shape[1])
        add_columns(
            self._all, *np.divmod(solution.variables, self._n_outputs), solution.coef, terms.eta
        )
        terms.evaluate()
        return terms

    def totals(self, solution: Solution) -> Floats:
        return self._terms_at(solution).totals

    def hessian(self, solution: Solution) -> Floats:
        columns, outputs = np.divmod(solution.variables, self._n_outputs)
        own = outputs, 0, *self._terms_at(solution).curvature()
        if self._is_dense:
            return dense_rows(self._all.dense_block(columns), *own)
        return sparse_rows(self._all, columns, *own)

    def _propose(self, alpha: float, tol: float, descent: Floats) -> tuple[Floats, Floats | None]:
        if isinstance(self._model, GramModel):
            found = self._model.minimise(self.rules, None, alpha, tol, self.coef, descent)
            self._exact = found if self._is_quadratic else None
            return found
        assert self._model is not None
        guess, known = self.coef.copy(), len(self._previous)
        if known:  # go on as the last alpha went, but not through zero
            now = guess[:known]
            ahead = now + self._ratio * (now - self._previous)
            guess[:known] = np.where(ahead * now > 0, ahead, 0.0)
            guess, self._previous = guess.clip(self.rules[:, LOW], self.rules[:, HIGH]), np.empty(0)
        own = self._columns, self._outputs, self.rules
        return self._model.minimise(*own, alpha, tol, self.coef, guess, self._scores), None

    def _join(self, variables: Integers, descent: Floats) -> None:
        first, self._is_working[variables] = len(self.variables), True
        self._set_variables(np.concatenate([self.variables, variables]))
        self.coef = np.concatenate([self.coef, np.zeros(len(variables))])
        self.descent = np.concatenate([self.descent, descent])
        if self._defect is not None:
            self._defect = np.concatenate([self._defect, np.zeros(len(variables))])
        if isinstance(self._model, GramModel):
            if len(self.variables) <= self._model.room and self._suits_gram:
                self._model.extend(self._hessian_rows(first))
            else:
                self._refresh()

    def _settle_among(
        self, candidates: Integers, alpha: float, tol: float, next_alpha: float
    ) -> float:
        """Variables that look set to enter by `next_alpha` join early, which saves a round."""
        while True:
            worst = self.settle(alpha, tol)
            candidates = candidates[~self._is_working[candidates]]
            columns, outputs = np.divmod(candidates, self._n_outputs)
            descent = self._all.dots(columns, outputs, self._scores)
            entries = self.entry_alphas(self._all_rules.take(candidates, 0), descent)
            highest = entries.max(initial=0)
            if highest > next_alpha:
                (joining,) = np.nonzero(entries > _JOINING_SHARE * next_alpha)
                most = max(len(self.variables), _LEAST_JOINERS)
                if len(joining) > most:
                    joining = np.sort(joining[np.argsort(-entries[joining], kind="stable")[:most]])
                self._join(candidates[joining], descent[joining])
            if not highest > alpha * (1 + tol):
                return worst

    def _screen(self, scores: list[Floats], alphas: Sequence[float]) -> tuple[Floats, Integers]:
        stacked = aligned_zeros(scores[0].size * LANES).reshape(*scores[0].shape, LANES)
        for k, own in enumerate(scores):
            stacked[..., k] = own
        entries, breaches = np.empty(len(self._all_rules)), np.empty(len(self._all_rules), np.int8)
        chunks = row_chunks(len(self._all.places), (2 * self._all.work + 50) * self._n_outputs)
        limits = np.array(alphas, np.float64)

        def task(start: int) -> None:
            own = self._all, self._all_rules, stacked, limits
            screen(*own, start, start + chunks.step, np.empty((BLOCK, LANES)), entries, breaches)

        for_each(task, chunks)
        return entries, breaches

    def _try_batch(
        self, alphas: Sequence[float], after: float, tol: float, relax: float, suspects: Mask
    ) -> tuple[list[Solution], Integers]:
        """The solutions, and for each variable the first of them that wrongly left it out."""
        is_near = suspects | (self._entries > _CANDIDATE_SHARE * alphas[-1])
        (chosen,) = np.nonzero(is_near & ~self._is_working)
        entries = np.where(suspects[chosen], np.inf, self._entries[chosen])
        solutions, scores, sizes = [], [], []
        for alpha, following in zip(alphas, [*alphas[1:], after], strict=True):
            before, candidates = self.coef, chosen[entries > _CANDIDATE_SHARE * alpha]
            worst = self._settle_among(candidates, alpha, tol, max(following, 0.9 * alpha))
            scores.append(self._scores)
            sizes.append(len(self.variables))
            self._previous = np.empty(0)
            solutions.append(self.solution(alpha, tol, worst, relax))
            self._previous = before if following > 0.8 * alpha else np.empty(0)
        self._entries, breaches = self._screen(scores, [alpha * (1 + tol) for alpha in alphas])
        joined = np.searchsorted(sizes, self._numbers, "right")
        breaches[self.variables[breaches[self.variables] >= joined]] = LANES
        return solutions, breaches

    def advance(self, alphas: Sequence[float], tol: float, relax: float) -> list[Solution]:
        found: list[Solution] = []
        suspects = np.zeros(len(self._entries), bool)
        while len(found) < len(alphas):
            batch = alphas[len(found) :][:LANES]
            batch = [alpha for alpha in batch if alpha > 0.4 * batch[0]] or batch[:1]
            after = alphas[min(len(found) + len(batch), len(alphas) - 1)]
            solutions, breaches = self._try_batch(batch, after, tol, relax, suspects)
            found += solutions[: breaches.min()]
            suspects |= breaches < LANES
            if breaches.min() < len(batch):
                self._previous = np.empty(0)
        return found
