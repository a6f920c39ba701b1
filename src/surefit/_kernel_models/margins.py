"""What `SVC` and `LinearSVC` share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._base.docstrings import documenting
from surefit._base.estimator import Training
from surefit._base.point_model import Outcome, PointClassifier, weights_of
from surefit._base.responses import read_classes
from surefit._runtime.messages import listed, require_number, warn
from surefit._types import Array, Floats, Integers
from surefit.errors import ConvergenceWarning, SurefitError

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

    def _saved_parameters(self) -> dict[str, Any]:
        given = getattr(self, "class_weight", None)  # JSON would turn a dict's labels into text
        pairs = {"class_weight": tuple(given.items())} if isinstance(given, dict) else {}
        return super()._saved_parameters() | pairs

    def _class_factors(self, outcome: Outcome, totals: Array) -> Floats:
        given = getattr(self, "class_weight", None)
        if given is None:
            return np.ones(len(totals))
        if isinstance(given, str) and given == "balanced":
            return np.asarray(totals.mean() / totals)
        if not isinstance(given, dict | tuple):
            raise SurefitError(f"class_weight={given!r} must be 'balanced' or a dict.")
        factors = dict(given)
        unknown = [label for label in factors if label not in outcome.classes]
        if unknown and not factors.keys() >= set(outcome.classes):
            raise SurefitError(
                f"class_weight names {listed(unknown)}, but the classes are "
                f"{listed(outcome.classes)}."
            )
        for label, factor in factors.items():
            require_number(f"class_weight[{label!r}]", factor, 0, ends="()")
        return np.array([factors.get(label, 1.0) for label in outcome.classes], np.float64)

    def _read_costs(self, training: Training) -> tuple[Outcome, Integers, Floats]:
        """The classes, and each row's code and cost."""
        require_number("C", self.C, 0, ends="()")
        (codes, classes), dtype = read_classes(training, type(self).__name__)
        outcome, weight = Outcome(classes, dtype), weights_of(training.sample)
        factors = self._class_factors(outcome, np.bincount(codes, weight))
        return outcome, codes, self.C * factors[codes] * weight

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
