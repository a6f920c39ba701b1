"""Columns that may identify or order the rows, though the model was not told so."""

import contextlib
import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._base.estimator import Estimator
from surefit._checks.context import Context
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._decisions.models import columns_in, select, setting
from surefit._decisions.rows import take
from surefit._types import Array, Integers
from surefit.errors import DataError

_MOST_UNUSED_COLUMNS = 100
_ENTITIES = "patient|subject|person|participant|customer|client|user|firm|company|household|account"
_ENTITIES += "|device|school|hospital|cluster|entity|site|clinic|centre|center|village|store"
_IDENTIFIER = re.compile(rf"(.*[_ .]|.*[a-z](?=I))?(?i:u?id)|(?i:({_ENTITIES})[_ ]?(id|no|name)?)")


_TIMES = [
    re.compile(names)
    for names in (
        r"(.+[_ ])?(date|datetime|timestamp)|ts",
        "time|period|t",
        "year|yr",
        "quarter|month|week|day",
    )
]
_ISO_DATE = re.compile(r"\d{4}-\d\d")
_LEAST_TIMES = 4


def names_a_group(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def time_rank(name: str) -> int | None:
    """If the name means a place in the calendar, as `year_built` does not: 0 for the surest."""
    return next((k for k, own in enumerate(_TIMES) if own.fullmatch(name.lower())), None)


def other_columns(context: Context) -> dict[str, Column]:
    """In the sampled rows: the named features, and those columns of X that have no part at all."""
    rows = context.all_rows
    if not rows.training.source.named:
        return {}
    table = context.table
    roles = (setting([context.model], role) for role in ("weights", "offset", "exposure", "groups"))
    known = {*table.names, *rows.response_columns, *roles}
    unused = [name for name in columns_in(rows.given.X) if str(name) not in known]
    columns = {k: v for k, v in table.columns.items() if k not in context.text_columns}
    if unused:
        source = open_table(
            take(select(rows.given.X, unused[:_MOST_UNUSED_COLUMNS]), context.sampled)
        )
        for name in source.names:
            # The model never reads it, so it may hold anything.
            with contextlib.suppress(DataError):
                columns[name] = source.column(name)
    return columns


def _numbered(column: Column) -> Integers | None:
    if column.nulls().any():
        return None
    values = column.values
    if isinstance(values, Categories):
        return values.codes.astype(np.intp)
    if values.dtype.kind == "i" and values.min() >= 0 and values.max() < 4 * len(values):
        occurs = np.zeros(int(values.max()) + 1, bool)  # a table is quicker than hashing
        occurs[values] = True
        return np.asarray((occurs.cumsum() - 1).take(values))
    return np.asarray(pd.factorize(values)[0])


def labels_in(context: Context, name: str) -> Integers | None:
    """For all rows, numbers from 0 that stand for a column's values. None if it has nulls."""
    return _numbered(context.all_rows.training.column(name))


class Clock(NamedTuple):
    name: str
    times: Array  # of the sampled rows
    is_text: bool


def likely_clock(context: Context) -> Clock | None:
    """The column that most likely holds the time. Ask for it through `context.shared`."""
    found: list[tuple[bool, float, int, Clock]] = []
    for name, (kind, values) in context.shared(other_columns).items():
        rank, is_text = time_rank(name), isinstance(values, Categories)
        if isinstance(values, Categories):
            if not all(isinstance(v, str) and _ISO_DATE.match(v) for v in values.levels):
                continue
            kind, values = "date", np.argsort(np.argsort(np.array(values.levels)))[values.codes]
        is_time = kind == "date" or rank is not None
        if is_time and not np.isnan(values).any() and len(np.unique(values)) >= _LEAST_TIMES:
            clock = Clock(name, values, is_text)
            found.append((kind != "date", math.inf if rank is None else rank, len(found), clock))
    return min(found)[3] if found else None


def role_remedy(context: Context, role: str, name: str) -> tuple[str, dict[str, Any]]:
    model = context.model
    if isinstance(model, Estimator) and role in model.get_params(deep=False):
        return (
            f"Pass {role}={name!r} to the model. Its tuning, evaluate and compare then follow it.",
            {role: name},
        )
    return f"Pass {role}={name!r} to evaluate, compare and check.", {}
