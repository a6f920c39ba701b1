"""Columns in large units decide every distance, and the others count for nothing."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.distances._kinds import is_local, metric_of
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.points import cloud, leading
from surefit._checks.trying import changed, tried
from surefit._runtime.messages import counted, listed
from surefit._unsupervised.k_means import KMeans

_DROWNED = 0.01  # a column's variance, as a share of the largest
_LEAST_GAIN = 0.1


def applies(context: Context) -> bool:
    model = context.model
    if not (is_local(model) or isinstance(model, KMeans)) or model._fitted.embedding.is_sparse:
        return False
    return not model.standardize or (model.standardize == "auto" and metric_of(model) == "cosine")


def run(context: Context) -> Iterator[Finding]:
    model, own = context.model, context.shared(cloud)
    variances = own.by_column(own.dense.var(axis=0))
    # A rare level's indicator is meant to count for little.
    measured = own.by_column(own.dense.var(axis=0) * own.has_units)
    largest, total = max(variances.values(), default=0), sum(variances.values())
    judged = measured if not context.is_supervised and len(measured) > 1 else variances
    drowned = [name for name, variance in judged.items() if variance < _DROWNED * largest]
    if not drowned or (not context.is_supervised and 2 * len(drowned) < len(judged)):
        return
    names = leading(variances, 0.1)
    arguments = {"standardize": model.standardize == "auto" or "auto"}
    share = sum(variances[name] for name in names) / total
    message = (
        f"{listed(names, 4)} {'makes' if len(names) == 1 else 'make'} up {share:.1%} of the "
        f"squared distance between rows, and {counted(len(drowned), 'column')} next to none: "
        f"{listed(drowned, 4)}."
    )
    remedy, severity = f"Pass {spelled(arguments)}", graded(share, 0.9)
    if context.is_supervised:
        if not (gain := tried(context, changed(model, arguments))).reaches(_LEAST_GAIN):
            return
        message, severity = f"{message} Scaling lowers {gain}.", graded(gain.share, 0.15, 0.3)
    yield Finding(
        "dominant_scale",
        severity,
        names,
        share,
        message,
        remedy + ("." if context.is_supervised else ", unless the columns are meant to count so."),
        breaks="predictions",
        draw=partial(
            pictures.bars,
            [*variances],
            np.array([*variances.values()]) / total,
            "share of the squared distance",
            None,
        ),
        arguments=arguments,
    )
