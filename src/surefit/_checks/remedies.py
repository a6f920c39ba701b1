"""Remedies that several checks share: another formula, or another kind of model."""

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import surefit
from surefit._base.estimator import Estimator
from surefit._decisions.models import setting
from surefit._formula.parsing import Name, columns_of, parse_formula
from surefit._linear.base import LinearEstimator

Terms = Sequence[tuple[Name, ...]]

_MOST_SPELLED_TERMS = 12


def quoted(name: str) -> str:
    """A column's name, as a formula takes it."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not keyword.iskeyword(name)
    return name if is_plain else f"`{name}`"


def written(name: Name) -> str:
    return quoted(name.label) if name.is_column else name.label


def terms_in(model: Estimator) -> Terms:
    """Of a fitted model. Without a formula, each column is a term."""
    names: tuple[str, ...] = model._fitted.inputs.schema.names
    if model.formula is None:
        return [(Name(name, True),) for name in names]
    return parse_formula(model.formula, names).terms


def _left_side(model: Estimator) -> str:
    return " + ".join(written(Name(*name)) for name in model._fitted.inputs.roles.responses)


def formula_with(model: Estimator, terms: Terms, adds_intercept: bool = False) -> str:
    """The fitted model's formula, with these terms instead. A long one is amended, not respelt."""
    inputs = model._fitted.inputs
    left = _left_side(model)
    spelt = [":".join(map(written, term)) for term in terms]
    if len(terms) <= _MOST_SPELLED_TERMS:
        has_intercept = not model.formula or parse_formula(model.formula, inputs.schema.names)[1]
        zero = [] if has_intercept or adds_intercept else ["0"]
        return f"{left} ~ {' + '.join(zero + spelt) or 1}".strip()
    before = dict.fromkeys(":".join(map(written, term)) for term in terms_in(model))
    after = dict.fromkeys(spelt)
    changes = [f" - {term}" for term in before if term not in after]
    changes += [f" + {term}" for term in after if term not in before]
    return (model.formula or f"{left} ~ .").strip() + "".join(changes) + " + 1" * adds_intercept


def formula_without(model: Estimator, columns: Collection[str]) -> str:
    kept = [term for term in terms_in(model) if set(columns_of(term)).isdisjoint(columns)]
    return formula_with(model, kept)


def recast(kind: Any, model: Any, /, **arguments: Any) -> Any:
    """A model of another kind that reads the table as `model` does.

    Among linear models a parameter has one meaning, so they keep every setting that they share.
    """
    new, own = kind(), model.get_params(deep=False)
    kept = {r: setting([model], r) for r in ("formula", "weights", "groups", "time") if r in own}
    kept |= {r: own[r] for r in ("offset", "exposure", "class_weight", "text") if r in own}
    if own["missing"] in new._missing_choices:
        kept["missing"] = own["missing"]
    if isinstance(model, LinearEstimator) and isinstance(new, LinearEstimator):
        usual = type(model)().get_params(deep=False)
        kept |= {name: value for name, value in own.items() if value is not usual[name]}
    takes = new.get_params(deep=False)
    return new.set_params(**{k: v for k, v in kept.items() if k in takes} | arguments)


def plain_formula(model: Estimator) -> str:
    """The same columns, without splines or products, which trees find for themselves."""
    schema = model._fitted.inputs.schema
    columns = zip(map(quoted, schema.names), schema.kinds, strict=True)
    terms = (f"C({column})" if kind == "category" else column for column, kind in columns)
    return f"{_left_side(model)} ~ {' + '.join(terms)}".strip()


def replaced_by(kind: str, arguments: Mapping[str, Any], model: Any) -> Any:
    other = getattr(surefit, kind)()
    return other.set_params(**{k: v for k, v in arguments.items() if k in other.get_params()})
