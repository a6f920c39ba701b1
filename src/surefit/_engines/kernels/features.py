"""Feature matrices that are read a block of rows at a time, and so need never be whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from surefit._engines.distances.points import Points
from surefit._engines.kernels.matrices import Columns
from surefit._runtime.threads import for_each, ordered_sum
from surefit._types import Floats, Integers

_BLOCK_ENTRIES = 2**19


class Features:
    """The points' own columns. Callers hold BLAS to one thread."""

    has_gram = True  # whether their Gram matrix is worth forming

    def __init__(self, points: Points) -> None:
        self.points = points
        self.n_rows, self.width = points.shape

    def take(self, rows: Any) -> "Features":
        return Features(self.points[rows])

    def block(self, rows: Any) -> Floats:
        block: Floats = self.points[rows]
        return block

    def blocks(self, count: int) -> list[slice]:
        step = max(_BLOCK_ENTRIES // (self.width + 1), 1024)
        return [slice(start, start + step) for start in range(0, max(count, 1), step)]

    def _sum(self, task: Callable[[Any, slice], Floats], rows: Integers) -> Floats:
        """`task` gets some of the rows, and where they are among `rows`."""
        is_all = len(rows) == self.n_rows
        total: Floats = ordered_sum(
            lambda part: task(part if is_all else rows[part], part), self.blocks(len(rows))
        )
        return total

    def matvec(self, coef: Floats) -> Floats:
        if len(blocks := self.blocks(self.n_rows)) == 1:
            return np.asarray(self.points @ coef)
        out = np.empty(self.n_rows)
        for_each(lambda rows: np.dot(self.points[rows], coef, out=out[rows]), blocks)
        return out

    def rmatvec(self, rows: Integers, values: Floats) -> Floats:
        """`values @ X[rows]`. The rows ascend."""
        return self._sum(lambda some, part: values[part] @ self.points[some], rows)

    def gram(self, rows: Integers, weights: Floats, targets: Floats | None = None) -> Floats:
        """The weighted Gram matrix of the features, a column of ones, and any `targets`."""
        width, n_targets = self.width, 0 if targets is None else targets.shape[1]

        def gram(some: Any, part: slice) -> Floats:
            roots = np.sqrt(weights[part])[:, None]
            scaled = np.empty((len(roots), width + 1 + n_targets))
            scaled[:, :width], scaled[:, width] = self.block(some), 1.0
            if targets is not None:
                scaled[:, width + 1 :] = targets[part]
            scaled *= roots
            return scaled.T @ scaled

        return self._sum(gram, rows)


class Expansion(Features):
    """`columns.matrix(points) @ mixing`, computed on each pass. No `mixing` is the identity."""

    def __init__(self, points: Points, columns: Columns, count: int, mixing: Floats | None) -> None:
        self.points, self._columns, self._count, self._mixing = points, columns, count, mixing
        self.n_rows, self.width = points.shape[0], count if mixing is None else mixing.shape[1]

    def take(self, rows: Any) -> "Expansion":
        return Expansion(self.points[rows], self._columns, self._count, self._mixing)

    def block(self, rows: Any) -> Floats:
        values = self._columns.matrix(self.points[rows])
        return values if self._mixing is None else values @ self._mixing

    def whole(self) -> Floats:
        if self._mixing is None:
            return self._columns.matrix(self.points)
        out = np.empty((self.n_rows, self.width))
        for_each(lambda rows: np.copyto(out[rows], self.block(rows)), self.blocks(self.n_rows))
        return out

    def unmixed(self, coef: Floats) -> Floats:
        """Coefficients of the features, as coefficients of the kernel's columns."""
        return coef if self._mixing is None else coef @ self._mixing.T

    def matvec(self, coef: Floats) -> Floats:
        return self._columns.product(self.points, self.unmixed(coef)[None])[:, 0]

    def rmatvec(self, rows: Integers, values: Floats) -> Floats:
        total = self._sum(lambda some, s: values[s] @ self._columns.matrix(self.points[some]), rows)
        return total if self._mixing is None else total @ self._mixing
