"""Newton's step on the variables that are off zero and off their bounds: the *support*.

Their Cholesky factor is kept from call to call, and is updated as they come and go.
"""

from dataclasses import dataclass

import numpy as np

from surefit._engines.paths.penalty import HIGH, L1, LOW, ridge, threshold
from surefit._runtime.compiling import helper, inline, summing_kernel
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Integers

# It makes a dependent support solvable: the step then runs along the null space to a zero.
_LEAST_PIVOT = 1e-11
SINCE_STEP, IN_DESCENT = range(2)


@dataclass(frozen=True)
class Support(Pinned):
    factor: Floats  # upper triangular, in the order of `members`
    members: Integers
    places: Integers  # each variable's among the members, or -1
    ridges: Floats  # of each variable, when it joined
    count: Integers
    work: Floats  # of the epochs: since the last step, and in the last descent
    spare: Floats  # (3, variable)

    @classmethod
    def empty(cls, room: int) -> "Support":
        members, places = np.zeros(room, np.int64), np.full(room, -1)
        return cls(
            np.empty((room, room | 8)), members, places, np.zeros(room), np.zeros(1, np.int64),
            np.zeros(2), np.zeros((3, room)),
        )  # fmt: skip


@inline
def subtract_multiple(target: Floats, source: Floats, times: float) -> None:
    for k in range(len(target)):
        target[k] -= times * source[k]


@summing_kernel
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@inline
def _belongs(rule: Floats, coef: float) -> bool:
    return bool((coef != 0 or rule[L1] == 0) and rule[LOW] < coef < rule[HIGH])


@helper
def _solve_transposed(factor: Floats, x: Floats) -> None:
    for k in range(len(x)):
        x[k] /= factor[k, k]
        subtract_multiple(x[k + 1 :], factor[k, k + 1 :], x[k])


@helper
def _join(own: Support, row: Floats, v: int, penalty: float) -> None:
    count = own.count[0]
    column = own.spare[0, :count]
    for k in range(count):
        column[k] = row[own.members[k]]
    _solve_transposed(own.factor, column)
    for k in range(count):
        own.factor[k, count] = column[k]
    left = row[v] + penalty - dot(column, column)
    # A pivot below zero shows the size of rounding. A smaller one would magnify it without end.
    least = _LEAST_PIVOT * abs(row[v]) + 1e-300
    own.factor[count, count] = np.sqrt(max(abs(left), least))
    if left < -least:  # its pivot is false, so it must join afresh before the next step
        penalty = -1.0
    own.members[count], own.places[v], own.ridges[v], own.count[0] = v, count, penalty, count + 1


@helper
def _leave(own: Support, place: int) -> None:
    """Delete a column, and rotate the rows below it back to a triangle."""
    factor, count = own.factor, own.count[0] - 1
    own.places[own.members[place]], own.count[0] = -1, count
    for k in range(count + 1):
        row = factor[k, max(place, k - 1) : count + 1]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for k in range(place, count):
        upper, lower = factor[k, k:count], factor[k + 1, k:count]
        length = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cosine, sine = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = (
                cosine * upper[j] + sine * lower[j],
                cosine * lower[j] - sine * upper[j],
            )
        own.members[k] = own.members[k + 1]
        own.places[own.members[k]] = k


@helper
def updating_work(own: Support, rules: Floats, alpha: float, coef: Floats) -> float:
    """Roughly, the multiplications that would bring the factor up to date."""
    size = changes = 0
    for v in range(len(coef)):
        belongs, is_member = _belongs(rules[v], coef[v]), own.places[v] >= 0
        size += belongs
        changes += belongs != is_member or (belongs and own.ridges[v] != ridge(rules[v], alpha))
    return min(changes, size / 3) * size * size / 2


@helper
def update_support(own: Support, gram: Floats, rules: Floats, alpha: float, coef: Floats) -> None:
    for place in range(own.count[0] - 1, -1, -1):
        v = own.members[place]
        if not _belongs(rules[v], coef[v]) or own.ridges[v] != ridge(rules[v], alpha):
            own.spare[1, place] = 1.0
        else:
            own.spare[1, place] = 0.0
    for place in range(own.count[0] - 1, -1, -1):
        if own.spare[1, place] and place + 1 == own.count[0]:
            own.places[own.members[place]], own.count[0] = -1, place
        elif own.spare[1, place]:
            _leave(own, place)
    for v in range(len(coef)):
        if own.places[v] < 0 and _belongs(rules[v], coef[v]):
            _join(own, gram[v], v, ridge(rules[v], alpha))


@helper
def _first_obstacle(
    own: Support, rules: Floats, coef: Floats, step: Floats
) -> tuple[int, float, float]:
    """The member that first meets zero or a bound, or -1; the share of the step; and that value."""
    place, share, value = -1, 1.0, 0.0
    for k in range(len(step)):
        rule, now = rules[own.members[k]], coef[own.members[k]]
        end = rule[HIGH] if step[k] > 0 else rule[LOW]
        if rule[L1] > 0 and now * step[k] < 0 and now * end <= 0:
            end = 0.0
        if abs(end - now) < share * abs(step[k]):
            place, share, value = k, abs((end - now) / step[k]), end
    return place, share, value


@helper
def step_on_support(
    own: Support, gram: Floats, rules: Floats, alpha: float, coef: Floats, descent: Floats
) -> None:
    """Go to the minimum over an updated support, which loses members that meet an obstacle."""
    before, residual = own.spare[1], own.spare[2]
    for v in range(len(coef)):
        before[v], rule = coef[v], rules[v]
        residual[v] = (
            descent[v] - ridge(rule, alpha) * coef[v] - np.sign(coef[v]) * threshold(rule, alpha)
        )
    remaining = 1.0
    while own.count[0]:
        step = own.spare[0, : own.count[0]]
        for k in range(len(step)):
            step[k] = remaining * residual[own.members[k]]
        _solve_transposed(own.factor, step)
        for k in range(len(step) - 1, -1, -1):
            step[k] = (step[k] - dot(step[k + 1 :], own.factor[k, k + 1 :])) / own.factor[k, k]
        place, share, value = _first_obstacle(own, rules, coef, step)
        for k in range(len(step)):
            coef[own.members[k]] += share * step[k]
        if place < 0:
            break
        coef[own.members[place]], remaining = value, remaining * (1 - share)
        _leave(own, place)
    for v in range(len(coef)):
        if coef[v] != before[v]:
            subtract_multiple(descent, gram[v], coef[v] - before[v])
