"""A profile of the data: each column's role, gaps and spread."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import Source, open_table
from surefit._decisions.models import setting
from surefit._report import words
from surefit._report.charts import Axis, Style, scale
from surefit._report.evidence import Evidence
from surefit._runtime.messages import counted
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError

_MOST_COLUMNS, _OF_WIDE_TABLE = 100, 25
_BINS = 24
_NAMED_LEVELS, _LONGEST_LEVEL = 3, 30
_CHARTED_LEVELS, _MANY_LEVELS = 10, 50
_ROLES = ("exposure", "offset", "weights", "groups", "time")


class Described(NamedTuple):
    name: str
    role: str
    kind: str
    missing: float
    summary: str
    heights: list[float]  # of its histogram, or of its commonest levels


class DataProfile(NamedTuple):
    n_rows: int
    columns: list[Described]
    n_others: int


def _source(evidence: Evidence) -> Source | None:
    try:
        return open_table(evidence.given.X)
    except DataError:  # a list of texts
        return None


def feature_names(evidence: Evidence) -> list[str]:
    model, source = evidence.model, _source(evidence)
    if source is None:
        return []
    names = getattr(model, "feature_names_in_", source.names) if source.named else source.names
    hidden = evidence.rows.hidden_from(model)
    return [name for name in map(str, names) if name in source and name not in hidden]


def readable_columns(source: Source, names: Iterable[str]) -> dict[str, Column]:
    """Another library's model may take columns that we cannot, such as lists."""
    columns = {}
    for name in names:
        with contextlib.suppress(DataError):
            columns[name] = source.column(name)
    return columns


def is_text(column: Column) -> bool:
    """Free text and identifiers, whose values say little and may be private."""
    values = column.values
    return isinstance(values, Categories) and len(values.levels) > max(
        _MANY_LEVELS, len(values.codes) / 2
    )


def commonest_levels(values: Categories) -> Integers:
    """As many as a chart can show, in their own order."""
    return np.sort(np.argsort(-values.totals(), kind="stable")[:_CHARTED_LEVELS])


def column_axis(column: Column, shown: Floats) -> Axis:
    style: Style = "date" if column.kind == "date" else "number"
    return scale("", shown, style=style, is_whole=not (shown % 1).any())


def histogram(values: Array) -> tuple[Floats, Floats]:
    """The edges, and the heights as shares of the tallest. Whole numbers fill their bins evenly."""
    values = values.astype(float)
    low, high = values.min(), values.max()
    edges = np.linspace(low, high, _BINS + 1)
    if low == high or (high - low < 10 * _BINS and not (values % 1).any()):
        step = np.ceil((high - low + 1) / _BINS)
        edges = low - 0.5 + step * np.arange((high - low) // step + 2)
    counts = np.histogram(values, edges)[0]
    return edges, counts / counts.max()


def _levels(values: Categories, is_private: bool) -> tuple[str, list[float]]:
    counts = values.totals()[: len(values.levels) - (values.levels[-1] is None)]
    if is_private or not len(counts):
        return f"{counted(len(counts), 'distinct value')}", []
    order = np.argsort(-counts, kind="stable")
    labels = (words.clipped(values.levels[k], _LONGEST_LEVEL) for k in order[:_NAMED_LEVELS])
    shares = map(words.percent, counts[order] / len(values.codes))
    named = map("{} ({})".format, labels, shares)
    more = f" and {len(counts) - _NAMED_LEVELS:,} more" * (len(counts) > _NAMED_LEVELS)
    return ", ".join(named) + more, (counts[order[:_BINS]] / counts.max()).tolist()


def _numbers(values: Array, kind: str) -> tuple[str, list[float]]:
    if not len(known := values[np.isfinite(values)].astype(float)):
        return "", []
    show = words.date if kind == "date" else words.short
    low, middle, high = map(show, np.quantile(known, [0, 0.5, 1]).tolist())
    said = f"{low} to {high}; median {middle}"
    if kind == "boolean":
        said = f"{words.percent(known.mean())} true"
    elif kind != "date":
        said += f", mean {words.short(known.mean())}"
    return said, histogram(known)[1].tolist()


def _described(name: str, role: str, column: Column) -> Described:
    values, kind = column.values, "text" if is_text(column) else column.kind
    if isinstance(values, Categories):
        summary = _levels(values, kind == "text" or role in ("groups", "not used"))
    else:
        summary = _numbers(values, kind)
    return Described(name, role, kind, float(column.nulls().mean()), *summary)


def data_profile(evidence: Evidence, leading: Iterable[str]) -> DataProfile:
    """Of a wide table, the `leading` features are sure of a place."""
    rows, source = evidence.rows, _source(evidence)
    response = Column("number", rows.y)
    if rows.classes is not None:
        response = Column("category", Categories(rows.y, tuple(rows.classes.tolist())))
    described = [_described(evidence.response, "response", response)]
    if source is None:
        return DataProfile(len(rows), described, 0)
    roles = dict.fromkeys(source.names, "not used")
    roles |= dict.fromkeys(feature_names(evidence), "feature")
    named = {setting([evidence.model], role): role for role in _ROLES}
    named |= {rows.groups: "groups", rows.time: "time"}
    roles |= {name: role for name, role in named.items() if name in roles}
    names = [name for name in roles if name not in rows.response_columns]
    first, most = {*named, *leading}, len(names) if len(names) <= _MOST_COLUMNS else _OF_WIDE_TABLE
    shown = set(sorted(names, key=lambda n: (n not in first, roles[n] == "not used"))[:most])
    order = sorted(names, key=lambda n: {"feature": 1, "not used": 2}.get(roles[n], 0))
    columns = readable_columns(source, (name for name in order if name in shown))
    described += [_described(name, roles[name], column) for name, column in columns.items()]
    return DataProfile(source.n_rows, described, len(names) - len(columns))
