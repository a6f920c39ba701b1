"""The held-out losses that say when to stop."""

import numpy as np

from surefit._engines.boosting.losses import QUANTILE, SOFTMAX, Objective
from surefit._engines.boosting.quantiles import weighted_quantile
from surefit._types import Floats

_LEAST_PROGRESS = 1e-5  # of the fall so far; outliers can make the loss itself any size
_MOST_STEPS = 20
_LAST_STEP = 1e-4


class Watch:
    """Follows one loss from round to round."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self.best_round = self.last_progress = 0
        self._lowest = self._to_beat = np.inf

    def note(self, number: int, loss: float) -> None:
        self.losses.append(loss)
        if loss < self._lowest:
            self.best_round, self._lowest = number, loss
        if loss < self._to_beat:
            self.last_progress = number
            self._to_beat = loss - _LEAST_PROGRESS * (self.losses[0] - loss)


def levelled_loss(rows: Objective, scores: Floats) -> float:
    """The deviance of these (output, row) scores, once the best constant has been added to them."""
    if rows.kind == SOFTMAX:
        return _levelled_log_loss(rows, scores)
    if rows.kind == QUANTILE:
        shift = weighted_quantile(rows.y - scores[0], rows.weight, rows.parameter)
        return rows.deviance(scores[0] + shift)
    eta = scores[0].copy()
    for _ in range(_MOST_STEPS):
        score, curvature = rows.terms_at(eta, rows.parameter).sum(axis=1).tolist()
        step = score / curvature if curvature > 0 else 0.0
        eta += min(max(step, -1.0), 1.0) if rows.is_unitless else step
        if abs(step) < _LAST_STEP:
            break
    return rows.deviance(eta)


def _levelled_log_loss(rows: Objective, scores: Floats) -> float:
    """Each class's odds are scaled until its predicted count is its true one."""
    labels, weight = rows.y.astype(np.intp), 1.0 if rows.weight is None else rows.weight
    counts = np.bincount(labels, rows.weight, len(scores))
    odds, factors = np.exp((scores - scores.max(axis=0)).clip(-300)), np.ones(len(scores))
    for _ in range(_MOST_STEPS):
        shares = weight / np.einsum("k,ki->i", factors, odds)
        factors = counts / np.einsum("ki,i->k", odds, shares)
    own = odds[labels, np.arange(len(labels))] * factors[labels]
    return float(-2 * np.sum(weight * np.log(own / np.einsum("k,ki->i", factors, odds))))
