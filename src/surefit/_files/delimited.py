"""Delimited text, split into columns of text without losing a line."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from surefit._runtime.messages import counted, warn
from surefit.errors import DataError, SurefitError, SurefitWarning

SKIP_HINT = "If there are lines above the header, pass --skip-rows N."

_SEPARATORS = "\t;|,"  # in a tie the comma loses, since it also occurs inside names and numbers
_MOST_TITLE_LINES = 30
_BLOCK_BYTES = 16 * 2**20

csv.field_size_limit(_BLOCK_BYTES)


class Header(NamedTuple):
    names: list[str]
    separator: str
    n_lines: int  # up to its end


class TextFile:
    def __init__(self, open_: Callable[[], Any], name: str, encoding: str, skip_rows: int) -> None:
        """`open_` gives the bytes from their start, each time that it is called."""
        self._open, self._name, self._encoding = open_, name, encoding
        self._skip_rows, self._has_checked_lines = skip_rows, False
        self.header = self._find_header()

    def _lines(self) -> Iterator[str]:
        try:
            lines = io.TextIOWrapper(self._open(), self._encoding, newline="")
        except LookupError:
            raise SurefitError(f"There is no encoding called {self._encoding!r}.") from None
        wanted = itertools.islice(lines, self._skip_rows, None)
        return (line.removeprefix("\ufeff") for line in wanted)

    def _find_header(self) -> Header:
        """By the separator that splits it, and the row after it, into the most fields."""
        readings = []
        for separator in _SEPARATORS:
            reader = csv.reader(self._lines(), delimiter=separator)
            rows = (row for row in reader if "".join(row).strip())
            if (names := next(rows, None)) is not None:
                header = Header(
                    [n.strip() for n in names], separator, self._skip_rows + reader.line_num
                )
                agrees = len(next(rows, names)) == len(names) > 1
                readings.append(((agrees, len(names), separator == "," and not names[1:]), header))
        if not readings:
            raise DataError(f"{self._name} is empty.")
        _, header = max(readings, key=lambda reading: reading[0])
        if any("\0" in name for name in header.names):
            raise UnicodeError
        return header

    def title_hint(self) -> str:
        """With the number of lines to skip, if a later row of names is much the wider."""
        lines, best = list(itertools.islice(self._lines(), _MOST_TITLE_LINES)), (0, 0)
        for separator, (place, line) in itertools.product(_SEPARATORS, enumerate(lines)):
            names = [name for name in line.split(separator) if name.strip('" \r\n')]
            if all(re.search(r"[^\W\d]", name) for name in names):
                best = max(best, (len(names), -place))
        width, n_above = best[0], self._skip_rows - best[1]
        if n_above < self.header.n_lines or width < 2 * sum(map(bool, self.header.names)):
            return SKIP_HINT
        return f"The header seems to be on line {n_above + 1}: pass --skip-rows {n_above}."

    def read(self) -> Any:
        """An Arrow table of trimmed text, in which empty cells are null."""
        with self._splitting() as options:
            table = pyarrow.csv.read_csv(self._open(), *options)
        return self._tidied(table, 0)

    def blocks(self) -> Iterator[Any]:
        """As `read`, some megabytes at a time."""
        first_row = 0
        with self._splitting() as options, pyarrow.csv.open_csv(self._open(), *options) as reader:
            for batch in reader:
                yield self._tidied(pa.table(batch), first_row)
                first_row += len(batch)

    def _tidied(self, table: Any, first_row: int) -> Any:
        names, columns = self.header.names, table.columns
        self._require_closed_quotes(columns, first_row)
        columns = [_trimmed(column) for column in columns]
        if any(not n and c.null_count < len(c) for n, c in zip(names, columns, strict=True)):
            warn(f"{self._name} has a column without a name, which is left out.", SurefitWarning)
        named = [position for position, name in enumerate(names) if name]
        return pa.table([columns[k] for k in named], [names[k] for k in named])

    @contextmanager
    def _splitting(self) -> Iterator[tuple[Any, ...]]:
        """Arrow's options, in a block that explains its errors."""
        names, separator, n_lines = self.header
        labels, ragged = [str(position) for position in range(len(names))], []

        def judge(row: Any) -> str:
            if not row.text.strip(separator + " \t\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            column_names=labels,
            skip_rows=n_lines,
            encoding=self._encoding,
            block_size=_BLOCK_BYTES,
            use_threads=False,  # or a bad row has no number
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=judge,
            ignore_empty_lines=len(names) > 1,  # in a lone column they are missing values
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string()))
        try:
            yield reading, parsing, as_text
            return
        except pa.ArrowInvalid as error:
            if "Empty CSV" in str(error) or "Could not skip" in str(error):
                raise DataError(f"{self._name} has a header but no rows.") from None
            if not ragged:
                raise
        row = ragged[0]
        raise DataError(
            f"{self._name}: data row {row.number - n_lines} has "
            f"{counted(row.actual_columns, 'field')}, but the header has {len(names)}: "
            f"{row.text!r:.80}. Correct or remove it. {self.title_hint()}"
        )

    def _require_closed_quotes(self, columns: list[Any], first_row: int) -> None:
        """A stray quote makes one cell of the lines that follow it."""
        names, separator, _ = self.header
        has_break = any(re.search("[\r\n]", name) for name in names)
        if not (has_break or any(map(_has_line_break, columns))):
            return
        if not self._has_checked_lines:
            self._check_lines()
        # Two lone quotes, as ditto marks are, make a well-formed cell of what lies between them.
        edge = f"[{re.escape(separator)}\r\n]"
        for column in columns:
            row = _first(column, rf"(?s)^{edge}.*{edge}$")
            if row >= 0 and column[row].as_py().count(separator) >= len(names) - 1:
                raise self._stray_quote(f"data row {first_row + row + 1}")

    def _check_lines(self) -> None:
        reader, line = csv.reader(self._lines(), delimiter=self.header.separator, strict=True), 0
        try:
            for _ in reader:
                line = reader.line_num
        except csv.Error:
            raise self._stray_quote(f"line {self._skip_rows + line + 1}") from None
        self._has_checked_lines = True

    def _stray_quote(self, place: str) -> DataError:
        return DataError(
            f"{self._name}: {place} has a quote that is not closed, and would swallow later rows. "
            "Remove it, or write it as two quotes inside a quoted cell."
        )


def _has_line_break(column: Any) -> bool:
    """A look at its bytes rules most columns out, far sooner than a pattern can."""
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
    may_have = any(text.min(initial=255) <= ord("\r") for text in texts)
    return may_have and _first(column, "[\r\n]") >= 0


def _first(column: Any, pattern: str) -> int:
    return int(pc.index(pc.match_substring_regex(column, pattern), True).as_py())


def _trimmed(column: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
