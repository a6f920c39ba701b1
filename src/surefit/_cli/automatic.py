"""`surefit fit` without `--model`."""

import sys
from typing import Any

import surefit
from surefit._auto import telling
from surefit._auto.briefing import brief_for
from surefit._auto.story import Guess
from surefit._auto.target import guess_task, holds_labels
from surefit._base.roles import Arguments
from surefit._chunks.files import Files
from surefit._cli import large
from surefit._data.columns import Column
from surefit._data.sources import open_table
from surefit._decisions.rows import read_rows
from surefit._files.cells import Expected
from surefit._formula.parsing import Name
from surefit._formula.variables import variable
from surefit._runtime.messages import listed, printable
from surefit.errors import SurefitError

MOST_COMPARED_ROWS = 10_000_000  # with more, models are not compared
_CLASSES = ("binomial", "multinomial")
_ONLY_FOR_NUMBERS = ("exposure", "offset")


def default_kind(family: str | None, parameters: dict[str, Any]) -> str:
    """A flag that only a linear model takes asks for one."""
    is_linear = parameters.keys() - {*surefit.AutoRegressor().get_params(), "calibrate"}
    is_linear &= {*surefit.GLM().get_params(), "quantile"}
    return (
        "glm"
        if is_linear or family == "quantile" or parameters.get("power") == "profile"
        else "auto"
    )


def _configured(
    table: Any, response: Name, family: str | None, parameters: dict[str, Any]
) -> tuple[Any, list[Guess]]:
    source, parsed = open_table(table), variable(*response)
    column: Column = parsed.evaluate({name: source.column(name) for name in parsed.columns})
    guesses, has_classes = [], family in _CLASSES or parsed.wrapper == "C"
    if family is None and not has_classes and parameters.keys().isdisjoint(_ONLY_FOR_NUMBERS):
        guesses = [guess_task(column)]
        has_classes = guesses[0].choice == "classification"
    elif family == "binomial" and not holds_labels(column):
        has_classes = False
    model = surefit.AutoClassifier() if has_classes else surefit.AutoRegressor(family or "auto")
    if foreign := [name for name in parameters if name not in model.get_params()]:
        flag = foreign[0].replace("_", "-")
        raise SurefitError(f"--{flag} does not apply to {type(model).__name__}. Name a --model.")
    return model.set_params(**parameters), guesses


def fit(
    table: Any, response: Name, target: str | None, family: str | None, parameters: dict[str, Any]
) -> Any:
    model, guesses = _configured(table, response, family, parameters)
    model.set_params(verbose=True).fit(table, target)
    model._fitted.guesses = (*guesses, *model._fitted.guesses)
    return model.set_params(verbose=False)


def fit_linear(
    files: Files, n_rows: int, some: Any, response: Name, target: str | None, family: str | None,
    parameters: dict[str, Any],
) -> Any:  # fmt: skip
    """A linear model of all the rows, in chunks. `some` of them settle the family and columns."""
    if parameters.pop("level") is not None or parameters.pop("calibrate"):
        raise SurefitError(
            f"--level and --calibrate need all {n_rows:,} rows in memory. Name a --model."
        )
    automatic, guesses = _configured(some, response, family, parameters)
    brief = brief_for(automatic, read_rows([automatic], Arguments(some, target)), False)
    layout = brief.layout
    model: Any = surefit.LogisticRegression() if brief.n_classes else surefit.GLM(brief.family)
    known = {k: v for k, v in parameters.items() if k in model.get_params() and k != "text"}
    known["missing"] = known.get("missing", "keep").replace("keep", "impute")
    left_out = [*layout.dropped, *layout.text]
    found = [name for name in (layout.groups, layout.time) if name not in (None, *layout.features)]
    left_out += [str(name) for name in found if name not in known.values()]
    lines = [
        f"With {n_rows:,} rows, a linear model is fitted to all of them, in chunks. "
        "Pass --model boosting for a flexible one.",
        *(
            f"Using {own.choice}, as {own.reason}."
            for own in (*guesses, *layout.guesses)
            if own.subject != "column"
        ),
        *([f"Left out {listed(left_out)}. A --formula can use them."] if left_out else []),
    ]
    print("\n".join(map(printable, lines)), file=sys.stderr)
    expected: dict[str, Expected] = {**files.expected, **dict.fromkeys(layout.codes, "text")}
    expected = {name: own for name, own in expected.items() if name not in left_out}
    return model.set_params(**known).fit(large.typed(files, expected), target)


def describe(model: Any) -> str:
    return telling.summary(model._fitted, with_flags=True)
