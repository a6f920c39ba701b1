"""Rows that belong together fall on both sides of a random fold, and flatter the model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from surefit._checks import pictures
from surefit._checks.bins import binned
from surefit._checks.context import MOST_ROWS, Context
from surefit._checks.finding import Finding, Skip, graded
from surefit._checks.held_out import (
    folds,
    out_of_fold,
    plain_step,
    refitted,
    require_quick_refits,
    to_refit,
)
from surefit._checks.keys import labels_in, names_a_group, other_columns, role_remedy
from surefit._checks.supervised._optimism import optimism
from surefit._checks.trying import Gain
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.table import Table
from surefit._decisions.rows import take
from surefit._linear.base import LinearEstimator
from surefit._types import Array, Floats, Integers

_LEAST_GROUPS = 10
_LEAST_REPEATED = 0.1  # of the rows
_MOST_COPIES = 50  # a larger set of equal rows is a common value, not a record that repeats
_BAND_ROWS = 2_000
_PEEKED_ROWS = 256
_MOST_HASHED_COLUMNS = 24
_MOST_TRIED = 2
_LEAST_OPTIMISM = 0.05
_GROUPS_FOR_NO_OPTIMISM = 100  # for each coefficient


def applies(context: Context) -> bool:
    return context.is_training and context.all_rows.groups is None


def _keys_of(table: Table) -> list[Array]:
    if table.sparse is not None:
        return list((table.sparse @ np.random.default_rng(0).normal(size=(len(table.names), 2))).T)
    return [*table.numbers.columns(), *(column.codes for column in table.categories.values())]


def _band(context: Context) -> tuple[Integers, list[Array]]:
    """Rows among which any copy of one is too, with their keys: a band of one column's values."""
    roles = (context.all_rows.exposure, context.all_rows.offset)
    keys = _keys_of(context.whole_table)[:_MOST_HASHED_COLUMNS]
    keys += [role for role in roles if role is not None]
    if context.n_rows <= 2 * _BAND_ROWS:
        return np.arange(context.n_rows), keys
    some = np.sort([key[:: context.n_rows // _PEEKED_ROWS] for key in keys])
    finest = int((some[:, 1:] > some[:, :-1]).sum(axis=1).argmax())
    distinct = np.unique(keys[finest][context.sampled[::4]])
    middle, count = len(distinct) // 2, len(distinct) * _BAND_ROWS // context.n_rows
    low, high = distinct[middle], distinct[min(middle + count, len(distinct) - 1)]
    rows = np.flatnonzero((keys[finest] >= low) & (keys[finest] <= high))[: 10 * MOST_ROWS]
    return rows, [key[rows] for key in keys]


def _labels(keys: list[Array]) -> Integers:
    labels = np.zeros(len(keys[0]), np.intp)
    for key in keys:
        own, distinct = pd.factorize(key, use_na_sentinel=False)
        labels, distinct = pd.factorize(labels * len(distinct) + own)
        if len(distinct) > (1 - _LEAST_REPEATED / 2) * len(labels):
            return np.arange(len(labels))
    return labels


def _repeated_share(labels: Integers) -> float:
    counts = np.bincount(labels)
    return float(counts[(counts > 1) & (counts <= _MOST_COPIES)].sum() / len(labels))


def _are_copies(labels: Integers, keys: list[Array]) -> bool:
    """Whether many rows repeat, which they would not if each column were shuffled."""
    if _repeated_share(labels) < _LEAST_REPEATED:
        return False
    collisions = [
        (np.bincount(pd.factorize(k, use_na_sentinel=False)[0]) / len(k)) ** 2 for k in keys
    ]
    return bool(len(labels) * np.prod([c.sum() for c in collisions]) < 0.05)


def _optimism(context: Context, rows: Integers, labels: Integers) -> Gain | None:
    """Of random folds against folds that keep `labels` together, on whole groups among `rows`."""
    require_quick_refits(context)
    stride = max(min(len(rows) // MOST_ROWS, (labels.max() + 1) // (5 * _LEAST_GROUPS)), 1)
    is_kept = labels % stride == 0
    rows, labels = rows[is_kept], labels[is_kept]
    part = (
        context
        if len(rows) == context.n_rows
        else context.varied(context.all_rows.take(rows).given)
    )
    grouped = part.varied(part.all_rows.given, labels)
    # The model is refitted as it is, with no word of the groups.
    honest = out_of_fold(part, folds(grouped), to_refit(context))
    shuffled = part.shared(refitted).predictions
    clusters = take(grouped.rows.clusters, honest.positions)
    return optimism(context.model, honest, shuffled, _LEAST_OPTIMISM, clusters)


def _flattered(gain: Gain, columns: tuple[str, ...], what: str, remedy: tuple[str, Any]) -> Finding:
    return Finding(
        "group_leakage",
        graded(gain.share, 0.1, 0.25),
        columns,
        gain.share,
        f"Rows with the same {what} fall on both sides of a random fold. The {gain.after.name} is "
        f"then {gain.after.mean:.4g}, but {gain.before.mean:.4g} for ones that training never met.",
        remedy[0],
        breaks="scores",
        arguments=remedy[1],
        draw=partial(gain.draw, "folds that keep them together", "random folds"),
    )


def _repeats(context: Context) -> Iterator[Finding]:
    """Copies of whole rows; or of their features, if that lets the model recognise them."""
    rows, keys = _band(context)
    if not len(rows) or not _are_copies(places := _labels(keys), keys):
        return
    labels = _labels([places, context.all_rows.y[rows]])
    is_linear = isinstance(context.model, LinearEstimator)
    by_features = (
        "Pass groups=X.groupby(list(X), dropna=False).ngroup() to evaluate, compare and check."
    )
    # Rows with the same features have the same response by chance, if it takes few values.
    shuffled = _labels([places, context.rng().permutation(context.all_rows.y[rows])])
    share = _repeated_share(labels)
    least = max(_LEAST_REPEATED, 0.9 * _repeated_share(places))
    if share < least or share <= _repeated_share(shuffled):
        if not is_linear and (gain := _optimism(context, rows, places)):
            yield _flattered(gain, (), "features", (by_features, {}))
        return
    counts = np.bincount(np.bincount(labels)[labels].clip(max=8))[1:] / len(labels)
    yield Finding(
        "group_leakage",
        graded(share, 0.3) if is_linear else graded(share, 0.15, 0.4),
        (),
        share,
        f"{share:.0%} of the rows have an exact copy, which chance does not explain. "
        + (
            "They count as independent, so errors are too small."
            if is_linear
            else "A held-out row is often tested against its own copy, so scores are too good."
        ),
        f"Remove the copies, with drop_duplicates(). {by_features.replace('Pass', 'Or pass')}",
        breaks="errors" if is_linear else "scores",
        draw=partial(
            pictures.bars,
            [*map(str, range(1, 8)), "8 or more"][: len(counts)],
            counts,
            "share of rows, by how often the row occurs",
            None,
        ),
    )


def _likeness(labels: Integers, values: Floats) -> float:
    """The correlation of values between rows that share a label, less three of its errors."""
    order = np.argsort(labels, kind="stable")
    is_pair = labels[order[1:]] == labels[order[:-1]]
    centred = np.nan_to_num(values - np.nanmean(values))
    products = centred[order[1:][is_pair]] * centred[order[:-1][is_pair]]
    return float(
        (products.mean() - 3 * products.std() / np.sqrt(len(products))) / np.mean(centred**2)
    )


def _may_identify(context: Context, name: str, column: Column) -> bool:
    """By its name; or else because rows that share it are alike in most numeric features."""
    values = column.values
    if isinstance(values, Categories):
        if len(values.levels) < _LEAST_GROUPS:
            return False
    elif values.dtype.kind not in "iu" and not names_a_group(name):
        return False
    if names_a_group(name):
        return True
    bins = context.shared(binned)
    labels = values.codes if isinstance(values, Categories) else values
    features = [x for other, x in zip(bins.names[:5], bins.numbers, strict=False) if other != name]
    # A sample of a large table seldom meets a small group twice, so it is then needed whole.
    some = slice(_BAND_ROWS if len(context.sampled) == context.n_rows else None)
    labels, distinct = pd.factorize(labels[some])
    if len(distinct) < 2 * _LEAST_GROUPS or len(labels) - len(distinct) < 30 or not features:
        return False
    return bool(np.mean([_likeness(labels, x[some]) > 0.4 for x in features]) > 0.6)


def _may_learn(context: Context, name: str, column: Column) -> bool:
    """Whether the model could tell these groups apart, without being meant to."""
    if not isinstance(context.model, LinearEstimator):
        return True
    values = column.values
    labels, distinct = pd.factorize(values.codes if isinstance(values, Categories) else values)
    n_groups, width = len(distinct), context.model._fitted.coef.size
    if name in context.table.categories:
        # A coefficient for each of some large groups is a fixed effect: they are what is studied.
        return len(labels) < _LEAST_GROUPS * n_groups
    if n_groups >= _GROUPS_FOR_NO_OPTIMISM * width:
        return False
    # Few coefficients cannot absorb what the groups share, so it would show in the residuals.
    step = plain_step(context) if n_groups >= 3 * width else None
    return step is None or _likeness(labels, step.residuals) > 0


def _identifiers(context: Context) -> Iterator[Finding]:
    columns = context.shared(other_columns)
    names = [name for name, column in columns.items() if _may_identify(context, name, column)]
    for name in sorted(names, key=lambda name: not names_a_group(name))[:_MOST_TRIED]:
        if not _may_learn(context, name, columns[name]):
            continue
        if (labels := labels_in(context, name)) is None:
            continue
        if _LEAST_GROUPS <= labels.max() + 1 < (1 - _LEAST_REPEATED) * len(labels) and (
            gain := _optimism(context, np.arange(len(labels)), labels)
        ):
            yield _flattered(gain, (name,), repr(name), role_remedy(context, "groups", name))
            return


def run(context: Context) -> Iterator[Finding]:
    if context.all_rows.time is not None:
        raise Skip("its folds follow time=.")
    if not context.table.names:
        return
    yield from list(_identifiers(context)) or _repeats(context)
