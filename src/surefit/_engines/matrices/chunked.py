"""A matrix whose rows are in chunks. Functions that sum over a `Matrix` sum over its chunks."""

from typing import Any

import numpy as np

from surefit._chunks.frames import joined
from surefit._chunks.lazy import Chunk, HasRows, add_up, each, local_rows, on_sample, stream_of
from surefit._engines.matrices.matrix import Matrix, Span
from surefit._types import Floats, Integers


class ChunkedMatrix(Matrix, HasRows):
    """Its `numbers` and `sparse` have no rows: they only tell which kind it is."""

    def __init__(self, parts: Any) -> None:
        held: Matrix = on_sample(parts)
        super().__init__(
            held.numbers.take(np.arange(0)), None if held.sparse is None else held.sparse[:0]
        )
        self._parts, self.n_rows = parts, parts.stream.n_rows

    @property
    def stream(self) -> Any:
        return self._parts.stream

    def on_chunk(self, chunk: Chunk) -> Any:
        return chunk.value_of(self._parts)

    def take(self, rows: Integers) -> Any:
        """Each chunk's own rows stay there. Row numbers among all come to memory, by a pass."""
        if stream_of(rows) is not None:
            return ChunkedMatrix(each(Matrix.take, self, rows))
        distinct, order = np.unique(rows, return_inverse=True)
        return Matrix.of(joined(add_up(_values, self, local_rows(self.stream, distinct)))[order])

    def block(
        self, rows: Span = slice(None), centre: Floats | None = None, codes: Integers | None = None
    ) -> Floats:
        if isinstance(rows, slice) or codes is not None:
            return np.asarray(self._parts)  # which is refused
        return np.asarray(self.take(rows).block(centre=centre))


def _values(matrix: Matrix, rows: Integers) -> list[Any]:
    return [matrix.block(rows) if matrix.sparse is None else matrix.sparse[rows]]


def as_matrix(parts: Any) -> Matrix:
    """The result of `each`, for a function that gives a matrix."""
    return parts if stream_of(parts) is None else ChunkedMatrix(parts)
