"""What least squares, GLMs and logistic regression share: fitting, predictors and summaries."""

import math
from numbers import Integral, Real
from typing import Any, Self, get_args

import numpy as np
from sklearn.base import clone

from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator, NewRows, Training
from surefit._base.responses import Problem, exposure_is_offset, with_exposure, with_log_exposure
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._data.table import Table
from surefit._engines.fitting import Request, fit_linear, is_solvable
from surefit._formula.encoder import Encoder, learn_encoder
from surefit._linear.cautions import cautions, too_large
from surefit._linear.recording import record_fit
from surefit._linear.results import (
    Certificate,
    Covariance,
    CovarianceType,
    LinearFit,
)
from surefit._linear.summary import Summary, reason_for_no_errors
from surefit._runtime.messages import counted, require_choice, warn
from surefit._runtime.progress import Progress
from surefit._runtime.threads import Jobs
from surefit._types import Array, Floats
from surefit.errors import BoundaryWarning, DataError, SurefitError
from surefit.families import FAMILIES

_COVARIANCES = get_args(CovarianceType)

PARAMETERS = """alpha : float, default=0
        Ridge penalty: the fit minimises mean loss + `alpha / 2 * |w|^2` on the scaled columns.
    formula : str, optional
        Such as `"y ~ s(age) + C(area) + age:sex"`. Without one, every other column is a feature.
    exposure, offset, weights : str, optional
        Columns that multiply the mean, add to the linear predictor, and weigh the rows.
    groups, time : str, optional
        Columns that identify and order rows. They are never implicit features.
    weight_type : {"precision", "frequency", "sampling"}, default="precision"
        What weights mean for inference. Sampling weights imply sandwich errors.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3"}, optional
        The covariance that is computed during the fit, and saved with the model.
    missing : {"error", "impute", "drop"}, default="error"
        What to do about null numbers. "drop" also drops null categories and responses.
    unseen : {"mean", "error"}, default="mean"
        What to do at prediction about a level that training did not see.
    standardize : "auto" or bool, default="auto"
        Which columns the penalty sees scaled: "auto" leaves indicators and sparse input alone.
    fit_intercept : bool, default=True
    max_iter : int, default=100
        The most Newton steps.
    n_jobs : int, optional
        Threads; all cores by default. The result does not depend on it."""


document_parameters = documenting(PARAMETERS)


class LinearModel(Estimator):
    _fitted: LinearFit
    _fitted_type = LinearFit

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        formula: str | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        weight_type: str = "precision",
        cov: str | None = None,
        missing: str = "error",
        unseen: str = "mean",
        standardize: bool | str = "auto",
        fit_intercept: bool = True,
        max_iter: int = 100,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.formula = formula
        self.exposure = exposure
        self.offset = offset
        self.weights = weights
        self.groups = groups
        self.time = time
        self.weight_type = weight_type
        self.cov = cov
        self.missing = missing
        self.unseen = unseen
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def _problem(self, training: Training) -> Problem:
        raise NotImplementedError

    def _target_names(self) -> tuple[str, ...]:
        return self._fitted.response.names

    def _estimates_theta(self) -> bool:
        return False

    def _check_loaded(self) -> None:
        if self._fitted.response.classes[2:]:
            raise ValueError("it has several classes, but is not a classifier")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : table
            A pandas, Polars or Arrow table, a NumPy array or a SciPy sparse matrix.
        y : array or str, optional
            The response, or the name of its column. A formula's left side can stand in for it.
        sample_weight, exposure, offset : array, optional
            For roles that are not columns of X.
        """
        given = Arguments(X, y, sample_weight, exposure, offset)
        self._fitted, self._training_arguments = self._fit(given), given
        for message, category in cautions(self._fitted):
            warn(message, category)
        return self

    def _check_parameters(self) -> None:
        alpha, max_iter = self.alpha, self.max_iter
        if not (type(alpha) is float or isinstance(alpha, Real)) or not 0 <= alpha < math.inf:
            raise SurefitError(f"alpha={alpha!r} must be a number, zero or more.")
        if not (type(max_iter) is int or isinstance(max_iter, Integral)) or max_iter < 1:
            raise SurefitError(f"max_iter={max_iter!r} must be a whole number, 1 or more.")
        require_choice("weight_type", self.weight_type, ("precision", "frequency", "sampling"))
        require_choice("cov", self.cov, (None, *_COVARIANCES))
        require_choice("standardize", self.standardize, ("auto", True, False))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        if self.weight_type == "sampling" and self.cov == "classical":
            raise SurefitError("Classical errors are wrong under sampling weights. Use cov='HC0'.")

    def _fit(self, given: Arguments) -> LinearFit:
        self._check_parameters()
        with Jobs(self.n_jobs), Progress("Fitting"):
            training = self._read_training(given)
            training.intercept = training.intercept and bool(self.fit_intercept)
            sample, problem = training.sample, self._problem(training)
            encoder, design = learn_encoder(
                sample.table,
                training.terms,
                intercept=training.intercept,
                full_rank=not self.alpha,
                weight=sample.weight,
                importance=_importance(sample),
            )
            if not design.n_columns:
                raise SurefitError("The model has no columns. Add a term, or keep the intercept.")
            request = self._request(sample, encoder, design.n_columns)
            if not is_solvable(design, problem.loss, request):
                raise too_large(encoder, design.n_rows, design.n_columns)
            fit = fit_linear(design, problem.loss, request)
            if fit.separated_rows is not None:
                encoder.average_only_over(sample.table, ~fit.separated_rows)
            is_survey = self.weight_type == "sampling"
            return record_fit(training, problem, encoder, request, fit, is_survey)

    def _request(self, sample: Sample, encoder: Encoder, n_columns: int) -> Request:
        standardised = None
        if self.standardize == "auto":
            standardised = encoder.has_units(sample.table) if self.alpha else None
        elif self.standardize:
            standardised = np.ones(n_columns, bool)
        repeats = sample.weight if self.weight_type == "frequency" else None
        if repeats is not None and (fractions := repeats != np.round(repeats)).any():
            found = sample.table.locate(fractions, "fraction", f"{repeats[fractions][0]:g}")
            raise DataError(
                f"Frequency weights count rows, but these have {found}. Use weight_type="
                "'precision' or 'sampling'."
            )
        cov = self.cov or ("HC0" if self.weight_type == "sampling" else "classical")
        sandwich: Any = None if cov == "classical" else cov
        return Request(
            float(self.alpha),
            standardised,
            sandwich,
            repeats,
            self._estimates_theta(),
            int(self.max_iter),
        )

    def _predictors(self, table: Table, offset: Floats | None, exposure: Floats | None) -> Floats:
        """(output, row). Exposure is included only under links that take it as an offset."""
        fit = self._fitted
        if fit.inputs.has_formula:
            self._require_finite(table)
        eta = fit.encoder.predictors(table, fit.coef, offset, self.unseen == "error", fit.probes)
        with np.errstate(over="ignore", invalid="ignore"):
            if not math.isfinite(eta.sum()):  # nulls show here, which spares a pass to find them
                self._require_finite(table)
        if exposure is not None and exposure_is_offset(fit.response.link_function):
            eta += with_log_exposure(None, exposure)
        return eta

    def _means(self, rows: NewRows | Sample) -> Floats:
        link = self._fitted.response.link_function
        means = link.inverse(self._predictors(rows.table, rows.offset, rows.exposure))
        self._report_impossible_means(means)
        return with_exposure(link, means, rows.exposure)

    def _report_impossible_means(self, means: Floats) -> None:
        response = self._fitted.response
        low, high = FAMILIES.get(response.family, FAMILIES["gaussian"]).support
        limits = response.link_function.limits
        if (low, high) != limits and (outside := ~((means >= low) & (means <= high))).any():
            warn(
                f"In {counted(int(outside.sum()), 'row')} the prediction is outside the range of "
                f"the {response.family} family, as the {response.link_function.name} link allows "
                "beyond the training data. The family's default link cannot do that.",
                BoundaryWarning,
            )

    def summary(self, cov: str | None = None, *, level: float = 0.95, data: Any = None) -> Summary:
        """Coefficients with their errors and intervals, and measures of fit.

        Parameters
        ----------
        cov : {"classical", "HC0", "HC1", "HC2", "HC3"}, optional
            By default, the one that was computed during the fit. Another needs the training data,
            unchanged.
        level : float, default=0.95
            Of the confidence intervals.
        data : table, tuple or dict, optional
            The training table, or all the arguments of `fit`. A model that was saved or pickled
            no longer refers to them.
        """
        fit: LinearFit = self._require_fitted()
        require_choice("cov", cov, (None, *_COVARIANCES))
        if not isinstance(level, Real) or not 0 < level < 1:
            raise SurefitError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
        covariance = fit.covariance
        if cov is not None and covariance is None:
            raise SurefitError(f"There are no {cov} errors: {reason_for_no_errors(fit)}")
        if cov is not None and covariance is not None and cov != covariance.type:
            covariance = self._other_covariance(cov, data)
        return Summary(type(self).__name__, fit, covariance, level)

    def _other_covariance(self, cov: str, data: Any) -> Covariance | None:
        fit, given = self._fitted, self._training_arguments
        if isinstance(data, dict) and "X" in data and set(data) <= set(Arguments._fields):
            given = Arguments(**data)
        elif data is not None:
            given = Arguments(*data) if isinstance(data, tuple) else Arguments(data)
        if given is None:
            raise SurefitError(
                f"{cov} errors need the training data, which a saved or pickled model does not "
                f"keep. Pass it as summary(cov={cov!r}, data=...), or fit with cov={cov!r}."
            )
        responses = fit.inputs.roles.responses
        if given.y is None and len(responses) == 1 and responses[0][1]:
            given = given._replace(y=responses[0][0])
        if given.y is None and not responses:
            raise SurefitError("This model was given y apart from X. Pass both, as data=(X, y).")
        again: LinearFit = clone(self).set_params(cov=cov)._fit(given)
        if not fit.inputs.describes_same_data(again.inputs):
            raise DataError(
                "The training data has changed since the fit, so errors computed from it would "
                "not belong to these coefficients. Fit again, or pass the original as data=."
            )
        if again.encoder.column_names() != fit.encoder.column_names() or not np.allclose(
            again.statistics.deviance,
            fit.statistics.deviance,
            1e-9,
            1e-12 * fit.statistics.null_deviance,
        ):
            raise SurefitError("The model's parameters have changed since the fit. Fit again.")
        return again.covariance

    def _slopes(self) -> Floats:
        fit: LinearFit = self._require_fitted()
        return fit.coef[:, int(fit.encoder.intercept) :]

    def _intercepts(self) -> Floats:
        fit: LinearFit = self._require_fitted()
        return fit.coef[:, 0] if fit.encoder.intercept else np.zeros(len(fit.coef))

    @property
    def coef_names_(self) -> Array:
        """The name of each entry of `coef_`."""
        encoder = self._require_fitted().encoder
        return np.array(encoder.column_names()[int(encoder.intercept) :], dtype=object)

    @property
    def certificate_(self) -> Certificate:
        """How close the fit came to its optimum."""
        fit: LinearFit = self._require_fitted()
        return fit.certificate

    @property
    def n_iter_(self) -> int:
        return self.certificate_.iterations


def _importance(sample: Sample) -> Floats | None:
    """How much each row counts when a factor's levels are averaged."""
    if sample.weight is None or sample.exposure is None:
        return sample.exposure if sample.weight is None else sample.weight
    return sample.weight * sample.exposure
