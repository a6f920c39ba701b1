"""What generative classifiers share: Bayes' rule over each class's log density."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.special

from surefit._base.chunked.scores import averaging_chunks
from surefit._base.classifier import Classifier, class_factors
from surefit._base.inputs import NewRows
from surefit._base.matrix_model import Lesson, MatrixFit, MatrixModel, given_shares
from surefit._base.responses import read_classes
from surefit._base.roles import Arguments
from surefit._base.scores import accuracy, class_codes
from surefit._data.categories import Level
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.softmax import as_probabilities, winners
from surefit._runtime.messages import listed
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError


@record
class ClassFit(MatrixFit):
    classes: tuple[Level, ...]
    class_dtype: str
    counts: Floats  # the weight of each class
    priors: Floats

    @property
    def table_shape(self) -> tuple[int, int]:
        """Of an array with a row for each class."""
        return len(self.classes), self.width

    @property
    def log_priors(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.priors)

    def is_valid(self) -> bool:
        count = len(np.array(self.classes, self.class_dtype))
        return (
            super().is_valid()
            and count == len(set(self.classes)) > 1
            and self.counts.shape == self.priors.shape == (count,)
        )


def given_priors(parameter: str, given: Any, classes: tuple[Level, ...]) -> Floats:
    """In the order of `classes`. A dict, or a Series with an index of its own, is read by label."""
    if isinstance(given, pd.Series) and not (
        isinstance(given.index, pd.RangeIndex) and set(given.index) != set(classes)
    ):
        given = given.to_dict()
    if isinstance(given, Mapping):
        if absent := [label for label in classes if label not in given]:
            raise SurefitError(f"{parameter} gives no share for {listed(absent)}.")
        given = [given[label] for label in classes]
    return given_shares(parameter, given, len(classes))


class GenerativeClassifier(Classifier, MatrixModel):
    _fitted: Any
    _nulls_show = False  # whether a null or an infinity always spoils a row of `_joint`

    def _learn(self, lesson: Lesson, codes: Integers, head: ClassFit) -> ClassFit:
        """The whole record, given the part that all these classifiers have."""
        raise NotImplementedError

    def _joint(self, matrix: Matrix) -> Floats:
        """(row, class): the log of prior times density, but for a constant in each row."""
        raise NotImplementedError

    def _priors(self, counts: Floats, classes: tuple[Level, ...]) -> Floats:
        given = getattr(self, "priors", None)
        return counts / counts.sum() if given is None else given_priors("priors", given, classes)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` holds the labels or names their column, unless a formula does."""
        with self._working():
            lesson = self._lesson(Arguments(X, y, sample_weight))
            (codes, classes), dtype = read_classes(lesson.training, type(self).__name__)
            self._fit_classes(lesson, codes, classes, dtype)
        return self

    def _fit_classes(
        self, lesson: Lesson, codes: Integers, classes: tuple[Level, ...], dtype: str
    ) -> None:
        if (streamed := lesson.training.streamed) is None:
            codes = codes.astype(np.int64)
            counts = np.bincount(codes, lesson.weight, len(classes)).astype(np.float64)
        else:
            codes = streamed.of_samples(class_codes, classes)
            counts = streamed.class_totals(classes)
        lesson.training.inputs.class_factors = class_factors(self.class_weight, classes, counts)
        head = ClassFit(*lesson.origin, classes, dtype, counts, self._priors(counts, classes))
        self._fitted = self._learn(lesson, codes, head)

    @property
    def class_count_(self) -> Floats:
        return np.array(self._require_fitted().counts)

    def _scores(self, X: Any) -> tuple[NewRows, Floats, Integers]:
        """The rows, their `_joint`, and the class for which it is greatest."""
        with self._working():
            rows = self._read_new_rows(Arguments(X))
            read = self._unchecked_matrix if self._nulls_show else self._matrix
            best = winners(joint := self._joint(read(rows.table)))
        if best.min(initial=0) < 0:
            self._require_finite(rows.table)
            raise DataError(
                f"Every class rules out {rows.table.locate(best < 0, 'row', 'probability 0')}. "
                "Look for wild values, or fit with more smoothing."
            )
        return rows, joint, best

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`."""
        rows, joint, _ = self._scores(X)
        with Jobs(self.n_jobs):
            return np.asarray(rows.spread(as_probabilities(np.ascontiguousarray(joint))))

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`, accurate in the tails."""
        rows, joint, _ = self._scores(X)
        return np.asarray(rows.spread(scipy.special.log_softmax(joint, axis=1)))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row, after any `class_weight`."""
        rows, joint, best = self._scores(X)
        if self._fitted.inputs.class_factors is not None:
            best = self._decide(joint)
        return np.asarray(rows.spread(self.classes_[best], blank=None))

    @averaging_chunks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy."""
        with self._working():
            sample, matrix = self._scored_rows(X, y, sample_weight)
            return accuracy(sample, self._fitted.classes, self._decide(self._joint(matrix)))
