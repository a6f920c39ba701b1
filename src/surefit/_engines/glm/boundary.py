"""Optima on the edge of a family's range, such as a fitted probability of 1 under a log link.

There Newton's steps keep leaving the domain, and cutting them short stalls far from the optimum.
Moving each response a little towards the mean makes the loss infinite on the edge: a logarithmic
barrier, which is then taken away by degrees.
"""

import dataclasses
import math

import numpy as np

from surefit._engines.glm.newton import Solution, minimise
from surefit._engines.glm.objective import Objective
from surefit._engines.losses.single import FamilyLoss, Loss
from surefit._types import Floats

_BARRIER_WEIGHTS = 10.0 ** -np.arange(1, 12)
_NEGLIGIBLE_BARRIER = 1e-7
_ON_THE_EDGE = 1e-5  # the last barrier holds a predictor off by up to the root of its weight


def reachable_edges(loss: Loss) -> list[float]:
    """The ends of the support that some responses lie on, and that a finite predictor reaches."""
    if not isinstance(loss, FamilyLoss) or not loss.family.closed:
        return []
    limits = loss.family.link.limits
    ends = [end for end in loss.family.support if math.isfinite(end) and end not in limits]
    return [end for end in ends if np.any(loss.values == end)]


def touches_edge(objective: Objective, coef: Floats, edges: list[float]) -> bool:
    loss = objective.loss
    assert isinstance(loss, FamilyLoss)
    eta = objective.design.matvec(coef, loss.offset)[0]
    eta = eta if loss.weight is None else eta[loss.weight > 0]
    distances = [np.abs(eta - loss.family.link.apply(edge)) for edge in edges]
    return any(d.min() <= _ON_THE_EDGE * (loss.unit or d.mean()) for d in distances)


def follow_barrier(
    objective: Objective, start: Floats, null_deviance: float, max_iter: int
) -> Solution:
    """`start` must lie well inside the domain."""
    loss = objective.loss
    assert isinstance(loss, FamilyLoss)
    coef, iterations, best = start, 0, None
    for weight in _BARRIER_WEIGHTS:
        softened = loss.values + weight * (loss.mean_response - loss.values)
        barrier = dataclasses.replace(objective, loss=dataclasses.replace(loss, values=softened))
        point = barrier.evaluate(coef, "observed")
        if point.curvature is None or not point.curvature.is_definite:
            point = barrier.evaluate(coef, "expected")
        solution = minimise(barrier, point, null_deviance, max_iter=max_iter, always_observed=True)
        iterations += solution.iterations
        if solution.status != "converged" and weight < _NEGLIGIBLE_BARRIER:
            break  # so near the edge, rounding has taken over
        coef, best = solution.point.coef, solution
    assert best is not None
    return Solution(
        coef, objective.evaluate(coef, "expected"), best.status, best.decrement, iterations
    )
