"""Linear support vector machines, by the solver that suits the rows."""

import scipy.sparse

from surefit._engines.distances.points import Points, is_sparse
from surefit._engines.kernels.features import Features, SparseFeatures
from surefit._engines.kernels.hinge import Hinge, Plane
from surefit._engines.kernels.hinge_descent import solve_by_descent
from surefit._engines.kernels.hinge_newton import solve_by_newton

_MOST_NEWTON_COLUMNS = 1000
_MOST_POLISHED_CELLS = 1500  # up to here, the last digits cost next to nothing
_MOST_PASSES = 400  # descent that needs more is badly conditioned


def prepare(points: Points) -> Features:
    """Dense points with few columns get a Hessian. All others are read as sparse."""
    count, width = points.shape
    if is_sparse(points) or width > min(_MOST_NEWTON_COLUMNS, max(count, 100)):
        return SparseFeatures(scipy.sparse.csr_array(points))
    return Features(points)


def solve_plane(features: Features, problem: Hinge, tol: float, most_steps: int) -> Plane:
    """`tol` bounds the relative duality gap. Callers hold BLAS to one thread."""
    if features.n_rows * features.width <= _MOST_POLISHED_CELLS:
        tol = min(tol, 1e-20 if problem.is_squared else 1e-14)
    if not isinstance(features, SparseFeatures):
        return solve_by_newton(features, problem, tol, most_steps)
    plane = solve_by_descent(features.points, problem, tol, min(most_steps, _MOST_PASSES))
    if plane.gap <= tol or plane.steps >= most_steps:
        return plane
    finished = solve_by_newton(features, problem, tol, most_steps - plane.steps, plane)
    best = finished if finished.gap < plane.gap else plane
    return best._replace(steps=plane.steps + finished.steps)
