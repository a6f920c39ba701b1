"""A data file as the table that a model needs."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from surefit._cli.cells import Conventions, Expected, parse_dates, type_columns
from surefit._cli.delimited import SKIP_HINT, TextFile
from surefit._runtime.messages import counted, suggestion, warn
from surefit.errors import DataError, SurefitError, SurefitWarning

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".json", ".feather")


class DataFile(NamedTuple):
    table: Any  # Arrow
    separator: str | None  # if there is one, every column is still text
    row_labels: tuple[str, ...]  # the columns of a saved pandas index


@dataclass
class Reading:
    """A data file, and what the user said about how it is written."""

    path: Path
    encoding: str
    skip_rows: int
    decimal: str | None
    date_format: str | None

    def open(self) -> DataFile:
        path, suffix = self.path, self.path.suffix.lower()
        if self.decimal not in (None, ".", ","):
            raise SurefitError(f"--decimal must be . or , but is {self.decimal!r}.")
        if suffix in OTHER_FORMATS:
            raise DataError(f"Cannot read {suffix} files. Save {path} as CSV or Parquet.")
        content = pa.py_buffer(path.read_bytes())
        try:
            if suffix in PARQUET_SUFFIXES:
                return _read_parquet(content)
            if suffix == ".gz":
                content = pa.input_stream(content, compression="gzip").read_buffer()
            text = TextFile(content, path, self.encoding, self.skip_rows)
            index = tuple(n for n in text.header.names if re.fullmatch(r"Unnamed: \d+", n))
            return DataFile(text.read(), text.header.separator, index)
        except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise DataError(
                    f"{path} is not {self.encoding} text. Name its encoding, as in "
                    "--encoding cp1252 or utf-16. If it is Parquet, end its name with .parquet."
                ) from None
            raise DataError(f"Cannot read {path}: {error}") from None

    def require_columns(self, file: DataFile, wanted: Any) -> None:
        names = file.table.column_names
        for name in wanted:
            if name not in names:
                advice = suggestion(name, names)
                if file.separator is not None and not advice.endswith("?"):
                    advice += f" {SKIP_HINT}"
                raise DataError(f"{self.path} has no column {name!r}. {advice}")
            if names.count(name) > 1:
                raise DataError(f"{self.path} has several columns named {name!r}. Rename one.")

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


def _read_parquet(content: Any) -> DataFile:
    table = pyarrow.parquet.ParquetFile(content).read()
    described = table.schema.pandas_metadata or {}
    # Parquet itself keeps only categories of text.
    coded = {
        c["field_name"] for c in described.get("columns", ()) if c["pandas_type"] == "categorical"
    }
    columns = [
        pc.dictionary_encode(column) if name in coded else column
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


def refuse_total_row(file: DataFile) -> None:
    if file.separator is not None and file.table.num_rows:
        for column in file.table.columns:
            last = column[-1].as_py() or ""
            is_label = re.fullmatch(r"(?i)(grand )?totals?:?", last)
            if is_label and pc.index(column, last).as_py() == len(column) - 1:
                raise DataError(f"The last row is labelled {last!r}, so it is not data. Remove it.")
