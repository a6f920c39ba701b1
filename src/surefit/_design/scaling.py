"""Centres and scales that change no bit of the information in a column.

A scale is a power of two, and a centre is a short number no more than twice the value nearest to
zero. So `(x - centre) * factor` is exact, and solvers work on the very data that they were given.
"""

import math
from typing import NamedTuple

import numpy as np

from surefit._data.scan import HIGH, LOW
from surefit._design.sweep import Blocks
from surefit._runtime.compiling import inline, kernel
from surefit._types import Floats, Integers

# A column whose values differ by less than this, relatively, is constant but for rounding.
_ROUNDING = 4 * 2.0**-52


class Scaling(NamedTuple):
    """Column j of the normalised design is `(x - centre[j]) * factor[j]`.

    Only a design whose first column is the intercept has centres.
    """

    centre: Floats
    factor: Floats

    def to_user(self, coef: Floats) -> Floats:
        """Coefficients of the normalised columns, as coefficients of the given ones."""
        user = coef.copy()
        _unscale(user.reshape(-1, len(self.factor)), self.centre, self.factor)
        return user

    def from_user(self, coef: Floats) -> Floats:
        """The inverse of `to_user`."""
        normalised = np.divide(coef, self.factor, np.zeros(coef.shape), where=self.factor > 0)
        normalised[..., 0] += np.sum(coef * self.centre, axis=-1)
        return normalised


@kernel
def _unscale(coef: Floats, centre: Floats, factor: Floats) -> None:
    for k in range(len(coef)):
        shift = 0.0
        for column in range(len(factor)):
            coef[k, column] *= factor[column]
            shift += coef[k, column] * centre[column]
        coef[k, 0] -= shift


@inline
def _power_of_two_above(value: float) -> float:
    return math.ldexp(1.0, max(min(math.frexp(value)[1], 1020), -1020))


@kernel
def centre_and_factor(low: float, high: float, centred: bool) -> tuple[float, float]:
    size = max(abs(low), abs(high))
    if not centred:
        return 0.0, 1 / _power_of_two_above(size)
    if high - low <= _ROUNDING * size:
        return low, 0.0
    grid = _power_of_two_above(high - low) / 64
    centre = min(max(low / 2 + high / 2, 2 * min(high, 0.0)), 2 * max(low, 0.0))
    centre = np.trunc(centre / grid) * grid
    return centre, 1 / _power_of_two_above(max(high - centre, centre - low))


@kernel
def fill_scaling(
    blocks: Blocks, found: Floats, centred: bool, slots: Integers, centre: Floats, factor: Floats
) -> None:
    """Normalise `blocks` by what a scan `found`, and record what was done to each of `slots`."""
    affine, sparse_factor, low, high = blocks.affine, blocks.sparse_factor, found[LOW], found[HIGH]
    for column in range(len(low)):
        affine[0, column], affine[1, column] = centre_and_factor(low[column], high[column], centred)
    for column in range(len(sparse_factor)):
        sparse_factor[column] = 0.0
    for entry in range(len(blocks.data)):
        column = blocks.indices[entry]
        sparse_factor[column] = max(sparse_factor[column], abs(blocks.data[entry]))
    for column in range(len(sparse_factor)):
        sparse_factor[column] = 1 / _power_of_two_above(sparse_factor[column])
    for column in range(len(slots)):
        slot = slots[column]
        centre[column], factor[column] = 0.0, 1.0
        if slot < len(low):
            centre[column], factor[column] = affine[0, slot], affine[1, slot]
        elif affine.shape[1] <= slot < blocks.level_starts[0]:
            factor[column] = sparse_factor[slot - affine.shape[1]]
