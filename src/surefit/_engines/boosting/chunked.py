"""Features that stay in chunks until they are coded. Only their codes come to memory."""

from typing import Any

import numpy as np

from surefit._chunks.lazy import add_up, each, later, local_rows, on_sample
from surefit._data.numbers import Numbers
from surefit._data.scan import Scan
from surefit._engines.boosting.bins import encode
from surefit._engines.boosting.edges import Edges
from surefit._types import Array, Integers


class ChunkedNumbers(Numbers):
    def __init__(self, parts: Any) -> None:
        """The stream's sample must hold each column's extremes, and a null if it has any."""
        self._parts, self._held = parts, on_sample(parts)
        self.n_rows, self.width = parts.stream.n_rows, self._held.width

    def scan(self) -> Scan:
        """Its checksums only show nulls."""
        found: Scan = self._held.scan()
        return found

    def take(self, rows: Array) -> Numbers:
        """`rows` ascend."""
        own = each(Numbers.take, self._parts, local_rows(self._parts.stream, rows))
        blocks = zip(*add_up(lambda part: [part.blocks], own), strict=True)
        return Numbers(len(rows), [np.concatenate(block) for block in blocks])

    def encode(
        self, features: Array, edges: Edges, columns: Integers, kept: list[int]
    ) -> list[Array]:
        """Write the codes to the first rows of `columns`, and give the `kept` columns whole."""

        def codes(part: Numbers) -> list[Integers]:
            own = np.empty((len(features), part.n_rows), np.uint8)
            encode(part, features, edges, 0, own)
            return [own]

        whole = later(lambda part: [[part.columns()[k].copy() for k in kept]], self._parts)
        found, stop = add_up(codes, self._parts), self.n_rows
        while found:  # so that each chunk's codes are freed as they are copied
            own = found.pop()
            columns[:, stop - own.shape[1] : stop], stop = own, stop - own.shape[1]
        return [np.concatenate(column) for column in zip(*whole(), strict=True)]
