"""From a node's rows to its candidates."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types

from surefit._engines.boosting.bins import BLOCK_WIDTH, COLUMN_SLOTS, EXPLICIT, Bins
from surefit._engines.boosting.grower import Grower, span_of
from surefit._engines.trees.codes import NULL_CODE
from surefit._runtime.compiling import helper, kernel
from surefit._runtime.intrinsics import as_intrinsic, prefetch, start_of
from surefit._types import Array, Integers

_ROWS_AHEAD = 56


@as_intrinsic
def _add_row(_: Any, codes: Any, width: Any, value: Any, slots: Any) -> Any:
    """Add `value` to the slot of each of `width` codes at an address.

    It jumps into a straight run of additions, as LLVM will not unroll a loop of unknown length.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = args[2].type
        row = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        first = context.make_array(slots)(context, builder, args[3]).data
        steps = [builder.append_basic_block() for _ in range(BLOCK_WIDTH + 1)]
        switch = builder.switch(args[1], steps[0])
        for column in range(BLOCK_WIDTH):
            switch.add_case(column + 1, steps[column + 1])
            builder.position_at_end(steps[column + 1])
            code = builder.zext(builder.load(builder.gep(row, [word(column)])), word)
            slot = builder.gep(builder.gep(first, [code]), [word(column * COLUMN_SLOTS)])
            builder.store(builder.add(builder.load(slot), args[2]), slot)
            builder.branch(steps[column])
        builder.position_at_end(steps[0])

    return types.void(types.int64, types.int64, types.int64, slots), build


@helper
def _add_dense(bins: Bins, block: int, rows: Integers, packed: Integers, slots: Integers) -> None:
    width = min(bins.width, len(bins.columns) - block * bins.width)
    codes, stride, last = start_of(bins.blocks[block]), bins.blocks.shape[2], len(rows) - 1
    for row in rows[:_ROWS_AHEAD]:
        prefetch(codes + row * stride)
    for k in range(len(rows)):
        row, ahead = rows[k], rows[np.uint64(min(k + _ROWS_AHEAD, last))]
        prefetch(codes + ahead * stride)
        prefetch(start_of(packed) + ahead * 8)
        _add_row(codes + row * stride, width, packed[row], slots)
    # No feature reads a bundle's first slot, so none would clear it for the next block.
    for column in range(min(width, bins.n_bundles - block * bins.width)):
        slots[column * COLUMN_SLOTS] = 0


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
