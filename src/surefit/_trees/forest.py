"""Random forests."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import sklearn

from surefit._base.classifier import document_class_weight
from surefit._base.docstrings import documenting
from surefit._base.roles import Arguments
from surefit._base.splits import role_ranks
from surefit._engines.cart.bagging import Bagging, bagged_trees, mean_correlation
from surefit._engines.cart.grower import Bootstrap
from surefit._runtime.messages import counted, require_choice, require_count, require_number, warn
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._trees.base import TreeClassifier, TreeFit, document_parameters
from surefit._trees.cart import CartModel, CartRegressor, Lesson, count_or_share, document_limits
from surefit._types import Floats
from surefit.errors import SurefitError, SurefitWarning

_document_bagging = documenting(
    """n_estimators : int, default=100
    bootstrap : bool, default=True
        Whether each tree draws its rows with replacement. With `groups`, it draws whole groups.
    max_samples : int or float, optional
        The number of draws, or their share of the rows or groups.
    oob_score : bool, default=False
        Whether to predict each training row from the trees that did not draw it.
    max_bins : int or None, default=256
        A large node tries up to this many cuts of a column, evenly spread over the node's own
        range of ranks. None tries them all.
    ccp_alpha : float, default=0
        Prunes each tree, as in `DecisionTreeRegressor`.""",
    "bagging",
)


@record
class ForestFit(TreeFit):
    oob_score: float | None
    response_range: tuple[float, float]


@dataclass(eq=False, repr=False)
class Forest(CartModel):
    n_estimators: int = 100
    _: KW_ONLY
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool = False
    max_bins: int | None = 256
    ccp_alpha: float = 0.0

    _fitted_type = ForestFit
    _outputs_are_shares = True
    _most_levels = 64
    _free_levels = 8
    _out_of_bag = None  # a row for each of the user's, so never saved

    def _bagging(self, lesson: Lesson) -> tuple[Bagging, float]:
        """Also the share of the weight that a tree sees."""
        require_count("n_estimators", self.n_estimators, 1)
        require_choice("bootstrap", self.bootstrap, (True, False))
        require_choice("oob_score", self.oob_score, (True, False))
        require_number("ccp_alpha", self.ccp_alpha, 0)
        if self.max_bins is not None:
            require_count("max_bins", self.max_bins, 2)
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise SurefitError("oob_score and max_samples need bootstrap=True.")
        groups = None if self.groups is None else role_ranks(lesson.training, "groups", self.groups)
        n_units = n_draws = len(lesson.weight) if groups is None else int(groups.max()) + 1
        if self.max_samples is not None:
            n_draws = count_or_share("max_samples", self.max_samples, 1, n_units)
        bootstrap = Bootstrap(groups, n_draws * bool(self.bootstrap))
        return Bagging(
            lesson.weight, lesson.has_whole_weights, bootstrap, float(self.ccp_alpha),
            bool(self.oob_score), lesson.training.inputs.class_factors,
        ), n_draws / n_units  # fmt: skip

    def _learn(self, lesson: Lesson) -> ForestFit:
        bagging, share = self._bagging(lesson)
        limits = self._limits(lesson, share, self.max_bins)
        trees, outputs = bagged_trees(lesson.task, limits, bagging, lesson.seeds(self.n_estimators))
        score, self._out_of_bag = None, outputs
        if outputs is not None:
            score = _out_of_bag_score(lesson, outputs)
            if (rows := lesson.training.sample.table.origin) is not None:
                self._out_of_bag = np.full(
                    (lesson.training.source.n_rows, outputs.shape[1]), np.nan
                )
                self._out_of_bag[rows] = outputs
        y = lesson.task.y
        return lesson.recorded(ForestFit, trees, score, (float(y.min()), float(y.max())))

    @property
    def oob_score_(self) -> float:
        """R^2 or accuracy, from the out-of-bag predictions."""
        score: float | None = self._require_fitted().oob_score
        if score is None:
            raise AttributeError("oob_score_ is absent: fit with oob_score=True.")
        return score

    def _out_of_bag_outputs(self) -> Floats:
        self._require_fitted()
        if self._out_of_bag is None:
            raise AttributeError(
                "Out-of-bag predictions need oob_score=True, and a model file does not keep them."
            )
        return self._out_of_bag

    def tree_correlation(self, X: Any) -> float:
        """The mean correlation between two trees' predictions on these rows.

        It is the share of a tree's variance that averaging cannot remove. Use rows that training
        did not see. Trees that predict one value for all of them are left out.
        """
        with Jobs(self.n_jobs):
            features = self._features(self._read_new_rows(Arguments(X)).table)
            correlation = mean_correlation(self._predictor, features)
        if math.isnan(correlation):
            raise SurefitError("A correlation needs two trees whose predictions vary over X.")
        return correlation


def _out_of_bag_score(lesson: Lesson, outputs: Floats) -> float:
    is_known = ~np.isnan(outputs[:, 0])
    if n_unknown := len(outputs) - int(is_known.sum()):
        warn(
            f"Every tree drew {counted(n_unknown, 'row')}, whose out-of-bag predictions are NaN "
            "and count for nothing in oob_score_. Raise n_estimators.",
            SurefitWarning,
        )
    y, weight, outputs = lesson.task.y[is_known], lesson.weight[is_known], outputs[is_known]
    if len(y) < 2:
        return math.nan
    if (factors := lesson.training.inputs.class_factors) is not None:
        outputs, weight = outputs * factors, weight / factors[y.astype(np.intp)]
    if lesson.classes:
        return float(np.average(outputs.argmax(axis=1) == y, weights=weight))
    unit = lesson.task.unit
    return float(sklearn.metrics.r2_score(y / unit, outputs[:, 0] / unit, sample_weight=weight))


@document_parameters
@document_limits
@_document_bagging
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(Forest, CartRegressor):
    """The mean of many deep trees, each grown on a resample of the rows.

    Parameters
    ----------
    {bagging}
    criterion : {"squared_error"}
    {limits}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins")
    >>> forest = sf.RandomForestRegressor(formula="body_mass_g ~ .", missing="drop", oob_score=True)
    >>> round(forest.fit(penguins).oob_score_, 1)
    0.9
    """

    criterion: str = "squared_error"
    max_features: float | str | None = 1.0

    def _means(self, totals: Floats) -> Floats:
        """The errors of summing could carry a mean just beyond every response."""
        return np.asarray(totals[:, 0].clip(*self._require_fitted().response_range))

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's mean from the trees that did not draw it; NaN if there are none."""
        return self._out_of_bag_outputs()[:, 0]


@document_parameters
@document_limits
@_document_bagging
@document_class_weight
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(Forest, TreeClassifier):
    """The mean class shares of many deep trees, each grown on a resample of the rows.

    Parameters
    ----------
    {bagging}
    criterion : {"gini", "entropy"}, default="gini"
    {class_weight}
    {limits}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins")
    >>> sf.RandomForestClassifier(oob_score=True).fit(penguins, "species").oob_score_ > 0.97
    True
    """

    criterion: str = "gini"
    class_weight: Any = None
    max_features: float | str | None = "sqrt"

    def _probabilities(self, totals: Floats) -> Floats:
        """Without the errors of summing, by which 50 votes of 100 would be more than a half."""
        return np.minimum(totals.round(13), 1.0)

    @property
    def oob_decision_function_(self) -> Floats:
        """Each training row's probabilities from the trees that did not draw it, or NaN."""
        return self._out_of_bag_outputs()
