"""What the boosted regressor and classifier share: their options, and the course of a fit."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._base.chunked.streamed import read_training
from surefit._base.chunked.whole_vectors import with_whole_vectors
from surefit._base.docstrings import documenting
from surefit._base.inputs import Training
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._base.splits import Split, Splitter
from surefit._data.categories import Level
from surefit._data.numbers import Numbers
from surefit._engines.boosting.chunked import ChunkedNumbers
from surefit._engines.boosting.coded import CodedTable, Fold
from surefit._engines.boosting.ensemble import Ensemble, boost
from surefit._engines.boosting.export import averaged_trees
from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.settings import MOST_LEAVES
from surefit._engines.trees.codes import MOST_BINS
from surefit._engines.trees.layout import Features, Trees
from surefit._runtime.messages import require_choice, require_count, require_number, suggestion
from surefit._runtime.seeds import seed_of
from surefit._saved import record
from surefit._trees import boosting_defaults, objectives
from surefit._trees.base import TreeFit, TreeModel
from surefit._trees.boosting_defaults import Plan, Shape
from surefit._trees.features import FeatureMap, Lookup
from surefit._types import Floats, Integers
from surefit.errors import DataError, SurefitError
from surefit.families import Family

document_boosting = documenting(
    """n_estimators : int, optional
        The number of rounds, each of which adds a tree to each output. Left out, the model tunes
        itself: it derives its settings from the table's shape, and averages several *members*,
        each stopped early on other rows. Given, it is the textbook algorithm, and nothing is random
        unless you ask. The defaults below are for that case.
    learning_rate : float, default=0.1
    max_leaves : int, default=31
        At most 4,096. The leaf whose split gains most is split next.
    max_depth : int, optional
        Given alone, it lifts the limit on leaves.
    min_samples_leaf : float, optional
        20, or a tenth of fewer than 200 rows. A whole-number weight counts as that many rows.
    l1_regularization, l2_regularization : float, default=0
        A leaf's value is `-G / (H + l2)`, after `G` has been moved towards 0 by `l1`.
    min_gain : float, default=0
        The least fall in the second-order objective for which a split is made.
    subsample : float, default=1
        The share of rows that choose each tree's splits. All rows set its leaves' values, unless
        those are quantiles.
    sampling : {"uniform", "gradient"}, default="uniform"
        "gradient" is one-side sampling: the rows of largest gradient, and others reweighted.
    max_features : float, default=1
        The share of features that each node tries.
    max_bins : int, default=255
    monotonic_cst : dict or sequence, optional
        1 or -1 for each feature that predictions must rise or fall with, by name or in order.
    early_stopping : bool or "auto", default="auto"
        "auto" stops early unless only `n_estimators` says when to stop.
    validation_fraction : float, default=0.1
        The share of rows held out: whole `groups`, or the latest by `time`.
    n_iter_no_change : int, default=20
    cv : int, splitter or list of splits, optional
        Choose the number of rounds by cross-validation, and then fit all rows.
    {parameters}"""
)

# Each option's field in `Settings`, and the check of its value.
_OPTIONS: dict[str, tuple[str, Any, tuple[Any, ...]]] = {
    "n_estimators": ("n_rounds", require_count, (1,)),
    "n_iter_no_change": ("patience", require_count, (1,)),
    "max_leaves": ("max_leaves", require_count, (2, MOST_LEAVES)),
    "max_depth": ("max_depth", require_count, (1, MOST_LEAVES)),
    "max_bins": ("max_bins", require_count, (2, MOST_BINS)),
    "learning_rate": ("learning_rate", require_number, (0, 2, "()")),
    "min_samples_leaf": ("least_size", require_number, (1,)),
    "l1_regularization": ("l1", require_number, (0,)),
    "l2_regularization": ("l2", require_number, (0,)),
    "min_gain": ("min_gain", require_number, (0,)),
    "subsample": ("subsample", require_number, (0, 1, "(]")),
    "max_features": ("column_share", require_number, (0, 1, "(]")),
}
_ONE_SIDED_SHARE = 0.3
_MOST_ROUNDS = 10_000  # of a self-tuned model whose learning rate is the user's


@record
class BoostedFit(TreeFit):
    family: str
    link: str
    parameter: float  # the power, theta or quantile
    n_members: int
    validation_loss: Floats

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and self.n_members > 0
            and len(self.trees) > 0
            and len(self.trees) % self.trees_a_round == 0
            and self.validation_loss.ndim == 1
        )

    @property
    def trees_a_round(self) -> int:
        return self.n_members * len(self.trees.baseline)


class Rows(NamedTuple):
    """The training rows, and after them any that the user gave for validation."""

    training: Training
    features: FeatureMap
    parts: list[Features]
    objective: Objective
    family: Family | None


# From the members that were watched, and those that are kept, a constant to add to the scores.
Shift = Callable[[Rows, Ensemble, Ensemble], float]


class Boosted(NamedTuple):
    features: FeatureMap
    trees: Trees
    n_members: int
    validation_loss: Floats

    def recorded(
        self,
        training: Training,
        classes: tuple[Level, ...],
        dtype: str,
        family: str,
        link: str,
        parameter: float,
    ) -> BoostedFit:
        return BoostedFit(
            training.inputs, self.features, self.trees, classes, dtype, family, link, parameter,
            self.n_members, self.validation_loss,
        )  # fmt: skip


def _numbers_of(sample: Sample, features: FeatureMap) -> Numbers:
    return features.read(sample.table, features.n_levels(), refuse_unseen=True).numbers


@contextlib.contextmanager
def naming_validation_rows() -> Iterator[None]:
    """The input layer's errors speak of `X` and `y`, which would point at the training rows."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In the validation rows, whose arguments end in _val: {error}") from None


class Boosting(TreeModel):
    n_estimators: int | None
    learning_rate: float | None
    max_leaves: int | None
    max_depth: int | None
    l2_regularization: float | None
    subsample: float | None
    sampling: str | None
    monotonic_cst: Any
    early_stopping: bool | str
    validation_fraction: float | None
    n_iter_no_change: int | None
    cv: Any

    _fitted: BoostedFit
    _fitted_type = BoostedFit

    @property
    def n_estimators_(self) -> int:
        """The number of rounds that the model kept."""
        fit: BoostedFit = self._require_fitted()
        return len(fit.trees) // fit.trees_a_round

    @property
    def n_members_(self) -> int:
        """The number of boosted sequences whose average the model is."""
        return int(self._require_fitted().n_members)

    @property
    def validation_loss_(self) -> Floats:
        """The held-out rows' mean deviance after each round tried; empty if none were held out."""
        return np.array(self._require_fitted().validation_loss)

    def _check_options(self) -> None:
        for name, (_, require, limits) in _OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                require(name, value, *limits)
        require_choice("sampling", self.sampling, (None, "uniform", "gradient"))
        require_choice("early_stopping", self.early_stopping, ("auto", True, False))
        if self.validation_fraction is not None:
            require_number("validation_fraction", self.validation_fraction, 0, 1, "()")
        if self.cv is not None and not self.early_stopping:
            raise SurefitError("cv= chooses when to stop, so it needs early stopping.")

    def _read_rows(self, given: Arguments) -> tuple[Training, FeatureMap, Features]:
        """Of rows in chunks, only the response and roles come to memory, and later the bins."""
        training = read_training(self, given)
        if training.streamed is not None and training.sample.table.sparse is not None:
            training = self._read_training(given)  # whose entries take little more than their bins
        self._training_arguments = given
        features, first = FeatureMap.learn(training)
        if (streamed := training.streamed) is None:
            return training, features, first
        parts = streamed.of_samples(_numbers_of, features)
        return with_whole_vectors(training), features, first._replace(numbers=ChunkedNumbers(parts))

    def _stops_early(self, has_validation: bool) -> bool:
        if self.early_stopping != "auto":
            return bool(self.early_stopping)
        asked = (self.cv, self.validation_fraction, self.n_iter_no_change)
        return self.n_estimators is None or has_validation or any(v is not None for v in asked)

    def _tunes_itself(self, has_validation: bool) -> bool:
        return self.n_estimators is None and self._stops_early(has_validation)

    def _started(self, parts: list[Objective], family: Family | None, label: str) -> Objective:
        # A held-out row takes all its weight with it, so a self-tuned fit counts rows.
        n_rows, may_repeat = len(parts[0].y), not self._tunes_itself(len(parts) > 1)
        objective = objectives.with_unit_weights(objectives.joined(parts), n_rows, may_repeat)
        return objectives.started(objective, n_rows, family, label)

    def _plan(self, rows: Rows) -> Plan:
        shape = Shape.of(rows.parts[0], rows.objective)
        stops_early = self._stops_early(len(rows.parts) > 1)
        tunes_itself = self._tunes_itself(len(rows.parts) > 1)
        plan = (boosting_defaults.self_tuned if tunes_itself else boosting_defaults.plain)(shape)
        given = {field: getattr(self, name) for name, (field, *_) in _OPTIONS.items()}
        changes: dict[str, Any] = {
            field: value.item() if isinstance(value, np.generic) else value  # an int8 would wrap
            for field, value in given.items()
            if value is not None
        }
        if self.max_depth is not None:
            changes.setdefault("max_leaves", MOST_LEAVES)
        elif self.max_leaves is not None:
            changes["max_depth"] = MOST_LEAVES
        if self.learning_rate is not None and tunes_itself:
            changes |= {"haste": 0.0, "n_rounds": _MOST_ROUNDS}
        if self.l2_regularization is not None:
            changes["l2_rows"] = 0.0
        if self.sampling is not None or self.subsample is not None:
            changes["is_one_sided"] = self.sampling == "gradient"
            changes.setdefault(
                "subsample", _ONE_SIDED_SHARE if self.sampling == "gradient" else 1.0
            )
        share = (
            plan.held_out_share if self.validation_fraction is None else self.validation_fraction
        )
        settings = dataclasses.replace(plan.settings, **changes)
        return Plan(settings, plan.n_members, share if stops_early else 0.0)

    def _signs(self, rows: Rows) -> Integers:
        names, wanted = rows.features.names, self.monotonic_cst
        signs = np.zeros(len(names), np.int8)
        if wanted is None:
            return signs
        if not isinstance(wanted, Mapping | pd.Series):
            if np.shape(wanted) != signs.shape:
                raise SurefitError(
                    f"monotonic_cst needs names, or a sign for each of {len(names)} features."
                )
            wanted = dict(zip(names, wanted, strict=True))
        for name, sign in wanted.items():
            if name not in names:
                raise SurefitError(
                    f"monotonic_cst names no feature {name!r}. {suggestion(name, names)}"
                )
            require_choice(f"monotonic_cst[{name!r}]", sign, (-1, 0, 1))
            if sign and name in rows.features.levels:
                raise DataError(
                    f"monotonic_cst names {name!r}, whose levels have no order. Use numbers."
                )
            signs[names.index(name)] = sign
        if signs.any() and len(rows.objective.baseline) > 1:
            raise SurefitError(
                "monotonic_cst needs one output, but there are more than two classes."
            )
        return signs

    def _grow(
        self, rows: Rows, plan: Plan, keeps_scores: bool
    ) -> tuple[CodedTable, Ensemble, Splitter]:
        objective, n_rows = rows.objective, rows.parts[0].numbers.n_rows
        seed = seed_of(self.random_state)
        table = CodedTable(rows.parts, objective, plan.settings, self._signs(rows))
        splitter = Splitter(rows.training, self.groups, self.time, objective.y[:n_rows], seed)
        splits: list[Split] = []
        if len(rows.parts) == 1 and self.cv is not None:
            splits = splitter.cross_validation(self.cv)
        elif len(rows.parts) == 1 and plan.held_out_share and n_rows > 1:
            splits = splitter.holdouts(plan.n_members, plan.held_out_share)
        folds = [self._fold(rows, split, splitter.keys) for split in splits]
        folds = folds or [Fold(slice(None), n_rows, splitter.keys)]
        return table, boost(table, objective, folds, plan.settings, seed, keeps_scores), splitter

    def _fold(self, rows: Rows, split: Split, keys: Integers | None) -> Fold:
        """Rows held out by group or time may lie at another level than the rest.

        From a baseline that had seen them, the first trees would lead away, and seem to do harm.
        """
        training, baseline = split.training, None
        if keys is not None or self.cv is not None:
            baseline = objectives.null_baseline(rows.objective.take(training), rows.family)
        own_keys = None if keys is None else keys[training]
        return Fold(np.concatenate(split), len(training), own_keys, baseline)

    def _boost(self, rows: Rows, shift: Shift | None = None) -> Boosted:
        plan, objective, keeps_scores = self._plan(rows), rows.objective, shift is not None
        table, watched, splitter = self._grow(rows, plan, keeps_scores)
        with np.errstate(over="ignore"):
            losses = watched.losses * (objective.score_unit / objective.weight_unit)
            losses *= objective.unit
        final = watched
        if not isinstance(watched.folds[0].rows, slice) and not (self.cv is self.time is None):
            settings = dataclasses.replace(plan.settings, n_rounds=watched.n_rounds)
            whole = Fold(slice(None), len(objective.y), splitter.keys)
            seed = seed_of(self.random_state)
            final = boost(table, objective, [whole], settings, seed, keeps_scores)
        members = final.members
        trees = averaged_trees(members, final.n_rounds, table.edges, table.n_levels, objective)
        if shift is not None:
            trees.baseline += objective.unit * shift(rows, watched, final)
        lookups = tuple(Lookup(*lookup) for lookup in table.lookups())
        return Boosted(
            dataclasses.replace(rows.features, lookups=lookups), trees, len(members), losses
        )

    def _add_validation(
        self,
        training: Training,
        features: FeatureMap,
        given: Arguments,
        samples: list[Sample],
        parts: list[Features],
    ) -> None:
        """Add any validation rows to the lists, read as a fitted model would read them."""
        if all(argument is None for argument in given):
            return
        if given.X is None or not self.early_stopping or self.cv is not None:
            raise SurefitError("Validation rows need X_val and early stopping, and replace cv=.")
        with naming_validation_rows():
            samples.append(sample := self._read_scored_rows(given, training.inputs))
            self._require_finite(sample.table)
            parts.append(features.read(sample.table, features.n_levels(), self.unseen == "error"))
