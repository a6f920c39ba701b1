"""The sampled rows' features in a few bins each, so that one pass screens them all."""

from typing import NamedTuple

import numpy as np

from surefit._checks.context import Context
from surefit._checks.finding import Skip
from surefit._data.categories import Categories
from surefit._data.table import Table
from surefit._runtime.compiling import kernel
from surefit._types import Array, Floats

N_BINS = 16  # the last holds nulls, or a factor's rarer levels
_CUTS = np.array([0.01, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.96, 0.99])
_LEAST_ROWS_FOR_TAILS = 2_000
_ROWS_IN_A_BIN = 40
_SORTED_ROWS = 1_000
_MOST_SPARSE_COLUMNS = 100


class Binned(NamedTuple):
    names: list[str]  # the numeric features, then the factors
    numbers: Floats  # (numeric feature, row)
    factors: list[Categories]
    codes: Array  # (feature, row)

    def values(self, name: str) -> Floats | Categories:
        k = self.names.index(name)
        return self.numbers[k] if k < len(self.numbers) else self.factors[k - len(self.numbers)]


def number_codes(numbers: Floats) -> Array:
    """The bin of each entry of a (feature, row) matrix, by quantiles. Many rows get finer tails."""
    n_rows = numbers.shape[1]
    n_even = min(max(n_rows // _ROWS_IN_A_BIN, 3), 10)
    cuts = _CUTS if n_rows >= _LEAST_ROWS_FOR_TAILS else np.arange(1, n_even) / n_even
    ordered = np.sort(numbers[:, :: -(-n_rows // _SORTED_ROWS)])
    codes = np.empty(numbers.shape, np.uint8)
    edges = ordered.take((cuts * ordered.shape[1] - 0.5).astype(np.intp), axis=1)
    _count_edges_below(np.require(numbers, None, ["C", "W"]), edges, codes)
    return codes


@kernel
def _count_edges_below(numbers: Floats, edges: Floats, codes: Array) -> None:
    for feature in range(len(numbers)):
        values, own = numbers[feature], codes[feature]
        for row in range(len(own)):
            own[row] = 0 if values[row] == values[row] else N_BINS - 1
        for edge in edges[feature]:
            for row in range(len(own)):
                own[row] += np.uint8(values[row] > edge)


def _level_codes(factor: Categories) -> Array:
    if len(factor.levels) <= N_BINS:
        return factor.codes
    bins = np.full(len(factor.levels), N_BINS - 1, np.uint8)
    bins[np.argsort(-factor.totals(), kind="stable")[: N_BINS - 1]] = np.arange(N_BINS - 1)
    return bins[factor.codes]


def _numbers_of(table: Table) -> tuple[list[str], Floats]:
    """Of a sparse matrix, the columns with the most entries."""
    if (sparse := table.sparse) is not None:
        entries = np.bincount(sparse.indices, minlength=sparse.shape[1])
        chosen = np.sort(np.argsort(-entries, kind="stable")[:_MOST_SPARSE_COLUMNS])
        return [table.names[k] for k in chosen], sparse[:, chosen].T.toarray("C")
    numbers, start = np.empty((table.numbers.width, table.n_rows)), 0
    for block in table.numbers.blocks:
        stop = start + (block.shape[1] if block.ndim == 2 else 1)
        numbers[start:stop], start = block.T, stop
    return list(table.numeric_names), numbers


def binned(context: Context) -> Binned:
    """Columns of text are left out. Ask for it through `context.shared`."""
    table, text = context.table, context.text_columns
    names, numbers = _numbers_of(table)
    factors = {name: column for name, column in table.categories.items() if name not in text}
    if not (names or factors):
        raise Skip("the model has no column of numbers or categories.")
    codes = np.empty((len(names) + len(factors), table.n_rows), np.uint8)
    codes[: len(names)] = number_codes(numbers)
    for k, factor in enumerate(factors.values(), len(names)):
        codes[k] = _level_codes(factor)
    return Binned([*names, *factors], numbers, list(factors.values()), codes)


def bin_totals(codes: Array, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The sums of two vectors, each as (feature, bin)."""
    totals = np.zeros((len(codes), 2, N_BINS, 2))
    first, second = (np.require(vector, np.float64, ["C", "W"]) for vector in (first, second))
    _add_by_bin(np.ascontiguousarray(codes), first, second, totals)
    sums = totals[:, 0] + totals[:, 1]
    return sums[..., 0], sums[..., 1]


@kernel
def _add_by_bin(codes: Array, first: Floats, second: Floats, totals: Floats) -> None:
    for feature in range(len(codes)):
        for row in range(codes.shape[1]):
            # Neighbouring rows add to different copies, so that none waits for the one before.
            copy, code = row & 1, codes[feature, row]
            totals[feature, copy, code, 0] += first[row]
            totals[feature, copy, code, 1] += second[row]


def between_bins(codes: Array, weighted: Floats, weight: Floats) -> tuple[Floats, Array]:
    """By feature: the sum of squares of `weighted / weight` between its bins, and their df."""
    sums, weights = bin_totals(codes, weighted, weight)
    is_used = weights > 0
    squares = (sums * sums / np.where(is_used, weights, 1)).sum(axis=1)
    return squares - sums[0].sum() ** 2 / weights[0].sum(), is_used.sum(axis=1) - 1
