"""What models made of exactly split trees share: reading the task, and the limits on growth."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import RegressorMixin

from surefit._base.chunked.scores import Comparison, mean_share_explained
from surefit._base.classifier import Classifier
from surefit._base.docstrings import documenting
from surefit._base.inputs import Training
from surefit._base.responses import numeric_response, only_response
from surefit._base.roles import Arguments
from surefit._base.splits import Splitter
from surefit._data.categories import Level
from surefit._engines.cart.grower import Grower, Task
from surefit._engines.cart.search import EVERY_RANK, Limits
from surefit._engines.trees.layout import Trees
from surefit._runtime.messages import require_choice, require_count, require_number
from surefit._runtime.progress import Progress
from surefit._runtime.seeds import generator_of
from surefit._runtime.threads import Jobs
from surefit._trees.base import TreeFit, TreeModel
from surefit._trees.features import FeatureMap
from surefit._trees.level_means import with_level_means
from surefit._trees.weights import are_repeats, mean_weight
from surefit._types import Floats
from surefit.errors import DataError
from surefit.families import FAMILIES

Fit = TypeVar("Fit", bound=TreeFit)

_LEVEL_FOLDS = 8
_MOST_GAIN = 1e300
_UNLIMITED = 2**31 - 1

document_limits = documenting(
    """max_depth : int, optional
    max_leaf_nodes : int, optional
        With this limit, the split of greatest gain is always made next.
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        The fewest rows in a node that is split, and in a leaf, whatever their weights. A float is
        a share of all rows.
    min_weight_fraction_leaf : float, default=0
        The least share of the weight in a leaf.
    min_impurity_decrease : float, default=0
        The least fall in the whole tree's mean impurity that earns a split.
    max_features : int, float, "sqrt", "log2" or None
        How many columns each node draws to choose among, or their share.""",
    "limits",
)


@dataclass(slots=True)
class Lesson:
    """Training data, ready for any number of trees."""

    training: Training
    features: FeatureMap
    task: Task
    weight: Floats  # whole numbers as given, or else scaled to a mean of 1
    weight_unit: float
    has_whole_weights: bool
    classes: tuple[Level, ...]
    class_dtype: str
    rng: np.random.RandomState

    def seeds(self, count: int) -> list[int]:
        seeds: list[int] = self.rng.randint(2**63, size=count, dtype=np.int64).tolist()
        return seeds

    def grower(self, limits: Limits) -> Grower:
        return Grower(self.task, limits, self.has_whole_weights)

    def recorded(self, kind: Callable[..., Fit], trees: Trees, *own_fields: Any) -> Fit:
        if self.weight_unit != 1:
            trees.cover *= self.weight_unit
            with np.errstate(over="ignore"):
                trees.gain = np.minimum(trees.gain * self.weight_unit, _MOST_GAIN)
        classes = self.classes, self.class_dtype
        return kind(self.training.inputs, self.features, trees, *classes, *own_fields)


@dataclass(eq=False, repr=False, kw_only=True)
class CartModel(TreeModel):
    """Its fields, and those of its subclasses, are the constructor's parameters."""

    criterion: str
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_features: float | str | None = None
    formula: str | None = None
    weights: str | None = None
    groups: str | None = None
    time: str | None = None
    missing: str = "route"
    unseen: str = "missing"
    random_state: Any = 0
    n_jobs: int | None = None

    _most_levels = 4096  # in a split by subset, which stores a bit for each
    _free_levels = 16

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : table
            A NumPy array, a SciPy sparse matrix, or a pandas, Polars or Arrow table.
        y : array or str, optional
            The response, or the name of its column. A formula can name it instead.
        sample_weight : array, optional
        """
        with Jobs(self.n_jobs), Progress(type(self).__name__):
            self._fitted = self._learn(self._read_lesson(Arguments(X, y, sample_weight)))
        return self

    def _learn(self, lesson: Lesson) -> TreeFit:
        raise NotImplementedError

    def _read_lesson(self, given: Arguments) -> Lesson:
        has_classes, name = isinstance(self, Classifier), type(self).__name__
        criteria = ("gini", "entropy", "log_loss") if has_classes else ("squared_error",)
        require_choice("criterion", self.criterion, criteria)
        training, rng = self._read_training(given), generator_of(self.random_state)
        classes: tuple[Level, ...] = ()
        given_weight = training.sample.weight
        if isinstance(self, Classifier):
            (codes, classes), dtype = self._read_classes(training)
            y, factors = codes.astype(np.float64), training.inputs.class_factors
            if factors is not None and self._outputs_are_shares:  # the splits should heed them too
                given_weight = factors[codes] * (1 if given_weight is None else given_weight)
        else:
            advice = f"For classes, use {name.replace('Regressor', 'Classifier')}."
            y, dtype = numeric_response(only_response(training, name), advice), "O"
        weight, unit, is_whole = _scaled(given_weight, len(y))
        feature_map, features = FeatureMap.learn(training)
        if features.n_levels.max() > self._most_levels:
            splitter = Splitter(training, self.groups, self.time, y, int(rng.randint(2**31)))
            folds = splitter.cross_validation(_LEVEL_FOLDS)
            feature_map, features = with_level_means(
                feature_map, features, self._most_levels, y, len(classes), weight, folds
            )
        criterion: Any = "entropy" if self.criterion == "log_loss" else self.criterion
        task = Task(features, y, len(classes), criterion, self._most_levels)
        return Lesson(training, feature_map, task, weight, unit, is_whole, classes, dtype, rng)

    def _limits(self, lesson: Lesson, share: float = 1.0, n_bins: int | None = None) -> Limits:
        """For trees that each see about this share of the weight."""
        n_rows, total = len(lesson.weight), float(lesson.weight.sum()) * share
        for name, least in (("max_depth", 1), ("max_leaf_nodes", 2)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least)
        require_number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5, "[]")
        require_number("min_impurity_decrease", self.min_impurity_decrease, 0)
        leaf_rows = count_or_share("min_samples_leaf", self.min_samples_leaf, 1, n_rows)
        split_rows = count_or_share("min_samples_split", self.min_samples_split, 2, n_rows)
        return Limits(
            int(min(self.max_depth or _UNLIMITED, _UNLIMITED)),
            int(min(self.max_leaf_nodes or 0, _UNLIMITED)),
            max(split_rows, 2 * leaf_rows),
            leaf_rows,
            float(self.min_weight_fraction_leaf) * total,
            float(self.min_impurity_decrease) * total,
            _features_tried(self.max_features, len(lesson.task.pool)),
            int(min(n_bins or EVERY_RANK, EVERY_RANK)),
            self._free_levels,
        )


class CartRegressor(RegressorMixin, TreeModel):  # type: ignore[misc]
    def _means(self, totals: Floats) -> Floats:
        return totals[:, 0]

    def predict(self, X: Any) -> Floats:
        """The mean response of each row."""
        rows, totals = self._totals(Arguments(X))
        return rows.spread(self._means(totals))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R^2."""
        return mean_share_explained(self, Arguments(X, y, sample_weight), self._compare)

    def _compare(self, given: Arguments) -> Comparison:
        sample = self._read_scored_rows(given)
        if len(sample.responses) != 1:
            raise DataError(f"y has {len(sample.responses)} columns, but the model predicts 1.")
        observed = numeric_response(sample.responses[0], "This model is a regressor.")
        means = self._means(self._predictor.totals(self._features(sample.table)))
        return Comparison(sample, FAMILIES["gaussian"], observed[None], means[None])


def count_or_share(name: str, value: Any, least: int, total: int) -> int:
    if isinstance(value, Integral):
        require_count(name, value, least)
        return min(int(value), _UNLIMITED)
    require_number(f"As a share, {name}", value, 0, 1, "(]")
    return max(math.ceil(float(value) * total), least)


def _features_tried(value: Any, width: int) -> int:
    if value is None or isinstance(value, str):
        require_choice("max_features", value, (None, "sqrt", "log2"))
        count = {None: width, "sqrt": math.sqrt(width), "log2": math.log2(width)}[value]
    elif isinstance(value, Integral):
        require_count("max_features", value, 1)
        count = int(value)
    else:
        require_number("As a share, max_features", value, 0, 1, "(]")
        count = value * width
    return min(max(int(count), 1), width)


def _scaled(weight: Floats | None, n_rows: int) -> tuple[Floats, float, bool]:
    if weight is None:
        return np.ones(n_rows), 1.0, True
    if are_repeats(weight):
        return weight.copy(), 1.0, True
    unit = mean_weight(weight)
    return np.maximum(weight / unit, 1e-100), unit, False
