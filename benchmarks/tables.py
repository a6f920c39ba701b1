"""The benchmarks' data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass
class Data:
    X: Any
    y: np.ndarray
    family: str
    exposure: np.ndarray | None = None
    alpha: float = 0.0
    formula: str | None = None  # if so, X holds the response too


def _respond(rng: np.random.Generator, eta: np.ndarray, family: str) -> np.ndarray:
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    if family == "binomial":
        return (rng.random(len(eta)) < scipy.special.expit(eta)).astype(float)
    if family == "gamma":
        return rng.gamma(2.0, np.exp(0.5 * eta) / 2)
    return rng.poisson(np.exp(0.5 * eta - 1)).astype(float)


def dense(n: int, p: int, family: str, correlation: float = 0.9, alpha: float = 0.0) -> Data:
    """Neighbouring columns are correlated and, if so, units differ by up to ten times."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(p, n))
    for j in range(1, p):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    eta = rng.normal(size=p) @ X
    X *= 10 ** rng.uniform(-0.5, 0.5, (p, 1)) if correlation else 1
    y = _respond(rng, 1.5 * eta / eta.std(), family)
    return Data(np.ascontiguousarray(X.T), y, family, alpha=alpha)


def as_frame(data: Data) -> Data:
    data.X = pd.DataFrame(data.X).add_prefix("x")
    return data


def factors(n: int, sizes: tuple[int, ...]) -> Data:
    rng = np.random.default_rng(0)
    columns, eta = {}, np.zeros(n)
    for k, size in enumerate(sizes):
        codes = rng.choice(size, n, p=rng.dirichlet(np.full(size, 3.0)))
        columns[f"f{k}"] = pd.Categorical.from_codes(codes, [f"l{level}" for level in range(size)])
        eta += rng.normal(0, 0.4, size)[codes]
    return Data(pd.DataFrame(columns), _respond(rng, eta, "poisson"), "poisson")


def sparse(n: int, p: int, per_row: int, alpha: float = 0.0) -> Data:
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((n, p), density=per_row / p, format="csr", rng=rng)
    eta = X @ rng.normal(size=p)
    y = _respond(rng, 1.5 * (eta - eta.mean()) / eta.std(), "binomial")
    return Data(scipy.sparse.csr_matrix(X), y, "binomial", alpha=alpha)


def real(
    name: str, target: str, family: str, drop: tuple[str, ...] = (), exposure: str = ""
) -> Data:
    frame = pd.read_parquet(SHARED / f"{name}.parquet").drop(columns=list(drop)).dropna()
    y = frame.pop(target)
    y = y.to_numpy(float) if y.dtype.kind in "fi" else pd.factorize(y, sort=True)[0].astype(float)
    return Data(frame, y, family, frame.pop(exposure).to_numpy() if exposure else None)


def with_formula(n: int, family: str) -> Data:
    data = as_frame(dense(n, 3, family))
    data.X["g"], data.X["y"] = np.resize(["ash", "elm", "oak"], n), data.y
    data.formula = "y ~ x0 + I(x1**2) + x2 * C(g)"
    return data
