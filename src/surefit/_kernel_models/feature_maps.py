"""Transformers whose outputs' dot products imitate a kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from surefit._base.inputs import Training
from surefit._base.point_model import Outcome, PointFit, document_parameters
from surefit._base.prepared import prepared
from surefit._engines.kernels.features import Expansion
from surefit._kernel_models.base import KernelUser, document_kernel
from surefit._kernel_models.basis import Basis
from surefit._runtime.blas import single_threaded_blas
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import SurefitError


@record
class FeatureMapFit(PointFit):
    basis: Basis
    mixing: Floats | None

    def is_valid(self) -> bool:
        is_square = self.mixing is None or self.mixing.shape == (len(self.basis),) * 2
        return super().is_valid() and self.basis.fits(self.embedding) and is_square


@dataclass(eq=False, repr=False)
class _FeatureMap(TransformerMixin, KernelUser):  # type: ignore[misc]
    n_components: int = 100

    _fitted_type = FeatureMapFit
    _has_response = False
    _kind = ""

    def _learn(self, training: Training) -> FeatureMapFit:
        setting = self._setting(training)
        drawn = setting.draw(self._kind, self.n_components, self._seed())
        return FeatureMapFit(training.inputs, setting.embedding, Outcome(), *drawn)

    def transform(self, X: Any) -> Floats:
        """(row, feature)."""
        with self._new_points(X) as (rows, points), single_threaded_blas():
            fit: FeatureMapFit = self._fitted
            columns = prepared(fit, fit.basis.columns)
            return rows.spread(Expansion(points, columns, len(fit.basis), fit.mixing).whole())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        fit = self._require_fitted()
        if input_features is not None:
            if fit.inputs.schema.named and tuple(input_features) != fit.inputs.schema.layout:
                raise SurefitError("input_features is not equal to feature_names_in_.")
            if len(input_features) != len(fit.inputs.schema.layout):
                raise SurefitError("input_features should have length equal to X's width.")
        stem = type(self).__name__.lower()
        return np.array([f"{stem}{k}" for k in range(len(fit.basis))], dtype=object)


@document_parameters
@document_kernel
@dataclass(eq=False, repr=False)
class RandomFourierFeatures(_FeatureMap):
    """Waves of random frequency, for RBF, Laplacian and Matern kernels and their combinations.

    The error in the kernel halves as `n_components` quadruples.

    Parameters
    ----------
    n_components : int, default=100
    {kernel}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> features = sf.RandomFourierFeatures(20_000, gamma=0.5).fit_transform([[-1], [1]])
    >>> (features @ features.T).round(1)
    array([[1. , 0.1],
           [0.1, 1. ]])
    """

    _kind = "fourier"


@document_parameters
@document_kernel
@dataclass(eq=False, repr=False)
class Nystroem(_FeatureMap):
    """The kernel with some training rows, whitened. It suits any kernel, and is exact on them.

    Parameters
    ----------
    n_components : int, default=100
        The landmarks, drawn in proportion to weight. There are no more than there are rows.
    {kernel}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> features = sf.Nystroem(gamma=0.5).fit_transform([[-1], [1]])
    >>> (features @ features.T).round(4)
    array([[1.    , 0.1353],
           [0.1353, 1.    ]])
    """

    _kind = "nystroem"

    @property
    def component_indices_(self) -> Integers:
        """The landmarks' positions in the training table."""
        return np.array(self._require_fitted().basis.positions)
