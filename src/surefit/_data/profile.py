"""A small description of each training column, kept so that later data can be compared with it."""

import functools
import math
from collections.abc import Collection

import numpy as np

from surefit._data.categories import Categories, Level
from surefit._data.device import DeviceNumbers
from surefit._data.numbers import Numbers
from surefit._data.ranking import rank_columns
from surefit._data.table import Table
from surefit._runtime.compiling import frozen
from surefit._saved import record
from surefit._types import Floats, Integers

N_QUANTILES = 17
MOST_LEVELS = 32
_SAMPLED_ROWS = 1024
_MOST_SAMPLED_CELLS = 1_000_000
_JITTER = np.random.default_rng(0).random(_SAMPLED_ROWS)


@record
class LevelShares:
    """The commonest levels of a categorical column, and its nulls."""

    levels: tuple[Level, ...]
    shares: Floats

    def is_valid(self) -> bool:
        return self.shares.shape == (len(self.levels),)

    @classmethod
    def of(cls, column: Categories, rows: Integers) -> "LevelShares":
        counts = np.bincount(column.codes[rows], minlength=len(column.levels))
        common = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
        if (
            column.levels[-1] is None
            and len(counts) > MOST_LEVELS
            and len(counts) - 1 not in common
        ):
            common[-1] = len(counts) - 1
        return cls(tuple(column.levels[code] for code in common), counts[common] / len(rows))


@record
class Profile:
    """From a spread of rows. Each column is sorted alone, so no training row can be rebuilt.

    The oldest files lack `at_most`. Their quantiles are of all sampled values, with nulls last.
    """

    quantiles: Floats  # (numeric column, quantile), evenly spaced among the values that are known
    nonzero_shares: Floats | None  # of sparse columns
    categories: dict[str, LevelShares]
    at_most: Integers | None = None  # how many sampled values do not exceed each quantile

    def is_valid(self) -> bool:
        shape = self.quantiles.shape
        return shape[1:] == (N_QUANTILES,) and (self.at_most is None or self.at_most.shape == shape)

    @classmethod
    def of(cls, table: Table, text: Collection[str] = ()) -> "Profile":
        """Columns of `text` are left out, since their levels are the training texts."""
        rows = _spread(table.n_rows, _sample_size(table.n_rows, table.numbers.width))
        nonzero_shares = None
        if table.sparse is not None:
            sample = table.sparse if len(rows) == table.n_rows else table.sparse[rows]
            nonzero_shares = np.bincount(sample.indices, minlength=sample.shape[1]) / len(rows)
        categories = {
            name: LevelShares.of(column, rows)
            for name, column in table.categories.items()
            if name not in text
        }
        quantiles, at_most = _quantiles(table.numbers, rows)
        return cls(quantiles, nonzero_shares, categories, at_most)

    def n_sampled(self, n_rows: int) -> int:
        """Of a training table with this many rows."""
        size = _sample_size(n_rows, len(self.quantiles))
        return size if self.at_most is not None else math.ceil(n_rows / math.ceil(n_rows / size))


def _sample_size(n_rows: int, width: int) -> int:
    return min(n_rows, max(N_QUANTILES, min(_SAMPLED_ROWS, _MOST_SAMPLED_CELLS // (width + 1))))


@functools.lru_cache(maxsize=16)
def _spread(n_rows: int, size: int) -> Integers:
    """A random row from each stretch. Any regular spacing misses phases of some periodic column."""
    edges = np.arange(size + 1, dtype=np.int64) * n_rows // size
    return frozen(edges[:-1] + (_JITTER[:size] * np.diff(edges)).astype(np.int64))


def _quantiles(numbers: Numbers, rows: Integers) -> tuple[Floats, Integers]:
    if isinstance(numbers, DeviceNumbers) and numbers.device.is_processor:  # kernels sort sooner
        numbers, rows = numbers.take(rows).on_host(), frozen(np.arange(len(rows)))
    if isinstance(numbers, DeviceNumbers):
        ranks = np.floor(np.linspace(0, len(rows) - 1, N_QUANTILES) + 0.5).astype(np.int64)
        return numbers.take(rows).ranked(ranks)
    return rank_columns(numbers.layout, rows, N_QUANTILES)
