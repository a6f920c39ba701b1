"""New rows' categories, in the codes that training gave their levels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from surefit._data.categories import Categories, Level, code_type, look_up
from surefit._runtime.messages import counted, listed, warn
from surefit._types import Integers
from surefit.errors import DataError, UnseenLevelWarning


class Fate(NamedTuple):
    """What a model does with a level that training did not see."""

    choice: str  # the value of `unseen=` that allows it
    scored_as: str


def recode(
    label: str, levels: tuple[Level, ...], column: Categories, fate: Fate, refuse: bool
) -> tuple[Integers, bool]:
    """Positions in `levels`, and whether any level is unseen. Those get `len(levels)`."""
    if column.levels == levels:
        return column.codes, False
    size, known = len(levels), dict(zip(levels, range(len(levels)), strict=True))
    new_codes = [known.get(level, size) for level in column.levels]
    codes = look_up(np.array(new_codes, code_type(size + 1)), column.codes)
    if size not in new_codes:
        return codes, False
    unseen = [level for level in column.levels if level not in known]
    were_text, are_text = _text_kinds(levels), _text_kinds(unseen)
    if were_text and are_text and were_text.isdisjoint(are_text):
        raise DataError(
            f"{label!r} had levels such as {levels[0]!r} in training, but now has "
            f"{unseen[0]!r}. Text and numbers never match: convert the column."
        )
    found = (
        f"{label!r} has {counted(len(unseen), 'level')} not seen in training, in "
        f"{counted(int(np.count_nonzero(codes == size)), 'row')}: {listed(unseen)}."
    )
    if refuse:
        raise DataError(
            f"{found} Recode them, or pass unseen={fate.choice!r} to use {fate.scored_as}."
        )
    warn(f"{found} They are scored as {fate.scored_as}.", UnseenLevelWarning)
    return codes, True


def _text_kinds(levels: Iterable[Level]) -> set[bool]:
    return {isinstance(level, str) for level in levels if level is not None}
