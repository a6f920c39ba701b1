"""Columns that may identify or order the rows, though the model was not told so."""

import contextlib
import re
from typing import Any

from surefit._base.estimator import Estimator
from surefit._checks.context import Context
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._decisions.models import columns_in, select, setting
from surefit._decisions.rows import take
from surefit.errors import DataError

_MOST_UNUSED_COLUMNS = 100
_ENTITIES = "patient|subject|person|participant|customer|client|user|firm|company|household|account"
_ENTITIES += "|device|school|hospital|cluster|entity"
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
            with contextlib.suppress(
                DataError
            ):  # the model never reads it, so it may hold anything
                columns[name] = source.column(name)
    return columns


def role_remedy(context: Context, role: str, name: str) -> tuple[str, dict[str, Any]]:
    model = context.model
    if isinstance(model, Estimator) and role in model.get_params(deep=False):
        return (
            f"Pass {role}={name!r} to the model. Its tuning, evaluate and compare then follow it.",
            {role: name},
        )
    return f"Pass {role}={name!r} to evaluate, compare and check.", {}
