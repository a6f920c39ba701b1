"""Kernel matrices and their products with vectors, a tile at a time."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import TILE, strip_length
from surefit._engines.distances.points import (
    Panels,
    Points,
    Rows,
    as_dense,
    few_chunks,
    like,
    squared_norms,
    whole_steps,
)
from surefit._engines.kernels.program import Runnable, diagonal, evaluate_strip, new_workspace
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.compiling import frozen, helper, kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, load
from surefit._runtime.threads import for_each
from surefit._runtime.turns import stepping_aside
from surefit._types import Floats, Integers
from surefit.errors import DataError

_BLOCK_ENTRIES = 2**21
_BATCH = 128  # rows that pass over the points together
_LEAST_MIRRORED_COLUMNS = 40


class Columns(Protocol):
    """A kernel with its second argument fixed at some points."""

    def matrix(self, rows: Points) -> Floats: ...

    def fill_square(self, out: Floats) -> None:
        """Put the points' matrix with themselves in the first columns of `out`."""

    def product(self, rows: Points, coef: Floats) -> Floats:
        """`matrix(rows) @ coef.T`, in little memory."""


class Similarity(Protocol):
    """A kernel."""

    def at(self, points: Points, positions: Integers) -> Columns:
        """`positions` are the points' rows in the training data."""

    def diagonal(self, points: Points, positions: Integers) -> Floats: ...


class Compiled:
    def __init__(self, program: Floats) -> None:
        self.program = program

    def at(self, points: Points, positions: Any = None) -> "CompiledColumns":
        return CompiledColumns(self.program, points)

    def diagonal(self, points: Points, positions: Any = None) -> Floats:
        return diagonal(self.program, squared_norms(points))


class CompiledColumns:
    def __init__(self, program: Floats, points: Points) -> None:
        self.panels, self._points = Panels.of(points), points
        self._runnable = Runnable.of(program, self.panels)
        self.program = self._runnable.factors

    def _run(self, task: Any, points: Points, argument: Any, out: Floats) -> Floats:
        if points.shape[1] != (width := self._points.shape[1]):
            raise DataError(f"The rows have {points.shape[1]} columns, not {width}.")
        rows, panels = Rows.of(like(points, self._points)), self.panels
        work = len(self.program) * (panels.work + 2 * panels.count) + np.size(argument) / 8
        chunks = few_chunks(len(out), work, TILE)

        def run(first: int) -> None:
            last = min(first + chunks.step, len(out))
            task(self._runnable, rows, first, last, panels, new_workspace(panels), argument, out)

        with stepping_aside():
            for_each(run, chunks)
        return out

    def matrix(self, rows: Points) -> Floats:
        return self._run(_fill_matrix, rows, False, np.empty((rows.shape[0], self.panels.count)))

    def fill_square(self, out: Floats) -> None:
        is_dear = self.panels.dense.shape[1] >= _LEAST_MIRRORED_COLUMNS
        self._run(_fill_matrix, self._points, is_dear, out)

    def product(self, rows: Points, coef: Floats) -> Floats:
        padded = aligned((len(coef), whole_steps(self.panels.count)))
        padded[:, : self.panels.count], padded[:, self.panels.count :] = coef, 0.0
        return self._run(_add_products, rows, padded, np.zeros((rows.shape[0], len(coef))))


@helper
def _copy_row(values: Floats, row: int, start: int, stop: int, mirrors: bool, out: Floats) -> None:
    """`values` are of the columns from `start`."""
    first = max(start, row) if mirrors else start
    source, target = values[first - start :], out[row, first:stop]
    for k in range(len(target)):
        target[k] = source[k]
    for k in range(len(target) if mirrors else 0):
        out[first + k, row] = source[k]


@kernel
def _fill_matrix(
    program: Runnable, rows: Rows, first: int, last: int, panels: Panels, work: Floats,
    mirrors: bool, out: Floats,
) -> None:  # fmt: skip
    for batch in range(first, last, _BATCH):
        for start in range(0, panels.count, panels.strip):
            stop = min(start + panels.strip, panels.count)
            for row in range(batch, min(batch + _BATCH, last, stop if mirrors else last), TILE):
                height = min(TILE, last - row)
                evaluate_strip(program, rows, row, height, panels, start, work)
                for k in range(height):
                    _copy_row(work[0, k], row + k, start, stop, mirrors, out)


@helper
def _add_tile(values: Floats, coef: Floats, start: int, count: int, out: Floats) -> None:
    last = len(out) - 1
    tile = values[0], values[min(1, last)], values[min(2, last)], values[last]
    for output in range(len(coef)):
        a = b = c = d = broadcast(0.0)
        for k in range(0, count, LANES):
            weights = load(coef, (output, start + k))
            a, b = fma(load(tile[0], (k,)), weights, a), fma(load(tile[1], (k,)), weights, b)
            c, d = fma(load(tile[2], (k,)), weights, c), fma(load(tile[3], (k,)), weights, d)
        sums = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
        for k in range(len(out)):
            out[k, output] += sums[k]


@kernel
def _add_products(
    program: Runnable, rows: Rows, first: int, last: int, panels: Panels, work: Floats,
    coef: Floats, out: Floats,
) -> None:  # fmt: skip
    for batch in range(first, last, _BATCH):
        for start in range(0, panels.count, panels.strip):
            for row in range(batch, min(batch + _BATCH, last), TILE):
                height = min(TILE, last - row)
                evaluate_strip(program, rows, row, height, panels, start, work)
                _add_tile(
                    work[0], coef, start, strip_length(panels, start), out[row : row + height]
                )


class _PlainColumns:
    def __init__(self, matrix: Callable[[Points], Floats], points: Points) -> None:
        self.matrix, self._points, self._count = matrix, points, points.shape[0]

    def fill_square(self, out: Floats) -> None:
        step = _BLOCK_ENTRIES // (self._count + 1) + 1
        for start in range(0, self._count, step):
            rows = slice(start, start + step)
            out[rows, : self._count] = self.matrix(self._points[rows])

    def product(self, rows: Points, coef: Floats) -> Floats:
        out, step = np.empty((rows.shape[0], len(coef))), _BLOCK_ENTRIES // (self._count + 1) + 1
        with single_threaded_blas():
            for start in range(0, len(out), step):
                out[start : start + step] = self.matrix(rows[start : start + step]) @ coef.T
        return out


class Precomputed:
    """A point is its row of the kernel matrix."""

    def at(self, points: Points, positions: Integers) -> Any:
        return _PlainColumns(lambda rows: as_dense(rows[:, positions]), points)

    def diagonal(self, points: Points, positions: Integers) -> Floats:
        return np.asarray(points[np.arange(len(positions)), positions])


class Called:
    """The user's function from two sets of points to their kernel matrix."""

    def __init__(self, function: Callable[[Points, Points], Any]) -> None:
        self._function = function

    def _matrix(self, rows: Points, points: Points) -> Floats:
        given = (frozen(p) if isinstance(p, np.ndarray) else p for p in (rows, points))
        found, shape = self._function(*given), (rows.shape[0], points.shape[0])
        matrix = np.array(found.toarray() if hasattr(found, "toarray") else found, float, order="C")
        if matrix.shape != shape:
            raise DataError(
                f"The kernel function gave the shape {matrix.shape} for {shape[0]:,} and "
                f"{shape[1]:,} rows. It must take two matrices, and give a value for each pair."
            )
        if not np.isfinite(matrix).all():
            raise DataError("The kernel function gave a NaN or an infinity.")
        return matrix

    def at(self, points: Points, positions: Any = None) -> Any:
        return _PlainColumns(lambda rows: self._matrix(rows, points), points)

    def diagonal(self, points: Points, positions: Any = None) -> Floats:
        parts = (points[start : start + 64] for start in range(0, points.shape[0], 64))
        return np.concatenate([np.empty(0), *(np.diag(self._matrix(p, p)) for p in parts)])
