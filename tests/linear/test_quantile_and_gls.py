"""Quantile regression against a linear program; generalised least squares against its formula."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from support import all_coefficients, close, mixed_frame, quietly

import surefit as sf
from surefit._engines.quantiles import fitting as engine
from surefit.errors import BoundaryWarning, SurefitError

FRAME = mixed_frame()


def least_check_loss(matrix, y, weight, quantile):
    found = scipy.optimize.linprog(
        -y,
        A_eq=matrix.T,
        b_eq=np.zeros(matrix.shape[1]),
        bounds=np.outer(weight, [quantile - 1, quantile]),
    )
    return -found.fun


def check_loss(residuals, weight, quantile):
    return np.sum(weight * residuals * (quantile - (residuals < 0)))


def awkward_problem(seed, n):
    """Heavy tails, ties, a rare level, skewed columns and extreme quantiles, in turn."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=n), rng.lognormal(0, 1.5, n), np.arange(n) < 2, rng.random(n) < 0.4]
    y = X @ rng.normal(size=4) + rng.standard_t(rng.choice([1, 3, 30]), n) * (1 + X[:, 1] ** 0.5)
    X, y = (X.round(), y.round()) if seed % 3 == 0 else (X, y * (rng.random(n) < 0.6 + seed % 2))
    weight = rng.integers(1, 5, n) if seed % 4 == 0 else np.ones(n)
    return X, y, weight, rng.choice([0.002, 0.1, 0.5, 0.5, 0.8, 0.99])


def test_the_loss_is_a_linear_programs():
    for seed in range(80):
        X, y, weight, quantile = awkward_problem(seed, n := 8 + 5 * seed)
        with quietly():
            model = sf.QuantileRegression(quantile).fit(X, y, weight)
        assert model.certificate_.converged, seed
        least = least_check_loss(np.c_[np.ones(n), X], y, weight, quantile)
        close(check_loss(y - model.predict(X), weight, quantile), least, 1e-9, atol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_screening_rows_changes_nothing(seed, monkeypatch):
    X, y, weight, quantile = awkward_problem(seed, 30_000)
    model = sf.QuantileRegression(quantile)
    screened = model.fit(X, y, weight).summary().deviance
    monkeypatch.setattr(engine, "_LEAST_SCREENED_ROWS", 10**9)
    close(screened, model.fit(X, y, weight).summary().deviance, 1e-11)


def test_the_plane_passes_through_as_many_rows_as_it_has_coefficients():
    frame = mixed_frame(50_000)
    one, two = (
        sf.QuantileRegression(0.3, formula="amount ~ x + z + g:x", n_jobs=n_jobs).fit(frame)
        for n_jobs in (1, 2)
    )
    assert np.sum(np.abs(frame.amount - one.predict(frame)) < 1e-13) == 5
    assert one.summary().coefficients.equals(two.summary().coefficients)


def test_quantiles_follow_units_and_offsets():
    model = sf.QuantileRegression(0.8, formula="normal ~ x + z")
    expected = model.fit(FRAME).summary().coefficients[["estimate", "std_error"]][1:]
    moved = FRAME.assign(x=FRAME.x * 1e4 + 1e10, normal=(FRAME.normal + FRAME.e) * 1e-12 + 1e-9)
    found = (
        model.fit(moved, offset=FRAME.e * 1e-12).summary().coefficients[["estimate", "std_error"]]
    )
    close(found[1:].to_numpy() * [[1e16], [1e12]], expected, 1e-6)


@pytest.mark.parametrize("cov", ["adaptive", "nid", "iid", "kernel"])
def test_quantile_frequency_weights_repeat_rows(cov):
    settings = {"quantile": 0.35, "formula": "normal ~ x + z", "cov": cov}
    counted = sf.QuantileRegression(weights="w", weight_type="frequency", **settings).fit(FRAME)
    repeated = sf.QuantileRegression(**settings).fit(
        FRAME.loc[FRAME.index.repeat(FRAME.w.astype(int))]
    )
    close(counted.summary().coefficients, repeated.summary().coefficients, 1e-7)


def test_a_large_factor_gives_each_levels_median():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": np.arange(11_000) % 1000, "y": rng.normal(size=11_000)})
    model = sf.QuantileRegression(formula="y ~ C(shop)").fit(frame)
    close(model.predict(frame), frame.groupby("shop").y.transform("median"), 1e-9)


@pytest.mark.parametrize("quantile", [0.95, 0.999])
def test_extreme_quantiles_of_mostly_zero_amounts_take_few_steps(quantile):
    frame, rng = mixed_frame(40_000), np.random.default_rng(1)
    frame["claim"] = (rng.random(40_000) < 0.02 * frame.z**1.5) * rng.pareto(1.2, 40_000)
    model = sf.QuantileRegression(quantile, formula="claim ~ x + z + g * h", max_iter=80).fit(frame)
    residuals = frame.claim - model.predict(frame)
    assert np.mean(residuals < -1e-9) <= quantile <= np.mean(residuals < 1e-9)


def test_a_level_with_no_row_near_its_median_leaves_the_other_errors():
    frame = FRAME.assign(g=FRAME.g.where(FRAME.index > 1, "yew"))
    frame.loc[:1, "normal"] = [-1e3, 1e3]
    found = sf.QuantileRegression(formula="normal ~ x + g").fit(frame).summary().coefficients
    others = sf.QuantileRegression(formula="normal ~ x + g").fit(frame[2:]).summary().coefficients
    close(found.std_error[:-1], others.std_error, 0.1)
    assert found.std_error.iloc[-1] > 100


@pytest.mark.parametrize("wild", [1e9, -9.99e35])
def test_only_the_side_of_a_wild_response_matters(wild):
    model, rows = sf.QuantileRegression(0.413, formula="normal ~ x + g"), FRAME.index % 50 == 0
    mild = model.fit(FRAME.assign(normal=FRAME.normal.mask(rows, np.sign(wild) * 100))).summary()
    found = model.fit(FRAME.assign(normal=FRAME.normal.mask(rows, wild))).summary()
    close(found.coefficients, mild.coefficients, 1e-9)
    close(found.deviance, mild.deviance + 6 * (abs(wild) - 100) * (0.413 if wild > 0 else 0.587))


def test_a_level_of_wild_responses_keeps_its_own_median():
    frame = FRAME.assign(y=FRAME.amount * np.where(FRAME.g == "oak", 1e7, 1))
    frame = frame.groupby("g").head(71)
    found = sf.QuantileRegression(formula="y ~ g").fit(frame).predict(frame)
    close(found, frame.groupby("g").y.transform("median"), 1e-7)


def test_ties_and_exact_fits(tmp_path):
    tied = sf.QuantileRegression(formula="binary ~ h", cov="nid").fit(
        FRAME.assign(binary=FRAME.x > 1)
    )
    assert tied.summary().cov == "adaptive"
    exact = sf.QuantileRegression(formula="I(2 * x + 1) ~ x").fit(FRAME)
    close(all_coefficients(exact), [1, 2])
    exact.save(tmp_path / "model")
    assert "No standard errors" in repr(sf.load(tmp_path / "model").summary())


def test_quantile_requests_with_no_answer():
    model = sf.QuantileRegression(formula="normal ~ x").fit(FRAME)
    for request, message in [
        (lambda: model.summary().aic, "no log-likelihood"),
        (lambda: model.summary("HC3"), "'nid'"),
        (model.confint, "bootstrap"),
        (model.diagnostics, "no leverages"),
        (lambda: model.predict_interval(FRAME), "kind='confidence'"),
        (lambda: model.fit(FRAME, exposure=FRAME.e), "no exposure"),
        (lambda: sf.QuantileRegression(90).fit(FRAME[["x"]], FRAME.z), "below 1"),
    ]:
        with pytest.raises(SurefitError, match=message):
            request()


@pytest.mark.parametrize("form", ["sigma", "rho"])
def test_gls_is_its_formula(form, tmp_path):
    frame = FRAME.assign(t=np.cumsum(FRAME.w) * 5, w=FRAME.e * (FRAME.index != 7))
    sigma = (-0.6) ** np.abs(np.subtract.outer(frame.t.values, frame.t.values) / 5)
    given = {"sigma": 3 * sigma} if form == "sigma" else {"rho": -0.6, "time": "t"}
    model = sf.GLS(formula="normal ~ x + g + x:h", weights="w", **given).fit(frame)
    used = frame.drop(7)
    X = np.c_[np.ones(299), used.x, used.g == "elm", used.g == "oak", used.x * (used.h == "v")]
    precision = np.linalg.inv(sigma[np.ix_(used.index, used.index)]) * np.sqrt(
        np.outer(used.w, used.w)
    )
    inverse = np.linalg.inv(X.T @ precision @ X)
    coef = inverse @ X.T @ precision @ used.normal
    squares = (used.normal - X @ coef) @ precision @ (used.normal - X @ coef)
    model.save(tmp_path / "model")
    summary = sf.load(tmp_path / "model").summary()
    close(summary.coefficients.estimate, coef)
    close(summary.covariance, inverse * squares / 294, 1e-8)
    log_likelihood = np.linalg.slogdet(precision)[1] - 299 * (np.log(2 * np.pi * squares / 299) + 1)
    close(summary.log_likelihood, log_likelihood / 2)
    close(model.anova().statistic["g"], summary.wald_test("g").statistic)
    close(summary.f_statistic, summary.wald_test("x", "g", "x:h").statistic)
    close(model.diagnostics().effective_df, 5)


def test_an_estimated_rho_maximises_the_likelihood_across_many_gaps():
    rng = np.random.default_rng(0)
    noise = scipy.linalg.toeplitz(0.8 ** np.arange(900), np.zeros(900)) @ rng.normal(size=900)
    frame = FRAME.assign(t=np.sort(rng.choice(900, 300, replace=False)))
    frame["y"] = frame.x + noise[frame.t]
    model = sf.GLS(formula="y ~ x + g", time="t", method="ml")
    best, rho = model.fit(frame).summary().log_likelihood, model.rho_
    for other in (rho - 1e-4, rho + 1e-4):
        assert model.set_params(rho=other).fit(frame).summary().log_likelihood < best


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rho": 1}, "below 1"),
        ({"sigma": np.eye(3)}, "300 x 300"),
        ({"sigma": np.ones((300, 300))}, "positive definite"),
        ({"sigma": np.tri(300)}, "symmetric"),
        ({"sigma": np.eye(300), "rho": 0.1}, "Choose one"),
        ({"time": "w"}, "groups="),
        ({"groups": "x"}, "series of its own"),
    ],
)
def test_gls_with_no_answer(settings, message):
    with pytest.raises(SurefitError, match=message):
        sf.GLS(formula="normal ~ z", **settings).fit(FRAME)


def test_gls_beside_a_large_factor():
    frame = mixed_frame(3000).assign(shop=np.arange(3000) // 5)
    found = sf.GLS(formula="normal ~ x + C(shop)", groups="shop").fit(frame)
    expanded = pd.get_dummies(frame[["x", "shop"]].astype({"shop": str}), drop_first=True)
    expected = sf.GLS(groups="shop").fit(expanded.assign(shop=frame.shop), frame.normal)
    close([found.rho_, found.coef_[0]], [expected.rho_, expected.coef_[0]], 1e-5, atol=1e-6)


def test_a_random_walk_is_reported():
    with pytest.warns(BoundaryWarning, match="random walk"):
        sf.GLS(formula="y ~ x").fit(FRAME.assign(y=FRAME.normal.cumsum().cumsum()))


def test_a_power_at_the_edge_is_reported():
    with pytest.warns(BoundaryWarning, match="gamma"):
        sf.GLM("tweedie", power="profile", formula="I(amount ** 3 + 1) ~ x").fit(FRAME)
