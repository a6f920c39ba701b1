"""What a model remembers of its training columns, and how new tables are made to match."""

import numpy as np

from surefit._data.categories import Categories
from surefit._data.columns import Column, Kind, as_categories
from surefit._data.sources import Source
from surefit._data.table import Table
from surefit._runtime.messages import warn
from surefit._saved import record
from surefit._types import Floats
from surefit.errors import DataError, SurefitWarning

_DESCRIPTIONS: dict[Kind, str] = {
    "number": "numbers",
    "boolean": "booleans",
    "date": "dates",
    "duration": "durations",
    "category": "text or categories",
}
_INTERCHANGEABLE = {"number", "boolean"}


@record
class Imputation:
    """Null numbers become the training mean, and columns that had some get an indicator."""

    means: Floats  # of each numeric column
    indicators: dict[str, str]  # the name of each such column's indicator

    @classmethod
    def learn(cls, table: Table, weight: Floats | None) -> "Imputation":
        means, indicators = [], {}
        for name, values in zip(table.numeric_names, table.numbers.columns(), strict=True):
            known = np.isfinite(values)
            weights = None if weight is None else weight[known]
            means.append(
                np.average(values[known].astype(float), weights=weights) if known.any() else 0
            )
            if np.isnan(values).any():
                indicators[name] = f"missing({name})"
                while indicators[name] in table.names:
                    indicators[name] += "_"
        return cls(np.array(means, dtype=np.float64), indicators)

    def apply(self, table: Table) -> Table:
        incomplete = table.non_finite_columns()
        if not (incomplete or self.indicators):
            return table
        columns = dict(table.columns)
        for name, indicator in self.indicators.items():
            columns[indicator] = Column("boolean", columns[name].nulls())
        for name, mean in zip(table.numeric_names, self.means, strict=True):
            if (values := incomplete.get(name)) is not None:
                columns[name] = Column(columns[name].kind, np.where(np.isnan(values), mean, values))
        filled = Table.of_columns(table.n_rows, columns, table.origin)
        filled.unimputed = table.columns
        return filled


@record
class Schema:
    names: tuple[str, ...]  # of the columns that the model reads
    kinds: tuple[Kind, ...]
    named: bool  # whether the training table had column names
    layout: tuple[str, ...]  # every column of the training table, to read an array by position
    imputation: Imputation | None

    def is_valid(self) -> bool:
        n_numeric = len(self.kinds) - self.kinds.count("category")
        return len(set(self.names)) == len(self.names) == len(self.kinds) and (
            self.imputation is None
            or (
                self.imputation.means.shape == (n_numeric,)
                and set(self.imputation.indicators) <= set(self.names)
            )
        )

    def match_columns(self, source: Source, model: str) -> None:
        """Where either table lacks names, give `source` the training names by position."""
        if (self.named and source.named) or source.names is self.layout:
            return
        if set(source.names) == set(self.layout):  # such as pandas' default labels, reordered
            return
        if len(source.names) != len(self.layout):
            raise DataError(
                f"X has {len(source.names)} features, but {model} is expecting "
                f"{len(self.layout)} features as input."
                + " Pass a data frame, so that columns can be matched by name."
                * self.named
            )
        if self.named:
            warn(
                f"X does not have valid feature names, but {model} was fitted with feature names. "
                "Its columns are matched by position.",
                SurefitWarning,
            )
        source.rename(self.layout)

    def read(self, source: Source, whole: bool) -> Table:
        """The model's columns, in its order and of its kinds. `whole` keeps a matrix together."""
        whole = whole and (self.imputation is None or not self.imputation.indicators)
        table = source.read(self.names) if whole else source.read_columns(self.names)
        if table.kinds != self.kinds and not {*table.kinds, *self.kinds} <= _INTERCHANGEABLE:
            read = source.column if table.sparse is not None else table.columns.__getitem__
            columns = {
                name: _conform(read(name), kind, name)
                for name, kind in zip(self.names, self.kinds, strict=True)
            }
            table = Table.of_columns(table.n_rows, columns)
        if self.imputation is None or table.sparse is not None:
            return table
        return self.imputation.apply(table)


def _conform(column: Column, kind: Kind, name: str) -> Column:
    if kind == "category":
        return Column(kind, as_categories(column))
    values = column.values
    kinds = {column.kind, kind} - {"empty"}
    if not isinstance(values, Categories) and (len(kinds) < 2 or kinds == _INTERCHANGEABLE):
        return Column(kind, values)
    example = ""
    if isinstance(values, Categories):
        text = [level for level in values.levels if isinstance(level, str)]
        if not text and (kind in _INTERCHANGEABLE or values.levels == (None,)):
            return Column(kind, np.array(values.levels, dtype=np.float64)[values.codes])
        example = f" (such as {text[-1]!r:.40})" if text else ""
    raise DataError(
        f"Column {name!r} held {_DESCRIPTIONS.get(kind, 'numbers')} in training, but now holds "
        f"{_DESCRIPTIONS[column.kind]}{example}. Convert it to the type that it had."
    )
