"""Dot products of four rows with a *group* of points, in 32-bit words: int16 pairs or float32s.

A group lies as (column, point), and its last column holds the values that the sums start from.
"""

from typing import Any

from surefit._runtime.compiling import inline
from surefit._runtime.distance_lanes import (
    WORDS,
    add_pairs,
    add_singles,
    read_words,
    repeat_word,
)
from surefit._runtime.intrinsics import MANY_REGISTERS, start_of
from surefit._types import Array

VECTORS = 4 if MANY_REGISTERS else 2
GROUP = VECTORS * WORDS


@inline
def _read_column(address: int) -> Any:
    """With two vectors to a group, the last two are copies that are never used."""
    far = address + 8 * WORDS * (VECTORS == 4)
    return (
        read_words(address), read_words(address + 4 * WORDS),
        read_words(far), read_words(far + 4 * WORDS),
    )  # fmt: skip


@inline
def _add(are_pairs: bool, sums: Any, column: Any, address: int) -> Any:
    word = repeat_word(address)
    if are_pairs:
        return (
            add_pairs(sums[0], column[0], word), add_pairs(sums[1], column[1], word),
            add_pairs(sums[2], column[2], word), add_pairs(sums[3], column[3], word),
        )  # fmt: skip
    return (
        add_singles(sums[0], column[0], word), add_singles(sums[1], column[1], word),
        add_singles(sums[2], column[2], word), add_singles(sums[3], column[3], word),
    )  # fmt: skip


@inline
def group_dots(are_pairs: bool, group: Array, rows: Array) -> Any:
    """For each of the first four `rows`, four vectors of sums, of which `VECTORS` are distinct."""
    address, row, stride = start_of(group), start_of(rows), 4 * (len(group) - 1)
    a = b = c = d = _read_column(address + GROUP * stride)
    for _ in range(len(group) - 1):
        column = _read_column(address)
        a, b = _add(are_pairs, a, column, row), _add(are_pairs, b, column, row + stride)
        c = _add(are_pairs, c, column, row + 2 * stride)
        d = _add(are_pairs, d, column, row + 3 * stride)
        address, row = address + 4 * GROUP, row + 4
    return a, b, c, d
