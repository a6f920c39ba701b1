"""Taking and joining rows in the user's own library, so that types and levels stay as they were."""

import contextlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from surefit._types import Integers

_PANDAS = (pd.DataFrame, pd.Series)
_ARROW = (pa.Table, pa.ChunkedArray)
_DIGESTED_ROWS = _DIGESTED_COLUMNS = 12


def has_rows(argument: Any) -> bool:
    """Rather than being absent, a column's name, or one number for all rows."""
    return not (argument is None or isinstance(argument, str | int | float | np.number))


def standard(values: Any) -> Any:
    """A table or vector as one of pandas, Arrow, NumPy or CSR."""
    if not has_rows(values) or isinstance(values, (np.ndarray, *_PANDAS, *_ARROW)):
        return values
    if scipy.sparse.issparse(values):
        return scipy.sparse.csr_array(values)
    if isinstance(values, Mapping):
        return pd.DataFrame(values)
    if isinstance(values, pa.RecordBatch):
        return pa.table(values)
    native = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(native, nw.DataFrame):
        return native.to_arrow()
    if isinstance(native, nw.Series):
        return native.to_pandas()
    return pd.Series(values) if np.ndim(values) == 1 else np.asarray(values)


def names_of(table: Any) -> list[str] | None:
    if isinstance(table, pd.DataFrame):
        return [str(label) for label in table.columns]
    return list(table.column_names) if isinstance(table, pa.Table) else None


def with_columns(table: Any, wanted: Sequence[str] | None) -> Any:
    names = names_of(table)
    if names is None or wanted is None or (chosen := set(wanted)).issuperset(names):
        return table
    kept = [position for position, name in enumerate(names) if name in chosen]
    return table.iloc[:, kept] if isinstance(table, pd.DataFrame) else table.select(kept)


def taken(values: Any, rows: Integers) -> Any:
    """A copy of these rows."""
    if not has_rows(values):
        return values
    if isinstance(values, pa.Table) and values.num_columns:
        return pa.table([_taken_alone(own, rows) for own in values.columns], values.column_names)
    return values.take(rows) if isinstance(values, _PANDAS + _ARROW) else values[rows]


def _taken_alone(column: Any, rows: Integers) -> Any:
    """A dictionary that was shared with its source would keep all of that source in memory."""
    if not pa.types.is_dictionary(kind := column.type):
        return _plain(column).take(rows)
    if pa.types.is_string_view(kind.value_type):
        column = column.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    part = column.take(rows).combine_chunks()
    if not kind.ordered:
        return part.dictionary_decode().dictionary_encode()
    levels = part.dictionary.take(np.arange(len(part.dictionary)))
    return pa.DictionaryArray.from_arrays(part.indices, levels, ordered=True)


def joined(parts: Sequence[Any]) -> Any:
    """End to end. Frames are matched by column name."""
    first = parts[0]
    if len(set(map(has_rows, parts))) > 1:
        raise ValueError("some come with a y or weights, and some without.")
    if not has_rows(first):
        return first
    if any(isinstance(part, _PANDAS) for part in parts):
        frames = [part.to_pandas() if isinstance(part, _ARROW) else part for part in parts]
        frames = [part if isinstance(part, _PANDAS) else pd.Series(part) for part in frames]
        return _joined_frames(frames)
    if isinstance(first, pa.Table):
        return _joined_tables(parts)
    if any(map(scipy.sparse.issparse, parts)):
        return scipy.sparse.vstack(parts, "csr")
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate
    return join(parts)


def _plain(column: Any) -> Any:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return column.cast(pa.large_string() if pa.types.is_string_view(kind) else kind)


def _common_levels(lists: Sequence[Any]) -> Any:
    """Of chunks that were each made categorical. Sorted if they all are, or else as declared."""
    longest = max(lists, key=len)
    levels = longest.append([own for own in lists if not own.equals(longest)]).unique()
    with contextlib.suppress(TypeError):
        if all(own.is_monotonic_increasing for own in lists):
            return levels.sort_values()
    return levels


def _is_categorical(series: Any) -> bool:
    return isinstance(series.dtype, pd.CategoricalDtype)


def _joined_series(parts: Sequence[Any]) -> Any:
    """Left to pandas, levels that disagree would become values, and so codes a number."""
    coded = [part for part in parts if _is_categorical(part)]
    if coded and all(_is_categorical(part) or part.isna().all() for part in parts):
        levels = _common_levels([part.cat.categories for part in coded])
        kind = pd.CategoricalDtype(levels, coded[0].cat.ordered)
        parts = [part.astype("category").cat.set_categories(levels).astype(kind) for part in parts]
    return pd.concat(parts, ignore_index=True)


def _joined_frames(frames: Sequence[Any]) -> Any:
    if all(isinstance(frame, pd.Series) for frame in frames):
        return _joined_series(frames)
    whole = pd.concat(frames, ignore_index=True)
    coded = {name for frame in frames for name in pd.DataFrame(frame).select_dtypes("category")}
    for name in coded if whole.columns.is_unique else ():
        if not _is_categorical(whole[name]) and all(name in frame for frame in frames):
            whole[name] = _joined_series([frame[name] for frame in frames])
    return whole


def _is_declared(kind: Any) -> bool:
    """Whether it is categorical, with an order of its levels."""
    return bool(pa.types.is_dictionary(kind) and kind.ordered)


def _with_common_levels(parts: Sequence[Any]) -> list[Any]:
    chunks = [chunk for part in parts for chunk in part.chunks if chunk.type != pa.null()]
    if all(own.type == chunks[0].type and own.dictionary == chunks[0].dictionary for own in chunks):
        return list(parts)
    levels = pa.array(_common_levels([pd.Index(own.dictionary.to_pandas()) for own in chunks]))

    def recoded(chunk: Any) -> Any:
        codes = pc.index_in(chunk.dictionary.cast(levels.type), levels).take(chunk.indices)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=True)

    return [p if p.type == pa.null() else pa.chunked_array(map(recoded, p.chunks)) for p in parts]


def _of_one_type(parts: Sequence[Any]) -> Sequence[Any]:
    """Or of types that Arrow will promote. A part with no value takes the others' type."""
    parts = [p if p.null_count < len(p) else pa.chunked_array([pa.nulls(len(p))]) for p in parts]
    kinds = {part.type for part in parts} - {pa.null()}
    if all(map(_is_declared, kinds)):
        return _with_common_levels(parts)
    if len(kinds) == 1:
        return parts
    parts = [_plain(part) for part in parts]
    if any(pa.types.is_floating(part.type) for part in parts):
        return [part.cast(pa.float64(), safe=False) for part in parts]
    wider = {pa.bool_(): pa.int8(), pa.date32(): pa.timestamp("ms")}
    return [part.cast(wider.get(part.type, part.type)) for part in parts]


def _joined_tables(tables: Sequence[Any]) -> Any:
    names, schema = tables[0].column_names, tables[0].schema
    is_alike = all(table.schema == schema for table in tables)
    if not names or (is_alike and not any(map(_is_declared, schema.types))):
        return pa.concat_tables(tables)
    columns = []
    for name in names:
        own = [pa.table([part], [name]) for part in _of_one_type([table[name] for table in tables])]
        columns.append(pa.concat_tables(own, promote_options="permissive")[name])
    return pa.table(columns, names)


def digest(values: Any) -> int:
    """Of a grid of cells, to seven digits. It shows other rows, or another order, at no cost."""
    if not has_rows(values):
        return 0
    if scipy.sparse.issparse(values):
        return digest(values.data) ^ digest(values.indices)
    if isinstance(values, pa.ChunkedArray):
        values = pa.table([values], [""])
    rows = _spaced(values.shape[0], _DIGESTED_ROWS)
    columns = _spaced(values.shape[1], _DIGESTED_COLUMNS) if len(values.shape) == 2 else None
    if isinstance(values, pa.Table):
        cells = [own[row].as_py() for own in values.select(columns).columns for row in rows]
    else:
        part = np.asarray(taken(values, np.array(rows, np.intp)))
        cells = (part if columns is None else part[:, columns]).ravel().tolist()
    text = " ".join(f"{cell:.7g}" if isinstance(cell, float) else str(cell) for cell in cells)
    return zlib.crc32(text.encode(errors="replace"))


def _spaced(length: int, count: int) -> list[int]:
    return list(range(0, length, max(-(-length // count), 1)))


def n_bytes(values: Any) -> int:
    if isinstance(values, _PANDAS):
        return int(np.sum(values.memory_usage()))
    return int(
        values.data.nbytes * 1.5 if scipy.sparse.issparse(values) else getattr(values, "nbytes", 0)
    )
