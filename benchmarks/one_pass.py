"""One pass by `partial_fit`, beside scikit-learn's SGD, judged against the exact fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit, xlogy

from benchmarks.measure import Job

_CHUNK_ROWS = 1_000_000


@dataclass
class Stream:
    chunks: list[tuple[Any, np.ndarray]]
    held_out: tuple[Any, np.ndarray]
    loss: str
    alpha: float


def _correlated(rng: np.random.Generator, width: int) -> np.ndarray:
    mixing = np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(*[np.arange(width)] * 2)))
    return rng.standard_normal((_CHUNK_ROWS, width)) @ mixing.T


def _words(rng: np.random.Generator, width: int, per_row: int = 20) -> Any:
    """Columns whose frequencies follow Zipf's law, and which are scattered as if by hashing."""
    ranks = (width ** rng.random(_CHUNK_ROWS * per_row)).astype(np.int64)
    columns = (ranks * 2_654_435_761 % width).astype(np.int32)
    bounds = np.arange(_CHUNK_ROWS + 1, dtype=np.int32) * per_row
    X = scipy.sparse.csr_array((np.ones(len(columns)), columns, bounds), (_CHUNK_ROWS, width))
    X.sum_duplicates()
    return X


def stream(loss: str, width: int, shift: float = 0, unscaled: bool = False) -> Stream:
    rng, is_sparse, chunks = np.random.default_rng(0), width > 1000, []
    coef = rng.normal(size=width if loss != "multinomial" else (width, 5))
    units = 10 ** rng.uniform(-3, 3, width) if unscaled else 1.0
    for number in range(11):
        X = (_words if is_sparse else _correlated)(rng, width)
        if not number:
            centre, spread = (X @ coef).mean(), (X @ coef).std() / 1.5
        eta = (X @ coef - centre) / spread + shift
        if loss == "multinomial":
            y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
        elif loss == "squared":
            y = eta + rng.normal(size=len(eta))
        else:
            y = rng.poisson(np.exp(eta)) if loss == "poisson" else rng.random(len(eta)) < expit(eta)
        chunks.append(((X + 3) * units if unscaled else X, y))
    return Stream(chunks[1:], chunks[0], loss, 1e-6 * is_sparse)


def _model(data: Stream) -> Any:
    import surefit as sf

    if data.loss == "hinge":
        return sf.LinearSVC(loss="hinge", tol=1e-3)
    if data.loss in ("squared", "poisson"):
        return sf.GLM("poisson" if data.loss == "poisson" else "gaussian", alpha=data.alpha)
    return sf.LogisticRegression(alpha=data.alpha)


def _scores(model: Any, data: Stream) -> np.ndarray:
    return getattr(model, "decision_function", model.predict)(data.held_out[0])


def _surefit(data: Stream) -> Callable[[], np.ndarray]:
    model = _model(data)
    for X, y in data.chunks:
        model.partial_fit(X, y)
    return partial(_scores, model, data)


def _scikit_learn(data: Stream, **options: Any) -> Callable[[], np.ndarray]:
    """It has no Poisson loss, so that job times its squared loss."""
    from sklearn.linear_model import SGDClassifier, SGDRegressor

    options |= {"alpha": data.alpha or 1e-4, "random_state": 0}
    if data.loss in ("squared", "poisson"):
        model, classes = SGDRegressor(**options), {}
    else:
        model = SGDClassifier("hinge" if data.loss == "hinge" else "log_loss", n_jobs=-1, **options)
        classes = {"classes": np.unique(data.chunks[0][1][:100_000])}
    for X, y in data.chunks:
        model.partial_fit(X, y, **classes)
    return partial(_scores, model, data)


def _mean_loss(data: Stream, score: np.ndarray) -> float:
    y = data.held_out[1]
    if data.loss == "multinomial":
        return np.mean(np.logaddexp.reduce(score, axis=1) - score[np.arange(len(y)), y])
    if data.loss == "squared":
        return np.mean((y - score) ** 2)
    if data.loss == "poisson":
        return np.mean(xlogy(y, y / score) - y + score)
    margin = np.where(y, score, -score)
    return np.mean((1 - margin).clip(0) if data.loss == "hinge" else np.logaddexp(0, -margin))


def _excess(data: Stream, score: np.ndarray) -> float:
    X, y = zip(*data.chunks, strict=True)
    whole = scipy.sparse.vstack(X) if scipy.sparse.issparse(X[0]) else np.vstack(X)
    exact = _scores(_model(data).fit(whole, np.concatenate(y)), data)
    return float(100 * (_mean_loss(data, score) / _mean_loss(data, exact) - 1))


def _job(loss: str, width: int, **options: Any) -> Job:
    text = f"{loss}, 10,000,000 x {width:,}" + "".join(f", {k} {v}" for k, v in options.items())
    contenders = {
        "surefit": _surefit,
        "sklearn": _scikit_learn,
        "sklearn unshuffled": partial(_scikit_learn, shuffle=False),
    }
    return Job(
        text, 2, partial(stream, loss, width, **options), contenders, _excess, "% over exact"
    )


JOBS = {
    "one_pass_squared": _job("squared", 30),
    "one_pass_logistic": _job("logistic", 30),
    "one_pass_unscaled": _job("logistic", 30, unscaled=True),
    "one_pass_rare": _job("logistic", 30, shift=-8),
    "one_pass_poisson": _job("poisson", 30, shift=-2),
    "one_pass_multinomial": _job("multinomial", 30),
    "one_pass_hinge": _job("hinge", 30),
    "one_pass_sparse": _job("logistic", 2**20, shift=-1),
}
