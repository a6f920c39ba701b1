"""Numeric columns, read where they lie.

Kernels get a table of addresses and strides rather than the arrays themselves. So one compiled
loop serves every dtype and layout, and a data frame's columns are never copied into a matrix.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import (
    LANES,
    broadcast,
    fma,
    greater,
    lesser,
    load,
    prefetch,
    read,
    read_lanes,
    store,
    transpose,
)
from surefit._runtime.threads import parallel_map, row_chunks
from surefit._types import Array, Floats, Integers

_FLOAT64, _FLOAT32, _INT64, _INT32, _INT16, _INT8 = range(6)
_KINDS: dict[np.dtype, int] = {
    np.dtype(name): kind
    for kind, name in enumerate(["float64", "float32", "int64", "int32", "int16", "int8"])
} | {np.dtype(bool): _INT8}
_ADDRESS, _STRIDE, _KIND = range(3)
_TILE_CELLS = 65_536
_MOST_TILE_ROWS = 256
_CACHE_LINE = 64


class Scan(NamedTuple):
    """What one pass learns of each column."""

    found: Floats  # (3, column)
    all_finite: bool

    @property
    def low(self) -> Floats:
        return self.found[0]  # type: ignore[no-any-return]

    @property
    def high(self) -> Floats:
        return self.found[1]  # type: ignore[no-any-return]

    @property
    def checksum(self) -> Floats:
        """A sum weighted by position. It is finite only if every value is."""
        return self.found[2]  # type: ignore[no-any-return]


class Numbers:
    """Columns of equal length, given as any mix of vectors and matrices."""

    __slots__ = ("_scan", "blocks", "layout", "n_rows", "width")

    def __init__(self, n_rows: int, blocks: Sequence[Array] = ()) -> None:
        self.n_rows = n_rows
        self.blocks = [b if b.dtype in _KINDS else b.astype(np.float64) for b in blocks]
        layout: list[tuple[int, int, int]] = []
        for block in self.blocks:
            if len(block) != n_rows:
                raise ValueError(f"A column has {len(block)} rows, not {n_rows}.")
            address, kind, strides = block.ctypes.data, _KINDS[block.dtype], block.strides
            width = block.shape[1] if block.ndim == 2 else 1
            layout += [(address + j * strides[-1], strides[0], kind) for j in range(width)]
        self.width = len(layout)
        self.layout = np.array(layout, dtype=np.int64).reshape(-1, 3)
        self._scan: Scan | None = None

    def columns(self) -> list[Array]:
        return [c for block in self.blocks for c in (block.T if block.ndim == 2 else [block])]

    def take(self, rows: Array | slice) -> "Numbers":
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return Numbers(n_rows, [block[rows] for block in self.blocks])

    def sampled_quantiles(self, step: int, count: int) -> Floats:
        """`count` evenly spaced order statistics of each column, over every `step`th row."""
        sample = _sample_rows(self.layout, -(-self.n_rows // step), step)
        sample.sort()
        return sample.T.take(_even_ranks(sample.shape[1], count), axis=0)

    def scan(self) -> Scan:
        if self._scan is None:
            chunks = row_chunks(self.n_rows, 1.5 * self.width + 4, multiple=_MOST_TILE_ROWS)
            if len(chunks) == 1:
                found = _scan(self.layout, 0, self.n_rows)
            else:
                found = self._scan_chunks(chunks)
            self._scan = Scan(found, all(map(math.isfinite, found[2].tolist())))
        return self._scan

    def _scan_chunks(self, chunks: range) -> Floats:
        def scan_chunk(start: int) -> Floats:
            return _scan(self.layout, start, min(start + chunks.step, self.n_rows))

        low, high, checksum = np.stack(parallel_map(scan_chunk, chunks), axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.stack([low.min(axis=0), high.max(axis=0), checksum.sum(axis=0)])


@inline
def padded(count: int) -> int:
    """The next multiple of the vector width."""
    return (count + LANES - 1) // LANES * LANES


@inline
def tile_rows(width: int) -> int:
    """How many rows of this many columns stay in the second-level cache."""
    return max(LANES, min(_MOST_TILE_ROWS, padded(_TILE_CELLS // (width + 1))))


@kernel
def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector access straddles two."""
    memory = np.zeros(size + LANES)
    skip = -np.int64(memory.ctypes.data) % _CACHE_LINE // 8
    return memory[skip : skip + size]


@inline
def _convert(address: int, stride: int, count: int, dtype: type, out: Floats) -> None:
    for row in range(count):
        out[row] = read(address, row * stride, dtype)


@helper
def read_column(layout: Integers, column: int, first: int, count: int, out: Floats) -> None:
    """Copy `count` values of a column, from row `first` on, as float64."""
    stride, kind = layout[column, _STRIDE], layout[column, _KIND]
    address = layout[column, _ADDRESS] + first * stride
    if 0 < stride <= 8:  # too many columns are read in turn for the processor to see each stream
        for offset in range(0, count * stride, _CACHE_LINE):
            prefetch(address + count * stride + offset)
    if kind == _FLOAT64 and stride == 8:
        _convert(address, 8, count, np.float64, out)
    elif kind == _FLOAT64:
        _convert(address, stride, count, np.float64, out)
    elif kind == _FLOAT32:
        _convert(address, stride, count, np.float32, out)
    elif kind == _INT64:
        _convert(address, stride, count, np.int64, out)
    elif kind == _INT32:
        _convert(address, stride, count, np.int32, out)
    elif kind == _INT16:
        _convert(address, stride, count, np.int16, out)
    else:
        _convert(address, stride, count, np.int8, out)


@helper
def prefetch_share(layout: Integers, first: int, count: int, share: int, shares: int) -> None:
    """Start fetching one share of a tile's memory, so that it arrives while the core computes."""
    for column in range(len(layout) * share // shares, len(layout) * (share + 1) // shares):
        stride = layout[column, _STRIDE]
        address, length = layout[column, _ADDRESS] + first * stride, count * stride
        if stride > 8:  # rows lie end to end, and each column stands for a stretch of them
            length = min(length // len(layout), count * 8)
            address = layout[0, _ADDRESS] + first * layout[0, _STRIDE] + column * length
        for offset in range(0, length, _CACHE_LINE):
            prefetch(address + offset)


@helper
def row_major_panels(layout: Integers) -> int:
    """How many leading groups of eight columns are floats that lie side by side in each row."""
    size = 8 if len(layout) and layout[0, _KIND] == _FLOAT64 else 4
    column = 0
    while (
        column < len(layout)
        and layout[column, _KIND] == layout[0, _KIND] <= _FLOAT32
        and layout[column, _STRIDE] == layout[0, _STRIDE]
        and layout[column, _ADDRESS] == layout[0, _ADDRESS] + column * size
    ):
        column += 1
    return column // LANES


@helper
def _load_rows(
    layout: Integers, n_panels: int, first: int, count: int, affine: Floats, tile: Floats
) -> None:
    stride, double = layout[0, _STRIDE], layout[0, _KIND] == _FLOAT64
    size, ahead = 8 if double else 4, stride * (4096 // (abs(stride) + 1) + 1)
    for row in range(count):
        address = layout[0, _ADDRESS] + (first + row) * stride
        for panel in range(n_panels):
            column = panel * LANES
            prefetch(address + ahead + column * size)
            if double:
                x = read_lanes(address, column * 8, np.float64)
            else:
                x = read_lanes(address, column * 4, np.float32)
            x = (x - load(affine, (0, column))) * load(affine, (1, column))
            store(tile, (panel, row, 0), x)


@helper
def _transpose_panel(staged: Floats, panel: int, count: int, affine: Floats, tile: Floats) -> None:
    centre, factor = load(affine, (0, panel * LANES)), load(affine, (1, panel * LANES))
    for row in range(0, count, LANES):
        rows = transpose((
            load(staged, (0, row)), load(staged, (1, row)),
            load(staged, (2, row)), load(staged, (3, row)),
            load(staged, (4, row)), load(staged, (5, row)),
            load(staged, (6, row)), load(staged, (7, row)),
        ))  # fmt: skip
        for k in range(LANES):
            store(tile, (panel, row + k, 0), (rows[k] - centre) * factor)


@helper
def load_tile(
    layout: Integers,
    direct_panels: int,
    first: int,
    count: int,
    affine: Floats,
    staged: Floats,
    tile: Floats,
) -> None:
    """Set `tile[panel, row, lane]` to `(x - affine[0]) * affine[1]`. Past the columns, x is 0."""
    if direct_panels:
        _load_rows(layout, direct_panels, first, count, affine, tile)
    for panel in range(direct_panels, affine.shape[1] // LANES):
        for lane in range(LANES):
            if panel * LANES + lane < len(layout):
                read_column(layout, panel * LANES + lane, first, count, staged[lane])
            else:
                for row in range(count):
                    staged[lane, row] = 0.0
        _transpose_panel(staged, panel, count, affine, tile)


@functools.lru_cache(maxsize=8)
def _even_ranks(size: int, count: int) -> Integers:
    return np.linspace(0, size - 1, count).round().astype(np.intp)


@kernel
def _sample_rows(layout: Integers, count: int, step: int) -> Floats:
    sample = np.zeros(len(layout) * count).reshape(len(layout), count)
    strided = np.zeros(3, np.int64).reshape(1, 3)
    for column in range(len(layout)):
        for field in range(3):
            strided[0, field] = layout[column, field] * (step if field == _STRIDE else 1)
        read_column(strided, 0, 0, count, sample[column])
    return sample


@kernel
def _scan(layout: Integers, start: int, stop: int) -> Floats:
    width = padded(len(layout))
    rows = min(tile_rows(width), padded(stop - start + 1))
    tile = aligned_zeros(width * (rows + 1)).reshape(width // LANES, rows + 1, LANES)
    staged = aligned_zeros(LANES * rows).reshape(LANES, rows)
    identity = aligned_zeros(2 * width).reshape(2, width)
    found = aligned_zeros(3 * width).reshape(3, width)
    for column in range(width):
        identity[1, column], found[0, column], found[1, column] = 1.0, np.inf, -np.inf
    direct_panels = row_major_panels(layout)
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        load_tile(layout, direct_panels, first, count, identity, staged, tile)
        for row in range(count):
            staged[0, row] = ((first + row) * 2654435761 % 2**32 + 2**32) * 2.0**-64
        for column in range(0, width, LANES):
            low, high = load(found, (0, column)), load(found, (1, column))
            checksum = load(found, (2, column))
            for row in range(count):
                x = load(tile, (column // LANES, row, 0))
                low, high = lesser(x, low), greater(x, high)
                checksum = fma(x, broadcast(staged[0, row]), checksum)
            store(found, (0, column), low)
            store(found, (1, column), high)
            store(found, (2, column), checksum)
    return found[:, : len(layout)]
