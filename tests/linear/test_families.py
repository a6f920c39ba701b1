"""Families and links: the same functions under NumPy, array-api-strict and Numba."""

import math

import array_api_strict
import mpmath
import numba
import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import close, mixed_frame

import surefit as sf
from surefit._runtime import scalar
from surefit.errors import ModelFileError, SurefitError
from surefit.families import FAMILIES, LINKS, Family, family_named

PAIRS = [
    *((name, None, {}) for name in FAMILIES),
    *(("binomial", link, {}) for link in ("probit", "cloglog", "log")),
    *(("gamma", link, {}) for link in ("identity", "inverse")),
    ("inverse_gaussian", "inverse_squared", {}),
    ("poisson", "sqrt", {}),
    ("tweedie", None, {"power": 2.5}),
    ("negative_binomial", None, {"theta": 3.0}),
]
EVERY_FAMILY = pytest.mark.parametrize(
    "family", [family_named(name, link, **options) for name, link, options in PAIRS], ids=repr
)


def points(family):
    rng = np.random.default_rng(0)
    y = rng.uniform(0.05, 0.95, 40) * (1 if family.support[1] == 1 else 5)
    if family.closed:
        y[:5], y[5:10] = 0, 1
    mu = rng.uniform(0.05, 0.95, 40)
    return y, np.array([family.link.apply(value) for value in mu]), mu


def terms(family, y, eta):
    with np.errstate(all="ignore"):
        return family.terms(np, y, eta)


@EVERY_FAMILY
def test_derivatives(family):
    y, eta, mu = points(family)
    here, step = terms(family, y, eta), 1e-6 * np.abs(eta)
    above, below = terms(family, y, eta + step), terms(family, y, eta - step)
    close(family.link.inverse(eta), mu)
    close(here.score, (below.deviance - above.deviance) / (4 * step), 1e-5, 1e-7)
    close(here.observed, (below.score - above.score) / (2 * step), 1e-5, 1e-7)
    at_mean = terms(family, mu, eta)
    close(at_mean.deviance, 0, 0, atol=1e-12)
    close(at_mean.observed, here.expected)
    close(here.pearson, here.score**2 / here.expected)


@EVERY_FAMILY
def test_same_under_array_api_strict(family):
    y, eta, _ = points(family)
    xp = array_api_strict
    with np.errstate(all="ignore"):
        strict = family.terms(xp, xp.asarray(y), xp.asarray(eta))
    for found, expected in zip(strict, terms(family, y, eta), strict=True):
        close(np.from_dlpack(found), expected, 1e-14)


@EVERY_FAMILY
def test_same_under_numba(family):
    function, parameter = family.terms_function, family.parameter
    compiled = numba.njit(lambda y, eta: function(scalar, y, eta, parameter))
    y, eta, _ = points(family)
    found = np.array([compiled(*pair) for pair in zip(y, eta, strict=True)]).T
    close(found, terms(family, y, eta), 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("link", "log_cdf"),
    [
        ("logit", scipy.special.log_expit),
        ("probit", scipy.special.log_ndtr),
        ("cloglog", lambda eta: [mpmath.log(-mpmath.expm1(-mpmath.exp(e))) for e in eta]),
    ],
)
def test_links_keep_their_digits_in_the_tails(link, log_cdf):
    eta = np.r_[-np.geomspace(1e-3, 900, 60), 0, np.geomspace(1e-3, 1, 10)]
    found = terms(family_named("binomial", link), np.ones(len(eta)), eta)
    close(found.deviance, -2 * np.array(log_cdf(eta), float), 1e-13)
    assert np.isfinite(found.observed).all()
    assert (found.score > 0).all()


def test_probit_gradient_far_from_the_fit():
    eta = np.array([-5.0, -30, -200])
    hazard = np.exp(scipy.stats.norm.logpdf(eta) - scipy.special.log_ndtr(eta))
    close(terms(family_named("binomial", "probit"), np.ones(3), eta).score, hazard, 1e-10)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_vectorised_maths_matches_the_c_library(name):
    function = getattr(scalar, name)
    compiled = numba.njit(lambda values: np.array([function(value) for value in values]))
    sizes = np.r_[np.geomspace(1e-300, 705, 20_000), np.random.default_rng(0).uniform(0, 3, 20_000)]
    x = np.r_[sizes, -sizes, 0, 1e-310, 709.7, 710, 1e308, -1e308, -1, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        close(compiled(x), getattr(np, name)(x), 5e-16, atol=1e-322)


def exponential_deviance(xp, y, mean, _):
    return 2.0 * (mean.log - xp.log(y) + y / mean.value - 1.0)


def exponential_variance(xp, mean, _):
    return mean.value * mean.value


def test_a_family_of_ones_own(tmp_path):
    frame = mixed_frame()
    family = Family(
        "exponential", LINKS["log"], exponential_deviance, exponential_variance,
        support=(0, math.inf), closed=False, fixed_dispersion=True,
    )  # fmt: skip
    own = sf.GLM(family, formula="amount ~ x + g").fit(frame)
    gamma = sf.GLM("gamma", formula="amount ~ x + g").fit(frame).summary()
    found = own.summary().coefficients
    close(found.estimate, gamma.coefficients.estimate, 1e-7)
    close(found.std_error * gamma.dispersion**0.5, gamma.coefficients.std_error, 1e-7)
    with pytest.raises(ModelFileError, match="never code"):
        own.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_family_that_cannot_be_compiled():
    family = Family(
        "odd", LINKS["log"], lambda xp, y, m, k: scipy.stats.norm.pdf(y), exponential_variance
    )
    with pytest.raises(SurefitError, match="cannot be compiled"):
        sf.GLM(family, formula="amount ~ x").fit(mixed_frame())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"family": "poisson", "link": "logit"}, "for probabilities"),
        ({"family": "tweedie", "power": 0.5}, "at least 1"),
        ({"family": "gamma", "power": 1.5}, "applies to the tweedie"),
        ({"family": "negative_binomial", "theta": 0}, "positive"),
    ],
)
def test_bad_families_are_refused(arguments, message):
    with pytest.raises(SurefitError, match=message):
        family_named(**arguments)
