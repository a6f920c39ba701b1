"""The columns' effects add up on another scale than the link's."""

from collections.abc import Iterator

from surefit._checks.context import Context
from surefit._checks.finding import Finding
from surefit._checks.linear._fitted import fit_of
from surefit._checks.linear._links import as_glm, has_other_links
from surefit._checks.linear._plots import residual_trend
from surefit._checks.linear._search import miss_in_words, steps_of, without_outliers
from surefit._linear.estimators.glm import GLM

applies = has_other_links


def run(context: Context) -> Iterator[Finding]:
    response, is_glm = fit_of(context).response, isinstance(context.model, GLM)
    context = without_outliers(context)
    for step in steps_of(context, "link"):
        link = str(step.link)
        yield Finding(
            "wrong_link",
            step.severity(),
            (),
            step.size,
            f"Effects add up under the {link} link, not the {response.link_function.name}. "
            f"The model misses a curve in its own predictor: {miss_in_words(context, step)}.",
            f"Pass link={link!r}." if is_glm else f"Use GLM({response.family!r}, link={link!r}).",
            breaks="predictions",
            arguments={"link": link} if is_glm else {},
            rebuild=None if is_glm else as_glm(context, link),
            draw=residual_trend(context, step.working, step.working.eta, "linear predictor"),
        )
