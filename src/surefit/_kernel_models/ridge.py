"""Kernel ridge regression."""

from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from surefit._base.copies import find_copies
from surefit._base.inputs import Training
from surefit._base.point_model import (
    Outcome,
    PointRegressor,
    document_parameters,
    targets_of,
)
from surefit._base.splits import Split
from surefit._data.device import Device
from surefit._engines.device.kernels import DeviceColumns, DeviceSquare
from surefit._engines.device.matrices import DeviceMatrix
from surefit._engines.distances.points import Points, is_sparse
from surefit._engines.kernels.features import Expansion
from surefit._engines.kernels.matrices import Columns, CompiledColumns
from surefit._engines.kernels.ridge import DualRidge, HostSquare, PrimalRidge, likeliest, solve_once
from surefit._kernel_models.base import (
    ExpansionFit,
    KernelModel,
    Setting,
    document_approximation,
    document_kernel,
)
from surefit._kernel_models.basis import Basis
from surefit._runtime.blas import blas_for_order, single_threaded_blas
from surefit._runtime.messages import require_choice, require_number
from surefit._saved import record
from surefit._types import Floats, Mask
from surefit.errors import DataError, SurefitError

_GRID = np.logspace(2, -10, 61)  # as multiples of the kernel's variance
_CLEAR_GAIN = 2  # standard errors


@record
class KernelRidgeFit(ExpansionFit):
    alpha: float
    candidates: Floats
    errors: Floats

    def is_valid(self) -> bool:
        return (
            super().is_valid() and len(self.coef) == len(self.intercepts) == self.outcome.n_targets
        )


@dataclass
class _Problem:
    setting: Setting
    y: Floats
    has_intercept: bool
    basis: Basis
    expansion: Expansion | None
    device: Device | None = None  # on which the kernel matrix is to be

    def _square(self) -> HostSquare | DeviceSquare:
        columns = None if self.device is None else _for_device(self.basis.columns())
        if self.device is None or columns is None:
            return HostSquare(self.setting.matrix())
        return DeviceSquare(self.device, columns)

    def factorised(self) -> DualRidge | PrimalRidge:
        arguments = self.y, self.setting.weight, self.has_intercept
        if self.expansion is None:
            return DualRidge(self._square(), *arguments)
        return PrimalRidge(self.expansion, *arguments)

    def solve(self, alpha: float) -> tuple[Floats, Floats]:
        weight, found = self.setting.weight, None
        if self.expansion is None:
            penalty = alpha * weight.sum()
            found = solve_once(self._square(), self.y, weight, penalty, self.has_intercept)
        return found or self.factorised().solve(alpha * weight.sum())

    def held_out_squares(self, split: Split, alphas: Floats) -> Floats:
        """(held-out row, alpha)."""
        kept, basis = self.setting.take(split.training), self.basis
        expansion = self.expansion and self.expansion.take(split.training)
        if expansion is None:
            basis = Basis.of_rows(kept.kernel, kept.points, kept.positions)
        ridge = _Problem(
            kept, self.y[split.training], self.has_intercept, basis, expansion, self.device
        ).factorised()
        coef, intercepts = zip(*map(ridge.solve, alphas * kept.weight.sum()), strict=True)
        fitted = basis.columns().product(self.setting.points[split.held_out], np.hstack(coef).T)
        fitted = (fitted + np.hstack(intercepts)).reshape(len(fitted), len(alphas), -1)
        return np.asarray(np.square(fitted - self.y[split.held_out, None]).sum(axis=2))


@dataclass
class _Tally:
    """Held-out errors of descending alphas, each compared row by row with the likeliest one's.

    Where a few rows lie far from the rest, their errors swing by orders of magnitude from one small
    alpha to the next. The least error is then luck, and its curve is wild between those rows.
    """

    weight: Floats
    shares: Floats  # of each row's weight, that one observation has
    likeliest: int

    def __call__(self, rows: Any, squares: Floats) -> Floats:
        """The errors, and the variances of their gains."""
        weight = self.weight[rows]
        with np.errstate(all="ignore"):
            gains = squares[:, self.likeliest, None] - squares
            return np.stack([weight @ squares, weight**2 * self.shares[rows] @ gains**2])

    def is_trusted(self, errors: Floats, variances: Floats) -> Mask:
        """A smaller alpha than the likeliest must beat it by more than a few rows can explain."""
        with np.errstate(invalid="ignore"):
            is_clear = errors[self.likeliest] - errors > _CLEAR_GAIN * np.sqrt(variances)
        return np.asarray(is_clear | (np.arange(len(errors)) <= self.likeliest))


def _for_device(columns: Columns) -> CompiledColumns | None:
    """Only built-in kernels on dense points have a device version."""
    return (
        columns if isinstance(columns, CompiledColumns) and not is_sparse(columns._points) else None
    )


@document_parameters
@document_kernel
@document_approximation
@dataclass(eq=False, repr=False)
class KernelRidge(PointRegressor, KernelModel):
    """Minimises the mean squared error plus `alpha * |f|^2`, with a free intercept.

    So `alpha` is scikit-learn's divided by the number of rows. With kernel="precomputed", `X` holds
    each row's kernel with every training row.

    Parameters
    ----------
    alpha : float or "cv", default="cv"
    alphas : sequence of float, optional
        What "cv" chooses among. By default, 61 values over twelve decades, of which those
        below the one with the most marginal likelihood must beat it by two standard errors.
    cv : int, splitter or splits, optional
        By default each row is left out in turn, exactly and from one factorisation. With `groups`
        or `time`, there are five folds.
    {kernel}
    {approximation}
    fit_intercept : bool, default=True
    {parameters}

    Examples
    --------
    >>> import numpy as np, surefit as sf
    >>> x = np.linspace(0, 6, 50)[:, None]
    >>> sf.KernelRidge().fit(x, np.sin(x[:, 0])).predict([[np.pi / 2]]).round(3)
    array([1.])
    """

    alpha: Any = "cv"
    _: KW_ONLY
    alphas: Any = None
    cv: Any = None
    fit_intercept: bool = True

    _fitted_type = KernelRidgeFit
    _on_device = True

    def _candidates(self, variance: float) -> Floats:
        if self.alphas is None:
            return _GRID * (variance or 1.0)
        if not len(alphas := np.ravel(self.alphas)):
            raise SurefitError("alphas is empty. Give some penalties, or leave it out.")
        for alpha in alphas:
            require_number("alphas", alpha, 0, ends="()")
        return np.asarray(np.sort(alphas)[::-1], np.float64)

    def _tune(self, training: Training, problem: _Problem) -> tuple[Any, ...]:
        """The coefficients and intercepts, then the best alpha, those tried and their errors."""
        y, weight, ridge = problem.y, problem.setting.weight, problem.factorised()
        if len(weight) < 2:
            raise DataError(
                "There is only one sample, so alpha cannot be chosen. Give it a number."
            )
        alphas = self._candidates(ridge.values.sum() / weight.sum())
        penalties, copies = alphas * weight.sum(), find_copies(problem.setting.points, y, weight)
        shares = (copies.weight / copies.observations)[copies.sets] / weight
        freedom = copies.observations.sum() - problem.has_intercept
        tally = _Tally(weight, shares, likeliest(ridge, penalties, freedom))
        if self._leaves_one_out(self.cv):
            sums, total = ridge.left_out_errors(penalties, shares, tally), weight.sum()
        else:
            splits = self._splits(training, self.cv, y[:, 0])
            sums = np.sum(
                [tally(s.held_out, problem.held_out_squares(s, alphas)) for s in splits], 0
            )
            total = sum(weight[split.held_out].sum() for split in splits)
        errors = ranked = np.nan_to_num(sums[0], nan=np.inf, posinf=np.inf) / total
        if self.alphas is None:
            ranked = np.where(tally.is_trusted(*sums), errors, np.inf)
        best = float(alphas[np.argmax(ranked <= ranked.min() * (1 + 1e-7))])
        return *ridge.solve(best * weight.sum()), best, alphas, errors

    def _learn(self, training: Training) -> KernelRidgeFit:
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        if not (tunes := isinstance(self.alpha, str) and self.alpha == "cv"):
            require_number("alpha", self.alpha, 0)
        y, expansion = targets_of(training.sample), None
        device, is_exact = training.source.device, self.approximation is None
        device = device if device and device.has_float64 else None
        if is_exact and (device is None or device.is_processor):
            has_folds = tunes and not self._leaves_one_out(self.cv)
            self._require_memory(len(y), 1.1 + 2 * (tunes or not self.alpha) + has_folds)
        setting = self._setting(training)
        if is_exact:
            basis = Basis.of_rows(setting.kernel, setting.points, setting.positions)
        else:
            basis, expansion = self._expand(setting)
        centre = np.average(y, axis=0, weights=setting.weight) * self.fit_intercept
        problem = _Problem(setting, y - centre, bool(self.fit_intercept), basis, expansion, device)
        threads = blas_for_order(len(y)) if is_exact else single_threaded_blas()
        with threads, device.working() if device else nullcontext():
            if tunes:
                coef, intercepts, *tuning = self._tune(training, problem)
            else:
                coef, intercepts = problem.solve(self.alpha)
                tuning = [float(self.alpha), np.empty(0), np.empty(0)]
        outcome = Outcome(target_names=training.response_names)
        fields: Any = basis, coef.T.copy(), intercepts + centre, *tuning
        return KernelRidgeFit(training.inputs, setting.embedding, outcome, *fields)

    def _means(self, points: Points) -> Floats:
        fit: KernelRidgeFit = self._fitted
        return fit.columns.product(points, fit.coef) + fit.intercepts

    def _predict_on_device(self, rows: Any) -> Any:
        fit, matrix = self._fitted, DeviceMatrix(rows.table.numbers)
        if (columns := _for_device(fit.columns)) is None:
            return None
        kernel, coef = DeviceColumns(matrix.device, columns), matrix.device.put(fit.coef.T)
        centre, factor = fit.embedding.centre, fit.embedding.factor
        means = matrix.mapped(lambda points: kernel.product(points, coef), centre, factor)
        return self._shaped(means + matrix.device.put(fit.intercepts))

    @property
    def alpha_(self) -> float:
        """The penalty that was given or chosen."""
        return float(self._require_fitted().alpha)

    @property
    def cv_errors_(self) -> dict[float, float]:
        """The held-out mean squared error of each alpha that was tried."""
        fit = self._require_fitted()
        return dict(zip(fit.candidates.tolist(), fit.errors.tolist(), strict=True))

    @property
    def dual_coef_(self) -> Floats:
        """The weight of each training row, landmark or wave in the prediction."""
        return self._shaped(self._require_fitted().coef.T.copy())

    @property
    def intercept_(self) -> Any:
        return self._shaped(self._require_fitted().intercepts.copy())[()]
