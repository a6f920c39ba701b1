"""A matrix that stays where the user put it, and gives out float64 blocks that fit in cache."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from surefit._data.memory import (
    ADDRESS,
    CACHE_LINE,
    KIND,
    SPAN,
    STRIDE,
    is_row_major,
    read_column,
    read_values,
    row_major_view,
)
from surefit._data.numbers import Numbers
from surefit._engines.distances.points import Rows, add_sparse_row
from surefit._runtime.compiling import allocating_kernel, frozen, helper, inline, kernel
from surefit._runtime.intrinsics import prefetch, read
from surefit._runtime.threads import for_each, ordered_sum, row_chunks
from surefit._types import Array, Floats, Integers

Span = slice | Integers  # some rows

_BLOCK_CELLS = 100_000
_LEAST_BLOCK_ROWS = 256
_IN_ORDER = frozen(np.empty(0, np.int64))


class Matrix:
    """Dense columns, or else a canonical CSR array."""

    def __init__(self, numbers: Numbers, sparse: Any = None) -> None:
        self.numbers, self.sparse = numbers, sparse
        self.n_rows = numbers.n_rows
        self.width: int = numbers.width if sparse is None else sparse.shape[1]

    @classmethod
    def of(cls, values: Any) -> Self:
        if isinstance(values, np.ndarray):
            return cls(Numbers(len(values), [values]))
        return cls(Numbers(values.shape[0]), values)

    @functools.cached_property
    def rows(self) -> Rows:
        """The sparse entries, as kernels read them."""
        return Rows.of(self.sparse)

    def __getstate__(self) -> dict[str, Any]:
        """`rows` holds addresses."""
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def take(self, rows: Integers) -> Self:
        return self.of(self.block(rows) if self.sparse is None else self.sparse[rows])

    def block(
        self,
        rows: Span = slice(None),
        centre: Floats | None = None,
        codes: Integers | None = None,
    ) -> Floats:
        """A new array of these rows, less `centre`, or each less the centre that its code picks."""
        if self.sparse is not None:
            block = np.zeros((len(picks := _positions(rows, self.n_rows)), self.width))
            _fill_sparse(self.rows, picks, block)
            if centre is not None:
                block -= centre if codes is None else centre[codes[rows]]
            return block
        if isinstance(rows, slice):
            first, stop, _ = rows.indices(self.n_rows)
            picks, count = _IN_ORDER, stop - first
        else:
            first, picks, count = 0, indices(rows), len(rows)
        block = np.empty((count, self.width))
        centres = (
            np.empty((0, 0)) if centre is None else np.ascontiguousarray(np.atleast_2d(centre))
        )
        own = _IN_ORDER if codes is None else indices(codes[rows])
        _fill(self.numbers.layout, first, picks, frozen(centres), own, block)
        return block

    def _spans(self, chunks: range, start: int, n_rows: int) -> Iterator[slice]:
        stop = min(start + chunks.step, n_rows)
        size = max(_BLOCK_CELLS // self.width // SPAN * SPAN, _LEAST_BLOCK_ROWS)
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))

    def add_up(self, task: Callable[[Span], Any], work: float, rows: Integers | None = None) -> Any:
        """The sum of `task` over blocks of all rows, or of `rows`. A row costs `work` cycles."""
        n_rows = self.n_rows if rows is None else len(rows)
        chunks = row_chunks(n_rows, work + 2 * self.width, 128 * work)

        def add_chunk(start: int) -> Any:
            spans = self._spans(chunks, start, n_rows)
            parts = (task(span if rows is None else rows[span]) for span in spans)
            total = next(parts)
            for part in parts:
                total += part
            return total

        return ordered_sum(add_chunk, chunks)

    def apply(self, task: Callable[[slice], Array], work: float, *shape: int) -> Floats:
        """`task` of each block of rows, stacked. A row's result has this shape."""
        out = np.empty((self.n_rows, *shape))
        chunks = row_chunks(self.n_rows, work + 2 * self.width, 20 * work)  # BLAS packs its factor

        def fill_chunk(start: int) -> None:
            for span in self._spans(chunks, start, self.n_rows):
                out[span] = task(span)

        for_each(fill_chunk, chunks)
        return out


def _positions(rows: Span, n_rows: int) -> Integers:
    return indices(np.arange(*rows.indices(n_rows)) if isinstance(rows, slice) else rows)


def indices(values: Integers) -> Integers:
    """Whole numbers in the one form that kernels take."""
    return frozen(np.ascontiguousarray(values, np.int64))


@inline
def prefetch_row(layout: Integers, row: int) -> None:
    """Of a row-major layout: the start of a row, from which the processor sees the rest."""
    address, _, is_double = row_major_view(layout, row)
    for offset in range(0, min((8 if is_double else 4) * len(layout), 512) + 56, CACHE_LINE):
        prefetch(address + offset)


@helper
def read_row(layout: Integers, row_major: bool, row: int, out: Floats) -> None:
    if not row_major:
        for column in range(len(layout)):
            address = layout[column, ADDRESS] + row * layout[column, STRIDE]
            if layout[column, KIND]:
                read_values(address, 0, layout[column, KIND], 1, out[column:])
            else:
                out[column] = read(address, 0, np.float64)
        return
    address, _, is_double = row_major_view(layout, row)
    if is_double:
        for column in range(len(layout)):
            out[column] = read(address, 8 * column, np.float64)
    else:
        for column in range(len(layout)):
            out[column] = read(address, 4 * column, np.float32)


@helper
def read_rows(layout: Integers, row_major: bool, first: int, spare: Floats, out: Floats) -> None:
    """Fill `out` from row `first` on. `spare` has room for one of its columns."""
    if row_major:
        for row in range(len(out)):
            prefetch_row(layout, first + row + 16)
            read_row(layout, row_major, first + row, out[row])
    else:
        for column in range(len(layout)):
            read_column(layout, column, first, len(out), spare)
            for row in range(len(out)):
                out[row, column] = spare[row]


@helper
def rows_at_once(width: int) -> int:
    """As many as stay in the first-level cache, if that allows whole cache lines of a column."""
    return min(max(4096 // width // 8 * 8, 16), SPAN)


@kernel
def _fill_sparse(rows: Rows, picks: Integers, out: Floats) -> None:
    for row in range(len(picks)):
        add_sparse_row(rows, picks[row], 1.0, out[row])


@allocating_kernel
def _fill(
    layout: Integers, first: int, picks: Integers, centres: Floats, codes: Integers, out: Floats
) -> None:
    row_major, spare, size = is_row_major(layout), np.empty(SPAN), rows_at_once(len(layout))
    for top in range(0, len(out), size):
        stop = min(top + size, len(out))
        if len(picks):
            for row in range(top, stop):
                if row_major:
                    prefetch_row(layout, picks[min(row + 8, len(picks) - 1)])
                read_row(layout, row_major, picks[row], out[row])
        else:
            read_rows(layout, row_major, first + top, spare, out[top:stop])
        for row in range(top, stop if len(centres) else top):
            code = codes[row] if len(codes) else 0
            for column in range(len(layout)):
                out[row, column] -= centres[code, column]
