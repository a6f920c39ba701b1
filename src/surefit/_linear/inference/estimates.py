"""Coefficients with a covariance and a level: all that Wald inference needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from surefit._engines.glm.fitting import Standing
from surefit._engines.uncertainty.covariance import Factors, Sandwich
from surefit._linear.results import Covariance, LinearFit
from surefit._linear.study import Study
from surefit._types import Array, Floats
from surefit.errors import SurefitError

_COLUMNS = pd.Index(["estimate", "std_error", "statistic", "p_value", "lower", "upper"])


def reason_for_no_errors(fit: LinearFit) -> str:
    if fit.kind == "regular" and fit.certificate.converged and fit.statistics.rank:
        return "the residuals are all the same, so their density cannot be estimated."
    if fit.descent is not None:
        return "partial_fit only comes near the optimum. Use fit for inference."
    if fit.posterior is not None:
        return "a Bayesian model has a posterior instead. Use posterior() or predict_interval()."
    return {
        "penalised": "a penalty or bound biases the coefficients. Fit with alpha=0 and no bounds "
        "for inference.",
        "minimum_norm": "there are more columns than distinct rows, so the coefficients are only "
        "the solution of minimum norm.",
        "boundary": "the optimum is on the boundary of the family's range.",
        "regular": "the fit did not converge." if fit.statistics.rank else "nothing was estimated.",
    }[fit.kind]


@dataclass
class Estimates:
    """Vectors of coefficients hold each class or target in turn, without a reference class."""

    fit: LinearFit
    covariance: Covariance | None
    level: float
    revisit: Callable[..., Study]  # reads the training rows again; see `_revisit`
    sandwiches: Callable[[Study], list[Sandwich]]  # those behind `covariance`

    @property
    def outputs(self) -> slice:
        """A multinomial model's first class is the reference, unless a penalty treats all alike."""
        return slice(int(len(self.fit.response.classes) > 2 and self.fit.kind != "penalised"), None)

    @property
    def coef(self) -> Floats:
        return self.fit.coef[self.outputs].ravel()

    @property
    def standing(self) -> Array:
        return self.fit.standing[self.outputs].ravel()

    @cached_property
    def index(self) -> Any:
        response, terms = self.fit.response, self.fit.encoder.column_names()
        if len(self.fit.coef) == 1:
            return pd.Index(terms, name="term")
        return pd.MultiIndex.from_product(
            [response.classes[self.outputs] or response.names, terms],
            names=["class" if response.classes else "target", "term"],
        )

    @property
    def n_equations(self) -> int:
        return max(len(self.fit.response.classes) - 1, 1)

    @property
    def df_residual(self) -> int:
        return (int(self.fit.statistics.n) - self.fit.statistics.rank) * self.n_equations

    @property
    def df(self) -> float:
        """Of t and F tests; infinite for z and chi-squared tests."""
        if self.covariance is not None and self.covariance.type == "cluster":
            return min(self.covariance.n_groups) - 1
        return math.inf if self.fit.response.fixed_dispersion else self.df_residual

    @property
    def dispersions(self) -> Floats:
        pearson = self.fit.statistics.pearson
        if self.fit.response.fixed_dispersion:
            return np.ones(len(pearson))
        is_defined = self.df_residual > 0 and self.fit.kind != "penalised"
        return pearson / (self.df_residual if is_defined else np.nan)

    @property
    def reach(self) -> float:
        """Half an interval's width, in standard errors."""
        return -float(scipy.special.stdtrit(self.df, (1 - self.level) / 2))

    def require_errors(self, wanted: str) -> None:
        """`wanted` is plural, such as "Wald tests"."""
        if self.covariance is None:
            raise SurefitError(f"{wanted} need errors, but {reason_for_no_errors(self.fit)}")
        self.require_one_target(wanted)
        if self.df_residual <= 0 and not self.fit.response.fixed_dispersion:
            raise SurefitError(f"{wanted} need more observations than coefficients.")

    def require_one_target(self, wanted: str) -> None:
        if len(self.fit.response.names) > 1:
            raise SurefitError(f"{wanted} are for one target at a time. Fit each one alone.")

    def factors(self, target: int = 0) -> Factors:
        assert self.covariance is not None
        return self.covariance.factors(target, self.dispersions[target])

    def variances(self) -> Floats:
        if self.covariance is None or (self.df_residual <= 0 and self.covariance.root is not None):
            return np.full(len(self.coef), np.nan)
        found = [self.factors(target).diagonal() for target in range(len(self.dispersions))]
        return np.where(self.standing == Standing.ESTIMATED, np.concatenate(found), np.nan)

    def covariance_of(self, contrasts: Floats, study: Study | None = None) -> Floats:
        assert self.covariance is not None
        own = self.covariance.own
        if (
            own is None
            or not self.covariance.n_groups
            or np.count_nonzero(abs(contrasts).sum(0) * own[0]) < 2
        ):
            return self.factors().of(contrasts)
        (sandwich,) = self.sandwiches(study or self.revisit(in_chunks=True))
        return sandwich.of(contrasts, self.standing != Standing.ALIASED)

    def root_of(self, variances: Floats) -> Floats:
        """Two-way clustering can give a negative variance. Otherwise that is only rounding."""
        is_two_way = self.covariance is not None and len(self.covariance.n_groups) == 2
        return np.asarray(np.sqrt(np.where(variances < 0, np.nan if is_two_way else 0, variances)))

    def table(self, estimate: Floats, variances: Floats, index: Any) -> Any:
        """Tests against zero, and intervals."""
        error = self.root_of(variances)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = estimate / error
        p_value, reach = 2 * scipy.special.stdtr(self.df, -abs(statistic)), self.reach * error
        values = estimate, error, statistic, p_value, estimate - reach, estimate + reach
        return pd.DataFrame(np.column_stack(values), index, _COLUMNS.copy())
