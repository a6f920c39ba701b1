"""The solver on hard problems, against closed forms, high precision and peers."""

import warnings

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import sklearn.linear_model
import statsmodels.api as sm
from support import all_coefficients, close, mixed_frame, quietly, table

import surefit as sf
from surefit._design.design import Design
from surefit._engines.glm import fitting, newton
from surefit.errors import (
    AliasWarning,
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    SeparationWarning,
)


def test_textbook_least_squares():
    close(
        all_coefficients(sf.LinearRegression().fit([[1], [2], [3]], [2, 4, 7])),
        [-2 / 3, 5 / 2],
        1e-14,
    )


def conditioned(n, p, condition, rng):
    left, right = (np.linalg.qr(rng.normal(size=(rows, p)))[0] for rows in (n, p))
    return left * np.geomspace(1, 1 / condition, p) @ right.T


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e8, 1e10])
def test_digits_are_kept_at_any_condition(condition):
    rng = np.random.default_rng(0)
    X, y = conditioned(60, 8, condition, rng), rng.normal(size=60)
    with mpmath.workdps(60):
        exact = mpmath.matrix(X.tolist())
        inverse = (exact.T * exact) ** -1
        coef = inverse * exact.T * mpmath.matrix(y.tolist())
        residuals = mpmath.diag(mpmath.matrix(y.tolist()) - exact * coef)
        sandwich = inverse * exact.T * residuals**2 * exact * inverse
        robust = [mpmath.sqrt(sandwich[j, j]) for j in range(8)]
    found = sf.LinearRegression(fit_intercept=False).fit(X, y).summary("HC0").coefficients
    close(found.estimate, list(coef), 1e-9)
    close(found.std_error, robust, 1e-9)


def test_glm_on_raw_powers_of_a_year():
    frame = mixed_frame(2000).assign(year=lambda d: 2000 + np.round(10 * d.z))
    raw, stable = (
        sf.GLM("poisson", formula=f"count ~ g + poly(year, 4, raw={raw})").fit(frame).summary()
        for raw in (True, False)
    )
    close(raw.deviance, stable.deviance, 1e-12)
    close(
        raw.coefficients.statistic.iloc[[1, 2, -1]],
        stable.coefficients.statistic.iloc[[1, 2, -1]],
        1e-7,
    )


def test_weights_of_very_different_sizes_cost_no_digits():
    frame = pd.DataFrame({"g": ["a", "b", "c"], "y": [2, 3e12, 5e12]})
    found = sf.GLM("poisson", formula="y ~ g").fit(frame).summary().coefficients
    close(found.estimate, np.log([2, 1.5e12, 2.5e12]))
    close(found.std_error, np.sqrt([1 / 2, 1 / 2 + 1 / 3e12, 1 / 2 + 1 / 5e12]), 1e-8)


def test_aliasing_is_judged_against_rounding():
    frame = mixed_frame()[["x", "z", "normal"]]
    frame = frame.assign(
        mix=0.1 * frame.x + frame.z / 3 + 1e6, one=np.resize([0.3, 0.1 + 0.2], 300)
    )
    frame["near"] = frame.x + 1e-11 * np.random.default_rng(1).normal(size=300)
    with pytest.warns(AliasWarning, match=r": 'mix' and 'one'\."):
        sf.LinearRegression().fit(frame, "normal")


def test_nested_factors():
    rng = np.random.default_rng(0)
    town = rng.integers(0, 400, 8000)
    frame = pd.DataFrame({"county": town // 4, "town": town, "y": rng.normal(size=8000)})
    with pytest.warns(AliasWarning, match="99 columns"):
        model = sf.LinearRegression(formula="y ~ C(county) + C(town)").fit(frame)
    close(model.predict(frame), frame.groupby("town").y.transform("mean"), 1e-7, 1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("repeats", [0, 5, 60])
def test_minimum_norm(intercept, repeats):
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 1, (20, 50)) * rng.uniform(0.1, 10, 50), rng.normal(size=(20, 2))
    expected = np.linalg.pinv(X - X.mean(axis=0) * intercept, 1e-10) @ y
    rows = np.r_[np.arange(20), rng.integers(0, 20, repeats)]
    model = sf.LinearRegression(fit_intercept=intercept).fit(X[rows], y[rows])
    close(model.coef_, expected.T, 1e-8, 1e-12)
    close(model.predict(X), y, 1e-9, 1e-11)
    assert model.summary().coefficients.p_value.isna().all()


def test_minimum_norm_with_a_timestamp():
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=(20, 50)), rng.uniform(1.7e18, 1.8e18, 20)], rng.normal(size=20)
    close(sf.LinearRegression().fit(X, y).predict(X), y, 1e-9, 1e-11)


@pytest.mark.parametrize("shape", [(200, 6), (30, 400)])
def test_ridge_convention(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(2, 1, shape) * rng.uniform(0.1, 10, shape[1]), rng.normal(size=shape[0])
    expected = sklearn.linear_model.Ridge(0.2 * len(y)).fit(X / X.std(axis=0), y)
    model = sf.LinearRegression(alpha=0.2).fit(X, y)
    close(model.coef_ * X.std(axis=0), expected.coef_, 1e-8)
    close(model.intercept_, expected.intercept_, 1e-8)


@pytest.mark.parametrize("alpha", [1e-13, 0.05])
def test_ridge_keeps_every_level_and_leaves_indicators_unscaled(alpha):
    frame = mixed_frame().assign(flag=lambda d: d.z > 2.5)
    matrix = np.c_[frame.x / frame.x.std(ddof=0), pd.get_dummies(frame.g), frame.flag].astype(float)
    expected = sklearn.linear_model.Ridge(alpha * 300, solver="svd").fit(matrix, frame.normal)
    model = sf.LinearRegression(alpha=alpha).fit(frame[["x", "g", "flag"]], frame.normal)
    assert model.coef_names_.tolist() == ["x", "g[ash]", "g[elm]", "g[oak]", "flag"]
    close(model.predict(frame), expected.predict(matrix), 1e-9)
    close(model.coef_[1:4].sum(), 0, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("shape", [(300, 10), (40, 300), (3000, 20_000)])
def test_ridge_logistic_is_stationary(n_classes, shape):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array(shape, density=min(1, 20 / shape[1]), format="csr", rng=rng)
    y = rng.integers(0, n_classes, shape[0])
    model = sf.LogisticRegression(alpha=1e-3).fit(X, y)
    residuals = (np.eye(n_classes)[y] - model.predict_proba(X))[:, int(n_classes == 2) :]
    close(residuals.T @ X / len(y), 1e-3 * model.coef_, 1e-6, 1e-10)
    close(residuals.mean(axis=0), 0, atol=1e-9)


def test_ridge_on_more_levels_than_sixteen_bits_hold():
    codes = np.arange(140_000) % 70_000
    y = np.random.default_rng(0).normal(size=len(codes))
    model = sf.LinearRegression(formula="0 + C(id)", alpha=1 / len(y)).fit({"id": codes}, y)
    close(model.coef_, np.bincount(codes, y) / 3, 1e-7)
    with pytest.raises(DataError, match=r"'C\(id\)' alone has 69,999"):
        sf.LinearRegression(formula="C(id) + C(part)").fit({"id": codes, "part": codes % 4_999}, y)


def separated_rows_by_linear_program(matrix, y, family):
    """The most rows that some direction fits ever better, while harming none."""
    sign = np.where(y == 0, -1.0, float(family == "binomial"))
    movable, fixed = matrix[sign != 0] * sign[sign != 0, None], matrix[sign == 0]
    n, p = movable.shape
    found = scipy.optimize.linprog(
        np.r_[np.zeros(p), -np.ones(n)], np.c_[-movable, np.eye(n)], np.zeros(n),
        np.c_[fixed, np.zeros((len(fixed), n))], np.zeros(len(fixed)),
        [(None, None)] * p + [(0, 1)] * n,
    )  # fmt: skip
    return np.flatnonzero(sign)[found.x[p:] > 0.5]


@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "logit"), ("binomial", "probit"), ("poisson", "log")]
)
def test_separation_agrees_with_a_linear_program(family, link):
    outcomes = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": rng.normal(5, 1, 40), "g": rng.choice(list("abcde"), 40)})
        mean = np.exp(rng.uniform(0, 3) * (frame.x - 5.3))
        y = rng.poisson(mean) if family == "poisson" else 1 * (rng.random(40) < mean / (1 + mean))
        matrix = pd.get_dummies(frame).to_numpy(float)
        separated = separated_rows_by_linear_program(matrix, y, family)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fitted = sf.GLM(family, link).fit(frame, y).predict(frame)
        assert [w.category for w in caught] == [SeparationWarning] * bool(len(separated)), seed
        close(fitted[separated], y[separated], 0, atol=1e-10)
        outcomes.add(bool(len(separated)))
    assert outcomes == {True, False}


def test_limits_under_separation_are_the_fit_to_the_other_rows():
    frame = mixed_frame().assign(count=lambda d: d["count"] * (d.g != "ash"))
    with pytest.warns(SeparationWarning, match=r"'Intercept', 'g\[T.elm\]' and 'g\[T.oak\]'\."):
        whole = sf.GLM("poisson", formula="count ~ x + g").fit(frame)
    rest = sf.GLM("poisson", formula="count ~ x + g").fit(frame[frame.g != "ash"])
    for cov in ("classical", "HC0"):
        close(
            whole.summary(cov).coefficients.loc["x"], rest.summary(cov).coefficients.loc["x"], 1e-7
        )


def test_multinomial_separation():
    penguins = sf.load_example("penguins")
    with pytest.warns(SeparationWarning, match="island"):
        model = sf.LogisticRegression(formula="species ~ island").fit(penguins)
    shares = pd.crosstab(penguins.island, penguins.species, normalize="index")
    close(model.predict_proba({"island": shares.index}), shares, 1e-8, 1e-11)


def test_optimum_on_the_boundary():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 1, 200)
    y = 1 * (rng.random(200) < np.minimum(np.exp(-2 + 3 * x), 1))
    with pytest.warns(BoundaryWarning):
        model = sf.GLM("binomial", "log").fit(x[:, None], y)

    def loss(slope):  # on the boundary, the row with the largest x has a mean of 1
        eta = slope * (x - x.max())
        return -eta[y == 1].sum() - np.log1p(-np.exp(eta[y == 0])).sum()

    slope = scipy.optimize.minimize_scalar(loss, bounds=(0.1, 9), options={"xatol": 1e-10}).x
    close(all_coefficients(model), [-slope * x.max(), slope], 1e-6)
    assert model.summary().coefficients.std_error.isna().all()


def test_counts_without_overdispersion_have_infinite_theta():
    frame = mixed_frame().assign(count=lambda d: np.round(np.exp(1 + d.x / 3)))
    with pytest.warns(BoundaryWarning, match="not overdispersed"):
        model = sf.GLM("negative_binomial", formula="count ~ x").fit(frame)
    assert model.theta_ == np.inf
    close(model.coef_, sf.GLM("poisson", formula="count ~ x").fit(frame).coef_, 1e-8)


def test_running_out_of_steps_is_reported():
    with pytest.warns(ConvergenceWarning):
        model = sf.GLM("poisson", formula="count ~ x", max_iter=1).fit(mixed_frame())
    assert not model.certificate_.converged
    assert model.summary().coefficients.p_value.isna().all()


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("link", ["log", "inverse", "identity"])
def test_no_intercept_needs_no_starting_values(link):
    frame = mixed_frame()
    links = sm.families.links
    theirs = {"log": links.Log, "inverse": links.InversePower, "identity": links.Identity}[link]
    expected = sm.GLM(frame.amount, frame[["z", "e"]], sm.families.Gamma(theirs())).fit(tol=1e-14)
    close(
        sf.GLM("gamma", link, formula="amount ~ 0 + z + e").fit(frame).coef_, expected.params, 1e-6
    )


def test_large_sorted_table_with_rare_levels():
    """The start from a sample of rows misses most of these levels."""
    rng = np.random.default_rng(0)
    codes = np.r_[np.zeros(150_000, int), np.repeat(np.arange(1, 30), 12)]
    frame = pd.DataFrame(
        {"g": codes, "y": rng.poisson(np.r_[0.05, np.geomspace(1, 1e4, 29)][codes])}
    )
    model = sf.GLM("poisson", formula="y ~ 0 + C(g)").fit(frame)
    totals = frame.groupby("g").y
    close(model.coef_, np.log(totals.mean()), 1e-9, 1e-12)
    close(model.summary().coefficients.std_error, totals.sum() ** -0.5, 1e-7)


def test_large_logistic_matches_statsmodels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 40)).cumsum(axis=1)
    y = 1 * (X @ rng.normal(0, 0.1, 40) + rng.logistic(size=len(X)) > 1)
    expected = sm.Logit(y, sm.add_constant(X)).fit(disp=False, tol=1e-12)
    found = sf.LogisticRegression().fit(X, y).summary().coefficients
    close(found.estimate, expected.params, 1e-9)
    close(found.std_error, expected.bse, 1e-7)


def test_degenerate_tables():
    with quietly():
        assert sf.LinearRegression().fit([[1.0, 2]], [3.0]).predict([[5.0, 7]]).tolist() == [3]
        assert sf.LinearRegression().fit(np.ones((5, 1)), np.arange(5)).predict([[9]]).tolist() == [
            2
        ]
        zeros = sf.LinearRegression(fit_intercept=False).fit(np.zeros((5, 2)), np.arange(5))
        assert zeros.coef_.tolist() == [0, 0]
        assert "aliased" in repr(zeros.summary())
    constant = sf.GLM("gamma").fit(np.arange(9.0)[:, None], np.full(9, 0.1))
    close(constant.predict([[100.0]]), [0.1])


def test_many_rare_levels_separate_at_once():
    with quietly():
        model = sf.LogisticRegression(formula="I(Sale_Price > 200000) ~ .").fit(
            ames := table("ames")
        )
    assert model.certificate_.converged
    residuals = (ames.Sale_Price > 200000) - model.predict_proba(ames)[:, 1]
    close(residuals.groupby(ames.Neighborhood).sum(), 0, atol=1e-6)
    assert model.summary().coefficients.std_error.notna().sum() > 100


def test_size_limit_counts_the_empty_cells_of_a_multinomial_table():
    rows = np.arange(300)
    with pytest.raises(DataError, match="past the limit"):
        sf.LogisticRegression(formula="C(a) * C(b)").fit({"a": rows % 50, "b": rows // 6}, rows % 7)


@pytest.mark.parametrize(
    ("family", "errors"),
    [
        ("gaussian", {}),
        ("gaussian", {"cov": "HC1"}),
        ("gaussian", {"cluster": ("day", "firm")}),
        ("poisson", {"cluster": "day"}),
    ],
)
def test_two_large_factors_match_their_indicators(family, errors, monkeypatch):
    """Workers 0 to 19 meet only firms 0 to 4, and `size` is constant within each worker."""
    rng = np.random.default_rng(0)
    worker = np.arange(3120) % 520
    firm = np.where(worker < 20, rng.integers(0, 5, 3120), rng.integers(5, 150, 3120))
    frame = pd.DataFrame({"worker": worker, "firm": firm, "x": rng.normal(size=3120)})
    frame["day"], frame["size"] = rng.integers(0, 90, 3120), rng.normal(size=520)[worker]
    frame["y"] = rng.poisson(np.exp(2 + 0.3 * frame.x + 0.1 * np.sin(firm)))
    model = sf.GLM(family, formula="y ~ C(worker) + C(firm) + x + size", **errors)
    monkeypatch.setattr(fitting, "_MOST_TABLE_CELLS", 0)
    with pytest.warns(AliasWarning, match="2 columns aliased"):
        found = model.fit(frame).summary().coefficients
    assert len(model._fitted.covariance.matrices[0]) < 520
    monkeypatch.setattr(Design, "absorbing", Design.unabsorbed)
    with pytest.warns(AliasWarning, match="2 columns aliased"):
        close(found, model.fit(frame).summary().coefficients, 1e-6, atol=1e-9)


@pytest.mark.parametrize("rare_words_separate", [False, True])
def test_sparing_costly_hessians_changes_no_answer(rare_words_separate, monkeypatch):
    rng = np.random.default_rng(1)
    X = scipy.sparse.random_array((6000, 300), density=0.03, format="csr", rng=rng)
    y = np.digitize(X @ rng.normal(size=300) + rng.logistic(size=6000), [-1, 1])
    y[X[:, :2].sum(axis=1) * rare_words_separate > 0] = 0
    with quietly():
        spared = sf.LogisticRegression().fit(X, y)
        monkeypatch.setattr(newton, "_LEAST_PRICE", np.inf)
        plain = sf.LogisticRegression().fit(X, y)
    assert spared.n_iter_ < plain.n_iter_ or rare_words_separate
    found, expected = (model.summary().coefficients for model in (spared, plain))
    assert found.std_error.isna().sum() == 4 * rare_words_separate
    close(found.dropna(), expected.dropna(), 1e-5, atol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_form_of_a_sparse_matrix_predicts_alike(n_classes):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((60_000, 30), density=0.2, format="csr", rng=rng)
    model = sf.LogisticRegression().fit(X[:900], rng.integers(0, n_classes, 900))
    close(model.predict_proba(X), model.predict_proba(X.toarray()), 1e-12)
    close(model.predict_proba(X), model.predict_proba(X.tocsc()), 1e-14)
    assert np.array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
    X.data[-1] = np.nan
    with pytest.raises(DataError, match="NaN"):
        model.predict(X)
    X.data[-1], X.indices[-1] = 1, 30
    with pytest.raises(ValueError, match="indices"):
        model.predict(X)


@pytest.mark.parametrize("alpha", [1e-2, 1e-7])
def test_ridge_without_a_last_hessian_is_at_its_optimum(alpha):
    rng = np.random.default_rng(2)
    X = scipy.sparse.random_array((5000, 250), density=0.04, format="csr", rng=rng)
    y = X @ rng.normal(size=250) * 3 + rng.logistic(size=5000) > 0
    peer = sklearn.linear_model.LogisticRegression(
        C=1 / (5000 * alpha), solver="newton-cholesky", tol=1e-13
    )
    found = sf.LogisticRegression(alpha=alpha).fit(X, y)
    close(all_coefficients(found), all_coefficients(peer.fit(X, y)), 1e-7, atol=1e-7)
