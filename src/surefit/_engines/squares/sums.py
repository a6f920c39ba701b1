"""Least squares as sums over rows, and the eigendecomposition that solves ridge at every alpha."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from surefit._chunks.lazy import add_fields, summed
from surefit._design.design import Design
from surefit._design.sweep import Plan
from surefit._engines.losses.single import Loss
from surefit._runtime.blas import blas_for_order
from surefit._types import Floats

LEAST_EIGENVALUE = 1e-14  # as a share of the largest; less is rounding


class Squares(NamedTuple):
    """All that least squares needs of some rows. Those of disjoint rows add."""

    gram: Floats
    products: Floats  # of the columns and the response
    sums: Floats  # of the columns
    total: float  # of the response's squares
    weight: float

    @staticmethod
    @summed(add_fields)
    def of(design: Design, loss: Loss) -> "Squares":
        zeros = np.zeros((1, design.n_columns))
        products, (gram,), totals = design.sweep(loss.function, loss.rows(), zeros, Plan(1, 1, 1))
        weight = float(design.n_rows if loss.weight is None else loss.weight.sum())
        sums = (
            gram[0]
            if design.has_intercept or not weight
            else design.moments(loss.weight)[0] * weight
        )
        return Squares(gram, products[0], sums, float(totals[0]), weight)

    def without(self, part: "Squares") -> "Squares":
        left = Squares(*(whole - own for whole, own in zip(self, part, strict=True)))  # type: ignore[operator]
        # What is left of a column that only those rows used is rounding.
        is_gone = left.gram.diagonal() < 1e-13 * self.gram.diagonal()
        left.gram[is_gone] = left.gram[:, is_gone] = left.sums[is_gone] = 0
        return left

    def deviances(self, coef: Floats) -> Floats:
        """For each row of coefficients."""
        return np.asarray(self.total + ((coef @ self.gram - 2 * self.products) * coef).sum(1))


def principal_axes(gram: Floats, has_intercept: bool, sizes: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of the centred columns over their `sizes`, and each axis's coefficients.

    Those include the intercept's. Columns of size 0 get none.
    """
    first = int(has_intercept)
    means, sizes = gram[:first, first:] / gram[:first, :1], sizes[first:]
    scale = np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)
    with blas_for_order(len(gram)):
        centred = (gram[first:, first:] - gram[first:, :first] @ means) * scale * scale[:, None]
        values, vectors = scipy.linalg.eigh(centred, driver="evd", check_finite=False)
        slopes = vectors.T * scale
        return values, np.hstack([-slopes @ means.T, slopes])
