"""Records as JSON and arrays, and back again with every field checked against its annotation."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator

import surefit
from surefit._saved import RECORDS
from surefit._types import Array
from surefit.errors import ModelFileError

ESTIMATORS = frozenset(name for name in surefit.__all__ if name[0].isupper()) - {"Finding"}


def encode(value: Any, keep_array: Callable[[Array], str]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return {"array": keep_array(value)}
    if isinstance(value, tuple | list):
        return [encode(item, keep_array) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: encode(item, keep_array) for key, item in value.items()}}
    if RECORDS.get(type(value).__name__) is type(value):
        return {"record": type(value).__name__, **encode(vars(value), keep_array)}
    if type(value).__name__ in ESTIMATORS and hasattr(value, "_file_parameters"):
        parts = {"parameters": value._file_parameters(), "fitted": vars(value).get("_fitted")}
        return {"estimator": type(value).__name__, **encode(parts, keep_array)}
    if isinstance(value, BaseEstimator):
        raise ModelFileError(
            f"Cannot save the {type(value).__name__} inside this model: only surefit's own classes "
            "have a format. Use pickle, for files that you trust."
        )
    raise ModelFileError(
        f"Cannot save {value!r:.80}: a model file holds data, never code. Give families and links "
        "by name, or use pickle, for files that you trust."
    )


def decode(stored: Any, load_array: Callable[[str], Array]) -> Any:
    """Raises ValueError, TypeError or KeyError if `stored` is not what `encode` writes."""
    if isinstance(stored, list):
        return tuple(decode(item, load_array) for item in stored)
    if not isinstance(stored, dict):
        return stored
    if "float" in stored:
        return float(stored["float"])
    if "array" in stored:
        return load_array(stored["array"])
    if "estimator" in stored:
        estimator_class(stored["estimator"])
    fields = {key: decode(item, load_array) for key, item in dict(stored["dict"]).items()}
    if "estimator" in stored:
        return build_estimator(stored["estimator"], **fields)
    if "record" not in stored:
        return fields
    cls = RECORDS[stored["record"]]
    built = cls(**fields)
    for name, hint in _hints(cls).items():
        if not _conforms(getattr(built, name), hint):
            raise ValueError(f"{cls.__name__}.{name} has the wrong type")
    if hasattr(built, "is_valid") and not built.is_valid():
        raise ValueError(f"the parts of its {cls.__name__} do not agree")
    return built


def estimator_class(name: str) -> Any:
    """Call this before decoding its fit: importing a class is what registers its records."""
    if name not in ESTIMATORS:
        raise ValueError(f"it holds a {name!r:.40}, which needs a newer surefit")
    return getattr(surefit, name)


def build_estimator(name: str, parameters: dict[str, Any], fitted: Any) -> Any:
    """`fitted` is None for a wrapper's unfitted `model`."""
    model = estimator_class(name)(**parameters)
    if fitted is not None:
        if type(fitted) is not model._fitted_type:
            raise ValueError("it holds no fitted model")
        model._fitted = fitted
        model._check_loaded()
    return model


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _conforms(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, option) for option in arguments)
    if hint is BaseEstimator:
        return isinstance(value, BaseEstimator) and "_fitted" in vars(value)
    if hint is Any:
        return True
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple and isinstance(value, tuple):
        wanted = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(wanted) == len(value) and all(map(_conforms, value, wanted))
    if origin is dict and isinstance(value, dict):
        return all(_conforms(item, arguments[1]) for item in value.values())
    if isinstance(value, np.ndarray):
        is_array = origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray"
        return is_array and ("float64" not in str(hint) or value.dtype == np.float64)
    return type(value) is hint or (hint is float and type(value) is int)
