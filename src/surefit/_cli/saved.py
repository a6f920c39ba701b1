"""A saved model, and reading DATA as that model's own columns were read."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier, is_regressor

import surefit
from surefit._cli import large
from surefit._cli.data import Data
from surefit._cli.levels import match_levels
from surefit._data.categories import Level
from surefit._decisions.models import core, setting
from surefit._files.cells import Expected
from surefit._formula.factors import CategoricalVariable
from surefit._formula.parsing import Name, columns_of
from surefit._formula.variables import variable
from surefit.errors import SurefitError

_BY_KIND: dict[str, Expected] = {"category": "text", "date": "date"}


def _levels_of_variables(fit: Any) -> dict[Name, tuple[Level, ...]]:
    if hasattr(fit, "trees"):
        computed = {fit.features.names[position] for position in fit.features.computed}
        return {Name(k, k not in computed): levels for k, levels in fit.features.levels.items()}
    encoder = getattr(fit, "embedding", fit).encoder
    factors = (v for v in encoder.variables if isinstance(v, CategoricalVariable))
    return {Name(factor.label, factor.is_column): factor.levels for factor in factors}


class Saved:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, surefit.load(path)
        self.is_supervised = is_classifier(self.model) or is_regressor(self.model)

    def refusal(self, fault: str) -> SurefitError:
        return SurefitError(f"{self.path} holds a {type(self.model).__name__}, which {fault}.")

    def responses(self, target: str | None) -> tuple[str, ...]:
        if not self.is_supervised:
            return ()
        known = tuple(Name(*name) for name in core(self.model)._fitted.inputs.roles.responses)
        return (target,) if target else columns_of(known)

    def scoring_columns(self, target: str | None) -> dict[str, Expected]:
        """What a score needs beyond the features."""
        model, responses = self.model, self.responses(target)
        has_text = any(isinstance(label, str) for label in getattr(model, "classes_", ()))
        extra: dict[str, Expected] = dict.fromkeys(responses, "text" if has_text else "value")
        extra |= dict.fromkeys(filter(None, [setting([model], "weights")]), "number")
        return extra | dict.fromkeys(filter(None, [setting([model], "groups")]), "text")


class Columns:
    """The model's columns, and those of `extra` that the data has.

    The saved schema types them, so that codes such as 007 stay as they were.
    """

    def __init__(
        self, saved: Saved, data: Data, extra: dict[str, Expected], is_rate: bool = False
    ) -> None:
        model, self._data = saved.model, data
        fits = [own._fitted for own in getattr(model, "members_", [core(model)])]
        inputs = fits[0].inputs
        if is_rate and not inputs.has_exposure:
            raise SurefitError("--rate applies only to a model that was fitted with an exposure.")
        if not inputs.schema.named:
            raise SurefitError(
                f"{saved.path} was fitted on an array, so no column name can match it."
            )
        schemas = [fit.inputs.schema for fit in fits]
        kinds = {n: k for own in schemas for n, k in zip(own.names, own.kinds, strict=True)}
        levels = {
            variable(*name).columns[0]: own
            for fit in fits
            for name, own in _levels_of_variables(fit).items()
            if name.is_column or variable(*name).is_factor_of_column
        }
        self._levels = {name: own for name, own in levels.items() if kinds.get(name) == "category"}
        if (by := setting([model], "by")) is not None:
            extra = {by: "any", **extra}
        roles = filter(None, (inputs.roles.offset, None if is_rate else inputs.roles.exposure))
        self.expected = {name: own for name, own in extra.items() if name in data.names}
        self.expected |= {name: _BY_KIND.get(kind, "number") for name, kind in kinds.items()}
        self.expected |= dict.fromkeys((role for role in roles if role in data.names), "number")

    def conformed(self, table: Any) -> Any:
        """Typed rows, with the model's own spelling of each level."""
        if not self.expected:
            return table
        columns = {
            name: match_levels(table[name], name, self._levels[name])
            if name in self._levels
            else pd.arrays.ArrowExtensionArray(table[name])
            for name in table.column_names
            if name in self.expected
        }
        return pd.DataFrame(columns)

    def whole(self) -> Any:
        data = self._data
        if data.files is not None:
            return self.conformed(large.whole(data.typed(self.expected)))
        return self.conformed(data.typed(self.expected)) if self.expected else data.file.table
