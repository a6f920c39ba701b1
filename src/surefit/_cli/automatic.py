"""`surefit fit` without `--model`."""

from collections.abc import Collection
from functools import partial
from typing import Any

import surefit
from surefit._auto import telling
from surefit._auto.story import Guess
from surefit._auto.target import guess_task, holds_labels
from surefit._cli.remedies import in_flags
from surefit._cli.warming import compiling_ahead
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._formula.parsing import Name
from surefit._formula.variables import variable
from surefit.errors import SurefitError

_CLASSES = ("binomial", "multinomial")
_ONLY_FOR_NUMBERS = ("exposure", "offset")


def default_kind(family: str | None, parameters: dict[str, Any]) -> str:
    """A flag that only a linear model takes asks for one."""
    is_linear = parameters.keys() - {*surefit.AutoRegressor().get_params(), "calibrate"}
    is_linear &= {*surefit.GLM().get_params(), "quantile"}
    return (
        "glm"
        if is_linear or family == "quantile" or parameters.get("power") == "profile"
        else "auto"
    )


def _configured(
    table: Any, response: Name, family: str | None, parameters: dict[str, Any]
) -> tuple[Any, list[Guess]]:
    source, parsed = open_table(table), variable(*response)
    column: Column = parsed.evaluate({name: source.column(name) for name in parsed.columns})
    guesses, has_classes = [], family in _CLASSES or parsed.wrapper == "C"
    if family is None and not has_classes and parameters.keys().isdisjoint(_ONLY_FOR_NUMBERS):
        guesses = [guess_task(column)]
        has_classes = guesses[0].choice == "classification"
    elif family == "binomial" and not holds_labels(column):
        has_classes = False
    model = surefit.AutoClassifier() if has_classes else surefit.AutoRegressor(family or "auto")
    if foreign := [name for name in parameters if name not in model.get_params()]:
        flag = foreign[0].replace("_", "-")
        raise SurefitError(f"--{flag} does not apply to {type(model).__name__}. Name a --model.")
    return model.set_params(**parameters), guesses


def fit(
    X: Any, some: Any, response: Name, target: str | None, family: str | None,
    parameters: dict[str, Any],
) -> Any:  # fmt: skip
    """`some` rows of X, in memory, show what the response is."""
    model, guesses = _configured(some, response, family, parameters)
    with compiling_ahead(model.n_jobs):
        model.set_params(verbose=True).fit(X, target)
    model._fitted.guesses = (*guesses, *model._fitted.guesses)
    return model.set_params(verbose=False)


def describe(model: Any, flags: Collection[str]) -> str:
    return telling.summary(model._fitted, partial(in_flags, flags=flags))
