"""Independent components."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from surefit._base.matrix_model import (
    Lesson,
    MatrixFit,
    document_parameters,
    generator,
    given_array,
)
from surefit._engines.components.independent import (
    Whitened,
    find_rotation,
    nearest_rotation,
    warm_start,
)
from surefit._engines.components.principal import Rows, principal_axes
from surefit._engines.matrices.projection import Projector
from surefit._engines.matrices.spectrum import fixed_signs
from surefit._runtime.messages import require_count, require_number, warn
from surefit._saved import record
from surefit._types import Floats, Mask
from surefit._unsupervised.base import Projection, column_factors, total_weight
from surefit.errors import ConvergenceWarning, DataError, SurefitWarning

_NEGLIGIBLE = 1e-20  # as a share of the largest variance
# Over the root of the row count, this is about the most that Gaussian noise shows once rotated.
_GAUSSIAN_STABILITY = 1.0


@record
class ICAFit(MatrixFit):
    mean: Floats
    unmixing: Floats  # (source, column)
    mixing: Floats  # likewise
    stabilities: Floats
    gradient: float
    n_iter: int

    def is_valid(self) -> bool:
        shape = (*self.stabilities.shape, *self.mean.shape)
        return super().is_valid() and self.unmixing.shape == self.mixing.shape == shape == (
            shape[0],
            self.width,
        )


@document_parameters
@dataclass(eq=False, repr=False)
class ICA(Projection):
    """Independent sources, by maximum likelihood. Each may be sub- or super-Gaussian.

    Sources are uncorrelated with variance one. They come in order of the share of the columns'
    variance that they explain, each with its largest standardised mixing weight positive.

    Parameters
    ----------
    n_components : int, optional
        By default, the rank of the columns, and then their units do not matter. Fewer sources are
        sought among the leading principal components.
    max_iter : int, default=500
    tol : float, default=1e-6
        The largest entry of the mean log likelihood's gradient over rotations, at which to stop.
    w_init : array, optional
        The first rotation of the whitened rows; by default a random one.
    random_state : int, Generator, RandomState or None, default=0
    {parameters}
    """

    n_components: int | None = None
    _: KW_ONLY
    max_iter: int = 500
    tol: float = 1e-6
    w_init: Any = None

    _fitted_type = ICAFit
    _streams = False

    def _whitening(
        self, lesson: Lesson, random: np.random.Generator
    ) -> tuple[Floats, Floats, Floats]:
        """The mean, and the maps from the columns to whitened ones and back."""
        matrix = lesson.matrix
        count = most = min(matrix.n_rows, matrix.width)
        if self.n_components is not None:
            require_count("n_components", count := self.n_components, 1, most)
        factors = column_factors(lesson, count == most)
        found = principal_axes(
            Rows(matrix, lesson.weight, factors), int(count), "auto", None, random
        )
        rank = np.count_nonzero(found.squares > _NEGLIGIBLE * found.squares[0])
        if rank < (self.n_components or 1):
            raise DataError(
                f"The columns have rank {rank}, too low for {count} sources. Lower n_components."
            )
        deviations = np.sqrt(found.squares[:rank, None] / total_weight(lesson))
        axes = found.axes[:rank]
        return found.mean, axes * factors / deviations, axes / factors * deviations

    def _learn(self, lesson: Lesson) -> ICAFit:
        require_count("max_iter", self.max_iter, 1)
        require_number("tol", self.tol, 0)
        self._require_spread(lesson.matrix)
        mean, forward, backward = self._whitening(lesson, random := generator(self.random_state))
        shape = len(forward), len(forward)
        start = (
            random.normal(size=shape)
            if self.w_init is None
            else given_array("w_init", self.w_init, *shape)
        )
        weight = np.empty(0) if lesson.weight is None else np.array(lesson.weight)
        data = Whitened(Projector(forward, mean)(lesson.matrix), weight, total_weight(lesson))
        start = warm_start(data, nearest_rotation(start), random)
        point, n_iter = find_rotation(data, start, self.max_iter, self.tol)
        gradient = float(np.abs(point.gradient).max())
        gaussian = np.abs(point.stabilities) < _GAUSSIAN_STABILITY / np.sqrt(len(data.rows))
        if gaussian.sum() > 1:
            warn(
                f"{gaussian.sum()} sources cannot be told from Gaussian noise, so any "
                "rotation of them fits as well. Lower n_components, or do not interpret them.",
                SurefitWarning,
            )
        elif gradient > self.tol > 0:
            warn(
                f"The gradient was still {gradient:.1g} at step {n_iter}. Raise max_iter.",
                ConvergenceWarning,
            )
        mixing = point.rotation @ backward
        standardised = mixing / np.linalg.norm(mixing, axis=0).clip(1e-300)
        order = np.argsort(-np.square(standardised).sum(axis=1).round(9), kind="stable")
        rotation = (point.rotation * fixed_signs(standardised)[:, None])[order]
        return ICAFit(
            *lesson.origin, mean, rotation @ forward, rotation @ backward, point.stabilities[order],
            gradient, max(n_iter, 1),
        )  # fmt: skip

    def _forward(self) -> Floats:
        return np.array(self._require_fitted().unmixing)

    def _backward(self) -> Floats:
        return np.array(self._require_fitted().mixing)

    @property
    def components_(self) -> Floats:
        """(source, column): the unmixing matrix."""
        return self._forward()

    @property
    def mixing_(self) -> Floats:
        """(column, source)."""
        return self._backward().T

    @property
    def is_super_gaussian_(self) -> Mask:
        """Which sources have heavier tails than a Gaussian."""
        return np.asarray(self._require_fitted().stabilities > 0)

    @property
    def gradient_(self) -> float:
        """How close the fit came to its optimum; see `tol`."""
        return float(self._require_fitted().gradient)

    @property
    def n_iter_(self) -> int:
        return int(self._require_fitted().n_iter)
