"""What the rounds of boosting read and write."""

from dataclasses import dataclass

import numpy as np

from surefit._engines.boosting.grower import Grower
from surefit._runtime.compiling import inline
from surefit._runtime.crew import crew_size, share_of
from surefit._runtime.pinned import Pinned
from surefit._types import Array, Floats, Integers

TRAINING, HELD_OUT = range(2)  # of `bounds`
# Of a worker's `tasks`. One that the fit does not need is 0, and is never compiled.
ADAPT, MEASURE, KEEP, QUANTISE, ROUTE, SELECT, ORDER, UPDATE, GROW = range(9)
TREES, CLOSE = range(2)  # of a booster's
SCORE, CURVATURE, COVER = range(3)  # of a leaf's sums
COPIES = 4  # neighbouring rows add to different copies, so that none waits for the one before
MAGNITUDE, SQUARES = SCORE, COVER  # of the sums that set a tree's scale

# The tree that a worker is on.
TURN = np.dtype(
    [
        ("output", "i8"), ("parameter", "f8"), ("score_scale", "f8"), ("curvature_scale", "f8"),
        ("least_kept", "f8"), ("n_moves", "i8"), ("n_leaves", "i8"), ("rate", "f8"),
    ]
)  # fmt: skip


@dataclass(frozen=True)
class Course(Pinned):
    """The rows, with the held-out ones last, and how each tree steps along their loss.

    Floats are summed in *chunks* of rows, which do not depend on the number of threads.
    """

    y: Floats
    weight: Floats  # empty without weights
    scores: Floats  # (output, row)
    normaliser: Floats  # the softmax's log-sum-exp; empty for other losses
    bounds: Integers  # (TRAINING or HELD_OUT, chunk): its first row, and lastly the end
    terms: int  # the address of a `TermsKernel`
    kind: int
    parameter: float
    total_weight: float
    repeats: int  # whether a weight must give the same bits as that many copies of the row
    learning_rate: float
    haste: float
    knee: float  # a longer step grows only as its logarithm
    sampling_rate: float
    kept_share: float  # the rows of largest score, which are always sampled
    dither: Floats  # added before rounding down
    seed: int


@dataclass(frozen=True)
class Worker(Pinned):
    """Adds one tree at a time, alone or with a crew."""

    course: Course
    grower: Grower
    tasks: Integers
    turn: Array
    terms: Floats  # (SCORE or CURVATURE, training row), unweighted
    leaves: Integers  # of each row
    sums: Floats  # (chunk, leaf, SCORE, CURVATURE or COVER)
    copies: Floats  # (share, flat (leaf, copy, sum)); zeros between uses
    totals: Integers  # of each shard's packed rows
    moves: Array
    leaf_nodes: Integers
    node_leaves: Integers
    values: Floats  # of each leaf
    spare: Floats  # (share, 2, row of a tile)
    spare_codes: Integers  # (share, row of a tile); zeros between uses
    sample: Floats
    sample_sizes: Integers


@dataclass(frozen=True)
class Booster(Pinned):
    """Either the outputs are shared among several workers, or the rows among one worker's crew."""

    worker: Worker
    workers: Integers  # their addresses
    outputs_board: Integers
    rows_board: Integers
    tasks: Integers
    clock: Integers  # the round, and its place in the batch
    spare: Floats
    chunk_losses: Floats
    # For each round of a batch.
    losses: Floats  # the held-out rows' weighted deviance
    sizes: Integers  # (round, output)
    trees: Array  # (round, output, node)


@inline
def chunks_of(course: Course, board: Integers, share: int) -> range:
    return share_of(course.bounds.shape[1] - 1, share, crew_size(board))


@inline
def weight_at(weight: Floats, row: int) -> float:
    return float(weight[row]) if len(weight) else 1.0
