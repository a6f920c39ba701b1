"""Penalised paths. Every contender gets the same alphas and unscaled columns.

adelie needs NumPy 1, so run it in an environment of its own, with PYTHONPATH=src.
"""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit

from benchmarks import tables
from benchmarks.measure import Job

_COMPARED = slice(9, None, 10)  # the alphas whose objectives are averaged


@dataclass
class Problem:
    X: Any
    y: np.ndarray
    family: str
    least_share: float

    def __post_init__(self) -> None:
        matrix = self.matrix()
        top = np.abs(matrix.T @ (self.y - self.y.mean())).max() / len(self.y)
        self.spread = self.y.std()
        self.alphas = top * np.geomspace(1, self.least_share, 100)

    def matrix(self) -> Any:
        if not isinstance(self.X, pd.DataFrame):
            return self.X
        parts = [np.eye(len(self.X[name].cat.categories)) for name in self.X]
        codes = [self.X[name].cat.codes.to_numpy() for name in self.X]
        return scipy.sparse.hstack(
            [scipy.sparse.csr_matrix(part)[own] for part, own in zip(parts, codes, strict=True)],
            "csr",
        )

    def objective(self, found: tuple[Any, np.ndarray]) -> float:
        coefs, y = scipy.sparse.csr_matrix(found[0])[_COMPARED].toarray(), self.y[:, None]
        eta = self.matrix() @ coefs.T + np.ravel(found[1])[_COMPARED]
        if self.family == "gaussian":
            loss = (y - eta) ** 2 / 2
        else:
            loss = (np.exp(eta) if self.family == "poisson" else np.logaddexp(0, eta)) - y * eta
        return float(np.mean(loss.mean(0) + self.alphas[_COMPARED] * np.abs(coefs).sum(1)))


def _respond(X: Any, family: str, n_useful: int, least_share: float) -> Problem:
    rng = np.random.default_rng(1)
    eta = X @ (rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < n_useful / X.shape[1]))
    eta = 2 * (eta - eta.mean()) / eta.std()
    y = (
        eta + rng.normal(size=len(eta))
        if family == "gaussian"
        else 1.0 * (rng.random(len(eta)) < expit(eta))
    )
    return Problem(X, y, family, least_share)


def dense(n: int, p: int, family: str = "gaussian") -> Problem:
    X = np.random.default_rng(0).normal(size=(p, n))
    for j in range(1, p):
        X[j] = 0.5 * X[j - 1] + 0.75**0.5 * X[j]
    return _respond(np.ascontiguousarray(X.T), family, min(p // 2, 40), 1e-2 if n < p else 1e-3)


def factors() -> Problem:
    data = tables.factors(300_000, (5, 10, 15, 20, 30, 46, 60, 70, 90))
    return Problem(data.X, data.y, "poisson", 1e-3)


def messages() -> Problem:
    from sklearn.feature_extraction.text import TfidfVectorizer

    frame = pd.read_parquet(tables.SHARED / "sms_spam.parquet")
    y = 1.0 * (frame.pop("label") == "spam").to_numpy()
    return Problem(TfidfVectorizer().fit_transform(frame.iloc[:, 0]), y, "binomial", 1e-2)


def words(family: str, n: int = 100_000, p: int = 500_000, per_row: int = 50) -> Problem:
    rng = np.random.default_rng(0)
    columns = (p ** rng.random(n * per_row)).astype(np.int32) - 1
    rarity = np.log(2 + columns) / 10
    X = scipy.sparse.csr_matrix((rarity, (np.arange(n).repeat(per_row), columns)), (n, p))
    return _respond(X, family, p // 10, 1e-2)


def scattered(family: str) -> Problem:
    X = scipy.sparse.random(100_000, 500_000, 1e-4, "csr", random_state=np.random.default_rng(0))
    return _respond(X, family, 2000, 5e-2)


def surefit(problem: Problem) -> Any:
    import surefit as sf

    path = sf.regularization_path(
        problem.X, problem.y, problem.family, alphas=problem.alphas, standardize=False
    )
    return lambda: (path.sparse_coefs, path.intercepts)


def adelie(problem: Problem, n_threads: int = 1) -> Any:
    import adelie as ad

    X = problem.matrix()
    if scipy.sparse.issparse(X):
        X = ad.matrix.sparse(X.tocsc(), n_threads=n_threads)
    else:
        X = np.asfortranarray(X)
    state = ad.grpnet(
        X, getattr(ad.glm, problem.family)(problem.y), lmda_path=problem.alphas, early_exit=False,
        progress_bar=False, n_threads=n_threads,
    )  # fmt: skip
    return lambda: (state.betas, state.intercepts)


def adelie_threaded(problem: Problem) -> Any:
    return adelie(problem, os.cpu_count())


def scikit_learn(problem: Problem) -> Any:
    from sklearn.linear_model import lasso_path

    means, level = problem.X.mean(0), problem.y.mean()
    coefs = lasso_path(problem.X - means, problem.y - level, alphas=problem.alphas)[1].T
    return lambda: (coefs, level - coefs @ means)


def celer(problem: Problem) -> Any:
    from celer import celer_path

    means, level = problem.X.mean(0), problem.y.mean()
    coefs = celer_path(
        np.asfortranarray(problem.X - means),
        problem.y - level,
        "lasso",
        alphas=problem.alphas,
        tol=1e-4,
    )[1].T
    return lambda: (coefs, level - coefs @ means)


def skglm(problem: Problem) -> Any:
    from skglm import Lasso, SparseLogisticRegression

    X = problem.X.tocsc() if scipy.sparse.issparse(problem.X) else np.asfortranarray(problem.X)
    model = (Lasso if problem.family == "gaussian" else SparseLogisticRegression)(warm_start=True)
    coefs, intercepts = [], []
    for alpha in problem.alphas:
        model.set_params(alpha=alpha, tol=1e-3 * alpha).fit(X, problem.y)
        coefs.append(scipy.sparse.csr_matrix(model.coef_.ravel()))
        intercepts.append(np.ravel(model.intercept_).copy())
    return lambda: (scipy.sparse.vstack(coefs), intercepts)


def glum(problem: Problem) -> Any:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family=problem.family, l1_ratio=1, alpha_search=True, alpha=problem.alphas.tolist()
    ).fit(problem.X, problem.y)
    return lambda: (model.coef_path_, model.intercept_path_)


def _tuned(name: str, problem: Problem) -> Any:
    from sklearn.linear_model import LassoCV, LogisticRegressionCV

    import surefit as sf

    if problem.family == "gaussian":
        model = sf.Lasso() if name == "surefit" else LassoCV(cv=10, n_jobs=-1)
    elif name == "surefit":
        model = sf.LogisticRegression(alpha="cv", l1_ratio=float(problem.l1_ratio))
    else:
        solver = "liblinear" if problem.l1_ratio else "lbfgs"
        model = LogisticRegressionCV(
            cv=10, scoring="neg_log_loss", l1_ratios=[problem.l1_ratio], solver=solver, n_jobs=-1
        )
    half = len(problem.y) // 2
    model.fit(problem.halves[0], problem.y[:half])
    return lambda: (
        model.predict if problem.family == "gaussian" else lambda X: model.predict_proba(X)[:, 1]
    )(problem.halves[1])


def _halved(make: Any, l1_ratio: int) -> Problem:
    problem = make()
    half = len(problem.y) // 2
    problem.halves, problem.l1_ratio = (problem.X[:half], problem.X[half:]), l1_ratio
    return problem


def _squared_error(problem: Problem, predicted: np.ndarray) -> float:
    return float(np.mean((problem.y[-len(predicted) :] - predicted) ** 2))


def _path(text: str, make: Any, *peers: Any) -> Job:
    return Job(
        text,
        2,
        make,
        {f.__name__: f for f in (surefit, adelie, adelie_threaded, *peers)},
        Problem.objective,
        "mean objective",
    )


def _cv(text: str, make: Any, l1_ratio: int = 1) -> Job:
    contenders = {name: partial(_tuned, name) for name in ("surefit", "sklearn")}
    return Job(
        f"ten folds, {text}",
        3,
        partial(_halved, make, l1_ratio),
        contenders,
        _squared_error,
        "held-out error",
    )


def _at_one_alpha(library: str, kind: str, step: int, problem: Problem) -> Any:
    from sklearn import linear_model

    import surefit as sf

    alpha, X, y = problem.alphas[step], problem.X, problem.y
    l1, l2 = alpha * np.array({"Lasso": (1, 0), "ElasticNet": (0.5, 0.5), "Ridge": (0, 1)}[kind])
    l2 /= problem.spread if l1 else 1  # surefit's elastic net is glmnet's
    if library == "surefit":
        model = getattr(sf, kind)(alpha, standardize=False)
    elif l1:
        model = linear_model.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2))
    else:
        model = linear_model.Ridge(l2 * len(y))
    coef = model.fit(X, y).coef_
    return lambda: (
        np.mean((y - model.predict(X)) ** 2) / 2 + l1 * abs(coef).sum() + l2 / 2 * coef @ coef
    )


def _single(kind: str, n: int, p: int, step: int) -> Job:
    return Job(
        f"{kind}, {n:,} x {p:,}, at alpha {step} of a path's 100",
        1,
        partial(dense, n, p),
        {name: partial(_at_one_alpha, name, kind, step) for name in ("surefit", "sklearn")},
        lambda _, objective: float(objective),
        "objective",
    )


_SHAPES = (200, 20), (100, 300), (100, 5000), (1000, 400), (2000, 900)
_SINGLES = {"lasso_few": ("Lasso", 10), "lasso_many": ("Lasso", 50), "net": ("ElasticNet", 30)}

JOBS = {
    **{
        f"single_{name}_{n}x{p}": _single(kind, n, p, step)
        for name, (kind, step) in _SINGLES.items()
        for n, p in _SHAPES
    },
    **{
        f"single_ridge_{n}x{p}": _single("Ridge", n, p, 90)
        for n, p in ((100, 300), (100, 5000), (2000, 3000))
    },
    "path_wide": _path("lasso, 500 x 20,000", partial(dense, 500, 20_000), celer, scikit_learn),
    "path_tall": _path("lasso, 50,000 x 500", partial(dense, 50_000, 500), scikit_learn),
    "path_small": _path("lasso, 200 x 10", partial(dense, 200, 10), scikit_learn),
    "path_logistic": _path("20,000 x 300", partial(dense, 20_000, 300, "binomial"), glum),
    "path_logistic_wide": _path("500 x 10,000", partial(dense, 500, 10_000, "binomial"), skglm),
    "path_factors": _path("poisson, 300,000 rows, 346 levels", factors, glum),
    "path_messages": _path("logistic, on sms_spam's words", messages, skglm),
    "path_words": _path("lasso, sparse 100,000 x 500,000", partial(words, "gaussian"), skglm),
    "path_words_logistic": _path("sparse 100,000 x 500,000", partial(words, "binomial"), skglm),
    "path_scattered": _path(
        "lasso, evenly sparse 100,000 x 500,000", partial(scattered, "gaussian"), skglm
    ),
    "cv_tall": _cv("lasso, 20,000 x 300", partial(dense, 40_000, 300)),
    "cv_wide": _cv("lasso, 300 x 5,000", partial(dense, 600, 5000)),
    "cv_logistic": _cv("logistic lasso, 10,000 x 100", partial(dense, 20_000, 100, "binomial")),
    "cv_logistic_ridge": _cv(
        "logistic ridge, 10,000 x 100", partial(dense, 20_000, 100, "binomial"), 0
    ),
}
