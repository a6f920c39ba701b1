"""Residuals, influence and leave-one-out error, all from the one fit."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from surefit._engines.glm.leverage import Deletion, deletions
from surefit._engines.losses.single import FamilyLoss, SquaredLoss
from surefit._linear.inference.collinearity import Collinearity
from surefit._linear.inference.estimates import Estimates
from surefit._linear.study import Study
from surefit._runtime.messages import counted
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

Columns = dict[str, Floats]


class Diagnostics:
    """How well a linear model fits each training row, and how much each row and term matters.

    Attributes
    ----------
    rows : DataFrame
        For each row used: `fitted`, the residuals `response`, `pearson`, `deviance`, `working`,
        `standardized`, `studentized` and `leave_one_out`, then `leverage` and `cooks_distance`.
    effective_df : float
        The sum of the leverages: the rank, unless there is a penalty.
    gcv : float
        Generalised cross-validation's estimate of `loo_error`.
    """

    def __init__(self, estimates: Estimates, means: Callable[[Study], Floats]) -> None:
        estimates.require_one_target("Diagnostics")
        self._revisit, study = estimates.revisit, estimates.revisit()
        fit, n, repeats = study.fit, study.n, study.request.repeats
        if fit.optimum.root is None or fit.kind == "boundary" or not fit.converged:
            raise SurefitError(
                "Leverages need a converged fit inside the family's range. Any penalty must be "
                "plain ridge, on at most 12,000 coefficients."
            )
        counts = np.ones(study.design.n_rows) if repeats is None else repeats
        deletion = deletions(fit.optimum, repeats)
        self.effective_df = float(np.sum(deletion.leverage * counts))
        columns, left_out = _residuals(study, deletion, means(study), counts)
        df = n * estimates.n_equations - self.effective_df
        dispersion = 1.0 if estimates.fit.response.fixed_dispersion else None
        if dispersion is None:
            dispersion = estimates.fit.statistics.pearson[0] / df if df > 0.5 else math.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            if "pearson" in columns:
                is_fixed = estimates.fit.response.fixed_dispersion
                columns |= _scaled(
                    columns, deletion, dispersion, None if is_fixed else fit.totals[0], df
                )
            distance = (
                np.sum(deletion.scores * deletion.shifts, axis=0) * fit.loss.target_units[0] ** 2
            )
            columns["leverage"] = deletion.leverage
            columns["cooks_distance"] = distance / (dispersion * self.effective_df)
        total = n if fit.loss.weight is None else float(fit.loss.weight.sum())
        self._n_fitted_exactly = int(np.count_nonzero(np.isnan(deletion.scores[0])))
        self._loo_error = float(np.sum(left_out * counts) / total)
        room = df / (n * estimates.n_equations)
        self.gcv = float(fit.totals[0] / total / room**2) if room > 1e-9 else math.nan
        self.rows = pd.DataFrame(columns, _row_labels(study))

    @property
    def loo_error(self) -> float:
        """The mean deviance of each row, from a fit to all the others.

        For least squares and ridge that is the exact leave-one-out mean squared error. For other
        families each of those fits is one Newton step from this one.
        """
        if self._n_fitted_exactly:
            raise DataError(
                f"The leave-one-out error is undefined: {counted(self._n_fitted_exactly, 'row')} "
                "cannot be predicted from the others, as the only row of a level cannot. Merge "
                "rare levels, or use gcv."
            )
        return self._loo_error

    @cached_property
    def _collinearity(self) -> tuple[Any, float]:
        found = Collinearity(self._revisit())
        return found.inflation(), found.condition_number()

    @property
    def vif(self) -> Any:
        """By term: `vif`, generalised if `df` is above 1, and how much it widens each error."""
        return self._collinearity[0]

    @property
    def condition_number(self) -> float:
        """Of the centred and scaled columns, at the fit's weights; 1 if they are orthogonal."""
        return self._collinearity[1]

    def __repr__(self) -> str:
        worst = self.rows.nlargest(5, "cooks_distance").to_string(float_format="{:.4g}".format)
        left_out = "undefined" if self._n_fitted_exactly else f"{self._loo_error:.6g}"
        return (
            f"Leave-one-out error {left_out}, GCV {self.gcv:.6g}, on {self.effective_df:.4g} "
            f"effective df.\n\nThe most influential of {len(self.rows):,} rows:\n{worst}"
        )


def _row_labels(study: Study) -> Any:
    source, used = study.training.source, study.training.sample.table.origin
    labels = pd.RangeIndex(source.n_rows) if source.index is None else source.index
    return labels if used is None else labels[used]


def _residuals(
    study: Study, deletion: Deletion, means: Floats, counts: Floats
) -> tuple[Columns, Floats]:
    """Those of one observation in each row, and its deviance when it is left out."""
    optimum, y = study.fit.optimum, study.problem.y[0]
    loss = optimum.objective.loss
    weight = (1.0 if loss.weight is None else loss.weight) / counts
    eta = optimum.design.matvec(optimum.coef, loss.offset)
    if not isinstance(loss, FamilyLoss | SquaredLoss):
        own, zeros = (y.astype(np.intp), np.arange(len(y))), np.zeros((1, len(y)))
        left_out = scipy.special.log_softmax(np.vstack([zeros, eta - deletion.shifts]), axis=0)
        fitted = scipy.special.log_softmax(means, axis=0)[own]
        if study.fit.separated_rows is not None:
            left_out[own] = np.where(study.fit.separated_rows, fitted, left_out[own])
        columns = {"fitted": np.exp(fitted), "deviance": np.sqrt(-2 * weight * fitted)}
        return columns, -2 * weight * left_out[own]
    columns = {"fitted": means[0], "response": y - means[0]}
    if isinstance(loss, SquaredLoss):
        unit = study.fit.loss.target_units[0]
        working = (loss.targets() - eta)[0] * unit
        scaled, left_out = working * np.sqrt(weight), working + deletion.shifts[0] * unit
        columns |= {"pearson": scaled, "deviance": scaled, "working": working}
        rate = 1.0 if study.training.sample.exposure is None else study.training.sample.exposure
        return columns | {"leave_one_out": left_out * rate}, weight * left_out**2
    family, sign, counted_rows = loss.family, np.sign(columns["response"]), weight > 0
    with np.errstate(all="ignore"):  # separated rows have no weight, and residuals of zero
        now, then = (family.terms(np, loss.values, e[0]) for e in (eta, eta - deletion.shifts))
        for name, squares in (("pearson", now.pearson), ("deviance", now.deviance)):
            columns[name] = np.where(counted_rows, sign * np.sqrt(weight * np.abs(squares)), 0)
        columns["working"] = np.where(counted_rows, now.score / now.expected, np.nan)
        share = family.link.inverse((eta - deletion.shifts)[0]) / family.link.inverse(eta[0])
        columns["leave_one_out"] = y - means[0] * np.where(counted_rows, share, 1)
        return columns, np.where(counted_rows, weight * then.deviance, 0)


def _scaled(
    columns: Columns, deletion: Deletion, dispersion: float, deviance: float | None, df: float
) -> Columns:
    """R's rstandard and rstudent. `deviance` is given if the dispersion is estimated."""
    leverage, residual = deletion.leverage, columns["deviance"]
    room = np.where(np.isnan(deletion.scores[0]), np.nan, 1 - leverage)
    squares = residual**2 + leverage * columns["pearson"] ** 2 / room
    without = 1.0 if deviance is None else (deviance - residual**2 / room) / (df - 1)
    return {
        "standardized": residual / np.sqrt(dispersion * room),
        "studentized": np.sign(residual) * np.sqrt(squares / without),
    }
