"""The rows that an estimator holds out to tune itself, with respect for `groups=` and `time=`."""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from surefit._base.inputs import Training
from surefit._data.categories import Categories
from surefit._data.columns import Column, as_categories
from surefit._runtime.messages import require_count
from surefit._types import Array, Floats, Integers, Mask
from surefit.errors import DataError, SurefitError

_MOST_STRATIFIED_ROWS = 50_000  # with more, chance is even enough
_MOST_RARE_ROWS = 1000  # but not for a class this small
_GOLDEN = (5**0.5 - 1) / 2


class Split(NamedTuple):
    training: Integers
    held_out: Integers


class Splitter:
    """Gives each of a sample's rows a *place* from 0 to 1. A split holds out a range of places.

    A group's rows share a place, as do those of one time. Places follow time, and with groups too,
    each group's first time. Otherwise they are random, and even within each of `strata`.
    """

    def __init__(
        self, training: Training, groups: str | None, time: str | None, strata: Floats, seed: int
    ) -> None:
        self._training, self._strata, self._seed = training, strata, seed
        self._role = "" if groups is time is None else "time" if groups is None else "groups"
        self._groups = None if groups is None else role_ranks(training, "groups", groups)
        self.times = None if time is None else role_ranks(training, "time", time)
        # The order in which rows may learn from each other, if it matters.
        self.keys: Integers | None = self.times
        self._units = self.times
        if self._groups is not None:
            count = self._groups.max() + 1
            first = None if self.times is None else first_times(self._groups, self.times, count)
            self._units = group_order(count, first, seed)[self._groups]
            self.keys = self._units if self.times is None else self.times

    def _places(self, classes: Integers | None = None) -> Floats:
        if self._units is not None:
            places: Floats = self._places_of_units(np.bincount(self._units))
            if classes is not None and self.times is None:
                return _group_places(self._units, classes)
            return places[self._units]
        random, n_rows = np.random.default_rng(self._seed), len(self._strata)
        if n_rows <= _MOST_STRATIFIED_ROWS:
            return _even_places(self._strata, random)
        places = random.random(n_rows)
        if classes is not None and (is_rare := np.bincount(classes) <= _MOST_RARE_ROWS).any():
            rows = np.flatnonzero(is_rare[classes])
            places[rows] = _even_places(classes[rows], random)
        return places

    def _places_of_units(self, counts: Array) -> Floats:
        if len(counts) < 2:
            raise DataError(f"The {self._role} column has one value, so no rows can be held out.")
        return np.asarray((counts.cumsum() - counts / 2) / counts.sum())

    def holdouts(self, count: int, share: float, classes: Integers | None = None) -> list[Split]:
        """Splits that each hold out about this share of the rows; by time, the latest stretches."""
        places = self._places(classes)
        if self.times is not None:
            starts = 1 - share * np.arange(min(count, max(int(0.5 / share), 1)), 0, -1)
            return _forward(places, starts)
        shifted = (places - k / count + (places < k / count) for k in range(count))
        return [_split(own <= max(share, own.min()), -own) for own in shifted]

    def cross_validation(self, cv: Any, classes: Integers | None = None) -> list[Split]:
        """`cv` is a number of folds, a scikit-learn splitter, or (training, test) positions."""
        if isinstance(cv, str) or not (isinstance(cv, Integral | Iterable) or hasattr(cv, "split")):
            raise SurefitError(f"cv={cv!r} must be a number of folds, a splitter or splits.")
        if not isinstance(cv, Integral):
            return self._given(cv, classes)
        require_count("cv", cv, 2)
        if self.times is None:
            return _partition(self._places(classes), int(cv))
        return _forward(self._places(), np.arange(1, int(cv) + 1) / (int(cv) + 1))

    def _given(self, cv: Any, classes: Integers | None) -> list[Split]:
        n_rows, n_given = len(self._strata), self._training.source.n_rows
        origin = self._training.sample.table.origin
        if hasattr(cv, "split"):
            n_given, origin = n_rows, None
        own = np.full(n_given, -1)
        own[slice(None) if origin is None else origin] = np.arange(n_rows)
        labels, splits = self._strata if classes is None else classes, []
        if hasattr(cv, "split"):
            try:
                cv = list(cv.split(np.empty((n_rows, 0)), labels, self._groups))
            except ValueError as error:
                hint = " Name their column with groups=." * ("'groups'" in str(error))
                raise SurefitError(f"cv={cv!r} cannot split these rows: {error}{hint}") from error
        for pair in cv:
            try:
                training, held_out = (
                    own[rows] if len(rows) else own[:0] for rows in map(np.asarray, pair)
                )
            except (IndexError, TypeError, ValueError) as error:
                raise SurefitError(
                    f"cv= must hold (training, test) pairs of positions among X's {n_given:,} rows."
                ) from error
            split = Split(training[training >= 0], held_out[held_out >= 0])
            if len(split.training) and len(split.held_out):
                splits.append(split)
        if not splits:
            raise SurefitError(
                "cv= gives no split with rows on both sides. If it is an iterator, pass a list."
            )
        return splits


def first_times(groups: Integers, times: Integers, count: int) -> Integers:
    first = np.full(count, np.iinfo(np.int64).max)
    np.minimum.at(first, groups, times)
    return first


def group_order(count: int, first: Integers | None, seed: int) -> Integers:
    """Each group's turn: by its `first` time, and otherwise at random."""
    order = np.random.default_rng(seed).permutation(count)
    return order if first is None else np.lexsort((order, first)).argsort()


def _even_places(strata: Array, random: np.random.Generator) -> Floats:
    order, places = random.permutation(len(strata)), np.empty(len(strata))
    # Multiples of the golden ratio are spread evenly in every stretch of the sorted rows.
    steps = random.random() + np.arange(len(strata)) * _GOLDEN
    places[order[np.argsort(strata[order], kind="stable")]] = steps - np.floor(steps)
    return places


def _group_places(groups: Integers, classes: Integers) -> Floats:
    """Groups whose rarest class is the same are spread evenly, in the order of their numbers."""
    rarity = np.bincount(classes).argsort(kind="stable").argsort()
    strata = np.full(groups.max() + 1, rarity.max())
    np.minimum.at(strata, groups, rarity[classes])
    sizes = np.where(strata == rarity.max(), np.bincount(groups), 1)
    places = np.empty(len(strata))
    for stratum in np.unique(strata):
        own = sizes[strata == stratum]
        places[strata == stratum] = ((own.cumsum() - own / 2) / own.sum() + stratum * _GOLDEN) % 1
    return np.asarray(places[groups])


def _partition(places: Floats, count: int) -> list[Split]:
    """Every row is held out once. With fewer distinct places than `count`, each is a fold."""
    folds = (places * count).astype(np.intp)
    if not np.bincount(folds, minlength=count).all():
        distinct, ranks = np.unique(places, return_inverse=True)
        count = min(count, len(distinct))
        folds = ranks * count // len(distinct)
    masks = (folds == k for k in range(count))
    return [Split(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in masks]


def _split(is_held: Mask, priority: Floats) -> Split:
    if is_held.all():
        is_held = priority > priority.min()
    return Split(np.flatnonzero(~is_held), np.flatnonzero(is_held))


def _forward(places: Floats, starts: Floats) -> list[Split]:
    """Each stretch of time is held out from the rows before it."""
    folds = np.searchsorted(np.minimum(starts, places.max()), places, "right")
    folds[places == places.min()] = 0
    later = np.unique(folds)[1:]
    return [Split(np.flatnonzero(folds < k), np.flatnonzero(folds == k)) for k in later]


def role_column(training: Training, role: str, name: str) -> Column:
    column: Column = training.column(name)
    nulls = np.where(column.nulls(), np.nan, 0)
    training.sample.table.require_finite(nulls, f"The {role} column {name!r}", ". Fill them in.")
    if role == "time":
        require_time_order(column, name)
    return column


def require_time_order(times: Column, name: str) -> None:
    """Text is refused unless it has an order of its own, or sorts as time does, like 2024-03."""
    levels = times.values.levels if isinstance(times.values, Categories) else ()
    texts = [level for level in levels if isinstance(level, str)]
    if texts and texts == sorted(texts) and not _sorts_as_time(texts):
        raise DataError(
            f"The time column {name!r} holds text, such as {texts[-1]!r}, whose alphabetical "
            "order need not be that of time. Convert it to dates or numbers."
        )


def _sorts_as_time(texts: list[str]) -> bool:
    """All of one shape, with a single count that is not negative, or with the year first."""
    shape, *others = {re.sub(r"\d", "0", text) for text in texts}
    if others or not re.match(r"\D*(0+\D*$|0000)", shape) or re.match(r"(\D*\W)?-0", shape):
        return False
    year_first, year_last = r"\D*(19|20)\d\d(0[1-9]|1[0-2])", r"\D*(\d\d){1,2}(19|20)\d\d(?!\d)"
    is_first, is_last = (all(re.match(p, text) for text in texts) for p in (year_first, year_last))
    return is_first or not is_last


def role_ranks(training: Training, role: str, name: str) -> Integers:
    column = role_column(training, role, name)
    if not isinstance(column.values, Categories):
        return np.unique(column.values, return_inverse=True)[1]
    return as_categories(column).codes.astype(np.intp)
