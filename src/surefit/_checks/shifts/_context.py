"""New rows, beside what a model remembers of its training rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs
from surefit._base.roles import Arguments
from surefit._checks.context import Context
from surefit._checks.finding import Skip
from surefit._checks.nesting import innermost
from surefit._checks.origins import distinct, origins
from surefit._data.categories import Level, iso_date
from surefit._data.profile import MOST_LEVELS
from surefit._data.sources import open_table
from surefit._data.table import Table
from surefit._decisions.models import setting
from surefit._formula.factors import CategoricalVariable
from surefit._formula.parsing import Name, columns_of
from surefit._linear.results import LinearFit
from surefit._runtime.messages import listed
from surefit._trees.base import TreeFit
from surefit.errors import DataError

_MOST_DAYS = 1e8


def _first_of_ours(model: Any, X: Any) -> tuple[Estimator, Any] | None:
    """The first of our estimators that the rows reach, and the rows as they reach it."""
    model = innermost(model, through_pipelines=False)
    if not isinstance(model, Pipeline):
        return (model, X) if isinstance(model, Estimator) else None
    for place, (_, step) in enumerate(model.steps):
        if isinstance(innermost(step), Estimator):
            return _first_of_ours(step, model[:place].transform(X) if place else X)
    return None


def encoder_of(fit: Any) -> Any:
    return getattr(getattr(fit, "embedding", fit), "encoder", None)


class Comparison:
    """`table` has the estimator's columns in the new rows, nulls and all."""

    def __init__(self, estimator: Estimator, X: Any, time: str | None) -> None:
        self.estimator, self.fit = estimator, estimator._fitted
        self.time = time  # the column in which new rows are meant to differ
        self.inputs: Inputs = self.fit.inputs
        self.profile = self.inputs.profile
        self.n_sampled = self.profile.n_sampled(self.inputs.n_rows)
        self.is_sparse = self.profile.nonzero_shares is not None
        source, schema = open_table(X), replace(self.inputs.schema, imputation=None)
        schema.match_columns(source, type(estimator).__name__)
        if not source.n_rows:
            raise DataError("X has no rows, so there is nothing to compare.")
        is_whole = self.is_sparse or not (self.inputs.has_formula or hasattr(X, "tocsr"))
        self.table: Table = schema.read(source, is_whole)

    @cached_property
    def unused(self) -> frozenset[str]:
        """The columns that no prediction depends on."""
        names = self.inputs.schema.names
        if isinstance(self.fit, TreeFit):
            shares = self.estimator.feature_importances_
            return frozenset(name for name, share in zip(names, shares, strict=True) if not share)
        if isinstance(self.fit, LinearFit) and self.fit.tuning is not None:
            is_used = self.fit.coef[:, int(self.fit.encoder.intercept) :].any(axis=0)
            read = origins(self.fit.encoder, self.inputs)
            return frozenset(names).difference(distinct(read[j] for j in np.flatnonzero(is_used)))
        return frozenset()

    @cached_property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """All that training saw, of the categorical columns for which the model knows that."""
        shares = self.profile.categories
        found = {name: own.levels for name, own in shares.items() if len(own.levels) < MOST_LEVELS}
        if isinstance(self.fit, TreeFit):
            features = self.fit.features
            for place, label in enumerate(features.names):
                if label in features.levels:
                    own = CategoricalVariable(
                        label, place not in features.computed, (), 0, np.ones(0)
                    )
                    found[own.column or ""] = features.levels[label]
        elif (encoder := encoder_of(self.fit)) is not None:
            factors = (own for own in encoder.variables if isinstance(own, CategoricalVariable))
            found |= {own.column or "": own.levels for own in factors}
        else:
            found |= {name: own.levels for name, own in self.fit.encodings.items()}
        return {name: levels for name, levels in found.items() if name in shares}

    def value(self, name: str, number: float) -> str:
        """A value of this column, as the user would write it."""
        schema = self.inputs.schema
        if schema.kinds[schema.names.index(name)] == "date" and abs(number) < _MOST_DAYS:
            return iso_date(number)
        is_whole = abs(number) < 1e15 and number == round(number)
        return f"{number:.0f}" if is_whole else f"{number:.{max(4, len(f'{number:.0f}') + 1)}g}"


class DriftContext(Context):
    """Making one raises the errors that a table of the wrong columns or length deserves."""

    def __init__(self, model: Any, given: Arguments, seed: int) -> None:
        super().__init__(model, given, seed=seed)
        reached = _first_of_ours(model, given.X)
        self._comparison = None
        if reached is not None:
            self._comparison = Comparison(*reached, setting([model, reached[0]], "time"))
        if self.is_supervised and given.y is not None:
            self.all_rows  # noqa: B018

    @property
    def comparison(self) -> Comparison:
        if self._comparison is None:
            raise Skip("only surefit's estimators keep a profile of their training rows.")
        return self._comparison

    @property
    def n_new(self) -> int:
        X = self.given.X
        if self._comparison is not None:
            return self._comparison.table.n_rows
        return int(X.shape[0] if hasattr(X, "shape") else len(X))

    @property
    def n_trained(self) -> float:
        return np.inf if self._comparison is None else self._comparison.inputs.n_rows

    @property
    def has_labels(self) -> bool:
        if self.given.y is not None or self.inputs is None:
            return self.given.y is not None
        names = columns_of(tuple(Name(*name) for name in self.inputs.roles.responses))
        return bool(names) and all(map(open_table(self.given.X).__contains__, names))

    def untested(self) -> dict[str, str]:
        """What the checks that ran could not cover."""
        if (own := self._comparison) is None:
            return {}
        found, profiled = {}, own.profile.categories
        if texts := [name for name in own.table.categories if name not in profiled]:
            found[f"the words in {listed(texts)}"] = "a model keeps no profile of text."
        if unknown := [name for name in profiled if name not in own.levels]:
            found[f"new_levels in {listed(unknown)}"] = "the model keeps only the commonest."
        if own.profile.at_most is None and len(own.profile.quantiles):
            found["shifts in under a sixteenth of the rows"] = (
                "this model's file has a coarser profile. Fit it again for a finer one."
            )
        return found


def others(names: list[str]) -> str:
    """A sentence on the columns after the worst."""
    return f" The same holds for {listed(names[1:], 4)}." if len(names) > 1 else ""


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{100 * share:.2g}%"
