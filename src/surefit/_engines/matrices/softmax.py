"""Probabilities from rows of log scores, which are too short for NumPy's reductions to be quick."""

from surefit._runtime import scalar
from surefit._runtime.compiling import kernel
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats

_BLOCK_ROWS = 256


def as_probabilities(logs: Floats) -> Floats:
    """Overwrites `logs`, which is in C order."""
    chunks = row_chunks(len(logs), 10 + 6 * logs.shape[1])

    def convert(start: int) -> None:
        own = logs[start : start + chunks.step]
        _softmax(own, own.reshape(-1))

    for_each(convert, chunks)
    return logs


@kernel
def _softmax(logs: Floats, flat: Floats) -> None:
    width = logs.shape[1]
    for first in range(0, len(logs), _BLOCK_ROWS):
        block, cells = (
            logs[first : first + _BLOCK_ROWS],
            flat[first * width : (first + _BLOCK_ROWS) * width],
        )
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
