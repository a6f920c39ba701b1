"""A fitted candidate, with whatever was added to it."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from surefit._base.roles import Arguments
from surefit._decisions.calibrated import CalibrationMap, fit_map
from surefit._decisions.models import call, family_of
from surefit._decisions.rows import Rows
from surefit._saved import record
from surefit._types import Floats

_LEAST_CHANCE = 1e-300


def trend_offset(trend: Any, X: Any) -> Floats:
    """The trend on the scale of the linear predictor, for one unit of exposure."""
    rates = call(trend, "predict", X, 1.0 if trend._fitted.inputs.has_exposure else None)
    return np.asarray(rates if family_of(trend) is None else np.log(rates))


def _log_odds(chances: Floats) -> Floats:
    logs = np.log(np.maximum(chances, _LEAST_CHANCE))
    return np.asarray(logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs)


@record
class Correction:
    """A calibration of probabilities, or a factor that brings predicted totals to actual ones."""

    map: CalibrationMap | None
    factor: float

    @classmethod
    def learn(cls, predicted: Floats, y: Any, weight: Floats) -> "Correction":
        if predicted.ndim == 1:
            return cls(None, float(weight @ y / (weight @ predicted)) or 1.0)
        method = "platt" if predicted.shape[1] == 2 else "temperature"
        return cls(fit_map(method, _log_odds(predicted), y, weight), 1.0)

    def apply(self, predicted: Floats) -> Floats:
        return predicted * self.factor if self.map is None else self.map.apply(_log_odds(predicted))


@record
class Predictor:
    model: BaseEstimator
    trend: BaseEstimator | None  # whose predictions are the model's offset
    correction: Correction | None

    def arguments(self, given: Arguments) -> Arguments:
        """As the model takes them."""
        if self.trend is None:
            return given
        return given._replace(offset=trend_offset(self.trend, given.X))

    def predict(self, given: Arguments) -> Floats:
        """Means, or (row, class) probabilities."""
        given = self.arguments(given)
        method = "predict_proba" if is_classifier(self.model) else "predict"
        found = np.asarray(call(self.model, method, given.X, given.exposure, given.offset), float)
        return found if self.correction is None else self.correction.apply(found)


def fit_predictor(rows: Rows, model: Any, trend: Any = None) -> Predictor:
    if trend is not None:
        trend = rows.fit(trend)
        rows = replace(rows, given=rows.given._replace(offset=trend_offset(trend, rows.given.X)))
    return Predictor(rows.fit(model), trend, None)
