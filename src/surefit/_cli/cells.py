"""The type of each column of a text file, judged from every row."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from surefit._runtime.messages import warn
from surefit._runtime.threads import parallel_map
from surefit.errors import DataError, SurefitWarning

# "any": infer the type. "number": anything else is an error. "text": never convert.
# "factor": infer it, but stray cells make the column text rather than an error.
Expected = Literal["any", "number", "text", "factor"]

_MISSING_NUMBER = pa.array(
    ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n", ".", "-", "?"]
)
_SPACES = " \u00a0\u202f'"
_DECORATED = rf"^[(+\-−]?\s*\p{{Sc}}?\s*[+\-−]?\d[\d.,{_SPACES}]*\s*[%\p{{Sc}}]?[)\-]?$"  # noqa: RUF001
_ISO_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d.*)?$"
_OTHER_DATE = (
    r"^(\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]|\pL{3,9}\.? \d\d?,? )(\d\d|\d{4})([T ]\d\d?:.*)?$"
)


class Conventions(NamedTuple):
    separator: str
    decimal: str | None
    date_format: str | None


def _number_pattern(decimal: str) -> str:
    groups = ("," if decimal == "." else ".") + _SPACES
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def _matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


def _any(flags: Any) -> bool:
    return bool(pc.any(flags).as_py())


def _all(flags: Any) -> bool:
    return bool(pc.all(flags, min_count=0).as_py())


class _Cells:
    """A column's text, with the usual spellings of a missing number made null."""

    def __init__(self, name: str, text: Any, expected: Expected) -> None:
        self.name, self.text, self.expected, self.cells = name, text, expected, text
        self.marks: set[str] = set()  # the decimal marks under which every cell is a number
        self._plain = None
        if expected == "text":
            return
        try:
            self._plain = self._cast(text)
        except pa.ArrowInvalid:
            self.cells = pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING_NUMBER), None, text)
        distinct = pc.unique(self.cells) if self._plain is None else self.cells
        self.marks = {"."} if self._plain is not None else set()
        for mark in {".", ","} - self.marks:
            pattern = _number_pattern(mark)
            is_whole = self._plain is not None and pa.types.is_integer(self._plain.type)
            if is_whole or (
                _all(_matches(distinct[:100], pattern)) and _all(_matches(distinct, pattern))
            ):
                self.marks.add(mark)

    @staticmethod
    def _cast(cells: Any) -> Any:
        # Arrow reads 0x1F as an integer, so every cell must be a decimal number first.
        numbers = cells.cast(pa.float64())
        is_whole = _all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")))
        fits = is_whole and (pc.max(pc.abs(numbers)).as_py() or 0) < 9e18
        return cells.cast(pa.int64()) if fits else numbers

    def _fault(self, flags: Any, problem: str) -> DataError:
        row = pc.index(flags, True).as_py()
        value = self.text[row].as_py()
        return DataError(
            f"Column {self.name!r}, data row {row + 1}, holds {value!r:.60}: {problem}"
        )

    def convert(self, conventions: Conventions, likely_mark: str | None) -> Any:
        if self.expected == "text":
            return self.text
        if self.cells.null_count == len(self.cells):
            return pa.nulls(len(self.cells))
        if self.marks:
            return self._numbers(conventions, likely_mark)
        lowered = pc.utf8_lower(self.cells)
        if _all(pc.is_in(lowered.drop_null(), pa.array(["true", "false"]))):
            return pc.equal(lowered, "true")
        dates = None if self.expected == "number" else self._dates(conventions.date_format)
        if dates is None and self.expected != "factor":
            self._refuse_stray_cells(likely_mark or ".")
        return self.text if dates is None else dates

    def _numbers(self, conventions: Conventions, likely_mark: str | None) -> Any:
        if self.expected != "number" and self._are_codes():
            warn(f"Column {self.name!r} has leading zeros, so it is read as codes.", SurefitWarning)
            return self.text
        mark = conventions.decimal or (min(self.marks) if len(self.marks) == 1 else likely_mark)
        if mark is None:
            doubtful = _matches(self.cells, "[.,]" if conventions.separator == ";" else ",")
            if _any(doubtful):
                raise self._fault(doubtful, "it has two readings. Pass --decimal . or --decimal ,")
        mark = mark or "."
        if mark not in self.marks:
            others = pc.invert(_matches(self.cells, _number_pattern(mark)))
            raise self._fault(others, f"that is not a number with --decimal {mark}")
        if self._plain is not None and (mark == "." or pa.types.is_integer(self._plain.type)):
            return self._plain
        groups = f"[{',' if mark == '.' else '.'}{_SPACES}]"
        return self._cast(
            pc.replace_substring(pc.replace_substring_regex(self.cells, groups, ""), ",", ".")
        )

    def _are_codes(self) -> bool:
        padded = pc.and_(
            pc.starts_with(self.cells, "0"), pc.greater(pc.binary_length(self.cells), 1)
        )
        return _any(padded) and _all(pc.ascii_is_decimal(self.cells))

    def _dates(self, date_format: str | None) -> Any:
        cells = self.cells.combine_chunks().dictionary_encode()
        distinct = cells.dictionary
        if _share(_matches(distinct, _ISO_DATE)) > 0.5:
            date_format = "ISO8601"
        elif date_format is None:
            if _share(_matches(distinct, _OTHER_DATE)) <= 0.5 or self.expected == "factor":
                return None
            problem = "say how such dates are written, as in --date-format %d/%m/%Y"
            raise self._fault(_matches(self.cells, _OTHER_DATE), problem)
        parsed = pd.to_datetime(distinct.to_pandas(), format=date_format, utc=True, errors="coerce")
        if parsed.isna().all() and _share(_matches(distinct, _OTHER_DATE)) <= 0.5:
            return None
        dates = pa.array(parsed).take(cells.indices)
        if _any(failed := pc.and_(dates.is_null(), cells.is_valid())):
            raise self._fault(failed, f"that is not a date in the format {date_format}.")
        return dates

    def _refuse_stray_cells(self, mark: str) -> None:
        numbers = _matches(self.cells, _number_pattern(mark))
        if self.expected == "number":
            raise self._fault(pc.invert(numbers), "it must be a plain number.")
        if _share(pc.or_(numbers, _matches(self.cells, _DECORATED))) > 0.5:
            raise self._fault(
                pc.invert(numbers),
                f"most of the column is numeric, but that is not a plain number. Correct it, or "
                f"pass --categorical {self.name!r}.",
            )


def _share(flags: Any) -> float:
    known = flags.drop_null().to_numpy(zero_copy_only=False)
    return float(np.mean(known)) if len(known) else 0.0


def type_columns(table: Any, expected: Mapping[str, Expected], conventions: Conventions) -> Any:
    """`table` with the columns named in `expected` converted from text."""
    names = table.column_names
    wanted = [position for position, name in enumerate(names) if name in expected]
    cells = parallel_map(lambda k: _Cells(names[k], table.column(k), expected[names[k]]), wanted)
    # A column such as 1.250 is read the way that the file's unambiguous columns are written.
    evidence = {min(column.marks) for column in cells if len(column.marks) == 1}
    likely_mark = conventions.decimal or (min(evidence) if len(evidence) == 1 else None)
    columns = list(table.columns)
    for position, column in zip(wanted, cells, strict=True):
        columns[position] = column.convert(conventions, likely_mark)
    return pa.table(columns, names)
