"""Generative, unsupervised and boosted models give the same answers from rows in chunks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from chunking import (
    Counted,
    assert_close,
    fit_both,
    pieces,
    policies,
    small_sample,  # noqa: F401
)
from sklearn.base import clone

import surefit as sf
from surefit.errors import DataError

PLAN = {"formula": "plan ~ age + power + zone + doors"}


def name(model):
    return " ".join(repr(model).split())


def blobs(n, width=3, seed=0):
    """In order of cluster, so that no chunk has them all."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(4, width)) * 3 + 1e4
    return centres[np.sort(random.integers(4, size=n))] + random.normal(size=(n, width))


@pytest.mark.parametrize(
    "model",
    [
        sf.GaussianNB(**PLAN, weights="count"),
        sf.MultinomialNB(formula="plan ~ doors + zone", alpha="cv"),
        sf.BernoulliNB(**PLAN, alpha="cv", time="day"),
        sf.LinearDiscriminantAnalysis(**PLAN),
        sf.LinearDiscriminantAnalysis(**PLAN, shrinkage="auto", weights="years"),
        sf.QuadraticDiscriminantAnalysis(formula="plan ~ age + power"),
        sf.QuadraticDiscriminantAnalysis(**PLAN, shrinkage="auto", weights="count"),
    ],
    ids=name,
)
def test_generative_classifiers_match(model):
    frame = policies().sort_values("plan")
    whole, chunked = fit_both(model, frame)
    assert_close(chunked.class_count_, whole.class_count_)
    assert_close(chunked.predict_proba(pieces(frame)), whole.predict_proba(frame))
    assert chunked.predict(pieces(frame)).tolist() == whole.predict(frame).tolist()


def test_words_that_come_late_join_the_vocabulary():
    random = np.random.default_rng(0)
    words = np.char.add("w", (random.zipf(1.3, (2000, 6)) % 500).astype(str))
    frame = pd.DataFrame({"note": list(map(" ".join, words)), "y": (words == "w2").any(axis=1)})
    frame.loc[1999, "note"] = "latecomer"
    whole, chunked = fit_both(sf.MultinomialNB(text="note"), frame, "y")
    assert chunked.column_names_.tolist() == whole.column_names_.tolist()
    assert chunked.feature_count_.tolist() == whole.feature_count_.tolist()
    with pytest.raises(DataError, match="Negative values"):
        sf.MultinomialNB(formula="plan ~ doors:power").fit(pieces(policies()))


@pytest.mark.parametrize(
    ("model", "spread"),
    [(sf.PCA(), 1), (sf.PCA(0.9, standardize=True), 1), (sf.PCA(), 1e-5)],
    ids=["plain", "standardised", "nearly dependent"],
)
def test_principal_components_match(model, spread):
    X = blobs(2000, 5)
    X[:, 4] = X[:, 3] + spread * X[:, 4]
    whole, chunked = fit_both(model, X)
    np.testing.assert_allclose(chunked.explained_variance_, whole.explained_variance_, 1e-9)
    assert_close(chunked.components_, whole.components_)
    assert_close(chunked.transform(pieces(X)), whole.transform(X))


def test_sparse_chunks_and_weights():
    random = np.random.default_rng(0)
    X = blobs(20_000, 6) * (random.random((20_000, 6)) < [1, 0.3, 0.3, 0.3, 0.3, 0.3])
    X, weight = scipy.sparse.csr_array(X), random.random(20_000)
    chunks = [(X[k : k + 3000], None, weight[k : k + 3000]) for k in range(0, 20_000, 3000)]
    for model, result in ((sf.PCA(3), "components_"), (sf.KMeans(3), "cluster_centers_")):
        whole, chunked = clone(model).fit(X, None, weight), clone(model).fit(chunks)
        assert_close(getattr(chunked, result), getattr(whole, result))


@pytest.mark.parametrize("n_rows", [3000, 20_000])
@pytest.mark.parametrize(
    "model",
    [
        sf.KMeans(4),
        sf.KMeans(6, n_init=2, standardize=True),
        sf.KMeans(3, init=[[1e4] * 3, [1e4 + 1] * 3, [0] * 3], tol=0),
    ],
    ids=["default", "restarts", "an empty cluster"],
)
def test_k_means_matches(model, n_rows):
    X = blobs(n_rows)
    whole, chunked = fit_both(model, X)
    assert_close(chunked.cluster_centers_ - 1e4, whole.cluster_centers_ - 1e4)
    assert chunked.inertia_ == pytest.approx(whole.inertia_, rel=1e-9)
    assert chunked.fit_predict(pieces(X)).tolist() == whole.labels_.tolist()


def test_fewer_distinct_rows_than_clusters():
    X = np.repeat([[0.0, 1], [5, 5]], 10_000, axis=0)
    whole, chunked = fit_both(sf.KMeans(3), X)
    assert sorted(chunked.cluster_sizes_) == sorted(whole.cluster_sizes_) == [0, 10_000, 10_000]


@pytest.mark.parametrize("n_rows", [3000, 20_000])
@pytest.mark.parametrize(
    "model",
    [
        sf.GaussianMixture(4),
        sf.GaussianMixture(3, covariance_type="diag", n_init=2),
        sf.GaussianMixture(2, covariance_type="tied", means_init=[[1e4] * 3, [1e4 + 2] * 3]),
        sf.GaussianMixture("bic", max_components=3),
        sf.BayesianGaussianMixture(3, tol=1e-3),
    ],
    ids=name,
)
def test_mixtures_match(model, n_rows):
    whole, chunked = fit_both(model, blobs(n_rows))
    assert_close(chunked.means_ - 1e4, whole.means_ - 1e4)
    assert_close(chunked.covariances_, whole.covariances_)
    assert_close(chunked.lower_bounds_, whole.lower_bounds_)


@pytest.mark.parametrize(
    "model",
    [
        sf.GradientBoostingRegressor(
            "poisson", formula="claims ~ age + zone + C(day)", exposure="years", n_estimators=10
        ),
        sf.GradientBoostingRegressor(
            formula="cost ~ power + C(person)",
            weights="count",
            groups="firm",
            n_estimators=10,
            early_stopping=True,
        ),
        sf.GradientBoostingClassifier(**PLAN, n_estimators=10, time="day", early_stopping=True),
    ],
    ids=["exposure", "many levels", "classes"],
)
@pytest.mark.parametrize("n_rows", [3000, 140_000])
def test_boosting_gets_the_same_bins_and_trees(model, n_rows):
    frame = policies(n_rows).assign(person=np.arange(n_rows) % 300)
    frame.loc[n_rows - 5, "power"] = np.nan
    whole, chunked = fit_both(model, frame)
    predict = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert np.array_equal(getattr(chunked, predict)(frame), getattr(whole, predict)(frame))


@pytest.mark.parametrize(
    ("model", "most"),
    [
        (sf.GaussianNB(**PLAN), 2),
        (sf.QuadraticDiscriminantAnalysis(formula="plan ~ age + power"), 3),
        (sf.PCA(2, formula="~ age + power + cost"), 2),
        (sf.GradientBoostingClassifier(**PLAN, n_estimators=2), 4),
    ],
    ids=lambda value: type(value).__name__,
)
def test_passes_are_few(model, most):
    chunks = Counted(pieces(policies()))
    model.fit(chunks)
    assert 2 <= chunks.passes <= most
