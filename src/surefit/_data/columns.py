"""One column of any library, as numbers or categories."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from surefit._data.categories import (
    FEW_ROWS,
    Categories,
    categories_from_codes,
    categories_from_text,
    categories_from_values,
    iso_date,
    renumbered,
)
from surefit._data.strings import is_text, number_strings
from surefit._types import Array, Mask
from surefit.errors import DataError

# Dates count days since 1970 in UTC, and durations count days. "empty" is all null, of no type.
Kind = Literal["number", "boolean", "date", "duration", "category", "empty"]

_DAY = np.timedelta64(1, "D")
_NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal"}
_DATE_TYPES = {"date", "datetime", "datetime64"}
_POLARS_AS_NUMPY = {"Object", "Float32", "Float64"} | {
    f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}
_INT32 = pa.int32()
_LEAST_COMPILED_ROWS = 3_000  # on fewer, the gain would not repay compiling


class Column(NamedTuple):
    kind: Kind
    values: Array | Categories  # null numbers are NaN

    def nulls(self) -> Mask:
        values = self.values
        return values.nulls() if isinstance(values, Categories) else np.isnan(values)

    def take(self, rows: Array) -> "Column":
        return Column(self.kind, self.values.take(rows))


def as_categories(column: Column) -> Categories:
    if isinstance(column.values, Categories):
        return column.values
    codes, levels = categories_from_values(column.values)
    if column.kind == "date":
        levels = tuple(None if days is None else iso_date(float(days)) for days in levels)
    elif column.kind == "boolean":
        levels = tuple(None if level is None else bool(level) for level in levels)
    return Categories(codes, levels)


def from_numpy(values: Array, name: str) -> Column:
    kind = values.dtype.kind
    if kind in "fiu":
        return Column("number", values)
    if kind == "b":
        return Column("boolean", values)
    if kind == "M":
        return Column("date", (values - np.datetime64(0, "D")) / _DAY)
    if kind == "m":
        return Column("duration", values / _DAY)
    if kind in "UST":
        return Column("category", categories_from_values(values.astype(object)))
    if kind == "O":
        return _from_objects(values, name)
    if kind == "c":
        raise DataError(f"Complex data not supported: {name} holds complex numbers.")
    raise _unsupported(name, values.dtype)


def _from_objects(values: Array, name: str) -> Column:
    inferred = pd.api.types.infer_dtype(values, skipna=True)
    if inferred in ("string", "bytes", "period", "interval", "time"):
        return Column("category", categories_from_values(values))
    nulls = pd.isna(values)
    if nulls.all():
        return Column("empty", np.full(len(values), np.nan))
    inferred = pd.api.types.infer_dtype(values[~nulls])
    if inferred == "string":
        return Column("category", categories_from_values(values))
    if inferred in _NUMBER_TYPES or inferred == "boolean":
        plain = not nulls.any() and inferred in ("integer", "boolean")
        numbers = np.array(values.tolist()) if plain else np.where(nulls, np.nan, values)
        numbers = numbers.astype(np.float64) if numbers.dtype == object else numbers
        return Column("boolean" if inferred == "boolean" else "number", numbers)
    if inferred in _DATE_TYPES:
        return from_pandas(pd.Series(pd.to_datetime(values, utc=True)), name)
    if inferred in ("timedelta", "timedelta64"):
        return from_numpy(pd.to_timedelta(values).to_numpy(), name)
    return _from_mixed(values, nulls, name)


def _from_mixed(values: Array, nulls: Mask, name: str) -> Column:
    (rows,) = np.nonzero(~nulls)
    is_number = np.array(
        [isinstance(values[row], int | float | np.number | np.bool_) for row in rows]
    )
    if is_number.all():
        return Column("number", np.where(nulls, np.nan, values).astype(np.float64))
    if not is_number.any():
        row = next(row for row in rows if not isinstance(values[row], str))
    else:
        row = rows[np.argmax(is_number != (is_number.mean() >= 0.5))]
    raise DataError(
        f"Cannot read {name} as all numbers, all text or all dates: row {row} holds "
        f"{values[row]!r:.60}. Correct that value, or convert the column with astype(str) if it "
        "holds categories."
    )


def from_pandas(values: Any, name: str) -> Column:
    """A series, or the array inside one."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return from_numpy(np.asarray(values), name)
    array = values.array if isinstance(values, pd.Series | pd.Index) else values
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return from_arrow(array.__arrow_array__(), name)
    if isinstance(dtype, pd.CategoricalDtype):
        levels = pandas_labels(dtype.categories)
        return Column("category", categories_from_codes(array.codes, levels, keep_order=True))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_numpy(array.tz_convert(None).to_numpy(), name)
    if dtype.kind in "fiub":
        has_nulls = np.asarray(array.isna()).any()
        numbers = array.to_numpy(np.float64, na_value=np.nan) if has_nulls else array.to_numpy()
        return Column("boolean" if dtype.kind == "b" else "number", numbers)
    return _from_objects(np.asarray(array, object), name)


def pandas_labels(index: Any) -> list[Any]:
    """`index.tolist()`, which is slow on text."""
    is_arrow = getattr(index.dtype, "storage", None) == "pyarrow" and index.dtype.kind == "O"
    labels: list[Any] = index.array.__arrow_array__().to_pylist() if is_arrow else index.tolist()
    return labels


def from_polars(series: Any, name: str) -> Column:
    kind = type(series.dtype).__name__
    if kind in _POLARS_AS_NUMPY:
        return from_numpy(series.to_numpy(), name)
    if kind == "String":  # `to_arrow` would copy it
        return from_arrow(pa.chunked_array(series), name)
    return from_arrow(series.to_arrow(), name)


def from_arrow(array: Any, name: str) -> Column:
    kind, is_a = array.type, pa.types
    if is_text(kind):
        return _from_strings(array)
    if is_a.is_dictionary(kind):
        return _from_dictionary(array)
    if is_a.is_null(kind):
        return Column("empty", np.full(len(array), np.nan))
    if is_a.is_nested(kind):
        raise _unsupported(name, kind)
    if is_a.is_boolean(kind) and array.null_count:
        return Column("boolean", array.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if is_a.is_decimal(kind):  # by way of text, as the direct cast does not round correctly
        array = array.cast(pa.string()).cast(pa.float64())
    return from_numpy(array.to_numpy(zero_copy_only=False), name)


def _from_strings(array: Any) -> Column:
    if len(array) <= FEW_ROWS:
        return Column("category", categories_from_text(array.to_pylist()))
    if len(array) < _LEAST_COMPILED_ROWS or (numbered := number_strings(array)) is None:
        return _from_dictionary(pc.dictionary_encode(array))
    codes, levels = numbered
    occurs = [True] * len(levels) + [array.null_count > 0]
    return Column("category", renumbered(codes, levels, occurs, keep_order=False))


def _from_dictionary(array: Any) -> Column:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    indices = array.indices if array.type.index_type == _INT32 else array.indices.cast(_INT32)
    codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    levels = array.dictionary.to_pylist()
    return Column("category", categories_from_codes(codes, levels, array.type.ordered))


def _unsupported(name: str, dtype: object) -> DataError:
    return DataError(
        f"Cannot use {name}, whose type is {dtype}. Columns must hold numbers, text, categories, "
        "booleans or dates: convert it or leave it out."
    )
