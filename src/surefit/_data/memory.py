"""Reading numeric columns where they lie.

Kernels get a *layout*, a table of addresses and strides, rather than the arrays themselves. So one
compiled loop serves every dtype and order, and a data frame is never copied into a matrix.
"""

import math
from typing import Any

import numpy as np

from surefit._runtime.compiling import allocating_kernel, first_address, helper, inline
from surefit._runtime.intrinsics import LANES, Lanes, prefetch, read, read_lanes, start_of
from surefit._types import Array, Floats, Integers

ADDRESS, STRIDE, KIND = range(3)  # the fields of a layout's row
_FLOAT64, _FLOAT32, _INT64, _INT32, _INT16, _INT8 = range(6)
KINDS: dict[np.dtype, int] = {
    np.dtype(name): kind
    for kind, name in enumerate(["float64", "float32", "int64", "int32", "int16", "int8"])
} | {np.dtype(bool): _INT8}

SPAN = 256  # rows are visited in runs of this many
CACHE_LINE = 64
_PREFETCH_DISTANCE = 16_384
_ZEROS = np.zeros(SPAN)


@inline
def padded(count: int) -> int:
    """The next multiple of the vector width."""
    return (count + LANES - 1) // LANES * LANES


def aligned(shape: tuple[int, ...], dtype: Any = np.float64, make: Any = np.empty) -> Array:
    """An array that starts on a cache line, so that no vector access straddles two.

    `make` is `np.empty` or `np.zeros`. NumPy's memory, unlike Numba's, gets huge pages.
    """
    memory = make(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -first_address(memory) % CACHE_LINE)


@allocating_kernel
def aligned_zeros(size: int) -> Floats:
    """As `aligned`, for kernels."""
    memory = np.zeros(size + LANES)
    skip = -start_of(memory) % CACHE_LINE // 8
    return memory[skip : skip + size]


@inline
def _convert(address: int, stride: int, count: int, dtype: type, out: Floats) -> None:
    for row in range(count):
        out[row] = read(address, row * stride, dtype)


@helper
def read_values(address: int, stride: int, kind: int, count: int, out: Floats) -> None:
    if 0 < stride <= 8:  # too many columns are read in turn for the processor to see each stream
        for offset in range(0, count * stride, CACHE_LINE):
            prefetch(address + count * stride + offset)
    if kind == _FLOAT64 and stride == 8:
        _convert(address, 8, count, np.float64, out)
    elif kind == _INT8 and stride == 1:
        _convert(address, 1, count, np.int8, out)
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
def read_column(layout: Integers, column: int, first: int, count: int, out: Floats) -> None:
    """Copy `count` values of a column, from row `first` on, as float64."""
    stride = layout[column, STRIDE]
    read_values(layout[column, ADDRESS] + first * stride, stride, layout[column, KIND], count, out)


@helper
def values_at(layout: Integers, column: int, first: int, count: int, spare: Floats) -> int:
    """The address of a span's values as whole vectors of float64; zeros past the last column."""
    if column >= len(layout):
        return int(start_of(_ZEROS))
    if layout[column, KIND] == _FLOAT64 and layout[column, STRIDE] == 8 and count % LANES == 0:
        return int(layout[column, ADDRESS] + first * 8)
    read_column(layout, column, first, count, spare)
    return int(start_of(spare))


@inline
def address_ahead(layout: Integers, column: int, width: int, first: int, count: int) -> int:
    """Where a column's values start. Columns from `width` on wrap round to later rows."""
    column, first = column % width, first + column // width * count
    if column >= len(layout):
        return int(start_of(_ZEROS))
    return int(layout[column, ADDRESS] + first * layout[column, STRIDE])


@inline
def eight_at(address: int, row: int) -> Lanes:
    """Rows `row` on of the values that `values_at` found."""
    return read_lanes(address, row * 8, np.float64, LANES)


@helper
def is_row_major(layout: Integers) -> bool:
    """Whether the columns are floats of one type that lie side by side in each row."""
    if len(layout) < 2 or layout[0, KIND] > _FLOAT32:
        return False
    size = 8 if layout[0, KIND] == _FLOAT64 else 4
    for column in range(len(layout)):
        if (
            layout[column, KIND] != layout[0, KIND]
            or layout[column, STRIDE] != layout[0, STRIDE]
            or layout[column, ADDRESS] != layout[0, ADDRESS] + column * size
        ):
            return False
    return True


@inline
def row_major_view(layout: Integers, first: int) -> tuple[int, int, bool]:
    """The address of row `first`, the bytes from row to row, and whether values are float64."""
    stride = layout[0, STRIDE]
    return layout[0, ADDRESS] + first * stride, stride, layout[0, KIND] == _FLOAT64


@inline
def read_across(address: int, is_double: bool, column: int, count: int) -> Lanes:
    """Up to eight values of the row at `address`, from `column` on; the other lanes are zero."""
    if is_double:
        prefetch(address + column * 8 + _PREFETCH_DISTANCE)
        return read_lanes(address, column * 8, np.float64, count)
    prefetch(address + column * 4 + _PREFETCH_DISTANCE)
    return read_lanes(address, column * 4, np.float32, count)


@helper
def prefetch_share(layout: Integers, first: int, count: int, share: int, shares: int) -> None:
    """Start fetching one share of some rows, so that they arrive while the core computes."""
    for column in range(len(layout) * share // shares, len(layout) * (share + 1) // shares):
        stride = layout[column, STRIDE]
        address, length = layout[column, ADDRESS] + first * stride, count * stride
        if stride > 8:  # rows lie end to end, and each column stands for a stretch of them
            length = min(length // len(layout), count * 8)
            address = layout[0, ADDRESS] + first * layout[0, STRIDE] + column * length
        for offset in range(0, length, CACHE_LINE):
            prefetch(address + offset)
