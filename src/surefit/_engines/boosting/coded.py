"""A table's features, coded once, from which each member takes its own rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from surefit._data.numbers import Numbers
from surefit._engines.boosting.bins import NO_ENTRIES, Bins, arrange, dense_features, encode
from surefit._engines.boosting.bundles import sparse_codes
from surefit._engines.boosting.chunked import ChunkedNumbers
from surefit._engines.boosting.edges import Edges, Fineness, dense_edges, joined_edges, sparse_edges
from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.settings import Settings
from surefit._engines.boosting.statistics import level_steps, order_of, ordered_steps
from surefit._engines.trees.layout import Features
from surefit._runtime.threads import for_each, parallel_map
from surefit._types import Array, Floats, Integers

_MOST_ENCODED_OUTPUTS = 16
_BINS_A_LEAF = 4


class Fold(NamedTuple):
    """One member's rows."""

    rows: Integers | slice  # the training ones first, and then any that are held out
    n_training: int
    keys: Integers | None = None  # of the training rows, if they must see each other in this order
    baseline: Floats | None = None  # where its scores start, if not at the objective's


def _dense_numbers(part: Features) -> Numbers:
    return (
        part.numbers
        if part.sparse is None
        else Numbers(part.numbers.n_rows, [part.sparse.toarray()])
    )


class CodedTable:
    def __init__(
        self, parts: Sequence[Features], objective: Objective, settings: Settings, signs: Integers
    ) -> None:
        """The first part has the rows that may train, and a second any that are only held out."""
        first = parts[0]
        self._own = objective.take(slice(first.numbers.n_rows))
        self._fineness = Fineness(settings.max_bins, settings.least_size / _BINS_A_LEAF)
        self._signs, self._n_levels = signs, first.n_levels
        self._encoded: dict[int, Integers] = {}  # the codes of each feature that has statistics
        self._outputs = np.sort(np.argsort(-objective.baseline)[:_MOST_ENCODED_OUTPUTS]).tolist()
        self._sparse: Any = None
        if first.sparse is None:
            self._code_dense([_dense_numbers(part) for part in parts], settings)
        else:
            self._sparse = first.sparse
            self._by_column = first.sparse.tocsc()
            self.edges = sparse_edges(self._by_column, self._own.weight, self._fineness)
            if len(parts) > 1:
                more = parts[1].sparse
                if more is None:
                    more = scipy.sparse.csr_array(np.column_stack(parts[1].numbers.columns()))
                self._sparse = scipy.sparse.vstack([first.sparse, more], "csr")

    def _code_dense(self, parts: list[Numbers], settings: Settings) -> None:
        n_levels = self._n_levels
        self.edges = dense_edges(parts[0], self._own.weight, self._fineness)
        native = np.where(n_levels > settings.most_native_levels, -1, n_levels)
        self._features = dense_features(parts, self.edges, native)
        self._columns = np.empty((len(self._features), sum(p.n_rows for p in parts)), np.uint8)
        kept, codes = np.flatnonzero(n_levels >= settings.least_encoded_levels).tolist(), []
        for start, part in zip((0, parts[0].n_rows), parts, strict=False):
            if isinstance(part, ChunkedNumbers):
                codes.append(part.encode(self._features, self.edges, self._columns, kept))
            else:
                encode(part, self._features, self.edges, start, self._columns)
                codes.append([part.columns()[feature] for feature in kept])
        self._encoded = dict(zip(kept, map(np.concatenate, zip(*codes, strict=True)), strict=True))
        self._step_edges: Edges | None = None

    @property
    def n_levels(self) -> Integers:
        """Of the model's features: the table's, and then the lookups."""
        n_lookups = len(self._encoded) * len(self._outputs)
        return np.concatenate([self._n_levels, np.zeros(n_lookups, np.int32)])

    def lookups(self) -> list[tuple[int, Floats]]:
        """A feature, and the number that each of its levels has in new rows."""
        n_rows = len(self._own.y)
        return [
            (feature, level_steps(codes[:n_rows], int(self._n_levels[feature]), terms)[0])
            for terms in map(self._own.first_terms, self._outputs if self._encoded else ())
            for feature, codes in self._encoded.items()
        ]

    def bins(self, fold: Fold, objective: Objective, seed: int, n_threads: int) -> Bins:
        """`objective` has the fold's rows."""
        if self._sparse is not None:
            is_whole = isinstance(fold.rows, slice) and len(objective.y) == len(self._own.y)
            matrix = self._by_column if is_whole else self._sparse[fold.rows].tocsc()
            features, columns, entries = sparse_codes(matrix, self.edges)
        else:
            features, columns, entries = self._features.copy(), self._columns, NO_ENTRIES
            if self._encoded or not isinstance(fold.rows, slice):
                features, columns = self._dense_fold(fold, objective, seed)
        own = features["source"] < len(self._signs)
        features["sign"][own] = self._signs[features["source"][own]]
        return arrange(features, columns, entries, n_threads)

    def _dense_fold(self, fold: Fold, objective: Objective, seed: int) -> tuple[Array, Integers]:
        n_plain, n_lookups = len(self._features), len(self.n_levels) - len(self._n_levels)
        columns = np.empty((n_plain + n_lookups, len(objective.y)), np.uint8)

        def take(column: int) -> None:
            columns[column] = self._columns[column][fold.rows]

        if columns.size > 2**20:
            for_each(take, range(n_plain))
        else:
            columns[:n_plain] = self._columns[:, fold.rows]
        if not n_lookups:
            return self._features.copy(), columns
        steps = self._ordered_steps(fold, objective, seed)
        if self._step_edges is None:  # members share them, which makes prediction quicker
            self._step_edges = dense_edges(steps, objective.weight, self._fineness)
            self.edges = joined_edges([self.edges, self._step_edges])
        added = dense_features([steps], self._step_edges, np.zeros(n_lookups, np.int32))
        added["column"] += n_plain
        encode(steps, added, self._step_edges, 0, columns)
        added["source"] += len(self._n_levels)
        features = np.concatenate([self._features, added], dtype=added.dtype)
        return features, columns[: len(features)]

    def _ordered_steps(self, fold: Fold, objective: Objective, seed: int) -> Numbers:
        training = objective.take(slice(fold.n_training))
        order, values = order_of(fold.n_training, fold.keys, seed), []
        for terms in map(training.first_terms, self._outputs):

            def steps_of(feature: int, terms: Floats = terms) -> Array:
                codes = self._encoded[feature][fold.rows]
                return ordered_steps(codes, int(self._n_levels[feature]), terms, order)

            values += parallel_map(steps_of, list(self._encoded))
        return Numbers(len(objective.y), values)
