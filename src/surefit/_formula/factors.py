"""What training teaches each variable: a numeric one its basis, a categorical one its levels."""

from typing import Any

import numpy as np

from surefit._data.categories import Categories, Level
from surefit._data.columns import Column, as_categories
from surefit._data.recoding import Fate, recode
from surefit._data.table import Table
from surefit._design.design import Factor
from surefit._formula.bases import (
    NaturalSpline,
    OrthogonalPolynomials,
    Powers,
    learn_polynomials,
    learn_spline,
)
from surefit._formula.limits import Extent, refusing_overflow
from surefit._formula.parsing import Name
from surefit._formula.variables import variable
from surefit._runtime.messages import listed
from surefit._saved import record
from surefit._types import Array, Floats
from surefit.errors import DataError, FormulaError

_AS_AVERAGE = Fate("mean", "the average level")


@record
class NumericVariable:
    label: str
    is_column: bool
    is_indicator: bool
    basis: Powers | OrthogonalPolynomials | NaturalSpline | None

    def names(self, reduced: bool) -> list[str]:
        if self.basis is None:
            return [self.label]
        return [f"{self.label}[{k + self.basis.first_suffix}]" for k in range(self.basis.width)]

    def encode(self, values: Array) -> Array:
        """One row for each column."""
        if self.basis is None:
            return values[None]
        with refusing_overflow(self.label):
            return self.basis.expand(values.astype(np.float64, copy=False))


@record
class CategoricalVariable:
    label: str
    is_column: bool
    levels: tuple[Level, ...]
    reference: int
    shares: Floats  # an unseen level is scored as this mixture of the known ones

    def is_valid(self) -> bool:
        size = len(self.levels)
        return 0 <= self.reference < size == len(set(self.levels)) and self.shares.shape == (size,)

    @property
    def column(self) -> str | None:
        """The table's column whose values are the levels, unless they are computed."""
        parsed = variable(self.label, self.is_column)
        return parsed.columns[0] if self.is_column or parsed.is_factor_of_column else None

    def names(self, reduced: bool) -> list[str]:
        return [
            f"{self.label}[{'T.' * reduced}{'(missing)' if level is None else level}]"
            for code, level in enumerate(self.levels)
            if not (reduced and code == self.reference)
        ]

    def encode(self, column: Categories, refuse_unseen: bool) -> Factor:
        """Training codes. Unseen levels, if there are any, share one more code."""
        codes, has_unseen = recode(self.label, self.levels, column, _AS_AVERAGE, refuse_unseen)
        return Factor(codes, len(self.levels) + has_unseen)


def extent_of(own: Any) -> Extent:
    if isinstance(own, CategoricalVariable):
        return Extent(own.label, len(own.levels), 1)
    width = own.basis.width if isinstance(own, NumericVariable) and own.basis else 1
    return Extent(own.label, width, width)


def evaluate(name: Name, table: Table) -> Column:
    """A variable's values before any basis. A computed value must be finite, unless from a null."""
    if name.is_column:
        return table.columns[name.label]
    parsed = variable(*name)
    columns = (table.unimputed if parsed.wrapper == "C" else None) or table.columns
    column = parsed.evaluate(columns)
    if not isinstance(column.values, Categories) and not np.isfinite(column.values).all():
        undefined = ~np.isfinite(column.values)
        for source in parsed.columns:
            if parsed.wrapper == "C" or columns[source].kind != "category":
                undefined &= ~columns[source].nulls()
        if undefined.any():
            found = table.locate(undefined, "undefined value", str(column.values[undefined][0]))
            raise DataError(
                f"The term {name.label!r} has {found}. Check {listed(parsed.columns)} in those "
                "rows for a logarithm of zero or less, a division by zero or an overflow."
            )
    return Column("category", as_categories(column)) if parsed.wrapper == "C" else column


def learn_variable(
    name: Name, column: Column, weight: Floats | None, importance: Floats | None
) -> NumericVariable | CategoricalVariable:
    """`importance` weighs the rows when levels are averaged."""
    wrapper, options = variable(*name).wrapper, variable(*name).options
    values = column.values
    if isinstance(values, Categories):
        if wrapper not in (None, "C"):
            raise FormulaError(f"{name.label} needs numbers, but was given text or categories.")
        totals = values.totals(importance)
        reference = _reference_code(name.label, values.levels, options)
        return CategoricalVariable(*name, values.levels, reference, totals / totals.sum())
    if wrapper is None:
        return NumericVariable(*name, column.kind == "boolean", None)
    learn = learn_polynomials if wrapper == "poly" else learn_spline
    with refusing_overflow(name.label):
        basis = learn(name.label, values.astype(np.float64, copy=False), weight, **options)
    return NumericVariable(*name, False, basis)


def _reference_code(label: str, levels: tuple[Level, ...], options: dict[str, Any]) -> int:
    if "reference" not in options:
        return 0
    if options["reference"] not in levels:
        raise FormulaError(
            f"The reference level of {label} does not occur. The levels are {listed(levels)}."
        )
    return levels.index(options["reference"])
