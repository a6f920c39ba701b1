"""Matching a file's cells to a model's levels, which another format may have spelt differently."""

from typing import Any

import numpy as np
import pandas as pd

from surefit._data.categories import Level
from surefit._data.columns import as_categories, from_arrow
from surefit._files.cells import MISSING_TEXT, as_it_looks


def _spellings(level: Level) -> list[tuple[str, Any]]:
    """Ever looser keys: as it is, as tidied text, and as a number or a time."""
    text = as_it_looks(str(level))
    keys: list[tuple[str, Any]] = [("exact", level), ("text", text)]
    if level is None or text in ("", *MISSING_TEXT):
        return [*keys, ("null", None)]
    if text.lower() in ("true", "false"):
        return [*keys, ("truth", text.lower())]
    try:
        if text[:4].isdigit() and text[4:5] == "-":
            return [*keys, ("time", pd.Timestamp(text))]
        number = float(text)
    except ValueError:
        return keys
    is_code = text[0] == "0" and text[1:2].isdigit()
    if is_code or abs(number) >= 2**53:
        return keys
    return [
        *keys,
        ("number", number),
        ("single", number if number % 1 == 0 else np.float32(number)),
    ]


def match_levels(column: Any, name: str, levels: tuple[Level, ...]) -> Any:
    """An Arrow column as a pandas categorical of `levels`. What matches none stays as it is."""
    known: dict[tuple[str, Any], set[Level]] = {("null", None): set()}
    for level in levels:
        for key in _spellings(level)[: 1 if level is None else None]:
            known.setdefault(key, set()).add(level)
    if None in levels or not known["null", None]:
        known["null", None] = {None}

    def nearest(cell: Level) -> Level:
        matches = (known.get(key, set()) for key in _spellings(cell))
        return next((next(iter(found)) for found in matches if len(found) == 1), cell)

    codes, cells = as_categories(from_arrow(column, f"column {name!r}"))
    return pd.Categorical(np.array([nearest(cell) for cell in cells], object)).take(codes)
