"""AdaBoost."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.special

from surefit._base.classifier import document_class_weight
from surefit._base.roles import Arguments
from surefit._base.scores import class_codes
from surefit._engines.cart.adaptive import voting_trees
from surefit._runtime.messages import require_count, require_number
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._trees.base import TreeClassifier, TreeFit, document_parameters
from surefit._trees.cart import CartModel, Lesson, document_limits
from surefit._types import Array, Floats, Integers


@record
class AdaBoostFit(TreeFit):
    votes: Floats
    errors: Floats

    def is_valid(self) -> bool:
        return super().is_valid() and self.votes.shape == self.errors.shape == (len(self.trees),)


@document_parameters
@document_limits
@document_class_weight
@dataclass(eq=False, repr=False)
class AdaBoostClassifier(CartModel, TreeClassifier):
    """Small trees that vote, each fitted with more weight on the rows that the last got wrong.

    Among K classes, a tree with weighted error e has the vote `0.5 log((K - 1) (1 - e) / e)`.
    Fitting stops early at a tree that is faultless, or no better than chance.

    Parameters
    ----------
    n_estimators : int, default=50
    learning_rate : float, default=1
        Multiplies each vote.
    criterion : {"gini", "entropy"}, default="gini"
    {class_weight}
    {limits}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.AdaBoostClassifier(formula="sex ~ .").fit(penguins)
    >>> bool((model.margins(penguins) > 0).mean() == model.score(penguins))
    True
    """

    n_estimators: int = 50
    _: KW_ONLY
    learning_rate: float = 1.0
    criterion: str = "gini"
    class_weight: Any = None
    max_depth: int | None = 1

    _fitted_type = AdaBoostFit
    _most_levels = 64

    def _learn(self, lesson: Lesson) -> AdaBoostFit:
        require_count("n_estimators", self.n_estimators, 1)
        require_number("learning_rate", self.learning_rate, 0, 100, "(]")
        trees, votes, errors = voting_trees(
            lesson.task, self._limits(lesson), lesson.weight, float(self.learning_rate),
            lesson.seeds(self.n_estimators),
        )  # fmt: skip
        return lesson.recorded(AdaBoostFit, trees, np.array(votes), np.array(errors))

    @property
    def estimator_weights_(self) -> Floats:
        """Each tree's vote."""
        return np.array(self._require_fitted().votes)

    @property
    def estimator_errors_(self) -> Floats:
        """The share of its training weight that each tree got wrong."""
        return np.array(self._require_fitted().errors)

    def _probabilities(self, totals: Floats) -> Floats:
        """Those at which these votes minimise the exponential loss."""
        scores = np.hstack([-totals, totals]) if totals.shape[1] == 1 else 2 * totals
        return np.asarray(scipy.special.softmax(scores, axis=1))

    def _best_class(self, totals: Floats) -> Integers:
        return self._decide(2 * totals)  # votes are half log-odds

    def decision_function(self, X: Any) -> Floats:
        """The votes for each class; with two, the second's less the first's."""
        rows, totals = self._totals(Arguments(X))
        return rows.spread(totals[:, 0] if totals.shape[1] == 1 else totals)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predicted classes after each tree."""
        for rows, totals in self._staged_totals(Arguments(X)):
            yield rows.spread(self.classes_[self._best_class(totals)], blank=None)

    def margins(self, X: Any, y: Any = None, *, n_estimators: int | None = None) -> Floats:
        """The share of the vote for each row's own class, less that for its strongest rival.

        A margin lies from -1 to 1, and is positive where the prediction is right. Only the first
        `n_estimators` trees vote, if that is given. With missing="drop", a null gives NaN.
        """
        fit = self._require_fitted()
        if n_estimators is not None:
            require_count("n_estimators", n_estimators, 1)
        votes = fit.votes[:n_estimators]
        with Jobs(self.n_jobs):
            sample = self._read_scored_rows(Arguments(X, y, sample_weight=1))
            totals = np.zeros((sample.table.n_rows, len(fit.trees.baseline)))
            self._predictor.add(self._features(sample.table), range(len(votes)), totals)
        shares = totals / (votes.sum() or 1.0)
        if shares.shape[1] == 1:
            shares = np.hstack([1 - shares, 1 + shares]) / 2
        is_own = class_codes(sample, fit.classes)[:, None] == np.arange(len(fit.classes))
        margins = np.clip((shares * is_own).sum(axis=1) - (shares * ~is_own).max(axis=1), -1, 1)
        if (rows := sample.table.origin) is None:
            return np.asarray(margins)
        every = np.full(len(rows) + sample.n_dropped, np.nan)
        every[rows] = margins
        return every
