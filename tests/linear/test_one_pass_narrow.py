"""`partial_fit` on few columns, where each chunk is solved beside a quadratic for the past."""

import numpy as np
import pandas as pd
import pytest
from one_pass_support import correlated, held_out_loss, passed, signal
from scipy.special import expit
from sklearn.base import clone
from support import close

import surefit as sf


def test_least_squares_is_exact_in_any_order():
    rng = np.random.default_rng(0)
    x, g = np.sort(rng.lognormal(size=300)), np.sort(rng.choice(list("abc"), 300))
    frame = pd.DataFrame({"x": x, "g": g, "y": x * (g == "b") + rng.normal(size=300)})
    model = sf.LinearRegression(formula="y ~ x * g", weights="x")
    found = passed(model, frame, n_chunks=40)
    close(found.predict(frame), model.fit(frame).predict(frame), 0, 1e-6)
    close(found.summary().deviance, model.summary().deviance, 1e-8)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("n_chunks", [1, 20])
def test_recording_errors_under_a_log_link(family, n_chunks):
    rng = np.random.default_rng(0)
    X = 5 + correlated(rng, 3, 0.98, 10_000)
    y = rng.gamma(30, np.exp(X.mean(1)) / 30).round() + 1
    X[[2500, 6100, 9000], [0, 1, 2]] *= 10  # a misplaced decimal point
    model = sf.GLM(family)
    exact = held_out_loss(clone(model).fit(X, y), X, y)
    assert held_out_loss(passed(model, X, y, n_chunks), X, y) < 1.1 * exact


@pytest.mark.parametrize(
    ("model", "n_chunks", "most"),
    [
        *((sf.LogisticRegression(), *case) for case in [(1, 1.01), (8, 1.03), (1000, 1.15)]),
        *((sf.LinearSVC(), *case) for case in [(1, 1.01), (8, 1.03), (100, 1.15)]),
    ],
    ids=str,
)
def test_a_small_nearly_separated_table(model, n_chunks, most):
    rng = np.random.default_rng(0)
    X = correlated(rng, 6, 0.5, 1000)
    y = rng.random(1000) < expit(signal(rng, X, 10))
    exact = held_out_loss(clone(model).fit(X, y), X, y)
    assert held_out_loss(passed(model, X, y, n_chunks, classes=[False, True]), X, y) < most * exact


def test_stochastic_steps_take_over_when_levels_grow():
    rng = np.random.default_rng(0)
    n_levels = np.r_[np.linspace(5, 900, 30_000).astype(int), np.full(30_000, 500)]
    g, x = rng.integers(n_levels), rng.normal(size=60_000)
    y = x + rng.normal(size=900)[g] + rng.normal(size=60_000)
    X, model = pd.DataFrame({"g": g.astype(str), "x": x}), sf.LinearRegression()
    assert "Newton" in str(passed(model, X[:3000], y[:3000]).summary())
    found = passed(model, X[:30_000], y[:30_000], 10)
    assert "stochastic" in str(found.summary())
    exact = held_out_loss(model.fit(X[:30_000], y[:30_000]), X[30_000:], y[30_000:])
    assert held_out_loss(found, X[30_000:], y[30_000:]) < 1.02 * exact


@pytest.mark.parametrize("model", [sf.LogisticRegression(), sf.GLM("poisson")], ids=str)
def test_saving_and_resuming_changes_no_bit(model, tmp_path):
    rng, model = np.random.default_rng(0), clone(model)
    X, y = rng.standard_cauchy(size=(400, 3)), rng.integers(3, size=400)
    model.partial_fit(X[:200], y[:200]).save(tmp_path / "model")
    twin = sf.load(tmp_path / "model").partial_fit(X[200:], y[200:])
    assert np.array_equal(twin.coef_, model.partial_fit(X[200:], y[200:]).coef_)
