"""Logistic regression, binary and multinomial."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special
from sklearn.base import ClassifierMixin

from surefit._base.estimator import NewRows, Training
from surefit._base.responses import Problem, family_problem, read_classes
from surefit._base.roles import Arguments
from surefit._base.scores import accuracy
from surefit._engines.softmax import SoftmaxLoss
from surefit._linear.inference.predictions import Predictors
from surefit._linear.penalised import Penalised, document_penalty
from surefit._runtime.threads import Jobs
from surefit._types import Array, Floats, Integers
from surefit.errors import SurefitError
from surefit.families import FAMILIES


@document_penalty
class LogisticRegression(ClassifierMixin, Penalised):  # type: ignore[misc]
    """Logistic regression for two classes or more, by maximum likelihood unless `alpha` is set.

    With more than two classes, `coef_` has a row for each. Unpenalised, the first class is the
    reference and its row is zero; penalised, the rows sum to zero.

    Parameters
    ----------
    firth : bool, default=False
        Firth's penalty, which gives finite estimates under separation, and less bias.
    l1_ratio : float, default=0
        0 is ridge, and 1 the lasso. There is no penalty unless `alpha` is set.
    text : str, list or dict, optional
        Columns of text to turn into TF-IDF; see docs/text.md. They usually need `alpha` above 0.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.LogisticRegression(formula="sex ~ body_mass_g + species").fit(penguins)
    >>> model.predict(penguins.head(2)).tolist()
    ['male', 'male']
    """

    def __init__(
        self,
        *,
        firth: bool = False,
        text: Any = None,
        alpha: float | str = 0.0,
        l1_ratio: float = 0.0,
        alphas: Any = None,
        cv: Any = None,
        rule: str = "min",
        penalty_factor: Any = None,
        bounds: Any = None,
        group_penalty: bool = False,
        relax: float = 0.0,
        formula: str | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        cov: str | None = None,
        cluster: str | Sequence[str] | None = None,
        lags: int | None = None,
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        max_iter: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @property
    def classes_(self) -> Array:
        """The labels, sorted. A class whose rows all have zero weight is not among them."""
        response = self._require_fitted().response
        return np.array(response.classes, dtype=response.class_dtype)

    @property
    def coef_(self) -> Floats:
        """One column for each of `coef_names_`; one row for two classes, else one for each."""
        return self._slopes()

    @property
    def intercept_(self) -> Floats:
        return self._intercepts()

    def _check_loaded(self) -> None:
        if len(self.classes_) < 2:
            raise ValueError("it is a classifier without classes")

    def _classes_are_ranks(self) -> bool:
        classes = self._fitted.response.classes
        return classes == tuple(range(len(classes)))

    def _problem(self, training: Training) -> Problem:
        sample = training.sample
        (codes, classes), dtype = read_classes(training, "LogisticRegression")
        y = codes.astype(np.float64)[None]
        if len(classes) == 2:
            problem = family_problem(sample, FAMILIES["binomial"], y, training.intercept)
        elif sample.offset is None and sample.exposure is None:
            problem = Problem(SoftmaxLoss(y, sample.weight, None, len(classes)), None, y)
        else:
            raise SurefitError("An offset or exposure has no meaning with more than two classes.")
        problem.classes, problem.class_dtype = classes, dtype
        return problem

    def _scores(self, X: Any, offset: Any) -> tuple[NewRows, Floats]:
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(Arguments(X, offset=offset))
            return rows, self._predictors(rows.table, rows.offset, None)

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The log-odds of the second class, or with more than two classes a score for each."""
        rows, eta = self._scores(X, offset)
        return rows.spread(eta[0] if len(eta) == 1 else eta.T)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The probability of each of `classes_`."""
        rows, eta = self._scores(X, offset)
        if len(eta) == 1:
            return rows.spread(scipy.special.expit(np.vstack([-eta, eta])).T)
        return rows.spread(scipy.special.softmax(eta, axis=0).T)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The logarithm of `predict_proba`, accurate in the tails."""
        rows, eta = self._scores(X, offset)
        if len(eta) == 1:
            return rows.spread(scipy.special.log_expit(np.vstack([-eta, eta])).T)
        return rows.spread(scipy.special.log_softmax(eta, axis=0).T)

    def predict_proba_interval(self, X: Any, *, level: float = 0.95, offset: Any = None) -> Floats:
        """Confidence limits for `predict_proba`, as (row, class, lower or upper)."""
        estimates = self._estimates(level=level)
        with Jobs(self.n_jobs):
            rows = self._read_new_rows(Arguments(X, offset=offset))
            self._require_finite(rows.table)
            predictors = Predictors(estimates, rows.table, self.unseen == "error")
            return rows.spread(predictors.probability_limits(rows.offset, estimates.reach))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The most probable class of each row."""
        rows, eta = self._scores(X, offset)
        return rows.spread(self.classes_[_best_class(eta)], blank=None)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """Accuracy."""
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(Arguments(X, y, sample_weight, offset=offset))
            predicted = _best_class(self._predictors(sample.table, sample.offset, None))
        return accuracy(sample, self._fitted.response.classes, predicted)


def _best_class(eta: Floats) -> Integers:
    best: Integers = (eta[0] > 0).astype(np.intp) if len(eta) == 1 else eta.argmax(axis=0)
    return best
