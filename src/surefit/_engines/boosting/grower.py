"""What growing one tree reads and writes.

A row's score (minus its gradient) and curvature are rounded to integers, and packed in the high
and low halves of an int64. So a histogram takes one addition a row, a sibling's is an exact
difference, and no sum depends on the order of its terms, or on the number of threads.
"""

from dataclasses import dataclass

import numpy as np

from surefit._engines.boosting.bins import Bins
from surefit._runtime.compiling import inline
from surefit._runtime.pinned import Pinned
from surefit._types import Array, Floats, Integers

NONE = -1  # in place of a node or a candidate
SIZE_UNIT = 1024  # a node's size counts weight in these parts, so that its sum is exact
NOISE_PERIOD = 4096
START, STOP, SIZE = range(3)  # of a span
PARTITION, GATHER, SEARCH = range(3)  # of `tasks`

# What is kept of a node. Bins up to `cut` go left, or else the levels in `bits`.
SPLIT = np.dtype(
    [
        ("value", "f8"), ("cover", "f8"), ("gain", "f8"), ("feature", "i4"), ("left", "i4"),
        ("cut", "u1"), ("null_left", "?"), ("bits", "u1", 32),
    ],
    align=True,
)  # fmt: skip
# What growth needs of it, in the units of the packed integers.
NODE = np.dtype(
    [
        ("total", "i8"), ("left_total", "i8"), ("n_rows", "i8"), ("size", "i8"),
        ("least_curvature", "f8"), ("low", "f8"), ("high", "f8"), ("fall", "f8"), ("seed", "u8"),
        ("depth", "i4"), ("histogram", "i4"), ("n_retries", "i4"), ("is_open", "?"),
    ],
    align=True,
)  # fmt: skip
# The tree at hand, and the step that the crew is on.
STATE = np.dtype(
    [
        ("l1", "f8"), ("l2", "f8"), ("gain_unit", "f8"), ("null_gain", "f8"),
        ("row_curvature", "f8"), ("seed", "u8"), ("first", "i8"), ("second", "i8"),
        ("n_nodes", "i8"), ("builds", "?"), ("is_gathered", "?"),
    ],
    align=True,
)  # fmt: skip


@dataclass(frozen=True)
class Rules(Pinned):
    max_leaves: int
    max_depth: int
    least_size: float  # of a leaf, in rows
    l1: float
    l2: float
    min_gain: float
    column_share: float
    is_monotone: int
    jitter: Array  # float32; added to gains, in units of the gain that chance alone gives
    level_penalty: float
    level_smoothing: float


@dataclass(frozen=True)
class Grower(Pinned):
    """Each thread has a *shard* of the rows, in which each node has a *span*."""

    bins: Bins
    rules: Rules
    board: Integers
    tasks: Integers
    state: Array
    packed: Integers
    weight: Floats  # empty without weights
    rows: Integers  # (2, row): nodes of even and of odd depth
    spans: Integers  # (shard, node, START, STOP or SIZE)
    routes: Integers  # for each code, whether it goes right at the split being made
    spare_column: Integers  # zeros, or the codes of that split's scattered feature
    slots: Integers  # (shard, slot); zeros between uses
    histograms: Integers  # (leaf, candidate)
    is_tried: Array  # (first or second node, segment)
    best: Array  # float32; (share, first or second node, keys and then vector numbers)
    level_work: Integers  # (share, 3, level)
    nodes: Array
    splits: Array
    open_gains: Floats  # of each node that is a leaf and can be split; otherwise -inf


@inline
def score_of(packed: int) -> float:
    return float(packed >> 32)


@inline
def curvature_of(packed: int) -> float:
    return float(packed & 0xFFFFFFFF)


@inline
def mixed(seed: int, salt: int) -> int:
    """A new seed, by SplitMix64's finaliser."""
    z = np.uint64(seed) + np.uint64(salt + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)  # type: ignore[return-value]


@inline
def span_of(grower: Grower, shard: int, node: int) -> tuple[int, slice]:
    """An index into `rows`."""
    span = grower.spans[shard, node]
    return grower.nodes[node]["depth"] & 1, slice(span[START], span[STOP])
