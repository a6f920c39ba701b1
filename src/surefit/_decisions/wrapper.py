"""What `Calibrated`, `Thresholded` and `Conformal` share."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.roles import Arguments
from surefit._decisions.models import core, require_predictor, without
from surefit._decisions.rows import Rows, indexable, read_rows
from surefit._runtime.seeds import seed_of
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError

document_splitting = documenting(
    """cv : int, float, splitter, list of splits or "prefit"
        A number of folds, or a share of rows to hold out. "prefit" takes `model` as it is, and
        all rows as held out.
    groups, time : str, optional
        Columns that keep rows together, and in order. By default, the model's own.
    random_state : int, default=0
        Of the folds."""
)


def model_has(method: str) -> Callable[["Wrapper"], bool]:
    return lambda wrapper: hasattr(getattr(wrapper, "model_", wrapper.model), method)


class Wrapper(MetaEstimatorMixin, Estimator):  # type: ignore[misc]
    """The record in `_fitted` has the fitted `model`, and the columns `hidden` from it."""

    model: Any
    cv: Any
    random_state: Any
    missing = "error"
    _needs_classifier = True

    def __sklearn_tags__(self) -> Any:
        tags, own = super().__sklearn_tags__(), deepcopy(get_tags(self.model))
        tags.input_tags, tags.estimator_type = own.input_tags, own.estimator_type
        tags.classifier_tags, tags.regressor_tags = own.classifier_tags, own.regressor_tags
        tags.target_tags.required = True
        tags.target_tags.positive_only = own.target_tags.positive_only
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
        return tags

    @property
    def model_(self) -> Any:
        """The fitted model."""
        return self._require_fitted().model

    @property
    def classes_(self) -> Array:
        return np.asarray(self.model_.classes_)

    @property
    def n_features_in_(self) -> int:
        return int(self.model_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.model_.feature_names_in_)

    @property
    def _is_prefit(self) -> bool:
        is_named = isinstance(self.cv, str) and self.cv == "prefit"
        return is_named or isinstance(self.model, FrozenEstimator)

    def _check_loaded(self) -> None:
        require_predictor(self.model, type(self).__name__)
        require_predictor(self.model_, type(self).__name__)

    def _saved_parameters(self) -> dict[str, Any]:
        if isinstance(self.model, FrozenEstimator):
            return {"model": self.model.estimator, "cv": "prefit"}
        return {}

    def _check_parameters(self) -> None:
        raise NotImplementedError

    def _learn(self, rows: Rows) -> Any:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Self:
        """Split the rows, and fit copies of `model`. `groups` is a label for each row."""
        name = type(self).__name__
        require_predictor(self.model, name)
        if self._needs_classifier and not is_classifier(self.model):
            raise SurefitError(f"{name} needs a classifier, not a {type(self.model).__name__}.")
        self._check_parameters()
        if self._is_prefit:
            check_is_fitted(self.model)
        given = Arguments(X, y, sample_weight, exposure, offset)
        groups = self.groups if groups is None else groups
        self._fitted = self._learn(
            read_rows([self.model], given, groups, self.time, self._is_prefit)
        )
        return self

    def _folds(self, rows: Rows) -> Iterator[tuple[Any, Integers | None, Integers]]:
        """Each fold's fitted model, with its training and held-out rows."""
        if self._is_prefit:
            is_frozen = isinstance(self.model, FrozenEstimator)
            yield self.model.estimator if is_frozen else self.model, None, np.arange(len(rows))
            return
        for training, held_out in rows.splits(self.cv, seed_of(self.random_state)):
            yield rows.take(training).fit_with_every_class(self.model), training, held_out

    def _held_out_scores(
        self, rows: Rows, score: Callable[[Any, Rows], Floats]
    ) -> tuple[Any, Floats, Integers]:
        """The model to keep, scores of rows that their model never saw, and those rows."""
        scores, scored = [], []
        for model, _, held_out in self._folds(rows):
            scores.append(np.asarray(score(model, rows.take(held_out)), np.float64))
            scored.append(held_out)
        if not all(np.isfinite(part).all() for part in scores):
            raise DataError(f"{type(model).__name__} gave held-out scores that are not finite.")
        final = model if len(scores) == 1 else rows.fit(self.model)
        return final, np.concatenate(scores), np.concatenate(scored)

    def _hidden(self, rows: Rows, model: Any) -> tuple[str, ...]:
        """Our own models ignore extra columns."""
        return () if isinstance(core(model), Estimator) else rows.hidden_from(model)

    def _features(self, X: Any) -> Any:
        fit = self._require_fitted()
        if isinstance(X, Mapping | list) and not isinstance(core(fit.model), Estimator):
            X = indexable(X)  # as it was for the fit
        return without(X, fit.hidden)

    def _labels(self, best: Integers, scores: Floats) -> Array:
        """A row that has no score has no class."""
        labels, is_blank = self.classes_[best], np.isnan(scores)
        return np.where(is_blank, np.array(None), labels) if is_blank.any() else labels

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> float:
        """Accuracy, or for a regressor the model's own score."""
        given = Arguments(X, y, sample_weight, exposure, offset)
        if not is_classifier(self) and isinstance(self.model_, Estimator):
            options = {k: v for k, v in given._asdict().items() if v is not None}
            return float(self._fitted.model.score(**options))
        rows = read_rows([self], given, is_fitted=True)
        predicted = rows.call(self, "predict")
        if rows.classes is None:
            return float(r2_score(rows.y, predicted, sample_weight=rows.weight))
        is_right = rows.classes[rows.y] == predicted
        return float(np.average(is_right, weights=rows.weight))
