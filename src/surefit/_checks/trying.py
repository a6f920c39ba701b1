"""What one set of held-out predictions gains on another, such as a remedy's on the model's."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.held_out import folds, out_of_fold, refitted
from surefit._decisions.measures import Measure, Predictions, measures_for
from surefit._decisions.rows import Rows
from surefit._types import Floats, Integers

_LOSSES = {
    "pinball": "pinball loss",
    "deviance": "deviance",
    "rmse": "root mean square error",
    "brier": "Brier score",
    "accuracy": "error rate",
    "log_loss": "log loss",
    "roc_auc": "share of pairs ranked wrongly",
}
_CLEAR = 2.5  # standard errors; a gain that large must also be of a size that matters


class Loss(NamedTuple):
    name: str
    mean: float
    influence: Floats  # of each row on the mean


def measured(key: str, measure: Measure, rows: Rows, predictions: Predictions) -> Loss:
    """A share, such as accuracy, counts by what it lacks of 1."""
    value, influence = measure.of(rows, predictions)
    if measure.is_share:
        value, influence = 1 - value, -influence
    return Loss(_LOSSES[key], value, influence)


class Gain(NamedTuple):
    before: Loss
    after: Loss
    weight: Floats
    clusters: Integers | None = None

    @classmethod
    def between(cls, before: Loss, after: Loss, rows: Rows) -> "Gain":
        return cls(before, after, rows.weight, rows.clusters)

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.clusters is None else np.bincount(self.clusters, values).astype(float)

    @property
    def fall(self) -> float:
        return self.before.mean - self.after.mean

    @property
    def error(self) -> float:
        """The standard error of the fall."""
        return float(np.linalg.norm(self._by_unit(self.before.influence - self.after.influence)))

    @property
    def share(self) -> float:
        """Of the loss, that goes."""
        return self.fall / self.before.mean if self.before.mean > 0 else 0.0

    def _tamed_z(self) -> float:
        """The fall in standard errors, with its largest parts cut down."""
        shares = self.weight / self.weight.sum()
        gains = self._by_unit(self.before.influence - self.after.influence + shares * self.fall)
        limit = np.partition(np.abs(gains), rank := len(gains) * 9 // 10)[rank]
        tamed = gains.clip(-limit, limit)
        return float(tamed.sum() / np.linalg.norm(tamed))

    def reaches(self, share: float) -> bool:
        # A few wild predictions swell the error as much as the loss, however bad the rest are.
        return self.share >= share and (
            self.fall > _CLEAR * self.error
            or (self.share >= 0.5 and self._tamed_z() > 1.5 * _CLEAR)
        )

    def draw(self, before: str, after: str, ax: Any) -> None:
        losses = [self.before.mean, self.after.mean]
        pictures.bars([before, after], losses, f"held-out {self.before.name}", None, ax)

    def __str__(self) -> str:
        change = f"from {self.before.mean:.3g} to {self.after.mean:.3g}"
        return f"the held-out {self.before.name} by {self.share:.0%}, {change}"


def loss_of(models: list[Any], rows: Rows, predictions: Predictions, key: str = "") -> Loss:
    """The measure `key`, or else the most telling loss that all these models have."""
    measures = measures_for(models, rows)
    key = key or next(key for key in _LOSSES if key in measures)
    loss = measured(key, measures[key], rows, predictions)
    if key == "rmse":
        return Loss("squared error", loss.mean**2, 2 * loss.mean * loss.influence)
    return loss


def tried(context: Context, rival: Any) -> Gain:
    """From the context's model to `rival`, on the same folds."""
    models = [context.model, rival]
    own, other = context.shared(refitted), out_of_fold(context, context.shared(folds), rival)
    before, after = (loss_of(models, own.rows, found.predictions) for found in (own, other))
    return Gain.between(before, after, own.rows)


def changed(model: Any, arguments: dict[str, Any]) -> Any:
    return clone(model).set_params(**arguments)


def is_calibrated(context: Context) -> bool:
    """Whether a wrapper turns the model's scores into probabilities, sets or decisions."""
    wrappers = ("Calibrated", "CalibratedClassifierCV", "Conformal")
    return any(type(holder).__name__ in wrappers for holder in context.holders)
