"""The chosen penalty is the first or last that was tried, and a better one lies beyond."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.trying import changed
from surefit._linear.results import Tuning

_LEAST_GAIN = 0.02
_CLEAR_CRITERION = 10.0
_STEPS_BEYOND = 10 ** (np.arange(1, 13) / 4)


def applies(context: Context) -> bool:
    tuning = context.model._fitted.tuning
    return tuning is not None and bool(tuning.method)


def _wider(model: Any, tuning: Tuning) -> dict[str, Any] | None:
    """The arguments for a search past the edge, unless there can be nothing to gain there."""
    best, last = int(tuning.scores.argmin()), len(tuning.alphas) - 1
    if 0 < best < last or (best == last > 0 and not tuning.alphas[best]):
        return None
    if np.ndim(model.alphas):
        return {"alphas": None}
    # The model's own grid starts where no coefficient is left.
    recent = tuning.scores[max(last - 4, 0)] - tuning.scores[last]
    least = _LEAST_GAIN * tuning.scores[last] / 4 if len(tuning.errors) else _CLEAR_CRITERION
    if best < last or recent <= least:
        return None
    return {"alphas": [float(f"{a:.2g}") for a in tuning.alphas[last] / _STEPS_BEYOND]}


def run(context: Context) -> Iterator[Finding]:
    model, tuning = context.model, context.model._fitted.tuning
    if (arguments := _wider(model, tuning)) is None:
        return
    # Fewer rows favour a stronger penalty, so a sample can stand in only to test a weaker one.
    is_weakest = tuning.scores.argmin() == len(tuning.scores) - 1 > 0
    is_sampled = is_weakest and context.n_rows > 5 * len(context.sampled)
    rows = context.rows if is_sampled and isinstance(model.cv, int | None) else context.all_rows
    is_same = context.is_training and rows is context.all_rows
    own = tuning if is_same else rows.fit(model)._fitted.tuning
    wide = rows.fit(changed(model, arguments))._fitted.tuning
    edge, best = int(own.scores.argmin()), int(wide.scores.argmin())
    fall, alpha, better = own.scores[edge] - wide.scores[best], own.alphas[edge], wide.alphas[best]
    if len(wide.errors):
        gain, is_clear = fall / own.scores[edge], fall > wide.errors[best]
        words = f"the held-out deviance by {gain:.0%}"
    else:
        gain, is_clear = -math.expm1(-fall / len(rows)), fall > _CLEAR_CRITERION
        words = f"the {own.method.upper()} by {fall:,.0f}"
    is_beyond = not own.alphas.min() <= better <= own.alphas.max()
    # A fit that leaves a thousandth of the deviance has nothing left to gain.
    if not (is_clear and is_beyond and gain >= _LEAST_GAIN) or _is_exact(model):
        return
    measure = "held-out deviance" if len(wide.errors) else own.method.upper()
    yield Finding(
        "penalty_at_edge",
        graded(gain, 0.05, 0.2),
        (),
        gain,
        f"The best alpha, {alpha:.3g}, is the {'smallest' if better < alpha else 'largest'} that "
        f"was tried. Beyond it, {better:.3g} lowers {words}.",
        f"Pass {spelled(arguments)}"
        + (", so that the model finds its own range." if arguments["alphas"] is None else "."),
        breaks="predictions",
        draw=partial(pictures.curve, wide.alphas, wide.scores, alpha, "alpha", measure),
        arguments=arguments,
    )


def _is_exact(model: Any) -> bool:
    statistics = model._fitted.statistics
    return bool(np.all(statistics.deviance < 1e-3 * statistics.null_deviance))
