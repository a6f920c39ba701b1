"""What `SVC` and `LinearSVC` share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._base.docstrings import documenting
from surefit._base.inputs import Training
from surefit._base.point_model import Outcome, PointClassifier, weights_of
from surefit._runtime.messages import require_number, warn
from surefit._types import Floats, Integers
from surefit.errors import ConvergenceWarning

document_costs = documenting(
    """C : float, default=1
        The cost of each unit by which a row falls short of the margin.
    class_weight : dict or "balanced", optional
        Multiplies `C` for each class. "balanced" gives all classes the same total weight.""",
    "costs",
)


@dataclass(eq=False, repr=False)
class MarginClassifier(PointClassifier):
    C: float = 1.0

    def _read_costs(self, training: Training) -> tuple[Outcome, Integers, Floats]:
        """The classes, and each row's code and cost."""
        require_number("C", self.C, 0, ends="()")
        (codes, classes), dtype = self._read_classes(training)
        outcome, weight = Outcome(classes, dtype), weights_of(training.sample)
        if (factors := training.inputs.class_factors) is not None:
            weight *= factors[codes]
        return outcome, codes, self.C * weight

    def _warn_unless_solved(self, worst: float, tol: float, measure: str) -> None:
        if not worst <= tol:
            warn(
                f"{type(self).__name__} stopped with a {measure} of {worst:.2g}, above "
                f"tol={tol:g}. Lower C, standardize the columns, or raise max_iter.",
                ConvergenceWarning,
            )

    def decision_function(self, X: Any) -> Floats:
        """A score for each class. With two, one signed score, which is 1 on the second's margin."""
        with self._new_points(X) as (rows, points):
            return rows.spread(self._scores(points))


def margins_of(squared_norms: Floats) -> Any:
    with np.errstate(divide="ignore"):
        return one_or_all(2 / np.sqrt(squared_norms))


def one_or_all(values: Any) -> Any:
    return values[0].item() if len(values) == 1 else np.array(values)
