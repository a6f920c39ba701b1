"""The rows that choose a model, and those kept back to score it."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from surefit._base.splits import Split
from surefit._data.categories import Categories
from surefit._data.sources import open_table
from surefit._decisions.rows import Rows
from surefit._types import Integers
from surefit.errors import DataError

SMALL = 1_000  # rows
_LEAST_ROWS_TO_TEST = 40
_LEAST_GROUPS_TO_TEST = 8
_SHARE = 0.2
_MOST_HELD_ROWS, _MOST_COMPARED_ROWS = 50_000, 1_000_000
# The cells of the table, times the classes, up to which five folds, or three, are worth their cost.
_FIVE_FOLDS, _THREE_FOLDS = 4e5, 2e6


class Folds(NamedTuple):
    final: Split  # with too few rows, nothing is held out
    choosing: list[Split]  # within its training rows


def _with_every_class(split: Split, rows: Rows) -> Split:
    """A class that would be missing from the training side goes there whole."""
    if rows.classes is None:
        return split
    is_trained = np.bincount(rows.y[split.training], minlength=len(rows.classes)) > 0
    stays = is_trained[rows.y[split.held_out]]
    training = np.concatenate([split.training, split.held_out[~stays]])
    if not (is_trained := np.isin(np.arange(len(rows.classes)), rows.y[training])).all():
        firsts = np.unique(rows.y, return_index=True)[1]  # in time order, a class can come late
        training = np.concatenate([training, firsts[~is_trained]])
    return Split(np.sort(training), split.held_out[stays])


def n_outputs(rows: Rows) -> int:
    return len(rows.classes) if rows.classes is not None and len(rows.classes) > 2 else 1


def _count(rows: Rows, n_columns: int) -> int | float:
    cells = len(rows) * min(n_columns + 8, 200) * n_outputs(rows)
    if cells <= _FIVE_FOLDS or len(rows) < SMALL:
        return min(5, len(rows))
    return 3 if cells <= _THREE_FOLDS or len(rows) < 10_000 else _share(len(rows))


def _share(n_rows: int) -> float:
    return min(_SHARE, _MOST_HELD_ROWS / n_rows)


def plan_folds(rows: Rows, reread: Any, cv: Any, n_columns: int, seed: int) -> Folds:
    """`reread` gives some of the rows as a table of their own, which can be split again."""
    final = whole = Split(np.arange(len(rows)), np.arange(0))
    has_groups = rows.clusters is None or rows.clusters.max() >= _LEAST_GROUPS_TO_TEST - 1
    if len(rows) >= _LEAST_ROWS_TO_TEST and has_groups:
        final = _with_every_class(rows.splits(_share(len(rows)), seed)[0], rows)
    if rows.time and has_one_time(rows.take(final.training)):  # which could give no folds
        final = whole
    kept = final.training
    if cv is None or isinstance(cv, Integral | float):
        own = reread(rows.take(kept)) if len(final.held_out) else rows
        splits = own.splits(_count(own, n_columns) if cv is None else cv, seed)
        splits = [Split(kept[training], kept[held]) for training, held in splits]
    else:
        splits = [Split(*(side[np.isin(side, kept)] for side in s)) for s in rows.splits(cv, seed)]
    splits = [_with_every_class(split, rows) for split in splits if len(split.training)]
    if not (splits := [split for split in splits if len(split.held_out)]):
        raise DataError(
            f"With {len(rows):,} samples, no rows can be held out to compare models on. Use more "
            "rows, or name a model."
        )
    # One time shows no trend, so such a fold would judge models that the final fit is not like.
    splits = [
        s for s in splits if not (rows.time and has_one_time(rows.take(s.training)))
    ] or splits
    splits = [Split(thinned(own, _MOST_COMPARED_ROWS, rows), held) for own, held in splits]
    return Folds(final, splits)


def has_one_time(rows: Rows) -> bool:
    if rows.time is None:
        return False
    times = open_table(rows.given.X).column(rows.time).values
    times = times.codes if isinstance(times, Categories) else times
    return bool(np.all(times == times[0]))


def thinned(positions: Integers, size: int, rows: Rows) -> Integers:
    """About `size` of these rows, spread evenly, with every class."""
    if size >= len(positions):
        return positions
    chosen = np.linspace(0, len(positions) - 1, size).astype(np.intp)
    if rows.classes is not None:
        chosen = np.union1d(chosen, np.unique(rows.y[positions], return_index=True)[1])
    return positions[chosen]
