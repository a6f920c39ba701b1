"""Boosting's arithmetic, against closed forms and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from support import DATA, close
from threadpoolctl import threadpool_limits

import surefit as sf
from surefit import GradientBoostingClassifier as Classifier
from surefit import GradientBoostingRegressor as Regressor
from surefit.families import family_named

STUMP = {"n_estimators": 1, "learning_rate": 1.0, "max_leaves": 2, "min_samples_leaf": 1}


@pytest.fixture(autouse=True, scope="module")
def _peers_on_one_thread():
    with threadpool_limits(1, "openmp"):  # on a busy machine, OpenMP's barriers take minutes
        yield


def two_cells(seed=0, n=300):
    random = np.random.default_rng(seed)
    x = (random.random(n) < 0.4).astype(float)
    return random, x[:, None], x == 1


def by_cell(cell, values):
    return np.where(cell, values[cell].sum(), values[~cell].sum())


def gridded(seed, n=3000, p=5, nulls=0.0):
    """Few enough distinct values that every library's bins are exact."""
    random = np.random.default_rng(seed)
    X = random.integers(-20, 20, (n, p)) / 10
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2
    X[random.random(X.shape) < nulls] = np.nan
    return random, X, signal


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 7), (11, 0), (11, 7)])
def test_leaf_value_is_the_penalised_newton_step(l1, l2):
    random, X, cell = two_cells()
    y, w = 50 + 3 * cell + random.normal(size=len(X)), random.uniform(0.1, 9, len(X))
    start = np.average(y, weights=w)
    G, H = by_cell(cell, w * (start - y)), by_cell(cell, w)
    model = Regressor(**STUMP, l1_regularization=l1, l2_regularization=l2).fit(X, y, w)
    close(model.predict(X), start - (G - l1 * np.sign(G)) / (H + l2), 1e-12)


def test_a_split_that_gains_less_than_the_minimum_is_not_made():
    random, X, cell = two_cells()
    y = 40 * cell + 30 * random.normal(size=len(X))
    residual = y - y.mean()
    gain = 0.5 * sum(residual[side].sum() ** 2 / (side.sum() + 2) for side in (cell, ~cell))
    for share, n_values in ((0.9999, 2), (1.0001, 1)):
        model = Regressor(**STUMP, l2_regularization=2, min_gain=share * gain).fit(X, y)
        assert len(np.unique(model.predict(X))) == n_values


def test_logistic_and_softmax_leaves():
    random, X, cell = two_cells()
    y = random.random(len(X)) < 0.2 + 0.4 * cell
    p = np.full(len(X), y.mean())
    step = by_cell(cell, y - p) / (by_cell(cell, p * (1 - p)) + 1)
    model = Classifier(**STUMP, l2_regularization=1).fit(X, y)
    close(model.predict_proba(X)[:, 1], expit(np.log(p / (1 - p)) + step), 1e-12)
    y = random.integers(0, 2, len(X)) + cell
    scores = [
        np.log(own.mean()) + by_cell(cell, own - own.mean()) / by_cell(cell, 0 * p + own.var())
        for own in (y == k for k in range(3))
    ]
    close(Classifier(**STUMP).fit(X, y).predict_proba(X), softmax(scores, 0).T, 1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gaussian"},
        {"family": "gaussian", "link": "log"},
        {"family": "poisson"},
        {"family": "negative_binomial", "theta": 2.0},
        {"family": "gamma"},
        {"family": "inverse_gaussian"},
        {"family": "tweedie", "power": 1.3},
        {"family": "binomial", "link": "cloglog"},
    ],
    ids=str,
)
def test_boosting_one_factor_converges_to_its_glm(options):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"g": random.choice(list("abcd"), 400), "e": random.uniform(0.5, 2, 400)})
    mean = frame.g.map({"a": 0.5, "b": 1.0, "c": 3.0, "d": 1.5}) * frame.e
    frame["y"], frame["w"] = random.gamma(3, mean / 3), random.uniform(0.5, 2, 400)
    if not family_named(**options).allows(frame.y.max()):
        frame["y"] = frame.y > 1
    roles = {"formula": "y ~ g", "exposure": "e", "weights": "w", **options}
    model = Regressor(**roles, n_estimators=60, learning_rate=0.5).fit(frame)
    glm = sf.GLM(**roles).fit(frame)
    close(model.predict(frame), glm.predict(frame), 1e-7)
    close(model.score(frame), glm.score(frame), 1e-7)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.83])
def test_quantile_leaves_are_weighted_quantiles(level):
    random, X, cell = two_cells(n=301)
    y, w = 5 * cell + random.exponential(size=len(X)), random.uniform(0.1, 3, len(X))
    model = Regressor("quantile", quantile=level, **STUMP).fit(X, y, w)
    for side in (cell, ~cell):
        expected = np.quantile(y[side], level, weights=w[side], method="inverted_cdf")
        close(model.predict(X[side]), np.full(side.sum(), expected), 1e-12)


def test_absolute_loss_gives_medians_and_huber_resists_outliers():
    random, X, cell = two_cells()
    y = 5 * cell + random.normal(size=len(X))
    medians = np.where(cell, np.median(y[cell]), np.median(y[~cell]))
    close(Regressor("absolute", **STUMP).fit(X, y).predict(X), medians, 1e-12)
    y[:10] = 1e6
    assert np.abs(Regressor("huber", n_estimators=100).fit(X, y).predict(X) - 5 * cell).max() < 0.3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("nulls", [0.0, 0.1])
def test_trees_agree_with_scikit_learn(seed, nulls):
    random, X, signal = gridded(seed, nulls=nulls)
    y = signal + random.normal(size=len(X))
    shared = {"max_depth": (None, 4)[seed % 2], "min_samples_leaf": 15, "l2_regularization": seed}
    ours = Regressor(n_estimators=5, max_leaves=20, **shared).fit(X, y)
    peer = HistGradientBoostingRegressor(max_iter=5, max_leaf_nodes=20, **shared).fit(X, y)
    assert np.abs(ours.predict(X) - peer.predict(X)).max() < 1e-6


@pytest.mark.parametrize("n_classes", [2, 4])
def test_class_probabilities_agree_with_scikit_learn(n_classes):
    random, X, signal = gridded(7)
    noisy = signal + random.normal(size=len(X))
    y = np.searchsorted(np.quantile(noisy, np.arange(1, n_classes) / n_classes), noisy)
    shared = {"min_samples_leaf": 1, "l2_regularization": 5.0}
    ours = Classifier(n_estimators=4, max_leaves=5, **shared).fit(X, y)
    peer = HistGradientBoostingClassifier(max_iter=4, max_leaf_nodes=5, **shared).fit(X, y)
    assert np.abs(ours.predict_proba(X) - peer.predict_proba(X)).max() < 1e-6


def test_a_split_on_levels_is_the_best_of_all_subsets():
    random = np.random.default_rng(2)
    codes = np.repeat(np.arange(9), 60)
    y = random.normal(size=9)[codes] + random.normal(size=len(codes))
    X = pd.DataFrame({"g": pd.Categorical(codes)})
    sides = [(subset >> codes & 1).astype(bool) for subset in range(1, 256)]
    best = min(side.sum() * y[side].var() + (~side).sum() * y[~side].var() for side in sides)
    close(((Regressor(**STUMP).fit(X, y).predict(X) - y) ** 2).sum(), best, 1e-12)


@pytest.mark.parametrize("density", [0.01, 0.1, 0.6])
def test_sparse_input_gives_the_dense_model(density):
    random = np.random.default_rng(3)
    X = random.integers(-9, 9, (2000, 40)) * (random.random((2000, 40)) < density) / 2
    X = np.column_stack([X, np.eye(30)[random.integers(30, size=2000)]])  # these get bundled
    y = X @ random.normal(size=70) + random.normal(size=2000)
    X[random.random(2000) < 0.05, 3] = np.nan
    options = {"n_estimators": 8, "min_samples_leaf": 10}
    dense = Regressor(**options).fit(X, y)
    sparse = Regressor(**options).fit(scipy.sparse.csr_array(X), y)
    close(sparse.predict(scipy.sparse.csc_array(X)), dense.predict(X), 1e-10)


def test_many_leaves():
    X = np.arange(60.0)[np.indices((40, 15)).reshape(2, -1).T]
    y = np.random.default_rng(4).normal(size=600)
    close(Regressor(**STUMP | {"max_leaves": 600}).fit(X, y).predict(X), y, 1e-10)


def test_second_order_boosting_on_friedman_1():
    X, y = make_friedman1(800, noise=1, random_state=0)
    X_new, y_new = make_friedman1(2000, noise=1, random_state=1)
    model = Regressor(n_estimators=200, max_depth=3, l2_regularization=1, min_samples_leaf=1)
    assert np.mean((model.fit(X, y).predict(X_new) - y_new) ** 2) < 2.28  # first-order boosting's


def test_steps_among_noise_columns():
    random = np.random.default_rng(5)
    X = random.uniform(-1, 1, (6000, 20))
    y = (X[:, :5] > 0) @ [2, -1, 1.5, 1, -2] + (X[:, 0] > 0.5) * (X[:, 1] < 0.3)
    y = y + random.normal(0, 0.5, 6000)
    error = Regressor().fit(X[:3000], y[:3000]).predict(X[3000:]) - y[3000:]
    assert np.sqrt(np.mean(error**2)) < 0.541


def test_no_extrapolation():
    x = np.linspace(0, 10, 300)[:, None]
    assert 19 < Regressor().fit(x, 2 * x[:, 0]).predict([[20.0]])[0] <= 20.001


def test_dates_as_large_integers():
    X = np.repeat(np.arange(20240301, 20240309), 50).astype(float)[:, None]
    y = (X[:, 0] % 2).astype(int)
    assert Classifier().fit(X, y).score(X, y) == 1


def test_a_format_1_file_still_opens():
    """The expected values are scikit-learn's, for the same model."""
    model = sf.load(DATA / "format_1" / "boosting.surefit")
    expected = [3980.85873, 3980.85873, 3950.24249, 3950.24249]
    close(model.predict(sf.load_example("penguins").dropna().iloc[:160:40]), expected, 1e-7)
