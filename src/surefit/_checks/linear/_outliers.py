"""Finding the few rows that do not follow a linear model, and yet move it."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._checks.bins import binned
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Skip
from surefit._checks.linear._fitted import Fitted, fit_of
from surefit._checks.linear._working import Working, encode, outputs, outputs_at, sampled
from surefit._data.scan import HIGH, LOW
from surefit._types import Floats, Integers
from surefit.errors import SurefitError

_MOST_ROWS = 10  # more outliers than this are a feature of the data
_MOST_ADDED = 30


class Pulls(NamedTuple):
    rows: Integers  # among all
    working: Working
    leverage: Floats  # in the whole fit
    shifts: Floats  # how far each row moves the coefficients, in squared standard errors


class Outliers(NamedTuple):
    pulls: Pulls
    marked: Integers  # among those of `pulls`
    errors: float  # how far they move the coefficients, in standard errors
    size: float  # and the predictions, in standard deviations of the noise
    without: Context  # a refit to the other rows


def _largest(sizes: Floats, least: float) -> Integers:
    rows = np.flatnonzero(sizes > least)
    return rows[np.argsort(-sizes[rows], kind="stable")[:_MOST_ADDED]]


def _far_rows(context: Context) -> Integers:
    """Those, among all, whose residual or value is extreme enough to move so large a fit."""
    fitted, table = context.shared(Fitted), context.whole_table
    reach = min(context.n_rows**0.5 / 20, 25)
    found: list[Integers] = [np.empty(0, np.intp)]
    residuals = fitted.pearson
    least = reach * np.sqrt(np.mean(np.sort(residuals[context.sampled] ** 2)[:-_MOST_ROWS]))
    if max(residuals.max(), -residuals.min()) > least:
        found.append(_largest(np.abs(residuals), least))
    if table.sparse is None and table.numbers.width:
        some = np.sort(context.shared(binned).numbers[:, ::8])[:, 2:-2]
        centres, spreads, ends = some.mean(axis=1), some.std(axis=1), table.numbers.scan().found
        is_far = np.maximum(ends[HIGH] - centres, centres - ends[LOW]) > reach * spreads
        for k in np.flatnonzero(is_far & (spreads > 0)):
            found.append(
                _largest(np.abs(table.numbers.columns()[k] - centres[k]), reach * spreads[k])
            )
    return np.unique(np.concatenate(found))


def _pulls(context: Context) -> Pulls:
    rows, working = context.sampled, context.shared(outputs)[0]
    if len(rows) == context.n_rows:
        leverage = working.leverage
    elif len(far := _far_rows(context)):
        rows = np.union1d(rows, far)
        encoded, is_far = encode(context, rows), np.isin(rows, far)
        own = outputs_at(context, encoded)[0]
        stands_for = np.where(is_far, 1, context.n_rows / len(rows))
        working = Working(
            encoded.design,
            own.eta,
            own.score * stands_for,
            own.weight * stands_for,
            own.repeats * stands_for,
        )
        leverage = working.leverage * is_far
    else:
        leverage = np.zeros(len(rows))
    pearson = context.shared(Fitted).pearson[rows]
    repeats = context.shared(Fitted).repeats
    squares = pearson**2 / (1 if repeats is None else repeats[rows])
    shifts = np.where(leverage < 1 - 1e-9, leverage * squares / (1 - leverage) ** 2, 0)
    return Pulls(rows, working, leverage, shifts / working.dispersion)


def _marked(context: Context, pulls: Pulls) -> Integers:
    """Among `pulls`: rows that pull hard, and are too far from the others' fit for chance.

    Each row's share of the level is its share of the leverage, where an outlier does most harm.
    """
    fitted, working = context.shared(Fitted), pulls.working
    (hard,) = np.nonzero(pulls.shifts > 0.5)
    if not len(hard):
        return hard
    assert fitted.family is not None
    rows, leverage = pulls.rows[hard], pulls.leverage[hard]
    terms = fitted.family.terms(np, fitted.y[rows], fitted.eta[0, rows])
    prior = 1 if fitted.weight is fitted.repeats or fitted.weight is None else fitted.weight[rows]
    # Williams' estimate of the fall in deviance when the row is left out.
    falls = prior * (terms.deviance + terms.pearson * leverage / (1 - leverage))
    squares = prior * terms.pearson / (1 - leverage)
    noise = np.maximum(working.dispersion * working.df - squares, 0) / (working.df - 1)
    if fitted.family.fixed_dispersion:
        noise = np.maximum(noise, 1)
    p_values = scipy.special.fdtrc(1, working.df - 1, falls / noise)
    hard = hard[p_values < LEVEL * leverage / working.rank]
    return np.asarray(hard[np.argsort(-pulls.shifts[hard], kind="stable")[:_MOST_ROWS]])


def _squared_shift(context: Context, refit: Any, rows: Integers) -> float:
    """Of the coefficients, in the refit's errors. It compares predictions, since knots may move."""
    working, fit = context.shared(outputs)[0], refit._fitted
    change = refit._predictors(context.shared(sampled).table, None, None)[0] - working.eta
    weight = working.weight * ~np.isin(context.sampled, rows)
    noise = fit.statistics.pearson[0] / max(fit.statistics.n - fit.statistics.rank, 1)
    noise = max(noise, 1.0) if fit.response.fixed_dispersion else noise
    return float(weight @ change**2 * context.n_rows / len(weight) / noise)


def outliers(context: Context) -> Outliers | None:
    """One Newton step picks them, and a refit confirms them. Ask through `context.shared`."""
    if not context.is_training:
        raise Skip("these are not the rows that the model was fitted to.")
    pulls, least = _pulls(context), min(max(fit_of(context).statistics.rank / 2, 4), 20)
    marked = _marked(context, pulls)
    if pulls.shifts[marked].sum() < least / 4:
        return None
    others = context.all_rows.take(np.delete(np.arange(context.n_rows), pulls.rows[marked]))
    try:
        refit = others.fit(context.model._settled())
        squares = _squared_shift(context, refit, pulls.rows[marked])
    except SurefitError as error:
        raise Skip(f"the model cannot be fitted without its outliers. {error}") from error
    if not squares >= least:
        return None
    without = Context(refit, others.given, others.clusters, context.time, context.seed)
    size = math.sqrt(squares / context.shared(Fitted).n)
    return Outliers(pulls, marked, math.sqrt(squares), size, without)
