"""Every way to predict gives a row the same bits, and they are those of the rules as written."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import surefit as sf
from surefit._engines.trees.layout import LEAF
from surefit.errors import DataError, UnseenLevelWarning

MODELS = {
    "boosting": lambda: sf.GradientBoostingRegressor(n_estimators=40),
    "members": lambda: sf.GradientBoostingRegressor(),
    "many thresholds": lambda: sf.RandomForestRegressor(n_estimators=100, max_depth=6),
    "deep": lambda: sf.DecisionTreeRegressor(),
}


def mixed(n, seed, n_levels=30):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=n), "b": random.integers(9, size=n)})
    X["g"] = [f"l{level}" for level in random.permutation(n) % n_levels]
    X["flag"], X["c"] = random.random(n) < 0.3, random.normal(size=n).astype("f")
    y = np.sin(3 * X.a) * X.b + X.g.str[-1].astype(int) % 3 + X.flag
    X.loc[random.random(n) < 0.1, "a"] = np.nan
    X.loc[random.random(n) < 0.05, "c"] = np.inf
    return X, y + 3 * X.a.isna() + random.normal(size=n)


def by_hand(trees, row):
    total = trees.baseline[0]
    for root in trees.roots:
        node = root
        while trees.feature[node] != LEAF:
            x, n_levels = row[trees.feature[node]], trees.n_levels[trees.feature[node]]
            if np.isnan(x) or (n_levels and x == n_levels):
                goes_left = trees.null_left[node]
            else:
                goes_left = (
                    trees.levels_going_left(node)[int(x)]
                    if n_levels
                    else x <= trees.threshold[node]
                )
            node = root + trees.left[node] + (not goes_left)
        total += trees.value[node, 0]
    return total


@pytest.mark.filterwarnings("ignore::surefit.errors.UnseenLevelWarning")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("n_levels", [30, 300])
def test_all_ways_agree(name, n_levels):
    model = MODELS[name]().fit(*mixed(1500, 0, n_levels))
    X, _ = mixed(2500, 1, n_levels + 2)
    X.loc[::7, "c"] = np.nan
    whole = model.predict(X)
    assert np.array_equal(whole[:150], model.predict(X[:150]))
    features = model._features(model._read_new_rows(model._without_roles(X)).table)
    rows = np.column_stack(features.numbers.columns()).astype(float)
    for k in range(0, 2500, 131):
        assert whole[k] == by_hand(model._fitted.trees, rows[k])
        assert whole[k] == model.predict(X[k : k + 1])[0] == model.predict(X.iloc[k].to_dict())[0]


@pytest.mark.parametrize("name", [*MODELS, "many trees", "large trees"])
def test_sparse_rows_agree_with_dense_ones(name):
    random = np.random.default_rng(3)
    X = random.normal(size=(5000, 30)) * (random.random((5000, 30)) < np.geomspace(0.9, 0.01, 30))
    y = np.abs(X[:, :20]).sum(axis=1) + random.normal(size=5000)
    X[random.random(X.shape) < 0.01] = np.nan
    more = {"many trees": (150, 3), "large trees": (20, None)}.get(name)
    model = sf.RandomForestRegressor(more[0], max_depth=more[1]) if more else MODELS[name]()
    model.fit(X[:2500], y[:2500])
    for rows in (X[2500:], X[2500:2600], X[-1:]):
        assert np.array_equal(model.predict(scipy.sparse.csr_array(rows)), model.predict(rows))
        assert np.array_equal(model.apply(scipy.sparse.csr_array(rows)), model.apply(rows))


def test_values_on_a_threshold_and_one_row_of_an_array():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    model = sf.GradientBoostingClassifier(n_estimators=30).fit(X, np.digitize(X.sum(1), [-1, 1]))
    trees = model._fitted.trees
    X_new = np.resize(trees.threshold[trees.feature != LEAF], (400, 3))
    one_by_one = [model.predict_proba(X_new[k : k + 1])[0] for k in range(400)]
    assert np.array_equal(model.predict_proba(X_new), one_by_one)


def test_one_row_gets_the_checks_of_many():
    X, y = mixed(300, 2)
    X["e"] = 0.5
    model = sf.GradientBoostingRegressor("poisson", exposure="e", n_estimators=5).fit(X, y.abs())
    row = X.iloc[1].to_dict()
    assert model.predict(row)[0] == model.predict(X)[1]
    assert model.predict(row, exposure=1)[0] == model.predict(X, exposure=1)[1]
    for change, message in (
        ({"e": -1.0}, "negative"),
        ({"e": np.nan}, "missing value"),
        ({"a": "tall"}, "held numbers"),
        ({"g": 3}, "never match"),
    ):
        with pytest.raises(DataError, match=message):
            model.predict(row | change)
    with pytest.raises(DataError, match="no column 'b'"):
        model.predict(X[:1].drop(columns="b"))
    with pytest.raises(DataError, match="without an offset"):
        model.predict(row, offset=1.0)
    with pytest.warns(UnseenLevelWarning):
        model.predict(row | {"g": "new"})
