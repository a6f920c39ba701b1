"""Losses: a response bound to the row function that a design's pass calls."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from surefit._chunks.lazy import HasRows, add_fields, add_up, each, stream_of
from surefit._design.design import as_matrix, as_vector
from surefit._design.sweep import NO_MATRIX, Batch, RowFunction, Rows
from surefit._engines.losses.family_kernels import family_kernel
from surefit._runtime import scalar
from surefit._runtime.compiling import helper, inline, kernel, summing_kernel
from surefit._types import Floats, Integers, Mask
from surefit.families._family import Family, TermsFunction

_CANONICAL = {"poisson": "log", "quasipoisson": "log", "binomial": "logit", "gamma": "inverse"}


@dataclass
class Loss(HasRows):
    """Half the deviance, as a function of one or more linear predictors for each row.

    Asked for `out`, the row function writes there each output's score and then its *state*: what
    `times_curvature` needs to multiply by the second derivative.
    """

    values: Floats
    weight: Floats | None
    offset: Floats | None

    is_quadratic: ClassVar[bool] = False

    @property
    def stream(self) -> Any:
        return stream_of(self.values)

    @property
    def row_weights(self) -> Floats:
        return each(_ones_for, self.values) if self.weight is None else self.weight

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def n_grams(self) -> int:
        """One if outputs share their curvature; otherwise one for each pair of outputs."""
        return 1

    @property
    def n_totals(self) -> int:
        return 1

    @property
    def n_coupled(self) -> int:
        """How many outputs one Hessian must cover together."""
        return self.n_outputs if self.n_grams > 1 else 1

    @property
    def is_canonical(self) -> bool:
        """Whether observed and expected information are the same."""
        return True

    @property
    def unit(self) -> float:
        """A natural size for a change of the predictor, or 0 if there is none."""
        return 1.0

    @property
    def function(self) -> RowFunction:
        raise NotImplementedError

    @property
    def times_curvature(self) -> RowFunction:
        return _times_weight

    def parameters(self, observed: bool) -> Floats:
        return np.empty(0)

    def rows(self, observed: bool = False, out: Floats = NO_MATRIX) -> Rows:
        return Rows(*self._arrays, self.parameters(observed), out)

    def __post_init__(self) -> None:
        if self.stream is None:
            self._arrays = as_matrix(self.values), as_vector(self.weight), as_vector(self.offset)
        else:
            vectors = each(as_vector, self.weight), each(as_vector, self.offset)
            self._arrays = each(as_matrix, self.values), *vectors

    def deviance(self, totals: Floats) -> float:
        return float(totals[0])

    def take(self, rows: Integers, counts: Floats) -> Self:
        """This loss on some rows, with their weights multiplied by `counts`."""
        return dataclasses.replace(
            self,
            values=self.values[..., rows],
            weight=counts if self.weight is None else self.weight[rows] * counts,
            offset=None if self.offset is None else self.offset[rows],
        )

    @property
    def target_units(self) -> Floats:
        """What a unit of each output is in the user's response."""
        return np.ones(self.n_outputs)

    def intercepts(self) -> list[Floats]:
        """Guesses at the intercepts of the null model, best first. Exact if there is no offset."""
        raise NotImplementedError

    @property
    def can_separate(self) -> bool:
        """Whether any cell is fitted best at an infinite predictor."""
        return False

    def margins(self, eta: Floats) -> Floats:
        """For each *cell* of the data, how far `eta` goes the way that fits it ever better.

        A cell whose loss has a finite minimum gets `-abs(eta)`, and one set aside gets NaN.
        """
        raise NotImplementedError

    def limiting_margins(self, gap: float) -> Floats | float:
        """The margin at which each cell's fitted mean is within a relative `gap` of its limit."""
        raise NotImplementedError

    def without(self, cells: Mask) -> Self:
        """The limit of this loss as these cells' margins go to infinity."""
        raise NotImplementedError


def _ones_for(values: Floats) -> Floats:
    return np.ones(values.shape[-1])


def weighted_mean(values: Floats, weight: Floats | None) -> Any:
    total, size = add_up(_weighted_sum, values, weight, merge=add_fields)
    return total / size


def _weighted_sum(values: Floats, weight: Floats | None) -> tuple[Any, float]:
    if weight is None:
        return np.add.reduce(values, axis=-1), values.shape[-1]
    return np.einsum("...i,i->...", values, weight), weight.sum()


@RowFunction
@kernel
def _times_weight(rows: Rows, first: int, count: int, batch: Batch) -> None:
    curvature = rows.values[0, first:]
    for output in range(len(batch.score)):
        for row in range(count):
            batch.score[output, row] = curvature[row] * batch.eta[output, row]


@helper
def keep_row_results(rows: Rows, first: int, count: int, score: Floats, state: Floats) -> None:
    for k in range(len(rows.out)):
        out, source = rows.out[k, first:], score[k] if k < len(score) else state[k - len(score)]
        for row in range(count):
            out[row] = source[row]


@dataclass
class SquaredLoss(Loss):
    """Least squares for the targets `(values - centre) * factor`."""

    centre: list[float]
    factor: list[float]

    is_quadratic: ClassVar[bool] = True

    @property
    def n_outputs(self) -> int:
        return len(self.centre)

    @property
    def n_totals(self) -> int:
        return len(self.centre)

    @property
    def function(self) -> RowFunction:
        return _squared_rows

    def parameters(self, observed: bool) -> Floats:
        return np.array(self.centre + self.factor)

    def deviance(self, totals: Floats) -> float:
        return float(sum(totals.tolist()))

    @property
    def target_units(self) -> Floats:
        return np.array([1 / factor for factor in self.factor])

    def targets(self) -> Floats:
        return np.asarray((self.values.T - self.centre) * self.factor).T

    def restore(self, coef: Floats) -> None:
        """Change coefficients of the targets, in place, to coefficients of the `values`."""
        for k, factor in enumerate(self.factor):
            _restore_output(coef, k, factor, self.centre[k])

    def intercepts(self) -> list[Floats]:
        means = np.empty(len(self.centre))
        _mean_targets(self.rows(), means)
        return [means]


@kernel
def _restore_output(coef: Floats, output: int, factor: float, centre: float) -> None:
    for column in range(coef.shape[1]):
        coef[output, column] /= factor
    coef[output, 0] += centre


@summing_kernel
def _mean_targets(rows: Rows, means: Floats) -> None:
    for k in range(len(means)):
        y, centre, factor = rows.values[k], rows.parameters[k], rows.parameters[len(means) + k]
        total = weight_total = 0.0
        for row in range(len(y)):
            weight = rows.weight[row] if len(rows.weight) else 1.0
            total += weight * _residual(y[row], centre, factor, 0.0)
            weight_total += weight
        means[k] = total / weight_total


@RowFunction
@summing_kernel
def _squared_rows(rows: Rows, first: int, count: int, batch: Batch) -> None:
    n_targets = len(batch.eta)
    for k in range(n_targets):
        y, eta, score = rows.values[k, first:], batch.eta[k], batch.score[k]
        centre, factor, total = rows.parameters[k], rows.parameters[n_targets + k], 0.0
        for row in range(count):
            residual = _residual(y[row], centre, factor, eta[row])
            score[row] = batch.weight[row] * residual
            total += score[row] * residual
        batch.totals[k] += total
    for k in range(len(batch.curvature)):
        for row in range(count):
            batch.curvature[k, row] = batch.weight[row]
    keep_row_results(rows, first, count, batch.score, batch.weight[None])


@inline
def _residual(y: float, centre: float, factor: float, eta: float) -> float:
    """Apart from its caller, whose freedom to reorder sums must not reach this order."""
    return (y - centre) * factor - eta


@dataclass
class FamilyLoss(Loss):
    """A GLM's loss. Its totals are the deviance and Pearson's statistic."""

    family: Family

    @property
    def n_totals(self) -> int:
        return 2

    @property
    def is_canonical(self) -> bool:
        return _CANONICAL.get(self.family.name) == self.family.link.name

    @property
    def unit(self) -> float:
        return float(self.family.link.unitless)

    @functools.cached_property
    def function(self) -> RowFunction:
        return _row_function(self.family)

    def parameters(self, observed: bool) -> Floats:
        return np.array([self.family.parameter, float(observed)])

    @property
    def mean_response(self) -> float:
        # Python 3.11's `cached_property` would hold a lock, for all instances, throughout a pass.
        if "_mean" not in vars(self):
            self._mean = float(weighted_mean(self.values, self.weight))
        return self._mean

    def intercepts(self) -> list[Floats]:
        link, mean = self.family.link, self.mean_response
        if not link.limits[0] < mean < max(link.limits[1], link.limits[0] + 1) and link.unitless:
            mean = float(abs(self.values).mean())  # the link cannot reach the mean response
        try:
            level = float(link.apply(mean))
        except (ValueError, ZeroDivisionError):
            return []
        if self.offset is None:
            return [np.array([level])]
        low, high = self.offset.min(), self.offset.max()
        if link.name == "log":
            relative = self.offset - high
            typical = high + math.log(weighted_mean(np.exp(relative, out=relative), self.weight))
        else:
            typical = weighted_mean(self.offset, self.weight)
        return [np.array([level - shift]) for shift in (typical, high, low)]

    @functools.cached_property
    def _directions(self) -> Floats:
        """-1 or 1 for each row that is fitted best as eta goes to that infinity, else 0."""
        at_minus, at_plus = self.family.link.limits
        y = self.values
        rising = y >= at_plus if at_plus > 0 else (y == 0)
        directions: Floats = rising.astype(np.float64) - (y <= at_minus)
        return directions

    @property
    def can_separate(self) -> bool:
        return bool(self._directions.any())

    def margins(self, eta: Floats) -> Floats:
        directions = self._directions
        margins = np.where(directions == 0, -np.abs(eta), directions * eta)
        return margins if self.weight is None else np.where(self.weight > 0, margins, np.nan)

    def limiting_margins(self, gap: float) -> Floats | float:
        link, gap = self.family.link, gap * abs(self.mean_response)
        at_minus, at_plus = link.limits
        down = -link.apply(at_minus + gap) if math.isfinite(at_minus) else 0.0
        up = link.apply(at_plus - gap if at_plus else gap) if math.isfinite(at_plus) else 0.0
        return np.select([self._directions < 0, self._directions > 0], [down, up], np.inf)

    def without(self, cells: Mask) -> Self:
        weight = np.where(cells[0], 0.0, 1.0 if self.weight is None else self.weight)
        return dataclasses.replace(self, weight=weight)


@functools.lru_cache(maxsize=64)
def _row_function(family: Family) -> RowFunction:
    return _FamilyRows(family)


class _FamilyRows(RowFunction):
    def __init__(self, family: Family) -> None:
        super().__init__(family_kernel(_family_rows, family, lambda own: RowFunction(own).address))
        self._family = family

    def __reduce__(self) -> tuple[Any, ...]:
        return _row_function, (self._family,)


def _family_rows(terms_of: TermsFunction) -> Callable[..., None]:
    def family_rows(rows: Rows, first: int, count: int, batch: Batch) -> None:
        y, eta, weight, score = rows.values[0, first:], batch.eta[0], batch.weight, batch.score[0]
        curvatures = batch.curvature if len(batch.curvature) else batch.scratch
        curvature, parameter, observed = curvatures[0], rows.parameters[0], rows.parameters[1] > 0
        deviance = pearson = 0.0
        for row in range(count):
            terms = terms_of(scalar, y[row], eta[row], parameter)
            information = scalar.where(observed, terms.observed, terms.expected)
            counts = weight[row] > 0  # a row of no weight may lie outside the family's range
            score[row] = scalar.where(counts, weight[row] * terms.score, 0.0)
            curvature[row] = scalar.where(counts, weight[row] * information, 0.0)
            deviance += scalar.where(counts, weight[row] * terms.deviance, 0.0)
            pearson += scalar.where(counts, weight[row] * terms.pearson, 0.0)
        batch.totals[0] += deviance
        batch.totals[1] += pearson
        keep_row_results(rows, first, count, batch.score, curvatures)

    return family_rows
