"""Allowing for rows that share their noise, in groups or in time, when a term is tested."""

from typing import NamedTuple

import numpy as np
import scipy.special

from surefit._checks.context import Context
from surefit._checks.keys import labels_in, names_a_group
from surefit._checks.linear._working import Working
from surefit._data.categories import Categories
from surefit._data.columns import as_categories
from surefit._linear.inference.covariances import cluster_parts
from surefit._types import Floats, Integers

_SERIAL = 0.2  # the correlation of neighbouring residuals from which rows are tested in blocks
_WANDERING = 0.7  # and from which a term must also explain their steps
_MOST_WHITENED = 100
_LEAST_GROUPS = 10
_LEAST_BLOCKS = 20


class Groups(NamedTuple):
    name: str
    labels: Integers  # of all rows


def groups_of(context: Context) -> Groups | None:
    """The model's clusters or groups; or else an unused column, named as one would be."""
    rows, features = context.all_rows, context.model._fitted.inputs.schema.names
    source = rows.training.source
    if given := [name for name in cluster_parts(context.model.cluster) if name in source]:
        return Groups(given[0], as_categories(rows.training.column(given[0])).codes.astype(np.intp))
    if rows.clusters is not None:
        return Groups(str(rows.groups), rows.clusters)
    unused = set(source.names).difference(features, rows.response_columns) if source.named else ()
    for name in sorted(filter(names_a_group, unused)):
        labels = labels_in(context, name)
        if labels is not None and _LEAST_GROUPS <= labels.max() + 1 < 0.9 * len(labels):
            return Groups(name, labels)
    return None


def _sampled_groups(context: Context) -> Integers | None:
    groups = context.shared(groups_of)
    return groups and np.unique(groups.labels[context.sampled], return_inverse=True)[1]


def _in_order(context: Context, n_rows: int) -> Integers:
    if (time := context.all_rows.time) is None:
        return np.arange(n_rows)
    times = context.all_rows.training.column(time).take(context.sampled).values
    return np.argsort(times.codes if isinstance(times, Categories) else times, kind="stable")


def lag_one(series: Floats) -> float:
    return float(series[1:] @ series[:-1] / (series @ series))


def _blocks(order: Integers, correlation: float) -> Integers | None:
    """Runs of rows in order of time, if neighbouring residuals are alike."""
    if not correlation > max(_SERIAL, 2 / len(order) ** 0.5):
        return None
    count = max(int(len(order) * min(1 - correlation, 0.5) / 5), _LEAST_BLOCKS)
    return np.argsort(order) * min(count, len(order)) // len(order)


def _whitened_p_value(working: Working, basis: Floats, residuals: Floats, order: Integers) -> float:
    """Cochrane and Orcutt's, begun from differences. Blocks are too short for wandering noise."""
    own = working.design.matvec(np.eye(working.design.n_columns)) * working.root_weight
    columns, y, correlation = np.vstack([own, basis])[:, order].T, residuals[order], 1.0
    for _ in range(2):
        x, steps = (v[1:] - correlation * v[:-1] for v in (columns, y))
        effects = np.linalg.lstsq(x, steps)[0]
        rest = y - columns @ effects
        correlation = lag_one(rest - rest.mean())
    whole = np.sum((steps - x @ effects) ** 2)
    x = x[:, : len(own)]
    fall = np.sum((steps - x @ np.linalg.lstsq(x, steps)[0]) ** 2) - whole
    df = working.df - len(basis) - 1
    return float(scipy.special.fdtrc(len(basis), df, max(fall, 0) / len(basis) / (whole / df)))


def robust_p_value(context: Context, working: Working, basis: Floats, residuals: Floats) -> float:
    """Wald's, by a sandwich, so that uneven or dependent noise does not pass for a term."""
    effects, df = basis @ residuals, len(basis)
    rest = residuals - effects @ basis
    room = 1 - working.leverage - np.einsum("ij,ij->j", basis, basis) / working.repeats
    parts, n_units = basis * (rest / np.sqrt(np.maximum(room, 0.01))), working.df
    units = context.shared(_sampled_groups)
    least = 0.0
    if units is None or units.max() < _LEAST_GROUPS + df:
        order = _in_order(context, len(rest))
        units = _blocks(order, correlation := lag_one(rest[order]))
        if correlation > _WANDERING and working.design.n_columns <= _MOST_WHITENED:
            least = _whitened_p_value(working, basis, residuals, order)
    if units is None:
        parts /= np.sqrt(working.repeats)
    else:
        parts, n_units = np.array([np.bincount(units, part) for part in parts]), units.max() + 1
    if n_units < 2 * df:
        return 1.0
    wald = effects @ np.linalg.pinv(parts @ parts.T, hermitian=True) @ effects
    ratio = wald * (n_units - df) / (df * n_units)
    return max(float(scipy.special.fdtrc(df, n_units - df, ratio)), least)
