"""The response bends in a column that the model takes as straight, or too stiff."""

from collections.abc import Iterator

from surefit._checks.context import Context
from surefit._checks.finding import Finding, spelled
from surefit._checks.linear import exposure_as_feature
from surefit._checks.linear._candidates import features_of, spline_term, values_of
from surefit._checks.linear._plots import residual_trend
from surefit._checks.linear._search import Step, miss_in_words, steps_of, without_outliers
from surefit._checks.remedies import Terms, formula_with, terms_in
from surefit._data.categories import Categories
from surefit._formula.parsing import Name, columns_of
from surefit._formula.variables import variable
from surefit._runtime.messages import listed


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


def run(context: Context) -> Iterator[Finding]:
    exposure = exposure_as_feature.applies(context) and context.shared(exposure_as_feature.suspect)
    context = without_outliers(context)
    steps = steps_of(context, "curve")
    steps = [s for s in steps if not exposure or s.candidate.features[0].column != exposure.column]
    if not steps:
        return
    worst, columns = steps[0], tuple(step.candidate.features[0].column for step in steps)
    feature = worst.candidate.features[0]
    arguments = {"formula": formula_with(context.model, _with_splines(context, steps))}
    yield Finding(
        "nonlinearity",
        worst.severity(),
        columns,
        worst.size,
        f"The model misses a curve in {columns[0]!r}: {miss_in_words(context, worst)}."
        + f" It also misses smaller ones, in {listed(columns[1:])}." * (len(columns) > 1),
        f"Fit a spline, with {spelled(arguments)}.",
        breaks="predictions",
        arguments=arguments,
        draw=residual_trend(
            context, worst.working, values_of(context, feature), feature.plain.label
        ),
    )
