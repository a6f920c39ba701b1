"""Gradient boosting for classes."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.special

from surefit._base.classifier import document_class_weight
from surefit._base.roles import Arguments
from surefit._base.scores import class_codes
from surefit._runtime.messages import listed
from surefit._runtime.progress import Progress
from surefit._runtime.threads import Jobs
from surefit._trees import objectives
from surefit._trees.base import TreeClassifier, document_parameters
from surefit._trees.boosting_base import Boosting, Rows, document_boosting
from surefit._types import Array, Floats
from surefit.errors import DataError
from surefit.families import FAMILIES

_SIDES = np.array([-1.0, 1.0])


@document_parameters
@document_boosting
@document_class_weight
class GradientBoostingClassifier(TreeClassifier, Boosting):
    """Boosted trees for the log loss: one sum of trees for two classes, or else one for each.

    Parameters
    ----------
    {class_weight}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins")
    >>> model = sf.GradientBoostingClassifier(formula="species ~ .").fit(penguins[::2])
    >>> model.score(penguins[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_leaves: int | None = None,
        max_depth: int | None = None,
        min_samples_leaf: float | None = None,
        l1_regularization: float = 0.0,
        l2_regularization: float | None = None,
        min_gain: float = 0.0,
        subsample: float | None = None,
        sampling: str | None = None,
        max_features: float | None = None,
        max_bins: int | None = None,
        monotonic_cst: Any = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float | None = None,
        n_iter_no_change: int | None = None,
        cv: Any = None,
        class_weight: Any = None,
        formula: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        missing: str = "route",
        unseen: str = "missing",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model. Given `X_val`, it stops early on those rows, and trains on all of `X`."""
        self._check_options()
        with Jobs(self.n_jobs), Progress(type(self).__name__):
            training, features, first = self._read_rows(Arguments(X, y, sample_weight))
            (codes, classes), dtype = self._read_classes(training)
            samples, parts = [training.sample], [first]
            validation = Arguments(X_val, y_val, sample_weight_val)
            self._add_validation(training, features, validation, samples, parts)
            labels = [codes, *(class_codes(sample, classes) for sample in samples[1:])]
            if len(samples) > 1 and labels[1].min() < 0:
                raise DataError(f"y_val has a class that is not among y's, {listed(classes)}.")
            pairs = zip(samples, labels, strict=True)
            losses = [objectives.class_objective(*pair, len(classes)) for pair in pairs]
            objective = self._started(losses, FAMILIES["binomial"], "y")
            grown = self._boost(Rows(training, features, parts, objective, FAMILIES["binomial"]))
        described = (
            ("binomial", "logit", 0.0) if len(classes) == 2 else ("multinomial", "softmax", 0.0)
        )
        self._fitted = grown.recorded(training, classes, dtype, *described)
        return self

    def _probabilities(self, totals: Floats) -> Floats:
        if totals.shape[1] == 1:
            return np.asarray(scipy.special.expit(totals * _SIDES))
        totals = totals - totals.max(1, keepdims=True)
        np.exp(totals, out=totals)
        totals /= totals.sum(1, keepdims=True)
        return np.asarray(totals)

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two classes, or else each class's score in the softmax."""
        rows, totals = self._totals(Arguments(X))
        return rows.spread(totals[:, 0] if totals.shape[1] == 1 else totals)

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """The probabilities after each round."""
        for rows, totals in self._staged_totals(Arguments(X)):
            yield rows.spread(self._probabilities(totals))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The most probable classes after each round."""
        for rows, totals in self._staged_totals(Arguments(X)):
            yield rows.spread(self.classes_[self._best_class(totals)], blank=None)
