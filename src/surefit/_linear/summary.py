"""The summary of a linear model."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from surefit._engines.fitting import Standing
from surefit._linear.cautions import cautions
from surefit._linear.results import Covariance, LinearFit
from surefit._linear.tables import Report, number
from surefit._runtime.messages import counted
from surefit._types import Floats
from surefit.errors import SurefitError

_COUNTS = ("poisson", "quasipoisson", "negative_binomial")


def reason_for_no_errors(fit: LinearFit) -> str:
    return {
        "penalised": "a penalty biases the coefficients. Fit with alpha=0 for inference.",
        "minimum_norm": "there are more columns than distinct rows, so the coefficients are only "
        "the solution of minimum norm.",
        "boundary": "the optimum is on the boundary of the family's range.",
        "regular": "the fit did not converge." if fit.statistics.rank else "nothing was estimated.",
    }[fit.kind]


class Summary:
    """Coefficients and measures of fit. With several targets, each measure is an array.

    Attributes
    ----------
    cov : str or None
        The kind of covariance behind the errors.
    level : float
    n : float
        Observations: the rows used, or the sum of frequency weights.
    n_dropped : int
        Rows left out by `missing="drop"`.
    rank, df_residual, df_null : int
    deviance, null_deviance, pearson_chi2 : float
    """

    def __init__(
        self, model: str, fit: LinearFit, covariance: Covariance | None, level: float
    ) -> None:
        self._model, self._fit, self._covariance = model, fit, covariance
        statistics = fit.statistics
        # A multinomial model's first class is the reference, unless a penalty treats all alike.
        self._first_output = int(len(fit.response.classes) > 2 and fit.kind != "penalised")
        self._n_equations = max(len(fit.response.classes) - 1, 1)
        self.cov, self.level = covariance and covariance.type, level
        self.n, self.n_dropped, self.rank = int(statistics.n), fit.inputs.n_dropped, statistics.rank
        self.df_residual = (self.n - self.rank) * self._n_equations
        self.df_null = (self.n - fit.encoder.intercept) * self._n_equations
        self.deviance = self._per_target(statistics.deviance)
        self.null_deviance = self._per_target(statistics.null_deviance)
        self.pearson_chi2 = self._per_target(statistics.pearson)

    def _per_target(self, values: Floats) -> Any:
        return values if len(values) > 1 else float(values[0])

    @property
    def _dispersions(self) -> Floats:
        pearson = self._fit.statistics.pearson
        if self._fit.response.fixed_dispersion:
            return np.ones(len(pearson))
        is_defined = self.df_residual > 0 and self._fit.kind != "penalised"
        return pearson / (self.df_residual if is_defined else np.nan)

    @property
    def dispersion(self) -> Any:
        """1 where the family fixes it; otherwise Pearson's statistic over `df_residual`."""
        return self._per_target(self._dispersions)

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

    @property
    def log_likelihood(self) -> Any:
        values = self._fit.statistics.log_likelihood
        if values is None:
            raise SurefitError(
                f"This {self._fit.response.family} model has no log-likelihood, AIC or BIC: "
                "quasi-likelihoods, Tweedie models and sampling weights give none."
            )
        return self._per_target(values)

    def _criterion(self, price: float) -> Any:
        if self._fit.kind == "penalised":
            raise SurefitError("AIC and BIC count free coefficients, so they need alpha=0.")
        n_parameters = self.rank * self._n_equations + self._fit.statistics.n_nuisance
        return price * n_parameters - 2 * self.log_likelihood

    @property
    def aic(self) -> Any:
        """As in R, an estimated dispersion or theta counts as a parameter."""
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
        return self._fit.statistics.theta_error

    @cached_property
    def _index(self) -> Any:
        response, terms = self._fit.response, self._fit.encoder.column_names()
        if len(self._fit.coef) == 1:
            return pd.Index(terms, name="term")
        outputs = response.classes[self._first_output :] or response.names
        return pd.MultiIndex.from_product(
            [outputs, terms], names=["class" if response.classes else "target", "term"]
        )

    def _standard_errors(self) -> Floats:
        standing, covariance = self._fit.standing[self._first_output :], self._covariance
        if covariance is None or (self.df_residual <= 0 and covariance.type != "classical"):
            return np.full(standing.size, np.nan)
        variances = covariance.variances(self._dispersions)
        return np.where(standing.ravel() == Standing.ESTIMATED, np.sqrt(variances).ravel(), np.nan)

    @cached_property
    def coefficients(self) -> Any:
        """A frame of `estimate`, `std_error`, `statistic`, `p_value`, `lower` and `upper` by term.

        Aliased terms are all NaN. A separated term shows the stand-in that predictions use.
        """
        outputs = slice(self._first_output, None)
        aliased = self._fit.standing[outputs] == Standing.ALIASED
        estimate = np.where(aliased, np.nan, self._fit.coef[outputs]).ravel()
        error, tail = self._standard_errors(), (1 - self.level) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = estimate / error
        if self._fit.response.fixed_dispersion:
            p_value, reach = 2 * scipy.special.ndtr(-abs(statistic)), -scipy.special.ndtri(tail)
        else:
            p_value = 2 * scipy.special.stdtr(self.df_residual, -abs(statistic))
            reach = -scipy.special.stdtrit(self.df_residual, tail)
        values = (
            estimate,
            error,
            statistic,
            p_value,
            estimate - reach * error,
            estimate + reach * error,
        )
        names = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
        return pd.DataFrame(np.column_stack(values), self._index, names)

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient means, if anything."""
        family, link = self._fit.response.family, self._fit.response.link_function.name
        if link == "log":
            return (
                "rate ratio"
                if family in _COUNTS
                else "risk ratio"
                if family == "binomial"
                else "mean ratio"
            )
        return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(link)

    @cached_property
    def ratios(self) -> Any:
        """A frame of `ratio`, `lower` and `upper`: odds ratios, rate ratios and the like."""
        if self.ratio_name is None:
            raise SurefitError("Coefficients are logarithms of ratios only under a log-like link.")
        table = self.coefficients[["estimate", "lower", "upper"]].rename(
            columns={"estimate": "ratio"}
        )
        table.loc[self._fit.standing[self._first_output :].ravel() != Standing.ESTIMATED] = np.nan
        with np.errstate(over="ignore"):
            return np.exp(table)

    def _title(self) -> str:
        response = self._fit.response
        title = f"{self._model} of {', '.join(response.names)}"
        if len(response.classes) == 2:
            title += f" ({response.classes[1]!r} against {response.classes[0]!r})"
        elif self._first_output:
            title += f" (against {response.classes[0]!r})"
        power = f" (power {response.parameter:g})" * bool(
            response.family == "tweedie" and response.parameter
        )
        return f"{title}: {response.family}{power} family, {response.link_function.name} link"

    def _measures(self) -> list[tuple[str, str]]:
        fit = self._fit
        dropped = f" ({counted(self.n_dropped, 'row')} dropped for nulls)" * bool(self.n_dropped)
        df = "" if fit.kind == "penalised" else f" on {self.df_residual:,} df"
        measures = [
            ("Observations", f"{self.n:,}{dropped}"),
            ("Deviance", f"{number(self.deviance, 7)}{df}"),
            ("Null deviance", f"{number(self.null_deviance, 7)} on {self.df_null:,} df"),
            ("R²", number(self.r_squared)),
            (
                "Dispersion",
                "1 (fixed)" if fit.response.fixed_dispersion else number(self.dispersion),
            ),
        ]
        if self.theta is not None:
            error = self.theta_std_error
            measures.append(
                ("Theta", number(self.theta) + f" (error {number(error)})" * (error > 0))
            )
        if fit.statistics.log_likelihood is not None:
            measures.append(("Log-likelihood", number(self.log_likelihood, 7)))
            if fit.kind != "penalised":
                measures += [("AIC", number(self.aic, 7)), ("BIC", number(self.bic, 7))]
        state = "converged" if fit.certificate.converged else "NOT converged"
        steps = counted(fit.certificate.iterations, "step")
        return [
            *measures,
            ("Solver", f"{state} in {steps}, decrement {fit.certificate.decrement:.0e}"),
        ]

    def _report(self) -> Report:
        table, percent = self.coefficients, f"{100 * self.level:g}%"
        letter = "z" if self._fit.response.fixed_dispersion else "t"
        columns = {"estimate": table["estimate"]}
        bounds, notes = table, [message for message, _ in cautions(self._fit)]
        if self.cov is None:
            notes.insert(0, f"No standard errors: {reason_for_no_errors(self._fit)}")
        else:
            columns |= {
                "std error": table["std_error"],
                letter: table["statistic"],
                "p": table["p_value"],
            }
            notes.insert(0, f"Errors are {self.cov}.")
        if self.ratio_name is not None:
            bounds = self.ratios
            columns[self.ratio_name] = bounds["ratio"]
            notes[0] += f" Intervals are for the {self.ratio_name}." * (self.cov is not None)
        if self.cov is not None:
            columns |= {f"{percent} lower": bounds["lower"], "upper": bounds["upper"]}
        standing = self._fit.standing[self._first_output :].ravel()
        remarks = [Standing(code).name.lower() if code else "" for code in standing]
        return Report(self._title(), pd.DataFrame(columns), remarks, self._measures(), notes)

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()
