"""The formulas of the candidates: as plain as the columns allow, or with curves and pairs."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from surefit._auto.columns import Layout
from surefit._checks.remedies import quoted
from surefit._data.categories import Categories
from surefit._data.columns import Column, as_categories
from surefit._data.sources import open_table
from surefit._formula.parsing import columns_of, parse_formula
from surefit._formula.variables import variable

Pair = tuple[str, str]

_YEAR = 365.2425
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SAMPLED = 20_000
_LONG_TAIL = 8.0  # the distance of the farthest value, in typical ones
_MOST_LEVELS_IN_A_PAIR, _MOST_CELLS = 30, 200
_CURVE_COLUMNS = 1_200  # over all curves and classes; the cost of a fit goes with its square


def in_calendar_words(term: str) -> str:
    """A coefficient's label, with any of the cycles that `Terms` writes by its name."""
    term = re.sub(
        r"C\(\((.+) \+ 3\) // 1 % 7\)\[([0-6])(\.0)?\]",
        lambda match: f"{match[1]}: {_WEEKDAYS[int(match[2])]}",
        term,
    )
    term = re.sub(rf"s\((.+) % {_YEAR}, df=\d+\)", r"\1: season ", term)
    return re.sub(r"s\((.+) % 1, df=\d+\)", r"\1: time of day ", term)


def pair_of(term: str) -> Pair | None:
    """The two columns of one of boosting's interactions, unless a side is computed."""
    names = parse_formula(f"~ {term}", ()).terms[0]
    if not all(name.is_column or variable(*name).is_factor_of_column for name in names):
        return None
    first, second = columns_of(names)
    return first, second


class Terms:
    """Written from these rows' features alone."""

    def __init__(self, layout: Layout, X: Any, has_trend: bool) -> None:
        self._layout, self._source, self._has_trend = layout, open_table(X), has_trend
        self._columns: dict[str, Column] = {}
        self._names = [name for name in layout.features if name not in layout.text]

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            column = self._source.column(name)
            is_code = name in self._layout.codes
            self._columns[name] = Column("category", as_categories(column)) if is_code else column
        return self._columns[name]

    def _known(self, name: str) -> Any:
        values = np.asarray(self._column(name).values, np.float64)
        values = values[np.isfinite(values)]
        return values[:: max(len(values) // _SAMPLED, 1)]

    def _as_it_is(self, name: str) -> str:
        return f"C({quoted(name)})" if name in self._layout.codes else quoted(name)

    def _cycles(self) -> Iterator[tuple[str, bool]]:
        """Those that the dates go round at least twice, and whether each is a category."""
        for name in self._layout.dates:
            days, own = self._known(name), quoted(name)
            span = np.ptp(days) if len(days) else 0
            if span >= 2 and len(np.unique(np.round(days % 1 * 1440))) > 3:
                yield f"{own} % 1", False
            if span >= 14 and np.median(np.diff(np.unique(days))) < 7:
                yield f"({own} + 3) // 1 % 7", True  # Monday is 0
            if span >= 1.9 * _YEAR and len(np.unique(days % _YEAR // 30.5)) > 3:
                yield f"{own} % {_YEAR}", False

    def _trend(self) -> list[str]:
        return [quoted(self._layout.time)] if self._has_trend and self._layout.time else []

    def for_trees(self) -> list[str]:
        cycles = [f"I({cycle})" for cycle, _ in self._cycles()]
        return [*map(self._as_it_is, self._names), *self._trend(), *cycles]

    def straight(self, with_text: bool = True) -> list[str]:
        return [*map(self._as_it_is, self._names), *self._shared(with_text, 4)]

    def _shared(self, with_text: bool, df: int) -> list[str]:
        cycles = [f"C({c})" if is_level else f"s({c}, df={df})" for c, is_level in self._cycles()]
        return [*self._trend(), *cycles, *map(quoted, self._layout.text if with_text else ())]

    def _tamed(self, name: str) -> str:
        """A curve is straight beyond its knots, so a far value would get a wild prediction."""
        sizes = np.abs(self._known(name))
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        if self._column(name).kind != "number" or sizes.max() < _LONG_TAIL * typical:
            return quoted(name)
        return f"asinh({quoted(name)} / {float(f'{typical:.2g}'):g})"

    def _n_values(self, name: str) -> int:
        values = self._column(name).values
        if isinstance(values, Categories):
            return len(values.levels)
        return len(np.unique(self._known(name)))

    def _is_number(self, name: str) -> bool:
        return not isinstance(self._column(name).values, Categories)

    def _curve(self, name: str, df: int) -> str:
        if not self._is_number(name) or (n_values := self._n_values(name)) <= 2:
            return self._as_it_is(name)
        if (df := min(df, n_values - 1)) == 1:
            return f"poly({self._tamed(name)}, 1)"  # centred, so that a product has no origin
        return f"s({self._tamed(name)}, df={df})"

    def _product(self, pair: Pair, df: int) -> str | None:
        sizes = [self._n_values(name) for name in pair if not self._is_number(name)]
        if max(sizes, default=0) > _MOST_LEVELS_IN_A_PAIR or np.prod(sizes) > _MOST_CELLS:
            return None
        return ":".join(self._curve(name, 1 if sizes else df) for name in pair)

    def curved(self, pairs: Sequence[Pair], n_outputs: int) -> list[str]:
        """The curves get more knots with more rows, and fewer with more columns or classes."""
        n_rows, n_curves = self._source.n_rows, sum(map(self._is_number, self._names)) or 1
        room = min(n_rows / 5, _CURVE_COLUMNS / n_outputs) / n_curves
        df = int(np.clip(min(n_rows**0.2 + 0.5, room), 2, 10))
        usable = [pair for pair in pairs if set(pair) <= set(self._names)]
        products = (self._product(pair, max(df // 2, 1)) for pair in usable)
        curves = [self._curve(name, df) for name in self._names]
        return [*curves, *self._shared(True, max(df, 4)), *filter(None, products)]
