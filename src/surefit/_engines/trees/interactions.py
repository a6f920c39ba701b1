"""Which pairs of columns explain what no sum of one-column effects can.

This is the screen of Lou, Caruana, Gehrke and Hooker's GA2M, run on a model's predictions: fit an
additive model to them, and see how much of the rest a table of each pair holds. On real rows it is
not misled by correlated columns, nor by strong main effects.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
import scipy.special

from surefit._runtime.compiling import kernel
from surefit._runtime.threads import parallel_map
from surefit._types import Floats, Integers

_SWEEPS = 40
_MOST_PIECES, _ROWS_A_PIECE = 24, 8  # of the additive fit, whose rows all columns share
_MOST_BANDS, _ROWS_A_CELL = 8, 40  # of a pair's table
_MOST_LEVELS = 32
_MOST_STEP = 2.0  # of a log-odds in one sweep


class _Pieces(NamedTuple):
    """Each column's effect is a line on each piece of its range. Arrays are (column, row)."""

    piece: Integers
    position: Floats


def strongest_pairs(
    columns: list[Floats],
    is_level: list[bool],
    pairs: list[tuple[int, int]],
    outputs: Floats,
    weight: Floats,
    are_shares: bool,
    k: int,
) -> list[tuple[int, int]]:
    """`outputs` is (row, output). Shares are taken to add up on the scale of their log-odds.

    Each pair is scored on what the pairs before it leave, so near copies of one do not follow it.
    """
    n_rows = len(weight)
    n_pieces = min(max(n_rows // (_ROWS_A_PIECE * len(columns)), 1), _MOST_PIECES)
    n_bands = min(max(math.isqrt(n_rows // _ROWS_A_CELL), 2), _MOST_BANDS)
    kinds = list(zip(columns, is_level, strict=True))
    piece = np.array([_bands(*kind, n_pieces, n_rows // _ROWS_A_PIECE) for kind in kinds])
    pieces = _Pieces(piece, np.array([_positions(*kind) for kind in kinds]))
    bands = np.array([_bands(*kind, n_bands, _MOST_LEVELS) for kind in kinds])
    if not are_shares:
        outputs = outputs - outputs[0]
        outputs = outputs / (np.abs(outputs).max() or 1.0)
    weight = weight / weight.mean()
    fits = parallel_map(
        lambda y: _beyond_additive(pieces, y, weight, are_shares), list(outputs.T.copy())
    )
    scores, information = (np.array(part) for part in zip(*fits, strict=True))
    return _greedy_pairs(bands, pairs, scores, information, k)


def _bands(values: Floats, is_level: bool, n_bands: int, most_levels: int) -> Integers:
    """Numbers in bands of equal count, or the commonest levels; nulls and other levels in 0."""
    is_known = ~np.isnan(values)
    distinct, ranks, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    if is_level:
        band = 1 + np.argsort(np.argsort(-counts, kind="stable"))
        band[band > most_levels] = 0
    elif len(distinct) <= n_bands:
        band = 1 + np.arange(len(distinct))
    else:
        band = 1 + (np.cumsum(counts) - (counts + 1) // 2) * n_bands // len(ranks)
    bands = np.zeros(len(values), np.uint32)
    bands[is_known] = band[ranks]
    return bands


def _positions(values: Floats, is_level: bool) -> Floats:
    is_finite = np.isfinite(values)
    if is_level or not is_finite.any():
        return np.zeros(len(values))
    low, high = values[is_finite].min() / 2, values[is_finite].max() / 2
    return np.asarray(np.nan_to_num((np.clip(values / 2, low, high) - low) / (high - low or 1.0)))


def _beyond_additive(
    pieces: _Pieces, y: Floats, weight: Floats, is_share: bool
) -> tuple[Floats, Floats]:
    """Each row's score and information, at an additive fit found by backfitting."""
    fitted, room = np.zeros(len(y)), np.empty((int(pieces.piece.max()) + 1, 5))
    for _ in range(_SWEEPS + 1):
        mean = scipy.special.expit(fitted) if is_share else fitted
        information = weight * np.maximum(mean * (1 - mean), 1e-3) if is_share else weight
        score = weight * (y - mean)
        step = score / information
        _sweep(pieces.piece, pieces.position, information, step, room)
        step = score / information - step
        fitted = fitted + (np.clip(step, -_MOST_STEP, _MOST_STEP) if is_share else step)
    return score, information


@kernel
def _sweep(
    piece: Integers, position: Floats, weight: Floats, residual: Floats, sums: Floats
) -> None:
    """Take out of `residual` each column's least-squares lines in turn."""
    for column in range(len(piece)):
        sums[:] = 0
        for row in range(len(weight)):
            own, w, x = sums[piece[column, row]], weight[row], position[column, row]
            own[0] += w
            own[1] += w * x
            own[2] += w * x * x
            own[3] += w * residual[row]
            own[4] += w * x * residual[row]
        for own in sums:
            centre, mean = own[1] / own[0], own[3] / own[0]
            spread = own[2] - centre * own[1]
            slope = (own[4] - mean * own[1]) / spread if spread > 1e-10 * own[2] else 0.0
            own[0], own[1] = mean - slope * centre, slope
        for row in range(len(weight)):
            own = sums[piece[column, row]]
            residual[row] -= own[0] + own[1] * position[column, row]


def _greedy_pairs(
    bands: Integers, pairs: list[tuple[int, int]], scores: Floats, information: Floats, k: int
) -> list[tuple[int, int]]:
    """A pair seldom gains strength as others are taken out, so only the leader is rescored."""
    width = int(bands.max()) + 1

    def strength(pair: tuple[int, int], take_out: bool = False) -> float:
        first, second, room = bands[pair[0]], bands[pair[1]], np.empty((width, width, 3))
        return _table_strength(first, second, scores, information, take_out, room)

    waiting = sorted((-strength(pair), pair, 0) for pair in pairs)
    chosen: list[tuple[int, int]] = []
    while waiting and len(chosen) < k:
        _, pair, n_before = heapq.heappop(waiting)
        if n_before < len(chosen):
            heapq.heappush(waiting, (-strength(pair), pair, len(chosen)))
        else:
            strength(pair, take_out=True)
            chosen.append(pair)
    return chosen


@kernel
def _table_strength(
    first: Integers,
    second: Integers,
    scores: Floats,
    information: Floats,
    take_out: bool,
    sums: Floats,
) -> float:
    """The sum of squares that the cells' means explain, less what chance would give them."""
    strength = 0.0
    for output in range(len(scores)):
        sums[:] = 0
        score, weight = scores[output], information[output]
        for row in range(len(score)):
            cell = sums[first[row], second[row]]
            cell[0] += score[row]
            cell[1] += score[row] * score[row]
            cell[2] += weight[row]
        for line in sums:
            for cell in line:
                strength += (cell[0] * cell[0] - cell[1]) / cell[2] if cell[2] else 0.0
        for row in range(len(score) if take_out else 0):
            cell = sums[first[row], second[row]]
            score[row] -= weight[row] * cell[0] / cell[2]
    return strength
