"""Random tables for the linear and supervised scenarios: varied in width, shape and correlation."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

import surefit as sf

_SHAPES = (
    lambda z: z,
    lambda z: (scipy.special.ndtr(z) - 0.5) * 12**0.5,  # uniform
    lambda z: (np.exp(z / 2) - 1.133) / 0.604,  # skewed
)


class Design(NamedTuple):
    frame: pd.DataFrame  # in arbitrary units
    z: dict[str, np.ndarray]  # its numeric columns, standardised
    eta: np.ndarray  # a linear predictor with a standard deviation of 1

    def pick(self, rng: np.random.Generator, count: int = 1) -> tuple[str, ...]:
        return tuple(rng.choice(list(self.z), count, replace=False).tolist())


def design(rng: np.random.Generator, n: int) -> Design:
    """4 to 12 numeric columns, correlated by up to 0.6, and in half of the runs a factor."""
    width, correlation = rng.integers(4, 13), rng.choice([0, 0.3, 0.6])
    common, z = rng.normal(size=n) * correlation**0.5, {}
    for k in range(width):
        shape = _SHAPES[rng.integers(len(_SHAPES))]
        z[f"x{k}"] = shape(common + rng.normal(size=n) * (1 - correlation) ** 0.5)
    eta = sum(rng.choice([-1, 1]) * rng.uniform(0.3, 1) * values for values in z.values())
    columns = {k: (v + rng.choice([0, 6])) * 10.0 ** rng.integers(-2, 4) for k, v in z.items()}
    if rng.random() < 0.5:
        n_levels = rng.integers(2, 7)
        codes = rng.choice(n_levels, n, p=rng.dirichlet(np.full(n_levels, 20)))
        columns["g"] = pd.Categorical.from_codes(codes, list("abcdef"[:n_levels]))
        eta = eta + rng.normal(size=n_levels)[codes] / 2
    return Design(pd.DataFrame(columns), z, (eta - eta.mean()) / eta.std())


def respond(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    """A unit of `eta` is the noise's standard deviation, 1.2 in log-odds, or 0.4 in log mean."""
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    if family == "binomial":
        return (rng.random(len(eta)) < scipy.special.expit(1.2 * eta)).astype(int)
    if family == "multinomial":
        return np.argmax(np.outer(eta, [0, -1, 1]) + rng.gumbel(size=(len(eta), 3)), axis=1)
    mean = np.exp(1 + 0.4 * eta)
    if family == "gamma":
        return rng.gamma(5, mean / 5)
    if family == "tweedie":
        return rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)
    return rng.poisson(mean * (1 if family == "poisson" else rng.gamma(2, 0.5, len(eta))))


def linear_model(family: str, **settings):
    if family in ("binomial", "multinomial"):
        return sf.LogisticRegression(**settings)
    return sf.LinearRegression(**settings) if family == "gaussian" else sf.GLM(family, **settings)
