"""Bases that turn one numeric column into several: polynomials and natural cubic splines."""

from typing import Any

import numpy as np
import scipy.linalg

from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.threads import for_each, row_chunks
from surefit._saved import record
from surefit._types import Floats
from surefit.errors import FormulaError

_MOST_COLUMNS = 100
_DEFAULT_SPLINE_DF = 5


def _column_count(label: str, option: str, value: Any) -> int:
    if type(value) is not int or not 1 <= value <= _MOST_COLUMNS:
        raise FormulaError(
            f"In {label}, {option} must be a whole number from 1 to {_MOST_COLUMNS}."
        )
    return value


@record
class Powers:
    """x, x**2 and so on."""

    width: int
    first_suffix = 0

    def is_valid(self) -> bool:
        return 1 <= self.width <= _MOST_COLUMNS

    def expand(self, x: Floats) -> Floats:
        return np.stack([x**power for power in range(1, self.width + 1)])

    def slopes(self, x: Floats) -> Floats:
        return np.stack([power * x ** (power - 1) for power in range(1, self.width + 1)])


@record
class OrthogonalPolynomials:
    """Polynomials that are orthonormal over the training rows, by their three-term recurrence."""

    centres: Floats
    norms: Floats
    first_suffix = 1

    @property
    def width(self) -> int:
        return len(self.centres)

    def is_valid(self) -> bool:
        return self.centres.ndim == 1 and self.norms.shape == (self.width + 1,)

    def expand(self, x: Floats) -> Floats:
        basis = np.zeros((self.width + 2, len(x)))
        basis[1] = 1 / self.norms[0]
        for k, centre in enumerate(self.centres):
            basis[k + 2] = (
                _raise(x, centre, basis[k + 1], self.norms[k], basis[k]) / self.norms[k + 1]
            )
        return basis[2:]

    def slopes(self, x: Floats) -> Floats:
        slopes, values = np.zeros((self.width + 2, len(x))), [1 / self.norms[0], *self.expand(x)]
        for k, centre in enumerate(self.centres):
            raised = _raise(x, centre, slopes[k + 1], self.norms[k], slopes[k])
            slopes[k + 2] = (raised + values[k]) / self.norms[k + 1]
        return slopes[2:]


def _raise(x: Floats, centre: float, current: Floats, norm: float, previous: Floats) -> Floats:
    return (x - centre) * current - norm * previous


def learn_polynomials(
    label: str, x: Floats, weight: Floats | None, degree: Any = 1, raw: Any = False
) -> Powers | OrthogonalPolynomials:
    degree = _column_count(label, "degree", degree)
    if type(raw) is not bool:
        raise FormulaError(f"In {label}, raw must be True or False.")
    if raw:
        return Powers(degree)
    if len(np.unique(x[: 50 * degree])) <= degree and (distinct := len(np.unique(x))) <= degree:
        raise FormulaError(
            f"{label} needs more distinct values than its degree, but has {distinct}."
        )
    weight = np.ones(len(x)) if weight is None else weight
    centres, norms, roots = [], [np.sqrt(weight.sum())], np.sqrt(weight)
    previous, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
    for _ in range(degree):
        centres.append(np.sum(weight * x * current**2))
        raised = _raise(x, centres[-1], current, norms[-1], previous)
        norms.append(scipy.linalg.norm(roots * raised, check_finite=False))  # without overflow
        previous, current = current, raised / norms[-1]
    return OrthogonalPolynomials(np.array(centres), np.array(norms))


@record
class NaturalSpline:
    """Column k is 1 at knot k and 0 at the others, and linear beyond the outer knots.

    The first knot has no column, so a coefficient is the curve's rise from there to its own knot.
    """

    knots: Floats
    first_suffix = 1

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    def is_valid(self) -> bool:
        knots = self.knots
        return (
            knots.ndim == 1 and 1 <= self.width <= _MOST_COLUMNS and bool(all(np.diff(knots) > 0))
        )

    def expand(self, x: Floats) -> Floats:
        return self._evaluate(x, *self._pieces())

    def slopes(self, x: Floats) -> Floats:
        origins, pieces = self._pieces()
        return self._evaluate(x, origins, np.roll(pieces * np.arange(4), -1, axis=2))

    def _evaluate(self, x: Floats, origins: Floats, pieces: Floats) -> Floats:
        values, basis = frozen(np.ascontiguousarray(x)), np.empty((self.width, len(x)))
        chunks = row_chunks(len(x), 6 * self.width)

        def expand_chunk(start: int) -> None:
            _evaluate_pieces(
                origins, pieces, values, start, min(start + chunks.step, len(x)), basis
            )

        for_each(expand_chunk, chunks)
        return basis

    def _pieces(self) -> tuple[Floats, Floats]:
        """Where each piece starts, and its coefficients by (piece, column, power)."""
        gaps, heights = np.diff(self.knots)[:, None], np.eye(self.width + 1)[:, 1:]
        chords, bends = np.diff(heights, axis=0) / gaps, np.zeros_like(heights)
        inner = gaps[1:-1, 0]
        if self.width > 1:  # the slope is continuous, and the second derivative is 0 at the ends
            system = (
                np.diag(2 * (gaps[:-1, 0] + gaps[1:, 0])) + np.diag(inner, 1) + np.diag(inner, -1)
            )
            bends[1:-1] = np.linalg.solve(system, 6 * np.diff(chords, axis=0))
        pieces = np.zeros((self.width + 2, self.width, 4))
        pieces[1:, :, 0] = heights
        pieces[1:-1, :, 1] = chords - gaps * (2 * bends[:-1] + bends[1:]) / 6
        pieces[1:-1, :, 2] = bends[:-1] / 2
        pieces[1:-1, :, 3] = np.diff(bends, axis=0) / (6 * gaps)
        pieces[0, :, 1], pieces[-1, :, 1] = pieces[1, :, 1], chords[-1] + gaps[-1] * bends[-2] / 6
        return np.concatenate([self.knots[:1], self.knots]), pieces


@kernel
def _evaluate_pieces(
    origins: Floats, pieces: Floats, x: Floats, start: int, stop: int, basis: Floats
) -> None:
    for row in range(start, stop):
        piece = 0
        for knot in range(1, len(origins)):
            piece += x[row] >= origins[knot]
        t = x[row] - origins[piece]
        for column in range(len(basis)):
            c = pieces[piece, column]
            basis[column, row] = c[0] + t * (c[1] + t * (c[2] + t * c[3]))


def learn_spline(
    label: str, x: Floats, weight: Floats | None, df: Any = None, knots: Any = None
) -> NaturalSpline:
    low, high = float(x.min()), float(x.max())
    if low == high:
        raise FormulaError(f"{label} needs at least two distinct values, but all are {low:g}.")
    if knots is None:
        df = _column_count(label, "df", _DEFAULT_SPLINE_DF if df is None else df)
        inside = (x > low) & (x < high)  # ties at either end would otherwise swallow knots
        knots = _quantiles(x[inside], None if weight is None else weight[inside], df)
    elif (
        df is not None
        or not isinstance(knots, list | tuple)
        or len(knots) >= _MOST_COLUMNS
        or not all(isinstance(knot, int | float) and low < knot < high for knot in knots)
    ):
        raise FormulaError(
            f"In {label}, give either df, or a list of knots between {low:g} and {high:g}."
        )
    return NaturalSpline(np.unique([low, *knots, high]))


def _quantiles(x: Floats, weight: Floats | None, parts: int) -> Floats:
    """The values at which the cumulative weight first reaches each multiple of 1 / parts."""
    cuts = np.arange(1, parts if len(x) else 1)
    if weight is None or not len(x):
        return np.sort(x)[(cuts * len(x) - 1) // parts]
    order = np.argsort(x)
    cumulative = np.cumsum(weight[order])
    # The slack keeps a tie, as equal weights give, from turning on the rounding of their sum.
    reached = np.searchsorted(cumulative, cuts * cumulative[-1] / parts * (1 - 1e-12))
    return np.asarray(x[order[reached]])
