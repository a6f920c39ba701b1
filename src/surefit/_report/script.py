"""The Python that makes a model and its report again."""

from collections.abc import Mapping
from typing import Any

import sklearn
from sklearn.base import BaseEstimator

from surefit._base.roles import Arguments


def _imports(model: Any) -> list[str]:
    """Each class from the public package that holds its private module."""
    parts = [model, *model.get_params().values()]
    kinds = {
        type(part)
        for part in parts
        if isinstance(part, BaseEstimator) or hasattr(part, "get_n_splits")
    }
    names = {"surefit": {"report"}}
    for kind in kinds:
        names.setdefault(kind.__module__.split("._")[0], set()).add(kind.__name__)
    return [f"from {home} import {', '.join(sorted(own))}" for home, own in sorted(names.items())]


def _spelled(name: str, value: Any) -> str:
    """Data stands as a variable."""
    return repr(value) if isinstance(value, str | int | float) else name


def _call(given: Arguments, options: Mapping[str, Any], suffix: str = "") -> str:
    arguments = [f"X{suffix}", *[_spelled(f"y{suffix}", given.y)] * (given.y is not None)]
    named = {name: getattr(given, name) for name in Arguments._fields[2:]} | dict(options)
    arguments += [f"{k}={_spelled(k + suffix, v)}" for k, v in named.items() if v is not None]
    return ", ".join(arguments)


def script(model: Any, given: Arguments, options: Mapping[str, Any], are_new: bool) -> str:
    with sklearn.config_context(print_changed_only=True):
        described = model.__repr__(N_CHAR_MAX=100_000)
    fit = f"model.fit({_call(given, {}, '_train' * are_new)})"
    lines = "", f"model = {described}", fit, f"report(model, {_call(given, options)})"
    return "\n".join([*_imports(model), *lines])
