"""The summary of a linear model."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from surefit._engines.glm.fitting import Standing
from surefit._linear.inference import hypotheses
from surefit._linear.inference.estimates import Estimates
from surefit._linear.inference.hypotheses import Test
from surefit._linear.inference.margins import Margins
from surefit._linear.inference.relativities import relativities
from surefit._linear.printing.summary_report import summary_report
from surefit._linear.printing.tables import Printable, Report
from surefit._runtime.progress import Progress
from surefit._runtime.threads import Jobs
from surefit._types import Floats
from surefit.errors import SurefitError

_COUNTS = ("poisson", "quasipoisson", "negative_binomial")


class Summary(Printable):
    """Coefficients and measures of fit. With several targets, each measure is an array.

    Its tests, effects and intervals all use its own `cov` and `level`.

    Attributes
    ----------
    cov : str or None
        The kind of covariance behind the errors.
    level : float
    response : str
    n : float
        Observations: the rows used, or the sum of frequency weights.
    n_dropped : int
        Rows left out by `missing="drop"`.
    rank, df_residual, df_null : int
    deviance, null_deviance, pearson_chi2 : float
        A quantile fit's deviance is its summed check loss.
    """

    def __init__(self, model: str, estimates: Estimates, n_jobs: int | None) -> None:
        self._model, self._estimates, self._n_jobs = model, estimates, n_jobs
        self._fit = fit = estimates.fit
        statistics, covariance = fit.statistics, estimates.covariance
        self.cov, self.level = None if covariance is None else covariance.type, estimates.level
        self.n, self.n_dropped, self.rank = int(statistics.n), fit.inputs.n_dropped, statistics.rank
        self.response = ", ".join(fit.response.names)
        self.df_residual = estimates.df_residual
        self.df_null = (self.n - fit.encoder.intercept) * estimates.n_equations
        self.deviance = self._per_target(statistics.deviance)
        self.null_deviance = self._per_target(statistics.null_deviance)
        self.pearson_chi2 = self._per_target(statistics.pearson)

    def _per_target(self, values: Floats) -> Any:
        return values if len(values) > 1 else float(values[0])

    @contextmanager
    def _working(self) -> Iterator[None]:
        with Jobs(self._n_jobs), Progress("Working"):
            yield

    @property
    def dispersion(self) -> Any:
        """1 where the family fixes it; otherwise Pearson's statistic over `df_residual`."""
        return self._per_target(self._estimates.dispersions)

    @property
    def r_squared(self) -> Any:
        """The share of the null deviance that the model explains."""
        null = self._fit.statistics.null_deviance
        return self._per_target(
            1 - self._fit.statistics.deviance / np.where(null > 0, null, np.nan)
        )

    @property
    def adj_r_squared(self) -> Any:
        is_defined = self.df_residual > 0 and self._fit.kind != "penalised"
        return 1 - (1 - self.r_squared) * self.df_null / (
            self.df_residual if is_defined else np.nan
        )

    @cached_property
    def overall_test(self) -> Test:
        """That all slopes are zero: by the fall in deviance, or by Wald's test if robust."""
        estimates = self._estimates
        estimates.require_errors("Tests")
        if self.cov == "classical" and self._fit.method != "firth":
            with np.errstate(divide="ignore", invalid="ignore"):
                fall = (self.null_deviance - self.deviance) / estimates.dispersions[0]
            return Test.of(fall, self.df_null - self.df_residual, estimates.df)
        grid = np.arange(len(estimates.coef)).reshape(estimates.n_equations, -1)
        slopes = grid[:, int(self._fit.encoder.intercept) :].ravel()
        with self._working():
            return Test.of(*hypotheses.wald_of_zeros(estimates, slopes), estimates.df)

    @property
    def f_statistic(self) -> float:
        """`overall_test` on the scale of F."""
        test = self.overall_test
        return test.statistic / (test.df or 1) if math.isinf(test.df_residual) else test.statistic

    @property
    def log_likelihood(self) -> Any:
        values = self._fit.statistics.log_likelihood
        if values is None:
            raise SurefitError(
                f"This {self._fit.response.family} model has no log-likelihood, AIC or BIC: "
                "quasi-likelihoods, Tweedie and quantile models, and sampling weights give none."
            )
        return self._per_target(values)

    def _criterion(self, price: float) -> Any:
        if self._fit.kind == "penalised":
            raise SurefitError("AIC and BIC count free coefficients, so they need alpha=0.")
        n_parameters = self.rank * self._estimates.n_equations + self._fit.statistics.n_nuisance
        return price * n_parameters - 2 * self.log_likelihood

    @property
    def aic(self) -> Any:
        """As in R, an estimated dispersion, theta or rho counts as a parameter."""
        return self._criterion(2)

    @property
    def bic(self) -> Any:
        return self._criterion(math.log(self.n))

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta."""
        response = self._fit.response
        return response.parameter if response.family == "negative_binomial" else None

    @property
    def theta_std_error(self) -> float:
        """NaN unless theta was estimated."""
        return math.nan if self.theta is None else self._fit.statistics.theta_error

    @property
    def power_std_error(self) -> float:
        """NaN unless Tweedie's power was estimated."""
        return self._fit.statistics.theta_error if self.theta is None else math.nan

    @cached_property
    def coefficients(self) -> Any:
        """A frame of `estimate`, `std_error`, `statistic`, `p_value`, `lower` and `upper` by term.

        Aliased terms are all NaN. A separated term shows the stand-in that predictions use.
        """
        estimates = self._estimates
        estimate = np.where(estimates.standing == Standing.ALIASED, np.nan, estimates.coef)
        return estimates.table(estimate, estimates.variances(), estimates.index)

    @cached_property
    def covariance(self) -> Any:
        """The covariance matrix of `coefficients`, as a frame."""
        estimates = self._estimates
        estimates.require_errors("Covariances")
        units = hypotheses.unit_rows(np.arange(len(estimates.coef)), len(estimates.coef))
        with self._working():
            matrix = estimates.covariance_of(units)
        lacking = estimates.standing != Standing.ESTIMATED
        matrix[lacking] = matrix[:, lacking] = np.nan
        return pd.DataFrame(matrix, estimates.index, estimates.index)

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient means, if anything."""
        family, link = self._fit.response.family, self._fit.response.link_function.name
        if link == "log":
            other = "risk ratio" if family == "binomial" else "mean ratio"
            return "rate ratio" if family in _COUNTS else other
        return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(link)

    def _require_ratios(self) -> None:
        if self.ratio_name is None:
            raise SurefitError("Coefficients are logarithms of ratios only under a log-like link.")

    @cached_property
    def ratios(self) -> Any:
        """A frame of `ratio`, `lower` and `upper`: odds ratios, rate ratios and the like."""
        self._require_ratios()
        logs = self.coefficients[["estimate", "lower", "upper"]].to_numpy(copy=True)
        logs[self._estimates.standing != Standing.ESTIMATED] = np.nan
        with np.errstate(over="ignore"):
            return pd.DataFrame(np.exp(logs), self._estimates.index, ["ratio", "lower", "upper"])

    def contrast(self, *combinations: Any) -> Any:
        """A frame like `coefficients`, for linear combinations of them.

        Each is text such as `"C(g)[T.b] - C(g)[T.c]"`, a dict of weights by name, or an array of
        weights. With several classes, `b:x` names the coefficient of `x` for class `b`.
        """
        with self._working():
            return hypotheses.contrast(self._estimates, combinations)

    def wald_test(self, *restrictions: Any) -> Test:
        """A joint test of equations such as `"x = 2 * z"`, or that whole terms are zero.

        Anything that `contrast` takes is tested against zero.
        """
        with self._working():
            return hypotheses.wald_test(self._estimates, restrictions)

    def marginal_effects(self, *columns: str, at: Mapping[str, Any] | None = None) -> Any:
        """Average marginal effects on the mean response, as a frame like `coefficients`.

        A numeric column gives its slope, through every term that uses it. A factor gives each
        level against the reference. By default all columns are reported, but for factors of more
        than 100 levels. `at` sets columns to one value in every row.
        """
        with self._working():
            return Margins(self._estimates).effects(columns, at or {})

    def average_predictions(self, *columns: str, at: Mapping[str, Any] | None = None) -> Any:
        """The mean prediction if every training row had each level or value of these columns.

        `at` sets a column to one value or to each of a list. It may set the exposure, to get rates.
        """
        with self._working():
            return Margins(self._estimates).predictions(columns, at or {})

    def predicted_contrast(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> Any:
        """The mean prediction with columns set as in `first`, less that as in `second`."""
        with self._working():
            return Margins(self._estimates).contrast(first, second)

    def relativities(self, *factors: str) -> Any:
        """Each level's ratio to the reference, with its limits, `exposure` and `observed` mean.

        By default it covers every factor that is in no interaction.
        """
        self._require_ratios()
        with self._working():
            return relativities(self._estimates, factors)

    def _report(self) -> Report:
        return summary_report(self)
