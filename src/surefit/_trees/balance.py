"""A last constant for a boosted model's scores, which makes its totals or its coverage right.

A deviance discounts large amounts, so on heavy tails the predictions add up to too little. A
quantile that is fitted to some rows lies nearer the middle than new rows need.
"""

import numpy as np

from surefit._engines.boosting.ensemble import Ensemble
from surefit._engines.boosting.quantiles import weighted_quantile
from surefit._runtime.messages import warn
from surefit._trees.boosting_base import Rows
from surefit.errors import SurefitWarning

_TOLERATED_ERROR = 0.05


def to_total(rows: Rows, watched: Ensemble, final: Ensemble) -> float:
    """On a log scale, what makes the training rows' means add up to their responses."""
    objective, n_rows = rows.objective, rows.parts[0].numbers.n_rows
    scores = np.zeros(len(objective.y))
    for fold, member in zip(final.folds, final.members, strict=True):
        scores[fold.rows] += member.scores[0]
    own, scores = objective.take(slice(n_rows)), scores[:n_rows] / len(final.members)
    observed = np.average(own.y, weights=own.weight)
    predicted = np.average(np.exp(scores), weights=own.weight)
    return float(np.log(observed / predicted)) if observed > 0 and 0 < predicted < np.inf else 0.0


def warn_of_total(rows: Rows, watched: Ensemble, final: Ensemble) -> float:
    share = np.exp(-to_total(rows, watched, final))
    if abs(share - 1) > _TOLERATED_ERROR:
        warn(
            f"The predictions for the training rows add up to {share:.0%} of their true total. "
            "Pass balance=True to scale them to it, or balance=False to leave them.",
            SurefitWarning,
        )
    return 0.0


def to_coverage(rows: Rows, watched: Ensemble, final: Ensemble) -> float:
    """What puts the quantile's share of the held-out rows below their predictions."""
    held_out, scores = watched.held_out()
    own = rows.objective.take(held_out)
    return weighted_quantile(own.y - scores, own.weight, own.parameter) if len(scores) else 0.0


def outwards_to_coverage(rows: Rows, watched: Ensemble, final: Ensemble) -> float:
    """As `to_coverage`, but never towards the median.

    Held-out rows that ask for that lie at another level, as later times or a few groups do.
    """
    shift = to_coverage(rows, watched, final)
    return max(shift, 0.0) if rows.objective.parameter > 0.5 else min(shift, 0.0)
