"""`surefit fit`. Only the automatic choice, a wrapper or a report pays for its own imports."""

from typing import Any, NamedTuple

import surefit
from surefit._cli import large
from surefit._cli.data import Data
from surefit._cli.kinds import matrices, named, trees
from surefit._cli.outputs import Outputs
from surefit._cli.writing import require_outputs
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._files.cells import Expected
from surefit._formula.parsing import Name, columns_of, parse_formula
from surefit._formula.variables import variable
from surefit._runtime.messages import listed, require_choice, warn
from surefit.errors import DataError, SurefitError, SurefitWarning
from surefit.families import FAMILIES

_WRAPPING = ("calibrate", "level")


class Order(NamedTuple):
    """What the flags ask for."""

    kind: str | None
    target: str | None
    family: str | None
    categorical: list[str]
    drop: list[str]
    parameters: dict[str, Any]  # the estimator's own, with `calibrate` and `level` for its wrappers


def fit(data: Data, order: Order, outputs: Outputs) -> None:
    """Rows in chunks stay in their files, if the model can learn from chunks."""
    kind = order.kind or _default_kind(order)
    order = order._replace(kind=kind, family=_checked_family(kind, order))
    require_outputs(outputs, data.paths, kind not in matrices.UNSUPERVISED)
    responses, expected, features = _columns(data, order)
    X = some = data.typed(expected)
    if data.files is not None:
        some = large.glimpse(X, columns_of(responses))
    response = _response(some, responses[0]) if responses else None
    if kind == "auto":
        from surefit._cli.kinds import automatic

        assert response is not None
        model = automatic.fit(X, response, order.target, order.family, order.parameters)
        summary = automatic.describe(model, outputs.flags)
    else:
        _refuse_empty_columns(X, [] if data.files else features)
        model, summary = _fit_named(kind, X, response, order)
    if outputs.model is not None:
        model.save(outputs.model)
    print(summary)
    if outputs.report is not None:
        from surefit._cli.report import write_report

        write_report(model, X, order.target, data.reading, outputs.report, outputs)


def _fit_named(
    kind: str, X: Any, response: tuple[Column, bool] | None, order: Order
) -> tuple[Any, str]:
    own = {name: value for name, value in order.parameters.items() if name not in _WRAPPING}
    model = named.choose(kind, response, order.family, own)
    if len(own) == len(order.parameters):
        return model, named.describe(model.fit(X, order.target), kind)
    from surefit._cli.kinds import wrappers

    model = wrappers.wrap(model, *map(order.parameters.get, _WRAPPING)).fit(X, order.target)
    return model, wrappers.describe(model, kind)


def _default_kind(order: Order) -> str:
    """A flag that only a linear model takes asks for one."""
    parameters = order.parameters
    foreign = parameters.keys() - surefit.AutoRegressor().get_params()
    is_linear = foreign and not foreign.isdisjoint({*surefit.GLM().get_params(), "quantile"})
    is_linear_family = order.family == "quantile" or parameters.get("power") == "profile"
    return "glm" if is_linear or is_linear_family else "auto"


def _checked_family(kind: str, order: Order) -> str | None:
    family, parameters = order.family, order.parameters
    losses = trees.robust_losses() if kind == "boosting" else ("quantile",) * (kind == "glm")
    if family is None and losses and "quantile" in parameters:
        family = "quantile"
    if parameters.get("l1_ratio") and "alpha" not in parameters:
        raise SurefitError("--l1-ratio needs --alpha: a number, or cv, aic or bic.")
    if family is not None:
        require_choice("family", family, [*FAMILIES, "multinomial", *losses])
    return family


def _columns(data: Data, order: Order) -> tuple[tuple[Name, ...], dict[str, Expected], list[str]]:
    """The responses, what each column that is used should hold, and which of those are features."""
    kind, target, family, categorical, drop, parameters = order
    numbers = [parameters[role] for role in ("exposure", "offset", "weights") if role in parameters]
    keys = [parameters[role] for role in ("groups", "time") if role in parameters]
    keys, text = [*keys, *parameters.get("cluster", [])], parameters.get("text", [])
    data.require_rows()
    data.require_columns([target, *drop, *categorical, *keys, *text])
    reserved = (*drop, *numbers, *keys, *data.file.row_labels, target)
    available = tuple(name for name in data.names if name not in reserved)
    responses, expected = _columns_used(parameters.get("formula"), target, available)
    if kind in matrices.UNSUPERVISED and target is not None:
        raise SurefitError(f"--model {kind} has no response. Leave a column out with --drop.")
    if kind not in matrices.UNSUPERVISED and not responses:
        raise SurefitError("Name the response, with --target or on the left side of --formula.")
    expected = {**dict.fromkeys(keys, "any"), **expected}
    if family not in (None, "binomial", "multinomial"):
        numbers += [name.label for name in responses if name.is_column]
    expected |= dict.fromkeys(expected.keys() & {*categorical, *text}, "text")
    expected |= dict.fromkeys(numbers, "number")
    if both := [name for name in drop if name in expected]:
        raise SurefitError(f"--drop names {listed(both)}, which the model uses.")
    if unused := [
        name for name in data.file.row_labels if name not in expected and "__" not in name
    ]:
        warn(f"Left out {listed(unused)}, the saved index. A formula can use it.", SurefitWarning)
    return responses, expected, [name for name in available if name in expected]


def _columns_used(
    formula: str | None, target: str | None, available: tuple[str, ...]
) -> tuple[tuple[Name, ...], dict[str, Expected]]:
    responses: tuple[Name, ...] = () if target is None else (Name(target, True),)
    variables = [Name(name, True) for name in available]
    if formula is not None:
        parsed = parse_formula(formula, available)
        if responses and parsed.responses not in ((), responses):
            raise SurefitError(f"--target {target!r} is not the formula's response. Give only one.")
        responses, variables = parsed.responses or responses, [v for t in parsed.terms for v in t]
    elif not available:
        raise DataError("There are no columns left to be features.")
    every = (*responses, *variables)
    factors = tuple(name for name in every if variable(*name).is_factor_of_column)
    computed = tuple(name for name in every if not name.is_column and name not in factors)
    expected: dict[str, Expected] = dict.fromkeys(columns_of(every), "any")
    expected |= dict.fromkeys(columns_of((*responses, *computed)), "value")
    return responses, expected | dict.fromkeys(columns_of(factors), "factor")


def _refuse_empty_columns(table: Any, names: list[str]) -> None:
    if empty := [name for name in names if table[name].null_count == len(table)]:
        raise DataError(f"Column {empty[0]!r} is empty. Leave it out with --drop.")


def _response(table: Any, name: Name) -> tuple[Column, bool]:
    """And whether the formula makes it a factor."""
    source, parsed = open_table(table), variable(*name)
    column = parsed.evaluate({own: source.column(own) for own in parsed.columns})
    return column, parsed.wrapper == "C"
