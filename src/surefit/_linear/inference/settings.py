"""What-if copies of the training table, in which a column has one value in every row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from surefit._base.inputs import Inputs
from surefit._base.sample import Sample
from surefit._data.categories import Categories, Level, categories_from_codes
from surefit._data.columns import Column, from_pandas
from surefit._data.table import Table
from surefit._runtime.messages import listed, suggestion
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

_GRID_POINTS = 41
_MOST_LISTED_VALUES = 12


class Settings:
    def __init__(self, inputs: Inputs, sample: Sample) -> None:
        self._roles, self._sample, self._table = inputs.roles, sample, sample.table
        self.names, imputation = inputs.schema.names, inputs.schema.imputation
        self._indicators = {} if imputation is None else imputation.indicators
        self._kinds = dict(zip(self.names, inputs.schema.kinds, strict=True))

    def _kind(self, name: str) -> str:
        if name not in self._kinds:
            raise SurefitError(f"The model uses no column {name!r}. {suggestion(name, self.names)}")
        return self._kinds[name]

    def numbers(self, name: str) -> Floats:
        table = self._table
        if table.sparse is not None:
            return np.asarray(table.sparse[:, [table.names.index(name)]].toarray()[:, 0])
        return np.asarray(table.columns[name].values, np.float64)

    def levels(self, name: str) -> Sequence[Level] | None:
        """None for a column that measures something."""
        if self._kind(name) == "category":
            return self._table.categories[name].levels
        return (False, True) if self._kind(name) == "boolean" else None

    def is_factor(self, name: str) -> bool:
        return self._kinds.get(name) in ("category", "boolean")

    def grid(self, name: str, at: Mapping[str, Any]) -> Sequence[Any]:
        """Its values in `at`; else each level, each of a few values, or steps over the range."""
        if name in at:
            if not (given := list(at[name]) if np.ndim(at[name]) else [at[name]]):
                raise SurefitError("Each column in at= needs at least one value.")
            is_number = self._kinds.get(name) == "number"
            return [_number(name, value, "number") for value in given] if is_number else given
        if (levels := self.levels(name)) is not None:
            return levels
        values = pd.unique(self.numbers(name))
        if len(values) > _MOST_LISTED_VALUES:
            values = np.linspace(values.min(), values.max(), _GRID_POINTS)
        values = np.sort(values)
        return list(pd.to_datetime(values, unit="D") if self._kind(name) == "date" else values)

    def _constant(self, name: str, value: Any) -> Column:
        kind, n_rows = self._kind(name), self._table.n_rows
        if np.ndim(value):
            raise SurefitError(f"Set {name!r} to one value. average_predictions takes several.")
        if (levels := self.levels(name)) is not None:
            level = categories_from_codes(np.zeros(1, np.int8), [value], True).levels[0]
            if level not in levels:
                raise DataError(f"{name!r} has no level {value!r}. It has {listed(levels)}.")
            if kind == "category":
                return Column("category", Categories(np.zeros(n_rows, np.int8), (level,)))
        return Column(
            self._table.kinds[self._table.names.index(name)],
            np.full(n_rows, _number(name, value, kind)),
        )

    def apply(self, at: Mapping[str, Any]) -> tuple[Table, Floats | None, Floats | None]:
        """The table, its offset and its exposure. Their columns can be set too."""
        table, roles = self._table, [self._sample.offset, self._sample.exposure]
        role_names = (self._roles.offset, self._roles.exposure)
        for k, name in enumerate(role_names):
            if name is not None and name in at:
                roles[k] = np.full(table.n_rows, _number(name, at[name], "number"))
        if roles[1] is not None and roles[1][0] <= 0:
            raise DataError(f"The exposure {role_names[1]!r} must be set above zero.")
        names = [name for name in at if name in self._kinds or name not in role_names]
        if changed := {name: self._constant(name, at[name]) for name in names}:
            if table.sparse is not None:
                raise SurefitError("Columns of a sparse matrix cannot be set. Use a data frame.")
            for flag in filter(None, map(self._indicators.get, names)):  # no row is null now
                kind, values = table.columns[flag]
                changed[flag] = Column(kind, np.zeros_like(values))
            table = Table.of_columns(table.n_rows, table.columns | changed, table.origin)
            table.unimputed = self._table.unimputed and self._table.unimputed | changed
        return table, roles[0], roles[1]


def _number(name: str, value: Any, kind: str) -> float:
    try:
        given = pd.Timestamp(value) if kind == "date" and isinstance(value, str) else value
        number = float(np.asarray(from_pandas(pd.Series([given]), name).values, np.float64)[0])
    except (ValueError, TypeError):
        number = np.nan
    if not np.isfinite(number):
        raise DataError(f"{name!r} holds {kind}s, so it cannot be set to {value!r}.")
    return number
