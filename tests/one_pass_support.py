"""Tables and losses for the tests of `partial_fit`."""

import numpy as np
import scipy.sparse
from scipy.special import xlogy
from sklearn.base import clone

import surefit as sf

N = 60_000


def correlated(rng, width, rho, n=2 * N):
    mixing = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(*[np.arange(width)] * 2)))
    return rng.normal(size=(n, width)) @ mixing.T


def signal(rng, X, size):
    eta = X @ rng.normal(size=X.shape[1])
    return (eta - eta.mean()) / eta.std() * size


def words(rng, width, n=2 * N):
    columns = ((width + 1) ** rng.random(10 * n)).astype(int) - 1
    entries = rng.lognormal(0, 0.5, 10 * n), columns, np.arange(n + 1) * 10
    return scipy.sparse.csr_array(entries, (n, width))


def held_out_loss(model, X, y):
    if isinstance(model, sf.LogisticRegression):
        return -model.predict_log_proba(X)[np.arange(len(y)), y.astype(int)].mean()
    if isinstance(model, sf.LinearSVC):
        scores = model.decision_function(X).reshape(len(y), -1)
        signs = np.where(y[:, None] == model.classes_[-scores.shape[1] :], 1, -1)
        return np.mean((1 - signs * scores).clip(0) ** (1 if model.loss == "hinge" else 2))
    mu, family = model.predict(X), getattr(model, "family", "gaussian")
    if family == "gamma":
        return np.mean(y / mu - 1 - np.log(y / mu))
    return np.mean((y - mu) ** 2 if family == "gaussian" else xlogy(y, y / mu) - y + mu)


def passed(model, X, y=None, n_chunks=6, **options):
    model = clone(model)
    for rows in np.array_split(np.arange(X.shape[0]), n_chunks):
        rows = slice(rows[0], rows[-1] + 1)
        model.partial_fit(X[rows], None if y is None else y[rows], **options)
    return model
