"""A categorical feature is cut like a numeric one, once a node's levels are put in order.

In the order of their means, some cut is the best of all subsets, for a number or two classes. With
more classes, the order is along the direction in which the levels' class shares differ most.
"""

from dataclasses import dataclass

import numpy as np

from surefit._engines.cart.ordering import TARGET, WEIGHT, Entries, copy_entry
from surefit._runtime.compiling import inline
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Integers

_RUN_BITS = 24
_POWER_STEPS = 5
_SCORE_STEPS = 2.0**36  # closer scores tie, so that rounding never decides the order


@dataclass(frozen=True)
class Levels(Pinned):
    """Each level that a node has is a *run* of entries."""

    starts: Integers
    weights: Floats
    scores: Floats
    order: Integers
    direction: Floats  # among the classes
    spare: Entries


def new_levels(most_levels: int, n_classes: int, spare: Entries) -> Levels:
    starts, order = np.zeros((2, most_levels + 2), np.int64)
    weights, scores = np.zeros((2, most_levels + 2))
    return Levels(starts, weights, scores, order, np.zeros(n_classes), spare)


@inline
def order_levels(entries: Entries, count: int, n_classes: int, levels: Levels) -> int:
    """Rearrange entries that are in the order of their keys. Gives the number of levels."""
    starts, weights, scores, order = levels.starts, levels.weights, levels.scores, levels.order
    spare, run, weight, score = levels.spare, np.uint64(0), 0.0, 0.0
    for entry in range(np.uint64(count)):
        target, own = entries.pairs[entry, TARGET], entries.pairs[entry, WEIGHT]
        weight, score = weight + own, score + (own * target if n_classes else target)
        weights[run], scores[run], starts[run + np.uint64(1)] = weight, score, entry + np.uint64(1)
        ends = entries.keys[entry] != entries.keys[entry + np.uint64(1)]
        run, weight, score = run + np.uint64(ends), weight * (not ends), score * (not ends)
    n_levels = int(np.int64(run))
    if n_levels > 2:
        if n_classes > 2:
            _score_by_principal_component(entries, n_levels, levels)
        _sort_by_mean(order[:n_levels], weights, scores)
        for entry in range(np.uint64(count)):
            copy_entry(entries, entry, entries.keys[entry], spare, entry)
        place = np.uint64(0)
        for k in order[:n_levels]:
            for entry in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                copy_entry(spare, entry, spare.keys[entry], entries, place)
                place += np.uint64(1)
    return n_levels


@inline
def _sort_by_mean(order: Integers, weights: Floats, scores: Floats) -> None:
    """Shell's sort, of whole numbers that hold the mean above the run."""
    largest = 1e-300
    for run in range(len(order)):
        scores[run] /= weights[run]
        largest = max(largest, abs(scores[run]))
    for run in range(len(order)):
        order[run] = np.int64(np.rint(scores[run] * (_SCORE_STEPS / largest))) << _RUN_BITS | run
    gap = 1
    while 9 * gap < len(order):
        gap = 3 * gap + 1
    while gap:
        for k in range(gap, len(order)):
            item, place = order[k], k
            while place >= gap and order[place - gap] > item:
                order[place] = order[place - gap]
                place -= gap
            order[place] = item
        gap //= 3
    for k in range(len(order)):
        order[k] &= (1 << _RUN_BITS) - 1


@inline
def _score_by_principal_component(entries: Entries, n_levels: int, levels: Levels) -> None:
    """Power iteration, from the scores that the classes' codes give."""
    starts, weights, scores, direction = (
        levels.starts,
        levels.weights,
        levels.scores,
        levels.direction,
    )
    pairs, total, mean = entries.pairs, 0.0, 0.0
    for run in range(n_levels):
        scores[run] += weights[run] * 0.01 / (run + np.pi)  # so that no start is orthogonal
        total += weights[run]
    for _ in range(_POWER_STEPS):
        mean = 0.0
        for run in range(n_levels):
            mean += scores[run] / total
        direction[:] = 0
        for run in range(n_levels):
            excess = (scores[run] / weights[run] - mean) / total
            for entry in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                direction[np.uint32(pairs[entry, TARGET])] += pairs[entry, WEIGHT] * excess
        for run in range(n_levels):
            scores[run] = 0
            for entry in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                scores[run] += pairs[entry, WEIGHT] * direction[np.uint32(pairs[entry, TARGET])]


@inline
def write_level_bits(entries: Entries, count: int, last_key: int, low: int, bits: Integers) -> None:
    """Send left the levels up to `last_key`; and those that the node lacks, if that side is the
    heavier. Key 1 is the rank `low`, and a level's rank is its code plus 1."""
    n_left, excess = count, 0.0
    while entries.keys[n_left - 1] != last_key:
        n_left -= 1
    for entry in range(count):
        excess += entries.pairs[entry, WEIGHT] * (1 if entry < n_left else -1)
    bits[:] = 255 * (excess > 0)
    for entry in range(count):
        code = entries.keys[entry] + low - 2
        bits[code >> 3] = bits[code >> 3] & ~(1 << (code & 7)) | (entry < n_left) << (code & 7)
