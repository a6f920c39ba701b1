"""A linear model at all of its rows: predictors, means and Pearson residuals."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from surefit._base.responses import exposure_is_offset, with_log_exposure
from surefit._checks.context import Context
from surefit._checks.finding import Skip
from surefit._data.table import Table
from surefit._linear.estimators.glm import GLM
from surefit._linear.results import LinearFit
from surefit._types import Floats, Integers
from surefit.families import FAMILIES, Family, family_named
from surefit.families._builtin import is_builtin
from surefit.families._links import Mean


def fit_of(context: Context) -> LinearFit:
    fit: LinearFit = context.model._fitted
    return fit


def family_of(model: Any) -> Family | None:
    """As fitted. Quantile and multinomial regression have none."""
    if isinstance(model, GLM):
        return family_named(model._family(), **model._estimated_parameters())
    return FAMILIES.get(model._fitted.response.family)


def is_likelihood_fit(context: Context) -> bool:
    """An ordinary fit of one family to independent rows, with the errors that follow from that."""
    fit = fit_of(context)
    is_plain = fit.covariance is not None and fit.method in ("", "firth")
    return is_plain and family_of(context.model) is not None


def errors_of(context: Context) -> str | None:
    covariance = fit_of(context).covariance
    return None if covariance is None else covariance.type


def variance_at(family: Family, eta: Floats, mean: Floats) -> Any:
    if not is_builtin(family):
        return family.variance(np, family.link.mean(np, eta), family.parameter)
    complement = 1 - mean if family.support[1] == 1 else math.nan
    log = np.log(mean) if family.name == "tweedie" and family.power else math.nan
    plain = Mean(mean, math.nan, math.nan, log, complement, math.nan)
    return family.variance(np, plain, family.parameter)


class Fitted:
    """Ask for it through `context.shared`.

    If the link cannot take an exposure as an offset, `y` is a rate, and `weight` allows for that.
    """

    def __init__(self, context: Context) -> None:
        model, rows, fit = context.model, context.all_rows, fit_of(context)
        imputation, table = fit.inputs.schema.imputation, context.whole_table
        self.table = (
            table if imputation is None or table.sparse is not None else imputation.apply(table)
        )
        self.family, self.link = family_of(model), fit.response.link_function
        self.y: Floats = rows.y.astype(np.float64, copy=False)
        self.weight, self.offset = rows.training.sample.weight, rows.offset
        self.repeats = self.weight if model.weight_type == "frequency" else None
        self.n = float(len(rows) if self.repeats is None else self.repeats.sum())
        if rows.exposure is not None and exposure_is_offset(self.link):
            self.offset = with_log_exposure(rows.offset, rows.exposure)
        elif rows.exposure is not None:
            power = 0 if self.family is None else self.family.power or 0
            self.y, self.weight = self.y / rows.exposure, rows.weight * rows.exposure ** (2 - power)
        self._model = model

    @cached_property
    def eta(self) -> Floats:
        """(output, row)."""
        eta: Floats = self._model._predictors(self.table, self.offset, None)
        return eta

    def eta_at(self, table: Table, rows: Integers) -> Floats:
        """A copy, at `rows`, whose features are `table`. Several classes never need all rows."""
        if len(self._model._fitted.coef) == 1:
            return self.eta[:, rows]
        eta: Floats = self._model._predictors(table, None, None)
        return eta

    @cached_property
    def mean(self) -> Floats:
        mean = self.link.inverse(self.eta[0])
        if self.family is not None and self.family.support != self.link.limits:
            low, high = self.family.support
            if not low < mean.min() <= mean.max() < high:
                raise Skip("some predictions are at or beyond the end of the family's range.")
        return mean

    @cached_property
    def pearson(self) -> Floats:
        """Zero in separated rows. A quantile's are the signs of its residuals, less their mean."""
        residuals = self.y - self.mean
        if self.family is None:
            residuals = self._model.quantile - (residuals < 0)
        elif self.family.power != 0:
            variance = variance_at(self.family, self.eta[0], self.mean)
            residuals /= np.sqrt(np.maximum(variance, 1e-300))
        return residuals if self.weight is None else residuals * np.sqrt(self.weight)
