"""Single decision trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Bunch

from surefit._base.classifier import document_class_weight
from surefit._base.docstrings import documenting
from surefit._base.roles import Arguments
from surefit._base.splits import Splitter
from surefit._engines.cart.bagging import undo_class_weights
from surefit._engines.cart.pruning import (
    collapse_alphas,
    cross_validated_alpha,
    depths_of,
    kept_totals,
    path_alphas,
    pruned,
)
from surefit._engines.trees.layout import Trees
from surefit._runtime.messages import require_count, require_number
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._trees import rules
from surefit._trees.base import TreeClassifier, TreeFit, document_parameters
from surefit._trees.cart import CartModel, CartRegressor, Lesson, document_limits
from surefit.errors import SurefitError

_DEFAULT_FOLDS = 5

_document_pruning = documenting(
    """ccp_alpha : float or "cv", default=0
        The price of a leaf in mean impurity: the tree is pruned to minimise their sum. "cv" picks
        the price with the least cross-validated squared error, of probabilities for classes.
    cv : int, splitter or list of splits, default=5
        A number of folds keeps `groups` whole, and with `time` tests on later rows only.""",
    "pruning",
)


@record
class DecisionTreeFit(TreeFit):
    ccp_alpha: float

    def is_valid(self) -> bool:
        # Its rules give the value of every node, which shared values leave out.
        return super().is_valid() and len(self.trees) == 1 and self.trees.value_rows is None


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTree(CartModel):
    ccp_alpha: float | str = 0.0
    cv: Any = _DEFAULT_FOLDS

    _fitted_type = DecisionTreeFit
    _outputs_are_shares = True

    def _learn(self, lesson: Lesson) -> DecisionTreeFit:
        seed, fold_seed = lesson.seeds(2)
        if not isinstance(self.ccp_alpha, str):
            require_number("ccp_alpha", self.ccp_alpha, 0)
        elif self.ccp_alpha != "cv":
            raise SurefitError(f"ccp_alpha={self.ccp_alpha!r} must be a number or 'cv'.")
        tree = self._full_tree(lesson, seed)
        if self.ccp_alpha == "cv":
            task, cv = lesson.task, _DEFAULT_FOLDS if self.cv is None else self.cv
            splitter = Splitter(lesson.training, self.groups, self.time, task.y, fold_seed)
            folds = splitter.cross_validation(cv)
            price = cross_validated_alpha(
                tree, task, self._limits(lesson), lesson.weight, folds, seed
            )
        else:
            price = float(self.ccp_alpha)
        if price:
            tree = pruned(tree, collapse_alphas(tree), price)
        undo_class_weights(tree, lesson.training.inputs.class_factors)
        return lesson.recorded(DecisionTreeFit, tree, price)

    def _full_tree(self, lesson: Lesson, seed: int) -> Trees:
        return lesson.grower(self._limits(lesson)).grow(lesson.weight, [seed])

    @property
    def ccp_alpha_(self) -> float:
        """The price of a leaf at which the tree was pruned."""
        return float(self._require_fitted().ccp_alpha)

    def cost_complexity_pruning_path(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> Bunch:
        """Each price at which the unpruned tree for this data shrinks. The model is not changed.

        Returns
        -------
        Bunch
            `ccp_alphas`, rising from 0; and the `impurities` and `n_leaves` of the tree at each.
        """
        with Jobs(self.n_jobs):
            lesson = clone(self)._read_lesson(Arguments(X, y, sample_weight))
            tree = self._full_tree(lesson, lesson.seeds(1)[0])
        alphas = collapse_alphas(tree)
        prices = path_alphas(alphas)
        removed = kept_totals(alphas, tree.gain / tree.cover[0], prices)
        return Bunch(
            ccp_alphas=prices,
            impurities=np.maximum(lesson.task.impurity(lesson.weight) - removed, 0),
            n_leaves=1 + kept_totals(alphas, np.ones(len(alphas)), prices).astype(np.int64),
        )

    def get_depth(self) -> int:
        """The most splits on the way to a leaf."""
        return int(depths_of(self._require_fitted().trees).max())

    def get_n_leaves(self) -> int:
        return (len(self._require_fitted().trees.left) + 1) // 2

    def apply(self, X: Any) -> Any:
        """The number of the leaf that each row reaches: its place in the index of `nodes()`."""
        return super().apply(X)[:, 0]

    def nodes(self, max_depth: int | None = None, digits: int = 10) -> pd.DataFrame:
        """A row for each node down to `max_depth`, parents first and left before right.

        The columns are `parent`, `depth`, `condition` (which leads to it from its parent),
        `is_leaf`, `weight` (of the training rows) and `prediction`; then, for a classifier,
        `probability` (of that class). Thresholds are rounded to this many `digits`.
        """
        if max_depth is not None:
            require_count("max_depth", max_depth, 0)
        require_count("digits", digits, 1, 17)
        return rules.node_table(self._require_fitted(), max_depth, digits)

    def rules(self, max_depth: int | None = None, digits: int = 10) -> str:
        """The tree as indented text, down to `max_depth`. A star marks a leaf."""
        return rules.as_text(self.nodes(max_depth, digits))


@document_parameters
@document_limits
@_document_pruning
@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressor(DecisionTree, CartRegressor):
    """A tree of exact splits, each of which lowers the variance most.

    Parameters
    ----------
    criterion : {"squared_error"}
    {limits}
    {pruning}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> tree = sf.DecisionTreeRegressor(formula="foodexp ~ income", max_depth=1)
    >>> print(tree.fit(sf.load_example("engel")).rules(digits=5))
    all: 624.2, n = 235
    |   income <= 1172.6: 509.1, n = 178 *
    |   income > 1172.6: 983.5, n = 57 *
    """

    criterion: str = "squared_error"


@document_parameters
@document_limits
@_document_pruning
@document_class_weight
@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifier(DecisionTree, TreeClassifier):
    """A tree of exact splits, each of which lowers the classes' impurity most.

    Parameters
    ----------
    criterion : {"gini", "entropy"}, default="gini"
        Entropy is in bits. "log_loss" is another name for it.
    {class_weight}
    {limits}
    {pruning}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins")
    >>> sf.DecisionTreeClassifier(max_depth=2).fit(penguins, "species").get_n_leaves()
    4
    """

    criterion: str = "gini"
    class_weight: Any = None
