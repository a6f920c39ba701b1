"""Logistic regression, binary and multinomial."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.special

from surefit._base.chunked.device_rows import staying
from surefit._base.chunked.scores import averaging_chunks
from surefit._base.classifier import Classifier, document_class_weight
from surefit._base.inputs import ALL_ROWS, NewRows, Training
from surefit._base.one_pass import (
    N_BUCKETS,
    Hashing,
    Lesson,
    document_hashing,
    first_classes,
    known_codes,
    offered_if,
    running_class_factors,
)
from surefit._base.responses import Problem, family_problem
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.scores import accuracy
from surefit._data.device import to_host
from surefit._engines.descent.losses import symmetric_softmax
from surefit._engines.device.rows import log_shares
from surefit._engines.losses.softmax import SoftmaxLoss
from surefit._linear.inference.predictions import Predictors
from surefit._linear.one_pass import OnePass, require_one_pass
from surefit._linear.penalty.penalised import Penalised, document_penalty
from surefit._linear.results import Response
from surefit._runtime.threads import Jobs
from surefit._types import Array, Floats, Integers
from surefit.errors import SurefitError
from surefit.families import FAMILIES

_SIGNS = np.array([[1.0], [-1.0]])


@document_penalty
@document_class_weight
class LogisticRegression(Classifier, OnePass, Penalised):
    """Logistic regression for two classes or more, by maximum likelihood unless `alpha` is set.

    With more than two classes, `coef_` has a row for each. Unpenalised, the first class is the
    reference and its row is zero; penalised, the rows sum to zero.

    Parameters
    ----------
    firth : bool, default=False
        Firth's penalty, which gives finite estimates under separation, and less bias.
    {class_weight} So do the coefficients and their errors.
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
        class_weight: Any = None,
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

    def _labelled(self) -> Any:
        return self._require_fitted().response

    @property
    def coef_(self) -> Floats:
        """One column for each of `coef_names_`; one row for two classes, else one for each."""
        return self._slopes()

    @property
    def intercept_(self) -> Floats:
        return self._intercepts()

    def _problem(self, training: Training) -> Problem:
        (codes, classes), dtype = self._read_classes(training)
        problem = _problem_of(training.sample, codes, len(classes))
        problem.classes, problem.class_dtype = classes, dtype
        return problem

    def _chunk_problem(self, lesson: Lesson, known: Response | None, classes: Any) -> Problem:
        labels, dtype = (
            first_classes(lesson, classes, "LogisticRegression")
            if known is None
            else (known.classes, known.class_dtype)
        )
        codes = known_codes(lesson.sample, labels, classes)
        factors = running_class_factors(lesson, self.class_weight, labels, codes)
        lesson.inputs = replace(lesson.inputs, class_factors=factors)
        problem = _problem_of(lesson.sample, codes, len(labels))
        if problem.family is None:
            problem.loss = symmetric_softmax(codes, lesson.sample.weight, len(labels))
        problem.classes, problem.class_dtype = labels, dtype
        return problem

    @offered_if(require_one_pass)
    @document_hashing
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        hashed: Any = None,
        n_buckets: int = N_BUCKETS,
    ) -> Self:
        """Learn from a chunk of rows, which is never needed again; see docs/one-pass.md.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `fit`.
        classes : list, optional
            All the labels, unless the first chunk holds them all.
        {hashing}
        """
        given = Arguments(X, y, sample_weight, offset=offset)
        return self._partial_fit(given, Hashing(hashed, n_buckets), classes)

    def _scores(self, X: Any, offset: Any) -> tuple[NewRows, Floats]:
        if offset is None and (eta := self._plain_predictors(X)) is not None:
            return ALL_ROWS, eta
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
        return rows.spread(_probabilities(eta).T)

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
        """The most probable class of each row, after any `class_weight`."""
        rows, eta = self._scores(X, offset)
        return rows.spread(self.classes_[self._decide(eta.T)], blank=None)

    def _decision_function_on_device(self, rows: Any) -> Any:
        eta = self._predictors_on_device(rows)
        return eta[0, :] if eta.shape[0] == 1 else eta.T

    def _predict_log_proba_on_device(self, rows: Any) -> Any:
        eta, xp = self._predictors_on_device(rows), rows.table.numbers.device.xp
        if eta.shape[0] > 1:
            return log_shares(xp, eta).T
        mean = FAMILIES["binomial"].link.mean(xp, eta)
        return xp.concat([mean.log_complement, mean.log]).T

    def _predict_proba_on_device(self, rows: Any) -> Any:
        return rows.table.numbers.device.xp.exp(self._predict_log_proba_on_device(rows))

    def _predict_on_device(self, rows: Any) -> Any:
        device, eta = rows.table.numbers.device, self._predictors_on_device(rows)
        eta = device.xp.concat([0 * eta, eta]) if eta.shape[0] == 1 else eta
        best = device.xp.argmax(eta + device.put(np.log(self.class_weight_)[:, None]), axis=0)
        if self.classes_.dtype.kind not in "fiub":
            return self.classes_[to_host(best)]
        return device.xp.take(device.put(self.classes_), best)

    @averaging_chunks
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """Accuracy."""
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(
                Arguments(staying(self, X), y, sample_weight, offset=offset)
            )
            predicted = self._decide(self._predictors(sample.table, sample.offset, None).T)
        return accuracy(sample, self._fitted.response.classes, predicted)


def _probabilities(eta: Floats) -> Floats:
    """(class, row). NumPy's `exp` takes vectors at a time, and SciPy's `expit` does not."""
    if len(eta) > 1:
        shares: Floats = eta - eta.max(axis=0)
        np.exp(shares, out=shares)
        shares /= shares.sum(axis=0)
        return shares
    odds_against: Floats = eta * _SIGNS
    with np.errstate(over="ignore"):
        np.exp(odds_against, out=odds_against)
    odds_against += 1
    return np.asarray(np.divide(1, odds_against, out=odds_against))


def _problem_of(sample: Sample, codes: Integers, n_classes: int) -> Problem:
    y = codes.astype(np.float64)[None]
    if n_classes == 2:
        return family_problem(sample, FAMILIES["binomial"], y, intercept=True)
    if sample.offset is not None or sample.exposure is not None:
        raise SurefitError("An offset or exposure has no meaning with more than two classes.")
    return Problem(SoftmaxLoss(y, sample.weight, None, n_classes), None, y)
