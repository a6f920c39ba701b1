"""The wording that errors and warnings share."""

import difflib
import inspect
import math
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from surefit.errors import SurefitError


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the first caller outside this package."""
    frame, depth = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("surefit."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def listed(items: Iterable[object], most: int = 8) -> str:
    """`'a', 'b' and 3 more`."""
    shown = [repr(item) for item in items]
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def printable(text: str) -> str:
    """The user's text on one line, with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: object, choices: Sequence[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return (
        f"Did you mean {by_folded[close[0]]!r}?" if close else f"There are {listed(choices, 12)}."
    )


def require_choice(parameter: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        offered = listed((choice for choice in choices if choice is not None), 12)
        raise SurefitError(f"{parameter}={value!r} is not one of {offered}.")


def require_count(parameter: str, value: object, least: int, most: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"{least:,} or more" if most == math.inf else f"from {least:,} to {most:,}"
        raise SurefitError(f"{parameter}={value!r} must be a whole number, {limits}.")


def require_number(
    parameter: str, value: object, low: float, high: float = math.inf, ends: str = "[)"
) -> None:
    """`ends` says, as an interval's brackets do, whether `low` and `high` are allowed."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    above = low <= number if ends[0] == "[" else low < number
    if not (above and (number <= high if ends[1] == "]" else number < high)):
        limits = f"{'at least' if ends[0] == '[' else 'above'} {low:g}"
        if high < math.inf:
            limits += f" and {'at most' if ends[1] == ']' else 'below'} {high:g}"
        raise SurefitError(f"{parameter}={value!r} must be a number, {limits}.")
