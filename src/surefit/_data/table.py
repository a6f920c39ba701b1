"""The columns that a model uses, in the one form that all models read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from surefit._data.categories import Categories
from surefit._data.columns import Column, Kind
from surefit._data.numbers import Numbers
from surefit._data.scan import CHECKSUM
from surefit._runtime.messages import counted
from surefit._types import Array, Integers, Mask
from surefit.errors import DataError


@dataclass(slots=True)
class Table:
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    numbers: Numbers  # all columns but categories, in order; none if `sparse` holds them
    categories: dict[str, Categories] = field(default_factory=dict)
    sparse: Any = None  # canonical CSR
    origin: Integers | None = None  # each row's position in the user's table, if rows were removed
    _columns: dict[str, Column] | None = None
    unimputed: dict[str, Column] | None = None  # every column as it was, if nulls were filled

    @classmethod
    def of_columns(
        cls, n_rows: int, columns: Mapping[str, Column], origin: Integers | None = None
    ) -> Self:
        numbers, categories = [], {}
        for name, (_, values) in columns.items():
            if isinstance(values, Categories):
                categories[name] = values
            else:
                numbers.append(values)
        kinds = tuple(column.kind for column in columns.values())
        numeric = Numbers(n_rows, numbers)
        return cls(tuple(columns), kinds, numeric, categories, None, origin, dict(columns))

    @property
    def n_rows(self) -> int:
        return self.numbers.n_rows

    @property
    def numeric_names(self) -> tuple[str, ...]:
        if not self.categories:
            return self.names
        return tuple(name for name in self.names if name not in self.categories)

    @property
    def columns(self) -> dict[str, Column]:
        if self._columns is None:
            numbers = iter(self.numbers.columns())
            self._columns = {
                name: Column(kind, self.categories[name] if kind == "category" else next(numbers))
                for name, kind in zip(self.names, self.kinds, strict=True)
            }
        return self._columns

    def take(self, rows: Integers) -> "Table":
        categories = {name: column.take(rows) for name, column in self.categories.items()}
        sparse = None if self.sparse is None else self.sparse[rows]
        origin = rows if self.origin is None else self.origin[rows]
        return Table(self.names, self.kinds, self.numbers.take(rows), categories, sparse, origin)

    def is_finite(self) -> bool:
        if self.sparse is not None:
            return bool(np.isfinite(self.sparse.data).all())
        return self.numbers.scan().all_finite

    def non_finite_columns(self) -> dict[str, Array]:
        """The numeric columns that hold a NaN or an infinity; of sparse ones, the first."""
        if self.sparse is not None:
            found = np.unique(self.sparse.indices[~np.isfinite(self.sparse.data)])
            return {self.names[j]: self.sparse[:, [j]].toarray()[:, 0] for j in found[:1]}
        names, columns = self.numeric_names, self.numbers.columns()
        (found,) = np.nonzero(~np.isfinite(self.numbers.scan().found[CHECKSUM]))
        return {names[j]: columns[j] for j in found}

    def null_number_rows(self) -> Mask:
        nulls = np.zeros(self.n_rows, bool)
        if self.sparse is not None:
            (entries,) = np.nonzero(np.isnan(self.sparse.data))
            nulls[np.searchsorted(self.sparse.indptr, entries, side="right") - 1] = True
        else:
            for values in self.non_finite_columns().values():
                nulls |= np.isnan(values)
        return nulls

    def locate(self, rows: Mask, noun: str, detail: str) -> str:
        """`3 missing values (NaN; first at row 17)`, counting the user's rows from 0."""
        first = int(np.argmax(rows))
        position = first if self.origin is None else self.origin[first]
        return f"{counted(int(rows.sum()), noun)} ({detail}; first at row {position})"

    def require_finite(self, values: Array, subject: str, remedy_for_nulls: str) -> None:
        """Refuse a column that belongs to these rows unless it is finite."""
        if (nulls := np.isnan(values)).any():
            found = self.locate(nulls, "missing value", "NaN")
            raise DataError(f"{subject} has {found}{remedy_for_nulls}")
        if (infinite := np.isinf(values)).any():
            found = self.locate(infinite, "infinite value", "inf")
            raise DataError(f"{subject} has {found}. Correct or remove those rows.")
