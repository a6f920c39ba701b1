"""A kernel as compiled code sees it: a sum of products of simple functions of a measure."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import EXPANDED, SQUARED, TILE, measure_strip, strip_length
from surefit._engines.distances.points import Panels, Rows
from surefit._runtime import scalar
from surefit._runtime.compiling import address_of, helper, inline, kernel
from surefit._runtime.intrinsics import call, fma, from_bits, lesser, to_bits
from surefit._runtime.pinned import Pinned
from surefit._types import Floats

# With m the measure, and c the coefficients:
DECAY = 0  # exp(-r) (c0 + c1 r + c2 r^2 + c3 r^3), where r = rate m
ROOT_DECAY = 1  # the same, where r = sqrt(rate m)
POWER = 2  # c0 (rate m + c1)^c2
WAVE = 3  # c0 sin(rate m + pi / 4)

_MEASURE, _SHAPE, _RATE, _C0, _C1, _C2, _C3, _ENDS_PRODUCT = range(8)
_LEAST_EXPANDED_COLUMNS = 12
_ROUNDER = 1.5 * 2**52 + 1023  # adding it leaves a rounded and biased exponent in the low bits
_POWER_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -1))
_SINE_SERIES = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(21, 0, -2))


class Factor(NamedTuple):
    measure: int
    shape: int
    rate: float
    coefficients: tuple[float, float, float, float]

    def times(self, scale: float) -> "Factor":
        a, b, c, d = self.coefficients
        rest = (b, c, d) if self.shape == POWER else (scale * b, scale * c, scale * d)
        return self._replace(coefficients=(scale * a, *rest))


Products = Sequence[tuple[Factor, ...]]


def as_program(products: Products) -> Floats:
    """A row for each factor."""
    return np.array(
        [
            (*factor[:3], *factor.coefficients, k == len(product))
            for product in products
            for k, factor in enumerate(product, 1)
        ],
        np.float64,
    )


def diagonal(program: Floats, squared_norms: Floats) -> Floats:
    """The kernel of each point with itself."""
    total, product = np.zeros(len(squared_norms)), 1.0
    for _, shape, rate, scale, offset, degree, _, ends_product in program.tolist():
        product *= scale * (rate * squared_norms + offset) ** degree if shape == POWER else scale
        if ends_product:
            total, product = total + product, 1.0
    return total


def _quickest(program: Floats, panels: Panels) -> Floats:
    """The program, with squared distances expanded wherever that moves a value by under 1e-12."""
    if panels.dense.shape[1] < _LEAST_EXPANDED_COLUMNS:
        return program
    program, size = program.copy(), panels.sizes.max(initial=0.0)
    for factor in program:
        if (factor[_MEASURE], factor[_SHAPE]) == (SQUARED, DECAY) and factor[_RATE] * size < 300:
            factor[_MEASURE] = EXPANDED
    return program


@dataclass(frozen=True)
class Runnable(Pinned):
    """A program, with the address of the loop that runs it, which so compiles only once."""

    factors: Floats
    code: int

    @classmethod
    def of(cls, program: Floats, panels: Panels) -> "Runnable":
        return cls(_quickest(program, panels), _evaluator())


@functools.cache
def _evaluator() -> int:
    panels = Panels.of(nothing := np.empty((0, 0)))
    arguments = nothing, Rows.of(nothing), 0, 0, panels, 0, new_workspace(panels)
    return address_of(_evaluate_strip, *arguments)


def new_workspace(panels: Panels) -> Floats:
    return aligned((3, TILE, panels.strip))


@inline
def _wave(angle: float) -> float:
    turns = fma(angle, 0.5 / math.pi, 0.125)
    turns -= np.rint(turns)
    x = 2 * math.pi * scalar.maximum(scalar.minimum(turns, 0.5 - turns), -0.5 - turns)
    return x * scalar.horner(_SINE_SERIES, x * x)


@inline
def _halved(times: float) -> float:
    """`2^-times`, for `times` of zero or more. A fifth quicker than a general `exp`."""
    times = lesser(times, 1023.0)  # there the exponent bits, and so the result, become zero
    shifted = _ROUNDER - times
    rest = (_ROUNDER - shifted) - times
    return float(from_bits(to_bits(shifted) << 52) * scalar.horner(_POWER_SERIES, rest))


@helper
def _apply(factor: Floats, values: Floats) -> None:
    shape, rate = factor[_SHAPE], factor[_RATE]
    c0, c1, c2, c3 = factor[_C0], factor[_C1], factor[_C2], factor[_C3]
    if shape == WAVE:
        for k in range(len(values)):
            values[k] = c0 * _wave(rate * values[k])
    elif shape == POWER:
        for k in range(len(values)):
            values[k] = fma(rate, values[k], c1)
        _raise(values, int(c2), c0)
    elif shape == DECAY and c1 == 0:
        halvings = rate / math.log(2)
        for k in range(len(values)):
            values[k] = c0 * _halved(halvings * values[k])
    else:
        for k in range(len(values)):
            r = scalar.minimum(rate * values[k], 1e6)
            r = math.sqrt(r) if shape == ROOT_DECAY else r
            values[k] = fma(fma(fma(c3, r, c2), r, c1), r, c0) * _halved(r * (1 / math.log(2)))


@inline
def _raise(values: Floats, degree: int, scale: float) -> None:
    if degree > 7:
        for k in range(len(values)):
            values[k] = scale * math.pow(values[k], float(degree))
        return
    for k in range(len(values)):
        x = values[k]
        square = x * x
        low = (x if degree & 1 else 1.0) * (square if degree & 2 else 1.0)
        values[k] = scale * low * (square * square if degree & 4 else 1.0)


@inline
def evaluate_strip(
    program: Runnable, rows: Rows, first: int, height: int, panels: Panels, start: int, work: Floats
) -> None:
    """Leave in `work[0]` the kernel's values, laid out as by `measure_strip`."""
    call(program.code, (program.factors, rows, first, np.int64(height), panels, start, work))


@kernel
def _evaluate_strip(
    program: Floats, rows: Rows, first: int, height: int, panels: Panels, start: int, work: Floats
) -> None:
    count, level, in_product = strip_length(panels, start), 0, False
    for step in range(len(program)):
        factor = program[step]
        target = 2 if in_product else level
        measure_strip(int(factor[_MEASURE]), rows, first, height, panels, start, work[target])
        in_product = not factor[_ENDS_PRODUCT]
        for row in range(height):
            values, product, total = work[target, row, :count], work[level, row], work[0, row]
            _apply(factor, values)
            if target == 2:
                for k in range(count):
                    product[k] *= values[k]
            if level and not in_product:
                for k in range(count):
                    total[k] += product[k]
        level |= not in_product
