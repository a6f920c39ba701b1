"""A categorical feature becomes a numeric one, node by node, by putting its levels in order."""

from typing import NamedTuple

import numpy as np

from surefit._engines.cart.ordering import TARGET, WEIGHT, Entries
from surefit._runtime.compiling import helper, inline
from surefit._types import Floats, Integers

_RANK_BITS = 24
_POWER_STEPS = 6
_SCORE_STEPS = 2.0**36  # closer scores tie, so that rounding never decides the order


class Levels(NamedTuple):
    """Indexed by rank, which is a level's code plus 1."""

    places: Integers  # counted from 1; 0 if the node lacks the level
    present: Integers  # the ranks that the node has, in order; its last item counts them
    weights: Floats
    scores: Floats
    table: Floats  # (rank, class); its first row holds a direction among the classes


def new_levels(most_levels: int, n_classes: int) -> Levels:
    places, present = np.zeros((2, most_levels + 2), np.int64)
    weights, scores = np.zeros((2, most_levels + 1))
    return Levels(places, present, weights, scores, np.zeros((most_levels + 1, n_classes)))


@helper
def order_levels(found: Entries, count: int, totals: Floats, levels: Levels) -> int:
    """Replace each key by its level's place, and give the number of levels present.

    In the order of their means, some cut is the best of all subsets, for a number or two classes.
    """
    places, present, weights, scores, table = levels
    for rank in present[: present[-1]]:
        places[rank], weights[rank], scores[rank] = 0, 0.0, 0.0
    n_present = np.uint64(0)
    for entry in range(np.uint64(count)):
        present[n_present] = key = np.uint32(found.keys[entry])
        n_present += np.uint64(weights[key] == 0)
        weights[key] += found.pairs[entry, WEIGHT]
        scores[key] += found.pairs[entry, TARGET]
    present[-1], present = n_present, present[:n_present]
    if len(totals) > 2 and len(present) > 2:
        for entry in range(np.uint64(count)):
            label = np.uint32(found.pairs[entry, TARGET])
            table[np.uint32(found.keys[entry]), label] += found.pairs[entry, WEIGHT]
        _score_by_principal_component(present, totals, levels)
    _sort_by_mean(present, weights, scores)
    for k in range(len(present)):
        places[present[k]] = k + 1
    for entry in range(np.uint64(count)):
        found.keys[entry] = places[np.uint32(found.keys[entry])]
    return len(present)


@inline
def _sort_by_mean(present: Integers, weights: Floats, scores: Floats) -> None:
    """Shell's sort, of whole numbers that hold the mean above the rank."""
    largest = 1e-300
    for rank in present:
        scores[rank] /= weights[rank]
        largest = max(largest, abs(scores[rank]))
    for k in range(len(present)):
        present[k] |= np.int64(np.rint(scores[present[k]] / largest * _SCORE_STEPS)) << _RANK_BITS
    gap = 1
    while 9 * gap < len(present):
        gap = 3 * gap + 1
    while gap:
        for k in range(gap, len(present)):
            item, place = present[k], k
            while place >= gap and present[place - gap] > item:
                present[place] = present[place - gap]
                place -= gap
            present[place] = item
        gap //= 3
    for k in range(len(present)):
        present[k] &= (1 << _RANK_BITS) - 1


@helper
def _score_by_principal_component(present: Integers, totals: Floats, levels: Levels) -> None:
    """Project the levels' class weights on the direction in which their shares differ most."""
    _, _, weights, scores, table = levels
    direction, total = table[0], 0.0
    for label in range(len(totals)):
        direction[label] = 1 / (label + np.pi)  # unlikely to be orthogonal to the answer
        total += totals[label]
    for step in range(_POWER_STEPS + 1):
        mean = 0.0
        for rank in present:
            score = 0.0
            for label in range(len(totals)):
                score += table[rank, label] * direction[label]
            scores[rank] = score
            mean += score / total
        direction[:] = 0
        for rank in present:
            excess = (scores[rank] / weights[rank] - mean) / total
            for label in range(len(totals)):
                direction[label] += table[rank, label] * excess
                table[rank, label] *= step < _POWER_STEPS  # left as zeros for the next node


@helper
def write_level_bits(levels: Levels, n_levels: int, cut: int, rest: bool, bits: Integers) -> None:
    """Levels up to the place `cut` go left, and so do those that the node lacks if `rest`."""
    bits[: (n_levels + 7) // 8] = 255 * rest
    for rank in levels.present[: levels.present[-1]]:
        bits[(rank - 1) >> 3] ^= ((levels.places[rank] <= cut) != rest) << ((rank - 1) & 7)
