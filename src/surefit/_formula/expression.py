"""A formula's arithmetic, evaluated from an allow-listed syntax tree and never by `eval`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from surefit._data.categories import Categories
from surefit._data.columns import Column
from surefit._runtime.messages import listed
from surefit.errors import FormulaError

# A quote that is never closed runs to the end, or searching for its end would take quadratic time.
_STRING = r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?"""
QUOTED = rf"`[^`]*`|{_STRING}"
_STAND_IN = r"\b_quoted_\d+_\b"
MOST_CHARACTERS = 100_000
MOST_DEPTH = 200  # of brackets, and of the operations in an expression

Columns = Mapping[str, Column]
Value = Column | float | str

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "asinh": np.arcsinh,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sqrt": np.sqrt,
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: operator.pow,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_LOGIC: dict[type, Callable[..., Any]] = {
    ast.BitAnd: np.logical_and,
    ast.And: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Or: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Unquoted(NamedTuple):
    """Text in which back-quoted names have become identifiers, which any parser leaves alone."""

    text: str
    names: dict[str, str]  # of each identifier

    @classmethod
    def of(cls, text: str) -> "Unquoted":
        names: dict[str, str] = {}

        def identifier(match: re.Match[str]) -> str:
            if match[0][0] in "'\"":
                return match[0]
            names[own := f"_quoted_{len(names)}_"] = match[0].strip("`")
            return f" {own} "

        return cls(re.sub(rf"{QUOTED}|{_STAND_IN}", identifier, text).strip(), names)

    def restore(self, text: str) -> str:
        def quoted(match: re.Match[str]) -> str:
            return f"`{self.names[match[0]]}`" if match[0] in self.names else match[0]

        return re.sub(rf"{_STRING}|{_STAND_IN}", quoted, text) if self.names else text


class Syntax(NamedTuple):
    """A term's syntax tree."""

    text: str
    tree: ast.expr
    quoted: dict[str, str]  # the names that identifiers stand for

    @classmethod
    def parse(cls, text: str) -> "Syntax":
        if len(text) > MOST_CHARACTERS:
            raise FormulaError(f"A term may have at most {MOST_CHARACTERS:,} characters.")
        unquoted = Unquoted.of(text)
        try:
            syntax = cls(text, ast.parse(unquoted.text, mode="eval").body, unquoted.names)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise FormulaError(f"The term {text!r:.200} is not a valid expression.") from None
        level: list[ast.AST] = [syntax.tree]
        for _ in range(MOST_DEPTH + 2):  # a name has a node below it
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise syntax.refusal(f"it is more than {MOST_DEPTH} operations deep")
        return syntax

    def name(self, node: ast.expr) -> str | None:
        """The name that a node spells, dots included (`Sepal.Length`), if it is one."""
        if isinstance(node, ast.Name):
            return self.quoted.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and (owner := self.name(node.value)):
            return f"{owner}.{node.attr}"
        return None

    def refusal(self, reason: str) -> FormulaError:
        return FormulaError(f"The term {self.text!r:.200} is not supported: {reason}.")


class Expression:
    """A function of a table's columns. Building it checks the whole tree, and evaluates nothing."""

    def __init__(self, syntax: Syntax, node: ast.expr) -> None:
        self.syntax, self.node = syntax, node
        self.columns: dict[str, None] = {}
        try:
            self._evaluate = self._build(node)
        except RecursionError:
            raise syntax.refusal("it is nested too deeply") from None
        if not self.columns:
            raise syntax.refusal("it uses no column")

    def __call__(self, columns: Columns) -> Column:
        with np.errstate(all="ignore"):  # callers name the rows that came out non-finite
            value = self._evaluate(columns)
        assert isinstance(value, Column)
        return value

    def numbers_at(self, node: ast.expr, columns: Columns) -> Any:
        """The value of a part of this expression."""
        return self._numbers(self._build(node)(columns))

    def _build(self, node: ast.expr) -> Callable[[Columns], Value]:
        if (name := self.syntax.name(node)) is not None:
            self.columns[name] = None
            return lambda columns: columns[name]
        match node:
            case ast.Constant(value=str() as text):
                return lambda columns: text
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return lambda columns: np.float64(number)
            case ast.Call(func=callee, args=[argument], keywords=[]):
                function = (self.syntax.name(callee) or "").removeprefix("np.")
                if function == "I":
                    return self._build(argument)
                if function in _FUNCTIONS:
                    return self._apply(self._compute, _FUNCTIONS[function], [argument])
            case ast.BinOp(left=left, op=op, right=right):
                return self._operation(op, [left, right])
            case ast.UnaryOp(op=op, operand=operand):
                return self._operation(op, [operand])
            case ast.BoolOp(op=op, values=[*rest, last]):
                return self._operation(op, [ast.BoolOp(op, rest) if rest[1:] else rest[0], last])
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._operation(op, [left, right])
            case ast.Compare(left=left, ops=[op, *ops], comparators=[middle, *others]):
                # The middle is evaluated twice, so nesting would double the work at each level.
                if any(isinstance(node, ast.Compare) for node in ast.walk(middle)):
                    raise self.syntax.refusal("a chain of comparisons holds another comparison")
                halves = [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, others)]
                return self._operation(ast.And(), list(halves))
        if isinstance(node, ast.Call) and self.syntax.name(node.func) == "offset":
            raise self.syntax.refusal("GLMs and boosting name it with exposure= or offset= instead")
        if isinstance(node, ast.Call) and self.syntax.name(node.func) == "cbind":
            raise self.syntax.refusal("write I(successes / trials), with the trials as weights=")
        raise self.syntax.refusal(
            "a term may use columns, numbers, quoted text, arithmetic, comparisons and the "
            f"functions {listed(['I', *_FUNCTIONS])}, inside at most one C(), poly() or s()"
        )

    def _operation(self, op: ast.AST, operands: list[ast.expr]) -> Callable[[Columns], Value]:
        for table, method in (
            (_ARITHMETIC, self._compute),
            (_LOGIC, self._combine),
            (_COMPARISONS, self._compare),
        ):
            if type(op) in table:
                return self._apply(method, table[type(op)], operands)
        raise self.syntax.refusal(f"formulas have no operator {type(op).__name__}")

    def _apply(
        self, method: Callable[..., Value], function: Callable[..., Any], operands: list[ast.expr]
    ) -> Callable[[Columns], Value]:
        parts = [self._build(operand) for operand in operands]
        return lambda columns: method(function, *(part(columns) for part in parts))

    def _numbers(self, value: Value) -> Any:
        """Always float64: integer arithmetic would overflow silently."""
        if isinstance(value, float):
            return value
        if isinstance(value, str) or isinstance(value.values, Categories):
            raise self.syntax.refusal("it treats text or categories as numbers, or numbers as text")
        return value.values.astype(np.float64, copy=False)

    def _compute(self, function: Callable[..., Any], *operands: Value) -> Value:
        result = function(*map(self._numbers, operands))
        return Column("number", result) if np.ndim(result) else np.float64(result)

    def _combine(self, function: Callable[..., Any], *operands: Value) -> Value:
        if not all(isinstance(value, Column) and value.kind == "boolean" for value in operands):
            raise self.syntax.refusal("&, | and ~ need conditions in brackets: (a > 1) & (b < 2)")
        return self._truth(function, *operands)

    def _compare(self, function: Callable[..., Any], left: Value, right: Value) -> Value:
        sides = [value.values if isinstance(value, Column) else value for value in (left, right)]
        if not any(isinstance(side, Categories) for side in sides):
            return self._truth(function, self._as_days(left, right), self._as_days(right, left))
        if function not in (operator.eq, operator.ne):
            raise self.syntax.refusal("text and categories can be compared only with == and !=")
        first, second = sides if isinstance(sides[0], Categories) else sides[::-1]
        assert isinstance(first, Categories)
        levels = np.array(first.levels, dtype=object)
        if isinstance(second, Categories):
            second = np.array(second.levels, dtype=object)[second.codes]
        if isinstance(second, np.ndarray):
            return Column("boolean", function(levels[first.codes], second))
        is_text = {isinstance(level, str) for level in levels if level is not None}
        if isinstance(second, float) and is_text == {True}:
            raise self.syntax.refusal(
                f"it compares text with a number. Write '{second:g}' in quotes"
            )
        if isinstance(second, str) and is_text == {False}:
            raise self.syntax.refusal(f"it compares the text {second!r} with numbers")
        return Column("boolean", function(levels, second)[first.codes])

    def _as_days(self, value: Value, other: Value) -> Value:
        """Text that is compared with dates is a date."""
        if isinstance(value, str) and isinstance(other, Column) and other.kind == "date":
            try:
                return np.float64(
                    (np.datetime64(value) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
                )
            except ValueError:
                raise self.syntax.refusal(f"{value!r} is not a date like '2024-12-31'") from None
        return value

    def _truth(self, function: Callable[..., Any], *operands: Value) -> Value:
        """A condition, which is unknown (NaN) wherever an operand is."""
        numbers = [self._numbers(value) for value in operands]
        result = function(*numbers)
        for values in numbers:
            if (unknown := np.isnan(values)).any():
                result = np.where(unknown, np.nan, result)
        return Column("boolean", result) if np.ndim(result) else np.float64(result)
