"""More columns than rows: the minimum-norm and the ridge solutions lie in the span of the rows.

So the design is replaced by its rows' coordinates in an orthonormal basis of that span, which is a
small problem of full rank for any loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from surefit._design.design import Design
from surefit._design.scaling import Scaling
from surefit._linalg.cholesky import factorise
from surefit._runtime.blas import blas_for_order, single_threaded_blas
from surefit._runtime.threads import ordered_sum
from surefit._types import Floats

_BLOCK_CELLS = 200_000
_ORDERS_OF_OWN_GRAM = range(32, 1000)  # where the pass is quicker than BLAS
_MOST_AMPLIFICATION = 1e5
_LEAST_EIGENVALUE = 1e-14  # as a share of the largest


class RowSpace(NamedTuple):
    coordinates: Floats  # (row, dimension)
    # From coefficients of the coordinates (and of the intercept, first) to those of the columns.
    lift: Callable[[Floats], Floats]


class _Rows:
    """A design's columns but the intercept, centred if there is one, and divided by `spread`."""

    def __init__(self, design: Design, scaling: Scaling, spread: Floats) -> None:
        self._design, (self._centre, self._scale) = design, scaling
        self.first = int(design.has_intercept)
        self.factor = np.divide(scaling.factor > 0, spread, np.zeros(len(spread)), where=spread > 0)
        self.means = np.zeros(design.n_columns)
        self.starts = range(
            self.first, design.n_columns, max(_BLOCK_CELLS // design.n_rows, design.n_rows)
        )

    def block(self, start: int) -> Floats:
        columns = slice(start, start + self.starts.step)
        block = self._design.given_columns(columns)
        if self.first:
            block -= self._centre[columns]
            rest = block.mean(axis=0)
            block -= rest
            self.means[columns] = self._centre[columns] + rest
        block *= self.factor[columns]
        return block

    def products(self, start: int) -> Floats:
        block = self.block(start)
        if len(block) in _ORDERS_OF_OWN_GRAM:
            return np.asarray(Design.of_matrix(block.T, intercept=False).gram())
        with single_threaded_blas():
            return block @ block.T

    def combine(self, dual: Floats) -> Floats:
        """Combinations of the rows, by one pass over the design."""
        centred = dual - dual.mean(axis=1, keepdims=True) * self.first
        unscale = np.divide(
            self.factor, self._scale, np.zeros(len(self._scale)), where=self._scale > 0
        )
        return (self._design.rmatvec(centred) * unscale)[:, self.first :]

    def to_user(self, coef: Floats, slopes: Floats) -> Floats:
        user = np.hstack([coef[:, : self.first], slopes * self.factor[self.first :]])
        user[:, : self.first] -= np.sum(user * self.means, axis=1, keepdims=True)
        return user


def row_space(design: Design, scaling: Scaling, spread: Floats, is_penalised: bool) -> RowSpace:
    """The norm that is least is that of the coefficients times `spread`."""
    rows, n_rows = _Rows(design, scaling, spread), design.n_rows
    products = ordered_sum(rows.products, rows.starts)
    with blas_for_order(n_rows):
        rank = n_rows - rows.first  # centred rows sum to zero, so the last adds nothing
        root = factorise(products[:rank, :rank].copy(), 1 / _MOST_AMPLIFICATION)
        mixtures = root.root  # of the first `rank` rows, which are orthonormal
        if root.worst > _MOST_AMPLIFICATION:
            # A penalty hides the digits that squaring costs, so sparse columns can stay sparse.
            if not (is_penalised and 2 * design.dense.width < design.n_columns):
                return _by_orthogonal_factors(rows, n_rows)
            values, vectors = scipy.linalg.eigh(products, driver="evd", check_finite=False)
            is_real = values > _LEAST_EIGENVALUE * values[-1]
            rank, mixtures = n_rows, (vectors[:, is_real] / np.sqrt(values[is_real])).T
        coordinates = products[:, :rank] @ mixtures.T

    def lift(coef: Floats) -> Floats:
        dual = np.zeros((len(coef), n_rows))
        with blas_for_order(n_rows):
            dual[:, :rank] = coef[:, rows.first :] @ mixtures
        return rows.to_user(coef, rows.combine(dual))

    return RowSpace(coordinates, lift)


def _by_orthogonal_factors(rows: _Rows, n_rows: int) -> RowSpace:
    """For dependent rows or columns of very different sizes."""
    matrix = np.hstack([rows.block(start) for start in rows.starts])
    norms = np.linalg.norm(matrix, axis=0)
    # The rank is judged on columns of equal size, so that it does not depend on their units.
    left, singular, _ = np.linalg.svd(matrix / np.where(norms > 0, norms, 1), full_matrices=False)
    left = left[:, singular > singular[0] * max(matrix.shape) * np.finfo(float).eps]
    # Largest first and pivoted, QR is accurate for each column however small.
    order = np.argsort(-norms, kind="stable")
    basis, _, _ = scipy.linalg.qr(matrix.T[order] @ left, mode="economic", pivoting=True)
    basis = basis[np.argsort(order)]

    def lift(coef: Floats) -> Floats:
        with blas_for_order(n_rows):
            return rows.to_user(coef, coef[:, rows.first :] @ basis.T)

    return RowSpace(matrix @ basis, lift)


def has_few_distinct_rows(design: Design, response: Floats, most: int) -> bool:
    """Whether at most this many rows differ, in a column or in the response."""
    probe = np.random.default_rng(0).uniform(1, 2, (1, design.n_columns))
    if len(np.unique(response[0, : 4 * most + 4])) > most:
        return False
    keys = np.vstack([design.matvec(probe), response])
    return all(np.unique(part, axis=1).shape[1] <= most for part in (keys[:, : 4 * most + 4], keys))
