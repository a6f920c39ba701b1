"""Any sparse matrix as valid CSR with sorted rows. Text vectorisers leave them out of order."""

from typing import Any

import numpy as np
import scipy.sparse

from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.intrinsics import LANES, count_below, load
from surefit._types import Floats, Integers

_BLOCK = 2 * LANES
_MOST_RANKED = 400  # entries in a row; counting ranks takes time quadratic in them


def canonical(matrix: Any) -> Any:
    """A float64 CSR array whose indices kernels can trust. It shares what needs no change."""
    # In float64 first, or duplicate entries would be summed in a type that can overflow.
    if matrix.format == "coo":
        matrix = scipy.sparse.coo_array((matrix.data.astype(float), matrix.coords), matrix.shape)
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float64)
    starts, columns = (frozen(np.ascontiguousarray(a)) for a in (matrix.indptr, matrix.indices))
    if len(columns) == len(matrix.data) and _is_canonical(starts, columns, matrix.shape[1]):
        matrix.has_canonical_format = True
        return matrix
    matrix.check_format(full_check=True)
    return _sorted_copy(matrix)


@kernel
def _is_canonical(starts: Integers, columns: Integers, width: int) -> bool:
    """Columns may fall only where a row starts. Counting the falls needs no loop for each row."""
    if starts[0] != 0 or starts[len(starts) - 1] != len(columns):
        return False
    falls, is_outside = 0, len(columns) > 0 and not 0 <= columns[0] < width
    for k in range(np.uint64(1), np.uint64(len(columns))):
        falls += columns[k] <= columns[k - np.uint64(1)]
        is_outside |= (columns[k] < 0) | (columns[k] >= width)
    for row in range(len(starts) - 1):
        start, stop = starts[row], starts[row + 1]
        if not start <= stop <= len(columns):
            return False
        if 0 < start < stop:
            falls -= columns[start] <= columns[start - 1]
    return falls == 0 and not is_outside


def _sorted_copy(matrix: Any) -> Any:
    """With duplicates summed."""
    if matrix.indices.dtype == np.int32 and np.diff(matrix.indptr).max(initial=0) <= _MOST_RANKED:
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
