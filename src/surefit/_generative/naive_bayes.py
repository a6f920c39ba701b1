"""Naive Bayes in batches, and for measurements."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from surefit._base.chunked.opening import whole
from surefit._base.classifier import class_factors, document_class_weight
from surefit._base.matrix_model import Lesson, document_parameters
from surefit._base.prepared import prepared
from surefit._base.responses import only_response
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.scores import class_codes
from surefit._data.columns import as_categories, from_numpy
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.moments import Moments, class_moments
from surefit._engines.mixtures.tiles import Gaussians
from surefit._generative.base import ClassFit, GenerativeClassifier
from surefit._runtime.messages import listed, require_count, require_number
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError


class NaiveBayes(GenerativeClassifier):
    def _absorb(self, fit: Any, matrix: Matrix, codes: Integers, weight: Floats | None) -> Any:
        """The record, with these rows added to all but its counts and priors."""
        raise NotImplementedError

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add a batch of rows. The first must come with all `classes`, unless it holds them all.

        The first batch fixes the columns, their levels, the vocabulary and `alpha="cv"`.
        """
        is_first = not self.__sklearn_is_fitted__()
        X, y, sample_weight, *_ = whole(Arguments(X, y, sample_weight), "A batch")
        if is_first and classes is None:
            return self.fit(X, y, sample_weight)
        labels = None if classes is None else np.unique(classes)
        levels = () if labels is None else as_categories(from_numpy(labels, "classes")).levels
        with self._working():
            if is_first and labels is not None:
                require_count("len(classes)", len(levels), 2)
                lesson = self._lesson(Arguments(X, y, sample_weight))
                only_response(lesson.training, type(self).__name__)
                dtype = labels.dtype.str if labels.dtype.kind in "fiub" else "O"
                self._fit_classes(
                    lesson, _known_codes(lesson.training.sample, levels), levels, dtype
                )
                return self
            fit = self._fitted
            if levels not in ((), fit.classes):
                raise SurefitError(
                    f"classes= differs from the first batch's, {listed(fit.classes)}."
                )
            sample, matrix = self._scored_rows(X, y, sample_weight)
            codes = _known_codes(sample, fit.classes)
            counts = fit.counts + np.bincount(codes, sample.weight, len(fit.counts))
            fit = self._absorb(fit, matrix, codes, sample.weight)
            factors = class_factors(self.class_weight, fit.classes, counts)
            fit = replace(fit, inputs=replace(fit.inputs, class_factors=factors))
            self._fitted = replace(fit, counts=counts, priors=self._priors(counts, fit.classes))
        return self

    def predict_joint_log_proba(self, X: Any) -> Floats:
        """(row, class): the log of the prior times the row's probability in that class."""
        rows, joint, _ = self._scores(X)
        return np.asarray(rows.spread(joint))


def _known_codes(sample: Sample, classes: tuple[Any, ...]) -> Integers:
    codes = class_codes(sample, classes)
    if codes.min() < 0:
        found = sample.table.locate(codes < 0, "label", "not a class")
        raise DataError(
            f"y has {found}. The classes are {listed(classes)}; give all to the first batch."
        )
    return codes


@record
class GaussianBayesFit(ClassFit):
    means: Floats
    squares: Floats
    is_indicator: Array
    smoothing: float | None = None  # older files leave it to the parameter
    n_batch_rows: int = 0  # in all the batches

    @property
    def moments(self) -> Moments:
        return Moments(self.counts, self.means, self.squares)

    def is_valid(self) -> bool:
        shapes = {
            self.means.shape,
            self.squares.shape,
            (len(self.counts), *self.is_indicator.shape),
        }
        return super().is_valid() and shapes == {self.table_shape}


@document_parameters
@document_class_weight
@dataclass(eq=False, repr=False, kw_only=True)
class GaussianNB(NaiveBayes):
    """Naive Bayes for measurements. The result does not depend on any column's unit.

    Parameters
    ----------
    priors : array or dict, optional
    var_smoothing : float, default=1e-9
        The share of each column's own variance that is added to its variance in every class.
    text : str, list or dict, optional
        Columns of text to turn into counts of their terms; see docs/text.md.
    {class_weight}
    {parameters}
    """

    priors: Any = None
    class_weight: Any = None
    var_smoothing: float = 1e-9
    text: Any = None

    _fitted_type = GaussianBayesFit

    def _learn(self, lesson: Lesson, codes: Integers, head: ClassFit) -> GaussianBayesFit:
        require_number("var_smoothing", self.var_smoothing, 0)
        _, means, squares = class_moments(lesson.matrix, codes, len(head.classes), lesson.weight)
        is_indicator = np.zeros(means.shape[1], bool)
        if lesson.encoder.variables:
            is_indicator = ~lesson.encoder.has_units(lesson.training.sample.table)
        return GaussianBayesFit(
            **vars(head), means=means, squares=squares, is_indicator=is_indicator,
            smoothing=float(self.var_smoothing), n_batch_rows=lesson.matrix.n_rows,
        )  # fmt: skip

    def _absorb(self, fit: Any, matrix: Matrix, codes: Integers, weight: Floats | None) -> Any:
        _, means, squares = fit.moments.merged(
            class_moments(matrix, codes, len(fit.counts), weight)
        )
        n_rows = fit.n_batch_rows + matrix.n_rows
        return replace(fit, means=means, squares=squares, n_batch_rows=n_rows)

    def _gaussians(self) -> Gaussians:
        fit, variances = self._fitted, self.var_
        varies = fit.moments.variance > 0  # a constant column says nothing about the class
        if (flat := varies & (variances[fit.counts > 0] == 0).any(axis=0)).any():
            raise SurefitError(
                f"{listed(self.column_names_[flat], 3)} is flat in a class. Raise var_smoothing."
            )
        variances = np.where(variances > 0, variances, 1.0)
        constants = fit.log_priors - 0.5 * (np.log(2 * np.pi * variances) @ varies)
        constants[fit.counts == 0] = -np.inf
        return Gaussians.of(fit.means, varies / np.sqrt(variances), constants)

    def _joint(self, matrix: Matrix) -> Floats:
        gaussians: Gaussians = prepared(self._fitted, self._gaussians)
        return gaussians.log_densities(matrix)

    @property
    def theta_(self) -> Floats:
        """(class, column): the means."""
        return np.array(self._require_fitted().means)

    @property
    def var_(self) -> Floats:
        """(class, column): the smoothed variances."""
        fit = self._require_fitted()
        smoothing = self.var_smoothing if fit.smoothing is None else fit.smoothing
        # Weights that average less than one cannot be counts of rows.
        counts = fit.counts * max(fit.n_batch_rows / fit.counts.sum(), 1.0)
        # A level that a class lacks gets the variance that one more row could give it.
        least = fit.is_indicator * (counts / (counts + 1) ** 2)[:, None]
        moments = fit.moments
        return np.asarray(np.maximum(moments.variances, least) + smoothing * moments.variance)

    @property
    def class_prior_(self) -> Floats:
        return np.array(self._require_fitted().priors)
