"""`drift`. Its rates of detection and of false alarms are in test_check_study.py."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
from matplotlib.figure import Figure
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import DATA, close

import surefit as sf
from surefit.errors import DataError, SurefitError

PENGUINS = sf.load_example("penguins")
PROFILED = {"covariate_shift", "extrapolation", "missingness_shift", "new_levels"}


def table(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(1, 2, (2, n))
    g = rng.choice(["u", "v", "w"], n)
    return pd.DataFrame({"a": a, "b": b, "g": g, "y": a + b + (g == "u") + rng.normal(0, 0.5, n)})


def every_estimator():
    wrapped = sf.LogisticRegression()
    for name in (name for name in sf.__all__ if hasattr(getattr(sf, name), "fit")):
        kind = getattr(sf, name)
        model = kind(wrapped) if name in ("Calibrated", "Conformal", "Thresholded") else kind()
        yield pytest.param(model, id=name)


@pytest.mark.parametrize("model", list(every_estimator()))
def test_every_estimator_sees_each_change_after_loading(model, tmp_path):
    old, new = table(300), table(400, 1).drop(columns="y")
    y = old.pop("y")
    with warnings.catch_warnings(action="ignore"):
        model.fit(old, y > 3.3 if is_classifier(model) else y).save(tmp_path / "m")
    model = sf.load(tmp_path / "m")
    assert set(sf.drift(model, new).passed) == PROFILED
    new.loc[:199, "a"] += 1
    new.loc[:99, "b"], new.loc[:39, "g"] = np.nan, "x"
    found = sf.drift(model, new)
    assert {finding.code: finding.columns for finding in found} == {
        "covariate_shift": ("a",),
        "extrapolation": ("a",),
        "missingness_shift": ("b",),
        "new_levels": ("g",),
    }
    assert (found["missingness_shift"].statistic, found["new_levels"].statistic) == (0.25, 0.1)
    close(found["extrapolation"].statistic, 0.5, atol=0.03)


@pytest.mark.parametrize(
    "path", sorted((DATA / "format_1").glob("*.surefit")), ids=lambda p: p.stem
)
def test_files_with_the_first_profile(path):
    model = sf.load(path)
    names = {*map(str, model.feature_names_in_)}
    tables = [PENGUINS.dropna(), *map(sf.load_example, ("engel", "british_doctors"))]
    if (rows := next((own for own in tables if names <= set(own)), None)) is None:
        pytest.skip("It was not fitted to a bundled table.")
    if path.stem == "binary":  # its training rows had null categories
        rows = PENGUINS.dropna(subset="body_mass_g")
    found = sf.drift(model, rows[sorted(names)])
    assert not found and "covariate_shift" in found.passed
    if len(rows) > 100 and len(numeric := rows[sorted(names)].select_dtypes("float").columns):
        assert any("sixteenth" in what for what in found.skipped)
        moved = sf.drift(model, rows.assign(**{name: 2 * rows[name] for name in numeric}))
        assert set(moved["covariate_shift"].columns) <= set(numeric)


def test_the_first_profile_with_nulls_and_ties():
    def rows(seed, nulls=0.3, ones=0.4):
        rng = np.random.default_rng(seed)
        a = np.where(rng.random(1000) < nulls, np.nan, rng.normal(size=1000))
        return np.c_[a, rng.random(1000) < ones]

    model = sf.DecisionTreeRegressor().fit(X := rows(0), np.nan_to_num(X).sum(axis=1))
    profile, ranks = model._fitted.inputs.profile, np.linspace(0, 999, 17).round().astype(int)
    profile.quantiles, profile.at_most = np.sort(X, axis=0)[ranks].T, None
    assert not any(sf.drift(model, rows(seed)) for seed in range(1, 20))
    assert sf.drift(model, rows(1, nulls=0.6)).codes == ("missingness_shift",)
    assert sf.drift(model, rows(1, ones=0.8)).codes == ("covariate_shift",)


def test_the_index_of_a_normal_shift_is_its_square():
    rng = np.random.default_rng(0)
    model = sf.PCA().fit(scipy.stats.norm.ppf((np.arange(1000) + 0.5) / 1000)[:, None])
    found = sf.drift(model, rng.normal(0.6, 1, (10_000, 1)))
    close(found["covariate_shift"].statistic, 0.36, 0.12)
    assert not sf.drift(model, rng.normal(0.15, 1, (100_000, 1)))  # certain, but trivial


@pytest.mark.parametrize("period", [2, 12, 20, 40])
@pytest.mark.parametrize("n_rows", [40 * 1024, 1_000_000])
def test_periodic_columns_do_not_fool_the_profile(period, n_rows):
    phase = np.arange(n_rows) % period
    frame = pd.DataFrame({"x": phase, "g": pd.Categorical(phase)})
    assert not sf.drift(sf.Ridge(1.0).fit(frame, phase + 0.5), frame)


def test_one_wild_value_is_named_by_row():
    model, new = sf.LinearRegression(formula="y ~ .").fit(table()), table(seed=1)
    new.loc[17, "b"] = -9999
    finding = sf.drift(model, new.drop(columns="y"))["extrapolation"]
    assert (finding.columns, finding.rows, finding.severity) == (("b",), (17,), "high")


def test_dates_read_as_dates():
    days = pd.date_range("2020-01-01", periods=500)
    frame = pd.DataFrame({"day": days, "y": np.arange(500.0)})
    model = sf.DecisionTreeRegressor().fit(frame[:366], "y")
    assert "2020-01-01 to 2020-12-31" in sf.drift(model, frame[366:])["extrapolation"].message


def test_columns_that_the_model_ignores_may_change():
    old = table().assign(y=lambda t: t.a)
    for model in (sf.Lasso(0.1), sf.DecisionTreeRegressor(max_depth=3)):
        new = table(seed=1).drop(columns="y").assign(b=5.0, g="x")
        assert not sf.drift(model.fit(old, "y"), new)


def test_identifiers_are_expected_to_be_new():
    def rows(seed):
        ids = np.random.default_rng(seed).integers(3000, size=2000).astype(str)
        return table(seed=seed).assign(g=ids)

    model = sf.Ridge(0.01, formula="y ~ .").fit(rows(0))
    assert not sf.drift(model, rows(1))
    common = rows(1).assign(g=lambda t: t.g.where(t.a < 1.9, "unknown"))
    assert "'unknown'" in sf.drift(model, common)["new_levels"].message


def test_what_the_model_would_refuse_is_found_in_one_row():
    model, new = sf.LinearRegression(formula="y ~ .", unseen="error").fit(table()), table(seed=1)
    new.loc[0, "g"], new.loc[1, "a"] = "x", np.nan
    found = sf.drift(model, new)
    assert {f.code: f.severity for f in found} == {
        "missingness_shift": "high",
        "new_levels": "high",
    }
    assert "calibration_drift" in found.skipped


def test_dropped_rows_count_as_nulls_in_training():
    model = sf.LinearRegression(formula="body_mass_g ~ .", missing="drop").fit(PENGUINS)
    assert not sf.drift(model, PENGUINS)


def test_sparse_columns_are_compared_by_their_entries():
    rng = np.random.default_rng(0)
    old, new = 1.0 * (rng.random((2, 1000, 300)) < 0.02)
    model = sf.BernoulliNB().fit(scipy.sparse.csr_array(old), rng.integers(2, size=1000))
    assert not sf.drift(model, scipy.sparse.csr_array(new))
    new[:300, 7] = 1
    for form in (scipy.sparse.csr_array, np.array):
        found = sf.drift(model, form(new))
        assert found["covariate_shift"].columns == ("x7",) and "extrapolation" in found.skipped
    dense = sf.BernoulliNB().fit(old, rng.integers(2, size=1000))
    assert sf.drift(dense, scipy.sparse.csr_array(new))["covariate_shift"].columns == ("x7",)


def test_text_is_said_to_be_untested():
    mail = pd.DataFrame({"body": ["win cash now", "lunch now?", "cash prize"], "spam": [1, 0, 1]})
    found = sf.drift(sf.MultinomialNB(text="body").fit(mail, "spam"), mail)
    assert not found and "the words in 'body'" in found.skipped


def test_pipelines_and_other_libraries():
    old, new = table().drop(columns="g"), table(seed=1).drop(columns="g")
    y, later = old.pop("y"), new.pop("y")
    piped = make_pipeline(StandardScaler(), sf.Ridge()).set_output(transform="pandas").fit(old, y)
    assert sf.drift(piped, new.assign(a=new.a + 1))["extrapolation"].columns == ("a",)
    found = sf.drift(LinearRegression().fit(old, y), new, later + 1)
    assert found.codes == ("calibration_drift",) and set(found.skipped) == PROFILED
    close(found[0].statistic, 1, atol=0.06)


def test_claims_that_rise_by_a_fifth():
    rng = np.random.default_rng(0)

    def policies(factor):
        x, years = rng.normal(size=50_000), rng.uniform(0.2, 1, 50_000)
        return pd.DataFrame(
            {"x": x, "e": years, "n": rng.poisson(factor * years * np.exp(x / 3 - 2))}
        )

    model = sf.GLM("poisson", formula="n ~ x", exposure="e").fit(policies(1))
    assert not sf.drift(model, policies(1.03))
    assert sf.drift(model, policies(1.2)).codes == ("calibration_drift",)


def test_a_slope_that_changes_while_the_mean_holds():
    model, new = sf.LinearRegression(formula="y ~ .").fit(table()), table(seed=1)
    new["y"] -= 0.7 * (model.predict(new) - new.y.mean())
    assert "Where predictions are" in sf.drift(model, new)["calibration_drift"].message


@pytest.mark.parametrize(
    "model",
    [
        sf.Conformal(sf.LinearRegression(formula="y ~ .")),
        sf.QuantileRegression(0.9, formula="y ~ ."),
    ],
)
def test_more_noise_breaks_intervals_and_quantiles(model):
    new = table(seed=1)
    assert not sf.drift(model.fit(table()), new)
    new["y"] += np.random.default_rng(2).normal(0, 0.7, len(new))
    assert sf.drift(model, new).codes == ("calibration_drift",)


def test_recalibration_clears_a_changed_prevalence():
    def rows(seed, cut):
        return table(4000, seed).assign(y=lambda t: t.y > cut)

    model = sf.LogisticRegression(formula="y ~ .").fit(rows(0, 3.5))
    assert 'cv="prefit"' in sf.drift(model, rows(1, 3.2))["calibration_drift"].remedy
    assert not sf.drift(sf.Calibrated(model, cv="prefit").fit(rows(2, 3.2)), rows(1, 3.2))


def test_findings_draw_and_export_alike_for_any_frame():
    model = sf.RandomForestRegressor(10, formula="y ~ .").fit(table())
    new = table(seed=1).assign(a=lambda t: t.a + 0.5, y=lambda t: t.y + 1)
    new.loc[:300, "b"], new.loc[:300, "g"] = np.nan, "$x$"
    found = sf.drift(model, new)
    assert set(found.codes) == PROFILED | {"calibration_drift"}
    assert json.loads(found.to_json()) == sf.drift(model, pl.from_pandas(new)).to_dict()
    for finding in found:
        assert finding.plot(Figure().subplots()).has_data()


def test_bad_input_is_named():
    model = sf.LinearRegression(formula="y ~ .")
    with pytest.raises(SurefitError, match="Fit it"):
        sf.drift(model, table())
    model.fit(table())
    with pytest.raises(DataError, match="'b'"):
        sf.drift(model, table().drop(columns="b"))
    with pytest.raises(DataError, match="'a' held numbers"):
        sf.drift(model, table().assign(a="one"))
    with pytest.raises(DataError, match="no rows"):
        sf.drift(model, table()[:0])
    assert not sf.drift(model, table()[:1])


@pytest.mark.parametrize("kind", [sf.LinearRegression, sf.GradientBoostingRegressor])
def test_later_rows_are_what_a_model_with_time_is_for(kind):
    def rows(start, stop):
        random, days = np.random.default_rng(abs(start)), np.arange(start, stop)
        x, noise = random.normal(size=(2, len(days)))
        date = np.datetime64("2020-01-01") + days
        return pd.DataFrame({"date": date, "x": x, "y": days / 300 + x + noise})

    def found(model, start, stop):
        findings = sf.drift(model, rows(start, stop).drop(columns="y"))
        return {finding.code: finding.severity for finding in findings}

    model = kind(formula="y ~ date + x", time="date").fit(rows(0, 1000))
    assert found(model, 1000, 1400) == {}
    assert found(model, 2500, 2900) == {"extrapolation": "medium"}
    assert found(model, -500, -100) == {"extrapolation": "high"}
    untold = kind(formula="y ~ date + x").fit(rows(0, 1000))
    assert found(untold, 1000, 1400) == {"extrapolation": "high", "covariate_shift": "high"}
