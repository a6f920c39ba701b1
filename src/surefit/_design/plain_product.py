"""The predictors of a small matrix, for which setting up a pass would be most of the work.

The sums run in the order of `tile.add_predictor`, so a row gets the same bits either way.
"""

import math

import numpy as np

from surefit._runtime.compiling import first_address, kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, read_lanes, start_of
from surefit._types import Array, Floats

_MOST_CELLS = 2**19  # beyond this, threads repay the pass
_UNIT_VECTORS = np.eye(LANES)


def plain_product(matrix: Array, coef: Floats, intercept: bool) -> Floats | None:
    """`coef @ [1, matrix].T`. None if the matrix is large or unusual, or a result is not finite."""
    n_rows, width = matrix.shape
    if matrix.size * len(coef) > _MOST_CELLS or coef.shape[1] != width + intercept:
        return None
    if matrix.dtype != np.float64 or not (matrix.flags.c_contiguous and coef.flags.carray):
        return None
    eta = np.empty((len(coef), n_rows))
    return eta if _multiply(first_address(matrix), width, coef, eta) else None


@kernel
def _multiply(matrix: int, width: int, coef: Floats, eta: Floats) -> bool:
    n_last, first_slope, total = width % LANES, coef.shape[1] - width, 0.0
    last = 8 * (width - n_last)  # in bytes, as all positions here
    one = read_lanes(start_of(_UNIT_VECTORS), 8 * LANES * n_last, np.float64, LANES)
    for output in range(len(coef)):
        slopes, out = start_of(coef[output]) + 8 * first_slope, eta[output]
        intercept = broadcast(coef[output, 0] if first_slope else 0.0)
        last_slopes = fma(one, intercept, read_lanes(slopes, last, np.float64, n_last))
        for row in range(len(out)):
            values, products = matrix + 8 * width * row, broadcast(0.0)
            for at in range(0, last, 8 * LANES):
                x = read_lanes(values, at, np.float64, LANES)
                products = fma(x, read_lanes(slopes, at, np.float64, LANES), products)
            x = read_lanes(values, last, np.float64, n_last) + one
            out[row] = lane_sum(fma(x, last_slopes, products))
            total += out[row]
    return math.isfinite(total)
