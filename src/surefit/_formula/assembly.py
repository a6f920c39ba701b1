"""Products of encoded variables, laid out as the blocks of a design.

A product has a grid of cells with an axis for each variable, the first varying fastest. Numbers
alone make dense columns, and factors alone one integer code a row. A mixture makes sparse columns.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from surefit._data.categories import code_type
from surefit._data.numbers import Numbers
from surefit._data.table import Table
from surefit._design.design import Design, Factor
from surefit._formula.limits import refusing_overflow, require_few_columns
from surefit._types import Array, Integers
from surefit.errors import FormulaError


class Terms(NamedTuple):
    """A text column's terms."""

    matrix: Any  # CSR


Encoded = Array | Factor | Terms
Block = Literal["dense", "sparse", "factor"]


class Grid(NamedTuple):
    block: Block
    start: int  # within its block
    shape: tuple[int, ...]


class Assembly:
    """Collects blocks, starting from a table's own numeric columns if `keep_numbers`."""

    def __init__(self, table: Table, keep_numbers: bool) -> None:
        self._n_rows = table.n_rows
        self._given = table.numbers if keep_numbers else Numbers(table.n_rows)
        self._given_sparse = table.sparse
        self._dense: list[Array] = []
        self._entries: list[tuple[Integers, Array]] = []
        self._texts: list[tuple[int, Any]] = []  # each one's first sparse column, and its block
        self._factors: list[Factor] = []
        n_sparse = 0 if table.sparse is None else table.sparse.shape[1]
        self._sizes = {"dense": self._given.width, "sparse": n_sparse, "factor": 0}

    def add_product(self, label: str, given: Sequence[Encoded]) -> Grid:
        if len(given) == 1 and isinstance(factor := given[0], Factor):
            self._factors.append(factor)
            return self._place("factor", (factor.n_levels,))
        parts = [part for part in given if not isinstance(part, Terms)]
        if len(parts) < len(given):
            return self._add_text(label, given)
        shape = tuple(part.n_levels if isinstance(part, Factor) else len(part) for part in parts)
        size = math.prod(shape)
        require_few_columns(f"The term {label!r}", size)
        strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
        axes = list(zip(parts, strides, strict=True))
        coded = [(part, stride) for part, stride in axes if isinstance(part, Factor)]
        numeric = [(part, stride) for part, stride in axes if not isinstance(part, Factor)]
        block: Block = "sparse" if coded and numeric else "factor" if coded else "dense"
        grid = self._place(block, shape)
        if block == "factor":
            self._factors.append(Factor(_joint_codes(coded, size), size))
        elif block == "dense":
            self._dense += [values for _, values in _products(label, numeric)]
        else:
            codes = _joint_codes(coded, size).astype(np.int32) + grid.start
            self._entries += [
                (codes + offset, values) for offset, values in _products(label, numeric)
            ]
        return grid

    def _add_text(self, label: str, parts: Sequence[Encoded]) -> Grid:
        if len(parts) > 1 or not isinstance(parts[0], Terms):
            raise FormulaError(f"The term {label!r} crosses a text column, which must stand alone.")
        grid = self._place("sparse", parts[0].matrix.shape[1:])
        self._texts.append((grid.start, parts[0].matrix))
        return grid

    def _place(self, block: Block, shape: tuple[int, ...]) -> Grid:
        grid = Grid(block, self._sizes[block], shape)
        self._sizes[block] += math.prod(shape)
        return grid

    @property
    def ones_cell(self) -> int:
        return self._sizes["dense"]

    @property
    def n_cells(self) -> int:
        return sum(self._sizes.values()) + 1

    def first_cell(self, grid: Grid) -> int:
        """Where a grid starts among the design's cells, once every product has been added."""
        if grid.block == "dense":
            return grid.start
        return self.ones_cell + 1 + self._sizes["sparse"] * (grid.block == "factor") + grid.start

    def design(self, cells: Integers) -> Design:
        dense = self._given
        if self._dense:
            dense = Numbers(self._n_rows, [*dense.blocks, *self._dense])
        return Design(dense, cells, self._sparse(), self._factors)

    def _sparse(self) -> Any:
        whole, shape = self._mixed_products(), (self._n_rows, self._sizes["sparse"])
        for start, text in self._texts:
            placed = scipy.sparse.csr_array((text.data, text.indices + start, text.indptr), shape)
            whole = placed if whole is None else whole + placed
        return whole

    def _mixed_products(self) -> Any:
        if not self._entries:
            return self._given_sparse
        indices, values = (
            np.stack(part, axis=1).ravel() for part in zip(*self._entries, strict=True)
        )
        bounds = np.arange(self._n_rows + 1) * len(self._entries)
        shape = (self._n_rows, self._sizes["sparse"])
        return scipy.sparse.csr_array(
            (values.astype(np.float64, copy=False), indices, bounds), shape
        )


def _joint_codes(factors: list[tuple[Factor, int]], size: int) -> Integers:
    if len(factors) == 1 and factors[0][1] == 1:
        return factors[0][0].codes
    dtype = code_type(size + 1)
    return np.asarray(sum(f.codes.astype(dtype) * dtype(stride) for f, stride in factors))


def _products(label: str, numeric: list[tuple[Array, int]]) -> list[tuple[int, Array]]:
    """Each product of one column from every variable, with its offset in the grid, ascending."""
    multiply = functools.partial(np.multiply, dtype=np.float64)
    options = [[(k * stride, row) for k, row in enumerate(rows)] for rows, stride in numeric]
    if len(options) == 1:
        return options[0]
    with refusing_overflow(label):
        return [
            (sum(at for at, _ in chosen), functools.reduce(multiply, (row for _, row in chosen)))
            for chosen in itertools.product(*reversed(options))
        ]
