"""What `Calibrated`, `Thresholded` and `Conformal` share."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self, TypeVar

import numpy as np
import sklearn
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.roles import Arguments
from surefit._base.splits import Split
from surefit._decisions.models import (
    call,
    core,
    is_prefit,
    is_sklearns,
    require_predictor,
    warn_of_seen_rows,
    without,
)
from surefit._decisions.rows import Rows, indexable, read_rows
from surefit._decisions.scheduling import map_folds
from surefit._runtime.seeds import seed_of
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError

Result = TypeVar("Result")

document_splitting = documenting(
    """cv : int, float, splitter, list of splits or "prefit"
        A number of folds, or a share of rows to hold out. "prefit" takes `model` as it is, and
        all rows as held out.
    groups, time : str, optional
        Columns that keep rows together, and in order. By default, the model's own.
    random_state : int, default=0
        Of the folds."""
)


def _model_has(method: str, stand_in: Any = None) -> Callable[["Wrapper"], bool]:
    return lambda wrapper: hasattr(getattr(wrapper, "model_", wrapper.model), method)


def require_finite_scores(model: Any, scores: Floats) -> None:
    if not np.isfinite(scores).all():
        raise DataError(f"{type(model).__name__} gave held-out scores that are not finite.")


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
        return is_prefit(self)

    def __sklearn_clone__(self) -> Self:
        """A prefit model stays fitted."""
        copy: Self = super().__sklearn_clone__()
        if self._is_prefit:
            copy.model = deepcopy(self.model)
        return copy

    def _check_loaded(self) -> None:
        require_predictor(self.model, type(self).__name__)
        require_predictor(self.model_, type(self).__name__)

    def _saved_parameters(self) -> dict[str, Any]:
        if is_sklearns(self.model, "FrozenEstimator"):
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
        rows = read_rows([self.model], given, groups, self.time, self._is_prefit)
        warn_of_seen_rows([self], rows.given)
        self._fitted = self._learn(rows)
        return self

    def _over_folds(
        self, rows: Rows, use: Callable[[Any, Integers | None, Rows], Result], stand_in: Any = None
    ) -> tuple[Any, list[Result], list[Integers]]:
        """The model to keep; `use` of each fold's model, training and held-out rows; and those.

        With a `stand_in`, the folds fit that in place of the model.
        """
        if self._is_prefit:
            model = (
                self.model.estimator if is_sklearns(self.model, "FrozenEstimator") else self.model
            )
            return model, [use(model, None, rows)], [np.arange(len(rows))]
        splits = rows.splits(self.cv, seed_of(self.random_state))

        tried = self.model if stand_in is None else stand_in
        is_kept = len(splits) == 1 and stand_in is None

        def work(split: Split | None) -> tuple[Any, Any]:
            if split is None:
                return rows.fit(self.model), None
            model = rows.take(split.training).fit_with_every_class(tried)
            result = use(model, split.training, rows.take(split.held_out))
            return model if is_kept else None, result

        # All rows come first, so that an error counts rows as the user does.
        found = map_folds(self.model, work, splits if is_kept else [None, *splits])
        results = [result for _, result in found[-len(splits) :]]
        return found[0][0], results, [split.held_out for split in splits]

    def _held_out_scores(
        self, rows: Rows, method: str, stand_in: Any = None
    ) -> tuple[Any, Floats, Integers]:
        """The model to keep, scores of rows that their model never saw, and those rows."""
        model, parts, scored = self._over_folds(
            rows, lambda fit, _, held: held.call(fit, method), stand_in
        )
        scores = np.concatenate(parts, dtype=np.float64)
        require_finite_scores(model, scores)
        return model, scores, np.concatenate(scored)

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
            return float(sklearn.metrics.r2_score(rows.y, predicted, sample_weight=rows.weight))
        is_right = rows.classes[rows.y] == predicted
        return float(np.average(is_right, weights=rows.weight))


class ScoreKeeper(Wrapper):
    """A wrapper that leaves its model's scores as they are."""

    @available_if(_model_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The model's own probabilities."""
        return np.asarray(call(self.model_, "predict_proba", self._features(X), offset=offset))

    @available_if(_model_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The model's own margins."""
        return np.asarray(call(self.model_, "decision_function", self._features(X), offset=offset))
