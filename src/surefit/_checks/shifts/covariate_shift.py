"""A column's values are distributed otherwise than in training."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import MOST_ROWS, spread_rows
from surefit._checks.finding import LEVEL, Finding, graded
from surefit._checks.shifts._context import Comparison, DriftContext, others, percent
from surefit._checks.shifts._counts import homogeneity, stability_index
from surefit._data.profile import MOST_LEVELS, N_QUANTILES
from surefit._data.table import Table
from surefit._types import Floats

_LEAST_INDEX, _LARGE_INDEX, _HUGE_INDEX = 0.1, 0.25, 1.0
_MOST_CELLS = 2_000_000


class _Cells(NamedTuple):
    """Counts of rows by (column, cell)."""

    names: Sequence[str]
    old: Floats
    new: Floats
    # For a column: conditions on it, and the shares of old and new rows that meet each.
    conditions: Callable[[int], tuple[list[str], Floats, Floats]]


def applies(context: DriftContext) -> bool:
    return True


def _training_counts(own: Comparison, new: Floats) -> Floats:
    """Of rows up to each quantile. Where an old file leaves room, those most like `new`."""
    if own.profile.at_most is not None:
        return np.array(own.profile.at_most, np.float64)
    quantiles, step = own.profile.quantiles, own.n_sampled / (N_QUANTILES - 1)
    ranks = (quantiles[:, None, :] <= quantiles[:, :, None]).sum(axis=2) - 1
    last = ranks.max(axis=1, keepdims=True)
    known = np.minimum((last + 0.5) * step, own.n_sampled)
    least = np.maximum(ranks - 0.5 * (last < N_QUANTILES - 1), 0) * step
    counts = np.clip(new / new[:, -1:] * known, least, np.minimum((ranks + 1) * step, known))
    return np.asarray(np.where((ranks < 0) | (ranks == last), known, counts) * (last >= 0))


def _numbers(own: Comparison, table: Table) -> _Cells:
    quantiles, names = own.profile.quantiles, table.numeric_names
    # The top cell is open, since values beyond the sampled ones are nothing new.
    edges = np.where(quantiles < np.fmax.reduce(quantiles, 1, keepdims=True), quantiles, np.inf)
    ordered = np.array(table.numbers.columns(), np.float64).reshape(len(names), table.n_rows)
    ordered.sort()
    new = np.array([v.searchsorted(e, "right") for v, e in zip(ordered, edges, strict=True)], float)
    new = new.reshape(edges.shape)
    old = _training_counts(own, new)

    def conditions(j: int) -> tuple[list[str], Floats, Floats]:
        cuts, at = np.unique(edges[j], return_index=True)
        words = [f"at most {own.value(names[j], cut)}" for cut in cuts[:-1]]
        return words, old[j, at[:-1]] / old[j, -1], new[j, at[:-1]] / new[j, -1]

    return _Cells(names, np.diff(old, prepend=0), np.diff(new, prepend=0), conditions)


def _levels(own: Comparison, table: Table) -> _Cells:
    """The last cell holds the rarer levels. Nulls and new levels have checks of their own."""
    names, cells = list(own.profile.categories), []
    old, new = np.zeros((2, len(names), MOST_LEVELS + 1))
    for j, (name, common) in enumerate(own.profile.categories.items()):
        column = table.categories[name]
        known, counts = set(own.levels.get(name, column.levels)), common.shares * own.n_sampled
        # Among very many levels the commonest in a sample are so by luck, and would seem to fall.
        least = 8 if len(counts) == MOST_LEVELS else 0
        kept = {v: n for v, n in zip(common.levels, counts, strict=True) if n >= least}
        n_null = counts[common.levels.index(None)] if None in common.levels else 0
        kept.pop(None, None)
        old[j, : len(kept)] = list(kept.values())
        old[j, -1] = round(own.n_sampled - n_null - old[j].sum())
        places = {level: place for place, level in enumerate(kept)}
        for level, count in zip(column.levels, column.totals(), strict=True):
            if level is not None and level in known:
                new[j, places.get(level, -1)] += count
        cells.append([repr(level) for level in kept])

    def conditions(j: int) -> tuple[list[str], Floats, Floats]:
        at = [*range(len(cells[j])), -1][: len(cells[j]) + bool(old[j, -1] + new[j, -1])]
        words = [*cells[j], "a rarer level"][: len(at)]
        return words, old[j, at] / old[j].sum(), new[j, at] / new[j].sum()

    return _Cells(names, old, new, conditions)


def _entries(own: Comparison, table: Table, shares: Floats) -> _Cells:
    if table.sparse is None:
        counts = np.array([np.count_nonzero(values) for values in table.numbers.columns()])
    else:
        counts = np.bincount(table.sparse.indices, minlength=len(shares))
    old = np.c_[shares, 1 - shares] * own.n_sampled
    new = np.c_[counts, table.n_rows - counts].astype(np.float64)
    return _Cells(
        table.names, old, new, lambda j: (["not zero"], shares[[j]], counts[[j]] / table.n_rows)
    )


def _sample(context: DriftContext) -> Table:
    own, table = context.comparison, context.comparison.table
    size = int(np.clip(_MOST_CELLS // (table.numbers.width + 1), own.n_sampled, MOST_ROWS))
    if table.n_rows > size:
        table = table.take(spread_rows(table.n_rows, size, context.rng()))
    if own.inputs.drops_nulls:  # as the profile's rows were
        nulls = [table.null_number_rows(), *(c.nulls() for c in table.categories.values())]
        if len(complete := np.flatnonzero(~np.any(nulls, axis=0))):
            return table.take(complete)
    return table


def run(context: DriftContext) -> Iterator[Finding]:
    own, table, shifted = context.comparison, _sample(context), []
    if (shares := own.profile.nonzero_shares) is not None:
        parts = [_entries(own, table, shares)]
    else:
        parts = [_numbers(own, table), _levels(own, table)]
    for cells in parts:
        index = stability_index(cells.old, cells.new)
        is_clear = homogeneity(cells.old, cells.new) < 2 * LEVEL / len(table.names)
        for j in np.flatnonzero(is_clear & (index >= _LEAST_INDEX)).tolist():
            if cells.names[j] not in own.unused and cells.names[j] != own.time:
                shifted.append((float(index[j]), cells.names[j], partial(cells.conditions, j)))
    if not shifted:
        return
    shifted.sort(key=lambda found: -found[0])
    (size, worst, conditions), names = shifted[0], [name for _, name, _ in shifted]
    words, old, new = conditions()
    order = np.argsort(-np.abs(new - old), kind="stable")
    top, shown = order[0], np.sort(order[:12])
    series = {"training": old[shown], "these rows": new[shown]}
    yield Finding(
        "covariate_shift",
        graded(size, _LARGE_INDEX, _HUGE_INDEX),
        tuple(names),
        size,
        f"{worst!r} has shifted: it was {words[top]} in {percent(old[top])} of training rows, and "
        f"is in {percent(new[top])} of these (population stability index {size:.2f})."
        f"{others(names)} Scores measured in training may not hold for these rows.",
        "Check that the column is measured as it was. Then pass y to drift, to see whether "
        "predictions still hold, or fit again on rows like these.",
        breaks="scores",
        draw=partial(
            pictures.paired_bars, [words[k] for k in shown], series, f"share of rows, by {worst}"
        ),
    )
