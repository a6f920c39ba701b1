"""Points, and the two layouts in which kernels read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from surefit._data.memory import aligned
from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import row_chunks, thread_count
from surefit._types import Floats, Integers

Points = Any  # a C-ordered float64 matrix, or a canonical CSR array; a point is a row

PANEL = 16  # points that lie side by side
STEP = 2 * PANEL  # strips of points start and end at multiples of this

_STRIP_VALUES = 32_768  # so that a strip stays in the second-level cache
_LEAST_MERGED_WORK = 10_000_000
_NO_ENTRIES = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)


def is_sparse(points: Points) -> bool:
    return not isinstance(points, np.ndarray)


def as_dense(points: Points) -> Floats:
    return np.ascontiguousarray(points.toarray() if is_sparse(points) else points, np.float64)


def like(points: Points, example: Points) -> Points:
    """The points, dense or sparse as `example` is."""
    return scipy.sparse.csr_array(points) if is_sparse(example) else as_dense(points)


def squared_norms(points: Points) -> Floats:
    if is_sparse(points):
        return np.asarray(points.multiply(points).sum(axis=1))
    return np.asarray(np.einsum("ij,ij->i", points, points))


def few_chunks(count: int, row_work: float, multiple: int = 1) -> range:
    """As `row_chunks`, for rows whose results do not depend on each other: four for each thread."""
    total = count * row_work
    setup = min(total / (48 * thread_count()), 3e7) if total > _LEAST_MERGED_WORK else 0
    return row_chunks(count, row_work, setup, multiple)


def whole_steps(count: int) -> int:
    return -(-count // STEP) * STEP


def _entries(matrix: Any) -> tuple[Integers, Integers, Floats]:
    return (
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.data, np.float64),
    )


@dataclass(frozen=True)
class Rows(Pinned):
    """Points one after another. `starts` is empty unless they are sparse."""

    dense: Floats
    starts: Integers
    columns: Integers
    values: Floats

    @classmethod
    def of(cls, points: Points) -> "Rows":
        if is_sparse(points):
            return cls(np.empty((points.shape[0], 0)), *_entries(points))
        return cls(points, *_NO_ENTRIES)


@dataclass(frozen=True)
class Panels(Pinned):
    """Points arranged so that one row can be measured against many of them at once.

    Dense ones lie in `dense[panel, column, point]`, padded with zeros. Sparse ones are listed by
    column.
    """

    count: int
    strip: int  # how many to measure at a time
    dense: Floats
    starts: Integers
    points: Integers
    values: Floats
    sizes: Floats  # (measure, point), against the origin; of dense points only the squared one

    @classmethod
    def of(cls, points: Points) -> "Panels":
        count, width = points.shape
        if is_sparse(points):
            sizes = np.zeros((3, whole_steps(count)))
            sizes[:2, :count] = squared_norms(points), abs(points).sum(axis=1)
            by_column = _entries(points.tocsc())
            return cls(count, whole_steps(count), np.empty((0, 0, PANEL)), *by_column, sizes)
        dense = aligned((whole_steps(count) // PANEL, width, PANEL))
        sizes = np.zeros((1, whole_steps(count)))
        _interleave(frozen(points), dense, sizes[0])
        strip = min(max(whole_steps(_STRIP_VALUES // (width + 1)), 2 * STEP), 8 * STEP)
        return cls(count, strip, dense, *_NO_ENTRIES, sizes)

    @property
    def work(self) -> float:
        """Rough processor cycles to measure a row against all the points."""
        if len(self.starts):
            return self.count + 3 * float(np.square(np.diff(self.starts)).sum()) / (self.count + 1)
        return float(self.count * (0.2 + self.dense.shape[1] / 14))


@kernel
def _interleave(points: Floats, panels: Floats, sizes: Floats) -> None:
    for point in range(len(panels) * PANEL):
        for column in range(points.shape[1]):
            value = points[point, column] if point < len(points) else 0.0
            panels[point // PANEL, column, point % PANEL] = value
    for panel in range(len(panels)):
        for column in range(points.shape[1]):
            for lane in range(PANEL):
                sizes[panel * PANEL + lane] += panels[panel, column, lane] ** 2
