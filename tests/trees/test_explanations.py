"""Importances, Shapley values and interactions, for every kind of tree model."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone, is_classifier
from sklearn.inspection import partial_dependence, permutation_importance
from support import close, mixed_frame

import surefit as sf
from surefit.errors import DataError, MissingValueWarning, SurefitError

MODELS = [
    sf.DecisionTreeRegressor(max_depth=7),
    sf.DecisionTreeClassifier(max_depth=7),
    sf.RandomForestRegressor(4, max_depth=6),
    sf.RandomForestClassifier(4, max_depth=6),
    sf.AdaBoostClassifier(6, max_depth=3),
    sf.GradientBoostingRegressor(n_estimators=8, learning_rate=0.3, max_leaves=12),
    sf.GradientBoostingClassifier(n_estimators=8, learning_rate=0.3, max_leaves=12),
]
CASES = [
    pytest.param(model, response, id=f"{type(model).__name__}-{response}")
    for model in MODELS
    for response in (("binary", "label") if is_classifier(model) else ("normal",))
]


def awkward_frame():
    """Nulls, and a category with enough levels for ensembles to derive features from it."""
    frame = mixed_frame(400)
    frame["site"] = ((frame.z * 400).round() * 7 % 809).astype(str)
    frame.loc[frame.e < 0.7, "x"] = np.nan
    return frame


def outputs(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X).reshape(len(X), -1)
    if not is_classifier(model):
        return model.predict(X)[:, None]
    return model.predict_proba(X)[:, int(len(model.classes_) == 2) :]


def expectation(model, row, present):
    """The output if only the `present` variables are known; from the definition."""
    trees, variables = model._fitted.trees, model._fitted.features.variable_of_feature()

    def below(node, root):
        feature, left = trees.feature[node], root + trees.left[node]
        if feature < 0:
            return trees.value[trees.rows_of_values()[node]]
        if variables[feature] not in present:
            covers = trees.cover[left : left + 2]
            return covers @ [below(left, root), below(left + 1, root)] / covers.sum()
        if np.isnan(row[feature]):
            return below(left + (not trees.null_left[node]), root)
        if trees.n_levels[feature]:
            return below(left + (not trees.levels_going_left(node)[int(row[feature])]), root)
        return below(left + (row[feature] > trees.threshold[node]), root)

    total = trees.baseline.copy()
    for root, first in zip(trees.roots, trees.outputs, strict=True):
        total[first : first + trees.value.shape[1]] += below(root, root)
    return total[int(len(total) == 2) :]


def brute_force(model, frame, n):
    table = model._read_new_rows(model._without_roles(frame)).table
    row = [float(column[0]) for column in model._features(table).numbers.columns()]
    subsets = [s for size in range(n + 1) for s in itertools.combinations(range(n), size)]
    worth = {frozenset(s): expectation(model, row, s) for s in subsets}
    shapley = [
        sum((worth[s | {j}] - worth[s]) / n / math.comb(n - 1, len(s)) for s in worth if j not in s)
        for j in range(n)
    ]
    return np.column_stack([*shapley, worth[frozenset()]]).ravel()


@pytest.mark.parametrize(("model", "response"), CASES)
def test_contributions_are_shapley_values(model, response):
    frame, columns = awkward_frame(), ["x", "g", "z", "site", "e"]
    model = clone(model).fit(frame[columns], frame[response], frame.w)
    found = model.contributions(frame[::-1])
    for row in (0, 1, frame.x.isna().argmax()):
        close(found.loc[row], brute_force(model, frame.loc[[row]], 5), atol=1e-12)
    totals = found.to_numpy()[::-1].reshape(400, -1, 6).sum(axis=2)
    close(totals, outputs(model, frame), atol=1e-12)
    assert list((found["b"] if response == "label" else found).columns) == [*columns, "(baseline)"]


def test_contributions_on_a_very_long_path():
    """The tree is a chain of 300 columns. Where all are 0, their weights alone tell them apart."""
    X, y = np.vstack([np.eye(300), np.zeros(300)]), np.r_[np.ones(300), 0]
    weight = np.r_[np.full(300, 1e-3), 1]
    tree = sf.DecisionTreeRegressor().fit(scipy.sparse.csr_array(X), y, weight)
    found = tree.contributions(scipy.sparse.csr_array(X))
    assert tree.get_depth() == 300
    close(found.sum(axis=1), y, atol=1e-12)
    assert np.array_equal(found.toarray(), tree.contributions(X))


def test_contributions_of_a_known_function():
    X = np.array(list(itertools.product([0, 1], repeat=3)))
    tree = sf.DecisionTreeRegressor().fit(X, 80 * X[:, 0] * X[:, 1])
    close(tree.contributions(X).iloc[[0, 7]], [[-10, -10, 0, 20], [30, 30, 0, 20]], atol=1e-12)
    close(sf.DecisionTreeRegressor().fit(X, np.ones(8)).contributions(X[:1]), [[0, 0, 0, 1]])


def test_contributions_leave_out_the_exposure():
    frame = mixed_frame()
    model = sf.GradientBoostingRegressor("poisson", formula="count ~ x + g", exposure="e").fit(
        frame
    )
    found = model.contributions(frame[["x", "g"]])
    close(np.exp(found.sum(axis=1)) * frame.e, model.predict(frame))


def test_explanations_are_by_input_column():
    frame = awkward_frame()
    formula = "normal ~ x + I(x**2) + C(g) + I(z / e)"
    forest = sf.RandomForestRegressor(5, formula=formula, missing="drop").fit(frame)
    with pytest.warns(MissingValueWarning):
        found = forest.contributions(frame)
    assert list(found.columns) == ["x", "g", "I(z / e)", "(baseline)"]
    assert found.isna().all(axis=1).equals(frame.x.isna())
    shares = dict(zip(forest.feature_names_in_, forest.feature_importances_, strict=True))
    close([sum(shares.values()), shares["z"]], [1, shares["e"]])
    assert sorted(forest.interactions(9))[:2] == ["C(g):I(z / e)", "I(x ** 2):C(g)"]


def planted(n, correlation):
    """Strong main effects in `a` and `b`; weaker interactions among columns that have none."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, 5)), columns=["a", "b", "c", "the d", "e"])
    frame["b"] = correlation * frame.a + np.sqrt(1 - correlation**2) * frame.b
    frame["g"] = rng.choice(["p", "q"], n)
    signal = 3 * frame.a + 3 * np.sin(2 * frame.b) + frame.c * frame["the d"]
    return frame, signal + 0.7 * frame.e * np.where(frame.g == "p", 1, -1), rng


ENSEMBLES = [
    sf.RandomForestRegressor(30),
    sf.RandomForestClassifier(30),
    sf.GradientBoostingRegressor(),
    sf.GradientBoostingClassifier(),
]


@pytest.mark.parametrize("model", ENSEMBLES, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("correlation", [0, 0.9])
def test_interactions_are_real_ones_that_a_formula_accepts(model, correlation):
    frame, signal, rng = planted(6000, correlation)
    y = signal + rng.logistic(size=6000)
    frame["y"] = y > 0 if is_classifier(model) else y
    terms = clone(model).fit(frame, "y").interactions(2)
    assert terms == ["c:`the d`", "e:g"]
    linear = sf.LogisticRegression if is_classifier(model) else sf.LinearRegression
    slopes = linear(formula="y ~ a + s(b) + " + " + ".join(terms)).fit(frame).summary().coefficients
    close(slopes.estimate["c:the d"], 1, atol=0.15)


def test_interactions_need_rows():
    frame, y, _ = planted(1500, 0)
    frame.loc[0, "a"] = np.nan
    forest = sf.RandomForestRegressor(10).fit(frame, y)
    copy = pickle.loads(pickle.dumps(forest))
    assert copy.interactions(3, frame) == forest.interactions(3)
    with pytest.raises(SurefitError, match="Pass some rows as X="):
        copy.interactions(3)
    frame.loc[1, "c"] = 9
    with pytest.raises(DataError, match="changed"):
        forest.interactions(3)


def test_interactions_of_sparse_input():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 100)) < np.r_[[0.3] * 4, [0.02] * 96]
    y = 5 * X[:, 0] + 5 * X[:, 1] + 2 * (X[:, 2] & X[:, 3]) + rng.normal(size=4000)
    forest = sf.RandomForestRegressor(10).fit(scipy.sparse.csr_array(X), y)
    assert forest.interactions(1) == ["x2:x3"]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_scikit_learns_inspection(model):
    frame = mixed_frame(600)
    X, y = frame[["x", "g", "e"]], (frame.x > 0) & (frame.g != "oak")
    model = clone(model).fit(X, y := y.astype(float))
    assert model.feature_importances_.argmin() == 2
    drops = permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean
    assert drops[2] < 0.05 < 0.15 < drops[:2].min()
    found = partial_dependence(model, X, ["g"], categorical_features=["g"])
    predict = (lambda X: model.predict_proba(X)[:, 1]) if is_classifier(model) else model.predict
    close(found.average[0], [predict(X.assign(g=g)).mean() for g in found.grid_values[0]])
    curve = partial_dependence(model, X, ["x"], grid_resolution=2).average[0]
    assert curve[1] - curve[0] > 0.3
