"""From the tree of a formula's operators to its terms, with a bound on the work.

The terms and their order are formulaic's. Its own expansion takes time quadratic in the length of
a sum, and exponential in a power.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from surefit.errors import FormulaError

MOST_TERMS = 100_000
MOST_VARIABLES_IN_A_TERM = 10
_MOST_STEPS = 500_000  # terms formed, repeats included

Variables = tuple[int, ...]
Terms = dict[frozenset[int], Variables]  # in order; each keeps its variables as first written


def nodes_of(root: Any) -> list[Any]:
    """Level by level. A long sum is too deep for recursion."""
    nodes = [root]
    for node in nodes:
        nodes += getattr(node, "args", ())
    return nodes


def symbol_of(node: Any) -> str:
    return str(node.operator.symbol) if hasattr(node, "args") else ""


class Expansion:
    """`number` tells which variable a token is. `.` stands for the variables `dot`."""

    def __init__(self, text: str, number: Callable[[Any], int], dot: Sequence[int]) -> None:
        self._text, self._number, self._dot, self._steps = text, number, dot, 0

    def terms(self, root: Any) -> list[Variables]:
        """Main effects first, then pairs, and so on."""
        waiting: deque[Terms] = deque()  # a node's operands are together, in the reverse order
        for node in reversed(nodes_of(root)):
            operands = [waiting.popleft() for _ in getattr(node, "args", ())]
            waiting.append(self._apply(node, *reversed(operands)))
        return sorted(waiting[0].values(), key=len)

    def _apply(self, node: Any, *operands: Terms) -> Terms:
        match symbol_of(node), operands:
            case "", ():
                return self._add({}, [(self._number(node),)])
            case ".", ():
                return self._add({}, ((variable,) for variable in self._dot))
            case "+", (terms,):
                return terms
            case "-", (_,):
                return {}
            case "+", (left, right):
                return self._add(left, right.values())
            case "-", (left, right):
                for key in right:
                    left.pop(key, None)
                return left
            case ":", (left, right):
                return self._cross(left.values(), right)
            case "*", (left, right):
                products = self._cross(left.values(), right)
                return self._add(left, [*right.values(), *products.values()])
            case ("/", (parents, nested)) | ("in", (nested, parents)):
                common = tuple(v for term in parents.values() for v in term)
                return self._add(parents, self._cross([common], nested).values())
            case "**", (terms, _):
                return self._power(terms, int(node.args[1].token))
        raise FormulaError(f"The formula {self._text!r:.200} has a misplaced {symbol_of(node)!r}.")

    def _add(self, terms: Terms, others: Iterable[Variables]) -> Terms:
        for term in others:
            terms.setdefault(frozenset(term), term)
            self._steps += 1
            if len(terms) > MOST_TERMS or self._steps > _MOST_STEPS:
                raise FormulaError(f"The formula {self._text!r:.200} expands to too many terms.")
            if len(term) > MOST_VARIABLES_IN_A_TERM:
                raise FormulaError(
                    f"A term may have at most {MOST_VARIABLES_IN_A_TERM} variables, but the "
                    f"formula {self._text!r:.200} expands to one with more."
                )
        return terms

    def _cross(self, left: Iterable[Variables], right: Terms) -> Terms:
        return self._add({}, (tuple(dict.fromkeys(a + b)) for a in left for b in right.values()))

    def _power(self, terms: Terms, power: int) -> Terms:
        product = terms
        for _ in range(power - 1):
            last, product = product, self._cross(product.values(), terms)
            if list(last.values()) == list(product.values()):
                break
        return product
