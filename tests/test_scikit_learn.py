"""Every estimator is a scikit-learn estimator."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, mixed_frame

import surefit as sf


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [
        sf.LinearRegression(),
        sf.LinearRegression(alpha=0.01),
        sf.GLM(),
        sf.GLM("poisson"),
        sf.GLM("gamma", alpha=0.01),
        sf.LogisticRegression(),
        sf.LogisticRegression(alpha=0.01),
        sf.LogisticRegression(missing="impute"),
        sf.LogisticRegression(firth=True),
        sf.QuantileRegression(),
        sf.GLS(),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def random_failures(estimator):
    reason = "a resample of weighted rows is not one of repeated rows"
    kinds = ("dense", "sparse") if getattr(estimator, "bootstrap", False) else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [
        sf.DecisionTreeRegressor(),
        sf.DecisionTreeRegressor(ccp_alpha="cv"),
        sf.DecisionTreeClassifier(),
        sf.DecisionTreeClassifier(criterion="entropy", ccp_alpha="cv"),
        sf.RandomForestRegressor(10),
        sf.RandomForestClassifier(10),
        sf.RandomForestClassifier(10, bootstrap=False),
        sf.AdaBoostClassifier(),
    ],
    expected_failed_checks=random_failures,
)
def test_estimator_checks_of_exact_trees(estimator, check):
    check(estimator)


def test_roles_survive_cross_validation():
    frame = mixed_frame()
    model = sf.GLM("poisson", formula="count ~ x + g", exposure="e", weights="w")
    by_hand = [
        clone(model).fit(frame.iloc[train]).score(frame.iloc[test])
        for train, test in KFold(3).split(frame)
    ]
    close(cross_val_score(model, frame, cv=3), by_hand)


def test_grid_search_with_a_scorer():
    frame = mixed_frame()
    search = GridSearchCV(
        sf.GLM("poisson", formula="count ~ x + g", exposure="e"),
        {"alpha": [0.0, 1e4]},
        scoring="neg_mean_poisson_deviance",
    )
    assert search.fit(frame, frame["count"]).best_params_ == {"alpha": 0.0}


def test_pipeline_and_pickle():
    frame = mixed_frame()
    X = frame[["x", "z"]]
    piped = make_pipeline(StandardScaler(), sf.LogisticRegression()).fit(X, frame.label)
    direct = sf.LogisticRegression().fit(X, frame.label)
    close(pickle.loads(pickle.dumps(piped)).predict_proba(X), direct.predict_proba(X))


def test_pickle_drops_the_training_table():
    X = np.random.default_rng(0).normal(size=(50_000, 3))
    assert len(pickle.dumps(sf.LinearRegression().fit(X, X[:, 0] ** 2))) < 10_000


def test_tools_that_encode_the_labels():
    frame, model = mixed_frame(), sf.LogisticRegression(formula="label ~ x + z")
    expected = cross_val_predict(
        sf.LogisticRegression(), frame[["x", "z"]], frame.label, method="predict_proba"
    )
    close(cross_val_predict(model, frame, frame.label, method="predict_proba"), expected)
