"""Preconditioned conjugate gradients, measured in the norm that makes it free of units."""

from collections.abc import Callable

import numpy as np

from surefit._runtime import progress
from surefit._types import Floats


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right_side: Floats,
    accuracy: float,
    most_steps: int = 2_000,
) -> Floats:
    """Solve `times(x) = right_side`, until the residual has shrunk by the factor `accuracy`.

    SciPy's version measures the residual in the unknowns' own units, and sums with BLAS, whose
    bits depend on its thread count.
    """
    solution, residual = np.zeros(right_side.shape), right_side.copy()
    direction = precondition(residual)
    size = first_size = _dot(residual, direction)
    for step in range(most_steps):
        if size <= accuracy**2 * first_size:
            break
        progress.report("conjugate gradient step {}", step + 1)
        image = times(direction)
        if (curvature := _dot(direction, image)) <= 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * image
        preconditioned = precondition(residual)
        size, previous = _dot(residual, preconditioned), size
        direction = preconditioned + size / previous * direction
    return solution


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i->", a.ravel(), b.ravel()))
