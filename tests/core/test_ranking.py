"""The quantiles in a model's profile, against NumPy's sort."""

import numpy as np
import pytest

from surefit._data.numbers import Numbers
from surefit._data.ranking import rank_columns
from surefit._runtime.compiling import frozen


@pytest.mark.parametrize("n_rows", [1, 2, 7, 8, 9, 17, 100, 129, 257, 300, 513, 777, 1024])
@pytest.mark.parametrize(("order", "dtype"), [("C", float), ("F", float), ("C", np.float32)])
def test_quantiles_and_counts(n_rows, order, dtype):
    random = np.random.default_rng(n_rows)
    X = np.array(random.normal(size=(2 * n_rows, 75)), dtype, order=order)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), np.nan, np.sort(X[:, 3])[::-1]
    for column, value in ((4, np.nan), (4, np.inf), (74, -np.inf), (74, np.nan)):
        X[random.random(len(X)) < 0.2, column] = value
    rows = frozen(np.sort(random.permutation(len(X))[:n_rows]))
    codes = random.integers(5, size=len(X))
    for blocks in ([X], [codes, X, codes > 2]):
        quantiles, at_most = rank_columns(Numbers(len(X), blocks).layout, rows, 17)
        for j, values in enumerate(np.column_stack(blocks)[rows].T):
            known = np.sort(values[~np.isnan(values)])
            ranks = np.floor(np.linspace(0, len(known) - 1, 17) + 0.5).astype(int)
            expected = known[ranks] if len(known) else np.full(17, np.nan)
            assert np.array_equal(quantiles[j], expected, equal_nan=True)
            assert np.array_equal(at_most[j], (known[:, None] <= expected).sum(axis=0))
