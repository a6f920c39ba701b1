"""Kernel matrices and their products with vectors, a tile at a time."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from surefit._engines.distances.measures import TILE, strip_length
from surefit._engines.distances.points import (
    Panels,
    Points,
    Rows,
    aligned,
    as_dense,
    like,
    squared_norms,
    whole_steps,
)
from surefit._engines.kernels.program import diagonal, evaluate_strip, new_workspace
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, load
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers
from surefit.errors import DataError

_BLOCK_ENTRIES = 2**21
_BATCH = 256  # rows that pass over the points together


class Columns(Protocol):
    """A kernel with its second argument fixed at some points."""

    def matrix(self, rows: Points) -> Floats: ...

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
        self.program, self.panels, self._example = program, Panels.of(points), points

    def _run(self, task: Any, points: Points, argument: Floats, out: Floats) -> Floats:
        if points.shape[1] != self._example.shape[1]:
            raise DataError(
                f"The rows have {points.shape[1]} columns, not {self._example.shape[1]}."
            )
        rows, panels = Rows.of(like(points, self._example)), self.panels
        work = len(self.program) * (panels.work + 2 * panels.count) + argument.size / 8
        chunks = row_chunks(len(out), work, 0, TILE)

        def run(first: int) -> None:
            workspace, last = new_workspace(panels), min(first + chunks.step, len(out))
            workspace.fill(0.0)
            for start in range(first, last, _BATCH):
                stop = min(start + _BATCH, last)
                task(self.program, rows, start, stop, panels, workspace, argument, out)

        for_each(run, chunks)
        return out

    def matrix(self, rows: Points) -> Floats:
        out = np.empty((rows.shape[0], self.panels.count))
        return self._run(_fill_matrix, rows, np.empty((0, 0)), out)

    def product(self, rows: Points, coef: Floats) -> Floats:
        padded = aligned((len(coef), whole_steps(self.panels.count)))
        padded[:, : self.panels.count], padded[:, self.panels.count :] = coef, 0.0
        return self._run(_add_products, rows, padded, np.zeros((rows.shape[0], len(coef))))


@kernel
def _fill_matrix(
    program: Floats, rows: Rows, first: int, stop: int, panels: Panels, work: Floats, _: Floats,
    out: Floats,
) -> None:  # fmt: skip
    for start in range(0, panels.count, panels.strip):
        for row in range(first, stop, TILE):
            height = min(TILE, stop - row)
            evaluate_strip(program, rows, row, height, panels, start, work)
            for k in range(height):
                target, values = out[row + k, start : start + panels.strip], work[0, k]
                for column in range(len(target)):
                    target[column] = values[column]


@kernel
def _add_products(
    program: Floats, rows: Rows, first: int, stop: int, panels: Panels, work: Floats, coef: Floats,
    out: Floats,
) -> None:  # fmt: skip
    values = work[0]
    for start in range(0, panels.count, panels.strip):
        for row in range(first, stop, TILE):
            height = min(TILE, stop - row)
            evaluate_strip(program, rows, row, height, panels, start, work)
            for output in range(len(coef)):
                a = b = c = d = broadcast(0.0)
                for k in range(0, strip_length(panels, start), LANES):
                    weights = load(coef, (output, start + k))
                    a, b = (
                        fma(load(values, (0, k)), weights, a),
                        fma(load(values, (1, k)), weights, b),
                    )
                    c, d = (
                        fma(load(values, (2, k)), weights, c),
                        fma(load(values, (3, k)), weights, d),
                    )
                sums = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
                for k in range(height):
                    out[row + k, output] += sums[k]


class _PlainColumns:
    def __init__(self, matrix: Callable[[Points], Floats], count: int) -> None:
        self.matrix, self._count = matrix, count

    def product(self, rows: Points, coef: Floats) -> Floats:
        out, step = np.empty((rows.shape[0], len(coef))), _BLOCK_ENTRIES // (self._count + 1) + 1
        with single_threaded_blas():
            for start in range(0, len(out), step):
                out[start : start + step] = self.matrix(rows[start : start + step]) @ coef.T
        return out


class Precomputed:
    """A point is its row of the kernel matrix."""

    def at(self, points: Points, positions: Integers) -> Any:
        return _PlainColumns(lambda rows: as_dense(rows[:, positions]), len(positions))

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
        return _PlainColumns(lambda rows: self._matrix(rows, points), points.shape[0])

    def diagonal(self, points: Points, positions: Any = None) -> Floats:
        parts = (points[start : start + 64] for start in range(0, points.shape[0], 64))
        return np.concatenate([np.empty(0), *(np.diag(self._matrix(p, p)) for p in parts)])
