"""Linear and quadratic discriminant analysis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from surefit._base.classifier import document_class_weight
from surefit._base.docstrings import documenting
from surefit._base.matrix_model import Lesson, document_parameters
from surefit._base.prepared import prepared
from surefit._chunks.lazy import each, stream_of, together
from surefit._engines.matrices.covariances import (
    Gaps,
    Scatter,
    moments_and_covariances,
    within_scale,
)
from surefit._engines.matrices.densities import log_densities
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.moments import Moments, class_moments
from surefit._engines.matrices.projection import Projector
from surefit._engines.matrices.spectrum import (
    NEGLIGIBLE,
    Spectrum,
    descending_eigenpairs,
    fixed_signs,
)
from surefit._generative.base import ClassFit, GenerativeClassifier
from surefit._runtime.messages import require_count, require_number
from surefit._runtime.threads import parallel_map
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import DataError, SurefitError

# Classes of this many cells take a thread each. Larger ones share their rows among the threads.
_THREADED_CELLS = range(50_000, 1_000_000)

_document_shrinkage = documenting(
    """shrinkage : float, "auto" or None, default=None
        How far a covariance moves towards the diagonal of the pooled one, from 0 to 1. "auto" is
        Ledoit and Wolf's estimate. None is 0, unless the rows cannot determine the covariance, as
        when columns outnumber them; then it is "auto". See `shrinkage_`.
    priors : array or dict, optional
        By default, the classes' shares.""",
    "shrinkage",
)


def _members(codes: Integers, count: int) -> list[Integers]:
    """Each class's rows."""
    if stream_of(codes) is not None:
        return [each(np.flatnonzero, codes == k) for k in range(count)]
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.bincount(codes).cumsum()[:-1])


@record
class DiscriminantFit(ClassFit):
    means: Floats
    spectra: tuple[Spectrum, ...]  # one for all classes, or one for each

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and self.means.shape == self.table_shape
            and {spectrum.scale.shape for spectrum in self.spectra} == {(self.width,)}
        )


@dataclass(eq=False, repr=False, kw_only=True)
class Discriminant(GenerativeClassifier):
    shrinkage: float | str | None = None
    priors: Any = None
    class_weight: Any = None

    _fitted_type = DiscriminantFit

    def _shrinkage(self, advised: Callable[[], float], is_determined: bool) -> float:
        if self.shrinkage == "auto" or (self.shrinkage is None and not is_determined):
            return advised()
        require_number("shrinkage", self.shrinkage or 0, 0, 1, "[]")
        if not (self.shrinkage or is_determined):
            raise DataError(
                "With shrinkage=0 the covariance is singular: there are too few rows, or some "
                "column is constant within a class. Use shrinkage='auto'."
            )
        return float(self.shrinkage or 0)

    @property
    def means_(self) -> Floats:
        """(class, column)."""
        return np.array(self._require_fitted().means)

    @property
    def priors_(self) -> Floats:
        return np.array(self._require_fitted().priors)

    @property
    def shrinkage_(self) -> float:
        return float(self._require_fitted().spectra[0].rest)

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of the second class, or with more than two classes a score for each."""
        rows, joint, _ = self._scores(X)
        return np.asarray(rows.spread(joint[:, 1] - joint[:, 0] if joint.shape[1] == 2 else joint))


@document_parameters
@document_class_weight
@_document_shrinkage
@dataclass(eq=False, repr=False, kw_only=True)
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discriminant):  # type: ignore[misc]
    """Gaussian classes with one covariance, whose log-odds are linear.

    The covariance is the maximum-likelihood one. `transform` projects onto the directions that
    part the classes best, in units of the deviation within a class.

    Parameters
    ----------
    n_components : int, optional
        The columns that `transform` gives; at most one fewer than there are classes.
    {shrinkage}
    {class_weight}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.LinearDiscriminantAnalysis(formula="species ~ bill_length_mm + body_mass_g")
    >>> model.fit(penguins).transform(penguins).shape
    (333, 2)
    """

    n_components: int | None = None

    _nulls_show = True

    def _learn(self, lesson: Lesson, codes: Integers, head: ClassFit) -> DiscriminantFit:
        if self.n_components is not None:
            most = min(len(head.classes) - 1, lesson.matrix.width)
            require_count("n_components", self.n_components, 1, most)
        moments = class_moments(lesson.matrix, codes, len(head.classes), lesson.weight)
        scale = within_scale(moments)
        gaps = Gaps(lesson.matrix, lesson.weight, moments.means, codes)
        scatter = gaps.scatter(scale)
        is_determined = scatter.covers((moments.means - moments.mean) / scale)
        spectrum = scatter.shrunk(
            self._shrinkage(lambda: gaps.advised_shrinkage(scatter), is_determined)
        )
        return DiscriminantFit(**vars(head), means=moments.means, spectra=(spectrum,))

    @property
    def xbar_(self) -> Floats:
        """The mean of the class means, weighted by the priors."""
        fit = self._require_fitted()
        return np.asarray(fit.means[0] + fit.priors @ (fit.means - fit.means[0]))

    def _centred_line(self) -> tuple[Floats, Floats]:
        """Each class's score as slopes and an intercept, in the columns less `xbar_`."""
        fit = self._require_fitted()
        gaps = fit.means - self.xbar_
        slopes = fit.spectra[0].solve(gaps)
        return slopes, fit.log_priors - 0.5 * (slopes * gaps).sum(axis=1)

    def _joint(self, matrix: Matrix) -> Floats:
        def prepare() -> Projector:
            slopes, intercepts = self._centred_line()
            return Projector(slopes, self.xbar_, intercepts)

        return np.asarray(prepared(self._fitted, prepare)(matrix))

    @property
    def coef_(self) -> Floats:
        """The slopes of the second class's log-odds; with more classes, of each one's score."""
        slopes = self._centred_line()[0]
        return np.diff(slopes, axis=0) if len(slopes) == 2 else slopes

    @property
    def intercept_(self) -> Floats:
        intercepts = self._centred_line()[1]
        own = np.diff(intercepts) if len(intercepts) == 2 else intercepts
        return np.asarray(own - self.coef_ @ self.xbar_)

    @property
    def covariance_(self) -> Floats:
        return np.asarray(self._require_fitted().spectra[0].covariance())

    def _directions(self) -> tuple[Floats, Floats]:
        """The discriminant directions as rows, and their shares of the variance between classes."""
        fit = self._require_fitted()
        spectrum, gaps = fit.spectra[0], (fit.means - self.xbar_) * np.sqrt(fit.priors)[:, None]
        solved, count = spectrum.solve(gaps), self._n_features_out
        variances, mixes = descending_eigenpairs(solved @ gaps.T)
        kept = np.where(variances > NEGLIGIBLE * variances[0], variances, np.inf)[:count]
        directions = mixes[:count] @ solved / np.sqrt(kept)[:, None]
        directions *= fixed_signs(directions * spectrum.scale)[:, None]
        return directions, variances[:count] / (variances.sum() or 1.0)

    @property
    def _n_features_out(self) -> int:
        n_classes, width = self._require_fitted().means.shape
        return int(self.n_components or min(n_classes - 1, width))

    @property
    def scalings_(self) -> Floats:
        """(column, component): what `transform` multiplies the centred columns by."""
        return self._directions()[0].T

    @property
    def explained_variance_ratio_(self) -> Floats:
        return self._directions()[1]

    def transform(self, X: Any) -> Floats:
        """The rows' discriminant coordinates."""
        fit, name = self._require_fitted(), f"{self.n_components} directions"
        projector = prepared(fit, lambda: Projector(self._directions()[0], self.xbar_), name)
        return self._projected(X, projector)


@document_parameters
@document_class_weight
@_document_shrinkage
@dataclass(eq=False, repr=False, kw_only=True)
class QuadraticDiscriminantAnalysis(Discriminant):
    """Gaussian classes, each with its own maximum-likelihood covariance.

    Shrinkage first moves each covariance as far towards the pooled one, as in Friedman's
    regularised discriminant analysis.

    Parameters
    ----------
    {shrinkage}
    reg_param : float, default=0
        Instead of `shrinkage`: how far each covariance moves towards the identity, in the columns'
        own units.
    {class_weight}
    {parameters}
    """

    reg_param: float = 0.0

    def _check_loaded(self) -> None:
        if len(self._fitted.spectra) != len(self._fitted.classes):
            raise ValueError("it lacks a covariance for each class")

    def _scatters(
        self, lesson: Lesson, codes: Integers, count: int
    ) -> tuple[Moments, list[Gaps], list[Scatter]]:
        matrix, weight = lesson.matrix, lesson.weight
        members, covariances = _members(codes, count), None
        cells = 0 if stream_of(matrix) else matrix.n_rows * matrix.width // count
        if (
            cells >= _THREADED_CELLS.stop
            and weight is None
            and min(map(len, members)) > matrix.width
        ):
            moments, covariances = moments_and_covariances(matrix, members)
        else:
            moments = class_moments(matrix, codes, count, weight)
        scale = np.ones(matrix.width) if self.reg_param else within_scale(moments)
        classes = [Gaps(matrix, weight, moments.means, codes, rows) for rows in members]
        if covariances is not None:
            return moments, classes, [Scatter.of(own, scale) for own in covariances]
        in_memory = parallel_map if cells in _THREADED_CELLS else map
        scatters = together(matrix, lambda own: own.scatter(scale), classes, in_memory)
        return moments, classes, scatters

    def _learn(self, lesson: Lesson, codes: Integers, head: ClassFit) -> DiscriminantFit:
        require_number("reg_param", self.reg_param, 0, 1, "[]")
        if self.reg_param and self.shrinkage is not None:
            raise SurefitError("reg_param and shrinkage are two ways to shrink. Choose one.")
        moments, classes, scatters = self._scatters(lesson, codes, len(head.classes))
        matrix, scale, gaps = lesson.matrix, scatters[0].scale, classes[0]._replace(rows=None)
        # A direction in which no rows differ, as among a factor's indicators, is idle.
        is_determined = min(len(scatter.axes) for scatter in scatters) == matrix.width or (
            scatters[0].covers((moments.means - moments.mean) / scale)
            and all(s.covers(scatters[0].axes) and scatters[0].covers(s.axes) for s in scatters)
        )

        def advised() -> float:
            """One for all, or with many columns the least shrunk class would lose every row."""
            advice = together(
                matrix, lambda k: classes[k].advised_shrinkage(scatters[k]), range(len(classes))
            )
            return float(np.average(advice, weights=head.counts))

        shrinkage = self.reg_param or self._shrinkage(advised, is_determined)
        if shrinkage and not self.reg_param:
            pooled = gaps.scatter(scale)
            scatters = [scatter.towards(pooled, shrinkage) for scatter in scatters]
        spectra = tuple(scatter.shrunk(shrinkage) for scatter in scatters)
        return DiscriminantFit(**vars(head), means=moments.means, spectra=spectra)

    def _joint(self, matrix: Matrix) -> Floats:
        fit = self._fitted
        find = prepared(fit, lambda: log_densities(fit.spectra, fit.means, fit.log_priors))
        return np.asarray(find(matrix))

    @property
    def covariance_(self) -> Floats:
        """(class, column, column)."""
        return np.array([spectrum.covariance() for spectrum in self._require_fitted().spectra])
