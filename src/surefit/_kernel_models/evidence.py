"""A Gaussian process's marginal likelihood, and the kernel and noise that maximise it."""

import math
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from surefit._engines.kernels.matrices import Compiled
from surefit._engines.kernels.program import as_program
from surefit._engines.kernels.ridge import weighted_cholesky
from surefit._kernel_models.base import Setting
from surefit._kernel_models.basis import similarity_of
from surefit._runtime.progress import report
from surefit._types import Floats
from surefit.kernels._kernels import Kernel, KernelSum, ScaledKernel

_SPREADS = (1.0, 10.0, 0.1, 0.01, 0.001)  # default widths are tried for variances times these
_RANGE = math.log(1e6)  # either way from the start
_NOISES = 1e-8, 0.1, 10.0  # the least, first and most, as shares of the targets' variance
_BLOCK_ROWS = 256


def posterior(
    matrix: Floats, y: Floats, weight: Floats, noise: float
) -> tuple[Floats, Floats, float] | None:
    """The weighted Cholesky factor, in place of `matrix`, and coefficients; the evidence."""
    roots = np.sqrt(weight)[:, None]
    if (factor := weighted_cholesky(matrix, roots[:, 0], noise)) is None:
        return None
    solved = scipy.linalg.cho_solve((factor, True), roots * y, check_finite=False)
    volume = np.log(factor.diagonal() / roots[:, 0]).sum() + len(y) * math.log(2 * math.pi) / 2
    return factor, solved, float(-np.sum(roots * y * solved) / 2 - y.shape[1] * volume)


class Evidence:
    """A function of the logarithms of the kernel's numbers and, last, of the noise.

    `n_repeats` counts further observations, which equal a row and whose weight it already holds.
    """

    def __init__(self, setting: Setting, y: Floats, n_repeats: float) -> None:
        self._setting, self._y, self._n_repeats = setting, y, n_repeats * y.shape[1]
        self._variance = float(np.average(y * y, axis=0, weights=setting.weight).mean()) or 1.0

    def _posterior(self, kernel: Any, noise: float) -> tuple[Floats, Floats, float] | None:
        points = self._setting.points
        matrix = similarity_of(kernel).at(points, self._setting.positions).matrix(points)
        return posterior(matrix, self._y, self._setting.weight, noise)

    def _contract(self, slope: Compiled, inverse: Floats, coef: Floats) -> float:
        """The evidence's derivative along `slope`. `inverse` is upper triangular."""
        points, total = self._setting.points, 0.0
        for start in range(0, len(coef), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = slope.at(points[start:]).matrix(points[rows])
            block[:, :_BLOCK_ROWS] = np.triu(block[:, :_BLOCK_ROWS])
            block.flat[:: block.shape[1] + 1] /= 2
            total += np.einsum("it,it->", np.einsum("ij,jt->it", block, coef[start:]), coef[rows])
            total -= coef.shape[1] * np.einsum("ij,ij->", block, inverse[rows, start:])
        return total

    def _loss(self, logs: Floats, template: Any, scale: float) -> tuple[float, Floats]:
        kernel, noise = _with_logs(template, logs), math.exp(logs[-1])
        if (found := self._posterior(kernel, noise)) is None or not math.isfinite(found[2]):
            return 1e6, np.zeros(len(logs))
        (factor, solved, evidence), roots = found, np.sqrt(self._setting.weight)[:, None]
        report("log likelihood {:.6g}", evidence)
        inverse = scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
        by_noise = noise * (np.sum(solved * solved) - solved.shape[1] * inverse.trace()) / 2
        evidence -= self._n_repeats * math.log(noise / self._variance) / 2
        by_noise -= self._n_repeats / 2
        if (roots != 1).any():
            inverse *= roots
            inverse *= roots.T
        slopes = kernel._slopes() if isinstance(kernel, Kernel) else []
        gradient = [
            self._contract(Compiled(as_program(s)), inverse, roots * solved) for s in slopes
        ]
        unit = self._y.size * math.log(self._variance) / 2  # so that stopping ignores y's unit
        return -(evidence + unit) / scale, -np.append(gradient, by_noise) / scale

    def _with_amplitudes(self, kernel: Kernel) -> Any:
        """Each term of a sum gets a scale to tune, if it has none."""
        if isinstance(kernel, KernelSum):
            return self._with_amplitudes(kernel.left) + self._with_amplitudes(kernel.right)
        if isinstance(kernel, ScaledKernel):
            return kernel
        own = np.average(
            kernel._compiled().diagonal(self._setting.points), weights=self._setting.weight
        )
        return self._variance / (float(own) or 1.0) * kernel

    def _start(self, noise: float) -> Any:
        kernel = self._setting.kernel
        if not isinstance(kernel, Kernel):
            return kernel
        variances = self._setting.variances()
        resolved = dict.fromkeys(kernel._resolved(variances * spread) for spread in _SPREADS)
        starts = [self._with_amplitudes(start) for start in resolved]
        if len(starts) == 1:
            return starts[0]
        return max(starts, key=lambda k: (self._posterior(k, noise) or (0, 0, -math.inf))[2])

    def maximise(self, noise: float | None, n_restarts: int, seed: int) -> tuple[Any, float]:
        """The kernel and the noise; the noise is kept if it is given."""
        least, first, most = np.log(_NOISES) + math.log(
            self._variance * self._setting.weight.mean()
        )
        if noise is not None:
            least = first = most = math.log(max(noise, 1e-300))
        template = self._start(math.exp(first))
        logs = np.log(template._numbers() if isinstance(template, Kernel) else [])
        low, high = np.append(logs - _RANGE, least), np.append(logs + _RANGE, most)
        starts, random = [np.append(logs, first)], np.random.default_rng(seed)
        starts += [
            (starts[0] + random.normal(0, 3, len(low))).clip(low, high) for _ in range(n_restarts)
        ]
        results = [
            scipy.optimize.minimize(
                self._loss, start, (template, self._y.size), "L-BFGS-B", jac=True,
                bounds=np.c_[low, high], options={"gtol": 1e-6},
            )
            for start in starts
        ]  # fmt: skip
        best = min(results, key=lambda result: result.fun).x
        return _with_logs(template, best), math.exp(best[-1]) if noise is None else noise


def _with_logs(kernel: Any, logs: Floats) -> Any:
    return kernel._with_numbers(map(math.exp, logs)) if isinstance(kernel, Kernel) else kernel
