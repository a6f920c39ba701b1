"""Principal axes with the accuracy of an SVD of the centred rows, by the cheapest way that has it.

A Gram matrix rounds each entry by about `eps * sqrt(G_ii * G_jj)`. So its eigenvalues serve while
they are not far below the largest, and its scaled root serves while no column nearly depends on the
others. Failing both, the rows are rotated onto its eigenvectors, which parts the small directions
from the large, and their Gram matrix is taken again.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from surefit._chunks.lazy import add_up, stream_of, summed
from surefit._design.design import Design, dense_cells
from surefit._design.device import dense_design
from surefit._engines.components.iterative import Operator, leading_axes
from surefit._engines.matrices.matrix import Matrix, Span
from surefit._engines.matrices.moments import column_moments, weighted
from surefit._engines.matrices.spectrum import descending_eigenpairs, fixed_signs
from surefit._types import Floats
from surefit.errors import DataError

ROUNDING = 1e-28  # a variance below this share of the largest is the SVD's own error
_LEAST_GRAM_RATIO = 1e-6  # which leaves ten digits
_LEAST_ITERATIVE_ORDER = 500
_LEAST_SWEPT_CELLS = 20_000
_MOST_CHUNKED_ORDER = 8_000


class Principal(NamedTuple):
    mean: Floats
    axes: Floats  # (axis, column), of the columns times their factors
    squares: Floats  # the weighted sum of squares along each axis
    dropped: float  # and along all others
    residual: float = 0.0  # of an iterative solution: the largest `|A v - s v| / s`

    def leading(self, count: int) -> "Principal":
        axes = self.axes[:count] * fixed_signs(self.axes[:count])[:, None]
        dropped = float(self.dropped + self.squares[count:].sum())
        return Principal(self.mean, axes, self.squares[:count].copy(), dropped, self.residual)

    @property
    def rank(self) -> int:
        """How many of the axes have more variance than rounding gives."""
        return int(np.count_nonzero(self.squares > ROUNDING * self.squares[0]))

    def without_repeats(self) -> "Principal":
        """Of a wide matrix: as many axes as distinct rows in general position would give."""
        if (rank := self.rank) + 1 >= len(self.squares):
            return self
        axes, squares = _with_idle_axis(self.axes[:rank]), np.append(self.squares[:rank], 0)
        return self._replace(axes=axes, squares=squares)

    def count_for(self, wanted: float) -> int:
        """`wanted` itself if it is an int; else the fewest axes that keep more than that share."""
        if isinstance(wanted, int):
            return wanted
        kept = np.searchsorted(self.squares.cumsum(), wanted * self.total, "right")
        return min(int(kept) + 1, len(self.squares))

    @property
    def total(self) -> float:
        return float(self.squares.sum() + self.dropped)


def _with_idle_axis(axes: Floats) -> Floats:
    """One more, at right angles to them all. It depends on their span alone."""
    column = np.square(axes).sum(axis=0).round(9).argmin()
    last = np.eye(1, axes.shape[1], column)[0] - axes[:, column] @ axes
    return np.vstack([axes, last / np.linalg.norm(last)])


class Rows(NamedTuple):
    matrix: Matrix
    weight: Floats | None
    factors: Floats

    def block(self, rows: Span, mean: Floats) -> Floats:
        block = weighted(self.matrix.block(rows, mean), self.weight, rows)
        return block if (self.factors == 1).all() else np.multiply(block, self.factors, block)

    @summed()
    def gram_along(self, axes: Floats, mean: Floats) -> Floats:
        columns = np.ascontiguousarray(axes.T)

        def of_block(rows: Span) -> Floats:
            rotated = self.block(rows, mean) @ columns
            return np.asarray(rotated.T @ rotated)

        return np.asarray(self.matrix.add_up(of_block, axes.size / 8))


def _gram(rows: Rows) -> tuple[Floats, Floats, Floats]:
    """The mean, the centred Gram matrix, and the diagonal that its rounding is relative to."""
    matrix, width = rows.matrix, rows.matrix.width
    if stream_of(matrix) is not None:
        return add_up(_weighed_gram, rows, merge=partial(_pooled, rows.factors))[1:]  # type: ignore[no-any-return]
    if matrix.n_rows * width < _LEAST_SWEPT_CELLS and type(matrix) is Matrix:
        mean = column_moments(matrix, rows.weight).means[0]
        block = rows.block(slice(None), mean)
        return mean, (gram := block.T @ block), gram.diagonal()
    cells = dense_cells(width, True) if matrix.sparse is None else np.arange(width + 1)
    numbers, sparse = matrix.numbers, matrix.sparse
    design = dense_design(numbers, cells) if sparse is None else Design(numbers, cells, sparse)
    centre, factor = (part[1:] for part in design.normalise())
    whole = np.asarray(design.gram(rows.weight))
    units = 1 / np.where(factor > 0, factor, np.inf)
    shift, scale = whole[0, 1:] / whole[0, 0], units * rows.factors
    gram = (whole[1:, 1:] - np.outer(shift, shift) * whole[0, 0]) * np.outer(scale, scale)
    return centre + shift * units, gram, whole.diagonal()[1:] * scale * scale


def _weighed_gram(rows: Rows) -> tuple[Any, ...]:
    return rows.matrix.n_rows if rows.weight is None else rows.weight.sum(), *_gram(rows)


def _pooled(factors: Floats, first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Chan's update, in which nothing is squared before it is centred."""
    (own, mean, gram, sizes), (other, other_mean, other_gram, other_sizes) = first, second
    share, gap = other / (own + other), other_mean - mean
    between = np.outer(gap * factors, gap * factors) * (own * share)
    sizes = sizes + other_sizes + between.diagonal()
    return own + other, mean + share * gap, gram + other_gram + between, sizes


def _scaled_root(gram: Floats, sizes: Floats) -> tuple[Floats, float]:
    """R with `R.T @ R = gram`, and the least eigenvalue once the columns are divided by `sizes`."""
    scale = np.sqrt(np.where(sizes > 0, sizes, 1.0))
    scaled = gram / scale / scale[:, None]
    values, vectors = descending_eigenpairs(scaled + np.diag(sizes <= 0))
    return np.sqrt(values)[:, None] * vectors * scale * (sizes > 0), float(values[-1])


def _by_svd(root: Floats, mean: Floats) -> Principal:
    if root.shape[0] < root.shape[1]:  # LAPACK is far quicker on the tall side
        axes, values, _ = np.linalg.svd(root.T, full_matrices=False)
        return Principal(mean, axes.T, values * values, 0.0)
    order = np.argsort(-np.square(root).sum(axis=0), kind="stable")  # keeps small columns' digits
    _, values, axes = np.linalg.svd(root[:, order], full_matrices=False)
    return Principal(mean, axes[:, order.argsort()], values * values, 0.0)


def _keeps_digits(found: Principal, wanted: float, rank: int, size: float = 0.0) -> bool:
    """Whether the wanted variances, and the sum of the rest, are well above the rounding."""
    count, least = found.count_for(wanted), _LEAST_GRAM_RATIO * max(size, found.squares[0])
    rest = found.squares[count:].sum() + found.dropped
    return bool(found.squares[count - 1] >= least and (rest >= least or count == rank))


def _of_tall(rows: Rows, wanted: float) -> Principal:
    mean, gram, sizes = _gram(rows)
    squares, axes = descending_eigenpairs(gram)
    if _keeps_digits(found := Principal(mean, axes, squares, 0.0), wanted, len(mean), sizes.max()):
        return found
    root, least = _scaled_root(gram, sizes)
    if least >= _LEAST_GRAM_RATIO:
        return _by_svd(root, mean)
    gram = rows.gram_along(axes, mean)
    found = _by_svd(_scaled_root(gram, gram.diagonal())[0], mean)
    return found._replace(axes=found.axes @ axes)


def _of_wide(rows: Rows, wanted: float) -> Principal:
    mean = column_moments(rows.matrix, rows.weight).means[0]
    block = rows.block(slice(None), mean)
    squares, mixes = descending_eigenpairs(block @ block.T)
    found = Principal(mean, mixes, squares, 0.0)
    count = min(found.count_for(wanted), len(block) - 1)  # centring leaves the last with nothing
    if not _keeps_digits(found, count, len(block) - 1) or not squares[0]:
        return _by_svd(block, mean)
    axes = mixes[:count] @ block / np.sqrt(squares[:count])[:, None]
    if found.count_for(wanted) > count:
        axes = _with_idle_axis(axes)
    squares[-1] = 0.0
    return found._replace(axes=axes)


def principal_axes(
    rows: Rows, wanted: float, solver: str, tol: float | None, random: np.random.Generator
) -> Principal:
    """`wanted` is a number of axes if it is an int, and otherwise a share of the variance."""
    matrix = rows.matrix
    order, is_sparse = min(matrix.n_rows, matrix.width), matrix.sparse is not None
    count = wanted if isinstance(wanted, int) else 16
    is_large = order > _LEAST_ITERATIVE_ORDER or (is_sparse and matrix.width > matrix.n_rows)
    operator = None
    if stream_of(matrix) is not None:  # where one pass for the Gram matrix beats many for products
        if matrix.width > _MOST_CHUNKED_ORDER:
            raise DataError(
                f"With rows in chunks, PCA takes at most {_MOST_CHUNKED_ORDER:,} columns, but "
                f"there are {matrix.width:,}. Fit it to a sample of the rows, in memory."
            )
        return (found := _of_tall(rows, wanted)).leading(found.count_for(wanted))
    while (
        count + 10 < order
        if solver == "randomized"
        else solver == "auto" and is_large and (count + 10) * (2 if is_sparse else 40) < order
    ):
        operator = operator or Operator(*rows)
        axes, squares, residual = leading_axes(operator, count, tol, random)
        dropped = max(operator.total - squares.sum(), 0.0)
        found = Principal(operator.mean, axes, squares, dropped, residual)
        if not (is_sparse or _keeps_digits(found, count, order)):
            break
        if isinstance(wanted, int) or squares.sum() > wanted * operator.total:
            return found.leading(found.count_for(wanted))
        count *= 2
    found = (_of_tall if matrix.n_rows > matrix.width else _of_wide)(rows, wanted)
    return found.leading(found.count_for(wanted))
