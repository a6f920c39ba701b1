"""Covariances of the coefficients, worked out in the solver's basis and kept as factors.

Factors keep the digits that a covariance matrix would lose when columns lie far from zero, and they
stay small when a factor has thousands of levels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefit._engines.glm.optimum import Optimum
from surefit._engines.uncertainty.meat import Grouping, group_totals, times_meat
from surefit._runtime.blas import blas_for_order
from surefit._types import Floats, Mask


class Factors(NamedTuple):
    """The symmetric part of `left' right`, plus `diag(own)` for absorbed levels."""

    left: Floats
    right: Floats
    own: Floats | None

    def diagonal(self) -> Floats:
        products: Floats = np.einsum("ij,ij->j", self.left, self.right)
        return products if self.own is None else products + self.own

    def times(self, vectors: Floats) -> Floats:
        with blas_for_order(len(self.left)):
            product = (vectors @ self.left.T @ self.right + vectors @ self.right.T @ self.left) / 2
        return product if self.own is None else product + vectors * self.own

    def of(self, contrasts: Floats) -> Floats:
        """The covariance of `contrasts @ coef`."""
        with blas_for_order(len(self.left)):
            product = (contrasts @ self.left.T) @ (self.right @ contrasts.T)
            if self.own is not None:
                product += (contrasts * self.own) @ contrasts.T
        return (product + product.T) / 2


def inverse_information(optimum: Optimum) -> Factors:
    root = optimum.inverse_root
    user_root = optimum.rows_to_user(root.root)
    own = None if root.own is None else optimum.to_user(root.own[None])[0]
    return Factors(user_root, user_root, own)


class Sandwich(NamedTuple):
    """The optimum's inverse information on each side of a weighted sum of meats."""

    optimum: Optimum
    scores: Floats  # (coupled output, row)
    meats: Sequence[tuple[float, Grouping | None]]

    def _times_meat(self, left: Floats) -> tuple[Floats, Floats]:
        product, diagonal = np.zeros(left.shape), np.zeros(left.shape[1])
        for share, grouping in self.meats:
            found = times_meat(left, self.optimum.design, self.scores, grouping)
            product += np.multiply(found[0], share, out=found[0])
            diagonal += share * found[1]
        return product, diagonal

    def by_cluster(self) -> Factors | None:
        """Each cluster's pull on the coefficients, where those cost less than `factors`.

        They do beside two large factors, unless the clusters far outnumber the smaller's levels.
        """
        (share, grouping), *others = self.meats
        root, design = self.optimum.inverse_root, self.optimum.design
        if root.parts is None or others or grouping is None or grouping.lags:
            return None
        if grouping.n_groups > 2 * design.n_core:
            return None
        totals = group_totals(design, self.scores * math.sqrt(share), grouping)
        pulls = self.optimum.rows_to_user(root.solve_many(totals))
        return Factors(pulls, pulls, None)

    def factors(self) -> Factors:
        """With groups, they lack a part of the covariance between two absorbed levels."""
        optimum, root = self.optimum, self.optimum.inverse_root
        product, diagonal = self._times_meat(root.root)
        left, own = root.solve_core(product), None
        if root.own is not None:
            left += np.multiply(product, 2 * root.own, out=product)
            own = optimum.to_user((diagonal * root.own**2)[None])[0]
        return Factors(optimum.rows_to_user(left), optimum.rows_to_user(root.root), own)

    def of(self, contrasts: Floats, kept: Mask) -> Floats:
        """As `Factors.of`, but lacking nothing. `kept` are the columns that the basis has."""
        root = self.optimum.inverse_root
        with blas_for_order(len(root.root)):
            directions = contrasts @ self.optimum.rows_to_user(root.root).T @ root.root
            directions += 0 if root.own is None else contrasts[:, kept] * root.own
            return np.asarray(self._times_meat(directions)[0] @ directions.T)
