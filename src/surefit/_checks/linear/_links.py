"""Trying a family's other links, by refits to the sampled rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from surefit._checks.context import Context
from surefit._checks.linear._fitted import fit_of
from surefit._checks.remedies import recast
from surefit._linear.estimators.glm import GLM
from surefit._linear.estimators.least_squares import LinearRegression
from surefit._linear.estimators.logistic import LogisticRegression
from surefit.errors import SurefitError

_BINARY_LINKS = ("logit", "probit", "cloglog")
_OTHER_LINKS = ("log", "identity", "sqrt", "inverse")


def has_other_links(context: Context) -> bool:
    """An offset belongs to the scale of its link."""
    fit = fit_of(context)
    is_kind = isinstance(context.model, GLM | LinearRegression | LogisticRegression)
    return is_kind and fit.response.family != "multinomial" and not fit.inputs.has_offset


def as_glm(context: Context, link: str) -> Callable[[Any], Any]:
    family = {} if isinstance(context.model, GLM) else {"family": fit_of(context).response.family}
    return partial(recast, GLM, **family, link=link)


def sample_deviance(context: Context, model: Any) -> float:
    try:
        fit = context.rows.fit(model)._fitted
    except SurefitError:
        return float("inf")
    is_usable = fit.certificate.converged and fit.kind != "boundary"
    return float(fit.statistics.deviance[0]) if is_usable else float("inf")


def own_deviance(context: Context) -> float:
    fit = fit_of(context)
    is_whole = context.is_training and len(context.sampled) == context.n_rows
    if is_whole and fit.kind == "regular" and fit.certificate.converged:
        return float(fit.statistics.deviance[0])
    return sample_deviance(context, context.model._settled())


def better_link(context: Context, gain: float) -> str | None:
    """The best, if it wins at least half of the `gain` that a curve in the predictor promises."""
    response, settled = fit_of(context).response, context.model._settled()
    links = _BINARY_LINKS if response.family == "binomial" else _OTHER_LINKS
    if context.rows.y.mean() <= 0:
        return None
    gains = {}
    for link in links:
        if link != response.link_function.name:
            other = sample_deviance(context, as_glm(context, link)(settled))
            gains[link] = context.shared(own_deviance) - other
            if gains[link] > 0.95 * gain:  # no link can do much better
                break
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > gain / 2 else None
