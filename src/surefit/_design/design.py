"""The design matrix, as solvers see it."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from surefit._data.memory import SPAN, padded
from surefit._data.numbers import Numbers
from surefit._design.gathering import gather_border, gather_sums
from surefit._design.scaling import Scaling, fill_scaling
from surefit._design.sweep import (
    NO_MATRIX,
    NO_ROWS,
    NO_VECTOR,
    Blocks,
    Plan,
    RowFunction,
    Rows,
    gram_shape,
    keep_predictors,
    sweep,
    weigh_rows,
)
from surefit._linalg.bordered import Bordered, Symmetric
from surefit._runtime.compiling import frozen
from surefit._runtime.intrinsics import LANES
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Array, Floats, Integers, Mask

_LEAST_ABSORBED_LEVELS = 500
_LEAST_HUGE_CELLS = 4_000_000
_NO_ZEROS = np.empty(0)

_NO_CODES = Numbers(0)
_NO_PLAN = Plan()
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
    grams: Any  # a `Symmetric` for each Gram matrix, or (Gram matrix, column) for diagonals
    totals: Floats


_NO_SUMS = Sums(NO_MATRIX, (), np.empty(0))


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

    # The columns of a factor so large that Gram matrices are `Bordered` by the other columns.
    absorbed: Mask | None = None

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
        starts, slot_of_cell = _slots(dense.width, n_sparse, tuple(map(_size, factors)))
        self.slots = slot_of_cell[cells] if factors or n_sparse else cells
        self._codes = _code_columns(self.n_rows, factors)
        csr = _NO_SPARSE if sparse is None else _csr_arrays(sparse)
        affine = _unscaled(dense.width).copy()
        self._blocks = Blocks(dense.layout, affine, self._codes.layout, starts, *csr, NO_MATRIX)
        self.n_columns = len(cells)
        self._coded = len(factors) + len(csr[2]) / (self.n_rows or 1)
        self._work = _row_work(n_dense // LANES, 0, self._coded)

    @classmethod
    def of_matrix(cls, matrix: Array, intercept: bool) -> Self:
        return cls(Numbers(len(matrix), [matrix]), dense_cells(matrix.shape[1], intercept))

    def _with(self, slots: Integers, blocks: Blocks) -> Self:
        changed = copy.copy(self)
        changed.slots, changed.n_columns, changed._blocks = slots, len(slots), blocks
        panels = blocks.affine.shape[1] // LANES, blocks.recipes.shape[1] // LANES
        changed._work = _row_work(*panels, self._coded)
        if self.absorbed is not None:
            changed.absorbed = slots >= blocks.level_starts[-2]
        return changed

    def select(self, columns: Array) -> Self:
        chosen = self._with(self.slots[columns], self._blocks)
        chosen.cells = self.cells[columns]
        return chosen

    def absorbing(self) -> Self:
        """This design, with its largest factor absorbed if that has many levels."""
        if not self.factors or self.n_columns < _LEAST_ABSORBED_LEVELS:
            return self
        changed, levels = copy.copy(self), self.slots >= self._blocks.level_starts[-2]
        changed.absorbed = levels if levels.sum() >= _LEAST_ABSORBED_LEVELS else None
        return changed

    def unabsorbed(self) -> Self:
        changed = copy.copy(self)
        changed.absorbed = None
        return changed

    def absorbed_columns(self) -> Integers:
        """Each row's column among the absorbed ones; -1 if its level has none."""
        columns = np.full(self._blocks.level_starts[-1], -1)
        columns[self.slots] = np.arange(self.n_columns)
        codes = sorted(self.factors, key=_size)[-1].codes
        return np.asarray(columns[self._blocks.level_starts[-2] :][codes])

    @property
    def n_core(self) -> int:
        """The columns that are not absorbed."""
        return self.n_columns - (0 if self.absorbed is None else int(self.absorbed.sum()))

    def take(self, rows: Integers) -> Self:
        """A copy of some rows, with the same columns and scaling."""
        part, blocks = copy.copy(self), self._blocks
        part.n_rows, part.dense = len(rows), self.dense.take(rows)
        part.factors = [Factor(codes[rows], size) for codes, size in self.factors]
        part._codes = _code_columns(len(rows), part.factors)
        part.sparse = None if self.sparse is None else self.sparse[rows]
        csr = _NO_SPARSE if part.sparse is None else _csr_arrays(part.sparse)
        part._blocks = Blocks(
            part.dense.layout, blocks.affine.copy(), part._codes.layout, blocks.level_starts,
            *csr[:3], blocks.sparse_factor.copy(), blocks.recipes,
        )  # fmt: skip
        return part

    def normalise(self) -> Scaling:
        """Shift and scale the columns in place, exactly, so that their values are of order one."""
        scaling = Scaling(np.empty(self.n_columns), np.empty(self.n_columns))
        fill_scaling(
            self._blocks, self.dense.scan().found, self.has_intercept, self.slots, *scaling
        )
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
        fixed, per_output, per_gram = self._work
        return fixed + n_outputs * per_output + n_grams * per_gram

    def sweep(self, function: RowFunction, rows: Rows, coef: Floats, plan: Plan) -> Sums:
        """One pass: the sum over row chunks of what `function` makes of the predictors."""
        n_scores, n_grams, n_totals, diagonal_only, stride = plan
        blocks, slots, address, n_rows = self._blocks, self.slots, function.address, self.n_rows
        width, full_grams = self.n_columns, 0 if diagonal_only else n_grams
        if coef.size != len(coef) * width:
            raise ValueError(f"Expected {width} coefficients, not {coef.shape[1]}.")
        coef = np.ascontiguousarray(coef) if coef.flags.writeable else coef.copy()
        work = self.row_work(len(coef) or n_scores, full_grams) / stride
        core = width if self.absorbed is None else self.gram_shape[1]
        cells = width * (n_scores + 1 + full_grams * core)
        chunks = row_chunks(n_rows, work, 2 * cells, SPAN * stride)

        def sweep_chunk(start: int) -> Floats:
            stop = min(start + chunks.step, n_rows)
            zeros = _NO_ZEROS if cells < _LEAST_HUGE_CELLS else self._zeros_for(plan)
            return sweep(blocks, slots, address, rows, coef, plan, start, stop, zeros)

        sums = ordered_sum(sweep_chunk, chunks)
        if plan is _NO_PLAN:
            return _NO_SUMS
        vectors = np.empty((n_scores + n_grams - full_grams, width))
        bordered = full_grams and self.absorbed is not None
        grams = np.empty((0, 0, 0) if bordered else (full_grams, width, width))
        totals = np.empty(n_totals)
        gather_sums(blocks.level_starts, self.dense.width, slots, sums, vectors, grams, totals)
        if diagonal_only:
            return Sums(vectors[:n_scores], vectors[n_scores:], totals)
        return Sums(vectors, [self._gather_bordered(sums, n_scores)] if bordered else grams, totals)

    def _zeros_for(self, plan: Plan) -> Floats:
        """NumPy gets huge pages, which cost far less to touch than the kernel's own."""
        n_slots, width = self.gram_shape
        n_lines = plan.n_scores + plan.n_grams * (1 if plan.diagonal_only else width)
        return np.zeros(n_lines * n_slots + plan.n_totals)

    def _gather_bordered(self, sums: Floats, n_vectors: int) -> Bordered:
        """Only losses with one Gram matrix may absorb a factor."""
        assert self.absorbed is not None
        levels, ones, (n_slots, width) = self.absorbed, self.dense.width, self.gram_shape
        gram = sums[n_vectors * n_slots :][: n_slots * width].reshape(n_slots, width)
        (core,), (columns, rows) = np.nonzero(~levels), np.full((2, n_slots), -1)
        columns[self.slots], rows[self.slots[core]] = np.arange(len(levels)), np.arange(len(core))
        found = Bordered(levels, np.zeros((len(core), len(levels))), np.zeros(len(levels)))
        gather_border(gram, columns, rows, found.border)
        found.add_diagonal(gram[self.slots, ones] * self.is_level)
        return found

    @property
    def gram_shape(self) -> tuple[int, int]:
        """The slots, and those of them that come before the largest factor's."""
        return gram_shape(self._blocks.level_starts)

    @property
    def is_level(self) -> Mask:
        """Which columns are levels of a factor."""
        return np.asarray(self.slots >= self._blocks.level_starts[0])

    def visit(self, function: RowFunction, rows: Rows, start: int, stop: int) -> None:
        """Show `function` the tiles of rows start:stop, in order and on this thread."""
        blocks, address = self._blocks, function.address
        sweep(blocks, self.slots, address, rows, NO_MATRIX, Plan(), start, stop, _NO_ZEROS)

    def matvec(self, coef: Floats, offset: Floats | None = None) -> Floats:
        """`coef @ X.T + offset`."""
        out = np.empty((len(coef), self.n_rows))
        rows = Rows(NO_ROWS.values, NO_VECTOR, as_vector(offset), NO_ROWS.parameters, out)
        self.sweep(keep_predictors, rows, coef, _NO_PLAN)
        return out

    def rmatvec(self, vectors: Floats) -> Floats:
        """`vectors @ X`."""
        rows = NO_ROWS._replace(values=as_matrix(vectors))
        return self.sweep(weigh_rows, rows, NO_MATRIX, Plan(len(rows.values))).gradient

    def gram(self, weight: Floats | None = None) -> Symmetric:
        """`X.T @ diag(weight) @ X`."""
        rows = NO_ROWS._replace(weight=as_vector(weight))
        gram: Symmetric = self.sweep(weigh_rows, rows, NO_MATRIX, Plan(n_grams=1)).grams[0]
        return gram

    def normal_equations(self, vectors: Floats, weight: Floats) -> tuple[Floats, Any]:
        """`(weight * vectors) @ X` and `gram(weight)`, in one pass."""
        rows = Rows(as_matrix(vectors), as_vector(weight), *NO_ROWS[2:])
        products, (gram,), _ = self.sweep(weigh_rows, rows, NO_MATRIX, Plan(len(rows.values), 1))
        return products, gram

    def moments(self, weight: Floats | None) -> tuple[Floats, Floats]:
        """The weighted mean and mean square of each column."""
        weight = np.ones(self.n_rows) if weight is None else weight
        rows = NO_ROWS._replace(values=as_matrix(np.ones(self.n_rows)), weight=as_vector(weight))
        sums = self.sweep(weigh_rows, rows, NO_MATRIX, Plan(1, 1, diagonal_only=1))
        return sums.gradient[0] / weight.sum(), sums.grams[0] / weight.sum()

    def coded_columns(self) -> tuple[Mask, Any]:
        """Which columns are sparse or levels, and those columns as a scaled CSR matrix."""
        first = self._blocks.affine.shape[1] + self._blocks.recipes.shape[1]
        parts = [_indicators(factor) for factor in sorted(self.factors, key=_size)]
        if self.sparse is not None:
            indptr, indices, data, factor = self._blocks[4:8]
            parts.insert(
                0,
                scipy.sparse.csr_array(
                    (data * factor[indices], indices, indptr), self.sparse.shape
                ),
            )
        coded = self.slots >= first
        if not parts:
            return coded, None
        matrix = scipy.sparse.hstack(parts, "csr") if len(parts) > 1 else parts[0]
        chosen = self.slots[coded] - first
        return coded, matrix if np.array_equal(chosen, np.arange(matrix.shape[1])) else matrix[
            :, chosen
        ]

    def given_columns(self, columns: slice) -> Floats:
        """Some columns as a dense matrix, in the user's units."""
        cells = self.cells[columns]
        out = np.empty((self.n_rows, len(cells)))
        blocks: list[Any] = [*self.dense.blocks, np.ones(self.n_rows)]
        blocks += [] if self.sparse is None else [self.sparse]
        start = 0
        places = np.full(self.dense.width + 1, -1)  # of the dense cells, most of which come singly
        (dense,) = np.nonzero(cells < len(places))
        places[cells[dense]] = dense
        for block in blocks:
            if block.ndim == 1 and places[start] >= 0:
                out[:, places[start]], start = block, start + 1
                continue
            matrix = block if block.ndim == 2 else block[:, None]
            (inside,) = np.nonzero((cells >= start) & (cells < start + matrix.shape[1]))
            if len(inside):
                part = matrix[:, _as_slice(cells[inside] - start)]
                out[:, _as_slice(inside)] = part.toarray() if scipy.sparse.issparse(part) else part
            start += matrix.shape[1]
        for codes, n_levels in self.factors:
            (inside,) = np.nonzero((cells >= start) & (cells < start + n_levels))
            if len(inside):
                out[:, _as_slice(inside)] = codes[:, None] == cells[inside] - start
            start += n_levels
        return out


def _size(factor: Factor) -> int:
    return factor.n_levels


def _code_columns(n_rows: int, factors: Sequence[Factor]) -> Numbers:
    return Numbers(n_rows, [f.codes for f in sorted(factors, key=_size)]) if factors else _NO_CODES


@functools.lru_cache(maxsize=4)
def _slots(width: int, n_sparse: int, sizes: tuple[int, ...]) -> tuple[Integers, Integers]:
    """`Blocks.level_starts`, with the largest factor last, and the slot of each cell."""
    order = np.argsort(sizes, kind="stable")
    starts = np.cumsum([padded(width + 1) + n_sparse, *sorted(sizes)])
    levels = (np.arange(starts[k], starts[k + 1]) for k in np.argsort(order))
    sparse = np.arange(padded(width + 1), starts[0])
    return starts, np.concatenate([np.arange(width + 1), sparse, *levels])


def _row_work(given_panels: int, derived_panels: int, coded: float) -> tuple[float, float, float]:
    """The cycles that a row costs: once, for each output, and for each Gram matrix."""
    panels = given_panels + derived_panels
    return (
        12 + 6 * panels + 2 * coded + 4 * derived_panels * (LANES * panels + coded),
        6 + 3 * panels + 3 * coded,
        2.3 * panels * (panels + 2) + coded * (2 * panels + 3 * coded),
    )


@functools.lru_cache(maxsize=8)
def _unscaled(width: int) -> Floats:
    affine = np.zeros((2, padded(width + 1)))
    affine[1] = 1.0
    affine[0, width] = -1.0  # turns the zeros past the last column into ones
    return affine


@functools.lru_cache(maxsize=8)
def dense_cells(width: int, intercept: bool) -> Integers:
    """The cells of a design that has only dense columns."""
    cells = np.arange(-1 if intercept else 0, width)
    if intercept:
        cells[0] = width
    return cells


def _as_slice(indices: Integers) -> Integers | slice:
    """A run of indices copies several times faster as a slice."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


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
