"""A class is so rare that `predict` seldom gives it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.special
from sklearn.base import is_classifier

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, graded, spelled
from surefit._checks.held_out import held_out
from surefit._checks.nesting import innermost
from surefit._decisions.models import layers
from surefit._decisions.thresholded import Thresholded

_RARE = 0.15  # of an even share: 7.5% of the rows, with two classes
_GOOD_RECALL = 0.8
_POOR_RECALL = 0.5


def applies(context: Context) -> bool:
    """Costs or a threshold mean that the user has already decided what a miss is worth."""
    model = context.model
    has_costs = getattr(innermost(model), "class_weight", None) is not None
    has_cut = any("Threshold" in type(layer).__name__ for layer in layers(model))
    return is_classifier(model) and not (has_costs or has_cut)


def run(context: Context) -> Iterator[Finding]:
    classes, every = context.all_rows.classes, context.all_rows
    assert classes is not None
    step = -(-len(every) // 100_000)
    totals = np.bincount(every.y[::step], every.weight[::step], len(classes))
    shares = np.asarray(totals / totals.sum(), np.float64)
    if shares.min() >= _RARE / len(classes):
        return
    rows, _, predictions = context.shared(held_out)
    counts = np.bincount(rows.y, minlength=len(classes))
    hits = np.bincount(rows.y[predictions["best"] == rows.y], minlength=len(classes))
    recalls = hits / np.maximum(counts, 1)
    is_missed = (recalls <= _POOR_RECALL) & (
        scipy.special.bdtr(hits, counts, _GOOD_RECALL) < 5 * LEVEL
    )
    if not (is_missed := is_missed & (shares < _RARE / len(classes))).any():
        return
    rarest, labels = int(np.where(is_missed, shares, 1).argmin()), classes.tolist()
    cost = round((1 - shares[rarest]) / shares[rarest])
    takes_weights = "class_weight" in innermost(context.model).get_params(deep=False)
    takes_weights &= innermost(context.model, through_pipelines=False) is context.model
    cut = {"false_negative_cost": cost, "pos_label": labels[rarest]}
    remedy = "Give its rows more weight, with sample_weight."
    if takes_weights:
        remedy = "Pass class_weight='balanced', or each class's own cost of a miss."
    elif len(classes) == 2:
        remedy = f"Use Thresholded(model, {spelled(cut)}), or your own cost of a miss."
    order = np.argsort(shares, kind="stable")
    series = {"of all rows": shares[order], "of its rows that predict finds": recalls[order]}
    yield Finding(
        "imbalance",
        graded(1 - recalls[rarest], 0.75),
        (),
        float(shares[rarest]),
        f"Class {labels[rarest]!r} is {shares[rarest]:.1%} of the rows, and predict finds "
        f"{recalls[rarest]:.0%} of them. Accuracy hides that: always giving the commonest class "
        f"scores {shares.max():.1%}. The probabilities are unharmed.",
        remedy,
        breaks="predictions",
        arguments={"class_weight": "balanced"} if takes_weights else {},
        rebuild=partial(Thresholded, **cut) if len(classes) == 2 and not takes_weights else None,
        draw=partial(pictures.paired_bars, [labels[k] for k in order], series, "share"),
    )
