"""Refusing terms whose columns would be too many to hold, or too large for float64."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from surefit._runtime.available_memory import available_bytes
from surefit.errors import DataError

_MOST_COLUMNS = 20_000_000
_MOST_COMPUTED = 100_000  # values in a row; a product of factors alone has just one
_SURELY_AVAILABLE_BYTES = 2**28


class Extent(NamedTuple):
    """What a variable multiplies a term's size by."""

    label: str
    n_columns: int
    n_values: int  # in a row


def require_few_columns(subject: str, n_columns: int) -> None:
    if n_columns > _MOST_COLUMNS:
        raise DataError(
            f"{subject:.200} would have {n_columns:,} columns; the limit is {_MOST_COLUMNS:,}. "
            "Merge rare levels, or drop the interaction."
        )


def require_room(terms: Sequence[Sequence[Extent]], n_rows: int) -> None:
    n_columns = n_values = 0
    for term in terms:
        n_columns += (own := math.prod(part.n_columns for part in term))
        if own > _MOST_COLUMNS:
            require_few_columns(f"The term {':'.join(part.label for part in term)!r}", own)
        n_values += math.prod(part.n_values for part in term) if len(term) > 1 else 0
    require_few_columns("The formula", n_columns)
    size = 8 * n_values * n_rows
    if n_values > _MOST_COMPUTED or (size > _SURELY_AVAILABLE_BYTES and size > available_bytes()):
        raise DataError(
            f"The formula's interactions come to {n_values:,} numbers a row, or {size / 1e9:.2g} "
            f"GB. They must fit in memory, and number at most {_MOST_COMPUTED:,}. Use fewer "
            "interactions, or smaller degrees."
        )


@contextmanager
def refusing_overflow(label: str) -> Iterator[None]:
    try:
        with np.errstate(over="raise"):
            yield
    except FloatingPointError:
        raise DataError(
            f"The term {label!r:.200} overflows. Use larger units, or a smaller power."
        ) from None
