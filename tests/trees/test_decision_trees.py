"""Single trees: textbook splits, scikit-learn's trees, brute force, pruning and rules."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.tree
from sklearn.model_selection import GroupKFold, KFold
from support import close, mixed_frame

import surefit as sf
from surefit.errors import DataError, SurefitError, UnseenLevelWarning


def root_gain(model, X, y):
    path = model.cost_complexity_pruning_path(X, y)
    return path.impurities[-1] - path.impurities[0]


@pytest.mark.parametrize(
    ("left", "gini", "bits"), [((45, 5), 0.180, 0.296), ((20, 0), 0.080, 0.171)]
)
def test_textbook_gains(left, gini, bits):
    y = np.r_[np.ones(60), np.zeros(40)]
    X = np.r_[np.arange(60) >= left[0], np.arange(40) >= left[1]][:, None]
    close(root_gain(sf.DecisionTreeClassifier(), X, y), gini)
    close(root_gain(sf.DecisionTreeClassifier(criterion="entropy"), X, y), bits, atol=5e-4)


def test_a_tree_does_not_extrapolate():
    X = np.linspace(0, 10, 101)[:, None]
    assert sf.DecisionTreeRegressor().fit(X, 2 * X[:, 0]).predict([[20]]) == 20
    assert sf.RandomForestRegressor().fit(X, 2 * X[:, 0]).predict([[20]]) < 20
    close(sf.LinearRegression().fit(X, 2 * X[:, 0]).predict([[20]]), [40])


def random_problem(seed, criterion):
    """Real weights, so that no two splits of a sizeable node tie."""
    rng = np.random.default_rng(seed)
    n = rng.choice([150, 700, 3000])
    X = rng.normal(size=(n + 200, 6)).astype(np.float32)
    X[:, 1], X[:, 4] = X[:, 1].round(), X[:, 4].round(1)
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 4] + 2 * rng.normal(size=n + 200)
    if criterion != "squared_error":
        y = np.digitize(y, [0.5] if seed % 2 else [-1, 0.5, 2])
    return X[:n], y[:n], rng.uniform(0.2, 3, n), X[n:]


def both(criterion, **settings):
    name = "DecisionTree" + ("Regressor" if criterion == "squared_error" else "Classifier")
    return [getattr(home, name)(criterion=criterion, **settings) for home in (sf, sklearn.tree)]


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 2},
        {"min_samples_leaf": 17},
        {"min_samples_leaf": 0.06, "min_samples_split": 0.3},
        {"max_leaf_nodes": 9, "min_samples_leaf": 10},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.01, "min_samples_leaf": 12},
        {"ccp_alpha": 0.01, "min_samples_leaf": 12},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(criterion, limits):
    for seed in range(4):
        X, y, weight, new = random_problem(seed, criterion)
        ours, theirs = (model.fit(X, y, weight) for model in both(criterion, **limits))
        close(outputs(ours, new), outputs(theirs, new), atol=1e-12)
        close(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
        assert ours.get_depth() == theirs.get_depth()
        # Rounding makes scikit-learn split a few pure nodes.
        needless = (theirs.tree_.impurity < 1e-12) & (theirs.tree_.feature >= 0)
        assert ours.get_n_leaves() == theirs.get_n_leaves() - needless.sum()


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
def test_nulls_go_where_scikit_learn_sends_them(criterion):
    for seed in range(4):
        X, y, weight, _ = random_problem(seed, criterion)
        rng = np.random.default_rng(seed)
        X[rng.random(X.shape) < 0.1] = np.nan
        X[(y > 1) & (rng.random(len(y)) < 0.5), 5] = np.nan
        ours, theirs = (m.fit(X, y, weight) for m in both(criterion, min_samples_leaf=15))
        close(outputs(ours, X), outputs(theirs, X), atol=1e-12)


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
def test_pruning_path_is_scikit_learns(criterion):
    X, y, weight, _ = random_problem(2, criterion)
    models = both(criterion, min_samples_leaf=12)
    ours, theirs = (model.cost_complexity_pruning_path(X, y, weight) for model in models)
    close(ours.ccp_alphas, theirs.ccp_alphas, 1e-7)
    close(ours.impurities, theirs.impurities)
    for alpha, n_leaves in list(zip(ours.ccp_alphas, ours.n_leaves, strict=True))[::5]:
        assert models[0].set_params(ccp_alpha=alpha).fit(X, y, weight).get_n_leaves() == n_leaves


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@pytest.mark.parametrize("leaf", [1, 4])
def test_sparse_input_gives_the_dense_tree(criterion, leaf):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 80)).round(1) * (rng.random((1500, 80)) < 0.05)
    y = X @ rng.normal(size=80) + rng.normal(size=1500)
    y = y if criterion == "squared_error" else np.digitize(y, [-1, 1] if leaf == 1 else [0])
    X[rng.random(X.shape) < 0.002] = np.nan
    model, sparse = both(criterion, min_samples_leaf=leaf)[0], scipy.sparse.csr_array(X)
    expected = outputs(model.fit(X[:1000], y[:1000]), X)
    close(outputs(model.fit(sparse[:1000], y[:1000]), sparse), expected, atol=1e-12)


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
def test_a_category_is_split_by_its_best_subset(criterion):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        codes = rng.integers(0, 7, 200)
        y = rng.normal(size=7)[codes] + rng.normal(size=200)
        y = y if criterion == "squared_error" else y > 0
        frame = pd.DataFrame({"g": np.array([*"abcdef", None])[codes]})
        subsets = [c for size in (1, 2, 3) for c in itertools.combinations(range(7), size)]
        indicators = np.column_stack([np.isin(codes, subset) for subset in subsets])
        ours, theirs = both(criterion, max_depth=1)
        close(root_gain(ours, frame, y), root_gain(theirs, indicators, y))


def test_many_classes_and_many_levels():
    rng = np.random.default_rng(0)
    codes, labels = rng.integers(0, 1000, 20_000), rng.integers(0, 4, 1000)
    frame = pd.DataFrame({"g": codes.astype(str), "noise": rng.normal(size=20_000)})
    tree = sf.DecisionTreeClassifier().fit(frame, labels[codes])
    assert (tree.get_n_leaves(), tree.score(frame, labels[codes])) == (4, 1)


@pytest.mark.parametrize("n", [400, 6000])
def test_an_identifier_does_not_hide_a_real_effect(n):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(n).astype(str), "x": rng.normal(size=n)})
    tree = sf.DecisionTreeRegressor(max_depth=1).fit(frame, frame.x + rng.normal(size=n))
    assert tree.feature_importances_.tolist() == [0, 1]


def test_new_levels_and_nulls_follow_the_greater_weight():
    frame = pd.DataFrame({"g": ["a"] * 3 + ["b"] * 7, "x": np.arange(10.0)})
    y = np.r_[np.zeros(3), np.ones(7)]
    with pytest.warns(UnseenLevelWarning, match="'z'"):
        assert (
            sf.DecisionTreeRegressor().fit(frame[["g"]], y).predict(pd.DataFrame({"g": ["z"]})) == 1
        )
    for weight, expected in ((None, 1), (5 - 4 * y, 0)):
        tree = sf.DecisionTreeRegressor().fit(frame[["x"]], y, weight)
        assert tree.predict(pd.DataFrame({"x": [np.nan]})) == expected


def test_extreme_values_are_told_apart():
    x = np.array([-np.inf, -1e308, 0, 5e-324, 1, np.nextafter(1, 2), 1e308, np.inf, np.nan])
    y = np.arange(9.0) % 2 * 1e300
    assert np.array_equal(sf.DecisionTreeRegressor().fit(x[:, None], y).predict(x[:, None]), y)


def test_units_and_origins_do_not_matter():
    X, y, weight, new = random_problem(0, "squared_error")
    model = sf.DecisionTreeRegressor(ccp_alpha="cv")
    expected = model.fit(X, y, weight).predict(new)
    model.fit(X * np.float64(1e-30), (y + 1e6) * 1e-100, weight * 1e-200)
    close(model.predict(new * np.float64(1e-30)) * 1e100 - 1e6, expected, atol=1e-8)


@pytest.mark.parametrize("criterion", ["squared_error", "gini"])
def test_cross_validated_pruning_matches_refitting_each_fold(criterion):
    X, y, weight, _ = random_problem(2, criterion)
    X, y, weight, folds = X[:500], y[:500], weight[:500], list(KFold(3).split(y[:500]))
    ours, theirs = both(criterion, min_samples_leaf=15)
    alphas = theirs.cost_complexity_pruning_path(X, y, weight).ccp_alphas
    actual = y[:, None] if criterion == "squared_error" else np.eye(y.max() + 1)[y]

    def error(alpha, train, test):
        model = theirs.set_params(ccp_alpha=alpha).fit(X[train], y[train], weight[train])
        misses = outputs(model, X[test]).reshape(len(test), -1) - actual[test]
        return weight[test] @ (misses**2).sum(axis=1)

    middles = np.r_[np.sqrt(alphas[:-1] * alphas[1:]), 1e9]
    errors = np.array([sum(error(alpha, *fold) for fold in folds) for alpha in middles])
    ours.set_params(ccp_alpha="cv", cv=folds).fit(X, y, weight)
    close(ours.ccp_alpha_, alphas[np.flatnonzero(errors <= errors.min() + 1e-9)[-1]], 1e-7)


def test_pruning_respects_groups_and_time():
    """The response belongs to the site and x only identifies it, so nothing carries over."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(60), 10)
    frame = pd.DataFrame(
        {"site": site, "x": rng.normal(size=60)[site], "y": rng.normal(size=60)[site]}
    )

    def leaves(**roles):
        model = sf.DecisionTreeRegressor(formula="y ~ x", ccp_alpha="cv", **roles)
        return model.fit(frame).get_n_leaves()

    assert leaves() > 50
    for roles in ({"groups": "site"}, {"time": "site"}, {"groups": "site", "cv": GroupKFold(4)}):
        assert leaves(**roles) <= 3
    with pytest.raises(DataError, match="groups column has one value"):
        sf.DecisionTreeRegressor(ccp_alpha="cv", groups="site").fit(frame.head(10), "y")


def test_rules():
    frame = pd.DataFrame(
        {
            "age": [20, 30, 40, 50, np.nan, 60, 20, 60],
            "zone": ["a", "a", "b", "b", "a", "a", "c", None],
            "y": [1.0, 1, 1, 3, 3, 3, 20, 20],
        }
    )
    assert sf.DecisionTreeRegressor().fit(frame, "y").rules().splitlines() == [
        "all: 6.5, n = 8",
        "|   zone in {'a', 'b'}: 2, n = 6",
        "|   |   age <= 45: 1, n = 3 *",
        "|   |   age > 45 or missing: 3, n = 3 *",
        "|   zone is 'c' or missing: 20, n = 2 *",
    ]


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (pd.to_datetime(["2024-03-01", "2024-03-03"]), "x > 2024-03-02"),
        ([False, True], "x is True"),
        ([1, np.nan], "x is missing"),
        ([20240301, 20240302], "x > 20240301.5"),
    ],
)
def test_rules_speak_the_columns_type(values, condition):
    tree = sf.DecisionTreeClassifier().fit(pd.DataFrame({"x": values}), ["no", "yes"])
    assert tree.rules().splitlines()[-1] == f"|   {condition}: yes (100%), n = 1 *"


def test_nodes_describe_the_training_rows():
    frame = mixed_frame()
    tree = sf.DecisionTreeRegressor(formula="normal ~ x + g", weights="w", max_depth=4).fit(frame)
    leaves, by_leaf = tree.nodes().query("is_leaf").sort_index(), frame.groupby(tree.apply(frame))
    close(leaves.weight, by_leaf.w.sum())
    close(leaves.prediction, by_leaf.apply(lambda rows: np.average(rows.normal, weights=rows.w)))


@pytest.mark.parametrize(
    "setting",
    [
        {"criterion": "gini"}, {"max_depth": 0}, {"max_leaf_nodes": 1}, {"min_samples_leaf": 1.5},
        {"min_samples_split": 1}, {"max_features": "auto"}, {"max_features": 0.0},
        {"ccp_alpha": "auto"}, {"ccp_alpha": -1}, {"random_state": -1}, {"cv": 1}, {"cv": "five"},
        {"cv": [([0], [999])]}, {"min_impurity_decrease": np.nan},
    ],
    ids=str,
)  # fmt: skip
def test_bad_settings_are_named(setting):
    with pytest.raises(SurefitError, match=next(iter(setting))):
        sf.DecisionTreeRegressor(**{"ccp_alpha": "cv"} | setting).fit(mixed_frame(), "normal")
