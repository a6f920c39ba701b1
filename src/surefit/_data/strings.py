"""Numbering the distinct values of Arrow's strings, several times as fast as Arrow does.

Labels are mostly short and few. So a label's key is its length with its first and last eight
bytes, and the table of keys stays in the first-level cache.
"""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa

from surefit._runtime.compiling import inline, kernel
from surefit._runtime.intrinsics import read
from surefit._types import Integers

_SLOT_BITS = 14
_LAST_SLOT = 2**_SLOT_BITS - 1
_MOST_LEVELS = 2 ** (_SLOT_BITS - 2)
_HEAD, _TAIL, _LENGTH, _ADDRESS = range(4)  # the fields of a level
_VALIDITY, _ENTRIES, _DATA = range(3)  # Arrow's buffers; views may have several of data
_VIEW = 16  # bytes
_MOST_IN_A_VIEW = 12
_ENTRY_SIZES = {pa.string().id: 4, pa.large_string().id: 8, pa.string_view().id: _VIEW}
_MIX = 0x4F1BBCDCBFA53E0B  # odd, and near 2**63 over the golden ratio


def is_text(kind: Any) -> bool:
    return kind.id in _ENTRY_SIZES


def number_strings(array: Any) -> tuple[Integers, list[str]] | None:
    """Codes, with -1 for null, and the levels as they first occur. None if there are many."""
    slots, levels = np.full(2**_SLOT_BITS, -1, np.int16), np.empty((_MOST_LEVELS, 4), np.int64)
    codes, done, count = np.empty(len(array), np.int16), 0, 0
    for chunk in getattr(array, "chunks", [array]):
        buffers = [(0, 0) if b is None else (b.address, b.size) for b in chunk.buffers()]
        own = codes[done : (done := done + len(chunk))]
        count = _number(
            np.array(buffers), _ENTRY_SIZES[array.type.id], chunk.offset, slots, levels, count, own
        )
        if count < 0:
            return None
    places = levels[:count, [_ADDRESS, _LENGTH]].tolist()
    return codes, [ctypes.string_at(*place).decode() for place in places]


@inline
def _locate(buffers: Integers, entry_size: int, row: int) -> tuple[int, int, int]:
    """The address and length of a string, and where its buffer ends."""
    entry, buffer = buffers[_ENTRIES, 0] + row * entry_size, _DATA
    if entry_size == 8:
        start = read(entry, 0, np.int64)
        length = read(entry, 8, np.int64) - start
    elif entry_size == 4:
        start = read(entry, 0, np.int32)
        length = read(entry, 4, np.int32) - start
    else:
        length = read(entry, 0, np.int32)
        if length <= _MOST_IN_A_VIEW:
            return entry + 4, length, entry + _VIEW
        buffer, start = _DATA + read(entry, 8, np.int32), read(entry, 12, np.int32)
    return buffers[buffer, 0] + start, length, buffers[buffer, 0] + buffers[buffer, 1]


@inline
def _head(address: int, length: int, end: int) -> int:
    """The first eight bytes, or all of fewer."""
    if address + 8 <= end:
        spare = 4 * (8 - length if length < 8 else 0)
        return int(read(address, 0, np.int64) & ~(-1 << 32 - spare << 32 - spare))
    word = 0
    for k in range(length):
        word |= read(address, k, np.uint8) << 8 * k
    return word


@inline
def _matches(level: Integers, head: int, tail: int, length: int, address: int) -> bool:
    differences = level[_HEAD] ^ head | level[_TAIL] ^ tail | level[_LENGTH] ^ length
    if differences == 0:
        for offset in range(8, length - 8, 8):
            differences |= read(address, offset, np.int64) ^ read(level[_ADDRESS], offset, np.int64)
    return bool(differences == 0)


@inline
def _first_slot(head: int, tail: int, length: int, address: int) -> int:
    key = head + (tail ^ tail >> 29) * 31
    for offset in range(8, length - 8, 8):
        key = (key ^ key >> 29) * 31 + read(address, offset, np.int64)
    return int((key ^ key >> 32) * _MIX >> 64 - _SLOT_BITS & _LAST_SLOT)


@kernel
def _number(
    buffers: Integers, entry_size: int, first: int, slots: Integers, levels: Integers, count: int,
    codes: Integers,
) -> int:  # fmt: skip
    """Adds to the `count` levels that are known. Gives their new count, or -1 if they overflow."""
    validity = buffers[_VALIDITY, 0]
    for row in range(len(codes)):
        at = first + row
        if validity and not read(validity, at >> 3, np.uint8) >> (at & 7) & 1:
            codes[row] = -1
            continue
        address, length, end = _locate(buffers, entry_size, at)
        head = _head(address, length, end)
        tail = read(address, length - 8, np.int64) if length > 8 else 0
        slot = _first_slot(head, tail, length, address)
        code = slots[slot]
        while code >= 0 and not _matches(levels[code], head, tail, length, address):
            slot = slot + 1 & _LAST_SLOT
            code = slots[slot]
        if code < 0:
            if count == len(levels):
                return -1
            code, count, level = count, count + 1, levels[count]
            level[_HEAD], level[_TAIL], level[_LENGTH], level[_ADDRESS] = (
                head,
                tail,
                length,
                address,
            )
            slots[slot] = code
        codes[row] = code
    return count
