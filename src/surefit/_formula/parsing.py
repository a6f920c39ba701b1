"""From a formula's text to its response and terms. formulaic supplies the grammar alone."""

import functools
import keyword
import math
import re
from typing import Any, NamedTuple

from surefit._formula.expression import QUOTED
from surefit._formula.variables import variable
from surefit.errors import FormulaError

_MOST_CHARACTERS = 100_000
_HIDDEN = "hidden name "
_MOST_TERMS = 100_000
_MOST_VARIABLES_IN_A_TERM = 10


class Name(NamedTuple):
    """A variable, as the formula spells it."""

    label: str
    is_column: bool


class Formula(NamedTuple):
    responses: tuple[Name, ...]
    intercept: bool
    terms: tuple[tuple[Name, ...], ...]
    feature_columns: tuple[str, ...]
    factor_columns: frozenset[str] = frozenset()  # those that appear only as C(column)
    removed_columns: tuple[str, ...] = ()


def columns_of(names: tuple[Name, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for name in names for column in variable(*name).columns))


@functools.lru_cache(maxsize=64)
def parse_formula(text: str, available: tuple[str, ...]) -> Formula:
    """`.` stands for the `available` columns that the response does not use."""
    if len(text) > _MOST_CHARACTERS:
        raise FormulaError(f"A formula may have at most {_MOST_CHARACTERS:,} characters.")
    # Before parsing: Python gives ^ a lower precedence than +, and brackets would be lost.
    spelled = re.sub(rf"({QUOTED})|\^", lambda match: _hidden(match[1]) if match[1] else "**", text)
    left, right, removed = _sides(spelled, text, ())
    responses = tuple(_response(term, text) for term in left)
    if "." in spelled:
        used = columns_of(responses)
        left, right, _ = _sides(
            spelled,
            text,
            tuple(_hidden(f"`{name}`")[1:-1] for name in available if name not in used),
        )
    terms = tuple(_names(term, text) for term in right if term.degree or str(term) != "1")
    names = tuple(name for term in terms for name in term)
    features = columns_of(names)
    others = columns_of(tuple(name for name in names if not variable(*name).is_factor_of_column))
    return Formula(
        responses,
        len(terms) < len(right),
        terms,
        features,
        frozenset(features) - set(others),
        tuple(map(_shown, removed)),
    )


def _hidden(quoted: str) -> str:
    """Inside a call, formulaic makes a name into an identifier, and fails on `in` or `m²`."""
    name = quoted[1:-1]
    is_safe = re.sub(r"\W", "_", f"_{name}").isidentifier() and not keyword.iskeyword(name)
    is_safe &= _HIDDEN not in name
    return quoted if is_safe or quoted[0] != "`" else f"`{_HIDDEN}{name.encode().hex()}`"


def _shown(label: str) -> str:
    return re.sub(rf"{_HIDDEN}([0-9a-f]+)", lambda match: bytes.fromhex(match[1]).decode(), label)


def _sides(spelled: str, text: str, available: tuple[str, ...]) -> tuple[Any, Any, list[str]]:
    # Imported here so that models without a formula never pay for it.
    import formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    try:
        context = {"__formulaic_variables_available__": available}
        tree = DefaultFormulaParser().get_ast(spelled, context=context)
        removed = _check_tree(tree, text, len(available))
        parsed = formulaic.Formula.from_spec(spelled, context=context)
    except (FormulaicError, SyntaxError, RecursionError, MemoryError) as error:
        reason = str(error).partition("\n")[0]
        raise FormulaError(f"Cannot parse the formula {text!r}: {reason}") from None
    return getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed), removed


def _nodes(root: Any) -> list[Any]:
    """Parents before children. A long sum is too deep for recursion."""
    nodes = [] if root is None else [root]
    for node in nodes:
        nodes += getattr(node, "args", ())
    return nodes


def _symbol(node: Any) -> str:
    return str(node.operator.symbol) if hasattr(node, "args") else ""


def _check_tree(root: Any, text: str, n_available: int) -> list[str]:
    """Refuse what would be misread or would expand without end. Gives the subtracted columns."""
    most_terms: dict[int, int] = {}
    removed: list[str] = []
    for node in reversed(_nodes(root)):
        symbol = _symbol(node)
        sizes = [most_terms[id(argument)] for argument in getattr(node, "args", ())]
        size = n_available if symbol == "." else sum(sizes) or 1
        if symbol == "-" and len(node.args) == 2:
            removed += [
                n.token for n in _nodes(node.args[1]) if not _symbol(n) and n.kind.name == "NAME"
            ]
        if (
            symbol == "~"
            and len(node.args) == 2
            and any(_symbol(n) == "-" for n in _nodes(node.args[0]))
        ):
            raise FormulaError(
                f"The left side of {text!r} has a minus sign. Put arithmetic inside I()."
            )
        if symbol == "|":
            raise FormulaError(f"The formula {text!r} uses '|', which only I() supports.")
        if symbol == "**":
            base, power = (getattr(argument, "token", "") for argument in node.args)
            if base:
                raise FormulaError(
                    f"In the formula {text!r}, {base}^{power} would mean {base} alone. "
                    f"For a power, write I({base}**{power})."
                )
            size = max(sizes[0], 2) ** min(int(power) if power.isdigit() else 1, 64)
        elif symbol in ("*", ":", "/", "in"):
            size = math.prod(sizes) + sum(sizes) * (symbol != ":")
        if size > _MOST_TERMS:
            raise FormulaError(f"The formula {text!r:.200} expands to too many terms.")
        most_terms[id(node)] = size
    return removed


def _names(term: Any, text: str) -> tuple[Name, ...]:
    if any(factor.eval_method.name == "LITERAL" for factor in term.factors):
        raise FormulaError(
            f"In the formula {text!r}, the term {str(term)!r} holds a bare constant. "
            "Put arithmetic inside I(), and odd column names in back-quotes."
        )
    if term.degree > _MOST_VARIABLES_IN_A_TERM:
        raise FormulaError(
            f"A term may have at most {_MOST_VARIABLES_IN_A_TERM} variables: {term}."
        )
    return tuple(
        Name(_shown(factor.expr), factor.eval_method.name == "LOOKUP") for factor in term.factors
    )


def _response(term: Any, text: str) -> Name:
    name, *others = _names(term, text)
    if variable(*name).options and variable(*name).wrapper == "C":
        raise FormulaError(
            f"The response {name.label!r} takes no reference: classes are in sorted order. "
            "To model one class, write I(y == 'label')."
        )
    if others or variable(*name).wrapper in ("poly", "s"):
        raise FormulaError(
            f"In the formula {text!r}, {str(term)!r} cannot be a response. "
            "Put arithmetic inside I()."
        )
    return name
