"""Setting two sets of held-out predictions against each other."""

from typing import Any, NamedTuple

import numpy as np

from surefit._decisions.measures import Measure, Predictions, measures_for
from surefit._decisions.rows import Rows
from surefit._types import Integers

_CLEAR = 3.5  # standard errors, which leave out the luck of the training rows
_LEAST_OPTIMISM = 0.05


class Gap(NamedTuple):
    """How much better the first set is, by one measure."""

    name: str
    first: float
    second: float
    share: float  # of the second's loss
    z: float
    best_share: float  # its upper 95% limit

    @property
    def is_optimism(self) -> bool:
        return self.share >= _LEAST_OPTIMISM and self.z >= _CLEAR


def gap(
    name: str, measure: Measure, rows: Rows, first: Predictions, second: Predictions,
    clusters: Integers | None = None,
) -> Gap:  # fmt: skip
    (one, influence), (other, others) = measure.of(rows, first), measure.of(rows, second)
    gain, loss = (one - other, 1 - other) if measure.is_share else (other - one, other)
    parts = influence - others if clusters is None else np.bincount(clusters, influence - others)
    error = np.sqrt(parts @ parts)
    share, z, best_share = np.array([gain, gain, gain + 2 * error]) / [loss, error, loss]
    return Gap(name, one, other, float(share), float(z), float(best_share))


def steady_loss(model: Any, rows: Rows) -> tuple[str, Measure]:
    """One that a few confident mistakes do not swamp."""
    measures = measures_for([model], rows)
    name = next(n for n in ("brier", "accuracy", "pinball", "deviance", "rmse") if n in measures)
    return name, measures[name]
