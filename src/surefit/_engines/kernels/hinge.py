"""The linear support vector problem, and the duality gap that certifies a solution.

Minimise `|w|^2 / 2 + sum(cost * max(0, 1 - sign * (x.w + b))^p)`, for p of 1 or 2, with b free.
"""

from typing import NamedTuple

import numpy as np

from surefit._types import Floats


class Hinge(NamedTuple):
    signs: Floats
    costs: Floats
    is_squared: bool
    has_intercept: bool

    def primal(self, coef: Floats, slack: Floats) -> float:
        """`slack` is 1 less each row's margin."""
        excess = np.maximum(slack, 0)
        return float(
            coef @ coef / 2 + self.costs @ (excess * excess if self.is_squared else excess)
        )

    def balanced(self, alpha: Floats) -> Floats:
        """`alpha`, moved within its bounds until both classes have the same total."""
        if not self.has_intercept or not (excess := float(self.signs @ alpha)):
            return alpha
        # Moving the rows on the margin costs only at second order.
        room = alpha if self.is_squared else np.minimum(alpha, self.costs - alpha)
        if abs(excess) < (total := room.sum()):
            return np.asarray(alpha - self.signs * room * (excess / total))
        heavier = alpha * (self.signs * excess > 0)
        return np.asarray(alpha - heavier * (abs(excess) / heavier.sum()))

    def dual(self, alpha: Floats, coef: Floats) -> float:
        """`alpha` is balanced, and `coef` is the sum of `sign * alpha * x`."""
        penalty = alpha @ (alpha / self.costs) / 4 if self.is_squared else 0.0
        return float(alpha.sum() - coef @ coef / 2 - penalty)


class Plane(NamedTuple):
    coef: Floats
    intercept: float
    alpha: Floats
    objective: float  # the dual's
    gap: float  # between the primal and dual objectives, as a share of the primal
    steps: int
