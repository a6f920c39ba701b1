"""What the commands do, once their arguments are parsed."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import is_classifier, is_regressor

import surefit
from surefit._auto.target import has_two_values, holds_labels, refuse_many_labels
from surefit._base.point_model import PointFit
from surefit._chunks.files import Files
from surefit._cli import automatic, large, matrix_models, point_models, tree_models, wrappers
from surefit._cli.levels import match_levels
from surefit._cli.outputs import Outputs
from surefit._cli.writing import require_outputs, require_writable, with_kept, write_predictions
from surefit._data.categories import Categories, Level
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._decisions.models import core, setting
from surefit._files.cells import Expected
from surefit._files.reading import (
    DataFile,
    Reading,
    refuse_total_row,
    total_row_notice,
    without_empty_rows,
)
from surefit._formula.factors import CategoricalVariable
from surefit._formula.parsing import Name, columns_of, parse_formula
from surefit._formula.variables import variable
from surefit._linear.results import LinearFit
from surefit._runtime.messages import listed, require_choice, warn
from surefit._trees.base import TreeFit
from surefit._trees.objectives import ROBUST_LOSSES
from surefit._types import Array
from surefit._unsupervised.base import Unsupervised
from surefit.errors import DataError, SurefitError, SurefitWarning
from surefit.families import FAMILIES


def fit(
    reading: Reading,
    files: Files | None,
    kind: str | None,
    target: str | None,
    family: str | None,
    outputs: Outputs,
    categorical: list[str],
    drop: list[str],
    parameters: dict[str, Any],
) -> None:
    """`parameters` are the estimator's own, with `calibrate` and `level` for its wrappers.

    Given `files`, the rows stay in them if the model can learn from chunks.
    """
    kind = kind or automatic.default_kind(family, parameters)
    calibrate, level = parameters.pop("calibrate", False), parameters.pop("level", None)
    losses = {"boosting": ROBUST_LOSSES, "glm": ("quantile",)}.get(kind, ())
    if family is None and losses and "quantile" in parameters:
        family = "quantile"
    if parameters.get("l1_ratio") and "alpha" not in parameters:
        raise SurefitError("--l1-ratio needs --alpha: a number, or cv, aic or bic.")
    if family is not None:
        require_choice("family", family, [*FAMILIES, "multinomial", *losses])
    require_outputs(outputs, large.paths_of(reading, files), kind not in matrix_models.UNSUPERVISED)
    file = _opened(reading, files, keeps_blanks=False)
    if not (files or file.table.num_rows):
        raise DataError(f"{reading.name} has no rows.")
    reading.require_columns(file, [*filter(None, [target]), *drop, *categorical])
    refuse_total_row(file)
    roles = [parameters[role] for role in ("exposure", "offset", "weights") if role in parameters]
    keys = [parameters[role] for role in ("groups", "time") if role in parameters]
    keys += parameters.get("cluster", [])
    reading.require_columns(file, [*keys, *parameters.get("text", [])])
    reserved = (*drop, *roles, *keys, *file.row_labels, target)
    available = tuple(name for name in file.table.column_names if name not in reserved)
    responses, expected = _columns_used(parameters.get("formula"), target, available)
    if kind in matrix_models.UNSUPERVISED and target is not None:
        raise SurefitError(f"--model {kind} has no response. Leave a column out with --drop.")
    if kind not in matrix_models.UNSUPERVISED and not responses:
        raise SurefitError("Name the response, with --target or on the left side of --formula.")
    expected = {**dict.fromkeys(keys, "any"), **expected}
    if family not in (None, "binomial", "multinomial"):
        roles += [name.label for name in responses if name.is_column]
    expected |= dict.fromkeys(expected.keys() & {*categorical, *parameters.get("text", [])}, "text")
    expected |= dict.fromkeys(roles, "number")
    if both := [name for name in drop if name in expected]:
        raise SurefitError(f"--drop names {listed(both)}, which the model uses.")
    if unused := [name for name in file.row_labels if name not in expected and "__" not in name]:
        warn(f"Left out {listed(unused)}, the saved index. A formula can use it.", SurefitWarning)
    if files is None:
        table = X = pa.table(reading.typed(file, expected))
    else:
        reading.require_columns(file, expected)
        X = large.typed(files, expected)
        _, table = large.glimpse(X, columns_of(responses))
    if kind == "auto":
        options = {"level": level, "calibrate": calibrate}
        parameters |= {name: value for name, value in options.items() if value not in (None, False)}
        model = automatic.fit(X, table, responses[0], target, family, parameters)
        return _deliver(
            model, automatic.describe(model, outputs.flags), outputs, X, target, reading
        )
    used = [] if files else [name for name in available if name in expected]
    if empty := [name for name in used if table[name].null_count == len(table)]:
        raise DataError(f"Column {empty[0]!r} is empty. Leave it out with --drop.")
    model = _choose_model(table, kind, responses, family, parameters)
    model = wrappers.wrap(model, calibrate, level).fit(X, target)
    summary = "\n\n".join([_describe(core(model), kind), *wrappers.describe(model)])
    return _deliver(model, summary, outputs, X, target, reading)


def _deliver(
    model: Any, summary: str, outputs: Outputs, X: Any, target: str | None, reading: Reading
) -> None:
    if outputs.model is not None:
        model.save(outputs.model)
    print(summary)
    if outputs.report is not None:
        from surefit._cli.reporting import write_report  # only a report pays for its imports

        write_report(model, X, target, reading, outputs.report, outputs)


def _describe(model: Any, kind: str) -> str:
    describe = point_models.describe if kind in point_models.KINDS else tree_models.describe
    describe = matrix_models.describe if kind in matrix_models.KINDS else describe
    return repr(model.summary()) if kind == "glm" else describe(model)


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


def _choose_model(
    table: Any,
    kind: str,
    responses: tuple[Name, ...],
    family: str | None,
    parameters: dict[str, Any],
) -> Any:
    if kind in matrix_models.KINDS:
        return _configured(matrix_models.choose(kind, family), kind, parameters)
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
    has_classes = family == "multinomial" or (
        family == "binomial" and plain and holds_labels(response)
    )
    parameters = {k: v for k, v in parameters.items() if not (has_classes and k == "link")}
    if kind in point_models.KINDS:
        model = point_models.choose(kind, family, has_classes)
    elif kind != "glm":
        model = tree_models.choose(kind, family, has_classes, parameters)
    elif has_classes:
        model = surefit.LogisticRegression()
    elif family == "quantile":
        model = surefit.QuantileRegression()
    elif family == "gaussian" and plain and parameters.keys().isdisjoint({"alpha", "l1_ratio"}):
        model = surefit.LinearRegression()
    else:
        model = surefit.GLM(family)
    return _configured(model, kind, parameters)


def _configured(model: Any, kind: str, parameters: dict[str, Any]) -> Any:
    if foreign := [name for name in parameters if name not in model.get_params()]:
        flag = foreign[0].replace("_", "-")
        raise SurefitError(f"--{flag} does not apply to --model {kind} ({type(model).__name__}).")
    return model.set_params(**parameters)


def _is_binary(response: Column) -> bool:
    values = response.values
    if isinstance(values, Categories):
        return has_two_values(response)
    return bool(np.all((values == 0) | (values == 1) | np.isnan(values)))


def _guess_family(response: Column, is_factor: bool, has_exposure: bool) -> tuple[str, str]:
    values = response.values
    refuse_many_labels(response)
    if has_exposure and not isinstance(values, Categories):
        return "poisson", "there is an exposure"
    if _is_binary(response):
        return "binomial", "the response has two values"
    if is_factor or isinstance(values, Categories):
        return "multinomial", "the response has several classes"
    return "gaussian", "the response is numeric"


def predict(
    model_path: Path, reading: Reading, out: Path | None, rate: bool, keep: list[str]
) -> None:
    files = large.files_of(reading)
    if out is not None:
        require_writable(out, [model_path, *large.paths_of(reading, files)])
    model = surefit.load(model_path)
    if not (hasattr(model, "predict") or isinstance(model, Unsupervised)):
        raise SurefitError(f"{model_path} holds a {type(model).__name__}, which does not predict.")
    roles = {"exposure": 1.0} if rate else {}

    file = _opened(reading, files, keeps_blanks=True)  # so that the output lines up with the file
    reading.require_columns(file, keep)
    if notice := total_row_notice(file):
        warn(notice, SurefitWarning)
    expected, conform = _plan_reading(model, model_path, file, rate, {})

    def outputs(typed: Any, given: Any) -> dict[str, Any]:
        table = conform(typed.select(list(expected))) if expected else typed
        columns = _predictions(model, table, roles) | wrappers.regions(model, table, roles)
        return with_kept(columns, given, keep)

    if files is None:
        typed = pa.table(reading.typed(file, expected)) if expected else file.table
        return write_predictions([outputs(typed, file.table)], out)
    wanted: dict[str, Expected] = {**dict.fromkeys(keep, "text"), **expected}
    parts = large.parts_of(large.typed(files, wanted) if wanted else files)
    return write_predictions(large.results_of(lambda own: outputs(own, own), parts), out)


def evaluate(model_path: Path, reading: Reading, target: str | None, level: float) -> None:
    model = surefit.load(model_path)
    if not (is_classifier(model) or is_regressor(model)):
        raise SurefitError(f"{model_path} holds a {type(model).__name__}, which has no response.")
    if not (responses := responses_of(model, target)):
        raise SurefitError("The model does not name its response. Pass --target.")
    table = read_for(model, model_path, reading, False, scoring_columns(model, responses))
    scores = surefit.evaluate(model, table, target, level=level)
    print(scores.rename_axis(None).to_string(float_format="{:.4g}".format))


def responses_of(model: Any, target: str | None) -> tuple[str, ...]:
    known = tuple(Name(*name) for name in core(model)._fitted.inputs.roles.responses)
    return (target,) if target else columns_of(known)


def scoring_columns(model: Any, responses: tuple[str, ...]) -> dict[str, Expected]:
    """What a score needs beyond the features."""
    has_text = any(isinstance(label, str) for label in getattr(model, "classes_", ()))
    extra: dict[str, Expected] = dict.fromkeys(responses, "text" if has_text else "value")
    extra |= dict.fromkeys(filter(None, [setting([model], "weights")]), "number")
    return extra | dict.fromkeys(filter(None, [setting([model], "groups")]), "text")


def _opened(reading: Reading, files: Files | None, keeps_blanks: bool) -> DataFile:
    return large.header(files) if files else without_empty_rows(reading.open(), keeps_blanks)


def open_data(reading: Reading) -> tuple[Files | None, DataFile]:
    files = large.files_of(reading)
    return files, _opened(reading, files, keeps_blanks=False)


def read_for(
    model: Any,
    model_path: Path,
    reading: Reading,
    rate: bool,
    extra: dict[str, Expected],
    opened: tuple[Files | None, DataFile] | None = None,
) -> Any:
    """The model's columns, and those of `extra` that the file has, all in memory."""
    files, file = opened or open_data(reading)
    if not (files or file.table.num_rows):
        raise DataError(f"{reading.name} has no rows.")
    refuse_total_row(file)
    expected, conform = _plan_reading(model, model_path, file, rate, extra)
    if files is not None:
        return conform(large.whole(large.typed(files, expected)))
    return conform(pa.table(reading.typed(file, expected))) if expected else file.table


def _plan_reading(
    model: Any, model_path: Path, file: DataFile, rate: bool, extra: dict[str, Expected]
) -> tuple[dict[str, Expected], Callable[[Any], Any]]:
    """What each column should hold, and a function that gives typed rows the model's levels."""
    fits = [own._fitted for own in getattr(model, "members_", [core(model)])]
    inputs = fits[0].inputs
    if rate and not inputs.has_exposure:
        raise SurefitError("--rate applies only to a model that was fitted with an exposure.")
    if not inputs.schema.named:
        raise SurefitError(f"{model_path} was fitted on an array, so no column name can match it.")
    # The saved schema types the columns, so that codes such as 007 stay as they were.
    factors = {
        variable(*name).columns[0]: levels
        for fit in fits
        for name, levels in _levels_of_variables(fit).items()
        if name.is_column or variable(*name).is_factor_of_column
    }
    by_kind: dict[str, Expected] = {"category": "text", "date": "date"}
    schemas = [fit.inputs.schema for fit in fits]
    kinds = {n: k for own in schemas for n, k in zip(own.names, own.kinds, strict=True)}
    expected = {name: by_kind.get(kind, "number") for name, kind in kinds.items()}
    for role in (inputs.roles.offset, None if rate else inputs.roles.exposure):
        if role is not None and role in file.table.column_names:
            expected[role] = "number"
    if (by := setting([model], "by")) is not None:
        extra = {by: "any", **extra}
    expected = {k: v for k, v in extra.items() if k in file.table.column_names} | expected

    def conform(table: Any) -> Any:
        columns = {
            name: match_levels(table[name], name, factors[name])
            if name in factors and kinds[name] == "category"
            else pd.arrays.ArrowExtensionArray(table[name])
            for name in table.column_names
        }
        return pd.DataFrame(columns)

    return expected, conform


def _levels_of_variables(fit: LinearFit | TreeFit | PointFit) -> dict[Name, tuple[Level, ...]]:
    if isinstance(fit, TreeFit):
        computed = {fit.features.names[position] for position in fit.features.computed}
        return {Name(k, k not in computed): levels for k, levels in fit.features.levels.items()}
    encoder = fit.embedding.encoder if isinstance(fit, PointFit) else fit.encoder
    factors = (v for v in encoder.variables if isinstance(v, CategoricalVariable))
    return {Name(factor.label, factor.is_column): factor.levels for factor in factors}


def _predictions(model: Any, table: Any, roles: dict[str, float]) -> dict[str, Array]:
    if isinstance(model, Unsupervised):
        return matrix_models.outputs(model, table)
    predicted, names = model.predict(table, **roles), model._target_names()
    if hasattr(model, "predict_proba"):
        probabilities = zip(model.classes_.tolist(), model.predict_proba(table).T, strict=True)
        return {"prediction": predicted} | {f"probability_{c}": p for c, p in probabilities}
    if len(names) > 1:
        return {f"prediction_{n}": p for n, p in zip(names, predicted.T, strict=True)}
    return {"prediction": predicted.ravel()}
