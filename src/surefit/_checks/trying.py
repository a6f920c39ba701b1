"""What a remedy gains, measured on held-out rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.held_out import folds, out_of_fold, refitted
from surefit._decisions.measures import Predictions, measures_for
from surefit._decisions.models import setting
from surefit._decisions.rows import Rows
from surefit._types import Floats

_LOSSES = {
    "pinball": "pinball loss",
    "deviance": "deviance",
    "rmse": "squared error",
    "brier": "Brier score",
    "accuracy": "error rate",
    "log_loss": "log loss",
}
_CLEAR = 2.5  # standard errors; a gain that large must also be of a size that matters


class Loss(NamedTuple):
    name: str
    mean: float
    influence: Floats  # of each row on the mean


class Gain(NamedTuple):
    before: Loss
    after: Loss
    error: float  # the standard error of their difference
    tamed_z: float  # that difference in standard errors, with its largest parts cut down

    @classmethod
    def between(cls, before: Loss, after: Loss, rows: Rows) -> "Gain":
        shares, parts = rows.weight / rows.weight.sum(), before.influence - after.influence
        if rows.clusters is not None:
            shares, parts = (np.bincount(rows.clusters, v).astype(float) for v in (shares, parts))
        gains = parts + shares * (before.mean - after.mean)
        limit = np.partition(np.abs(gains), rank := len(gains) * 9 // 10)[rank]
        tamed = gains.clip(-limit, limit)
        return cls(before, after, float(np.linalg.norm(parts)), tamed.sum() / np.linalg.norm(tamed))

    @property
    def share(self) -> float:
        """Of the loss, that the remedy removes."""
        return 1 - self.after.mean / self.before.mean if self.before.mean > 0 else 0.0

    def reaches(self, share: float) -> bool:
        is_clear = self.before.mean - self.after.mean > _CLEAR * self.error
        # A few wild predictions swell the error as much as the loss, however bad the rest are.
        is_plain = self.share >= 0.5 and self.tamed_z > 1.5 * _CLEAR
        return self.share >= share and bool(is_clear or is_plain)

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
    value, influence = measures[key].of(rows, predictions)
    if key == "rmse":
        value, influence = value**2, 2 * value * influence
    elif key == "accuracy":
        value, influence = 1 - value, -influence
    return Loss(_LOSSES[key], value, influence)


def stacked(parts: Sequence[Predictions]) -> Predictions:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def tried(context: Context, rival: Any) -> Gain:
    """From the context's model to `rival`, on the same folds."""
    models = [context.model, rival]
    own, other = context.shared(refitted), out_of_fold(context, context.shared(folds), rival)
    before, after = (loss_of(models, own.rows, found.predictions) for found in (own, other))
    return Gain.between(before, after, own.rows)


def changed(model: Any, arguments: dict[str, Any]) -> Any:
    return clone(model).set_params(**arguments)


def recast(kind: Any, model: Any, /, **arguments: Any) -> Any:
    """A model of another kind that reads the table as `model` does."""
    new, own = kind(**arguments), model.get_params(deep=False)
    takes = new.get_params(deep=False)
    roles = {r: setting([model], r) for r in ("formula", "weights", "groups", "time") if r in own}
    roles |= {r: own[r] for r in ("offset", "exposure", "class_weight", "text") if r in own}
    if own["missing"] in new._missing_choices:
        roles["missing"] = own["missing"]
    return new.set_params(**{r: v for r, v in roles.items() if r in takes and r not in arguments})


def is_calibrated(context: Context) -> bool:
    """Whether a wrapper turns the model's scores into probabilities, sets or decisions."""
    wrappers = ("Calibrated", "CalibratedClassifierCV", "Conformal")
    return any(type(holder).__name__ in wrappers for holder in context.holders)
