"""Remedies that several checks share: another formula, or another kind of model."""

import keyword
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import surefit
from surefit._base.estimator import Estimator
from surefit._formula.parsing import Name, columns_of, parse_formula

Terms = Sequence[tuple[Name, ...]]

_MOST_SPELLED_TERMS = 12


def written(name: Name) -> str:
    is_plain = not name.is_column or (
        name.label.isidentifier() and not keyword.iskeyword(name.label)
    )
    return name.label if is_plain else f"`{name.label}`"


def terms_in(model: Estimator) -> Terms:
    """Of a fitted model. Without a formula, each column is a term."""
    names: tuple[str, ...] = model._fitted.inputs.schema.names
    if model.formula is None:
        return [(Name(name, True),) for name in names]
    return parse_formula(model.formula, names).terms


def formula_with(model: Estimator, terms: Terms) -> str:
    """The fitted model's formula, with these terms instead. A long one is amended, not respelt."""
    inputs = model._fitted.inputs
    left = " + ".join(written(Name(*name)) for name in inputs.roles.responses)
    spelt = [":".join(map(written, term)) for term in terms]
    if len(terms) <= _MOST_SPELLED_TERMS:
        has_intercept = not model.formula or parse_formula(model.formula, inputs.schema.names)[1]
        return f"{left} ~ {' + '.join(['0'] * (not has_intercept) + spelt) or 1}".strip()
    before = dict.fromkeys(":".join(map(written, term)) for term in terms_in(model))
    after = dict.fromkeys(spelt)
    changes = [f" - {term}" for term in before if term not in after]
    changes += [f" + {term}" for term in after if term not in before]
    return (model.formula or f"{left} ~ .").strip() + "".join(changes)


def formula_without(model: Estimator, columns: Collection[str]) -> str:
    kept = [term for term in terms_in(model) if set(columns_of(term)).isdisjoint(columns)]
    return formula_with(model, kept)


def rebuilt_as(kind: str, arguments: Mapping[str, Any], model: Any) -> Any:
    """One of our estimators, with those of `model`'s parameters that it shares."""
    other = getattr(surefit, kind)()
    own = model.get_params(deep=False) if isinstance(model, Estimator) else {}
    usual = type(model)().get_params(deep=False) if own else {}
    changed = {k: v for k, v in own.items() if v is not usual[k] and k in other.get_params()}
    return other.set_params(**(changed | dict(arguments)))


def plain_formula(model: Estimator) -> str:
    """The same columns, without splines or products, which trees find for themselves."""
    names = model._fitted.inputs.schema.names
    left = " + ".join(written(Name(*name)) for name in model._fitted.inputs.roles.responses)
    kinds = dict(zip(names, model._fitted.inputs.schema.kinds, strict=True))
    columns = ((written(Name(name, True)), kind) for name, kind in kinds.items())
    terms = (f"C({column})" if kind == "category" else column for column, kind in columns)
    return f"{left} ~ {' + '.join(terms)}".strip()


def replaced_by(kind: str, arguments: Mapping[str, Any], model: Any) -> Any:
    other = getattr(surefit, kind)()
    return other.set_params(**{k: v for k, v in arguments.items() if k in other.get_params()})
