"""Numeric columns, held as views of the user's own arrays."""

from collections.abc import Sequence

import numpy as np

from surefit._data.memory import ADDRESS, KIND, KINDS, STRIDE
from surefit._data.scan import Scan, scan_columns
from surefit._runtime.compiling import first_address
from surefit._types import Array

_NO_LAYOUT = np.empty((0, 3), np.int64)
_MOST_LISTED_WIDTH = 64  # up to which Python's lists are quicker than NumPy's arrays


def _as_layout(fields: list[int]) -> Array:
    return np.array(fields, np.int64).reshape(-1, 3) if fields else _NO_LAYOUT


class Numbers:
    """Columns of equal length, given as any mix of vectors and matrices."""

    __slots__ = ("_scan", "blocks", "layout", "n_rows", "width")

    def __init__(self, n_rows: int, blocks: Sequence[Array] = ()) -> None:
        self.n_rows = n_rows
        self.blocks = [b if b.dtype in KINDS else b.astype(np.float64) for b in blocks]
        layout: list[int] = []
        parts: list[Array] = []
        for block in self.blocks:
            if len(block) != n_rows:
                raise ValueError(f"A column has {len(block)} rows, not {n_rows}.")
            address, kind, strides = first_address(block), KINDS[block.dtype], block.strides
            if len(strides) == 1:
                layout += (address, strides[0], kind)
                continue
            start, width, step = len(layout), block.shape[1], strides[1]
            if width > _MOST_LISTED_WIDTH:
                part = np.empty((width, 3), np.int64)
                part[:, ADDRESS] = address + step * np.arange(width)
                part[:, STRIDE], part[:, KIND] = strides[0], kind
                parts, layout = [*parts, _as_layout(layout), part], []
                continue
            layout += (address, strides[0], kind) * width
            if step:
                layout[start::3] = range(address, address + width * step, step)
        self.layout = np.concatenate([*parts, _as_layout(layout)]) if parts else _as_layout(layout)
        self.width = len(self.layout)
        self._scan: Scan | None = None

    def columns(self) -> list[Array]:
        return [c for block in self.blocks for c in (block.T if block.ndim == 2 else [block])]

    def take(self, rows: Array) -> "Numbers":
        return Numbers(len(rows), [block[rows] for block in self.blocks])

    def scan(self) -> Scan:
        if self._scan is None:
            self._scan = scan_columns(self.layout, self.n_rows)
        return self._scan
