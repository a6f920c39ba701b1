"""The built-in families."""

import dataclasses
import functools
import math
from numbers import Real
from typing import Any

from surefit._runtime.compiling import inline
from surefit._runtime.messages import suggestion
from surefit.errors import SurefitError
from surefit.families import _likelihoods as likelihoods
from surefit.families._family import Family
from surefit.families._links import LINKS, Link, Mean

_POSITIVE = (0.0, math.inf)
_DEFAULT_TWEEDIE_POWER = 1.5


@inline
def _times_log_ratio(xp: Any, y: Any, log_mean: Any) -> Any:
    """y * log(y / mean), which is 0 at y = 0."""
    return xp.where(y > 0.0, y * (xp.log(y) - log_mean), 0.0)


def _gaussian_deviance(xp: Any, y: Any, mean: Mean, _: float) -> Any:
    return (y - mean.value) * (y - mean.value)


def _binomial_deviance(xp: Any, y: Any, mean: Mean, _: float) -> Any:
    failures = _times_log_ratio(xp, 1.0 - y, mean.log_complement)
    return 2.0 * (_times_log_ratio(xp, y, mean.log) + failures)


def _poisson_deviance(xp: Any, y: Any, mean: Mean, _: float) -> Any:
    return 2.0 * (_times_log_ratio(xp, y, mean.log) - (y - mean.value))


def _negative_binomial_deviance(xp: Any, y: Any, mean: Mean, theta: float) -> Any:
    excess = (y - mean.value) / (mean.value + theta)
    log_ratio = xp.where(
        excess > -0.5, xp.log1p(excess), xp.log((y + theta) / (mean.value + theta))
    )
    return 2.0 * (_times_log_ratio(xp, y, mean.log) - (y + theta) * log_ratio)


def _gamma_deviance(xp: Any, y: Any, mean: Mean, _: float) -> Any:
    ratio = y / mean.value
    return 2.0 * (ratio - 1.0 - xp.log(ratio))


def _inverse_gaussian_deviance(xp: Any, y: Any, mean: Mean, _: float) -> Any:
    relative = (y - mean.value) / mean.value
    return relative * relative / y


def _tweedie_deviance(xp: Any, y: Any, mean: Mean, power: float) -> Any:
    # With expm1, nothing is lost as the power nears 1 or 2.
    ratio = y / mean.value
    log_ratio = xp.log(ratio)
    first = xp.where(y > 0.0, ratio * xp.expm1((1.0 - power) * log_ratio) / (1.0 - power), 0.0)
    second = xp.expm1((2.0 - power) * log_ratio) / (2.0 - power)
    return 2.0 * xp.exp((2.0 - power) * mean.log) * (first - second)


def _constant(xp: Any, mean: Mean, _: float) -> Any:
    return 1.0


def _zero(xp: Any, mean: Mean, _: float) -> Any:
    return 0.0


def _linear(xp: Any, mean: Mean, _: float) -> Any:
    return mean.value


def _square(xp: Any, mean: Mean, _: float) -> Any:
    return mean.value * mean.value


def _square_slope(xp: Any, mean: Mean, _: float) -> Any:
    return 2.0 * mean.value


def _cube(xp: Any, mean: Mean, _: float) -> Any:
    return mean.value * mean.value * mean.value


def _cube_slope(xp: Any, mean: Mean, _: float) -> Any:
    return 3.0 * mean.value * mean.value


def _power(xp: Any, mean: Mean, power: float) -> Any:
    return xp.exp(power * mean.log)  # with the log link, that takes no logarithm


def _power_slope(xp: Any, mean: Mean, power: float) -> Any:
    return power * xp.exp(power * mean.log) / mean.value


def _binomial_variance(xp: Any, mean: Mean, _: float) -> Any:
    return mean.value * mean.complement


def _binomial_variance_slope(xp: Any, mean: Mean, _: float) -> Any:
    return mean.complement - mean.value


def _negative_binomial_variance(xp: Any, mean: Mean, theta: float) -> Any:
    return mean.value * (1.0 + mean.value / theta)


def _negative_binomial_variance_slope(xp: Any, mean: Mean, theta: float) -> Any:
    return 1.0 + 2.0 * mean.value / theta


_LOG = LINKS["log"]
_QUASIPOISSON = Family(
    "quasipoisson", _LOG, _poisson_deviance, _linear, _constant, _POSITIVE, power=1
)

FAMILIES = {
    family.name: family
    for family in (
        Family(
            "gaussian", LINKS["identity"], _gaussian_deviance, _constant, _zero,
            log_likelihood=likelihoods.gaussian, power=0,
        ),
        Family(
            "binomial", LINKS["logit"], _binomial_deviance,
            _binomial_variance, _binomial_variance_slope, (0.0, 1.0),
            fixed_dispersion=True, log_likelihood=likelihoods.binomial,
        ),
        dataclasses.replace(
            _QUASIPOISSON, name="poisson", fixed_dispersion=True, log_likelihood=likelihoods.poisson
        ),
        _QUASIPOISSON,
        Family(
            "negative_binomial", _LOG, _negative_binomial_deviance,
            _negative_binomial_variance, _negative_binomial_variance_slope, _POSITIVE,
            parameter=1.0, fixed_dispersion=True, log_likelihood=likelihoods.negative_binomial,
        ),
        Family(
            "gamma", _LOG, _gamma_deviance, _square, _square_slope, _POSITIVE,
            closed=False, log_likelihood=likelihoods.gamma, power=2,
        ),
        Family(
            "inverse_gaussian", _LOG, _inverse_gaussian_deviance, _cube, _cube_slope, _POSITIVE,
            closed=False, log_likelihood=likelihoods.inverse_gaussian, power=3,
        ),
        Family(
            "tweedie", _LOG, _tweedie_deviance, _power, _power_slope, _POSITIVE,
            parameter=_DEFAULT_TWEEDIE_POWER, power=_DEFAULT_TWEEDIE_POWER,
        ),
    )
}  # fmt: skip


def is_builtin(family: Family) -> bool:
    """Whether all the code that a kernel would compile for this family is the package's own."""
    functions = (family.link.mean, family.deviance, family.variance, family.variance_slope)
    return all(getattr(f, "__module__", "").startswith("surefit.families.") for f in functions)


def family_named(
    family: str | Family,
    link: str | Link | None = None,
    *,
    power: float | None = None,
    theta: float | None = None,
) -> Family:
    """The family that `GLM` uses for these arguments.

    Examples
    --------
    >>> family_named("binomial", "probit")
    Family('binomial', link='probit')
    """
    chosen = family if isinstance(family, Family) else _look_up("family", family, FAMILIES)
    if power is not None:
        chosen = _with_power(chosen, power)
    if theta is not None:
        chosen = _with_theta(chosen, theta)
    if link is None:
        return chosen
    link = link if isinstance(link, Link) else _look_up("link", link, LINKS)
    if link.limits[1] == 1 and chosen.support[1] > 1 and chosen.name != "gaussian":
        raise SurefitError(
            f"The {link.name} link is for probabilities, not the {chosen.name} family."
        )
    return _with_link(chosen, link)


@functools.lru_cache(maxsize=64)
def _with_link(family: Family, link: Link) -> Family:
    return dataclasses.replace(family, link=link)


def _look_up(what: str, name: Any, known: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name not in known:
        raise SurefitError(f"There is no {what} {name!r}. {suggestion(name, list(known))}")
    return known[name]


def _with_power(family: Family, power: float) -> Family:
    if family.name != "tweedie":
        raise SurefitError(f"power= applies to the tweedie family, not to {family.name}.")
    if not isinstance(power, Real) or not (power == 0 or 1 <= power < math.inf):
        raise SurefitError(
            f"power={power!r} must be 0, at least 1, or 'profile'. Pure premiums use 1 to 2."
        )
    if limit := {0.0: "gaussian", 1.0: "quasipoisson", 2.0: "gamma"}.get(power):
        return dataclasses.replace(
            FAMILIES[limit], name="tweedie", link=family.link, parameter=float(power)
        )
    return dataclasses.replace(family, parameter=float(power), power=float(power), closed=power < 2)


def _with_theta(family: Family, theta: float) -> Family:
    if family.name != "negative_binomial":
        raise SurefitError(f"theta= applies to the negative_binomial family, not to {family.name}.")
    if not isinstance(theta, Real) or not theta > 0:
        raise SurefitError(f"theta={theta!r} must be a positive number, or None to estimate it.")
    if math.isinf(theta):
        return dataclasses.replace(
            FAMILIES["poisson"], name=family.name, link=family.link, parameter=math.inf
        )
    return dataclasses.replace(family, parameter=float(theta))
