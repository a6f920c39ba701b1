"""Fits to PyTorch tensors in float64, beside the plain PyTorch that one would write by hand.

They run on a GPU if there is one. Otherwise they run on the processor, with a tenth of the rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.measure import Job

_ALPHA = 1e-3


def _tensors(n_rows: int, width: int, is_logistic: bool) -> tuple[Any, Any]:
    import torch

    torch.manual_seed(0)
    has_gpu = torch.cuda.is_available()
    options = {"dtype": torch.float64, "device": "cuda" if has_gpu else "cpu"}
    X = torch.randn(n_rows if has_gpu else n_rows // 10, width, **options)
    eta = X @ torch.randn(width, **options) * (2 / width**0.5) + 0.5
    return X, torch.bernoulli(eta.sigmoid()) if is_logistic else eta + torch.randn_like(eta)


def _surefit(name: str, data: Any, **options: Any) -> Callable[[], Any]:
    import surefit as sf

    X, model = data[0], getattr(sf, name)(**options).fit(*data)
    return partial(getattr(model, "decision_function", model.predict), X)


def _finished(X: Any, slopes: Any, intercept: Any) -> Callable[[], Any]:
    level = intercept.item()  # which waits for the device
    return lambda: X @ slopes + level


def _ridge(data: Any) -> Callable[[], Any]:
    """The normal equations, centred after the product so that X is not copied."""
    import torch

    (X, y), n = data, len(data[1])
    mean, level = X.mean(0), y.mean()
    gram = X.T @ X - n * torch.outer(mean, mean)
    gram.diagonal().add_(n * _ALPHA)
    right = ((y - level) @ X)[:, None]
    slopes = torch.cholesky_solve(right, torch.linalg.cholesky(gram))[:, 0]
    return _finished(X, slopes, level - mean @ slopes)


def _newton(data: Any) -> Callable[[], Any]:
    import torch

    X, y = data
    Z = torch.cat([X, torch.ones_like(X[:, :1])], 1)
    coef = torch.zeros_like(Z[0])
    for _ in range(100):
        p = (Z @ coef).sigmoid()
        hessian = Z.T @ (Z * (p * (1 - p))[:, None])
        step = torch.cholesky_solve(((y - p) @ Z)[:, None], torch.linalg.cholesky(hessian))[:, 0]
        coef += step
        if step.abs().max() < 1e-8:
            break
    return _finished(X, coef[:-1], coef[-1])


def _mean_square(data: Any, eta: Any) -> float:
    return (data[1] - eta).square().mean().item()


def _mean_deviance(data: Any, eta: Any) -> float:
    return 2 * (eta.exp().log1p() - data[1] * eta).mean().item()


def _ridge_job(n_rows: int, width: int, target: float) -> Job:
    ours = partial(_surefit, "Ridge", alpha=_ALPHA, standardize=False)
    return Job(
        f"ridge, {n_rows:,} x {width:,}", target, partial(_tensors, n_rows, width, False),
        {"surefit": ours, "plain PyTorch": _ridge}, _mean_square,
    )  # fmt: skip


JOBS = {
    "device_ridge": _ridge_job(200_000, 1024, 1),
    "device_ridge_large": _ridge_job(500_000, 2048, 2),
    "device_logistic": Job(
        "logistic, 1,000,000 x 256", 2, partial(_tensors, 1_000_000, 256, True),
        {"surefit": partial(_surefit, "LogisticRegression"), "plain PyTorch": _newton},
        _mean_deviance,
    ),
}  # fmt: skip
