"""A tree's rows, and its random numbers."""

from dataclasses import dataclass

import numpy as np

from surefit._runtime.compiling import helper, inline
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Index, Integers

ABSENT = 2**32 - 1


@dataclass(frozen=True)
class Rows(Pinned):
    """The rows of positive weight. Each node's are adjacent."""

    origin: Integers  # each one's number in the table, in uint32
    weight: Floats
    y: Floats


@dataclass(frozen=True)
class Draw(Pinned):
    """All the rows, and how each tree draws its own from them, with replacement."""

    y: Floats
    weight: Floats
    units: Integers  # of each row, if whole groups are drawn; or else empty
    n_draws: int  # 0 to use every row once
    counts: Integers  # how often the last tree drew each unit
    state: Integers


def new_rows(size: int) -> Rows:
    return Rows(np.empty(size + 1, np.uint32), np.empty(size + 1), np.empty(size + 1))


@inline
def below(state: Integers, bound: int) -> int:
    """A random whole number under `bound`, which is under 2**32. The generator is SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32)))


@helper
def take_rows(draw: Draw, seed: int, rows: Rows) -> int:
    """Fill `rows` with a tree's own, and give their number."""
    counts, state, count = draw.counts, draw.state, np.uint64(0)
    for unit in range(len(counts)):
        counts[unit] = not draw.n_draws
    state[0] = seed + np.uint64(2**63)  # not the tree's own stream, which picks the features
    for _ in range(draw.n_draws):
        counts[np.uint32(below(state, len(counts)))] += 1
    for row in range(len(draw.y)):
        weight = draw.weight[row] * counts[draw.units[row] if len(draw.units) else row]
        rows.origin[count], rows.weight[count], rows.y[count] = row, weight, draw.y[row]
        count += np.uint64(weight > 0)
    return int(np.int64(count))


@inline
def copy_row(source: Rows, place: Index, target: Rows, new_place: Index) -> None:
    index, weight, y = source.origin[place], source.weight[place], source.y[place]
    target.origin[new_place], target.weight[new_place], target.y[new_place] = index, weight, y
