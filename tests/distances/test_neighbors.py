"""Neighbours equal a direct search, and the predictors that use them follow their definitions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from support import close

import surefit as sf
from surefit.errors import MissingValueWarning, SurefitError

METRICS = ("euclidean", "manhattan", "cosine")


def direct(X, queries, k, metric="euclidean"):
    distances = np.nan_to_num(cdist(queries, X, metric.replace("manhattan", "cityblock")), nan=1)
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, 1), order


def assert_same_search(X, queries, k=7, metric="euclidean", convert=np.asarray, **settings):
    search = sf.NearestNeighbors(k, metric=metric, **settings).fit(convert(X))
    found, expected = search.kneighbors(convert(queries)), direct(X, queries, k, metric)
    assert np.array_equal(found[1], expected[1])
    close(found[0], expected[0], 1e-12, 1e-14 * (metric == "cosine"))


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(7, 2), (300, 3), (12_001, 4), (1000, 33), (500, 257)])
def test_equal_a_direct_search(shape, metric, algorithm):
    X = np.random.default_rng(0).normal(size=(shape[0] + 21, shape[1]))
    X += 0 if metric == "cosine" else 1e9
    assert_same_search(X[21:], X[:21], metric=metric, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("kind", ["ties", "copies", "clusters", "tails", "sorted", "float32"])
def test_awkward_points(kind, algorithm):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(4000, 6))
    X = {
        "ties": np.round(X),
        "copies": X[rng.integers(0, 3, len(X))],
        "clusters": X + 1e8 * rng.integers(0, 2, (len(X), 1)),
        "tails": rng.standard_cauchy(X.shape) ** 3,
        "sorted": X + np.arange(len(X))[:, None] * [1e3, 0, 0, 0, 0, 0],
        "float32": (X + 1e4).astype(np.float32),
    }[kind]
    assert_same_search(X, np.r_[X[::50], 3 * X[:5]], 40, algorithm=algorithm)


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_rows(metric):
    X = scipy.sparse.random(330, 400, 0.05, rng=0).toarray()
    X[[5, 40]] = 0
    assert_same_search(
        X[30:], X[:30], 1 if metric == "cosine" else 7, metric, scipy.sparse.csr_array
    )


def test_zero_rows_are_at_cosine_distance_one():
    assert_same_search(np.array([[-1.0, 0], [0, 0], [1, 1]]), [[1.0, 0], [0, 0]], 3, "cosine")


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    X = np.random.default_rng(2).normal(size=(400, 5))
    distances, found = sf.NearestNeighbors().fit(X * unit).kneighbors(X[:9] * unit)
    assert np.array_equal(found, direct(X, X[:9], 5)[1])
    close(distances / unit, direct(X, X[:9], 5)[0])


def test_no_row_is_its_own_neighbour():
    search = sf.NearestNeighbors(2).fit([[0.0], [0], [0], [0], [5]])
    assert search.kneighbors()[1].tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert search.kneighbors_graph(mode="distance").toarray()[4].tolist() == [5, 5, 0, 0, 0]
    with pytest.raises(SurefitError, match="n_neighbors=5 needs 6"):
        search.kneighbors(n_neighbors=5)


def test_positions_are_in_the_given_table():
    search = sf.NearestNeighbors(1, missing="drop").fit(pd.DataFrame({"x": [np.nan, 1, 5]}))
    with pytest.warns(MissingValueWarning):
        assert search.kneighbors(pd.DataFrame({"x": [4, np.nan]}))[1].tolist() == [[2], [-1]]
    assert search.kneighbors()[1].tolist() == [[-1], [2], [1]]


def test_later_changes_to_the_table_do_not_reach_the_model():
    X = np.arange(6.0)[:, None]
    search = sf.NearestNeighbors(1).fit(X)
    X[:] = 0
    assert search.kneighbors([[4.2]])[1].item() == 4


def test_distance_concentration():
    X = np.random.default_rng(3).random((4001, 1000))
    (distances,), _ = sf.NearestNeighbors(4000).fit(X[1:]).kneighbors(X[:1])
    assert 0.015 < distances.std() / distances.mean() < 0.022
    assert 0.05 < 1 - distances[0] / distances.mean() < 0.08


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predictions_match_scikit_learn(weights):
    rng = np.random.default_rng(4)
    X, y, labels = rng.normal(size=(200, 4)), rng.normal(size=(200, 2)), rng.integers(0, 3, 200)
    new = np.r_[X[:3], rng.normal(size=(30, 4))]
    ours = sf.KNeighborsRegressor(weights=weights, standardize=False).fit(X, y)
    close(ours.predict(new), neighbors.KNeighborsRegressor(weights=weights).fit(X, y).predict(new))
    ours = sf.KNeighborsClassifier(4, weights=weights, standardize=False).fit(X, labels)
    theirs = neighbors.KNeighborsClassifier(4, weights=weights).fit(X, labels)
    close(ours.predict_proba(new), theirs.predict_proba(new))
    assert np.array_equal(ours.predict(new), theirs.predict(new))


def wave(n=80, seed=5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, np.sin(2 * X[:, 0]) + rng.normal(0, 0.3, n)


def test_one_search_gives_the_leave_one_out_errors():
    X, y = wave()
    model = sf.KNeighborsRegressor("cv", standardize=False).fit(X, y)
    for k in (1, 7):
        held_out = cross_val_predict(neighbors.KNeighborsRegressor(k), X, y, cv=LeaveOneOut())
        close(model.cv_errors_[k], np.mean((held_out - y) ** 2))
    assert model.n_neighbors_ == min(model.cv_errors_, key=model.cv_errors_.get)


@pytest.mark.parametrize("degree", [0, 1])
def test_local_regression_is_weighted_least_squares(degree):
    X, y = wave(700)
    model = sf.LocallyWeightedRegression(0.4, degree=degree, standardize=False).fit(X + 1e6, y)
    for query in X[:4] / 2:
        roots = np.exp(-np.square(X - query).sum(axis=1) / (4 * 0.4**2))
        design = np.c_[np.ones(len(X)), X - query][:, : 1 + 2 * degree]
        expected = np.linalg.lstsq(roots[:, None] * design, roots * y)[0][0]
        close(model.predict([query + 1e6]), [expected], 1e-7)


def test_the_bandwidth_has_the_least_leave_one_out_error():
    X, y = wave()
    model = sf.LocallyWeightedRegression(standardize=False).fit(X, y)
    fixed = sf.LocallyWeightedRegression(model.bandwidth_, standardize=False)
    held_out = cross_val_predict(fixed, X, y, cv=LeaveOneOut())
    close(min(model.cv_errors_.values()), np.mean((held_out - y) ** 2), 1e-5)


def test_the_bandwidth_finds_a_fine_wiggle():
    rng = np.random.default_rng(6)
    x = rng.random((1500, 1))
    model = sf.LocallyWeightedRegression().fit(x, np.sin(300 * x[:, 0]) + rng.normal(0, 0.2, 1500))
    assert model.score(x, np.sin(300 * x[:, 0])) > 0.95
