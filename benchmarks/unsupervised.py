"""Jobs for k-means, mixtures, components, naive Bayes and discriminants."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks.measure import Job

_SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def blobs(n: int, p: int, k: int, spread: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Clusters that overlap, so that no method converges early."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, k, n)
    return rng.normal(size=(n, p)) + spread * rng.normal(size=(k, p))[y], y


def factors(n: int, p: int) -> tuple[np.ndarray, None]:
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(40, p)) / np.arange(1, 41)[:, None] ** 0.5
    return rng.normal(size=(n, 40)) @ loadings + rng.normal(5, 1, size=(n, p)), None


def documents(n: int, p: int, k: int, length: int = 50) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(0)
    y, rows = rng.integers(0, k, n), np.arange(n).repeat(length)
    words = (p ** rng.random(len(rows))).astype(int) + 97 * y[rows] * (rng.random(len(rows)) < 0.3)
    entries = np.ones(len(rows)), (rows.astype(np.int32), (words % p).astype(np.int32))
    return scipy.sparse.csr_matrix(entries, shape=(n, p)), y


def counts(n: int, p: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = blobs(n, p, k, 0.2)
    return X.clip(0).round(), y


def sources(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Half heavy-tailed and half flat; and their mixing matrix."""
    rng = np.random.default_rng(0)
    found = np.c_[rng.laplace(0, 0.5**0.5, (n, p // 2)), rng.uniform(0, 12**0.5, (n, p - p // 2))]
    mixing = rng.normal(size=(p, p))
    return found @ mixing.T, mixing


def real(name: str, target: str) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.read_parquet(_SHARED / f"{name}.parquet").dropna()
    return frame.drop(columns=target).select_dtypes("number"), pd.factorize(frame[target])[0]


def _fit(module: str, name: str, settings: Any, data: Any) -> Callable[[], Any]:
    model = getattr(import_module(module), name)(
        **(settings(data[0]) if callable(settings) else settings)
    )
    model.fit(data[0], data[1] if hasattr(model, "predict_log_proba") else None)
    return lambda: model


def _faiss(k: int, data: Any) -> Callable[[], Any]:
    import faiss
    from sklearn.cluster import KMeans

    X = data[0].astype(np.float32)
    model = faiss.Kmeans(X.shape[1], k, niter=30, max_points_per_centroid=len(X))
    model.train(X, init_centroids=X[:k])
    centres = model.centroids.astype(float)
    return lambda: KMeans(k, init=centres, max_iter=1).fit(centres)


def _picard(data: Any) -> Callable[[], Any]:
    from picard import Picard

    model = Picard(ortho=True, extended=True, tol=1e-6, random_state=0).fit(data[0])
    return lambda: model


def _first_rows(k: int, algorithm: dict[str, str], X: Any) -> dict[str, Any]:
    start = X[:k].toarray() if scipy.sparse.issparse(X) else X[:k]
    return {"n_clusters": k, "init": start, "n_init": 1, "max_iter": 30, "tol": 0, **algorithm}


def _k_means(text: str, data: Any, k: int, target: float = 1, from_rows: bool = False) -> Job:
    settings = partial(_first_rows, k, {}) if from_rows else {"n_clusters": k, "random_state": 0}
    homes = {"surefit": "surefit", "sklearn": "sklearn.cluster", "sklearnex": "sklearnex.cluster"}
    contenders = {name: partial(_fit, home, "KMeans", settings) for name, home in homes.items()}
    if target > 1:
        elkan = partial(_first_rows, k, {"algorithm": "elkan"})
        contenders["sklearn elkan"] = partial(_fit, "sklearn.cluster", "KMeans", elkan)
        contenders["faiss"] = partial(_faiss, k)
    text += f", k = {k}, {'30 steps from the first rows' if from_rows else 'default settings'}"
    return Job(text, target, data, contenders, lambda d, m: -m.score(d[0]), "inertia")


def _mixture(
    text: str, data: Any, k: int, shape: str = "", target: float = 1, name: str = "GaussianMixture"
) -> Job:
    def from_first_rows(X: np.ndarray) -> dict[str, Any]:
        precisions = np.tile(np.eye(X.shape[1]), (k, 1, 1)) if shape == "full" else 1 + 0 * X[:k]
        return {
            "n_components": k, "covariance_type": shape, "max_iter": 20, "tol": 0,
            "means_init": X[:k], "weights_init": np.full(k, 1 / k), "precisions_init": precisions,
            "reg_covar": 1e-6,
        }  # fmt: skip

    settings = from_first_rows if shape else {"n_components": k, "random_state": 0}
    homes = {"surefit": "surefit", "sklearn": "sklearn.mixture"}
    contenders = {peer: partial(_fit, home, name, settings) for peer, home in homes.items()}
    text += f", k = {k}, {f'{shape}, 20 steps' if shape else 'default settings'}"
    return Job(text, target, data, contenders, lambda d, m: m.score(d[0]), "log likelihood")


def _pca(text: str, data: Any, k: int | None, target: float = 1) -> Job:
    homes = {
        "surefit": "surefit",
        "sklearn": "sklearn.decomposition",
        "sklearnex": "sklearnex.decomposition",
    }
    contenders = {
        name: partial(_fit, home, "PCA", {"n_components": k}) for name, home in homes.items()
    }
    text += f", {k or 'all'} components"
    return Job(
        text, target, data, contenders, lambda _, m: m.explained_variance_.sum(), "variance kept"
    )


def amari_distance(data: Any, model: Any) -> float:
    """Zero if each source is recovered exactly."""
    gains = np.abs(model.components_ @ data[1])
    rows, columns = ((gains.sum(axis) / gains.max(axis) - 1).mean() for axis in (0, 1))
    return float(rows + columns) / 2


def _ica(n: int, p: int, target: float = 2) -> Job:
    contenders = {
        "surefit": partial(_fit, "surefit", "ICA", {}),
        "FastICA": partial(_fit, "sklearn.decomposition", "FastICA", {"random_state": 0}),
        "FastICA eigh": partial(
            _fit, "sklearn.decomposition", "FastICA", {"random_state": 0, "whiten_solver": "eigh"}
        ),
        "Picard": _picard,
    }
    return Job(
        f"{n:,} x {p}", target, partial(sources, n, p), contenders, amari_distance, "Amari distance"
    )


def _classifier(
    text: str, data: Any, name: str, *solvers: dict[str, Any], target: float = 3
) -> Job:
    home = "sklearn.naive_bayes" if name.endswith("NB") else "sklearn.discriminant_analysis"
    contenders = {"surefit": partial(_fit, "surefit", name, {})}
    for settings in solvers or ({},):
        contenders[" ".join(["sklearn", *settings.values()])] = partial(_fit, home, name, settings)
    return Job(f"{name}, {text}", target, data, contenders, lambda d, m: m.score(*d), "accuracy")


_LDA, _QDA = "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"
_SOLVERS = {"solver": "svd"}, {"solver": "eigen"}
_TALL, _SMALL = partial(blobs, 500_000, 50, 5, 0.2), partial(blobs, 200, 10, 3)
_LETTER, _DIAMONDS = partial(real, "letter", "letter"), partial(real, "diamonds", "cut")
_TEXTS = partial(documents, 200_000, 50_000, 20)

JOBS = {
    "kmeans": _k_means("500,000 x 32", partial(blobs, 500_000, 32, 64, 0.5), 64, 3, True),
    "kmeans_noise": _k_means(
        "500,000 x 32, no clusters", partial(blobs, 500_000, 32, 1), 64, 3, True
    ),
    "kmeans_default": _k_means("300,000 x 10", partial(blobs, 300_000, 10, 12, 2), 12),
    "kmeans_small": _k_means("200 x 10", _SMALL, 3),
    "kmeans_wide": _k_means("2,000 x 2,000", partial(blobs, 2000, 2000, 10, 0.05), 10, 1, True),
    "kmeans_sparse": _k_means(
        "sparse 50,000 x 20,000", partial(documents, 50_000, 20_000, 20), 20, 1, True
    ),
    "kmeans_letter": _k_means("letter", _LETTER, 26),
    "mixture": _mixture("200,000 x 16", partial(blobs, 200_000, 16, 8), 8, "full", 8),
    "mixture_diag": _mixture("200,000 x 16", partial(blobs, 200_000, 16, 8), 8, "diag", 8),
    "mixture_broad": _mixture("10,000 x 150", partial(blobs, 10_000, 150, 4, 0.2), 4, "full"),
    "mixture_small": _mixture("200 x 10", _SMALL, 3),
    "mixture_diamonds": _mixture("diamonds", _DIAMONDS, 6),
    "mixture_bayesian": _mixture(
        "20,000 x 5", partial(blobs, 20_000, 5, 4, 3), 8, name="BayesianGaussianMixture"
    ),
    "pca": _pca("300,000 x 200", partial(factors, 300_000, 200), 20, 2),
    "pca_small": _pca("200 x 10", _SMALL, None),
    "pca_large": _pca("10,000 x 3,000", partial(factors, 10_000, 3000), 10),
    "pca_khan": _pca("khan", partial(real, "khan", "tumor"), 10),
    "pca_sparse": _pca("sparse 50,000 x 20,000", partial(documents, 50_000, 20_000, 20), 20),
    "pca_diamonds": _pca("diamonds", _DIAMONDS, None),
    "ica": _ica(100_000, 20),
    "ica_broad": _ica(30_000, 64),
    "ica_small": _ica(500, 3, 1),
    "bayes_multinomial": _classifier("sparse 200,000 x 50,000", _TEXTS, "MultinomialNB"),
    "bayes_bernoulli": _classifier("sparse 200,000 x 50,000", _TEXTS, "BernoulliNB"),
    "bayes_counts": _classifier("300,000 x 100", partial(counts, 300_000, 100, 5), "MultinomialNB"),
    "bayes_gaussian": _classifier("500,000 x 50", _TALL, "GaussianNB"),
    "bayes_small": _classifier("200 x 10", _SMALL, "GaussianNB", target=1),
    "discriminant_linear": _classifier("500,000 x 50", _TALL, _LDA, *_SOLVERS),
    "discriminant_quadratic": _classifier("500,000 x 50", _TALL, _QDA, *_SOLVERS),
    "discriminant_letter": _classifier("letter", _LETTER, _QDA, *_SOLVERS),
    "discriminant_khan": _classifier("khan", partial(real, "khan", "tumor"), _LDA),
    "discriminant_small": _classifier("200 x 10", _SMALL, _LDA, *_SOLVERS, target=1),
}
