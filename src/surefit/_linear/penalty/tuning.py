"""The solver of penalised models: it chooses alpha if asked to, and then fits."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from surefit._base.copies import Copies, copies_in
from surefit._base.splits import Split
from surefit._chunks.lazy import each
from surefit._design.chunked import copy_of
from surefit._design.design import Design
from surefit._engines.glm.fitting import Fit, Request
from surefit._engines.glm.theta import best_theta
from surefit._engines.losses.single import FamilyLoss, Loss, SquaredLoss
from surefit._engines.paths.choosing import Curve, by_criterion, criterion, cross_validate
from surefit._engines.paths.dual import fit_ridge
from surefit._engines.paths.fitting import fit_at, without_strength
from surefit._engines.paths.leaping import Outgrown
from surefit._engines.paths.problem import N_ALPHAS, PathProblem
from surefit._engines.paths.rules import Penalty
from surefit._engines.paths.walker import Walker
from surefit._engines.squares.spectrum import Spectrum, has_spectrum
from surefit._linear.results import Tuning
from surefit._runtime.blas import blas_for_order
from surefit._runtime.messages import require_count
from surefit._types import Floats
from surefit.errors import DataError, SurefitError
from surefit.families import family_named

METHODS = ("cv", "aic", "bic")
# Where each alpha takes passes over the rows. Ridge's scores change slowly with it.
_N_COSTLY_ALPHAS, _N_COSTLY_RIDGE_ALPHAS = 40, 16
_MOST_THETA_STEPS = 50
_NO_CURVE = Curve(np.empty(0), np.empty(0), np.empty(0))


def given_alphas(alphas: Any) -> Floats | None:
    """None if `alphas` is only a count, or nothing."""
    if alphas is None or isinstance(alphas, Integral):
        require_count("alphas", 1 if alphas is None else alphas, 1, 100_000)
        return None
    try:
        values = np.array(alphas, np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values < np.inf)).all():
        raise SurefitError("alphas= must be a count, or a list of numbers that are zero or more.")
    return values


@dataclass
class Tuner:
    penalty: Penalty
    alpha: float | str
    alphas: Any
    within_one_error: bool
    make_splits: Callable[[], Sequence[Split]]
    may_leave_one_out: bool
    has_random_folds: bool
    tuning: Tuning | None = None  # of the last fit

    def __call__(self, design: Design, loss: Loss, request: Request) -> Fit:
        if request.estimate_parameter:
            return self._with_theta(
                design, loss, dataclasses.replace(request, estimate_parameter=False)
            )
        with blas_for_order(design.n_columns):  # once, as setting it is much of a small fit
            return self._fit(design, loss, request)

    def _fit(self, design: Design, loss: Loss, request: Request) -> Fit:
        penalty, method = self.penalty, self.alpha if isinstance(self.alpha, str) else ""
        if penalty.is_plain_ridge and not method:
            return self._ridge(design, loss, request, self._choose("", _NO_CURVE))
        is_spectral = (
            penalty.is_plain_ridge and isinstance(loss, SquaredLoss) and has_spectrum(design)
        )
        if is_spectral and (method != "cv" or self.may_leave_one_out):
            curve = self._ridge_curve(design, loss, request)
            alpha = self._choose("loo" if method == "cv" else method, curve)
            return self._ridge(design, loss, request, alpha)
        targets = self._targets(design, loss, request)
        problem = targets[0]
        if self.alpha and not method and (leaper := problem.leaper()):
            with contextlib.suppress(Outgrown):
                return fit_at(problem, leaper, self._choose("", _NO_CURVE))
        walker = problem.walker()
        curve = self._curve(targets, walker, request) if method else _NO_CURVE
        alpha = self._choose(method, curve)
        if penalty.is_plain_ridge:
            return self._ridge(design, loss, request, alpha)
        walker = problem.walker() if walker.alpha < alpha else walker
        return fit_at(problem, walker, alpha if self.alpha else 1.0)

    def _targets(self, design: Design, loss: Loss, request: Request) -> list[PathProblem]:
        penalty = self.penalty if self.alpha else without_strength(self.penalty)
        if loss.n_outputs > 1 and loss.is_quadratic:
            if not (self.penalty.is_plain_ridge and self.alpha == "cv"):
                raise DataError(
                    f"y has {loss.n_outputs} columns, but penalty_factor=, bounds=, positive=, and "
                    "AIC or BIC on a very large table, take one. Fit each alone."
                )
        elif loss.n_outputs > 1 and not self.alpha:
            raise SurefitError(
                "With more than two classes and alpha=0, only the differences between classes are "
                "estimated, so bounds= has no meaning. Pass alpha > 0."
            )
        only = 0.0 if isinstance(self.alpha, str) else self.alpha
        return PathProblem(design, loss, penalty, request.max_iter, only).by_target()

    def _choose(self, method: str, curve: Curve) -> float:
        alpha = float(curve.alphas[curve.best(self.within_one_error)] if method else self.alpha)
        self.tuning = Tuning(alpha, self.penalty.l1_ratio, method, *curve)
        return alpha

    def _ridge(self, design: Design, loss: Loss, request: Request, alpha: float) -> Fit:
        if alpha or design.n_rows < design.n_columns or loss.n_outputs > 1:
            return fit_ridge(design, loss, dataclasses.replace(request, alpha=alpha))
        # Every level of a factor was kept, which the plain solver would call aliasing.
        problem = PathProblem(design, loss, without_strength(self.penalty), request.max_iter)
        return fit_at(problem, problem.walker(), 1.0)

    def _falling(self) -> Floats | None:
        values = given_alphas(self.alphas)
        return None if values is None else np.unique(values)[::-1].copy()

    def _price(self, design: Design, request: Request) -> tuple[float, float]:
        """The number of observations, and what the criterion charges for a degree of freedom."""
        n = float(design.n_rows if request.repeats is None else request.repeats.sum())
        return n, 2.0 if self.alpha == "aic" else math.log(n)

    def _ridge_curve(self, design: Design, loss: Any, request: Request) -> Curve:
        spectrum, alphas = Spectrum(design, loss, request.standardised), self._falling()
        alphas = spectrum.grid(self.alphas or N_ALPHAS) if alphas is None else alphas
        if self.alpha == "cv":
            left_out = each(Copies.left_out, copies_in(design, loss))
            return Curve(alphas, *spectrum.leave_one_out(alphas, left_out))
        df, (n, price) = spectrum.degrees_of_freedom(alphas), self._price(design, request)
        scores = sum(criterion(own, df, n, price, False) for own in spectrum.deviances(alphas).T)
        return Curve(
            alphas[np.isfinite(scores)], np.asarray(scores)[np.isfinite(scores)], np.empty(0)
        )

    def _curve(self, targets: list[PathProblem], walker: Walker, request: Request) -> Curve:
        problem, loss, given = targets[0], targets[0].loss, self._falling()
        costly = _N_COSTLY_ALPHAS if self.penalty.l1_ratio else _N_COSTLY_RIDGE_ALPHAS
        usual = N_ALPHAS if loss.is_quadratic else costly
        alphas = problem.grid(walker, self.alphas or usual) if given is None else given
        beyond = problem.beyond(alphas) if self.alphas is None else np.empty(0)
        if self.alpha == "cv":
            splits = self.make_splits()
            if self.has_random_folds and loss.stream is None:
                splits = copies_in(problem.design, loss).kept_together(splits)
            return cross_validate(targets, alphas, splits, beyond if given is None else None)
        is_fixed = (
            loss.family.fixed_dispersion if isinstance(loss, FamilyLoss) else not loss.is_quadratic
        )
        return by_criterion(
            problem, walker, alphas, *self._price(problem.design, request), is_fixed, beyond
        )

    def _with_theta(self, design: Design, loss: Loss, request: Request) -> Fit:
        """Theta and the fit in turn. Alpha is chosen under Poisson's variance, and once again."""
        assert isinstance(loss, FamilyLoss)
        if loss.family.name != "negative_binomial":
            raise SurefitError("power='profile' needs a fixed ridge alpha, or none. Give a power.")
        theta, link, tuner = math.inf, loss.family.link, self
        given = copy_of(design)  # in the user's units, as the fits' are
        for step in range(_MOST_THETA_STEPS):
            family = family_named("negative_binomial", link, theta=theta)
            fit = tuner(design, dataclasses.replace(loss, family=family), request)
            if step == 1 and self.tuning is not None:
                tuner = dataclasses.replace(self, alpha=self.tuning.alpha)
            mean = each(link.inverse, given.matvec(fit.coef, loss.offset)[0])
            before, theta = theta, best_theta(loss.values, loss.weight, mean)
            if abs(1 / theta - 1 / before) <= 1e-8 / theta:
                return fit
        return dataclasses.replace(fit, converged=False)
