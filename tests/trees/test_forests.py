"""Forests and AdaBoost; and the hard cases and invariances that they share with single trees."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.ensemble
import sklearn.tree
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from support import close, mixed_frame

import surefit as sf
from surefit.errors import ModelFileError, SurefitError, SurefitWarning

REGRESSORS = [sf.DecisionTreeRegressor(), sf.RandomForestRegressor(20, max_features=0.5)]
CLASSIFIERS = [sf.DecisionTreeClassifier(), sf.RandomForestClassifier(20), sf.AdaBoostClassifier()]


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("model", CLASSIFIERS[:2], ids=repr)
def test_hard_case_4_dates_as_integers(model):
    X = np.repeat(np.arange(20240301, 20240309), 50).astype(float)[:, None]
    y = (X[:, 0] % 2).astype(int)
    assert clone(model).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("model", REGRESSORS + CLASSIFIERS, ids=repr)
def test_hard_case_11_weights_repeat_and_delete_rows(model):
    rng = np.random.default_rng(11)
    X = rng.normal(size=(150, 1))
    y = np.sin(2 * X[:, 0]) + rng.normal(0, 0.3, 150)
    w, new = rng.integers(0, 5, 150), rng.normal(size=(50, 1))
    y, model = y if model in REGRESSORS else np.digitize(y, [-0.4, 0.4]), clone(model)
    kept = outputs(model.fit(X[w > 0], y[w > 0]), new)
    assert np.array_equal(outputs(model.fit(X, y, w > 0), new), kept)
    model.set_params(max_depth=3, **{"bootstrap": False} if hasattr(model, "bootstrap") else {})
    repeated = outputs(model.fit(X.repeat(w, 0), y.repeat(w)), new)
    close(outputs(model.fit(X, y, w), new), repeated, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_weights_repeat_rows_of_mixed_tables(seed):
    frame = mixed_frame(200, seed)
    frame.loc[frame.e < 0.7, "z"] = np.nan
    kind, response = [(sf.DecisionTreeRegressor, "count"), (sf.DecisionTreeClassifier, "label")][
        seed % 2
    ]
    formula, new = f"{response} ~ x + g + z + h", mixed_frame(200, 99)
    repeated = kind(formula=formula).fit(frame.loc[frame.index.repeat(frame.w)])
    close(outputs(kind(formula=formula, weights="w").fit(frame), new), outputs(repeated, new))


@pytest.mark.parametrize("sparse", [False, True])
def test_hard_case_24_thread_count(sparse):
    rng = np.random.default_rng(25)
    X = rng.normal(size=(5000, 5))
    y = X[:, 0] * X[:, 1] + rng.normal(size=5000)
    if sparse:
        X = scipy.sparse.hstack([X, scipy.sparse.random_array((5000, 200), density=0.01, rng=rng)])
    one, two = (
        sf.RandomForestRegressor(30, max_features=0.4, oob_score=True, n_jobs=n).fit(X, y)
        for n in (1, 2)
    )
    assert np.array_equal(one.predict(X), two.predict(X))
    assert np.array_equal(one.oob_prediction_, two.oob_prediction_)
    assert not np.array_equal(one.predict(X), two.set_params(random_state=1).fit(X, y).predict(X))


def test_more_columns_a_node_make_trees_more_alike():
    (X, y), (new, y_new) = (make_friedman1(n, noise=1, random_state=n) for n in (600, 2000))
    forests = [sf.RandomForestRegressor(max_features=k).fit(X, y) for k in (1, 3, 10)]
    low, middle, high = (forest.tree_correlation(new) for forest in forests)
    assert 0.15 < low < 0.35 < middle < 0.6 < high < 0.8
    tree = sf.DecisionTreeRegressor().fit(X, y)
    assert 1 - tree.score(new, y_new) > 2 * (1 - forests[-1].score(new, y_new))


def test_tree_correlation_of_two_trees():
    """A forest's first tree is the one that a smaller forest has."""
    X, y = make_friedman1(300, noise=1, random_state=0)
    first, pair = (sf.RandomForestRegressor(n).fit(X, y) for n in (1, 2))
    second = 2 * pair.predict(X) - first.predict(X)
    close(pair.tree_correlation(X), np.corrcoef(first.predict(X), second)[0, 1])
    with pytest.raises(SurefitError, match="two trees"):
        first.tree_correlation(X)


@pytest.mark.parametrize("name", ["RandomForestRegressor", "RandomForestClassifier"])
def test_as_accurate_as_scikit_learn_and_knows_it(name):
    (X, y), (new, y_new) = (make_friedman1(n, noise=1, random_state=n) for n in (2000, 5000))
    if "Classifier" in name:
        y, y_new = np.digitize(y, [12, 17]), np.digitize(y_new, [12, 17])
    ours = getattr(sf, name)(60, oob_score=True).fit(X, y)
    theirs = getattr(sklearn.ensemble, name)(60, random_state=0).fit(X, y)
    close(ours.score(new, y_new), theirs.score(new, y_new), atol=0.012)
    close(ours.oob_score_, ours.score(new, y_new), atol=0.025)


def test_probabilities_are_exact_shares_of_the_vote():
    X, y = make_friedman1(600, noise=5, random_state=0)
    shares = sf.RandomForestClassifier().fit(X[:300], y[:300] > 14).predict_proba(X)
    assert np.isin(shares, np.arange(101) / 100).all()


def test_means_stay_within_the_responses():
    X = np.arange(200.0)[:, None]
    assert sf.RandomForestRegressor().fit(X, X[:, 0] > 99).predict(X).max() == 1
    assert sf.RandomForestRegressor().fit(X, np.full(200, 0.1)).score(X, np.full(200, 0.1)) == 1


def test_a_forest_without_chance_is_the_exact_tree():
    X, y = make_friedman1(2000, noise=1, random_state=0)
    limits = {"min_samples_leaf": 20, "ccp_alpha": 0.02}
    forest = sf.RandomForestRegressor(3, bootstrap=False, max_bins=None, **limits).fit(X, y)
    close(forest.predict(X), sf.DecisionTreeRegressor(**limits).fit(X, y).predict(X))


@pytest.mark.parametrize(
    "limits", [{}, {"max_leaf_nodes": 7}, {"class_weight": "balanced"}], ids=str
)
def test_trees_grown_together_are_those_grown_one_by_one(limits):
    """Out-of-bag predictions need each tree alone."""
    penguins = sf.load_example("penguins")
    together, alone = (
        sf.RandomForestClassifier(40, oob_score=oob, **limits).fit(penguins, "island")
        for oob in (False, True)
    )
    assert np.array_equal(together.apply(penguins), alone.apply(penguins))
    assert np.array_equal(together.predict_proba(penguins), alone.predict_proba(penguins))


def test_leaves_of_one_class_share_their_values(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.integers(40, size=(600, 2)), random.integers(30, size=600)
    sf.RandomForestClassifier(5, bootstrap=False).fit(X, y).save(tmp_path / "forest")
    forest, cells = sf.load(tmp_path / "forest"), X @ [40, 1]
    expected = pd.crosstab(cells, y, normalize="index")
    close(forest.predict_proba(X), expected.loc[cells].to_numpy(), atol=1e-12)
    trees = forest._fitted.trees
    assert len(trees.value) == 30 + 5 * (expected.max(axis=1) < 1).sum()
    for row in (-1, len(trees.value)):
        trees.value_rows = np.append(trees.value_rows[:-1], np.int32(row))
        assert not trees.is_valid()


def test_a_single_tree_cannot_share_values(tmp_path):
    """Its rules would describe other leaves than those that predict."""
    tree = sf.DecisionTreeRegressor().fit([[0.0], [1.0]], [3.0, 5.0])
    tree._fitted.trees.value_rows = np.array([0, 2, 1], np.int32)
    tree.save(tmp_path / "tree")
    with pytest.raises(ModelFileError):
        sf.load(tmp_path / "tree")


def test_binned_splits_keep_the_leaf_limit():
    X, y = make_friedman1(3000, noise=1, random_state=0)
    X[::7, 0] = np.nan
    forest = sf.RandomForestRegressor(3, bootstrap=False, min_samples_leaf=70, max_features=3)
    assert (
        70
        <= min(np.unique(a, return_counts=True)[1].min() for a in forest.fit(X, y).apply(X).T)
        < 75
    )


def test_out_of_bag_predictions_are_from_the_other_rows():
    """One tree returns the response of each row that it drew."""
    X, y = make_friedman1(1000, noise=1, random_state=0)
    weight = np.arange(1000) >= 10
    with pytest.warns(SurefitWarning, match="Every tree drew"):
        forest = sf.RandomForestRegressor(1, oob_score=True).fit(X, y, weight)
    is_out = (forest.predict(X) != y) & weight
    assert np.array_equal(~np.isnan(forest.oob_prediction_), is_out)
    close(is_out.mean(), np.exp(-1), atol=0.04)
    close(forest.oob_score_, forest.score(X[is_out], y[is_out]))
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y), "oob_prediction_")


def test_groups_are_drawn_whole():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(80), 10)
    frame = pd.DataFrame(
        {"site": site, "x": rng.normal(size=80)[site], "y": rng.normal(size=80)[site]}
    )
    forest = sf.RandomForestRegressor(40, formula="y ~ x", oob_score=True)
    assert forest.fit(frame).oob_score_ > 0.99
    assert forest.set_params(groups="site").fit(frame).oob_score_ < 0


def test_many_levels_are_learnt_without_a_leak():
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(0, 300, (2, 8000))
    frame = pd.DataFrame({"g": codes.astype(str), "noise": noise.astype(str)})
    frame["y"] = rng.normal(size=300)[codes] + rng.normal(size=8000)
    forest = sf.RandomForestRegressor(30, min_samples_leaf=20, oob_score=True).fit(
        frame[:4000], "y"
    )
    assert forest.score(frame[4000:], "y") > 0.42  # the truth scores 0.5
    close(forest.oob_score_, forest.score(frame[4000:], "y"), atol=0.04)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("rate", [1.0, 0.3])
def test_adaboost_agrees_with_scikit_learn(n_classes, rate):
    X, y = make_friedman1(500, noise=2, random_state=0)
    X, y = X.astype(np.float32), np.digitize(y, [14] if n_classes == 2 else [10, 14, 18])
    weight = np.random.default_rng(0).uniform(0.5, 2, 500)
    ours, theirs = (
        home.AdaBoostClassifier(n_estimators=30, learning_rate=rate).fit(X, y, weight)
        for home in (sf, sklearn.ensemble)
    )
    close(ours.estimator_errors_, theirs.estimator_errors_)
    close(2 * ours.estimator_weights_, theirs.estimator_weights_)
    close(ours.feature_importances_, theirs.feature_importances_)
    assert np.array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))


@pytest.mark.parametrize("depth", [1, 3])
def test_adaboost_agrees_on_rows_enough_to_keep_their_order(depth):
    X, y = make_friedman1(3000, 5, noise=2, random_state=0)
    X, y = X.astype(np.float32), np.digitize(y, [10, 14, 18])
    ours = sf.AdaBoostClassifier(3, max_depth=depth).fit(X, y)
    theirs = sklearn.ensemble.AdaBoostClassifier(
        sklearn.tree.DecisionTreeClassifier(max_depth=depth), n_estimators=3
    ).fit(X, y)
    close(ours.estimator_errors_, theirs.estimator_errors_)


def test_adaboost_votes_and_margins():
    frame = mixed_frame()
    model = sf.AdaBoostClassifier(formula="binary ~ x + z + g", weights="w").fit(frame)
    error, votes, sign = model.estimator_errors_, model.estimator_weights_, 2 * frame.binary - 1
    close(votes, 0.5 * np.log((1 - error) / error))
    close(model.margins(frame), sign * model.decision_function(frame) / votes.sum(), atol=1e-12)
    close(np.abs(model.margins(frame, n_estimators=1)), 1)
    # The exponential loss is the product of the rounds' normalisers.
    loss = np.average(np.exp(-votes.sum() * model.margins(frame)), weights=frame.w)
    close(loss, np.prod(2 * np.sqrt(error * (1 - error))))
    odds = model.predict_proba(frame)
    close(np.log(odds[:, 1] / odds[:, 0]), 2 * model.decision_function(frame), atol=1e-12)


def test_adaboost_margins_of_many_classes_and_dropped_rows():
    frame = mixed_frame()
    model = sf.AdaBoostClassifier(formula="label ~ x + z + g", missing="drop").fit(frame)
    is_right = model.predict(frame) == frame.label
    frame.loc[[3, 299], "x"] = np.nan
    margins = model.margins(frame)
    assert np.flatnonzero(np.isnan(margins)).tolist() == [3, 299]
    assert np.array_equal(margins > 0, is_right & frame.x.notna())


def test_adaboost_stops_at_a_faultless_or_useless_tree():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    perfect = sf.AdaBoostClassifier().fit(X, X[:, 0])
    assert (perfect.estimator_errors_.tolist(), perfect.score(X, X[:, 0])) == ([0], 1)
    close(sf.AdaBoostClassifier().fit(X, X[:, 0] ^ X[:, 1]).predict_proba(X), 0.5)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_estimators": 0}, {"max_samples": 1.5}, {"max_bins": 1}, {"oob_score": "yes"},
        {"bootstrap": False, "oob_score": True}, {"ccp_alpha": "cv"},
    ],
    ids=str,
)  # fmt: skip
def test_bad_settings_are_named(setting):
    with pytest.raises(SurefitError, match=next(iter(setting))):
        sf.RandomForestClassifier(**setting).fit(mixed_frame(), "label")
