"""`partial_fit` for least squares, GLMs and logistic regression."""

import math
from typing import Any, Self

import numpy as np

from surefit._base.one_pass import (
    N_BUCKETS,
    Hashing,
    Lesson,
    document_hashing,
    feed,
    first_lesson,
    learn_chunk,
    next_sample,
    offered_if,
)
from surefit._base.responses import Problem
from surefit._base.roles import Arguments
from surefit._engines.descent.losses import unscaled
from surefit._engines.descent.state import Memory
from surefit._linear.model import LinearModel
from surefit._linear.recording import record_response
from surefit._linear.results import Certificate, LinearFit, Response, Statistics, Tuning
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

_EXACT_ONLY = ("firth", "l1_ratio", "bounds", "penalty_factor", "cov", "cluster", "lags")


def require_one_pass(model: "OnePass") -> None:
    for name in _EXACT_ONLY:
        if (value := getattr(model, name, None)) is not None and (np.ndim(value) or value):
            raise SurefitError(f"partial_fit does not take {name}=. Leave it out, or use fit.")
    if isinstance(model.alpha, str):
        raise SurefitError("partial_fit cannot choose alpha. Give a number, or use fit.")
    model._require_one_pass_family()


class OnePass(LinearModel):
    def _require_one_pass_family(self) -> None:
        pass

    def _chunk_problem(self, lesson: Lesson, known: Response | None, classes: Any) -> Problem:
        """Unlike a whole table, a chunk may lack a class or have no events."""
        raise NotImplementedError

    def _partial_fit(self, given: Arguments, hashing: Hashing, classes: Any = None) -> Self:
        self._check_parameters()
        feed(self, given, lambda chunk: self._learn_chunk(chunk, hashing, classes))
        return self

    def _learn_chunk(self, given: Arguments, hashing: Hashing, classes: Any) -> None:
        if self.__sklearn_is_fitted__():
            fit, response = self._fitted, self._fitted.response
            lesson = Lesson(fit.inputs, next_sample(self, given), fit.encoder, state=fit.descent)
            lesson.coef = fit.coef if fit.descent is None else None
            problem = self._chunk_problem(lesson, response, classes)
            if len(problem.y) != (count := len(response.names)):
                raise DataError(f"y has {len(problem.y)} columns, but the model predicts {count}.")
        else:
            lesson = first_lesson(self, given, hashing, bool(self.fit_intercept))
            problem = self._chunk_problem(lesson, None, classes)
            assert lesson.training is not None
            response = record_response(lesson.training, problem, problem.family)
        state, coef = learn_chunk(self, lesson, unscaled(problem.loss), float(self.alpha))
        self._fitted = self._record_pass(lesson, response, state, coef)
        self._training_arguments = None

    def _record_pass(
        self, lesson: Lesson, response: Response, state: Memory, coef: Floats
    ) -> LinearFit:
        n_targets, n_rows = len(response.names), lesson.inputs.n_rows
        deviance, unknown = state.totals[:n_targets].copy(), np.full(n_targets, np.nan)
        return LinearFit(
            lesson.inputs,
            lesson.encoder,
            response,
            coef - coef.mean(axis=0) if response.classes[2:] else coef,
            np.zeros(coef.shape, np.int8),
            None,
            "penalised",  # by `alpha`, and by a weak prior
            Statistics(float(n_rows), coef.shape[1], deviance, unknown, unknown, None, 0, math.nan),
            None,
            Certificate(False, math.nan, 1),
            is_weighted=lesson.sample.weight is not None,
            tuning=Tuning(float(self.alpha), 0.0, "", *np.empty((3, 0))) if self.alpha else None,
            descent=state,
        )


class OnePassRegressor(OnePass):
    @offered_if(require_one_pass)
    @document_hashing
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
        hashed: Any = None,
        n_buckets: int = N_BUCKETS,
    ) -> Self:
        """Learn from a chunk of rows, which is never needed again; see docs/one-pass.md.

        Parameters
        ----------
        X, y, sample_weight, exposure, offset
            As for `fit`.
        {hashing}
        """
        given = Arguments(X, y, sample_weight, exposure, offset)
        return self._partial_fit(given, Hashing(hashed, n_buckets))
