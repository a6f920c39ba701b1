"""Columns that say nothing of the response make up much of each distance."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special
from sklearn.base import is_classifier

from surefit._checks.context import Context
from surefit._checks.distances._kinds import is_local
from surefit._checks.finding import LEVEL, Finding, graded, spelled
from surefit._checks.held_out import folds, refitted
from surefit._checks.origins import distinct
from surefit._checks.points import Cloud, cloud
from surefit._checks.remedies import formula_without
from surefit._checks.trying import Gain, changed, loss_of, tried
from surefit._decisions.measures import predictions_of
from surefit._decisions.pooling import stacked
from surefit._runtime.messages import counted, listed
from surefit._types import Floats

_LEAST_SHARE = 0.25  # of the squared distance
_LEAST_GAIN = 0.1
_N_BINS, _MOST_TARGETS, _MOST_CROSSED, _MOST_ROWS = 6, 32, 100, 4000
_LONGEST_SHOWN = 300


def applies(context: Context) -> bool:
    return context.is_supervised and is_local(context.model)


def _targets(own: Cloud, has_classes: bool) -> Floats:
    """Uncorrelated and standardised. Numbers count by their ranks, to tame outliers."""
    if has_classes:
        values = 1.0 * (own.y[:, None] == np.argsort(-np.bincount(own.y))[:_MOST_TARGETS])
    else:
        values = np.sort(own.y).searchsorted(own.y)[:, None] * 1.0
    axes, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    return np.asarray(axes[:, sizes > 1e-8 * sizes[0]] * len(values) ** 0.5)


def _alone(x: Floats, targets: Floats) -> Floats:
    """Each column's p-value against the targets' having one mean in all its bins."""
    edges = np.quantile(x[:: -(-len(x) // 300)], np.arange(1, _N_BINS) / _N_BINS, axis=0)
    with_ones = np.c_[np.ones(len(x)), targets].T
    below = [with_ones @ (x <= edge) for edge in edges]
    sums = np.diff([0 * below[0], *below, with_ones.sum(axis=1)[:, None] + 0 * below[0]], axis=0)
    counts = sums[:, 0]
    squares = np.sum(np.square(sums[:, 1:]).sum(axis=1) / np.maximum(counts, 1), axis=0)
    df = (np.count_nonzero(counts > 0.5, axis=0) - 1).clip(1) * targets.shape[1]
    return np.asarray(scipy.special.chdtrc(df, squares))


def _crossed(z: Floats, targets: Floats) -> Floats:
    """Each column's p-value against its product with every other being unrelated to the targets."""
    squares = sum((z.T * t @ z) ** 2 / (z.T**2 * t**2 @ z**2) for t in targets.T[:3])
    least = scipy.special.chdtrc(min(targets.shape[1], 3), np.nan_to_num(squares).max(axis=1))
    return np.asarray(least * z.shape[1])


def _relevant(own: Cloud, has_classes: bool) -> tuple[str, ...]:
    x, targets = own.dense, _targets(own, has_classes)
    z = np.nan_to_num((x - x.mean(axis=0)) / x.std(axis=0)).clip(-3, 3)
    straight = np.square(targets.T @ z).sum(axis=0) / np.square(z).sum(axis=0)
    chances = np.fmin(_alone(x, targets), scipy.special.chdtrc(targets.shape[1], straight))
    if x.shape[1] <= _MOST_CROSSED:
        chances = np.fmin(chances, _crossed(z, targets))
    return distinct(own.origins[j] for j in np.flatnonzero(chances < LEVEL / 3 / x.shape[1]))


def _keeping(model: Any, kept: tuple[str, ...]) -> dict[str, Any]:
    others = set(model._fitted.inputs.schema.names).difference(kept)
    return {"formula": formula_without(model, others)} if kept else {}


def _screened_in_folds(context: Context) -> Gain:
    """Among many columns some seem relevant by luck, and would in the rows that chose them."""
    model, rows, parts = context.model, context.rows, []
    every, splits = context.shared(cloud), context.shared(folds)
    for training, held in splits:
        own = every.take(np.flatnonzero(np.isin(every.rows, training))).thinned(_MOST_ROWS, context)
        arguments = _keeping(model, _relevant(own, is_classifier(model)))
        fitted = rows.take(training).fit(changed(model, arguments))
        parts.append(predictions_of(fitted, rows.take(held)))
    scored, _, predictions = context.shared(refitted)
    order = np.concatenate([split.held_out for split in splits]).argsort()
    rival = {key: values[order] for key, values in stacked(parts).items()}
    return Gain.between(
        loss_of([model], scored, predictions), loss_of([model], scored, rival), scored
    )


def run(context: Context) -> Iterator[Finding]:
    model, own = context.model, context.shared(cloud).thinned(_MOST_ROWS, context)
    variances, kept = own.by_column(own.dense.var(axis=0)), _relevant(own, is_classifier(model))
    idle = [name for name in variances if name not in kept]
    share = sum(variances[name] for name in idle) / sum(variances.values())
    if share < _LEAST_SHARE or not kept:
        return
    arguments, is_wide = _keeping(model, kept), 10 * len(own.origins) > len(own.y)
    gain = _screened_in_folds(context) if is_wide else tried(context, changed(model, arguments))
    if not gain.reaches(_LEAST_GAIN):
        return
    is_short = len(arguments["formula"]) <= _LONGEST_SHOWN

    yield Finding(
        "irrelevant_features",
        graded(gain.share, 0.15, 0.4),
        tuple(idle),
        gain.share,
        f"{share:.0%} of the squared distance between rows comes from "
        f"{counted(len(idle), 'column')} with no sign of a tie to the response: {listed(idle, 5)}. "
        f"Leaving them out lowers {gain}.",
        f"Pass {spelled(arguments)}."
        if is_short
        else "Pass the formula in this finding's arguments.",
        breaks="predictions",
        draw=partial(gain.draw, "all columns", f"only the other {len(kept):,}"),
        arguments=arguments,
    )
