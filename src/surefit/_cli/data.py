"""A command's DATA, whether it is read whole or in chunks."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from surefit._cli import large
from surefit._files.cells import Expected
from surefit._files.reading import DataFile, Reading, refuse_total_row, without_empty_rows
from surefit.errors import DataError


class Data:
    """Nothing is read before `file` is. With `keeps_blanks`, there is a row for each line."""

    def __init__(self, reading: Reading, client: Any = None, keeps_blanks: bool = False) -> None:
        self.reading, self._keeps_blanks = reading, keeps_blanks
        self.files = large.files_of(reading, client)

    @property
    def paths(self) -> Sequence[Path]:
        return [self.reading.path] if self.files is None else self.files.paths

    @cached_property
    def file(self) -> DataFile:
        """Of data in chunks, only the header."""
        if self.files is not None:
            return large.header(self.files)
        return without_empty_rows(self.reading.open(), self._keeps_blanks)

    @property
    def names(self) -> list[str]:
        return list(self.file.table.column_names)

    def require_columns(self, names: Iterable[str | None]) -> None:
        self.reading.require_columns(self.file, [name for name in names if name])

    def require_rows(self) -> None:
        if not (self.files or self.file.table.num_rows):
            raise DataError(f"{self.reading.name} has no rows.")
        refuse_total_row(self.file)

    def typed(self, expected: dict[str, Expected]) -> Any:
        """An Arrow table, or files that will give them."""
        if self.files is None:
            return pa.table(self.reading.typed(self.file, expected))
        self.reading.require_columns(self.file, expected)
        return large.typed(self.files, expected)
