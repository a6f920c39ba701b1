"""The sweep's tables. A new seed gives a new width, and new shapes, units and effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special

DENSE = ("numpy", "pandas", "polars", "mixed")
KINDS = (*DENSE, "sparse")
FACTORS = {"region": 6, "make": 25, "band": 3}  # the text columns of `mixed`, and their levels
_ENTRIES_A_ROW = 15


@dataclass
class Table:
    X: Any
    y: np.ndarray | None

    def head(self, rows: int) -> Any:
        return self.X.iloc[:rows] if isinstance(self.X, pd.DataFrame) else self.X[:rows]


def make_table(kind: str, rows: int, response: str | None, seed: int) -> Table:
    rng = np.random.default_rng(seed)
    X, signal = _words(rng, rows) if kind == "sparse" else _numbers(rng, rows)
    if kind in ("pandas", "mixed"):
        X = pd.DataFrame(X).add_prefix("x")
    if kind == "polars":
        import polars

        X = polars.DataFrame(X)
    if kind == "mixed":
        for name, size in FACTORS.items():
            codes = rng.integers(0, size, rows)
            X[name] = pd.Series(np.char.add(name, np.arange(size).astype(str))).array.take(codes)
            signal += rng.normal(0, 0.3, size)[codes]
    return Table(X, _respond(rng, signal, response))


def _numbers(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated columns in five overlapping clusters, a third of them skewed."""
    width = int(rng.integers(8, 25))
    mixing = np.eye(width) + rng.normal(0, 0.5 / np.sqrt(width), (width, width))
    centres, effects = rng.normal(0, 0.7, (5, width)), rng.normal(size=width)
    units = 10 ** rng.uniform(-0.3, 0.3, width)
    X = rng.normal(size=(rows, width)) @ mixing
    X += centres[rng.integers(0, 5, rows)]
    signal = X @ effects / np.linalg.norm(effects) + 0.4 * np.sin(2 * X[:, 0])
    X[:, ::3] = np.exp(0.4 * X[:, ::3])
    X *= units
    return X, signal - signal.mean()


def _words(rng: np.random.Generator, rows: int) -> tuple[Any, np.ndarray]:
    """Counts of words, of which a few are common and most are rare."""
    width = int(rng.integers(40, 60)) if rows < 2000 else int(rng.integers(400, 600))
    effects = rng.normal(size=width)
    entries = rows * (_ENTRIES_A_ROW // 3 if rows < 2000 else _ENTRIES_A_ROW)
    words = (width * rng.random(entries) ** 2).astype(np.int32)
    owners = rng.integers(0, rows, entries, dtype=np.int32)
    X = scipy.sparse.csr_matrix((np.ones(entries), (owners, words)), shape=(rows, width))
    signal = X @ effects
    return X, (signal - signal.mean()) / signal.std()


def _respond(rng: np.random.Generator, signal: np.ndarray, kind: str | None) -> np.ndarray | None:
    if kind == "amount":
        return signal + rng.normal(size=len(signal))
    if kind == "count":
        return rng.poisson(np.exp(0.4 * signal)).astype(float)
    if kind == "class":
        return (rng.random(len(signal)) < scipy.special.expit(signal)).astype(int)
    if kind == "classes":
        return np.digitize(signal + rng.logistic(size=len(signal)), [-1.3, 0, 1.3])
    return None
