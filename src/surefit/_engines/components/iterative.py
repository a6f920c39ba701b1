"""A few principal axes of a large matrix, from products with it alone."""

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from surefit._design.design import as_vector
from surefit._engines.distances.points import Rows, add_sparse_row, sparse_dot
from surefit._engines.matrices.matrix import Matrix, Span
from surefit._engines.matrices.moments import column_moments, weighted
from surefit._engines.matrices.projection import Projector
from surefit._engines.matrices.spectrum import descending_eigenpairs
from surefit._runtime.compiling import summing_kernel
from surefit._runtime.progress import report
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats

_OVERSAMPLING = 6
_TOLERANCE = 1e-9
_LEAST_GAIN = 1e-3  # in the least of the variances, for another pass when no tolerance is given
_LEAST_PASSES = 8


class Operator:
    """The Gram matrix of the centred, weighted and scaled rows."""

    def __init__(self, matrix: Matrix, weight: Floats | None, factors: Floats) -> None:
        self.matrix, self._weight, self._factors = matrix, weight, factors
        moments = column_moments(matrix, weight)
        self.mean, self.total = moments.means[0], float(moments.squares[0] @ factors**2)
        if matrix.sparse is not None:
            self._rows, self._weights = matrix.rows, as_vector(weight)
            self._chunks = row_chunks(
                matrix.n_rows, 4 * matrix.sparse.nnz / matrix.n_rows, 3 * matrix.width
            )

    def times(self, vectors: Floats) -> Floats:
        """Its product with each row."""
        columns = np.ascontiguousarray((vectors * self._factors).T)

        def of_block(rows: Span) -> Floats:
            block = weighted(self.matrix.block(rows, self.mean), self._weight, rows)
            return np.asarray((block @ columns).T @ block)

        return np.asarray(self.matrix.add_up(of_block, vectors.size / 4) * self._factors)

    def sparse_times(self, vector: Floats) -> Floats:
        scaled, chunks = vector.ravel() * self._factors, self._chunks
        shift = float(scaled @ self.mean)

        def of_chunk(start: int) -> Floats:
            sums, stop = np.zeros(len(scaled) + 1), min(start + chunks.step, self.matrix.n_rows)
            _there_and_back(self._rows, self._weights, start, stop, scaled, shift, sums)
            return sums

        sums = ordered_sum(of_chunk, chunks)
        return np.asarray((sums[:-1] - sums[-1] * self.mean) * self._factors)

    def scores(self, axes: Floats) -> Floats:
        return weighted(
            Projector(axes * self._factors, self.mean)(self.matrix), self._weight, slice(None)
        )


@summing_kernel
def _there_and_back(
    rows: Rows, weight: Floats, start: int, stop: int,
    vector: Floats, shift: float, sums: Floats,
) -> None:  # fmt: skip
    """Add `X' W (X v - shift)` to `sums`, and to its last entry the sum of `W (X v - shift)`."""
    for row in range(start, stop):
        score = (sparse_dot(rows, row, vector) - shift) * (weight[row] if len(weight) else 1.0)
        add_sparse_row(rows, row, score, sums)
        sums[-1] += score


def _residual(images: Floats, axes: Floats, squares: Floats) -> float:
    sizes = np.maximum(squares, max(1e-12 * squares[0], 1e-300))
    return float(np.linalg.norm((images - squares[:, None] * axes) / sizes[:, None], axis=1).max())


def _by_lanczos(
    operator: Operator, count: int, tol: float, start: Floats
) -> tuple[Floats, Floats, float]:
    width, size = len(start), operator.total or 1.0
    if not operator.total:
        return np.eye(count, width), np.zeros(count), 0.0
    product = scipy.sparse.linalg.LinearOperator(
        (width, width), lambda vector: operator.sparse_times(vector) / size, dtype=np.float64
    )
    axes = scipy.sparse.linalg.eigsh(product, count, v0=start, tol=tol)[1].T
    # The rows' own scores give the small variances more digits than the eigenvalues have.
    _, values, turn = np.linalg.svd(np.linalg.qr(operator.scores(axes), "r"))
    axes, squares = turn @ axes, values * values
    return axes, squares, _residual(operator.sparse_times(axes[-1])[None], axes[-1:], squares[-1:])


def _orthonormal_beside(vectors: Floats, basis: Floats) -> Floats:
    for _ in range(2):  # the second round removes what rounding left of the basis
        vectors = vectors - (vectors @ basis.T) @ basis
        vectors = scipy.linalg.qr(vectors.T, mode="economic", check_finite=False)[0].T
    return vectors


def leading_axes(
    operator: Operator, count: int, tol: float | None, random: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """The axes, their sums of squares and the relative residual.

    Dense rows take a randomised block Krylov method. Without a `tol`, it also stops once passes
    gain next to nothing, as they do among axes whose variances nearly tie.
    """
    width = operator.matrix.width
    if operator.matrix.sparse is not None:
        return _by_lanczos(operator, count, tol or _TOLERANCE, random.standard_normal(width))
    basis = images = np.empty((0, width))
    fresh, earlier, passes = random.standard_normal((count + _OVERSAMPLING, width)), 0.0, 0
    while True:
        fresh = _orthonormal_beside(fresh[: width - len(basis)], basis)
        basis, fresh = np.vstack([basis, fresh]), operator.times(fresh)
        images, passes = np.vstack([images, fresh]), passes + 1
        squares, mixes = (part[:count] for part in descending_eigenpairs(basis @ images.T))
        axes = mixes @ basis
        residual = _residual(mixes @ images, axes, squares)
        report("pass {}, residual {:.1e}", passes, residual)
        has_stalled = passes >= _LEAST_PASSES and squares[-1] <= earlier * (1 + _LEAST_GAIN)
        is_slow = has_stalled and tol is None and residual > 1e-4
        is_lost = squares[-1] < 1e-6 * squares[0] and passes >= _LEAST_PASSES  # to rounding
        if residual <= (tol or _TOLERANCE) or is_slow or is_lost or len(basis) == width:
            return axes, squares, residual
        earlier = squares[-1]
