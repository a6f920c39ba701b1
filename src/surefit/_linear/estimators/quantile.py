"""Quantile regression."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.responses import Problem, only_response
from surefit._base.roles import Arguments
from surefit._design.design import Design
from surefit._engines.quantiles import sparsity
from surefit._engines.quantiles.fitting import (
    QuantileFit,
    check_loss,
    fit_quantile,
    weighted_quantile,
)
from surefit._engines.uncertainty.covariance import Sandwich
from surefit._formula.encoder import Encoder
from surefit._linalg.cholesky import factorise
from surefit._linear.estimators.least_squares import LeastSquares, refuse_exposure
from surefit._linear.inference.covariances import Errors, meats_of, sandwich_covariance
from surefit._linear.results import Covariance, LinearFit
from surefit._linear.study import Solver, Study
from surefit._runtime.messages import require_number
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import SurefitError

_LEAST_PIVOT = 1e-12
_LEAST_DENSITY = 1e-3  # as a share of the mean


class QuantileRegression(LeastSquares):
    """A linear model of a quantile of the response, solved exactly.

    Where several planes fit equally well, it gives one from the middle of them. `score` is the
    share of a constant's check loss that the model removes.

    Parameters
    ----------
    quantile : float, default=0.5
    cov : {"adaptive", "kernel", "nid", "iid", "cluster", "newey_west"}, optional
        "adaptive", the default, holds however the noise is shaped, or varies between rows. The next
        three are R's. "kernel" sets its bandwidth as though the noise were normal. "nid" takes two
        more fits, and assumes that nearby quantiles are linear too. "iid", also called "classical",
        assumes the same noise in every row. Where ties defeat those two, "adaptive" replaces them.
    max_iter : int, default=500
        The most interior-point steps.
    formula, offset, weights, groups, time, weight_type, cluster, lags, missing, unseen
        As for `LinearRegression`, and so are `fit_intercept` and `n_jobs`.

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.QuantileRegression(formula="foodexp ~ income").fit(sf.load_example("engel"))
    >>> model.summary("kernel").coefficients[["estimate", "std_error"]].round(4)
               estimate  std_error
    term
    Intercept   81.4822    30.2153
    income       0.5602     0.0373
    """

    _covariances = ("adaptive", "kernel", "nid", "iid", "classical", "cluster", "newey_west")

    quantile: float

    _streams = False

    def __init__(
        self,
        quantile: float = 0.5,
        *,
        formula: str | None = None,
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
        fit_intercept: bool = True,
        max_iter: int = 500,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_number("quantile", self.quantile, 0, 1, "()")

    def _errors(self, cov: Any = None, cluster: Any = None, lags: Any = None) -> Errors:
        errors = super()._errors(cov, cluster, lags)
        return Errors("iid") if errors.cov == "classical" else errors

    def _problem(self, training: Training) -> Problem:
        only_response(training, "QuantileRegression")
        refuse_exposure(training, "QuantileRegression")
        return super()._problem(training)

    def _solver(self, training: Training, encoder: Encoder, design: Design) -> Solver:
        return partial(fit_quantile, quantile=float(self.quantile))

    def _record(self, study: Study, covariance: Covariance | None) -> LinearFit:
        fit = super()._record(study, covariance)
        fit.response.family, fit.response.parameter = "quantile", float(self.quantile)
        fit.statistics.log_likelihood, fit.statistics.pearson = None, np.full(1, np.nan)
        return fit

    def _covariance(self, study: Study, errors: Errors) -> Covariance | None:
        sandwiches = self._sandwiches(errors, study)
        if not sandwiches and errors.cov in ("nid", "iid"):
            return self._covariance(study, Errors("adaptive"))
        return sandwich_covariance(study, errors, sandwiches) if sandwiches else None

    def _sandwiches(self, errors: Errors, study: Study) -> list[Sandwich]:
        """None if the densities leave a coefficient without information."""
        fit, quantile, counts = study.fit, float(self.quantile), study.request.repeats
        assert isinstance(fit, QuantileFit)
        meats, residuals = meats_of(study, errors), fit.solver.residuals(fit.optimum.coef)
        weight = np.ones(len(residuals)) if fit.loss.weight is None else fit.loss.weight
        if study.n <= fit.rank or np.abs(residuals).max() <= 1e-13 * fit.solver.size:
            return []
        density = self._densities(errors.cov, study, residuals)
        root = factorise(fit.optimum.design.gram(weight * density), _LEAST_PIVOT)
        if root.worst > 1 / _LEAST_PIVOT and errors.cov not in ("nid", "iid"):
            # Some level has no row near the plane, which can lie anywhere between two of them.
            density = np.maximum(density, _LEAST_DENSITY * density.mean())
            root = factorise(fit.optimum.design.gram(weight * density), _LEAST_PIVOT)
        if math.isinf(root.worst):
            return []
        if meats[0][1] is None:
            scores = weight * np.sqrt(quantile * (1 - quantile) / (1 if counts is None else counts))
        else:
            is_off = np.abs(residuals) > sparsity.ON_THE_PLANE * np.abs(residuals).mean()
            scores = weight * (quantile - (residuals < 0)) * is_off
        optimum = dataclasses.replace(fit.optimum, root=root)
        return [Sandwich(optimum, scores[None] * fit.loss.target_units[0], meats)]

    def _densities(self, cov: str, study: Study, residuals: Floats) -> Floats:
        fit, quantile, counts = study.fit, float(self.quantile), study.request.repeats
        assert isinstance(fit, QuantileFit)
        if cov == "nid":
            return sparsity.by_neighbouring_fits(fit.solver, quantile, study.n)
        weight = 1.0 if fit.loss.weight is None or counts is not None else fit.loss.weight
        precision = weight if self.weight_type == "precision" else 1.0
        given = precision * residuals, counts, quantile, study.n
        if cov == "kernel":
            return precision * sparsity.by_kernel(*given)
        if cov == "iid":
            return precision * sparsity.by_order_statistics(*given, fit.rank)
        leverage = weight * fit.solver.variances
        return precision * sparsity.by_adaptive_kernel(*given, leverage, fit.rank)

    def _score(self, given: Arguments) -> float:
        with Jobs(self.n_jobs):
            sample, _, (y,), (fitted,) = self._compare(given)
        quantile, base = (
            self._fitted.response.parameter,
            y if sample.offset is None else y - sample.offset,
        )
        constant = weighted_quantile(base, sample.weight, quantile)
        null, loss = (check_loss(r, sample.weight, quantile) for r in (base - constant, y - fitted))
        return 1 - loss / null if null > 0 else math.nan

    def diagnostics(self, data: Any = None) -> Any:
        """Refused: these measures belong to fits that move smoothly with the response."""
        raise SurefitError(
            "A quantile fit has no leverages or Cook's distances, as only the side of the plane "
            "that a row is on matters. For collinearity, fit the formula with LinearRegression."
        )
