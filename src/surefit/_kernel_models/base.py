"""What the kernel models share: choosing and checking the kernel, and approximating it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from surefit._base.docstrings import documenting
from surefit._base.embedding import Centring, Embedding
from surefit._base.inputs import Training
from surefit._base.point_model import PointFit, PointModel, weights_of
from surefit._base.prepared import prepared
from surefit._engines.distances.points import Points, is_sparse
from surefit._engines.distances.scales import moments
from surefit._engines.kernels.features import Expansion
from surefit._engines.kernels.matrices import Columns, Similarity
from surefit._kernel_models.basis import Basis, draw_fourier, draw_nystroem, similarity_of
from surefit._runtime.available_memory import available_bytes
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.messages import require_choice, require_count
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import DataError, SurefitError
from surefit.kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial

_NAMES = ("rbf", "linear", "poly", "polynomial", "laplacian", "matern", "precomputed")
_CHECKED_ROWS = 300
_NOISE = 1e-5  # a matrix that was once float32 is this far from positive semidefinite
_SMALL_BYTES = 2**27

document_kernel = documenting(
    """kernel : str, surefit.kernels.Kernel or callable, default="rbf"
        "rbf", "linear", "poly", "laplacian" or "matern"; a kernel object; or a function from two
        matrices to their kernel matrix.
    gamma : float or "scale", default="scale"
        Of a kernel given by name; for "matern", 1 / (2 length_scale^2). "scale" is 1 / the sum of
        the columns' variances, or for "laplacian" of their standard deviations.
    degree, coef0 : of "poly", which is `(gamma x.z + coef0)^degree`""",
    "kernel",
)
document_approximation = documenting(
    """approximation : {None, "nystroem", "fourier"} or such a transformer, default=None
        Fit on `n_components` features that imitate the kernel, in time and memory linear in rows.
    n_components : int, default=500""",
    "approximation",
)


@record
class ExpansionFit(PointFit):
    """Each output is a weighted sum of the kernel at the basis' points, and an intercept."""

    basis: Basis
    coef: Floats  # (output, point)
    intercepts: Floats

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and self.basis.fits(self.embedding)
            and self.coef.shape[1:] == (len(self.basis),)
            and self.intercepts.ndim == 1
        )

    @property
    def columns(self) -> Columns:
        columns: Columns = prepared(self, self.basis.columns)
        return columns


@dataclass
class Setting:
    """The training rows as points, and the kernel between them."""

    embedding: Embedding
    points: Points
    positions: Integers  # in the user's table
    weight: Floats
    kernel: Any

    @property
    def similarity(self) -> Similarity:
        return similarity_of(self.kernel)

    def take(self, rows: Integers) -> "Setting":
        points = self.points[rows] if is_sparse(self.points) else self.points.take(rows, axis=0)
        parts = points, self.positions[rows], self.weight[rows]
        return Setting(self.embedding, *parts, self.kernel)

    def matrix(self) -> Floats:
        matrix = np.empty((len(self.weight),) * 2)
        self.similarity.at(self.points, self.positions).fill_square(matrix)
        if not np.isfinite(matrix.diagonal()).all():
            raise DataError("The kernel overflows on these rows. Lower its gamma or its degree.")
        return matrix

    def variances(self) -> Floats:
        return np.square(moments(self.points, self.weight).deviations)

    def draw(self, kind: str, count: int, seed: int) -> tuple[Basis, Floats | None]:
        """A basis, and the matrix that turns its columns into features."""
        require_count("n_components", count, 1)
        if self.kernel == "precomputed":
            raise SurefitError("A precomputed kernel cannot be approximated. Give a function.")
        if kind == "fourier":
            return draw_fourier(self.kernel, self.points, count, seed), None
        return draw_nystroem(self.kernel, self.points, self.positions, self.weight, count, seed)


def _require_positive_semidefinite(setting: Setting) -> None:
    """Judged on the whole diagonal and on evenly spaced rows."""
    rows = np.unique(np.linspace(0, len(setting.weight) - 1, _CHECKED_ROWS).astype(int))
    own = setting.similarity.diagonal(setting.points, setting.positions)
    matrix = setting.take(rows).matrix()
    noise, skew = _NOISE * np.abs(matrix).max(), np.abs(matrix - matrix.T)
    with single_threaded_blas():
        values = scipy.linalg.eigvalsh(matrix)
    if skew.max() > noise:
        i, j = setting.positions[rows[list(np.unravel_index(skew.argmax(), skew.shape))]]
        reason = f"it is not symmetric in rows {i} and {j}"
    elif own.min() < -noise:
        reason = f"it is {own.min():.3g} for row {setting.positions[own.argmin()]} with itself"
    elif values[0] < -_NOISE * np.abs(values).max():
        reason = f"its matrix has the eigenvalue {values[0]:.3g}, beside {values[-1]:.3g}"
    else:
        return
    advice = " These look like distances: try exp(-gamma * distance**2)." * (not own.any())
    raise DataError(f"The kernel is not positive semidefinite: {reason}.{advice}")


@dataclass(eq=False, repr=False, kw_only=True)
class KernelUser(PointModel):
    kernel: Any = "rbf"
    gamma: Any = "scale"
    degree: int = 3
    coef0: float = 1.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return tags

    def _given_kernel(self, width: int) -> Any:
        if callable(self.kernel):
            if self.gamma not in ("scale", None):
                raise SurefitError("gamma= is for a kernel given by name. Set it on the kernel.")
            return self.kernel
        require_choice("kernel", str(self.kernel)[:40], _NAMES)
        gamma: Any = {"scale": None, "auto": 1 / width}.get(str(self.gamma), self.gamma)
        if self.kernel in ("poly", "polynomial"):
            return Polynomial(self.degree, gamma, self.coef0)
        if self.kernel == "matern":
            return Matern(None if (rate := RBF(gamma).gamma) is None else (2 * rate) ** -0.5)
        kernels = {"rbf": RBF(gamma), "laplacian": Laplacian(gamma), "linear": Linear()}
        return kernels.get(self.kernel, "precomputed")

    def _centring(self) -> Centring:
        """Centring more columns, where that cannot change the model, saves digits."""
        kernel = self._given_kernel(1)
        return "far" if isinstance(kernel, Kernel) and kernel._is_stationary() else "scaled"

    def _unresolved_setting(self, training: Training) -> Setting:
        is_matrix = isinstance(self.kernel, str) and self.kernel == "precomputed"
        how: Any = (False, "none", True) if is_matrix else (self.standardize, self._centring())
        embedding, points = Embedding.learn(training, *how)
        if is_matrix and embedding.width != training.source.n_rows:
            raise DataError(
                f"A precomputed kernel must be a square matrix, but X has "
                f"{training.source.n_rows:,} rows and {embedding.width:,} columns."
            )
        origin, weight = training.sample.table.origin, weights_of(training.sample)
        positions = np.arange(len(weight)) if origin is None else origin
        setting = Setting(embedding, points, positions, weight, self._given_kernel(embedding.width))
        if not isinstance(setting.kernel, Kernel):
            _require_positive_semidefinite(setting)
        return setting

    def _setting(self, training: Training) -> Setting:
        setting = self._unresolved_setting(training)
        if isinstance(setting.kernel, Kernel) and None in setting.kernel._numbers():
            setting.kernel = setting.kernel._resolved(setting.variances())
        return setting

    @property
    def kernel_(self) -> Any:
        """The kernel between the scaled rows, with the widths that were chosen."""
        return self._require_fitted().basis.kernel


@dataclass(eq=False, repr=False, kw_only=True)
class KernelModel(KernelUser):
    approximation: Any = None
    n_components: int = 500

    def _approximation(self) -> tuple[str | None, int]:
        kind = getattr(self.approximation, "_kind", None)
        if kind is not None and not isinstance(self.approximation, type):
            return kind, self.approximation.n_components
        require_choice("approximation", self.approximation, (None, "nystroem", "fourier"))
        return self.approximation, self.n_components

    def _saved_parameters(self) -> dict[str, Any]:
        kind, count = self._approximation()
        return super()._saved_parameters() | {"approximation": kind, "n_components": count}

    def _centring(self) -> Centring:
        if self.kernel in ("linear", Linear()):
            return "all" if self._has_intercept() else "none"
        return super()._centring()

    def _has_intercept(self) -> bool:
        return bool(getattr(self, "fit_intercept", False))

    def _require_plain_approximation(self) -> None:
        """A transformer gives its kind, size and seed, so any other setting would be ignored."""
        own, defaults = self.get_params(deep=False), type(self.approximation)().get_params()
        for name, value in self.approximation.get_params(deep=False).items():
            is_free = name in ("n_components", "random_state", "n_jobs")
            if not is_free and value not in (defaults[name], own[name]):
                raise SurefitError(f"Set {name}= on the model, not on its approximation.")

    def _expand(self, setting: Setting) -> tuple[Basis, Expansion]:
        kind, count = self._approximation()
        drawer: PointModel = self
        if not isinstance(self.approximation, str):
            self._require_plain_approximation()
            drawer = self if self.approximation.random_state == 0 else self.approximation
        basis, mixing = setting.draw(str(kind), count, drawer._seed())
        return basis, Expansion(setting.points, basis.columns(), len(basis), mixing)

    def _require_memory(self, n_rows: int, n_matrices: float) -> None:
        needed = 8 * n_matrices * n_rows**2
        if needed > _SMALL_BYTES and needed > (available := available_bytes()):
            raise SurefitError(
                f"An exact {type(self).__name__} on {n_rows:,} rows needs {needed / 1e9:,.1f} GB, "
                f"and {available / 1e9:,.1f} GB is free. Pass approximation='nystroem' or "
                "approximation='fourier', whose memory is linear in rows."
            )
