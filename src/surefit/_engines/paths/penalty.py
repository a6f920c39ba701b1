"""The elastic net, with bounds and groups, one variable at a time.

A *variable* is one output's coefficient of one column; those of a column are adjacent. Its *rule*
is a row of numbers. With `z = spread * coef`, it adds `alpha * (l1 * |z| + l2 / 2 * z^2)` to half
the deviance. The variables of a group share `l1`, and their `|z|` is the length of all of theirs.

Kernels take `groups`, which is True if any rule has one, and otherwise None: Numba then leaves
their code uncompiled.
"""

from typing import Literal

import numpy as np

from surefit._runtime.compiling import helper, inline, kernel
from surefit._types import Floats

# UNIT is a typical size of the variable's gradient, and GROUP the number of variables in its group.
L1, L2, SPREAD, LOW, HIGH, UNIT, GROUP = range(7)
RULE_SIZE = 7
_ROUNDING = 2e-13

Groups = Literal[True] | None


@inline
def threshold(rule: Floats, alpha: float) -> float:
    return float(alpha * rule[L1] * rule[SPREAD])


@inline
def ridge(rule: Floats, alpha: float) -> float:
    return float(alpha * rule[L2] * rule[SPREAD] * rule[SPREAD])


@inline
def allowance(rule: Floats, alpha: float, tol: float) -> float:
    """How far a gradient may miss its condition: a share of the threshold, if there is one."""
    own = threshold(rule, alpha)
    return float(
        max(tol * (min(own, rule[UNIT]) if own > 0 else rule[UNIT]), _ROUNDING * rule[UNIT])
    )


@inline
def violation(rule: Floats, alpha: float, coef: float, descent: float) -> float:
    """The distance from minus the loss's gradient to the penalty's subdifferential."""
    pull, own = descent - ridge(rule, alpha) * coef, threshold(rule, alpha)
    least = -np.inf if coef <= rule[LOW] else own if coef > 0 else -own
    most = np.inf if coef >= rule[HIGH] else -own if coef < 0 else own
    return max(least - pull, pull - most, 0.0)


@inline
def best_coordinate(
    rule: Floats, alpha: float, coef: float, descent: float, curvature: float
) -> float:
    """Soft thresholding: the minimum of the penalty and a parabola."""
    pull, own = descent + curvature * coef, threshold(rule, alpha)
    total = curvature + ridge(rule, alpha)
    free = (pull - max(min(pull, own), -own)) / total if total > 0 else coef
    return float(min(max(free, rule[LOW]), rule[HIGH]))


@inline
def entry_alpha(rule: Floats, descent: float) -> float:
    """The alpha below which a variable at zero would move."""
    pull = max(descent * (rule[HIGH] > 0), -descent * (rule[LOW] < 0))
    return float(pull / threshold(rule, 1.0)) if pull > 0 else 0.0


@helper
def group_length(rules: Floats, values: Floats, are_gradients: bool) -> float:
    """Of the group that starts these rules."""
    total = 0.0
    for v in range(int(rules[0, GROUP])):
        if rules[v, LOW] < rules[v, HIGH]:
            total += (
                values[v] / rules[v, SPREAD] if are_gradients else values[v] * rules[v, SPREAD]
            ) ** 2
    return float(np.sqrt(total))


@helper
def group_violation(
    rules: Floats, alpha: float, tol: float, coef: Floats, descent: Floats
) -> float:
    """In allowances."""
    length, worst = group_length(rules, coef, False), 0.0
    if length == 0:
        excess = group_length(rules, descent, True) - alpha * rules[0, L1]
        return (
            float(excess / (alpha * rules[0, L1] * max(tol, 10 * _ROUNDING))) if excess > 0 else 0.0
        )
    for v in range(int(rules[0, GROUP])):
        rule = rules[v]
        if rule[LOW] < rule[HIGH]:
            slope = (threshold(rule, alpha) * rule[SPREAD] / length + ridge(rule, alpha)) * coef[v]
            worst = max(worst, abs(descent[v] - slope) / allowance(rule, alpha, tol))
    return worst


@kernel
def worst_violation(
    rules: Floats, groups: Groups, alpha: float, tol: float, coef: Floats, descent: Floats
) -> float:
    """Of the Karush-Kuhn-Tucker conditions, in allowances: at most 1 at a solution."""
    worst, v = 0.0, 0
    while v < len(coef):
        if groups is not None and rules[v, GROUP] > 1:
            worst = max(worst, group_violation(rules[v:], alpha, tol, coef[v:], descent[v:]))
        else:
            missed = violation(rules[v], alpha, coef[v], descent[v])
            if missed > 0:
                worst = max(worst, missed / allowance(rules[v], alpha, tol))
        v += int(rules[v, GROUP])
    return worst


@kernel
def penalty_value(rules: Floats, groups: Groups, alpha: float, coef: Floats) -> float:
    total, next_group = 0.0, 0
    for v in range(len(coef)):
        if v == next_group:
            next_group += int(rules[v, GROUP])
            if groups is not None and rules[v, GROUP] > 1:
                length = group_length(rules[v:], coef[v:], False)
            else:
                length = abs(coef[v]) * rules[v, SPREAD]
            total += alpha * rules[v, L1] * length
        total += 0.5 * ridge(rules[v], alpha) * coef[v] * coef[v]
    return total


@kernel
def entry_alphas(rules: Floats, groups: Groups, descent: Floats, out: Floats) -> None:
    """A group's is at its first variable. Those with no threshold are passed over."""
    v = 0
    while v < len(descent):
        if groups is not None and rules[v, GROUP] > 1:
            out[v] = group_length(rules[v:], descent[v:], True) / rules[v, L1]
        elif rules[v, L1] > 0:
            out[v] = entry_alpha(rules[v], descent[v])
        v += int(rules[v, GROUP])


@helper
def best_group(
    rules: Floats, alpha: float, coef: Floats, descent: Floats, curvatures: Floats, out: Floats
) -> None:
    """As `best_coordinate`, for a group whose Hessian is at most the diagonal `curvatures`."""
    own, length = alpha * rules[0, L1], 0.0
    for v in range(len(out)):
        out[v] = descent[v] + curvatures[v] * coef[v]
    is_kept = group_length(rules, out, True) > own
    # With z = pull * length / (own + slope * length), find the length at which |z| equals it.
    for _ in range(60 if is_kept else 0):
        squares = fall = 0.0
        for v in range(len(out)):
            if rules[v, LOW] < rules[v, HIGH]:
                slope = (curvatures[v] + ridge(rules[v], alpha)) / rules[v, SPREAD] ** 2
                part = (out[v] / rules[v, SPREAD] / (own + slope * length)) ** 2
                squares, fall = squares + part, fall + part * slope / (own + slope * length)
        step = squares * (np.sqrt(squares) - 1) / fall  # Newton's, on 1 / sqrt(squares) = 1
        length += step
        if not step > 1e-15 * length:
            break
    for v in range(len(out)):
        total = (curvatures[v] + ridge(rules[v], alpha)) * length + own * rules[v, SPREAD] ** 2
        out[v] = out[v] * length / total if is_kept and rules[v, LOW] < rules[v, HIGH] else 0.0
