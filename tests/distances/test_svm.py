"""Support vector machines reach libsvm's and liblinear's optima."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from support import close, table

import surefit as sf
from surefit.errors import ConvergenceWarning, DataError, SurefitError


def problem(n=400, p=5, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    score = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, n)
    return X, np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))


def dual_objective(model, matrix):
    (coef,), rows = model.dual_coef_, model.support_
    return np.abs(coef).sum() - coef @ matrix[np.ix_(rows, rows)] @ coef / 2


@pytest.mark.parametrize(
    ("n", "p", "kernel", "settings"),
    [
        (400, 5, "rbf", {}),
        (400, 5, "linear", {}),
        (400, 5, "poly", {"C": 0.5}),
        (3000, 14, "rbf", {"C": 5}),
        (1000, 5, "rbf", {"C": 50, "cache_size": 0.1}),
        (1000, 5, "rbf", {"cache_size": 0.1, "shrinking": False}),
        (500, 120, "rbf", {}),
        (500, 120, "rbf", {"cache_size": 0.1}),
    ],
)
def test_dual_objective_matches_libsvm(n, p, kernel, settings):
    X, y = problem(n, p)
    weight, shared = np.random.default_rng(1).uniform(0.5, 2, n), {"kernel": kernel, "gamma": 1 / p}
    matrix = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=1 / p, coef0=0)
    theirs = svm.SVC(C=settings.get("C", 1), tol=1e-6, **shared).fit(X, y, weight)
    ours = sf.SVC(standardize=False, **shared, **settings).fit(X, y, weight)
    close(ours.dual_objective_, dual_objective(theirs, matrix), 1e-6)
    close(ours.dual_objective_, dual_objective(ours, matrix), 1e-11)
    assert ours.violation_ <= 1e-3
    ours.set_params(tol=1e-6).fit(X, y, weight)
    close(ours.decision_function(X), theirs.decision_function(X), 0, 2e-4)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_far_from_the_origin(kernel):
    X, y = problem(p=14)
    X, settings = (X + 1e8) - 1e8, {"kernel": kernel, "gamma": 0.1, "tol": 1e-7}
    theirs = svm.SVC(**settings).fit(X, y)
    ours = sf.SVC(standardize=False, **settings).fit(X + 1e8, y)
    close(ours.decision_function(X + 1e8), theirs.decision_function(X), 0, 1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_attributes_match_scikit_learn(n_classes, kernel):
    X, y = problem(150, 4, n_classes)
    y[:30] = 0
    settings = {"kernel": kernel, "gamma": 0.3, "tol": 1e-9, "class_weight": "balanced"}
    ours, theirs = sf.SVC(standardize=False, **settings).fit(X, y), svm.SVC(**settings).fit(X, y)
    names = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"]
    for name in names + ["coef_"] * (kernel == "linear"):
        close(getattr(ours, name), getattr(theirs, name), 0, 1e-3)
    close(ours.decision_function(X), theirs.decision_function(X), 0, 1e-4)


def test_only_support_vectors_matter_and_the_margin_is_two_over_the_norm():
    X, y = problem()
    settings = {"kernel": "linear", "standardize": False, "tol": 1e-11}
    whole = sf.SVC(**settings).fit(X, y)
    part = sf.SVC(**settings).fit(X[whole.support_], y[whole.support_])
    assert len(whole.support_) < len(y)
    close(part.decision_function(X), whole.decision_function(X), 0, 1e-8)
    close(whole.margin_, 2 / np.linalg.norm(whole.coef_))


@pytest.mark.parametrize(
    ("p", "C", "gamma"), [(3, 1e4, 2.0), (40, 1, 0.02), (3, 1, 1e6), (300, 1, 0.003)]
)
def test_predictions_have_the_sign_of_the_exact_score(p, C, gamma):
    X, y = problem(700, p)
    model = sf.SVC(C, gamma=gamma, standardize=False).fit(X := X + 1e5, y)
    low, high = (X[model.predict(X) == label][:200] for label in (0, 1))
    rows = [X, X * 1e30, X + 9]
    for _ in range(30):  # close in on the boundary
        rows.append(middle := (low + high) / 2)
        is_high = model.decision_function(middle)[:, None] > 0
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    rows = np.vstack(rows)
    assert np.array_equal(model.predict(rows), model.decision_function(rows) > 0)


def test_soft_margin():
    y = np.arange(400) % 2
    X = np.random.default_rng(2).normal(size=(400, 2)) + 1.2 * y[:, None]
    fits = [sf.SVC(C, kernel="linear", standardize=False).fit(X, y) for C in (0.01, 1, 100)]
    margins, counts = [m.margin_ for m in fits], [len(m.support_) for m in fits]
    assert margins[0] > 1.3 * margins[1] and margins[1] >= margins[2] > 0.9 * margins[1]
    assert counts[0] > 1.2 * counts[1] and counts[1] >= counts[2]


@pytest.mark.parametrize(
    "model",
    [
        sf.SVC(),
        sf.SVC(probability=True),
        sf.SVC(approximation="fourier"),
        sf.LinearSVC(),
        sf.KNeighborsClassifier(),
    ],
)
def test_a_class_of_zero_weight(model):
    rng = np.random.default_rng(12)
    y = np.repeat([0, 1, 2], 30)
    X = rng.normal(size=(90, 2)) + 6 * np.c_[y == 1, y == 2]
    predicted = model.fit(X, y, (y != 0) * 1.0).predict(X)
    assert 0 not in predicted and np.mean(predicted[30:] == y[30:]) >= 0.95


def test_precomputed_callable_and_sparse_kernels_agree():
    X, y = problem(300, 4, 3)
    weight, settings = np.arange(300) % 3, {"standardize": False, "tol": 1e-9, "cache_size": 0.05}
    expected = sf.SVC(gamma=0.25, **settings).fit(X, y, weight).decision_function(X[:40])
    wide = scipy.sparse.csr_array(np.c_[X, np.zeros((300, 100))])
    for kernel, data in (
        ("precomputed", rbf_kernel(X)),
        (rbf_kernel, X),
        (sf.kernels.RBF(0.25), wide),
    ):
        model = sf.SVC(kernel=kernel, **settings).fit(data, y, weight)
        close(model.decision_function(data[:40]), expected, 0, 1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_are_as_good_as_libsvms(n_classes):
    X, y = problem(3000, 5, n_classes)
    ours = sf.SVC(30, gamma=0.5, probability=True).fit(X[:500], y[:500]).predict_proba(X[500:])
    theirs = svm.SVC(C=30, gamma=0.5, probability=True, random_state=0).fit(X[:500], y[:500])
    close(ours.sum(axis=1), 1)
    assert log_loss(y[500:], ours) < 1.03 * log_loss(y[500:], theirs.predict_proba(X[500:]))


def test_platt_scaling_cuts_the_calibration_error():
    def error(chances, y):
        bins = np.minimum((15 * chances).astype(int), 14)
        return np.abs(np.bincount(bins, chances - y)).sum() / len(y)

    X, y = problem(12_000)
    model = sf.SVC(probability=True).fit(X[:2000], y[:2000])
    raw = 1 / (1 + np.exp(-model.decision_function(X[2000:])))
    assert error(model.predict_proba(X[2000:])[:, 1], y[2000:]) < error(raw, y[2000:]) / 3


def test_folds_that_lack_a_class_are_named():
    X, y = problem(60)
    with pytest.raises(DataError, match="classes 0 and 1"):
        sf.SVC(probability=True, cv=[(np.flatnonzero(y), np.flatnonzero(1 - y))]).fit(X, y)


@pytest.mark.parametrize("kind", ["nystroem", "fourier"])
def test_approximations_near_the_exact_machine(kind):
    X, y = problem(1500, 3, 3)
    exact, rough = sf.SVC().fit(X, y), sf.SVC(approximation=kind, n_components=400).fit(X, y)
    close(rough.dual_objective_, exact.dual_objective_, 0.003 if kind == "nystroem" else 0.05)
    assert np.mean(rough.predict(X) == exact.predict(X)) > 0.96


@pytest.mark.parametrize("kind", ["nystroem", "fourier"])
def test_features_that_are_not_stored_give_the_same_machine(kind, monkeypatch):
    X, y = problem(17_000, 3)
    model = sf.SVC(approximation=kind, n_components=30, tol=1e-7)
    stored = model.fit(X, y).dual_objective_
    monkeypatch.setattr("surefit._kernel_models.svc._MOST_STORED_FEATURES", 0)
    close(model.fit(X, y).dual_objective_, stored, 1e-7)


def text(n=600, words=2000):
    X = scipy.sparse.random(n, words, 0.01, "csr", rng=3)
    return X, (X @ np.random.default_rng(3).normal(size=words) > 0.7).astype(int)


def primal_objective(model, X, y, loss):
    slack = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0)
    return np.sum(model.coef_**2) / 2 + model.C * np.sum(slack if loss == "hinge" else slack**2)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("data", [problem, text, lambda: problem(60, 300)])
def test_linear_objective_matches_liblinear(data, loss):
    X, y = data()
    settings = {"loss": loss, "fit_intercept": False, "random_state": 0}
    theirs = svm.LinearSVC(tol=1e-9, max_iter=10**6, **settings).fit(X, y)
    ours = sf.LinearSVC(standardize=False, **settings).fit(X, y)
    best = primal_objective(theirs, X, y, loss)
    close([ours.dual_objective_, primal_objective(ours, X, y, loss)], [best, best], 1e-6)


@pytest.mark.parametrize("data", [problem, text])
def test_the_linear_intercept_is_free(data):
    X, y = data()
    ours = sf.LinearSVC(loss="hinge", standardize=False).fit(X, y)
    theirs = svm.SVC(kernel="linear", tol=1e-8).fit(dense := scipy.sparse.csr_array(X).toarray(), y)
    close(ours.dual_objective_, dual_objective(theirs, dense @ dense.T), 1e-6)
    close(primal_objective(ours, X, y, "hinge"), ours.dual_objective_, 1e-6)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("C", [1e-4, 1, 1e3])
@pytest.mark.parametrize("standardize", [True, False])
def test_linear_fits_are_certified_on_skewed_columns(standardize, C, loss):
    frame = table("spambase").iloc[::3]
    model = sf.LinearSVC(C, loss=loss, standardize=standardize).fit(frame, "type")
    assert model.duality_gap_ <= 1e-6


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_linear_fits_are_certified_where_descent_stalls(loss):
    X, y = text()
    X = scipy.sparse.hstack([X, np.random.default_rng(0).lognormal(3, 2, (600, 1))], "csr")
    assert sf.LinearSVC(loss=loss).fit(X, y).duality_gap_ <= 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_a_hard_margin_is_certified(seed):
    X = problem(5000, seed=seed)[0]
    assert sf.LinearSVC(1e6).fit(X, X[:, 0] > 0).duality_gap_ <= 1e-6


@pytest.mark.parametrize("model", [sf.SVC(max_iter=3), sf.LinearSVC(loss="hinge", max_iter=1)])
def test_an_unfinished_fit_warns(model):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model.fit(*problem())


def test_class_weights_must_name_classes():
    with pytest.raises(SurefitError, match="names 'spam', but the classes are 0 and 1"):
        sf.SVC(class_weight={"spam": 2}).fit(*problem())


def test_repeated_rows_do_not_make_probabilities_sure():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 4)), rng.integers(0, 2, 150)
    model = sf.SVC(100, gamma=1.0, probability=True).fit(X.repeat(4, 0), y.repeat(4))
    assert np.abs(model.predict_proba(rng.normal(size=(200, 4))) - 0.5).mean() < 0.1


def test_probabilities_of_counted_cells_are_their_shares():
    X, y = np.array([[0.0], [0], [1], [1]]), np.array([0, 1, 0, 1])
    counts, model = np.array([160, 40, 30, 70]), sf.SVC(probability=True)
    close(model.fit(X, y, counts).predict_proba(X[::2])[:, 1], [0.2, 0.7], 0, 0.02)
    model.fit(X.repeat(counts, 0), y.repeat(counts))
    close(model.predict_proba(X[::2])[:, 1], [0.2, 0.7], 0, 0.02)


def test_coefficients_have_names():
    penguins = sf.load_example("penguins").dropna()
    model = sf.LinearSVC(formula="sex ~ body_mass_g + C(island)").fit(penguins)
    islands = [f"C(island)[{name}]" for name in ("Biscoe", "Dream", "Torgersen")]
    assert model.column_names_.tolist() == ["body_mass_g", *islands]
    assert model.coef_.shape == (1, 4)


@pytest.mark.parametrize(
    ("width", "loss"), [(150, "hinge"), (150, "squared_hinge"), (900, "squared_hinge")]
)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.filterwarnings("ignore:Liblinear failed")
def test_many_rows_of_counts_reach_the_optimum_in_few_steps(width, loss, fit_intercept):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((3000, width), density=6 / width, rng=0, format="csr") * 5
    signs = np.sign(X @ rng.normal(size=width) + rng.normal(0, 5, 3000))
    settings = {"loss": loss, "fit_intercept": fit_intercept}
    model = sf.LinearSVC(**settings).fit(X, signs)
    peer = svm.LinearSVC(tol=1e-6, max_iter=3000, random_state=0, **settings)

    def objective(own):
        slack = np.maximum(1 - signs * own.decision_function(X), 0)
        return np.sum(own.coef_**2) / 2 + np.sum(slack if loss == "hinge" else slack**2)

    assert objective(model) <= objective(peer.fit(X, signs)) * (1 + 1e-6)
    assert model.n_iter_ < 100
