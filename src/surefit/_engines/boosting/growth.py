"""Best-first growth of one tree."""

import numpy as np

from surefit._engines.boosting.bins import SCATTERED
from surefit._engines.boosting.grower import (
    GATHER,
    NONE,
    PARTITION,
    SEARCH,
    SIZE,
    SIZE_UNIT,
    START,
    STOP,
    Grower,
    curvature_of,
    mixed,
)
from surefit._engines.boosting.partition import scatter, set_routes
from surefit._engines.boosting.search import (
    ORDER,
    SUMS,
    best_candidate,
    order_levels,
    value_and_fall,
)
from surefit._engines.trees.layout import LEAF
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.crew import crew_size, run_step
from surefit._types import Array, Integers, Record

_LEAST_SHARED_WORK = 6000  # in cycles; a smaller step is over before another core hears of it
_MERGE_CYCLES = 3  # a slot, which comes from another core's cache
_ROUNDING = 1e-10  # a gain below this share of the node's own fall is none
_MOST_RETRIES = 8
_BLOCK_OVERHEAD = 1.2  # dividing the blocks, each thread also reads every row's number and sums


@inline
def _is_left_heavier(own: Record) -> bool:
    return 2 * curvature_of(own["left_total"]) >= curvature_of(own["total"])


@helper
def _read_cut(feature: Record, sums: Integers, place: int, own: Record, split: Record) -> None:
    n_bins = feature["n_bins"]
    split["null_left"] = place >= n_bins
    own["left_total"], last = sums[place], place
    while (last + 1) % n_bins and sums[last + 1] == sums[place]:
        last += 1
    # Where bins are empty, cut in the middle of the gap; unless only nulls lie beyond it.
    split["cut"] = (last if (last + 1) % n_bins == 0 else (place + last + 1) // 2) % n_bins
    if not feature["has_null"] or sums[0] == sums[n_bins]:
        split["null_left"] = _is_left_heavier(own)


@helper
def _read_levels(grower: Grower, sums: Integers, place: int, own: Record, split: Record) -> None:
    """Levels that the node lacks, and new ones, follow the greater part of it."""
    work, bits = grower.level_work[0], split["bits"]
    count = order_levels(grower, sums, work)
    own["left_total"] = work[SUMS, place]
    split["null_left"] = _is_left_heavier(own)
    for byte in range(len(bits)):
        bits[byte] = 255 * split["null_left"]
    for k in range(place + 1, count) if split["null_left"] else range(place + 1):
        bits[work[ORDER, k] >> 3] ^= 1 << (work[ORDER, k] & 7)


@helper
def _propose(grower: Grower, node: int, candidate: int) -> None:
    """Describe a candidate in the node's split, and open the node if it gains enough."""
    features, own, split = grower.bins.features, grower.nodes[node], grower.splits[node]
    low, high = 0, len(features)
    while high - low > 1:
        middle = (low + high) // 2
        is_before = features[middle]["first_candidate"] <= candidate
        low, high = (middle, high) if is_before else (low, middle)
    feature, split["feature"] = features[low], low
    sums = grower.histograms[own["histogram"], feature["first_candidate"] :]
    place = candidate - feature["first_candidate"]
    if feature["by_level"]:
        _read_levels(grower, sums[: feature["n_bins"]], place, own, split)
    else:
        _read_cut(feature, sums, place, own, split)
    fall = value_and_fall(grower, node, own["left_total"])[1] - own["fall"]
    fall += value_and_fall(grower, node, own["total"] - own["left_total"])[1]
    split["gain"] = 0.5 * fall * grower.state[0]["gain_unit"]
    if fall > _ROUNDING * own["fall"] and split["gain"] >= grower.rules.min_gain:
        grower.open_gains[node] = split["gain"]


@helper
def _draw_segments(grower: Grower, seed: int, is_tried: Array) -> None:
    """Knuth's selection sampling."""
    wanted = max(int(grower.rules.column_share * len(is_tried) + 0.5), 1)
    for k in range(len(is_tried)):
        draw = np.int64(mixed(seed, ~k - 1) >> np.uint64(33))
        is_tried[k] = draw * (len(is_tried) - k) < wanted << 31
        wanted -= is_tried[k]


@inline
def _gathers_by_shard(grower: Grower, cells: float) -> bool:
    """Whether threads should divide the rows, and merge, rather than divide the blocks."""
    bins, size = grower.bins, crew_size(grower.board)
    n_blocks = len(bins.block_slots) - 1
    busiest = (n_blocks + size - 1) // size / max(n_blocks, 1)
    merging = _MERGE_CYCLES * (size - 1) * bins.segment_candidates[-1] / size
    by_shard = cells / size + merging + _LEAST_SHARED_WORK
    return bool(size > 1 and by_shard < _BLOCK_OVERHEAD * cells * busiest)


@helper
def _search(grower: Grower, first: int, second: int, builds: bool) -> None:
    """Find the best splits of one node, or of two siblings, of which the first has fewer rows."""
    bins, state, nodes = grower.bins, grower.state[0], grower.nodes
    if not (nodes[first]["is_open"] or (second != NONE and nodes[second]["is_open"])):
        return
    for side, node in enumerate((first, second)):
        if node != NONE and nodes[node]["is_open"] and grower.rules.column_share < 1:
            _draw_segments(grower, nodes[node]["seed"], grower.is_tried[side])
    row_cells = len(bins.columns) + 2 * len(bins.row_slots) / len(grower.packed) + 4
    cells = nodes[first]["n_rows"] * row_cells * builds
    state["first"], state["second"], state["builds"] = first, second, builds
    state["is_gathered"] = _gathers_by_shard(grower, cells)
    if state["is_gathered"]:
        run_step(grower.board, grower.tasks[GATHER], grower.address, True)
    is_large = cells + 3 * bins.segment_candidates[-1] > _LEAST_SHARED_WORK
    together = is_large and (len(bins.block_slots) > 2 or state["is_gathered"])
    run_step(grower.board, grower.tasks[SEARCH], grower.address, together)
    for side, node in enumerate((first, second)):
        candidate = best_candidate(grower, side)
        if candidate != NONE:
            _propose(grower, node, candidate)


@helper
def _describe(grower: Grower, node: int, total: int) -> None:
    """Fill in a new leaf whose rows, depth and bounds are known."""
    own, rules = grower.nodes[node], grower.rules
    own["total"], own["n_rows"], own["size"] = total, 0, 0
    for span in grower.spans[:, node]:
        own["n_rows"] += span[STOP] - span[START]
        own["size"] += span[SIZE]
    # Histograms hold no counts. The search takes each row to have the node's mean curvature.
    share = rules.least_size * SIZE_UNIT / max(own["size"], 1)
    own["least_curvature"] = max(curvature_of(total) * share * (1 - 1e-6), 1.0)
    own["is_open"] = share <= 0.5 and own["depth"] < rules.max_depth and curvature_of(total) > 0
    own["fall"], own["n_retries"] = value_and_fall(grower, node, total)[1], 0
    own["seed"] = mixed(grower.state[0]["seed"], node)
    grower.splits[node]["left"], grower.open_gains[node] = 0, -np.inf


@helper
def _divide(grower: Grower, parent: int, left: int) -> None:
    """Make the children that the parent's split proposes."""
    bins, nodes, state = grower.bins, grower.nodes, grower.state[0]
    own, feature = nodes[parent], grower.splits[parent]["feature"]
    for child in (nodes[left], nodes[left + 1]):
        child["depth"], child["low"], child["high"] = own["depth"] + 1, own["low"], own["high"]
    totals = own["left_total"], own["total"] - own["left_total"]
    sign = bins.features[feature]["sign"]
    if sign:
        values = (
            value_and_fall(grower, parent, totals[0]),
            value_and_fall(grower, parent, totals[1]),
        )
        middle = 0.5 * (values[0][0] + values[1][0])
        nodes[left + (sign < 0)]["high"] = nodes[left + (sign > 0)]["low"] = middle
    set_routes(grower, parent)
    is_scattered = bins.features[feature]["column"] == SCATTERED
    if is_scattered:
        scatter(bins, feature, 0, True, grower.spare_column)
    state["first"], state["second"] = parent, left
    together = 2 * own["n_rows"] > _LEAST_SHARED_WORK
    run_step(grower.board, grower.tasks[PARTITION], grower.address, together)
    if is_scattered:
        scatter(bins, feature, 0, False, grower.spare_column)
    for side in range(2):
        _describe(grower, left + side, totals[side])


@inline
def _best_leaf(grower: Grower, n_nodes: int) -> int:
    best, top = NONE, -np.inf
    for node in range(n_nodes):
        if grower.open_gains[node] > top:
            best, top = node, grower.open_gains[node]
    return best


@kernel
def grow(grower: Grower, total: int) -> None:
    """Grow from a root whose spans are set, and leave the number of nodes in the state."""
    nodes, least_size = grower.nodes, grower.rules.least_size * SIZE_UNIT
    root, n_nodes, most_nodes = nodes[0], 1, 2 * grower.rules.max_leaves - 1
    root["depth"], root["histogram"], root["low"], root["high"] = 0, 0, -np.inf, np.inf
    _describe(grower, 0, total)
    first, second, builds = 0, NONE, True
    while n_nodes < most_nodes:
        _search(grower, first, second, builds)
        parent = _best_leaf(grower, n_nodes)
        if parent == NONE:
            break
        own, grower.open_gains[parent] = nodes[parent], -np.inf
        _divide(grower, parent, n_nodes)
        light = nodes[n_nodes + (nodes[n_nodes + 1]["size"] < nodes[n_nodes]["size"])]
        if light["size"] < least_size:  # its rows are more curved than most: search again
            needed = curvature_of(light["total"]) * least_size / max(light["size"], 1)
            own["least_curvature"], own["n_retries"] = needed, own["n_retries"] + 1
            own["is_open"] = own["n_retries"] < _MOST_RETRIES
            first, second, builds = parent, NONE, False
            continue
        is_right_smaller = nodes[n_nodes + 1]["n_rows"] < nodes[n_nodes]["n_rows"]
        first, second, builds = n_nodes + is_right_smaller, n_nodes + 1 - is_right_smaller, True
        nodes[first]["histogram"], nodes[second]["histogram"] = n_nodes // 2 + 1, own["histogram"]
        grower.splits[parent]["left"] = n_nodes
        n_nodes += 2
    for node in range(n_nodes):
        if not grower.splits[node]["left"]:
            grower.splits[node]["feature"], grower.splits[node]["gain"] = LEAF, 0.0
    grower.state[0]["n_nodes"] = n_nodes
