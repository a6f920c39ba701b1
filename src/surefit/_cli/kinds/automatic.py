"""`surefit fit` without `--model`."""

from collections.abc import Collection
from functools import partial
from typing import Any

import surefit
from surefit._auto import telling
from surefit._auto.guess import Guess
from surefit._auto.target import guess_task, holds_labels
from surefit._cli.first_run import compiling_ahead
from surefit._cli.kinds.common import configured
from surefit._cli.remedies import in_flags
from surefit._data.columns import Column

_CLASSES = ("binomial", "multinomial")
_ONLY_FOR_NUMBERS = ("exposure", "offset")


def _configured(
    response: Column, is_factor: bool, family: str | None, parameters: dict[str, Any]
) -> tuple[Any, list[Guess]]:
    guesses, has_classes = [], family in _CLASSES or is_factor
    if family is None and not has_classes and parameters.keys().isdisjoint(_ONLY_FOR_NUMBERS):
        guesses = [guess_task(response)]
        has_classes = guesses[0].choice == "classification"
    elif family == "binomial" and not holds_labels(response):
        has_classes = False
    model = surefit.AutoClassifier() if has_classes else surefit.AutoRegressor(family or "auto")
    return configured(model, parameters, f"{type(model).__name__}. Name a --model"), guesses


def fit(
    X: Any,
    response: tuple[Column, bool],
    target: str | None,
    family: str | None,
    parameters: dict[str, Any],
) -> Any:
    """`response` is some of its rows, and whether the formula makes it a factor."""
    model, guesses = _configured(*response, family, parameters)
    with compiling_ahead(model.n_jobs):
        model.set_params(verbose=True).fit(X, target)
    model._fitted.guesses = (*guesses, *model._fitted.guesses)
    return model.set_params(verbose=False)


def describe(model: Any, flags: Collection[str]) -> str:
    return telling.summary(model._fitted, partial(in_flags, flags=flags, model=model))
