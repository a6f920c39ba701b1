"""Mehrotra's predictor-corrector method for the dual of quantile regression (Frisch-Newton).

It finds for each row a share `above` from 0 to 1, with `X'W (above - (1 - quantile)) + pull = 0`.
A row's residual is `over - under`. At the optimum a row that is over the plane has the share 1,
and one that is under it has 0. Every sum is weighted, so an integer weight repeats a row exactly.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._design.design import Design
from surefit._linalg.cholesky import factorise
from surefit._runtime import progress, scalar
from surefit._runtime.compiling import inline, summing_kernel
from surefit._types import Floats

_FINAL_GAP = 1e-12
_ACCEPTED_GAP = 1e-9
_LEAST_PIVOT = 1e-15
_TO_THE_WALL = 0.99995
_PATIENCE = 8

_ABOVE, _BELOW, _OVER, _UNDER = range(4)  # `below` is 1 - above, with digits of its own


@dataclass(slots=True)
class Program:
    design: Design
    y: Floats
    weight: Floats
    quantile: float
    pull: Floats  # minus the gradient of the loss of other rows, whose sides are taken as known


class Vertex(NamedTuple):
    coef: Floats
    converged: bool
    gap: float  # between the loss and the dual's lower bound on it, as a share of the starting loss
    iterations: int


def solve_program(
    program: Program, coef: Floats, max_iter: int, goal: float = _FINAL_GAP
) -> Vertex:
    design, weight, quantile = program.design, program.weight, program.quantile
    residuals = program.y - design.matvec(coef)[0]
    total = float(np.sum(weight))
    size = float(np.sum(weight * np.abs(residuals))) / total
    if not size:
        return Vertex(coef, not program.pull.any(), 0.0, 0)
    state = np.empty((4, design.n_rows))
    state[_ABOVE], state[_BELOW] = 1 - quantile, quantile
    state[_OVER], state[_UNDER] = np.maximum(residuals, 0) + size, np.maximum(-residuals, 0) + size
    scale = size * total * min(quantile, 1 - quantile)
    # Steps shrink what is unmet of the constraint by their length, so `unmet` is known exactly.
    gap, unmet, iteration, idle = np.inf, float(program.pull.any()), 0, 0
    while iteration < max_iter and max(gap, unmet) > goal and idle < _PATIENCE:
        iteration += 1
        step, primal, dual, products = _step(program, state)
        if not np.isfinite(products):
            break
        coef, gap, unmet = coef + dual * step, products / scale, unmet * (1 - primal)
        idle = (idle + 1) * (unmet > goal and primal < 1e-3)
        progress.report("interior point step {}, gap {:.0e}", iteration, gap)
    converged = max(gap, unmet) <= max(goal, _ACCEPTED_GAP)
    if converged and goal == _FINAL_GAP:
        coef = _land(program, coef, state, size)
    return Vertex(coef, converged, float(gap), iteration)


def _step(program: Program, state: Floats) -> tuple[Floats, float, float, float]:
    """Move `state`. Gives the coefficients' step, both step lengths, and the new duality gap."""
    design, weight, quantile = program.design, program.weight, program.quantile
    ease, forces, sums = (np.empty(design.n_rows) for _ in range(3))
    changes, second_order = np.empty((3, design.n_rows)), np.zeros((2, design.n_rows))
    gap = _ease(state, weight, ease)
    root, centre = factorise(design.gram(ease * weight), _LEAST_PIVOT), 0.0
    for is_predictor in (True, False):
        _forces(state, second_order, centre, ease, weight, quantile, forces, sums)
        step = root.solve(design.rmatvec(sums) + program.pull)
        moved = design.matvec(step)[0]
        primal, dual = _changes(state, second_order, centre, ease, forces, moved, changes)
        primal, dual = (
            _TO_THE_WALL / max(primal, _TO_THE_WALL),
            _TO_THE_WALL / max(dual, _TO_THE_WALL),
        )
        if is_predictor:
            reached = _predict(state, changes, primal, dual, weight, second_order)
            centre = min(reached / gap, 1.0) ** 3 * gap / (2 * float(weight.sum()))
    return step, primal, dual, _move(state, changes, primal, dual, weight)


@inline
def _products(above: float, below: float, over: float, under: float) -> float:
    return above * under + below * over


@summing_kernel
def _ease(state: Floats, weight: Floats, ease: Floats) -> float:
    """How readily each row's share moves; and the duality gap."""
    above, below, over, under, gap = state[0], state[1], state[2], state[3], 0.0
    for i in range(len(ease)):
        ease[i] = above[i] * below[i] / (under[i] * below[i] + over[i] * above[i])
        gap += weight[i] * _products(above[i], below[i], over[i], under[i])
    return gap


@summing_kernel
def _forces(
    state: Floats,
    second_order: Floats,
    centre: float,
    ease: Floats,
    weight: Floats,
    quantile: float,
    forces: Floats,
    sums: Floats,
) -> None:
    """The Newton system's right side, by row, towards products that all equal `centre`."""
    above, below, over, under = state[0], state[1], state[2], state[3]
    low, high = second_order[0], second_order[1]
    for i in range(len(ease)):
        forces[i] = (
            over[i] - under[i] + (centre - low[i]) / above[i] - (centre - high[i]) / below[i]
        )
    for i in range(len(ease)):
        sums[i] = weight[i] * (ease[i] * forces[i] + (above[i] - (1 - quantile)))


@summing_kernel
def _changes(
    state: Floats,
    second_order: Floats,
    centre: float,
    ease: Floats,
    forces: Floats,
    moved: Floats,
    changes: Floats,
) -> tuple[float, float]:
    """Of `above`, `over` and `under`. Gives the largest relative fall of a share, and a slack."""
    above, below, over, under = state[0], state[1], state[2], state[3]
    low, high = second_order[0], second_order[1]
    rise, more_over, more_under = changes[0], changes[1], changes[2]
    for i in range(len(ease)):
        rise[i] = ease[i] * (forces[i] - moved[i])
    for i in range(len(ease)):
        more_over[i] = (centre - high[i] + over[i] * rise[i]) / below[i] - over[i]
    for i in range(len(ease)):
        more_under[i] = (centre - low[i] - under[i] * rise[i]) / above[i] - under[i]
    primal = dual = 0.0
    for i in range(len(ease)):
        primal = scalar.maximum(primal, scalar.maximum(-rise[i] / above[i], rise[i] / below[i]))
        dual = scalar.maximum(
            dual, scalar.maximum(-more_over[i] / over[i], -more_under[i] / under[i])
        )
    return primal, dual


@summing_kernel
def _predict(
    state: Floats, changes: Floats, primal: float, dual: float, weight: Floats, second_order: Floats
) -> float:
    """The gap that these changes would reach, and the products that Newton's step leaves out."""
    above, below, over, under, gap = state[0], state[1], state[2], state[3], 0.0
    rise, more_over, more_under = changes[0], changes[1], changes[2]
    for i in range(len(weight)):
        second_order[0, i], second_order[1, i] = rise[i] * more_under[i], -rise[i] * more_over[i]
        gap += weight[i] * _products(
            above[i] + primal * rise[i],
            below[i] - primal * rise[i],
            over[i] + dual * more_over[i],
            under[i] + dual * more_under[i],
        )
    return gap


@summing_kernel
def _move(state: Floats, changes: Floats, primal: float, dual: float, weight: Floats) -> float:
    for k, source, length in ((0, 0, primal), (1, 0, -primal), (2, 1, dual), (3, 2, dual)):
        values, change = state[k], changes[source]
        for i in range(len(weight)):
            values[i] += length * change[i]
    gap = 0.0
    for i in range(len(weight)):
        gap += weight[i] * _products(state[0, i], state[1, i], state[2, i], state[3, i])
    return gap


def _land(program: Program, coef: Floats, state: Floats, size: float) -> Floats:
    """Put the plane exactly through the rows that the optimum passes through."""
    distance = (state[_OVER] + state[_UNDER]) / size
    (rows,) = np.nonzero(state[_ABOVE] * state[_BELOW] > distance)
    if not len(rows):
        return coef
    on_plane, landed, weight = program.design.take(rows), coef, program.weight[rows]
    root = factorise(on_plane.gram(weight), 1e-12)
    for _ in range(3):
        residuals = program.y[rows] - on_plane.matvec(landed)
        landed = landed + root.solve(on_plane.rmatvec(residuals * weight))
    before, after = program.y - program.design.matvec(np.vstack([coef, landed]))
    change = after * (program.quantile - (after < 0)) - before * (program.quantile - (before < 0))
    rise = np.sum(change * program.weight) - np.sum(program.pull * (landed - coef))
    return landed if rise <= _FINAL_GAP * size * np.sum(program.weight) else coef
