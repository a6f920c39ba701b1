"""Generalised least squares."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.responses import Problem, only_response
from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request, fit_linear
from surefit._engines.losses.single import Loss, SquaredLoss
from surefit._engines.squares.whitening import Series, Whitener, fit_whitened, of_covariance
from surefit._formula.encoder import Encoder
from surefit._linear.estimators.least_squares import LeastSquares, refuse_exposure
from surefit._linear.inference.covariances import groups_of, ranks_of, role_column
from surefit._linear.results import Covariance, LinearFit
from surefit._linear.study import Solver, Study
from surefit._runtime.messages import require_choice, require_number
from surefit._types import Floats, Integers
from surefit.errors import DataError, SurefitError

_MOST_COEFFICIENTS = 3_000  # mapped levels overlap, so a large factor cannot be absorbed


class GLS(LeastSquares):
    """Least squares with correlated errors: AR(1) by default, or of a covariance that you give.

    Parameters
    ----------
    sigma : array of shape (rows, rows), optional
        The errors' covariance, up to a factor. It is saved with the model.
    rho : float, optional
        The AR(1) correlation between errors one step apart; estimated by default.
    method : {"reml", "ml"}, default="reml"
        The likelihood that an estimated `rho` maximises.
    groups : str, optional
        A column that splits the rows into independent series.
    time : str, optional
        A column that orders each series. Whole numbers count steps, so they may have gaps.
    formula, offset, weights, cov, cluster, lags, missing, unseen, fit_intercept, n_jobs
        As for `LinearRegression`. Weights are precisions.

    Examples
    --------
    >>> import numpy as np, scipy.signal, surefit as sf
    >>> x, shocks = np.random.default_rng(0).normal(size=(2, 5000))
    >>> y = 2 * x + scipy.signal.lfilter([1], [1, -0.6], shocks)
    >>> model = sf.GLS().fit(x[:, None], y)
    >>> round(model.rho_, 1), model.coef_.round(1)
    (0.6, array([2.]))
    """

    sigma: Any
    rho: float | None
    method: str

    _streams = False

    def __init__(
        self,
        *,
        sigma: Any = None,
        rho: float | None = None,
        method: str = "reml",
        formula: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        groups: str | None = None,
        time: str | None = None,
        cov: str | None = None,
        cluster: str | Sequence[str] | None = None,
        lags: int | None = None,
        missing: str = "error",
        unseen: str = "mean",
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @property
    def rho_(self) -> float:
        """The AR(1) correlation, as given or estimated."""
        if (rho := self._require_fitted().rho) is None:
            raise AttributeError("A model with sigma= has no rho_.")
        return float(rho)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("method", self.method, ("reml", "ml"))
        if self.rho is not None:
            require_number("rho", self.rho, -1, 1, "()")
            if self.sigma is not None:
                raise SurefitError("sigma= and rho= each give the covariance. Choose one.")

    def _estimated_parameters(self) -> dict[str, Any]:
        return {"rho": self._fitted.rho} if self.rho is None else {}

    def _problem(self, training: Training) -> Problem:
        only_response(training, "GLS")
        refuse_exposure(training, "GLS")
        return super()._problem(training)

    def _solver(self, training: Training, encoder: Encoder, design: Design) -> Solver:
        if self.sigma is not None:
            return _Whitened(_given_whitener(self.sigma, training), None, None, False)
        series = _series(training, self.groups, self.time)
        return _Whitened(None, series, self.rho, self.method == "reml")

    def _record(self, study: Study, covariance: Covariance | None) -> LinearFit:
        fit, solver = super()._record(study, covariance), study.solve
        assert isinstance(solver, _Whitened) and solver.whitener is not None
        fit.method, fit.rho = "gls" if solver.rho is None else "ar1", solver.rho
        fit.statistics.n_nuisance += self.sigma is None and self.rho is None
        if fit.statistics.log_likelihood is not None:
            fit.statistics.log_likelihood += solver.whitener.log_determinant
        return fit


@dataclasses.dataclass
class _Whitened:
    """A solver whose first fit settles the correlation, if that is open."""

    whitener: Whitener | None
    series: Series | None
    rho: float | None
    restricted: bool

    def __call__(self, design: Design, loss: Loss, request: Request) -> Fit:
        assert isinstance(loss, SquaredLoss)
        ordinary = fit_linear(design, loss, request)
        if not 0 < ordinary.rank <= _MOST_COEFFICIENTS:
            raise DataError(
                f"GLS estimates from 1 to {_MOST_COEFFICIENTS:,} coefficients, not "
                f"{ordinary.rank:,}. For a large factor, use LinearRegression and cluster=."
            )
        if self.whitener is None and self.series is not None:
            if self.rho is None:
                self.rho = self.series.estimate(
                    ordinary.optimum, loss.targets()[0], self.restricted
                )
            self.rho = float(self.rho)
            self.whitener = self.series.whitener(self.rho)
        assert self.whitener is not None
        return fit_whitened(ordinary, loss, self.whitener)


def _given_whitener(sigma: Any, training: Training) -> Whitener:
    n_rows, used = training.source.n_rows, training.sample.table.origin
    matrix = np.asarray(sigma)
    if matrix.shape != (n_rows, n_rows) or matrix.dtype.kind not in "fiu":
        raise DataError(
            f"sigma must be a {n_rows:,} x {n_rows:,} matrix of numbers, as X has that many rows, "
            f"not of shape {matrix.shape}. For variances alone, give their inverses as weights."
        )
    matrix = (matrix if used is None else matrix[np.ix_(used, used)]).astype(np.float64)
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    if not (
        np.isfinite(matrix).all()
        and (abs(matrix - matrix.T) <= 1e-9 * np.outer(sizes, sizes)).all()
    ):
        raise DataError("sigma must be symmetric and finite, as a covariance is.")
    try:
        return of_covariance(matrix, training.sample.weight)
    except np.linalg.LinAlgError:
        raise DataError(
            "sigma is not positive definite: it gives some combination of the errors no variance."
        ) from None


def _steps(training: Training, time: str) -> Integers:
    """Whole numbers, in units of their common divisor; other times by their rank."""
    column = role_column(training, time, "time")
    is_number = column.kind == "number"
    if (
        is_number
        and np.abs(values := np.asarray(column.values)).max() < 2**62
        and not np.any(values % 1)
    ):
        steps = values.astype(np.int64) - int(values.min())
        return np.asarray(steps // (np.gcd.reduce(steps) or 1))
    return ranks_of(column, time).codes.astype(np.int64)


def _series(training: Training, groups: str | None, time: str | None) -> Series:
    table, weight = training.sample.table, training.sample.weight
    rows = np.arange(table.n_rows)
    root_weight: Floats = np.ones(len(rows)) if weight is None else np.sqrt(weight)
    if groups is time is None:
        return Series(np.maximum(rows - 1, 0), np.ones(1), 1 * (rows == 0), root_weight)
    group = 0 * rows if groups is None else groups_of(role_column(training, groups, "groups")).codes
    steps = rows if time is None else _steps(training, time)
    order = np.lexsort((steps, group))
    continues = np.r_[False, np.diff(group[order]) == 0]
    previous, gaps = rows.copy(), np.full(len(rows), np.inf)
    previous[order[continues]] = order[np.flatnonzero(continues) - 1]
    gaps[order[continues]] = 1 if time is None else (steps - steps[previous])[order[continues]]
    if not gaps.all():
        found = table.locate(gaps == 0, "repeated time", "within one series")
        raise DataError(
            f"{time!r} has {found}. Name the column that tells series apart as groups=."
        )
    if groups is not None and not continues.any():
        raise DataError(f"{groups!r} gives each row a series of its own, so none is correlated.")
    distinct, gap_of = np.unique(gaps, return_inverse=True)
    return Series(previous, distinct[:-1], gap_of, root_weight)
