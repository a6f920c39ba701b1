"""From a sample's response, weights, offset and exposure to the loss that the solver minimises."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from surefit._base.inputs import Training
from surefit._base.roles import Vector
from surefit._base.sample import Sample
from surefit._chunks.lazy import each
from surefit._data.categories import Categories, Level, categories_from_codes
from surefit._data.columns import as_categories
from surefit._data.numbers import Numbers
from surefit._design.scaling import centre_and_factor
from surefit._engines.losses.single import FamilyLoss, Loss, SquaredLoss
from surefit._runtime.messages import listed, warn
from surefit._types import Floats
from surefit.errors import DataError, SurefitError
from surefit.families import FAMILIES, Family, Link


@dataclass(slots=True)
class Problem:
    loss: Loss
    family: Family | None  # None for the multinomial
    y: Floats  # (target, row), as given
    classes: tuple[Level, ...] = ()
    class_dtype: str = "O"


def exposure_is_offset(link: Link) -> bool:
    """Otherwise exposure multiplies the mean directly."""
    return link.name in ("log", "cloglog")


def with_log_exposure(offset: Floats | None, exposure: Floats) -> Floats:
    with np.errstate(divide="ignore"):  # new rows may have no exposure
        log_exposure = np.log(exposure)
    return log_exposure if offset is None else offset + log_exposure


def with_exposure(link: Link, means: Floats, exposure: Floats | None) -> Floats:
    """Means that include the exposure, given ones that do only if it is an offset."""
    if exposure is None:
        return means
    if exposure_is_offset(link):
        return np.where(exposure > 0, means, 0.0) if link.name == "cloglog" else means
    return means * exposure


def numeric_response(vector: Vector, advice: str) -> Floats:
    values = vector.column.values
    if isinstance(values, Categories):
        if text := [level for level in values.levels if isinstance(level, str)]:
            raise DataError(
                f"{vector.label} must hold numbers, but holds {listed(text, 3)}. {advice}"
            )
        return np.array(values.levels, dtype=np.float64)[values.codes]
    return np.ascontiguousarray(values, np.float64)


def require_whole_labels(vector: Vector) -> None:
    values = vector.column.values
    if isinstance(values, Categories) or values.dtype.kind != "f":
        return
    if (fractions := values != np.round(values)).any():
        raise DataError(
            f"Unknown label type: continuous. {vector.label} holds {values[fractions][0]:g}, which "
            "is not a class. For proportions use GLM('binomial', weights=trials)."
        )


def _class_labels(vector: Vector, low: float, high: float) -> tuple[Categories, str]:
    """The sorted classes of a response that lies between `low` and `high`, and their dtype."""
    values = vector.column.values
    if isinstance(values, Categories):
        classes = categories_from_codes(*values, keep_order=False)
        is_text = any(isinstance(level, str) for level in classes.levels)
        return classes, "O" if is_text else np.array(classes.levels).dtype.str
    require_whole_labels(vector)
    if vector.column.kind not in ("number", "boolean"):
        return as_categories(vector.column), "O"
    dtype = np.dtype(bool) if vector.column.kind == "boolean" else values.dtype
    if high - low == 1 and high < 2**53:
        levels = np.array([low, high]).astype(dtype).tolist()
        return Categories((values == high).view(np.int8), tuple(levels)), dtype.str
    return as_categories(vector.column), dtype.str


def require_support(sample: Sample, y: Floats, low: float, high: float, family: Family) -> None:
    label = sample.responses[0].label
    if not (family.allows(low) and family.allows(high)):
        outside = ~family.allows(y)
        found = sample.table.locate(outside, "value", f"{y[outside][0]:g}")
        start, end = family.support
        allowed = f"{'at least' if family.closed else 'above'} {start:g}"
        advice = "Use family='tweedie' for amounts with zeros." if low == 0 else "Check those rows."
        if end == 1:
            allowed, advice = (
                "from 0 to 1",
                "For counts, use successes / trials, with the trials as weights.",
            )
        raise DataError(
            f"{label} has {found} outside the range of the {family.name} family, which is "
            f"{allowed}. {advice}"
        )


def family_problem(sample: Sample, family: Family, y: Floats, intercept: bool) -> Problem:
    weight, offset, exposure, rates = sample.weight, sample.offset, sample.exposure, y
    if exposure is not None and exposure_is_offset(family.link):
        offset = with_log_exposure(offset, exposure)
    elif exposure is not None:
        if family.power is None or family.link.unitless:
            raise SurefitError(
                f"The {family.name} family with the {family.link.name} link has no meaning for an "
                "exposure. Use a GLM with link='log', or link='cloglog' for a binary response."
            )
        # The rate, at these weights, has the same deviance and score as the total.
        rates, weight = (
            y / exposure,
            exposure ** (2 - family.power) * (1 if weight is None else weight),
        )
    if family.deviance is not FAMILIES["gaussian"].deviance or family.link.name != "identity":
        return Problem(FamilyLoss(rates[0], weight, offset, family), family, y)
    targets = rates if offset is None else rates - offset
    # The sample's scan has each response's range, unless the values have been worked on since.
    as_scanned = targets.base is sample.responses[0].column.values
    scan = sample.scan if as_scanned else Numbers(y.shape[1], [targets.T]).scan()
    centres, factors = [], []
    for low, high in zip(*scan.found[:2, : len(y)].tolist(), strict=True):
        centre, factor = centre_and_factor(low, high, intercept)
        centres.append(centre)
        factors.append(factor or 1.0)
    return Problem(SquaredLoss(targets, weight, None, centres, factors), family, y)


def only_response(training: Training, model: str) -> Vector:
    responses = training.sample.responses
    if len(responses) != 1:
        raise DataError(
            f"{model} takes one response, but y has {len(responses)} columns. Fit one model to "
            "each; LinearRegression takes several."
        )
    if training.response_names is not None:
        warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        training.response_names = None
    return responses[0]


def read_classes(training: Training, model: str) -> tuple[Categories, str]:
    """The two or more sorted classes of a classifier's response, and their dtype."""
    sample, response = training.sample, only_response(training, model)
    classes, dtype = _class_labels(response, *sample.scan.found[:2, 0].tolist())
    if len(classes.levels) < 2:
        among = "" if sample.weight is None else " among the rows of positive weight"
        raise DataError(f"{response.label} has only one class{among}, {classes.levels[0]!r}.")
    return classes, dtype


def chunked_problem(problem: Problem, training: Training) -> Problem:
    """The problem of a stream's sample, as that of all its rows."""
    family, classes, loss = problem.family, problem.classes, problem.loss

    def arrays(sample: Sample) -> tuple[Floats | None, ...]:
        if classes:
            y = _class_values(sample.responses[0], classes)[None]
        else:
            targets = [numeric_response(response, "") for response in sample.responses]
            y = targets[0][None] if len(targets) == 1 else np.stack(targets)
        if family is None:
            return y, y, sample.weight, None
        own = family_problem(sample, family, y, False).loss
        return y, own.values, own.weight, own.offset

    found = training.streamed.of_samples(arrays)
    y, values, weight, offset = (
        None if held is None else each(operator.getitem, found, k)
        for k, held in enumerate((problem.y, loss.values, loss.weight, loss.offset))
    )
    weight = training.weight if loss.weight is training.sample.weight else weight
    rows: dict[str, Any] = {"values": values, "weight": weight, "offset": offset}
    return replace(problem, loss=replace(loss, **rows), y=y)  # type: ignore[arg-type]


def _class_values(vector: Vector, classes: tuple[Level, ...]) -> Floats:
    """The position of each row's label among `classes`, which have them all."""
    kind, values = vector.column
    if len(classes) == 2 and kind in ("number", "boolean") and not isinstance(values, Categories):
        return np.asarray(values == classes[1], np.float64)
    codes, labels = as_categories(vector.column)
    return np.array([classes.index(label) for label in labels], np.float64)[codes]
