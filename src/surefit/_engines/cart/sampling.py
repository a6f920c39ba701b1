"""A tree's rows, and its random numbers."""

from typing import NamedTuple

import numpy as np

from surefit._runtime.compiling import inline, kernel
from surefit._types import Floats, Index, Integers

ABSENT = 2**32 - 1


class Rows(NamedTuple):
    """The rows of positive weight. Each node's are adjacent."""

    origin: Integers  # each one's number in the table, in uint32
    weight: Floats
    y: Floats


def new_rows(size: int) -> Rows:
    return Rows(np.empty(size + 1, np.uint32), np.empty(size + 1), np.empty(size + 1))


@inline
def below(state: Integers, bound: int) -> int:
    """A random whole number under `bound`, which is under 2**32. The generator is SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32)))


def bootstrap(seed: int, size: int, n_draws: int) -> Integers:
    """How often each of `size` things is drawn, with replacement."""
    counts = np.zeros(size, np.int32)
    _draw(np.array([seed], np.uint64), n_draws, counts)
    return counts


@kernel
def _draw(state: Integers, n_draws: int, counts: Integers) -> None:
    for _ in range(n_draws):
        counts[np.uint32(below(state, len(counts)))] += 1


@kernel
def take_rows(weight: Floats, y: Floats, index: Integers, weights: Floats, ys: Floats) -> int:
    """Fill the parts of a `Rows`, and give the number of rows."""
    count = np.uint64(0)
    for row in range(len(y)):
        index[count], weights[count], ys[count] = row, weight[row], y[row]
        count += np.uint64(weight[row] > 0)
    return int(np.int64(count))


@inline
def copy_row(source: Rows, place: Index, target: Rows, new_place: Index) -> None:
    index, weight, y = source.origin[place], source.weight[place], source.y[place]
    target.origin[new_place], target.weight[new_place], target.y[new_place] = index, weight, y
