"""What an estimator makes of its input: rows to fit, rows to predict, and what it remembers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surefit._base.roles import (
    Roles,
)
from surefit._base.sample import Sample
from surefit._data.columns import Column
from surefit._data.profile import Profile
from surefit._data.scan import CHECKSUM, CHECKSUM_WEIGHT, LOW
from surefit._data.schema import Schema
from surefit._data.sources import Source
from surefit._data.table import Table
from surefit._design.design import Design
from surefit._formula.encoder import Encoder, learn_encoder
from surefit._formula.parsing import Name
from surefit._runtime.messages import counted, listed, warn
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import MissingValueWarning


@record
class Inputs:
    """What a fitted model remembers of the data that it was given."""

    schema: Schema
    roles: Roles
    has_formula: bool
    has_offset: bool
    has_exposure: bool
    drops_nulls: bool
    n_rows: int
    n_dropped: int
    profile: Profile
    fingerprint: Floats
    class_factors: Floats | None = None  # what a classifier's `class_weight` came to

    def is_valid(self) -> bool:
        is_positive = self.class_factors is None or bool(np.all(self.class_factors > 0))
        return is_positive and self.fingerprint.ndim == 2 and len(self.fingerprint) == 3

    def takes_as_it_is(self, X: Any, kinds: tuple[type, ...] = (np.ndarray,)) -> bool:
        """Whether X is a matrix whose columns are the features, and no role is needed beside it."""
        schema = self.schema
        return (
            type(X) in kinds
            and X.ndim == 2
            and not (schema.named or self.has_formula or self.has_offset or self.has_exposure)
            and X.shape[1] == len(schema.layout) == schema.kinds.count("number")
        )

    def describes_same_data(self, other: "Inputs") -> bool:
        if (self.n_rows, self.fingerprint.shape) != (other.n_rows, other.fingerprint.shape):
            return False
        low, high, checksum = self.fingerprint
        theirs = other.fingerprint[CHECKSUM]
        has_nulls = ~np.isfinite(checksum) & ~np.isfinite(theirs)  # which spoil a checksum
        has_nulls |= np.isnan(low) | np.isnan(other.fingerprint[LOW])  # it was never summed
        with np.errstate(all="ignore"):
            # Not to the bit: another frame library sums in another order.
            slack = 1e-13 * (np.abs(checksum) + (high - low) * CHECKSUM_WEIGHT * self.n_rows**0.5)
            return bool(np.all((np.abs(checksum - theirs) <= np.fmax(slack, 0)) | has_nulls))


@dataclass(slots=True)
class Training:
    inputs: Inputs
    sample: Sample
    terms: tuple[tuple[Name, ...], ...] | None  # None without a formula
    intercept: bool
    response_names: tuple[str, ...] | None  # if the response came as a table
    source: Source
    text: dict[str, dict[str, Any]] = field(default_factory=dict)  # the options of text columns
    # If the rows stay in chunks, their `Streamed`. Then `sample` and `source` have only some.
    streamed: Any = None

    @property
    def weight(self) -> Floats | None:
        """Of all the rows, wherever they are."""
        return self.sample.weight if self.streamed is None else self.streamed.weight

    def learn_encoder(self, intercept: bool, full_rank: bool) -> tuple[Encoder, Design]:
        """The encoder, and the design of `sample`."""
        return learn_encoder(
            self.sample.table,
            self.terms,
            intercept=intercept,
            full_rank=full_rank,
            weight=self.sample.weight,
            importance=self.sample.importance,
            text=self.text,
            learn=self.streamed and self.streamed.learn_variables,
        )

    def column(self, name: str) -> Column:
        """Any column of the user's table, in the sample's rows."""
        column, rows = self.source.column(name), self.sample.table.origin
        return column if rows is None else column.take(rows)


@dataclass(slots=True)
class NewRows:
    """Rows to predict. `table` lacks any that get no prediction; its `origin` lists the rest."""

    table: Table
    offset: Floats | None
    exposure: Floats | None
    n_rows: int

    def spread(self, values: Array, blank: Any = np.nan) -> Array:
        """One result for each of the user's rows."""
        rows: Integers | None = self.table.origin
        if rows is None:
            return values
        full = np.full((self.n_rows, *values.shape[1:]), blank)
        full[rows] = values
        return full


ALL_ROWS = NewRows(Table.of_columns(0, {}), None, None, 0)  # for rows that needed no reading


def without_nulls(table: Table, arrays: list[Any], remedy: str) -> tuple[Table, list[Any]]:
    nulls = table.null_number_rows()
    for values in arrays:
        nulls |= False if values is None else np.isnan(values)
    if not nulls.any():
        return table, arrays
    columns = [
        name for name, values in table.non_finite_columns().items() if np.isnan(values).any()
    ]
    warn(
        f"No prediction for {counted(int(nulls.sum()), 'row')} with missing values in "
        f'{listed(columns) or "the offset or exposure"}. Fit with missing="{remedy}" to get one.',
        MissingValueWarning,
    )
    rows = np.flatnonzero(~nulls)
    return table.take(rows), [None if values is None else values[rows] for values in arrays]
