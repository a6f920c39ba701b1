"""Target statistics: a category's levels as numbers, which no row learns from its own response.

A level's number is the shrunken Newton step that its rows would take from the null model. A
training row sees only the rows before it in some order. Other rows see all training rows.
"""

from typing import NamedTuple

import numpy as np

from surefit._runtime.compiling import kernel
from surefit._types import Array, Floats, Integers

_LEAST_PRIOR_ROWS, _MOST_PRIOR_ROWS = 1.0, 50.0


class Order(NamedTuple):
    """The training rows in turn. Any with equal `keys` do not see each other."""

    rows: Integers
    keys: Integers


def order_of(n_rows: int, keys: Integers | None, seed: int) -> Order:
    if keys is None:
        return Order(np.random.default_rng(seed).permutation(n_rows), np.empty(0, np.int64))
    rows = np.argsort(keys, kind="stable")
    return Order(rows, keys[rows].astype(np.int64))


def level_steps(codes: Integers, n_levels: int, terms: Floats) -> tuple[Floats, float]:
    """The step of each level, then 0 for a new one; and the curvature that shrinks them.

    That is the ratio of the variances within and between levels, by the method of moments.
    """
    score, curvature = (np.bincount(codes, part, n_levels + 1) for part in terms)
    total, seen = curvature.sum(), curvature > 0
    if not total > 0:
        return np.zeros(n_levels + 1), 1.0
    within = np.einsum("i,i", terms[0], terms[0]) / total
    between = ((score[seen] ** 2 / curvature[seen]).sum() - within * seen.sum()) / total
    low, high = (rows * total / len(codes) for rows in (_LEAST_PRIOR_ROWS, _MOST_PRIOR_ROWS))
    prior = max(within / between, low) if between * high > within else high
    return score / (curvature + prior), float(prior)


def ordered_steps(codes: Integers, n_levels: int, terms: Floats, order: Order) -> Array:
    """For each of `codes`, of which those past the rows of `terms` are held out."""
    n_training, codes = terms.shape[1], codes.astype(np.int32)
    steps, prior = level_steps(codes[:n_training], n_levels, terms)
    values = np.empty(len(codes), np.float32)
    values[n_training:] = steps[codes[n_training:]]
    _fill_in_order(codes, terms, *order, prior, np.zeros((n_levels, 2)), values)
    return values


@kernel
def _fill_in_order(
    codes: Integers,
    terms: Floats,
    rows: Integers,
    keys: Integers,
    prior: float,
    sums: Floats,
    values: Array,
) -> None:
    seen = 0
    for k in range(len(rows)):
        if not len(keys) or keys[k] != keys[seen]:
            for row in rows[seen:k]:
                sums[codes[row], 0] += terms[0, row]
                sums[codes[row], 1] += terms[1, row]
            seen = k
        own = sums[codes[rows[k]]]
        values[rows[k]] = own[0] / (own[1] + prior)
