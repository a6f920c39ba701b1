"""The model predicts held-out rows no better than a constant does."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip
from surefit._checks.held_out import held_out
from surefit._checks.trying import Gain, measured
from surefit._decisions.measures import measures_for, no_skill

# Standard errors. Fitting noise raises a held-out loss, so chance seldom lowers one at all.
_CLEAR = {
    "brier": 0.75,
    "pinball": 0.75,
    "deviance": 0.75,
    "rmse": 0.75,
    "roc_auc": 2.75,
    "accuracy": 3,
}
_USEFUL = {"roc_auc": 0.4, "rmse": 0.15, "deviance": 0.25}  # as shares of the constant's loss
_FAINT, _CLEAR_IF_FAINT = 0.005, 3.0
_MOST_ROWS = 200_000


def applies(context: Context) -> bool:
    return context.inputs is None or bool(context.inputs.schema.names)


def _shortfall(context: Context) -> Gain | None:
    """By the most telling measure, unless any shows skill."""
    rows, _, predictions = context.shared(held_out)
    measures, constant = measures_for([context.model], rows), no_skill(context.model, rows)
    if rows.classes is None:  # one wild extrapolation is another check's business
        low, high = rows.y.min(), rows.y.max()
        predictions = predictions | {
            k: np.clip(predictions[k], low, high) for k in ("mean", "quantile")
        }
    names = [name for name in _CLEAR if name in measures]
    gains = {}
    for name in names[:1] if rows.classes is None else names:
        losses = (measured(name, measures[name], rows, own) for own in (constant, predictions))
        gain = gains[name] = Gain(next(losses), next(losses), rows.weight)
        if gain.fall > (_CLEAR[name] if gain.share >= _FAINT else _CLEAR_IF_FAINT) * gain.error:
            return None
    for name, gain in gains.items():
        if gain.fall + 2 * gain.error > _USEFUL.get(name, math.inf) * gain.before.mean:
            raise Skip("the rows are too few to tell a weak model from a useless one.")
    return gains[names[0]]


def run(context: Context) -> Iterator[Finding]:
    found = _shortfall(context)
    if found is not None and len(context.sampled) < context.n_rows:  # faint skill needs more rows
        wider = context.varied()
        wider.most_rows = _MOST_ROWS
        found = _shortfall(wider)
    if found is None:
        return
    yield Finding(
        "no_skill",
        "medium" if found.share > 0 else "high",
        (),
        found.share,
        f"On held-out rows the model does {'hardly' if found.share > 0 else 'no'} better than a "
        f"constant: its {found.after.name} is {found.after.mean:.4g}, against "
        f"{found.before.mean:.4g}.",
        "Do not rely on its predictions. See that y is in the same order as X; then try a "
        "simpler or penalised model, more rows, or other features.",
        breaks="predictions",
        draw=partial(found.draw, "constant", "model"),
    )
