"""Sending a node's rows to its children."""

import numpy as np

from surefit._engines.boosting.bins import EXPLICIT, SCATTERED, Bins
from surefit._engines.boosting.grower import SIZE, SIZE_UNIT, START, STOP, Grower, span_of
from surefit._engines.trees.codes import NULL_CODE, in_range, level_goes_left
from surefit._runtime.compiling import helper, inline, kernel
from surefit._types import Floats, Integers, Record


@inline
def codes_going_right(feature: Record, split: Record) -> tuple[int, int]:
    """The first and the last, for a split on a number. The range may wrap round."""
    low = feature["first_code"] + split["cut"] + 1
    if feature["zero_bin"] == EXPLICIT:
        return int(low), int(NULL_CODE - split["null_left"])
    if feature["zero_bin"] > split["cut"]:
        return int(low), int(feature["first_code"] - 1)
    return int(low), int(feature["first_code"] + feature["n_bins"] - 1)


@helper
def set_routes(grower: Grower, node: int) -> None:
    split, routes = grower.splits[node], grower.routes
    feature = grower.bins.features[split["feature"]]
    if feature["by_level"]:
        for code in range(feature["n_bins"]):
            routes[code] = not level_goes_left(split["bits"], code)
    else:
        low, high = codes_going_right(feature, split)
        for code in range(len(routes)):
            routes[code] = in_range(code, low, high - low)


@helper
def scatter(bins: Bins, feature: int, first: int, keep: bool, codes: Integers) -> None:
    """Write a scattered feature's codes among zeros, from row `first` on; or erase them."""
    rows, entry, stop = (
        bins.entry_rows,
        bins.features[feature]["first_entry"],
        bins.features[feature]["last_entry"],
    )
    end = stop
    while entry < end:
        middle = (entry + end) // 2
        entry, end = (middle + 1, end) if rows[middle] < first else (entry, middle)
    while entry < stop and rows[entry] < first + len(codes):
        codes[rows[entry] - first] = bins.entry_codes[entry] * keep
        entry += 1


@inline
def size_of(weight: Floats, rows: Integers) -> int:
    if not len(weight):
        return len(rows) * SIZE_UNIT
    size = 0
    for row in rows:
        size += int(np.ceil(weight[row] * SIZE_UNIT))
    return size


@kernel
def partition_shard(grower: Grower, shard: int) -> None:
    """The first node is the parent, and the second its left child.

    The right child's rows are written backwards from the span's end, so nothing is copied twice.
    """
    parent, left = grower.state[0]["first"], grower.state[0]["second"]
    column = grower.bins.features[grower.splits[parent]["feature"]]["column"]
    codes = grower.spare_column if column == SCATTERED else grower.bins.columns[column]
    rows, spans, routes = (
        grower.rows[span_of(grower, shard, parent)],
        grower.spans[shard],
        grower.routes,
    )
    start, stop = spans[parent, START], spans[parent, STOP]
    out = grower.rows[grower.nodes[left]["depth"] & 1, start:stop]
    high = np.uint64(len(rows) - 1)
    for k in range(len(rows)):
        row = rows[k]
        out[np.uint64(k + 1 - len(rows)) + high] = out[high] = row
        high -= np.uint64(routes[codes[row]])
    middle = start + np.int64(high) + 1
    right_size = size_of(grower.weight, out[middle - start :])
    spans[left, START], spans[left, STOP] = start, middle
    spans[left + 1, START], spans[left + 1, STOP] = middle, stop
    spans[left, SIZE], spans[left + 1, SIZE] = spans[parent, SIZE] - right_size, right_size
