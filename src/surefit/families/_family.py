"""A response distribution, and the terms of its loss that every solver uses."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from surefit._runtime.compiling import inline
from surefit._types import Floats
from surefit.families._links import Link, Mean

TermsFunction = Callable[[Any, Any, Any, float], "Terms"]


class Terms(NamedTuple):
    """One row's part in the fit, at unit weight. Derivatives are in the linear predictor."""

    deviance: Any  # NaN where the mean is outside the family's range
    score: Any  # minus the first derivative of half the deviance
    observed: Any  # its second derivative
    expected: Any  # the mean of `observed` under the model
    pearson: Any  # the squared residual over the variance


@dataclass(frozen=True)
class Family:
    """A response distribution. Pass one of your own as `GLM(family)`.

    The functions take an array namespace `xp`, and are compiled with Numba. They may use
    arithmetic, comparisons and `xp.exp`, `expm1`, `log`, `log1p`, `sqrt`, `pow`, `abs`, `minimum`,
    `maximum` and `where`, but no `if`.

    Parameters
    ----------
    name : str
    link : Link
        One of `LINKS`, or your own.
    deviance : callable
        `deviance(xp, y, mean, parameter)`: the unit deviance, given a `Mean`.
    variance : callable
        `variance(xp, mean, parameter)`: the variance at unit dispersion.
    variance_slope : callable, optional
        Its derivative in the mean. Without it, fitting uses Fisher scoring and takes more steps.
    support : (float, float)
        The mean lies strictly between these.
    closed : bool
        Whether the response may equal an end of `support`.
    parameter : float
        Passed to the functions. Changing it needs no new compile.
    fixed_dispersion : bool
        Whether the dispersion is 1, rather than estimated.
    log_likelihood : callable, optional
        `log_likelihood(y, weight, deviance, n, parameter)` on NumPy arrays, where `weight` may be
        None and `n` counts observations. Without it the summary has no AIC or BIC.
    power : float, optional
        p, if the variance is `mean ** p`.

    Examples
    --------
    >>> from surefit.families import LINKS, Family
    >>> def deviance(xp, y, mean, parameter):
    ...     return 2.0 * (mean.log - xp.log(y) + y / mean.value - 1.0)
    >>> def variance(xp, mean, parameter):
    ...     return mean.value * mean.value
    >>> Family("exponential", LINKS["log"], deviance, variance, support=(0, float("inf")),
    ...        closed=False, fixed_dispersion=True)
    Family('exponential', link='log')
    """

    name: str
    link: Link
    deviance: Callable[[Any, Any, Mean, float], Any]
    variance: Callable[[Any, Mean, float], Any]
    variance_slope: Callable[[Any, Mean, float], Any] | None = None
    support: tuple[float, float] = (-math.inf, math.inf)
    closed: bool = True
    parameter: float = 0.0
    fixed_dispersion: bool = False
    log_likelihood: Callable[[Floats, Floats | None, float, float, float], float] | None = None
    power: float | None = None

    def __repr__(self) -> str:
        return f"Family({self.name!r}, link={self.link.name!r})"

    def terms(self, xp: Any, y: Any, eta: Any) -> Terms:
        """The loss and its derivatives for arrays of the namespace `xp`."""
        return self.terms_function(xp, y, eta, self.parameter)

    @property
    def terms_function(self) -> TermsFunction:
        """`terms` as a function of `(xp, y, eta, parameter)` that kernels can call too."""
        low, high = self.support
        functions = (self.link.mean, self.deviance, self.variance, self.variance_slope)
        return _terms_function(*functions, float(low), float(high))

    @property
    def is_convex(self) -> bool:
        """Whether the observed information is known never to be negative."""
        if self.link.name == "log":
            return self.name == "negative_binomial" or 1 <= (self.power or 0) <= 2
        return self.name == "binomial" and self.link.name in ("logit", "probit", "cloglog")

    def allows(self, y: Any) -> Any:
        low, high = self.support
        return (y >= low) & (y <= high) if self.closed else (y > low) & (y < high)


jitable = functools.cache(inline)


def _no_slope(xp: Any, mean: Mean, parameter: float) -> Any:
    return 0.0


@functools.cache
def _terms_function(
    mean_of: Any, deviance_of: Any, variance_of: Any, slope_of: Any, low: float, high: float
) -> TermsFunction:
    knows_slope = float(slope_of is not None)
    slope_of = slope_of or _no_slope
    for function in (mean_of, deviance_of, variance_of, slope_of):
        jitable(function)

    @inline
    def terms(xp: Any, y: Any, eta: Any, parameter: float) -> Terms:
        mean = mean_of(xp, eta)
        precision = 1.0 / variance_of(xp, mean, parameter)
        residual = y - mean.value
        inside = mean.value > low
        if high == 1.0:  # a probability: its distance from 1 is known better than it is itself
            residual = xp.where(y == 1.0, mean.complement, residual)
            inside = inside & (mean.complement > 0.0)
        else:
            inside = inside & (mean.value < high)
        gain = mean.slope * precision
        gain_slope = mean.curvature * precision - gain * gain * slope_of(xp, mean, parameter)
        return Terms(
            xp.where(inside, deviance_of(xp, y, mean, parameter), xp.nan),
            residual * gain,
            mean.slope * gain - knows_slope * residual * gain_slope,
            mean.slope * gain,
            residual * residual * precision,
        )

    return terms
