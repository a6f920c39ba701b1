"""What least squares, GLMs and logistic regression share: fitting and predictors."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import clone

from surefit._base.chunked.streamed import read_training
from surefit._base.estimator import Estimator
from surefit._base.inputs import NewRows, Training
from surefit._base.responses import (
    Problem,
    chunked_problem,
    exposure_is_offset,
    with_exposure,
    with_log_exposure,
)
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._chunks.lazy import each
from surefit._data.sources import Source
from surefit._data.table import Table
from surefit._design.design import Design
from surefit._design.plain_product import plain_product, sparse_product
from surefit._engines.glm.fitting import Request, Standing, fit_linear, is_solvable
from surefit._engines.uncertainty.covariance import Sandwich
from surefit._formula.encoder import Encoder
from surefit._linear.cautions import cautions, too_large
from surefit._linear.inference.covariances import (
    KINDS,
    Errors,
    choose_errors,
    classical_covariance,
    cluster_parts,
    likelihood_sandwiches,
    sandwich_covariance,
)
from surefit._linear.recording import expect_likelihood, record_fit
from surefit._linear.results import (
    Certificate,
    Covariance,
    LinearFit,
)
from surefit._linear.study import (
    Solver,
    Study,
    require_same_data,
    require_same_model,
    training_arguments,
)
from surefit._runtime.messages import counted, require_choice, warn
from surefit._runtime.progress import Progress
from surefit._runtime.threads import Jobs
from surefit._types import Array, Floats
from surefit.errors import BoundaryWarning, DataError, SurefitError
from surefit.families import FAMILIES, LINKS

_PLAIN_MATRICES = (np.ndarray, scipy.sparse.csr_matrix, scipy.sparse.csr_array)


class LinearEstimator(Estimator):
    _fitted: LinearFit
    _fitted_type = LinearFit
    _covariances: tuple[str, ...] = KINDS  # the default comes first
    _on_device = True
    _streams = True  # whether its solver can work on rows in chunks
    # For subclasses whose constructors do not offer them.
    alpha: float | str = 0.0
    firth, max_iter, weight_type = False, 100, "precision"
    standardize: bool | str = "auto"
    exposure = None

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
        cluster: str | Sequence[str] | None = None,
        lags: int | None = None,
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
        self.cluster = cluster
        self.lags = lags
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

    def _estimates_parameter(self) -> bool:
        return False

    def _estimated_parameters(self) -> dict[str, Any]:
        """Those that the constructor left to the fit, as it found them."""
        return {}

    def _solver(self, training: Training, encoder: Encoder, design: Design) -> Solver:
        return fit_linear

    def _role_columns(self, source: Source, given: Arguments) -> set[str]:
        columns = super()._role_columns(source, given)
        for name in cluster_parts(self.cluster):
            if not isinstance(name, str):
                raise SurefitError(
                    "cluster= on the constructor must name one column or two. Pass a vector to "
                    "summary(cluster=)."
                )
            source.position(name, "is given as cluster=")
            columns.add(name)
        return columns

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

    def _check_alpha(self) -> None:
        alpha = self.alpha
        if (
            not (type(alpha) is float or isinstance(alpha, Real))
            or not 0 <= float(alpha) < math.inf
        ):
            raise SurefitError(f"alpha={alpha!r} must be a number, zero or more.")

    def _check_parameters(self) -> None:
        self._check_alpha()
        max_iter = self.max_iter
        if not (type(max_iter) is int or isinstance(max_iter, Integral)) or max_iter < 1:
            raise SurefitError(f"max_iter={max_iter!r} must be a whole number, 1 or more.")
        require_choice("weight_type", self.weight_type, ("precision", "frequency", "sampling"))
        require_choice("standardize", self.standardize, ("auto", True, False))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        require_choice("firth", self.firth, (True, False))
        if self.firth and self.alpha:
            raise SurefitError("firth=True and alpha > 0 are two penalties. Choose one.")

    def _errors(self, cov: Any = None, cluster: Any = None, lags: Any = None) -> Errors:
        """The constructor's choice, unless these make another."""
        is_survey, kinds = self.weight_type == "sampling", self._covariances
        errors = Errors("HC0" if is_survey and "HC0" in kinds else kinds[0])
        if self.cov is cov is self.cluster is cluster is self.lags is lags is None:
            return errors
        usual = Errors(errors.cov, cluster_parts(self.groups))
        errors = choose_errors(self.cov, self.cluster, self.lags, kinds, usual)
        usual = errors._replace(cluster=errors.cluster or usual.cluster)
        errors = choose_errors(cov, cluster, lags, kinds, usual)
        if is_survey and errors.cov in ("classical", "iid"):
            raise SurefitError("Classical errors are wrong under sampling weights. Leave cov= out.")
        return errors

    def _fit(self, given: Arguments) -> LinearFit:
        self._check_parameters()
        errors = self._errors()
        with Jobs(self.n_jobs), Progress("Fitting"):
            study = self._study(self._training_from(given))
            fit, covariance = study.fit, None
            if fit.converged and fit.kind == "regular" and fit.rank:
                covariance = self._covariance(study, errors)
            if fit.separated_rows is not None:
                sample, streamed = study.training.sample, study.training.streamed
                table = each(operator.attrgetter("table"), streamed.samples if streamed else sample)
                study.encoder.average_only_over(table, ~fit.separated_rows)
            return self._record(study, covariance)

    def _training_from(self, given: Arguments, in_chunks: bool = True) -> Training:
        """Rows that come in chunks stay there if the caller, and the model, can work so."""
        streams = in_chunks and self._streams
        return read_training(self, given) if streams else self._read_training(given)

    def _check_chunk(self, sample: Sample) -> None:
        repeats = sample.weight if self.weight_type == "frequency" else None
        if repeats is not None and (fractions := repeats != np.round(repeats)).any():
            found = sample.table.locate(fractions, "fraction", f"{repeats[fractions][0]:g}")
            raise DataError(
                f"Frequency weights count rows, but these have {found}. Use weight_type="
                "'precision' or 'sampling'."
            )

    def _encode(self, training: Training, full_rank: bool) -> tuple[Problem, Encoder, Design]:
        training.intercept = training.intercept and bool(self.fit_intercept)
        problem = self._problem(training)
        encoder, design = training.learn_encoder(training.intercept, full_rank)
        if not design.n_columns:
            raise SurefitError("The model has no columns. Add a term, or keep the intercept.")
        if training.streamed is not None:
            return chunked_problem(problem, training), encoder, training.streamed.design(encoder)
        return problem, encoder, design

    def _study(self, training: Training, earlier: LinearFit | None = None) -> Study:
        """Given an `earlier` fit to these rows, it starts at that one's optimum."""
        problem, encoder, design = self._encode(training, not self.alpha)
        if self.weight_type == "sampling" and training.weight is not None:  # only ratios count
            weight = problem.loss.row_weights * (1 / training.weight.mean())
            problem.loss = dataclasses.replace(problem.loss, weight=weight)
        request = self._request(training, encoder, design.n_columns)
        if not is_solvable(design, problem.loss, request):
            raise too_large(encoder, design.n_rows, design.n_columns)
        if earlier is not None:
            start = earlier.free_coef
            is_same = start.shape == (problem.loss.n_outputs, design.n_columns)
            is_inside = earlier.kind != "boundary" and Standing.SEPARATED not in earlier.standing
            request.start, request.needs_hessian = start if is_same and is_inside else None, True
        solve = self._solver(training, encoder, design)
        likelihood = expect_likelihood(problem, training, request.repeats)
        fit = solve(design, problem.loss, request)
        return Study(training, problem, encoder, design, request, solve, fit, self.time, likelihood)

    def _settled(self) -> Any:
        """An unfitted copy, which is given whatever the fit estimated."""
        return clone(self).set_params(**self._estimated_parameters())

    def _training_again(self, settled: Any, data: Any, in_chunks: bool = False) -> Training:
        """From `data`, or from the table that `fit` was given."""
        given = training_arguments(self._fitted, self._training_arguments, data)
        training: Training = settled._training_from(given, in_chunks)
        if training.streamed is not None:
            training.streamed.stream.flush()  # which completes its fingerprint
        require_same_data(self._fitted, training)
        return training

    def _revisit(self, data: Any, in_chunks: bool = False) -> Study:
        """The fit and its rows again."""
        settled = self._settled()
        study: Study = settled._study(self._training_again(settled, data, in_chunks), self._fitted)
        require_same_model(self._fitted, study)
        return study

    def _sandwiches(self, errors: Errors, study: Study) -> list[Sandwich]:
        return likelihood_sandwiches(study, errors)

    def _covariance(self, study: Study, errors: Errors) -> Covariance | None:
        if errors.cov == "classical":
            return classical_covariance(study)
        return sandwich_covariance(study, errors, self._sandwiches(errors, study))

    def _record(self, study: Study, covariance: Covariance | None) -> LinearFit:
        return record_fit(study, covariance, self.weight_type == "sampling")

    def _request(self, training: Training, encoder: Encoder, n_columns: int) -> Request:
        sample, standardised = training.sample, None
        if self.standardize == "auto":
            standardised = encoder.has_units(sample.table) if self.alpha else None
        elif self.standardize:
            standardised = np.ones(n_columns, bool)
        LinearEstimator._check_chunk(self, sample)
        return Request(
            1.0 if isinstance(self.alpha, str) else float(self.alpha),
            standardised,
            training.weight if self.weight_type == "frequency" else None,
            self._estimates_parameter(),
            int(self.max_iter),
            bool(self.firth),
        )

    def _plain_predictors(self, X: Any) -> Floats | None:
        """As `_predictors`, for a small or sparse matrix that needs no reading. Otherwise None."""
        fit = self._require_fitted()
        if fit.encoder.variables or not fit.inputs.takes_as_it_is(X, _PLAIN_MATRICES):
            return None
        if type(X) is np.ndarray:
            return plain_product(X, fit.coef, fit.encoder.intercept)
        with Jobs(self.n_jobs):
            return sparse_product(X, fit.coef, fit.encoder.intercept)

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

    def _predictors_on_device(self, rows: Any) -> Any:
        """As `_predictors`."""
        numbers, offset = rows.table.numbers, rows.offset
        put, link = numbers.device.put, self._fitted.response.link_function
        slopes, intercepts = put(self._slopes()), put(self._intercepts()[:, None])
        parts = [slopes @ block.T + intercepts for _, block in numbers.each_block()]
        if rows.exposure is not None and exposure_is_offset(link):
            offset = with_log_exposure(offset, rows.exposure)
        eta = numbers.device.xp.concat(parts, axis=1)
        return eta if offset is None else eta + put(offset.astype(np.float64))

    def _means(self, rows: NewRows | Sample) -> Floats:
        means = self._means_at(self._predictors(rows.table, rows.offset, rows.exposure))
        return with_exposure(self._fitted.response.link_function, means, rows.exposure)

    def _means_at(self, eta: Floats) -> Floats:
        link = self._fitted.response.link_function
        means: Floats = eta if link is LINKS["identity"] else link.inverse(eta)
        self._report_impossible_means(means)
        return means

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
