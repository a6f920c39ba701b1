"""From a formula's text to its response and terms. formulaic supplies the grammar alone."""

import functools
import re
from typing import Any, NamedTuple

from surefit._formula.algebra import Expansion, nodes_of, symbol_of
from surefit._formula.expression import MOST_CHARACTERS, MOST_DEPTH, QUOTED, Unquoted
from surefit._formula.variables import variable
from surefit.errors import FormulaError

_INTERCEPT = -1
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_BRACKETS = re.compile(rf"{QUOTED}|([(\[{{])|([)\]}}])")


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
    tree = _Tree(text)
    left = [] if tree.left is None else tree.terms(tree.left, ())
    responses = tuple(_response(term, text) for term in left)
    used = set(columns_of(responses))
    right = tree.terms(tree.right, tuple(name for name in available if name not in used))
    terms = tuple(filter(None, right))
    names = tuple(name for term in terms for name in term)
    features = columns_of(names)
    others = columns_of(tuple(name for name in names if not variable(*name).is_factor_of_column))
    return Formula(
        responses,
        len(terms) < len(right),
        terms,
        features,
        frozenset(features) - set(others),
        tree.removed_columns(),
    )


class _Tree:
    """The operators of a formula's two sides."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise FormulaError(f"A formula may have at most {MOST_CHARACTERS:,} characters.")
        self._text, self._unquoted = text, Unquoted.of(text)
        self._check_brackets()
        root = self._parse()
        sides = root.args if symbol_of(root) == "~" else [root]
        self.left, self.right = sides[0] if len(sides) == 2 else None, sides[-1]
        for node in nodes_of(root):
            self._check(node)
        if {"-", "."} & set(map(symbol_of, nodes_of(self.left))):
            raise self._refusal("its left side has a minus sign or a dot. Put arithmetic in I().")

    def _refusal(self, reason: str) -> FormulaError:
        return FormulaError(f"Cannot parse the formula {self._text!r:.200}: {reason}")

    def _check_brackets(self) -> None:
        expected: list[str] = []
        for opening, closing in _BRACKETS.findall(self._text):
            if opening:
                expected.append(_CLOSING[opening])
            elif closing and (not expected or expected.pop() != closing):
                raise self._refusal(f"a {closing!r} matches no bracket.")
            if len(expected) > MOST_DEPTH:
                raise self._refusal(f"its brackets are nested more than {MOST_DEPTH} deep.")

    def _parse(self) -> Any:
        # Imported here so that models without a formula never pay for it.
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        # Before parsing: Python gives ^ a lower precedence than +, and brackets would be lost.
        spelled = re.sub(rf"({QUOTED})|\^", lambda match: match[1] or "**", self._unquoted.text)
        try:
            return DefaultFormulaParser().get_ast(spelled, context={})
        except (RecursionError, MemoryError):
            raise self._refusal("a term is nested too deeply.") from None
        except (FormulaicError, SyntaxError, ValueError) as error:
            reason = self._unquoted.restore(str(error).partition("\n")[0])
            raise self._refusal(reason[:200]) from None

    def _check(self, node: Any) -> None:
        """Refuse what would be misread."""
        symbol = symbol_of(node)
        if symbol == "|":
            raise self._refusal("it uses '|', which only I() supports.")
        if symbol == "**":
            base, power = (self._unquoted.restore(getattr(n, "token", "")) for n in node.args)
            if base:
                raise self._refusal(
                    f"{base:.80}^{power:.9} would mean {base:.80} alone. "
                    f"For a power, write I({base:.80}**{power:.9})."
                )
            if not re.fullmatch("[1-9][0-9]{0,8}", power):
                raise self._refusal("the power of a sum must be a small whole number, such as 2.")
        if symbol in ("*", ":", "/", "in", "**") and any(
            symbol_of(operand) == "-" and len(operand.args) == 1 for operand in node.args
        ):
            raise self._refusal("it multiplies by a negative or zero. Put arithmetic inside I().")

    def _name(self, token: Any) -> Name:
        if token.kind.name == "NAME":
            return Name(self._unquoted.names.get(token.token, token.token), True)
        return Name(self._unquoted.restore(token.token), False)

    def terms(self, side: Any, dot: tuple[str, ...]) -> list[tuple[Name, ...]]:
        """The intercept is the term with no variables."""
        numbers = {Name(column, True): k for k, column in enumerate(dot)}

        def number(token: Any) -> int:
            if token.kind.name == "VALUE":
                return _INTERCEPT if token.token == "1" else _INTERCEPT - 1
            return numbers.setdefault(self._name(token), len(numbers))

        terms = Expansion(self._text, number, range(len(dot))).terms(side)
        if any(min(term) < 0 and term != (_INTERCEPT,) for term in terms):
            raise self._refusal(
                "a term holds a bare constant. Put arithmetic inside I(), and odd column names "
                "in back-quotes."
            )
        names = list(numbers)
        return [tuple(names[v] for v in term if v >= 0) for term in terms]

    def removed_columns(self) -> tuple[str, ...]:
        removed, waiting = [], [(self.right, False)]
        for node, is_subtracted in waiting:
            for k, operand in enumerate(getattr(node, "args", ())):
                waiting.append((operand, is_subtracted or (k == 1 and symbol_of(node) == "-")))
            if is_subtracted and not symbol_of(node) and node.kind.name == "NAME":
                removed.append(self._name(node).label)
        return tuple(removed)


def _response(term: tuple[Name, ...], text: str) -> Name:
    if len(term) != 1 or variable(*term[0]).wrapper in ("poly", "s"):
        raise FormulaError(
            f"In the formula {text!r:.200}, {':'.join(n.label for n in term) or '1'!r:.80} cannot "
            "be a response. Put arithmetic inside I()."
        )
    (name,) = term
    if variable(*name).options and variable(*name).wrapper == "C":
        raise FormulaError(
            f"The response {name.label!r} takes no reference: classes are in sorted order. "
            "To model one class, write I(y == 'label')."
        )
    return name
