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
    write_words,
)
from surefit._runtime.intrinsics import MANY_REGISTERS, start_of
from surefit._types import Array

VECTORS = 4 if MANY_REGISTERS else 2
GROUP = VECTORS * WORDS


@inline
def _read_column(address: int, vectors: int) -> Any:
    """With two vectors to a group, the last two are copies that are never used."""
    far = address + 8 * WORDS * (vectors == 4)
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
def dots_of_four(are_pairs: bool, vectors: int, group: Array, rows: Any) -> Any:
    """For each of four rows' addresses, four vectors of sums, of which `vectors` are distinct."""
    address, step = start_of(group), 4 * WORDS * vectors
    a = b = c = d = _read_column(address + step * (len(group) - 1), vectors)
    for k in range(len(group) - 1):
        column = _read_column(address + k * step, vectors)
        a = _add(are_pairs, a, column, rows[0] + 4 * k)
        b = _add(are_pairs, b, column, rows[1] + 4 * k)
        c = _add(are_pairs, c, column, rows[2] + 4 * k)
        d = _add(are_pairs, d, column, rows[3] + 4 * k)
    return a, b, c, d


@inline
def group_dots(are_pairs: bool, group: Array, rows: Array) -> Any:
    """`dots_of_four` for the first four `rows`, and a group of `GROUP` points."""
    row, stride = start_of(rows), 4 * (len(group) - 1)
    four = row, row + stride, row + 2 * stride, row + 3 * stride
    return dots_of_four(are_pairs, VECTORS, group, four)


@inline
def _write_row(sums: Any, vectors: int, address: int) -> None:
    write_words(address, sums[0])
    write_words(address + 4 * WORDS, sums[1])
    if vectors == 4:
        write_words(address + 8 * WORDS, sums[2])
        write_words(address + 12 * WORDS, sums[3])


@inline
def write_vectors(dots: Any, vectors: int, out: Array, start: int) -> None:
    """Put sums in the first four rows of `out`, from column `start` on."""
    address, stride = start_of(out) + 4 * start, 4 * out.shape[1]
    _write_row(dots[0], vectors, address)
    _write_row(dots[1], vectors, address + stride)
    _write_row(dots[2], vectors, address + 2 * stride)
    _write_row(dots[3], vectors, address + 3 * stride)
