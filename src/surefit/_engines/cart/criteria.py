"""Impurities, and the scans that find the cut of ordered entries that lowers them most.

An impurity here is a total: the usual one, times the node's weight. Entropy is in bits.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._engines.cart.ordering import TARGET, WEIGHT, Entries, Span
from surefit._engines.cart.ranks import NULL
from surefit._runtime.compiling import inline, summing_kernel
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Index

NO_CUT = -1
# Gains closer than this share of the impurity tie, so that rounding never picks the winner.
TIE = 1e-11
_ROOT_2 = math.sqrt(2)


@dataclass(frozen=True)
class Tally(Pinned):
    """For each class; so empty if the response is a number."""

    totals: Floats  # its weight in the node
    targets: Floats  # of its rows; for two classes, before their weights
    held: Floats  # the totals of the classes that the node has, which its targets number
    left: Floats  # their weights on the left; zero between scans
    is_entropy: bool
    x_log_x: Floats  # of each whole number, if all weights are whole


class Node(NamedTuple):
    start: int  # of its rows, in the sample
    stop: int
    weight: float
    # The mean is their sum. Kept apart, they lose no digits to a large origin.
    origin: float
    shift: float
    impurity: float
    terms: float  # the sum over the classes' weights of x log x, or for Gini of x^2
    n_classes: int  # that it has; or 0 if its targets are numbers


@summing_kernel
def _moments(weight: Floats, y: Floats) -> tuple[float, float, float]:
    total = first = second = 0.0
    for row in range(len(y)):
        difference = y[row] - y[0]
        total += weight[row]
        first += weight[row] * difference
        second += weight[row] * difference * difference
    return total, first, second


@inline
def _x_log_x(tally: Tally, x: float) -> float:
    if 0 <= x < len(tally.x_log_x):
        return float(tally.x_log_x[np.uint32(x)])
    return x * math.log2(x) if x > 0 else 0.0


@inline
def _number_classes(tally: Tally) -> int:
    """A deep node has few of the classes, and its histograms need room for only those."""
    count = np.uint64(0)
    for label in range(len(tally.totals)):
        tally.targets[label], tally.held[count] = np.int64(count), tally.totals[label]
        count += np.uint64(tally.totals[label] > 0)
    return int(np.int64(count))


@inline
def summarise(weight: Floats, y: Floats, start: Index, stop: Index, tally: Tally) -> Node:
    """Also sets the tally. Only a pure node has no impurity."""
    total, first, second = _moments(weight[start:stop], y[start:stop])
    impurity, terms, n_held = second - first * first / total, 0.0, 0
    if len(tally.totals):
        tally.totals[:] = 0
        for row in range(np.uint64(start), np.uint64(stop)):
            tally.totals[np.uint32(y[row])] += weight[row]
        n_held = _number_classes(tally) if second else 0
        for part in tally.held[:n_held]:
            terms += _x_log_x(tally, part) if tally.is_entropy else part * part
        impurity = _x_log_x(tally, total) - terms if tally.is_entropy else total - terms / total
        impurity = impurity if second else 0.0
    if n_held == 2 and not tally.is_entropy:  # Gini's impurity is then twice a variance
        n_held, share = 0, tally.held[1] / total
        for label in range(len(tally.targets)):
            tally.targets[label] = _ROOT_2 * (tally.targets[label] - share)
    return Node(start, stop, total, float(y[start]), first / total, impurity, terms, n_held)


@inline
def target_of(node: Node, tally: Tally, weight: float, y: float) -> float:
    if not len(tally.targets):
        return weight * (y - node.origin - node.shift)
    return float(tally.targets[np.uint32(y)] * (1.0 if node.n_classes else weight))


@inline
def best_cut(
    ordered: Entries, span: Span, node: Node, tally: Tally, least: float, bar: float
) -> tuple[float, int]:
    """The best gain above `bar` from sending left the entries of `span` up to some key, and that
    key. Each side must weigh at least `least`."""
    if not node.n_classes:
        return _scan_means(ordered, span, node, least, bar)
    if tally.is_entropy:
        return _scan_entropy(ordered, span, node, tally, least, bar)
    return _scan_gini(ordered, span, node, tally, least, bar)


@inline
def _may_cut(ordered: Entries, span: Span, entry: Index, lighter: float, least: float) -> bool:
    key = ordered.keys[entry]
    ends_run = (key != NULL) & (key != ordered.keys[entry + np.uint64(1)])
    return bool(ends_run & (np.int64(entry) >= span.first_cut) & (lighter >= least))


@inline
def _scan_means(
    ordered: Entries, span: Span, node: Node, least: float, bar: float
) -> tuple[float, int]:
    """With S the left side's sum of targets, the variance falls by S^2 W / (W_left W_right)."""
    left = total = 0.0
    gain, key, needed = bar, NO_CUT, bar / node.weight
    for entry in range(np.uint64(span.start), np.uint64(span.stop)):
        left += ordered.pairs[entry, WEIGHT]
        total += ordered.pairs[entry, TARGET]
        right = node.weight - left
        # Few cuts pass the first test, which needs no division.
        if total * total > needed * (left * right) and _may_cut(
            ordered, span, entry, min(left, right), least
        ):
            gain, key = total * total * node.weight / (left * right), ordered.keys[entry]
            needed = (gain + TIE * node.impurity) / node.weight
    return gain, key


@inline
def _scan_gini(
    ordered: Entries, span: Span, node: Node, tally: Tally, least: float, bar: float
) -> tuple[float, int]:
    """Gini's impurity is the variance of the classes' indicators, so S in `_scan_means` becomes a
    vector: L - W_left p, for the left side's class weights L and the node's shares p."""
    left = squares = products = 0.0  # W_left, L.L and L.p
    inverse = 1 / node.weight
    share_squares = node.terms * inverse * inverse
    gain, key, needed = bar, NO_CUT, bar * inverse
    for entry in range(np.uint64(span.start), np.uint64(span.stop)):
        weight, label = ordered.pairs[entry, WEIGHT], np.uint32(ordered.pairs[entry, TARGET])
        before = tally.left[label]
        tally.left[label] = before + weight
        squares += weight * (2 * before + weight)
        products += weight * inverse * tally.held[label]
        left += weight
        right, length = node.weight - left, squares + left * (left * share_squares - 2 * products)
        if (length > needed * (left * right)) & _may_cut(
            ordered, span, entry, min(left, right), least
        ):
            gain, key = length * node.weight / (left * right), ordered.keys[entry]
            needed = (gain + TIE * node.impurity) * inverse
    tally.left[: node.n_classes] = 0
    return gain, key


@inline
def _scan_entropy(
    ordered: Entries, span: Span, node: Node, tally: Tally, least: float, bar: float
) -> tuple[float, int]:
    """Each entry changes one class's term on each side, however many classes there are."""
    left, terms = 0.0, node.terms
    gain, key = bar, NO_CUT
    for entry in range(np.uint64(span.start), np.uint64(span.stop)):
        weight, label = ordered.pairs[entry, WEIGHT], np.uint32(ordered.pairs[entry, TARGET])
        before, total = tally.left[label], tally.held[label]
        tally.left[label] = after = before + weight
        joining = _x_log_x(tally, after) - _x_log_x(tally, before)
        terms += joining + _x_log_x(tally, total - after) - _x_log_x(tally, total - before)
        left += weight
        right = node.weight - left
        fall = node.impurity + terms - _x_log_x(tally, left) - _x_log_x(tally, right)
        if (fall > bar) & _may_cut(ordered, span, entry, min(left, right), least):
            gain, key, bar = fall, ordered.keys[entry], fall + TIE * node.impurity
    tally.left[: node.n_classes] = 0
    return gain, key
