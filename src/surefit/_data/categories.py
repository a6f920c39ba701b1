"""Categorical columns: integer codes and the levels that they stand for."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._data.memory import read_column
from surefit._data.numbers import Numbers
from surefit._runtime.compiling import frozen, kernel
from surefit._types import Array, Floats, Integers, Mask

Level = str | bool | int | float | None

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
    counts = _level_totals(codes, len(levels), None)
    plain = [*map(_plain_level, levels), None]
    occurs = np.roll(counts, -1) > 0
    used = dict.fromkeys(level for level, found in zip(plain, occurs, strict=True) if found)
    known: list[Any] = [level for level in used if level is not None]
    if not keep_order:
        known.sort(key=lambda level: (isinstance(level, str), level))
    ordered = (*known, None) if None in used else tuple(known)
    position = {level: code for code, level in enumerate(ordered)}
    new_codes = np.array([position.get(level, 0) for level in plain], code_type(len(ordered)))
    unchanged = not occurs[-1] and np.array_equal(new_codes[:-1], np.arange(len(levels)))
    if unchanged and codes.dtype == new_codes.dtype:
        return Categories(codes, ordered)
    return Categories(new_codes[codes], ordered)


def categories_from_values(values: Array) -> Categories:
    codes, levels = pd.factorize(values)
    return categories_from_codes(codes, levels.tolist(), keep_order=False)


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
