"""A data file as the table that a model needs."""

import csv
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from surefit._files.cells import Conventions, Expected, parse_dates, type_columns
from surefit._files.delimited import SKIP_HINT, TextFile
from surefit._files.workbooks import WORKBOOK_SUFFIXES, sheet_as_text
from surefit._runtime.messages import counted, suggestion, warn
from surefit.errors import DataError, SurefitError, SurefitWarning

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
OTHER_FORMATS = (".zip", ".bz2", ".xz", ".json", ".feather")


class DataFile(NamedTuple):
    table: Any  # Arrow
    separator: str | None  # if there is one, every column is still text
    row_labels: tuple[str, ...]  # the columns of a saved pandas index
    title_hint: Callable[[], str] = lambda: SKIP_HINT


@dataclass
class Reading:
    """A data file, and what the user said about how it is written."""

    path: Path
    encoding: str
    skip_rows: int
    decimal: str | None
    date_format: str | None
    sheet: str | None = None

    @property
    def is_piped(self) -> bool:
        return str(self.path) == "-"

    @property
    def name(self) -> str:
        """To start a message with."""
        if self.path.suffix.lower() in WORKBOOK_SUFFIXES and self.sheet is None:
            return f"The first sheet of {self.path} (--sheet names another)"
        return "Standard input" if self.is_piped else str(self.path)

    @cached_property
    def _streamed(self) -> bytes:
        """A pipe can be read only once."""
        return sys.stdin.buffer.read() if self.is_piped else self.path.read_bytes()

    def content(self) -> bytes:
        return (
            self.path.read_bytes() if self.path.is_file() and not self.is_piped else self._streamed
        )

    def open(self) -> DataFile:
        with self.naming_faults():
            content, suffix = pa.py_buffer(self.content()), self.path.suffix.lower()
            if suffix in WORKBOOK_SUFFIXES:
                lines = sheet_as_text(content, self.path, self.sheet, self.decimal or ".")
                text = TextFile(partial(pa.BufferReader, lines), self.name, "utf-8", self.skip_rows)
                return _from_text(text, text.read())
            if suffix in PARQUET_SUFFIXES:
                return from_parquet(pyarrow.parquet.ParquetFile(content).read())
            if suffix == ".gz":
                content = pa.input_stream(content, compression="gzip").read_buffer()
            text = self._text(partial(pa.BufferReader, content))
            return _from_text(text, text.read())

    def blocks(self) -> Iterator[DataFile]:
        """Delimited text as `open` gives it, some megabytes at a time."""
        if self.is_piped or self.path.suffix.lower() in WORKBOOK_SUFFIXES:
            yield self.open()
            return
        with self.naming_faults():
            self.path.open("rb").close()  # whose errors are plainer than Arrow's
            compression = "gzip" if self.path.suffix.lower() == ".gz" else None
            text = self._text(partial(pa.input_stream, self.path, compression))
            for table in text.blocks():
                yield _from_text(text, table)

    def _text(self, open_: Callable[[], Any]) -> TextFile:
        return TextFile(open_, self.name, self.encoding, self.skip_rows)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        path, suffix = self.path, self.path.suffix.lower()
        if self.decimal not in (None, ".", ","):
            raise SurefitError(f"--decimal must be . or , but is {self.decimal!r}.")
        if self.sheet is not None and suffix not in WORKBOOK_SUFFIXES:
            raise SurefitError(f"--sheet applies only to a workbook, which {path} is not.")
        if suffix in OTHER_FORMATS:
            raise DataError(f"Cannot read {suffix} files. Save {path} as CSV or Parquet.")
        try:
            yield
        except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
            if isinstance(error, OSError) and error.filename:  # it names the file already
                raise
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise DataError(
                    f"{self.name} is not {self.encoding} text. Name its encoding, as in "
                    "--encoding cp1252 or utf-16. If it is Parquet, end its name with .parquet."
                ) from None
            raise DataError(f"Cannot read {path}: {error}") from None

    def require_columns(self, file: DataFile, wanted: Any) -> None:
        names = file.table.column_names
        for name in wanted:
            if name not in names:
                advice = suggestion(name, names)
                if file.separator is not None and not advice.endswith("?"):
                    advice += f" {file.title_hint()}"
                raise DataError(f"{self.name} has no column {name!r}. {advice}")
            if names.count(name) > 1:
                raise DataError(f"{self.name} has several columns named {name!r}. Rename one.")

    def typed(self, file: DataFile, expected: dict[str, Expected]) -> dict[str, Any]:
        """The `expected` columns, in the file's order."""
        self.require_columns(file, expected)
        if file.separator is not None:
            conventions = Conventions(file.separator, self.decimal, self.date_format)
            return type_columns(file.table, expected, conventions)
        columns = {name: file.table[name] for name in file.table.column_names if name in expected}
        for name, column in columns.items():
            is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
            if expected[name] == "text" and not pa.types.is_nested(column.type):
                columns[name] = column.cast(pa.string())
            elif is_text and (expected[name] == "date" or self.date_format):
                dates = parse_dates(name, column, self.date_format, expected[name] == "date")
                columns[name] = column if dates is None else dates
        return columns


def _from_text(text: TextFile, table: Any) -> DataFile:
    index = tuple(name for name in text.header.names if re.fullmatch(r"Unnamed: \d+", name))
    return DataFile(table, text.header.separator, index, text.title_hint)


def _as_categorical(column: Any) -> Any:
    """Saved levels keep their declared order, as they do in pandas."""
    if not pa.types.is_dictionary(kind := column.type):
        return column if pa.types.is_null(kind) else pc.dictionary_encode(column)
    parts = [
        pa.DictionaryArray.from_arrays(own.indices, own.dictionary, ordered=True, safe=False)
        for own in column.chunks
    ]
    return pa.chunked_array(parts, pa.dictionary(kind.index_type, kind.value_type, ordered=True))


def from_parquet(table: Any) -> DataFile:
    described = table.schema.pandas_metadata or {}
    # Parquet itself keeps only categories of text.
    coded = {
        c["field_name"] for c in described.get("columns", ()) if c["pandas_type"] == "categorical"
    }
    columns = [
        _as_categorical(column) if name in coded else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    index = tuple(name for name in described.get("index_columns", ()) if isinstance(name, str))
    return DataFile(pa.table(columns, table.column_names), None, index)


def without_empty_rows(file: DataFile, only_at_end: bool) -> DataFile:
    """Spreadsheets save a blank row as a line of separators."""
    table = file.table
    if file.separator is None or (only_at_end and table.num_columns == 1):
        return file
    keep = np.any([column.is_valid().to_numpy() for column in table.columns], axis=0)
    if only_at_end:
        keep = np.logical_or.accumulate(keep[::-1])[::-1]
    if keep.all():
        return file
    skipped = counted(int(np.sum(~keep)), "row")
    warn(f"Skipped {skipped} with no value at all{' at the end' * only_at_end}.", SurefitWarning)
    return file._replace(table=table.filter(keep))


def total_row_notice(file: DataFile) -> str | None:
    if file.separator is not None and file.table.num_rows:
        for column in file.table.columns:
            last = column[-1].as_py() or ""
            is_label = re.fullmatch(r"(?i)(grand )?totals?:?", last)
            if is_label and pc.index(column, last).as_py() == len(column) - 1:
                return f"The last row is labelled {last!r}, so it is not data. Remove it."
    return None


def refuse_total_row(file: DataFile) -> None:
    if notice := total_row_notice(file):
        raise DataError(notice)
