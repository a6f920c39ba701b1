"""The design matrix, as solvers see it."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from surefit._data.numbers import Numbers, padded
from surefit._design.scaling import Scaling, fill_scaling
from surefit._design.sweep import (
    NO_MATRIX,
    NO_ROWS,
    NO_VECTOR,
    Blocks,
    Plan,
    RowFunction,
    Rows,
    gather_grams,
    keep_predictors,
    sweep,
    weigh_rows,
)
from surefit._runtime.compiling import frozen
from surefit._runtime.intrinsics import LANES
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Array, Floats, Integers

_NO_CODES = Numbers(0)
_NO_SPARSE: tuple[Integers, Integers, Floats, Floats] = (
    frozen(np.empty(0, np.int64)),
    frozen(np.empty(0, np.int32)),
    NO_VECTOR,
    np.empty(0),
)


class Factor(NamedTuple):
    """A block of indicator columns: each row has a one in column `codes[row]`."""

    codes: Integers
    n_levels: int


class Sums(NamedTuple):
    gradient: Floats  # (score, column)
    grams: Floats  # (Gram matrix, column, column), or (Gram matrix, column) for diagonals
    totals: Floats


def as_vector(values: Array | None) -> Floats:
    """Weights or offsets as `Rows` holds them."""
    return NO_VECTOR if values is None else frozen(np.ascontiguousarray(values, np.float64))


def as_matrix(values: Array) -> Floats:
    """One vector or several as `Rows.values`."""
    matrix = np.ascontiguousarray(values, np.float64)
    return frozen(matrix if matrix.ndim == 2 else matrix[None])


class Design:
    """Dense, sparse and categorical blocks over the same rows, never expanded or copied.

    The blocks' *cells* are numbered in the order: dense columns, a column of ones, sparse columns,
    then each factor's levels. `cells` picks the design's columns from them, in any order.
    Coefficients and other vectors always come as the rows of a matrix.
    """

    def __init__(
        self,
        dense: Numbers,
        cells: Integers,
        sparse: Any = None,
        factors: Sequence[Factor] = (),
    ) -> None:
        self.n_rows = dense.n_rows
        self.dense, self.sparse, self.factors, self.cells = dense, sparse, factors, cells
        self.has_intercept = len(cells) > 0 and int(cells[0]) == dense.width
        n_dense, n_sparse = padded(dense.width + 1), 0 if sparse is None else sparse.shape[1]
        affine = np.zeros((2, n_dense))
        affine[1] = 1.0
        affine[0, dense.width] = -1.0  # turns the zeros past the last column into ones
        self.slots, self._codes, starts = cells, _NO_CODES, [n_dense + n_sparse]
        if factors or n_sparse:
            self._place_coded_blocks(starts)
        csr = _NO_SPARSE if sparse is None else _csr_arrays(sparse)
        self._blocks = Blocks(
            dense.layout, affine, self._codes.layout, np.array(starts), *csr, NO_MATRIX
        )

    def _place_coded_blocks(self, starts: list[int]) -> None:
        """Give factors their slots, the largest last, and extend `starts` with them."""
        sizes = [factor.n_levels for factor in self.factors]
        order = sorted(range(len(sizes)), key=sizes.__getitem__)
        for index in order:
            starts.append(starts[-1] + sizes[index])
        levels = {index: np.arange(starts[k], starts[k + 1]) for k, index in enumerate(order)}
        slot_of_cell = [
            np.arange(self.dense.width + 1),
            np.arange(padded(self.dense.width + 1), starts[0]),
            *(levels[index] for index in range(len(sizes))),
        ]
        self.slots = np.concatenate(slot_of_cell)[self.cells]
        self._codes = Numbers(self.n_rows, [self.factors[index].codes for index in order])

    @classmethod
    def of_matrix(cls, matrix: Array, intercept: bool) -> Self:
        return cls(Numbers(len(matrix), [matrix]), dense_cells(matrix.shape[1], intercept))

    @property
    def n_columns(self) -> int:
        return len(self.slots)

    def _with(self, slots: Integers, blocks: Blocks) -> Self:
        changed = copy.copy(self)
        changed.slots, changed._blocks = slots, blocks
        return changed

    def select(self, columns: Array) -> Self:
        return self._with(self.slots[columns], self._blocks)

    def normalise(self) -> Scaling:
        """Shift and scale the columns in place, exactly, so that their values are of order one."""
        blocks, scan = self._blocks, self.dense.scan()
        scaling = Scaling(np.zeros(self.n_columns), np.ones(self.n_columns))
        fill_scaling(blocks, scan.low, scan.high, self.has_intercept, self.slots, *scaling)
        return scaling

    def with_derived(self, columns: Integers, recipes: Floats) -> Self:
        """This design with `columns` replaced by `X @ recipes.T`. It must have none yet."""
        blocks, extra = self._blocks, padded(len(columns))
        first = blocks.affine.shape[1]
        slots = np.where(self.slots < first, self.slots, self.slots + extra)
        by_slot = np.zeros((blocks.level_starts[-1] + extra, extra))
        by_slot[slots, : len(columns)] = recipes.T
        slots[columns] = first + np.arange(len(columns))
        starts = blocks.level_starts + extra
        return self._with(slots, blocks._replace(level_starts=starts, recipes=by_slot))

    def row_work(self, n_outputs: int, n_grams: int) -> float:
        """Rough processor cycles that a pass spends on a row."""
        blocks = self._blocks
        derived: int = blocks.recipes.shape[1] // LANES
        panels: int = blocks.affine.shape[1] // LANES + derived
        coded = len(blocks.codes) + len(blocks.data) / max(self.n_rows, 1)
        vector = 12 + 6 * panels + 2 * coded + n_outputs * (6 + 3 * panels + 3 * coded)
        gram = 2.3 * panels * (panels + 2) + coded * (2 * panels + coded)
        return vector + 4 * derived * (LANES * panels + coded) + n_grams * gram

    def sweep(self, function: RowFunction, rows: Rows, coef: Floats, plan: Plan) -> Sums:
        """One pass: the sum over row chunks of what `function` makes of the predictors."""
        blocks, slots, address, n_rows = self._blocks, self.slots, function.address, self.n_rows
        n_slots = padded(int(blocks.level_starts[-1]))
        by_slot = np.zeros((len(coef), n_slots))
        if len(coef):
            by_slot[:, slots] = coef
        full_grams = 0 if plan.diagonal_only else plan.n_grams
        chunks = row_chunks(
            n_rows,
            self.row_work(max(len(coef), plan.n_scores), full_grams) / plan.stride,
            setup_work=n_slots * (plan.n_scores + full_grams * n_slots),
            multiple=256 * plan.stride,
        )

        def sweep_chunk(start: int) -> Floats:
            stop = min(start + chunks.step, n_rows)
            return sweep(blocks, address, rows, by_slot, plan, start, stop)

        sums = ordered_sum(sweep_chunk, chunks)
        n_vectors = plan.n_scores + plan.n_grams - full_grams
        vectors = sums[: n_vectors * n_slots].reshape(n_vectors, n_slots).take(slots, axis=1)
        grams = vectors[plan.n_scores :]
        if full_grams:
            grams = np.empty((full_grams, len(slots), len(slots)))
            gather_grams(blocks, plan, sums, slots, grams)
        return Sums(vectors[: plan.n_scores], grams, sums[len(sums) - plan.n_totals :])

    def matvec(self, coef: Floats, offset: Floats | None = None) -> Floats:
        """`coef @ X.T + offset`."""
        out = np.empty((len(coef), self.n_rows))
        rows = Rows(NO_ROWS.values, NO_VECTOR, as_vector(offset), NO_ROWS.parameters, out)
        self.sweep(keep_predictors, rows, coef, Plan())
        return out

    def rmatvec(self, vectors: Floats) -> Floats:
        """`vectors @ X`."""
        rows = NO_ROWS._replace(values=as_matrix(vectors))
        return self.sweep(weigh_rows, rows, NO_MATRIX, Plan(len(rows.values))).gradient

    def gram(self, weight: Floats | None = None) -> Floats:
        """`X.T @ diag(weight) @ X`."""
        rows = NO_ROWS._replace(weight=as_vector(weight))
        gram: Floats = self.sweep(weigh_rows, rows, NO_MATRIX, Plan(n_grams=1)).grams[0]
        return gram

    def moments(self, weight: Floats | None) -> tuple[Floats, Floats]:
        """The weighted mean and mean square of each column."""
        weight = np.ones(self.n_rows) if weight is None else weight
        rows = NO_ROWS._replace(values=as_matrix(np.ones(self.n_rows)), weight=as_vector(weight))
        sums = self.sweep(weigh_rows, rows, NO_MATRIX, Plan(1, 1, diagonal_only=1))
        return sums.gradient[0] / weight.sum(), sums.grams[0] / weight.sum()

    def given_columns(self, columns: slice) -> Floats:
        """Some columns as a dense matrix, in the user's units."""
        cells = self.cells[columns]
        out = np.empty((self.n_rows, len(cells)))
        blocks: list[Any] = [*self.dense.blocks, np.ones(self.n_rows)]
        blocks += [] if self.sparse is None else [self.sparse]
        blocks += [_indicators(factor) for factor in self.factors]
        start = 0
        for block in blocks:
            matrix = block if block.ndim == 2 else block[:, None]
            (inside,) = np.nonzero((cells >= start) & (cells < start + matrix.shape[1]))
            if len(inside):
                part = matrix[:, cells[inside] - start]
                out[:, inside] = part.toarray() if scipy.sparse.issparse(part) else part
            start += matrix.shape[1]
        return out


def dense_cells(width: int, intercept: bool) -> Integers:
    """The cells of a design that has only dense columns."""
    cells = np.arange(-1 if intercept else 0, width)
    if intercept:
        cells[0] = width
    return cells


def _csr_arrays(matrix: Any) -> tuple[Integers, Integers, Floats, Floats]:
    return (
        frozen(np.ascontiguousarray(matrix.indptr, np.int64)),
        frozen(np.ascontiguousarray(matrix.indices[: matrix.nnz], np.int32)),
        frozen(np.ascontiguousarray(matrix.data[: matrix.nnz], np.float64)),
        np.ones(matrix.shape[1]),
    )


def _indicators(factor: Factor) -> Any:
    n_rows = len(factor.codes)
    entries = (np.ones(n_rows), factor.codes, np.arange(n_rows + 1))
    return scipy.sparse.csr_array(entries, shape=(n_rows, factor.n_levels))
