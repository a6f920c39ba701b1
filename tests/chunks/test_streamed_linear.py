"""Linear models give the same answers from rows in chunks as from one table."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from chunking import (
    Counted,
    assert_close,
    assert_same_summary,
    fit_both,
    pieces,
    policies,
    small_sample,  # noqa: F401
)
from sklearn.base import clone
from sklearn.model_selection import KFold

import surefit as sf
from surefit.errors import DataError, SurefitError

TERMS = "age + power + zone + band + C(doors)"
COUNTS = {"formula": f"claims ~ {TERMS}", "exposure": "years"}
COSTS = {"formula": f"cost ~ {TERMS}"}


def name(model):
    return " ".join(repr(model).replace(TERMS, "...").split())


@pytest.mark.parametrize(
    "model",
    [
        sf.LinearRegression(**COSTS),
        sf.LinearRegression(**COSTS, weights="count", offset="years"),
        sf.LinearRegression(**COSTS, weights="count", weight_type="frequency", cov="HC2"),
        sf.LinearRegression(**COSTS, weights="years", weight_type="sampling"),
        sf.LinearRegression(formula="cost + power ~ age + zone", cov="HC1"),
        sf.LinearRegression(formula="cost ~ 0 + age:zone + age:power"),
        sf.LinearRegression(formula="log(cost) ~ s(age) + poly(power, 3) + zone*band"),
        sf.LinearRegression(formula="cost ~ s(age, df=7) + s(day)", weights="years"),
        sf.LinearRegression(formula="cost ~ s(age, knots=[30, 50])"),
        sf.LinearRegression(formula="cost ~ age + I(age + 1e-4 * power) + I(2 * age)"),
        sf.LinearRegression(**COSTS, cluster=["firm", "day"]),
        sf.LinearRegression(**COSTS, lags=3),
        sf.LinearRegression(**COSTS, lags=3, time="day"),
        sf.GLM("poisson", **COUNTS),
        sf.GLM("poisson", **COUNTS, cov="HC3", weights="count"),
        sf.GLM("poisson", **COUNTS, cluster="firm"),
        sf.GLM("poisson", **COUNTS, firth=True),
        sf.GLM("negative_binomial", **COUNTS),
        sf.GLM("gamma", **COSTS, weights="years"),
        sf.GLM("binomial", formula=f"lapsed ~ {TERMS}"),
        sf.LogisticRegression(formula=f"lapsed ~ {TERMS}", cov="HC0"),
        sf.LogisticRegression(formula=f"plan ~ {TERMS}", cluster="firm"),
        sf.LogisticRegression(formula="plan ~ age + zone", cov="HC3"),
    ],
    ids=name,
)
def test_coefficients_and_errors_match(model):
    frame = policies()
    whole, chunked = fit_both(model, frame)
    assert_same_summary(chunked.summary(), whole.summary())
    assert chunked._fitted.inputs.describes_same_data(whole._fitted.inputs)


@pytest.mark.parametrize(
    "model",
    [
        sf.Ridge(**COSTS),
        sf.Ridge(0.1, **COSTS, weights="years"),
        sf.Ridge(**COSTS, cv=4),
        sf.Ridge("bic", **COSTS),
        sf.ElasticNet(**COSTS),
        sf.ElasticNet(**COSTS, groups="firm", weights="years"),
        sf.Lasso(**COSTS, time="day", cv=3),
        sf.Lasso(**COSTS, groups="firm", time="day", cv=3),
        sf.Lasso("aic", **COSTS, positive=True),
        sf.GLM("poisson", **COUNTS, alpha=0.01),
        sf.GLM("poisson", **COUNTS, alpha=0.01, l1_ratio=1, group_penalty=True),
        sf.GLM("poisson", **COUNTS, alpha="cv", l1_ratio=0.5, cv=3, alphas=6),
        sf.LogisticRegression(formula=f"plan ~ {TERMS}", alpha="cv", l1_ratio=1, cv=3, alphas=4),
    ],
    ids=name,
)
def test_penalised_fits_match(model):
    whole, chunked = fit_both(model, policies())
    assert chunked.alpha_ == pytest.approx(whole.alpha_, rel=1e-9)
    assert_close(chunked.coef_, whole.coef_)
    assert_close(chunked.intercept_, whole.intercept_)
    if model.alpha == "cv" and not isinstance(model, sf.GLM | sf.LogisticRegression):
        assert_close(chunked.tuning_, whole.tuning_, 1e-6)


def test_a_rare_level_in_a_long_table_keeps_its_error_to_nine_digits(monkeypatch):
    monkeypatch.undo()
    model = sf.GLM("poisson", formula="claims ~ age + power + zone + band", exposure="years")
    whole, chunked = fit_both(model, policies(300_000, seed=3))
    assert_same_summary(chunked.summary(), whole.summary())


def test_rare_and_skewed_columns_of_a_long_table_keep_their_errors_to_nine_digits():
    random = np.random.default_rng(3)
    for shape in ((400_000, 3), (200_000, 20)):
        X = random.normal(size=shape)
        X[:, 0], X[:, 1] = X[:, 0] > 2.3, np.exp(X[:, 1] / 2)
        y = random.poisson(np.exp(X @ random.normal(size=shape[1]) * 0.5 / shape[1] ** 0.5 - 1))
        for given in ((X, y), ([(X[:90_000], y[:90_000]), (X[90_000:], y[90_000:])],)):
            model, design = sf.GLM("poisson").fit(*given), np.column_stack([np.ones(len(X)), X])
            exact = np.linalg.inv(design.T * model.predict(X) @ design).diagonal() ** 0.5
            np.testing.assert_allclose(model.summary().coefficients.std_error, exact, rtol=5e-10)


def test_random_folds_of_a_long_table_are_the_same_rows():
    frame = policies(60_000)
    whole, chunked = fit_both(sf.Lasso(**COSTS), frame)
    assert_close(chunked.tuning_.std_error, whole.tuning_.std_error, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_any_chunking_gives_the_same_fit(seed):
    frame = (
        policies(seed=seed).sample(frac=1, random_state=seed) if seed % 2 else policies(seed=seed)
    )
    model = sf.GLM("poisson", formula="claims ~ s(age) + zone*band", exposure="years", cov="HC1")
    whole, chunked = fit_both(model, frame, chunks=pieces(frame, seed))
    assert_same_summary(chunked.summary(), whole.summary())
    knots = [fit._fitted.encoder.variables[0].basis.knots for fit in (whole, chunked)]
    assert knots[0].tolist() == knots[1].tolist()


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_missing_values_even_in_whole_chunks(missing):
    frame = policies()[["cost", "age", "power", "zone", "years"]]
    frame.loc[:499, "power"], frame.loc[500:999, "zone"] = np.nan, None
    frame.loc[2990, "age"] = np.nan
    chunks = [frame[start : start + 500] for start in range(0, 3000, 500)]
    chunks[1] = chunks[1].assign(zone=np.nan)  # as read_csv types a column with no value
    model = sf.LinearRegression(missing=missing, weights="years")
    whole, chunked = fit_both(model, frame, "cost", chunks=chunks)
    assert_same_summary(chunked.summary(), whole.summary())


def test_an_unseen_level_gets_the_same_average():
    frame = policies()
    whole, chunked = fit_both(sf.GLM("poisson", **COUNTS, weights="count"), frame)
    new = frame[:5].assign(zone="overseas")
    with pytest.warns(sf.errors.UnseenLevelWarning):
        assert_close(chunked.predict(new), whole.predict(new))


@pytest.mark.parametrize("response", ["claims", "plan"])
def test_separation_is_found(response):
    frame = policies()
    frame.loc[frame.zone == "west", ["claims", "plan"]] = 0, "b"
    formula = f"{response} ~ age + zone"
    model = sf.GLM("poisson") if response == "claims" else sf.LogisticRegression()
    whole, chunked = fit_both(model.set_params(formula=formula), frame)
    assert chunked._fitted.standing.any()
    assert chunked._fitted.standing.tolist() == whole._fitted.standing.tolist()
    found, wanted = (fit.summary().coefficients.dropna() for fit in (chunked, whole))
    assert_close(found[["estimate", "std_error"]], wanted[["estimate", "std_error"]])


def test_an_optimum_on_the_boundary():
    frame = policies().assign(sure=lambda own: (own.age > 60) | own.lapsed)
    whole, chunked = fit_both(sf.GLM("binomial", "log", formula="sure ~ age"), frame)
    assert chunked._fitted.kind == whole._fitted.kind == "boundary"
    assert_close(chunked.coef_, whole.coef_, 1e-6)


def test_tweedie_power():
    frame = policies(1500).assign(cost=lambda own: own.cost * own.claims)
    whole, chunked = fit_both(sf.GLM("tweedie", power="profile", formula="cost ~ age"), frame)
    assert chunked.power_ == pytest.approx(whole.power_, abs=1e-5)


def test_a_factor_with_many_levels_and_many_clusters(monkeypatch):
    monkeypatch.setattr("surefit._engines.uncertainty.meat._PASS_CELLS", 1)
    frame = policies(6000).assign(person=np.arange(6000) % 600, pair=np.arange(6000) // 4)
    model = sf.LinearRegression(formula="cost ~ power + C(person)", cluster="pair")
    whole, chunked = fit_both(model, frame)
    assert_same_summary(chunked.summary(), whole.summary())


@pytest.mark.parametrize("as_matrix", [np.asarray, scipy.sparse.csr_array])
def test_chunks_may_be_tuples_of_arrays(as_matrix):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 6)) * (random.random((2000, 6)) < 0.3)
    X[:1990, 0] = 0
    y, weight = random.poisson(np.exp(X[:, 1])), random.random(2000)
    chunks = [(as_matrix(X[k:][:300]), y[k:][:300], weight[k:][:300]) for k in range(0, 2000, 300)]
    whole, chunked = sf.GLM("poisson").fit(X, y, weight), sf.GLM("poisson").fit(chunks)
    assert_same_summary(chunked.summary(), whole.summary())


def test_text_and_a_hessian_too_large_to_form(monkeypatch):
    monkeypatch.setattr("surefit._engines.glm.fitting.MOST_COEFFICIENTS", 10)
    random = np.random.default_rng(0)
    words = np.char.add("w", (random.zipf(1.5, (2000, 5)) % 200).astype(str))
    frame = pd.DataFrame({"note": list(map(" ".join, words)), "y": (words == "w2").any(axis=1)})
    model = sf.LogisticRegression(alpha=0.01, text={"note": {"min_df": 2}})
    whole, chunked = fit_both(model, frame, "y")
    assert chunked.coef_names_.tolist() == whole.coef_names_.tolist()
    assert_close(chunked.coef_, whole.coef_, 1e-8)


def test_later_questions_read_the_chunks_again(tmp_path):
    frame = policies()
    whole, chunked = fit_both(sf.GLM("poisson", **COUNTS), frame)
    assert_same_summary(chunked.summary(cluster="firm"), whole.summary(cluster="firm"))
    assert_close(chunked.anova().deviance, whole.anova().deviance, 1e-8)
    assert_close(chunked.diagnostics().rows.leverage, whole.diagnostics().rows.leverage, 1e-8)
    chunked.save(tmp_path / "model.surefit")
    loaded = sf.load(tmp_path / "model.surefit")
    assert_same_summary(loaded.summary(), whole.summary())
    for data in (frame, pieces(frame, 5)):
        assert_same_summary(loaded.summary("HC1", data=data), whole.summary("HC1"))
    with pytest.raises(DataError, match="has changed since the fit"):
        loaded.summary("HC1", data=pieces(frame.assign(power=frame.power[::-1].to_numpy())))


def test_class_weights_count_all_rows():
    model = sf.LogisticRegression(formula="plan ~ age", class_weight="balanced", weights="years")
    whole, chunked = fit_both(model, policies())
    assert_close(chunked.class_weight_, whole.class_weight_)


@pytest.mark.parametrize(
    ("model", "most"),
    [
        (sf.LinearRegression(**COSTS), 2),
        (sf.LinearRegression(**COSTS, cov="HC1"), 3),
        (sf.LinearRegression(**COSTS, cluster="firm"), 4),
        (sf.LinearRegression(formula="cost ~ s(age) + s(power) + poly(day, 3)"), 5),
        (sf.ElasticNet(**COSTS), 3),
        (sf.GLM("poisson", **COUNTS), 6),
        (sf.GLM("poisson", **COUNTS, alpha=1e-4, l1_ratio=1), 20),
        (sf.LogisticRegression(formula=f"plan ~ {TERMS}"), 6),
    ],
    ids=lambda value: name(value) if hasattr(value, "fit") else value,
)
def test_passes_are_few(model, most, monkeypatch):
    monkeypatch.undo()
    chunks = Counted(pieces(policies(150_000)))
    clone(model).fit(chunks)
    assert 2 <= chunks.passes <= most


def test_a_splitter_is_refused():
    with pytest.raises(SurefitError, match="cv= must be a number of folds"):
        sf.Lasso(**COSTS, cv=KFold(3)).fit(pieces(policies()))
