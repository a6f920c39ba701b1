"""A feature moves with time, so later rows will leave its range, where trees predict a constant.

The last fifth of the rows stands for the future. The model's predictions for them are compared with
those that it makes when such features are put back to their values in the fifth before.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, graded, spelled
from surefit._checks.remedies import formula_with, formula_without
from surefit._checks.trees._stages import features_of
from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._data.table import Table
from surefit._formula.parsing import Name
from surefit._runtime.messages import listed
from surefit._types import Floats, Integers
from surefit.families import FAMILIES

_LEAST_BEYOND = 0.3  # the share of the last fifth that lies outside the earlier range
_LEAST_SHIFT = 0.2  # in standard deviations of the predictions
_CLEAR = 3.3  # standard errors
_LEAST_ROWS, _MOST_MOVED = 10, 1000
_CLOCK = re.compile(r"t|time|timestamp|date|year|period", re.IGNORECASE)


def applies(context: Context) -> bool:
    schema = context.model._fitted.inputs.schema
    has_clock = "date" in schema.kinds or any(map(_CLOCK.fullmatch, schema.names))
    return has_clock or bool(context.time or context.model.time)


def _clock(context: Context, table: Table) -> Floats:
    """The time of each row: by `time=`, or else by the first feature that plainly is one."""
    if (name := context.rows.time) is not None:
        values: Any = context.all_rows.training.column(name).values
        values = values.codes if isinstance(values, Categories) else values
        return np.asarray(values[context.sampled], np.float64)
    for name, (kind, values) in table.columns.items():
        if not isinstance(values, Categories) and (kind == "date" or _CLOCK.fullmatch(name)):
            # A column called "time" may be a duration, or the time of day.
            is_sorted = bool((values[1:] >= values[:-1]).all())
            if kind == "date" or is_sorted or name.lower() in ("year", "date", "timestamp"):
                return np.array(values, np.float64)
    raise Skip("nothing says which rows are later. Pass time=.")


def _leaving(table: Table, y: Floats, early: Integers, late: Integers) -> dict[str, float]:
    """The columns that leave their range and move with the response, and the share that leaves."""
    found = {}
    for name, values in zip(table.numeric_names, table.numbers.columns(), strict=True):
        past, now, is_known = values[early], values[late], np.isfinite(values)
        share = np.mean((now > np.fmax.reduce(past)) | (now < np.fmin.reduce(past)))
        if share >= _LEAST_BEYOND:
            correlations = np.corrcoef(values[is_known], y[:, is_known])[0, 1:]
            if np.nanmax(np.abs(correlations)) * is_known.sum() ** 0.5 > _CLEAR:
                found[name] = float(share)
    return found


def _outputs(model: Any, table: Table, rows: Integers, moved: dict[str, Column]) -> Floats:
    columns = {name: moved.get(name) or own.take(rows) for name, own in table.columns.items()}
    return np.asarray(
        model._predictor.totals(model._features(Table.of_columns(len(rows), columns)))
    )


def run(context: Context) -> Iterator[Finding]:
    model, rows = context.model, context.rows
    if (table := features_of(model, rows)[0].table).sparse is not None:
        raise Skip("it needs dense columns.")
    clock, rng = _clock(context, table), context.rng()
    last = np.nanquantile(clock, 0.8, method="higher")
    (early,), (late,) = np.nonzero(clock < last), np.nonzero(clock >= last)
    if min(len(early), len(late)) < _LEAST_ROWS:
        raise Skip("it needs rows from more times.")
    y = rows.y[None] if rows.classes is None else np.eye(len(rows.classes))[:, rows.y]
    shares = dict(zip(table.names, model.feature_importances_, strict=True))
    leaving = _leaving(table, y if rows.exposure is None else y / rows.exposure, early, late)
    names = sorted((name for name in leaving if shares[name]), key=lambda name: -shares[name])
    if not names:
        return
    recent = early[clock[early] >= np.quantile(clock[early], 0.75, method="higher")]
    late, every = (rng.permutation(own)[:_MOST_MOVED] for own in (late, np.arange(len(rows))))
    earlier = rng.choice(recent, len(late))
    moved = {name: table.columns[name].take(earlier) for name in names}
    changes = _outputs(model, table, late, {}) - _outputs(model, table, late, moved)
    shifts, spread = changes.mean(axis=0), _outputs(model, table, every, {}).std(axis=0)
    k = np.abs(shifts).argmax()
    size = float(abs(shifts[k]) / spread[k])
    if size >= _LEAST_SHIFT and abs(shifts[k]) > _CLEAR * changes[:, k].std() / len(late) ** 0.5:
        values = np.asarray(table.columns[names[0]].values, np.float64)
        is_known, response = np.isfinite(values), y[k if len(y) == len(shifts) else -1]
        x, mean, weight = (part[is_known] for part in (values, response, rows.weight))
        draw = partial(pictures.trend, x, mean, weight, names[0], "mean response")
        draw = partial(pictures.dated, draw) if table.columns[names[0]].kind == "date" else draw
        yield _finding(model, names, leaving[names[0]], size, draw)


def _finding(model: Any, names: list[str], beyond: float, size: float, draw: Any) -> Finding:
    trend = spelled({"formula": formula_with(model, [(Name(names[0], True),)])})
    rest = spelled({"formula": formula_without(model, names)})
    if model._fitted.classes:
        remedy = f"Use sf.LogisticRegression, which extends a trend; or refit often, with {rest}."
    elif (family := getattr(model, "family", None)) in FAMILIES:
        remedy = (
            f"Fit the trend with sf.GLM({family!r}, {trend}), and pass its linear predictor as "
            f"offset=, with {rest}."
        )
    else:
        remedy = f"Fit the trend with sf.LinearRegression({trend}), and its residuals with {rest}."
    return Finding(
        "trending_feature",
        graded(size, 0.3, 0.6),
        tuple(names),
        size,
        f"{listed(names, 4)} moved with time: {beyond:.0%} of the latest fifth of rows lie outside "
        f"the range of those before, and predictions moved by {size:.2f} standard deviations over "
        "that stretch. Later rows will leave the range too, where predictions go flat.",
        remedy,
        breaks="predictions",
        draw=draw,
    )
