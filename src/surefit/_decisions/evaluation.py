"""How good a model is, and whether one is better than another."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from surefit._base.roles import Arguments
from surefit._base.splits import Split
from surefit._decisions.measures import Measure, Predictions, measures_for, no_skill, predictions_of
from surefit._decisions.models import (
    core,
    is_automatic,
    require_predictor,
    warn_of_seen_rows,
    was_fitted_to,
)
from surefit._decisions.rows import Rows, read_rows
from surefit._decisions.scheduling import expecting_new_levels, map_folds
from surefit._runtime.messages import require_choice, require_number, warn
from surefit._runtime.seeds import seed_of
from surefit._types import Floats
from surefit.errors import DataError, SurefitError, SurefitWarning

_FEW_TRIALS = 20  # so few can agree by chance, and then their variance is far too small


def has_been_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def held_out_predictions(
    model: Any,
    given: Arguments,
    cv: Any = None,
    groups: Any = None,
    time: str | None = None,
    random_state: Any = 0,
) -> tuple[Rows, Predictions]:
    """A fitted model's predictions; or with `cv`, or an unfitted model, those out of fold."""
    is_fitted = cv is None and has_been_fitted(model)
    rows = read_rows([model], given, groups, time, is_fitted)
    if is_fitted:
        return rows, predictions_of(model, rows)
    warn_of_seen_rows([model], rows.given)
    splits = rows.splits(5 if cv is None else cv, seed_of(random_state))

    def predict(split: Split) -> Predictions:
        fitted = rows.take(split.training).fit_with_every_class(model)
        return predictions_of(fitted, rows.take(split.held_out))

    parts = map_folds(model, predict, splits)
    held = np.concatenate([split.held_out for split in splits])
    if rows.clusters is None and len(np.unique(held)) < len(held):
        rows.clusters = np.arange(len(rows))  # a row that is scored twice is still one row
    return rows.take(held), {key: np.concatenate([p[key] for p in parts]) for key in parts[0]}


def by_cluster(rows: Rows, influence: Floats) -> Floats:
    """The influence of each independent unit."""
    if rows.clusters is None:
        return influence
    return np.bincount(np.unique(rows.clusters, return_inverse=True)[1], influence).astype(float)


def estimate_with_limits(
    measure: Measure, rows: Rows, predictions: Predictions, level: float
) -> tuple[float, float, float]:
    """With limits: Wilson's for a share, and on the log scale for a loss, which is skewed."""
    value, influence = measure.of(rows, predictions)
    influence = by_cluster(rows, influence)
    count: float = len(influence)
    if count < 2 or not np.isfinite(value):
        return value, 0.0, 1.0 if measure.is_share else np.inf
    variance = float(influence @ influence) * count / (count - 1)
    reach = scipy.special.stdtrit(count - 1, (1 + level) / 2)
    if not measure.is_share:
        factor = np.exp(min(reach * variance**0.5 / value, 700)) if value > 0 else 1.0
        return value, value / factor, value * factor
    trials = max(measure.trials(rows.y, predictions[measure.needs]), 1) if measure.trials else count
    if variance > 0 and 0 < value < 1:
        count = value * (1 - value) / variance
        if measure.trials and trials < _FEW_TRIALS:
            count = min(count, 3 * trials)  # what they are worth to an AUC of one half
    else:
        count = min(count, trials)
    pull = reach**2 / count
    half = np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = ((value + pull / 2 + side) / (1 + pull) for side in (-half, half))
    return value, min(max(low, 0.0), value), max(min(high, 1.0), value)


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    level: float = 0.95,
    cv: Any = None,
    exposure: Any = None,
    offset: Any = None,
    groups: Any = None,
    time: str | None = None,
    random_state: Any = 0,
) -> Any:
    """The metrics that suit the task, the most telling first.

    A fitted model is scored on these rows, which it should not have seen. An unfitted one, or any
    with `cv`, is scored out of fold. The limits allow for the sampling of the scored rows, or of
    their `groups`, but not for that of the training rows.

    Returns
    -------
    pandas.DataFrame
        Each metric's `estimate`, `lower` and `upper`, and the `baseline` of the best constant.

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.LogisticRegression(formula="sex ~ body_mass_g + species")
    >>> sf.evaluate(model, penguins).index.tolist()
    ['roc_auc', 'average_precision', 'log_loss', 'brier', 'accuracy']
    """
    require_predictor(model, "evaluate")
    require_number("level", level, 0, 1, "()")
    given = Arguments(X, y, sample_weight, exposure, offset)
    rows, predictions = held_out_predictions(model, given, cv, groups, time, random_state)
    if cv is None and was_fitted_to(model if is_automatic(model) else core(model), given):
        warn(
            "These are the model's training rows, so new rows will score worse. Score rows that it "
            "has not seen, or in Python pass cv=5.",
            SurefitWarning,
        )
    return score_table(model, rows, predictions, level)


def score_table(model: Any, rows: Rows, predictions: Predictions, level: float) -> Any:
    constant, table = no_skill(model, rows, predictions), {}
    for name, measure in measures_for([model], rows).items():
        table[name] = (
            *estimate_with_limits(measure, rows, predictions, level),
            measure.of(rows, constant)[0],
        )
    columns = ["estimate", "lower", "upper", "baseline"]
    return pd.DataFrame.from_dict(table, "index", columns=columns).rename_axis("metric")


def _named(models: Any) -> dict[Any, Any]:
    if not isinstance(models, Mapping | list | tuple) or len(models) < 2:
        raise SurefitError("compare needs two or more models, in a dict or a list.")
    if not isinstance(models, Mapping):
        names = [type(model).__name__ for model in models]
        names = [n if names.count(n) == 1 else f"{n} {k + 1}" for k, n in enumerate(names)]
        models = dict(zip(names, models, strict=True))
    for model in models.values():
        require_predictor(model, "compare")
    if len(set(map(is_classifier, models.values()))) > 1:
        raise SurefitError("compare needs all classifiers or all regressors.")
    return dict(models)


def _require_same_response(models: dict[Any, Any], given: Arguments, rows: Rows) -> None:
    for name, model in models.items():
        own = read_rows([model, *models.values()], given)
        if not np.array_equal(own.y, rows.y):
            raise DataError(
                f"Model {name!r} has another response, or other rows, than the first model, so "
                "their scores cannot be compared."
            )


def _usual_folds(rows: Rows) -> int:
    """Ten, unless the rarest class would then be missing from some."""
    if rows.classes is None:
        return 10
    most = np.bincount(rows.y).min() // 3
    if rows.clusters is not None:
        pairs = np.unique(rows.clusters * len(rows.classes) + rows.y)
        most = min(most, np.bincount(pairs % len(rows.classes)).min())
    return int(np.clip(most, 2, 10))


def _fold_results(
    models: Sequence[Any], rows: Rows, splits: list[Split], measure: Measure
) -> Floats:
    """(score or fit time or predict time, model, fold)."""
    results = np.empty((3, len(models), len(splits)))
    for k, split in enumerate(splits):
        training, held = rows.take(split.training), rows.take(split.held_out)
        for m, model in enumerate(models):
            start = perf_counter()
            fitted = training.fit_with_every_class(model)
            middle = perf_counter()
            predictions = predictions_of(fitted, held)
            results[1:, m, k] = middle - start, perf_counter() - middle
            results[0, m, k] = measure.of(held, predictions)[0]
    return results


def _paired(differences: Floats, splits: list[Split], level: float) -> dict[str, Floats]:
    """Nadeau and Bengio's corrected t: folds share training rows, so they are not independent."""
    held, trained = (sum(len(split[side]) for split in splits) for side in (1, 0))
    with np.errstate(all="ignore"):
        mean, n_degrees = differences.mean(axis=1), len(splits) - 1
        error = np.sqrt(differences.var(axis=1, ddof=1) * (1 / len(splits) + held / trained))
        reach = scipy.special.stdtrit(n_degrees, (1 + level) / 2) * error
        p_value = np.where(mean == 0, 1, 2 * scipy.special.stdtr(n_degrees, -np.abs(mean) / error))
        return {
            "difference": mean,
            "lower": mean - reach,
            "upper": mean + reach,
            "p_value": p_value,
        }


def compare(
    models: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    metric: str | None = None,
    level: float = 0.95,
    cv: Any = None,
    exposure: Any = None,
    offset: Any = None,
    groups: Any = None,
    time: str | None = None,
    random_state: Any = 0,
) -> Any:
    """Fit copies of each model to the same folds, and set each against the first.

    A model that tunes itself does so inside each fold.

    Parameters
    ----------
    models : dict or list
    metric : str, optional
        One that `evaluate` lists. By default, its first.
    cv : int, splitter or list of splits, optional
        By default 10 folds, or fewer if the rarest class has under 30 rows or 10 groups.

    Returns
    -------
    pandas.DataFrame
        Each model's mean `score`; its `difference` from the first, with `lower`, `upper` and
        `p_value`; and the seconds of a fold's `fit_time` and `predict_time`.
    """
    named = _named(models)
    require_number("level", level, 0, 1, "()")
    listed, given = list(named.values()), Arguments(X, y, sample_weight, exposure, offset)
    rows = read_rows(listed, given, groups, time)
    if y is None:
        _require_same_response(named, given, rows)
    warn_of_seen_rows(listed, rows.given)
    measures = measures_for(listed, rows)
    require_choice("metric", metric, (None, *measures))
    metric = metric or next(iter(measures))
    cv = _usual_folds(rows) if cv is None else cv
    if len(splits := rows.splits(cv, seed_of(random_state))) < 2:
        raise SurefitError("compare needs two or more folds, to see how much the scores vary.")
    with expecting_new_levels():
        scores, fit_time, predict_time = _fold_results(listed, rows, splits, measures[metric])
    with np.errstate(invalid="ignore"):  # infinite deviances
        paired = _paired(scores - scores[0], splits, level)
    times = {"fit_time": fit_time.mean(axis=1), "predict_time": predict_time.mean(axis=1)}
    table = pd.DataFrame({"score": scores.mean(axis=1), **paired, **times}, list(named))
    return table.rename_axis(index="model", columns=metric)
