"""Penalised fits, against glmnet, closed forms, and their optimality conditions."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
from scipy.special import expit, softmax
from support import close, mixed_frame, shared, table

import surefit as sf
from surefit.errors import ConvergenceWarning, SeparationWarning, SurefitError
from surefit.families import family_named


@pytest.mark.parametrize("case", range(4))
def test_glmnet(case):
    fit = json.loads(shared("reference/glmnet.json").read_text())[case]
    X = table(fit["data"]).drop(columns=fit["drop"])
    y = X.pop(fit["target"])
    y = (y == fit["positive_class"]) * 1.0 if fit["positive_class"] else y
    X, options = X.astype(float), {"l1_ratio": fit["alpha"], "standardize": fit["standardize"]}
    alphas = [solution["lambda"] for solution in fit["solutions"]]
    path = sf.regularization_path(X, y, fit["family"], alphas=alphas, **options)
    for k, solution in enumerate(fit["solutions"]):
        model = sf.GLM(fit["family"], alpha=alphas[k], **options).fit(X, y)
        expected = [solution["coef"].get(name, 0.0) for name in X]
        for coef, intercept in (
            (model.coef_, model.intercept_),
            (path.coefs[k], path.intercepts[k]),
        ):
            assert np.array_equal(coef == 0, np.equal(expected, 0))
            close(np.r_[intercept, coef], [solution["intercept"], *expected], 2e-6)


def test_soft_thresholding():
    X = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 5)))[0] * 40**0.5
    model = sf.Lasso(0.5, fit_intercept=False, standardize=False).fit(X, X @ [3, 1, 0.5, 0.2, -0.4])
    close(model.coef_, [2.5, 0.5, 0, 0, 0], 1e-12)


def blocks(kind, random):
    """A table, its columns as a matrix, and which of them are standardised."""
    n, p = (300, 12) if kind.startswith("tall") else (80, 260)
    if kind.endswith("dense"):
        X = (random.normal(size=(n, p)) + random.normal(size=(n, 1))) * 10 ** random.uniform(
            -2, 2, p
        ) + 5
        return X, X, np.ones(p, bool)
    if kind.endswith("sparse"):
        X = scipy.sparse.random_array((n, p), density=0.1, rng=random, format="csr")
        return X, X.toarray(), np.zeros(p, bool)
    sizes = {"g": 3, "h": 2, "k": p // 2, "m": p // 2, "q": p // 2}
    X = pd.DataFrame(
        {name: random.integers(size, size=n).astype(str) for name, size in sizes.items()}
    )
    X.insert(0, "x", random.normal(size=n))
    matrix = pd.get_dummies(X).to_numpy(float)
    return X, matrix, np.arange(matrix.shape[1]) == 0


def respond(family, matrix, random):
    eta = matrix[:, :6] / (matrix[:, :6].std(0) + 1e-9) @ random.normal(size=6)
    eta = (eta - eta.mean()) / eta.std()
    if family == "multinomial":
        return np.digitize(eta + random.logistic(size=len(eta)) / 2, [-0.5, 0.5])
    if family == "binomial":
        return (random.random(len(eta)) < expit(2 * eta)) * 1.0
    if family in ("gamma", "inverse_gaussian"):
        return random.gamma(4, np.exp(eta / 2) / 4)
    return (
        30 * (eta + random.normal(size=len(eta)))
        if family == "gaussian"
        else random.poisson(np.exp(eta))
    )


def gradients(family, options, matrix, y, weight, intercept, coef):
    """Minus the mean loss's gradient, in the intercept and in the coefficients."""
    eta = coef @ matrix.T + np.asarray(intercept)[..., None]
    if family == "multinomial":
        score = (y == np.arange(3)[:, None]) - softmax(eta, 0)
    else:
        with np.errstate(all="ignore"):
            score = family_named(family, **options).terms(np, y * 1.0, eta).score
    return score @ weight / weight.sum(), (score * weight) @ matrix / weight.sum()


def spreads(matrix, weight, is_scaled):
    centred = matrix - np.average(matrix, 0, weight)
    return np.where(is_scaled, np.sqrt(np.average(centred**2, 0, weight)), 1.0)


FAMILIES = [
    "gaussian", "binomial", "poisson", "gamma", "tweedie", "negative_binomial",
    "inverse_gaussian", "multinomial",
]  # fmt: skip
KINDS = [f"{shape} {kind}" for shape in ("tall", "wide") for kind in ("dense", "sparse", "frame")]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("l1_ratio", "weighted"), [(1.0, False), (1.0, True), (0.4, True)])
def test_optimality_conditions(family, kind, l1_ratio, weighted):
    random = np.random.default_rng([FAMILIES.index(family), KINDS.index(kind), weighted])
    X, matrix, is_scaled = blocks(kind, random)
    y, options = (
        respond(family, matrix, random),
        {"theta": 2.0} if family == "negative_binomial" else {},
    )
    weight = random.uniform(0.1, 3, len(y)) if weighted else np.ones(len(y))
    path = sf.regularization_path(
        X, y, family, alphas=25, alpha_min_ratio=0.02, l1_ratio=l1_ratio, tol=1e-7,
        sample_weight=weight if weighted else None, **options,
    )  # fmt: skip
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    scale = spreads(matrix, weight, is_scaled)
    l2_share = (1 - l1_ratio) / (spreads(y, weight, True) if family == "gaussian" else 1)
    for alpha, intercept, coef in zip(path.alphas, path.intercepts, path.coefs, strict=True):
        level, slope = gradients(family, options, matrix, y, weight, intercept, coef)
        slope -= np.multiply.outer(level, np.average(matrix, 0, weight))
        pull = (slope / scale - alpha * l2_share * scale * coef) / (alpha * l1_ratio)
        assert np.abs(level).max() < 1e-6 * y.std()
        assert np.where(coef == 0, np.abs(pull) - 1, np.abs(pull - np.sign(coef))).max() < 3e-6


@pytest.mark.parametrize("kind", ["tall dense", "wide dense", "wide sparse"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_factors_and_bounds(family, kind):
    random = np.random.default_rng(3)
    X, matrix, is_scaled = blocks(kind, random)
    y, weight, p = respond(family, matrix, random), np.ones(len(matrix)), matrix.shape[1]
    scale, factors = spreads(matrix, weight, is_scaled), random.choice([0.5, 1, 2], p)
    factors[3] = 0
    alpha = sf.regularization_path(X, y, family, alphas=1).alphas[0] / 10
    reach = (
        0.3 * np.abs(sf.GLM(family, alpha=alpha, l1_ratio=1).fit(X, y).coef_ * scale).max() / scale
    )
    low, high = -reach * (np.arange(p) % 2), reach
    low[7] = high[7] / 2
    model = sf.GLM(family, alpha=alpha, l1_ratio=1, penalty_factor=factors, bounds=np.c_[low, high])
    coef = model.fit(X, y).coef_
    pull = gradients(family, {}, matrix, y, weight, model.intercept_, coef)[1] / scale / alpha
    assert ((low <= coef) & (coef <= high)).all() and (coef == high).any()
    assert (
        pull >= np.where(coef == low, -np.inf, np.where(coef > 0, factors, -factors)) - 1e-6
    ).all()
    assert (
        pull <= np.where(coef == high, np.inf, np.where(coef < 0, -factors, factors)) + 1e-6
    ).all()


def test_bounds_alone_give_nonnegative_least_squares():
    random = np.random.default_rng(4)
    X, y = random.normal(size=(60, 9)), random.normal(size=60)
    model = sf.Lasso(0, positive=True, fit_intercept=False).fit(X, y)
    close(model.coef_, scipy.optimize.nnls(X, y)[0], 1e-9)


@pytest.mark.parametrize(
    ("family", "response"), [("gaussian", "normal"), ("poisson", "count"), ("multinomial", "label")]
)
def test_groups_are_kept_or_dropped_whole(family, response):
    frame = mixed_frame(500)
    frame["k"] = np.random.default_rng(5).choice(list("abcde"), 500, p=[0.6, 0.3, 0.05, 0.03, 0.02])
    path = sf.regularization_path(
        frame, family=family, formula=f"{response} ~ x + g + k", group_penalty=True, alphas=20
    )
    matrix, ones = pd.get_dummies(frame[["x", "g", "k"]]).to_numpy(float), np.ones(500)
    y = (
        pd.factorize(frame.label, sort=True)[0]
        if family == "multinomial"
        else frame[response].to_numpy()
    )
    for own in (slice(1, 4), slice(4, 9)):
        is_kept = path.coefs[..., own].reshape(20, -1) != 0
        assert (is_kept == is_kept[:, :1]).all() and not is_kept[0, 0] and is_kept[-1, 0]
        for alpha, intercept, coef in zip(path.alphas, path.intercepts, path.coefs, strict=True):
            pull = gradients(family, {}, matrix, y, ones, intercept, coef)[1][..., own]
            pull, length = (
                pull / alpha / (own.stop - own.start) ** 0.5,
                np.linalg.norm(coef[..., own]),
            )
            assert (
                np.linalg.norm(pull - coef[..., own] / length)
                if length
                else np.linalg.norm(pull) - 1
            ) < 1e-4


@pytest.mark.parametrize("kind", ["tall dense", "wide dense", "wide sparse"])
def test_relaxing_refits_the_chosen_columns(kind):
    random = np.random.default_rng(6)
    X, matrix, _ = blocks(kind, random)
    y = respond("gaussian", matrix, random)
    alpha = sf.regularization_path(X, y, alphas=1).alphas[0] / 2
    kept = sf.Lasso(alpha).fit(X, y).coef_ != 0
    relaxed = sf.Lasso(alpha, relax=True).fit(X, y).coef_
    assert np.array_equal(relaxed != 0, kept)
    close(relaxed[kept], np.linalg.lstsq(np.c_[np.ones(len(y)), matrix[:, kept]], y)[0][1:], 1e-6)
    half = sf.Lasso(alpha, relax=0.5).fit(X, y).coef_
    close(half[kept], sf.Lasso(alpha / 2).fit(X[:, kept], y).coef_, 1e-7)


@pytest.mark.parametrize("wide", [False, True])
def test_units_change_no_prediction_and_no_selection(wide):
    random = np.random.default_rng(7)
    X, matrix, _ = blocks("wide dense" if wide else "tall dense", random)
    y, units = respond("gaussian", matrix, random), 10 ** random.uniform(-9, 9, X.shape[1])
    for model in (sf.Lasso(), sf.ElasticNet(), sf.Ridge(), sf.Lasso("bic")):
        first, kept = model.fit(X, y).predict(X), model.coef_ != 0
        moved = (X + 1000) * units
        close(model.fit(moved, y * 1e-7).predict(moved), first * 1e-7, atol=1e-13)
        assert np.array_equal(model.coef_ != 0, kept)


@pytest.mark.parametrize("kind", ["tall frame", "wide dense", "wide sparse"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_ridge_paths_agree_with_single_fits(family, kind):
    random = np.random.default_rng(8)
    X, matrix, _ = blocks(kind, random)
    y, alphas = respond(family, matrix, random), [0.05, 3.0, 0.4]
    path = sf.regularization_path(X, y, family, alphas=alphas, l1_ratio=0)
    for alpha, coef in zip(alphas, path.coefs, strict=True):
        expected = sf.GLM(family, alpha=alpha).fit(X, y).coef_
        close(coef, expected, 1e-6, 1e-8 * np.abs(expected).max())


def test_whole_weights_repeat_rows():
    frame = mixed_frame()
    model = sf.GLM("poisson", alpha=0.02, l1_ratio=0.7, formula="count ~ x * g + z", exposure="e")
    repeated = model.fit(frame.loc[frame.index.repeat(frame.w)]).coef_
    close(model.set_params(weights="w").fit(frame).coef_, repeated, 1e-7)


def test_theta_is_the_likeliest_at_the_lasso_fit():
    frame = mixed_frame(2000)
    options = {"formula": "count ~ x + z + g", "exposure": "e"}
    model = sf.GLM("negative_binomial", alpha=0.03, l1_ratio=1, **options).fit(frame)
    means = frame.assign(mean=model.predict(frame))

    def likelihood(theta):
        return -scipy.stats.nbinom.logpmf(
            frame["count"], theta, theta / (theta + means["mean"])
        ).sum()

    close(model.theta_, scipy.optimize.minimize_scalar(likelihood, bounds=(0.1, 50)).x, 1e-4)
    fixed = sf.GLM("negative_binomial", theta=model.theta_, alpha=0.03, l1_ratio=1, **options)
    close(fixed.fit(frame).coef_, model.coef_, 1e-7)


@pytest.mark.parametrize("intercept", [False, True])
def test_many_nearly_equal_columns_and_few_rows(intercept):
    random = np.random.default_rng(9)
    X, y = random.normal(size=(30, 1)) + 0.01 * random.normal(size=(30, 900)), random.poisson(2, 30)
    options = {"fit_intercept": intercept}
    path = sf.regularization_path(X, y, "poisson", alphas=[1e-3], l1_ratio=0, **options)
    close(path.coefs[0], sf.GLM("poisson", alpha=1e-3, **options).fit(X, y).coef_, atol=1e-6)
    assert sf.ElasticNet(1e-4, l1_ratio=0.01, **options).fit(X, y).certificate_.converged


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.02, "l1_ratio": 1, "penalty_factor": {"g": 0}},
        {"alpha": 0.001, "l1_ratio": 1, "relax": 1},
        {"bounds": {"x": (0, None)}},
    ],
    ids=str,
)
def test_free_coefficients_that_separate_are_named(options):
    frame = mixed_frame()
    model = sf.GLM("poisson", formula="count ~ x + g", **options)
    assert np.abs(model.fit(frame).coef_).max() < 5
    level = sorted(set(frame.g))[1]
    frame.loc[frame.g == level, "count"] = 0
    with pytest.warns(SeparationWarning, match=rf"{level}\]"):
        model.fit(frame)
    assert model.predict(frame[frame.g == level]).max() < 1e-6


def test_a_bound_that_holds_prevents_separation():
    x = np.linspace(-1, 1, 40)[:, None]
    model = sf.LogisticRegression(bounds=(None, 3)).fit(x, x[:, 0] > 0)
    close(model.coef_.ravel(), [3], 1e-12)


def test_free_coefficients_sum_to_zero_over_classes():
    frame = mixed_frame()
    plain = sf.LogisticRegression(formula="label ~ x").fit(frame).coef_[:, 0]
    model = sf.LogisticRegression(
        alpha=10, l1_ratio=1, penalty_factor={"x": 0}, formula="label ~ x + z"
    )
    close(model.fit(frame).coef_[:, 0], plain - plain.mean(), 1e-6)
    with pytest.raises(SurefitError, match="no meaning"):
        sf.LogisticRegression(bounds=(0, None), formula="label ~ x").fit(frame)


def test_labelled_options_go_by_name():
    frame, model = mixed_frame(), sf.Lasso(0.1, formula="normal ~ x + z")
    factors, bounds = {"z": 0, "x": 3}, {"z": (0.5, 1), "x": (-1, 0.1)}
    expected = model.set_params(penalty_factor=factors, bounds=bounds).fit(frame).coef_
    model.set_params(penalty_factor=pd.Series(factors), bounds=pd.DataFrame(bounds).T)
    assert np.array_equal(model.fit(frame).coef_, expected)


def test_a_path_ignores_no_option():
    X, y = np.random.default_rng(10).normal(size=(2, 30, 4))
    for options, message in [({"alpha": 0.5}, "l1_ratio"), ({"cv": 3}, "no option cv=")]:
        with pytest.raises(SurefitError, match=message):
            sf.regularization_path(X, y[:, 0], **options)
    path = sf.regularization_path(X, y[:, 0], alphas=[0], positive=True, fit_intercept=False)
    close(path.coefs[0], scipy.optimize.nnls(X, y[:, 0])[0], 1e-9)


def test_a_group_on_the_edge_of_the_range_ends_with_a_warning():
    frame = mixed_frame()
    frame.loc[frame.g == frame.g.iloc[0], "count"] = 0
    options = {"alpha": 0.1, "l1_ratio": 1, "group_penalty": True, "formula": "count ~ g + s(x)"}
    with pytest.warns(ConvergenceWarning):
        sf.GLM("poisson", "identity", **options).fit(frame)
