"""From the rows' scores to a tree's root: derivatives, sampling, and rounding to integers."""

import math

import numpy as np

from surefit._engines.boosting.grower import NOISE_PERIOD, SIZE, START, STOP, mixed
from surefit._engines.boosting.partition import size_of
from surefit._engines.boosting.quantiles import select_quantile, size_unit
from surefit._engines.boosting.state import (
    CURVATURE,
    MAGNITUDE,
    SCORE,
    SQUARES,
    TRAINING,
    Worker,
    chunks_of,
    weight_at,
)
from surefit._engines.trees.codes import TILE
from surefit._runtime import scalar
from surefit._runtime.compiling import helper, inline, kernel, summing_kernel
from surefit._runtime.intrinsics import call
from surefit._types import Floats, Integers

HUBER_MEDIANS = 2.0  # of the residuals' sizes: 1.35 standard deviations, if they are normal
_LEAST_HUBER_SHARE = 1e-4
_SUM_BITS = 30  # of the 31 that half a packed word has; rounding needs the rest


@summing_kernel
def measure_shard(worker: Worker, shard: int) -> None:
    """Find the rows' derivatives, and how large they are."""
    course, turn = worker.course, worker.turn[0]
    for chunk in chunks_of(course, worker.grower.board, shard):
        magnitude = curvature = squares = 0.0
        end = course.bounds[TRAINING, chunk + 1]
        for first in range(course.bounds[TRAINING, chunk], end, TILE):
            stop = min(first + TILE, end)
            eta, weight = course.scores[turn["output"], first:stop], course.weight[first:stop]
            if len(course.normaliser):
                spare, normaliser = worker.spare[shard, : len(eta)], course.normaliser[first:]
                for row in range(len(eta)):
                    spare[row] = eta[row] - normaliser[row]
                eta = spare
            g, h = worker.terms[SCORE, first:stop], worker.terms[CURVATURE, first:stop]
            call(course.terms, (course.y[first:stop], eta, turn["parameter"], g, h))
            for row in range(len(g)):
                w = weight_at(weight, row)
                magnitude += w * abs(g[row])
                curvature += w * h[row]
                squares += w * g[row] * g[row] * (1.0 if course.repeats else w)
        sums = worker.sums[chunk, 0]
        sums[MAGNITUDE], sums[CURVATURE], sums[SQUARES] = magnitude, curvature, squares


@helper
def _typical_size(worker: Worker, of_residuals: bool, level: float) -> float:
    """A quantile of the nonzero residuals' sizes, or of the weighted scores', from a sample."""
    course, n_rows, count = worker.course, worker.terms.shape[1], 0
    n_draws, unit = min(len(worker.sample), n_rows), size_unit(course.total_weight)
    for draw in range(n_draws):
        first, stop = draw * n_rows // n_draws, (draw + 1) * n_rows // n_draws
        row = first + np.int64(
            mixed(worker.grower.state[0]["seed"], draw) % np.uint64(stop - first)
        )
        weight = weight_at(course.weight, row)
        if of_residuals:
            value, size = course.y[row] - course.scores[0, row], np.ceil(weight * unit)
        else:
            value, size = worker.terms[SCORE, row] * weight, 1.0
        worker.sample[count], worker.sample_sizes[count] = abs(value), size
        count += value != 0 or not of_residuals
    return select_quantile(worker.sample[:count], worker.sample_sizes[:count], level)


@inline
def _scale(total: float) -> float:
    """A power of two, so that it rounds nothing itself."""
    return math.ldexp(1.0, _SUM_BITS - max(math.frexp(total)[1], -400))


@helper
def set_scales(worker: Worker) -> None:
    """Choose the units of the packed integers, and put the rules in those units."""
    course, turn, state, rules = (
        worker.course,
        worker.turn[0],
        worker.grower.state[0],
        worker.grower.rules,
    )
    magnitude = curvature = squares = 0.0
    for sums in worker.sums[:, 0]:
        magnitude += sums[MAGNITUDE]
        curvature += sums[CURVATURE]
        squares += sums[SQUARES]
    most_gain = 1 / course.sampling_rate if course.kept_share else 1.0
    score_scale, curvature_scale = _scale(magnitude * most_gain), _scale(curvature * most_gain)
    turn["score_scale"], turn["curvature_scale"] = score_scale, curvature_scale
    state["l1"], state["l2"] = rules.l1 * score_scale, min(rules.l2 * curvature_scale, 1e25)
    state["gain_unit"] = curvature_scale / score_scale / score_scale
    state["null_gain"] = squares / curvature / state["gain_unit"]
    state["row_curvature"] = curvature * curvature_scale / course.total_weight


@kernel
def adapt_threshold(worker: Worker, _: int) -> None:
    """Huber's threshold follows the residuals down."""
    delta = HUBER_MEDIANS * _typical_size(worker, True, 0.5)
    worker.turn[0]["parameter"] = max(delta, _LEAST_HUBER_SHARE * worker.course.parameter)


@kernel
def choose_kept(worker: Worker, _: int) -> None:
    """The score above which a one-sided sample has every row."""
    worker.turn[0]["least_kept"] = _typical_size(worker, False, 1 - worker.course.kept_share)


@inline
def _draw(seed: int, row: int) -> int:
    """31 random bits. In 32-bit arithmetic, a hash vectorises."""
    x = np.uint32((np.uint32(row) ^ np.uint32(seed)) * np.uint32(0x9E3779B1))
    x = np.uint32((x ^ x >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    return np.int32(np.uint32((x ^ x >> np.uint32(13)) * np.uint32(0xC2B2AE35)) >> np.uint32(1))  # type: ignore[return-value]


@helper
def _sample_tile(worker: Worker, first: int, factors: Floats) -> None:
    """What multiplies each row: 0 if it is left out, and more than 1 if it stands for others."""
    course, least_kept = worker.course, worker.turn[0]["least_kept"]
    g, weight = worker.terms[SCORE, first:], course.weight[first:]
    seed, limit = worker.grower.state[0]["seed"], np.int32(course.sampling_rate * (2**31 - 1))
    gain = 1 / course.sampling_rate if course.kept_share else 1.0
    for row in range(len(factors)):
        drawn = scalar.where(_draw(seed, first + row) < limit, gain, 0.0)
        factors[row] = scalar.where(abs(g[row]) * weight_at(weight, row) > least_kept, 1.0, drawn)


@inline
def _pack(score: float, curvature: float, dither: float) -> int:
    high, low = np.int32(np.floor(score + dither)), np.int32(curvature + dither)
    return (np.int64(high) << 32) + np.int64(low)  # type: ignore[return-value]


@helper
def _pack_tile(worker: Worker, first: int, factors: Floats, packed: Integers) -> int:
    course, turn = worker.course, worker.turn[0]
    g, h = worker.terms[SCORE, first:], worker.terms[CURVATURE, first:]
    score_scale, curvature_scale, total = turn["score_scale"], turn["curvature_scale"], 0
    phase = mixed(worker.grower.state[0]["seed"], first) % np.uint64(NOISE_PERIOD)
    weight, dither = course.weight[first:], course.dither[phase:]
    before, after = (weight[:0], weight) if course.repeats else (weight, weight[:0])
    for row in range(len(packed)):
        factor = weight_at(factors, row) * weight_at(before, row)
        own = _pack(g[row] * factor * score_scale, h[row] * factor * curvature_scale, dither[row])
        packed[row] = own * np.int32(after[row]) if len(after) else own
        total += packed[row]
    return total


@kernel
def quantise_shard(worker: Worker, shard: int) -> None:
    """Pack a shard's rows, and list the sampled ones as its span of the root."""
    course, grower = worker.course, worker.grower
    chunks, bounds = chunks_of(course, grower.board, shard), course.bounds[TRAINING]
    start, end, total = bounds[chunks.start], bounds[chunks.stop], 0
    rows, count = grower.rows[0, start:], np.uint64(0)
    for chunk in chunks:
        for first in range(bounds[chunk], bounds[chunk + 1], TILE):
            packed = grower.packed[first : min(first + TILE, bounds[chunk + 1])]
            factors = worker.spare[shard, : len(packed) * (course.sampling_rate < 1)]
            _sample_tile(worker, first, factors)
            total += _pack_tile(worker, first, factors, packed)
            for row in range(len(factors)):
                rows[count] = first + row
                count += np.uint64(factors[row] > 0)
    if course.sampling_rate == 1:
        count = np.uint64(end - start)
        for row in range(end - start):
            rows[row] = start + row
    span, worker.totals[shard] = grower.spans[shard, 0], total
    span[START], span[STOP] = start, start + np.int64(count)
    span[SIZE] = size_of(grower.weight, rows[:count])
