"""Winners and probabilities from rows of log scores, too short for NumPy to reduce quickly."""

from functools import partial

import numpy as np

from surefit._engines.distances.points import in_chunks
from surefit._runtime import scalar
from surefit._runtime.compiling import kernel
from surefit._runtime.intrinsics import greater, select
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_BLOCK_ROWS = 256


def as_probabilities(logs: Floats) -> Floats:
    """Overwrites `logs`, which is in C order."""
    chunks = row_chunks(len(logs), 10 + 6 * logs.shape[1])

    def convert(start: int) -> None:
        own = logs[start : start + chunks.step]
        _softmax(own, own.reshape(-1))

    for_each(convert, chunks)
    return logs


def winners(logs: Floats) -> Integers:
    """As `argmax` of each row, but -1 where the greatest is not finite or there is a NaN."""
    out = np.empty(len(logs), np.intp)
    in_chunks(partial(_find_winners, logs, out), len(logs), 4 + 2 * logs.shape[1])
    return out


@kernel
def _find_winners(logs: Floats, out: Integers, start: int, stop: int) -> None:
    rows, found = logs[start:stop], out[start:stop]
    for row in range(len(rows)):
        best, top, has_null = 0.0, -np.inf, False
        for k in range(rows.shape[1]):
            value = rows[row, k]
            best, top = select(value > top, float(k), best), greater(value, top)
            has_null |= value != value
        found[row] = -1 if has_null or abs(top) == np.inf else int(best)


@kernel
def _softmax(logs: Floats, flat: Floats) -> None:
    width = logs.shape[1]
    for first in range(0, len(logs), _BLOCK_ROWS):
        block = logs[first : first + _BLOCK_ROWS]
        cells = flat[first * width : (first + _BLOCK_ROWS) * width]
        for row in range(len(block)):
            top = block[row, 0]
            for k in range(1, width):
                top = scalar.maximum(top, block[row, k])
            for k in range(width):
                block[row, k] -= top
        for cell in range(len(cells)):
            root = scalar.exp(cells[cell] / 2)  # as `exp` itself flushes subnormal results
            cells[cell] = root * root
        for row in range(len(block)):
            total = 0.0
            for k in range(width):
                total += block[row, k]
            for k in range(width):
                block[row, k] /= total
