"""The lasso has given an effect to one of two columns that the rows cannot tell apart.

Take two standardised columns of correlation r, whose coefficients add up to b. Their difference
has the standard deviation `noise * sqrt(2 (1 - r) / n) / (curvature * (1 - r) + ridge)`, and one
of them is dropped whenever that difference would exceed b. So no resampling is needed.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._base.roles import Arguments
from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.linear._working import design_of
from surefit._checks.origins import distinct, origins
from surefit._checks.remedies import recast
from surefit._decisions.models import family_of
from surefit._design.design import Design
from surefit._linear.estimators.shrinkage import ElasticNet, Lasso
from surefit._runtime.messages import listed
from surefit._types import Floats

_MOST_EXAMINED = 24
_LEAST_CORRELATION = 0.8
_LEAST_EFFECT = 0.15  # in standard deviations of the linear predictor
_REAL_EFFECT = 4.5  # standard errors
_UNSTABLE, _STABLE = 1.645, 5.0  # b over that deviation; at the first, a tenth of samples drop one
_LEAST_RIDGE = 0.01  # as a share of the curvature


class _Information(NamedTuple):
    """For each output, at one row of mean weight."""

    noise: Floats  # the standard deviation of the score
    curvature: Floats


class _Pair(NamedTuple):
    kept: int
    rival: int
    correlation: float
    effect: float
    chance: float  # that one is dropped, if both matter equally
    ridge: float  # that would steady them, in the unit of `alpha * (1 - l1_ratio)`


def applies(context: Context) -> bool:
    tuning = context.model._fitted.tuning
    return tuning is not None and tuning.alpha * tuning.l1_ratio > 0


def _information(context: Context, eta: Floats) -> _Information:
    model, rows = context.model, context.rows
    if rows.classes is not None:
        chances = rows.call(model, "predict_proba").T[-len(eta) :]
        scores = (rows.y == np.arange(len(rows.classes))[-len(eta) :, None]) - chances
        curvatures = chances * (1 - chances)
    elif (family := family_of(model)) is None and model._fitted.response.link == "identity":
        scores, curvatures = rows.y - eta, np.ones_like(eta)
    else:
        family = family or model._family()
        terms = replace(family, link=model._fitted.response.link_function).terms(np, rows.y, eta)
        scores, curvatures = terms.score, terms.expected + np.zeros_like(eta)
    weight, n_rows = rows.weight / rows.weight.mean(), model._fitted.inputs.n_rows
    freedom = max(1 - np.count_nonzero(model._slopes()) / len(eta) / n_rows, 0.2)
    noise = np.sqrt(np.mean((weight * scores) ** 2, axis=1) / freedom)
    return _Information(noise, np.mean(weight * curvatures, axis=1))


def _columns(design: Design, chosen: Any) -> Floats:
    picks = np.zeros((len(chosen), design.n_columns))
    picks[np.arange(len(chosen)), chosen] = 1
    return design.matvec(picks)


def _ridge_units(context: Context, has_units: Any, deviations: Floats) -> Floats:
    """The curvature that `alpha * (1 - l1_ratio)` adds to each standardised column."""
    model, rows = context.model, context.rows
    is_scaled = has_units if model.standardize == "auto" else model.standardize
    units = np.where(is_scaled, 1.0, deviations**-2.0) * (1 - model.relax)
    response = model._fitted.response
    is_squared = (response.family, response.link) == ("gaussian", "identity")
    return np.asarray(units / rows.y.std() if is_squared else units)


def _pairs(context: Context, design: Design, table: Any, eta: Floats) -> Iterator[_Pair]:
    fit, weight = context.model._fitted, context.rows.weight
    means, squares = design.moments(weight)
    deviations = np.sqrt(np.maximum(squares - means**2, 0))
    deviations[deviations <= 1e-6 * np.abs(means)] = 0  # a constant, to the digits that are left
    effects, n_rows = fit.coef * deviations, fit.inputs.n_rows
    largest = np.argsort(-np.abs(effects), axis=None)[:_MOST_EXAMINED]
    outputs, chosen = np.unravel_index(largest[effects.flat[largest] != 0], effects.shape)
    if not len(chosen):
        return
    centred = (_columns(design, chosen) - means[chosen, None]) / deviations[chosen, None]
    correlations = design.rmatvec(centred * weight) / weight.sum() / deviations
    read = [()] * fit.encoder.intercept + origins(fit.encoder, fit.inputs)
    noise, curvature = _information(context, eta)
    units = _ridge_units(context, fit.encoder.has_units(table), deviations)
    ridge = fit.tuning.alpha * (1 - fit.tuning.l1_ratio)
    for k, j, row in zip(outputs, chosen, np.where(deviations > 0, correlations, 0), strict=True):
        for rival in np.flatnonzero(np.abs(row) >= _LEAST_CORRELATION):
            share = effects[k, rival] * np.sign(row[rival]) / effects[k, j]
            total, gap = abs(effects[k, j]) * (1 + share), max(1 - abs(row[rival]), 1e-14)
            if not (0 <= share <= 1 and set(read[j]).isdisjoint(read[rival])):
                continue
            if total < max(
                _LEAST_EFFECT * eta[k].std(), _REAL_EFFECT * noise[k] / curvature[k] / n_rows**0.5
            ):
                continue
            push = noise[k] * math.sqrt(2 * gap / n_rows) / total
            steadiness = (curvature[k] * gap + ridge * units[j]) / push
            if steadiness < _UNSTABLE:
                needed = max(_STABLE * push, _LEAST_RIDGE * curvature[k])
                needed /= units[j] / (1 - context.model.relax) if units[j] else 1.0
                chance = 2 * float(scipy.special.ndtr(-steadiness))
                yield _Pair(j, int(rival), row[rival], total / eta[k].std(), chance, needed)


def _remedy(context: Context, pairs: list[_Pair]) -> tuple[dict[str, Any], Any]:
    """The same L1 penalty, with enough ridge beside it."""
    model, tuning = context.model, context.model._fitted.tuning
    lasso, ridge = tuning.alpha * tuning.l1_ratio, max(pair.ridge for pair in pairs)
    arguments = {
        "alpha": float(f"{lasso + ridge:.2g}"),
        "l1_ratio": float(f"{lasso / (lasso + ridge):.2g}"),
    }
    arguments |= {"relax": 0.0} if model.relax else {}
    if not isinstance(model, Lasso):
        return arguments, None
    return arguments, partial(recast, ElasticNet, **arguments)


def run(context: Context) -> Iterator[Finding]:
    model, fit, given = context.model, context.model._fitted, context.rows.given
    new = model._read_new_rows(Arguments(context.X, None, None, given.exposure, given.offset))
    eta = model._predictors(new.table, new.offset, new.exposure)
    design = design_of(fit.encoder, new.table)
    pairs = sorted(_pairs(context, design, new.table, eta), key=lambda p: -p.effect * p.chance)
    if not pairs:
        return
    worst, names = pairs[0], fit.encoder.column_names()
    read = [()] * fit.encoder.intercept + origins(fit.encoder, fit.inputs)
    columns = distinct(read[j] for pair in pairs for j in pair[:2])
    kept, rival = names[worst.kept], names[worst.rival]
    more = columns[len(distinct(read[j] for j in worst[:2])) :]
    arguments, rebuild = _remedy(context, pairs)
    x, y = _columns(design, list(worst[:2]))
    yield Finding(
        "unstable_selection",
        graded(worst.effect * worst.chance, 0.1),
        columns,
        worst.chance,
        f"The effect credited to {kept!r} is real, but {rival!r} (correlation "
        f"{worst.correlation:.3f}) explains it as well. If both matter equally, about "
        f"{worst.chance:.0%} of samples drop one of them, so the choice between them is not a "
        "finding." + f" The same holds among {listed(more, 6)}." * bool(more),
        f"{'Use sf.ElasticNet(' if rebuild else 'Pass '}{spelled(arguments)}{')' * bool(rebuild)}, "
        "which shares the effect between them. selection_frequencies() shows every coefficient's.",
        breaks="coefficients",
        draw=partial(pictures.points, x, y, kept, rival),
        arguments={} if rebuild else arguments,
        rebuild=rebuild,
    )
