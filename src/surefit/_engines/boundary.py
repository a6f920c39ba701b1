"""Optima on the edge of a family's range, such as a fitted probability of 1 under a log link.

There Newton's steps keep leaving the domain, and cutting them short stalls far from the optimum.
Moving each response a little towards the mean makes the loss infinite on the edge: a logarithmic
barrier, which is then taken away by degrees.
"""

import dataclasses

import numpy as np

from surefit._engines.losses import FamilyLoss, Loss
from surefit._engines.newton import Solution, minimise
from surefit._engines.objective import Objective
from surefit._types import Floats

_BARRIER_WEIGHTS = 10.0 ** -np.arange(1, 12)
_ON_THE_EDGE = 1e-7


def reachable_edge(loss: Loss) -> float | None:
    """An end of the support that some responses lie on, and that a finite predictor reaches."""
    if isinstance(loss, FamilyLoss) and loss.family.closed:
        for end in loss.family.support:
            if end not in loss.family.link.limits and np.any(loss.values == end):
                return end
    return None


def touches_edge(objective: Objective, coef: Floats, edge: float) -> bool:
    loss = objective.loss
    assert isinstance(loss, FamilyLoss)
    eta = objective.design.matvec(coef, loss.offset)[0]
    distance = np.abs(eta - loss.family.link.apply(edge))
    counted = slice(None) if loss.weight is None else loss.weight > 0
    return bool(distance[counted].min() <= _ON_THE_EDGE * max(distance.mean(), loss.unit))


def follow_barrier(
    objective: Objective, start: Floats, null_deviance: float, max_iter: int
) -> Solution:
    """`start` must lie well inside the domain."""
    loss = objective.loss
    assert isinstance(loss, FamilyLoss)
    coef, iterations = start, 0
    for weight in _BARRIER_WEIGHTS:
        softened = loss.values + weight * (loss.mean_response - loss.values)
        barrier = dataclasses.replace(objective, loss=dataclasses.replace(loss, values=softened))
        point = barrier.evaluate(coef, "observed")
        if point.curvature is None or not point.curvature.is_definite:
            point = barrier.evaluate(coef, "expected")
        solution = minimise(barrier, point, null_deviance, max_iter=max_iter, always_observed=True)
        coef, iterations = solution.point.coef, iterations + solution.iterations
    point = objective.evaluate(coef, "expected")
    return Solution(coef, point, solution.status, solution.decrement, iterations)
