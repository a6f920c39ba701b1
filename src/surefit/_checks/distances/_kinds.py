"""Which models measure distances between rows, and how."""

from typing import Any

from surefit._kernel_models.base import KernelModel
from surefit._neighbors.local import LocallyWeightedRegression
from surefit._neighbors.search import Searcher
from surefit.kernels import Kernel, Linear, Polynomial

_RADIAL = ("rbf", "laplacian", "matern")


def is_local(model: Any) -> bool:
    """Whether it predicts from, or searches for, the rows that are near."""
    if isinstance(model, KernelModel):
        kernel = model.kernel
        if isinstance(kernel, Kernel):
            return not isinstance(kernel, Linear | Polynomial)
        return isinstance(kernel, str) and kernel in _RADIAL
    return isinstance(model, Searcher | LocallyWeightedRegression)


def metric_of(model: Any) -> str:
    return str(getattr(model, "metric", "euclidean"))
