"""Choosing alpha, resampling a selection, and the Bayesian model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.linear_model import BayesianRidge, Lasso
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import DATA, close, mixed_frame

import surefit as sf
from surefit._runtime import threads
from surefit.errors import BoundaryWarning, SurefitError


def linear(n, p, seed=0):
    random = np.random.default_rng(seed)
    X = random.lognormal(0, 0.7, (n, p))
    return X, X[:, :4] @ [1.0, -1, 0.5, 0.5] + random.normal(size=n)


@pytest.mark.parametrize("shape", [(120, 8), (60, 200)])
@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3)], ids=["folds", "time"])
@pytest.mark.parametrize(
    "model",
    [
        sf.Lasso(),
        sf.ElasticNet(),
        sf.Ridge(),
        sf.GLM("poisson", alpha="cv", l1_ratio=1),
        sf.LogisticRegression(alpha="cv", l1_ratio=0.5),
    ],
    ids=str,
)
def test_scores_are_those_of_separate_fits_to_each_fold(model, splitter, shape):
    X, y = linear(*shape)
    is_classes, power = hasattr(model, "predict_proba"), int(isinstance(model, sf.GLM))
    y = np.digitize(y, [0.5, 1.8]) if is_classes else np.abs(y).round() if power else y
    alphas, expected = [0.3, 0.1, 0.05], []
    tuned = clone(model).set_params(alphas=alphas, cv=splitter).fit(X, y)
    for alpha in alphas:
        losses = []
        for train, test in splitter.split(X):
            own = clone(model).set_params(alpha=alpha).fit(X[train], y[train])
            if is_classes:
                losses.append(2 * log_loss(y[test], own.predict_proba(X[test]), labels=[0, 1, 2]))
            else:
                losses.append(mean_tweedie_deviance(y[test], own.predict(X[test]), power=power))
        expected.append([np.mean(losses), scipy.stats.sem(losses)])
    close(tuned.tuning_.score, np.array(expected)[:, 0], 5e-3)
    close(tuned.tuning_.std_error, np.array(expected)[:, 1], 2e-2)
    assert tuned.alpha_ == alphas[tuned.tuning_.score.argmin()]
    close(tuned.coef_, clone(model).set_params(alpha=tuned.alpha_).fit(X, y).coef_, 1e-6)


def test_one_standard_error_rule():
    model = sf.Lasso(rule="1se").fit(*linear(150, 20))
    curve = model.tuning_
    best = curve.loc[curve.score.idxmin()]
    assert (
        model.alpha_ == curve.alpha[curve.score <= best.score + best.std_error].max() > best.alpha
    )


@pytest.mark.parametrize("shape", [(40, 6), (25, 60)])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_ridge_leaves_one_out_exactly(shape, layout):
    (X, y), n = linear(*shape), shape[0]
    weight, errors = np.linspace(0.5, 2, n), []
    for k in range(n):
        rest = np.arange(n) != k
        penalty = np.diag([0] + [0.2 * weight.sum()] * shape[1])
        Z = np.c_[np.ones(n), X]
        coef = np.linalg.solve(
            Z[rest].T * weight[rest] @ Z[rest] + penalty, Z[rest].T @ (weight * y)[rest]
        )
        errors.append(y[k] - Z[k] @ coef)
    model = sf.Ridge(alphas=[0.2], standardize=False).fit(layout(X), y, weight)
    close(model.tuning_.score, [np.average(np.square(errors), weights=weight)], 1e-10)


@pytest.mark.parametrize(("name", "price"), [("aic", 2), ("bic", np.log(90))])
def test_criteria(name, price):
    (X, y), alphas = linear(90, 10), [0.5, 0.1, 0.01]
    centred, options = X - X.mean(0), {"alphas": alphas, "standardize": False}
    for model, ratio in (
        (sf.Lasso(name, **options), 1),
        (sf.Ridge(name, **options), 0),
        (sf.ElasticNet(name, **options), 0.5),
    ):
        expected = []
        for alpha in alphas:
            own = clone(model).set_params(alpha=alpha).fit(X, y)
            Z = centred[:, own.coef_ != 0]
            ridge = 90 * alpha * (1 - ratio) / (y.std() if ratio else 1) * np.eye(Z.shape[1])
            df = 1 + np.trace(Z @ np.linalg.solve(Z.T @ Z + ridge, Z.T))
            expected.append(90 * np.log(np.mean((y - own.predict(X)) ** 2)) + price * df)
        close(model.fit(X, y).tuning_.score, expected, atol=1e-4)
    close(
        sf.Lasso(0.1, standardize=False).fit(X, y).coef_,
        Lasso(0.1, tol=1e-13).fit(X, y).coef_,
        1e-8,
    )


def test_folds_keep_groups_whole():
    """Each person's rows are near copies, so folds that part them reward memorising noise."""
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 60))).add_prefix("x")
    frame = frame.assign(who=range(40)).loc[np.arange(400) % 40]
    frame["x1"] += 1e-3 * np.sin(np.arange(400))
    for kind in (sf.Lasso, sf.Ridge):
        assert kind(formula="x0 ~ . - who").fit(frame).score(frame) > 0.95
        assert kind(formula="x0 ~ .", groups="who", rule="1se").fit(frame).score(frame) < 0.3


def test_a_class_that_a_fold_lacks():
    X, y = linear(60, 5)
    for labels in ((np.arange(60) == 0) * 1, np.r_[2, y[1:] > 1]):
        assert np.isfinite(
            sf.LogisticRegression(alpha="cv", l1_ratio=1).fit(X, labels).tuning_.score
        ).all()


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 3)
    for shape in ((20_000, 30), (150, 6000)):
        one, three = (sf.Lasso(n_jobs=n, alphas=20, cv=3).fit(*linear(*shape)) for n in (1, 3))
        assert np.array_equal(one.coef_, three.coef_) and one.tuning_.equals(three.tuning_)


def test_the_lasso_flips_a_coin_and_the_elastic_net_keeps_both():
    random = np.random.default_rng(2)
    x = random.normal(size=200)
    X = pd.DataFrame(
        {"a": x, "b": x + 1e-3 * random.normal(size=200), "noise": random.normal(size=200)}
    )
    y = 2 * x + random.normal(size=200)
    lasso = sf.Lasso(0.3).fit(X, y).selection_frequencies().selected
    assert 0.97 < lasso.a + lasso.b < 1.1 and min(lasso.a, lasso.b) > 0.03 and lasso.noise < 0.05
    net = sf.ElasticNet(0.3).fit(X, y).selection_frequencies()
    assert net.selected.a == net.positive.b == 1 and net.negative.a == 0


@pytest.mark.parametrize("shape", [(50, 5), (20, 45)])
@pytest.mark.parametrize("intercept", [False, True])
def test_posterior_and_evidence_in_closed_form(shape, intercept):
    (X, y), (X_new, _) = linear(*shape), linear(7, shape[1], 1)
    weight = np.linspace(0.5, 2, len(y))
    model = sf.BayesianLinearRegression(
        prior_variance=0.7, noise_variance=1.3, fit_intercept=intercept
    )
    model.fit(X, y, weight)
    variances = np.average((X - np.average(X, 0, weight)) ** 2, 0, weight)
    Z, Z_new = (np.c_[np.ones((len(own), int(intercept))), own] for own in (X, X_new))
    precision = np.r_[[0] * intercept, variances / 0.7]
    covariance = np.linalg.inv(Z.T * weight @ Z / 1.3 + np.diag(precision))
    mean = covariance @ Z.T @ (weight * y) / 1.3
    close(model.posterior()[["mean", "sd"]], np.c_[mean, np.diag(covariance) ** 0.5], 1e-8)
    close(model.sigma_, covariance[intercept:, intercept:], 1e-7, 1e-12)
    sd = np.sqrt(np.sum(Z_new @ covariance * Z_new, 1) + 1.3)
    close(model.predict(X_new, return_std=True), [Z_new @ mean, sd], 1e-8)
    close(
        model.predict_interval(X_new, sample_weight=1)[:, 1],
        Z_new @ mean + 1.959963984540054 * sd,
        1e-8,
    )
    flat = 1e7 * intercept
    marginal = X * (0.7 / variances) @ X.T + np.diag(1.3 / weight) + flat
    evidence = scipy.stats.multivariate_normal(cov=marginal).logpdf(y)
    close(
        model.log_evidence_, evidence + (0.5 * np.log(2 * np.pi * flat) if intercept else 0), 1e-6
    )


def test_evidence_finds_the_variances_that_scikit_learn_does():
    X, y = linear(80, 12)
    peer = BayesianRidge(
        tol=1e-12, alpha_1=0, alpha_2=0, lambda_1=0, lambda_2=0, fit_intercept=False
    ).fit(X, y)
    model = sf.BayesianLinearRegression(fit_intercept=False, standardize=False).fit(X, y)
    close([model.noise_variance_, model.prior_variance_], [1 / peer.alpha_, 1 / peer.lambda_], 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        sf.Lasso(
            formula="normal ~ x + s(z) + g",
            group_penalty=True,
            cv=KFold(3),
            penalty_factor={"x": 0},
        ),
        sf.Ridge(formula="normal ~ x + g", bounds={"x": (None, 0.1)}),
        sf.LogisticRegression(formula="label ~ x + g", alpha="bic", l1_ratio=1),
        sf.BayesianLinearRegression(formula="normal ~ x + g"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_saved_models(model, tmp_path):
    frame = mixed_frame()
    model.fit(frame).save(tmp_path / "m")
    loaded = sf.load(tmp_path / "m")
    assert np.array_equal(loaded.predict(frame), model.predict(frame))
    assert str(loaded.summary()) == str(model.summary())
    if hasattr(model, "path"):
        close(loaded.path([model.alpha_], data=frame).coefs[0], model.coef_, 1e-6, 1e-9)
        with pytest.raises(SurefitError, match="penalty"):
            model.summary(cov="HC3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": "CV"}, "not one of 'cv'"),
        ({"l1_ratio": 1.5}, "at most 1"),
        ({"alphas": [-1]}, "zero or more"),
        ({"penalty_factor": {"X": 0}}, "Did you mean 'x'"),
        ({"penalty_factor": [1, 2]}, "each of 4 coefficients"),
        ({"bounds": {"x": 0}}, "pair"),
        ({"bounds": (1, 0)}, "at most its upper"),
        ({"bounds": {"g": (0, 1)}, "group_penalty": True}, "whole"),
        ({"relax": 1, "l1_ratio": 0}, "need l1_ratio"),
        ({"alpha": "aic", "rule": "1se"}, "only alpha='cv'"),
        ({"positive": "no"}, "not one of True"),
        ({"cv": GroupKFold(3)}, "with groups="),
    ],
    ids=str,
)
def test_bad_options_are_named(options, message):
    with pytest.raises(SurefitError, match=message):
        sf.ElasticNet(formula="normal ~ x + g", **options).fit(mixed_frame())


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [
        sf.Ridge(),
        sf.Lasso(),
        sf.ElasticNet(),
        sf.BayesianLinearRegression(weight_type="frequency"),
        sf.GLM("poisson", alpha=0.01, l1_ratio=0.5),
        sf.LogisticRegression(alpha=0.01, l1_ratio=0.5),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_does_not_choose_among_perfect_fits(seed):
    rng = np.random.default_rng(seed)
    X, folds = rng.normal(size=(40, 4)), [(np.arange(30), np.arange(30, 40))]
    y, order = X @ rng.normal(size=4), np.r_[rng.permutation(30), 30:40]
    alphas = np.geomspace(1, 1e-12, 60)
    model = sf.Ridge(alphas=alphas, cv=folds).fit(X, y)
    assert (model.tuning_.score > 0).all()
    assert model.alpha_ == sf.Ridge(alphas=alphas, cv=folds).fit(X[order], y[order]).alpha_


def test_format_1_files_still_open():
    """The expected values are scikit-learn's, for the same models."""
    rows = sf.load_example("penguins").dropna()[:2]
    lasso, bayesian = (sf.load(DATA / "format_1" / f"{n}.surefit") for n in ("lasso", "bayesian"))
    close(lasso.predict(rows), [3256.62315, 3494.62472], 1e-7)
    close(
        bayesian.predict(rows, return_std=True),
        [[3426.5834, 3710.5068], [464.8855, 464.2239]],
        1e-6,
    )


def test_plots_show_the_path_and_the_choice():
    model = sf.Lasso().fit(*linear(100, 6))
    ax, path = sf.plot.path(model, ax=Figure().subplots()), model.path()
    effects = path.coefs * linear(100, 6)[0].std(0)
    largest = np.abs(effects).max(0).argmax()
    close(ax.lines[1].get_xydata(), np.c_[path.alphas, effects[:, largest]])
    assert {text.get_text() for text in ax.texts} == set(path.names)
    curve, choice = sf.plot.tuning(model, ax=Figure().subplots()).lines
    close(curve.get_xydata(), model.tuning_[["alpha", "score"]])
    assert choice.get_xdata()[0] == model.alpha_


@pytest.mark.parametrize("model", [sf.Lasso(), sf.Lasso("bic")], ids=str)
def test_the_search_passes_the_end_of_a_wide_grid(model):
    random = np.random.default_rng(3)
    X = random.normal(size=(80, 200))
    model.fit(X, X[:, :3].sum(1) + 0.001 * random.normal(size=80))
    close(model.coef_[:3], [1, 1, 1], 2e-3)  # the usual grid's last alpha takes off over 0.01


def test_a_small_l1_ratio_is_tuned_much_as_ridge_is():
    X, y = linear(200, 6)
    close(
        sf.ElasticNet(l1_ratio=1e-5).fit(X, y).score(X, y), sf.Ridge().fit(X, y).score(X, y), 0.01
    )


@pytest.mark.parametrize("alpha", [0, 1e-16])
def test_leaving_one_out_with_no_penalty_is_the_least_norm_fit(alpha):
    X, y = linear(20, 50)
    errors = []
    for k in range(20):
        rest, target = np.delete(X, k, 0), np.delete(y, k)
        coef = np.linalg.pinv(rest - rest.mean(0), 1e-10) @ target
        errors.append(y[k] - target.mean() - (X[k] - rest.mean(0)) @ coef)
    model = sf.Ridge(alphas=[alpha], standardize=False).fit(X, y)
    close(model.tuning_.score, [np.mean(np.square(errors))], 1e-5)
    close(model.coef_, np.linalg.pinv(X - X.mean(0), 1e-10) @ y, 1e-6)


@pytest.mark.parametrize("shape", [(90, 5), (40, 150)])
def test_folds_score_several_targets_by_their_mean(shape):
    X, y = linear(*shape)
    Y, model = np.c_[y, 50 * X[:, 4] - 9 * y], sf.Ridge(cv=KFold(3), alphas=[1, 0.1, 0.01])
    alone = [model.fit(X, target).tuning_.score for target in Y.T]
    close(model.fit(X, Y).tuning_.score, np.mean(alone, 0), 1e-9)
    close(model.coef_[1], sf.Ridge(model.alpha_).fit(X, Y[:, 1]).coef_, 1e-7)


def test_repeated_sparse_rows_are_not_made_dense():
    random = np.random.default_rng(4)
    X = scipy.sparse.random_array((100, 60_000), density=1e-3, rng=random, format="csr")
    X, y = X[np.arange(200) % 100], random.normal(size=200)
    model = sf.Ridge(alphas=[0.05], n_jobs=1).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200 * 60_000 / 2
    centring = np.eye(200) - 1 / 200
    kernel = centring @ (X @ X.T).toarray() @ centring
    hat = 1 / 200 + kernel @ np.linalg.inv(kernel + 10 * np.eye(200))
    close(model.predict(X), hat @ y, 1e-7, 1e-9)
    close(model.tuning_.score, [np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2)], 1e-9)


def test_an_iterator_of_splits_serves_every_later_request():
    frame = mixed_frame()
    listed, iterated = (
        sf.GLM("negative_binomial", alpha="cv", l1_ratio=1, formula="count ~ x + g", cv=splits).fit(
            frame
        )
        for splits in (list(KFold(3).split(frame)), KFold(3).split(frame))
    )
    close(iterated.path([iterated.alpha_]).coefs[0], listed.coef_, 1e-6, 1e-9)


def test_zero_may_be_the_chosen_alpha():
    frame, formula = mixed_frame(), "normal ~ x + g"
    expected = sf.LinearRegression(formula=formula).fit(frame).predict(frame)
    for kind in (sf.Ridge, sf.Lasso):
        model = kind(alphas=[0, 1e6], formula=formula).fit(frame)
        close(model.predict(frame), expected, 1e-7)
        with pytest.raises(SurefitError, match="Leverages need"):
            model.diagnostics()


def test_a_bayesian_summary_gives_the_posterior():
    model = sf.BayesianLinearRegression(formula="normal ~ x", noise_variance=1.25)
    text = str(model.fit(mixed_frame()).summary())
    assert "posterior sd" in text and "1.250" in text and "alpha" not in text


def test_evidence_that_finds_no_noise_warns():
    X, y = linear(20, 45)
    with pytest.warns(BoundaryWarning, match="duplicated rows"):
        sf.BayesianLinearRegression().fit(np.r_[X, X], np.r_[y, y])


def test_folds_reach_the_optimum_where_classes_separate():
    penguins = sf.load_example("penguins").dropna()
    y, X = penguins.species, penguins.select_dtypes("number")
    splits = list(KFold(4, shuffle=True, random_state=0).split(X))
    model = sf.LogisticRegression(alpha="cv", alphas=np.geomspace(1e-1, 1e-7, 13), cv=splits)
    exact = cross_val_predict(
        sf.LogisticRegression(alpha=1e-7), X, y, cv=splits, method="predict_proba"
    )
    close(model.fit(X, y).tuning_.score.iloc[-1], 2 * log_loss(y, exact), 0.03)


@pytest.mark.parametrize(
    "model", [sf.Lasso(0.2), sf.LogisticRegression(alpha=0.04, l1_ratio=1)], ids=str
)
def test_a_sparse_fit_to_many_columns_is_that_of_the_path(model):
    """One alpha gets a working set, and a path the whole Hessian."""
    X, y = linear(1400, 500 if isinstance(model, sf.Lasso) else 420)
    model = clone(model).fit(X, y if isinstance(model, sf.Lasso) else y > 1)
    assert 0 < np.count_nonzero(model.coef_) < 10
    close(model.coef_.ravel(), model.path([model.alpha]).coefs[0], 1e-7, 1e-10)
