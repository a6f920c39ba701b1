"""What models that see rows as points share: kernel models, neighbours and local regression."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, RegressorMixin

from surefit._base.chunked.scores import averaging_chunks
from surefit._base.classifier import Classifier
from surefit._base.docstrings import documenting
from surefit._base.embedded_model import PARAMETERS, EmbeddedFit, EmbeddedModel
from surefit._base.inputs import NewRows, Training
from surefit._base.responses import numeric_response
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.scores import accuracy
from surefit._base.splits import Split, Splitter
from surefit._data.categories import Level
from surefit._data.table import Table
from surefit._engines.distances.points import Points
from surefit._runtime.progress import Progress
from surefit._runtime.seeds import seed_of
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError

document_parameters = documenting(
    f"""standardize : "auto" or bool
        Which columns are centred and scaled: "auto" leaves indicators and sparse input alone.
    random_state : int, RandomState or None, default=0
    {PARAMETERS}"""
)

_FOLDS = 5


@record
class Outcome:
    """What a model predicts: classes, or one or several numbers."""

    classes: tuple[Level, ...] = ()
    class_dtype: str = "O"
    target_names: tuple[str, ...] | None = None  # if y came as a table

    def is_valid(self) -> bool:
        return len(np.array(self.classes, self.class_dtype)) == len(set(self.classes)) != 1

    @property
    def n_targets(self) -> int:
        return 1 if self.target_names is None else len(self.target_names)


@record
class PointFit(EmbeddedFit):
    outcome: Outcome


def weights_of(sample: Sample) -> Floats:
    return np.ones(sample.table.n_rows) if sample.weight is None else np.array(sample.weight)


def targets_of(sample: Sample) -> Floats:
    """(row, target)."""
    advice = "For classes, use SVC or KNeighborsClassifier."
    return np.stack([numeric_response(vector, advice) for vector in sample.responses], axis=1)


@dataclass(eq=False, repr=False, kw_only=True)
class PointModel(EmbeddedModel):
    standardize: bool | str = "auto"
    random_state: Any = 0

    def _learn(self, training: Training) -> PointFit:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` may be the name of a column of `X`, or be left to the formula."""
        given = Arguments(X, y if self._has_response else None, sample_weight)
        with Jobs(self.n_jobs), Progress(type(self).__name__):
            self._fitted = self._learn(self._read_training(given))
        return self

    def _check_loaded(self) -> None:
        if self._fitted.outcome.classes:
            raise ValueError("it has classes, but is not a classifier")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `surefit.load` reads.

        The file holds no code. It holds the training rows that prediction needs.
        """
        super().save(path)

    def _seed(self) -> int:
        return seed_of(self.random_state)

    def _splits(self, training: Training, cv: Any, strata: Array) -> list[Split]:
        splitter = Splitter(training, self.groups, self.time, strata, self._seed())
        classes = strata if isinstance(self, ClassifierMixin) else None
        return splitter.cross_validation(_FOLDS if cv is None else cv, classes)

    def _leaves_one_out(self, cv: Any) -> bool:
        return cv is None and self.groups is None and self.time is None

    def _points(self, table: Table) -> Points:
        self._require_finite(table)
        return self._fitted.embedding.points(table, self.unseen == "error")

    @contextmanager
    def _new_points(self, X: Any) -> Iterator[tuple[NewRows, Points]]:
        with Jobs(self.n_jobs), Progress(type(self).__name__):
            rows = self._read_new_rows(Arguments(X))
            yield rows, self._points(rows.table)


class PointClassifier(Classifier, PointModel):
    def _labelled(self) -> Any:
        return self._require_fitted().outcome

    def _scores(self, points: Points) -> Floats:
        """(row, class); or (row,), the second class's lead over the first."""
        raise NotImplementedError

    def _best(self, points: Points) -> Integers:
        scores = self._scores(points)
        return (scores > 0).astype(np.intp) if scores.ndim == 1 else np.asarray(scores.argmax(1))

    def predict(self, X: Any) -> Array:
        """The class of each row."""
        with self._new_points(X) as (rows, points):
            return rows.spread(self.classes_[self._best(points)], blank=None)

    @averaging_chunks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy."""
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(Arguments(X, y, sample_weight))
            best = self._best(self._points(sample.table))
        return accuracy(sample, self._fitted.outcome.classes, best)


class PointRegressor(RegressorMixin, PointModel):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _target_names(self) -> tuple[str, ...]:
        return self._require_fitted().outcome.target_names or ()

    def _means(self, points: Points) -> Floats:
        """(row, target)."""
        raise NotImplementedError

    def _shaped(self, values: Floats) -> Floats:
        """Without the last axis, of targets, if y had none."""
        return values[..., 0] if self._fitted.outcome.target_names is None else values

    def predict(self, X: Any) -> Floats:
        with self._new_points(X) as (rows, points):
            return rows.spread(self._shaped(self._means(points)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R^2, averaged over the targets."""
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(Arguments(X, y, sample_weight))
            actual, means = targets_of(sample), self._means(self._points(sample.table))
        if actual.shape != means.shape:
            raise DataError(f"y has {actual.shape[1]} columns, but the model has {means.shape[1]}.")
        return float(sklearn.metrics.r2_score(actual, means, sample_weight=sample.weight))
