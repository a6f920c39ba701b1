"""The linear support vector classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._base.embedding import Embedding
from surefit._base.estimator import Training
from surefit._base.point_model import PointFit, document_parameters
from surefit._engines.distances.points import Points, is_sparse
from surefit._engines.kernels.features import Features
from surefit._engines.kernels.hinge import Hinge, Plane
from surefit._engines.kernels.linear_svm import prepare, solve_plane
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

    def is_valid(self) -> bool:
        count = 1 if len(self.outcome.classes) == 2 else len(self.outcome.classes)
        shapes = self.coef.shape, self.intercepts.shape
        return super().is_valid() and shapes == ((count, self.embedding.width), (count,))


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

    def _learn(self, training: Training) -> PlanesFit:
        require_choice("loss", self.loss, ("squared_hinge", "hinge"))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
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

    def _scores(self, points: Points) -> Floats:
        fit: PlanesFit = self._fitted
        with single_threaded_blas():
            scores = (
                points @ fit.coef.T if is_sparse(points) else Features(points).matvec(fit.coef.T)
            )
        scores += fit.intercepts
        return np.asarray(scores[:, 0] if len(fit.coef) == 1 else scores)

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
