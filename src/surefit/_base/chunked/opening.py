"""Opening files, iterables and Dask collections for an estimator: only its columns are read."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from surefit._base.chunked.device_rows import answer_on_device
from surefit._base.roles import Arguments
from surefit._chunks.cluster import Partitions
from surefit._chunks.frames import has_rows, joined
from surefit._chunks.opening import collected, is_chunked, place_of
from surefit._chunks.place import Key, Part, Place, Selection
from surefit._data.device import is_device_array
from surefit._data.sources import Source, open_table
from surefit._files.cells import MISSING_TEXT, Expected
from surefit._formula.parsing import Formula, Name, columns_of
from surefit._runtime.threads import Jobs

# The methods that give a result for each row of X.
ROW_METHODS = (
    "predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba", "predict_interval",
    "predict_proba_interval", "predict_set", "decision_function", "transform", "score_samples",
)  # fmt: skip


def open_training(model: Any, given: Arguments, place: Place) -> tuple[Source, Formula, bool]:
    """The first rows and the model's formula. From now on `place` reads only what that needs."""
    head = Arguments(*place.head().arguments)
    source = open_table(head.X)
    formula, has_formula = model._resolve_formula(source, head)
    if model._has_response and given.y is head.y is None and not formula.responses:
        raise model._no_response()
    if source.named:
        roles = model._role_columns(source, head)
        for name in (*formula.feature_columns, *columns_of(formula.responses)):
            source.position(name)
        used = {*roles, *formula.feature_columns, *formula.removed_columns}
        used.update(columns_of(formula.responses))
        expected: dict[str, Expected] = dict.fromkeys(formula.factor_columns, "factor")
        expected |= dict.fromkeys(columns_of(formula.responses), "value")
        expected |= dict.fromkeys(model._text_columns(source, formula.feature_columns), "text")
        names = tuple(name for name in source.names if name in used)
        place.selection = Selection(names, None if has_formula else source.names, expected)
    return source, formula, has_formula


def whole(given: Arguments, purpose: str) -> Arguments:
    """In memory, with every column."""
    if not is_chunked(given.X):
        return given
    return Arguments(*collected(place_of(given.X, given[1:]), purpose))


def whole_training(model: Any, given: Arguments) -> Arguments:
    """In memory, for a model that cannot learn from chunks."""
    place = place_of(given.X, given[1:])
    if not place.is_one_shot:
        open_training(model, given, place)
    return Arguments(*collected(place, type(model).__name__))


def open_new_rows(model: Any, X: Any, others: tuple[Any, ...], is_scored: bool) -> Place:
    place, inputs = place_of(X, others), getattr(model.__dict__.get("_fitted"), "inputs", None)
    place.selection = Selection(keeps_blank_rows=True)
    if place.is_one_shot or not getattr(getattr(inputs, "schema", None), "named", False):
        return place
    assert inputs is not None
    source, roles = open_table(place.head().arguments[0]), inputs.roles
    if not source.named:
        return place
    expected: dict[str, Expected] = {}
    for name, kind in zip(inputs.schema.names, inputs.schema.kinds, strict=True):
        source.position(name)
        expected[name] = "date" if kind == "date" else "value"
        if (shares := inputs.profile.categories.get(name)) is not None:
            texts = {level for level in shares.levels if isinstance(level, str)}
            expected[name] = "text" if texts & {*MISSING_TEXT} else "label" if texts else "factor"
        elif kind == "category":
            expected[name] = "text"
    extra = [roles.weights, roles.offset, roles.exposure]
    if is_scored:
        extra += [others[0]] if isinstance(others[0], str) else []
        extra += columns_of(tuple(Name(*name) for name in roles.responses))
    for name in extra:
        if name in source:
            expected.setdefault(name, "value")
    names = tuple(name for name in source.names if name in expected)
    place.selection = Selection(names, None, expected, not is_scored)
    return place


def whole_scored(model: Any, given: Arguments) -> Arguments:
    place = open_new_rows(model, given.X, given[1:], is_scored=True)
    return Arguments(*collected(place, "Scoring"))


def for_workers(model: Any) -> Any:
    """A copy without what other processes do not need, and may not be able to receive."""
    twin = copy.copy(model)
    twin.__dict__.pop("_fitted", None)
    if "cv" in twin.__dict__:
        twin.cv = None
    return twin


def taking_chunks(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method for each row of X take files and iterables, or stay lazy on Dask."""

    @functools.wraps(method)
    def by_chunks(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if self._on_device and is_device_array(X):
            return answer_on_device(self, method, X, arguments, options)
        if not is_chunked(X):
            return method(self, X, *arguments, **options)
        self._require_fitted()
        roles = [
            name for name, value in options.items() if has_rows(value) and name in Arguments._fields
        ]
        others = tuple(
            options.pop(role, None) if role in roles else None for role in Arguments._fields[1:]
        )
        place = open_new_rows(self, X, others, is_scored=False)
        call = functools.partial(_on_part, self, method.__name__, arguments, options, roles)
        if isinstance(place, Partitions):
            return place.lazily(call)
        with Jobs(getattr(self, "n_jobs", None)):
            return _end_to_end(place.fold(functools.partial(_listed, call), operator.add))

    return by_chunks


def _on_part(
    model: Any, name: str, arguments: Any, options: dict[str, Any], roles: list[str], part: Part
) -> Any:
    given = Arguments(*part.arguments)
    own = {role: getattr(given, role) for role in roles}
    return getattr(model, name)(given.X, *arguments, **options, **own)


def _listed(call: Callable[[Part], Any], key: Key, part: Part) -> list[Any]:
    return [call(part)]


def _end_to_end(results: list[Any]) -> Any:
    if isinstance(results[0], tuple):  # such as means and deviations
        return tuple(map(joined, zip(*results, strict=True)))
    return joined(results)
