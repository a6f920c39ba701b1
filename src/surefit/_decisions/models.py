"""What wrappers and verbs ask of a model, be it ours or any scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import scipy.special
from sklearn.base import clone, is_classifier, is_regressor

from surefit._base.estimator import Estimator
from surefit._base.roles import Arguments
from surefit._runtime.messages import warn
from surefit._types import Floats
from surefit.errors import DataError, SurefitError, SurefitWarning
from surefit.families import FAMILIES, Family, family_named

_IMMUTABLE = {type(None), bool, int, float, str}


def is_sklearns(model: Any, *names: str) -> bool:
    """`isinstance` by name: importing scikit-learn's wrappers would double a command's time."""
    kinds = type(model).__mro__
    return any(own.__name__ in names and own.__module__.startswith("sklearn.") for own in kinds)


def layers(model: Any) -> list[Any]:
    """The model, then each one that it wraps; the fitted ones where there are any."""
    if is_sklearns(model, "FrozenEstimator", "BaseSearchCV"):
        return [model, *layers(getattr(model, "best_estimator_", model.estimator))]
    if isinstance(model, Estimator) and hasattr(model, "model"):
        return [model, *layers(getattr(model, "model_", model.model))]
    if isinstance(model, Estimator) and hasattr(model, "model_"):  # the automatic choice
        return [model, model.model_]
    return [model]


def unfitted_copy(model: Any) -> Any:
    """`clone`, whose checks take as long as a small fit, is only for what might need them."""
    if isinstance(model, Estimator):
        parameters = {name: getattr(model, name) for name in model._get_param_names()}
        is_bare = vars(model).keys() <= parameters.keys()
        if is_bare and all(type(value) in _IMMUTABLE for value in parameters.values()):
            return type(model)(**parameters)
    return clone(model)


def is_automatic(model: Any) -> bool:
    return hasattr(model, "_as_checked")


def core(model: Any) -> Any:
    return layers(model)[-1]


def predictor(model: Any) -> Any:
    """As `core`, but through pipelines too."""
    own = core(model)
    return predictor(own[-1]) if is_sklearns(own, "Pipeline") else own


def with_steps(models: Sequence[Any]) -> list[Any]:
    """These models, and the steps of any pipelines inside them."""
    pipelines = (own for own in map(core, models) if is_sklearns(own, "Pipeline"))
    steps = [step for pipeline in pipelines for _, step in pipeline.steps]
    return [*models, *with_steps(steps)] if steps else list(models)


def setting(models: Sequence[Any], name: str) -> Any:
    """The first value that any layer of these models has for one of our role parameters."""
    ours = (layer for model in models for layer in layers(model) if isinstance(layer, Estimator))
    values = (getattr(layer, name, None) for layer in ours)
    # Neighbours have scikit-learn's other meaning of weights= too.
    unset = (None, "uniform", "distance") if name == "weights" else (None,)
    return next((v for v in values if isinstance(v, str | None) and v not in unset), None)


def is_prefit(layer: Any) -> bool:
    """Whether this layer leaves the model inside it as it was fitted."""
    if not (isinstance(layer, Estimator) and hasattr(layer, "model")):
        return is_sklearns(layer, "FrozenEstimator")
    cv = getattr(layer, "cv", None)
    return (isinstance(cv, str) and cv == "prefit") or is_sklearns(layer.model, "FrozenEstimator")


def was_fitted_to(model: Any, given: Arguments) -> bool:
    """Only our own models keep a fingerprint."""
    if not (isinstance(model, Estimator) and model.__sklearn_is_fitted__()):
        return False
    try:
        sample = model._read_scored_rows(given)
    except DataError:  # these rows lack a role that the training rows had
        return False
    inputs = model._fitted.inputs
    own = replace(inputs, n_rows=sample.table.n_rows, fingerprint=sample.fingerprint())
    return bool(inputs.describes_same_data(own))


def warn_of_seen_rows(models: Sequence[Any], given: Arguments) -> None:
    """For rows that are about to be held out from these models."""
    for model in models:
        if any(map(is_prefit, layers(model))) and was_fitted_to(core(model), given):
            warn(
                f"This {type(core(model)).__name__} was fitted to these very rows, so it will do "
                "worse on new ones than they promise. Give it rows that it has not seen, or do not "
                "make it prefit or frozen.",
                SurefitWarning,
            )


def require_predictor(model: Any, user: str) -> None:
    is_estimator = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    if not (is_estimator and (is_classifier(model) or is_regressor(model))):
        raise SurefitError(
            f"{user} needs a classifier or a regressor, such as LogisticRegression(), but got "
            f"{model!r:.60}."
        )


def family_of(model: Any) -> Family | None:
    """The distribution whose deviance suits this model, unless that is the Gaussian."""
    own = predictor(model)
    name = getattr(own, "family", None) if isinstance(own, Estimator) else None
    if isinstance(name, Family):
        return name
    if name not in FAMILIES or name == "gaussian":
        return None
    if name == "negative_binomial" and own.theta is None:
        return FAMILIES["poisson"]  # an estimated theta would move the yardstick with the fit
    power = float(own.power) if isinstance(own.power, Real) else None
    return family_named(name, power=power, theta=own.theta)


def columns_in(X: Any) -> list[Any]:
    if isinstance(X, pd.DataFrame):
        return list(X.columns)
    frame = nw.from_native(X, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame) else []


def select(X: Any, names: Sequence[Any]) -> Any:
    if isinstance(X, pd.DataFrame):
        return X[list(names)]
    return nw.from_native(X).select(list(names)).to_native()


def without(X: Any, hidden: Sequence[str]) -> Any:
    names = columns_in(X) if hidden else []
    kept = [name for name in names if str(name) not in hidden]
    return X if len(kept) == len(names) else select(X, kept)


def call(model: Any, method: str, X: Any, exposure: Any = None, offset: Any = None) -> Any:
    if exposure is None and offset is None:
        return getattr(model, method)(X)
    roles = {"exposure": exposure, "offset": offset}
    return getattr(model, method)(X, **{k: v for k, v in roles.items() if v is not None})


def scoring_method(model: Any, preferred: str) -> str:
    for method in (preferred, "predict_proba", "decision_function"):
        if hasattr(model, method):
            return method
    raise SurefitError(
        f"A {type(model).__name__} gives no scores: it has neither predict_proba nor "
        "decision_function. Use a classifier that has one."
    )


def class_shares(model: Any, X: Any, offset: Any = None) -> Floats:
    """(row, class): probabilities, or else margins squeezed into their range."""
    method = scoring_method(model, "predict_proba")
    scores = np.asarray(call(model, method, X, offset=offset), np.float64)
    if method == "predict_proba":
        return scores
    if scores.ndim == 1:
        return np.asarray(scipy.special.expit(np.column_stack([-scores, scores])))
    return np.asarray(scipy.special.softmax(scores, axis=1))
