"""Prediction files."""

import csv
import io
import itertools
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from surefit._files.reading import OTHER_FORMATS, PARQUET_SUFFIXES
from surefit._runtime.files import replacing
from surefit._types import Array
from surefit.errors import SurefitError


def require_writable(out: Path, inputs: Iterable[Path]) -> None:
    if any(out.exists() and path.exists() and out.samefile(path) for path in inputs):
        raise SurefitError(f"--out {out} would overwrite an input. Choose another name.")
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise SurefitError(f"--out {out} must name a file in a folder that exists.")
    if out.suffix.lower() in (*OTHER_FORMATS, ".gz"):
        raise SurefitError(f"Cannot write {out.suffix} files. Choose another name for --out.")


def _as_arrow(values: Array) -> Any:
    if values.dtype == object and len({type(value) for value in set(values)} - {type(None)}) > 1:
        return pa.array([None if value is None else str(value) for value in values])
    return pa.array(values, from_pandas=True)


def _inert(values: Array) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    column = _as_arrow(values)
    if not pa.types.is_string(column.type):
        return column
    is_number = pc.match_substring_regex(column, r"^[+-][\d.]*$")
    guarded = pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
    return pc.if_else(is_number, column, guarded)


def write_predictions(chunks: Iterable[Mapping[str, Array]], out: Path | None) -> None:
    """Each chunk is written before the next is asked for. A file is written whole or not at all."""
    if out is None or str(out) in ("-", "/dev/stdout"):
        _write_csv(chunks, sys.stdout.buffer)
        return
    with replacing(out) as scratch, scratch.open("wb") as file:
        (_write_parquet if out.suffix.lower() in PARQUET_SUFFIXES else _write_csv)(chunks, file)


def _write_parquet(chunks: Iterable[Mapping[str, Array]], file: Any) -> None:
    tables = (pa.table({name: _as_arrow(v) for name, v in own.items()}) for own in chunks)
    first = []
    for table in tables:  # until every column has shown its type
        first.append(table)
        if not any(map(pa.types.is_null, table.schema.types)):
            break
    start = pa.concat_tables(first, promote_options="default")
    with pyarrow.parquet.ParquetWriter(file, start.schema) as writer:
        for table in itertools.chain([start], tables):
            writer.write_table(table.cast(start.schema))


def _write_csv(chunks: Iterable[Mapping[str, Array]], file: Any) -> None:
    for number, columns in enumerate(chunks):
        table = pa.table({name: _inert(values) for name, values in columns.items()})
        if table.num_columns == 1 and table[0].null_count:  # readers skip blank lines, but not ""
            table = pa.table([table[0].cast(pa.string()).fill_null("")], table.column_names)
        if not number:
            header = io.StringIO()  # Arrow would quote every name
            csv.writer(header, lineterminator="\n").writerow(table.column_names)
            file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
