"""From a sample's response, weights, offset and exposure to what boosting minimises."""

import dataclasses
import math
from typing import Any

import numpy as np

from surefit._base.responses import family_problem
from surefit._base.sample import Sample
from surefit._engines.boosting import losses
from surefit._engines.boosting.gradients import HUBER_MEDIANS
from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.quantiles import weighted_quantile
from surefit._engines.glm.starting import null_point
from surefit._engines.losses.single import FamilyLoss, weighted_mean
from surefit._trees.weights import are_repeats, mean_weight
from surefit._types import Floats, Integers
from surefit.errors import DataError, SurefitError
from surefit.families import FAMILIES, Family

ROBUST_LOSSES = ("absolute", "quantile", "huber")


def require_unbounded_link(family: Family) -> None:
    (low, high), link = family.support, family.link
    stays_inside = low <= link.limits[0] and link.limits[1] <= high
    if not (stays_inside and (link.unitless or link.name == "identity")):
        raise SurefitError(
            f"With the {link.name} link, a sum of trees could give a mean that the {family.name} "
            "family does not allow. Leave out link=."
        )


def family_objective(sample: Sample, family: Family, y: Floats) -> Objective:
    """Its baseline is left at zero, as in all of these, for `started` to find."""
    loss = family_problem(sample, family, y[None], intercept=True).loss
    values, terms = loss.values.ravel(), losses.family_terms(family)
    unitless = family.link.unitless
    return Objective(
        terms,
        losses.NEWTON,
        family.parameter,
        values,
        loss.weight,
        loss.offset,
        np.zeros(1),
        unitless,
    )


def robust_objective(sample: Sample, name: str, level: float, y: Floats) -> Objective:
    if sample.exposure is not None:
        raise SurefitError(
            f"The {name} loss has no meaning for an exposure. Use a family such as 'poisson' or "
            "'tweedie', or divide the response by the exposure and pass that as weights."
        )
    is_huber = name == "huber"
    terms, kind = (
        (losses.huber_terms, losses.HUBER) if is_huber else (losses.quantile_terms, losses.QUANTILE)
    )
    y = y if sample.offset is None else y - sample.offset
    return Objective(terms, kind, level, y, sample.weight, None, np.zeros(1))


def class_objective(sample: Sample, codes: Integers, n_classes: int) -> Objective:
    y = codes.astype(np.float64)
    if n_classes == 2:
        return family_objective(sample, FAMILIES["binomial"], y)
    baseline = np.zeros(n_classes)
    return Objective(
        losses.softmax_terms, losses.SOFTMAX, 0.0, y, sample.weight, None, baseline, True
    )


def joined(parts: list[Objective]) -> Objective:
    """The rows of all."""
    arrays: dict[str, Any] = {}
    for name, neutral in (("y", 0.0), ("weight", 1.0), ("offset", 0.0)):
        own = [(getattr(part, name), len(part.y)) for part in parts]
        if len(parts) > 1 and any(values is not None for values, _ in own):
            arrays[name] = np.concatenate([np.full(n, neutral) if v is None else v for v, n in own])
    return dataclasses.replace(parts[0], **arrays)


def started(objective: Objective, n_rows: int, family: Family | None, label: str) -> Objective:
    """In units near 1, with the null model of the first `n_rows` as its baseline."""
    if not objective.is_unitless and objective.offset is None:
        objective = _with_unit_response(objective, n_rows)
    own, parameter = objective.take(slice(n_rows)), objective.parameter
    if (baseline := null_baseline(own, family)) is None:
        raise DataError(f"{label} is {own.y[0]:g} in every row: no finite estimate exists.")
    if own.kind == losses.HUBER:
        sizes = np.abs(own.y - baseline)
        weight = np.where(sizes > 0, 1.0 if own.weight is None else own.weight, 0.0)
        parameter = HUBER_MEDIANS * weighted_quantile(sizes, weight, 0.5) if weight.any() else 1.0
    return dataclasses.replace(objective, baseline=baseline, parameter=parameter)


def null_baseline(own: Objective, family: Family | None) -> Floats | None:
    """The best constant scores for these rows, if they are finite."""
    if own.kind == losses.SOFTMAX:
        totals = np.bincount(own.y.astype(np.intp), own.weight, len(own.baseline))
        return np.log(totals / totals.sum()) if totals.all() else None
    if family is None:
        level = 0.5 if own.kind == losses.HUBER else own.parameter
        return np.array([weighted_quantile(own.y, own.weight, level)])
    if own.y[0] in family.support and own.y.min() == own.y.max():
        return None
    return _null_predictor(own, family)


def _null_predictor(own: Objective, family: Family) -> Floats:
    if not own.is_unitless and own.offset is None:
        return np.array([weighted_mean(own.y, own.weight)])
    loss = FamilyLoss(own.y, own.weight, own.offset, family)
    if own.offset is None and (guesses := loss.intercepts()):
        return guesses[0]
    return null_point(loss, len(own.y), intercept=True).coef.ravel()


def with_unit_weights(objective: Objective, n_rows: int, may_repeat: bool) -> Objective:
    """Weights get a mean of 1, unless they are whole numbers that `may_repeat` their rows."""
    if (weight := objective.weight) is None:
        return objective
    own = weight[:n_rows]
    largest = float(own.max())
    if weight.min() == weight.max() and (largest == 1 or not may_repeat):
        return dataclasses.replace(objective, weight=None, weight_unit=largest)
    if may_repeat and are_repeats(own):
        return objective
    unit = mean_weight(own)
    return dataclasses.replace(objective, weight=weight / unit, weight_unit=unit)


def _with_unit_response(objective: Objective, n_rows: int) -> Objective:
    low, high = float(objective.y[:n_rows].min()), float(objective.y[:n_rows].max())
    centre = min(max(0.0, low), high)
    unit = math.ldexp(0.5, math.frexp(max(high - centre, centre - low))[1])
    return dataclasses.replace(objective, y=(objective.y - centre) / unit, centre=centre, unit=unit)
