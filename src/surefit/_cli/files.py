"""Data files in, prediction files out."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from surefit._runtime.files import replacing
from surefit._runtime.messages import counted, warn
from surefit._types import Array
from surefit.errors import DataError, SurefitError, SurefitWarning

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_SEPARATORS = ",;\t|"
_MISSING_TEXT = ["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
_BLOCK_BYTES = 16 * 2**20
SKIP_HINT = "If there are lines above the header, pass --skip-rows N."


class DataFile(NamedTuple):
    table: Any  # Arrow
    separator: str | None  # if there is one, every column is still text


def read_file(path: Path, encoding: str, skip_rows: int) -> DataFile:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path} is a spreadsheet. Save it as CSV or Parquet.")
    content = pa.py_buffer(path.read_bytes())
    try:
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            table = pyarrow.parquet.read_table(content)
            index = [
                name for name in table.column_names if re.fullmatch(r"__index_level_\d+__", name)
            ]
            return DataFile(table.drop_columns(index), None)
        if path.suffix.lower() == ".gz":
            content = pa.input_stream(content, compression="gzip").read_buffer()
        return _read_text(content, path, encoding, skip_rows)
    except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise DataError(
                f"{path} is not {encoding} text. Name its encoding, as in --encoding cp1252 or "
                "--encoding utf-16, or end its name with .parquet if it is Parquet."
            ) from None
        raise DataError(f"Cannot read {path}: {error}") from None


def _read_header(
    content: Any, path: Path, encoding: str, skip_rows: int
) -> tuple[list[str], str, int]:
    """The column names, the separator that splits them into most, and the lines up to their end."""
    readings = []
    for separator in _SEPARATORS:
        try:
            lines = io.TextIOWrapper(pa.BufferReader(content), encoding, newline="")
        except LookupError:
            raise SurefitError(f"There is no encoding called {encoding!r}.") from None
        rest = (line.removeprefix("\ufeff") for k, line in enumerate(lines) if k >= skip_rows)
        reader = csv.reader(rest, delimiter=separator)
        names = next((row for row in reader if "".join(row).strip()), None)
        if names is not None:
            readings.append(
                ([name.strip() for name in names], separator, skip_rows + reader.line_num)
            )
    if not readings:
        raise DataError(f"{path} is empty.")
    names, separator, n_lines = max(readings, key=lambda reading: len(reading[0]))
    if any("\0" in name for name in names):
        raise UnicodeError
    return names, separator, n_lines


def _read_text(content: Any, path: Path, encoding: str, skip_rows: int) -> DataFile:
    names, separator, n_lines = _read_header(content, path, encoding, skip_rows)
    ragged: list[Any] = []

    def judge(row: Any) -> str:
        if not row.text.strip(separator + " \t\x1a"):
            return "skip"
        ragged.append(row)
        return "error"

    labels = [str(position) for position in range(len(names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=labels, skip_rows=n_lines, encoding=encoding, block_size=_BLOCK_BYTES,
                use_threads=False,  # or a bad row has no number
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=judge,
                ignore_empty_lines=len(names) > 1,  # in a lone column they are missing values
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(labels, pa.string()), null_values=_MISSING_TEXT,
                strings_can_be_null=True, quoted_strings_can_be_null=False,
            ),
        )  # fmt: skip
    except pa.ArrowInvalid as error:
        if "Empty CSV" in str(error) or "Could not skip" in str(error):
            raise DataError(f"{path} has a header but no rows.") from None
        if not ragged:
            raise
        row = ragged[0]
        raise DataError(
            f"{path}: data row {row.number - n_lines} has {counted(row.actual_columns, 'field')}, "
            f"but the header has {len(names)}: {row.text!r:.80}. Correct or remove it. {SKIP_HINT}"
        ) from None
    columns = [_trimmed(column) for column in table.columns]
    for name, column in zip(names, columns, strict=True):
        _require_closed_quotes(column, name, separator, len(names))
    if any(not name and c.null_count < len(c) for name, c in zip(names, columns, strict=True)):
        warn(f"{path} has a column without a name, which is left out.", SurefitWarning)
    named = [position for position, name in enumerate(names) if name]
    return DataFile(pa.table([columns[k] for k in named], [names[k] for k in named]), separator)


def _trimmed(column: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _require_closed_quotes(column: Any, name: str, separator: str, n_columns: int) -> None:
    """A quote that is never closed would swallow the rows after it."""
    whole_row = rf"[\r\n](?:[^\r\n]*{re.escape(separator)}){{{min(n_columns - 1, 100)}}}"
    row = pc.index(pc.match_substring_regex(column, whole_row), True).as_py()
    if row >= 0:
        raise DataError(
            f"Column {name!r}, data row {row + 1}, holds what look like further rows: "
            f"{column[row].as_py()!r:.80}. Check that row for a quote that is not closed."
        )


def without_empty_rows(table: Any) -> Any:
    """Spreadsheets save a blank row as a line of separators."""
    filled = np.any([column.is_valid().to_numpy() for column in table.columns], axis=0)
    if filled.all():
        return table
    warn(f"Skipped {counted(int(np.sum(~filled)), 'row')} with no value at all.", SurefitWarning)
    return table.filter(filled)


def require_writable(out: Path, inputs: Iterable[Path]) -> None:
    if any(out.exists() and path.exists() and out.samefile(path) for path in inputs):
        raise SurefitError(f"--out {out} would overwrite an input. Choose another name.")
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise SurefitError(f"--out {out} must name a file in a folder that exists.")


def _inert(values: Array) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    column = pa.array(values, from_pandas=True)
    if not pa.types.is_string(column.type):
        return column
    is_number = pc.match_substring_regex(column, r"^[+-][\d.]*$")
    guarded = pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
    return pc.if_else(is_number, column, guarded)


def write_predictions(columns: Mapping[str, Array], out: Path | None) -> None:
    if out is not None and out.suffix.lower() in _PARQUET_SUFFIXES:
        table = pa.table({name: pa.array(v, from_pandas=True) for name, v in columns.items()})
        with replacing(out) as scratch:
            pyarrow.parquet.write_table(table, scratch)
        return
    table = pa.table({name: _inert(values) for name, values in columns.items()})
    if table.num_columns == 1 and table[0].null_count:  # readers skip blank lines, but not ""
        table = pa.table([table[0].cast(pa.string()).fill_null("")], table.column_names)
    if out is None:
        _write_csv(table, sys.stdout.buffer)
    else:
        with replacing(out) as scratch, scratch.open("wb") as file:
            _write_csv(table, file)


def _write_csv(table: Any, file: Any) -> None:
    header = io.StringIO()  # Arrow would quote every name
    csv.writer(header, lineterminator="\n").writerow(table.column_names)
    file.write(header.getvalue().encode())
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
