"""Where Newton's method starts: at the null model, or at a fit to a sample of the rows."""

import dataclasses
import math

import numpy as np

from surefit._chunks.lazy import on_sample
from surefit._design.chunked import constant_design
from surefit._design.design import Design
from surefit._engines.glm.newton import minimise
from surefit._engines.glm.objective import Factored, Objective, Point, Ridge
from surefit._engines.losses.single import FamilyLoss, Loss
from surefit._engines.losses.softmax import SoftmaxLoss
from surefit._linalg.cholesky import InverseRoot, factorise
from surefit._types import Floats
from surefit.errors import DataError

_LEAST_SAMPLE_ROWS = 4096
_SAMPLE_ROWS_PER_COEFFICIENT = 60
_LEAST_STRIDE = 3
_PRIOR_ROWS = 0.5
_MOST_STRIDE = 32
_NULL_STEPS = 100
_LEAST_PRODUCT_ORDER = 100


def null_point(loss: Loss, n_rows: int, intercept: bool) -> Point:
    """The best intercept-only fit, or without an intercept the offset alone."""
    objective = Objective(constant_design(loss.values, n_rows), loss)
    if not intercept:
        return objective.evaluate(np.zeros((loss.n_outputs, 1)))
    is_exact = loss.offset is None and loss.stream is None
    for guess in on_sample(loss).intercepts():
        point = objective.evaluate(guess[:, None], None if is_exact else "expected")
        if math.isfinite(point.value):
            if is_exact:
                return point
            return minimise(objective, point, 2 * point.value, max_iter=_NULL_STEPS).point
    raise _no_start(loss)


def first_coef(design: Design, loss: Loss) -> tuple[Floats, float | None]:
    """Coefficients inside the domain, and the null deviance unless it is the deviance there."""
    if loss.stream is not None and (design.has_intercept or loss.unit):
        return _first_coef_of_sample(design, loss)
    coef = np.zeros((loss.n_outputs, design.n_columns))
    if loss.is_quadratic or (design.has_intercept and not isinstance(loss, FamilyLoss)):
        if design.has_intercept:
            coef[:, 0] = loss.intercepts()[0]
        return coef, None
    null = null_point(loss, design.n_rows, design.has_intercept)
    if design.has_intercept:
        coef[:, :1] = null.coef
    elif isinstance(loss, FamilyLoss):
        coef = _imitate_intercept(design, loss, null.value)
    return coef, loss.deviance(null.totals)


def point_at_null(objective: Objective, coef: Floats) -> Point:
    """With its Hessian. That of several classes is a Kronecker product there, as is its root."""
    design, loss = objective.design, objective.loss
    is_product = isinstance(loss, SoftmaxLoss) and objective.ridge is objective.stream is None
    if not is_product or coef.size < _LEAST_PRODUCT_ORDER:
        return objective.evaluate(coef, "expected")
    odds = np.exp(coef[:, 0])
    shares = odds / (1 + odds.sum())
    matrices = np.diag(shares) - np.outer(shares, shares), np.asarray(design.gram(loss.weight))
    classes, columns = (factorise(matrix, objective.least_pivot) for matrix in matrices)
    root = InverseRoot(
        np.asarray(np.kron(classes.root, columns.root), np.float64),
        np.outer(classes.amplification, columns.amplification).ravel(),
        classes.worst * columns.worst,
    )
    curvature = Factored(np.kron(*matrices), root)
    return dataclasses.replace(
        objective.evaluate(coef), curvature=curvature, information="expected"
    )


def _first_coef_of_sample(design: Design, loss: Loss) -> tuple[Floats, float | None]:
    """It takes no pass, but the null deviance is only an estimate."""
    sample = Objective(on_sample(design), on_sample(loss))
    coef, deviance = first_coef(sample.design, sample.loss)
    if loss.is_quadratic:
        return coef, None
    deviance = 2 * sample.evaluate(coef).value if deviance is None else deviance
    return coef, deviance * design.n_rows / sample.design.n_rows


def _imitate_intercept(design: Design, loss: FamilyLoss, value_at_zero: float) -> Floats:
    """Without an intercept, zero may be outside the domain, or far from the response."""
    objective, root = Objective(design, loss), factorise(design.gram(loss.weight), 1e-10)
    best, lowest = np.zeros((1, design.n_columns)), value_at_zero
    sums = design.rmatvec(loss.row_weights)
    like_ones, each_alone = root.solve(sums), np.eye(design.n_columns)[:, None] * np.sign(sums)
    for directions in ([like_ones], each_alone):
        for coef in (guess * direction for guess in loss.intercepts() for direction in directions):
            if (value := objective.evaluate(coef).value) < lowest:
                best, lowest = coef, value
        if math.isfinite(lowest):
            return best
    raise _no_start(loss)


def _no_start(loss: Loss) -> DataError:
    assert isinstance(loss, FamilyLoss)
    family = loss.family
    return DataError(
        f"No coefficients were found that keep every mean within the range of the {family.name} "
        f"family under the {family.link.name} link. Use the family's default link, keep the "
        "intercept, or check the offset."
    )


def fit_sample(objective: Objective, coef: Floats) -> Floats | None:
    """A rough fit to evenly spaced spans of rows, which spares the costly first steps on all."""
    design, loss = objective.design, objective.loss
    if objective.stream is not None:
        return _fit_held_sample(objective, coef) if loss.unit else None
    wanted = max(_LEAST_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COEFFICIENT * design.n_columns)
    stride = min(design.n_rows // wanted, _MOST_STRIDE)
    if stride < _LEAST_STRIDE or objective.implicit or not loss.unit:
        return None
    totals = dataclasses.replace(objective, stride=stride).evaluate(coef).totals
    row_information = totals[-1] * stride / design.n_rows
    sample = _sample(objective, stride, row_information, stride)
    point = sample.evaluate(coef, "expected")
    if point.curvature is None:
        return None
    rough = minimise(sample, point, 2 * point.value, max_iter=8, tolerance=0.2).coef
    if objective.curvature_cost() < 2:
        return rough
    # The true gradient with a sample's curvature gains nearly as much as a full Newton step.
    stride = max(_LEAST_STRIDE, stride // 4)
    curvature = (
        _sample(objective, stride, row_information, stride).evaluate(rough, "expected").curvature
    )
    descent = objective.evaluate(rough).descent
    if curvature is None or not np.isfinite(descent).all():
        return None
    step = curvature.solve(descent, 0.0) / stride
    return rough + step if np.abs(step).max() < 3 * max(1, np.abs(rough).max()) else rough


def _fit_held_sample(objective: Objective, coef: Floats) -> Floats | None:
    """The rows of a stream that are in memory cost nothing beside a pass, so fit them closely."""
    held: Objective = on_sample(objective)
    n_held = held.design.n_rows
    row_information = held.evaluate(coef).totals[-1] / n_held
    sample = _sample(held, objective.design.n_rows / n_held, row_information, 1)
    point = sample.evaluate(coef, "expected")
    if point.curvature is None:
        return None
    return minimise(sample, point, 2 * point.value, max_iter=20, tolerance=1e-3).coef


def _sample(objective: Objective, ratio: float, row_information: float, stride: int) -> Objective:
    """A prior worth less than a row keeps levels that are rare in the sample from running off."""
    strength = np.full(objective.design.n_columns, _PRIOR_ROWS * row_information)
    strength[: objective.design.has_intercept] = 0
    if objective.ridge is not None:
        strength += objective.ridge.strength / ratio
    return dataclasses.replace(
        objective, ridge=Ridge(strength), stride=stride, ends_on_hessian=False
    )
