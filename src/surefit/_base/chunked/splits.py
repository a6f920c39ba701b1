"""Folds of rows in chunks. They are the folds that the same rows would have in memory."""

from numbers import Integral
from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.splits import (
    _MOST_STRATIFIED_ROWS,
    Split,
    Splitter,
    first_times,
    group_order,
    require_time_order,
    role_column,
)
from surefit._chunks.lazy import add_up, each, gathered, local_rows, together, uniforms
from surefit._runtime.messages import require_count
from surefit._types import Floats, Integers
from surefit.errors import SurefitError


def cross_validation(
    training: Training, groups: str | None, time: str | None, strata: Any, seed: int, cv: Any,
    classes: Integers | None = None,
) -> list[Split]:  # fmt: skip
    """For rows anywhere. In chunks, a split holds each chunk's own positions."""
    streamed = training.streamed
    if streamed is None:
        return Splitter(training, groups, time, strata, seed).cross_validation(cv, classes)
    if not isinstance(cv, Integral):
        raise SurefitError(
            "With rows in chunks, cv= must be a number of folds. groups= and time= shape them."
        )
    require_count("cv", cv, 2)
    stream, count = streamed.stream, int(cv)
    if groups is not None or time is not None:
        splitter = _UnitSplitter(training, groups, time, seed)
        return [splitter.in_rows(split) for split in splitter.cross_validation(cv)]
    if stream.n_rows <= _MOST_STRATIFIED_ROWS:
        splits = Splitter(training, None, None, gathered(strata), seed).cross_validation(
            cv, gathered(classes)
        )
        return [Split(*(local_rows(stream, rows) for rows in split)) for split in splits]
    places = uniforms(strata, stream.n_rows, np.random.default_rng(seed))
    folds = (places * count).astype(np.intp)
    held = [folds == k for k in range(count)]
    return [Split(each(np.flatnonzero, ~own), each(np.flatnonzero, own)) for own in held]


class _UnitSplitter(Splitter):
    """It splits the groups or times, which fit in memory, and not their rows."""

    def __init__(self, training: Training, groups: str | None, time: str | None, seed: int) -> None:
        streamed = training.streamed
        self._role = "time" if groups is None else "groups"

        def ranks(role: tuple[str, str]) -> tuple[Any, int]:
            codes, distinct = streamed.ranked(
                each(role_column, streamed.trainings(), *role), role[1]
            )
            if role[0] == "time":  # each chunk's times may sort well, and yet not all together
                require_time_order(distinct, role[1])
            return codes, len(distinct.nulls())

        roles = [(k, name) for k, name in (("groups", groups), ("time", time)) if name is not None]
        (self._codes, count), *others = together(streamed.samples, ranks, roles)
        self._order, self.times = np.arange(count), None if time is None else np.arange(count)
        if groups is not None:
            firsts = (
                add_up(first_times, self._codes, own, count, merge=np.minimum) for own, _ in others
            )
            self._order = group_order(count, next(firsts, None), seed)
        self._counts = np.empty(count)
        self._counts[self._order] = np.bincount(self._codes, None, count)

    def _places(self, classes: Integers | None = None) -> Floats:
        return self._places_of_units(self._counts)

    def in_rows(self, split: Split) -> Split:
        sides = (np.isin(self._order, units) for units in split)
        return Split(*(each(np.flatnonzero, each(np.take, side, self._codes)) for side in sides))
