"""Ridge regression at every alpha, from one eigendecomposition.

It serves leave-one-out error, information criteria, and the Bayesian evidence.
"""

from collections.abc import Callable

import numpy as np

from surefit._chunks.lazy import add_up, later, stream_of
from surefit._design.design import Design
from surefit._design.sweep import Plan
from surefit._engines.glm.fitting import Request, spreads_of
from surefit._engines.glm.row_space import row_space
from surefit._engines.losses.single import SquaredLoss
from surefit._engines.squares.sums import LEAST_EIGENVALUE, principal_axes
from surefit._runtime.blas import blas_for_order, single_threaded_blas
from surefit._runtime.compiling import kernel
from surefit._runtime.threads import ordered_sum
from surefit._types import Floats, Mask

MOST_ORDER = 4000  # of the matrix that is decomposed
_MOST_WORK = 4e11  # multiplications that form it, for a wide design
_TILE_CELLS, _CACHED_CELLS = 2**19, 2**15
_LEAST_PENALTY = 1e-6  # as a share of the smallest eigenvalue


def has_spectrum(design: Design) -> bool:
    if design.n_rows >= design.n_columns:
        return design.n_columns <= MOST_ORDER
    is_small = design.n_rows <= MOST_ORDER and design.n_rows**2 * design.n_columns <= _MOST_WORK
    return is_small and stream_of(design) is None


class Spectrum:
    """`values` are the eigenvalues of the centred, scaled Gram matrix, in the loss's own units.

    At a penalty `k` on the sum of squares, the fit's coordinates are `products / (values + k)`.
    """

    def __init__(self, design: Design, loss: SquaredLoss, standardised: Mask | None) -> None:
        scaling, first = design.normalise(), int(design.has_intercept)
        self.spreads = spreads = spreads_of(
            design, scaling, loss, Request(standardised=standardised)
        )
        self.scaling = scaling
        self._lift: Callable[[Floats], Floats] = np.asarray
        if design.n_rows < design.n_columns:
            space = row_space(design, scaling, spreads, is_penalised=True)
            design, self._lift = Design.of_matrix(space.coordinates, bool(first)), space.lift
            scaling, spreads = design.normalise(), np.ones(design.n_columns)
        self._design, self._loss, self._scaling = design, loss, scaling
        self.weight = float(design.n_rows if loss.weight is None else loss.weight.sum())
        zeros, n_targets = np.zeros((loss.n_outputs, design.n_columns)), loss.n_outputs
        products, (gram,), totals = design.sweep(
            loss.function, loss.rows(), zeros, Plan(n_targets, 1, n_targets)
        )
        self._levels = products[:, :first].sum(axis=1) / self.weight  # the targets' means
        self.null_deviances = np.maximum(totals - self._levels**2 * self.weight, 0)
        values, axes = principal_axes(gram, bool(first), spreads * scaling.factor)
        is_real = values > LEAST_EIGENVALUE * values.max(initial=0)
        self.values, self._axes = values[is_real], axes[is_real]
        self.products = np.einsum("tc,ac->ta", products, self._axes)

    def grid(self, count: int) -> Floats:
        """Alphas from nearly no fit to nearly no penalty."""
        values = self.values if len(self.values) else np.ones(1)
        high = 100 * values.max()
        low = max(1e-4 * values.min(), 1e-13 * high)
        return np.asarray(np.geomspace(high, low, count) / self.weight)

    def _inverses(self, alphas: Floats) -> Floats:
        return np.asarray(1 / (self.values + self.weight * alphas[:, None]))

    def degrees_of_freedom(self, alphas: Floats) -> Floats:
        return np.asarray(
            (self.values * self._inverses(alphas)).sum(1) + self._design.has_intercept
        )

    def deviances(self, alphas: Floats) -> Floats:
        """(alpha, target), in the user's units."""
        inverses = self._inverses(alphas)
        explained = np.einsum(
            "ak,tk->at", inverses * (2 - self.values * inverses), self.products**2
        )
        return np.asarray(
            np.maximum(self.null_deviances - explained, 0) / np.square(self._loss.factor)
        )

    def to_user(self, coordinates: Floats) -> Floats:
        """The columns' coefficients for rows of coordinates."""
        if not len(coordinates):
            return np.empty((0, len(self.spreads)))
        with blas_for_order(len(self.values)):
            coef = coordinates @ self._axes
        return np.asarray(self._lift(self._scaling.to_user(coef)))

    def _coordinates(self, part: Design) -> Floats:
        centre, factor = self._scaling
        is_coded, coded = part.coded_columns()
        dense = part.select(~is_coded).given_columns(slice(None))
        dense -= centre[~is_coded]
        found: Floats = dense @ (self._axes[:, ~is_coded] * factor[~is_coded]).T
        return found if coded is None else found + coded @ self._axes[:, is_coded].T

    def leave_one_out(self, alphas: Floats, left_out: Floats) -> tuple[Floats, Floats]:
        """The mean squared error over all targets, and its standard error, at this scaling.

        Each row is predicted without this weight of rows like it.
        """
        # A row that alone decides a direction gives 0 / 0 with no penalty. This is its limit.
        least = _LEAST_PENALTY * self.values.min(initial=self.weight) / self.weight
        inverses = self._inverses(np.maximum(alphas, least)).T
        with np.errstate(over="ignore", invalid="ignore"):
            count = later(np.sum, self._loss.row_weights / left_out)
            sums = add_up(self._left_out_sums, self._design, self._loss, left_out, inverses)
            mean, square = sums / self.weight
            variance = np.maximum(square - mean * mean, 0) / max(count() - 1, 1)
            return mean, np.nan_to_num(np.sqrt(variance))

    def _left_out_sums(
        self, design: Design, loss: SquaredLoss, left_out: Floats, inverses: Floats
    ) -> Floats:
        """(2, alpha): of the weighted squared errors, and of their squares."""
        weight = np.ones(design.n_rows) if loss.weight is None else loss.weight
        y = np.atleast_2d(loss.values)
        size = max(_TILE_CELLS // max(design.n_columns, inverses.shape[1]), 64)
        # Products of the coordinates are found for fewer rows at once, which stay in cache.
        step = max(_CACHED_CELLS // (inverses.shape[1] * len(y)), 64)
        slopes = np.hstack([products[:, None] * inverses for products in self.products])
        centre, factor = np.array(loss.centre), np.array(loss.factor)
        least = design.has_intercept / self.weight

        def sums(start: int) -> Floats:
            rows = np.arange(start, min(start + size, design.n_rows))
            targets = np.ascontiguousarray((y[:, rows].T - centre) * factor - self._levels)
            weights = np.column_stack([weight[rows], left_out[rows]]).astype(np.float64)
            found = np.zeros((3, inverses.shape[1]))
            with single_threaded_blas():
                coordinates = self._coordinates(design.take(rows))
                for own in (slice(first, first + step) for first in range(0, len(rows), step)):
                    z = np.ascontiguousarray(coordinates[own])
                    _add_left_out(
                        targets[own],
                        z @ slopes,
                        z * z @ inverses,
                        least,
                        weights[own],
                        factor,
                        found,
                    )
            return found[:2]

        return np.asarray(ordered_sum(sums, range(0, design.n_rows, size)))


@kernel
def _add_left_out(
    targets: Floats,
    fitted: Floats,
    leverages: Floats,
    least_leverage: float,
    weights: Floats,
    factors: Floats,
    sums: Floats,
) -> None:
    """`weights` has each row's, and the part of it that is left out. `sums[2]` is scratch."""
    total, total_square, errors = sums[0], sums[1], sums[2]
    for row in range(len(targets)):
        for k in range(len(errors)):
            errors[k] = 0.0
        for t in range(len(factors)):
            target, unit, own = targets[row, t], 1 / factors[t], fitted[row, t * len(errors) :]
            for k in range(len(errors)):
                errors[k] += ((target - own[k]) * unit) ** 2
        weight, left_out, leverage = weights[row, 0], weights[row, 1], leverages[row]
        for k in range(len(errors)):
            room = max(1 - left_out * (leverage[k] + least_leverage), 1e-12)
            error = errors[k] / (room * room * len(factors))
            total[k] += weight * error
            total_square[k] += weight * error * error
