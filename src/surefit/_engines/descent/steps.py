"""The compiled steps. A loss's own row function sees a batch of rows at a time.

Dense columns step together, by a matrix. Each *coded* column, a level or a sparse one, has a step
of its own and moves with every row that holds it. Scores and curvatures are divided by the current
dispersion, so no constant depends on the unit of the response or of the weights.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._data.memory import SPAN, is_row_major, prefetch_share, read_column
from surefit._design.dense_tile import load_columns, load_rows
from surefit._design.sweep import Batch, Rows, _load_roles
from surefit._design.tile import Tile, add_gradient, add_predictor
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import (
    LANES,
    broadcast,
    call,
    fma,
    greater,
    lane_sum,
    lesser,
    load,
    prefetch,
    start_of,
)
from surefit._runtime.pinned import Pinned
from surefit._types import Floats, Integers

BATCH = 32
AHEAD = np.uint32(48)  # entries whose state is being fetched

# A coded column's state. Its coefficient is PULL / (STIFFNESS + prior), so a penalty that grows
# with the rows needs no visit to the column. HISTORY / STIFFNESS^3 is the coefficient's average.
PULL, STIFFNESS, HISTORY, LARGEST_SQUARE = range(4)
# An output's running sums. The first three forget old rows.
SQUARES, CURVATURE, COUNT, PRECISION, AVERAGED, LEAST_DISPERSION = range(6)
# What holds for an output during a round, and what its rows add up between dense steps.
PRIOR, THRESHOLD, DENSE_STIFFNESS, WEIGHT = range(4)
# Sums over all rows, and what is left over for the next batch.
ROWS, TOTAL_WEIGHT, CREDIT, SAMPLED = range(4)

_FORGETTING = 8.0  # the dispersion is that of the last eighth of the rows,
_LEAST_MEMORY = 128.0  # or of this many
_MOST_MOVE = 2.0  # of a row's predictor in one step
_MOST_FORESIGHT = 10.0
_MOST_SURPRISE = 0.25  # the share by which one batch can raise a running sum


@dataclass(frozen=True)
class Chunk(Pinned):
    dense: Integers  # a `Numbers` layout
    affine: Floats
    codes: Integers  # a `Numbers` layout, with a column for each factor
    level_starts: Integers  # each factor's first coded column
    indptr: Integers  # these three are CSR; `indptr` is empty if there are no sparse columns
    indices: Integers
    data: Floats
    n_rows: int


@dataclass(frozen=True)
class Learner(Pinned):
    plane: Floats  # (output, dense slot)
    average: Floats
    coded: Floats  # (output, coded column, field)
    tallies: Floats  # (output, field)
    clock: Floats
    pace: Floats  # (output, field)
    gradient: Floats  # (output, dense slot), since the last dense step
    inverses: Floats  # (output, slot, slot); or one for all outputs
    dense_penalty: Floats  # the square of each slot's spread
    coded_penalty: Floats  # the same; empty for ones
    alpha: float  # the penalty for each unit of weight
    fixed_penalty: float
    final_weight: float  # of all rows, at the end of the chunk
    unit: float  # the natural size of a move, or infinity if any move is safe


@dataclass(frozen=True)
class Round(Pinned):
    starts: Integers  # the first row of each span, in the order of visit
    dense_every: int  # batches between dense steps; 0 only measures
    scales: Floats  # a row's importance is its curvature times these times its squares
    quota: float  # the importance that a sampled row stands for
    sample: Floats  # (row, dense slot)
    sample_weight: Floats  # (output, row)


@dataclass(frozen=True)
class Scratch(Pinned):
    staged: Floats  # (lane, row)
    addresses: Integers
    bounds: Integers  # row r has the entries bounds[r]:bounds[r + 1]
    columns: Integers  # of each entry
    values: Floats
    steps: Floats
    coefs: Floats
    stale: Floats  # (output, row): the coded columns' part of the predictor at the batch's start
    move: Floats  # (dense slot,)
    tiles: Floats  # the dense columns of each batch since the last dense step
    curvatures: Floats  # (batch, output, row), of the same


@helper
def _load_entries(chunk: Chunk, first: int, count: int, work: Scratch) -> None:
    bounds, columns, values, n_factors = work.bounds, work.columns, work.values, len(chunk.codes)
    for row in range(count):
        start = stop = 0
        if len(chunk.indptr):
            start, stop = chunk.indptr[first + row], chunk.indptr[first + row + 1]
        into = bounds[row] + n_factors
        bounds[row + 1] = into + stop - start
        indices, data = chunk.indices[start:], chunk.data[start:]
        row_columns, row_values = columns[into:], values[into:]
        for entry in range(stop - start):
            row_columns[entry], row_values[entry] = indices[entry], data[entry]
    codes = work.staged[0]
    for factor in range(n_factors):
        read_column(chunk.codes, factor, first, count, codes)
        for row in range(count):
            at = np.uint32(bounds[row] + factor)
            columns[at], values[at] = np.int32(codes[row]) + chunk.level_starts[factor], 1.0


@inline
def penalty_of(learner: Learner, output: int) -> float:
    """So far, and like the scores divided by the dispersion."""
    per_weight = learner.alpha + learner.fixed_penalty / max(learner.clock[TOTAL_WEIGHT], 1e-300)
    return float(per_weight * learner.tallies[output, PRECISION])


class _Prior(NamedTuple):
    penalty: float
    foreseen: float  # the penalty at the end of the chunk
    spreads: Floats
    weak: float


@inline
def _prior_of(learner: Learner, k: int) -> _Prior:
    penalty = penalty_of(learner, k)
    growth = learner.final_weight / max(learner.clock[TOTAL_WEIGHT], 1e-300) if learner.alpha else 1
    return _Prior(penalty, penalty * growth, learner.coded_penalty, learner.pace[k, PRIOR])


@inline
def _firmness(state: Floats, column: int, prior: _Prior) -> float:
    """With the user's penalty, or a weak one in the column's own unit if that is larger.

    The weak one rises towards what the user's will be, lest early rows overfit rare columns.
    """
    spread = prior.spreads[column] if len(prior.spreads) else 1.0
    weak = fma(prior.weak, state[column, LARGEST_SQUARE], 1e-300)
    weak = greater(lesser(prior.foreseen * spread, _MOST_FORESIGHT * weak), weak)
    return float(state[column, STIFFNESS] + greater(prior.penalty * spread, weak))


@helper
def _add_coded(learner: Learner, k: int, count: int, work: Scratch, eta: Floats) -> None:
    state, prior, bounds = learner.coded[k], _prior_of(learner, k), work.bounds
    columns, values = work.columns, work.values
    for entry in range(min(bounds[count], AHEAD)):
        prefetch(start_of(state) + 32 * np.int64(columns[entry]))
    for row in range(count):
        total = 0.0
        for entry in range(bounds[row], bounds[row + 1]):
            prefetch(start_of(state) + 32 * np.int64(columns[entry + AHEAD]))
            column, x = columns[entry], values[entry]
            state[column, LARGEST_SQUARE] = greater(x * x, state[column, LARGEST_SQUARE])
            total += x * state[column, PULL] / _firmness(state, column, prior)
        work.stale[k, row] = total
        eta[row] += total


@helper
def _step_coded(
    learner: Learner, k: int, count: int, work: Scratch, scores: Floats, curvatures: Floats
) -> None:
    """A Kalman filter's step with a diagonal covariance, until a column is well known.

    From there its step falls only as the root of its information, so that correlated columns keep
    converging, and averaging removes the noise.
    """
    state, prior, threshold = learner.coded[k], _prior_of(learner, k), learner.pace[k, THRESHOLD]
    columns, values = work.columns, work.values
    steps, coefs, most = work.steps, work.coefs, _MOST_MOVE * learner.unit
    for row in range(count):
        start, stop, moved, variance = work.bounds[row], work.bounds[row + 1], 0.0, 0.0
        for entry in range(start, stop):
            column, x = columns[entry], values[entry]
            steps[entry] = step = 1.0 / _firmness(state, column, prior)
            coefs[entry] = coef = state[column, PULL] * step
            moved, variance = moved + x * coef, variance + x * x * step
        # Earlier rows of the batch have moved the predictor since the loss saw it.
        scores[row] -= curvatures[row] * (moved - work.stale[k, row])
        damping = 1.0 / (1.0 + curvatures[row] * variance)
        push, gain = scores[row] * damping, curvatures[row] * damping
        if abs(push) * variance > most:
            push = math.copysign(most / variance, push)
        for entry in range(start, stop):
            column, x, step = columns[entry], values[entry], steps[entry]
            added = gain * x * x * lesser(threshold * state[column, LARGEST_SQUARE] * step, 1.0)
            before, coef = state[column, STIFFNESS], fma(push * x, step, coefs[entry])
            state[column, PULL] += fma(added, coef, push * x)
            state[column, STIFFNESS] = after = before + added
            state[column, HISTORY] += coef * added * fma(3.0 * before, after, added * added)


@helper
def _weigh_by_precision(learner: Learner, k: int, count: int, batch: Batch) -> None:
    """Divide by the dispersion of earlier rows, and then count these in it."""
    tally, scores, curvatures = learner.tallies[k], batch.score[k], batch.curvature[k]
    squares = curvature = weight = 0.0
    for row in range(count):
        squares = fma(scores[row], scores[row], squares)
        curvature, weight = curvature + curvatures[row], weight + batch.weight[row]
    precision = 1.0 / dispersion_of(tally)
    for row in range(count):
        scores[row] *= precision
        curvatures[row] *= precision
    kept = 1.0 - count / max(learner.clock[ROWS] / _FORGETTING, _LEAST_MEMORY)
    if learner.clock[ROWS] > 2 * _LEAST_MEMORY:
        squares = min(squares, _MOST_SURPRISE * tally[CURVATURE] / precision)
        curvature = min(curvature, _MOST_SURPRISE * tally[CURVATURE])
    tally[SQUARES] = kept * tally[SQUARES] + squares
    tally[CURVATURE] = kept * tally[CURVATURE] + curvature
    tally[COUNT] = kept * tally[COUNT] + count
    tally[PRECISION] += weight * precision
    learner.pace[k, WEIGHT] += weight * precision


@inline
def dispersion_of(tally: Floats) -> float:
    return float(max(tally[SQUARES] / max(tally[CURVATURE], 1e-300), tally[LEAST_DISPERSION]))


@inline
def _tile(work: Scratch, position: int, like: Tile) -> Tile:
    return Tile(work.tiles[position], like.levels, like.bounds, like.slots, like.values)


@helper
def _step_dense(learner: Learner, k: int, n_batches: int, work: Scratch, batch: Batch) -> None:
    pace, tally, plane, move = learner.pace[k], learner.tallies[k], learner.plane[k], work.move
    inverse, gradient = learner.inverses[k % len(learner.inverses)], learner.gradient[k]
    share = penalty_of(learner, k) * pace[WEIGHT] / tally[PRECISION]
    for slot in range(len(plane)):
        gradient[slot] -= share * learner.dense_penalty[slot] * plane[slot]
    decrement = bend = largest = 0.0
    for slot in range(len(plane)):
        products = broadcast(0.0)
        for other in range(0, len(plane), LANES):
            products = fma(load(inverse, (slot, other)), load(gradient, (other,)), products)
        move[slot] = lane_sum(products)
        decrement += move[slot] * gradient[slot]
        bend += share * learner.dense_penalty[slot] * move[slot] * move[slot]
    # The rows' own curvature along the move stops an outlier from making it overshoot.
    changes = batch.scratch[0]
    for position in range(n_batches):
        for row in range(BATCH):
            changes[row] = 0.0
        add_predictor(_tile(work, position, batch.tile), BATCH, move, changes)
        for row in range(BATCH):
            bend = fma(work.curvatures[position, k, row] * changes[row], changes[row], bend)
            largest = greater(abs(changes[row]), largest)
    length = 1.0 / (pace[DENSE_STIFFNESS] + bend / max(decrement, 1e-300))
    length = min(length, _MOST_MOVE * learner.unit / max(largest, 1e-300))
    importance = pace[WEIGHT] * math.sqrt(learner.clock[ROWS])
    tally[AVERAGED] += importance
    rate, average = importance / tally[AVERAGED], learner.average[k]
    for slot in range(len(plane)):
        plane[slot] += length * move[slot]
        average[slot] += rate * (plane[slot] - average[slot])
        gradient[slot] = 0.0
    pace[WEIGHT] = 0.0


@helper
def _sample_rows(clock: Floats, plan: Round, count: int, tile: Tile, curvatures: Floats) -> None:
    """Keep rows for the dense columns' Hessian, in proportion to what they would add to it."""
    dense, credit, into = tile.dense, clock[CREDIT], int(clock[SAMPLED])
    for row in range(count):
        total, size = 0.0, broadcast(0.0)
        for k in range(len(curvatures)):
            total += curvatures[k, row]
        for panel in range(len(dense)):
            x = load(dense, (panel, row, 0))
            size = fma(x * x, load(plan.scales, (panel * LANES,)), size)
        importance = total * lane_sum(size)
        credit += lesser(importance, plan.quota)
        if credit >= plan.quota and importance > 0.0 and into < len(plan.sample):
            for slot in range(plan.sample.shape[1]):
                plan.sample[into, slot] = dense[slot // LANES, row, slot % LANES]
            for k in range(len(curvatures)):
                plan.sample_weight[k, into] = curvatures[k, row] * max(plan.quota / importance, 1)
            credit, into = credit - plan.quota, into + 1
    clock[CREDIT], clock[SAMPLED] = min(credit, plan.quota), into


@helper
def _load_batch(
    chunk: Chunk, rows: Rows, first: int, count: int, work: Scratch, tile: Tile, batch: Batch
) -> None:
    if is_row_major(chunk.dense):
        load_rows(chunk.dense, first, count, chunk.affine, tile.dense)
    else:
        load_columns(
            chunk.dense, first, count, chunk.affine, work.staged, work.addresses, tile.dense
        )
    if len(work.values):
        _load_entries(chunk, first, count, work)
    _load_roles(rows, first, count, batch)


@kernel
def run_round(
    chunk: Chunk,
    function: int,
    rows: Rows,
    learner: Learner,
    plan: Round,
    work: Scratch,
    batch: Batch,
) -> None:
    """`batch.totals` gains the loss of each row, taken before the row is learned."""
    clock, n_outputs, has_coded = learner.clock, len(batch.eta), len(work.values) > 0
    position = 0
    for visit, span in enumerate(plan.starts):
        stop = min(span + SPAN, chunk.n_rows)
        following = plan.starts[min(visit + 1, len(plan.starts) - 1)]
        for first in range(span, stop, BATCH):
            count, tile = min(BATCH, stop - first), _tile(work, position, batch.tile)
            if first + BATCH >= stop:
                prefetch_share(chunk.dense, following, BATCH, 0, 1)
            _load_batch(chunk, rows, first, count, work, tile, batch)
            for k in range(n_outputs):
                add_predictor(tile, count, learner.plane[k], batch.eta[k])
                if has_coded:
                    _add_coded(learner, k, count, work, batch.eta[k])
            call(function, (rows, first, count, batch))
            _sample_rows(clock, plan, count, tile, batch.curvature)
            weight = 0.0
            for row in range(count):
                weight += batch.weight[row]
            clock[ROWS], clock[TOTAL_WEIGHT] = clock[ROWS] + count, clock[TOTAL_WEIGHT] + weight
            is_last = span == plan.starts[-1] and first + count == stop
            is_due = is_last or position + 1 >= plan.dense_every
            for k in range(n_outputs):
                _weigh_by_precision(learner, k, count, batch)
                if not plan.dense_every:
                    continue
                if has_coded:
                    _step_coded(learner, k, count, work, batch.score[k], batch.curvature[k])
                add_gradient(tile, count, batch.score[k], learner.gradient[k])
                for row in range(BATCH):
                    work.curvatures[position, k, row] = batch.curvature[k, row] * (row < count)
                if is_due:
                    _step_dense(learner, k, position + 1, work, batch)
            position = 0 if is_due else position + 1


@kernel
def coded_coefficients(learner: Learner, first: int, by_cell: Floats) -> None:
    """Fill the cells from `first` on: with averages, for columns that are well known."""
    for k in range(len(by_cell)):
        state, prior, out = learner.coded[k], _prior_of(learner, k), by_cell[k, first:]
        for column in range(len(state)):
            stiffness = state[column, STIFFNESS]
            if stiffness > 2.0 * learner.pace[k, THRESHOLD] * state[column, LARGEST_SQUARE]:
                out[column] = state[column, HISTORY] / stiffness**3
            else:
                out[column] = state[column, PULL] / _firmness(state, column, prior)


@kernel
def set_pulls(learner: Learner, first: int, by_cell: Floats) -> None:
    """Give the coded columns the coefficients of the cells from `first` on."""
    for k in range(len(by_cell)):
        state, prior = learner.coded[k], _prior_of(learner, k)
        for column in range(len(state)):
            state[column, PULL] = by_cell[k, first + column] * _firmness(state, column, prior)
