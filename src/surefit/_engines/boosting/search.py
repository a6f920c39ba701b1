"""The search for a node's best split: eight candidates at a time, in float32."""

from typing import Any

import numpy as np

from surefit._engines.boosting.grower import (
    NOISE_PERIOD,
    NONE,
    Grower,
    curvature_of,
    mixed,
    score_of,
)
from surefit._engines.boosting.histograms import accumulate, add_rows, merge_shards
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.crew import crew_size, share_of
from surefit._runtime.intrinsics import (
    LANES,
    broadcast_single,
    greater,
    lesser,
    load,
    load_halves,
    store,
    to_bits,
    where_less,
)
from surefit._types import Array, Integers

KEYS, ORDER, SUMS = range(3)  # of `level_work`


# These three work on floats and on lanes alike.
@inline
def shrunk(score: Any, l1: Any, minus_l1: Any) -> Any:
    return score - greater(lesser(score, l1), minus_l1)


@inline
def leaf_value(score: Any, curvature: Any, l2: Any, low: Any, high: Any) -> Any:
    """Newton's step from a leaf's sums, -G / (H + lambda), within its bounds."""
    return lesser(greater(score / (curvature + l2), low), high)


@inline
def twice_fall(score: Any, curvature: Any, l2: Any, value: Any) -> Any:
    """Twice the fall in the second-order objective that a leaf's value brings."""
    return value * (score + score - (curvature + l2) * value)


@inline
def value_and_fall(grower: Grower, node: int, total: int) -> tuple[float, float]:
    """In float64, for a leaf with these sums and with the node's bounds."""
    state, low, high = grower.state[0], grower.nodes[node]["low"], grower.nodes[node]["high"]
    score, curvature = shrunk(score_of(total), state["l1"], -state["l1"]), curvature_of(total)
    value = leaf_value(score, curvature, state["l2"], low, high)
    return value, twice_fall(score, curvature, state["l2"], value)


@inline
def _scan(
    grower: Grower,
    node: int,
    segment: int,
    sums: Integers,
    handicap: float,
    is_general: bool,
    best: Array,
) -> None:
    """Keep each lane's highest key in `best`. Not `is_general`, there is no L1 term or bound."""
    bins, rules, state, own = grower.bins, grower.rules, grower.state[0], grower.nodes[node]
    l1, minus_l1 = broadcast_single(state["l1"]), broadcast_single(-state["l1"])
    l2, least = broadcast_single(state["l2"]), broadcast_single(own["least_curvature"])
    low, high = broadcast_single(own["low"]), broadcast_single(own["high"])
    sign = broadcast_single(bins.features[bins.segment_features[segment]]["sign"])
    unsplit = broadcast_single(own["fall"] + handicap)
    zero, one, never = broadcast_single(0), broadcast_single(1), broadcast_single(-np.inf)
    null_gain = broadcast_single(state["null_gain"])
    phase = np.int64(mixed(own["seed"], segment) % np.uint64(NOISE_PERIOD))
    number = broadcast_single(bins.segment_candidates[segment] // LANES)
    top, top_number, total = load(best, (0,)), load(best, (LANES,)), own["total"]
    for k in range(0, len(sums), LANES):
        left, left_curvature, right, right_curvature = load_halves(sums, (k,), total)
        if is_general:
            left, right = shrunk(left, l1, minus_l1), shrunk(right, l1, minus_l1)
            left_value = leaf_value(left, left_curvature, l2, low, high)
            right_value = leaf_value(right, right_curvature, l2, low, high)
            fall = twice_fall(left, left_curvature, l2, left_value)
            fall += twice_fall(right, right_curvature, l2, right_value)
            fall = where_less(sign * (right_value - left_value), zero, never, fall)
        else:
            fall = left * left / (left_curvature + l2) + right * right / (right_curvature + l2)
        key = fall - unsplit + null_gain * load(rules.jitter, (phase + k,))
        key = where_less(lesser(left_curvature, right_curvature), least, never, key)
        top, top_number = greater(key, top), where_less(top, key, number, top_number)
        number += one
    store(best, (0,), top)
    store(best, (LANES,), top_number)


@helper
def order_levels(grower: Grower, sums: Integers, work: Integers) -> int:
    """Sort the levels that a node holds by their steps, with running sums. Gives their count."""
    smoothing = grower.rules.level_smoothing * grower.state[0]["row_curvature"]
    keys, count = work[KEYS], 0
    for level in range(len(sums)):
        bits = to_bits(score_of(sums[level]) / (curvature_of(sums[level]) + smoothing))
        # Ordered as the floats are, with the level in place of their last bits.
        keys[count] = (bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) & ~255 | level
        count += sums[level] != 0
    for k in range(count):  # counting has no branch to mispredict
        rank = 0
        for other in range(count):
            rank += keys[other] < keys[k]
        work[ORDER, rank] = keys[k] & 255
    running = 0
    for k in range(count):
        running += sums[work[ORDER, k]]
        work[SUMS, k] = running
    for k in range(LANES):
        work[SUMS, count + k] = 0
    return count


@helper
def _search_segment(grower: Grower, share: int, node: int, segment: int, best: Array) -> None:
    bins, state, handicap = grower.bins, grower.state[0], 0.0
    start, stop = bins.segment_candidates[segment], bins.segment_candidates[segment + 1]
    sums = grower.histograms[grower.nodes[node]["histogram"], start:stop]
    if bins.features[bins.segment_features[segment]]["by_level"]:
        count = order_levels(grower, sums, grower.level_work[share])
        handicap = grower.rules.level_penalty * state["null_gain"] * (count - 2)
        sums = grower.level_work[share, SUMS, : (count + LANES - 1) // LANES * LANES]
    if grower.rules.is_monotone or state["l1"]:
        _scan(grower, node, segment, sums, handicap, True, best)
    else:
        _scan(grower, node, segment, sums, handicap, False, best)


@helper
def _build_segment(grower: Grower, block: int, segment: int, slots: Integers) -> None:
    """The first node's candidates; the second's are what is left of their parent's."""
    bins, state = grower.bins, grower.state[0]
    features = bins.features[bins.segment_features[segment] : bins.segment_features[segment + 1]]
    first = grower.nodes[state["first"]]
    if state["is_gathered"]:
        merge_shards(grower, block, features)
    accumulate(features, slots, first["total"], grower.histograms[first["histogram"]])
    if state["second"] != NONE:
        start, stop = bins.segment_candidates[segment], bins.segment_candidates[segment + 1]
        built = grower.histograms[first["histogram"], start:stop]
        rest = grower.histograms[grower.nodes[state["second"]]["histogram"], start:stop]
        for k in range(len(built)):
            rest[k] -= built[k]


@kernel
def search_blocks(grower: Grower, share: int) -> None:
    """Build this share of the histograms of the one or two nodes at hand, and search it."""
    bins, state, best = grower.bins, grower.state[0], grower.best[share]
    n_shares = crew_size(grower.board)
    for side in range(2):
        store(best, (side, 0), broadcast_single(-np.inf))
    n_blocks, by_block = len(bins.block_segments) - 1, state["builds"] and not state["is_gathered"]
    blocks = range(share, n_blocks, n_shares) if by_block else range(n_blocks)
    own = share_of(bins.block_segments[-1], 0 if by_block else share, 1 if by_block else n_shares)
    for block in blocks:
        slots = grower.slots[0, bins.block_slots[block] :]
        if by_block:
            slots = grower.slots[share]  # the same for each block, so they stay in the cache
            for shard in range(n_shares):
                add_rows(grower, shard, block, slots)
        first, stop = bins.block_segments[block], bins.block_segments[block + 1]
        for segment in range(max(first, own.start), min(stop, own.stop)):
            if state["builds"]:
                _build_segment(grower, block, segment, slots)
            for side in range(2):
                node = state["second"] if side else state["first"]
                if (
                    node != NONE
                    and grower.nodes[node]["is_open"]
                    and grower.is_tried[side, segment]
                ):
                    _search_segment(grower, share, node, segment, best[side])


@helper
def best_candidate(grower: Grower, side: int) -> int:
    """Of equals, the first, whichever thread found it."""
    top, found = -np.inf, NONE
    for share in range(len(grower.best)):
        for lane in range(LANES):
            key = grower.best[share, side, lane]
            candidate = int(grower.best[share, side, LANES + lane]) * LANES + lane
            if key > top or (key == top and candidate < found):
                top, found = key, candidate
    return found
