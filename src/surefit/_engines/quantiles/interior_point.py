"""An interior-point method for quantile regression.

The dual gives each row a *share* from 0 (under the plane) to 1 (over it), such that
`X'W (share - (1 - quantile)) + pull = 0`. With a logarithmic barrier of weight `mu` on the shares,
each is a closed form of its residual, and the coefficients minimise a smoothed check loss. Newton's
method follows that minimum as `mu` falls. A step's length is the best for the whole loss, and so is
not cut short by the first share to reach its bound. That is what stalls primal-dual methods for
hundreds of steps at extreme quantiles.

Every sum is weighted, so an integer weight repeats a row exactly.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._design.design import Design
from surefit._linalg.cholesky import factorise
from surefit._runtime import progress, scalar
from surefit._runtime.compiling import inline, summing_kernel
from surefit._types import Floats

_FINAL_GAP = 1e-12
_LEAST_PIVOT = 1e-14
_MOST_TRIALS = 60
_LONGEST_MOVE = 1e9  # of a residual, over their mean size: beyond it the loss has no minimum
_CUTS = (1e-4, 0.3)  # the range of what `mu` is multiplied by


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
    scale = size * min(quantile, 1 - quantile)
    mu, cut, n_steps, gap = scale / 2, 0.1, 0, math.inf
    curvature, forces = np.empty(len(weight)), np.empty((2, len(weight)))
    for iteration in range(1, max_iter + 1):
        _derivatives(residuals, weight, mu, quantile, curvature, forces)
        descents, hessian = design.normal_equations(forces, curvature)
        descents[:1] += program.pull
        steps = factorise(hessian, _LEAST_PIVOT).solve(descents)
        moves, n_steps = design.matvec(steps), n_steps + 1
        step, move = steps[:1], moves[0]
        if math.isfinite(reached := _duality_gap(residuals, move, weight, mu)):
            if (gap := reached / (scale * total)) <= goal:
                landed = _land(program, coef + step, residuals - move, mu, size, goal)
                return Vertex(landed, True, gap, iteration)
            cut = min(max(cut * 2.0 ** (n_steps - 4), _CUTS[0]), _CUTS[1])
            cut, n_steps = max(cut, 0.3 * goal / gap), 0
            mu, step, move = mu * cut, step + (1 - cut) * steps[1:], move + (1 - cut) * moves[1]
        progress.report("interior point step {}, gap {:.0e}", iteration, gap)
        length = _best_length(
            program, residuals, move, mu, float((program.pull * step).sum()), size
        )
        if math.isinf(length):
            break
        coef = coef + length * step
        residuals -= length * move
    return Vertex(coef, False, gap, iteration)


def _best_length(
    program: Program, residuals: Floats, move: Floats, mu: float, pull: float, size: float
) -> float:
    """Near where the loss stops falling along a move, by Newton's method in a bracket."""
    arguments = residuals, move, program.weight, mu, program.quantile
    start = _along(*arguments, 0.0)[0] + pull
    if not start > 0:
        return 0.0
    length, low, high = 1.0, 0.0, math.inf
    for _ in range(_MOST_TRIALS):
        fall, bend = _along(*arguments, length)
        if abs(fall := fall + pull) <= 0.05 * start:
            break
        low, high = (length, high) if fall > 0 else (low, length)
        if math.isinf(high) and length > 1e3 and length * np.abs(move).max() > _LONGEST_MOVE * size:
            return math.inf
        length = min(length + fall / bend, 10 * length)
        if not low < length < high:
            length = (low + high) / 2 if low else high / 4
    return length


@inline
def _share(residual: float, mu: float) -> tuple[float, float]:
    """Its distance from the nearer of its bounds, and its derivative in the residual."""
    near = 2 * mu / (abs(residual) + math.sqrt(residual * residual + 4 * mu * mu) + 2 * mu)
    product = near * (1 - near)
    return near, product * product / (mu * (1 - 2 * product))


@inline
def _force(residual: float, near: float, quantile: float) -> float:
    return float(scalar.where(residual > 0, quantile - near, near + (quantile - 1)))


@summing_kernel
def _derivatives(
    residuals: Floats, weight: Floats, mu: float, quantile: float, curvature: Floats, forces: Floats
) -> None:
    """Each row's part in the descent; then its change if `mu` were to fall to zero, linearly.

    Both are over the row's curvature, as the responses of a weighted least-squares step.
    """
    force, drift = forces[0], forces[1]
    for row in range(len(residuals)):
        near, slope = _share(residuals[row], mu)
        curvature[row] = weight[row] * slope
        force[row] = _force(residuals[row], near, quantile) / slope
        drift[row] = residuals[row]


@summing_kernel
def _duality_gap(residuals: Floats, move: Floats, weight: Floats, mu: float) -> float:
    """After Newton's move, whose linearised shares solve the dual's equations.

    Infinite if a share would leave its range, or would show that its row is far from the path.
    """
    gap = 0.0
    for row in range(len(residuals)):
        near, slope = _share(residuals[row], mu)
        inward = scalar.where(residuals[row] > 0, move[row], -move[row])
        moved, left = near + slope * inward, abs(residuals[row]) - inward
        is_close = (moved >= 0) & (moved <= scalar.minimum(4 * near, 1.0))
        gap += scalar.where(is_close, weight[row] * left * (moved - (left < 0)), math.inf)
    return gap


@summing_kernel
def _along(
    residuals: Floats, move: Floats, weight: Floats, mu: float, quantile: float, length: float
) -> tuple[float, float]:
    """How fast the loss falls at this length of a move, and its curvature there."""
    fall = bend = 0.0
    for row in range(len(residuals)):
        residual = residuals[row] - length * move[row]
        near, slope = _share(residual, mu)
        fall += weight[row] * move[row] * _force(residual, near, quantile)
        bend += weight[row] * move[row] * move[row] * slope
    return fall, bend


def _land(
    program: Program, coef: Floats, residuals: Floats, mu: float, size: float, goal: float
) -> Floats:
    """Put the plane exactly through the rows that the optimum passes through."""
    (rows,) = np.nonzero(np.abs(residuals) < math.sqrt(mu * size))
    if not len(rows) or goal > _FINAL_GAP:
        return coef
    on_plane, landed, weight = program.design.take(rows), coef, program.weight[rows]
    root = factorise(on_plane.gram(weight), 1e-12)
    for _ in range(2):
        misses = program.y[rows] - on_plane.matvec(landed)
        landed = landed + root.solve(on_plane.rmatvec(misses * weight))
    before, after = program.y - program.design.matvec(np.vstack([coef, landed]))
    change = after * (program.quantile - (after < 0)) - before * (program.quantile - (before < 0))
    rise = np.sum(change * program.weight) - np.sum(program.pull * (landed - coef))
    return landed if rise <= mu * np.sum(program.weight) else coef
