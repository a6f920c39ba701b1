"""Probabilities that mean what they say."""

from typing import Any, Literal

import numpy as np
import scipy.special
from sklearn.base import BaseEstimator

from surefit._decisions.models import call, scoring_method
from surefit._decisions.rows import Rows
from surefit._decisions.wrapper import Wrapper, document_splitting
from surefit._engines.kernels.platt import fit_sigmoid
from surefit._runtime.messages import listed, require_choice
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError

_FEW_ROWS, _MANY_ROWS = 50, 1000  # of the rarest class
_KNOT_PRICE = 0.5  # a step has three knots; at Akaike's price, 1, chance would beat a true sigmoid


@record
class CalibrationMap:
    """From scores to probabilities. Each curve is a line in the log-odds, or knots to join."""

    method: Literal["platt", "isotonic", "temperature"]
    curves: tuple[Floats, ...]  # one for two classes or a temperature, else one for each class
    sharpness: float = 1.0  # multiplies several classes' scores before each is set against the rest

    def is_valid(self) -> bool:
        n_dimensions = 2 if self.method == "isotonic" else 1
        return len(self.curves) > 0 and all(
            c.ndim == n_dimensions and len(c) == 2 and c.size > 0 for c in self.curves
        )

    def _chance(self, curve: Floats, odds: Floats) -> Floats:
        if self.method == "isotonic":
            return np.asarray(np.interp(odds, curve[0], curve[1]))
        return np.asarray(scipy.special.expit(curve[0] * odds + curve[1]))

    def apply(self, scores: Floats) -> Floats:
        if scores.ndim == 1:
            both = np.empty((len(scores), 2))
            both[:, 1] = self._chance(self.curves[0], scores)
            both[:, 0] = 1 - both[:, 1]
            return both
        if self.method == "temperature":
            return np.asarray(scipy.special.softmax(self.curves[0][0] * scores, axis=1))
        odds = _against_rest(self.sharpness * scores)
        chances = np.array(list(map(self._chance, self.curves, odds))).T
        chances[chances.sum(axis=1) == 0] = 1
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _against_rest(scores: Floats) -> Floats:
    """(class, row): each class's log-odds against all the others."""
    own = scores.T
    before, after = np.full_like(own, -np.inf), np.full_like(own, -np.inf)
    with np.errstate(invalid="ignore"):  # rows without a prediction
        before[1:] = np.logaddexp.accumulate(own[:-1])
        after[:-1] = np.logaddexp.accumulate(own[:0:-1])[::-1]
        return np.asarray(own - np.logaddexp(before, after))


def _isotonic_knots(scores: Floats, is_class: Array, weight: Floats, is_smooth: bool) -> Floats:
    """The ends of each step. Smooth steps tilt about their means, so that no new ties arise."""
    values, position = np.unique(scores, return_inverse=True)  # only equal scores are ties
    totals = np.bincount(position, weight)
    means = np.bincount(position, weight * is_class) / totals
    found = scipy.optimize.isotonic_regression(means, weights=totals)
    first, last = found.blocks[:-1], found.blocks[1:] - 1
    if not is_smooth:
        ends = np.union1d(first, last)
        return np.stack([values[ends], found.x[ends]])
    knots = np.unique([first, (first + last) // 2, last])
    step, below = last.searchsorted(knots), totals.cumsum() - totals
    rank = (below[knots] + totals[knots] / 2 - below[first][step]) / found.weights[step]
    margin = 0.5 / len(scores)  # no finite sample proves certainty
    heights = found.x[first].clip(margin, 1 - margin)
    gaps = np.diff(np.r_[0, heights, 1])
    rise = np.minimum(gaps[:-1], gaps[1:])
    return np.stack([values[knots], heights[step] + rise[step] * (rank.clip(0, 1) - 0.5)])


def _inverse_temperature(scores: Floats, y: Integers, weight: Floats) -> float:
    """Labels are softened by one row, as Platt's are, so that the answer is finite."""
    scores = np.stack([-scores, scores]) / 2 if scores.ndim == 1 else np.ascontiguousarray(scores.T)
    scores = scores - scores.mean(axis=0)
    total, scale = weight.sum(), float(np.abs(scores).max()) or 1.0
    observed = weight @ scores[y, np.arange(len(y))] * total / (total + 2)

    def slope(log_factor: float) -> float:
        chances = scipy.special.softmax(scores * (np.exp(log_factor) / scale), axis=0)
        return float(weight @ (chances * scores).sum(axis=0) - observed)

    if slope(-20) >= 0 or slope(40) <= 0:
        return 0.0  # the scores tell nothing
    return float(np.exp(scipy.optimize.brentq(slope, -20, 40, xtol=1e-10)) / scale)


def _fit_curves(
    method: str, scores: Floats, y: Integers, weight: Floats, is_smooth: bool = False
) -> CalibrationMap:
    if method == "temperature":
        factor = _inverse_temperature(scores, y, weight)
        return CalibrationMap("temperature", (np.array([factor, 0.0]),))
    # At the wrong temperature, the rivals' scores would be pooled in the wrong proportions.
    factor = 1.0 if scores.ndim == 1 else _inverse_temperature(scores, y, weight) or 1.0
    pairs = [(1, scores)] if scores.ndim == 1 else list(enumerate(_against_rest(factor * scores)))
    if method == "isotonic":
        knots = (_isotonic_knots(odds, y == k, weight, is_smooth) for k, odds in pairs)
        return CalibrationMap("isotonic", tuple(knots), factor)
    lines = (np.array(fit_sigmoid(odds, (y == k) - 0.5, weight)) for k, odds in pairs)
    return CalibrationMap("platt", tuple(lines), factor)


def _penalised_loss(found: CalibrationMap, scores: Floats, y: Integers, weight: Floats) -> float:
    """The log loss of these rows, plus a price for each knot or coefficient."""
    chances = found.apply(scores)[np.arange(len(y)), y].clip(1e-300)
    size = sum(curve.shape[-1] for curve in found.curves)
    n_effective = weight.sum() ** 2 / np.square(weight).sum()
    return float(_KNOT_PRICE * size - n_effective * np.average(np.log(chances), weights=weight))


def fit_map(method: str, scores: Floats, y: Integers, weight: Floats) -> CalibrationMap:
    weight = weight / min(weight.mean(), 1)  # weights that add up to 1 do not mean one row
    if method != "auto":
        return _fit_curves(method, scores, y, weight)
    if (rarest := np.bincount(y).min()) < _FEW_ROWS:
        return _fit_curves("platt" if scores.ndim == 1 else "temperature", scores, y, weight)
    free = _fit_curves("isotonic", scores, y, weight, is_smooth=True)
    if rarest >= _MANY_ROWS:
        return free
    # Scores with long tails, such as naive Bayes's, follow no sigmoid.
    maps = _fit_curves("platt", scores, y, weight), free
    return min(maps, key=lambda found: _penalised_loss(found, scores, y, weight))


@record
class CalibratedFit:
    model: BaseEstimator
    hidden: tuple[str, ...]
    source: Literal["decision_function", "predict_proba"]
    floor: float  # stands for a probability of 0, which has no logarithm
    map: CalibrationMap

    def chances(self, raw: Any) -> Floats:
        """From what `source` gives."""
        return self.map.apply(_as_log_odds(np.asarray(raw, np.float64), self.source, self.floor))


def _as_log_odds(raw: Floats, source: str, floor: float) -> Floats:
    if source == "decision_function":
        return raw
    logs = np.log(np.maximum(raw, floor))
    return np.asarray(logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs)


@document_splitting
class Calibrated(Wrapper):
    """Any classifier, with its scores mapped to probabilities on rows that it did not see.

    With several folds, the map is learnt from all their scores and the model is then fitted to
    all rows.

    Parameters
    ----------
    model : classifier
    method : {"auto", "platt", "isotonic", "temperature"}, default="auto"
        "auto" is isotonic from 1,000 rows of the rarest class. With fewer it is Platt's sigmoid,
        unless 50 or more show that none fits. Under 50, three or more classes get one temperature.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> tree = sf.DecisionTreeClassifier(formula="sex ~ body_mass_g + species")
    >>> sf.Calibrated(tree).fit(penguins).method_
    'platt'
    """

    _fitted_type = CalibratedFit
    method: str

    def __init__(
        self,
        model: Any,
        method: str = "auto",
        *,
        cv: Any = 5,
        groups: str | None = None,
        time: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    @property
    def method_(self) -> str:
        """The method that was used."""
        return str(self._require_fitted().map.method)

    def _check_parameters(self) -> None:
        require_choice(
            "method", self.method, ("auto", "platt", "sigmoid", "isotonic", "temperature")
        )

    def _check_loaded(self) -> None:
        super()._check_loaded()
        is_shared = len(self.classes_) == 2 or self.method_ == "temperature"
        if len(self._fitted.map.curves) != (1 if is_shared else len(self.classes_)):
            raise ValueError("its calibration does not match its classes")

    def _learn(self, rows: Rows) -> CalibratedFit:
        source: Any = scoring_method(self.model, "decision_function")
        model, raw, scored = self._held_out_scores(rows, source)
        classes, y = np.asarray(model.classes_), rows.y[scored]
        if absent := classes[np.bincount(y, minlength=len(classes)) == 0].tolist():
            raise DataError(
                f"Class {listed(absent)} is absent from the held-out rows, so its probability "
                "cannot be calibrated. Hold out more rows."
            )
        if raw.ndim == 2 and raw.shape[1] != len(classes):
            raise SurefitError(f"{source} must give one score for each class, not for each pair.")
        floor = max(float(raw[raw > 0].min(initial=0.02)) / 2, 1e-300)
        curves = fit_map(self.method, _as_log_odds(raw, source, floor), y, rows.weight[scored])
        return CalibratedFit(model, self._hidden(rows, model), source, floor, curves)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The calibrated probability of each of `classes_`."""
        fit: CalibratedFit = self._require_fitted()
        return fit.chances(call(fit.model, fit.source, self._features(X), offset=offset))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The most probable class of each row."""
        chances = self.predict_proba(X, offset=offset)
        return self._labels(chances.argmax(axis=1), chances[:, 0])
