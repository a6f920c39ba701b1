"""The trees have fitted noise: smaller ones, or fewer, predict held-out rows better.

A gap between training and held-out loss is no fault in itself, since every forest has one.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.capacity import is_lean
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.trees._stages import stages, stops_itself
from surefit._checks.trying import Gain, loss_of
from surefit._decisions.measures import no_skill
from surefit._trees.adaboost import AdaBoostFit
from surefit._trees.boosting_base import BoostedFit
from surefit._trees.forest import ForestFit

_LEAST_GAIN = 0.1
# Where most of the loss is noise, as with rare claims, a little of it is much of the skill.
_LEAST_LOST_SKILL, _LEAST_GAIN_OF_SKILL = 0.33, 0.01


def applies(context: Context) -> bool:
    return not stops_itself(context.model)


def _remedy(fit: Any, size: int) -> tuple[str, str, dict[str, Any]]:
    """What the size counts, the change in words, and its arguments."""
    if isinstance(fit, ForestFit):
        words = f"Leaving nodes of under {size} rows unsplit"
        return "min_samples_split", words, {"min_samples_split": size}
    if isinstance(fit, BoostedFit | AdaBoostFit):
        words = f"Stopping after {size:,} of {len(fit.trees) // fit.trees_a_round:,} rounds"
        is_adaptive = isinstance(fit, AdaBoostFit)
        return "rounds", words, {"n_estimators": size} if is_adaptive else {"early_stopping": True}
    return "leaves", f"Pruning to about {size:,} leaves", {"ccp_alpha": "cv"}


def run(context: Context) -> Iterator[Finding]:
    model, fit = context.model, context.model._fitted
    if is_lean(model):
        return
    rows, sizes, predictions = context.shared(stages)
    key = {AdaBoostFit: "accuracy", BoostedFit: "log_loss"}.get(type(fit), "") * bool(fit.classes)
    losses = [loss_of([model], rows, stage, key) for stage in predictions]
    means = np.array([loss.mean for loss in losses])
    best = int(np.nanargmin(means))
    gain = Gain.between(losses[0], losses[best], rows)
    skill = loss_of([model], rows, no_skill(model, rows), key).mean - means[best]
    lost = (means[0] - means[best]) / skill if skill > 0 else np.inf
    if not gain.reaches(_LEAST_GAIN_OF_SKILL if lost >= _LEAST_LOST_SKILL else _LEAST_GAIN):
        return
    counted, words, arguments = _remedy(fit, int(sizes[best]))
    sizes = np.maximum(sizes, 2) if isinstance(fit, ForestFit) else sizes
    shown = means <= 1.5 * means[0]
    yield Finding(
        "overfit",
        "high" if lost >= 1 else graded(max(gain.share, lost / 2), 0.15, 0.4),
        (),
        gain.share,
        f"The model has fitted noise. {words} lowers {gain}."
        + " As it is, it does no better than a constant." * bool(lost >= 1),
        f"Pass {spelled(arguments)}.",
        breaks="predictions",
        draw=partial(
            pictures.curve,
            sizes[shown],
            means[shown],
            sizes[0],
            counted,
            f"held-out {gain.before.name}",
        ),
        arguments=arguments,
    )
