"""A KD-tree, for few dimensions. Node n has the children 2n and 2n + 1, and the root is 1."""

from dataclasses import dataclass

import numpy as np

from surefit._engines.distances.measures import accumulate, separation
from surefit._engines.distances.nearest import NOBODY, Found, offer, precedes
from surefit._engines.distances.points import lanes_of
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import LANES, broadcast, greater, lane_sum, lesser
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each
from surefit._types import Floats, Integers

_LEAF = 24  # the most points in an average leaf
_SAMPLE = 15
_LEAST_THREADED_POINTS = 10_000
_TOP_LEVELS = 3  # below them, each subtree is a task


@dataclass(frozen=True)
class KDTree(Pinned):
    given: Floats
    points: Floats  # in the order of the leaves
    order: Integers  # their positions among the given ones
    spans: Integers  # (node, [start, stop, earliest position])
    boxes: Floats  # (node, [low, high], column)

    @classmethod
    def of(cls, points: Floats) -> "KDTree":
        count, width = points.shape
        depth = ((count - 1) // _LEAF).bit_length()
        spans, boxes = np.zeros((2 << depth, 3), np.int64), np.empty((2 << depth, 2, width))
        spans[1, 1] = count
        tree = cls(points, np.empty_like(points), np.arange(count), spans, boxes)
        top = _TOP_LEVELS if count >= _LEAST_THREADED_POINTS else 0
        for level in range(top):
            for_each(lambda node: _split_below(tree, node, 1), range(1 << level, 2 << level))

        def finish(node: int) -> None:
            _split_below(tree, node, depth - top)
            _bound_below(tree, node, depth - top + 1)

        for_each(finish, range(1 << top, 2 << top))
        _bound_below(tree, 1, top)
        return tree

    def search(self, found: Found, start: int, stop: int) -> None:
        _search(self, found, start, stop, np.empty(128, np.int64), np.empty(128))


@helper
def _pivot(given: Floats, order: Integers) -> tuple[int, int]:
    """A sample's widest column, and its median point there."""
    size = min(_SAMPLE if len(order) > 200 else _SAMPLE // 2, len(order))
    stride, widest, column = len(order) // size, -1.0, 0
    for k in range(given.shape[1]):
        low, high = np.inf, -np.inf
        for draw in range(size):
            value = given[order[draw * stride], k]
            low, high = min(low, value), max(high, value)
        if high - low > widest:
            widest, column = high - low, k
    for draw in range(size):
        point, rank = order[draw * stride], 0
        for other_draw in range(size):
            other = order[other_draw * stride]
            rank += precedes(given[other, column], other, given[point, column], point)
        if rank == size // 2:
            break
    return column, point


@kernel
def _split_below(tree: KDTree, root: int, levels: int) -> None:
    given, spans = tree.given, tree.spans
    for level in range(levels):
        for node in range(root << level, (root + 1) << level):
            start, stop = spans[node, 0], spans[node, 1]
            order, middle = tree.order[start:stop], np.uint64(0)
            if len(order):
                column, pivot = _pivot(given, order)
                values, cut = given[:, column], given[pivot, column]
                for k in range(len(order)):  # a partition without branches
                    point = order[k]
                    order[k], order[middle] = order[middle], point
                    middle += np.uint64(precedes(values[np.uint64(point)], point, cut, pivot))
            spans[2 * node, 0], spans[2 * node + 1, 1] = start, stop
            spans[2 * node, 1] = spans[2 * node + 1, 0] = start + np.int64(middle)


@helper
def _fill_leaf(tree: KDTree, node: int) -> None:
    start, stop, earliest = tree.spans[node, 0], tree.spans[node, 1], NOBODY
    for column in range(tree.given.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(start, stop):
            tree.points[place, column] = value = tree.given[tree.order[place], column]
            low, high = min(low, value), max(high, value)
            earliest = min(earliest, tree.order[place])
        tree.boxes[node, 0, column], tree.boxes[node, 1, column] = low, high
    tree.spans[node, 2] = earliest


@kernel
def _bound_below(tree: KDTree, root: int, levels: int) -> None:
    spans, boxes = tree.spans, tree.boxes
    for level in range(levels - 1, -1, -1):
        for node in range(root << level, (root + 1) << level):
            left, right = 2 * node, 2 * node + 1
            if left >= len(spans):
                _fill_leaf(tree, node)
                continue
            spans[node, 2] = min(spans[left, 2], spans[right, 2])
            for k in range(boxes.shape[2]):
                boxes[node, 0, k] = min(boxes[left, 0, k], boxes[right, 0, k])
                boxes[node, 1, k] = max(boxes[left, 1, k], boxes[right, 1, k])


@inline
def _distance_to_box(measure: int, query: Floats, box: Floats) -> float:
    """Summed as `separation` is, so that rounding never puts it above that of a point inside."""
    total = broadcast(0.0)
    for k in range(0, len(query), LANES):
        own = lanes_of(query, k)
        closest = greater(lesser(own, lanes_of(box[1], k)), lanes_of(box[0], k))
        total = accumulate(measure, total, own, closest)
    return float(lane_sum(total))


@kernel
def _search(
    tree: KDTree, found: Found, start: int, stop: int, stack: Integers, bounds: Floats
) -> None:
    spans, measure = tree.spans, found.measure
    for row in range(start, stop):
        query, distances, points = found.queries.dense[row], found.distances[row], found.points[row]
        stack[0], bounds[0], size = 1, 0.0, 1
        while size:
            size -= 1
            node = stack[size]
            if not precedes(bounds[size], spans[node, 2], distances[0], points[0]):
                continue
            if 2 * node >= len(spans):
                for place in range(spans[node, 0], spans[node, 1]):
                    distance = separation(measure, query, tree.points[np.uint64(place)])
                    if distance <= distances[0]:
                        offer(distances, points, distance, tree.order[place])
                continue
            left = _distance_to_box(measure, query, tree.boxes[2 * node])
            right = _distance_to_box(measure, query, tree.boxes[2 * node + 1])
            near = 2 * node + (right < left)
            stack[size], bounds[size] = near ^ 1, max(left, right)
            stack[size + 1], bounds[size + 1] = near, min(left, right)
            size += 2
