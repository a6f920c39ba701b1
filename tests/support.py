"""Helpers that several test files share."""

import json
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import surefit as sf
from surefit.errors import SurefitWarning

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).resolve().parents[2] / "shared"
BUNDLED = ("british_doctors", "engel", "penguins")


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}")
    return SHARED / path


def table(name):
    """A real data set: bundled, kept with the tests, or from ../shared."""
    name = name.removesuffix(".parquet")
    if name in BUNDLED:
        return sf.load_example(name)
    local = DATA / f"{name}.parquet"
    return pd.read_parquet(local if local.exists() else shared(f"data/{name}.parquet"))


def reference_fits():
    """R's answers: all of them if ../shared is there, else those on the tables kept here."""
    path = SHARED / "reference/glm.json"
    return json.loads((path if path.exists() else DATA / "glm.json").read_text())


def r_answers():
    """What `data/inference.R` wrote."""
    return json.loads((DATA / "inference.json").read_text())


def close(actual, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol, atol)


def all_coefficients(model):
    return np.r_[model.intercept_, np.ravel(model.coef_)]


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SurefitWarning)
        yield


def mixed_frame(n=300, seed=0):
    """Numbers, factors and roles, with a response for each family."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "g": rng.choice(["ash", "elm", "oak"], n),
            "z": rng.uniform(1, 3, n),
            "h": rng.choice(["u", "v"], n),
            "w": rng.integers(1, 4, n).astype(float),
            "e": rng.uniform(0.5, 2, n),
        }
    )
    eta = 0.4 * frame.x - 0.3 * (frame.z - 2) + 0.5 * (frame.g == "elm") + 0.2 * (frame.h == "v")
    return frame.assign(
        normal=eta + rng.normal(size=n),
        count=rng.poisson(frame.e * np.exp(eta) * rng.gamma(2, 0.5, n)),
        amount=rng.gamma(3, np.exp(eta) / 3),
        binary=(rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
        label=np.array(["a", "b", "c"])[np.digitize(eta + rng.logistic(size=n), [-0.5, 0.8])],
    )
