"""Prediction by the votes, or the mean, of the nearest training rows."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surefit._base.classifier import document_class_weight
from surefit._base.copies import copies_of, find_copies
from surefit._base.docstrings import documenting
from surefit._base.inputs import Training
from surefit._base.point_model import (
    Outcome,
    PointClassifier,
    PointRegressor,
    document_parameters,
    targets_of,
    weights_of,
)
from surefit._base.prepared import prepared
from surefit._base.roles import Arguments
from surefit._engines.distances.index import Index
from surefit._engines.distances.points import Points
from surefit._neighbors.search import Searcher, SearchFit, document_search, require_rows
from surefit._runtime.messages import require_count
from surefit._saved import record
from surefit._types import Array, Floats, Integers

_VOTING = ("uniform", "distance")
_CANDIDATES = np.array([1, 2, 3, 4, 5, 7, 9, 11, 15, 19, 25, 31, 39, 51, 65, 81, 101])
_MOST_HELD_ROWS = 20_000

document_votes = documenting(
    """n_neighbors : int or "cv", default=5
        "cv" chooses among 17 values up to 101, from one search, by squared error.
    weights : {"uniform", "distance"} or str, default="uniform"
        "distance" weighs neighbours by 1 / distance. Any other text names a column of row weights.
    cv : int, splitter or splits, optional
        By default each row is left out in turn; with `groups` or `time`, there are five folds.""",
    "votes",
)


@record
class NeighborsFit(SearchFit):
    y: Array  # class codes, or (row, target)
    weight: Floats
    by_distance: bool
    candidates: Integers
    errors: Floats

    def is_valid(self) -> bool:
        count, n_classes = len(self.points), len(self.outcome.classes)
        if n_classes:
            is_code = self.y.dtype.kind == "i" and self.y.shape == (count,)
            suits = is_code and 0 <= self.y.min() <= self.y.max() < n_classes
        else:
            suits = self.y.shape == (count, self.outcome.n_targets)
        return super().is_valid() and suits and self.weight.shape == (count,)


@dataclass
class _Voters:
    y: Array
    n_classes: int
    copies: Floats  # the places among the neighbours that each row fills
    strength: Floats  # of each of those
    by_distance: bool

    @classmethod
    def of(cls, y: Array, outcome: Outcome, weight: Floats, by_distance: bool) -> "_Voters":
        copies = copies_of(weight)
        return cls(y, len(outcome.classes), copies, weight / copies, by_distance)

    def poll(self, distances: Floats, rows: Integers, copies: Floats, k: int) -> Floats:
        """The shares of the classes, or the mean targets, over the first `k` places."""
        votes = np.clip(k - (copies.cumsum(axis=1) - copies), 0, copies) * self.strength[rows]
        if self.by_distance:  # rows at distance zero, if there are any, take the whole vote
            distances = np.where(votes > 0, distances, np.inf)
            nearest = distances.min(axis=1, keepdims=True)
            votes *= np.divide(nearest, distances, np.ones(votes.shape), where=distances > nearest)
        if self.n_classes:
            cells = self.y[rows] + self.n_classes * np.arange(len(rows))[:, None]
            totals = np.bincount(cells.ravel(), votes.ravel(), len(rows) * self.n_classes)
            totals = totals.reshape(-1, self.n_classes)
        else:
            totals = np.einsum("qk,qkt->qt", votes, self.y[rows])
        return np.asarray(totals / votes.sum(axis=1, keepdims=True))

    def errors(self, held: Integers, distances: Floats, rows: Integers, copies: Floats) -> Floats:
        """For each candidate, the weighted squared error; for classes, the Brier score."""
        actual = self.y[held, None] == np.arange(self.n_classes) if self.n_classes else self.y[held]
        errors, weight = np.full(len(_CANDIDATES), np.inf), (self.copies * self.strength)[held]
        for place, k in enumerate(_CANDIDATES[copies.sum(axis=1).min() >= _CANDIDATES]):
            first = slice(None), slice(k + 1)
            predicted = self.poll(distances[first], rows[first], copies[first], k)
            errors[place] = np.sum(weight * np.square(predicted - actual).sum(axis=1))
        return errors


@dataclass(eq=False, repr=False, kw_only=True)
class _Predictor(Searcher):
    weights: str | None = "uniform"
    cv: Any = None

    _fitted_type = NeighborsFit

    def _read_training(self, given: Arguments) -> Training:
        if isinstance(self.weights, str) and self.weights in _VOTING:
            return copy.copy(self).set_params(weights=None)._read_training(given)  # type: ignore[no-any-return]
        return super()._read_training(given)

    def _thinned(self, rows: Integers, share: float = 1.0) -> Integers:
        if len(rows) <= (most := int(_MOST_HELD_ROWS * share) + 1):
            return rows
        return np.random.default_rng(self._seed()).choice(rows, most, replace=False)

    def _left_out_search(
        self, points: Points, voters: _Voters
    ) -> tuple[Integers, Floats, Integers, Floats]:
        """Each row is left out with those of its copies that are not observations of their own."""
        found = find_copies(points, voters.y, voters.copies * voters.strength)
        every, is_apart = np.arange(len(voters.y)), found.observations[found.sets] > 1
        firsts = np.where(is_apart, every, found.rows[found.sets])
        heads, sets = np.unique(firsts, return_inverse=True)
        index = Index(points[heads], self.metric, self.algorithm)
        held, places = self._thinned(every), np.bincount(sets, voters.copies)
        distances: Floats = np.empty((len(held), 0))
        others: Integers = np.empty((len(held), 0), np.intp)
        if k := min(_CANDIDATES[-1], len(heads) - 1):
            distances, others = index.nearest_others(sets[held], points[held], k)
        distances, rows = np.c_[np.zeros(len(held)), distances], np.c_[held, heads[others]]
        copies = np.c_[((voters.copies - 1) * is_apart)[held], places[others]]
        if copies[:, 0].any():  # they wait their turn among the rows at distance zero
            order = np.lexsort((rows, distances))
            rows, copies = (np.take_along_axis(part, order, 1) for part in (rows, copies))
        return held, distances, rows, copies

    def _held_out_searches(
        self, training: Training, points: Points, voters: _Voters
    ) -> Iterator[tuple[Integers, Floats, Integers, Floats]]:
        """Held-out rows, and their neighbours' distances, positions and places."""
        if self._leaves_one_out(self.cv):
            yield self._left_out_search(points, voters)
            return
        strata = voters.y if voters.n_classes else voters.y[:, 0]
        for kept, held in (splits := self._splits(training, self.cv, strata)):
            held, kept = self._thinned(held, 1 / len(splits)), np.sort(kept)
            own = Index(points[kept], self.metric, self.algorithm)
            distances, rows = own.nearest(points[held], min(_CANDIDATES[-1], len(kept)))
            yield held, distances, kept[rows], voters.copies[kept[rows]]

    def _memorise(self, training: Training, y: Array, outcome: Outcome) -> NeighborsFit:
        if is_fixed := self.n_neighbors != "cv":
            require_count("n_neighbors", self.n_neighbors, 1)
        (embedding, points), weight = self._embed(training), weights_of(training.sample)
        k, candidates, errors = self.n_neighbors, _CANDIDATES[:0], np.empty(0)
        if is_fixed:
            require_rows(k, len(y) if k <= len(y) else copies_of(weight).sum(), k)
        else:
            require_rows(2, len(y), k)
            voters = _Voters.of(y, outcome, weight, self.weights == "distance")
            errors, total = np.zeros(len(_CANDIDATES)), 0.0
            for search in self._held_out_searches(training, points, voters):
                errors, total = errors + voters.errors(*search), total + weight[search[0]].sum()
            candidates, errors = _CANDIDATES[errors < np.inf], errors[errors < np.inf] / total
            k = candidates[np.flatnonzero(errors <= errors.min() * (1 + 1e-12))[-1]]
        votes = y, weight, self.weights == "distance", candidates, errors
        fields: Any = *self._search_fields(training, points, k), *votes
        return NeighborsFit(training.inputs, embedding, outcome, *fields)

    @property
    def n_neighbors_(self) -> int:
        """The number that was given or chosen."""
        return int(self._require_fitted().n_neighbors)

    @property
    def cv_errors_(self) -> dict[int, float]:
        """The held-out error of each number of neighbours that was tried."""
        fit = self._require_fitted()
        return dict(zip(fit.candidates.tolist(), fit.errors.tolist(), strict=True))

    def _poll(self, points: Points) -> Floats:
        fit: NeighborsFit = self._fitted
        voters: _Voters = prepared(
            fit, lambda: _Voters.of(fit.y, fit.outcome, fit.weight, fit.by_distance), "voters"
        )
        distances, rows = self._index.nearest(points, min(fit.n_neighbors, len(fit.y)))
        return voters.poll(distances, rows, voters.copies[rows], fit.n_neighbors)


@document_parameters
@document_search
@document_votes
@document_class_weight
@dataclass(eq=False, repr=False)
class KNeighborsClassifier(_Predictor, PointClassifier):
    """The commonest class among the nearest rows. A tied vote goes to the first class.

    Parameters
    ----------
    {votes}
    {class_weight}
    {search}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.KNeighborsClassifier("cv", formula="species ~ .").fit(penguins)
    >>> model.score(penguins) > 0.98
    True
    """

    class_weight: Any = field(default=None, kw_only=True)

    _outputs_are_shares = True

    def _learn(self, training: Training) -> NeighborsFit:
        (codes, classes), dtype = self._read_classes(training)
        return self._memorise(training, codes.astype(np.int32), Outcome(classes, dtype))

    def _best(self, points: Points) -> Integers:
        return self._decide(self._poll(points), are_shares=True)

    def predict_proba(self, X: Any) -> Floats:
        """Each of `classes_`' share of the vote."""
        with self._new_points(X) as (rows, points):
            return rows.spread(self._poll(points))


@document_parameters
@document_search
@document_votes
@dataclass(eq=False, repr=False)
class KNeighborsRegressor(_Predictor, PointRegressor):
    """The mean response of the nearest rows.

    Parameters
    ----------
    {votes}
    {search}
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> sf.KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def _learn(self, training: Training) -> NeighborsFit:
        outcome = Outcome(target_names=training.response_names)
        return self._memorise(training, targets_of(training.sample), outcome)

    def _means(self, points: Points) -> Floats:
        return self._poll(points)
