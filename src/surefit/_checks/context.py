"""A fitted model with its rows, and whatever several checks need of them, computed on first use."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier, is_regressor

from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs
from surefit._base.roles import Arguments
from surefit._checks.finding import Skip
from surefit._checks.nesting import inner_of, innermost
from surefit._data.scan import CHECKSUM, HIGH, LOW
from surefit._data.sources import Source, open_table
from surefit._data.table import Table
from surefit._decisions.rows import Rows, read_rows, take
from surefit._formula.text import text_settings
from surefit._linear.base import LinearEstimator
from surefit._types import Integers

MOST_ROWS = 10_000
_MOST_SCORED_ROWS = 5_000  # a score test loses no rows to folds
_LEAST_EVENTS = 1_000  # rare classes and counts carry the information, so they set the size

_ROWS_FOR_A_COEFFICIENT = 20
_MOST_NEEDED_ROWS = 100_000

T = TypeVar("T")


def spread_rows(n_rows: int, size: int, rng: np.random.Generator) -> Integers:
    """Up to `size` rows in order, one at random from each of that many stretches."""
    if n_rows <= size:
        return np.arange(n_rows)
    edges = np.arange(size + 1) * n_rows // size
    return edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.intp)


class Context:
    """`model` is fitted. `groups` and `time` are those given to `check`, if any."""

    def __init__(
        self, model: Any, given: Arguments, groups: Any = None, time: Any = None, seed: int = 0
    ) -> None:
        self.model, self.given, self.seed = model, given, seed
        self.groups, self.time = groups, time
        self.holders: tuple[Any, ...] = ()  # the wrappers and pipelines around `model`
        self.most_rows = _MOST_SCORED_ROWS if isinstance(model, LinearEstimator) else MOST_ROWS
        self.is_supervised = is_classifier(model) or is_regressor(model)
        self._results: dict[Callable[[Context], Any], Any] = {}

    def shared(self, compute: Callable[["Context"], T]) -> T:
        """`compute(context)`, made once for all checks. So is its `Skip`."""
        if compute not in self._results:
            try:
                self._results[compute] = compute(self)
            except Skip as reason:
                self._results[compute] = reason
        result: T = self._results[compute]
        if isinstance(result, Skip):
            raise result
        return result

    def share(self, compute: Callable[["Context"], T], result: T) -> None:
        """Give the checks what `compute` would have made."""
        self._results[compute] = result

    def varied(self, given: Arguments | None = None, groups: Any = None) -> "Context":
        """The same model afresh, perhaps with other rows or groups."""
        groups = self.groups if groups is None else groups
        return Context(self.model, given or self.given, groups, self.time, self.seed)

    def rng(self) -> np.random.Generator:
        """A fresh one, so that no check's draws depend on which others ran."""
        return np.random.default_rng(self.seed)

    @cached_property
    def inputs(self) -> Inputs | None:
        """What our estimator remembers of its training table, unless a pipeline stands between."""
        own = innermost(self.model, through_pipelines=False)
        return own._fitted.inputs if isinstance(own, Estimator) else None

    @cached_property
    def all_rows(self) -> Rows:
        """Of a supervised model: every row that it can use, with the response and roles."""
        return read_rows([self.model], self.given, self.groups, self.time, is_fitted=True)

    @cached_property
    def n_rows(self) -> int:
        return len(self.all_rows) if self.is_supervised else open_table(self.given.X).n_rows

    @cached_property
    def sampled(self) -> Integers:
        """The rows that checks look at, unless they need all."""
        size = self.most_rows
        if self.is_supervised and self.n_rows > size:
            y = self.all_rows.y[:: self.n_rows // size]
            if self.all_rows.classes is None:
                share = np.count_nonzero(y) / len(y)
            else:
                share = 1 - np.bincount(y).max() / len(y)
            wanted = _LEAST_EVENTS / max(share, 1e-9)
            if isinstance(self.model, LinearEstimator):  # without refits, more is cheap
                width = self.model._fitted.coef.shape[1]
                wanted = max(4 * wanted, _ROWS_FOR_A_COEFFICIENT * width)
            size = max(size, int(min(wanted, _MOST_NEEDED_ROWS)))
        return spread_rows(self.n_rows, size, self.rng())

    @cached_property
    def rows(self) -> Rows:
        """The sampled rows of a supervised model. `rows.fit(model)` refits a copy to them."""
        every = self.all_rows
        return every if len(self.sampled) == len(every) else every.take(self.sampled)

    @cached_property
    def X(self) -> Any:
        """The sampled rows, as the model takes them."""
        if self.is_supervised:
            return self.rows.features(self.model)
        return (
            self.given.X if len(self.sampled) == self.n_rows else take(self.given.X, self.sampled)
        )

    @cached_property
    def text_columns(self) -> Collection[str]:
        """Those that the model splits into words."""
        own = innermost(self.model, through_pipelines=False)
        is_ours = isinstance(own, Estimator)
        return text_settings(getattr(own, "text", None), own._text_weighting) if is_ours else ()

    def read_features(self, X: Any) -> Table:
        """The columns of X that the model reads, nulls and all."""
        if (isinstance(X, list | tuple) and isinstance(X[0], str)) or getattr(X, "ndim", 2) == 1:
            raise Skip("X is a list of texts, not a table.")
        source: Source = open_table(X)
        if self.inputs is None:
            names = tuple(map(str, getattr(self.model, "feature_names_in_", source.names)))
            return source.read(names if source.named else source.names)
        schema = self.inputs.schema
        schema.match_columns(source, type(self.model).__name__)
        schema = schema if schema.imputation is None else replace(schema, imputation=None)
        return schema.read(source, whole=not self.inputs.has_formula)

    @cached_property
    def whole_table(self) -> Table:
        """The features of all rows."""
        rows = self.all_rows if self.is_supervised else None
        return self.read_features(self.given.X if rows is None else rows.features(self.model))

    @cached_property
    def table(self) -> Table:
        """The features of the sampled rows."""
        if len(self.sampled) == self.n_rows:
            return self.whole_table
        if "whole_table" in vars(self):
            return self.whole_table.take(self.sampled)
        return self.read_features(self.X)

    @cached_property
    def is_training(self) -> bool:
        """Whether the model was fitted to these rows, in any order. In doubt, they count as so."""
        if (inputs := self.inputs) is None:
            return True
        if not self.is_supervised:
            return inputs.n_rows + inputs.n_dropped == self.n_rows
        if inputs.n_rows != self.n_rows:  # a wrapper may have held some out
            return inner_of(self.model) is not None and inputs.n_rows < self.n_rows
        known = set(zip(*inputs.fingerprint[[LOW, HIGH]].tolist(), strict=True))
        found = self.whole_table.numbers.scan().found
        ranges = found[:, np.isfinite(found[CHECKSUM])][[LOW, HIGH]]
        if self.all_rows.classes is None and inputs.roles.responses:
            ranges = np.hstack([ranges, self.all_rows.training.sample.scan.found[[LOW, HIGH], :1]])
        return known.issuperset(zip(*ranges.tolist(), strict=True))
