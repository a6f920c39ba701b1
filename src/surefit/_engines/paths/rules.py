"""From the user's penalty, and the columns' spreads in some rows, to each variable's rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._design.scaling import Scaling
from surefit._engines.glm.fitting import deviations_of
from surefit._engines.losses.single import Loss, SquaredLoss
from surefit._engines.losses.softmax import SoftmaxLoss
from surefit._engines.paths.penalty import GROUP, HIGH, L1, L2, LOW, RULE_SIZE, SPREAD, UNIT
from surefit._types import Floats, Integers, Mask


@dataclass(frozen=True)
class Penalty:
    """Each array has an entry for each column, the intercept's too."""

    n_intercepts: int
    l1_ratio: float
    factors: Floats
    low: Floats  # in the user's units
    high: Floats
    group_sizes: Integers
    standardised: Mask
    relax: float = 0.0

    @property
    def is_plain_ridge(self) -> bool:
        is_even = (self.factors[self.n_intercepts :] == 1).all()
        return bool(not self.l1_ratio and is_even and np.isinf([self.low, self.high]).all())

    @property
    def has_groups(self) -> bool:
        return bool(self.group_sizes.max() > 1)


class Spread(NamedTuple):
    """What the rules need to know of the rows that a fit uses."""

    total_weight: float
    mean: Floats  # of each normalised column
    square: Floats
    null_deviance: float
    score_squares: float  # at the null model: the weighted sum of unweighted scores' squares


RuleMaker = Callable[[Spread], Floats]


def n_outputs_of(loss: Loss) -> int:
    """Under a penalty, no class is the reference."""
    return loss.n_classes if isinstance(loss, SoftmaxLoss) else 1


def response_factor(loss: Loss) -> float:
    return loss.factor[0] if isinstance(loss, SquaredLoss) else 1.0


def rules_for(
    penalty: Penalty, scaling: Scaling, loss: Loss, has_intercept: bool, rows: Spread
) -> Floats:
    size, varies = deviations_of(rows.mean, rows.square)
    is_live = varies if has_intercept else size > 0
    is_live[:1] |= has_intercept
    y_factor, n_outputs, ratio = response_factor(loss), n_outputs_of(loss), penalty.l1_ratio
    strength = rows.total_weight * penalty.factors
    l2_share = 1 - ratio
    if isinstance(loss, SquaredLoss) and ratio > 0 and rows.null_deviance > 0:
        l2_share *= y_factor / np.sqrt(rows.null_deviance / rows.total_weight)
    rules, group_sizes = np.empty((len(size), RULE_SIZE)), penalty.group_sizes
    rules[:, L1] = strength * (ratio * y_factor) * np.sqrt(group_sizes)
    rules[:, L2] = strength * l2_share
    rules[:, SPREAD] = np.where(is_live, np.where(penalty.standardised, size, scaling.factor), 1.0)
    to_normalised = y_factor / np.where(is_live, scaling.factor, 1.0)
    rules[:, LOW] = np.where(is_live, penalty.low * to_normalised, 0.0)
    rules[:, HIGH] = np.where(is_live, penalty.high * to_normalised, 0.0)
    size = size if has_intercept else np.sqrt(rows.square)
    rules[:, UNIT] = size * np.sqrt(rows.total_weight * rows.score_squares)
    rules[:, GROUP] = np.where(group_sizes > 1, group_sizes * n_outputs, 1)
    return rules if n_outputs == 1 else rules.repeat(n_outputs, 0)
