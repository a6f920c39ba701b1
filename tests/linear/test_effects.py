"""Marginal effects, average predictions and relativities, against the models' own predictions."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.formula.api as smf
from support import close, mixed_frame, quietly

import surefit as sf
from surefit.errors import DataError, SurefitError

FRAME = mixed_frame().assign(flag=lambda frame: frame.e > 1)
TERMS = "x + I(x**2) + s(z, df=4) * h + g:log(z + abs(x)) + poly(e, 3) + sqrt(z / e) + flag"
MODELS = [
    sf.LinearRegression(formula=f"normal ~ {TERMS}", weights="w"),
    sf.LinearRegression(formula="normal ~ poly(x, 3, raw=True) + z + g", exposure="e"),
    sf.GLM("poisson", formula="count ~ x * z * g + I(2 ** z)", exposure="e", cov="HC1"),
    sf.GLM("binomial", "probit", formula=f"binary ~ {TERMS}"),
    sf.LogisticRegression(formula="label ~ x + I(x**2) + z * g", weights="w"),
    sf.QuantileRegression(0.7, formula="normal ~ s(x) + z + g"),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))


def mean_prediction(model, frame):
    predicted = getattr(model, "predict_proba", model.predict)(frame)
    return np.atleast_1d(np.average(predicted, 0, frame.w if model.weights else None))


def by_delta_method(model, quantity):
    """The value, and its error from numerical derivatives in the coefficients."""
    covariance, slopes = model.summary().covariance.to_numpy(), []
    for k, error in enumerate(np.sqrt(covariance.diagonal())):
        sides = []
        for step in (1e-3 * error, -1e-3 * error):
            moved = copy.deepcopy(model)
            moved._fitted.coef.ravel()[k - len(covariance)] += step
            sides.append(quantity(moved))
        slopes.append((sides[0] - sides[1]) / (2e-3 * error))
    variances = np.einsum("kc,kl,lc->c", slopes, covariance, slopes)
    return np.c_[quantity(model), np.sqrt(variances)]


def check(found, model, quantity):
    close(found[["estimate", "std_error"]], by_delta_method(model, quantity), 2e-3, atol=1e-7)
    close(found.estimate, quantity(model), 1e-5, atol=1e-8)


@each_model
@pytest.mark.parametrize("name", ["x", "z"])
def test_slopes_go_through_the_formula(model, name):
    up, down = (FRAME.assign(**{name: FRAME[name] + step}) for step in (1e-5, -1e-5))
    found = model.fit(FRAME).summary().marginal_effects(name)
    check(found, model, lambda m: (mean_prediction(m, up) - mean_prediction(m, down)) / 2e-5)


@each_model
def test_contrasts_and_average_predictions(model):
    summary = model.fit(FRAME).summary()
    oak, ash = FRAME.assign(g="oak", z=2.0), FRAME.assign(g="ash", z=2.0)
    found = summary.marginal_effects("g", at={"z": 2})
    found = found[found.index.get_level_values("effect") == "oak - ash"]
    check(found, model, lambda m: mean_prediction(m, oak) - mean_prediction(m, ash))
    close(summary.predicted_contrast({"g": "oak", "z": 2}, {"g": "ash", "z": 2}), found)
    found = summary.average_predictions(at={"g": ["oak"], "z": 2})
    check(found, model, lambda m: mean_prediction(m, oak))


def test_a_penalised_model_has_effects_without_errors():
    model = sf.LogisticRegression(formula="label ~ x + g", alpha=0.1).fit(FRAME)
    found = model.summary().average_predictions(at={"g": "oak"})
    close(found.estimate, mean_prediction(model, FRAME.assign(g="oak")))
    assert found.std_error.isna().all()


def test_a_squared_term_has_its_closed_form():
    model = sf.LinearRegression(formula="normal ~ z + I(z**2)").fit(FRAME)
    expected = model.summary("HC3").contrast({"z": 1, "I(z ** 2)": 2 * FRAME.z.mean()})
    close(model.summary("HC3").marginal_effects(), expected, 1e-10)


@pytest.mark.parametrize("form", ["formula", "frame", "array", "sparse"])
def test_plain_slopes_match_statsmodels(form):
    expected = smf.logit("binary ~ x + z", FRAME).fit(disp=False).get_margeff()
    X = FRAME[["x", "z"]]
    X = {"array": X.to_numpy(), "sparse": scipy.sparse.csr_array(X.to_numpy())}.get(form, X)
    model = sf.LogisticRegression(formula="x + z" if form == "formula" else None)
    found = model.fit(X, FRAME.binary).summary().marginal_effects()
    close(found[["estimate", "std_error"]], np.c_[expected.margeff, expected.margeff_se], 1e-7)


def test_columns_of_every_kind_without_a_formula():
    frame = FRAME[["x", "g", "flag", "z"]].assign(
        day=pd.Timestamp("2020") + pd.to_timedelta(FRAME.index, "D")
    )
    frame.loc[3, "z"] = np.nan
    summary = sf.LinearRegression(missing="impute").fit(frame, FRAME.normal).summary()
    close(summary.marginal_effects(), summary.coefficients[1:-1], 1e-8)
    later = summary.predicted_contrast({"day": "2020-01-11"}, {"day": pd.Timestamp("2020-01-01")})
    close(later.estimate, 10 * summary.coefficients.estimate["day"], 1e-8)
    assert summary.average_predictions("day").index[0] == pd.Timestamp("2020")


def test_a_steps_edge_has_no_slope():
    frame = FRAME.assign(age=np.arange(300) % 50)
    summary = (
        sf.LinearRegression(formula="normal ~ age + I(age > 30) + I(z > 2)").fit(frame).summary()
    )
    close(summary.marginal_effects(), summary.coefficients.loc[["age"]])
    with pytest.raises(SurefitError, match="only through steps"):
        summary.marginal_effects("z")


def test_rates_and_their_limits_are_those_of_a_single_row():
    model = sf.GLM("poisson", formula="count ~ g", exposure="e").fit(FRAME)
    found = model.summary().average_predictions("g", at={"e": 1})
    close(found.estimate, FRAME.groupby("g")["count"].sum() / FRAME.groupby("g").e.sum())
    expected = model.predict_interval({"g": list(found.index)}, "confidence", exposure=1)
    close(found[["lower", "upper"]], expected)


def test_effects_that_training_leaves_open():
    frame = FRAME.query("g != 'oak' or h != 'v'").assign(twice=2 * FRAME.z)
    frame["count"] *= frame.index % 10 != 0
    frame["rare"] = frame.index % 10 == 0
    with quietly():
        model = sf.GLM("poisson", formula="count ~ x + z + twice + g * h + rare").fit(frame)
    found = model.summary().marginal_effects().droplevel("column")
    assert found.estimate.isna().tolist() == [False, True, True, False, True, True, False]
    assert found.std_error.notna().tolist() == [True, False, False, True, False, False, False]
    limits = model.predict_interval(frame, "confidence")
    assert np.array_equal(np.isnan(limits).any(axis=1), frame.rare)


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"g": "yew"}, "no level 'yew'"),
        ({"xx": 1}, "Did you mean 'x'"),
        ({"x": "a"}, "holds numbers"),
        ({"e": 0}, "above zero"),
        ({"x": []}, "at least one"),
    ],
)
def test_settings_with_no_answer(at, message):
    summary = sf.GLM("poisson", formula="count ~ x + g", exposure="e").fit(FRAME).summary()
    with pytest.raises(SurefitError, match=message):
        summary.average_predictions(at=at)


def test_an_infinite_slope_is_named():
    frame = FRAME.assign(z=FRAME.z.where(FRAME.index != 4, 0))
    with pytest.raises(DataError, match="'z' has 1 infinite slope"):
        sf.LinearRegression(formula="normal ~ sqrt(z)").fit(frame).summary().marginal_effects()


@pytest.mark.parametrize("start", ["", "0 + "])
def test_relativities(start):
    def summary(formula):
        return sf.GLM("poisson", formula=formula, exposure="e").fit(FRAME).summary("HC1")

    found = summary(f"count ~ {start}C(g, ref='elm') + x * h").relativities()
    expected = summary("count ~ C(g, ref='elm') + x * h").ratios.iloc[1:3]
    assert list(found.index) == [("g", "ash"), ("g", "elm"), ("g", "oak")]
    close(found.iloc[[0, 2], :3], expected, 1e-7)
    close(found.iloc[1, :3], [1, 1, 1])
    totals = FRAME.groupby("g")[["e", "count"]].sum()
    close(found[["exposure", "observed"]], np.c_[totals.e, totals["count"] / totals.e])
    with pytest.raises(SurefitError, match="interaction"):
        summary("count ~ g * x").relativities("g")
