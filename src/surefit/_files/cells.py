"""The type of each column of a text file, judged from every row."""

import re
import shlex
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from surefit._runtime.messages import warn
from surefit._runtime.threads import parallel_map
from surefit.errors import DataError, SurefitWarning

# "any": infer the type. "value": the same, but leading zeros do not make codes. "factor": the same,
# but whatever is doubtful stays text. "text": never convert. "label": the same, but NA and its like
# may be null. Otherwise the type is required.
Expected = Literal["any", "value", "factor", "text", "label", "number", "date"]

MISSING_TEXT = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_MISSING_NUMBER = pa.array(
    ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n", ".", "-", "?"]
)
_SPACES = " \u00a0\u202f'"
# Amounts, shares, censored values and measurements with a unit: not numbers, but not labels.
_DECORATED = (
    rf"^[(<>+\-\x{{2212}}]?\s*\p{{Sc}}?\s*[+\-]?\d[\d.,{_SPACES}]*"
    r"(\s*[%\p{Sc}]?[)\-]?| \pL{1,3})$"
)
_ISO_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d.*)?$"
_OTHER_DATE = (
    r"^(\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]|\pL{3,9}\.? \d\d?,? |\d\d[A-Z]{3})"
    r"(\d\d|\d{4})([T ]\d\d?:.*)?$"
)
_DATE_ADVICE = "say how such dates are written, as in --date-format %d/%m/%Y"
_SERIAL_ADVICE = "that looks like a spreadsheet's day number. Format the column as dates."


class Conventions(NamedTuple):
    separator: str
    decimal: str | None
    date_format: str | None


def _group_marks(decimal: str) -> str:
    return ("," if decimal == "." else ".") + _SPACES


def _number_pattern(decimal: str) -> str:
    groups = _group_marks(decimal)
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def _matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


def _any(flags: Any) -> bool:
    return bool(pc.any(flags).as_py())


def _all(flags: Any) -> bool:
    return bool(pc.all(flags, min_count=0).as_py())


def as_it_looks(text: str) -> str:
    """One spelling for those that the eye cannot tell apart."""
    return re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", text)).strip()


def _merge_look_alikes(text: Any) -> Any:
    """Labels that look the same become the first of them."""
    if _all(pc.string_is_ascii(text)):
        return text
    distinct, first = pc.unique(text).drop_null(), dict[str, str]()
    merged = [first.setdefault(as_it_looks(label), label) for label in distinct.to_pylist()]
    return text if len(first) == len(distinct) else pc.take(merged, pc.index_in(text, distinct))


class _Cells:
    """A column's text, with the usual spellings of a missing number made null."""

    def __init__(self, name: str, text: Any, expected: Expected) -> None:
        self.name, self.text, self.expected, self.cells = name, text, expected, text
        self.marks: set[str] = set()  # the decimal marks under which every cell is a number
        self._plain = None
        if expected in ("text", "label"):
            return
        self._plain = self._try_cast(text)
        if self._plain is None:
            self.cells = pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING_NUMBER), None, text)
            self._plain = self._try_cast(self.cells)
        distinct = pc.unique(self.cells) if self._plain is None else self.cells
        self.marks = {"."} if self._plain is not None else set()
        for mark in {".", ","} - self.marks:
            pattern = _number_pattern(mark)
            is_whole = self._plain is not None and pa.types.is_integer(self._plain.type)
            if is_whole or (
                _all(_matches(distinct[:100], pattern)) and _all(_matches(distinct, pattern))
            ):
                self.marks.add(mark)

    def _try_cast(self, cells: Any) -> Any:
        try:
            self._cast(cells[:100])  # a failed cast is slow, since it goes on to the end
            return self._cast(cells)
        except pa.ArrowInvalid:
            return None

    @staticmethod
    def _cast(cells: Any) -> Any:
        # Arrow reads 0x1F as an integer, so every cell must be a decimal number first.
        numbers = cells.cast(pa.float64())
        is_whole = _all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")))
        fits = is_whole and (pc.max(pc.abs(numbers)).as_py() or 0) < 9e18
        return cells.cast(pa.int64()) if fits else numbers

    def _fault(self, flags: Any, problem: str) -> DataError:
        return _fault(self.name, self.text, flags, problem)

    @property
    def has_two_readings(self) -> bool:
        is_whole = self._plain is not None and pa.types.is_integer(self._plain.type)
        return len(self.marks) == 2 and not is_whole and _any(_matches(self.cells, "[.,]"))

    def convert(self, conventions: Conventions, likely_mark: str | None) -> Any:
        if self.expected in ("text", "label"):
            return self.text if self.expected == "text" else self._labels()
        if self.cells.null_count == len(self.cells):
            return self._labels() if self.expected == "factor" else pa.nulls(len(self.cells))
        if self.expected != "number" and (
            conventions.date_format or not self.marks or self.expected == "date"
        ):
            required = self.expected == "date" or (
                self.expected != "factor"
                and _share(_matches(pc.unique(self.cells), _OTHER_DATE)) > 0.5
            )
            dates = parse_dates(self.name, self.cells, conventions.date_format, required)
            if dates is not None:
                return dates
        if self.marks:
            return self._numbers_or_codes(conventions, likely_mark)
        lowered = pc.utf8_lower(self.cells)
        if _all(pc.is_in(lowered.drop_null(), pa.array(["true", "false"]))):
            return pc.equal(lowered, "true")
        if self.expected != "factor":
            self._refuse_stray_cells(likely_mark or ".")
        return self._labels()

    def _labels(self) -> Any:
        """NA is null, unless nulls are blank here, or the other labels are short codes like it."""
        spelled, text = pc.is_in(self.text, pa.array(MISSING_TEXT)), _merge_look_alikes(self.text)
        if not _any(spelled):
            return text
        others = self.text.filter(pc.invert(spelled))
        if self.text.null_count or (len(others) and _all(_matches(others, "^[A-Z]{2,5}$"))):
            spelled = pc.and_(spelled, pc.not_equal(self.text, "NA"))
        return pc.if_else(spelled, None, text)

    def _numbers_or_codes(self, conventions: Conventions, likely_mark: str | None) -> Any:
        if self.expected in ("any", "factor") and self._are_codes():
            if self.expected == "any":
                warn(
                    f"Column {self.name!r} has leading zeros, so it is read as codes.",
                    SurefitWarning,
                )
            return self._labels()
        numbers = self._numbers(conventions, likely_mark)
        return self._labels() if self.expected == "factor" and self._merges(numbers) else numbers

    def _merges(self, numbers: Any) -> bool:
        """Whether codes such as 1.1 and 1.10 would become one. Writers differ on 1 and 1.0."""
        spellings = pc.replace_substring_regex(pc.unique(self.cells), r"[.,]0$", "")
        return bool(pc.count_distinct(numbers) != pc.count_distinct(spellings))

    def _numbers(self, conventions: Conventions, likely_mark: str | None) -> Any:
        mark = conventions.decimal or (min(self.marks) if len(self.marks) == 1 else likely_mark)
        if conventions.decimal is None and self.has_two_readings:
            self._refuse_doubt(mark, conventions.separator)
        mark = mark or "."
        if mark not in self.marks:
            others = pc.invert(_matches(self.cells, _number_pattern(mark)))
            raise self._fault(others, f"that is not a number with --decimal {mark}")
        if self._plain is not None and (mark == "." or pa.types.is_integer(self._plain.type)):
            return self._plain
        ungrouped = pc.replace_substring_regex(self.cells, f"[{_group_marks(mark)}]", "")
        return self._cast(pc.replace_substring(ungrouped, ",", "."))

    def _refuse_doubt(self, mark: str | None, separator: str) -> None:
        if mark is None:
            pattern = "[.,]" if separator == ";" else ","
        elif mark == separator:  # a comma in other columns is then weak evidence against a point
            pattern = "[.]"
        else:
            return
        if _any(doubtful := _matches(self.cells, pattern)):
            raise self._fault(doubtful, "it has two readings. Pass --decimal . or --decimal ,")

    def _are_codes(self) -> bool:
        padded = pc.and_(
            pc.starts_with(self.cells, "0"), pc.greater(pc.binary_length(self.cells), 1)
        )
        return _any(padded) and _all(pc.ascii_is_decimal(self.cells))

    def _refuse_stray_cells(self, mark: str) -> None:
        number, distinct = _number_pattern(mark), pc.unique(self.cells)
        if self.expected == "number":
            raise self._fault(pc.invert(_matches(self.cells, number)), "it must be a plain number.")
        numeric = distinct.filter(
            pc.or_(_matches(distinct, number), _matches(distinct, _DECORATED))
        )
        by_row = _share(pc.is_in(self.cells.drop_null(), numeric)) if len(numeric) else 0.0
        if max(by_row, len(numeric) / len(distinct.drop_null())) > 0.5:
            other = f", or pass --categorical {self.name!r}" * (self.expected == "any")
            raise self._fault(
                pc.invert(_matches(self.cells, number)),
                "most of the column is numeric, but that is not a plain number. "
                f"Correct it{other}.",
            )


def _fault(name: str, text: Any, flags: Any, problem: str) -> DataError:
    row = pc.index(flags, True).as_py()
    value = text[row].as_py()
    return DataError(f"Column {name!r}, data row {row + 1}, holds {value!r:.60}: {problem}")


def _share(flags: Any) -> float:
    known = flags.drop_null().to_numpy(zero_copy_only=False)
    return float(np.mean(known)) if len(known) else 0.0


def _only_date_format(name: str, text: Any, distinct: Any) -> str | None:
    """The one that fits the column. A two-digit year leaves the century open, and so fits none."""
    likely = distinct.filter(_matches(distinct, _OTHER_DATE)).to_pandas()
    with warnings.catch_warnings(action="ignore"):  # that a hint of the order was not followed
        guesses = {guess_datetime_format(d, first) for d in likely[:20] for first in (True, False)}
    formats = sorted(guess for guess in guesses if guess and "%Y" in guess)
    readings = {f: pd.to_datetime(likely, format=f, utc=True, errors="coerce") for f in formats}
    fitting = [f for f, dates in readings.items() if dates.notna().all()]
    if any(not readings[other].equals(readings[fitting[0]]) for other in fitting[1:]):
        flags = " or ".join(f"--date-format {shlex.quote(own)}" for own in fitting)
        raise _fault(name, text, text.is_valid(), f"it has two readings. Pass {flags}")
    return next(iter(fitting), None)


def parse_dates(name: str, text: Any, date_format: str | None, required: bool) -> Any:
    """In the user's format, ISO's, or the only one that fits. None if they are mostly not dates."""
    cells = text.combine_chunks().dictionary_encode()
    distinct = cells.dictionary
    is_iso = _share(_matches(distinct, _ISO_DATE)) > 0.5
    if required and not (date_format or is_iso):
        date_format = _only_date_format(name, text, distinct)
    parsed = None
    for attempt in filter(None, (date_format, "ISO8601" if is_iso else None)):
        spelled = distinct.to_pandas().str.removesuffix(" UTC" if attempt == "ISO8601" else "")
        try:
            parsed = pd.to_datetime(spelled, format=attempt, utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise DataError(f"--date-format {date_format} is not valid: {error}") from None
        if parsed.notna().all():
            break
    if parsed is None or parsed.notna().mean() <= 0.5:
        if not (required or is_iso):
            return None
        are_serial = not date_format and _all(_matches(distinct, r"^\d{5}([.,]\d+)?$"))
        raise _fault(name, text, text.is_valid(), _SERIAL_ADVICE if are_serial else _DATE_ADVICE)
    dates = pa.array(parsed).take(cells.indices)
    if _any(failed := pc.and_(dates.is_null(), cells.is_valid())):
        raise _fault(name, text, failed, "most of the column is dates, but that is not one.")
    return dates


def type_columns(
    table: Any, expected: Mapping[str, Expected], conventions: Conventions
) -> dict[str, Any]:
    """The columns named in `expected`, converted from text."""
    names = table.column_names

    def examine(position: int) -> _Cells:
        return _Cells(names[position], table.column(position), expected.get(names[position], "any"))

    columns = parallel_map(examine, [k for k, name in enumerate(names) if name in expected])
    likely_mark = conventions.decimal
    if likely_mark is None:
        # A column such as 1.250 is read the way that the file's unambiguous columns are written.
        unused = [k for k, name in enumerate(names) if name not in expected]
        others = parallel_map(examine, unused) if any(c.has_two_readings for c in columns) else []
        evidence = {min(c.marks) for c in (*columns, *others) if len(c.marks) == 1}
        likely_mark = min(evidence) if len(evidence) == 1 else None
    converted = parallel_map(lambda column: column.convert(conventions, likely_mark), columns)
    return {column.name: values for column, values in zip(columns, converted, strict=True)}
