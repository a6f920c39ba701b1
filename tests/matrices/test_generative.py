"""Naive Bayes and discriminants, against closed forms and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import discriminant_analysis, naive_bayes
from sklearn.base import clone
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, mixed_frame, table

import surefit as sf
from surefit.errors import DataError, SurefitError, UnseenLevelWarning

LDA, QDA = sf.LinearDiscriminantAnalysis, sf.QuadraticDiscriminantAnalysis
GAUSSIAN = [sf.GaussianNB(), LDA(), LDA(shrinkage="auto"), QDA(), QDA(shrinkage="auto")]
COUNTING = [sf.MultinomialNB(), sf.BernoulliNB()]


def measurements(n=600, width=5, n_classes=3):
    rng = np.random.default_rng(0)
    y = rng.integers(0, n_classes, n)
    X = rng.normal(size=(n, width)) @ (np.eye(width) + 0.2 * rng.normal(size=(width, width)))
    return X * (1 + y[:, None] / 4) + rng.normal(size=(n_classes, width))[y], y


def counts(n=400, width=30):
    rng = np.random.default_rng(1)
    y = rng.integers(0, 3, n)
    return rng.poisson(rng.gamma(2, 0.3, (3, width))[y]), y


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks([*GAUSSIAN, *COUNTING, sf.MultinomialNB("cv")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB", "GaussianNB"])
def test_naive_bayes_matches_scikit_learn(name, form):
    X, y = counts()
    weight = np.random.default_rng(0).uniform(0.1, 2, len(y))
    options = {"var_smoothing": 0} if name == "GaussianNB" else {"alpha": 0.3}
    ours = getattr(sf, name)(**options).fit(form(X), y, weight)
    peer = getattr(naive_bayes, name)(**options).fit(X, y, weight)
    close(ours.predict_joint_log_proba(form(X)), peer.predict_joint_log_proba(X))
    for attribute in ("theta_", "var_", "feature_log_prob_", "feature_count_", "class_count_"):
        close(getattr(ours, attribute, 0), getattr(peer, attribute, 0))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_discriminants_match_scikit_learn(n_classes):
    X, y = measurements(n_classes=n_classes)
    ours = LDA().fit(X, y)
    peer = discriminant_analysis.LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
    for name in ("coef_", "intercept_", "covariance_", "explained_variance_ratio_"):
        close(getattr(ours, name), getattr(peer, name))
    close(abs(ours.transform(X)), abs(peer.transform(X)), atol=1e-10)
    for reg_param in (0, 0.2):
        peer = discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=reg_param).fit(X, y)
        close(QDA(reg_param=reg_param).fit(X, y).predict_proba(X), peer.predict_proba(X), 1e-8)


def test_large_classes_far_from_the_origin():
    X, y = measurements(110_000, 20, 2)
    model = QDA().fit(np.c_[X + 1e6, np.full(len(y), 0.1)], y)
    close(model.means_[:, :20], [X[y == k].mean(axis=0) + 1e6 for k in (0, 1)], 1e-14)
    expected = [np.pad(np.cov(X[y == k].T, bias=True), (0, 1)) for k in (0, 1)]
    close(model.covariance_, expected, atol=1e-9)


def test_the_textbook_discriminant():
    X = np.array([-1, -1, 2, 2])[:, None] + np.sqrt(1.5) * np.array([-1, 1, -1, 1])[:, None]
    model = LDA(priors=[0.6, 0.4]).fit(X, [0, 0, 1, 1])
    close([model.coef_[0, 0], model.intercept_[0]], [2, -1.4054651], 1e-7)
    close(model.predict_proba([[0.7]])[0, 1], 0.4986337264)


def test_an_unseen_word_is_smoothed():
    X = scipy.sparse.csr_array(([1e6, 1.0], ([0, 1], [0, 1])), shape=(2, 50_000))
    close(np.exp(sf.MultinomialNB().fit(X, [0, 1]).feature_log_prob_[0, 7]), 1 / 1_050_000)


def test_smoothing_helps_and_cross_validation_finds_it():
    rng = np.random.default_rng(0)
    words = rng.dirichlet(np.ones(5000)) * rng.lognormal(0, 0.5, (2, 5000))
    y = np.arange(2300) % 2
    X = scipy.sparse.csr_array(rng.multinomial(25, (words / words.sum(1, keepdims=True))[y]))
    fits = [sf.MultinomialNB(alpha).fit(X[:300], y[:300]) for alpha in (1e-10, 1, "cv")]
    bare, laplace, tuned = (fit.score(X[300:], y[300:]) for fit in fits)
    assert min(laplace, tuned) > bare + 0.04
    assert fits[2].alpha_ >= 0.3


@pytest.mark.filterwarnings("ignore::surefit.errors.SeparationWarning")
def test_a_discriminant_learns_sooner_than_logistic_regression():
    rng, errors = np.random.default_rng(0), {40: [], 2560: []}
    y = np.arange(6000) % 2
    for n in [40] * 20 + [2560] * 2:
        X = rng.normal(size=(6000, 10)) + 0.6 * y[:, None]
        fits = LDA().fit(X[:n], y[:n]), sf.LogisticRegression().fit(X[:n], y[:n])
        errors[n].append([1 - fit.score(X[3000:], y[3000:]) for fit in fits])
    few, many = (np.mean(found, axis=0) for found in errors.values())
    assert few[0] < few[1]
    assert abs(many[0] - many[1]) < 0.003


@pytest.mark.parametrize("model", GAUSSIAN, ids=repr)
def test_units_and_origins_do_not_matter(model):
    X, y = measurements()
    moved = X * [1e-9, 1, 1e9, 1e-3, 1] + [0, 1e7, 0, 0, -3e6]
    expected = clone(model).fit(X, y).predict_proba(X)
    close(clone(model).fit(moved, y).predict_proba(moved), expected, atol=1e-7)


@pytest.mark.parametrize("model", [sf.GaussianNB(), LDA(), QDA()], ids=repr)
def test_a_constant_column_is_idle_and_a_separating_one_decides(model):
    X, y = measurements()
    expected, idle = clone(model).fit(X, y).predict_proba(X), np.c_[X, np.full(len(y), 0.1)]
    close(clone(model).fit(idle, y).predict_proba(idle), expected, 1e-8)
    assert clone(model).fit(np.c_[X, y], y).score(np.c_[X, y], y) == 1


@pytest.mark.parametrize("model", GAUSSIAN + COUNTING, ids=repr)
def test_threads_and_float32_change_nothing(model):
    X, y = measurements(60_000, 20)
    X = abs(X).astype(np.float32)
    one = clone(model).set_params(n_jobs=1).fit(X.astype(float), y).predict_proba(X)
    assert np.array_equal(one, clone(model).set_params(n_jobs=2).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("model", [sf.GaussianNB(), *COUNTING], ids=repr)
def test_batches_add_up_to_one_fit(model):
    X, y = counts()
    batched, labels = clone(model), np.array(["a", "b", "c"])[y]
    for rows in np.array_split(np.argsort(y), 5):  # the first batch has one class
        batched.partial_fit(X[rows], labels[rows], classes=["a", "b", "c"])
    close(batched.predict_log_proba(X), clone(model).fit(X, labels).predict_log_proba(X), atol=1e-9)
    with pytest.raises(DataError, match="not a class"):
        batched.partial_fit(X[:2], ["a", "z"])


@pytest.mark.parametrize("n", [12, 200])
def test_automatic_shrinkage_is_ledoit_and_wolfs(n):
    X, y = measurements(n, 30, 2)
    gaps = X - np.array([X[y == k].mean(axis=0) for k in (0, 1)])[y]
    share = ledoit_wolf_shrinkage(gaps / gaps.std(axis=0), assume_centered=True)
    model, sample = LDA(shrinkage="auto").fit(X, y), gaps.T @ gaps / n
    covariance = (1 - share) * sample + share * np.diag(np.diag(sample))
    close(model.covariance_, covariance, atol=1e-12)
    close(model.coef_[0], np.linalg.solve(covariance, model.means_[1] - model.means_[0]), 1e-8)


@pytest.mark.parametrize("model", [LDA(), QDA()], ids=repr)
def test_more_genes_than_tumours(model):
    khan = table("khan")
    is_training = khan.pop("split") == "train"
    model = clone(model).fit(khan[is_training], "tumor")
    assert np.min(model.shrinkage_) > 0
    assert model.score(khan[~is_training]) >= 0.8
    with pytest.raises(DataError, match="singular"):
        model.set_params(shrinkage=0).fit(khan, "tumor")


def test_levels_are_indicators_and_an_unseen_one_is_their_average():
    frame = mixed_frame()
    model = LDA(formula="label ~ x + g").fit(frame)
    dummies = pd.get_dummies(frame[["x", "g"]], drop_first=True).to_numpy(float)
    peer = discriminant_analysis.LinearDiscriminantAnalysis().fit(dummies, frame.label)
    close(model.predict_proba(frame), peer.predict_proba(dummies))
    with pytest.warns(UnseenLevelWarning, match="yew"):
        found = model.predict_proba({"x": [0.0], "g": ["yew"]})
    close(found, peer.predict_proba([[0, *dummies.mean(axis=0)[1:]]]))


def test_refusals_name_the_cause():
    with pytest.raises(DataError, match=r"Negative.*'x'"):
        sf.MultinomialNB(formula="label ~ x + z").fit(mixed_frame())
    with pytest.raises(SurefitError, match="sum to 1"):
        LDA(priors=[0.5, 0.4, 0.4]).fit(*measurements())
    with pytest.raises(DataError, match="Every class rules out"):
        sf.MultinomialNB(0).fit(np.eye(2), [0, 1]).predict([[1, 1]])


@pytest.mark.parametrize("labelled", [dict, pd.Series])
@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
def test_labelled_priors_are_matched_by_label(labelled, names):
    X, y = counts()
    y, given = np.array(names)[y], labelled({names[1]: 0.5, names[2]: 0.3, names[0]: 0.2})
    assert LDA(priors=given).fit(X, y).priors_.tolist() == [0.2, 0.5, 0.3]
    model = sf.MultinomialNB("cv", class_prior=given).fit(X, y).partial_fit(X, y)
    assert np.exp(model.class_log_prior_) == pytest.approx([0.2, 0.5, 0.3])
    with pytest.raises(SurefitError, match="no share for"):
        LDA(priors={names[0]: 1.0}).fit(X, y)


def test_text_that_is_not_named_as_such_is_flagged():
    mail = {"body": [f"call {k}" for k in range(60)], "spam": [0, 1] * 30}
    with pytest.warns(sf.errors.SurefitWarning, match="'body'.*text="):
        sf.MultinomialNB().fit(mail, "spam")


@pytest.mark.parametrize(("level", "n_levels"), [(0, 3), (1, 3), (-1, 3), (1, 100)])
def test_a_threshold_leaves_the_indicators_of_levels_alone(level, n_levels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=900), "g": (np.arange(900) % n_levels).astype(str)})
    y = rng.random(900) < 0.3 + 0.4 * (X.g < "2")
    by_hand = np.c_[X.x > level, pd.get_dummies(X.g)].astype(float)
    model, plain = sf.BernoulliNB(binarize=level).fit(X, y), sf.BernoulliNB(binarize=None)
    plain.fit(by_hand, y)
    X.loc[0, "g"], by_hand[0, 1:] = "new", by_hand[:, 1:].mean(axis=0)
    with pytest.warns(sf.errors.UnseenLevelWarning):
        close(model.predict_proba(X), plain.predict_proba(by_hand))


def test_smoothing_is_that_of_the_fit():
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
    expected = sf.GaussianNB().fit(X, y).predict_proba(X)
    close(sf.GaussianNB().fit(X, y).set_params(var_smoothing=10).predict_proba(X), expected)


@pytest.mark.parametrize("make", [sf.GaussianNB, sf.QuadraticDiscriminantAnalysis])
def test_weights_that_sum_to_one_are_not_counts(make):
    penguins = sf.load_example("penguins").dropna()
    X, y, weight = penguins.drop(columns="species"), penguins.species, np.full(333, 1 / 333)
    expected = make().fit(X, y).predict_log_proba(X)
    close(make().fit(X, y, weight).predict_log_proba(X), expected, 1e-7, 1e-9)
