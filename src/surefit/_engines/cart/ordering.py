"""Putting a node's rows in the order of one feature, in whichever of three ways is quickest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._runtime.compiling import helper, inline
from surefit._runtime.counting import COUNTED, add_pair, count_smaller
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Index, Integers

_PLACE_BITS = 7
_MOST_COUNTED = 2**_PLACE_BITS
_MOST_CELLS = 2**17
_COPIES = 4
_MOST_DIGIT_BITS = 11
_UNKNOWN = -1
_LOWEST = 1  # the first bucket after that of nulls
_LEAST_WEIGHT = 1e-100  # stands for what rounding has taken
WEIGHT, TARGET = range(2)


@dataclass(frozen=True)
class Entries(Pinned):
    """Rows, or sums of rows. A target is a class, or else a weighted difference from the mean."""

    keys: Integers  # int32
    pairs: Floats  # (entry, [WEIGHT, TARGET])


class Span(NamedTuple):
    """Ordered entries that may go left. Those before `first_cut` are too few to go alone."""

    start: int
    first_cut: int
    stop: int


class Buckets(NamedTuple):
    """Runs of `2**shift` ranks. Nulls fall in bucket 0, alone."""

    base: int
    shift: int
    size: int


@dataclass(frozen=True)
class Sorter(Pinned):
    ordered: Entries
    cells: Floats  # zero between uses
    spare: Integers  # int32, in four rows
    digits: Integers
    sizes: Integers  # the rows in each bucket; zero between uses
    # (feature, row): the order of all rows, once it is found, for trees that each have them all.
    root_orders: Integers


def new_entries(size: int) -> Entries:
    return Entries(np.zeros(size + COUNTED, np.int32), np.empty((size + COUNTED, 2)))


def new_sorter(size: int, n_features: int, n_root_rows: int) -> Sorter:
    """`n_root_rows` is 0 if no order is worth keeping."""
    cells = np.zeros(2 * min(3 * size + 16, _MOST_CELLS))
    spare = np.zeros((4, size + COUNTED), np.int32)
    digits = np.empty(2**_MOST_DIGIT_BITS, np.uint32)
    root_orders = np.empty((n_features, n_root_rows), np.int32)
    root_orders[:, :1] = _UNKNOWN
    sizes = np.zeros(size + COUNTED, np.int32)
    return Sorter(new_entries(size), cells, spare, digits, sizes, root_orders)


@inline
def buckets_of(low: int, high: int, most: int) -> Buckets:
    shift = 0
    while (high - low) >> shift >= most:
        shift += 1
    return Buckets(low - (1 << shift), shift, ((high - low) >> shift) + 2)


@inline
def last_rank(buckets: Buckets, bucket: int) -> int:
    return buckets.base + ((bucket + 1) << buckets.shift) - 1


@inline
def to_buckets(keys: Integers, count: int, buckets: Buckets) -> int:
    """Gives the number of entries in the lowest bucket of values."""
    base, shift, n_lowest = np.int32(buckets.base), np.int32(buckets.shift & 31), np.int32(0)
    for entry in range(np.uint64(count)):
        keys[entry] = key = np.int32(max(np.int32(keys[entry] - base), np.int32(0))) >> shift
        n_lowest = np.int32(n_lowest + (np.int32(key) == np.int32(_LOWEST)))
    return int(np.int64(n_lowest))


@inline
def merge_lowest(found: Entries, count: int, weight: float, out: Entries) -> int:
    """Copy the entries above the lowest bucket, and then one for all in it, such as most zeros.

    All the entries have this `weight`, and targets that add up to 0.
    """
    size, target = np.uint64(0), 0.0
    for entry in range(np.uint64(count)):
        out.keys[size] = entry
        size += np.uint64(found.keys[entry] != _LOWEST)
    for place in range(size):
        source = np.uint32(out.keys[place])
        copy_entry(found, source, found.keys[source], out, place)
        weight, target = weight - out.pairs[place, WEIGHT], target - out.pairs[place, TARGET]
    out.keys[size], out.pairs[size, TARGET] = _LOWEST, target
    out.pairs[size, WEIGHT] = max(weight, _LEAST_WEIGHT)
    return int(np.int64(size)) + 1


@inline
def put_in_order(
    found: Entries, count: int, n_buckets: int, n_classes: int, feature: int, by: Sorter
) -> int:
    """Fill `by.ordered` from entries whose keys are buckets, and give how many it has."""
    n_cells = n_buckets * max(n_classes, 1)
    if n_cells <= min(count + (count >> 1) if count <= _MOST_COUNTED else 3 * count, _MOST_CELLS):
        if n_classes:
            return _add_up_classes(found, count, n_buckets, n_classes, by.cells, by.ordered)
        return _add_up(found, count, n_buckets, by.cells, by.ordered)
    if count <= _MOST_COUNTED and n_buckets < 2 ** (31 - _PLACE_BITS):
        _count_places(found, count, by.spare, by.ordered)
    else:
        kept = by.root_orders[feature]
        _sort_many(found, count, n_buckets, kept, by.spare, by.digits, by.ordered)
    return count


@inline
def _add_up(found: Entries, count: int, n_buckets: int, cells: Floats, out: Entries) -> int:
    """With few buckets, neighbouring entries add to different copies, so that none waits."""
    keys, size, shared = found.keys, np.uint64(n_buckets), 0
    if _COPIES * _COPIES * n_buckets <= min(count, _MOST_CELLS):
        shared = count - count % _COPIES
        for group in range(shared // _COPIES):
            for copy in range(np.uint64(_COPIES)):
                own = np.uint64(group * _COPIES) + copy
                add_pair(cells, copy * size + np.uint32(keys[own]), found.pairs, own)
        for copy in range(1, _COPIES):
            other = cells[2 * copy * n_buckets :]
            for cell in range(np.uint64(2 * n_buckets)):
                cells[cell], other[cell] = cells[cell] + other[cell], 0
    for entry in range(np.uint64(shared), np.uint64(count)):
        add_pair(cells, np.uint32(keys[entry]), found.pairs, entry)
    filled = np.uint64(0)
    for bucket in range(n_buckets):
        first, second = np.uint64(2 * bucket), np.uint64(2 * bucket + 1)
        weight, out.pairs[filled, TARGET] = cells[first], cells[second]
        out.keys[filled], out.pairs[filled, WEIGHT] = bucket, weight
        cells[first] = cells[second] = 0
        filled += np.uint64(weight > 0)
    return int(np.int64(filled))


@inline
def _add_up_classes(
    found: Entries, count: int, n_buckets: int, n_classes: int, cells: Floats, out: Entries
) -> int:
    for entry in range(np.uint64(count)):
        cell = n_classes * found.keys[entry] + int(found.pairs[entry, TARGET])
        cells[np.uint64(cell)] += found.pairs[entry, WEIGHT]
    filled = np.uint64(0)
    for bucket in range(n_buckets):
        for label in range(n_classes):
            place = np.uint64(bucket * n_classes + label)
            weight, cells[place] = cells[place], 0
            out.keys[filled] = bucket
            out.pairs[filled, WEIGHT], out.pairs[filled, TARGET] = weight, label
            filled += np.uint64(weight > 0)
    return int(np.int64(filled))


@inline
def _count_places(found: Entries, count: int, spare: Integers, out: Entries) -> None:
    """An entry's place is the number of smaller keys: quadratic work, but in wide vectors."""
    unique, places = spare[0], spare[1]
    for entry in range(np.uint64(count)):
        unique[entry] = found.keys[entry] << _PLACE_BITS | np.int64(entry)
    for first in range(0, count, COUNTED):
        count_smaller(unique, count, first, places)
    for entry in range(np.uint64(count)):
        copy_entry(found, entry, unique[entry] >> _PLACE_BITS, out, np.uint32(places[entry]))


@inline
def copy_entry(found: Entries, entry: Index, key: int, out: Entries, place: Index) -> None:
    weight, target = found.pairs[entry, WEIGHT], found.pairs[entry, TARGET]
    out.keys[place], out.pairs[place, WEIGHT], out.pairs[place, TARGET] = key, weight, target


@helper
def _sort_many(
    found: Entries,
    count: int,
    n_buckets: int,
    kept: Integers,
    spare: Integers,
    digits: Integers,
    out: Entries,
) -> None:
    """By radix, unless these are all the rows and their order has been `kept`."""
    is_root = count == len(kept)
    if is_root and kept[0] != _UNKNOWN:
        for entry in range(np.uint64(count)):
            row = np.uint32(kept[entry])
            copy_entry(found, row, found.keys[row], out, entry)
        return
    bits = widest = 1
    while n_buckets >> bits:
        bits += 1
    while count >> widest and widest < _MOST_DIGIT_BITS:
        widest += 1
    n_passes = -(-bits // widest)
    width = -(-bits // n_passes)
    keys, order, next_keys, next_order = spare[0], spare[1], spare[2], spare[3]
    starts, mask = digits[: 1 << width], (1 << width) - 1
    for entry in range(np.uint64(count)):
        keys[entry], order[entry] = found.keys[entry], entry
    for shift in range(0, bits, width):
        starts[:] = 0
        for entry in range(np.uint64(count)):
            starts[np.uint32(keys[entry] >> shift & mask)] += 1
        total = 0
        for digit in range(len(starts)):
            starts[digit], total = total, total + starts[digit]
        for entry in range(np.uint64(count)):
            key = keys[entry]
            place = starts[np.uint32(key >> shift & mask)]
            starts[np.uint32(key >> shift & mask)] = place + 1
            next_keys[place], next_order[place] = key, order[entry]
        keys, order, next_keys, next_order = next_keys, next_order, keys, order
    for entry in range(np.uint64(count)):
        copy_entry(found, np.uint32(order[entry]), keys[entry], out, entry)
    for entry in range(np.uint64(count * is_root)):
        kept[entry] = order[entry]


@inline
def count_rows(keys: Integers, rows: Integers, count: int, by: Sorter) -> None:
    """Set `by.sizes`, given how many `rows` each entry stands for."""
    for entry in range(np.uint64(count)):
        by.sizes[np.uint32(keys[entry])] += rows[entry]


@inline
def span_leaving(least_rows: int, start: int, count: int, by: Sorter) -> Span:
    """The cuts that leave this many rows on each side. Entries before `start` go right."""
    keys, first, last = by.ordered.keys, start, count - 1
    left, right = 0, by.sizes[keys[0]] if start else 0
    while first < count and left < least_rows:
        left += by.sizes[keys[first]] * (keys[first] != keys[first + 1])
        first += 1
    while last >= start and right < least_rows:
        right += by.sizes[keys[last]] * (keys[last] != keys[last + 1])
        last -= 1
    return Span(start, first - (left >= least_rows), last + 1)


@inline
def forget_rows(count: int, by: Sorter) -> None:
    for entry in range(np.uint64(count)):
        by.sizes[np.uint32(by.ordered.keys[entry])] = 0
