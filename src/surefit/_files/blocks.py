"""Delimited files that are too large for memory, typed block by block as if they were whole.

Each block is typed together with some *witnesses*: the first rows, and any later ones that settled
something, such as a code with a leading zero. If a block changes how the witnesses read, the rows
of it that do so join them, and the blocks start again.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from surefit._files.cells import MISSING_TEXT, Expected
from surefit._files.reading import DataFile, Reading, refuse_total_row, without_empty_rows
from surefit._runtime.messages import warn
from surefit._runtime.progress import report
from surefit.errors import DataError

_FIRST_ROWS = 200
_LEAST_HALVED_ROWS = 16

# From a file and its columns' names, to those that are wanted and what they should hold.
Expecting = Callable[[Reading, Sequence[str]], dict[str, Expected]]


class Block(NamedTuple):
    number: int  # it replaces any earlier block that has this number or a later one
    path: Path
    first_row: int
    table: Any


class _Typist:
    def __init__(self, reading: Reading, file: DataFile, expected: dict[str, Expected]) -> None:
        self._reading, self._file, self._expected = reading, file, expected
        self._witnesses = file.table.take(np.arange(min(_FIRST_ROWS, len(file.table))))
        self._reading_of_witnesses: dict[str, list[Any]] | None = None
        self._noted: set[tuple[str, int]] = set()
        self.cautions: dict[str, type[Warning]] = {}

    def _typed(self, table: Any) -> Any:
        """The witnesses, and then these rows."""
        both = _joined(self._witnesses, table)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            columns = self._reading.typed(self._file._replace(table=both), self._expected)
        self.cautions |= {str(warning.message): warning.category for warning in caught}
        return pa.table(columns)

    def _disagrees(self, typed: Any) -> bool:
        known = self._reading_of_witnesses
        return known is not None and any(
            typed[name][: len(values)].to_pylist() != values for name, values in known.items()
        )

    def _notable_rows(self, table: Any) -> list[int]:
        """Each column's first value, blank and NA, since how the last is read rests on the rest."""
        rows = set()
        for name in self._expected:
            cells = table[name]
            tests = (pc.is_valid, pc.is_null, lambda own: pc.is_in(own, pa.array(MISSING_TEXT)))
            for kind, test in enumerate(tests):
                if (name, kind) not in self._noted and (
                    row := pc.index(test(cells), True).as_py()
                ) >= 0:
                    self._noted.add((name, kind))
                    rows.add(row)
        return sorted(rows)

    def read(self, table: Any, path: Path, first_row: int) -> Any:
        """None if the blocks before this one must be read again."""
        skipped = len(self._witnesses)
        try:
            typed = self._typed(table)
        except DataError as error:
            raise _in_file(error, path, first_row, skipped) from None
        if is_news := self._disagrees(typed):
            rows = table
            while len(rows) > _LEAST_HALVED_ROWS and (half := self._telling_half(rows)):
                rows = half
            self._witnesses = _joined(self._witnesses, rows.take(np.arange(len(rows))))
            known = self._typed(table[:0])
        else:
            notable = np.array(self._notable_rows(table), np.intp)
            self._witnesses = _joined(self._witnesses, table.take(notable))
            known = typed.take(np.append(np.arange(skipped), skipped + notable))
        self._reading_of_witnesses = known.to_pydict()
        return None if is_news else typed[skipped:]

    def _telling_half(self, rows: Any) -> Any:
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            try:
                if self._disagrees(self._typed(half)):
                    return half
            except DataError:  # it needs the other half's evidence
                continue
        return None


def _joined(first: Any, second: Any) -> Any:
    """Files may differ in the order of their columns, and in those that are not used."""
    options = "none" if first.schema == second.schema else "default"
    return pa.concat_tables([first, second], promote_options=options)


def _in_file(error: DataError, path: Path, first_row: int, skipped: int) -> DataError:
    def shifted(match: re.Match[str]) -> str:
        if (row := int(match[1])) > skipped:
            return f"data row {first_row + row - skipped}"
        return match[0] if row <= _FIRST_ROWS and not first_row else "in an earlier row"

    text = re.sub(r"data row (\d+)", shifted, str(error))
    return DataError(f"In {path}: {text}")


def _text_blocks(reading: Reading, keeps_blanks: bool) -> Iterator[DataFile]:
    blocks = reading.blocks()
    file = next(blocks, None)
    while file is not None:
        following = next(blocks, None)
        if following is None or not keeps_blanks:
            file = without_empty_rows(file, only_at_end=keeps_blanks)
        if following is None and not keeps_blanks:
            refuse_total_row(file)
        yield file
        file = following


def typed_blocks(
    readings: Sequence[Reading], expecting: Expecting, keeps_blanks: bool = False
) -> Iterator[Block]:
    """Rows with no value are skipped, or with `keeps_blanks` only those at the end of a file."""
    typist = None
    while True:
        number, table = 0, True
        for reading in readings:
            first_row = 0
            for file in _text_blocks(reading, keeps_blanks):
                report("reading {}, row {:,}", reading.path.name, first_row)
                names = [name for name in file.table.column_names if name not in file.row_labels]
                expected = expecting(reading, names)
                reading.require_columns(file, expected)
                typist = typist or _Typist(reading, file, expected)
                if (table := typist.read(file.table, reading.path, first_row)) is None:
                    break
                yield Block(number, reading.path, first_row, table)
                number, first_row = number + 1, first_row + len(file.table)
            if table is None:
                break
        else:
            for message, category in typist.cautions.items() if typist else ():
                warn(message, category)
            return
