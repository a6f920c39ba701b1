"""One column's effect depends on another, and the model takes them as adding up."""

from collections.abc import Iterator
from functools import partial

from surefit._checks.context import Context
from surefit._checks.finding import Finding, spelled
from surefit._checks.linear._candidates import values_of
from surefit._checks.linear._plots import crossed_trends, residual_label
from surefit._checks.linear._search import Step, miss_in_words, steps_of, without_outliers
from surefit._checks.remedies import formula_with, terms_in
from surefit._data.categories import Categories
from surefit._formula.parsing import Name


def applies(context: Context) -> bool:
    return len(context.table.names) > 1


def _product(context: Context, step: Step) -> tuple[Name, ...]:
    """With a factor, a variable must appear as in its own term, or the two would be aliased."""
    features = step.candidate.features
    has_factor = any(isinstance(values_of(context, f), Categories) for f in features)
    return tuple(feature.name if has_factor else feature.plain for feature in features)


def run(context: Context) -> Iterator[Finding]:
    context = without_outliers(context)
    if not (steps := steps_of(context, "product")):
        return
    worst, pairs = steps[0], [[f.column for f in step.candidate.features] for step in steps]
    terms = [*terms_in(context.model), *(_product(context, step) for step in steps)]
    arguments = {"formula": formula_with(context.model, terms)}
    others = ", ".join(f"{first!r} with {second!r}" for first, second in pairs[1:])
    values = {f.plain.label: values_of(context, f) for f in worst.candidate.features}
    yield Finding(
        "interaction",
        worst.severity(),
        tuple(dict.fromkeys(column for pair in pairs for column in pair)),
        worst.size,
        f"The effect of {pairs[0][0]!r} depends on {pairs[0][1]!r}, which the model misses: "
        f"{miss_in_words(context, worst)}." + f" It also misses {others}." * bool(others),
        f"Add the product, with {spelled(arguments)}.",
        breaks="predictions",
        arguments=arguments,
        draw=partial(
            crossed_trends,
            values,
            worst.working.score,
            worst.working.weight,
            residual_label(context),
        ),
    )
