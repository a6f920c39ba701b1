"""The response bends in a column that the model takes as straight, or too stiff."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from surefit._checks.context import Context
from surefit._checks.finding import Finding, spelled
from surefit._checks.linear import exposure_as_feature
from surefit._checks.linear._candidates import features_of, spline_term, values_of
from surefit._checks.linear._fitted import fit_of
from surefit._checks.linear._plots import residual_trend
from surefit._checks.linear._search import Step, miss_in_words, steps_of, without_outliers
from surefit._checks.remedies import Terms, formula_with, terms_in
from surefit._data.categories import Categories
from surefit._formula.parsing import Name, columns_of
from surefit._formula.variables import variable
from surefit._runtime.messages import listed
from surefit._types import Floats

_DETACHED = 10.0  # times the span of the middle 80% of a column
_BY_BASIS = {"s": "Give its spline more knots", "poly": "Replace its polynomial with a spline"}


def applies(context: Context) -> bool:
    return True


def _with_splines(context: Context, steps: list[Step]) -> Terms:
    """A spline replaces the terms that it spans, also where they are crossed with a factor."""
    features = context.shared(features_of)
    factors = {f.name for f in features if isinstance(values_of(context, f), Categories)}
    terms = terms_in(context.model)
    for step in steps:
        feature = step.candidate.features[0]
        spline = spline_term(feature, step.candidate.df)

        def is_spanned(name: Name, column: str = feature.column, own: Name = feature.name) -> bool:
            is_basis = variable(*name).wrapper in ("s", "poly")
            return name == own or (is_basis and columns_of((name,)) == (column,))

        terms = [
            tuple(spline if is_spanned(name) else name for name in term)
            if all(is_spanned(name) or name in factors for name in term)
            else term
            for term in terms
        ]
    return list(dict.fromkeys(terms))


def _remedy(context: Context, steps: list[Step]) -> tuple[str, dict[str, Any], bool]:
    """A spline starts from 0, so it needs an intercept; which may be all that is missing.

    Gives the words, the arguments, and whether they add a spline.
    """
    model, splines = context.model, _with_splines(context, steps)
    if fit_of(context).encoder.intercept or steps[0].working.has_constant:
        arguments: dict[str, Any] = {"formula": formula_with(model, splines)}
        basis = variable(*steps[0].candidate.features[0].name).wrapper
        words = _BY_BASIS.get(basis or "", "Fit a spline")
        return f"{words}, with {spelled(arguments)}.", arguments, True
    arguments = {} if getattr(model, "fit_intercept", True) else {"fit_intercept": True}
    arguments |= {"formula": formula_with(model, terms_in(model), True)} if model.formula else {}
    refit = context.rows.fit(model._settled().set_params(**arguments))
    words = "Add an intercept"
    if bends := bool(steps_of(Context(refit, context.rows.given, seed=context.seed), "curve")):
        words, arguments["formula"] = f"{words} and a spline", formula_with(model, splines, True)
    return f"{words}, with {spelled(arguments)}.", arguments, bends


def _code_warning(name: str, x: Floats | Categories) -> str:
    """A value such as -999, which a spline would only hide."""
    assert not isinstance(x, Categories)
    for end in (x.min(), x.max()):
        rest = x[x != end]
        count, span = len(x) - len(rest), np.ptp(np.quantile(rest, [0.1, 0.9]))
        if 1 < count < len(rest) and 0 < _DETACHED * span < np.abs(rest - end).min():
            share = count / len(x)
            return (
                f"{name!r} is {end:g} in {share:.2%} of the rows, far from all others. If "
                "that codes a missing value, make it null. Otherwise: "
            )
    return ""


def run(context: Context) -> Iterator[Finding]:
    exposure = exposure_as_feature.applies(context) and context.shared(exposure_as_feature.suspect)
    context = without_outliers(context)
    steps = steps_of(context, "curve")
    steps = [s for s in steps if not exposure or s.candidate.features[0].column != exposure.column]
    if not steps:
        return
    worst, columns = steps[0], tuple(step.candidate.features[0].column for step in steps)
    feature = worst.candidate.features[0]
    (remedy, arguments, bends), x = _remedy(context, steps), values_of(context, feature)
    fault = "misses a finer curve in" if feature.is_curved else "misses a curve in"
    fault = fault if bends else "has no intercept, which tilts"
    yield Finding(
        "nonlinearity",
        worst.severity(),
        columns,
        worst.size,
        f"The model {fault} {columns[0]!r}: {miss_in_words(context, worst)}."
        + f" It also misses smaller ones, in {listed(columns[1:])}." * (bends and len(columns) > 1),
        _code_warning(feature.plain.label, x) + remedy,
        breaks="predictions",
        arguments=arguments,
        draw=residual_trend(context, worst.working, x, feature.plain.label),
    )
