"""Naive Bayes and discriminants."""

import numpy as np
import scipy.sparse

import surefit as sf
from benchmarks.checks._draws import in_units, named, pick
from benchmarks.checks._study import Case, Scenario


def _classes(rng, n, gap):
    """Normal rows whose classes lie `gap` apart in each column, and those classes."""
    count, width = pick(rng, 2, 2, 3), rng.integers(3, 8)
    y = rng.choice(count, n, p=rng.dirichlet(np.full(count, 30)))
    means = np.array([gap * rng.permutation(count) for _ in range(width)]).T
    return rng.standard_normal((n, width)), means[y], y


def _words(rng, n):
    y, rates = rng.integers(2, size=n), rng.uniform(0.08, 0.2, (2, 30))
    return rng.random((n, 30), np.float32) < rates[y], y


def sound(rng, n):
    if rng.random() < 0.2:
        present, y = _words(rng, n)
        return Case(sf.BernoulliNB(), scipy.sparse.csr_array(present), y)
    noise, means, y = _classes(rng, n, rng.uniform(0.6, 1.2))
    model = pick(
        rng, sf.GaussianNB(), sf.LinearDiscriminantAnalysis(), sf.QuadraticDiscriminantAnalysis()
    )
    if not isinstance(model, sf.LinearDiscriminantAnalysis):
        noise *= rng.uniform(0.7, 1.4, (3, noise.shape[1]))[y]
    if not isinstance(model, sf.GaussianNB):
        noise[:, 1:] += rng.uniform(0, 0.8) * noise[:, :-1]
    return Case(model, in_units(rng, noise + means), y)


def repeated_columns(rng, n):
    copies = rng.integers(4, 8)
    if rng.random() < 0.3:
        present, y = _words(rng, n)
        word = rng.random(n) < np.where(y, 0.65, 0.3)
        x = np.c_[np.tile(word[:, None], copies) ^ (rng.random((n, copies)) < 0.02), present]
        model, table = sf.BernoulliNB(), named(x.astype(np.int8))
    else:
        noise, means, y = _classes(rng, n, 0.5)
        x = np.c_[
            (noise + 2 * means)[:, :1] + 0.2 * rng.standard_normal((n, copies)),
            (noise + means)[:, 1:],
        ]
        model, table = sf.GaussianNB(), in_units(rng, x)
    return Case(model, table, y, tuple(f"x{j}" for j in range(copies)))


def one_wide_class(rng, n):
    noise, means, y = _classes(rng, n, 0.4)
    j = rng.integers(noise.shape[1])
    noise[y == 0, j] *= rng.uniform(3.5, 6)
    return Case(sf.LinearDiscriminantAnalysis(), in_units(rng, noise + means), y, (f"x{j}",))


def wild_column(rng, n):
    """The most telling column is log-normal, or has Cauchy noise."""
    noise, means, y = _classes(rng, n, 0.3)
    x, j = noise + means, rng.integers(noise.shape[1])
    x[:, j] = pick(rng, np.exp(1.5 * (noise[:, j] + 2 * y)), 3.0 * y + rng.standard_cauchy(n))
    model = pick(
        rng, sf.GaussianNB(), sf.LinearDiscriminantAnalysis(), sf.QuadraticDiscriminantAnalysis()
    )
    return Case(model, named(x), y, (f"x{j}",))


SCENARIOS = [
    Scenario("sound generative", None, sound),
    Scenario("redundant_evidence", "redundant_evidence", repeated_columns),
    Scenario("unequal_covariance", "unequal_covariance", one_wide_class),
    Scenario("heavy_tails", "heavy_tails", wild_column),
]
