"""Tests, intervals and diagnostics, against refits and closed forms."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from sklearn.base import clone
from support import all_coefficients, close, mixed_frame, quietly, table

import surefit as sf
from surefit.errors import DataError, SurefitError, SurefitWarning

FRAME = mixed_frame().assign(firm=np.arange(300) % 50)
LINEAR = sf.LinearRegression(formula="normal ~ x + I(x**2) + C(g) + z").fit(FRAME)


@pytest.mark.parametrize(
    "given",
    [
        "2 * C(g)[T.oak] - I(x ** 2) / 2",
        "`C(g)[T.oak]`*2 = 0.5*I(x ** 2)",
        "-(I(x ** 2) - 4 * C(g)[T.oak] + x - x) / 2 == 0",
        {"C(g)[T.oak]": 2, "I(x ** 2)": -0.5},
        [0, 0, -0.5, 0, 2, 0],
    ],
)
def test_ways_to_write_a_contrast(given):
    summary, weights = LINEAR.summary(), np.array([0, 0, -0.5, 0, 2, 0])
    expected = [weights @ all_coefficients(LINEAR), np.sqrt(weights @ summary.covariance @ weights)]
    found = summary.contrast(given).iloc[0]
    close(found[:2], expected)
    close(summary.wald_test(given).p_value, found.p_value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("x * z", "Cannot read"),
        ("x = zz", "Did you mean 'z'"),
        ("x = z = 1", "Cannot read"),
        ("__import__('os')", "Cannot read"),
        ("x / 0", "Cannot read"),
        ("1 = 2", "needs a coefficient"),
        ({"q": 1}, "no term or coefficient 'q'"),
        ([1, 2], "each of the 6"),
        (["x = z", "2 * x = 2 * z"], "follows from the others"),
        ([], "at least one"),
    ],
)
def test_hypotheses_with_no_answer(given, message):
    with pytest.raises(SurefitError, match=message):
        LINEAR.summary().wald_test(given)


def test_few_clusters_cannot_test_many_restrictions():
    with pytest.raises(SurefitError, match="3 clusters can test at most 2"):
        LINEAR.summary(cluster=FRAME.firm % 3).wald_test("x", "z", "C(g)")


def test_for_least_squares_the_three_tests_agree():
    smaller = sf.LinearRegression(formula="normal ~ x + I(x**2) + z").fit(FRAME)
    expected = LINEAR.summary().wald_test("C(g)")
    for found in (
        LINEAR.anova().loc["C(g)"],
        LINEAR.anova(test="wald").loc["C(g)"],
        sf.anova(smaller, LINEAR).iloc[1],
    ):
        close(found[["statistic", "df", "p_value"]], [expected.statistic, 2, expected.p_value])


def test_terms_of_several_pieces_and_aliased_ones():
    with quietly():
        model = sf.LinearRegression(formula="normal ~ g:h + x + I(2 * x)").fit(FRAME)
    assert model.anova("sequential").df.to_dict() == {"x": 1, "I(2 * x)": 0, "g:h": 5}
    assert model.anova().df.to_dict() == {"x": 0, "I(2 * x)": 0, "g:h": 5}
    with pytest.raises(SurefitError, match="aliased"):
        model.summary().contrast("I(2 * x)")
    inflation = model.diagnostics().vif.vif
    assert np.isinf(inflation).tolist() == [True, True, False]


def test_a_likelihood_ratio_test_survives_separation():
    frame = FRAME.assign(binary=FRAME.binary * (FRAME.g != "oak"))
    with quietly():
        model = sf.LogisticRegression(formula="binary ~ x + g").fit(frame)
    smaller = sf.LogisticRegression(formula="binary ~ x").fit(frame)
    close(model.anova().deviance["g"], smaller.summary().deviance - model.summary().deviance)
    with pytest.raises(SurefitError, match="separated"):
        model.summary().wald_test("g")
    rest = sf.LogisticRegression(formula="binary ~ x + g").fit(frame.query("g != 'oak'"))
    close(model.confint("x"), rest.confint("x"), 1e-7)
    assert model.confint("g[T.oak]").lower.isna().all()


def test_models_are_nested_by_their_span_not_their_names():
    def fit(formula, frame=FRAME, family="poisson", **roles):
        return sf.GLM(family, formula=formula, **roles).fit(frame)

    assert sf.anova(fit("count ~ x"), fit("count ~ s(x)")).df.iloc[1] == 4
    assert sf.anova(fit("count ~ x", exposure="e"), fit("count ~ x + log(e)")).df.iloc[1] == 1
    for other, message in [
        (fit("count ~ z + g"), "not nested"),
        (fit("count ~ x + g", exposure="e"), "not nested"),
        (fit("count ~ x + g", FRAME[1:]), "differ in their rows"),
        (fit("count ~ x + g", weights="w"), "differ in their rows"),
        (fit("count ~ x + g", family="negative_binomial"), "differ in family"),
        (fit("count ~ x + g", cluster="firm"), "wald_test"),
        (fit("count ~ x + g", alpha=0.1), "penalty"),
    ]:
        with pytest.raises(SurefitError, match=message):
            sf.anova(fit("count ~ x"), other)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [("gamma", "log", "amount"), ("binomial", "cloglog", "binary"), ("poisson", "sqrt", "count")],
)
def test_profile_limits_are_where_a_refit_is_just_rejected(family, link, y):
    frame = FRAME.head(60).assign(z=FRAME.z + 2000, one=1.0)
    model = sf.GLM(family, link, formula=f"{y} ~ z + h").fit(frame)
    summary, limits = model.summary(), model.confint(level=0.9)
    cut = scipy.stats.t.ppf(0.95, 57 if family == "gamma" else np.inf) ** 2 * summary.dispersion
    for limit in limits.loc["z", ["lower", "upper"]]:
        held = sf.GLM(family, link, formula=f"{y} ~ h").fit(frame, offset=limit * (frame.z - 2002))
        close(held.summary().deviance - summary.deviance, cut, 1e-6)
    shifted = sf.GLM(family, link, formula=f"{y} ~ 0 + one + z + I(h == 'v')").fit(frame)
    close(shifted.confint(level=0.9), limits, 1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_row_far_out_on_its_own_side_adds_no_information(link):
    model = sf.GLM("binomial", link, formula="binary ~ x")
    expected = model.fit(FRAME).summary().coefficients, model.confint()
    model.fit(pd.concat([FRAME, FRAME.head(2).assign(x=[2000, -2000], binary=[1, 0])]))
    close(model.summary().coefficients, expected[0], 1e-7)
    close(model.confint(), expected[1], 1e-7)


def test_multinomial_profile_of_a_saturated_table():
    """Each class against the reference is then a logistic regression of its own."""
    found = sf.LogisticRegression(formula="label ~ h").fit(FRAME).confint("c:h[T.v]")
    pair = sf.LogisticRegression(formula="label ~ h").fit(FRAME.query("label != 'b'"))
    close(found, pair.confint("h"), 1e-7)


def test_firth_adds_a_half_to_each_cell_and_profiles_its_own_likelihood():
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [12, 3, 0, 7]})
    roles = {"formula": "y ~ x", "weights": "n"}
    model = sf.LogisticRegression(firth=True, **roles).fit(frame)
    halves = sf.LogisticRegression(**roles).fit(frame.assign(n=frame.n + 0.5))
    close(model.coef_, np.log(12.5 * 7.5 / (3.5 * 0.5)))
    close(model.confint(), halves.confint(), 1e-7)
    assert model.anova().columns.name == "Wald test"


def test_firth_is_finite_wherever_the_likelihood_is_not():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rng.integers(6, 40), 3)) * 10.0 ** rng.integers(-3, 4, 3)
        y = X[:, 0] > np.median(X[:, 0])
        model = sf.LogisticRegression(firth=True).fit(X, y)
        full, p = np.c_[np.ones(len(y)), X / X.std(axis=0)], model.predict_proba(X)[:, 1]
        leverage = np.sum(np.linalg.qr(full * np.sqrt(p * (1 - p))[:, None])[0] ** 2, axis=1)
        close(full.T @ (y - p + leverage * (0.5 - p)), 0, atol=1e-7)
        limits = model.confint()
        assert ((limits.lower < limits.estimate) & (limits.estimate < limits.upper)).all(), seed


@pytest.mark.parametrize(
    "model",
    [
        sf.GLM("gamma", firth=True),
        sf.GLM("poisson", firth=True, alpha=1),
        sf.GLM("negative_binomial", firth=True),
    ],
)
def test_firth_with_no_meaning(model):
    with pytest.raises(SurefitError, match="firth=True"):
        model.fit(FRAME[["x"]], FRAME.amount)


@pytest.mark.parametrize("choice", [{"cov": "HC0"}, {"cluster": "firm"}, {"lags": 9}], ids=str)
def test_the_bootstrap_agrees_with_the_sandwich(choice):
    rng = np.random.default_rng(0)
    firm = np.arange(2000) // 5
    x, noise = rng.normal(size=(2, 400))[:, firm] + rng.normal(size=(2, 2000))
    frame = pd.DataFrame({"x": x, "y": x + noise, "firm": firm})
    model = sf.LinearRegression(formula="y ~ x", **choice).fit(frame)
    found, expected = model.confint(method="bootstrap"), model.summary().coefficients
    close(found.upper - found.lower, expected.upper - expected.lower, 0.08)
    few = {"method": "bootstrap", "n_resamples": 99}
    assert model.confint(**few).equals(model.set_params(n_jobs=1).confint(**few))


@pytest.mark.parametrize(
    "model",
    [
        sf.GLM(
            "poisson",
            formula="count ~ x + g",
            exposure="e",
            weights="w",
            weight_type="frequency",
            cov="HC0",
        ),
        sf.LogisticRegression(formula="label ~ x"),
        sf.QuantileRegression(formula="normal ~ x"),
    ],
)
def test_the_bootstrap_of_other_models(model):
    found = model.fit(FRAME).confint(method="bootstrap", n_resamples=299)
    expected = model.summary().coefficients
    close(found.upper - found.lower, expected.upper - expected.lower, 0.35)


def test_the_bootstrap_leaves_out_what_resamples_cannot_estimate():
    frame = FRAME.assign(g=FRAME.g.where(FRAME.index > 0, "alder"))
    model = sf.LinearRegression(formula="normal ~ x + g").fit(frame)
    with pytest.warns(SurefitWarning, match="too many resamples"):
        found = model.confint(method="bootstrap", n_resamples=99)
    assert list(found.dropna().index) == ["x"]


def test_profiles_refuse_to_ignore_clusters():
    with pytest.raises(SurefitError, match="bootstrap"):
        sf.GLM("poisson", formula="count ~ x", cluster="firm").fit(FRAME).confint()


def test_the_textbook_line():
    found = sf.LinearRegression().fit([[1], [2], [3]], [2, 4, 7]).diagnostics()
    close([found.rows.response.sum(), found.rows.leverage.sum()], [0, 2], atol=1e-12)


@pytest.mark.parametrize(("alpha", "width"), [(0, 3), (0.3, 3), (0.3, 60)])
def test_leave_one_out_is_exact(alpha, width):
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(30, width)), rng.normal(size=30), rng.uniform(1, 2, 30)
    model = sf.LinearRegression(alpha=alpha, standardize=False).fit(X, y, w)
    misses = []
    for row, others in enumerate(~np.eye(30, dtype=bool)):
        without = clone(model).set_params(alpha=alpha * w.sum() / w[others].sum())
        misses.append(y[row] - without.fit(X[others], y[others], w[others]).predict(X[[row]])[0])
    found = model.diagnostics()
    close(found.rows.leave_one_out, misses, 1e-10)
    close(found.loo_error, np.average(np.square(misses), weights=w), 1e-10)
    fitted_error = np.average((y - model.predict(X)) ** 2, weights=w)
    close(found.gcv, fitted_error / (1 - found.rows.leverage.mean()) ** 2)


@pytest.mark.parametrize("y", ["binary", "label"])
def test_one_step_leave_one_out_is_near_the_refits(y):
    frame, model = FRAME.head(120), sf.LogisticRegression(formula=f"{y} ~ x + g")
    own = pd.factorize(frame[y], sort=True)[0]
    shares = [
        model.fit(frame.drop(k)).predict_proba(frame[k : k + 1])[0, own[k]] for k in range(120)
    ]
    close(model.fit(frame).diagnostics().loo_error, -2 * np.mean(np.log(shares)), 2e-3)


def test_frequency_weights_leave_out_one_copy():
    roles = {"formula": "count ~ x + g", "exposure": "e"}
    counted = (
        sf.GLM("quasipoisson", weights="w", weight_type="frequency", **roles)
        .fit(FRAME)
        .diagnostics()
    )
    repeated = (
        sf.GLM("quasipoisson", **roles)
        .fit(FRAME.loc[FRAME.index.repeat(FRAME.w.astype(int))])
        .diagnostics()
    )
    close(counted.rows, repeated.rows.groupby(level=0).first(), 1e-7)
    close([counted.loo_error, counted.gcv], [repeated.loo_error, repeated.gcv])


def test_a_lone_level_has_no_leave_one_out_error():
    lone = FRAME.assign(g=FRAME.g.where(FRAME.index > 0, "yew"))
    found = sf.LinearRegression(formula="normal ~ g").fit(lone).diagnostics()
    assert found.rows.cooks_distance.isna().tolist() == [True] + [False] * 299
    assert "undefined" in repr(found)
    with pytest.raises(DataError, match="1 row cannot be predicted"):
        _ = found.loo_error


@pytest.mark.parametrize(("share", "inflation"), [(0.5, 2), (0.9, 10), (0.99, 100)])
def test_textbook_inflation(share, inflation):
    first, second = np.linalg.qr(np.c_[np.ones(300), FRAME.x, FRAME.z])[0].T[1:]
    X = np.c_[first * 1e-6, 1e3 + share**0.5 * first + (1 - share) ** 0.5 * second]
    found = sf.LinearRegression().fit(X, FRAME.normal).diagnostics()
    close(found.vif.vif, [inflation, inflation], 1e-7)
    close(found.condition_number, np.sqrt((1 + share**0.5) / (1 - share**0.5)), 1e-7)


def test_the_condition_number_of_many_columns():
    X = np.random.default_rng(0).normal(size=(600, 250)).cumsum(axis=1)
    found = sf.LinearRegression().fit(X, X[:, 0] ** 2).diagnostics().condition_number
    close(found, np.linalg.cond((X - X.mean(axis=0)) / X.std(axis=0)), 1e-6)


def test_class_probability_limits():
    model = sf.LogisticRegression(formula="label ~ h").fit(FRAME)
    counts = pd.crosstab(FRAME.h, FRAME.label).to_numpy()
    others = counts.sum(axis=1, keepdims=True) - counts
    reach = scipy.stats.norm.ppf(0.975) * np.sqrt(1 / counts + 1 / others)[..., None] * [-1, 1]
    expected = scipy.special.expit(np.log(counts / others)[..., None] + reach)
    close(model.predict_proba_interval({"h": ["u", "v"]}), expected, 1e-7)
    binary = sf.LogisticRegression(formula="binary ~ x").fit(FRAME).predict_proba_interval(FRAME)
    as_glm = sf.GLM("binomial", formula="binary ~ x").fit(FRAME)
    close(binary[:, 1], as_glm.predict_interval(FRAME, "confidence"))


def test_intervals_of_no_rows_and_of_a_familys_other_name():
    gamma, tweedie = (
        sf.GLM(formula="amount ~ x", **given).fit(FRAME)
        for given in ({"family": "gamma"}, {"family": "tweedie", "power": 2})
    )
    close(tweedie.predict_interval(FRAME), gamma.predict_interval(FRAME))
    assert gamma.predict_interval(FRAME[:0]).shape == (0, 2)


def test_prediction_intervals_with_no_answer():
    for family in ("binomial", "quasipoisson"):
        with pytest.raises(SurefitError, match="kind='confidence'"):
            sf.GLM(family, formula="binary ~ x").fit(FRAME).predict_interval(FRAME)
    with pytest.raises(DataError, match="precision weights"):
        sf.LinearRegression(formula="normal ~ x", weights="w").fit(FRAME).predict_interval(
            FRAME[["x"]]
        )
    with pytest.raises(SurefitError, match="penalty"):
        sf.LinearRegression(formula="normal ~ x", alpha=1).fit(FRAME).predict_interval(FRAME)


def test_everything_works_from_a_saved_model(tmp_path):
    doctors = table("british_doctors")
    model = sf.GLM("negative_binomial", formula="deaths ~ age + smoke", exposure="person_years")
    model.fit(doctors).save(tmp_path / "model")
    loaded = sf.load(tmp_path / "model")
    close(loaded.anova(data=doctors), model.anova())
    close(loaded.confint(data=doctors), model.confint())
    close(loaded.diagnostics(doctors).vif, model.diagnostics().vif)
    close(loaded.summary(data=doctors).marginal_effects(), model.summary().marginal_effects())
    close(loaded.predict_interval(doctors), model.predict_interval(doctors))
    with pytest.raises(SurefitError, match="data="):
        loaded.diagnostics()
