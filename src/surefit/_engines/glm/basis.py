"""A well-conditioned basis for a design's columns, and the verdict on which are aliased.

Normal equations lose twice the digits that QR does. Where that matters, a nearly dependent column
is replaced by what is left of it after projection on the columns before it, computed row by row in
doubled precision. That is Gram-Schmidt QR on just the columns that need it. It keeps factors as
codes, and everything later (Newton steps, sandwich errors) runs on the new basis at full accuracy.
A column is aliased only if what is left of it is no more than the rounding of its own values.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from surefit._design.design import Design
from surefit._design.scaling import Scaling
from surefit._engines.glm.objective import Factored
from surefit._linalg.bordered import Symmetric, submatrix
from surefit._linalg.cholesky import factorise
from surefit._runtime.blas import single_threaded_blas
from surefit._types import Floats, Integers, Mask

_ALIASED = 1e-14
_MOST_ROUNDS = 12
_SIMPLE_FRACTION = 2.0**-24


@dataclass(slots=True)
class Basis:
    """The `kept` columns of a design, with column `derived[i]` replaced by `X @ recipes[i]`."""

    kept: Mask
    derived: Integers  # ascending
    recipes: Floats  # lower triangular in `derived`

    def of(self, design: Design) -> Design:
        used = self.kept[self.derived]
        if used.any():
            design = design.with_derived(self.derived[used], self.recipes[used])
        return design.select(self.kept)

    def expand(self, coef: Floats) -> Floats:
        """Coefficients of this basis, as coefficients of the design's own columns."""
        if not coef.shape[-1]:
            return np.zeros((*coef.shape[:-1], len(self.kept)))
        spread, used = coef.take(np.cumsum(self.kept) - 1, axis=-1), self.kept[self.derived]
        mixed = spread[..., self.derived[used]]
        spread[..., self.derived] = spread[..., np.flatnonzero(~self.kept)] = 0
        if used.any():
            with single_threaded_blas():
                spread += mixed @ self.recipes[used]
        return spread

    def coordinates(self, coef: Floats) -> Floats:
        """Coefficients of this basis that give the same predictions as `coef`."""
        with single_threaded_blas():
            triangle = self.recipes[:, self.derived].T
            mixed = scipy.linalg.solve_triangular(triangle, coef[:, self.derived].T).T
            converted = coef - mixed @ self.recipes
        converted[:, self.derived] = mixed
        return np.ascontiguousarray(converted[:, self.kept])

    def null_direction(self, mixture: Floats) -> Floats:
        """A combination of the design's columns that is zero, with each aliased one in it."""
        dropped = ~self.kept[self.derived]
        empty = ~self.kept
        empty[self.derived] = False
        amounts = mixture[: len(self.kept)]
        dependencies = np.einsum("d,dj->j", amounts[self.derived[dropped]], self.recipes[dropped])
        return np.asarray(amounts * empty + dependencies)

    def penalty(self, strength: Floats) -> Floats:
        """A diagonal penalty on the design's columns, in this basis."""
        if not self.kept[self.derived].any():
            return strength[self.kept]
        columns = self.expand(np.eye(int(self.kept.sum())))
        with single_threaded_blas():
            return (columns * strength) @ columns.T


class Conditioner:
    """Finds a basis in which `X'WX + diag(strength)` magnifies rounding by no more than a limit.

    It has the columns of an `earlier` one, whose verdict on aliasing stands. That matrix may be
    `known`, factorised with a least pivot of one over the limit.
    """

    def __init__(
        self,
        design: Design,
        scaling: Scaling,
        weight: Floats | None,
        strength: Floats | None,
        earlier: Basis | None,
        known: Factored | None,
    ) -> None:
        self._threshold = _ALIASED if earlier is None else 0.0
        self._design, self._weight, self._strength = design, weight, strength
        width = design.n_columns
        kept = np.ones(width, bool) if earlier is None else earlier.kept
        self.basis = Basis(kept.copy(), np.empty(0, np.intp), np.empty((0, width)))
        self.gram = self._measure() if known is None else known.matrix
        self._root = None if known is None else known.root
        # Rounding is relative to the values as given, which centring has made look smaller.
        shifts = np.abs(scaling.centre * scaling.factor) * np.sqrt(self.gram.diagonal()[:1].sum())
        shifts[kept] += np.sqrt(self.gram.diagonal())
        self._sizes = shifts
        self._drop(empty := self.gram.diagonal() == 0)
        if self._root is not None and empty.any():
            self._root = self._root.select(~empty)

    def _measure(self) -> Symmetric:
        gram = self.basis.of(self._design).gram(self._weight)
        if self._strength is not None:
            assert isinstance(gram, np.ndarray)  # a penalised fit absorbs no factor
            penalty = self.basis.penalty(self._strength)
            gram += np.diag(penalty) if penalty.ndim == 1 else penalty
        return gram

    def _drop(self, columns: Mask) -> None:
        self.basis.kept[np.flatnonzero(self.basis.kept)[columns]] = False
        self.gram = submatrix(self.gram, ~columns) if columns.any() else self.gram

    def _noise(self, recipes: Floats) -> Floats:
        return np.asarray(self._threshold * np.sum(np.abs(recipes) * self._sizes, axis=1))

    def _improve(self, limit: float) -> bool:
        """Replace each column whose amplification passes `limit`. False if that settles it."""
        root = self._root = self._root or factorise(self.gram, least_pivot=1 / limit)
        amplification = root.amplification
        (weak,) = np.nonzero((amplification == 0) | (amplification > limit))
        if not len(weak):
            return False
        recipes = self.basis.expand(root.remainders(self.gram, weak))
        columns = np.flatnonzero(self.basis.kept)[weak]
        exact = self._round_exact_dependencies(recipes)
        self._replace(columns, recipes)
        self._drop(np.isin(np.arange(len(amplification)), weak[exact]))
        if not exact.all():
            self.gram = self._measure()
            self._drop_rounding_noise()
        is_settled = not (amplification[weak].any() or self.basis.kept[columns].any())
        self._root = root.select(root.kept) if is_settled else None
        return not is_settled

    def _round_exact_dependencies(self, recipes: Floats) -> Mask:
        """Settle with one product the dependencies that have simple fractions as coefficients.

        Nested factors make thousands of them, too many to carry as derived columns.
        """
        rounded = np.round(recipes / _SIMPLE_FRACTION) * _SIMPLE_FRACTION
        simple: Mask = np.abs(recipes - rounded).max(axis=1) < 1e-3 * _SIMPLE_FRACTION
        if self._strength is not None or not simple.any():
            return np.zeros(len(recipes), bool)
        mixture = np.random.default_rng(0).integers(512, 1024, (np.count_nonzero(simple), 1))
        left = self._design.matvec(np.sum(mixture * rounded[simple], axis=0, keepdims=True))[0]
        norm = np.sqrt(np.sum(left * left if self._weight is None else left * left * self._weight))
        if norm > 512 * self._noise(rounded[simple]).min():
            return np.zeros(len(recipes), bool)
        recipes[simple] = rounded[simple]
        return simple

    def _replace(self, columns: Integers, recipes: Floats) -> None:
        basis = self.basis
        derived = np.union1d(basis.derived, columns)
        merged = np.empty((len(derived), recipes.shape[1]))
        merged[np.searchsorted(derived, basis.derived)] = basis.recipes
        merged[np.searchsorted(derived, columns)] = recipes
        basis.derived, basis.recipes = derived, merged

    def _derived_norms(self) -> tuple[Mask, Integers, Floats]:
        """Which recipes are in use, their places in the Gram matrix, and their columns' norms."""
        used = self.basis.kept[self.basis.derived]
        places = np.searchsorted(np.flatnonzero(self.basis.kept), self.basis.derived[used])
        return used, places, np.sqrt(self.gram.diagonal()[places])

    def _drop_rounding_noise(self) -> None:
        used, places, norms = self._derived_norms()
        aliased = places[norms <= self._noise(self.basis.recipes[used])]
        self._drop(np.isin(np.arange(len(self.gram)), aliased))

    def find(self, limit: float) -> tuple[Basis, Factored | None]:
        """The basis; and if it only drops columns, the matrix in it."""
        for _ in range(_MOST_ROUNDS):
            if not self._improve(limit):
                break
        # Bring derived columns to the size of the others, by powers of two.
        used, _, norms = self._derived_norms()
        total = self._design.n_rows if self._weight is None else self._weight.sum()
        self.basis.recipes[used] *= np.exp2(-np.round(np.log2(norms / np.sqrt(total))))[:, None]
        root = self._root
        return self.basis, None if root is None or used.any() else Factored(self.gram, root)
