"""Tests, diagnostics and the other estimators, against R's answers from `data/inference.R`."""

import numpy as np
import pytest
import scipy.stats
from support import all_coefficients, close, r_answers, table

import surefit as sf

R = r_answers()
PENGUINS = table("penguins").dropna()
VISITS = table("randhie")[:20000:40]
CROSSED = "body_mass_g ~ species * sex + flipper_length_mm"
MODELS = {
    "mass": sf.LinearRegression(formula=CROSSED, weights="bill_depth_mm"),
    "sexed": sf.GLM("binomial", "probit", formula="sex ~ species + bill_depth_mm + bill_length_mm"),
    "sized": sf.GLM("gamma", formula=CROSSED),
}
each_model = pytest.mark.parametrize("name", MODELS)


def numbers(rows):
    return np.array(rows, float)


@each_model
def test_residuals_and_influence(name):
    found = MODELS[name].fit(PENGUINS).diagnostics()
    close(found.rows.drop(columns="leave_one_out").head(10), R["models"][name]["rows"], 1e-7)
    close(found.vif.vif, R["models"][name]["vif"], 1e-7)
    assert found.rows.index.equals(PENGUINS.index)


@each_model
def test_analysis_of_deviance(name):
    model, expected = MODELS[name].fit(PENGUINS), R["models"][name]
    marginal, sequential = numbers(expected["marginal"]), numbers(expected["sequential"])
    found = model.anova()
    close(found[["deviance", "df", "p_value"]], marginal[: len(found), [0, 1, -1]], 1e-6)
    sequential = sequential[:-1] if name == "mass" else sequential[1:]
    close(model.anova("sequential")[["df", "deviance", "p_value"]], sequential[:, [0, 1, -1]], 1e-6)


@each_model
def test_robust_errors(name):
    model, expected = MODELS[name].fit(PENGUINS), R["models"][name]
    close(model.summary("HC2").coefficients.std_error, expected["hc2"], 1e-7)
    close(model.summary(lags=6).coefficients.std_error, expected["newey_west"], 1e-7)
    two_way = model.summary(cluster=["island", "year"])
    close(two_way.coefficients.std_error, numbers(expected["two_way"]), 1e-6)
    assert ("negative" in repr(two_way)) == (None in expected["two_way"])


@each_model
def test_confidence_intervals_for_the_mean(name):
    model, (eta, error) = MODELS[name].fit(PENGUINS), numbers(R["models"][name]["predictor"]).T
    reach = scipy.stats.t.ppf(0.975, np.inf if name == "sexed" else model.summary().df_residual)
    inverse = {"mass": np.asarray, "sexed": scipy.stats.norm.cdf, "sized": np.exp}[name]
    expected = inverse(np.c_[eta - reach * error, eta + reach * error])
    close(model.predict_interval(PENGUINS.head(5), "confidence"), expected, 1e-7)


def test_least_squares_intervals_and_hypotheses():
    model, expected = MODELS["mass"].fit(PENGUINS), R["mass"]
    for kind in ("prediction", "confidence"):
        close(model.predict_interval(PENGUINS.head(5), kind, level=0.9), expected[kind])
    found = model.summary("HC3").wald_test(
        "species[T.Chinstrap] = species[T.Gentoo]", "2 * flipper_length_mm = 30"
    )
    close([found.statistic, found.p_value], expected["hypothesis"][0], 1e-8)
    robust = sf.LinearRegression(**model.get_params() | {"cov": "HC3"}).fit(PENGUINS)
    close(robust.anova(), expected["robust_terms"], 1e-7)


def test_nested_models():
    formulas = (CROSSED, "body_mass_g ~ sex", "body_mass_g ~ sex + species")
    models = [sf.LinearRegression(formula=f, weights="bill_depth_mm") for f in formulas]
    found = sf.anova(*(model.fit(PENGUINS) for model in models))
    assert list(found.index) == ["(2)", "(3)", "(1)"]
    close(found, numbers(R["mass"]["nested"]), 1e-7)
    formulas = ("mdvis ~ disea", "mdvis ~ disea + lncoins + physlm")
    counts = [sf.GLM("negative_binomial", formula=f).fit(VISITS) for f in formulas]
    close(sf.anova(counts).statistic.iloc[1], R["negative_binomial"], 1e-7)


def test_multinomial_terms():
    model = sf.LogisticRegression(formula="PID ~ selfLR + age + educ").fit(table("anes96"))
    close(model.anova()[["statistic", "df", "p_value"]], R["multinomial_terms"], 1e-6)


def test_panels_and_surveys():
    firms = table("grunfeld").sample(frac=1, random_state=0)
    panel = sf.LinearRegression(formula="invest ~ value + capital", time="year", lags=3).fit(firms)
    close(panel.summary().coefficients.std_error, R["driscoll_kraay"], 1e-8)
    survey = sf.LinearRegression(
        formula="invest ~ value", weights="capital", weight_type="sampling", cluster="firm"
    )
    # R's survey package leaves out the factor (n - 1) / (n - rank).
    close(
        survey.fit(firms).summary().coefficients.std_error * np.sqrt(218 / 219), R["survey"], 1e-8
    )


@pytest.mark.parametrize("name", ["logit", "probit", "log", "multinomial"])
def test_firth_under_separation(name):
    formula, data = "I(species == 'Gentoo') ~ flipper_length_mm + island", PENGUINS
    if name == "log":
        formula, data = "I(deaths * (age > 40)) ~ C(age) + smoke", table("british_doctors")
        model = sf.GLM("poisson", formula=formula, exposure="person_years", firth=True)
    elif name == "multinomial":
        model = sf.LogisticRegression(formula="species ~ island + sex", firth=True)
    else:
        model = sf.GLM("binomial", name, formula=formula, firth=True)
    found = model.fit(data).summary().coefficients
    close(found.estimate, R["firth"][name]["coef"], 1e-7, atol=1e-9)
    close(found.std_error, R["firth"][name]["se"], 1e-7)


@pytest.mark.parametrize("name", ["reml", "ml", "panel"])
def test_autoregressive_errors(name):
    model, data = sf.GLS(formula="infl ~ tbilrate + unemp", method=name), table("us_macro")
    if name == "panel":
        data = table("grunfeld").query("(index + 1) % 7 != 0").sample(frac=1, random_state=0)
        roles = {"groups": "firm", "time": "year", "weights": "value"}
        model = sf.GLS(formula="invest ~ value + capital", method="ml", **roles)
    summary, expected = model.fit(data).summary(), R["gls"][name]
    # R's optimiser finds rho to about six digits.
    close(model.rho_, expected["rho"], 1e-5)
    if name != "reml":
        close([summary.log_likelihood, summary.aic], [expected["loglik"], expected["aic"]], 1e-10)
    given = model.set_params(rho=expected["rho"]).fit(data).summary().coefficients
    close(given.estimate, expected["coef"], 1e-9)
    close(given.std_error, np.array(expected["se"]), 1e-9)


@pytest.mark.parametrize(("quantile", "expected"), [*zip([0.1, 0.75], R["quantile"], strict=True)])
def test_weighted_quantiles(quantile, expected):
    engel = table("engel")
    model = sf.QuantileRegression(quantile, formula="foodexp ~ income")
    close(all_coefficients(model.fit(engel, sample_weight=engel.income**-0.5)), expected["coef"])
    for ours, theirs in (("iid", "iid"), ("nid", "nid"), ("kernel", "ker")):
        is_tied = ours == "iid" and quantile == 0.75  # R warns that its inner fit is not unique
        close(
            model.summary(ours).coefficients.std_error, expected[theirs], 0.01 if is_tied else 1e-6
        )


def test_tweedie_power():
    model = sf.GLM("tweedie", power="profile", formula="mdvis ~ disea + lncoins").fit(VISITS)
    close(model.power_, R["tweedie"]["power"], 1e-5)
    close(model.summary().power_std_error, R["tweedie"]["se"], 1e-3)
