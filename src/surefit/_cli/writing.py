"""Prediction files."""

import csv
import io
import itertools
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from surefit._cli.outputs import Outputs
from surefit._files.reading import OTHER_FORMATS, PARQUET_SUFFIXES
from surefit._files.workbooks import WORKBOOK_SUFFIXES
from surefit._runtime.files import replacing
from surefit._types import Array
from surefit.errors import SurefitError

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
_DATA_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv")


def _is_same_file(out: Path, given: Path) -> bool:
    if str(given) != "-":
        return out.exists() and given.exists() and out.samefile(given)
    try:  # the shell may have opened the output as standard input
        return out.is_file() and os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:
        return False


def require_writable(out: Path, inputs: Iterable[Path], flag: str = "--out") -> None:
    if any(_is_same_file(out, path) for path in inputs):
        raise SurefitError(f"{flag} {out} would overwrite an input. Choose another name.")
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise SurefitError(f"{flag} {out} must name a file in a folder that exists.")
    if out.suffix.lower() in (*OTHER_FORMATS, *WORKBOOK_SUFFIXES, ".gz"):
        raise SurefitError(f"Cannot write {out.suffix} files. Choose another name for {flag}.")


def require_outputs(outputs: Outputs, inputs: Sequence[Path], has_response: bool) -> None:
    model, report = outputs.model, outputs.report
    if model is not None:
        require_writable(model, inputs)
    if report is None:
        return
    require_writable(report, inputs, "--report")
    if not has_response:
        raise SurefitError("--report applies only to a model with a response.")
    if model is not None and model.resolve() == report.resolve():
        raise SurefitError("--out and --report name the same file. Choose two names.")
    if report.suffix.lower() in (*_DATA_SUFFIXES, ".pdf"):
        raise SurefitError(f"The report is HTML, not {report.suffix}. End its name with .html.")


def with_kept(columns: Mapping[str, Any], table: Any, keep: Sequence[str]) -> dict[str, Any]:
    """The kept columns come first, as the file has them."""
    if taken := [name for name in keep if name in columns]:
        raise SurefitError(f"--keep {taken[0]!r} is also the name of an output. Rename the column.")
    return {name: table[name] for name in keep} | dict(columns)


def _as_arrow(values: Any) -> Any:
    if isinstance(values, pa.ChunkedArray):
        return values
    if values.dtype == object and len({type(value) for value in set(values)} - {type(None)}) > 1:
        return pa.array([None if value is None else str(value) for value in values])
    return pa.array(values, from_pandas=True)


def _inert(values: Array) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    column = _as_arrow(values)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in _TEXT_TYPES:
        return column
    column = column.cast(pa.string())
    is_number = pc.match_substring_regex(column, r"^[+-][\d.,]*([eE][+-]?\d+)?$")
    guarded = pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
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
            names = _inert(np.array(table.column_names)).to_pylist()
            csv.writer(header, lineterminator="\n").writerow(names)
            file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
