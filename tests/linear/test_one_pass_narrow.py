"""`partial_fit` on few columns, where each chunk is solved beside a quadratic for the past."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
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


def test_least_squares_on_powers_of_a_year():
    rng = np.random.default_rng(0)
    t = rng.uniform(-1.5, 1.5, 3000)
    X, y = (2005 + 10 * t[:, None]) ** [1, 2, 3], t**3 + rng.normal(0, 0.1, 3000)
    expected = np.polyval(np.polyfit(t, y, 3), t)
    close(passed(sf.LinearRegression(), X, y).predict(X), expected, 0, 2e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("case", ["square", "crossed", "sparse", "own_ones"])
@pytest.mark.parametrize("n_chunks", [1, 20])
def test_columns_that_nearly_cancel_are_not_shrunk(family, case, n_chunks):
    rng = np.random.default_rng(0)
    t, g = rng.uniform(-1.5, 1.5, 5000), rng.choice(list("abc"), 5000)
    year = 2005 + 10 * t
    X, eta, options = {
        "square": (np.c_[year, year**2], t * t - 1, {}),
        "crossed": (pd.DataFrame({"t": year, "g": g}), t * (g == "a"), {"formula": "~ t * g"}),
        "sparse": (scipy.sparse.csr_array(np.c_[year, g == "a"]), t, {}),
        "own_ones": (np.c_[year, np.ones(5000)], t, {"fit_intercept": False}),
    }[case]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else 1.0 * (rng.random(5000) < expit(eta))
    model = sf.GLM(family, **options)
    exact = clone(model).fit(X, y).predict(X)
    assert np.mean((passed(model, X, y, n_chunks).predict(X) - exact) ** 2) < 0.05**2 * exact.var()


def test_a_wild_row_does_not_end_the_steps_early():
    """Its curvature falls with each step, so a kept Hessian would make them look short."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 3))
    y = rng.random(100_000) < expit(X @ [0.1, 0.3, 1])
    X[0, 0], y[0] = 30_000, True
    model = sf.LogisticRegression()
    close(passed(model, X, y, 5).coef_, clone(model).fit(X, y).coef_, 0.05)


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
    keeps_far_rows = isinstance(model, sf.GLM)  # which a pickle holds, and a file does not
    twin = pickle.loads(pickle.dumps(model)) if keeps_far_rows else sf.load(tmp_path / "model")
    twin.partial_fit(X[200:], y[200:])
    assert np.array_equal(twin.coef_, model.partial_fit(X[200:], y[200:]).coef_)


@pytest.mark.parametrize("shape", [(300, 3), (1500, 600)])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_tiny_columns_are_refused_unless_they_have_been_larger(shape, form):
    X = np.random.default_rng(0).normal(size=shape)
    tiny, y = X.copy(), X[:, 1].copy()
    tiny[:, 1] *= 1e-200
    with pytest.raises(sf.errors.DataError, match=r"'x1' are all under 1e-140"):
        sf.LinearRegression().partial_fit(form(tiny), y)
    model = sf.LinearRegression().partial_fit(form(X), y).partial_fit(form(tiny[:2]), np.zeros(2))
    close(model.coef_[1], 1, 0.3)
