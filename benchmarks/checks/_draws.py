"""Tables of varied width, shape and units, for the scenarios of models other than linear ones."""

import pandas as pd
import scipy.special


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def standard(rng, n, width, shapes=("normal", "uniform", "skewed")):
    """Columns of mean 0 and variance 1, all of one shape."""
    shape, size = pick(rng, *shapes), (n, width)
    if shape == "normal":
        return rng.standard_normal(size)
    return (
        (rng.random(size) - 0.5) * 12**0.5
        if shape == "uniform"
        else (rng.gamma(6, size=size) - 6) / 6**0.5
    )


def named(z):
    return pd.DataFrame(z, columns=[f"x{j}" for j in range(z.shape[1])], copy=False)


def in_units(rng, z):
    """As a frame whose columns have origins and units of their own."""
    units = 10.0 ** rng.uniform(-2, 3, z.shape[1])
    return named((z + rng.uniform(0, 5, z.shape[1])) * units)


def response(rng, signal, has_classes, noise=1.0):
    """The signal plus normal noise; or classes, whose log-odds are twice their ratio."""
    if has_classes:
        return rng.random(len(signal)) < scipy.special.expit(2 * signal / noise)
    return signal + noise * rng.standard_normal(len(signal))
