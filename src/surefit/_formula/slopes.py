"""Exact derivatives of a design in one column of the table, through every term that uses it."""

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from surefit._data.table import Table
from surefit._design.design import Design
from surefit._formula.assembly import Encoded
from surefit._formula.encoder import Encoder, Product
from surefit._formula.expression import Columns, Expression
from surefit._formula.factors import NumericVariable
from surefit._formula.terms import pieces_of
from surefit._formula.variables import variable
from surefit._types import Floats

# For each operation, its derivative in each operand, given the operands' values.
_PARTIALS: dict[object, tuple[Callable[..., Any], ...]] = {
    "I": (lambda a: 1.0,),
    "abs": (np.sign,),
    "asinh": (lambda a: 1 / np.hypot(1, a),),
    "exp": (np.exp,),
    "log": (lambda a: 1 / a,),
    "log10": (lambda a: 1 / (a * math.log(10)),),
    "log1p": (lambda a: 1 / (1 + a),),
    "log2": (lambda a: 1 / (a * math.log(2)),),
    "sqrt": (lambda a: 0.5 / np.sqrt(a),),
    ast.UAdd: (lambda a: 1.0,),
    ast.USub: (lambda a: -1.0,),
    ast.Add: (lambda a, b: 1.0, lambda a, b: 1.0),
    ast.Sub: (lambda a, b: 1.0, lambda a, b: -1.0),
    ast.Mult: (lambda a, b: b, lambda a, b: a),
    ast.Div: (lambda a, b: 1 / b, lambda a, b: -a / b**2),
    ast.Mod: (lambda a, b: 1.0, lambda a, b: -(a // b)),
    ast.Pow: (lambda a, b: b * a ** (b - 1), lambda a, b: a**b * np.log(a)),
}


def _chain(expression: Expression, node: ast.expr, columns: Columns, name: str) -> Any:
    """The derivative of `node`, or None if it is flat, as a comparison is between its jumps."""
    if (spelled := expression.syntax.name(node)) is not None:
        return 1.0 if spelled == name else None
    operation: object
    match node:
        case ast.Call(func=callee, args=operands):
            operation = str(expression.syntax.name(callee)).removeprefix("np.")
        case ast.BinOp(left=left, op=op, right=right):
            operation, operands = type(op), [left, right]
        case ast.UnaryOp(op=op, operand=operand):
            operation, operands = type(op), [operand]
        case _:
            return None
    parts = [
        inner * partial(*(expression.numbers_at(each, columns) for each in operands))
        for partial, operand in zip(_PARTIALS.get(operation, ()), operands, strict=False)
        if (inner := _chain(expression, operand, columns, name)) is not None
    ]
    return sum(parts) if parts else None


def _encoded_slopes(learned: NumericVariable, table: Table, name: str) -> Floats | None:
    parsed = variable(learned.label, learned.is_column)
    if name not in parsed.columns:
        return None
    expression = parsed.evaluate
    if not isinstance(expression, Expression):
        return np.ones((1, table.n_rows))
    with np.errstate(all="ignore"):  # the caller reports slopes that are not finite
        inner = _chain(expression, expression.node, table.columns, name)
        if inner is None:
            return None
        if learned.basis is None:
            return np.full((1, table.n_rows), inner)
        values = expression.numbers_at(expression.node, table.columns)
        return np.asarray(learned.basis.slopes(values) * inner)


class DesignSlope:
    """The derivative of a design: by the product rule, one design for each variable that moves."""

    def __init__(self, encoder: Encoder, table: Table, encoded: Sequence[Encoded], name: str):
        self._n_rows, pieces = table.n_rows, pieces_of(encoder)
        width = pieces[-1][1].stop
        self._plain = np.zeros(width)  # the column itself, where there is no formula
        self._parts: list[tuple[Design, Floats]] = []
        if name in encoder.plain_names:
            k = encoder.plain_names.index(name)
            for piece, columns in pieces:
                if not isinstance(piece, Product) and piece.start <= k < piece.stop:
                    self._plain[columns.start + k - piece.start] = 1.0
        for v, learned in enumerate(encoder.variables):
            if not isinstance(learned, NumericVariable):
                continue
            if (slopes := _encoded_slopes(learned, table, name)) is not None:
                used = np.zeros(width)
                for piece, columns in pieces:
                    used[columns] = isinstance(piece, Product) and v in piece.variables
                design = encoder.design(table, [*encoded[:v], slopes, *encoded[v + 1 :]])
                self._parts.append((design, used))

    @property
    def is_flat(self) -> bool:
        return not (self._parts or self._plain.any())

    def matvec(self, coef: Floats) -> Floats:
        total = np.repeat(np.sum(coef * self._plain, axis=1, keepdims=True), self._n_rows, axis=1)
        for design, used in self._parts:
            total += design.matvec(coef * used)
        return total

    def rmatvec(self, vectors: Floats) -> Floats:
        total: Floats = vectors.sum(axis=1, keepdims=True) * self._plain
        for design, used in self._parts:
            total += design.rmatvec(vectors) * used
        return total
