"""The linear support vector classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from surefit._base.embedding import Embedding
from surefit._base.inputs import Training
from surefit._base.one_pass import (
    N_BUCKETS,
    Hashing,
    Lesson,
    document_hashing,
    feed,
    first_classes,
    first_lesson,
    known_codes,
    learn_chunk,
    next_sample,
    running_class_factors,
)
from surefit._base.point_model import Outcome, PointFit, document_parameters, weights_of
from surefit._base.prepared import prepared
from surefit._base.roles import Arguments
from surefit._data.table import Table
from surefit._engines.descent.losses import HingeLoss
from surefit._engines.descent.state import Memory
from surefit._engines.distances.points import Points
from surefit._engines.kernels.hinge import Hinge, Plane
from surefit._engines.kernels.linear_svm import prepare, solve_plane
from surefit._engines.matrices.projection import Projector
from surefit._kernel_models.margins import MarginClassifier, document_costs, margins_of, one_or_all
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.messages import require_choice, require_count, require_number
from surefit._runtime.threads import parallel_map
from surefit._saved import record
from surefit._types import Floats


@record
class PlanesFit(PointFit):
    coef: Floats  # (plane, column), for the points
    intercepts: Floats
    objectives: Floats
    gaps: Floats
    steps: int
    descent: Memory | None = None  # after `partial_fit`

    def is_valid(self) -> bool:
        count = 1 if len(self.outcome.classes) == 2 else len(self.outcome.classes)
        shapes = self.coef.shape, self.intercepts.shape
        return super().is_valid() and shapes == ((count, self.embedding.width), (count,))

    def projector(self) -> Projector:
        return Projector(self.coef * self.embedding.factor, self.embedding.centre, self.intercepts)


@document_parameters
@document_costs
@dataclass(eq=False, repr=False, kw_only=True)
class LinearSVC(MarginClassifier):
    """A linear support vector machine, in time linear in rows. Each class is set against the rest.

    It minimises `|w|^2 / 2 + C * sum(loss)`. The intercept is not penalised.

    Parameters
    ----------
    {costs}
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    fit_intercept : bool, default=True
    tol : float, default=1e-6
        The duality gap at which to stop, as a share of the objective.
    max_iter : int, default=1000
        The most passes over the rows, and Newton steps.
    text : str, list or dict, optional
        Columns of text to turn into TF-IDF; see docs/text.md.
    {parameters}

    Examples
    --------
    >>> import surefit as sf
    >>> model = sf.LinearSVC(10, loss="hinge", standardize=False).fit([[0], [4], [5]], [0, 1, 1])
    >>> model.coef_.round(6), model.intercept_.round(6), round(model.margin_, 6)
    (array([[0.5]]), array([-1.]), 4.0)
    """

    loss: str = "squared_hinge"
    class_weight: Any = None
    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int = 1000
    text: Any = None

    _fitted_type = PlanesFit

    def _check_problem(self) -> None:
        require_choice("loss", self.loss, ("squared_hinge", "hinge"))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        require_number("C", self.C, 0, ends="()")

    def _learn(self, training: Training) -> PlanesFit:
        self._check_problem()
        require_number("tol", self.tol, 0, 1, "()")
        require_count("max_iter", self.max_iter, 1)
        outcome, codes, costs = self._read_costs(training)
        centring: Any = "all" if self.fit_intercept else "none"
        embedding, points = Embedding.learn(training, self.standardize, centring)
        features, n_classes = prepare(points), len(outcome.classes)

        def solve(code: int) -> Plane:
            signs = np.where(codes == code, 1.0, -1.0)
            problem = Hinge(signs, costs, self.loss != "hinge", bool(self.fit_intercept))
            plane = solve_plane(features, problem, self.tol, self.max_iter)
            return plane._replace(alpha=np.empty(0))

        with single_threaded_blas():
            planes = parallel_map(solve, range(n_classes == 2, n_classes))
        coef, intercepts, _, objectives, gaps, steps = map(np.array, zip(*planes, strict=True))
        self._warn_unless_solved(gaps.max(), max(self.tol, 1e-11), "duality gap")
        fields = coef, intercepts, objectives, gaps, int(steps.max())
        return PlanesFit(training.inputs, embedding, outcome, *fields)

    @document_hashing
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        hashed: Any = None,
        n_buckets: int = N_BUCKETS,
    ) -> Self:
        """Learn from a chunk of rows, which is never needed again; see docs/one-pass.md.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : list, optional
            All the labels, unless the first chunk holds them all.
        {hashing}
        """
        self._check_problem()
        hashing = Hashing(hashed, n_buckets)
        feed(
            self,
            Arguments(X, y, sample_weight),
            lambda own: self._learn_chunk(own, hashing, classes),
        )
        return self

    def _learn_chunk(self, given: Arguments, hashing: Hashing, classes: Any) -> None:
        if self.__sklearn_is_fitted__():
            lesson, outcome = self._next_lesson(given), self._fitted.outcome
        else:
            lesson = first_lesson(self, given, hashing, self.fit_intercept)
            outcome = Outcome(*first_classes(lesson, classes, "LinearSVC"))
        codes, weight = known_codes(lesson.sample, outcome.classes, classes), lesson.sample.weight
        factors = running_class_factors(lesson, self.class_weight, outcome.classes, codes)
        lesson.inputs = replace(lesson.inputs, class_factors=factors)
        if factors is not None:
            weight = weights_of(lesson.sample) * factors[codes]
        y, is_squared = codes[None].astype(float), self.loss != "hinge"
        loss = HingeLoss(y, weight, None, len(outcome.classes), is_squared)
        state, coef = learn_chunk(self, lesson, loss, fixed=1 / self.C)
        self._fitted = _passed_planes(lesson, outcome, state, coef)

    def _next_lesson(self, given: Arguments) -> Lesson:
        fit: PlanesFit = self._fitted
        encoder = replace(fit.embedding.encoder, intercept=bool(self.fit_intercept))
        lesson = Lesson(fit.inputs, next_sample(self, given), encoder, state=fit.descent)
        if fit.descent is None:
            lesson.coef = np.column_stack([self.intercept_] * encoder.intercept + [self.coef_])
        return lesson

    def _points(self, table: Table) -> Points:
        """All that the model sees of a row is its score on each plane."""
        fit: PlanesFit = self._fitted
        return self._project(table, prepared(fit, fit.projector))

    def _scores(self, points: Points) -> Floats:
        return np.asarray(points[:, 0] if points.shape[1] == 1 else points)

    @property
    def coef_(self) -> Floats:
        """(plane, column), in the columns' own units."""
        fit: PlanesFit = self._require_fitted()
        return fit.embedding.plane_in_given_units(fit.coef, fit.intercepts)[0]

    @property
    def intercept_(self) -> Floats:
        fit: PlanesFit = self._require_fitted()
        return fit.embedding.plane_in_given_units(fit.coef, fit.intercepts)[1]

    @property
    def margin_(self) -> Any:
        """`2 / |w|` among the scaled columns; with several classes, one for each."""
        return margins_of(np.square(self._require_fitted().coef).sum(axis=1))

    @property
    def dual_objective_(self) -> Any:
        """A lower bound on the objective, within `duality_gap_` of it."""
        return one_or_all(self._require_fitted().objectives)

    @property
    def duality_gap_(self) -> float:
        """How far the objective can be above its minimum, as a share of it."""
        return float(self._require_fitted().gaps.max())

    @property
    def n_iter_(self) -> int:
        return int(self._require_fitted().steps)


def _passed_planes(lesson: Lesson, outcome: Outcome, state: Memory, coef: Floats) -> PlanesFit:
    """The points are the columns as given, in units of their spreads."""
    first, unknown = int(lesson.encoder.intercept), np.full(len(coef), np.nan)
    spreads = np.ones(coef.shape[1]) if state.columns is None else np.sqrt(state.columns.variance)
    spreads, encoder = np.where(spreads > 0, spreads, 1.0)[first:], lesson.encoder
    is_sparse = state.is_mostly_coded
    embedding = Embedding(
        replace(encoder, intercept=False), np.zeros(len(spreads)), 1 / spreads, is_sparse
    )
    planes = coef[:, first:] * spreads, coef[:, :first].sum(axis=1)
    return PlanesFit(lesson.inputs, embedding, outcome, *planes, unknown, unknown, 1, state)
