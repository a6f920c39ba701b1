"""From a node's rows to its candidates."""

import numpy as np

from surefit._engines.boosting.bins import COLUMN_SLOTS, EXPLICIT, Bins
from surefit._engines.boosting.grower import Grower, span_of
from surefit._engines.trees.codes import NULL_CODE
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import prefetch, read, start_of
from surefit._types import Array, Integers

_ROWS_AHEAD = 24


@inline
def _add_columns(codes: int, first: int, count: int, value: int, slots: Integers) -> None:
    for column in range(count):
        code = read(codes, first + column, np.uint8)
        slots[np.uint64((first + column) * COLUMN_SLOTS) + np.uint64(code)] += value


@inline
def _add_row(codes: int, width: int, value: int, slots: Integers) -> None:
    """Runs of a constant length unroll, and their branches are always foreseen."""
    if width == 16:
        _add_columns(codes, 0, 16, value, slots)
    if width & 8:
        _add_columns(codes, 0, 8, value, slots)
    if width & 4:
        _add_columns(codes + (width & 8), 0, 4, value, slots[(width & 8) * COLUMN_SLOTS :])
    if width & 2:
        _add_columns(codes + (width & 12), 0, 2, value, slots[(width & 12) * COLUMN_SLOTS :])
    if width & 1:
        _add_columns(codes + (width & 14), 0, 1, value, slots[(width & 14) * COLUMN_SLOTS :])


@helper
def _add_dense(bins: Bins, block: int, rows: Integers, packed: Integers, slots: Integers) -> None:
    width = min(bins.width, len(bins.columns) - block * bins.width)
    codes, stride, last = start_of(bins.blocks[block]), bins.blocks.shape[2], len(rows) - 1
    for k in range(len(rows)):
        row, ahead = rows[k], rows[np.uint64(min(k + _ROWS_AHEAD, last))]
        prefetch(codes + ahead * stride)
        prefetch(start_of(packed) + ahead * 8)
        _add_row(codes + row * stride, width, packed[row], slots)


@helper
def _add_scattered(
    bins: Bins, block: int, rows: Integers, packed: Integers, slots: Integers
) -> None:
    starts, row_slots, last = bins.row_starts[block], bins.row_slots, len(rows) - 1
    for k in range(len(rows)):
        far, near = rows[min(k + _ROWS_AHEAD, last)], rows[min(k + _ROWS_AHEAD // 2, last)]
        prefetch(start_of(starts) + far * 8)
        prefetch(start_of(packed) + far * 8)
        prefetch(start_of(row_slots) + starts[near] * 4)
        row = rows[k]
        value = packed[row]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            slots[row_slots[entry]] += value


@helper
def add_rows(grower: Grower, shard: int, block: int, slots: Integers) -> None:
    """Add a shard's rows of the first node to a block's slots."""
    bins, rows = grower.bins, grower.rows[span_of(grower, shard, grower.state[0]["first"])]
    if block < len(bins.blocks):
        _add_dense(bins, block, rows, grower.packed, slots)
    else:
        _add_scattered(bins, block - len(bins.blocks), rows, grower.packed, slots)


@kernel
def gather_shard(grower: Grower, shard: int) -> None:
    starts = grower.bins.block_slots
    for block in range(len(starts) - 1):
        add_rows(grower, shard, block, grower.slots[shard, starts[block] :])


@helper
def merge_shards(grower: Grower, block: int, features: Array) -> None:
    """Move every shard's sums for these features into the first shard's."""
    start = grower.bins.block_slots[block]
    for shard in range(1, len(grower.slots)):
        for feature in features:
            first = start + feature["first_slot"]
            total, part = grower.slots[0, first:], grower.slots[shard, first:]
            for k in range(feature["n_bins"]):
                total[k], part[k] = total[k] + part[k], 0
            if feature["has_null"]:
                total[NULL_CODE], part[NULL_CODE] = total[NULL_CODE] + part[NULL_CODE], 0


@helper
def accumulate(features: Array, slots: Integers, total: int, candidates: Integers) -> None:
    """Turn slots into candidates, and clear them. Levels have no order, so they stay apart."""
    for feature in features:
        n_bins = np.uint64(feature["n_bins"])
        sums = slots[np.uint64(feature["first_slot"]) :]
        out = candidates[np.uint64(feature["first_candidate"]) :]
        if feature["by_level"]:
            for k in range(n_bins):
                out[k], sums[k] = sums[k], 0
            continue
        running = 0
        for k in range(n_bins):
            running += sums[k]
            out[k], sums[k] = running, 0
        if feature["zero_bin"] != EXPLICIT:
            for k in range(np.uint64(feature["zero_bin"]), n_bins):
                out[k] += total - running
        if feature["has_null"]:
            nulls, sums[NULL_CODE], with_nulls = sums[NULL_CODE], 0, out[n_bins:]
            for k in range(n_bins):
                with_nulls[k] = out[k] + nulls
