"""Dense rows' nearest centres, without the sums and bounds that iteration keeps."""

import numpy as np

from surefit._engines.clustering.cloud import squared_distance
from surefit._engines.matrices.matrix import Matrix
from surefit._runtime.compiling import allocating_kernel
from surefit._types import Floats, Integers

_EPSILON = float(np.finfo(np.float64).eps)


def clearly_nearest(matrix: Matrix, centres: Floats, factor: Floats) -> Integers:
    """By a matrix product. -1 for a row with a null, or whose choice rounding could change."""
    origin = np.median(centres, axis=0)
    scaled = (centres - origin) * factor
    slopes, squares = -2 * scaled * factor, np.square(scaled).sum(axis=1)

    def screened(rows: slice) -> Floats:
        gaps = matrix.block(rows, origin)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(_clear_winners(gaps, factor, slopes @ gaps.T, squares))

    return matrix.apply(screened, matrix.width * len(centres) / 8).astype(np.int32)


@allocating_kernel
def _clear_winners(gaps: Floats, factor: Floats, products: Floats, squares: Floats) -> Floats:
    """Each row's least `products + squares`, or -1 if the runner-up is within rounding of it."""
    n_rows, width = gaps.shape
    labels, best, second = np.zeros(n_rows), np.full(n_rows, np.inf), np.full(n_rows, np.inf)
    for centre in range(len(squares)):
        own, square = products[centre], squares[centre]
        for row in range(n_rows):
            score, least = own[row] + square, best[row]
            second[row] = min(second[row], max(score, least))
            labels[row] = centre if score < least else labels[row]
            best[row] = min(score, least)
    zeros, widest, rounding = np.zeros(width), squares.max(), 4 * (width + 8) * _EPSILON
    for row in range(n_rows):
        size = widest + squared_distance(gaps[row], zeros, factor)
        if not second[row] - best[row] > rounding * size:
            labels[row] = -1
    return labels
