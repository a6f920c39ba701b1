"""How much the columns overlap, at the fit's working weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse.linalg

from surefit._engines.glm.fitting import Request, dependent_columns, fit_linear, is_solvable
from surefit._engines.losses.single import FamilyLoss, SquaredLoss
from surefit._engines.uncertainty.covariance import inverse_information
from surefit._formula.terms import Term, terms_of
from surefit._linalg.bordered import Bordered
from surefit._linear.study import Study
from surefit._runtime.blas import blas_for_order
from surefit._types import Floats
from surefit.errors import SurefitError

_MOST_DENSE_ORDER = 200


class Collinearity:
    """All on normalised columns, centred if there is an intercept, so no unit or origin matters."""

    def __init__(self, study: Study) -> None:
        design, optimum, weight = study.design, study.fit.optimum, study.fit.loss.weight
        if isinstance(study.fit.loss, FamilyLoss):
            weight = optimum.objective.row_results(optimum.coef, 1)[1]
            if not weight.any():
                raise SurefitError("Every row is separated, so none has weight. Use firth=True.")
        loss = SquaredLoss(np.zeros((1, design.n_rows)), weight, None, [0.0], [1.0])
        if design.n_columns > design.n_rows or not is_solvable(design, loss, Request()):
            raise SurefitError("There are too many columns, for these rows, to measure overlap.")
        fit, self._terms = fit_linear(design, loss, Request()), terms_of(study.encoder)
        scaling, self._first = design.normalise(), int(design.has_intercept)
        self._dependent = dependent_columns(design, fit)
        self._inverse = inverse_information(fit.optimum.then(scaling.from_user))
        self._gram = design.absorbing().gram(weight)
        ones = np.eye(1, design.n_columns) @ self._gram
        self._means = ones[0] / math.sqrt(ones[0, 0]) if self._first else np.zeros(design.n_columns)

    def _inflation(self, term: Term) -> float:
        """Fox and Monette's: the term's block of the inverse, over what it would be alone."""
        columns = np.arange(term.start, term.stop)
        if self._dependent[columns].any():
            return math.inf
        if isinstance(self._gram, Bordered) and self._gram.levels[columns].any():
            return math.nan
        left, means = self._inverse.left[:, columns], self._means[columns]
        with blas_for_order(len(columns)):
            blocks = left.T @ left, self._gram[columns][:, columns] - np.outer(means, means)
            log_inflation = sum(np.linalg.slogdet(block)[1] for block in blocks)
        with np.errstate(over="ignore"):
            return float(np.exp(log_inflation))

    def inflation(self) -> Any:
        labels = pd.Index([term.label for term in self._terms], name="term")
        vif, df = np.array([*map(self._inflation, self._terms)]), [t.width for t in self._terms]
        widening = vif ** (0.5 / np.maximum(df, 1))
        return pd.DataFrame({"vif": vif, "df": df, "error_factor": widening}, labels)

    def condition_number(self) -> float:
        slopes, means = slice(self._first, None), self._means
        if self._dependent[slopes].any():
            return math.inf
        if not (order := len(means) - self._first):
            return 1.0
        norms = np.sqrt((self._gram.diagonal() - means**2)[slopes])

        def scaled(times: Callable[[Floats], Floats], scale: Floats) -> Callable[[Floats], Floats]:
            return lambda v: times(np.pad(v * scale, ((0, 0), (self._first, 0))))[:, slopes] * scale

        correlation = scaled(lambda v: v @ self._gram - np.outer(v @ means, means), 1 / norms)
        inverse = scaled(self._inverse.times, norms)
        with blas_for_order(order):
            return math.sqrt(
                _largest_eigenvalue(correlation, order) * _largest_eigenvalue(inverse, order)
            )


def _largest_eigenvalue(times: Callable[[Floats], Floats], order: int) -> float:
    if order <= _MOST_DENSE_ORDER:
        return float(np.linalg.eigvalsh(times(np.eye(order)))[-1])
    operator = scipy.sparse.linalg.LinearOperator((order, order), lambda v: times(v.reshape(1, -1)))
    start = np.random.default_rng(0).uniform(1, 2, order)
    return float(scipy.sparse.linalg.eigsh(operator, 1, v0=start, tol=1e-9)[0][0])
