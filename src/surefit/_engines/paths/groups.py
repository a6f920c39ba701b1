"""Second derivatives under a group penalty, which is smooth wherever a group is off zero."""

import numpy as np

from surefit._engines.paths.penalty import GROUP, HIGH, L1, L2, LOW, SPREAD, penalty_value
from surefit._linalg.cholesky import factorise
from surefit._types import Floats, Integers

_LEAST_PIVOT = 1e-13
_MOST_CUTS = 12


def group_starts(rules: Floats) -> Integers:
    """The first variable of each variable's group."""
    starts, v = np.empty(len(rules), np.intp), 0
    while v < len(rules):
        starts[v : v + int(rules[v, GROUP])] = v
        v += int(rules[v, GROUP])
    return starts


def penalty_derivatives(
    rules: Floats, starts: Integers, alpha: float, coef: Floats
) -> tuple[Floats, Floats]:
    """The gradient and Hessian among variables whose groups are off zero, or have no threshold."""
    squares = rules[:, SPREAD] ** 2
    lengths = np.sqrt(np.bincount(starts, squares * coef * coef))[starts]
    lengths[lengths == 0] = 1.0
    firmness, ridge = alpha * rules[:, L1] / lengths, alpha * rules[:, L2]
    gradient = (firmness + ridge) * squares * coef
    firmness *= rules[:, GROUP] > 1  # a single variable's two terms would cancel
    along = np.sqrt(firmness) * squares * coef / lengths
    hessian = np.outer(along, -along) * (starts[:, None] == starts)
    hessian.flat[:: len(coef) + 1] += (firmness + ridge) * squares
    return gradient, hessian


def newton_change(
    hessian: Floats, rules: Floats, alpha: float, coef: Floats, descent: Floats
) -> Floats:
    """A step that lowers a quadratic model's objective, or else zeros. No zero group moves."""
    starts = group_starts(rules)
    is_live = (np.bincount(starts, coef != 0)[starts] > 0) | (rules[:, L1] == 0)
    (free,) = np.nonzero(is_live & (rules[:, LOW] < coef) & (coef < rules[:, HIGH]))
    step = np.zeros(len(coef))
    if not len(free):
        return step
    gradient, bend = penalty_derivatives(rules[free], starts[free], alpha, coef[free])
    root = factorise(hessian[np.ix_(free, free)] + bend, _LEAST_PIVOT)
    step[free] = root.solve((descent[free] - gradient)[None])[0]
    before = penalty_value(rules, True, alpha, coef)
    for share in 0.5 ** np.arange(_MOST_CUTS):
        trial = (coef + share * step).clip(rules[:, LOW], rules[:, HIGH])
        has_turned = np.bincount(starts, trial * coef * rules[:, SPREAD] ** 2)[starts] < 0
        trial[has_turned & (rules[:, L1] > 0) & (rules[:, LOW] <= 0) & (rules[:, HIGH] >= 0)] = 0
        change = trial - coef
        rise = change @ (0.5 * (hessian @ change) - descent) + penalty_value(
            rules, True, alpha, trial
        )
        if rise <= before * (1 + 1e-14):
            return np.asarray(change)
    return np.zeros(len(coef))
