"""From a grown tree to its leaves' values, and the rows' new scores.

Splits come from rounded sums over a sample. Values come from exact sums over all training rows.
"""

import numpy as np

from surefit._engines.boosting.bins import SCATTERED
from surefit._engines.boosting.grower import span_of
from surefit._engines.boosting.losses import QUANTILE, pinball_slope
from surefit._engines.boosting.partition import codes_going_right, scatter
from surefit._engines.boosting.quantiles import select_quantile, size_unit
from surefit._engines.boosting.search import leaf_value, shrunk
from surefit._engines.boosting.state import (
    COPIES,
    COVER,
    CURVATURE,
    HELD_OUT,
    SCORE,
    TRAINING,
    Worker,
    chunks_of,
    weight_at,
)
from surefit._engines.trees.codes import TILE, add_level_moves, add_move, apply_move
from surefit._runtime import scalar
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.crew import crew_size
from surefit._types import Array, Floats


@helper
def plan_moves(worker: Worker) -> None:
    """Number the leaves, and write the tree as moves. Each names a feature, not a column."""
    grower, moves, count, n_leaves = worker.grower, worker.moves, 0, 1
    worker.node_leaves[0] = worker.leaf_nodes[0] = 0
    for node in range(grower.state[0]["n_nodes"]):
        split, source = grower.splits[node], worker.node_leaves[node]
        left = split["left"]
        if not left:
            continue
        number = split["feature"]
        feature = grower.bins.features[number]
        if feature["by_level"]:
            n_codes = feature["n_bins"] + 1  # a held-out row may have a new level
            count = add_level_moves(moves, count, number, source, n_leaves, split["bits"], n_codes)
        else:
            low, high = codes_going_right(feature, split)
            count = add_move(moves, count, number, source, n_leaves, low, high)
        worker.node_leaves[left], worker.node_leaves[left + 1] = source, n_leaves
        worker.leaf_nodes[source], worker.leaf_nodes[n_leaves] = left, left + 1
        n_leaves += 1
    worker.turn[0]["n_moves"], worker.turn[0]["n_leaves"] = count, n_leaves


@helper
def _route_tile(worker: Worker, share: int, first: int, stop: int) -> None:
    bins, leaves = worker.grower.bins, worker.leaves[first:stop]
    spare = worker.spare_codes[share, : len(leaves)]
    for row in range(len(leaves)):
        leaves[row] = 0
    for move in worker.moves[: worker.turn[0]["n_moves"]]:
        column = bins.features[move["column"]]["column"]
        if column == SCATTERED:
            scatter(bins, move["column"], first, True, spare)
        apply_move(move, spare if column == SCATTERED else bins.columns[column, first:], leaves)
        if column == SCATTERED:
            scatter(bins, move["column"], first, False, spare)


@helper
def _sum_tile(worker: Worker, first: int, stop: int, sums: Floats) -> None:
    leaves, weight = worker.leaves[first:stop], worker.course.weight[first:]
    g, h = worker.terms[SCORE, first:], worker.terms[CURVATURE, first:]
    for row in range(len(leaves)):
        w, score, curvature = weight_at(weight, row), g[row], h[row]
        place = np.uint64((leaves[row] * COPIES + (row & COPIES - 1)) * 4)
        sums[place + np.uint64(SCORE)] += w * score
        sums[place + np.uint64(CURVATURE)] += w * curvature
        sums[place + np.uint64(COVER)] += w


@kernel
def route_shard(worker: Worker, share: int) -> None:
    """Find each row's leaf, and each leaf's sums."""
    bounds, copies = worker.course.bounds, worker.copies[share]
    is_listed = worker.course.sampling_rate == 1  # growth has already found the rows' leaves
    for leaf in range(worker.turn[0]["n_leaves"] if is_listed else 0):
        for row in worker.grower.rows[span_of(worker.grower, share, worker.leaf_nodes[leaf])]:
            worker.leaves[row] = leaf
    for chunk in chunks_of(worker.course, worker.grower.board, share):
        for part in range(2):
            for first in range(bounds[part, chunk], bounds[part, chunk + 1], TILE):
                stop = min(first + TILE, bounds[part, chunk + 1])
                if part == HELD_OUT or not is_listed:
                    _route_tile(worker, share, first, stop)
                if part == TRAINING:
                    _sum_tile(worker, first, stop, copies)
        for leaf in range(worker.turn[0]["n_leaves"]):
            sums, own = worker.sums[chunk, leaf], copies[leaf * COPIES * 4 :]
            for k in range(4):
                sums[k] = 0.0
                for copy in range(COPIES):
                    sums[k], own[copy * 4 + k] = sums[k] + own[copy * 4 + k], 0.0


@inline
def _sampled_weight(worker: Worker, row: int, residual: float) -> float:
    """A one-sided sample has every row of large score, so those count for less than the others."""
    course, weight = worker.course, weight_at(worker.course.weight, row)
    is_kept = abs(pinball_slope(residual, course.parameter)) * weight > worker.turn[0]["least_kept"]
    return weight * course.sampling_rate if is_kept else weight


@kernel
def select_quantiles(worker: Worker, share: int) -> None:
    """Give some leaves the quantile of their sampled rows' residuals, in the spent derivatives."""
    course, grower = worker.course, worker.grower
    residuals, sizes, unit = worker.terms[SCORE], grower.packed, size_unit(course.total_weight)
    stop = 0
    for leaf in range(worker.turn[0]["n_leaves"]):
        node = worker.leaf_nodes[leaf]
        start, stop = stop, stop + grower.nodes[node]["n_rows"]
        if (start + stop) * crew_size(grower.board) // (2 * grower.nodes[0]["n_rows"] + 1) != share:
            continue
        place = np.uint64(start)
        for shard in range(crew_size(grower.board)):
            for row in grower.rows[span_of(grower, shard, node)]:
                residuals[place] = residual = course.y[row] - course.scores[0, row]
                sizes[place] = np.ceil(_sampled_weight(worker, row, residual) * unit)
                place += np.uint64(1)
        worker.values[leaf] = select_quantile(
            residuals[start:stop], sizes[start:stop], course.parameter
        )


@helper
def set_values(worker: Worker) -> None:
    course, rules, splits = worker.course, worker.grower.rules, worker.grower.splits
    for leaf in range(worker.turn[0]["n_leaves"]):
        score = curvature = cover = 0.0
        for sums in worker.sums[:, leaf]:
            score += sums[SCORE]
            curvature += sums[CURVATURE]
            cover += sums[COVER]
        score = shrunk(score, rules.l1, -rules.l1)
        if course.kind == QUANTILE:
            step = worker.values[leaf] * curvature / (curvature + rules.l2) * (score != 0)
        else:
            step = leaf_value(score, curvature, rules.l2, -1e100, 1e100) if score else 0.0
        if abs(step) > course.knee:  # so far out, an exponential is nothing like its parabola
            step = np.copysign(course.knee + scalar.log1p(min(abs(step) - course.knee, 1e6)), step)
        split = splits[worker.leaf_nodes[leaf]]
        split["value"], split["cover"] = worker.turn[0]["rate"] * step, cover
    for node in range(worker.grower.state[0]["n_nodes"] - 1, -1, -1):
        left = splits[node]["left"]
        if left:
            own, a, b = splits[node], splits[left], splits[left + 1]
            own["cover"] = a["cover"] + b["cover"]
            own["value"] = (a["value"] * a["cover"] + b["value"] * b["cover"]) / own["cover"]


@kernel
def enforce_order(worker: Worker, _: int) -> None:
    """Bound the values as growth did. Its own bounds were for rounded, sampled sums."""
    grower = worker.grower
    nodes, splits = grower.nodes, grower.splits
    for node in range(grower.state[0]["n_nodes"]):
        low, high, left = nodes[node]["low"], nodes[node]["high"], splits[node]["left"]
        if not left:
            continue
        for child in range(left, left + 2):
            nodes[child]["low"], nodes[child]["high"] = low, high
            splits[child]["value"] = min(max(splits[child]["value"], low), high)
        sign = grower.bins.features[splits[node]["feature"]]["sign"]
        if sign:
            middle = 0.5 * (splits[left]["value"] + splits[left + 1]["value"])
            lower, upper = left + (sign < 0), left + (sign > 0)
            nodes[lower]["high"] = nodes[upper]["low"] = middle
            splits[lower]["value"] = min(splits[lower]["value"], middle)
            splits[upper]["value"] = max(splits[upper]["value"], middle)


@kernel
def update_shard(worker: Worker, share: int) -> None:
    course, values = worker.course, worker.values
    chunks = chunks_of(course, worker.grower.board, share)
    for part in (TRAINING, HELD_OUT):
        start, stop = course.bounds[part, chunks.start], course.bounds[part, chunks.stop]
        scores, leaves = course.scores[worker.turn[0]["output"], start:stop], worker.leaves[start:]
        for row in range(len(scores)):
            scores[row] += values[leaves[row]]


@kernel
def take_back(worker: Worker, splits: Array) -> None:
    """Subtract a tree of the only output from all rows' scores."""
    for node in range(len(splits)):
        worker.grower.splits[node] = splits[node]
    worker.grower.state[0]["n_nodes"] = len(splits)
    plan_moves(worker)
    for leaf in range(worker.turn[0]["n_leaves"]):
        worker.values[leaf] = splits[worker.leaf_nodes[leaf]]["value"]
    for first in range(0, len(worker.leaves), TILE):
        leaves, scores = worker.leaves[first : first + TILE], worker.course.scores[0, first:]
        _route_tile(worker, 0, first, first + len(leaves))
        for row in range(len(leaves)):
            scores[row] -= worker.values[leaves[row]]
