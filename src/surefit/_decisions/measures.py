"""The metrics that suit a task. Each gives its value, and every row's influence on that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._decisions.conformal import Conformal
from surefit._decisions.models import family_of, is_automatic, layers, predictor
from surefit._decisions.rows import Rows
from surefit._decisions.thresholded import Thresholded
from surefit._types import Array, Floats
from surefit.errors import DataError
from surefit.families import FAMILIES, Family
from surefit.metrics._amounts import unit_deviances
from surefit.metrics._ranking import area_under_roc, average_precision

_RARE = 0.1  # the share of positives below which average precision leads
_LEAST_CHANCE = 1e-15

Predictions = dict[str, Array]
Measured = tuple[float, Floats]


@dataclass(frozen=True)
class Measure:
    needs: str  # a key of `Predictions`
    compute: Callable[[Array, Array, Floats], Measured]
    is_share: bool = False  # from 0 to 1, and the higher the better; else a loss
    trials: Callable[[Array, Array], int] | None = None  # behind a share, if not all the rows

    def of(self, rows: Rows, predictions: Predictions) -> Measured:
        return self.compute(rows.y, predictions[self.needs], rows.weight)


def _mean_of(loss: Callable[[Array, Array], Array]) -> Callable[[Array, Array, Floats], Measured]:
    def compute(y: Array, predicted: Array, weight: Floats) -> Measured:
        values, shares = loss(y, predicted), weight / weight.sum()
        mean = float(np.average(values, weights=weight))
        with np.errstate(invalid="ignore"):
            return mean, shares * (values - mean)

    return compute


COVERAGE = Measure("covered", _mean_of(lambda y, covered: covered), True)


def _root_mean_square(y: Array, predicted: Array, weight: Floats) -> Measured:
    square, influence = _mean_of(lambda y, mean: (y - mean) ** 2)(y, predicted, weight)
    return square**0.5, influence / (2 * square**0.5 or 1)


def log_losses(y: Array, chances: Floats) -> Array:
    return np.asarray(-np.log(chances[np.arange(len(y)), y].clip(_LEAST_CHANCE)))


def _brier(y: Array, chances: Floats) -> Array:
    squares: Floats = np.square(chances - (y[:, None] == np.arange(chances.shape[1]))).sum(axis=1)
    return squares / 2 if chances.shape[1] == 2 else squares


def _rarer(y: Array, predicted: Array) -> int:
    return int(np.bincount(y, minlength=2).min())


def _share_of_hits(positive: int, among: int) -> Measure:
    """The share of flagged positives among the positives (0) or the flagged (1)."""

    def sides(y: Array, second: Array) -> tuple[Array, Array]:
        return y == positive, second if positive else 1 - second

    def compute(y: Array, second: Array, weight: Floats) -> Measured:
        is_positive, flagged = sides(y, second)
        hits, pool = weight * is_positive * flagged, weight * sides(y, second)[among]
        with np.errstate(invalid="ignore"):  # nothing is flagged
            share = hits.sum() / pool.sum()
            return float(share), (hits - share * pool) / pool.sum()

    return Measure("flagged", compute, True, lambda *given: int(sides(*given)[among].sum()))


def _moves_its_cut(model: Any) -> bool:
    deciders = predictor(model), *filter(is_automatic, layers(model))
    is_weighted = any(getattr(own, "class_weight", None) is not None for own in deciders)
    return is_weighted or any(isinstance(layer, Thresholded) for layer in layers(model))


def positive_class(model: Any, classes: Array) -> int:
    labels = (getattr(layer, "pos_label", None) for layer in layers(model))
    return 0 if any(label is not None and label == classes[0] for label in labels) else 1


def _class_measures(models: Sequence[Any], rows: Rows, classes: Array) -> dict[str, Measure]:
    has_chances = all(hasattr(model, "predict_proba") for model in models)
    found, positive = {}, positive_class(models[0], classes)
    if len(classes) == 2 and all(map(_has_scores, models)):

        def ranked(metric: Callable[[Array, Floats, Floats], Measured]) -> Measure:
            sign = 1 if positive else -1
            return Measure(
                "score", lambda y, s, w: metric(y == positive, sign * s, w), True, _rarer
            )

        found = {"roc_auc": ranked(area_under_roc), "average_precision": ranked(average_precision)}
        if np.average(rows.y == positive, weights=rows.weight) < _RARE:
            found = dict(reversed(found.items()))
    if has_chances:
        found["log_loss"] = Measure("chances", _mean_of(log_losses))
        found["brier"] = Measure("chances", _mean_of(_brier))
    if len(classes) == 2 and any(map(_moves_its_cut, models)):
        found["precision"] = _share_of_hits(positive, among=1)
        found["recall"] = _share_of_hits(positive, among=0)
    return found | {"accuracy": Measure("best", _mean_of(np.equal), True)}


def _has_scores(model: Any) -> bool:
    return hasattr(model, "predict_proba") or hasattr(model, "decision_function")


def _quantile_of(model: Any) -> float | None:
    own = predictor(model)
    loss = getattr(own, "family", getattr(own, "loss", "quantile"))
    return (own.quantile or 0.5) if hasattr(own, "quantile") and loss == "quantile" else None


def _family(models: Sequence[Any]) -> Family | None:
    return next(filter(None, map(_family_to_score, models)), None)


def _family_to_score(model: Any) -> Family | None:
    """scikit-learn's models state theirs as a loss, or in their name."""
    own = predictor(model)
    name = getattr(own, "loss", type(own).__name__.removesuffix("Regressor").lower())
    return FAMILIES[name] if name in ("poisson", "gamma") else family_of(model)


def _amount_measures(models: Sequence[Any]) -> dict[str, Measure]:
    found = {}
    if (quantile := _quantile_of(models[0])) is not None:
        pinball = _mean_of(lambda y, q: (y - q) * (quantile - (y < q)))
        found["pinball"] = Measure("quantile", pinball)
    if (family := _family(models)) is not None:
        found["deviance"] = Measure("mean", _mean_of(lambda y, m: unit_deviances(family, y, m)))
    found["rmse"] = Measure("mean", _root_mean_square)
    found["mae"] = Measure("median", _mean_of(lambda y, middle: np.abs(y - middle)))
    return found


def measures_for(models: Sequence[Any], rows: Rows) -> dict[str, Measure]:
    """Those that all the models can answer, the most telling first."""
    classes = rows.classes
    found = _amount_measures(models) if classes is None else _class_measures(models, rows, classes)
    if all(map(_has_regions, models)):
        found["coverage"] = COVERAGE
        found["width"] = Measure("width", _mean_of(lambda y, width: width))
    return found


def _has_regions(model: Any) -> bool:
    return isinstance(model, Conformal) or is_automatic(model)


def _regions(model: Any, rows: Rows) -> Predictions:
    if rows.classes is not None:
        sets = rows.call(model, "predict_set")
        return {"covered": sets[np.arange(len(rows)), rows.y], "width": sets.sum(axis=1)}
    low, high = rows.call(model, "predict_interval").T
    return {"covered": (low <= rows.y) & (rows.y <= high), "width": high - low}


def _best(model: Any, rows: Rows, found: Predictions) -> Array:
    """Neighbours and forests decide from their shares, so a second search or walk is spared."""
    if getattr(model, "_outputs_are_shares", False):
        return np.asarray(model._decide(found["chances"], are_shares=True))
    return np.asarray(
        (np.ravel(rows.call(model, "predict"))[:, None] == rows.classes).argmax(axis=1)
    )


def predictions_of(model: Any, rows: Rows) -> Predictions:
    if rows.classes is None:
        predicted = np.ravel(rows.call(model, "predict")).astype(np.float64)
        found = dict.fromkeys(("mean", "median", "quantile"), predicted)
    else:
        found = {}
        if hasattr(model, "predict_proba"):
            found["chances"] = np.asarray(rows.call(model, "predict_proba"), np.float64)
            found["score"] = found["chances"][:, -1]
        elif hasattr(model, "decision_function") and len(rows.classes) == 2:
            found["score"] = np.asarray(rows.call(model, "decision_function"), np.float64)
        found["best"] = _best(model, rows, found)
        found["flagged"] = found["best"] == 1  # the second class
    if _has_regions(model):
        found |= _regions(model, rows)
    if any(np.isnan(values).any() for values in found.values()):
        raise DataError(f"{type(model).__name__} gave no prediction (NaN) for some rows.")
    return found


def no_skill(model: Any, rows: Rows, own: Predictions | None = None) -> Predictions:
    """The best constant for these rows: a constant rate, if there is an exposure.

    It flags at random, as many rows as the model's `own` predictions do.
    """
    found = _constants(model, rows)
    if own is not None and "flagged" in own:
        found["flagged"] = np.full(len(rows), np.average(own["flagged"], weights=rows.weight))
    if _has_regions(model):
        ends = [(1 - model.level) / 2, (1 + model.level) / 2]
        low, high = np.quantile(rows.y, ends, weights=rows.weight, method="inverted_cdf")
        width = high - low if rows.classes is None else model.level * len(rows.classes)
        found |= {"covered": np.full(len(rows), model.level), "width": np.full(len(rows), width)}
    return found


def _constants(model: Any, rows: Rows) -> Predictions:
    if rows.classes is not None:
        shares = np.bincount(rows.y, rows.weight, len(rows.classes)) / rows.weight.sum()
        best, chances = np.full(len(rows), shares.argmax()), np.tile(shares, (len(rows), 1))
        return {"best": best, "chances": chances, "score": np.zeros(len(rows))}
    size, shift = np.ones(len(rows)) if rows.exposure is None else rows.exposure, np.zeros(1)
    family = family_of(model)
    if rows.offset is not None and family is None:
        shift = rows.offset
    elif rows.offset is not None and family is not None and family.link.name == "log":
        size = size * np.exp(rows.offset)
    rates, weight = (rows.y - shift) / size, rows.weight * size
    levels = [0.5, _quantile_of(model) or 0.5]
    constants = np.quantile(rates, levels, weights=weight, method="inverted_cdf")
    constants = np.r_[np.average(rates, weights=weight), constants]
    return dict(zip(("mean", "median", "quantile"), constants[:, None] * size + shift, strict=True))
