"""Linear support vector machines, by the solver that suits the rows."""

import scipy.sparse

from surefit._engines.distances.points import Points, is_sparse, squared_norms
from surefit._engines.kernels.features import Features
from surefit._engines.kernels.hinge import Hinge, Plane
from surefit._engines.kernels.hinge_descent import solve_by_descent
from surefit._engines.kernels.hinge_newton import solve_by_newton
from surefit._engines.kernels.sparse_features import SparseFeatures

_MOST_NEWTON_COLUMNS = 1000
_MOST_POLISHED_CELLS = 1500  # up to here, the last digits cost next to nothing
_MOST_PASSES = 400  # descent that needs more is badly conditioned
_LEAST_STIFFNESS = 75


def prepare(points: Points) -> Features:
    """Dense points with few columns get a Hessian. All others are read as sparse."""
    count, width = points.shape
    if is_sparse(points) or width > min(_MOST_NEWTON_COLUMNS, max(count, 100)):
        return SparseFeatures(scipy.sparse.csr_array(points))
    return Features(points)


def _is_stiff(features: SparseFeatures, problem: Hinge) -> bool:
    """Descent needs many passes where many costly or long rows share each column, as counts do."""
    if features.n_rows < 2 * features.width or not (problem.is_squared or features.has_gram):
        return False
    return bool(problem.costs @ squared_norms(features.points) > _LEAST_STIFFNESS * features.width)


def solve_plane(features: Features, problem: Hinge, tol: float, most_steps: int) -> Plane:
    """`tol` bounds the relative duality gap. Callers hold BLAS to one thread."""
    if features.n_rows * features.width <= _MOST_POLISHED_CELLS:
        tol = min(tol, 1e-20 if problem.is_squared else 1e-14)
    if not isinstance(features, SparseFeatures) or _is_stiff(features, problem):
        return solve_by_newton(features, problem, tol, most_steps)
    plane = solve_by_descent(features.points, problem, tol, min(most_steps, _MOST_PASSES))
    if plane.gap <= tol or plane.steps >= most_steps:
        return plane
    finished = solve_by_newton(features, problem, tol, most_steps - plane.steps, plane)
    best = finished if finished.gap < plane.gap else plane
    return best._replace(steps=plane.steps + finished.steps)
