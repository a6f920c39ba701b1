"""The user's table, opened but not yet read. Only the columns that a model uses are converted."""

import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from surefit._chunks.opening import collected, is_chunked, place_of
from surefit._data.canonical import canonical
from surefit._data.columns import (
    Column,
    Kind,
    as_categories,
    from_arrow,
    from_numpy,
    from_pandas,
    from_polars,
    pandas_labels,
)
from surefit._data.device import Device, DeviceNumbers, is_device_array, to_host
from surefit._data.numbers import Numbers
from surefit._data.table import Table
from surefit._runtime.messages import suggestion
from surefit._runtime.threads import parallel_map
from surefit._types import Array
from surefit.errors import DataError

_LEAST_THREADED_ROWS = 100_000
_MOST_COPIED_ROWS = 2_000  # up to here, one copy of a frame costs less than a look-up a column


class Source(ABC):
    """Columns by name. Those of an array are called x0, x1 and so on."""

    names: tuple[str, ...]
    n_rows: int
    named = False  # whether the user gave the names
    index: Any = None  # pandas row labels
    device: Any = None  # the `Device` that the table came from, if any

    @abstractmethod
    def _column_at(self, position: int, label: str) -> Column: ...

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        positions = dict(zip(self.names, itertools.count()))
        if len(positions) < len(self.names):
            positions |= {name: -1 for name, count in Counter(self.names).items() if count > 1}
        return positions

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def position(self, name: str, purpose: str = "the model uses") -> int:
        position = self._positions.get(name)
        if position is None:
            raise DataError(
                f"The table has no column {name!r}, which {purpose}. {suggestion(name, self.names)}"
            )
        if position < 0:
            raise DataError(f"The table has several columns named {name!r}. Rename or drop one.")
        return position

    def column(self, name: str, purpose: str = "the model uses") -> Column:
        return self._column_at(self.position(name, purpose), f"column {name!r}")

    def read_columns(self, names: Sequence[str], as_factors: Collection[str] = ()) -> Table:
        def read(name: str) -> Column:
            column = self.column(name)
            return Column("category", as_categories(column)) if name in as_factors else column

        is_large = self.n_rows >= _LEAST_THREADED_ROWS
        columns = parallel_map(read, names) if is_large else list(map(read, names))
        return Table.of_columns(self.n_rows, dict(zip(names, columns, strict=True)))

    def read(self, names: tuple[str, ...]) -> Table:
        """As `read_columns`, but a matrix stays in one piece, and a sparse one stays sparse."""
        return self.read_columns(names)

    def rename(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.__dict__.pop("_positions", None)


@functools.lru_cache(maxsize=8)
def _positional_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(width))


def _matrix_table(names: tuple[str, ...], matrix: Array) -> Table:
    kind: Kind = "boolean" if matrix.dtype.kind == "b" else "number"
    return Table(names, (kind,) * len(names), Numbers(len(matrix), [matrix]))


class _MatrixSource(Source):
    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix
        self.n_rows, self.names = len(matrix), _positional_names(matrix.shape[1])

    def _column_at(self, position: int, label: str) -> Column:
        return from_numpy(self._matrix[:, position], label)

    def read(self, names: tuple[str, ...]) -> Table:
        if self._matrix.dtype.kind in "fiub" and names == self.names:
            return _matrix_table(names, self._matrix)
        return self.read_columns(names)


class DeviceSource(Source):
    """A matrix that is left on its device. `open_table` would copy it to the host."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.detach() if hasattr(matrix, "detach") else matrix
        self.device, self.n_rows = Device(matrix), matrix.shape[0]
        self.names = _positional_names(matrix.shape[1])

    @classmethod
    def of(cls, X: Any) -> "DeviceSource | None":
        """None for anything that the host must read, or refuse."""
        if not (is_device_array(X) and X.ndim == 2 and min(X.shape)):
            return None
        device = (source := cls(X)).device
        is_real = not device.xp.isdtype(X.dtype, "complex floating")
        return source if is_real and device.has_float64 else None

    def _column_at(self, position: int, label: str) -> Column:
        return from_numpy(to_host(self._matrix[:, position]), label)

    def read(self, names: tuple[str, ...]) -> Table:
        matrix, device = self._matrix, self.device
        if names != self.names:
            positions = device.put(np.array([self.position(name) for name in names], np.int32))
            with device.working():
                matrix = device.xp.take(matrix, positions, axis=1)
        kind: Kind = "boolean" if matrix.dtype == device.xp.bool else "number"
        return Table(names, (kind,) * len(names), DeviceNumbers(device, matrix))


class _SparseSource(Source):
    def __init__(self, matrix: Any) -> None:
        if matrix.dtype.kind == "c":
            raise DataError("Complex data not supported: X holds complex numbers.")
        self._matrix = canonical(matrix)
        self.n_rows, self.names = matrix.shape[0], _positional_names(matrix.shape[1])

    def _column_at(self, position: int, label: str) -> Column:
        return Column("number", self._matrix[:, [position]].toarray()[:, 0])

    def read(self, names: tuple[str, ...]) -> Table:
        matrix = self._matrix
        if names != self.names:
            matrix = matrix[:, [self.position(name) for name in names]]
            matrix.sort_indices()
        kind: Kind = "number"
        return Table(names, (kind,) * len(names), Numbers(self.n_rows), sparse=matrix)


class _FrameSource(Source):
    """A frame that may be all of one numeric type, and is then read as a matrix."""

    named = True

    @abstractmethod
    def _as_matrix(self) -> Array | None: ...

    def read(self, names: tuple[str, ...]) -> Table:
        is_whole = names == self.names and 0 < len(names) == len(self._positions)
        matrix = self._as_matrix() if is_whole and self.n_rows <= _MOST_COPIED_ROWS else None
        return self.read_columns(names) if matrix is None else _matrix_table(names, matrix)


class _PandasSource(_FrameSource):
    """A series costs more than predicting from it, so this goes round pandas' public names."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.index, self.n_rows = frame, frame.index, len(frame)
        self._values = getattr(frame, "_get_column_array", None) or (lambda j: frame.iloc[:, j])
        labels = pandas_labels(frame.columns)
        self.names = tuple(map(str, labels))
        self.named = labels != list(range(len(labels)))

    def _column_at(self, position: int, label: str) -> Column:
        values = self._values(position)
        return (from_numpy if type(values) is np.ndarray else from_pandas)(values, label)

    def _as_matrix(self) -> Array | None:
        dtype = self._values(0).dtype
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "fi"
        is_plain = is_plain and getattr(self._frame, "_is_homogeneous_type", False)
        return self._frame.to_numpy() if is_plain else None


class _PolarsSource(_FrameSource):
    def __init__(self, frame: Any) -> None:
        self._frame, self.n_rows, self.names = frame, len(frame), tuple(frame.columns)

    def _column_at(self, position: int, label: str) -> Column:
        return from_polars(self._frame.to_series(position), label)

    def _as_matrix(self) -> Array | None:
        kind, *others = set(map(type, self._frame.dtypes))
        if others or kind.__name__ != "Float64":
            return None
        # The frame's own `to_numpy` waits on Polars' threads, which a forked child does not have.
        return np.array([series.to_numpy() for series in self._frame.get_columns()]).T


class _ArrowSource(Source):
    named = True

    def __init__(self, table: Any) -> None:
        self._table, self.n_rows, self.names = table, len(table), tuple(table.schema.names)

    def _column_at(self, position: int, label: str) -> Column:
        return from_arrow(self._table.column(position), label)


def _is_polars(value: Any, kind: str) -> bool:
    return (polars := sys.modules.get("polars")) is not None and isinstance(
        value, getattr(polars, kind, ())
    )


def _in_known_library(wrapped: Any) -> Any:
    """A frame or series of any library that narwhals knows, in one that is read here."""
    library = wrapped.implementation
    if library.is_pandas_like():
        return wrapped.to_pandas()
    return wrapped.to_native() if library.is_polars() else wrapped.to_arrow()


def _as_array(values: Any, label: str) -> Array:
    if is_device_array(values):
        return to_host(values)
    if isinstance(values, np.ma.MaskedArray):
        filled: Array = values.data.astype(object)
        filled[np.ma.getmaskarray(values)] = None
        return filled
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"The rows of {label} differ in length.") from error
    # NumPy would turn the numbers of a mixed list into text.
    from_list = array.dtype.kind in "US" and isinstance(values, list | tuple)
    return np.array(values, dtype=object) if from_list else array


def open_table(X: Any) -> Source:
    if type(X) is np.ndarray and X.ndim == 2:
        return _MatrixSource(X)
    if isinstance(X, pd.DataFrame):
        return _PandasSource(X)
    if _is_polars(X, "DataFrame"):
        return _PolarsSource(X)
    if isinstance(X, pa.Table | pa.RecordBatch):
        return _ArrowSource(X)
    if scipy.sparse.issparse(X):
        _require_two_dimensions(X, X.ndim)
        return _SparseSource(X)
    return X if isinstance(X, Source) else _open_other(X)


def _open_other(X: Any) -> Source:
    if is_device_array(X):
        source = open_table(to_host(X))
        source.device = Device(X)
        return source
    if is_chunked(X):
        return open_table(collected(place_of(X, (None,)), "This")[0])
    if isinstance(X, Mapping) and X and all(map(pd.api.types.is_scalar, X.values())):
        X = [X]
    is_records = isinstance(X, list) and len(X) > 0 and isinstance(X[0], Mapping)
    if is_records or isinstance(X, Mapping) or (isinstance(X, np.ndarray) and X.dtype.names):
        try:
            return _PandasSource(pd.DataFrame(X))
        except ValueError as error:
            raise DataError(f"The columns of X do not make a table: {error}") from None
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return open_table(_in_known_library(frame))
    matrix = _as_array(X, "X")
    _require_two_dimensions(X, matrix.ndim)
    return _MatrixSource(matrix)


def _require_two_dimensions(X: Any, ndim: int) -> None:
    if ndim == 1:
        raise DataError(
            "X must be a table, but it has one dimension. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if ndim != 2:
        raise DataError(
            f"X must be a data frame or a 2-D array, not a {ndim}-D {type(X).__name__}."
        )


def read_vectors(values: Any, label: str) -> tuple[list[Column], tuple[str, ...] | None]:
    """The columns of a vector or table given beside X, and their names if it is a table."""
    if type(values) is not np.ndarray:
        if isinstance(values, pd.Series):
            return [from_pandas(values, label)], None
        if _is_polars(values, "Series"):
            return [from_polars(values, label)], None
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return [from_arrow(values, label)], None
        if isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
            return [from_pandas(pd.Series(values), label)], None
        native = nw.from_native(values, pass_through=True, allow_series=True)
        if isinstance(native, nw.Series):
            return read_vectors(_in_known_library(native), label)
        if not (isinstance(native, nw.DataFrame) or scipy.sparse.issparse(values)):
            values = _as_array(values, label)
    if isinstance(values, np.ndarray) and values.ndim != 2:
        if values.ndim != 1:
            raise DataError(f"{label} must have one value for each row, not shape {values.shape}.")
        return [from_numpy(values, label)], None
    source = open_table(values)
    return [source.column(name) for name in source.names], source.names
