"""`class_weight` moves decisions, and leaves probabilities at the true prevalence."""

import numpy as np
import pytest
import scipy.special
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from support import close

import surefit as sf

MODELS = [
    sf.LogisticRegression(),
    sf.DecisionTreeClassifier(max_depth=3),
    sf.RandomForestClassifier(30),
    sf.RandomForestClassifier(30, min_samples_leaf=20),
    sf.GradientBoostingClassifier(),
    sf.KNeighborsClassifier(50),
    sf.GaussianNB(),
    sf.BernoulliNB(),
    sf.LinearDiscriminantAnalysis(),
    sf.QuadraticDiscriminantAnalysis(),
]


def rare(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, (rng.random(n_rows) < scipy.special.expit(1.5 * X[:, 0] - 3.5)).astype(int)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_recall_rises_and_probabilities_stay_true(model, tmp_path):
    (X, y), (new, truth) = rare(4000), rare(4000, 1)
    clone(model).set_params(class_weight="balanced").fit(X, y).save(tmp_path / "m")
    weighted = sf.load(tmp_path / "m")
    close(weighted.class_weight_, len(y) / 2 / np.bincount(y))
    close(weighted.predict_proba(new)[:, 1].mean(), y.mean(), rtol=0.15)
    assert weighted.predict(new)[truth == 1].mean() > 0.6
    assert clone(model).fit(X, y).predict(new)[truth == 1].mean() < 0.3
    close(weighted.score(new, truth), np.mean(weighted.predict(new) == truth))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [*MODELS, sf.AdaBoostClassifier()], ids=repr)
def test_the_class_of_least_expected_cost_is_predicted(model, n_classes):
    X, _ = rare(600)
    y = np.array([*"abc"])[np.random.default_rng(1).integers(n_classes, size=600)]
    model = clone(model).set_params(class_weight={"b": 1.1071}).fit(X, y)
    gains = model.predict_proba(X) * [1, 1.1071, 1][:n_classes]
    assert (model.predict(X) == model.classes_[gains.argmax(axis=1)]).all()


def test_a_tree_splits_by_weight_and_reports_plain_shares():
    X, y = rare(1000)
    X, settings = X.round(2), {"max_depth": 3, "class_weight": {1: 9}}
    tree = sf.DecisionTreeClassifier(**settings).fit(X, y)
    assert (tree.predict(X) == DecisionTreeClassifier(**settings).fit(X, y).predict(X)).all()
    leaves, nodes = tree.apply(X), tree.nodes()
    close(tree.predict_proba(X)[:, 1], [y[leaves == leaf].mean() for leaf in leaves], atol=1e-12)
    close(nodes.weight[leaves], np.bincount(leaves)[leaves])
    assert (nodes.prediction[leaves] == tree.predict(X)).all()
    close(tree.contributions(X)["(baseline)"], y.mean())


def test_out_of_bag_results_are_of_the_rows_as_given():
    X, y = rare(2000)
    forest = sf.RandomForestClassifier(min_samples_leaf=20, class_weight={1: 9}, oob_score=True)
    chances = forest.fit(X, y).oob_decision_function_
    close(chances[:, 1].mean(), y.mean(), rtol=0.1)
    close(forest.oob_score_, np.mean((9 * chances[:, 1] > chances[:, 0]) == y))


def test_logistic_inference_is_unchanged():
    X, y = rare(500)
    plain, weighted = (sf.LogisticRegression(class_weight=w).fit(X, y) for w in (None, "balanced"))
    close(weighted.summary().coefficients, plain.summary().coefficients)
    assert (weighted.predict(X) == (plain.predict_proba(X)[:, 1] > y.mean())).all()


def test_batches_are_balanced_together():
    X, y = rare(500)
    model = sf.GaussianNB(class_weight="balanced").partial_fit(X[y == 0], y[y == 0], [0, 1])
    close(model.partial_fit(X[y == 1], y[y == 1]).class_weight_, 250 / np.bincount(y))
