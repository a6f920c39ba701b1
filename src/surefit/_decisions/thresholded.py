"""The cut on a score that turns it into a decision."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from surefit._base.classifier import Classifier
from surefit._decisions.calibrated import Calibrated
from surefit._decisions.models import call, is_prefit, layers, scoring_method
from surefit._decisions.rows import Rows
from surefit._decisions.wrapper import ScoreKeeper, document_splitting
from surefit._runtime.messages import listed, require_choice, require_number
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError
from surefit.metrics._ranking import Ranking

_MOST_KEPT_CUTS = 500
_ROUNDING = 1e-12


@record
class ThresholdedFit:
    model: BaseEstimator
    hidden: tuple[str, ...]
    source: Literal["decision_function", "predict_proba"]
    positive: int
    threshold: float
    curve: Floats  # thresholds; the shares of all rows that are true and false positives there

    def is_valid(self) -> bool:
        return self.positive in (0, 1) and self.curve.ndim == 2 and len(self.curve) == 3


def _positive_score(raw: Any, positive: int) -> Floats:
    scores = np.asarray(raw, np.float64)
    return scores[:, positive] if scores.ndim == 2 else scores if positive else -scores


def _own_cut(model: Any, source: str, positive: int) -> float:
    if source == "decision_function":
        return 0.0
    costs = model.class_weight_ if isinstance(model, Classifier) else np.ones(2)
    return float(costs[1 - positive] / sum(costs))


@document_splitting
class Thresholded(ScoreKeeper):
    """A binary classifier that flags the rows above a cut, chosen on rows that it did not see.

    Give costs, or one of `budget`, `precision` and `recall`. Without any, the cut is the model's
    own, and `curve_` shows what others would do.

    Parameters
    ----------
    model : classifier
    false_positive_cost, false_negative_cost : float, optional
        Minimise the total cost. If only one is given, the other is 1.
    budget : float, optional
        Flag at most this share of rows.
    precision : float, optional
        Find the most positives at this precision or more.
    recall : float, optional
        Flag the fewest rows that hold this share of the positives.
    pos_label : label, optional
        The class to flag. By default, the second of `classes_`.
    {parameters}
    """

    _fitted_type = ThresholdedFit
    false_positive_cost: float | None
    false_negative_cost: float | None
    budget: float | None
    precision: float | None
    recall: float | None
    pos_label: Any

    def __init__(
        self,
        model: Any,
        *,
        false_positive_cost: float | None = None,
        false_negative_cost: float | None = None,
        budget: float | None = None,
        precision: float | None = None,
        recall: float | None = None,
        pos_label: Any = None,
        cv: Any = 5,
        groups: str | None = None,
        time: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = False
        return tags

    @property
    def threshold_(self) -> float:
        """Rows above it are flagged. It is a probability, if the model gives those."""
        return float(self._require_fitted().threshold)

    @property
    def curve_(self) -> Any:
        """The held-out share flagged, precision, recall and cost a row, at up to 500 cuts."""
        thresholds, true, false = self._require_fitted().curve
        with np.errstate(invalid="ignore"):
            rates = {"precision": true / (true + false), "recall": true / true[-1]}
        columns = {"threshold": thresholds, "flagged": true + false, **rates}
        return pd.DataFrame(columns | {"cost": self._cost(true, false)})

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _check_parameters(self) -> None:
        costs = self._given("false_positive_cost", "false_negative_cost")
        shares = self._given("budget", "precision", "recall")
        if len(aims := costs[:1] + shares) > 1:
            raise SurefitError(f"One cut cannot serve {listed(aims)} at once. Give only one.")
        for name in costs:
            require_number(name, getattr(self, name), 0, ends="()")
        for name in shares:
            require_number(name, getattr(self, name), 0, 1, "(]")

    def _cost(self, true: Floats, false: Floats) -> Floats:
        missed: Floats = true[-1] - true
        return (self.false_positive_cost or 1) * false + (self.false_negative_cost or 1) * missed

    def _choose(self, true: Floats, false: Floats) -> int | None:
        if self.budget is not None:
            return int(np.flatnonzero(true + false <= self.budget * (1 + _ROUNDING))[-1])
        if self.recall is not None:
            return int(np.argmax(true >= self.recall * true[-1] * (1 - _ROUNDING)))
        if self.precision is not None:
            precision = true[1:] / (true + false)[1:]
            if not (is_enough := precision >= self.precision * (1 - _ROUNDING)).any():
                raise DataError(
                    f"No cut reaches precision={self.precision:g} on held-out rows: the best is "
                    f"{precision.max():.3g}. Ask for less, or use a better model."
                )
            return 1 + int(np.argmax(true[1:] * is_enough))
        if self._given("false_positive_cost", "false_negative_cost"):
            return int(np.argmin(self._cost(true, false)))
        return None

    def _scores_to_cut(self, rows: Rows, source: str) -> tuple[Any, Floats, Integers]:
        """Each fold's own calibration would put its scores on a scale unlike the final one."""
        inner = self.model
        has_folds = not (isinstance(self.cv, float) or any(map(is_prefit, layers(self))))
        if not (isinstance(inner, Calibrated) and has_folds):
            return self._held_out_scores(rows, source)
        method = scoring_method(inner.model, "decision_function")
        model, raw, scored = self._held_out_scores(rows, method, inner.model)
        return model, model._fitted.chances(raw), scored

    def _learn(self, rows: Rows) -> ThresholdedFit:
        classes = np.asarray(rows.classes).tolist()
        if len(classes) != 2:
            raise DataError(
                f"Only binary classification is supported by Thresholded: y has {len(classes)} "
                "classes. Merge them into two."
            )
        require_choice("pos_label", self.pos_label, (None, *classes))
        positive = 1 if self.pos_label is None else classes.index(self.pos_label)
        source: Any = scoring_method(self.model, "predict_proba")
        model, raw, scored = self._scores_to_cut(rows, source)
        is_positive, weight = rows.y[scored] == positive, rows.weight[scored]
        ranking = Ranking.of(is_positive, _positive_score(raw, positive), weight / weight.sum())
        ranking.require_both_classes("A threshold")
        higher, lower = ranking.scores[:-1], ranking.scores[1:]
        middles = np.minimum(higher / 2 + lower / 2, np.nextafter(higher, -np.inf))
        true, false = np.r_[0, ranking.positives.cumsum()], np.r_[0, ranking.negatives.cumsum()]
        curve = np.stack([np.r_[np.inf, middles, -np.inf], true, false])
        chosen = self._choose(true, false)
        threshold = _own_cut(model, source, positive) if chosen is None else float(curve[0, chosen])
        kept = np.union1d(np.geomspace(1, len(true), _MOST_KEPT_CUTS).round() - 1, chosen or 0)
        hidden = self._hidden(rows, model)
        return ThresholdedFit(
            model, hidden, source, positive, threshold, curve[:, kept.astype(int)]
        )

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The positive class for rows that score above `threshold_`, else the other."""
        fit: ThresholdedFit = self._require_fitted()
        raw = call(fit.model, fit.source, self._features(X), offset=offset)
        scores = _positive_score(raw, fit.positive)
        return self._labels(
            np.where(scores > fit.threshold, fit.positive, 1 - fit.positive), scores
        )
