"""`check`: what it finds in real data, its sizes against closed forms, and how findings travel."""

import json
import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from matplotlib.figure import Figure
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import close, mixed_frame, quietly, table

import surefit as sf
from benchmarks.checks import linear, supervised
from surefit.errors import DataError, SurefitError

matplotlib.use("Agg")


def curved(n=600, seed=0):
    frame = mixed_frame(n, seed)
    chance = 1 / (1 + np.exp(2 - 2 * frame.x**2))
    binary = np.random.default_rng(seed).random(n) < chance
    return frame.assign(normal=frame.normal + frame.x**2, binary=binary.astype(int))


def mended(model, finding, *data):
    return sf.check(finding.apply(model), *data)


def test_randhie_is_overdispersed_by_pearsons_statistic():
    data = table("randhie")
    model = sf.GLM("poisson", formula="mdvis ~ .").fit(data)
    finding, mean = sf.check(model, data)[0], model.predict(data)
    assert (finding.code, finding.arguments) == ("overdispersion", {"family": "negative_binomial"})
    close(finding.statistic, np.sum((data.mdvis - mean) ** 2 / mean) / (len(data) - data.shape[1]))
    assert "overdispersion" not in mended(model, finding, data)


def test_engel_is_heteroscedastic_and_the_stated_factor_is_hc3s():
    data = table("engel")
    model = sf.LinearRegression(formula="foodexp ~ income").fit(data)
    finding = sf.check(model, data)["heteroscedasticity"]
    robust, plain = (model.summary(cov).coefficients.std_error.iloc[1] for cov in ("HC3", None))
    assert finding.columns == ("income",)
    assert f"{robust / plain:.1f} times too small" in finding.message
    assert "heteroscedasticity" not in mended(model, finding, data)


def test_us_macro_is_autocorrelated_and_one_remedy_serves_its_uneven_noise_too():
    data = table("us_macro")
    model = sf.LinearRegression(formula="tbilrate ~ infl + unemp").fit(data)
    found, residuals = sf.check(model, data), data.tbilrate.to_numpy() - model.predict(data)
    finding = found["autocorrelation"]
    close(finding.statistic, residuals[1:] @ residuals[:-1] / (residuals @ residuals))
    assert found["heteroscedasticity"].arguments == finding.arguments
    assert not {"autocorrelation", "heteroscedasticity"} & set(mended(model, finding, data).codes)


@pytest.mark.parametrize("terms", ["carat", "carat + cut + color + clarity", "."])
def test_the_price_of_diamonds_curves_in_carat(terms):
    data = table("diamonds")
    model = sf.LinearRegression(formula=f"price ~ {terms}").fit(data)
    finding = sf.check(model, data)["nonlinearity"]
    assert finding.columns[0] == "carat"
    assert finding.apply(model).fit(data).score(data) > model.score(data) + 0.005


def test_birth_weight_leaks_into_low():
    data = table("birthwt")
    model = sf.LogisticRegression(formula="low ~ .")
    with quietly():
        finding = sf.check(model, data)[0]
    assert (finding.code, finding.columns) == ("target_leakage", ("bwt",))
    assert not mended(model, finding, data)


def test_insurance_is_overdispersed_though_its_deviance_is_small():
    data = table("insurance")
    model = sf.GLM("poisson", formula="ClaimNb ~ Area + BonusMalus", exposure="Exposure").fit(data)
    assert model.summary().deviance / len(data) < 0.4
    assert sf.check(model, data)["overdispersion"].statistic > 2.5


def test_an_unused_column_that_names_firms_is_offered_as_the_cluster():
    data = table("grunfeld")
    found = sf.check(sf.LinearRegression(formula="invest ~ value + capital"), data)
    assert found["autocorrelation"].arguments == {"cov": "cluster", "cluster": "firm"}


def test_a_curves_size_is_the_root_share_of_the_variance_that_it_explains():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 5000)
    bend = (x**2 - 1 / 3) / (4 / 45) ** 0.5
    found = sf.check(sf.LinearRegression(), x[:, None], x + 0.5 * bend + rng.normal(size=5000))
    assert found.codes == ("nonlinearity",)
    close(found[0].statistic, (0.25 / 1.25) ** 0.5, atol=0.03)


def test_variance_inflation_is_one_over_what_the_other_columns_leave():
    frame = mixed_frame().assign(
        twin=lambda d: d.x + 0.05 * np.random.default_rng(1).normal(size=300)
    )
    finding = sf.check(sf.LinearRegression(formula="normal ~ x + z + twin"), frame)["collinearity"]
    close(finding.statistic, np.linalg.inv(frame[["x", "z", "twin"]].corr())[2, 2], 1e-8)
    assert set(finding.columns) == {"x", "twin"}


def test_powers_and_products_of_a_column_are_not_collinearity():
    frame = mixed_frame().assign(z=lambda d: d.z + 50)
    assert not sf.check(sf.LinearRegression(formula="normal ~ z + I(z**2) + x*z + g"), frame)


def test_one_mistyped_row_is_found_among_rows_that_are_not_sampled_and_is_no_curve():
    frame = mixed_frame(60_000)
    frame.loc[41_234, "x"], frame.loc[:99, "w"] = 5000, 0
    found = sf.check(sf.LinearRegression(formula="normal ~ x + z + g + h", weights="w"), frame)
    assert (found["influence"].rows, found["influence"].columns) == ((41_234,), ("x",))
    assert "nonlinearity" not in found


def test_rows_sorted_by_a_curved_column_or_by_the_response_are_not_autocorrelated():
    model, frame = sf.LinearRegression(formula="normal ~ x"), curved()
    found = sf.check(model, frame.sort_values("x"))
    assert found[0].code == "nonlinearity"
    assert {"autocorrelation", "influence"} <= set(found.passed)
    assert "sorted" in sf.check(model, frame.sort_values("normal")).skipped["autocorrelation"]


def test_uneven_or_wandering_noise_does_not_pass_for_a_curve():
    found = []
    for rng in np.random.default_rng(0).spawn(20):
        x, noise = scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(2, 400)))
        found += sf.check(sf.LinearRegression(), x[:, None], x + noise).codes
        x = rng.normal(size=400)
        found += sf.check(sf.LinearRegression(), x[:, None], x + x**2 * rng.normal(size=400)).codes
    assert found.count("nonlinearity") <= 2
    assert min(found.count("autocorrelation"), found.count("heteroscedasticity")) >= 20


def test_hc1_is_named_where_a_level_of_one_row_leaves_hc3_undefined():
    frame = mixed_frame(600).assign(normal=lambda d: d.normal * np.exp(d.z))
    frame.loc[0, "g"] = "yew"
    model = sf.LinearRegression(formula="normal ~ x + z + g")
    finding = sf.check(model, frame)["heteroscedasticity"]
    assert finding.arguments == {"cov": "HC1"}
    assert "heteroscedasticity" not in mended(model, finding, frame)


def test_a_precise_cause_is_no_leak():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    assert not sf.check(sf.LinearRegression(), X, X @ [3, 0.2, 0.1] + 0.1 * rng.normal(size=2000))


def test_findings_do_not_depend_on_units_or_on_the_tables_library():
    pl = pytest.importorskip("polars")
    frame, model = curved(), sf.LinearRegression(formula="normal ~ x + z + g")
    expected = sf.check(model, frame)
    for other in (
        frame.assign(x=frame.x * 1e9 + 1e10, normal=frame.normal * 1e-9),
        pl.from_pandas(frame),
    ):
        found = sf.check(model, other)
        assert found.codes == expected.codes
        assert found[0].code == "nonlinearity"
        close(found[0].statistic, expected[0].statistic, 1e-6)


def test_frequency_weights_count_as_repeated_rows():
    frame, formula = mixed_frame(), "count ~ x + z + g"
    repeated = frame.loc[frame.index.repeat(frame.w)].sample(frac=1, random_state=0)
    weighted = sf.check(
        sf.GLM("poisson", formula=formula, weights="w", weight_type="frequency"), frame
    )
    plain = sf.check(sf.GLM("poisson", formula=formula), repeated)
    close(weighted["overdispersion"].statistic, plain["overdispersion"].statistic)


def test_new_rows_are_judged_by_the_model_as_it_is():
    model = sf.LogisticRegression(formula="binary ~ x + z + g").fit(mixed_frame(3000))
    later = mixed_frame(3000, 1)
    assert not (found := sf.check(model, later))
    assert "influence" in found.skipped
    assert {"no_skill", "miscalibration"} <= set(sf.check(model, later.assign(x=-later.x)).codes)


HOLDERS = {
    "wrapper": lambda m: sf.Calibrated(m),
    "search": lambda m: GridSearchCV(m, {"alpha": [0, 1e-4]}, cv=2),
    "pipeline": lambda m: make_pipeline(StandardScaler(), m),
    "nested": lambda m: sf.Thresholded(make_pipeline(StandardScaler(), sf.Calibrated(m))),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_remedy_reaches_the_estimator_inside(hold):
    frame, model = curved(), hold(sf.LogisticRegression())
    X = frame[["x", "z"]]
    finding = sf.check(model, X, frame.binary)["nonlinearity"]
    assert "nonlinearity" not in mended(model, finding, X, frame.binary)
    assert not hasattr(model, "classes_")


def awkward():
    frame, rng = curved(), np.random.default_rng(1)
    frame["many"] = rng.integers(200, size=600).astype(str)
    frame["x with gaps"] = frame.x.mask(rng.random(600) < 0.05)
    frame["words"] = [" ".join(rng.choice(["ash", "elm", "oak", "yew"], 3)) for _ in range(600)]
    frame["class"] = np.where(frame.binary, "a", frame.label.replace("a", "b"))
    frame["claims"] = rng.poisson(frame.e * np.exp(np.abs(frame.x)))
    return frame


@pytest.mark.parametrize(
    "model",
    [
        sf.LinearRegression(formula="normal ~ x + many"),
        sf.LinearRegression(formula="normal ~ 0 + x*g + h", weights="w", weight_type="sampling"),
        sf.LinearRegression(formula="normal ~ `x with gaps` + g", missing="impute"),
        sf.LinearRegression(formula="normal ~ `x with gaps` + g", missing="drop"),
        sf.GLM("poisson", formula="claims ~ x + g", exposure="e"),
        sf.GLM("binomial", formula="I(binary > 0) ~ x + log(z)", link="probit"),
        sf.LogisticRegression(formula="`class` ~ x + g", groups="many"),
        sf.LogisticRegression(formula="binary ~ x + words", text="words", alpha=1e-3),
        sf.Lasso(formula="normal ~ x + z + g"),
        sf.QuantileRegression(formula="normal ~ x + z"),
        sf.GLS(formula="normal ~ x + z"),
    ],
    ids=lambda model: model.formula,
)
def test_a_curve_is_found_and_mended_in_every_kind_of_model_and_table(model):
    frame = awkward()
    finding = sf.check(model, frame)["nonlinearity"]
    assert finding.columns[0].startswith("x")
    assert "nonlinearity" not in mended(model, finding, frame)


def test_sparse_input_documents_and_labelled_glms_are_checked():
    frame = awkward()
    sparse = scipy.sparse.csr_array(frame[["z", "x"]].to_numpy())
    assert sf.check(sf.LinearRegression(), sparse, frame.normal)[0].columns == ("x1",)
    reader = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression())
    assert "no_skill" in sf.check(reader, frame.words, frame.binary)
    labelled = frame.assign(binary=np.where(frame.binary, "yes", "no"))
    assert "nonlinearity" in sf.check(sf.GLM("binomial", formula="binary ~ x"), labelled)


def test_bad_requests_are_errors_and_not_skips():
    frame = mixed_frame()
    model = sf.LinearRegression(formula="normal ~ x + z").fit(frame)
    with pytest.raises(DataError, match="no column 'z'"):
        sf.check(model, frame.drop(columns="z"))
    with pytest.raises(DataError, match="'x' has 1 missing value"):
        sf.check(model, frame.assign(x=frame.x.shift()))
    with pytest.raises(SurefitError, match="one response"):
        sf.check(sf.LinearRegression(formula="normal + amount ~ x").fit(frame), frame)
    with pytest.raises(SurefitError, match="needs a model"):
        sf.check(sf.GLM, frame)


def test_findings_come_in_order_of_harm_and_list_every_check_once():
    frame = curved().assign(twin=lambda d: d.z + d.e / 100, normal=lambda d: d.normal + d.x**2)
    found = sf.check(sf.LinearRegression(formula="normal ~ x + z + twin"), frame)
    ranks = [("high", "medium", "low").index(finding.severity) for finding in found]
    assert ranks == sorted(ranks)
    assert found[0].code == "nonlinearity"
    listed = [*set(found.codes), *found.passed, *found.skipped]
    assert len(listed) == len(set(listed))
    assert {"collinearity", "influence", "target_leakage"} <= set(listed)
    assert pickle.loads(pickle.dumps(found))[0] == found[0]


def test_users_text_stays_text():
    name = "<b>$x$\x1b[31m"
    frame = curved().rename(columns={"x": name})
    found = sf.check(sf.LinearRegression(), frame[[name, "z"]], frame.normal)
    assert "\x1b" not in repr(found) + found._repr_html_()
    assert "<b>$" not in found._repr_html_()
    assert json.loads(found.to_json())["findings"][0]["columns"] == [name]


FAULTS = [scenario for scenario in linear.SCENARIOS + supervised.SCENARIOS if scenario.code]


@pytest.mark.parametrize("scenario", FAULTS, ids=lambda scenario: scenario.name)
def test_each_finding_draws_on_given_axes_and_exports(scenario):
    case = scenario.make(np.random.default_rng(3), min(scenario.sizes))
    with quietly():
        found = sf.check(case.fit(), case.X, case.y)
    ax = Figure().subplots()
    assert found[scenario.code].plot(ax) is ax
    assert ax.has_data()
    assert ax.get_xlabel()
    assert scenario.code in [f["code"] for f in json.loads(found.to_json())["findings"]]


def test_a_line_forced_through_the_origin_is_given_an_intercept_and_a_spline_only_if_it_bends():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0.05, 1, 800), rng.normal(0, 0.3, 800)
    for model in (
        sf.LinearRegression(formula="y ~ 0 + x"),
        sf.GLM("gaussian", formula="y ~ x - 1"),
    ):
        for y, formula in [(3 + 2 * x, "y ~ x"), (3 + 9 * (x - 0.5) ** 2, "y ~ s(x)")]:
            data = pd.DataFrame({"x": x, "y": y + noise})
            finding = sf.check(model, data)["nonlinearity"]
            assert finding.arguments == {"formula": formula}
            assert not sf.check(finding.apply(model), data)
    model, y = sf.LinearRegression(fit_intercept=False), 3 + 2 * x + noise
    assert sf.check(model, x[:, None], y)["nonlinearity"].arguments == {"fit_intercept": True}


def test_a_mean_for_each_level_is_the_same_model_as_an_intercept_and_contrasts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sex": rng.choice(["f", "m"], 600), "height": rng.normal(170, 8, 600)})
    data["y"] = data.height / 8 + rng.normal(size=600)
    assert not sf.check(sf.LinearRegression(formula="y ~ 0 + sex + height"), data)
    data["reach"] = data.height + rng.normal(0, 0.5, 600)
    cells, contrasts = (
        sf.check(sf.LinearRegression(formula=f"y ~ {k} + sex + height + reach"), data)[0]
        for k in (0, 1)
    )
    assert cells.statistic == pytest.approx(contrasts.statistic)


def test_one_random_walk_seldom_curves_in_another_but_a_true_curve_is_found():
    rng, model = np.random.default_rng(0), sf.LinearRegression()
    walks = rng.normal(size=(30, 2, 300)).cumsum(axis=2)
    assert sum("nonlinearity" in sf.check(model, x[:, None], y) for x, y in walks) <= 1
    assert all("nonlinearity" in sf.check(model, x[:, None], y + x**2) for x, y in walks[:5])


def test_an_unused_date_gives_the_order_of_shuffled_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020", periods=400), "x": rng.normal(size=400)})
    data["y"] = data.x + scipy.signal.lfilter([1], [1, -0.6], rng.normal(size=400))
    model, data = sf.LinearRegression(formula="y ~ x"), data.sample(frac=1, random_state=0)
    finding = sf.check(model, data)["autocorrelation"]
    assert finding.columns == ("day",)
    assert finding.statistic == pytest.approx(0.6, abs=0.1)
    assert "autocorrelation" not in sf.check(finding.apply(model), data)


def test_dates_held_as_text_must_be_converted_before_they_can_be_the_time():
    case = supervised.trending(np.random.default_rng(0), 500)
    X = case.X.assign(days=case.X.date.astype("int64"), date=case.X.date.astype(str))
    finding = sf.check(case.model.set_params(formula="~ . - date"), X, case.y)["time_leakage"]
    assert finding.remedy.startswith("Convert 'date' from text")


def policies(rng, n=4000, level=-1.0):
    data = pd.DataFrame({"age": rng.uniform(18, 85, n), "years": rng.uniform(0.05, 1, n)})
    return data.assign(claims=rng.poisson(data.years * np.exp(level + (data.age - 50) / 50)))


def test_an_exposure_that_is_left_out_is_named_unless_it_has_no_effect():
    rng, model = np.random.default_rng(0), sf.GLM("poisson", formula="claims ~ age")
    data = policies(rng)
    finding = sf.check(model, data)[0]
    assert (finding.code, finding.arguments) == ("exposure_as_feature", {"exposure": "years"})
    assert finding.statistic == pytest.approx(1, abs=0.25)
    assert not sf.check(finding.apply(model), data)
    assert "exposure_as_feature" not in sf.check(
        model, data.assign(years=rng.permutation(data.years))
    )


def test_a_new_level_of_claims_on_new_rows_comes_first():
    rng = np.random.default_rng(0)
    model = sf.GLM("poisson", formula="claims ~ age", exposure="years").fit(policies(rng))
    assert not sf.check(model, policies(rng))
    assert sf.check(model, policies(rng, level=-0.65))[0].code == "calibration_drift"


def test_fixed_effects_are_no_leak():
    rng = np.random.default_rng(0)
    firms, x = np.arange(600) % 20, rng.normal(size=600)
    y = x + 2 * rng.normal(size=20)[firms] + rng.normal(size=600)
    data = pd.DataFrame({"firm": firms.astype(str), "x": x, "y": y})
    assert not sf.check(sf.LinearRegression(formula="y ~ x + firm"), data)


def test_a_code_for_missing_values_is_named_before_a_spline():
    rng = np.random.default_rng(0)
    bmi = rng.normal(27, 4, 2000)
    y, bmi[:5] = bmi / 10 + rng.normal(size=2000), -999
    finding = sf.check(sf.LinearRegression(), pd.DataFrame({"bmi": bmi}), y)["nonlinearity"]
    assert finding.remedy.startswith("'bmi' is -999 in 0.25% of the rows")


def test_a_symptom_follows_its_cause_and_names_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 1))
    found = sf.check(sf.LinearRegression(), x, 3 * x[:, 0] ** 2 + rng.normal(size=2000))
    assert found.codes == ("nonlinearity", "no_skill")
    assert "may follow from nonlinearity" in found["no_skill"].message


def test_a_wrong_level_is_not_blamed_on_a_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    model = linear_model.Ridge(fit_intercept=False)
    finding = sf.check(model, X, X[:, 0] + 1 + rng.normal(size=2000))["miscalibration"]
    assert finding.columns == ()
    assert finding.statistic == pytest.approx(0.5**0.5, rel=0.1)


def test_adaboosts_miscalibration_is_that_of_its_chances_against_the_true_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 3))
    truth = scipy.special.expit(5 * (X[:, :2].min(axis=1) + 0.55))
    y = rng.random(len(X)) < truth
    model = sf.AdaBoostClassifier(20).fit(X[:20_000], y[:20_000])
    said = pd.Series(model.predict_proba(X[20_000:])[:, 1])
    misses = (said - truth[20_000:]).groupby(pd.qcut(said, 12, duplicates="drop")).transform("mean")
    finding = sf.check(model, X[:20_000], y[:20_000])["miscalibration"]
    assert finding.statistic == pytest.approx(np.sqrt(np.mean(misses**2)) / y.std(), rel=0.3)


def test_a_linear_model_is_flattered_by_a_trend_and_by_groups_that_its_columns_tell_apart():
    rng = np.random.default_rng(0)
    patients, days = np.arange(1200) // 20, rng.permutation(1200)
    data = pd.DataFrame(rng.normal(size=(60, 15))[patients]).add_prefix("x")
    data["y"] = data.x0 + rng.normal(size=60)[patients] + rng.normal(0, 0.3, 1200)
    model = sf.LinearRegression(formula="y ~ . - key_id")
    assert sf.check(model, data.assign(key_id=patients))["group_leakage"].columns == ("key_id",)
    data = data.assign(date=np.datetime64("2020-01-01") + days, y=data.y + days / 200)
    assert "time_leakage" in sf.check(model.set_params(formula="y ~ x0"), data)


def test_an_unnamed_identifier_is_recognised_where_a_sample_seldom_meets_a_group_twice():
    rng = np.random.default_rng(0)
    refs = rng.integers(130_000, size=400_000)
    data = pd.DataFrame(rng.normal(size=(130_000, 3))[refs], columns=["a", "b", "y"])
    data = (data + rng.normal(0, 0.001, data.shape)).assign(ref=refs)
    found = sf.check(sf.KNeighborsRegressor(1, formula="y ~ a + b"), data)
    assert found["group_leakage"].columns == ("ref",)


def test_a_spline_that_is_too_stiff_is_given_more_knots():
    random = np.random.default_rng(0)
    x = random.uniform(0, 20, 3000)
    frame = pd.DataFrame({"x": x, "y": np.sin(x) + random.normal(0, 0.5, 3000)})
    model = sf.LinearRegression(formula="y ~ s(x)")
    finding = sf.check(model, frame)["nonlinearity"]
    assert finding.remedy.startswith("Give its spline more knots, with formula='y ~ s(x, df=")
    assert "nonlinearity" not in sf.check(finding.apply(model), frame)
