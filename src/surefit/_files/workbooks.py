"""A spreadsheet as delimited text, so that its cells meet the same scrutiny as a CSV file's."""

import csv
import io
from functools import partial
from pathlib import Path
from typing import Any

import python_calamine as calamine

from surefit._runtime.messages import listed, suggestion, warn
from surefit.errors import DataError, SurefitWarning

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _spelled(cell: Any, decimal: str) -> Any:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return cell.value if isinstance(cell, calamine.CellError) else cell


def _sheet(book: Any, path: Path, name: str | None) -> Any:
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in book.sheet_names:
            raise DataError(f"{path} has no sheet {name!r}. {suggestion(name, book.sheet_names)}")
        return load(name)
    shown = (
        own for own in book.sheets_metadata if own.visible == calamine.SheetVisibleEnum.Visible
    )
    tables = (own.name for own in shown if own.typ == calamine.SheetTypeEnum.WorkSheet)
    if not (filled := [own for own in map(load, tables) if own.height]):
        raise DataError(f"{path} is empty.")
    if others := [own.name for own in filled[1:]]:
        warn(
            f"Read the sheet {filled[0].name!r}, and not {listed(others)}. --sheet names one.",
            SurefitWarning,
        )
    return filled[0]


def sheet_as_text(content: Any, path: Path, name: str | None, decimal: str) -> bytes:
    """By default the first that has cells. Formulas give their saved values, or their errors."""
    try:
        book = calamine.load_workbook(io.BytesIO(content))
        rows = _sheet(book, path, name).to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DataError(
            f"Cannot read {path} as a workbook: {error}. If it is text, end its name with .csv."
        ) from None
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows([_spelled(c, decimal) for c in row] for row in rows)
    return text.getvalue().encode()
