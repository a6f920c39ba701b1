"""Random awkward tables and settings, on which every exact tree must keep its promises."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from support import close, quietly

import surefit as sf


def random_column(rng, n):
    values = [
        rng.normal(size=n),
        rng.integers(0, rng.choice([1, 2, 5, 300]), n).astype(float),
        rng.normal(size=n) * 10.0 ** rng.integers(-300, 300, n),
        rng.choice([-np.inf, -0.0, 0.0, 1.0, np.inf], n),
    ][rng.integers(4)]
    return np.where(rng.random(n) < rng.choice([0, 0, 0, 0.3, 1]), np.nan, values)


def random_case(seed):
    rng = np.random.default_rng(seed)
    n, kind = rng.choice([4, 9, 33, 130, 700, 2500]), rng.choice(["array", "frame", "sparse"])
    width = 66_000 // n + 5 if kind == "sparse" and n > 100 else rng.integers(1, 7)
    X = dense = np.column_stack([random_column(rng, n) for _ in range(width)])
    if kind == "sparse":
        dense = np.where(rng.random(X.shape) < rng.choice([0.01, 0.1]), X, 0)
        X = scipy.sparse.csr_array(dense)
    if kind == "frame":
        X, dense = pd.DataFrame(X).add_prefix("x"), None
        for name in ("g", "h"):
            levels = np.array([None, *map(str, range(rng.choice([1, 3, 40, 500])))])
            X[name] = pd.Categorical(rng.choice(levels, n))
    criterion = rng.choice(["squared_error", "gini", "entropy"])
    y = rng.integers(0, rng.choice([2, 3, 40]), n)
    y[:2] = 0, 1
    weight = [np.ones(n), rng.integers(1, 900, n), rng.lognormal(0, 2, n) * 1e-9][rng.integers(3)]
    options = {
        "max_depth": [1, 3], "max_leaf_nodes": [2, 20], "min_samples_leaf": [2, 7, 0.2],
        "min_weight_fraction_leaf": [0.1], "max_features": [1, "sqrt", 0.7], "ccp_alpha": [1e-3],
    }  # fmt: skip
    settings = {k: v[rng.integers(len(v))] for k, v in options.items() if rng.random() < 0.25}
    name = "Regressor" if criterion == "squared_error" else "Classifier"
    return X, dense, y, weight, name, settings | {"criterion": str(criterion)}


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)[:, None]


def targets(y, criterion):
    return y[:, None] * 1.0 if criterion == "squared_error" else (y[:, None] == np.unique(y)) * 1.0


def impurity(target, weight, criterion):
    mean = weight @ target / weight.sum()
    if criterion == "entropy":
        return weight.sum() * scipy.special.entr(mean).sum() / np.log(2)
    return weight @ ((target - mean) ** 2).sum(axis=1)


@pytest.mark.parametrize("seed", range(60))
def test_leaves_hold_the_rows_that_reach_them(seed):
    X, _, y, weight, name, settings = random_case(seed)
    tree = getattr(sf, f"DecisionTree{name}")(**settings).fit(X, y, weight)
    leaves, nodes, target = tree.apply(X), tree.nodes(), targets(y, settings["criterion"])
    sums = pd.DataFrame(target * weight[:, None]).groupby(leaves).sum()
    weights = pd.Series(weight).groupby(leaves).sum()
    close(nodes.weight[nodes.is_leaf].sort_index(), weights)
    close(outputs(tree, X), sums.div(weights, axis=0).loc[leaves], atol=1e-9)
    least = settings.get("min_samples_leaf", 1)
    least = min(least if least >= 1 else least * len(y), len(y))
    assert np.unique(leaves, return_counts=True)[1].min() >= least
    assert weights.min() >= settings.get("min_weight_fraction_leaf", 0) * weight.sum() * (1 - 1e-9)
    assert tree.get_depth() <= settings.get("max_depth", np.inf)
    assert tree.get_n_leaves() == len(weights) <= settings.get("max_leaf_nodes", np.inf)


@pytest.mark.parametrize("seed", range(60))
def test_no_cut_beats_the_chosen_one(seed):
    X, dense, y, weight, name, settings = random_case(seed)
    if dense is None:
        X = dense = X.drop(columns=["g", "h"]).to_numpy()
    criterion, least = settings["criterion"], 1 + seed % 3
    weight = weight * (np.arange(len(y)) < 140)
    target, (rows,) = targets(y, criterion), np.nonzero(weight)

    def total(sides):
        return sum(impurity(target[r], weight[r], criterion) for r in sides if len(r))

    best = total([rows])
    for x in dense[rows].T:
        for cut in np.unique(x[~np.isnan(x)]):
            for is_left in (x <= cut, ~(x > cut)):
                if least <= is_left.sum() <= len(rows) - least:
                    best = min(best, total([rows[is_left], rows[~is_left]]))
    stump = getattr(sf, f"DecisionTree{name}")(
        criterion=criterion, max_depth=1, min_samples_leaf=least
    )
    leaves = stump.fit(X, y, weight).apply(X)[rows]
    close(total([rows[leaves == k] for k in range(3)]), best, atol=1e-9 * total([rows]))


@pytest.mark.parametrize("seed", range(30))
def test_ensembles_are_valid_and_their_contributions_add_up(seed):
    X, _, y, weight, name, settings = random_case(seed)
    model = getattr(sf, f"RandomForest{name}")(3, max_bins=[2, 256][seed % 2], oob_score=True)
    if name == "Classifier" and seed % 3 == 0:
        model = sf.AdaBoostClassifier(4)
        settings.pop("ccp_alpha", None)
    with quietly():
        model.set_params(**settings).fit(X, y, weight)
    assert model._fitted.trees.is_valid()
    rows = X[:70]
    expected = getattr(model, "decision_function", lambda X: outputs(model, X))(rows)
    expected = expected.reshape(rows.shape[0], -1)
    expected = expected[:, int(expected.shape[1] == 2) :]
    found = model.contributions(rows)
    found = found.toarray() if scipy.sparse.issparse(found) else found.to_numpy()
    close(found.reshape(*expected.shape, -1).sum(axis=2), expected, atol=1e-9)
    assert len(set(terms := model.interactions(3))) == len(terms) <= 3
