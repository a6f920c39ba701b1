"""What the commands do, once their arguments are parsed."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import surefit
from surefit._cli.cells import Conventions, Expected, type_columns
from surefit._cli.files import (
    SKIP_HINT,
    DataFile,
    read_file,
    require_writable,
    without_empty_rows,
    write_predictions,
)
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._formula.factors import CategoricalVariable
from surefit._formula.parsing import Name, columns_of, parse_formula
from surefit._formula.variables import variable
from surefit._linear.results import LinearFit
from surefit._runtime.messages import listed, suggestion
from surefit._types import Array
from surefit.errors import DataError, SurefitError

_MOST_GUESSED_CLASSES = 100


@dataclass
class Reading:
    """A data file, and what the user said about how it is written."""

    path: Path
    encoding: str
    skip_rows: int
    decimal: str | None
    date_format: str | None

    def open(self) -> DataFile:
        if self.decimal not in (None, ".", ","):
            raise SurefitError(f"--decimal must be . or , but is {self.decimal!r}.")
        return read_file(self.path, self.encoding, self.skip_rows)

    def typed(self, file: DataFile, expected: dict[str, Expected]) -> Any:
        names = file.table.column_names
        for name in expected:
            if name not in names:
                hint = f" {SKIP_HINT}" * (
                    file.separator is not None and set(expected).isdisjoint(names)
                )
                raise DataError(
                    f"{self.path} has no column {name!r}. {suggestion(name, names)}{hint}"
                )
            if names.count(name) > 1:
                raise DataError(
                    f"{self.path} has several columns named {name!r}. Rename or drop one."
                )
        table = file.table.select([name for name in names if name in expected])
        if file.separator is not None:
            conventions = Conventions(file.separator, self.decimal, self.date_format)
            return type_columns(table, expected, conventions)
        columns = [
            column.cast(pa.string())
            if expected[name] == "text" and pa.types.is_integer(column.type)
            else column
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
        return pa.table(columns, table.column_names)


def fit(
    reading: Reading,
    target: str | None,
    family: str | None,
    out: Path | None,
    categorical: list[str],
    drop: list[str],
    parameters: dict[str, Any],
) -> None:
    """`parameters` are the estimator's own."""
    if out is not None:
        require_writable(out, [reading.path])
    file = reading.open()
    if file.separator is not None:
        file = file._replace(table=without_empty_rows(file.table))
    names = file.table.column_names
    if unknown := [name for name in drop if name not in names]:
        raise DataError(f"--drop names no column: {unknown[0]!r}. {suggestion(unknown[0], names)}")
    roles = [parameters[role] for role in ("exposure", "offset", "weights") if role in parameters]
    available = tuple(name for name in names if name not in (*drop, *roles, target))
    responses, expected = _columns_used(parameters.get("formula"), target, available)
    if family not in (None, "binomial", "multinomial"):
        roles += [name.label for name in responses if name.is_column]
    expected |= dict.fromkeys(categorical, "text")
    expected |= dict.fromkeys(roles, "number")
    table = reading.typed(file, expected)
    model = _choose_model(table, responses, family, parameters).fit(table, target)
    summary = repr(model.summary())
    if out is not None:
        model.save(out)
    print(summary)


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
    if not responses:
        raise SurefitError("Name the response, with --target or on the left side of --formula.")
    expected: dict[str, Expected] = dict.fromkeys(columns_of((*responses, *variables)), "any")
    factors = tuple(name for name in variables if variable(*name).wrapper == "C")
    return responses, expected | dict.fromkeys(columns_of(factors), "factor")


def _choose_model(
    table: Any, responses: tuple[Name, ...], family: str | None, parameters: dict[str, Any]
) -> Any:
    source, parsed = open_table(table), variable(*responses[0])
    response = parsed.evaluate({name: source.column(name) for name in parsed.columns})
    plain = parameters.keys().isdisjoint({"link", "power", "theta"})
    if family is None:
        family, reason = _guess_family(response, parsed.wrapper == "C", "exposure" in parameters)
        print(f"Using --family {family}, as {reason}.", file=sys.stderr)
    if family == "multinomial" and not plain:
        raise SurefitError("The multinomial family takes no --link, --power or --theta.")
    if parameters.get("link") == "logit" and family == "binomial":
        plain = parameters.keys().isdisjoint({"power", "theta"})
    if family == "multinomial" or (family == "binomial" and plain and _is_binary(response)):
        return surefit.LogisticRegression(**{k: v for k, v in parameters.items() if k != "link"})
    if family == "gaussian" and plain:
        return surefit.LinearRegression(**parameters)
    return surefit.GLM(family, **parameters)


def _is_binary(response: Column) -> bool:
    values = response.values
    if isinstance(values, Categories):
        return len(set(values.levels) - {None}) <= 2
    return bool(np.all((values == 0) | (values == 1) | np.isnan(values)))


def _guess_family(response: Column, is_factor: bool, has_exposure: bool) -> tuple[str, str]:
    values = response.values
    if isinstance(values, Categories) and len(values.levels) > _MOST_GUESSED_CLASSES:
        raise DataError(
            f"The response is text with {len(values.levels):,} different values, such as "
            f"{listed(values.levels[:2])}. If they are all classes, pass --family multinomial."
        )
    if has_exposure and not isinstance(values, Categories):
        return "poisson", "there is an exposure"
    if _is_binary(response):
        return "binomial", "the response has two values"
    if is_factor or isinstance(values, Categories):
        return "multinomial", "the response has several classes"
    return "gaussian", "the response is numeric"


def predict(model_path: Path, reading: Reading, out: Path | None, rate: bool) -> None:
    if out is not None:
        require_writable(out, [model_path, reading.path])
    model = surefit.load(model_path)
    fit: LinearFit = model._fitted
    inputs, file = fit.inputs, reading.open()
    if rate and not inputs.has_exposure:
        raise SurefitError("--rate applies only to a model that was fitted with an exposure.")
    expected = _columns_of_model(fit)
    for role in (inputs.roles.offset, None if rate else inputs.roles.exposure):
        if role is not None and role in file.table.column_names:
            expected[role] = "number"
    table = reading.typed(file, expected) if expected else file.table
    write_predictions(_predictions(model, table, {"exposure": 1.0} if rate else {}), out)


def _columns_of_model(fit: LinearFit) -> dict[str, Expected]:
    """The saved schema types the columns, so that codes such as 007 stay as they were."""
    schema = fit.inputs.schema
    by_kind: dict[str, Expected] = {"number": "number", "boolean": "number", "category": "text"}
    expected = {
        name: by_kind.get(kind, "any")
        for name, kind in zip(schema.names, schema.kinds, strict=True)
    }
    for factor in fit.encoder.variables:
        if isinstance(factor, CategoricalVariable) and not any(
            isinstance(v, str) for v in factor.levels
        ):
            for name in variable(factor.label, factor.is_column).columns[:1]:
                if factor.is_column or factor.label.startswith(f"C({name}"):
                    expected[name] = "number" if factor.levels != (None,) else "text"
    return expected


def _predictions(model: Any, table: Any, roles: dict[str, float]) -> dict[str, Array]:
    response = model._fitted.response
    predicted = model.predict(table, **roles)
    if hasattr(model, "predict_proba"):
        probabilities = zip(response.classes, model.predict_proba(table).T, strict=True)
        return {"prediction": predicted} | {f"probability_{c}": p for c, p in probabilities}
    if len(response.names) > 1:
        return {f"prediction_{n}": p for n, p in zip(response.names, predicted.T, strict=True)}
    return {"prediction": predicted.ravel()}
