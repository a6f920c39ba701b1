"""The kernel support vector classifier."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from surefit._base.copies import find_copies
from surefit._base.inputs import Training
from surefit._base.point_model import document_parameters
from surefit._base.prepared import prepared
from surefit._engines.distances.points import Points, as_dense, like
from surefit._engines.kernels.decomposition import Dual, Limits
from surefit._engines.kernels.features import Features
from surefit._engines.kernels.platt import couple
from surefit._engines.kernels.signs import Signs
from surefit._kernel_models.base import (
    ExpansionFit,
    KernelModel,
    Setting,
    document_approximation,
    document_kernel,
)
from surefit._kernel_models.basis import Basis
from surefit._kernel_models.margins import MarginClassifier, document_costs, margins_of, one_or_all
from surefit._kernel_models.pairs import (
    Approximate,
    Exact,
    Fold,
    Machine,
    Pair,
    folds_of_copies,
    held_out_sigmoid,
    votes,
)
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.messages import listed, require_choice, require_count, require_number
from surefit._runtime.threads import parallel_map
from surefit._runtime.turns import taking_turn
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import SurefitError
from surefit.kernels import RBF, Linear

_MOST_STORED_FEATURES = 2**25
_LEAST_SCREENED_ENTRIES = 100_000
_BLOCK_SCORES = 2**22


@record
class SupportFit(ExpansionFit):
    """In an exact fit, points come class by class, and `coef` has a row for each other class.

    In an approximate one, it has a row for each pair.
    """

    n_support: Integers
    sigmoids: Floats | None  # (slope and intercept, pair)
    objectives: Floats
    squared_norms: Floats
    violations: Floats
    steps: Integers

    def is_valid(self) -> bool:
        count, is_exact = len(self.outcome.classes), self.basis.kind == "rows"
        n_pairs = count * (count - 1) // 2
        return (
            super().is_valid()
            and (len(self.coef), len(self.intercepts))
            == (count - 1 if is_exact else n_pairs, n_pairs)
            and (self.sigmoids is None or self.sigmoids.shape == (2, n_pairs))
            and self.n_support.shape == (count,)
            and self.n_support.dtype.kind == "i"
            and self.n_support.min() >= 0
            and self.n_support.sum() == len(self.basis) * is_exact
        )

    @property
    def sign(self) -> int:
        """scikit-learn's scores are for the second of two classes, but the first of a pair."""
        return -1 if len(self.outcome.classes) == 2 else 1

    @property
    def is_linear(self) -> bool:
        return self.basis.kind == "rows" and self.basis.kernel == Linear()

    def class_parts(self) -> list[slice]:
        return list(itertools.starmap(slice, itertools.pairwise([0, *self.n_support.cumsum()])))

    def normals(self) -> Floats:
        """(pair, column), for a linear kernel."""
        points = self.basis.points.points
        with single_threaded_blas():
            by_class = [points[part].T @ self.coef[:, part].T for part in self.class_parts()]
        return np.ascontiguousarray(_by_pair(by_class).T)

    def signs(self) -> Signs | None:
        """The quick way to tell two classes apart, if this fit has one."""
        kernel, is_plain = self.basis.kernel, self.basis.kind == "rows" and self.coef.any()
        is_one_dense = len(self.intercepts) == 1 and not self.embedding.is_sparse
        if not (is_plain and is_one_dense and isinstance(kernel, RBF)):
            return None
        points = as_dense(self.basis.points.points)
        return Signs.of(points, kernel.gamma or 1.0, self.coef[0], self.intercepts[0])

    def pair_scorer(self) -> Callable[[Points], Floats]:
        """From points to (row, pair), without the intercepts."""
        if self.is_linear:
            return Linear()._compiled().at(like(self.normals(), self.basis.points.points)).matrix
        if len(self.coef) == len(self.intercepts):
            return partial(self.basis.columns().product, coef=self.coef)
        parts = [(self.basis.columns(part), self.coef[:, part]) for part in self.class_parts()]
        return lambda points: _by_pair([columns.product(points, coef) for columns, coef in parts])


def _by_pair(by_class: list[Floats]) -> Floats:
    """Add up what each pair's two classes contribute. Each class gives (row, other class)."""
    (first, second), stacked = np.triu_indices(len(by_class), 1), np.hstack(by_class)
    others = len(by_class) - 1
    own = stacked.take(first * others + second - 1, axis=1)
    return np.asarray(own + stacked.take(second * others + first, axis=1))


def _gather_support(
    setting: Setting, codes: Integers, supports: list[tuple[Integers, Floats]], n_classes: int
) -> tuple[Basis, Floats, Integers]:
    rows = np.unique(np.concatenate([own for own, _ in supports]))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    places, coef = np.empty(len(codes), np.intp), np.zeros((n_classes - 1, len(rows)))
    places[rows] = np.arange(len(rows))
    pairs = itertools.combinations(range(n_classes), 2)
    for (first, second), (own, values) in zip(pairs, supports, strict=True):
        coef[np.where(values > 0, second - 1, first), places[own]] = values
    basis = Basis.of_rows(setting.kernel, setting.points[rows], setting.positions[rows])
    return basis, coef, np.bincount(codes[rows], minlength=n_classes)


def _has_probabilities(model: "SVC") -> bool:
    if not model.probability:
        raise AttributeError("predict_proba needs SVC(probability=True).")
    return True


@document_parameters
@document_costs
@document_kernel
@document_approximation
@dataclass(eq=False, repr=False, kw_only=True)
class SVC(MarginClassifier, KernelModel):
    """A support vector machine. With several classes, one for each pair votes.

    With kernel="precomputed", `X` holds each row's kernel with every training row.

    Parameters
    ----------
    {costs}
    {kernel}
    probability : bool, default=False
        Fit Platt's sigmoid to out-of-fold scores, for `predict_proba`. `predict` still follows the
        margins, so near a boundary it may not give the most probable class.
    cv : int, splitter or splits, default=5
        The folds for that. A number of folds keeps the copies of a row together.
    {approximation}
    tol : float, default=1e-3
        The violation of optimality at which to stop; with an approximation, the relative gap.
    cache_size : float, default=200
        The most megabytes of kernel values that a thread keeps.
    shrinking : bool, default=True
    max_iter : int, default=-1
        The most steps for each pair of classes. -1 allows ten million, or a hundred for each row.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> penguins = sf.load_example("penguins").dropna()
    >>> model = sf.SVC(formula="species ~ .").fit(penguins)
    >>> model.score(penguins) > 0.99, model.dual_coef_.shape[0]
    (True, 2)
    """

    coef0: float = 0.0
    class_weight: Any = None
    probability: bool = False
    cv: Any = 5
    tol: float = 1e-3
    cache_size: float = 200
    shrinking: bool = True
    max_iter: int = -1

    _fitted_type = SupportFit
    fit_intercept = True

    def _limits(self, n_rows: int) -> Limits:
        require_number("tol", self.tol, 0, 2, "()")
        require_number("cache_size", self.cache_size, 0, ends="()")
        require_count("max_iter", self.max_iter, -1 if self.max_iter else 1)
        require_choice("probability", self.probability, (True, False))
        steps = max(10**7, 100 * n_rows) if self.max_iter == -1 else self.max_iter
        return Limits(max(float(self.tol), 1e-12), steps, self.cache_size * 2**20, self.shrinking)

    def _folds(self, training: Training, setting: Setting, codes: Integers) -> list[Fold]:
        if not (isinstance(self.cv, Integral) and self.groups is self.time is None):
            return [Fold.of(split, len(codes)) for split in self._splits(training, self.cv, codes)]
        copies = find_copies(setting.points, codes, setting.weight)
        return folds_of_copies(self._splits(training, self.cv, codes[copies.rows]), copies)

    def _solve_pairs(
        self, machine: Machine, classes: Any, codes: Integers, costs: Floats, weight: Floats,
        folds: list[Fold],
    ) -> tuple[list[Dual], list[Any], Floats | None]:  # fmt: skip
        """Each pair's solution, its support vectors with their coefficients, and the sigmoids."""
        members = [np.flatnonzero(codes == code) for code in range(len(classes))]

        def solve(sides: tuple[int, int]) -> tuple[Dual, Any, Any]:
            rows = np.sort(np.concatenate([members[side] for side in sides]), kind="stable")
            pair = Pair(rows, np.where(codes[rows] == sides[0], 1.0, -1.0), costs[rows])
            solution, support, sigmoid = machine.solve(pair), None, None
            if folds:
                labels = listed(classes[side] for side in sides)
                sigmoid = held_out_sigmoid(machine, pair, folds, weight, labels)
            if isinstance(machine, Exact):
                support = rows[solution.coef != 0], solution.coef[solution.coef != 0]
                solution = solution._replace(coef=np.empty(0))
            return solution, support, sigmoid

        def solve_in_turn(sides: tuple[int, int]) -> tuple[Dual, Any, Any]:
            with taking_turn(turn):
                return solve(sides)

        turn = threading.Semaphore()
        is_compiled = isinstance(machine, Exact) and machine.is_compiled
        found = parallel_map(
            solve_in_turn if is_compiled else solve,
            list(itertools.combinations(range(len(classes)), 2)),
        )
        solutions, supports, sigmoids = map(list, zip(*found, strict=True))
        return solutions, supports, np.array(sigmoids).T.copy() if folds else None

    def _learn(self, training: Training) -> SupportFit:
        outcome, codes, costs = self._read_costs(training)
        limits, setting = self._limits(len(codes)), self._setting(training)
        machine: Machine = Exact(setting, limits)
        folds = self._folds(training, setting, codes) if self.probability else []
        with single_threaded_blas():
            if is_approximate := self.approximation is not None:
                basis, expansion = self._expand(setting)
                is_small = expansion.n_rows * expansion.width <= _MOST_STORED_FEATURES
                machine = Approximate(
                    Features(expansion.whole()) if is_small else expansion, limits
                )
            found = self._solve_pairs(machine, outcome.classes, codes, costs, setting.weight, folds)
            coef, intercepts, *certificate = map(np.array, zip(*found[0], strict=True))
            if is_approximate:
                coef, n_support = expansion.unmixed(coef), np.zeros(len(outcome.classes), int)
            else:
                basis, coef, n_support = _gather_support(
                    setting, codes, found[1], len(outcome.classes)
                )
        fields: Any = basis, coef, intercepts, n_support, found[2], *certificate
        fit = SupportFit(training.inputs, setting.embedding, outcome, *fields)
        measure = "duality gap" if is_approximate else "violation"
        self._warn_unless_solved(fit.violations.max(), max(limits.tol, 1e-11), measure)
        return fit

    def _from_pairs(self, points: Points, summary: Callable[[Floats], Floats]) -> Floats:
        fit: SupportFit = self._fitted
        step = _BLOCK_SCORES // len(fit.intercepts) + 1
        scorer = prepared(fit, fit.pair_scorer)
        if points.shape[0] <= step:
            return summary(scorer(points) + fit.intercepts)
        blocks = (points[start : start + step] for start in range(0, points.shape[0], step))
        return np.concatenate([summary(scorer(block) + fit.intercepts) for block in blocks])

    def _scores(self, points: Points) -> Floats:
        count = len(self._fitted.outcome.classes)
        return self._from_pairs(points, lambda s: -s[:, 0] if count == 2 else votes(s, count))

    def _best(self, points: Points) -> Integers:
        fit: SupportFit = self._fitted
        is_large = points.shape[0] * len(fit.basis) >= _LEAST_SCREENED_ENTRIES
        if not is_large or (signs := prepared(fit, fit.signs, "signs")) is None:
            return super()._best(points)
        found = signs.find(points)
        best: Integers = (found < 0).astype(np.intp)
        if len(unsure := np.flatnonzero(found == 0)):
            best[unsure] = super()._best(points[unsure])
        return best

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`."""
        fit: SupportFit = self._require_fitted()
        if fit.sigmoids is None:
            raise SurefitError("This SVC was fitted without probability=True. Fit it again.")
        (slopes, shifts), count = fit.sigmoids, len(fit.outcome.classes)
        with self._new_points(X) as (rows, points), single_threaded_blas():
            return rows.spread(
                self._from_pairs(points, lambda s: couple(s * slopes + shifts, count))
            )

    def _exact_fit(self) -> SupportFit:
        fit: SupportFit = self._require_fitted()
        if fit.basis.kind != "rows":
            raise AttributeError("An SVC with an approximation keeps no support vectors.")
        return fit

    @property
    def support_(self) -> Integers:
        """The support vectors' positions in the training table, class by class."""
        return np.array(self._exact_fit().basis.positions)

    @property
    def support_vectors_(self) -> Points:
        """Their columns, in the user's units, with an indicator for each level."""
        fit = self._exact_fit()
        points = fit.basis.points.points
        return points if fit.basis.kernel == "precomputed" else fit.embedding.in_given_units(points)

    @property
    def n_support_(self) -> Integers:
        """How many there are of each class."""
        return np.array(self._exact_fit().n_support)

    @property
    def dual_coef_(self) -> Floats:
        """(other class, support vector): the signed dual values, laid out as in scikit-learn."""
        return self._exact_fit().sign * self._exact_fit().coef

    @property
    def coef_(self) -> Floats:
        """(pair, column), in the columns' own units. Only a linear kernel has it."""
        fit: SupportFit = self._require_fitted()
        if not fit.is_linear:
            raise AttributeError("coef_ needs kernel='linear'.")
        return fit.sign * fit.embedding.plane_in_given_units(fit.normals(), fit.intercepts)[0]

    @property
    def intercept_(self) -> Floats:
        """One for each pair of classes."""
        fit: SupportFit = self._require_fitted()
        if fit.is_linear:
            return fit.sign * fit.embedding.plane_in_given_units(fit.normals(), fit.intercepts)[1]
        return fit.sign * fit.intercepts

    @property
    def margin_(self) -> Any:
        """`2 / |w|` in the kernel's space; with several classes, one for each pair."""
        return margins_of(self._require_fitted().squared_norms)

    @property
    def dual_objective_(self) -> Any:
        """`sum(alpha) - |w|^2 / 2`; with several classes, one for each pair."""
        return one_or_all(self._require_fitted().objectives)

    @property
    def violation_(self) -> float:
        """The certificate: the worst violation of optimality, in the sense of `tol`."""
        return float(self._require_fitted().violations.max())

    @property
    def n_iter_(self) -> Integers:
        """The steps for each pair of classes."""
        return np.array(self._require_fitted().steps)
