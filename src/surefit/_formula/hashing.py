"""Terms with too many levels or words to name, hashed into one sparse block."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import murmurhash3_32

from surefit._data.categories import Categories, Level
from surefit._data.columns import Column
from surefit._data.table import Table
from surefit._formula.factors import evaluate
from surefit._formula.parsing import Name
from surefit._saved import record
from surefit._types import Array
from surefit.errors import DataError

MOST_BUCKETS = 2**28
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@record
class HashedText:
    column: str
    options: dict[str, Any]  # of scikit-learn's `HashingVectorizer`

    def is_valid(self) -> bool:
        return set(self.options) == {"analyzer", "ngram_range", "lowercase", "stop_words", "norm"}

    def encode(self, table: Table, n_buckets: int) -> Any:
        from sklearn.feature_extraction.text import HashingVectorizer

        if not isinstance(texts := table.columns[self.column].values, Categories):
            raise DataError(f"Column {self.column!r} is given as text=, but holds no text.")
        vectoriser = HashingVectorizer(n_features=n_buckets, alternate_sign=False, **self.options)
        found = vectoriser.transform(["" if text is None else str(text) for text in texts.levels])
        buckets = (found.indices + _key(self.column) % n_buckets) % n_buckets
        return scipy.sparse.csr_array((found.data, buckets, found.indptr), found.shape)[texts.codes]


@record
class HashedVariable:
    """Each product of factors and numbers makes one entry in a row, and a text one for each word.

    This map is part of the file format.
    """

    n_buckets: int
    products: tuple[tuple[tuple[str, bool], ...], ...]  # of `Name`s
    texts: tuple[HashedText, ...]

    label, is_column = "hashed", True

    def is_valid(self) -> bool:
        return 0 < self.n_buckets <= MOST_BUCKETS and all(self.products) and bool(self.parts)

    @property
    def parts(self) -> list[Name]:
        named = [Name(*name) for product in self.products for name in product]
        return named + [Name(text.column, True) for text in self.texts]

    def names(self, reduced: bool) -> list[str]:
        return [f"{self.label}[{bucket}]" for bucket in range(self.n_buckets)]

    def encode(self, table: Table) -> Any:
        """A CSR array, whose rows may be unsorted and hold a column twice."""
        blocks = [text.encode(table, self.n_buckets) for text in self.texts]
        if self.products:
            blocks.append(self._entries(table))
        return sum(blocks[1:], blocks[0])

    def _entries(self, table: Table) -> Any:
        names = dict.fromkeys(Name(*name) for product in self.products for name in product)
        found = {name: _keys_or_numbers(evaluate(name, table)) for name in names}
        shape = table.n_rows, len(self.products)
        buckets, values = np.empty(shape, np.int32), np.ones(shape)
        for k, product in enumerate(self.products):
            keys = np.full(table.n_rows, _key(":".join(label for label, _ in product)), np.uint64)
            for part in (found[Name(*name)] for name in product):
                if part.dtype == np.uint64:
                    keys = (keys ^ part) * _MIXER
                else:
                    values[:, k] *= part
            # The high bits are the well mixed ones.
            buckets[:, k] = (keys >> np.uint64(32)) * np.uint64(self.n_buckets) >> np.uint64(32)
        bounds = np.arange(table.n_rows + 1) * len(self.products)
        entries = values.ravel(), buckets.ravel(), bounds
        return scipy.sparse.csr_array(entries, shape=(table.n_rows, self.n_buckets))


def _key(level: Level) -> int:
    """3, 3.0 and "3" are one level, since a null or a reader can change a chunk's type."""
    if isinstance(level, float) and level.is_integer():
        level = int(level)
    text = "\0" if level is None else str(level)
    return int(murmurhash3_32(text.encode(errors="surrogatepass"), positive=True))


def _keys_or_numbers(column: Column) -> Array:
    if not isinstance(values := column.values, Categories):
        return values.astype(np.float64, copy=False)
    return np.fromiter(map(_key, values.levels), np.uint64, len(values.levels))[values.codes]
