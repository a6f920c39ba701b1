"""Kernels, their features, kernel ridge and Gaussian processes."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import gaussian_process, kernel_ridge
from sklearn.gaussian_process import kernels as theirs
from sklearn.metrics import pairwise
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict
from support import close

import surefit as sf
from surefit._engines.kernels.landmarks import solve_by_landmarks
from surefit.errors import DataError, SurefitError
from surefit.kernels import RBF, Laplacian, Linear, Matern, Polynomial

PAIRS = [
    (Linear(), pairwise.linear_kernel),
    (Polynomial(5, 0.1, 2), lambda a, b: pairwise.polynomial_kernel(a, b, 5, 0.1, 2)),
    (Polynomial(9, 0.01, 1), lambda a, b: pairwise.polynomial_kernel(a, b, 9, 0.01, 1)),
    (RBF(0.125), theirs.RBF(2)),
    (Laplacian(0.2), lambda a, b: pairwise.laplacian_kernel(a, b, 0.2)),
    *((Matern(3, nu), theirs.Matern(3, nu=nu)) for nu in (0.5, 1.5, 2.5)),
    (
        3 * (RBF(0.125) + Linear()) * Matern(3) + RBF(0.02) * 2,
        3 * (theirs.RBF(2) + theirs.DotProduct(0)) * theirs.Matern(3) + theirs.RBF(5) * 2,
    ),
]


def curve(n=60, p=2, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, 4 + np.sin(2 * X[:, 0]) + rng.normal(0, noise, n)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("ours", "peer"), PAIRS)
def test_values_match_scikit_learn(ours, peer, convert):
    for n, m, p in ((1, 1, 1), (5, 301, 3), (70, 33, 21)):
        X = np.random.default_rng(p).normal(size=(n + m, p)).clip(-0.1 if p < 9 else 0)
        X[:, 0] += np.linspace(0, 1, n + m)
        close(ours(convert(X[:n]), convert(X[n:])), peer(X[:n], X[n:]), 1e-10, 1e-13)


def test_the_exponential_is_accurate_over_its_range():
    x = np.r_[0, np.geomspace(1e-9, 700, 999), 1e4, 1e300]
    close(Laplacian(1.0)([[0]], x[:, None])[0], np.exp(-x), 2e-13)
    close(Laplacian(1.0)([[0]], x[:600, None])[0], np.exp(-x[:600]), 5e-16)


def test_polynomial_known_answer():
    assert Polynomial(degree=2)([[1, 2]], [[3, 4], [3, -1]]).tolist() == [[144, 4]]


@pytest.mark.parametrize("kernel", [RBF(0.05), Laplacian(0.1), Matern(4.0)])
def test_the_origin_does_not_matter(kernel):
    X = (curve(p=20)[0] + 1e9) - 1e9
    close(kernel(X + 1e9), kernel(X), 1e-13)


def test_a_timestamp_in_a_sparse_matrix():
    X, y = curve(p=1)
    X, rest = (X + 1e9) - 1e9, scipy.sparse.random(60, 200, 0.02, rng=0)
    near, far = (scipy.sparse.hstack([X + origin, rest], "csr") for origin in (0, 1e9))
    model = sf.KernelRidge(0.01)
    close(model.fit(far, y).predict(far), model.fit(near, y).predict(near))


def test_what_is_not_a_kernel_is_refused():
    X, y = curve()
    for kernel, data, reason in (
        ("precomputed", cdist(X, X), "look like distances"),
        ("precomputed", np.tril(RBF()(X)), "not symmetric"),
        ("precomputed", X, "square"),
        (lambda a, b: -a @ b.T, X, "with itself"),
        (lambda a, b: np.tanh(a @ b.T), X, "eigenvalue"),
        (lambda a, b: 1.0, X, "must take two matrices"),
    ):
        with pytest.raises(DataError, match=reason):
            sf.KernelRidge(kernel=kernel).fit(data, y)
    for make in (lambda: -1 * RBF(), lambda: Polynomial(coef0=-1)):
        with pytest.raises(SurefitError, match="not positive semidefinite"):
            make()
    with pytest.raises(SurefitError, match="no Fourier features"):
        sf.RandomFourierFeatures(kernel=RBF() + Linear()).fit(X)


def feature_error(transformer, X, kernel):
    features = transformer.set_params(kernel=kernel, standardize=False).fit_transform(X)
    return np.sqrt(np.mean(np.square(features @ features.T - kernel(X))))


def test_fourier_error_halves_as_the_count_quadruples():
    X = curve(300, 8)[0]
    errors = [feature_error(sf.RandomFourierFeatures(n), X, RBF(0.5)) for n in (100, 400, 1600)]
    close(np.divide(errors[:-1], errors[1:]), [2, 2], 0.1)


@pytest.mark.parametrize(
    "kernel", [Laplacian(0.5), Matern(1.0, 0.5), 0.3 * RBF(2.0) + RBF(0.1) * Matern(2.0, 2.5) * 0.7]
)
def test_features_imitate_any_kernel(kernel):
    X = curve()[0] + 1e7
    assert feature_error(sf.RandomFourierFeatures(40_000), X, kernel) < 0.01
    assert feature_error(sf.Nystroem(60), X, kernel) < 1e-9


def test_the_dual_equals_the_primal():
    X, y = curve(p=4)
    dual = sf.KernelRidge(0.1, kernel="linear", standardize=False).fit(X, y)
    centred = X - X.mean(axis=0)
    coef = np.linalg.solve(centred.T @ centred + 6 * np.eye(4), centred.T @ y)
    close(dual.predict(X), y.mean() + centred @ coef, 1e-12)
    close(
        dual.predict(X),
        sf.LinearRegression(alpha=0.1, standardize=False).fit(X, y).predict(X),
        1e-12,
    )


@pytest.mark.parametrize("p", [2, 50])
def test_ridge_matches_scikit_learn(p):
    (X, y), weight = curve(300, p), np.linspace(0.5, 3, 300)
    ours = sf.KernelRidge(0.01, gamma=1 / p, fit_intercept=False, standardize=False)
    peer = kernel_ridge.KernelRidge(0.01 * weight.sum(), kernel="rbf")
    close(ours.fit(X, y, weight).dual_coef_, peer.fit(X, y, weight).dual_coef_)


@pytest.mark.parametrize("approximation", [None, "fourier"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_equals_refitting(fit_intercept, approximation):
    (X, y), n = curve(30), 30
    settings = {"gamma": 0.5, "standardize": False, "fit_intercept": fit_intercept}
    settings |= {"approximation": approximation, "n_components": 20}
    model = sf.KernelRidge(alphas=[1e-4, 1e-2], **settings).fit(X, y)
    for alpha, error in model.cv_errors_.items():
        refit = sf.KernelRidge(alpha * n / (n - 1), **settings)
        close(error, np.mean((cross_val_predict(refit, X, y, cv=LeaveOneOut()) - y) ** 2), 1e-10)
    close(model.predict(X), sf.KernelRidge(model.alpha_, **settings).fit(X, y).predict(X))


def test_ridge_takes_folds():
    (X, y), settings = curve(), {"gamma": 0.5, "standardize": False}
    held_out = cross_val_predict(sf.KernelRidge(0.01, **settings), X, y, cv=KFold(3))
    model = sf.KernelRidge(alphas=[0.01], cv=KFold(3), **settings).fit(X, y)
    close(model.cv_errors_[0.01], np.mean((held_out - y) ** 2))


def test_no_penalty_interpolates_and_averages_copies():
    model = sf.KernelRidge(0).fit([[0], [1], [1], [3]], [5, 1, 3, 7])
    close(model.predict([[0], [1], [3]]), [5, 2, 7])


@pytest.mark.parametrize("approximation", [None, "nystroem"])
def test_process_matches_scikit_learn(approximation):
    (X, y), new, weight = curve(), curve(9, seed=1)[0], np.linspace(0.5, 2, 60)
    shared = {"optimizer": None, "normalize_y": False}
    ours = sf.GaussianProcessRegressor(
        2 * Matern(1.5), alpha=0.1, standardize=False, approximation=approximation, **shared
    ).fit(X, y, weight)
    peer = gaussian_process.GaussianProcessRegressor(2 * theirs.Matern(1.5), alpha=0.1 / weight)
    peer.set_params(**shared).fit(X, y)
    close(ours.log_marginal_likelihood_value_, peer.log_marginal_likelihood_value_)
    close(ours.predict(new, return_std=True), peer.predict(new, return_std=True))
    close(ours.predict(new, return_cov=True)[1], peer.predict(new, return_cov=True)[1], 0, 1e-9)


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        ("rbf", 1.0 * theirs.RBF()),
        *((Matern(nu=nu), 1.0 * theirs.Matern(nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (RBF() + Linear(), 1.0 * theirs.RBF() + 1.0 * theirs.DotProduct(0, "fixed")),
        (
            RBF() * Polynomial(2),
            1.0 * theirs.RBF() * theirs.DotProduct() ** 2,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_tuning_reaches_scikit_learns_likelihood(kernel, peer):
    X, y = curve(270, 1)
    y += X[:, 0] + X[:, 0] ** 2
    ours = sf.GaussianProcessRegressor(kernel, standardize=False).fit(X, y)
    peer = gaussian_process.GaussianProcessRegressor(
        peer + theirs.WhiteKernel(0.1), normalize_y=True
    )
    close(ours.log_marginal_likelihood_value_, peer.fit(X, y).log_marginal_likelihood_value_, 1e-5)


@pytest.mark.parametrize("approximation", [None, "nystroem", "fourier"])
def test_process_intervals_cover(approximation):
    X, y = curve(4300)
    model = sf.GaussianProcessRegressor(approximation=approximation, n_components=100)
    mean, error = model.fit(X[:300], y[:300]).predict(X[300:], return_std=True, include_noise=True)
    assert 0.92 < np.mean(np.abs(y[300:] - mean) < 1.96 * error) < 0.975
    close(model.noise_std_, 0.3, 0.1)


def test_process_finds_a_fine_wiggle_and_a_noiseless_curve():
    x = np.random.default_rng(0).random((250, 1))
    for y in (np.sin(60 * x[:, 0]), x[:, 0] ** 2):
        assert sf.GaussianProcessRegressor().fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.9999


@pytest.mark.parametrize("model", [sf.KernelRidge(), sf.GaussianProcessRegressor()])
def test_a_fit_too_large_for_memory_is_refused(model):
    with pytest.raises(SurefitError, match=r"2,000,000 rows needs .* approximation='nystroem'"):
        model.fit(np.zeros((2_000_000, 1)), np.zeros(2_000_000))


def test_a_list_of_kernels_can_be_summed():
    parts = [sf.kernels.RBF(), sf.kernels.Linear()]
    assert sum(parts) == parts[0] + parts[1]


@pytest.mark.parametrize("settings", [{}, {"cv": 5}, {"approximation": "nystroem"}])
def test_ridge_does_not_swing_between_far_rows(settings):
    engel, rng = sf.load_example("engel"), np.random.default_rng(0)
    for _ in range(12):
        rows = engel.iloc[rng.permutation(235)[:188]]
        model = sf.KernelRidge(formula="foodexp ~ income", **settings).fit(rows)
        curve = model.predict({"income": np.linspace(400, rows.income.max(), 100)})
        assert 0 < curve.min() < curve.max() < 1.5 * rows.foodexp.max()


def test_ridge_takes_a_small_penalty_that_is_clearly_better():
    """No smooth curve is likely to give a step, but the roughest fit it best."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (400, 1))
    model = sf.KernelRidge().fit(x, (x[:, 0] > 0) + rng.normal(0, 0.1, 400))
    assert model.cv_errors_[model.alpha_] < 1.02 * min(model.cv_errors_.values())


def test_a_process_says_that_it_does_not_tune_a_foreign_kernel():
    from sklearn.gaussian_process.kernels import RBF as Foreign

    with pytest.warns(sf.errors.SurefitWarning, match="not tuned"):
        sf.GaussianProcessRegressor(Foreign(1.0)).fit(*curve(30))
    sf.GaussianProcessRegressor(Foreign(1.0, "fixed")).fit(*curve(30))


@pytest.mark.parametrize(("alpha", "iterates"), [(0.01, True), (1e-7, False)])
def test_a_large_ridge_iterates_only_where_that_is_quick(alpha, iterates):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(2000, 5)), rng.normal(size=2000), rng.uniform(0.5, 2, 2000)
    ours = sf.KernelRidge(alpha, gamma=0.2, fit_intercept=False, standardize=False)
    peer = kernel_ridge.KernelRidge(alpha * weight.sum(), kernel="rbf")
    close(ours.fit(X, y, weight).predict(X[:99]), peer.fit(X, y, weight).predict(X[:99]), 0, 1e-8)
    found = solve_by_landmarks(RBF(0.2)(X, X), alpha * 2000, np.c_[y, y**0])
    assert (found is not None) == iterates
