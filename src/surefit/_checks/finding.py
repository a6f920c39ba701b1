"""One thing that is wrong with a model, and what to do about it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from sklearn.base import clone

from surefit.errors import SurefitError

Severity = Literal["high", "medium", "low"]
Breaks = Literal["predictions", "scores", "coefficients", "errors"]

SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")
BREAKS: tuple[Breaks, ...] = ("predictions", "scores", "coefficients", "errors")

# Each check's chance of a false alarm, over all the columns that it tries. A model meets up to
# twenty checks, and should pass them all in nineteen runs of twenty.
LEVEL = 0.002


class Skip(Exception):
    """A check suits the model, but cannot be made on these rows. The message says why."""


def graded(size: float, medium: float, high: float = math.inf) -> Severity:
    return "high" if size >= high else "medium" if size >= medium else "low"


@dataclass(frozen=True)
class Finding:
    """A violated assumption, for which there is both evidence and a size that matters.

    Attributes
    ----------
    code : str
        The check that found it; docs/checks.md lists them.
    severity : {"high", "medium", "low"}
    columns : tuple of str
        The columns concerned, the worst first; none if it concerns the whole model.
    statistic : float
        Its size, which `message` puts into words.
    message, remedy : str
    breaks : {"predictions", "scores", "coefficients", "errors"}
        The worst that it harms. "scores" are estimates of how well the model will do, and "errors"
        are standard errors, tests and intervals.
    arguments : dict
        The remedy as arguments of `set_params`, where it is one.
    rows : tuple of int
        The positions of the rows concerned, where they are few.
    """

    code: str
    severity: Severity
    columns: tuple[str, ...]
    statistic: float
    message: str
    remedy: str
    _: KW_ONLY
    breaks: Breaks
    draw: Callable[[Any], object] = field(repr=False, compare=False)
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)
    rows: tuple[int, ...] = ()
    # For a remedy that is another model: makes it from an unfitted copy of this one.
    rebuild: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)

    def plot(self, ax: Any = None) -> Any:
        """Draw the evidence on Matplotlib axes, which it makes if none are given, and returns."""
        from surefit.plot._axes import new_axes  # a saved model holds findings, but no plots

        ax = new_axes(ax)
        self.draw(ax)
        return ax

    def apply(self, model: Any) -> Any:
        """An unfitted copy of the model that was checked, with the remedy applied."""
        if not self.arguments and self.rebuild is None:
            raise SurefitError(f"No argument of the model mends {self.code}. {self.remedy}")
        copy = clone(model).set_params(**self.arguments)
        return copy if self.rebuild is None else self.rebuild(copy)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold. A statistic that is not finite becomes None."""
        return {
            "code": self.code,
            "severity": self.severity,
            "breaks": self.breaks,
            "columns": list(self.columns),
            "statistic": float(self.statistic) if math.isfinite(self.statistic) else None,
            "message": self.message,
            "remedy": self.remedy,
            "arguments": dict(self.arguments),
            "rows": list(self.rows),
        }


def spelled(arguments: Mapping[str, Any]) -> str:
    """`cov='HC3', lags=4`."""
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
