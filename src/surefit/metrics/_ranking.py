"""How well scores order the rows. Tied rows always share their credit."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._runtime.messages import require_number
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError
from surefit.metrics._inputs import read, read_binary, read_numbers


class Ranking(NamedTuple):
    """The weight of positives and negatives at each distinct score, from the highest down."""

    scores: Floats
    positives: Floats
    negatives: Floats
    place: Integers  # of each row among `scores`

    @classmethod
    def of(cls, y: Array, score: Floats, weight: Floats) -> "Ranking":
        scores, place = np.unique(-score, return_inverse=True)
        positives = weight * y
        totals = np.bincount(place, positives), np.bincount(place, weight - positives)
        return cls(-scores, totals[0].astype(float), totals[1].astype(float), place)

    def require_both_classes(self, subject: str) -> None:
        for name, totals in (("positive", self.positives), ("negative", self.negatives)):
            if not totals.any():
                raise DataError(
                    f"{subject} is undefined: the {name} class is missing from y. Use rows, or "
                    "folds, that hold both classes."
                )

    def gains(self) -> tuple[Floats, Floats]:
        """From none to all: the share of weight flagged, and of the positives found."""
        found = np.r_[0, self.positives.cumsum()]
        flagged = found + np.r_[0, self.negatives.cumsum()]
        return flagged / flagged[-1], found / found[-1]


def area_under_roc(y: Array, score: Floats, weight: Floats) -> tuple[float, Floats]:
    """The area, and each row's influence on it."""
    _, positives, negatives, place = ranking = Ranking.of(y, score, weight)
    ranking.require_both_classes("ROC AUC")
    n_positive, n_negative = positives.sum(), negatives.sum()
    beats = 1 - (negatives.cumsum() - negatives / 2) / n_negative
    beaten = (positives.cumsum() - positives / 2) / n_positive
    area = min(float(positives @ beats / n_positive), 1.0)
    slopes = np.where(y, (beats[place] - area) / n_positive, (beaten[place] - area) / n_negative)
    return area, weight * slopes


def average_precision(y: Array, score: Floats, weight: Floats) -> tuple[float, Floats]:
    """The mean precision at the positives, and each row's influence on it."""
    _, positives, negatives, place = ranking = Ranking.of(y, score, weight)
    if not positives.any():
        ranking.require_both_classes("Average precision")
    flagged, total = (positives + negatives).cumsum(), positives.sum()
    precision = positives.cumsum() / flagged
    mean = min(float(positives @ precision / total), 1.0)
    gain, loss = (np.cumsum((positives / flagged * part)[::-1])[::-1] for part in (1, precision))
    return mean, weight * (y * (precision + gain - mean)[place] - loss[place]) / total


def roc_auc_score(
    y_true: Any, y_score: Any, *, sample_weight: Any = None, pos_label: Any = None, **options: Any
) -> float:
    """The chance that a positive outscores a negative. It is an error if either is missing.

    scikit-learn's other options, such as `multi_class` and `max_fpr`, are passed on to it.
    """
    if not options:
        return area_under_roc(*read_binary(y_true, y_score, sample_weight, pos_label))[0]
    import sklearn.metrics

    if np.ndim(y_score) == 1:
        y_true, y_score, sample_weight = read_binary(y_true, y_score, sample_weight, pos_label)
        Ranking.of(y_true, y_score, sample_weight).require_both_classes("ROC AUC")
    elif np.ndim(y_true) == 1:
        read(y_true, y_score, sample_weight)
    area = sklearn.metrics.roc_auc_score(y_true, y_score, sample_weight=sample_weight, **options)
    if np.isnan(area).any():
        raise DataError("ROC AUC is undefined: a class is missing from y.")
    return area  # type: ignore[no-any-return]


def average_precision_score(
    y_true: Any, y_score: Any, *, sample_weight: Any = None, pos_label: Any = None
) -> float:
    """The mean of the precision at each positive. It is an error if there is none."""
    return average_precision(*read_binary(y_true, y_score, sample_weight, pos_label))[0]


def delong_interval(
    y_true: Any, y_score: Any, *, level: float = 0.95, pos_label: Any = None
) -> tuple[float, float]:
    """DeLong's confidence limits for the ROC AUC."""
    require_number("level", level, 0, 1, "()")
    y, score, weight = read_binary(y_true, y_score, None, pos_label)
    area, influence = area_under_roc(y, score, weight)
    if min(y.sum(), (~y).sum()) < 2:
        raise DataError("DeLong's interval needs at least 2 rows of each class.")
    variance = sum(len(own) * own.var(ddof=1) for own in (influence[y], influence[~y]))
    reach = float(scipy.special.ndtri((1 + level) / 2) * np.sqrt(variance))
    return max(area - reach, 0.0), min(area + reach, 1.0)


def _at_budget(y: Array, score: Floats, weight: Floats, budget: float) -> tuple[float, float]:
    """The lift, and the mean of y."""
    require_number("budget", budget, 0, 1, "(]")
    ranking = Ranking.of(y, score, weight)
    if not ranking.positives.any():
        ranking.require_both_classes("Precision or lift")
    return float(np.interp(budget, *ranking.gains())) / budget, float(weight @ y / weight.sum())


def precision_at_budget(
    y_true: Any, y_score: Any, budget: float, *, sample_weight: Any = None, pos_label: Any = None
) -> float:
    """The share of positives among the highest-scoring share `budget` of the rows."""
    ratio, prevalence = _at_budget(*read_binary(y_true, y_score, sample_weight, pos_label), budget)
    return ratio * prevalence


def lift(
    y_true: Any, y_score: Any, budget: float, *, sample_weight: Any = None, pos_label: Any = None
) -> float:
    """`precision_at_budget` over the share of positives among all rows."""
    return _at_budget(*read_binary(y_true, y_score, sample_weight, pos_label), budget)[0]


def gini(
    y_true: Any,
    y_pred: Any,
    *,
    exposure: Any = None,
    sample_weight: Any = None,
    normalize: bool = True,
) -> float:
    """Twice the area between the diagonal and the Lorenz curve of y, in order of predicted rate.

    `y_true` and `y_pred` are totals over the exposure. With `normalize`, a perfect order scores 1,
    and a binary response gives `2 * AUC - 1`.
    """
    y, predicted, weight = read_numbers(y_true, y_pred, sample_weight)
    if exposure is not None:
        size = read_numbers(y_true, exposure, sample_weight)[1]
        if not (np.isfinite(size) & (size > 0)).all():
            raise DataError("The exposure must be positive and finite.")
        y, predicted, weight = y / size, predicted / size, weight * size
    if y.min() < 0 or y.min() == y.max():
        raise DataError("Gini's index needs a response that varies and is never negative.")

    def area(score: Floats) -> float:
        flagged, found = Ranking.of(y, score, weight).gains()
        return float(2 * np.trapezoid(found, flagged) - 1)

    return area(predicted) / (area(y) if normalize else 1)
