"""Tuning where rows are repeated, or weighed by whole numbers."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from support import close

import surefit as sf
from surefit.errors import SurefitError

TUNED = [
    sf.KernelRidge(),
    sf.KernelRidge(approximation="fourier", n_components=40),
    sf.GaussianProcessRegressor(),
    sf.LocallyWeightedRegression(),
    sf.KNeighborsRegressor("cv"),
]


def noisy(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, np.sin(X[:, 0]) + rng.normal(0, 0.5, n), rng.integers(2, 6, n)


def ratings(n):
    x = np.repeat(np.arange(10.0), n // 10)
    return x[:, None], np.round(np.sin(x) + np.random.default_rng(0).normal(0, 0.5, n))


@pytest.mark.parametrize("model", TUNED)
def test_whole_weights_do_not_hide_the_noise(model):
    (X, y, weight), new = noisy(150), noisy(200, 1)[0]
    predicted = clone(model).fit(X, y, weight).predict(new)
    assert np.mean((predicted - np.sin(new[:, 0])) ** 2) < 0.5**2 / 2
    close(clone(model).fit(X.repeat(weight, 0), y.repeat(weight)).predict(new), predicted, 0, 1e-6)


@pytest.mark.parametrize("model", TUNED[:2])
def test_ridge_leaves_out_every_copy(model):
    X, y, _ = noisy(20)
    rows, model = np.arange(60) // 3, clone(model).set_params(gamma=0.5, standardize=False)
    tuned = clone(model).set_params(alphas=[0.01]).fit(X[rows], y[rows])
    refit = model.set_params(alpha=0.01 * 20 / 19)
    held_out = cross_val_predict(refit, X[rows], y[rows], groups=rows, cv=LeaveOneGroupOut())
    close(tuned.cv_errors_[0.01], np.mean((held_out - y[rows]) ** 2))


def test_ridge_leaves_out_one_of_the_rows_that_coincide_by_chance():
    (X, y), settings = ratings(60), {"gamma": 0.5, "standardize": False}
    refit = sf.KernelRidge(0.01 * 60 / 59, **settings)
    held_out = cross_val_predict(refit, X, y, cv=LeaveOneOut())
    tuned = sf.KernelRidge(alphas=[0.01], **settings).fit(X, y)
    close(tuned.cv_errors_[0.01], np.mean((held_out - y) ** 2))


def test_the_noise_of_ratings_is_their_spread_at_a_point():
    X, y = ratings(500)
    within = np.sqrt(y.reshape(10, -1).var(axis=1, ddof=1).mean())
    close(sf.GaussianProcessRegressor().fit(X, y).noise_std_, within, 0.02)


@pytest.mark.parametrize("model", TUNED)
def test_a_repeated_design_is_reproduced(model):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([0, 1, 1, 0.0])
    close(clone(model).fit(X.repeat(20, 0), y.repeat(20)).predict(X), y, 0, 0.01)
    close(clone(model).fit(np.ones((9, 2)), np.full(9, 3.0)).predict(X), np.full(4, 3.0))


@pytest.mark.parametrize(
    "model",
    [
        sf.KernelRidge(1e-10, kernel="linear", fit_intercept=False),
        sf.GaussianProcessRegressor("linear", normalize_y=False),
    ],
)
def test_a_plane_without_an_intercept_passes_through_the_origin(model):
    X = noisy(50)[0] + 5
    close(model.fit(X, X @ [1, 2]).predict([[0, 0], [1, 1]]), [0, 3], 0, 1e-4)


@pytest.mark.parametrize("setting", [{"standardize": False}, {"gamma": 2.0}])
def test_no_setting_of_an_approximation_is_ignored(setting):
    (X, y, _), approximation = noisy(30), sf.Nystroem(10, **setting)
    with pytest.raises(SurefitError, match=f"Set {next(iter(setting))}= on the model"):
        sf.KernelRidge(approximation=approximation).fit(X, y)
    by_name = sf.KernelRidge(approximation="nystroem", n_components=10, **setting).fit(X, y)
    both = sf.KernelRidge(approximation=approximation, **setting).fit(X, y)
    close(both.predict(X), by_name.predict(X))


def test_neighbours_leave_out_one_of_the_rows_that_coincide_by_chance():
    X, y = ratings(60)
    tuned = sf.KNeighborsRegressor("cv", standardize=False).fit(X, y)
    for k in (1, 4, 9):
        refit = sf.KNeighborsRegressor(k, standardize=False)
        held_out = cross_val_predict(refit, X, y, cv=LeaveOneOut())
        close(tuned.cv_errors_[k], np.mean((held_out - y) ** 2))
    rows, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    counted = clone(tuned).fit(rows[:, :1], rows[:, 1], counts)
    repeated = tuned.fit(rows[:, :1].repeat(counts, 0), rows[:, 1].repeat(counts))
    close(list(counted.cv_errors_.values()), list(repeated.cv_errors_.values()))


def test_an_approximation_keeps_its_seed():
    X, y, _ = noisy(30)
    given = sf.KernelRidge(approximation=sf.Nystroem(10, random_state=1)).fit(X, y)
    by_name = sf.KernelRidge(approximation="nystroem", n_components=10, random_state=1).fit(X, y)
    close(given.predict(X), by_name.predict(X))


def wide_noise(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, 0] + rng.normal(size=n), rng.integers(1, 5, n)


@pytest.mark.parametrize("shape", [(50, 30), (30, 200)])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("weight_type", ["precision", "frequency"])
@pytest.mark.parametrize("decimals", [0, 9])
def test_linear_ridge_scores_repeated_rows_as_it_does_weights(shape, layout, weight_type, decimals):
    X, y, weight = wide_noise(*shape)
    y, rows = (
        y.round(decimals),
        np.random.default_rng(1).permutation(np.repeat(range(len(y)), weight)),
    )
    model = sf.Ridge(alphas=[3, 0.3, 1e-4], weight_type=weight_type)
    weighted = clone(model).fit(layout(X), y, weight)
    close(model.fit(layout(X[rows]), y[rows]).tuning_, weighted.tuning_, 1e-6)
    assert model.tuning_.score.min() > 0.5  # the noise has variance 1


def test_linear_ridge_leaves_out_one_of_the_rows_that_coincide_by_chance():
    X, y = ratings(60)
    held_out = cross_val_predict(sf.Ridge(60 / 59, standardize=False), X, y, cv=LeaveOneOut())
    tuned = sf.Ridge(alphas=[1], standardize=False).fit(X, y)
    close(tuned.tuning_.score, [np.mean((held_out - y) ** 2)])


@pytest.mark.parametrize(
    "model", [sf.Lasso(), sf.Ridge(cv=5), sf.LogisticRegression(alpha="cv")], ids=str
)
def test_folds_keep_copies_together(model):
    X, y, _ = wide_noise(60, 80)
    y, rows = y > 0, np.arange(240) % 60
    once = clone(model).fit(X, y).tuning_.score.min()
    close(clone(model).fit(X[rows], y[rows]).tuning_.score.min(), once, 0.25)


@pytest.mark.parametrize("model", [sf.Lasso(), sf.Ridge(), sf.KernelRidge()], ids=str)
def test_a_response_that_a_factor_decides(model):
    codes = np.arange(60) % 3
    X, y = {"g": np.array(["a", "b", "c"])[codes]}, np.array([1.0, 5.0, 2.0])[codes]
    close(clone(model).fit(X, y).predict(X), y, 0, 0.01)
