"""Linear hypotheses about the coefficients: reading them, contrasts, and Wald tests."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from surefit._engines.glm.fitting import Standing
from surefit._formula.terms import terms_of
from surefit._linalg.cholesky import factorise
from surefit._linear.inference.estimates import Estimates
from surefit._runtime.messages import counted, listed, suggestion
from surefit._types import Floats, Integers
from surefit.errors import SurefitError

_MOST_CELLS = 30_000_000
_LEAST_PIVOT = 1e-12


class Test(NamedTuple):
    """A test of several restrictions at once.

    Attributes
    ----------
    statistic : float
        F if `df_residual` is finite, and otherwise chi-squared.
    df : int
    df_residual : float
    p_value : float
    """

    statistic: float
    df: int
    df_residual: float
    p_value: float

    @classmethod
    def of(cls, chi_squared: float, df: int, df_residual: float) -> "Test":
        chi_squared = max(float(chi_squared), 0.0) if df else math.nan
        if math.isinf(df_residual):
            return cls(chi_squared, df, df_residual, float(scipy.special.chdtrc(df, chi_squared)))
        ratio = chi_squared / (df or 1)
        return cls(ratio, df, df_residual, float(scipy.special.fdtrc(df, df_residual, ratio)))


class Names:
    """Where each name is among the coefficients. With classes, `b:x` is `x` for class b alone."""

    def __init__(self, estimates: Estimates) -> None:
        index, encoder = estimates.index, estimates.fit.encoder
        self.labels = [f"{i[0]}:{i[1]}" if isinstance(i, tuple) else i for i in index]
        self.single = dict(zip(self.labels, range(len(index)), strict=True))
        self._grid = np.arange(len(index)).reshape(-1, estimates.fit.coef.shape[1])
        self._groups = {name: slice(k, k + 1) for k, name in enumerate(encoder.column_names())}
        self._groups |= {term.label: term.columns for term in terms_of(encoder)}

    def find(self, name: str) -> Integers | None:
        """The coefficients of a column or of a whole term."""
        if name in self._groups:
            return self._grid[:, self._groups[name]].ravel()
        return np.array([self.single[name]]) if name in self.single else None

    def require(self, name: str) -> Integers:
        if (found := self.find(name)) is None:
            hint = suggestion(name, [*self._groups, *self.single])
            raise SurefitError(f"The model has no term or coefficient {name!r}. {hint}")
        return found


def unit_rows(positions: Integers, order: int) -> Floats:
    if len(positions) * order > _MOST_CELLS:
        raise SurefitError(
            f"{len(positions):,} coefficients are too many to test or tabulate at once. For a "
            "factor this large, use anova(test='lr') or the summary's coefficients."
        )
    return np.asarray(positions[:, None] == np.arange(order), np.float64)


class _Equation:
    """Reads text such as `2 * x - C(g)[T.b] = 1` as coefficients' weights and a constant."""

    def __init__(self, text: str, names: Names) -> None:
        self._text, self._names = text, names
        self._found: list[int] = []

    def _placeholder(self, match: re.Match[str]) -> str:
        self._found.append(self._names.single[match[1]])
        return f" _{len(self._found) - 1}_ "

    def read(self) -> Floats:
        present = sorted((n for n in self._names.single if n in self._text), key=len, reverse=True)
        pattern = rf"(?<![\w.])`?({'|'.join(map(re.escape, present)) or '(?!)'})`?(?![\w.(\[:])"
        sides = re.split("==?", re.sub(pattern, self._placeholder, self._text))
        try:
            left, right = (ast.parse(side.strip(), mode="eval").body for side in (*sides, "0")[:2])
            if len(sides) <= 2:
                return self._evaluate(left) - self._evaluate(right)
        except (SyntaxError, RecursionError, OverflowError):
            pass
        raise self._refusal()

    def _refusal(self, unknown: str = "") -> SurefitError:
        return SurefitError(
            f"Cannot read {self._text!r} as a sum of multiples of coefficients, such as "
            f"'2 * x - z = 1'. {suggestion(unknown or self._text, self._names.labels)}"
        )

    def _evaluate(self, node: ast.expr) -> Floats:
        result = np.zeros(len(self._names.labels) + 1)
        match node:
            case ast.Constant(value=int() | float() as number):
                result[-1] = number
                return result
            case ast.Name(id=name):
                if name not in (known := [f"_{k}_" for k in range(len(self._found))]):
                    raise self._refusal(name)
                result[self._found[known.index(name)]] = 1.0
                return result
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                return self._evaluate(operand) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left=left, op=op, right=right):
                a, b = self._evaluate(left), self._evaluate(right)
                if isinstance(op, ast.Add | ast.Sub):
                    return a + b if isinstance(op, ast.Add) else a - b
                if isinstance(op, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                    return np.asarray(a * b[-1] if a[:-1].any() else b * a[-1])
                if isinstance(op, ast.Div) and b[-1] and not b[:-1].any():
                    return np.asarray(a / b[-1])
        raise self._refusal()


def _read_one(given: Any, names: Names, standing: Integers) -> tuple[list[str], Floats]:
    """Labels, and a row of weights and a constant for each."""
    order = len(names.labels)
    if isinstance(given, str):
        if (found := names.find(given.strip())) is None:
            return [given], _Equation(given, names).read()[None]
        if (estimable := found[standing[found] != Standing.ALIASED]).size:
            found = estimable
        return [names.labels[k] for k in found], unit_rows(found, order + 1)
    if isinstance(given, Mapping) and all(isinstance(v, Real) for v in given.values()):
        row = np.zeros((1, order + 1))
        for name, weight in given.items():
            row[0, names.require(name)] += weight
        return [" + ".join(f"{weight:g} * {name}" for name, weight in given.items())], row
    matrix = np.atleast_2d(np.asarray(given))
    if matrix.dtype.kind not in "fiub" or matrix.shape[1:] != (order,):
        raise SurefitError(
            "A hypothesis is text such as 'x = z', a dict of weights, or an array with a weight "
            f"for each of the {order} coefficients."
        )
    return [f"row {k}" for k in range(len(matrix))], np.c_[matrix, np.zeros(len(matrix))]


def read_hypotheses(estimates: Estimates, given: Sequence[Any]) -> tuple[list[str], Floats, Floats]:
    """Labels, weights, and the value of each left side less its right side."""
    names, standing = Names(estimates), estimates.standing
    given = [
        item
        for each in given
        for item in (each if isinstance(each, list | tuple) and not _is_row(each) else [each])
    ]
    if not given:
        raise SurefitError("Give at least one hypothesis, such as 'x = z' or a term's name.")
    parts = [_read_one(each, names, standing) for each in given]
    labels, rows = [label for part in parts for label in part[0]], np.vstack([p[1] for p in parts])
    weights = rows[:, :-1]
    if not (np.isfinite(rows).all() and weights.any(axis=1).all()):
        raise SurefitError("Each hypothesis needs a coefficient in it, and finite numbers.")
    for code in (Standing.ALIASED, Standing.SEPARATED):
        if (lacking := np.flatnonzero(weights.any(axis=0) & (standing == code))).size:
            raise SurefitError(
                f"There is no Wald test of {listed(names.labels[k] for k in lacking)}, being "
                f"{code.name.lower()}."
                + " Use anova(), or firth=True."
                * (code != Standing.ALIASED)
            )
    return labels, weights, np.sum(weights * estimates.coef, axis=1) + rows[:, -1]


def _is_row(values: Sequence[Any]) -> bool:
    return len(values) > 0 and isinstance(values[0], Real)


def contrast(estimates: Estimates, given: Sequence[Any]) -> Any:
    estimates.require_errors("Contrasts")
    labels, weights, values = read_hypotheses(estimates, given)
    variances = estimates.covariance_of(weights).diagonal()
    return estimates.table(values, variances, pd.Index(labels, name="contrast"))


def wald_test(estimates: Estimates, given: Sequence[Any]) -> Test:
    estimates.require_errors("Wald tests")
    _, weights, values = read_hypotheses(estimates, given)
    statistic = wald_statistic(estimates, weights, values)
    if math.isnan(statistic):
        groups = estimates.covariance.n_groups if estimates.covariance else ()
        cause = "One of them follows from the others, or the fit is exact"
        if groups and min(groups) <= len(values):
            cause = f"{min(groups)} clusters can test at most {min(groups) - 1}"
        raise SurefitError(
            f"{counted(len(values), 'restriction')} cannot be tested together, as their "
            f"covariance is singular. {cause}."
        )
    return Test.of(statistic, len(values), estimates.df)


def wald_statistic(estimates: Estimates, weights: Floats, values: Floats) -> float:
    """On the chi-squared scale. NaN if the covariance is singular."""
    root = factorise(estimates.covariance_of(weights), _LEAST_PIVOT)
    if root.worst > 1 / _LEAST_PIVOT:
        return math.nan
    return float(np.sum(values * root.solve(values[None])))


def wald_of_zeros(
    estimates: Estimates, positions: Integers, mixing: Floats | None = None
) -> tuple[float, int]:
    """The statistic that these coefficients are all zero, or NaN; and how many are not aliased.

    With `mixing`, it is of just those combinations of the ones that are not aliased.
    """
    standing = estimates.standing[positions]
    positions = positions[standing != Standing.ALIASED]
    if not (df := len(positions if mixing is None else mixing)):
        return 0.0, 0
    if (standing == Standing.SEPARATED).any() or len(positions) * len(estimates.coef) > _MOST_CELLS:
        return math.nan, df
    weights = unit_rows(positions, len(estimates.coef))
    weights = weights if mixing is None else mixing @ weights
    return wald_statistic(estimates, weights, np.sum(weights * estimates.coef, axis=1)), df
