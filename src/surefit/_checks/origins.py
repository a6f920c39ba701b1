"""From a model's own columns back to the user's, and to formulas that change them."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from surefit._base.estimator import Inputs
from surefit._formula.encoder import Encoder, Run
from surefit._formula.variables import variable


def origins(encoder: Encoder, inputs: Inputs) -> list[tuple[str, ...]]:
    """For each of the encoder's columns but the intercept, those of the table that it reads."""
    imputation = inputs.schema.imputation
    imputed = {made: name for name, made in imputation.indicators.items()} if imputation else {}
    found: list[tuple[str, ...]] = []
    for term in encoder.terms:
        if isinstance(term, Run):
            found += [(imputed.get(n, n),) for n in encoder.plain_names[term.start : term.stop]]
        else:
            parts = (encoder.variables[v] for v in term.variables)
            read = (variable(part.label, part.is_column).columns for part in parts)
            found += [distinct([imputed.get(n, n) for n in own] for own in read)] * (
                encoder.term_width(term)
            )
    return found


def distinct(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def as_term(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name) and name != "in" else f"`{name}`"


def _left_side(model: Any) -> str:
    left, tilde, _ = (model.formula or "").partition("~")
    return f"{left.strip()} ~".strip() if tilde else "~"


def formula_of(model: Any, terms: Iterable[str]) -> str:
    """The model's response, if its formula names one, on these terms alone."""
    return f"{_left_side(model)} {' + '.join(terms)}"


def formula_with(model: Any, added: Collection[str] = (), removed: Collection[str] = ()) -> str:
    """The model's formula, or that of all columns, with some terms more or fewer."""
    changes = [f"- {term}" for term in removed] + [f"+ {term}" for term in added]
    return " ".join([model.formula or "~ .", *changes])


def terms_reading(labels: Mapping[str, bool], columns: Collection[str]) -> list[str]:
    """Those of a model's variables that read any of these columns. `labels` says which are bare."""
    return [
        as_term(label) if is_column else label
        for label, is_column in labels.items()
        if not set(variable(label, is_column).columns).isdisjoint(columns)
    ]


def variables_of(encoder: Encoder, inputs: Inputs) -> dict[str, bool]:
    """The labels that the user's formula has, or would have, and which are bare columns."""
    labels = dict.fromkeys(encoder.plain_names, True)
    labels |= {own.label: own.is_column for own in encoder.variables}
    made = inputs.schema.imputation.indicators.values() if inputs.schema.imputation else ()
    return {label: is_column for label, is_column in labels.items() if label not in made}
