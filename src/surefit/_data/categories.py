"""Categorical columns: integer codes and the levels that they stand for."""

import datetime
import itertools
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._data.memory import read_column
from surefit._data.numbers import Numbers
from surefit._runtime.compiling import frozen, kernel
from surefit._types import Array, Floats, Integers, Mask

Level = str | bool | int | float | None

FEW_ROWS = 200  # up to here, Python numbers text sooner than a library can be called

_MOST_WIDENED = 32_768
_BATCH = 1024
_COPIES = 4  # neighbouring rows add to different copies, so that none waits for the one before
_UNWEIGHTED = frozen(np.empty(0))


class Categories(NamedTuple):
    """Every level occurs. A null is the level `None`, which comes last."""

    codes: Integers
    levels: tuple[Level, ...]

    def take(self, rows: Array) -> "Categories":
        return categories_from_codes(self.codes[rows], self.levels, keep_order=True)

    def nulls(self) -> Mask:
        null_code = len(self.levels) - 1 if self.levels[-1:] == (None,) else -1
        return np.asarray(self.codes == null_code)

    def totals(self, weight: Floats | None = None) -> Floats:
        """The weight of each level."""
        return _level_totals(self.codes, len(self.levels), weight)[1:]


def code_type(n_levels: int) -> type[np.signedinteger[Any]]:
    return np.int8 if n_levels <= 2**7 else np.int16 if n_levels <= 2**15 else np.int32


def categories_from_codes(codes: Integers, levels: Sequence[Any], keep_order: bool) -> Categories:
    """Drop unused levels, merge equal ones, and sort them unless told not to. Code -1 is null."""
    n_nulls, *counts = _level_totals(codes, len(levels), None).tolist()
    return renumbered(codes, levels, [*counts, n_nulls], keep_order)


def renumbered(
    codes: Integers, levels: Sequence[Any], occurs: Sequence[Any], keep_order: bool
) -> Categories:
    """As `categories_from_codes`, when it is known whether each level occurs, and then null."""
    plain = [*(level if type(level) is str else _plain_level(level) for level in levels), None]
    ordered = _in_order(itertools.compress(plain, occurs), keep_order)
    position = dict(zip(ordered, itertools.count()))
    new_codes = [position.get(level, 0) for level in plain]
    dtype = code_type(len(ordered))
    if not occurs[-1] and new_codes[:-1] == list(range(len(levels))):
        return Categories(codes.astype(dtype, copy=False), ordered)
    return Categories(look_up(np.array(new_codes, dtype), codes), ordered)


def categories_from_values(values: Array) -> Categories:
    if len(values) <= FEW_ROWS and values.dtype == object:
        labels = values.tolist()
        if set(map(type, labels)) <= {str, NoneType}:
            return categories_from_text(labels)
    codes, levels = pd.factorize(values)
    occurs = [True] * len(levels) + [codes.min(initial=0) < 0]
    return renumbered(codes, levels.tolist(), occurs, keep_order=False)


def categories_from_text(labels: list[str | None]) -> Categories:
    levels = _in_order(labels, keep_order=False)
    position = dict(zip(levels, itertools.count()))
    codes = np.fromiter(map(position.__getitem__, labels), code_type(len(levels)), len(labels))
    return Categories(codes, levels)


def _in_order(levels: Iterable[Level], keep_order: bool) -> tuple[Level, ...]:
    """Each once: numbers, then text, unless they `keep_order`. Null is last."""
    distinct: dict[Any, bool] = dict.fromkeys(levels, True)
    null = (None,) if distinct.pop(None, False) else ()
    if keep_order:
        return (*distinct, *null)
    try:
        return (*sorted(distinct), *null)
    except TypeError:
        return (*sorted(distinct, key=lambda level: (isinstance(level, str), level)), *null)


def look_up(table: Array, codes: Integers) -> Array:
    """`table[codes]`. NumPy first widens the codes, which is quick only while they fit in cache."""
    if len(codes) <= _MOST_WIDENED:
        return table.take(codes)
    found = np.empty(len(codes), table.dtype)
    for first in range(0, len(codes), _MOST_WIDENED):
        rows = slice(first, first + _MOST_WIDENED)
        table.take(codes[rows], out=found[rows], mode="wrap")  # other modes copy `out`
    return found


def iso_date(days: float) -> str:
    return str(np.datetime_as_string(np.datetime64(round(days * 86_400_000), "ms"), unit="auto"))


def _plain_level(level: Any) -> Level:
    if isinstance(level, np.generic):
        level = level.item()
    if level is None or level != level:
        return None
    if isinstance(level, datetime.date):
        return iso_date(pd.Timestamp(level).timestamp() / 86_400)
    return level if type(level) in (str, bool, int, float) else str(level)


def _level_totals(codes: Integers, n_levels: int, weight: Floats | None) -> Floats:
    """The weight of code -1, then of each level."""
    weights = _UNWEIGHTED if weight is None else frozen(np.ascontiguousarray(weight))
    column = Numbers(len(codes), [codes])
    totals = np.zeros((_COPIES if n_levels < _BATCH else 1, n_levels + 1))
    _add_up_levels(column.layout, len(codes), weights, np.empty(_BATCH), totals)
    return np.asarray(totals.sum(axis=0))


@kernel
def _add_up_levels(
    layout: Integers, n_rows: int, weight: Floats, codes: Floats, totals: Floats
) -> None:
    for first in range(0, n_rows, _BATCH):
        count, weights, is_valid = min(_BATCH, n_rows - first), weight[first:], True
        read_column(layout, len(layout) - 1, first, count, codes)
        for row in range(count):
            is_valid &= (codes[row] >= -1) & (codes[row] < totals.shape[1] - 1)
        if not is_valid:
            raise IndexError("A categorical column has a code that matches no level.")
        for row in range(count):
            copy = np.uint32(row & (len(totals) - 1))
            totals[copy, np.uint32(codes[row] + 1)] += weights[row] if len(weight) else 1.0
