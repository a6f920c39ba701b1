"""The shape of the weak prior that keeps a pass's Newton steps finite.

It expects each coefficient to be of the order of one over its column's size. That is far from true
of columns that nearly cancel, such as a year and its square, so it is relaxed along their contrast.
"""

import numpy as np

from surefit._design.design import Design
from surefit._types import Floats

_LEAST_SAMPLE, _SAMPLED_PER_COLUMN = 1000, 10
# Eigenvalues of the columns' cosines. Below the first is aliasing, which only the prior settles.
_ALIASED, _NEARLY_ALIASED = 1e-13, 0.01


def sampled_gram(design: Design) -> Floats:
    """An estimate of the unweighted Gram matrix."""
    size = max(_LEAST_SAMPLE, _SAMPLED_PER_COLUMN * design.n_columns)
    if design.n_rows <= 2 * size:
        return np.asarray(design.gram())
    rows = np.sort(np.random.default_rng(0).integers(design.n_rows, size=size))
    return np.asarray(design.take(rows).gram(np.full(size, design.n_rows / size)))


def prior_precision(precisions: Floats, gram: Floats) -> Floats:
    """`diag(precisions)`, but along such a contrast in proportion to its square in `gram`."""
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    is_near = (values > _ALIASED) & (values < _NEARLY_ALIASED)
    contrasts, released = vectors[:, is_near], 1 - np.sqrt(values[is_near] / _NEARLY_ALIASED)
    held = np.eye(len(gram)) - contrasts * released @ contrasts.T
    root = (np.sqrt(precisions) / sizes)[:, None] * held * sizes
    return np.asarray(root.T @ root)
