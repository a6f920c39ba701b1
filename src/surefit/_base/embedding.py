"""The learned map from a table's rows to points, between which there are distances."""

from typing import Any, Literal

import numpy as np
import scipy.sparse

from surefit._base.inputs import Training
from surefit._data.numbers import Numbers
from surefit._data.schema import Schema
from surefit._data.table import Table
from surefit._design.design import Design, Factor
from surefit._engines.distances.points import Points, as_dense, is_sparse
from surefit._engines.distances.scales import as_matrix, moments
from surefit._engines.matrices.matrix import Matrix
from surefit._formula.encoder import Encoder, learn_encoder
from surefit._formula.factors import CategoricalVariable
from surefit._formula.gaps import take_rows
from surefit._runtime.messages import require_choice
from surefit._saved import record
from surefit._types import Floats, Integers, Mask
from surefit.errors import DataError, FormulaError

# Which columns to centre. "far" adds, to the scaled ones, those that lie far from zero.
Centring = Literal["none", "scaled", "far", "all"]

_ALWAYS_DENSE_COLUMNS = 64
_LEAST_DENSE_SHARE = 0.08  # of the entries; with fewer, sparse arithmetic is quicker
_BLOCK_COLUMNS = 256
_FAR = 30  # standard deviations


def full_columns(points: Any) -> Mask:
    """Those of a sparse matrix that centring would not fill in."""
    full = np.ones(points.shape[1], bool)
    for rows in (min(points.shape[0], 20), points.shape[0]):  # the first few usually settle it
        if full.any():
            full = np.bincount(points.indices[: points.indptr[rows]], minlength=len(full)) == rows
    return full


@record
class StoredPoints:
    values: Floats  # the matrix, or the entries of a sparse one
    columns: Integers | None
    starts: Integers | None
    width: int

    @classmethod
    def of(cls, points: Points) -> "StoredPoints":
        if is_sparse(points):
            return cls(points.data, points.indices, points.indptr, points.shape[1])
        return cls(points, None, None, points.shape[1])

    def __len__(self) -> int:
        return len(self.values) if self.starts is None else len(self.starts) - 1

    @property
    def points(self) -> Points:
        if self.starts is None:
            return self.values
        entries = self.values, self.columns, self.starts
        return scipy.sparse.csr_array(entries, shape=(len(self), self.width))

    def is_valid(self) -> bool:
        if not np.isfinite(self.values).all():
            return False
        if self.starts is None:
            return self.values.shape[1:] == (self.width,)
        (points := self.points).check_format(full_check=True)
        return bool(points.has_canonical_format)


@record
class Embedding:
    """A point is `(columns - centre) * factor`, with an indicator for every level of a factor."""

    encoder: Encoder
    centre: Floats
    factor: Floats
    is_sparse: bool

    @classmethod
    def learn(
        cls, training: Training, standardize: Any, centring: Centring, dense: bool = False
    ) -> tuple["Embedding", Points]:
        """The map, and the training points. Dense ones are a copy, and sparse ones may not be."""
        require_choice("standardize", standardize, ("auto", True, False))
        table, weight = training.sample.table, training.sample.weight
        if training.terms == ():
            raise FormulaError("The formula has no terms, so all rows are alike.")
        encoder, design = learn_encoder(
            table,
            training.terms,
            intercept=False,
            full_rank=False,
            weight=weight,
            importance=weight,
            text=training.text,
            learn=training.streamed and training.streamed.learn_variables,
        )
        width = design.n_columns
        entries = design.dense.width + len(design.factors)
        entries += 0 if design.sparse is None else design.sparse.nnz / design.n_rows
        sparse = width > _ALWAYS_DENSE_COLUMNS and entries < _LEAST_DENSE_SHARE * width
        found = cls(encoder, np.zeros(width), np.ones(width), sparse and not dense)
        points = found._unscaled(table, design)
        scaled = np.full(width, standardize != "auto" and bool(standardize))
        if standardize == "auto" and table.sparse is None:
            scaled = encoder.has_units(table)
        found._fit_scales(points, weight, scaled, centring)
        if found._is_plain(table) and found._scales:  # quicker than scaling in place
            return found, as_matrix(table.numbers, found.centre, found.factor, points)
        return found, found._scaled(points)

    def _fit_scales(
        self, points: Points, weight: Floats | None, scaled: Mask, centring: Centring
    ) -> None:
        centred = (scaled | (centring in ("far", "all"))) & (centring != "none")
        if is_sparse(points) and centred.any():
            centred &= full_columns(points)
        if not (scaled.any() or centred.any()):
            return
        means, deviations = moments(points, np.ones(points.shape[0]) if weight is None else weight)
        if centring == "far":
            centred &= scaled | (np.abs(means) > _FAR * deviations)
        self.centre[centred] = means[centred]
        # A constant column that is not centred may be standing in for an intercept.
        sizes = np.where(centred | (deviations > 0), deviations, np.abs(means))[scaled]
        self.factor[scaled] = np.divide(1.0, sizes, np.zeros(len(sizes)), where=sizes > 0)

    @property
    def width(self) -> int:
        return len(self.factor)

    @property
    def _scales(self) -> bool:
        return bool(self.centre.any() or (self.factor != 1).any())

    def is_valid(self) -> bool:
        width = sum(map(self.encoder.term_width, self.encoder.terms)) + self.encoder.intercept
        finite = np.isfinite(self.centre).all() and np.isfinite(self.factor).all()
        return self.centre.shape == self.factor.shape == (width,) and bool(finite)

    def fits(self, schema: Schema) -> bool:
        """Whether a table of this schema has the columns that the map reads."""
        made = schema.imputation.indicators.values() if schema.imputation else ()
        return {*self.encoder.columns_read(), *self.encoder.plain_names} <= {*schema.names, *made}

    def _is_plain(self, table: Table) -> bool:
        return not self.encoder.variables and table.sparse is None and not self.is_sparse

    def _unscaled(self, table: Table, design: Design) -> Points:
        if self._is_plain(table):
            return as_matrix(table.numbers, np.zeros(self.width), np.ones(self.width))
        if table.sparse is not None and not self.encoder.variables:
            return table.sparse if self.is_sparse else as_dense(table.sparse)
        if not self.is_sparse:
            return design.given_columns(slice(None))
        coded, matrix = design.coded_columns()
        numbers = scipy.sparse.csr_array(design.select(~coded).given_columns(slice(None)))
        joined = scipy.sparse.hstack([numbers] if matrix is None else [numbers, matrix], "csr")
        return joined[:, np.argsort(coded, kind="stable").argsort()].sorted_indices()

    def _scaled(self, points: Points) -> Points:
        """Dense points are changed in place."""
        if not self._scales:
            return points
        if not is_sparse(points):
            return as_matrix(Numbers(len(points), [points]), self.centre, self.factor, points)
        if self.centre.any():
            ones = scipy.sparse.csr_array(np.ones((points.shape[0], 1)))
            points = points - (ones @ scipy.sparse.csr_array(self.centre[None])).sorted_indices()
        values = points.data * self.factor[points.indices]
        return scipy.sparse.csr_array((values, points.indices, points.indptr), points.shape)

    def points(self, table: Table, refuse_unseen: bool) -> Points:
        """An unseen level lies at the weighted mean of the known ones."""
        if self._is_plain(table) and table.numbers.width == self.width:
            return as_matrix(table.numbers, self.centre, self.factor)
        return self._scaled(self._columns(table, refuse_unseen))

    def matrix(self, table: Table, refuse_unseen: bool) -> Matrix:
        """The points before centring and scaling. Plain numbers are used where they lie."""
        matrix = Matrix(table.numbers, table.sparse)
        if self.encoder.variables:
            matrix = Matrix.of(self._columns(table, refuse_unseen))
        if matrix.width != self.width:  # kernels do not check bounds
            raise DataError(f"X gives {matrix.width} columns, but the model has {self.width}.")
        return matrix

    def _columns(self, table: Table, refuse_unseen: bool) -> Points:
        if table.sparse is not None and not self.encoder.variables:
            return table.sparse if self.is_sparse else as_dense(table.sparse)
        encoded, unseen = self.encoder.encode(table, refuse_unseen), np.zeros(table.n_rows, bool)
        known = list(encoded)
        for k, (variable, part) in enumerate(zip(self.encoder.variables, encoded, strict=True)):
            if not (isinstance(variable, CategoricalVariable) and isinstance(part, Factor)):
                continue
            if part.n_levels > len(variable.levels):
                is_known = part.codes < len(variable.levels)
                known[k] = Factor(part.codes * is_known, len(variable.levels))
                unseen |= ~is_known
        points = self._unscaled(table, self.encoder.design(table, known))
        if unseen.any():
            rows = np.flatnonzero(unseen)
            parts = [take_rows(part, rows) for part in encoded]
            points = self._with_rows(points, unseen, self._averaged(table.take(rows), parts))
        return points

    def _averaged(self, table: Table, encoded: list[Any]) -> Floats:
        blocks = [
            self.encoder.multiply(
                table, encoded, np.eye(min(_BLOCK_COLUMNS, self.width - k), self.width, k), None
            )
            for k in range(0, self.width, _BLOCK_COLUMNS)
        ]
        return np.vstack(blocks).T

    @staticmethod
    def _with_rows(points: Points, rows: Mask, values: Floats) -> Points:
        if not is_sparse(points):
            points[rows] = values
            return points
        stacked = scipy.sparse.vstack([points[~rows], scipy.sparse.csr_array(values)], "csr")
        return stacked[np.argsort(rows, kind="stable").argsort()]

    def in_given_units(self, points: Points) -> Points:
        """The columns that these points came from, to rounding."""
        if not self._scales:
            return points.copy()
        sizes = np.divide(1.0, self.factor, np.zeros(self.width), where=self.factor > 0)
        given = points * sizes
        return given + self.centre if self.centre.any() or not is_sparse(given) else given.tocsr()

    def plane_in_given_units(self, coef: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        given = coef * self.factor
        return given, intercepts - np.sum(given * self.centre, axis=1)
