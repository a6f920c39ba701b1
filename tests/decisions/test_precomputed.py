"""A matrix of kernels or distances gives what its function gives, in every wrapper and verb."""

import pickle

import numpy as np
import pytest
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from support import close

import surefit as sf

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(160, 3)), RANDOM.normal(size=(40, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2] + RANDOM.normal(0, 0.5, 160)
WEIGHT = RANDOM.integers(0, 4, 160).astype(float)
KERNEL, NEW_KERNEL = rbf_kernel(X, gamma=0.3), rbf_kernel(NEW, X, gamma=0.3)
RBF = {"kernel": "rbf", "gamma": 0.3}


@pytest.mark.parametrize("cv", [0.3, 3])
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_intervals(cv, weight, tmp_path):
    direct = sf.Conformal(sf.KernelRidge(alpha=0.01, standardize=False, **RBF), 0.8, cv=cv)
    given = sf.Conformal(sf.KernelRidge(alpha=0.01, kernel="precomputed"), 0.8, cv=cv)
    given.fit(KERNEL, Y, weight).save(tmp_path / "m")
    expected = direct.fit(X, Y, weight).predict_interval(NEW)
    close(sf.load(tmp_path / "m").predict_interval(NEW_KERNEL), expected, 1e-8)


@pytest.mark.parametrize("cv", [0.3, 3])
@pytest.mark.parametrize(("kind", "options"), [(sf.SVC, {"standardize": False}), (SVC, {})])
def test_nested_wrappers(kind, options, cv):
    direct, given = (
        sf.Thresholded(sf.Calibrated(kind(tol=1e-7, **own), "platt", cv=cv), budget=0.3, cv=cv)
        for own in (RBF | options, {"kernel": "precomputed"})
    )
    given = pickle.loads(pickle.dumps(given.fit(KERNEL, Y > 0, WEIGHT)))
    close(given.predict_proba(NEW_KERNEL), direct.fit(X, Y > 0, WEIGHT).predict_proba(NEW), 1e-4)
    close(given.threshold_, direct.threshold_, 1e-4)
    assert given.n_features_in_ == len(X)


def test_verbs():
    direct, given = KNeighborsClassifier(), KNeighborsClassifier(metric="precomputed")
    close(sf.evaluate(given, euclidean_distances(X), Y > 0), sf.evaluate(direct, X, Y > 0), 1e-12)
    direct = sf.KernelRidge(alpha=0.01, standardize=False, **RBF)
    given = sf.KernelRidge(alpha=0.01, kernel="precomputed")
    expected = sf.bias_variance(direct, X, Y, n_repeats=3)
    close(sf.bias_variance(given, KERNEL, Y, n_repeats=3), expected, 1e-8)
