"""Principal components."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral

import numpy as np

from surefit._base.matrix_model import Lesson, MatrixFit, document_parameters, generator
from surefit._base.prepared import prepared
from surefit._engines.components.principal import ROUNDING, Rows, principal_axes
from surefit._engines.matrices.densities import log_densities
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.spectrum import Spectrum
from surefit._runtime.messages import require_choice, require_count, require_number
from surefit._saved import record
from surefit._types import Floats
from surefit._unsupervised.base import Density, Projection, column_factors, freedom, total_weight
from surefit.errors import DataError

_SOLVERS = {
    "auto": "auto", "full": "exact", "covariance_eigh": "exact", "randomized": "randomized",
    "arpack": "randomized",
}  # fmt: skip


@record
class PrincipalFit(MatrixFit):
    mean: Floats
    spectrum: Spectrum
    total_variance: float

    def is_valid(self) -> bool:
        return super().is_valid() and self.mean.shape == self.spectrum.scale.shape == (self.width,)


@record
class PCAFit(PrincipalFit):
    freedom: float
    residual: float


class PrincipalModel(Projection, Density):
    def _log_densities(self, matrix: Matrix) -> Floats:
        mean, spectrum = self._fitted.mean[None], self._fitted.spectrum
        if not spectrum.variances.all():
            raise DataError("A component has no variance, so rows have no density. Keep fewer.")
        find = prepared(
            self._fitted, lambda: log_densities([spectrum], mean, np.zeros(1)), "density"
        )
        return np.asarray(find(matrix)[:, 0])

    @property
    def components_(self) -> Floats:
        """(component, column): orthonormal axes, each with its largest entry positive."""
        return np.array(self._require_fitted().spectrum.axes)

    @property
    def explained_variance_(self) -> Floats:
        return np.array(self._require_fitted().spectrum.variances)

    @property
    def explained_variance_ratio_(self) -> Floats:
        return np.asarray(self.explained_variance_ / (self._fitted.total_variance or 1.0))

    @property
    def noise_variance_(self) -> float:
        """The mean variance along the axes that were left out."""
        return float(self._require_fitted().spectrum.rest)

    def get_covariance(self) -> Floats:
        """That of the components, with `noise_variance_` in every other direction."""
        return np.asarray(self._require_fitted().spectrum.covariance())

    def get_precision(self) -> Floats:
        spectrum = self._require_fitted().spectrum
        return np.asarray(spectrum.solve(np.eye(len(spectrum.scale))))


@document_parameters
@dataclass(eq=False, repr=False)
class PCA(PrincipalModel):
    """Principal components, as accurate as an SVD of the centred rows. Sparse input stays sparse.

    Parameters
    ----------
    n_components : int or float, optional
        How many to keep, or the share of the variance to keep. By default, all.
    whiten : bool, default=False
        Whether `transform` gives each component a variance of one.
    standardize : bool or "auto", default=False
        Whether columns are first divided by their deviations, `scale_`. "auto" leaves indicators
        and sparse input alone.
    svd_solver : {"auto", "full", "randomized"}, default="auto"
        "auto" iterates from a random start only for a few components of a large matrix.
        "covariance_eigh" means "full", and "arpack" "randomized".
    tol : float, optional
        The `residual_` at which iteration stops. By default 1e-9, but for dense input it stops
        sooner among components whose variances nearly tie.
    random_state : int, Generator, RandomState or None, default=0
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> sizes = sf.load_example("penguins").filter(regex="_mm|_g").dropna()
    >>> sf.PCA(0.85, standardize=True).fit(sizes).explained_variance_ratio_.round(2)
    array([0.69, 0.19])
    """

    n_components: float | None = None
    _: KW_ONLY
    whiten: bool = False
    standardize: bool | str = False
    svd_solver: str = "auto"
    tol: float | None = None

    _fitted_type = PCAFit
    _on_device = True

    def _wanted(self, most: int) -> float:
        if self.n_components is None:
            return most
        if isinstance(self.n_components, Integral):
            require_count("n_components", self.n_components, 1, most)
            return int(self.n_components)
        require_number("n_components", self.n_components, 0, 1, "()")
        return float(self.n_components)

    def _learn(self, lesson: Lesson) -> PCAFit:
        self._require_spread(matrix := lesson.matrix)
        require_choice("svd_solver", self.svd_solver, list(_SOLVERS))
        require_number("tol", self.tol or 0, 0)
        order, factors = min(matrix.n_rows, matrix.width), column_factors(lesson, self.standardize)
        rows, solver = Rows(matrix, lesson.weight, factors), _SOLVERS[self.svd_solver]
        found = principal_axes(
            rows, self._wanted(order), solver, self.tol, generator(self.random_state)
        )
        if self.n_components is None and matrix.n_rows < matrix.width:
            order = len((found := found.without_repeats()).axes)
        divisor, left_out = freedom(total_weight(lesson), matrix.n_rows), order - len(found.axes)
        noise = found.dropped / divisor / left_out if left_out else 0.0
        spectrum = Spectrum(1 / factors, found.axes, found.squares / divisor, noise)
        return PCAFit(
            *lesson.origin, found.mean, spectrum, found.total / divisor, divisor, found.residual
        )

    def _deviations(self) -> Floats:
        """What whitening divides by. Components that are mere rounding are not blown up."""
        variances = self._fitted.spectrum.variances
        if not self.whiten:
            return np.ones(len(variances))
        return np.sqrt(
            np.where(variances > ROUNDING * variances[0], variances, variances[0] or 1.0)
        )

    def _forward(self) -> Floats:
        spectrum = self._require_fitted().spectrum
        return np.asarray(spectrum.axes / spectrum.scale / self._deviations()[:, None])

    def _backward(self) -> Floats:
        spectrum = self._require_fitted().spectrum
        return np.asarray(spectrum.axes * spectrum.scale * self._deviations()[:, None])

    @property
    def scale_(self) -> Floats:
        return np.array(self._require_fitted().spectrum.scale)

    @property
    def singular_values_(self) -> Floats:
        return np.asarray(np.sqrt(self.explained_variance_ * self._fitted.freedom))

    @property
    def residual_(self) -> float:
        """After iteration, how far the axes are from being eigenvectors, relatively; else 0."""
        return float(self._require_fitted().residual)
