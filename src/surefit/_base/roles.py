"""The response, weights, offset and exposure: as columns of the table, or as vectors beside it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._data.categories import Categories, categories_from_codes
from surefit._data.columns import Column, as_categories
from surefit._data.sources import Source, read_vectors
from surefit._formula.parsing import Name, columns_of
from surefit._formula.variables import variable
from surefit._runtime.messages import warn
from surefit._saved import record
from surefit._types import Mask
from surefit.errors import DataError, SurefitWarning

_COMPARED_ROWS = 200
_INDEXED = (pd.Series, pd.DataFrame)


@record
class Roles:
    """The columns that play each role, where the table holds them."""

    responses: tuple[tuple[str, bool], ...]
    weights: str | None
    offset: str | None
    exposure: str | None


class Arguments(NamedTuple):
    """What the user passed to `fit`, `score` or `predict`."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    exposure: Any = None
    offset: Any = None


class Vector(NamedTuple):
    label: str  # how messages refer to it
    column: Column
    nulls: Mask | None = None  # of the columns that it was computed from


def require_same_index(source: Source, arguments: Arguments) -> None:
    """Rows are paired by position, so pandas labels that disagree mean a mistake."""
    owner, index = "X", source.index
    for position in range(1, len(arguments)):
        if (values := arguments[position]) is not None and isinstance(values, _INDEXED):
            name = arguments._fields[position]
            if index is None:
                owner, index = name, values.index
            elif len(index) == len(values) and not index.equals(values.index):
                raise DataError(
                    f"The index of {name} differs from the index of {owner}, so their rows may not "
                    f"match. Align them with {name}.loc[{owner}.index], or pass {name}.to_numpy() "
                    "to pair rows by position."
                )


def _given_vectors(
    values: Any, label: str, n_rows: int
) -> tuple[list[Vector], tuple[str, ...] | None]:
    columns, names = read_vectors(values, label)
    for _, found in columns:
        if (length := len(found.codes if isinstance(found, Categories) else found)) != n_rows:
            raise DataError(f"X has {n_rows:,} rows, but {label} has {length:,}. They must match.")
    return [Vector(label, column) for column in columns], names


def read_role(source: Source, role: str, name: str | None, given: Any) -> Vector | None:
    """A numeric role, from the argument `given` if there is one, else from the column `name`."""
    if given is None:
        if name is None:
            return None
        column = source.column(name, f"the model uses as its {role}")
        vector = Vector(f"The {role} column {name!r}", column)
    else:
        label = "sample_weight" if role == "weights" else role
        if isinstance(given, str):
            raise DataError(
                f"To use a column as the {role}, pass {role}={given!r} to the constructor."
            )
        if isinstance(given, int | float | np.number):
            given = np.full(source.n_rows, given, np.float64)
        vectors, _ = _given_vectors(given, label, source.n_rows)
        if len(vectors) != 1:
            raise DataError(f"{label} must have one value for each row, not {len(vectors)}.")
        vector = vectors[0]
    kind, values = vector.column
    if isinstance(values, Categories) or kind == "date":
        raise DataError(f"{vector.label} must hold numbers, not text, categories or dates.")
    return Vector(vector.label, Column("number", values.astype(np.float64, copy=False)))


def _evaluate_response(source: Source, name: Name) -> Vector:
    used = {column: source.column(column, "is the response") for column in columns_of((name,))}
    label = f"The response {name.label!r}"
    if name.is_column:
        return Vector(label, used[name.label])
    nulls = np.any([column.nulls() for column in used.values()], axis=0)
    column = variable(*name).evaluate(used)
    if nulls.any() and not isinstance(column.values, Categories):
        column = Column(column.kind, np.where(nulls, np.nan, column.values))
    return Vector(label, column, nulls)


def read_responses(
    source: Source, names: tuple[Name, ...], y: Any, must_agree: bool, may_be_ranks: bool
) -> tuple[list[Vector], tuple[str, ...] | None]:
    """The responses, and their names if there can be several."""
    if y is not None and not isinstance(y, str):
        given, given_names = _given_vectors(y, "y", source.n_rows)
        if names and must_agree and all(column in source for column in columns_of(names)):
            own = [_evaluate_response(source, name).column for name in names]
            agrees = _same_or_ranks if may_be_ranks else same_values
            if len(own) != len(given) or not all(map(agrees, own, (v.column for v in given))):
                raise DataError(
                    f"y differs from the formula's response, {' + '.join(n.label for n in names)}. "
                    "Leave y out: the formula supplies it."
                )
        return given, given_names
    labels = tuple(name.label for name in names) if len(names) > 1 else None
    return [_evaluate_response(source, name) for name in names], labels


def _same_or_ranks(own: Column, given: Column) -> bool:
    """scikit-learn's ensembles and `cross_val_predict` replace labels by their sorted ranks."""
    if same_values(own, given):
        return True
    if isinstance(given.values, Categories) or given.values.dtype.kind != "i":
        return False
    ranks = categories_from_codes(*as_categories(own), keep_order=False).codes
    return np.array_equal(ranks, given.values)


def same_values(first: Column, second: Column) -> bool:
    a, b = first.values, second.values
    if not isinstance(a, Categories) and not isinstance(b, Categories):
        return np.array_equal(a, b) or bool(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True))
    a, b = (np.array(v.levels, object)[v.codes] if isinstance(v, Categories) else v for v in (a, b))
    return bool(np.all(a == b))


def columns_equal_to(source: Source, y: Any) -> tuple[Name, ...]:
    """The columns of X that `y` is, by name and by value, and that must not become features."""
    if y is None or not source.named:
        return ()
    labels = getattr(y, "columns", None)
    labels = [getattr(y, "name", None)] if labels is None else list(labels)
    if not any(str(label) in source for label in labels):
        return ()
    vectors, _ = _given_vectors(y, "y", source.n_rows)
    names = []
    for name, vector in zip(map(str, labels), vectors, strict=True):
        if name in source and same_values(column := source.column(name), vector.column):
            names.append(Name(name, True))
        elif (
            name in source and len(source.names) > 1 and _is_curved_function(vector.column, column)
        ):
            warn(
                f"y is a function of the column {name!r}, which is also a feature. If that is the "
                f"response, drop it from X, or use a formula such as 'log({name}) ~ .'.",
                SurefitWarning,
            )
    return tuple(names)


def _is_curved_function(y: Column, x: Column) -> bool:
    """Whether y rises with x, over the first rows, but not along a line: as its logarithm does."""
    if isinstance(y.values, Categories) or isinstance(x.values, Categories):
        return False
    inputs, first = np.unique(x.values[:_COMPARED_ROWS].astype(float), return_index=True)
    rises = np.diff(y.values[first].astype(float))
    if len(inputs) < _COMPARED_ROWS // 10 or not (rises > 0).all():
        return False
    slopes = rises / np.diff(inputs)
    return bool(np.ptp(slopes) > 1e-3 * slopes.max())
