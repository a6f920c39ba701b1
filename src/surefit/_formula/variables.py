"""A variable of a formula: a column or an expression, perhaps inside `C()`, `poly()` or `s()`."""

import ast
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from surefit._data.columns import Column
from surefit._formula.expression import Columns, Expression, Syntax

# For each wrapper, the options that may follow the first argument, by position or by name.
_WRAPPERS = {"C": ("reference",), "poly": ("degree", "raw"), "s": ("df", "knots")}
_SYNONYMS = {"ref": "reference", "base": "reference", "contrasts": "reference"}
_TREATMENT = ("contr.treatment", "Treatment")


class Variable(NamedTuple):
    columns: tuple[str, ...]
    evaluate: Callable[[Columns], Column]
    wrapper: str | None
    options: dict[str, Any]
    is_of_column: bool = False  # such as C(g), rather than C() of an expression

    @property
    def is_factor_of_column(self) -> bool:
        return self.wrapper == "C" and self.is_of_column


@functools.lru_cache(maxsize=4096)
def variable(label: str, is_column: bool) -> Variable:
    if is_column:
        return Variable((label,), lambda columns: columns[label], None, {})
    syntax = Syntax.parse(label)
    node, wrapper, options = syntax.tree, None, {}
    if isinstance(node, ast.Call) and node.args and syntax.name(node.func) in _WRAPPERS:
        wrapper = str(syntax.name(node.func))
        options = _options(syntax, node, _WRAPPERS[wrapper])
        node = node.args[0]
    expression = Expression(syntax, node)
    columns = tuple(expression.columns)
    return Variable(columns, expression, wrapper, options, syntax.name(node) is not None)


def _options(syntax: Syntax, call: ast.Call, allowed: tuple[str, ...]) -> dict[str, Any]:
    given = dict(zip(allowed, call.args[1:], strict=False))
    given |= {_SYNONYMS.get(str(k.arg), str(k.arg)): k.value for k in call.keywords}
    if len(given) < len(call.args) - 1 + len(call.keywords) or not set(given) <= set(allowed):
        raise syntax.refusal(f"its options are {' and '.join(allowed)}")
    options = {}
    for name, node in given.items():
        if isinstance(node, ast.Call) and syntax.name(node.func) in _TREATMENT:
            inner = [*node.args, *(keyword.value for keyword in node.keywords)]
            if not inner:
                continue
            node = inner[0] if len(inner) == 1 else node
        try:
            options[name] = ast.literal_eval(node)
        except (ValueError, TypeError):
            raise syntax.refusal(
                f"{name} must be written out, as a number or quoted text"
            ) from None
    return options
