"""Sound linear models, and ones with a planted fault."""

from dataclasses import replace

import numpy as np
import scipy.signal

import surefit as sf
from benchmarks.checks._designs import design, linear_model, respond
from benchmarks.checks._study import Case, Scenario

_CURVES = (
    lambda z: z**2,
    np.abs,
    lambda z: np.sin(2 * z),
    lambda z: np.maximum(z, 0),
    lambda z: np.exp(-(z**2)),
)


def _beyond_lines(values, drawn):
    """The part that no column's straight line gives, standardised: what a fault's size means."""
    columns, some = np.column_stack([np.ones(len(values)), *drawn.z.values()]), slice(20_000)
    rest = values - columns @ np.linalg.lstsq(columns[some], values[some])[0]
    return rest / rest.std()


def sound(family, **settings):
    def make(rng, n):
        drawn = design(rng, n)
        return Case(linear_model(family, **settings), drawn.frame, respond(rng, family, drawn.eta))

    return make


def sound_rates(rng, n):
    drawn, years = design(rng, n), rng.uniform(0.05, 1, n)
    claims = rng.poisson(years * np.exp(-0.5 + 0.6 * drawn.eta))
    return Case(sf.GLM("poisson", exposure="years"), drawn.frame.assign(years=years), claims)


def sound_weights(rng, n):
    drawn, weight = design(rng, n), rng.uniform(0.2, 5, n)
    y = drawn.eta + rng.normal(size=n) / np.sqrt(weight)
    return Case(sf.LinearRegression(weights="w"), drawn.frame.assign(w=weight), y)


def sound_spline(rng, n):
    drawn = design(rng, n)
    y = respond(rng, "gaussian", drawn.eta + drawn.z["x0"] ** 2 / 2 + drawn.z["x1"] * drawn.z["x2"])
    model = sf.LinearRegression(formula="y ~ . + I(x0**2) + x1:x2")
    return Case(model, drawn.frame.assign(y=y))


def sound_quantile(rng, n):
    drawn = design(rng, n)
    return Case(sf.QuantileRegression(0.75), drawn.frame, drawn.eta + rng.standard_t(3, n))


def trivia(rng, n):
    """Every assumption is a little wrong, by too little to matter."""
    drawn = design(rng, n)
    z = {name: values.clip(-3, 3) for name, values in drawn.z.items()}
    noise = scipy.signal.lfilter([1], [1, -0.03], rng.standard_t(15, n)) * np.exp(0.03 * z["x0"])
    y = drawn.eta + 0.02 * z["x1"] ** 2 + 0.02 * z["x2"] * z["x3"] + noise
    return Case(sf.LinearRegression(), drawn.frame, y)


def curved(family, size):
    def make(rng, n):
        drawn = design(rng, n)
        (name,) = drawn.pick(rng)
        curve = _beyond_lines(_CURVES[rng.integers(len(_CURVES))](drawn.z[name].clip(-3, 3)), drawn)
        y = respond(rng, family, drawn.eta + size * curve)
        return Case(linear_model(family), drawn.frame, y, (name,))

    return make


def crossed(family, size):
    def make(rng, n):
        drawn = design(rng, n)
        first, second = drawn.pick(rng, 2)
        other = drawn.z[second].clip(-3, 3)
        if "g" in drawn.frame and rng.random() < 0.5:
            second, other = "g", drawn.frame["g"].cat.codes.to_numpy() % 2
        product = _beyond_lines(drawn.z[first].clip(-3, 3) * (other - other.mean()), drawn)
        y = respond(rng, family, drawn.eta + size * product)
        return Case(linear_model(family), drawn.frame, y, (first, second))

    return make


def uneven(rng, n):
    drawn = design(rng, n)
    (name,) = drawn.pick(rng)
    z = drawn.z[name].clip(-3, 3)
    spread = (np.exp(0.4 * z), 0.4 + np.abs(z), 1 + 1.5 * (z > 0))[rng.integers(3)]
    y = drawn.eta + spread / spread.mean() * rng.normal(size=n)
    return Case(sf.LinearRegression(), drawn.frame, y, (name,))


def serial(rng, n):
    drawn = design(rng, n)
    noise = scipy.signal.lfilter([1], [1, -rng.uniform(0.4, 0.8)], rng.normal(size=n))
    frame, y = drawn.frame, drawn.eta + noise / noise.std()
    if rng.random() < 0.5:
        return Case(sf.LinearRegression(), frame, y)
    order = rng.permutation(n)
    return Case(sf.LinearRegression(time="t"), frame.take(order).assign(t=order), y[order], ("t",))


def clustered(rng, n):
    drawn, groups = design(rng, n), rng.integers(n // 10, size=n)
    y = drawn.eta + 0.6 * rng.normal(size=n // 10)[groups] + 0.8 * rng.normal(size=n)
    return Case(sf.LinearRegression(groups="firm"), drawn.frame.assign(firm=groups), y, ("firm",))


def collinear(rng, n):
    drawn, family = design(rng, n), rng.choice(["gaussian", "binomial", "poisson"])
    (name,) = drawn.pick(rng)
    frame = drawn.frame.assign(twin=drawn.z[name] + rng.uniform(0.01, 0.07) * rng.normal(size=n))
    return Case(linear_model(family), frame, respond(rng, family, drawn.eta), (name, "twin"))


def mistyped(rng, n):
    """One value is so wrong that it holds as much of its column's variance as all the others."""
    drawn = design(rng, n)
    (name,) = drawn.pick(rng)
    y, values = (
        respond(rng, "gaussian", drawn.eta + 2 * drawn.z[name]),
        drawn.frame[name].to_numpy(),
    )
    values = values + (np.arange(n) == rng.integers(n)) * values.std() * n**0.5 * rng.uniform(1, 10)
    return Case(sf.LinearRegression(), drawn.frame.assign(**{name: values}), y, (name,))


def without_rows(case, finding):
    kept = np.delete(np.arange(len(case.y)), finding.rows)
    return replace(case, X=case.X.take(kept), y=case.y[kept])


def separated(rng, n):
    drawn, flag = design(rng, n), np.arange(n) < rng.integers(5, n // 20)
    y = np.where(flag, 1, respond(rng, "binomial", drawn.eta))
    return Case(sf.LogisticRegression(), drawn.frame.assign(flag=flag), y, ("flag",))


def overdispersed(rng, n):
    drawn = design(rng, n)
    return Case(sf.GLM("poisson"), drawn.frame, respond(rng, "negative_binomial", drawn.eta))


def zero_inflated(rng, n):
    drawn = design(rng, n)
    y = respond(rng, "poisson", drawn.eta) * (rng.random(n) > rng.uniform(0.2, 0.4))
    return Case(sf.GLM("poisson"), drawn.frame, y)


def skewed(rng, n):
    drawn = design(rng, n)
    return Case(sf.LinearRegression(), drawn.frame, drawn.eta + rng.lognormal(size=n) / 4)


def mislinked(rng, n):
    drawn = design(rng, n)
    eta = drawn.eta.clip(-3, 3)
    if rng.random() < 0.5:
        return Case(sf.LinearRegression(), drawn.frame, np.exp(1 + 0.6 * eta) + rng.normal(size=n))
    mean = drawn.eta - drawn.eta.min() + 0.3
    logs = np.log(mean)
    shape = 0.5**2 / (
        logs.var() * (1 - np.corrcoef(logs, mean)[0, 1] ** 2)
    )  # a miss of half the noise
    return Case(sf.GLM("gamma"), drawn.frame, rng.gamma(shape, mean / shape))


def unexposed(rng, n):
    drawn, name = design(rng, n), str(rng.choice(["exposure", "years", "v"]))
    years = np.exp(rng.uniform(-2.5, 1.5, n))
    y = rng.poisson(years * np.exp(0.5 + 0.4 * drawn.eta))
    return Case(sf.GLM("poisson"), drawn.frame.assign(**{name: years}), y, (name,))


def square(rng, n):
    X = rng.normal(size=(n, int(n * rng.uniform(0.8, 1.25))))
    return Case(sf.LinearRegression(), X, X[:, :20].sum(axis=1) + rng.normal(size=n))


_FAMILIES = (
    "gaussian",
    "binomial",
    "multinomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "tweedie",
)
SCENARIOS = [
    *(Scenario(f"sound {family}", None, sound(family)) for family in _FAMILIES),
    Scenario("sound rates", None, sound_rates),
    Scenario("sound weights", None, sound_weights),
    Scenario("sound curve and product", None, sound_spline),
    Scenario("sound quantile", None, sound_quantile),
    Scenario("trivial faults", None, trivia),
    Scenario("nonlinearity, gaussian", "nonlinearity", curved("gaussian", 0.4)),
    Scenario("nonlinearity, poisson", "nonlinearity", curved("poisson", 0.6)),
    Scenario("nonlinearity, binomial", "nonlinearity", curved("binomial", 0.9)),
    Scenario("interaction, gaussian", "interaction", crossed("gaussian", 0.4)),
    Scenario("interaction, poisson", "interaction", crossed("poisson", 0.6)),
    Scenario("heteroscedasticity", "heteroscedasticity", uneven),
    Scenario("autocorrelation, in time", "autocorrelation", serial),
    Scenario("autocorrelation, in groups", "autocorrelation", clustered),
    Scenario("collinearity", "collinearity", collinear),
    Scenario("influence", "influence", mistyped, mend=without_rows),
    Scenario("separation", "separation", separated),
    Scenario("overdispersion", "overdispersion", overdispersed),
    Scenario("excess_zeros", "excess_zeros", zero_inflated),
    Scenario("non_normal_errors", "non_normal_errors", skewed, (80,)),
    Scenario("wrong_link", "wrong_link", mislinked),
    Scenario("exposure_as_feature", "exposure_as_feature", unexposed),
    Scenario("interpolation_threshold", "interpolation_threshold", square, (500,)),
]
