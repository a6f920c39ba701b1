"""A small description of each training column, kept so that later data can be compared with it."""

import functools
from collections.abc import Collection

import numpy as np

from surefit._data.categories import Level
from surefit._data.memory import ADDRESS, KIND, STRIDE, read_values
from surefit._data.numbers import Numbers
from surefit._data.table import Table
from surefit._runtime.compiling import kernel
from surefit._saved import record
from surefit._types import Floats, Integers

_SAMPLED_ROWS = 1024
_MOST_SAMPLED_CELLS = 1_000_000
_QUANTILES = 17
_MOST_LEVELS = 32


@record
class LevelShares:
    """The commonest levels of a categorical column."""

    levels: tuple[Level, ...]
    shares: Floats


@record
class Profile:
    """From evenly spaced rows. Each column is sorted alone, so no training row can be rebuilt."""

    quantiles: Floats  # (numeric column, quantile), evenly spaced; nulls sort last
    nonzero_shares: Floats | None  # of sparse columns
    categories: dict[str, LevelShares]

    @classmethod
    def of(cls, table: Table, text: Collection[str] = ()) -> "Profile":
        """Columns of `text` are left out, since their levels are the training texts."""
        numbers = table.numbers
        wanted = max(_QUANTILES, min(_SAMPLED_ROWS, _MOST_SAMPLED_CELLS // (numbers.width + 1)))
        step = -(-table.n_rows // wanted)
        nonzero_shares = None
        if table.sparse is not None:
            sample = table.sparse[::step]
            nonzero_shares = (
                np.bincount(sample.indices, minlength=sample.shape[1]) / sample.shape[0]
            )
        categories = {}
        for name, (codes, levels) in table.categories.items():
            if name in text:
                continue
            counts = np.bincount(codes[::step])
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            shares = counts[common] / counts.sum()
            categories[name] = LevelShares(tuple(levels[code] for code in common), shares)
        return cls(_quantiles(numbers, step), nonzero_shares, categories)


def _quantiles(numbers: Numbers, step: int) -> Floats:
    sample = np.empty((numbers.width, -(-numbers.n_rows // step)))
    _read_every(numbers.layout, step, sample)
    sample.sort()
    return sample.take(_even_ranks(sample.shape[1]), axis=1)


@functools.lru_cache(maxsize=8)
def _even_ranks(size: int) -> Integers:
    return np.linspace(0, size - 1, _QUANTILES).round().astype(np.intp)


@kernel
def _read_every(layout: Integers, step: int, sample: Floats) -> None:
    for column in range(len(layout)):
        address, stride = layout[column, ADDRESS], layout[column, STRIDE] * step
        read_values(address, stride, layout[column, KIND], sample.shape[1], sample[column])
