"""Jobs for kernel models and neighbours. Every contender gets the same standardised columns."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.gaussian_process import kernels as peer_kernels
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

import surefit as sf
from benchmarks import tables
from benchmarks.forests import Task, generated
from benchmarks.measure import Job

_SVM = {"surefit": "surefit", "sklearn": "sklearn.svm", "sklearnex": "sklearnex.svm"}


def _task(X: Any, labels: Any) -> Task:
    parts = train_test_split(X, pd.factorize(labels)[0], test_size=0.2, random_state=0)
    return Task(*parts, True)


def real(name: str, target: str) -> Task:
    frame = pd.read_parquet(tables.SHARED / f"{name}.parquet")
    X = frame.drop(columns=target).to_numpy(float)
    return _task(np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0)), frame[target])


def messages() -> Task:
    frame = pd.read_parquet(tables.SHARED / "sms_spam.parquet")
    (text,) = frame.columns.drop("label")
    return _task(TfidfVectorizer().fit_transform(frame[text]), frame.label)


def documents(n: int, words: int, length: int) -> Task:
    """TF-IDF of words drawn by Zipf's law, with a noisy linear label."""
    rng, n = np.random.default_rng(0), n * 5 // 4
    columns = np.exp(rng.uniform(np.log(10), np.log(words + 10), n * length)).astype(np.int32) - 10
    rows = np.arange(n, dtype=np.int32).repeat(length)
    counts = scipy.sparse.csr_matrix((np.ones(n * length), (rows, columns)), (n, words))
    X = TfidfTransformer().fit_transform(counts)
    score = X @ rng.normal(size=words) + rng.normal(0, 0.3, n)
    return _task(X, score > np.median(score))


def _error_rate(task: Task, predicted: np.ndarray) -> float:
    return float(np.mean(predicted != task.y_test))


def _squared_error(task: Task, predicted: np.ndarray) -> float:
    return float(np.mean((predicted - task.y_test) ** 2))


def _fit(make: Callable[[Task], Any], task: Task) -> Callable[[], np.ndarray]:
    return partial(make(task).fit(task.X, task.y).predict, task.X_test)


def _svc(module: str, settings: dict[str, Any], task: Task) -> Any:
    gamma = 1.0 if scipy.sparse.issparse(task.X) else 1 / task.X.shape[1]
    own = {"standardize": False} if module == "surefit" else {}
    return import_module(module).SVC(gamma=gamma, **settings, **own)


def _predicting(make: Callable[[Task], Any]) -> Callable[[Task], Callable[[], np.ndarray]]:
    """The first run, which is not timed, also fits."""
    fitted: list[Any] = []

    def predict(task: Task) -> Callable[[], np.ndarray]:
        fitted[:] = fitted or [make(task).fit(task.X, task.y)]
        predicted = fitted[0].predict(task.X_test)
        return lambda: predicted

    return predict


def _svc_jobs(name: str, text: str, data: Any, target: float = 1, **settings) -> dict[str, Job]:
    makers = {peer: partial(_svc, module, settings) for peer, module in _SVM.items()}
    fits = {peer: partial(_fit, make) for peer, make in makers.items()}
    predictions = {peer: _predicting(make) for peer, make in makers.items()}
    quality = _error_rate, "held-out error"
    return {
        name: Job(text, target, data, fits, *quality),
        f"predict_{name}": Job(text, 3 if target > 1 else 1, data, predictions, *quality),
    }


def _linear_svc(text: str, data: Any, target: float, loss: str = "squared_hinge") -> Job:
    def fit(module: str, task: Task) -> Callable[[], Any]:
        own = {"standardize": False} if module == "surefit" else {}
        model = import_module(module).LinearSVC(loss=loss, random_state=0, **own)
        return partial(lambda fitted: fitted, model.fit(task.X, task.y))

    def objective(task: Task, model: Any) -> float:
        slack = np.maximum(1 - (2 * task.y - 1) * model.decision_function(task.X), 0)
        return float(np.sum(model.coef_**2) / 2 + np.sum(slack if loss == "hinge" else slack**2))

    contenders = {peer: partial(fit, _SVM[peer]) for peer in ("surefit", "sklearn")}
    return Job(f"{loss}, {text}", target, data, contenders, objective, "objective")


def _search(module: str, metric: str, data: Any) -> Callable[[], np.ndarray]:
    search = import_module(module).NearestNeighbors(n_neighbors=10, metric=metric, n_jobs=-1)
    found = search.fit(data[0]).kneighbors(data[1])[1]
    return lambda: found


def _faiss(metric: str, data: Any) -> Callable[[], np.ndarray]:
    """It is given float32 copies, whose making is not timed."""
    faiss = import_module("faiss")
    kind = faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2
    found = faiss.knn(data[3], data[2], 10, kind)[1]
    return lambda: found


def _neighbors(n: int, p: int, n_queries: int, target: float, metric: str = "euclidean") -> Job:
    def data() -> tuple[np.ndarray, ...]:
        X, queries = np.split(np.random.default_rng(0).normal(size=(n + n_queries, p)), [n])
        return X, queries, X.astype(np.float32), queries.astype(np.float32)

    def distance(data: Any, found: np.ndarray) -> float:
        gaps = data[0][found] - data[1][:, None]
        return float(np.linalg.norm(gaps, 1 if metric == "manhattan" else 2, axis=2).mean())

    modules = {"surefit": "surefit"} | {p: f"{p}.neighbors" for p in ("sklearn", "sklearnex")}
    contenders = {name: partial(_search, module, metric) for name, module in modules.items()}
    text = f"10 nearest, {metric}, {n:,} x {p}, {n_queries:,} queries, with the fit"
    contenders["faiss"] = partial(_faiss, metric)
    return Job(text, target, data, contenders, distance, "mean distance")


def _race(text: str, n: int, p: int, has_classes: bool, **makers: Callable[[Task], Any]) -> Job:
    contenders = {name: partial(_fit, make) for name, make in makers.items()}
    data, quality = (
        partial(generated, n, p, has_classes),
        _error_rate if has_classes else _squared_error,
    )
    return Job(f"{text}, {n:,} x {p}", 1, data, contenders, quality, "held-out error")


def _peer(module: str, name: str, *arguments: Any, **settings: Any) -> Any:
    return getattr(import_module(f"sklearn.{module}"), name)(*arguments, **settings)


def _peer_ridge(task: Task) -> Any:
    return _peer("kernel_ridge", "KernelRidge", 1e-3 * len(task.y), kernel="rbf", gamma=0.1)


def _ridge(n: int) -> Job:
    def ours(task: Task) -> Any:
        return sf.KernelRidge(1e-3, gamma=0.1)

    return _race("one penalty", n, 10, False, surefit=ours, sklearn=_peer_ridge)


def _peer_process(**settings: Any) -> Any:
    return _peer("gaussian_process", "GaussianProcessRegressor", normalize_y=True, **settings)


def _tuned_process(n: int) -> Job:
    kernel = 1.0 * peer_kernels.RBF(2.0) + peer_kernels.WhiteKernel(0.1)
    return _race(
        "tuned", n, 5, False,
        surefit=lambda _: sf.GaussianProcessRegressor(),
        sklearn=lambda _: _peer_process(kernel=kernel),
    )  # fmt: skip


def _approximate(kind: str, peer: str) -> Job:
    return _race(
        f"500 {kind} features", 1_000_000, 28, True,
        surefit=lambda _: sf.SVC(approximation=kind),
        sklearn=lambda _: make_pipeline(
            _peer("kernel_approximation", peer, gamma=1 / 28, n_components=500),
            _peer("linear_model", "SGDClassifier", alpha=1e-6),
        ),
    )  # fmt: skip


_DOCUMENTS = "sparse 100,000 x 50,000", partial(documents, 100_000, 50_000, 80)
_DENSE = "200,000 x 28", partial(generated, 200_000, 28, True)

JOBS = {
    **_svc_jobs("svc", "RBF, 20,000 x 28", partial(generated, 20_000, 28, True), 2),
    **_svc_jobs("svc_letter", "RBF, 16,000 x 16, 26 classes", partial(real, "letter", "letter"), 2),
    **_svc_jobs("svc_spambase", "RBF, 3,680 x 57", partial(real, "spambase", "type"), 2),
    **_svc_jobs("svc_small", "RBF, 200 x 10", partial(generated, 200, 10, True)),
    **_svc_jobs("svc_wide", "RBF, 5,000 x 800", partial(generated, 5_000, 800, True)),
    **_svc_jobs("svc_hard", "RBF, C 100, 8,000 x 8", partial(generated, 8_000, 8, True), C=100),
    **_svc_jobs("svc_sms", "RBF, sparse text", messages),
    "linear_svc_sms": _linear_svc("sparse text", messages, 2),
    "linear_svc_sms_hinge": _linear_svc("sparse text", messages, 2, "hinge"),
    "linear_svc_text": _linear_svc(*_DOCUMENTS, 2),
    "linear_svc_text_hinge": _linear_svc(*_DOCUMENTS, 2, "hinge"),
    "linear_svc_dense": _linear_svc(*_DENSE, 1),
    "linear_svc_dense_hinge": _linear_svc(*_DENSE, 1, "hinge"),
    "linear_svc_small": _linear_svc("200 x 10", partial(generated, 200, 10, True), 1),
    "neighbors_3": _neighbors(100_000, 3, 10_000, 1),
    "neighbors_8": _neighbors(100_000, 8, 10_000, 1),
    "neighbors_32": _neighbors(100_000, 32, 10_000, 2),
    "neighbors_256": _neighbors(100_000, 256, 10_000, 2),
    "neighbors_manhattan": _neighbors(50_000, 32, 2_000, 1, "manhattan"),
    "neighbors_small": _neighbors(200, 10, 50, 1),
    "kernel_ridge": _ridge(5_000),
    "kernel_ridge_small": _ridge(200),
    "kernel_ridge_tuned": _race(
        "61 penalties left one out; the peer tries 5 on 5 folds", 2_000, 10, False,
        surefit=lambda _: sf.KernelRidge(gamma=0.1),
        sklearn=lambda task: GridSearchCV(_peer_ridge(task), {"alpha": np.logspace(-2, 2, 5)}),
    ),
    "process": _race(
        "given kernel", 4_000, 5, False,
        surefit=lambda _: sf.GaussianProcessRegressor(gamma=0.125, alpha=0.2, optimizer=None),
        sklearn=lambda _: _peer_process(kernel=peer_kernels.RBF(2.0), alpha=0.2, optimizer=None),
    ),
    "process_tuned": _tuned_process(1_500),
    "process_small": _tuned_process(200),
    "approximate_fourier": _approximate("fourier", "RBFSampler"),
    "approximate_nystroem": _approximate("nystroem", "Nystroem"),
}  # fmt: skip
