"""Summaries, and the training table behind them."""

import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from support import close, mixed_frame

import surefit as sf
from surefit.errors import DataError, SurefitError

FRAME = mixed_frame()


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC3"])
def test_several_targets_are_separate_regressions(cov):
    frame = FRAME.assign(amount=FRAME.amount * 1e9)
    joint = sf.LinearRegression(formula="normal + amount ~ x + g", weights="w").fit(frame)
    for k, target in enumerate(["normal", "amount"]):
        alone = sf.LinearRegression(formula=f"{target} ~ x + g", weights="w").fit(frame)
        close(joint.summary(cov).coefficients.loc[target], alone.summary(cov).coefficients, 1e-8)
        close(joint.summary().aic[k], alone.summary().aic)
        close(joint.predict(frame)[:, k], alone.predict(frame))


def test_intervals_and_ratios_match_statsmodels():
    X = sm.add_constant(FRAME[["x", "z"]])
    linear = sf.LinearRegression(formula="normal ~ x + z").fit(FRAME).summary(level=0.9)
    close(linear.coefficients[["lower", "upper"]], sm.OLS(FRAME.normal, X).fit().conf_int(0.1))
    logistic = sf.LogisticRegression(formula="binary ~ x + z").fit(FRAME).summary()
    expected = sm.Logit(FRAME.binary, X).fit(disp=False)
    assert logistic.ratio_name == "odds ratio"
    close(logistic.ratios, np.exp(np.c_[expected.params, expected.conf_int()]), 1e-7)
    close(logistic.r_squared, expected.prsquared, 1e-7)


def test_hc2_matches_statsmodels():
    expected = sm.WLS(FRAME.normal, sm.add_constant(FRAME[["x", "z"]]), FRAME.w).fit(cov_type="HC2")
    found = sf.LinearRegression(formula="normal ~ x + z", weights="w").fit(FRAME).summary("HC2")
    close(found.coefficients.std_error, expected.bse)


def test_leverage_corrections_with_no_answer():
    lone = FRAME.assign(g=FRAME.g.where(FRAME.index > 0, "yew"))
    with pytest.raises(DataError, match="1 row would be fitted exactly"):
        sf.LinearRegression(formula="normal ~ g").fit(lone).summary("HC3")


def test_multinomial_sandwich_matches_statsmodels():
    expected = sm.MNLogit(FRAME.label, sm.add_constant(FRAME[["x", "z"]])).fit(
        disp=False, cov_type="HC0"
    )
    found = sf.LogisticRegression(formula="label ~ x + z").fit(FRAME).summary("HC0")
    close(found.coefficients.std_error, expected.bse.to_numpy().T.ravel(), 1e-7)


def test_binomial_glm_takes_labels():
    frame = FRAME.assign(answer=np.where(FRAME.binary, "yes", "no"))
    labelled, coded = (
        sf.GLM("binomial", formula=f"{y} ~ x").fit(frame) for y in ("answer", "binary")
    )
    assert "'yes' against 'no'" in repr(labelled.summary())
    close(labelled.score(frame), coded.summary().r_squared)


def test_sampling_weights_imply_sandwich_errors():
    roles = {"formula": "normal ~ x", "weights": "w"}
    sampled = sf.LinearRegression(weight_type="sampling", **roles).fit(FRAME)
    close(
        sampled.summary().coefficients,
        sf.LinearRegression(**roles).fit(FRAME).summary("HC0").coefficients,
    )
    with pytest.raises(SurefitError, match="sampling weights"):
        sampled.summary("classical")


@pytest.mark.parametrize("column", ["x", "g", "count", "e"])
def test_changed_table_is_an_error(column):
    frame = mixed_frame(5000)
    model = sf.GLM("poisson", formula="count ~ x + g", exposure="e").fit(frame)
    frame.loc[7, column] = "ash" if column == "g" else frame.loc[7, column] + 1
    assert not frame.equals(mixed_frame(5000))
    with pytest.raises(DataError, match="has changed"):
        model.summary("HC0")


def test_other_errors_after_saving_need_the_data(tmp_path):
    model = sf.GLM("poisson", formula="count ~ x + g").fit(FRAME)
    expected = model.summary("HC0").coefficients
    model.save(tmp_path / "model")
    for restored in (sf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        with pytest.raises(SurefitError, match="data="):
            restored.summary("HC0")
        close(restored.summary("HC0", data=pl.from_pandas(FRAME)).coefficients, expected)
        with pytest.raises(DataError, match="has changed"):
            restored.summary("HC0", data=FRAME[::-1])
    model.set_params(cov="HC0").fit(FRAME).save(tmp_path / "model")
    close(sf.load(tmp_path / "model").summary().coefficients, expected)


def test_changed_parameters_are_an_error():
    model = sf.GLM("poisson", formula="count ~ x").fit(FRAME).set_params(link="sqrt")
    with pytest.raises(SurefitError, match="parameters have changed"):
        model.summary("HC0")


def test_requests_with_no_answer():
    ridge = sf.LinearRegression(formula="normal ~ x", alpha=1).fit(FRAME)
    assert ridge.summary().coefficients.p_value.isna().all()
    with pytest.raises(SurefitError, match="penalty"):
        ridge.summary("HC0")
    with pytest.raises(SurefitError, match="quasi"):
        _ = sf.GLM("quasipoisson", formula="count ~ x").fit(FRAME).summary().aic
    with pytest.raises(SurefitError, match="level"):
        ridge.summary(level=95)


def test_users_text_stays_text():
    frame = FRAME.assign(h=FRAME.h.replace({"u": "", "v": "<script>\x1b[2J"}))
    summary = sf.LinearRegression(formula="normal ~ h").fit(frame).summary()
    assert "&lt;script&gt;" in summary._repr_html_()
    assert "<script>" not in summary._repr_html_()
    assert "\x1b" not in repr(summary)
