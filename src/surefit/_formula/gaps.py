"""Predictions for rows that training does not determine, when factors interact.

A combination of known levels may never have occurred, and an unseen level's average may run over
combinations that are empty or separated. Their coefficients are mere stand-ins. So such a row is
averaged over just those levels of one factor at which it can be estimated.
"""

from collections.abc import Callable, Sequence

import numpy as np

from surefit._design.design import Factor
from surefit._formula.assembly import Encoded, Terms
from surefit._types import Floats, Integers, Mask

# (rows, their encoded variables) -> their predictors, followed by their products with the probes.
Predict = Callable[[Integers, Sequence[Encoded]], Floats]

_NOISE = 1e-6


def is_undetermined(probed: Floats) -> Mask:
    """A probe is a direction that changes no training prediction. These rows it does change."""
    return np.asarray((np.abs(probed) > _NOISE).any(axis=0))


def take_rows(part: Encoded, rows: Integers) -> Encoded:
    if isinstance(part, Terms):
        return Terms(part.matrix[rows])
    return Factor(part.codes[rows], part.n_levels) if isinstance(part, Factor) else part[:, rows]


def average_over_levels(
    eta: Floats,
    rows: Integers,
    encoded: Sequence[Encoded],
    variable: int,
    shares: Floats,
    predict: Predict,
) -> Integers:
    """Set `eta` in `rows` to the average over the variable's estimable levels.

    Gives the rows that have none, which are left as they were.
    """
    parts = [take_rows(part, rows) for part in encoded]
    total, weight = np.zeros((len(eta), len(rows))), np.zeros(len(rows))
    for level in np.flatnonzero(shares):
        parts[variable] = Factor(np.full(len(rows), level, np.int32), len(shares))
        found = predict(rows, parts)
        share = shares[level] * ~is_undetermined(found[len(eta) :])
        total += share * found[: len(eta)]
        weight += share
    done = weight > 0
    eta[:, rows[done]] = total[:, done] / weight[done]
    return rows[~done]
