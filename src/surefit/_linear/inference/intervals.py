"""Intervals for coefficients that do not assume a quadratic likelihood: profile and bootstrap."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from surefit._engines.glm.fitting import Standing, dependent_columns
from surefit._engines.uncertainty.profile import profile_reaches
from surefit._linear.inference.anova import reason_against_likelihood
from surefit._linear.inference.covariances import Errors, clusters_of, periods_of
from surefit._linear.inference.estimates import Estimates
from surefit._linear.inference.hypotheses import Names
from surefit._linear.study import Study
from surefit._runtime import progress
from surefit._runtime.messages import listed, warn
from surefit._runtime.threads import for_each
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError, SurefitWarning

_MOST_LOST_SHARE = 0.1


def positions_of(estimates: Estimates, terms: str | Sequence[str] | None) -> Integers:
    if terms is None:
        return np.arange(len(estimates.coef))
    names, terms = Names(estimates), [terms] if isinstance(terms, str) else terms
    return np.concatenate([np.empty(0, np.intp), *map(names.require, terms)])


def _table(estimates: Estimates, positions: Integers, limits: Floats, cause: str) -> Any:
    standing, names = estimates.standing[positions], Names(estimates).labels
    limits[standing != Standing.ESTIMATED] = np.nan
    if (lost := positions[np.isnan(limits).any(axis=1) & (standing == Standing.ESTIMATED)]).size:
        warn(f"A limit is missing for {listed(names[k] for k in lost)}: {cause}", SurefitWarning)
    estimate = np.where(standing == Standing.ALIASED, np.nan, estimates.coef[positions])
    columns = ["estimate", "lower", "upper"]
    return pd.DataFrame(np.column_stack([estimate, limits]), estimates.index[positions], columns)


def by_profile(estimates: Estimates, positions: Integers) -> Any:
    if reason := reason_against_likelihood(estimates):
        raise SurefitError(f"There is no profile interval: {reason}. Use method='bootstrap'.")
    estimates.require_errors("Profile intervals")
    response, reaches = estimates.fit.response, np.full((len(positions), 2), np.nan)
    if (response.family, response.link) == ("gaussian", "identity"):  # the loss is a parabola
        reaches[:] = np.sqrt(estimates.variances()[positions, None]) * [-1, 1] * estimates.reach
    elif (wanted := estimates.standing[positions] == Standing.ESTIMATED).any():
        rise = estimates.dispersions[0] * estimates.reach**2 / 2
        reaches[wanted] = profile_reaches(estimates.revisit().fit.optimum, positions[wanted], rise)
    cause = "the likelihood does not fall far enough within the family's range."
    return _table(estimates, positions, estimates.coef[positions, None] + reaches, cause)


def _resampler(study: Study, errors: Errors) -> Callable[[np.random.Generator], Array]:
    """Gives how many times each row is drawn, as a multiple of its weight."""
    repeats, n_rows = study.request.repeats, study.design.n_rows
    if errors.cov == "newey_west":
        codes, n_groups, lags = periods_of(study, errors)
    elif errors.cov == "cluster":
        (codes, n_groups, lags), *others = clusters_of(study, errors)
        if others:
            raise SurefitError("The bootstrap resamples clusters of one column, not of two.")
    elif repeats is not None:
        return lambda rng: rng.multinomial(int(study.n), repeats / study.n) / repeats
    else:
        codes, n_groups, lags = np.arange(n_rows), n_rows, 0

    def draw(rng: np.random.Generator) -> Array:
        starts = rng.integers(n_groups, size=-(-n_groups // (lags + 1)))
        drawn = (starts[:, None] + np.arange(lags + 1)).ravel()[:n_groups] % n_groups
        return np.bincount(drawn, minlength=n_groups)[codes]

    return draw


def _refit(study: Study, counts: Array) -> Floats:
    """NaN for a coefficient that these rows leave open, and infinite for one that they separate."""
    whole, rows = study.fit, np.flatnonzero(counts)
    lost, kept = np.full(whole.coef.shape, np.nan), whole.standing[0] != Standing.ALIASED
    loss = whole.loss.take(rows, counts[rows].astype(np.float64))
    start = whole.coef[:, kept] if whole.separated_rows is None else None
    request = dataclasses.replace(study.request, repeats=None, start=start)
    if loss.n_grams > 1 and len(np.unique(loss.values[0])) <= loss.n_outputs:
        return lost
    try:
        fit = study.solve(design := study.design.select(kept).take(rows), loss, request)
    except DataError:
        return lost
    if fit.converged and fit.kind != "minimum_norm":
        runaway = np.copysign(np.inf, fit.coef - whole.coef[:, kept])
        coef = np.where(fit.standing == Standing.SEPARATED, runaway, fit.coef)
        lost[:, kept] = np.where(dependent_columns(design, fit), np.nan, coef)
    return lost


def by_bootstrap(
    estimates: Estimates, positions: Integers, errors: Errors, n_resamples: int, seed: Any
) -> Any:
    """Percentile intervals. Each resample has its own random stream, so threads change nothing."""
    estimates.require_errors("Bootstrap intervals")
    if estimates.fit.method in ("gls", "ar1"):
        raise SurefitError("Resampling rows would break the correlation that this model assumes.")
    study, draws = estimates.revisit(), list[Floats]()
    draw = _resampler(study, errors)

    def keep(coef: Floats) -> None:
        draws.append(coef.ravel()[positions])
        progress.report("resample {} of {}", len(draws), n_resamples)

    streams = np.random.default_rng(seed).spawn(n_resamples)
    for_each(lambda rng: _refit(study, draw(rng)), streams, keep)
    ordered = np.sort(draws, axis=0)  # NaN comes last
    counts = np.count_nonzero(~np.isnan(ordered), axis=0)
    rank = np.maximum(np.floor((counts + 1) * (1 - estimates.level) / 2 + 1e-9).astype(int), 1)
    limits = np.take_along_axis(ordered, np.array([rank - 1, counts - rank]), axis=0).T
    limits[counts < (1 - _MOST_LOST_SHARE) * n_resamples] = np.nan
    return _table(estimates, positions, limits, "too many resamples lack the rows to estimate it.")
