"""A column that should multiply the mean, such as time at risk, is a feature or is left out."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from surefit._checks import pictures
from surefit._checks.bins import binned
from surefit._checks.context import Context
from surefit._checks.finding import Finding, spelled
from surefit._checks.keys import other_columns
from surefit._checks.linear._candidates import Feature, features_of
from surefit._checks.linear._fitted import Fitted, fit_of
from surefit._checks.linear._links import own_deviance, sample_deviance
from surefit._checks.linear._search import steps_of
from surefit._checks.linear._working import Working, outputs, sampled
from surefit._checks.remedies import formula_without
from surefit._data.categories import Categories
from surefit._formula.terms import terms_of
from surefit._linear.estimators.glm import GLM
from surefit._types import Floats
from surefit.plot._axes import label_axes

_NAMED_SO = re.compile(
    r"expos|^expo$|(person|policy|patient).?(year|time|month|day)|at.?risk", re.I
)
_MAY_BE_SO = re.compile(r"year|month|week|day|hour|time|duration|follow|service|pop|holders", re.I)
_LEAST_VARIATION = 0.1
_CLEAR_GAIN = 9.0  # in deviance; chance gives so much at most once in 700 runs


class Suspect(NamedTuple):
    column: str
    elasticity: float
    arguments: dict[str, Any]
    values: Floats  # in the sampled rows


def applies(context: Context) -> bool:
    fit = fit_of(context)
    is_total = fit.response.family in ("poisson", "quasipoisson", "negative_binomial", "tweedie")
    has_none = not (fit.inputs.has_exposure or fit.inputs.has_offset)
    return isinstance(context.model, GLM) and is_total and has_none and fit.response.link == "log"


def _elasticity(context: Context, feature: Feature, x: Floats, working: Working) -> float:
    """The slope of the column's own terms in its logarithm, which for an exposure is 1."""
    fit, logs = fit_of(context), np.log(x)
    logs -= np.average(logs, weights=working.weight)
    term = next(t for t in terms_of(fit.encoder) if t.label == feature.name.label)
    if feature.name.is_column:
        effect = fit.coef[0, term.start] * x
    else:
        own = np.zeros_like(fit.coef)
        own[:, term.columns] = fit.coef[:, term.columns]
        table = context.shared(sampled).table
        effect = fit.encoder.predictors(table, own, None, False, None)[0]
    return float(working.weight @ (effect * logs) / (working.weight @ logs**2))


def _weigh(context: Context, feature: Feature, x: Floats) -> Suspect | None:
    """A name can mislead, so the weaker it is, the more the data must say."""
    working, name = context.shared(outputs)[0], feature.column
    elasticity = _elasticity(context, feature, x, working)
    if not 0.2 < elasticity < 2:
        return None
    arguments = {"exposure": name, "formula": formula_without(context.model, [name])}
    suspect, is_hinted = Suspect(name, elasticity, arguments, x), _MAY_BE_SO.search(name)
    if _NAMED_SO.search(name):  # which in epidemiology may also be a dose
        evidence = elasticity * np.log(x).std() * working.weight.sum() ** 0.5
        return suspect if evidence > 3 * working.dispersion**0.5 else None
    bend = working.beyond_model(np.log(x)[None])[0]
    is_bent = bend @ working.residuals > 2 * (bend @ bend * working.dispersion) ** 0.5 + 1e-6
    if not (is_hinted or is_bent):
        return None
    proportional = context.model._settled().set_params(**arguments)
    fall = context.shared(own_deviance) - sample_deviance(context, proportional)
    curves = (s for s in steps_of(context, "curve") if s.candidate.features == (feature,))
    if any(fall < 0.85 * step.gain for step in curves):  # it bends otherwise
        return None
    least = _CLEAR_GAIN / 3 if is_hinted else _CLEAR_GAIN
    return suspect if fall / working.dispersion > least else None


def names_an_exposure(name: str) -> bool:
    return bool(_NAMED_SO.search(name) or _MAY_BE_SO.search(name))


def _power_of(context: Context, logs: Floats) -> float:
    """Of exp(logs), by which the means are best multiplied: Newton's steps on Poisson's score."""
    fitted, rows, power = context.shared(Fitted), context.sampled, 1.0
    weight = context.rows.weight
    y, mean = weight * fitted.y[rows], weight * fitted.mean[rows]
    for _ in range(3):
        tilted = mean * np.exp(power * logs)
        centred = logs - np.average(logs, weights=tilted)
        power += np.average(centred, weights=y) / np.average(centred**2, weights=tilted)
    return float(power)


def _left_out(context: Context) -> Suspect | None:
    """An unused column with a telling name, in proportion to which the model is off."""
    for name, (kind, x) in context.shared(other_columns).items():
        is_amount = kind == "number" and name not in context.table.names
        if isinstance(x, Categories) or not (is_amount and names_an_exposure(name) and x.min() > 0):
            continue
        working = context.shared(outputs)[0]
        logs = working.beyond_model(np.log(x)[None])[0]
        score, squares = logs @ working.residuals, logs @ logs
        if (
            squares > _LEAST_VARIATION**2 * working.weight.sum()
            and score > 4 * (squares * working.dispersion) ** 0.5
        ):
            elasticity = _power_of(context, np.nan_to_num(logs / working.root_weight))
            if 0.5 < elasticity < 2:  # from a half, the exposure fits better than none
                return Suspect(name, elasticity, {"exposure": name}, x)
    return None


def suspect(context: Context) -> Suspect | None:
    bins = context.shared(binned)
    if context.table.sparse is not None:
        return None
    is_positive = bins.numbers.min(axis=1, initial=np.inf) > 0
    for feature in sorted(
        context.shared(features_of), key=lambda f: not _NAMED_SO.search(f.column)
    ):
        if feature.place < len(is_positive) and is_positive[feature.place]:
            x = bins.numbers[feature.place]
            if x.std() > _LEAST_VARIATION * x.mean() and (found := _weigh(context, feature, x)):
                return found
    return _left_out(context)


def _draw(x: Floats, y: Floats, mean: Floats, label: str, ax: Any) -> None:
    ones = np.ones(len(x))
    pictures.trend(x, y, ones, label, "mean response", ax)
    ax.lines[-1].set_label("observed")
    ax.plot(*pictures.binned_means(x, mean, ones)[:2], color="C0", label="model")
    ax.axline((0, 0), slope=y.sum() / x.sum(), color="0.5", lw=0.8, label="proportional")
    ax.legend()
    label_axes(ax, label, "mean response")


def run(context: Context) -> Iterator[Finding]:
    if (found := context.shared(suspect)) is None:
        return
    name, fitted, rows = found.column, context.shared(Fitted), context.sampled
    is_logged = any(
        f.column == name and f.name.label.startswith("log")
        for f in context.shared(features_of)
        if not f.name.is_column
    )
    harm = "As a feature, it does not double the prediction when it doubles, nor give 0 at 0."
    if is_logged:
        harm = "Its coefficient is estimated rather than fixed at 1, so predictions are not rates."
    elif name not in context.table.names:
        harm = "The model leaves it out, so it predicts as much for a little of it as for a lot."
    yield Finding(
        "exposure_as_feature",
        "low" if is_logged else "high",
        (name,),
        found.elasticity,
        f"{name!r} acts as an exposure: 1% more of it gives {found.elasticity:.2f}% more response. "
        + harm,
        f"Pass {spelled(found.arguments)}.",
        breaks="predictions",
        arguments=found.arguments,
        draw=partial(_draw, found.values, fitted.y[rows], fitted.mean[rows], name),
    )
