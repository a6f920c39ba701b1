"""The model predicts held-out rows no better than a constant does."""

from collections.abc import Iterator
from functools import partial

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding
from surefit._checks.held_out import held_out
from surefit._decisions.measures import measures_for, no_skill

_LEAST_SKILL = 0.01
_CLEAR = 2.5  # standard errors


def applies(context: Context) -> bool:
    return True


def run(context: Context) -> Iterator[Finding]:
    rows, _, predictions = context.shared(held_out)
    name, measure = next(iter(measures_for([context.model], rows).items()))
    score, influence = measure.of(rows, predictions)
    baseline, base_influence = measure.of(rows, no_skill(context.model, rows))
    gain = score - baseline if measure.is_share else baseline - score
    skill = gain / ((1 - baseline if measure.is_share else baseline) or 1)
    error = float(((influence - base_influence) ** 2).sum() ** 0.5)
    if gain > _CLEAR * error or (skill > _LEAST_SKILL and gain > error):
        return
    yield Finding(
        "no_skill",
        "high",
        (),
        skill,
        f"On held-out rows its {name} is {score:.4g}, and a constant's is {baseline:.4g}.",
        "Do not use its predictions. Check that y is aligned with X, and look for better features.",
        breaks="predictions",
        draw=partial(pictures.bars, ["model", "constant"], [score, baseline], name, None),
    )
