"""Penalised least squares at one alpha on many dense columns, which has solvers of its own."""

import numpy as np
import pytest
from support import close

import surefit as sf


def problem(n, p, order="C"):
    random = np.random.default_rng([n, p])
    X = random.normal(size=(n, p)) + random.normal(size=(n, 1))
    y = X[:, :30] @ random.normal(size=30) + random.normal(size=n) + 7
    X = (X + 3) * random.uniform(0.5, 2, p)
    return np.array(X, order=order), y, random.integers(4, size=n) * 0.5


@pytest.mark.parametrize("shape", [(41, 203), (803, 397)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(1e3, 1), (0.5, 1), (0.003, 1), (0.05, 0.3)])
@pytest.mark.parametrize("is_plain", [True, False])
def test_optimality_conditions(shape, order, alpha, l1_ratio, is_plain):
    X, y, weight = problem(*shape, order)
    weight = np.ones(len(y)) if is_plain else weight
    factors = np.where(np.arange(shape[1]) % 100 == 5, float(is_plain), 1.0)
    model = sf.ElasticNet(alpha, l1_ratio=l1_ratio, standardize=False, penalty_factor=factors)
    model.fit(X, y, None if is_plain else weight)
    shares, coef = weight / weight.sum(), model.coef_
    scores = shares * (y - model.predict(X))
    spread = np.sqrt(shares @ (y - shares @ y) ** 2)  # as in glmnet
    pull = scores @ X - alpha * (1 - l1_ratio) / spread * factors * coef
    limit = alpha * l1_ratio * factors
    close(scores.sum(), 0, 0, 1e-10)
    close(pull[coef != 0], (limit * np.sign(coef))[coef != 0], 1e-8, 1e-9)
    assert (abs(pull) <= limit * (1 + 1e-8) + 1e-9).all()


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 0.002},  # more are selected than suit a Gram matrix
        {"fit_intercept": False},
        {"positive": True},
        {"bounds": {"x3": (0.2, 0.4), "x7": (-0.1, 0.1)}},
    ],
)
def test_one_alpha_agrees_with_its_path(options):
    X, y, _ = problem(40, 900)
    X[:, 11], X[:, 12] = 5, 0
    model = sf.ElasticNet(0.1, **options).fit(X, y)
    path = model.path([1, 0.1])
    close(model.coef_, path.coefs[1], 1e-6, 1e-8)
    close(model.intercept_, path.intercepts[1], 1e-6, 1e-8)


@pytest.mark.parametrize("shape", [(20, 70), (60, 200), (520, 600)])
@pytest.mark.parametrize("alpha", [1e-12, 0.1])
@pytest.mark.parametrize(("has_intercept", "standardize"), [(1, 1), (1, 0), (0, 0)])
def test_wide_ridge_against_the_singular_values(shape, alpha, has_intercept, standardize):
    X, y, weight = problem(*shape)
    Y, weight = np.c_[y, 1e3 * X[:, 0]], weight + 0.1
    model = sf.Ridge(alpha, fit_intercept=bool(has_intercept), standardize=bool(standardize))
    model.fit(X, Y, weight)
    shares = weight / weight.sum()
    means, levels = shares @ X * has_intercept, shares @ Y * has_intercept
    spreads = np.sqrt(shares @ (X - means) ** 2) ** standardize
    roots, rank = np.sqrt(shares)[:, None], len(y) - has_intercept
    left, values, right = np.linalg.svd((X - means) / spreads * roots, full_matrices=False)
    gains = (values / (values**2 + alpha))[:rank]
    expected = ((Y - levels) * roots).T @ left[:, :rank] * gains @ right[:rank] / spreads
    sizes = abs(expected).max(axis=1, keepdims=True)
    close(model.coef_ / sizes, expected / sizes, 0, 1e-9)
    close(model.intercept_, levels - expected @ means, 1e-8)


def test_wide_ridge_with_repeated_rows_is_that_with_their_counts():
    X, y, _ = problem(30, 100)
    counts = np.arange(30) % 2 + 1
    for alpha in (1e-10, 0.1):
        repeated = sf.Ridge(alpha).fit(X.repeat(counts, 0), y.repeat(counts))
        close(repeated.coef_, sf.Ridge(alpha).fit(X, y, counts).coef_, 1e-7, 1e-9)


@pytest.mark.parametrize("width", [3, 50])
@pytest.mark.parametrize(
    "model", [sf.Ridge(cv=3), sf.Ridge(0.1), sf.Ridge(), sf.Lasso(0.1), sf.ElasticNet(cv=3)]
)
def test_zero_columns_without_an_intercept(model, width):
    y = np.random.default_rng(0).normal(size=30)
    model.set_params(fit_intercept=False).fit(np.zeros((30, width)), y)
    assert not model.coef_.any()


@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_that_all_but_interpolates(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(300, 1500))
    y = X[:, ::9] @ random.normal(size=167) + random.normal(size=300)
    model = sf.Lasso(4e-6, standardize=False).fit(X, y)
    pull, kept = (y - model.predict(X)) @ X / 300 / 4e-6, model.coef_ != 0
    close(pull[kept], np.sign(model.coef_[kept]), 1e-5)
    assert abs(pull).max() < 1 + 1e-5


def test_a_lasso_that_all_but_interpolates_on_smooth_columns():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 1500)).cumsum(axis=1)
    y = X[:, ::9] @ random.normal(size=167) + random.normal(size=300)
    model = sf.Lasso(0.002).fit(X, y)
    pull, kept = (y - model.predict(X)) @ X / X.std(axis=0) / 300 / 0.002, model.coef_ != 0
    close(pull[kept], np.sign(model.coef_[kept]), 1e-5)
    assert abs(pull).max() < 1 + 1e-5
