"""Sorting a sparse matrix's rows. Text vectorisers leave them short and out of order."""

from typing import Any

import numpy as np
import scipy.sparse

from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.intrinsics import LANES, count_below, load
from surefit._types import Floats, Integers

_BLOCK = 2 * LANES
_MOST_RANKED = 400  # entries in a row; counting ranks takes time quadratic in them


def canonical(matrix: Any) -> Any:
    """A copy of a valid CSR array, with sorted indices and duplicates summed."""
    if matrix.indices.dtype == np.int32 and np.diff(matrix.indptr).max() <= _MOST_RANKED:
        given = (frozen(np.ascontiguousarray(a)) for a in (matrix.indices, matrix.data))
        starts, spare = matrix.indptr.astype(np.int32), np.empty(_MOST_RANKED + _BLOCK)
        columns, values = np.empty(matrix.nnz, np.int32), np.empty(matrix.nnz)
        if _sort_rows(starts, next(given), next(given), columns, values, spare):
            return scipy.sparse.csr_array((values, columns, starts), matrix.shape)
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


@kernel
def _sort_rows(
    starts: Integers, columns: Integers, values: Floats, new_columns: Integers, new_values: Floats,
    spare: Floats,
) -> bool:  # fmt: skip
    """Place each entry by counting those before it, without branches. False on a duplicate."""
    for row in range(len(starts) - 1):
        start, stop = starts[row], starts[row + 1]
        own, total = columns[start:stop], 0
        spare[: len(own) + _BLOCK] = np.inf
        for k in range(len(own)):
            spare[k] = own[k]
        for k in range(len(own)):
            rank = np.uint64(0)
            for first in range(np.uint64(0), np.uint64(len(own)), np.uint64(_BLOCK)):
                rank += count_below(load(spare, (first,)), spare[k])
                rank += count_below(load(spare, (first + np.uint64(LANES),)), spare[k])
            place = np.uint64(start) + rank
            new_columns[place], new_values[place] = own[k], values[start:stop][k]
            total += int(np.int64(rank))
        if 2 * total != len(own) * (len(own) - 1):
            return False
    return True
