"""Reaching the estimator inside wrappers, searches and pipelines, and bringing its remedies out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from surefit._checks.finding import Finding
from surefit._decisions.models import layers


def inner_of(model: Any) -> tuple[str, Any] | None:
    """The parameter that holds the next estimator inwards, and that estimator, fitted."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return name, last
    if len(found := layers(model)) == 1:
        return None
    is_ours = hasattr(model, "model") and not isinstance(model, FrozenEstimator)
    return "model" if is_ours else "estimator", found[1]


def innermost(model: Any, through_pipelines: bool = True) -> Any:
    while (through_pipelines or not isinstance(model, Pipeline)) and (inner := inner_of(model)):
        model = inner[1]
    return model


def _rebuild_inner(name: str, rebuild: Callable[[Any], Any], model: Any) -> Any:
    return model.set_params(**{name: rebuild(model.get_params()[name])})


def seen_from_outside(finding: Finding, name: str) -> Finding:
    """A finding about the estimator in the parameter `name`, with a remedy for what holds it."""
    arguments = {f"{name}__{key}": value for key, value in finding.arguments.items()}
    rebuild = finding.rebuild and partial(_rebuild_inner, name, finding.rebuild)
    return replace(finding, arguments=arguments, rebuild=rebuild)


def about_innermost(finding: Finding, model: Any) -> Finding:
    """A finding whose remedy is for the innermost estimator, with that remedy for `model`."""
    inner = inner_of(model)
    return (
        finding
        if inner is None
        else seen_from_outside(about_innermost(finding, inner[1]), inner[0])
    )
