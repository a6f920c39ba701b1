"""Records as JSON and arrays, and back again with every field checked against its annotation."""

import dataclasses
import functools
import math
import operator
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator

import surefit
from surefit._saved import RECORDS
from surefit._types import Array
from surefit.errors import ModelFileError

ESTIMATORS = frozenset(name for name in surefit.__all__ if name[0].isupper()) - {"Finding"}

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})

Test = Callable[[Any], bool]


def _are_plain(items: Iterable[Any]) -> bool:
    """Names and vocabularies are long, and need no visit to each item."""
    return _AS_THEY_ARE.issuperset(map(type, items))


def encode(value: Any, keep_array: Callable[[Array], str]) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return {"array": keep_array(value)}
    if isinstance(value, tuple | list):
        return value if _are_plain(value) else [encode(item, keep_array) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: encode(item, keep_array) for key, item in value.items()}}
    if RECORDS.get(type(value).__name__) is type(value):
        saved = value.as_saved() if hasattr(value, "as_saved") else value
        return {"record": type(value).__name__, **encode(vars(saved), keep_array)}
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
        return tuple(
            stored if _are_plain(stored) else [decode(each, load_array) for each in stored]
        )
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
    for name, conforms in _field_tests(cls).items():
        if not conforms(getattr(built, name)):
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
def _field_tests(cls: Any) -> dict[str, Test]:
    hints = typing.get_type_hints(cls)
    return {field.name: _test_of(hints[field.name]) for field in dataclasses.fields(cls)}


def _test_of(hint: Any) -> Test:
    """Whether a value is what an annotation says."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        options = [_test_of(option) for option in arguments]
        return lambda value: any(conforms(value) for conforms in options)
    if hint is BaseEstimator:
        return lambda value: isinstance(value, BaseEstimator) and "_fitted" in vars(value)
    if hint is Any:
        return lambda value: True
    if origin is Literal:
        return lambda value: isinstance(value, str) and value in arguments
    if origin is tuple:
        return _tuple_test(arguments)
    if origin is dict:
        conforms = _test_of(arguments[1])
        return lambda value: isinstance(value, dict) and all(map(conforms, value.values()))
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        any_type = "float64" not in str(hint)
        return lambda value: type(value) is np.ndarray and (any_type or value.dtype == np.float64)
    return lambda value: type(value) is hint or (hint is float and type(value) is int)


def _tuple_test(hints: tuple[Any, ...]) -> Test:
    if hints == (str, ...):
        return lambda value: isinstance(value, tuple) and {str}.issuperset(map(type, value))
    if hints[-1] is Ellipsis:
        conforms = _test_of(hints[0])
        return lambda value: isinstance(value, tuple) and all(map(conforms, value))
    tests = [_test_of(hint) for hint in hints]
    return lambda value: (
        isinstance(value, tuple)
        and len(value) == len(tests)
        and all(map(operator.call, tests, value))
    )
