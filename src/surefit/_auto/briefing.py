"""Reading a problem: what the user said, and a guess at the rest."""

from typing import Any

import numpy as np

from surefit._auto.candidates import Brief
from surefit._auto.columns import Layout, in_rows, place, trend_of
from surefit._auto.guess import Guess
from surefit._auto.target import guess_family
from surefit._base.splits import role_ranks
from surefit._data.categories import Categories
from surefit._decisions.rows import Rows
from surefit._formula.parsing import parse_formula
from surefit._runtime.messages import listed
from surefit._runtime.seeds import seed_of
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

_ROLES = ("weights", "exposure", "offset")
_COLUMN_OPTIONS = ("drop", "text", "categorical", "as_is")


def _named_columns(model: Any, rows: Rows) -> dict[str, str]:
    """The option that names each column."""
    source, found = rows.training.source, dict[str, str]()
    for option in _COLUMN_OPTIONS:
        names = getattr(model, option)
        for name in [names] if isinstance(names, str) else names or ():
            source.position(name, f"is given as {option}=")
            if found.setdefault(name, option) != option:
                raise SurefitError(f"Column {name!r} is in both {found[name]}= and {option}=.")
    if found and not source.named:
        raise SurefitError(f"{next(iter(found.values()))}= needs a table with named columns.")
    if model.formula is not None and (options := set(found.values()) - {"text"}):
        raise SurefitError(f"A formula says how columns are used, so leave out {min(options)}=.")
    return found


def _ordered_response(rows: Rows) -> Floats | None:
    if rows.classes is not None:
        return rows.y.astype(np.float64) if len(rows.classes) == 2 else None
    return rows.y if rows.exposure is None else rows.y / rows.exposure


def _lay_out(model: Any, rows: Rows, is_sparse: bool) -> Layout:
    source, named = rows.training.source, _named_columns(model, rows)
    layout = Layout(groups=model.groups, time=model.time)
    roles = (getattr(model, role, None) for role in (*_ROLES, "groups", "time"))
    reserved = {*roles, *rows.response_columns}
    if clashes := [name for name in named if name in reserved]:
        raise SurefitError(f"{named[clashes[0]]}= names {clashes[0]!r}, which has another role.")
    names = tuple(name for name in source.names if name not in reserved)
    if model.formula is not None:
        names = parse_formula(model.formula, names).feature_columns
    may_guess = source.named and not is_sparse and model.formula is None
    y, origin = _ordered_response(rows), rows.training.sample.table.origin
    for name in names:
        if (option := named.get(name)) is None and may_guess:
            place(layout, name, in_rows(source, name, origin), y, rows.exposure is not None)
            continue
        (layout.dropped if option == "drop" else layout.features).append(name)
        layout.text += [name] * (option == "text")
        is_code = option == "categorical" and not isinstance(source.column(name).values, Categories)
        layout.codes += [name] * is_code
    if names and not layout.features and layout.time is None:
        reasons = (f"{guess.column!r} is left out, as {guess.reason}" for guess in layout.guesses)
        said = "; ".join(list(reasons)[:3]) or f"{listed(names)} are dropped"
        raise DataError(f"No column is left to be a feature: {said}. Keep one with as_is=.")
    return layout


def _has_trend(layout: Layout, rows: Rows, model: Any) -> bool:
    if layout.time is None or model.formula is not None:
        return False
    times, y = role_ranks(rows.training, "time", layout.time), _ordered_response(rows)
    kind = rows.training.column(layout.time).kind
    if kind == "date" and layout.time not in layout.dates:
        layout.dates.append(layout.time)
    trend = 0.0 if y is None or kind == "category" else trend_of(times.astype(np.float64), y)
    if trend and model.time is not None:
        reason = f"the response moves with it (rank correlation {trend:.2f})"
        layout.guesses.append(
            Guess("column", layout.time, "trend", reason, "formula=", "--formula")
        )
    return bool(trend)


def brief_for(model: Any, rows: Rows, is_sparse: bool) -> Brief:
    """Any guess of the family comes first among the layout's guesses."""
    layout = _lay_out(model, rows, is_sparse)
    n_classes = 0 if rows.classes is None else len(rows.classes)
    family = getattr(model, "family", "binomial" if n_classes == 2 else "multinomial")
    if family == "auto":
        layout.guesses.insert(
            0, guess_family(rows.y, rows.exposure is not None, rows.offset is not None)
        )
        family = layout.guesses[0].choice
    roles = {role: name for role in _ROLES if (name := getattr(model, role, None))}
    has_trend, seed = _has_trend(layout, rows, model), seed_of(model.random_state)
    power = getattr(model, "power", None)
    return Brief(layout, n_classes, family, power, roles, model.formula, has_trend, is_sparse, seed)
