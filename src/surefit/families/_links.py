"""Link functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from surefit._runtime.compiling import inline
from surefit._types import Floats
from surefit.families._special import mills_ratio

# Means stay this far from 0 and 1, so that ratios of them are defined. Their logarithms are exact.
_FLOOR = 1e-100
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Mean(NamedTuple):
    """The mean `mu` at a linear predictor `eta`, in the forms that stay accurate in the tails.

    Compiled code computes only the fields that a family reads.
    """

    value: Any
    slope: Any  # d mu / d eta
    curvature: Any  # d slope / d eta
    log: Any
    complement: Any  # 1 - mu
    log_complement: Any


@dataclass(frozen=True)
class Link:
    """A link function.

    Parameters
    ----------
    name : str
    apply : callable
        `apply(mu)` is the linear predictor of one float. It is used for starting values.
    mean : callable
        `mean(xp, eta)` gives a `Mean`, with a NaN value where `eta` is not allowed.
    limits : (float, float)
        The mean as `eta` goes to minus and plus infinity.
    unitless : bool
        Whether `eta` is on a log-like scale, which the response's unit shifts but never stretches.
    """

    name: str
    apply: Callable[[float], float]
    mean: Callable[[Any, Any], Mean]
    limits: tuple[float, float] = (-math.inf, math.inf)
    unitless: bool = False

    def __repr__(self) -> str:
        return f"Link({self.name!r})"

    def inverse(self, eta: Floats) -> Floats:
        """The means of a NumPy array of predictors."""
        with np.errstate(all="ignore"):
            if self.mean in _INVERSES:
                return np.asarray(_INVERSES[self.mean](eta))
            return np.asarray(self.mean(np, eta).value)

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """The means of a NumPy array of predictors, their slopes and their curvatures."""
        if self.mean is _identity:
            return eta, np.ones(eta.shape), np.zeros(eta.shape)
        with np.errstate(all="ignore"):
            if self.mean is _log:
                return (mu := np.exp(eta)), mu, mu
            value, slope, curvature, *_ = self.mean(np, eta)
        return value, slope, curvature


@inline
def plain_mean(xp: Any, value: Any, slope: Any, curvature: Any) -> Mean:
    """A `Mean` whose other fields follow directly from its value."""
    return Mean(value, slope, curvature, xp.log(value), 1.0 - value, xp.log1p(-value))


def _identity(xp: Any, eta: Any) -> Mean:
    return plain_mean(xp, eta, 0.0 * eta + 1.0, 0.0 * eta)


def _log(xp: Any, eta: Any) -> Mean:
    mu = xp.maximum(xp.exp(eta), _FLOOR)
    complement = -xp.expm1(eta)
    return Mean(mu, mu, mu, eta, complement, xp.log(complement))


def _sqrt(xp: Any, eta: Any) -> Mean:
    return plain_mean(xp, xp.where(eta > 0.0, eta * eta, xp.nan), 2.0 * eta, 0.0 * eta + 2.0)


def _inverse(xp: Any, eta: Any) -> Mean:
    mu = 1.0 / eta
    return plain_mean(xp, mu, -mu * mu, 2.0 * mu * mu * mu)


def _inverse_squared(xp: Any, eta: Any) -> Mean:
    mu = 1.0 / xp.sqrt(eta)
    cube = mu * mu * mu
    return plain_mean(xp, mu, -0.5 * cube, 0.75 * cube * mu * mu)


@inline
def _symmetric_mean(
    xp: Any, eta: Any, tail: Any, log_tail: Any, log_body: Any, slope: Any, curvature: Any
) -> Mean:
    """For a distribution function with F(-eta) = 1 - F(eta), given its smaller side."""
    upper = eta > 0.0
    return Mean(
        xp.where(upper, 1.0 - tail, tail),
        slope,
        curvature,
        xp.where(upper, log_body, log_tail),
        xp.where(upper, tail, 1.0 - tail),
        xp.where(upper, log_tail, log_body),
    )


def _logit(xp: Any, eta: Any) -> Mean:
    odds = xp.maximum(xp.exp(-xp.abs(eta)), _FLOOR)
    tail, log_body = odds / (1.0 + odds), -xp.log1p(odds)
    slope = tail * (1.0 - tail)
    curvature = slope * xp.where(eta > 0.0, 2.0 * tail - 1.0, 1.0 - 2.0 * tail)
    return _symmetric_mean(xp, eta, tail, log_body - xp.abs(eta), log_body, slope, curvature)


def _probit(xp: Any, eta: Any) -> Mean:
    log_density, mills = -0.5 * eta * eta - _LOG_ROOT_TWO_PI, mills_ratio(xp.abs(eta))
    density = xp.maximum(xp.exp(log_density), _FLOOR)
    tail, log_tail = density * mills, log_density + xp.log(mills)
    return _symmetric_mean(xp, eta, tail, log_tail, xp.log1p(-tail), density, -eta * density)


def _cloglog(xp: Any, eta: Any) -> Mean:
    # The information is about hazard^2 * survival, which must stay negligible above the floor.
    hazard = xp.maximum(xp.exp(xp.minimum(eta, 60.0)), _FLOOR)
    mu, survival = -xp.expm1(-hazard), xp.maximum(xp.exp(-hazard), _FLOOR)
    slope = hazard * survival
    log_mu = xp.where(eta < -40.0, eta, xp.log(mu))
    return Mean(mu, slope, slope * (1.0 - hazard), log_mu, survival, -hazard)


def _apply_cloglog(mu: float) -> float:
    return math.log(-math.log1p(-mu))


def _apply_inverse(mu: float) -> float:
    return 1 / mu


def _apply_inverse_squared(mu: float) -> float:
    return 1 / mu**2


# Predictions need one field of a `Mean`, and NumPy would compute them all.
_INVERSES: dict[Any, Any] = {_identity: np.asarray, _log: np.exp, _logit: scipy.special.expit}

LINKS = {
    link.name: link
    for link in (
        Link("identity", float, _identity),
        Link("log", math.log, _log, (0.0, math.inf), unitless=True),
        Link("logit", scipy.special.logit, _logit, (0.0, 1.0), unitless=True),
        Link("probit", scipy.special.ndtri, _probit, (0.0, 1.0), unitless=True),
        Link("cloglog", _apply_cloglog, _cloglog, (0.0, 1.0), unitless=True),
        Link("inverse", _apply_inverse, _inverse, (-math.inf, 0.0)),
        Link("inverse_squared", _apply_inverse_squared, _inverse_squared, (-math.inf, 0.0)),
        Link("sqrt", math.sqrt, _sqrt),
    )
}
