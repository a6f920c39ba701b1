"""The named jobs."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import xlogy

from benchmarks import (
    boosting,
    contenders,
    devices,
    explanations,
    forests,
    inference,
    kernels,
    one_pass,
    paths,
    tables,
    unsupervised,
)
from benchmarks.measure import Job
from benchmarks.tables import Data

_CONTENDERS = {
    "surefit": contenders.surefit,
    "glum": contenders.glum,
    "sklearn": contenders.scikit_learn("default"),
    "sklearn cholesky": contenders.scikit_learn("cholesky"),
    "sklearn newton": contenders.scikit_learn("newton-cholesky"),
    "sklearn lbfgs": contenders.scikit_learn("lbfgs"),
    "sklearnex": contenders.sklearnex,
    "statsmodels": contenders.statsmodels,
}
_LINEAR = ("sklearnex", "sklearn cholesky", "sklearn")
_LOGISTIC = ("glum", "sklearn newton", "sklearn lbfgs", "sklearnex")
_GLM = ("glum", "sklearn newton")


def mean_deviance(data: Data, mu: np.ndarray) -> float:
    y = data.y
    if data.family == "gaussian":
        return float(np.mean((y - mu) ** 2))
    if data.family == "multinomial":
        return float(-2 * np.mean(np.log(mu[np.arange(len(y)), y.astype(int)])))
    if data.family == "binomial":
        return float(-2 * np.mean(xlogy(y, mu) + xlogy(1 - y, 1 - mu)))
    if data.family == "gamma":
        return float(2 * np.mean(y / mu - 1 - np.log(y / mu)))
    return float(2 * np.mean(xlogy(y, y / mu) - y + mu))


def _job(text: str, target: float, data: Callable[[], Data], peers: tuple[str, ...]) -> Job:
    chosen = {name: _CONTENDERS[name] for name in ("surefit", *peers)}
    return Job(text, target, data, chosen, mean_deviance)


def _dense(
    n: int, p: int, family: str, peers: tuple[str, ...], target: float = 1, **options
) -> Job:
    text = f"{family}, {n:,} x {p:,}" + "".join(f", {k} {v}" for k, v in options.items())
    return _job(text, target, partial(tables.dense, n, p, family, **options), peers)


def _real(
    name: str, response: str, family: str, peers: tuple[str, ...], target: float = 1, **options
) -> Job:
    data = partial(tables.real, name, response, family, **options)
    return _job(f"{family}, from the raw frame", target, data, peers)


JOBS = {
    "least_squares": _dense(600_000, 100, "gaussian", _LINEAR, target=2),
    "logistic": _dense(400_000, 100, "binomial", _LOGISTIC, target=6),
    "poisson_factors": _job(
        "poisson, 1,000,000 rows, 9 factors, 346 levels", 4,
        partial(tables.factors, 1_000_000, (5, 10, 15, 20, 30, 46, 60, 70, 90)), _GLM,
    ),
    "insurance": _real(
        "insurance", "ClaimNb", "poisson", _GLM, 3,
        drop=("IDpol", "ClaimAmount"), exposure="Exposure"
    ),
    **{
        f"small_{family}": _dense(200, 5, family, ("statsmodels",))
        for family in ("gaussian", "binomial", "poisson")
    },
    "small_frame": _job(
        "gaussian, 200 x 5, pandas", 1,
        lambda: tables.as_frame(tables.dense(200, 5, "gaussian")), ("statsmodels",),
    ),
    "small_formula": _job(
        "poisson, 200 rows, formula", 1,
        partial(tables.with_formula, 200, "poisson"), ("statsmodels",)
    ),
    "least_squares_frame": _job(
        "gaussian, 600,000 x 100, pandas", 2,
        lambda: tables.as_frame(tables.dense(600_000, 100, "gaussian")), _LINEAR[:2],
    ),
    "least_squares_narrow": _dense(3_000_000, 5, "gaussian", _LINEAR),
    "least_squares_broad": _dense(20_000, 1_000, "gaussian", _LINEAR[:2]),
    "least_squares_wide": _dense(300, 10_000, "gaussian", ("sklearn",)),
    "ridge_wide": _dense(300, 10_000, "gaussian", ("sklearn",), alpha=0.1),
    "logistic_uncorrelated": _dense(400_000, 100, "binomial", _LOGISTIC, correlation=0),
    "logistic_medium": _dense(20_000, 30, "binomial", _LOGISTIC),
    "gamma": _dense(1_000_000, 10, "gamma", _GLM),
    "sparse": _job(
        "binomial, sparse 200,000 x 500", 1,
        partial(tables.sparse, 200_000, 500, 10), _LOGISTIC[:3],
    ),
    "sparse_ridge": _job(
        "binomial, sparse 50,000 x 100,000, alpha 1e-5", 1,
        partial(tables.sparse, 50_000, 100_000, 30, alpha=1e-5), ("sklearn lbfgs",),
    ),
    "adult": _real("adult", "income", "binomial", _GLM, drop=("fnlwgt", "split", "education_num")),
    "ames": _real("ames", "Sale_Price", "gaussian", ("sklearn",)),
    "diamonds": _real("diamonds", "price", "gaussian", _LINEAR),
    "letter": _real("letter", "letter", "multinomial", ("sklearn newton",)),
    **boosting.JOBS,
    **paths.JOBS,
    **inference.JOBS,
    **forests.JOBS,
    **explanations.JOBS,
    **unsupervised.JOBS,
    **kernels.JOBS,
    **one_pass.JOBS,
    **devices.JOBS,
}  # fmt: skip
