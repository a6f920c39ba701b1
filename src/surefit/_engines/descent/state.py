"""All that a pass remembers between chunks."""

from dataclasses import dataclass, replace

import numpy as np

from surefit._data.memory import aligned, padded
from surefit._engines.descent.far_rows import FarRows
from surefit._engines.descent.steps import STIFFNESS
from surefit._saved import record
from surefit._types import Floats, Integers, Mask

_MOST_HESSIAN_CELLS = 2**22  # past this, all outputs share one
_FROZEN = 1e100
_FADED = 1e5


@dataclass
class Shrinkage:
    """The loss is summed with `(alpha * total weight + fixed) / 2 * |spread * coef|^2`."""

    alpha: float = 0.0
    fixed: float = 0.0
    standardised: Mask | None = None  # the columns whose spread is their standard deviation

    def has_faded(self, columns: "Moments | None") -> bool:
        """Whether the rows behind these spreads so outweigh it that better ones change nothing."""
        return not self.alpha and columns is not None and columns.weight > _FADED * self.fixed


@record
class Moments:
    """A running weighted mean and variance."""

    weight: float
    mean: Floats
    variance: Floats

    def merged(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        within = self.variance + share * (other.variance - self.variance)
        return Moments(weight, self.mean + share * gap, within + share * (1 - share) * gap * gap)

    def widened(self, width: int, columns: Integers) -> "Moments":
        """With these at `columns`, and zeros elsewhere."""
        mean, variance = np.zeros((2, width))
        mean[columns], variance[columns] = self.mean, self.variance
        return Moments(self.weight, mean, variance)

    def is_valid(self) -> bool:
        return self.weight >= 0 and self.mean.shape == self.variance.shape == (self.mean.size,)


@record
class Quadratic:
    """The rows so far, as the second-order expansion of their loss about `coef`."""

    centre: Floats  # of each column; `coef` is that of the columns less this
    coef: Floats  # (output, column)
    descent: Floats  # minus the gradient
    hessian: Floats  # by output, then column
    totals: Floats
    n_rows: int
    response: Moments
    columns: Moments
    largest: Floats  # the size of each sparse column's largest entry
    gram: Floats  # of the columns less their centres, which shapes the prior; zero without one
    far: FarRows | None = None  # which `descent` and `hessian` leave out

    @property
    def is_mostly_coded(self) -> bool:
        """Levels and sparse columns have no centre."""
        return bool(2 * np.count_nonzero(self.centre) < len(self.centre) - 1)

    @classmethod
    def blank(cls, centre: Floats, n_outputs: int, n_totals: int) -> "Quadratic":
        width = len(centre)
        coef, descent = np.zeros((2, n_outputs, width))
        return cls(
            centre, coef, descent, np.zeros((n_outputs * width,) * 2),
            np.zeros(n_totals), 0, Moments(0.0, *np.zeros((2, n_outputs))),
            Moments(0.0, *np.zeros((2, width))), np.zeros(width), np.zeros((width, width)),
        )  # fmt: skip

    def widened(self, width: int, columns: Integers) -> "Quadratic":
        """For a design with more levels, in which the old columns are `columns`."""
        n_outputs = len(self.coef)
        new = Quadratic.blank(np.zeros(width), n_outputs, len(self.totals))
        new.totals, new.n_rows, new.response = self.totals, self.n_rows, self.response
        new.columns = self.columns.widened(width, columns)
        new.centre[columns], new.largest[columns] = self.centre, self.largest
        new.coef[:, columns], new.descent[:, columns] = self.coef, self.descent
        old = (width * np.arange(n_outputs)[:, None] + columns).ravel()
        new.hessian[np.ix_(old, old)], new.gram[np.ix_(columns, columns)] = self.hessian, self.gram
        if self.far is not None:
            new.far = replace(self.far, columns=np.zeros((len(self.far.roles), width)))
            new.far.columns[:, columns] = self.far.columns
        return new

    def coefficients(self) -> Floats:
        """Of the user's columns."""
        coef = self.coef.copy()
        coef[:, 0] -= (coef * self.centre).sum(axis=1)
        return coef

    def as_saved(self) -> "Quadratic":
        """A file holds no training row, so the far ones join the expansion."""
        if self.far is None:
            return self
        with np.errstate(all="ignore"):  # of terms that this family does not use
            _, descent, hessian = self.far.evaluate(self.coef)
        return replace(
            self, descent=self.descent + descent, hessian=self.hessian + hessian, far=None
        )

    def is_valid(self) -> bool:
        shape = *self.response.mean.shape, *self.columns.mean.shape
        return (
            self.coef.shape == self.descent.shape == shape
            and self.centre.shape == self.largest.shape == shape[1:]
            and self.hessian.shape == (self.coef.size,) * 2
            and self.gram.shape == shape[1:] * 2
            and self.totals.ndim == 1
            and self.n_rows >= 0
        )


@record
class Descent:
    """The state of stochastic steps, changed in place. `steps.py` describes its arrays."""

    cells: Integers  # of the design's columns
    centre: Floats  # of each dense column
    reach: Floats  # its largest distance from there
    plane: Floats
    average: Floats
    hessians: Floats  # of the dense columns and the ones, from sampled rows
    n_sampled: float
    coded: Floats
    tallies: Floats
    clock: Floats
    pace: Floats
    totals: Floats  # of the loss, with each row's taken before it was learned
    n_entries: float  # in coded columns
    response: Moments
    columns: Moments | None = None  # if a penalty needs their spreads

    @classmethod
    def blank(
        cls, cells: Integers, centre: Floats, n_coded: int, shape: tuple[int, int]
    ) -> "Descent":
        """`shape` is the loss's number of outputs and of totals."""
        (n_outputs, n_totals), order = shape, len(centre) + 1
        n_hessians = n_outputs if n_outputs * order**2 <= _MOST_HESSIAN_CELLS else 1
        plane, average = np.zeros((2, n_outputs, padded(order)))
        tallies, pace = np.zeros((n_outputs, 6)), np.zeros((n_outputs, 4))
        return cls(
            cells, centre, np.zeros(len(centre)), plane, average,
            np.zeros((n_hessians, order, order)), 0.0,
            _blank_coded(cells, order, n_outputs, n_coded), tallies, np.zeros(4), pace,
            np.zeros(n_totals), 0.0, Moments(0.0, *np.zeros((2, n_outputs))),
        )  # fmt: skip

    @property
    def order(self) -> int:
        """The dense columns and the ones."""
        return len(self.centre) + 1

    @property
    def is_mostly_coded(self) -> bool:
        return bool(self.coded.shape[1] > self.order)

    def widen(self, cells: Integers, n_coded: int, columns: Integers) -> None:
        """Move to a design with more levels, in which the old columns are `columns`."""
        coded = _blank_coded(cells, self.order, len(self.plane), n_coded)
        moved = self.cells >= self.order
        coded[:, cells[columns[moved]] - self.order] = self.coded[:, self.cells[moved] - self.order]
        if self.columns is not None:
            self.columns = self.columns.widened(len(cells), columns)
        self.cells, self.coded = cells, coded

    def is_valid(self) -> bool:
        n_outputs, order = len(self.plane), self.order
        return (
            self.centre.shape == self.reach.shape == (order - 1,)
            and self.plane.shape == self.average.shape == (n_outputs, padded(order))
            and self.hessians.shape in ((1, order, order), (n_outputs, order, order))
            and self.coded.ndim == 3
            and self.coded.shape[::2] == (n_outputs, 4)
            and (self.tallies.shape, self.pace.shape) == ((n_outputs, 6), (n_outputs, 4))
            and (self.clock.shape, self.totals.ndim) == ((4,), 1)
            and bool((self.clock >= 0).all() and np.isfinite(self.clock).all())
            and self.response.mean.shape == (n_outputs,)
            and (self.columns is None or self.columns.mean.shape == self.cells.shape)
        )


Memory = Descent | Quadratic


def _blank_coded(cells: Integers, order: int, n_outputs: int, n_coded: int) -> Floats:
    coded = aligned((n_outputs, n_coded, 4), make=np.zeros)
    if n_coded > len(used := cells[cells >= order] - order):  # reference levels stay at zero
        coded[:, np.setdiff1d(np.arange(n_coded), used), STIFFNESS] = _FROZEN
    return coded
