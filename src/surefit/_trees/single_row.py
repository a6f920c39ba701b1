"""A short way through the input layer for one row of plain values, as a service would send.

Anything that might need a message or a conversion is declined, and takes the usual way.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from surefit._base.inputs import Inputs, NewRows
from surefit._base.roles import Arguments
from surefit._data.table import Table
from surefit._trees.features import FeatureMap
from surefit._types import Floats

_NUMBERS = {
    float,
    int,
    bool,
    np.float64,
    np.float32,
    np.int64,
    np.int32,
    np.int16,
    np.int8,
    np.bool_,
}
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_ONE_ROW = Table.of_columns(1, {})
_NO_ROLES = NewRows(_ONE_ROW, None, None, 1)


class RowReader:
    """For a model that routes null numbers."""

    def __init__(self, inputs: Inputs, features: FeatureMap) -> None:
        schema, self._inputs, self._lookups = inputs.schema, inputs, features.lookups
        kinds = dict(zip(schema.names, schema.kinds, strict=True))
        is_plain = not features.computed and all(
            kinds[name] in (("category",) if name in features.levels else ("number", "boolean"))
            for name in features.names
        )
        is_plain &= not inputs.drops_nulls
        self._takes_names = is_plain and schema.named
        is_matrix = is_plain and not (schema.named or features.levels)
        self._shape = (
            (1, len(schema.layout)) if is_matrix and schema.layout == features.names else None
        )
        codes = {
            name: {level: code for code, level in enumerate(levels)}
            for name, levels in features.levels.items()
        }
        self._columns = [(name, codes.get(name)) for name in features.names]

    def read(self, given: Arguments) -> tuple[NewRows, Floats] | None:
        """The row's roles, and its features."""
        X, kind = given.X, type(given.X)
        record: dict[Any, Any] = {}
        if kind is np.ndarray:
            if X.shape != self._shape or X.dtype not in _FLOATS:
                return None
            row = np.array(X, np.float64, order="C")
        else:
            record = X if kind is dict else _only_record(X) if kind is pd.DataFrame else {}
            if not self._takes_names or (values := self._features(record)) is None:
                return None
            row = np.array([values], np.float64)
        rows = self._roles(given, record)
        return None if rows is None else (rows, row)

    def _features(self, record: dict[Any, Any]) -> list[Any] | None:
        values = []
        for name, codes in self._columns:
            value = record.get(name)
            if codes is not None:
                value = codes.get(value) if type(value) is str else None
            if type(value) not in _NUMBERS:
                return None
            values.append(value)
        return values + [lookup.values[values[lookup.variable]] for lookup in self._lookups]

    def _roles(self, given: Arguments, record: dict[Any, Any]) -> NewRows | None:
        inputs, found = self._inputs, []
        if not (inputs.has_offset or inputs.has_exposure):
            return _NO_ROLES if given.offset is None and given.exposure is None else None
        for was_used, name, value, least in (
            (inputs.has_offset, inputs.roles.offset, given.offset, -math.inf),
            (inputs.has_exposure, inputs.roles.exposure, given.exposure, 0),
        ):
            value = record.get(name) if value is None and name is not None else value
            is_usable = value is not None and type(value) in _NUMBERS and least < value < math.inf
            if not (is_usable if was_used else value is None):
                return None
            found.append(np.array([value], np.float64) if was_used else None)
        return NewRows(_ONE_ROW, found[0], found[1], 1)


def _only_record(frame: pd.DataFrame) -> dict[Any, Any]:
    if len(frame.index) != 1 or not frame.columns.is_unique:
        return {}
    return dict(zip(frame.columns.tolist(), frame.iloc[0].tolist(), strict=True))
