"""What boosting minimises: a kernel that gives rows' scores and curvatures, or their deviances."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._engines.losses.family_kernels import family_kernel
from surefit._runtime import scalar
from surefit._runtime.compiling import address_of, inline, kernel
from surefit._types import Floats, Integers
from surefit.families import Family
from surefit.families._family import TermsFunction

NEWTON, SOFTMAX, QUANTILE, HUBER = range(4)  # how a loss differs from the plain Newton step
_VECTOR = np.empty(0)
_EXAMPLES = _VECTOR, _VECTOR, 0.0, _VECTOR, _VECTOR

# (y, eta, parameter, first, second). With no room in `second`, it writes deviances to `first`.
TermsKernel = Callable[[Floats, Floats, float, Floats, Floats], None]


@dataclass(frozen=True)
class Objective:
    """A loss and its rows. The user's are `centre + unit * y` and `weight_unit * weight`."""

    terms: TermsKernel
    kind: int
    parameter: float
    y: Floats
    weight: Floats | None
    offset: Floats | None
    baseline: Floats
    is_unitless: bool = False  # whether the predictor is on a log-like scale
    centre: float = 0.0
    unit: float = 1.0
    weight_unit: float = 1.0

    @property
    def score_unit(self) -> float:
        return self.weight_unit * (1.0 if self.kind == QUANTILE else self.unit)

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weight is None else self.weight.sum())

    @property
    def address(self) -> int:
        return address_of(self.terms, *_EXAMPLES)

    def take(self, rows: Integers | slice) -> "Objective":
        parts: dict[str, Any] = {"y": self.y, "weight": self.weight, "offset": self.offset}
        taken: dict[str, Any] = {k: None if v is None else v[rows] for k, v in parts.items()}
        return dataclasses.replace(self, **taken)

    def first_scores(self) -> Floats:
        """(output, row)."""
        scores = np.repeat(self.baseline[:, None], len(self.y), 1)
        if self.offset is not None:
            scores += self.offset
        return scores

    def first_terms(self, output: int) -> Floats:
        """The rows' weighted scores and curvatures before any tree."""
        offset = np.zeros(len(self.y)) if self.offset is None else self.offset
        parameter = float(output) if self.kind == SOFTMAX else self.parameter
        return self.terms_at(self.baseline[output] + offset, parameter)

    def terms_at(self, eta: Floats, parameter: float) -> Floats:
        terms = np.empty((2, len(self.y)))
        self.terms(np.require(self.y, requirements=["C", "W"]), eta, float(parameter), *terms)
        return terms if self.weight is None else terms * self.weight

    def deviance(self, eta: Floats) -> float:
        y, parts = np.require(self.y, requirements=["C", "W"]), np.empty(len(self.y))
        self.terms(y, eta, float(self.parameter), parts, _VECTOR)
        return float((parts if self.weight is None else parts * self.weight).sum())


def family_terms(family: Family) -> TermsKernel:
    build = _observed_terms if family.is_convex else _expected_terms
    terms: TermsKernel = family_kernel(build, family, lambda built: address_of(built, *_EXAMPLES))
    return terms


def _family_terms(is_observed: bool, name: str) -> Callable[[TermsFunction], TermsKernel]:
    def build(terms_of: TermsFunction) -> TermsKernel:
        def terms(y: Floats, eta: Floats, parameter: float, first: Floats, second: Floats) -> None:
            for row in range(len(second)):
                own = terms_of(scalar, y[row], eta[row], parameter)
                first[row] = own.score
                second[row] = scalar.maximum(own.observed, 0.0) if is_observed else own.expected
            for row in range(0 if len(second) else len(first)):
                first[row] = terms_of(scalar, y[row], eta[row], parameter).deviance

        terms.__name__ = name
        return terms

    return build


_observed_terms = _family_terms(True, "observed_terms")
_expected_terms = _family_terms(False, "expected_terms")


@kernel
def softmax_terms(y: Floats, log_p: Floats, label: float, first: Floats, second: Floats) -> None:
    """`log_p` is that of the class `label`, or for deviances that of each row's own."""
    for row in range(len(second)):
        p = scalar.minimum(scalar.exp(log_p[row]), 1.0)
        first[row], second[row] = scalar.where(y[row] == label, 1.0, 0.0) - p, p * (1.0 - p)
    for row in range(0 if len(second) else len(first)):
        first[row] = -2.0 * log_p[row]


@inline
def pinball_slope(residual: float, level: float) -> float:
    return float(scalar.where(residual > 0, level, scalar.where(residual < 0, level - 1.0, 0.0)))


@kernel
def quantile_terms(y: Floats, eta: Floats, level: float, first: Floats, second: Floats) -> None:
    for row in range(len(first)):
        residual = y[row] - eta[row]
        slope = pinball_slope(residual, level)
        if len(second):
            first[row], second[row] = slope, 1.0
        else:
            first[row] = 2.0 * slope * residual


@kernel
def huber_terms(y: Floats, eta: Floats, delta: float, first: Floats, second: Floats) -> None:
    """The curvature is that of the parabola that touches the loss from above, and is never 0."""
    for row in range(len(first)):
        residual = y[row] - eta[row]
        share = delta / scalar.maximum(scalar.abs(residual), delta)
        if len(second):
            first[row], second[row] = share * residual, share
        else:
            first[row] = share * residual * residual * (2.0 - share)
