"""Columns too small for a pass, whose state holds their squares in the user's units."""

import numpy as np

from surefit._data.scan import HIGH, LOW
from surefit._design.design import Design
from surefit._engines.descent.state import Descent, Memory
from surefit._types import Integers

LEAST_SIZE = 1e-140


def tiny_columns(design: Design, before: Memory | None) -> Integers:
    """Those that are not all zero in this chunk, and stay under `LEAST_SIZE`.

    After stochastic steps, a dense one must always have, and sparse ones are not judged.
    """
    found, width = design.dense.scan().found, design.dense.width
    sizes = np.maximum(-found[LOW], found[HIGH])
    if isinstance(before, Descent):
        sizes = np.maximum(sizes, abs(before.centre) + before.reach)
    elif design.sparse is not None and (abs(design.sparse.data) < LEAST_SIZE).any():
        sizes = np.concatenate([sizes, np.ones(1), np.zeros(design.sparse.shape[1])])
        np.maximum.at(sizes[width + 1 :], design.sparse.indices, abs(design.sparse.data))
    (cells,) = ((sizes > 0) & (sizes < LEAST_SIZE)).nonzero()
    return np.flatnonzero(np.isin(design.cells, cells)) if len(cells) else cells
