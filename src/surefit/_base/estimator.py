"""The base class of every estimator: reading input, roles, and saving."""

import functools
import inspect
import os
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from surefit._base.chunked.opening import ROW_METHODS, taking_chunks, whole_scored, whole_training
from surefit._base.inputs import Inputs, NewRows, Training, without_nulls
from surefit._base.model_file import save_model
from surefit._base.roles import (
    Arguments,
    Roles,
    columns_equal_to,
    read_responses,
    read_role,
    require_same_index,
)
from surefit._base.sample import Sample, read_sample
from surefit._chunks.opening import is_chunked
from surefit._data.profile import Profile
from surefit._data.schema import Imputation, Schema
from surefit._data.sources import Source, open_table
from surefit._data.table import Table
from surefit._formula.parsing import Formula, Name, columns_of, parse_formula
from surefit._formula.text import text_settings
from surefit._runtime.messages import listed, require_choice
from surefit._types import Array
from surefit.errors import DataError, FormulaError, SurefitError


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Subclasses keep what they learn in one record, `_fitted`, whose `inputs` are an `Inputs`."""

    formula: str | None
    weights: str | None
    offset: str | None
    exposure: str | None
    groups: str | None
    time: str | None
    missing: str
    unseen: str
    n_jobs: int | None

    _fitted: Any
    _fitted_type: type
    _training_arguments: Arguments | None = None
    _missing_choices: tuple[str, ...] = ("error", "impute", "drop")
    _unseen_choices: tuple[str, ...] = ("mean", "error")
    _has_response = True
    _on_device = False  # whether arrays of other libraries, and the results, stay on their device
    _text_weighting = "tfidf"  # unless `text=` says otherwise

    def __init_subclass__(cls, **options: Any) -> None:
        for name in ROW_METHODS:
            if inspect.isfunction(method := vars(cls).get(name)) and _takes_rows(method):
                setattr(cls, name, taking_chunks(method))
        super().__init_subclass__(**options)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments under their own names."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """Cached: reading the signature for each clone takes as long as a small fit."""
        return list(super()._get_param_names())

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = dict(super().__getstate__())
        state.pop("_training_arguments", None)
        return state

    def _require_fitted(self) -> Any:
        if "_fitted" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model reads as features."""
        return len(self._require_fitted().inputs.schema.names)

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if the training table had names."""
        schema = self._require_fitted().inputs.schema
        if not schema.named:
            raise AttributeError("feature_names_in_ is absent: the training table had no names.")
        return np.array(schema.names, dtype=object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `surefit.load` reads.

        The file holds no code and no training rows. It is written whole or not at all.
        """
        fitted = self._require_fitted()
        save_model(Path(path), type(self).__name__, self._file_parameters(), fitted)

    def _saved_parameters(self) -> dict[str, Any]:
        """Replacements for parameters that a model file cannot hold as they are."""
        return {}

    def _file_parameters(self) -> dict[str, Any]:
        parameters: dict[str, Any] = self.get_params(deep=False) | self._saved_parameters()
        for name in ("cv", "random_state"):  # splits and generators belong to one fit
            if not isinstance(parameters.get(name, 0), Real | str):
                parameters[name] = None
        return parameters

    def _role_columns(self, source: Source, given: Arguments) -> set[str]:
        columns = set()
        for role, argument in (
            ("weights", given.sample_weight),
            ("offset", given.offset),
            ("exposure", given.exposure),
            ("groups", None),
            ("time", None),
        ):
            if (name := getattr(self, role)) is None:
                continue
            if not isinstance(name, str):
                raise SurefitError(
                    f"{role}= on the constructor must name a column. Pass arrays to fit."
                )
            if argument is not None:
                raise SurefitError(
                    f"The {role} came twice: as column {name!r}, and as an argument."
                )
            source.position(name, f"is given as {role}=")
            columns.add(name)
        return columns

    def _resolve_formula(self, source: Source, given: Arguments) -> tuple[Formula, bool]:
        """The formula, and whether the user gave it. By default, all other columns are features."""
        reserved = self._role_columns(source, given)
        named = isinstance(given.y, str)
        responses: tuple[Name, ...] = (Name(given.y, True),) if named else ()
        if not named and (self.formula is None or "~" not in str(self.formula).strip()[1:]):
            responses = columns_equal_to(source, given.y)
        reserved.update(name.label for name in responses)
        features = tuple(n for n in source.names if n not in reserved) if reserved else source.names
        if self.formula is None:
            if not features:
                raise DataError(
                    f"X has 0 feature(s) (shape=({source.n_rows}, 0)) while a minimum of 1 is "
                    "required. For an intercept alone, use a formula such as 'y ~ 1'."
                )
            return Formula(responses, True, (), features), False
        if not isinstance(self.formula, str):
            raise FormulaError(f"formula={self.formula!r} must be text, such as 'y ~ x + C(g)'.")
        formula = parse_formula(self.formula, features)
        for name in formula.removed_columns:
            if name not in source:
                source.position(name, "the formula subtracts")
        if named and formula.responses not in ((), responses):
            raise DataError(f"y={given.y!r} differs from the response of {self.formula!r}.")
        formula = formula._replace(responses=formula.responses or responses)
        if repeated := [name.label for name in formula.responses if (name,) in formula.terms]:
            raise FormulaError(f"The response {listed(repeated)} is also a term of the formula.")
        return formula, True

    def _check_reading(self) -> None:
        require_choice("missing", self.missing, self._missing_choices)
        require_choice("unseen", self.unseen, self._unseen_choices)

    def _check_chunk(self, sample: Sample) -> None:
        """Refuse values that the model cannot learn from, while their place is known."""

    def _read_training(self, given: Arguments) -> Training:
        """All of it in memory. `streamed.read_training` leaves chunks where they are."""
        self._check_reading()
        return self._read_table(whole_training(self, given) if is_chunked(given.X) else given)

    def _read_sample(
        self, source: Source, given: Arguments, formula: Formula, has_formula: bool
    ) -> tuple[Sample, tuple[str, ...] | None]:
        """The rows to fit, with any null numbers, and the names of several responses."""
        names = formula.feature_columns
        table = (
            source.read_columns(names, formula.factor_columns)
            if has_formula
            else source.read(names)
        )
        responses, response_names = read_responses(
            source, formula.responses, given.y, has_formula, isinstance(self, ClassifierMixin)
        )
        roles, drop = self._roles(formula), self.missing == "drop"
        drop_unanswered = self.missing == "keep" and bool(formula.responses)
        sample = read_sample(source, table, responses, roles, given, drop, drop_unanswered)
        return sample, response_names

    def _roles(self, formula: Formula) -> Roles:
        return Roles(formula.responses, self.weights, self.offset, self.exposure)

    def _read_table(self, given: Arguments, means: dict[str, float] | None = None) -> Training:
        """`means` fill in null numbers, if they are not to come from these rows."""
        source = open_table(given.X)
        require_same_index(source, given)
        formula, has_formula = self._resolve_formula(source, given)
        if self._has_response and given.y is None and not formula.responses:
            raise self._no_response()
        names, terms = formula.feature_columns, formula.terms if has_formula else None
        sample, response_names = self._read_sample(source, given, formula, has_formula)
        table, text = sample.table, self._text_columns(source, names)
        profile, imputation = Profile.of(sample.table, text), None
        if self.missing == "impute" and table.sparse is None:
            imputation = Imputation.learn(sample.table, sample.weight)
            if means is not None:
                imputation.means = np.array([means[name] for name in table.numeric_names])
            sample.table = imputation.apply(sample.table)
            if terms is not None:
                terms += tuple((Name(name, True),) for name in imputation.indicators.values())
        self._require_finite(sample.table)
        inputs = Inputs(
            Schema(table.names, table.kinds, source.named, source.names, imputation),
            self._roles(formula),
            has_formula,
            sample.offset is not None,
            sample.exposure is not None,
            self.missing == "drop",
            sample.table.n_rows,
            sample.n_dropped,
            profile,
            sample.fingerprint(),
        )
        return Training(inputs, sample, terms, formula.intercept, response_names, source, text)

    def _text_columns(self, source: Source, features: tuple[str, ...]) -> dict[str, dict[str, Any]]:
        text = text_settings(getattr(self, "text", None), self._text_weighting)
        for name in text:
            source.position(name, "is given as text=")
            if name not in features:
                raise SurefitError(f"text= names {name!r}, which is not among the features.")
        return text

    def _classes_are_ranks(self) -> bool:
        return False

    def _target_names(self) -> tuple[str, ...]:
        return ()

    def _no_response(self) -> DataError:
        return DataError(
            f"{type(self).__name__} requires y to be passed, but the target y is None. Pass y, or "
            "name the response in a formula such as 'y ~ x'."
        )

    def _require_finite(self, table: Table) -> None:
        if table.is_finite():
            return
        remedy = f', which {type(self).__name__} cannot use. Pass missing="drop"'
        remedy += ' or missing="impute" when fitting.' if table.sparse is None else " when fitting."
        for name, values in table.non_finite_columns().items():
            table.require_finite(values, f"Column {name!r}", remedy)

    def _open(self, given: Arguments, inputs: Inputs) -> tuple[Source, Table]:
        """New data, with the columns and roles that the fit had."""
        source = open_table(given.X)
        require_same_index(source, given)
        inputs.schema.match_columns(source, type(self).__name__)
        for role, was_used, column, argument, neutral in (
            (
                "exposure",
                inputs.has_exposure,
                inputs.roles.exposure,
                given.exposure,
                "1 for a rate",
            ),
            ("offset", inputs.has_offset, inputs.roles.offset, given.offset, "0 for none"),
        ):
            if argument is not None and not was_used:
                raise DataError(f"This model was fitted without an {role}, so it cannot take one.")
            if was_used and argument is None and (column is None or column not in source):
                where = "" if column is None else f"add the column {column!r}, or "
                raise DataError(
                    f"This model was fitted with an {role}, and needs one to predict: {where}pass "
                    f"{role}= (use {role}={neutral})."
                )
        return source, inputs.schema.read(source, whole=not inputs.has_formula)

    def _read_new_rows(self, given: Arguments) -> NewRows:
        """The table's numbers are left for the caller to check with `_require_finite`."""
        inputs: Inputs = self._require_fitted().inputs
        source, table = self._open(given, inputs)
        offset = read_role(source, "offset", inputs.roles.offset, given.offset)
        exposure = read_role(source, "exposure", inputs.roles.exposure, given.exposure)
        arrays: list[Any] = [role and role.column.values for role in (offset, exposure)]
        if inputs.drops_nulls:
            remedy = "route" if "route" in self._missing_choices else "impute"
            table, arrays = without_nulls(table, arrays, remedy)
        for role, values in zip((offset, exposure), arrays, strict=True):
            if role is not None and not np.isfinite(values).all():
                table.require_finite(values, role.label, ". Fill them in.")
        if exposure is not None and (arrays[1] < 0).any():
            found = table.locate(arrays[1] < 0, "negative value", f"{arrays[1].min():g}")
            raise DataError(f"{exposure.label} has {found}. Correct them.")
        return NewRows(table, arrays[0], arrays[1], source.n_rows)

    def _read_scored_rows(self, given: Arguments, inputs: Inputs | None = None) -> Sample:
        """`inputs` are those of a fit that is still under way."""
        may_be_ranks = inputs is None and self._require_fitted() and self._classes_are_ranks()
        if is_chunked(given.X):
            given = whole_scored(self, given)
        inputs = inputs or self._fitted.inputs
        source, table = self._open(given, inputs)
        names = tuple(Name(*name) for name in inputs.roles.responses)
        if isinstance(given.y, str):
            names = (Name(given.y, True),)
        if not self._has_response:
            names = ()
        elif given.y is None and not (names and all(c in source for c in columns_of(names))):
            raise self._no_response()
        responses, labels = read_responses(source, names, given.y, inputs.has_formula, may_be_ranks)
        order = self._target_names() if self.__sklearn_is_fitted__() else ()
        if labels and len(labels) > 1 and sorted(labels) == sorted(order):
            responses = [responses[labels.index(name)] for name in order]
        dropping = inputs.drops_nulls, self.missing == "keep"
        return read_sample(source, table, responses, inputs.roles, given, *dropping)


def _takes_rows(method: Any) -> bool:
    return bool(method.__code__.co_varnames[1:2] == ("X",))
