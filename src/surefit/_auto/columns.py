"""What each column is for, judged from its name and values."""

import re
from dataclasses import dataclass, field

import numpy as np
import scipy

from surefit._auto.guess import Guess
from surefit._checks.keys import names_a_group, time_rank
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import Source
from surefit._types import Floats, Integers

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^(index|row(.?(n\w*))?|no\.?|unnamed: \d+)$)"
    r"|[a-z](Id|ID)$|^ID[a-z]|^id[A-Z]"
)
_NUMBERED = re.compile(
    r"(?i:(^|[\W_])(no\.?|nr|num|number|ref|serial)$)|[a-z](No|Nr|Num|Number)$|#"
)
_CODE = re.compile(r"(?i)(^|[\W_])(zip|fips)$|(zip|post|postal|^|[\W_])code$")
_EXPOSURE = re.compile(r"(?i)^(exposure|expo|person.?years|policy.?years)$")
_LEAST_ROWS = 20  # below this, values are all different by chance
_DISTINCT = 0.95
_LEAST_SERIAL, _WIDEST_STEP = 10_000, 10  # no year is so large; the mean gap between serial numbers
_LEAST_WORDS = 3
_LEAST_GROUPS, _LARGEST_GROUP = 20, 30
_SAMPLED = 20_000
_TRENDING = 0.5  # rank correlation with a date, for it to order the folds


@dataclass
class Layout:
    """The features, by what is to be done with them."""

    features: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)  # numbers that stand for categories
    dates: list[str] = field(default_factory=list)  # to be read as a calendar too
    dropped: list[str] = field(default_factory=list)
    groups: str | None = None
    time: str | None = None
    guesses: list[Guess] = field(default_factory=list)

    def note(self, name: str, choice: str, reason: str, role: str = "as_is") -> None:
        flag = f"--{role.replace('_', '-')} {name if name.isidentifier() else repr(name)}"
        self.guesses.append(Guess("column", name, choice, reason, f"{role}={name!r}", flag))


def trend_of(times: Floats, y: Floats) -> float:
    """Spearman's correlation, or 0 if it is within what chance gives."""
    step = max(len(y) // _SAMPLED, 1)
    times, y = times[::step], y[::step]
    if not (np.ptp(times) > 0 and np.ptp(y) > 0):
        return 0.0
    found = float(np.corrcoef(scipy.stats.rankdata(times), scipy.stats.rankdata(y))[0, 1])
    return found if abs(found) > 3 / len(y) ** 0.5 else 0.0


def _counts(column: Column) -> Integers:
    """Of each value that is not null."""
    if isinstance(column.values, Categories):
        n_levels = len(column.values.levels) - column.nulls().any()
        return column.values.totals()[:n_levels].astype(int)
    return np.unique(column.values[~column.nulls()], return_counts=True)[1]


def _words_a_value(levels: Categories) -> float:
    sampled = levels.levels[:: max(len(levels.levels) // 500, 1)]
    words = [len(re.findall(r"[^\W\d]{2,}", level)) for level in sampled if isinstance(level, str)]
    return float(np.mean(words or [0]))


def _is_blank(column: Column) -> str | None:
    values = column.values
    if isinstance(values, Categories):
        is_constant = len(values.levels) == 1
    else:
        is_constant = bool(np.all(values == values[0]))
    if column.nulls().all():
        return "it is empty"
    return "it has one value" if is_constant else None


def _has_fractions(values: Floats) -> bool:
    return bool(np.any(np.floor(values) < values))


def _is_serial(name: str, column: Column) -> bool:
    """Whole numbers that were handed out in turn. New rows would lie far beyond them."""
    known = np.asarray(column.values)[~column.nulls()]
    is_named = bool(_NUMBERED.search(name)) or names_a_group(name)
    if not (is_named or known.min() >= _LEAST_SERIAL) or time_rank(name) is not None:
        return False
    count = len(_counts(column))
    is_dense = count >= _LEAST_ROWS and np.ptp(known) < _WIDEST_STEP * count
    is_large_and_named = is_named and known.min() >= _LEAST_SERIAL
    return is_dense and (count == len(known) or names_a_group(name) or is_large_and_named)


def _place_labels(layout: Layout, name: str, column: Column, is_serial: bool) -> bool:
    """Text, or whole numbers. False if it is no feature."""
    counts = _counts(column)
    is_named = is_serial or bool(_IDENTIFIER.search(name)) or names_a_group(name)
    n_rows, values = int(counts.sum()), column.values
    is_wordy = isinstance(values, Categories) and _words_a_value(values) >= _LEAST_WORDS
    if is_wordy and len(counts) >= _LEAST_ROWS and (len(counts) > min(0.2 * n_rows, 1000)):
        layout.text.append(name)
        layout.note(name, "text", f"it has {len(counts):,} different phrases")
        return True
    may_identify = is_named or (isinstance(values, Categories) and n_rows >= _LEAST_ROWS)
    if may_identify and len(counts) >= _DISTINCT * n_rows:
        layout.note(name, "identifier", f"it has {len(counts):,} values in {n_rows:,} rows")
        return False
    is_unit = _LEAST_GROUPS <= len(counts) >= n_rows / _LARGEST_GROUP and not column.nulls().any()
    if is_named and is_unit and layout.groups is None:
        layout.groups = name
        reason = f"it names {len(counts):,} units whose rows recur, so folds keep each together"
        layout.note(name, "groups", reason)
        return False
    if not isinstance(values, Categories) and len(counts) > 2:
        layout.codes.append(name)
        layout.note(name, "category", "its name says that its numbers are codes")
    return True


def _place_date(layout: Layout, name: str, column: Column, y: Floats | None) -> bool:
    layout.dates.append(name)
    trend = 0.0
    if y is not None and layout.time is None and not column.nulls().any():
        days = np.asarray(column.values)
        trend = trend_of(days, y) if len(np.unique(days)) >= _LEAST_ROWS else 0.0
    if abs(trend) < _TRENDING:
        layout.note(name, "date", "its calendar may matter as well as its order")
        return True
    layout.time = name
    reason = f"the response trends with it (rank correlation {trend:.2f}), so folds look forward"
    layout.note(name, "time", reason)
    return False


def place(layout: Layout, name: str, column: Column, y: Floats | None, has_exposure: bool) -> None:
    """Decide what one column is for. `y` is the response, if it has an order."""
    values, is_feature = column.values, True
    is_integer = column.kind == "number" and not _has_fractions(np.asarray(values))
    if reason := _is_blank(column):
        layout.note(name, "unused", reason)
        is_feature = False
    elif column.kind == "date":
        is_feature = _place_date(layout, name, column, y)
    elif isinstance(values, Categories) or (
        is_integer and (_IDENTIFIER.search(name) or _CODE.search(name))
    ):
        is_feature = _place_labels(layout, name, column, False)
    elif is_integer and _is_serial(name, column):
        is_feature = _place_labels(layout, name, column, True)
    elif _EXPOSURE.search(name) and not has_exposure and np.all(values > 0):
        reason = "its name suggests an exposure, but the response may not be proportional to it"
        layout.note(name, "feature", reason, "exposure")
    if is_feature:
        layout.features.append(name)
    elif name not in (layout.groups, layout.time):
        layout.dropped.append(name)


def in_rows(source: Source, name: str, rows: Integers | None) -> Column:
    return source.column(name) if rows is None else source.column(name).take(rows)
