"""From a table's columns, or a formula's variables, to the features that trees split."""

import numpy as np

from surefit._base.inputs import Training
from surefit._data.categories import Categories, Level
from surefit._data.columns import Column, as_categories
from surefit._data.numbers import Numbers
from surefit._data.recoding import Fate, recode
from surefit._data.schema import Schema
from surefit._data.table import Table
from surefit._engines.trees.layout import Features
from surefit._formula.factors import evaluate
from surefit._formula.parsing import Name
from surefit._formula.variables import variable
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import FormulaError

_AS_MISSING = Fate("missing", "missing values")


@record
class Lookup:
    """A numeric feature that gives each level of a categorical variable a number."""

    variable: int
    values: Floats  # for each level, then for a null that training did not see


@record
class FeatureMap:
    """There is a feature for each variable, in order, and then one for each lookup."""

    names: tuple[str, ...]  # of the variables
    computed: tuple[int, ...]  # those that are a formula's expressions, rather than columns
    levels: dict[str, tuple[Level, ...]]  # of those that are categorical
    lookups: tuple[Lookup, ...]

    @classmethod
    def learn(cls, training: Training) -> tuple["FeatureMap", Features]:
        """A map without lookups, and the training rows. Trees find interactions themselves."""
        table = training.sample.table
        names = table.names
        computed: tuple[int, ...] = ()
        if training.terms is not None:
            variables = _variables(training.terms)
            names = tuple(name.label for name in variables)
            computed = tuple(k for k, name in enumerate(variables) if not name.is_column)
        found = cls(names, computed, {}, ())
        table = found._evaluate(table)
        found.levels = {name: column.levels for name, column in table.categories.items()}
        return found, found._encode(table, found.n_levels(), False)

    def n_levels(self) -> Integers:
        counts = np.zeros(len(self.names) + len(self.lookups), np.int32)
        if self.levels:
            counts[: len(self.names)] = [len(self.levels.get(name, ())) for name in self.names]
        return counts

    def variable_of_feature(self) -> Integers:
        derived = np.array([lookup.variable for lookup in self.lookups], np.int64)
        return np.concatenate([np.arange(len(self.names)), derived])

    def read(self, table: Table, n_levels: Integers, refuse_unseen: bool) -> Features:
        return self._encode(self._evaluate(table), n_levels, refuse_unseen)

    def _evaluate(self, table: Table) -> Table:
        if table.names == self.names and not self.computed:
            return table
        columns = {
            label: _variable_values(Name(label, position not in self.computed), table)
            for position, label in enumerate(self.names)
        }
        return Table.of_columns(table.n_rows, columns, table.origin)

    def _encode(self, table: Table, n_levels: Integers, refuse_unseen: bool) -> Features:
        if not (self.levels or table.categories):
            return Features(table.numbers, table.sparse, n_levels)
        blocks = [self._values(*item, refuse_unseen) for item in table.columns.items()]
        blocks += [lookup.values[blocks[lookup.variable]] for lookup in self.lookups]
        return Features(Numbers(table.n_rows, blocks), None, n_levels)

    def _values(self, label: str, column: Column, refuse_unseen: bool) -> Array:
        if (levels := self.levels.get(label)) is None:
            if isinstance(column.values, Categories):
                raise FormulaError(f"{label!r} gave numbers in training, but now gives categories.")
            return column.values
        codes, has_unseen = recode(label, levels, as_categories(column), _AS_MISSING, refuse_unseen)
        return np.minimum(codes, len(levels) - 1) if has_unseen and levels[-1] is None else codes

    def is_valid(self) -> bool:
        n_levels = self.n_levels()[: len(self.names)].tolist()
        return (
            len(set(self.names)) == len(self.names)
            and all(0 <= position < len(self.names) for position in self.computed)
            and sum(map(bool, n_levels)) == len(self.levels)
            and all(
                0 <= lookup.variable < len(n_levels)
                and lookup.values.shape == (n_levels[lookup.variable] + 1,)
                and n_levels[lookup.variable] > 0
                for lookup in self.lookups
            )
        )

    def fits(self, schema: Schema) -> bool:
        """Whether a table of this schema has the columns that the map reads."""
        read = set(self.names) - {self.names[position] for position in self.computed}
        for position in self.computed:
            read.update(variable(self.names[position], False).columns)
        return read <= set(schema.names)


def _variables(terms: tuple[tuple[Name, ...], ...]) -> list[Name]:
    """A spline or polynomial of a column stands for the column, which trees bend as they need."""
    found: dict[str, Name] = {}
    for name in (name for term in terms for name in term):
        parsed = variable(*name)
        if parsed.wrapper in ("s", "poly") and parsed.is_of_column:
            name = Name(parsed.columns[0], True)
        found.setdefault(name.label, name)
    if not found:
        raise FormulaError("The formula has no terms, so a tree has nothing to split.")
    return list(found.values())


def _variable_values(name: Name, table: Table) -> Column:
    column = evaluate(name, table)
    if name.is_column or isinstance(column.values, Categories):
        return column
    # A comparison would turn a null into False.
    sources = [table.columns[source] for source in variable(*name).columns]
    nulls = np.any([source.nulls() for source in sources if source.kind != "category"], axis=0)
    return Column(column.kind, np.where(nulls, np.nan, column.values)) if nulls.any() else column
