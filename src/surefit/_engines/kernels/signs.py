"""The sign of an RBF expansion, from float32 sums and a bound on their error.

Points are centred and scaled so that the kernel's base-2 logarithm is `x.z - |x|^2/2 - |z|^2/2`.
Rounding moves that by at most `unit * (|x|^2 + |z|^2)`. A row whose sum is within the resulting
bound of zero is left for float64, so the signs are always those of the exact sums.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import TILE
from surefit._engines.distances.points import Rows, few_chunks, squared_norms
from surefit._engines.distances.words import GROUP, VECTORS, group_dots, write_vectors
from surefit._runtime.compiling import inline, kernel, summing_kernel
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each
from surefit._types import Array, Floats

_STRIP = 256
_BATCH = 64
_MOST_ERROR = 0.05  # of a logarithm; below it, a value's relative error is less than that
_SUMMING_ERROR = 3e-5  # of a strip's sum and of the series, relatively
_FLOOR = np.float32(-60)  # lower logarithms are raised to it
_C0, _C1, _C2, _C3, _C4, _C5 = (np.float32(math.log(2) ** k / math.factorial(k)) for k in range(6))


@dataclass(frozen=True)
class Signs(Pinned):
    centre: Floats
    scale: float
    unit: float
    groups: Array
    terms: Array  # ([coefficient, its size, its relative error], point)
    intercept: float
    least_bound: float

    @classmethod
    def of(cls, points: Floats, gamma: float, coef: Floats, intercept: float) -> "Signs | None":
        """None where float32 would decide too little."""
        (count, width), scale = points.shape, math.sqrt(2 * gamma / math.log(2))
        centre, unit, size = points.mean(axis=0), (width + 8) * 2.0**-24, np.abs(coef).max()
        table = np.zeros((-(-count // GROUP) * GROUP, width + 1))
        table[:count, :width] = (points - centre) * scale
        norms = squared_norms(table)
        if not unit * norms.max() < _MOST_ERROR:
            return None
        table[:, width] = -norms / 2
        groups = aligned((len(table) // GROUP, width + 1, GROUP), np.float32)
        groups[:] = table.reshape(-1, GROUP, width + 1).transpose(0, 2, 1)
        terms = np.zeros((3, len(table)), np.float32)
        terms[0, :count], terms[2] = coef / size, unit * norms + _SUMMING_ERROR
        terms[1] = np.abs(terms[0])
        return cls(centre, scale, unit, groups, terms, float(intercept / size), count * 2.0**-59)

    def find(self, points: Floats) -> Array:
        """1 or -1 for each row, or 0 where it is too close to say."""
        if points.shape[1] != len(self.centre):
            raise ValueError(f"The rows have {points.shape[1]} columns, not {len(self.centre)}.")
        rows, out = Rows.of(points), np.empty(len(points), np.int8)
        chunks = few_chunks(len(out), self.terms.shape[1] * (0.7 + points.shape[1] / 30), TILE)

        def find(first: int) -> None:
            batch = np.zeros((_BATCH, points.shape[1]), np.float32)
            scratch = batch, np.empty((3, _BATCH)), np.empty((TILE, _STRIP), np.float32)
            _find(self, rows, first, min(first + chunks.step, len(out)), *scratch, out)

        for_each(find, chunks)
        return out


@summing_kernel
def _strip_sums(logs: Array, terms: Array, start: int, shift: Any, error: Any) -> tuple[Any, Any]:
    coef, sizes, errors = terms[0, start:], terms[1, start:], terms[2, start:]
    total = bound = np.float32(0)
    for k in range(len(logs)):
        log = max(logs[k] - shift, _FLOOR)
        whole = np.rint(log)
        x, power = log - whole, np.int32((np.int32(whole) + 127) << 23).view(np.float32)
        value = power * (_C0 + x * (_C1 + x * (_C2 + x * (_C3 + x * (_C4 + x * _C5)))))
        total += coef[k] * value
        bound += sizes[k] * value * (errors[k] + error)
    return total, bound


@summing_kernel
def _place(signs: Signs, point: Floats, out: Array) -> float:
    norm = 0.0
    for k in range(len(point)):
        out[k] = value = _scaled(point[k], signs.centre[k], signs.scale)
        norm += value * value
    return norm


@inline
def _scaled(value: float, centre: float, scale: float) -> float:
    """Outside a summing kernel, so that the scale is not distributed over the difference."""
    return (value - centre) * scale


@kernel
def _find(
    signs: Signs, rows: Rows, first: int, last: int, batch: Array, sums: Floats, logs: Array,
    out: Array,
) -> None:  # fmt: skip
    norms, totals, bounds = sums[0], sums[1], sums[2]
    for offset in range(first, last, _BATCH):
        height = min(_BATCH, last - offset)
        for row in range(height):
            norms[row] = _place(signs, rows.dense[offset + row], batch[row])
            totals[row], bounds[row] = signs.intercept, signs.least_bound
        for start in range(0, signs.terms.shape[1], _STRIP):
            count = min(_STRIP, signs.terms.shape[1] - start)
            for top in range(0, height, TILE):
                for k in range(0, count, GROUP):
                    dots = group_dots(False, signs.groups[(start + k) // GROUP], batch[top:])
                    write_vectors(dots, VECTORS, logs, k)
                for row in range(top, min(top + TILE, height)):
                    shift, error = np.float32(norms[row] / 2), np.float32(signs.unit * norms[row])
                    part = _strip_sums(logs[row - top, :count], signs.terms, start, shift, error)
                    totals[row], bounds[row] = totals[row] + part[0], bounds[row] + part[1]
        for row in range(height):
            is_sure = signs.unit * norms[row] < _MOST_ERROR and abs(totals[row]) > bounds[row]
            out[offset + row] = (1 if totals[row] > 0 else -1) * is_sure
