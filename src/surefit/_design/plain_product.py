"""The predictors of a small or sparse matrix, where a whole pass would cost more than its sums.

The sums run in the order of `tile.add_predictor`, so a row gets the same bits either way.
"""

import math
from typing import Any

import numpy as np

from surefit._runtime.compiling import first_address, frozen, kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, read_lanes, start_of
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Array, Floats, Integers

_MOST_CELLS = 2**19  # beyond this, threads repay the pass
_UNIT_VECTORS = np.eye(LANES)
_USUAL_ARRAYS = [(np.dtype(kind), 1, True) for kind in ("i4", "i4", "f8")]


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


def sparse_product(matrix: Any, coef: Floats, intercept: bool) -> Floats | None:
    """The same for a CSR matrix of any size. None too if its indices are out of range."""
    (n_rows, width), arrays = matrix.shape, (matrix.indptr, matrix.indices, matrix.data)
    if [(a.dtype, a.ndim, a.flags.c_contiguous) for a in arrays] != _USUAL_ARRAYS:
        return None
    if not (coef.shape[1] == width + intercept and coef.flags.carray and n_rows):
        return None
    if len(matrix.indptr) != n_rows + 1 or len(matrix.indices) != len(matrix.data):
        return None
    starts, columns, values = map(frozen, arrays)
    eta = np.empty((len(coef), n_rows))
    chunks = row_chunks(n_rows, len(coef) * (30 + 5 * len(values) / n_rows))

    def fill(first: int) -> int:
        own = starts[first : first + chunks.step + 1]
        return int(not _multiply_rows(own, columns, values, width, coef, eta, first))

    return None if ordered_sum(fill, chunks) else eta


@kernel
def _multiply_rows(
    starts: Integers,
    columns: Integers,
    values: Floats,
    width: int,
    coef: Floats,
    eta: Floats,
    first: int,
) -> bool:
    first_slope, total = coef.shape[1] - width, 0.0
    for output in range(len(coef)):
        slopes, out = coef[output, first_slope:], eta[output, first:]
        intercept = coef[output, 0] if first_slope else 0.0
        for row in range(len(starts) - 1):
            if not 0 <= starts[row] <= starts[row + 1] <= len(values):
                return False
            products = 0.0
            for entry in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
                column = np.uint32(columns[entry])
                if column >= width:
                    return False
                products += values[entry] * slopes[column]
            out[row] = intercept + products
            total += out[row]
    return math.isfinite(total)
