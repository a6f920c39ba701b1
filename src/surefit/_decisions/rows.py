"""The user's rows with their roles, in a form that can be split and handed to any estimator."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import is_classifier

from surefit._base.chunked.opening import whole
from surefit._base.estimator import Estimator
from surefit._base.inputs import Training
from surefit._base.responses import numeric_response, only_response, read_classes
from surefit._base.roles import Arguments
from surefit._base.scores import class_codes
from surefit._base.splits import Split, Splitter
from surefit._data.categories import Categories
from surefit._data.columns import Column, as_categories
from surefit._data.sources import Source, open_table, read_vectors
from surefit._data.table import Table
from surefit._decisions.models import (
    call,
    columns_in,
    core,
    family_of,
    is_automatic,
    is_sklearns,
    layers,
    setting,
    unfitted_copy,
    with_steps,
    without,
)
from surefit._decisions.pairwise import Square, is_pairwise
from surefit._formula.parsing import Formula, Name, columns_of
from surefit._runtime.messages import listed, require_number
from surefit._runtime.threads import for_each
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError, SurefitError

_GIVEN_GROUPS = "groups="
_MANY_CELLS, _COPYING_CHUNKS = 500_000, 4


def indexable(data: Any) -> Any:
    if data is None or isinstance(data, str | Real | np.ndarray | pd.Series | pd.DataFrame):
        return data
    if scipy.sparse.issparse(data):
        return data.tocsr()
    first = data[0] if isinstance(data, list | tuple) and data else None
    if isinstance(data, Mapping) or isinstance(first, Mapping):
        is_row = isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values()))
        return pd.DataFrame([data] if is_row else data)
    if isinstance(data, list | tuple):
        return data
    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect().to_native()
    return data if isinstance(frame, nw.DataFrame | nw.Series) else np.asarray(data)


def _take_in_threads(matrix: Array, rows: Integers) -> Array:
    taken = np.empty((len(rows), *matrix.shape[1:]), matrix.dtype)
    step = -(-len(rows) // _COPYING_CHUNKS) or 1

    def fill(start: int) -> None:  # "wrap" spares a buffer
        matrix.take(rows[start : start + step], 0, taken[start : start + step], "wrap")

    for_each(fill, range(0, len(rows), step))
    return taken


def take(data: Any, rows: Integers) -> Any:
    if data is None or isinstance(data, str | Real):
        return data
    is_array = isinstance(data, np.ndarray)
    if type(data) is np.ndarray and data.flags.c_contiguous and data.size > _MANY_CELLS:
        return _take_in_threads(data, rows)
    if isinstance(data, pd.Series | pd.DataFrame) or (is_array and data.flags.c_contiguous):
        return data.take(rows, axis=0)  # quicker than indexing, but it copies other layouts whole
    if is_array or scipy.sparse.issparse(data):
        return data[rows]
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    return nw.from_native(data, allow_series=True)[rows].to_native()


def _has_response(model: Any) -> bool:
    return "~" in (setting([model], "formula") or "").strip()[1:]


class _Reader(Estimator):
    """Reads the response and roles as these models would, and leaves the features to them."""

    _missing_choices = ("error", "drop", "keep")

    def __init__(self, models: Sequence[Any], groups: str | None, time: str | None) -> None:
        for name in ("formula", "weights", "offset", "exposure"):
            setattr(self, name, setting(models, name))
        self.formula = setting(list(filter(_has_response, models)) or models, "formula")
        self.groups = groups or setting(models, "groups")
        self.time = time or setting(models, "time")
        # An automatic choice drops rows itself, and hands the rest to a model that would not.
        readers = [next(filter(is_automatic, layers(own)), core(own)) for own in models]
        self._dropping = [m for m in readers if setting([m], "missing") == "drop"]
        is_keeping = any(is_automatic(own) and own.missing == "keep" for own in readers)
        self.missing = "drop" if self._dropping else "keep" if is_keeping else "error"
        self.fitted_features: tuple[str, ...] = ()
        self.unseen, self._name = "mean", type(models[0]).__name__

    def adopt_roles(self, steps: Sequence[Any], source: Source) -> None:
        """Those that a pipeline's steps name, unless an earlier step makes the column."""
        for role in ("weights", "offset", "exposure", "groups", "time"):
            if getattr(self, role) is None and (name := setting(steps, role)) and name in source:
                setattr(self, role, name)

    def _resolve_formula(self, source: Source, given: Arguments) -> tuple[Formula, bool]:
        formula, has_formula = super()._resolve_formula(source, given)
        # Features matter here only to find the rows that the model would drop.
        read = self.fitted_features if self._dropping else ()
        if not read:
            formulas = (self._formula_of(model, source, given) for model in self._dropping)
            read = tuple(dict.fromkeys(name for own in formulas for name in own.feature_columns))
        return formula._replace(terms=(), feature_columns=read), has_formula

    def _formula_of(self, model: Any, source: Source, given: Arguments) -> Formula:
        reader = shallow_copy(self)
        reader.formula = model.formula
        return Estimator._resolve_formula(reader, source, given)[0]

    def _require_finite(self, table: Table) -> None:
        pass

    def _no_response(self) -> DataError:
        return DataError(str(super()._no_response()).replace("_Reader", self._name))


@dataclass(slots=True, kw_only=True)
class _KeyedTraining(Training):
    groups: Column

    def column(self, name: str) -> Column:
        return self.groups if name == _GIVEN_GROUPS else Training.column(self, name)


@dataclass(slots=True)
class Rows:
    """Rows of positive weight. `given` holds them as the user did."""

    given: Arguments
    y: Array  # numbers, or positions among `classes`
    classes: Array | None
    weight: Floats
    exposure: Floats | None
    offset: Floats | None
    clusters: Integers | None
    response_columns: tuple[str, ...]
    groups: str | None
    time: str | None
    training: Training  # as first read: `take` leaves it whole
    unread: tuple[str, ...] = ()  # columns of X that the fitted model was not given
    square: Square | None = None  # if X has a column for each row

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Integers) -> "Rows":
        names = ("y", "weight", "exposure", "offset", "clusters")
        parts = {name: take(getattr(self, name), rows) for name in names}
        parts["square"] = self.square and self.square.take(rows)
        return replace(self, given=Arguments(*(take(part, rows) for part in self.given)), **parts)

    def splits(self, cv: Any, seed: int) -> list[Split]:
        """A fraction is one split that holds out that share. Classes are spread evenly."""
        codes = None if self.classes is None else self.y
        strata = np.zeros(len(self)) if codes is None else codes.astype(np.float64)
        if len(self) < 2:
            raise DataError("X has 1 sample, so no rows can be held out.")
        splitter = Splitter(self.training, self.groups, self.time, strata, seed)
        if isinstance(cv, Real) and not isinstance(cv, Integral):
            require_number("cv", cv, 0, 1, "()")
            return splitter.holdouts(1, float(cv), codes)
        return splitter.cross_validation(cv, codes)

    def _takes_named_y(self, model: Any) -> bool:
        is_named = isinstance(self.given.y, str) or (self.given.y is None and _has_response(model))
        return is_named and isinstance(model, Estimator) and isinstance(core(model), Estimator)

    def _keys(self) -> dict[str, str]:
        keys = {"groups": self.groups, "time": self.time}
        return {role: name for role, name in keys.items() if name and name != _GIVEN_GROUPS}

    def hidden_from(self, model: Any) -> tuple[str, ...]:
        """The columns of X that this model would mistake for features."""
        if not (self.response_columns or self.groups or self.time):
            return ()
        knows_y = self._takes_named_y(model) or _has_response(model)
        hidden = [] if knows_y else list(self.response_columns)
        takes = model._get_param_names() if isinstance(model, Estimator) else ()
        for role, name in self._keys().items():
            if role not in takes and setting(with_steps([model]), role) != name:
                hidden.append(name)
        used = getattr(model, "feature_names_in_", ()) if hidden else ()
        return tuple(name for name in hidden if name not in used)

    def foreign_to(self, model: Any) -> tuple[str, ...]:
        """The unread columns that no parameter names: a refit must not take them for features."""
        if not self.unread:
            return ()
        values = (v for own in model.get_params().values() for v in _as_sequence(own))
        said = "\n".join([*(v for v in values if isinstance(v, str)), *self._keys().values()])
        return tuple(n for n in self.unread if not re.search(rf"(?<!\w){re.escape(n)}(?!\w)", said))

    def fit(self, model: Any) -> Any:
        """A copy of `model`, fitted to these rows."""
        copy, given = unfitted_copy(model), self.given
        if isinstance(copy, Estimator) and self._keys():
            takes = copy.get_params(deep=False)
            copy.set_params(**{r: c for r, c in self._keys().items() if takes.get(r, c) is None})
        labels = self.y if self.classes is None else self.classes[self.y]
        options = {"sample_weight": given.sample_weight, "exposure": given.exposure}
        options["offset"] = given.offset
        options = {_fit_parameter(copy, k): v for k, v in options.items() if v is not None}
        if self.groups and _needs_group_labels(copy):
            options["groups"] = self.clusters
        X = without(given.X, self.hidden_from(copy) + self.foreign_to(copy))
        if self.square is not None and is_pairwise(copy):
            return self.square.fit(copy, X, labels, self.weight, options)
        return copy.fit(X, given.y if self._takes_named_y(copy) else labels, **options)

    def fit_with_every_class(self, model: Any) -> Any:
        if self.classes is not None:
            absent = self.classes[np.bincount(self.y, minlength=len(self.classes)) == 0]
            if len(absent):
                raise DataError(
                    f"Class {listed(absent.tolist())} is absent from the training rows of a fold, "
                    "so its held-out scores would mean nothing. Use folds that spread each class, "
                    "or merge or remove classes with only 1 sample, group or time."
                )
        return self.fit(model)

    def features(self, model: Any) -> Any:
        return without(self.given.X, self.hidden_from(model))

    def call(self, model: Any, method: str) -> Any:
        return call(model, method, self.features(model), self.given.exposure, self.given.offset)


def _as_sequence(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list | tuple | dict) else [value]


def _needs_group_labels(model: Any) -> bool:
    if is_sklearns(model, "BaseSearchCV"):
        return "Group" in type(model.cv).__name__
    takes_labels = "groups" in inspect.signature(model.fit).parameters
    return takes_labels and not getattr(model, "groups", None)


def _fit_parameter(model: Any, name: str) -> str:
    if is_sklearns(model, "Pipeline"):
        return f"{model.steps[-1][0]}__{_fit_parameter(model[-1], name)}"
    parameters = inspect.signature(model.fit).parameters
    if name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return name
    raise SurefitError(f"{type(model).__name__}.fit takes no {name}. Leave it out.")


def _remembered_response(model: Any) -> str | None:
    own = core(model)
    if isinstance(own, Estimator) and own.__sklearn_is_fitted__() and not _has_response(own):
        return next((label for label, _ in own._fitted.inputs.roles.responses), None)
    return None


def _as_table(X: Any) -> Any:
    """Documents, for a pipeline that starts with a vectoriser, stand as one blank column."""
    is_vector = isinstance(X, list | tuple) or getattr(X, "ndim", 2) == 1
    if not (is_vector and len(X) and isinstance(next(iter(X)), str)):
        return X
    return pd.DataFrame(np.zeros(len(X)), X.index if isinstance(X, pd.Series) else None)


def _response(training: Training, model: Any, is_fitted: bool) -> tuple[Array, Array | None]:
    name = type(layers(model)[0]).__name__
    if not is_classifier(model):
        values, family = only_response(training, name).column.values, family_of(model)
        is_pair = isinstance(values, Categories) and len(values.levels) == 2
        if is_pair and family is not None and family.support == (0, 1):  # the later label is 1
            return read_classes(training, name)[0].codes.astype(np.float64), None
        return numeric_response(only_response(training, name), "Use a classifier."), None
    if not is_fitted:
        (codes, levels), dtype = read_classes(training, name)
        return codes.astype(np.intp), np.array(levels, dtype)
    classes = np.asarray(model.classes_)
    codes = class_codes(training.sample, tuple(classes.tolist()))
    if (codes < 0).any():
        found, labels = as_categories(training.sample.responses[0].column)
        raise DataError(
            f"y holds the class {labels[found[codes.argmin()]]!r}, which the model never saw. Fit "
            "it on rows of every class."
        )
    return codes, classes


def _given_groups(groups: Any, table: Any, origin: Integers | None) -> Column:
    source = open_table(table)
    has_index = isinstance(groups, pd.Series) and source.index is not None
    if has_index and not groups.index.equals(source.index):
        raise DataError("The index of groups differs from the index of X. Align them.")
    column = read_vectors(groups, "groups")[0][0]
    length = len(column.values.codes if isinstance(column.values, Categories) else column.values)
    if length != source.n_rows:
        raise DataError(f"X has {source.n_rows:,} rows, but groups has {length:,}.")
    return column if origin is None else column.take(origin)


def read_rows(
    models: Sequence[Any],
    given: Arguments,
    groups: Any = None,
    time: str | None = None,
    is_fitted: bool = False,
) -> Rows:
    """`groups` names a column, or holds a label for each row. Roles default to the models' own."""
    given = Arguments(*map(indexable, whole(given, "Splitting and scoring")))
    if given.y is None:
        given = given._replace(y=_remembered_response(models[0]))
    table, has_labels = _as_table(given.X), not isinstance(groups, str | None)
    reader = _Reader(models, None if has_labels else groups, time)
    if steps := with_steps(models)[len(models) :]:
        reader.adopt_roles(steps, open_table(table))
    if is_fitted:  # new rows need only the roles that they are scored with
        source = open_table(table)
        names = getattr(models[0], "feature_names_in_", ())
        reader.fitted_features = tuple(name for name in names if name in source)
        for role, argument in (
            ("weights", given.sample_weight),
            ("groups", groups),
            ("time", time),
        ):
            if argument is None and getattr(reader, role) not in source:
                setattr(reader, role, None)
    training = reader._read_training(given._replace(X=table))
    sample, origin = training.sample, training.sample.table.origin
    y, classes = _response(training, models[0], is_fitted)
    if has_labels:
        parts = {name: getattr(training, name) for name in Training.__slots__}
        training = _KeyedTraining(**parts, groups=_given_groups(groups, table, origin))
    key = _GIVEN_GROUPS if has_labels else reader.groups
    responses = columns_of(tuple(Name(*name) for name in training.inputs.roles.responses))
    known = {*reader.fitted_features, *responses}
    columns = map(str, columns_in(table)) if reader.fitted_features else ()
    return Rows(
        given if origin is None else Arguments(*(take(part, origin) for part in given)),
        y,
        classes,
        np.ones(len(y)) if sample.weight is None else sample.weight,
        sample.exposure,
        sample.offset,
        None if key is None else as_categories(training.column(key)).codes.astype(np.intp),
        responses,
        key,
        reader.time,
        training,
        tuple(name for name in columns if name not in known),
        Square.of(given.X, origin) if any(map(is_pairwise, models)) else None,
    )
