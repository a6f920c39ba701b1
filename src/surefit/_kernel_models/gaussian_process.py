"""Gaussian process regression."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.linalg

from surefit._base.copies import find_copies
from surefit._base.inputs import Training
from surefit._base.point_model import Outcome, PointRegressor, document_parameters, targets_of
from surefit._engines.distances.points import Points
from surefit._engines.distances.scales import moments
from surefit._engines.kernels.ridge import PrimalRidge
from surefit._kernel_models.base import (
    ExpansionFit,
    KernelModel,
    Setting,
    document_approximation,
    document_kernel,
)
from surefit._kernel_models.basis import Basis, similarity_of
from surefit._kernel_models.evidence import Evidence, posterior
from surefit._runtime.blas import blas_for_order, single_threaded_blas
from surefit._runtime.messages import require_choice, require_count, require_number, warn
from surefit._saved import record
from surefit._types import Floats
from surefit.errors import SurefitError, SurefitWarning
from surefit.kernels import Kernel

_MOST_TUNING_ROWS = 1500  # with an approximation
_BLOCK_ENTRIES = 2**23


@record
class ProcessFit(ExpansionFit):
    """Training explains the variance `|whitened|^2` at a point.

    In an exact fit, `whitened` solves `whitener`, an upper Cholesky factor, transposed, against the
    point's kernel column. Otherwise it is that column times `whitener`.
    """

    whitener: Floats
    scales: Floats  # of the targets
    noise: float
    evidence: float

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and self.whitener.shape == (len(self.basis),) * 2
            and self.scales.shape == self.intercepts.shape == (self.outcome.n_targets,)
            and len(self.coef) == len(self.scales)
            and self.basis.kernel != "precomputed"
        )

    def variances(self, points: Points, jointly: bool) -> Floats:
        """Of the scaled function, as a vector, or `jointly` as a matrix."""
        values, prior = self.columns.matrix(points), similarity_of(self.basis.kernel)
        positions = np.arange(len(values))

        def square(matrix: Floats) -> Floats:
            return np.asarray(
                matrix @ matrix.T if jointly else np.einsum("ij,ij->i", matrix, matrix)
            )

        if self.basis.kind == "fourier":
            before = square(values)
        elif jointly:
            before = prior.at(points, positions).matrix(points)
        else:
            before = prior.diagonal(points, positions)
        if self.basis.kind != "rows":
            return before - square(values @ self.whitener)
        solve = scipy.linalg.blas.dtrsm
        return before - square(
            solve(1.0, self.whitener.T, values.T, lower=True, overwrite_b=True).T
        )


@document_parameters
@document_kernel
@document_approximation
@dataclass(eq=False, repr=False)
class GaussianProcessRegressor(PointRegressor, KernelModel):
    """A smooth function with error bars. The kernel and noise maximise the marginal likelihood.

    A row's noise is divided by its weight. With an approximation, tuning sees 1,500 rows.

    Parameters
    ----------
    {kernel}
    alpha : float or "auto", default="auto"
        The noise variance of the normalised target. "auto" estimates it.
    optimizer : {"fmin_l_bfgs_b", None}
        It tunes each width and scale in the kernel, and adds a scale to any term that has none.
        None takes the kernel as it is. So is a function taken: only the noise is then tuned.
    n_restarts_optimizer : int, default=0
    normalize_y : bool, default=True
        Centre each target and scale it to variance 1. If False, the prior mean is zero.
    {approximation}
    {parameters}

    Examples
    --------
    >>> import numpy as np, surefit as sf
    >>> x = np.linspace(0, 6, 100)[:, None]
    >>> y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 100)
    >>> mean, error = sf.GaussianProcessRegressor().fit(x, y).predict([[3], [12]], return_std=True)
    >>> bool(error[0] < 0.05 < 0.5 < error[1])
    True
    """

    kernel: Any = "rbf"
    _: KW_ONLY
    alpha: Any = "auto"
    optimizer: str | None = "fmin_l_bfgs_b"
    n_restarts_optimizer: int = 0
    normalize_y: bool = True

    _fitted_type = ProcessFit

    def _has_intercept(self) -> bool:
        return bool(self.normalize_y)

    def _tuned(self, setting: Setting, y: Floats) -> tuple[Any, float]:
        noise = None if isinstance(self.alpha, str) and self.alpha == "auto" else self.alpha
        if noise is not None:
            require_number("alpha", noise, 0)
        if self.optimizer is None:
            if noise is None:
                raise SurefitError("With optimizer=None, alpha must be the noise variance.")
            kernel, is_built_in = setting.kernel, isinstance(setting.kernel, Kernel)
            return kernel._resolved(setting.variances()) if is_built_in else kernel, float(noise)
        if len(getattr(setting.kernel, "theta", ())):
            warn(
                "A kernel of scikit-learn is used as a fixed function, and its parameters are not "
                "tuned. Take the kernel from surefit.kernels, or fix its bounds.",
                SurefitWarning,
            )
        if self.approximation is not None and len(y) > _MOST_TUNING_ROWS:
            drawn = np.random.default_rng(self._seed()).choice(len(y), _MOST_TUNING_ROWS, False)
            setting, y = setting.take(drawn), y[drawn]
        copies = find_copies(setting.points, y, setting.weight)
        distinct = setting.take(copies.rows)
        distinct.weight = copies.weight
        with blas_for_order(len(copies.rows)):
            evidence = Evidence(distinct, y[copies.rows], float(np.sum(copies.observations - 1)))
            kernel, noise = evidence.maximise(noise, self.n_restarts_optimizer, self._seed())
        return kernel, float(noise)

    def _exact(
        self, setting: Setting, y: Floats, noise: float
    ) -> tuple[Basis, Floats, Floats, float]:
        with blas_for_order(len(y)):
            found = posterior(setting.matrix(), y, setting.weight, noise)
        if found is None:
            raise SurefitError(
                f"With alpha={noise:g} the kernel matrix is singular, as when rows are repeated or "
                "very close. Raise alpha, or leave it at 'auto'."
            )
        (factor, solved, evidence), roots = found, np.sqrt(setting.weight)[:, None]
        if (roots != 1).any():
            factor /= roots
        basis = Basis.of_rows(setting.kernel, setting.points, setting.positions)
        return basis, roots * solved, factor.T, evidence

    def _approximate(
        self, setting: Setting, y: Floats, noise: float
    ) -> tuple[Basis, Floats, Floats, float]:
        require_number("alpha", noise, 0, ends="()")
        (basis, expansion), weight = self._expand(setting), setting.weight
        with single_threaded_blas():
            ridge = PrimalRidge(expansion, y, weight, has_intercept=False)
            totals = ridge.values + noise
            whitener = expansion.unmixed(
                (ridge.vectors * np.sqrt(ridge.values / totals)).T
            ).T.copy()
            misfit = ridge.least_objectives(np.array([noise]))[0] / noise
            volume = np.log(totals / noise).sum() + np.log(2 * math.pi * noise / weight).sum()
            return basis, ridge.solve(noise)[0], whitener, -float(misfit + y.shape[1] * volume) / 2

    def _learn(self, training: Training) -> ProcessFit:
        require_choice("optimizer", self.optimizer, ("fmin_l_bfgs_b", None))
        require_choice("normalize_y", self.normalize_y, (True, False))
        require_count("n_restarts_optimizer", self.n_restarts_optimizer, 0)
        if isinstance(self.kernel, str) and self.kernel == "precomputed":
            raise SurefitError("Error bars need the kernel of new rows too. Give it as a function.")
        y = targets_of(training.sample)
        if self.approximation is None:
            self._require_memory(len(y), 1.2)
        setting = self._unresolved_setting(training)
        centres, scales = np.zeros(y.shape[1]), np.ones(y.shape[1])
        if self.normalize_y:
            centres, deviations = moments(y, setting.weight)
            scales = np.where(deviations > 0, deviations, 1.0)
        y = (y - centres) / scales
        setting.kernel, noise = self._tuned(setting, y)
        solve = self._exact if self.approximation is None else self._approximate
        basis, coef, whitener, evidence = solve(setting, y, noise)
        outcome = Outcome(target_names=training.response_names)
        fields = basis, (coef * scales).T.copy(), centres, whitener, scales, noise, evidence
        return ProcessFit(training.inputs, setting.embedding, outcome, *fields)

    def _means(self, points: Points) -> Floats:
        fit: ProcessFit = self._fitted
        return fit.columns.product(points, fit.coef) + fit.intercepts

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = False,
    ) -> Any:
        """The posterior mean, and if asked its standard deviation or its covariance matrix.

        Those are of the function. With `include_noise`, they are of a new row of weight 1.
        """
        if return_std and return_cov:
            raise SurefitError("Ask for return_std or for return_cov, not both.")
        with self._new_points(X) as (rows, points):
            fit: ProcessFit = self._fitted
            means, noise = rows.spread(self._shaped(self._means(points))), fit.noise * include_noise
            if not (return_std or return_cov):
                return means
            with blas_for_order(len(fit.basis)):
                if return_cov:
                    matrix = fit.variances(points, True) + noise * np.eye(points.shape[0])
                    matrix = rows.spread(rows.spread(matrix).T)
                    return means, self._shaped(matrix[..., None] * fit.scales**2)
                step = _BLOCK_ENTRIES // len(fit.basis) + 1
                starts = range(0, max(points.shape[0], 1), step)
                variances = np.concatenate(
                    [fit.variances(points[k : k + step], False) for k in starts]
                )
        deviations = np.sqrt(variances.clip(0) + noise)[:, None] * fit.scales
        return means, rows.spread(self._shaped(deviations))

    @property
    def alpha_(self) -> float:
        """The noise variance of the normalised target, as given or estimated."""
        return float(self._require_fitted().noise)

    @property
    def noise_std_(self) -> Any:
        """The noise's standard deviation, in the target's own unit."""
        fit = self._require_fitted()
        return self._shaped(fit.scales * fit.noise**0.5)[()]

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """Of the normalised targets."""
        return float(self._require_fitted().evidence)
