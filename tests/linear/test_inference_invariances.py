"""Answers that must not depend on how a model is written, such as the order of its terms."""

import numpy as np
import pandas as pd
import pytest
from support import close, mixed_frame, quietly

import surefit as sf
from surefit.errors import DataError, SurefitError

FRAME = mixed_frame().assign(t=np.random.default_rng(0).permutation(300))


@pytest.mark.parametrize(
    "model",
    [
        sf.LinearRegression(formula="normal ~ x + g", exposure="e"),
        sf.GLM("poisson", formula="count ~ x + g", exposure="e"),
        sf.LogisticRegression(formula="binary ~ x + g", firth=True),
        sf.LogisticRegression(formula="label ~ x + g"),
    ],
    ids=["linear", "poisson", "firth", "multinomial"],
)
def test_sampling_weights_have_no_unit(model):
    def answers(unit):
        model.set_params(weights="w", weight_type="sampling").fit(FRAME.assign(w=unit * FRAME.w))
        limits = getattr(model, "predict_interval", None) or model.predict_proba_interval
        return model.summary().coefficients, model.diagnostics().rows, limits(FRAME.head())

    for found, expected in zip(answers(1000), answers(1), strict=True):
        close(found, expected, 1e-6, atol=1e-9)


def test_equal_sampling_weights_are_no_weights_but_for_the_population():
    plain = sf.GLM("quasipoisson", formula="count ~ x + g", cov="HC0").fit(FRAME).summary()
    model = sf.GLM("quasipoisson", formula="count ~ x + g", weights="w", weight_type="sampling")
    survey = model.fit(FRAME.assign(w=500)).summary()
    close([survey.deviance, survey.dispersion], [plain.deviance, plain.dispersion])
    close(survey.relativities().exposure, 500 * plain.relativities().exposure)


NESTED = FRAME.assign(
    district=FRAME.g.astype(str) + FRAME.h.astype(str),
    partly=np.where(FRAME.g == "oak", "unknown", FRAME.h.astype(str)),
    total=1e6 * (FRAME.x + 1e-3 * FRAME.z + 5),
)
ALIASED_TERMS = ["g + district + x", "g + partly + x", "x + z + total + g", "g * x + district"]


@pytest.mark.parametrize("terms", ALIASED_TERMS)
def test_a_wald_test_of_a_term_is_of_what_it_adds(terms):
    with quietly():
        model = sf.LinearRegression(formula=f"normal ~ {terms}").fit(NESTED)
    close(model.anova(test="wald"), model.anova(test="f").drop(columns="deviance"), 1e-6)


@pytest.mark.parametrize("terms", ALIASED_TERMS)
@pytest.mark.parametrize("y", ["binary", "label"])
def test_robust_tests_of_aliased_terms_do_not_depend_on_their_order(terms, y):
    with quietly():
        first, second = (
            sf.LogisticRegression(formula=f"{y} ~ {' + '.join(order)}", cov="HC1").fit(NESTED)
            for order in (terms.split(" + "), terms.split(" + ")[::-1])
        )
    close(first.anova().sort_index(), second.anova().sort_index(), 1e-5)


def test_models_with_other_correlations_are_not_nested():
    sigma = 0.5 ** abs(np.subtract.outer(np.arange(300), np.arange(300)))
    pairs = [
        (sf.GLS(sigma=sigma), sf.GLS(sigma=np.eye(300))),
        (sf.GLS(sigma=sigma), sf.LinearRegression()),
        (sf.LinearRegression(), sf.GLS(sigma=sigma)),
        (sf.GLS(rho=0.5, time="t"), sf.GLS(rho=0.5)),
    ]

    def compare(small, large):
        small.set_params(formula="normal ~ x").fit(FRAME)
        return sf.anova(small, large.set_params(formula="normal ~ x + z").fit(FRAME))

    for pair in pairs:
        with pytest.raises(SurefitError, match="different correlations"):
            compare(*pair)
    found = compare(sf.GLS(rho=0.5), large := sf.GLS(rho=0.5))
    close(found.p_value.iloc[1], large.summary().coefficients.p_value["z"], 1e-6)


def test_models_with_other_exposures_are_not_nested():
    def fit(formula, exposure):
        return sf.LinearRegression(formula=formula, exposure=exposure).fit(FRAME)

    large = fit("normal ~ x + e", "e")
    with pytest.raises(SurefitError, match="not nested"):
        sf.anova(fit("normal ~ 1", None), large)
    close(
        sf.anova(fit("normal ~ 1", "e"), large).deviance.iloc[1],
        large.anova("sequential").deviance.sum(),
    )


@pytest.mark.parametrize(
    "model",
    [
        sf.GLM("poisson", formula="count ~ x + log(e)", exposure="e"),
        sf.GLM("poisson", formula="count ~ x + I(e > 1)", exposure="e"),
        sf.GLM("binomial", formula="binary ~ x * e", offset="e"),
        sf.LinearRegression(formula="normal ~ x + e", exposure="e"),
    ],
    ids=["log", "step", "offset", "identity"],
)
def test_a_slope_passes_through_the_exposure_or_offset(model):
    summary = model.fit(FRAME).summary()
    found = summary.marginal_effects("e", at={"e": 1.5})
    expected = summary.predicted_contrast({"e": 1.5001}, {"e": 1.4999}) / 0.0002
    close(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], 1e-6)


@pytest.mark.parametrize("terms", ["C(k) + k:x", "C(k) + I((k == 1) * x)"])
def test_a_factor_whose_column_interacts_has_no_relativities(terms):
    model = sf.GLM("poisson", formula=f"count ~ {terms} + g").fit(FRAME.assign(k=FRAME.t % 3))
    assert list(model.summary().relativities().index.unique("factor")) == ["g"]
    with pytest.raises(SurefitError, match="interaction"):
        model.summary().relativities("k")


def test_the_average_of_absorbed_levels_has_the_error_of_a_mean():
    x, y = np.random.default_rng(0).normal(size=(2, 1800))
    frame = pd.DataFrame({"shop": np.arange(1800) // 3, "x": x, "y": y})
    model = sf.LinearRegression(formula="y ~ x + C(shop)").fit(frame)
    new = pd.DataFrame({"shop": [-1, 5], "x": x.mean()})
    with quietly():
        (low, high), _ = model.predict_interval(new, "confidence")
        close((high - low) / 2, 1.96194 * np.sqrt(model.summary().dispersion / 1800), 1e-4)
        limits = model.set_params(lags=4).fit(frame).predict_interval(new, "confidence")
    assert np.isnan(limits[:, 0]).tolist() == [True, False]


@pytest.mark.parametrize("model", [sf.LinearRegression(lags=5), sf.GLS()], ids=["lags", "gls"])
def test_times_in_text_are_put_in_order_or_refused(model):
    def errors(times):
        model.set_params(formula="normal ~ x", time="t").fit(FRAME.assign(t=times))
        return model.summary().coefficients.std_error

    days, expected = pd.Timestamp("2019-11-01") + pd.to_timedelta(FRAME.t, "D"), errors(FRAME.t)
    ordered = pd.Categorical(FRAME.t.astype(str), list(map(str, range(300))), ordered=True)
    for times in (*map(days.dt.strftime, ("%Y-%m-%d", "%Y%m%d")), FRAME.t.map("day-{:03}".format)):
        close(errors(times), expected)
    for times in (FRAME.t.map("day {:03}".format), ordered):
        close(errors(times), expected)
    dates = map(days.dt.strftime, ("%d/%m/%Y", "%Y %b %d", "%d%m%Y", "%m%d%Y"))
    for times in (FRAME.t.astype(str), (FRAME.t - 300).map("day {:04}".format), *dates):
        with pytest.raises(DataError, match="'t' holds text"):
            errors(times)


@pytest.mark.parametrize("formula", ["normal ~ x + g", None])
def test_a_column_that_is_set_is_no_longer_missing(formula):
    frame = FRAME[["x", "g"]].assign(x=FRAME.x.where(FRAME.t > 60))
    frame = frame.assign(normal=FRAME.normal) if formula else frame
    model = sf.LinearRegression(formula=formula, missing="impute").fit(frame, FRAME.normal)
    found = model.summary().average_predictions(at={"x": [1]}).estimate
    close(found, [model.predict(frame.assign(x=1.0)).mean()])


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"cov": "HC1"}, "1 level had only one row"),
        ({"cluster": "town"}, "2 levels had only one cluster"),
    ],
)
def test_the_summary_names_levels_that_a_sandwich_cannot_see(errors, expected):
    frame = mixed_frame().assign(town=np.arange(300) // 10)
    model = sf.LinearRegression(formula="normal ~ x:h + g")
    assert "had only one" not in " ".join(str(model.fit(frame).summary(**errors)).split())
    frame.loc[0, "g"], frame.loc[20:24, "g"] = "yew", "fir"
    assert f"In 'g', {expected}" in " ".join(str(model.fit(frame).summary(**errors)).split())
