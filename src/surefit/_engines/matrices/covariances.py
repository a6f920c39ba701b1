"""The covariance of rows about their class means, shrunk if asked or if it must be."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from surefit._chunks.lazy import add_fields, stream_of, summed
from surefit._engines.matrices.matrix import Matrix, Span
from surefit._engines.matrices.moments import Moments, column_moments, weighted
from surefit._engines.matrices.spectrum import NEGLIGIBLE, Spectrum, descending_eigenpairs
from surefit._types import Floats, Integers

_ANCHOR_ROWS = 256
_LEAST_AUTOMATIC_SHRINKAGE = 1e-8


class Scatter(NamedTuple):
    """The sample covariance of scaled columns, without its negligible directions."""

    scale: Floats
    variances: Floats
    axes: Floats

    @classmethod
    def of(cls, covariance: Floats, scale: Floats) -> "Scatter":
        return cls(
            scale, *_significant(*descending_eigenpairs(covariance / scale / scale[:, None]))
        )

    def shrunk(self, shrinkage: float) -> Spectrum:
        variances = (1 - shrinkage) * self.variances + shrinkage
        return Spectrum(self.scale, self.axes, variances, float(shrinkage))

    def towards(self, other: "Scatter", share: float) -> "Scatter":
        roots = [
            own.axes * np.sqrt(part * own.variances)[:, None]
            for own, part in ((self, 1 - share), (other, share))
        ]
        variances, axes = _of_root(np.vstack(roots))
        return self._replace(axes=axes, variances=variances)

    def covers(self, directions: Floats) -> bool:
        """Whether these rows, in scaled columns, lie in the span of the axes."""
        beside = directions - (directions @ self.axes.T) @ self.axes
        return bool(np.square(beside).sum() <= 1e-10 * max(np.square(directions).sum(), 1.0))


def _significant(variances: Floats, axes: Floats) -> tuple[Floats, Floats]:
    kept = variances > NEGLIGIBLE * variances.max(initial=0.0)
    return variances[kept], axes[kept]


def _of_root(root: Floats) -> tuple[Floats, Floats]:
    """The eigenpairs of `root.T @ root`, by way of the smaller Gram matrix."""
    if len(root) >= root.shape[1]:
        return _significant(*descending_eigenpairs(root.T @ root))
    variances, mixes = _significant(*descending_eigenpairs(root @ root.T))
    return variances, mixes @ root / np.sqrt(variances)[:, None]


def within_scale(moments: Moments) -> Floats:
    """Each column's deviation within classes; failing that, a sliver of its whole deviation."""
    within, whole = moments.squares.sum(axis=0) / moments.counts.sum(), moments.variance
    return np.sqrt(np.where(within > 0, within, np.where(whole > 0, 1e-6 * whole, 1.0)))


class Gaps(NamedTuple):
    """All rows, or the `rows` of one class, each less its class's mean."""

    matrix: Matrix
    weight: Floats | None
    means: Floats
    codes: Integers
    rows: Integers | None = None

    @property
    def n_rows(self) -> int:
        return self.matrix.n_rows if self.rows is None else len(self.rows)

    @property
    def total(self) -> float:
        if self.weight is None:
            return self.n_rows
        return float((self.weight if self.rows is None else self.weight[self.rows]).sum())

    def _block(self, span: Span) -> Floats:
        if self.rows is None:
            return self.matrix.block(span, self.means, self.codes)
        return self.matrix.block(span, self.means[self.codes[self.rows[0]]])

    def scatter(self, scale: Floats) -> Scatter:
        if stream_of(self) is None and self.n_rows < self.matrix.width:
            span = slice(None) if self.rows is None else self.rows
            root = weighted(self._block(span), self.weight, span) / (scale * np.sqrt(self.total))
            return Scatter(scale, *_of_root(root))
        gram, total, _ = self._gram()
        return Scatter.of(gram / total, scale)

    @summed(add_fields)
    def _gram(self) -> Any:
        def gram(span: Span) -> Floats:
            block = weighted(self._block(span), self.weight, span)
            return block.T @ block

        return self._with_total(gram, self.matrix.width**2 / 16)

    def _with_total(self, task: Callable[[Span], Any], work: float) -> Any:
        """The sum of `task`, the rows' weight and their number; None if there are none."""
        if not self.n_rows:
            return None
        return self.matrix.add_up(task, work, self.rows), self.total, self.n_rows

    @summed(add_fields)
    def _fourth_powers(self, precisions: Floats) -> Any:
        def fourth_powers(span: Span) -> float:
            squares = np.square(self._block(span)) @ precisions
            return float(
                squares @ (squares if self.weight is None else squares * self.weight[span])
            )

        return self._with_total(fourth_powers, self.matrix.width)

    def advised_shrinkage(self, scatter: Scatter) -> float:
        """Ledoit and Wolf's, towards the identity."""
        variances, precisions = scatter.variances, scatter.scale**-2.0
        fourth, total, n_rows = self._fourth_powers(precisions)
        # Weights that average less than one cannot be counts of rows.
        fourth, total = fourth / total, max(total, n_rows)
        noise = (fourth - variances @ variances) / total
        distance = np.square(variances - 1).sum() + len(precisions) - len(variances)
        advised = noise / distance if 1e-9 * fourth / total < noise < distance else 1.0
        return float(max(advised, _LEAST_AUTOMATIC_SHRINKAGE))


def moments_and_covariances(matrix: Matrix, classes: Sequence[Integers]) -> tuple[Moments, Floats]:
    """Of each class's unweighted rows, in one pass about the mean of a few of them."""

    def of_class(rows: Integers) -> tuple[Floats, Floats]:
        few = matrix.take(rows[:: len(rows) // _ANCHOR_ROWS + 1])
        anchor = column_moments(few, None).means[0]

        def sums(span: Span) -> Floats:
            block = matrix.block(span, anchor)
            return np.vstack([np.ones(len(block)) @ block, block.T @ block])

        found = matrix.add_up(sums, matrix.width**2 / 16, rows) / len(rows)
        return anchor + found[0], found[1:] - np.outer(found[0], found[0])

    means, covariances = map(np.array, zip(*map(of_class, classes), strict=True))
    counts = np.array([len(rows) for rows in classes], np.float64)
    squares = covariances.diagonal(axis1=1, axis2=2).clip(0) * counts[:, None]
    return Moments(counts, means, squares), covariances
