"""Products with a matrix that may be mostly zeros, as where two large factors meet."""

from typing import Any

import numpy as np
import scipy.sparse

from surefit._runtime.blas import blas_for_order
from surefit._runtime.threads import for_each
from surefit._types import Floats

_LEAST_SPARSE_ORDER = 128
_MOST_SPARSE_SHARE = 0.1
_ROWS_AT_ONCE = 16  # of a dense matrix, which stay in cache while a sparse one goes by


def sparse_if_it_pays(matrix: Floats) -> Any:
    if len(matrix) < _LEAST_SPARSE_ORDER:
        return matrix
    is_filled = matrix != 0
    if np.count_nonzero(is_filled) > _MOST_SPARSE_SHARE * matrix.size:
        return matrix
    places = np.divmod(np.flatnonzero(is_filled), matrix.shape[1])
    return scipy.sparse.csr_array((matrix[places], places), matrix.shape)


def times(left: Floats, right: Any) -> Floats:
    """`left @ right`, where that is dense or sparse."""
    if not scipy.sparse.issparse(right):
        with blas_for_order(min(right.shape)):
            return np.asarray(left @ right)
    if len(left) <= _ROWS_AT_ONCE:
        return np.ascontiguousarray(left @ right)
    product, by_column = np.empty((len(left), right.shape[1])), right.T.tocsr()

    def fill(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        product[rows] = (by_column @ left[rows].T).T

    for_each(fill, range(0, len(left), _ROWS_AT_ONCE))
    return product
