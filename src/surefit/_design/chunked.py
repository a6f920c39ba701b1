"""A design whose rows are in chunks. Solvers cannot tell: each of its sums is a pass."""

import copy
import copyreg
import importlib
from typing import Any, Self

import numpy as np
import scipy.sparse

from surefit._chunks.lazy import Chunk, HasRows, add_fields, add_up, each, on_sample, stream_of
from surefit._data.numbers import Numbers
from surefit._data.scan import HIGH
from surefit._design.design import Design, Sums, dense_cells
from surefit._design.scaling import Scaling, fill_scaling
from surefit._design.sweep import Plan, RowFunction, Rows
from surefit._linalg.bordered import Bordered, Symmetric
from surefit._types import Floats, Integers

_READING_WORK = 500  # cycles to decode a row and prepare it
_NO_ROWS = np.empty(0, np.intp)


class ChunkedDesign(Design, HasRows):
    """It holds the columns' order and scaling, and lends them to each chunk's own design."""

    def __init__(self, parts: Any, sample_has_ranges: bool) -> None:
        """`sample_has_ranges`: whether the stream's sample holds each column's extremes."""
        vars(self).update(vars(on_sample(parts).take(_NO_ROWS)))
        self._parts, self.n_rows = parts, parts.stream.n_rows
        self._ranges = _ranges(on_sample(parts)) if sample_has_ranges else None

    @property
    def stream(self) -> Any:
        return self._parts.stream

    def on_chunk(self, chunk: Chunk) -> Design:
        rows: Design = chunk.value_of(self._parts)
        part, own = copy.copy(rows), self._blocks
        for name in ("cells", "slots", "n_columns", "absorbed", "_work"):
            setattr(part, name, getattr(self, name))
        part._blocks = rows._blocks._replace(
            affine=own.affine,
            level_starts=own.level_starts,
            sparse_factor=own.sparse_factor,
            recipes=own.recipes,
        )
        return part

    def take(self, rows: Integers) -> Self:
        """`rows` are each chunk's own. `n_rows` stays that of all, which a pass still reads."""
        if stream_of(rows) is None:
            raise TypeError("The rows of a design in chunks are chosen chunk by chunk.")
        part, blocks = copy.copy(self), self._blocks
        part._parts = each(Design.take, self._parts, rows)
        part._blocks = blocks._replace(
            affine=blocks.affine.copy(), sparse_factor=blocks.sparse_factor.copy()
        )
        return part

    def normalise(self) -> Scaling:
        if self._ranges is None:
            self._ranges = add_up(_ranges, self._parts, merge=_widest)
        dense, sizes = self._ranges
        # One entry for each sparse column, of its largest size, stands for all of them.
        entries = scipy.sparse.csr_array(sizes[None]) if len(sizes) else None
        one_row = Design(Numbers(1), self.cells[:0], entries)._blocks
        blocks = self._blocks._replace(indices=one_row.indices, data=one_row.data)
        scaling = Scaling(np.empty(self.n_columns), np.empty(self.n_columns))
        fill_scaling(blocks, dense, self.has_intercept, self.slots, *scaling)
        return scaling

    def row_work(self, n_outputs: int, n_grams: int) -> float:
        return _READING_WORK + super().row_work(n_outputs, n_grams)

    def sweep(self, function: RowFunction, rows: Rows, coef: Floats, plan: Plan) -> Sums:
        sums: Sums = add_up(Design.sweep, self, function, rows, coef, plan, merge=_add_sums)
        return sums

    def matvec(self, coef: Floats, offset: Floats | None = None) -> Any:
        return each(Design.matvec, copy.copy(self), coef, offset)

    def rmatvec(self, vectors: Floats) -> Any:
        return add_up(Design.rmatvec, self, vectors)

    def gram(self, weight: Floats | None = None) -> Any:
        return add_up(Design.gram, self, weight, merge=_add_grams)

    def moments(self, weight: Floats | None) -> tuple[Floats, Floats]:
        total, sums, squares = add_up(_weighted_moments, self, weight, merge=add_fields)
        return sums / total, squares / total

    def given_columns(self, columns: slice) -> Floats:
        return np.asarray(self._parts)  # which is refused


def constant_design(rows: Any, n_rows: int) -> Design:
    """A column of ones, wherever `rows` are."""
    if stream_of(rows) is None:
        return Design(Numbers(n_rows), dense_cells(0, intercept=True))
    return ChunkedDesign(each(lambda own: constant_design(own, own.shape[-1]), rows), True)


def copy_of(design: Design) -> Design:
    """One that keeps its scaling when the other is normalised."""
    return design.take(each(lambda own: np.arange(own.n_rows), design))


def _ranges(design: Design) -> tuple[Floats, Floats]:
    """The dense columns' scan, and each sparse column's largest size."""
    sparse = design.sparse
    sizes = np.empty(0) if sparse is None else abs(sparse).max(axis=0).toarray().ravel()
    return design.dense.scan().found, sizes


def _widest(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    found = np.minimum(first[0], second[0])
    found[HIGH] = np.maximum(first[0][HIGH], second[0][HIGH])
    return found, np.maximum(first[1], second[1])


def _weighted_moments(design: Design, weight: Floats | None) -> tuple[float, Floats, Floats] | None:
    total = design.n_rows if weight is None else float(weight.sum())
    if not total:
        return None
    mean, square = design.moments(weight)
    return total, mean * total, square * total


def _add_grams(first: Symmetric, second: Any) -> Symmetric:
    if isinstance(first, Bordered):
        return Bordered(first.levels, first.border + second.border, first.own + second.own)
    return np.asarray(first + second)


def _add_sums(first: Sums, second: Sums) -> Sums:
    if isinstance(first.grams, list):
        grams: Any = list(map(_add_grams, first.grams, second.grams))
    else:
        grams = first.grams + second.grams
    return Sums(first.gradient + second.gradient, grams, first.totals + second.totals)


def _named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


# An address means nothing to another process, which looks the function up and compiles its own.
copyreg.pickle(
    RowFunction, lambda own: (_named, (own._compiled.__module__, own._compiled.__name__))
)
