"""Allowing for rows that share their noise, in groups or in time, when a term is tested."""

from typing import NamedTuple

import numpy as np
import scipy.special

from surefit._checks.context import Context
from surefit._checks.keys import names_a_group
from surefit._checks.linear._working import Working
from surefit._data.columns import as_categories
from surefit._linear.inference.covariances import cluster_parts
from surefit._types import Floats, Integers

_SERIAL = 0.2  # the correlation of neighbouring residuals from which rows are tested in blocks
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
        codes, levels = as_categories(rows.training.column(name))
        if _LEAST_GROUPS <= len(levels) < 0.9 * len(codes) and levels[-1] is not None:
            return Groups(name, codes.astype(np.intp))
    return None


def _sampled_groups(context: Context) -> Integers | None:
    groups = context.shared(groups_of)
    return groups and np.unique(groups.labels[context.sampled], return_inverse=True)[1]


def _blocks(context: Context, residuals: Floats) -> Integers | None:
    """Runs of rows in order of time, if neighbouring residuals are alike."""
    rows, order = context.all_rows, np.arange(len(residuals))
    if rows.time is not None:
        times = as_categories(rows.training.column(rows.time).take(context.sampled))
        order = np.argsort(times.codes, kind="stable")
    ordered = residuals[order]
    correlation = float(ordered[1:] @ ordered[:-1] / (ordered @ ordered))
    if not correlation > max(_SERIAL, 2 / len(order) ** 0.5):
        return None
    count = max(int(len(order) * min(1 - correlation, 0.5) / 5), _LEAST_BLOCKS)
    return np.argsort(order) * min(count, len(order)) // len(order)


def robust_p_value(context: Context, working: Working, basis: Floats, residuals: Floats) -> float:
    """Wald's, by a sandwich, so that uneven or dependent noise does not pass for a term."""
    effects, df = basis @ residuals, len(basis)
    rest = residuals - effects @ basis
    room = 1 - working.leverage - np.einsum("ij,ij->j", basis, basis) / working.repeats
    parts, n_units = basis * (rest / np.sqrt(np.maximum(room, 0.01))), working.df
    units = context.shared(_sampled_groups)
    if units is None or units.max() < _LEAST_GROUPS + df:
        units = _blocks(context, rest)
    if units is None:
        parts /= np.sqrt(working.repeats)
    else:
        parts, n_units = np.array([np.bincount(units, part) for part in parts]), units.max() + 1
    if n_units < 2 * df:
        return 1.0
    wald = effects @ np.linalg.pinv(parts @ parts.T, hermitian=True) @ effects
    return float(scipy.special.fdtrc(df, n_units - df, wald * (n_units - df) / (df * n_units)))
