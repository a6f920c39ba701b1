"""A fitted candidate, with whatever was added to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special
from sklearn.base import BaseEstimator, is_classifier

from surefit._base.roles import Arguments
from surefit._base.splits import Split
from surefit._checks.findings import Findings
from surefit._decisions.calibrated import CalibrationMap, fit_map
from surefit._decisions.models import call, family_of
from surefit._decisions.rows import Rows
from surefit._saved import record
from surefit._types import Floats

_LEAST_CHANCE = 1e-300
_MENDED = "miscalibration"  # unless it names a column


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

    def check(self, rows: Rows, seed: int, fits: Sequence[tuple[Split, Any]] = ()) -> Findings:
        """`fits` are copies of the model that have been fitted to splits of these rows."""
        from surefit._checks.check import check_fitted  # a loaded model needs none of it

        return self.advice(check_fitted(self.model, self.arguments(rows.given), seed, fits))

    def advice(self, findings: Findings) -> Findings:
        """The model's findings, less one that the correction mends."""
        kept = [own for own in findings if own.code != _MENDED or own.columns]
        if self.correction is None or len(kept) == len(findings):
            return findings
        skipped = {_MENDED: "predictions are already corrected for what it found."}
        skipped = {} if any(own.code == _MENDED for own in kept) else skipped
        return Findings(findings.subject, kept, findings.passed, findings.skipped | skipped)


def blended(parts: Sequence[Floats], shares: Sequence[float]) -> Floats:
    """Means are averaged as they are, and probabilities as log-odds."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].ndim == 1:
        return np.asarray(sum(share * part for share, part in zip(shares, parts, strict=True)))
    logs = sum(
        share * np.log(np.maximum(part, _LEAST_CHANCE))
        for share, part in zip(shares, parts, strict=True)
    )
    return np.asarray(scipy.special.softmax(logs, axis=1))


@record
class Blend:
    """One predictor, or a weighted average of two, the heavier first."""

    members: tuple[Predictor, ...]
    shares: tuple[float, ...]

    def is_valid(self) -> bool:
        return len(self.members) == len(self.shares) > 0

    def predict(self, given: Arguments) -> Floats:
        return blended([member.predict(given) for member in self.members], self.shares)


def fit_predictor(rows: Rows, model: Any, trend: Any = None) -> Predictor:
    if trend is not None:
        trend = rows.fit(trend)
        rows = replace(rows, given=rows.given._replace(offset=trend_offset(trend, rows.given.X)))
    return Predictor(rows.fit(model), trend, None)
