"""From `--model` and `--family` to an estimator."""

import sys
from typing import Any

import numpy as np

import surefit
from surefit._auto.target import has_two_values, holds_labels, refuse_many_labels
from surefit._cli.kinds import matrices, points, trees
from surefit._cli.kinds.common import configured
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit.errors import SurefitError

_OF_A_FAMILY = {"link", "power", "theta"}


def _is_binary(response: Column) -> bool:
    values = response.values
    if isinstance(values, Categories):
        return has_two_values(response)
    return bool(np.all((values == 0) | (values == 1) | np.isnan(values)))


def _guess_family(response: Column, is_factor: bool, has_exposure: bool) -> tuple[str, str]:
    values = response.values
    refuse_many_labels(response)
    if has_exposure and not isinstance(values, Categories):
        return "poisson", "there is an exposure"
    if _is_binary(response):
        return "binomial", "the response has two values"
    if is_factor or isinstance(values, Categories):
        return "multinomial", "the response has several classes"
    return "gaussian", "the response is numeric"


def _has_classes(response: Column, family: str, parameters: dict[str, Any]) -> bool:
    asked = parameters.keys() & _OF_A_FAMILY
    if family == "multinomial" and asked:
        raise SurefitError("The multinomial family takes no --link, --power or --theta.")
    is_logistic = not asked or (asked == {"link"} and parameters["link"] == "logit")
    return family == "multinomial" or (
        family == "binomial" and is_logistic and holds_labels(response)
    )


def _linear(family: str, has_classes: bool, parameters: dict[str, Any]) -> Any:
    if has_classes:
        return surefit.LogisticRegression()
    if family == "quantile":
        return surefit.QuantileRegression()
    is_plain = parameters.keys().isdisjoint({*_OF_A_FAMILY, "alpha", "l1_ratio"})
    return surefit.LinearRegression() if family == "gaussian" and is_plain else surefit.GLM(family)


def choose(
    kind: str, response: tuple[Column, bool] | None, family: str | None, parameters: dict[str, Any]
) -> Any:
    """`response` is some of its rows, and whether the formula makes it a factor."""
    if response is None or kind in matrices.KINDS:
        model = matrices.choose(kind, family)
    else:
        if family is None:
            family, reason = _guess_family(*response, "exposure" in parameters)
            print(f"Using --family {family}, as {reason}.", file=sys.stderr)
        has_classes = _has_classes(response[0], family, parameters)
        parameters = {k: v for k, v in parameters.items() if not (has_classes and k == "link")}
        if kind in points.KINDS:
            model = points.choose(kind, family, has_classes)
        elif kind in trees.KINDS:
            model = trees.choose(kind, family, has_classes, parameters)
        else:
            model = _linear(family, has_classes, parameters)
    return configured(model, parameters, f"--model {kind} ({type(model).__name__})")


def describe(model: Any, kind: str) -> str:
    for module in (matrices, points, trees):
        if kind in module.KINDS:
            return str(module.describe(model))
    return repr(model.summary())


def kind_of(class_name: str) -> str | None:
    """The `--model` that fits an estimator of this class."""
    kinds = {name: kind for kind, name in matrices.KINDS.items()}
    kinds |= {name: kind for kind, names in points.KINDS.items() for name in names if name}
    kinds |= {stem + end: kind for kind, stem in trees.KINDS.items() for end in trees.ENDINGS}
    kinds |= dict.fromkeys(("GLM", "LinearRegression", "LogisticRegression"), "glm")
    return kinds.get(class_name)
