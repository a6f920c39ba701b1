"""Calibration, thresholds, conformal prediction and target encoding."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import DATA, close, mixed_frame, quietly

import surefit as sf
from surefit import metrics
from surefit.errors import (
    DataError,
    ModelFileError,
    SurefitError,
    SurefitWarning,
    UnseenLevelWarning,
)

FRAME = mixed_frame(600)


class Margins(ClassifierMixin, BaseEstimator):
    """Its input is its score."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, 0] if X.shape[1] == 1 else X


class Chances(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.c_[1 - X[:, 0], X[:, 0]]


class Spy(RegressorMixin, BaseEstimator):
    """Refuses to predict a group that it saw, or a time before its last."""

    def fit(self, X, y):
        self.columns_, self.seen_ = list(X), X.copy()
        return self

    def predict(self, X):
        assert not X.site_copy.isin(self.seen_.site_copy).any()
        assert X.day_copy.min() > self.seen_.day_copy.max()
        return np.zeros(len(X))


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [
        sf.Calibrated(sf.LogisticRegression(alpha=0.01), cv=3),
        sf.Thresholded(sf.LogisticRegression(alpha=0.01), cv=3),
        sf.Conformal(sf.LogisticRegression(alpha=0.01)),
        sf.Conformal(sf.LinearRegression()),
        sf.TargetEncoder(),
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("unit", [1e-20, 1.0])
@pytest.mark.parametrize("kind", [Margins, Chances])
def test_isotonic_ties_and_tiny_scores(kind, unit):
    X, y = np.array([[1, 2, 2, 2, 3, 4, 4, 5]]).T * unit / 8, np.array([0, 1, 1, 0, 0, 1, 1, 1.0])
    model = sf.Calibrated(kind().fit(X, y), "isotonic", cv="prefit").fit(X, y)
    close(model.predict_proba(X)[:, 1], [0, 0.5, 0.5, 0.5, 0.5, 1, 1, 1], atol=1e-12)


def test_a_class_absent_from_a_fold_is_named():
    rng, y = np.random.default_rng(23), np.repeat([0, 1, 2], 30)
    X = rng.normal(size=(90, 2)) + 8 * np.c_[y == 1, y == 2]
    with pytest.raises(DataError, match="Class 0 is absent"):
        sf.Calibrated(GaussianNB(), cv=PredefinedSplit(np.arange(90) // 30)).fit(X, y)
    assert sf.Calibrated(GaussianNB()).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("method", ["auto", "platt", "isotonic", "temperature"])
def test_calibration_undoes_overconfidence(method, n_classes):
    rng = np.random.default_rng(0)
    odds = rng.normal(size=(20_000, n_classes))
    y = (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
    X = 4 * (np.diff(odds) if n_classes == 2 else odds)
    found = sf.Calibrated(Margins(), method).fit(X, y).predict_proba(X)
    close(found.sum(axis=1), 1)
    assert np.abs(found - scipy.special.softmax(odds, axis=1)).mean() < 0.015


@pytest.mark.parametrize(("power", "method"), [(1, "platt"), (5, "isotonic")])
def test_auto_leaves_a_sigmoid_that_does_not_fit(power, method):
    rng = np.random.default_rng(0)
    odds = 2 * rng.normal(size=(1500, 1))
    X, y = odds**power, odds[:, 0] + rng.logistic(size=1500) > 0
    model = sf.Calibrated(Margins()).fit(X, y)
    chances = model.predict_proba(X)[:, 1]
    assert model.method_ == method
    close(chances.mean(), y.mean(), 0.005)
    steps = IsotonicRegression().fit_transform(X[:, 0], y)
    errors = np.abs(np.stack([chances, steps]) - scipy.special.expit(odds[:, 0])).mean(axis=1)
    assert errors[0] < errors[1]
    close(metrics.roc_auc_score(y, chances), metrics.roc_auc_score(y, X), 1e-12)


def test_a_cut_is_on_the_scale_of_the_final_calibration():
    """The folds have too few rows for the isotonic map that all rows get."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 1))
    model = sf.Thresholded(sf.Calibrated(Margins()), budget=0.1)
    model.fit(X, X[:, 0] + rng.logistic(size=2200) > 0)
    assert model.model_.method_ == "isotonic"
    assert model.predict(X).sum() == 220


def test_calibration_corrects_class_weights():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(4000, 1))
    y = rng.random(4000) < scipy.special.expit(X[:, 0] - 3)
    model = sf.Calibrated(LogisticRegression(class_weight="balanced")).fit(X, y)
    close(model.predict_proba(X)[:, 1].mean(), y.mean(), rtol=0.02)


@pytest.mark.parametrize(
    ("aim", "flagged"),
    [
        ({"budget": 0.35}, 3),
        ({"recall": 0.75}, 4),
        ({"precision": 0.75}, 4),
        ({"precision": 1.0}, 2),
        ({"false_negative_cost": 10}, 8),
        ({"false_positive_cost": 10}, 2),
    ],
)
def test_thresholds_by_hand(aim, flagged):
    X, y = np.arange(10.0)[::-1, None], np.array([1, 1, 0, 1, 0, 0, 0, 1, 0, 0])
    expected = np.arange(10) < flagged
    assert (sf.Thresholded(Margins(), **aim, cv=2).fit(X, y).predict(X) == expected).all()
    mirrored = sf.Thresholded(Margins(), **aim, pos_label=0, cv=2).fit(-X, 1 - y)
    assert (mirrored.predict(-X) != expected).all()


def test_impossible_thresholds_are_refused():
    X, y = np.arange(10.0)[:, None], np.arange(10) < 5
    with pytest.raises(DataError, match=r"best is 0\.5"):
        sf.Thresholded(Margins(), precision=0.9).fit(X, y)
    with pytest.raises(SurefitError, match="only one"):
        sf.Thresholded(Margins(), precision=0.9, budget=0.1).fit(X, y)


@pytest.mark.parametrize("weight", [None, 1e-3, 1e3])
@pytest.mark.parametrize(("level", "reach"), [(0.8, 16), (0.9, 18), (0.95, 19)])
def test_conformal_rank(level, reach, weight):
    X, y = np.zeros((19, 1)), np.arange(1.0, 20)
    zero = FrozenEstimator(DummyRegressor().fit(X, 0 * y))
    limits = sf.Conformal(zero, level).fit(X, y, weight).predict_interval(X[:1])
    assert limits.tolist() == [[-reach, reach]]


@pytest.mark.parametrize(("n", "options"), [(19, {"level": 0.99}), (18, {"residuals": "signed"})])
def test_too_few_rows_give_an_infinite_interval(n, options):
    X, y = np.zeros((n, 1)), np.arange(1.0, n + 1)
    with pytest.warns(SurefitWarning, match=f"Only {n} calibration rows"):
        model = sf.Conformal(DummyRegressor().fit(X, 0 * y), cv="prefit", **options).fit(X, y)
    assert model.predict_interval(X[:1]).tolist() == [[-np.inf, np.inf]]


def test_set_threshold_and_a_class_without_rows():
    X, y = 1 - np.arange(1, 20)[:, None] / 40, np.ones(19, int)
    with pytest.warns(SurefitWarning, match="0 calibration rows of class 0"):
        model = sf.Conformal(Chances().fit(X, [0, 1]), 0.8, cv="prefit").fit(X, y)
    sets = model.predict_set(np.array([[1 - 16 / 40], [1 - 16.001 / 40]]))
    assert sets.tolist() == [[True, True], [True, False]]


def test_cross_validation_plus_follows_its_definition():
    X, y, fold = FRAME[["x", "z"]].to_numpy(), FRAME.normal.to_numpy(), np.arange(600) % 4
    fits = [LinearRegression().fit(X[fold != k], y[fold != k]) for k in range(4)]
    means = np.array([fit.predict(X) for fit in fits])
    sizes, new = np.abs(y - means[fold, np.arange(600)])[:, None], means[fold, :9]
    expected = np.c_[np.sort(new - sizes, 0)[59], np.sort(new + sizes, 0)[540]]
    model = sf.Conformal(LinearRegression(), cv=PredefinedSplit(fold)).fit(X, y)
    close(model.predict_interval(X[:9]), expected, 1e-12, 1e-13)


@pytest.mark.parametrize("cv", [0.25, 4])
def test_a_rare_class_is_covered(cv):
    rng, covered = np.random.default_rng(0), []
    for seed in range(60):
        y = rng.random(3000) < 0.05
        X = rng.normal(size=(3000, 1)) + y[:, None]
        model = sf.Conformal(GaussianNB(), cv=cv, random_state=seed).fit(X[:2000], y[:2000])
        sets, y = model.predict_set(X[2000:]), y[2000:]
        covered.append([sets[~y, 0].mean(), sets[y, 1].mean()])
    assert (np.mean(covered, axis=0) > 0.88).all()
    assert (np.mean(covered, axis=0) < 0.95).all()


@pytest.mark.parametrize(
    "model",
    [
        sf.Conformal(LinearRegression(), by="wide"),
        sf.Conformal(sf.QuantileRegression(), residuals="quantile"),
        sf.Conformal(
            LinearRegression(),
            residuals="normalized",
            noise_model=DecisionTreeRegressor(max_depth=1),
        ),
    ],
)
def test_intervals_follow_the_noise(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=20_000), "wide": np.arange(20_000) % 2})
    y = X.x + rng.normal(size=20_000) * (1 + 9 * X.wide)
    limits = model.fit(X[:10_000], y[:10_000]).predict_interval(X[10_000:])
    for k in (0, 1):
        close(metrics.coverage(y[10_000 + k :: 2], limits[k::2]), 0.9, atol=0.03)


def test_groups_and_time_are_kept_apart_and_are_not_features():
    site = np.arange(200) // 10
    frame = pd.DataFrame(
        {"site": site, "day": site, "site_copy": site, "day_copy": site, "y": site}
    )
    model = sf.Conformal(Spy(), groups="site", time="day", cv=3).fit(frame, "y")
    assert model.model_.columns_ == ["site_copy", "day_copy"]
    X = frame[["site_copy"]].assign(day_copy=0)
    with pytest.raises(AssertionError):
        sf.Conformal(Spy()).fit(X, site)
    leaky = sf.evaluate(DecisionTreeRegressor(), X, site % 2)
    honest = sf.evaluate(DecisionTreeRegressor(), X, site % 2, groups=site)
    assert leaky.estimate["rmse"] < 0.01 < 0.5 < honest.estimate["rmse"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda f: f.to_dict("list")])
def test_roles_travel_in_any_table(convert):
    glm = sf.GLM("poisson", formula="count ~ x + g", exposure="e", weights="w")
    limits = sf.Conformal(glm, cv=3).fit(convert(FRAME)).predict_interval(convert(FRAME))
    plain = sf.Conformal(sf.GLM("poisson"), cv=3)
    plain.fit(FRAME[["x", "g"]], FRAME["count"], FRAME.w, exposure=FRAME.e)
    close(limits, plain.predict_interval(FRAME, exposure=FRAME.e))
    assert limits.min() == 0


def test_zero_weights_and_dropped_rows_are_deleted():
    gaps = FRAME.assign(x=FRAME.x.mask(FRAME.index % 7 == 0), w=FRAME.w - 1)
    inner = sf.LogisticRegression(formula="binary ~ x", weights="w", missing="drop")
    whole, kept = (sf.Calibrated(inner).fit(f) for f in (gaps, gaps[gaps.w > 0].dropna()))
    close(whole.predict_proba(FRAME), kept.predict_proba(FRAME))
    with quietly():
        assert whole.predict(gaps)[0] is None


def test_rows_are_dropped_through_layers_and_only_for_the_model_s_columns():
    gaps = FRAME[["x", "binary"]].assign(x=FRAME.x.mask(FRAME.index % 7 == 0))
    model = sf.Conformal(sf.Calibrated(sf.LogisticRegression(missing="drop"))).fit(gaps, "binary")
    close(sf.evaluate(model, gaps.assign(unused=np.nan)), sf.evaluate(model, gaps.dropna()))


def test_default_noise_model_saves_and_takes_one_row(tmp_path):
    frame = FRAME.assign(normal=FRAME.normal * (1 + 9 * (FRAME.h == "v")))
    line = sf.LinearRegression(formula="normal ~ x + h")
    sf.Conformal(line, residuals="normalized").fit(frame).save(tmp_path / "m")
    model = sf.load(tmp_path / "m")
    narrow, wide = (np.ptp(model.predict_interval({"x": 0.0, "h": h})) for h in "uv")
    assert wide > 4 * narrow


def test_other_libraries_models_take_mappings_and_aligned_groups():
    X = FRAME[["x"]].assign(site=FRAME.index // 5)
    model, row = sf.Conformal(LinearRegression(), groups="site").fit(X, FRAME.normal), X.head(1)
    close(model.predict_interval(row.iloc[0].to_dict()), model.predict_interval(row))
    with pytest.raises(DataError, match="index of groups"):
        model.fit(FRAME[["x"]], FRAME.normal, groups=FRAME.g[::-1])


def test_text_pipelines():
    texts, y = ["buy now cheap", "see you at lunch"] * 30, ["spam", "ham"] * 30
    model = sf.Calibrated(make_pipeline(CountVectorizer(), MultinomialNB()))
    assert model.fit(texts, y, np.ones(60)).predict(["cheap"]).tolist() == ["spam"]


def nested():
    inner = sf.LogisticRegression(formula="binary ~ x + g")
    return sf.Conformal(sf.Thresholded(sf.Calibrated(inner, "isotonic"), budget=0.2))


def test_nested_wrappers_save(tmp_path):
    model = nested().fit(FRAME)
    model.save(tmp_path / "m")
    for copy in (sf.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        for method in ("predict", "predict_proba", "predict_set"):
            assert np.array_equal(getattr(copy, method)(FRAME), getattr(model, method)(FRAME))
    assert np.array_equal(sf.load(tmp_path / "m").fit(FRAME).predict(FRAME), model.predict(FRAME))
    with pytest.raises(ModelFileError, match="GaussianNB"):
        sf.Calibrated(GaussianNB()).fit(FRAME[["x"]], FRAME.binary).save(tmp_path / "m")


@pytest.mark.parametrize("name", ["nested", "intervals", "target_encoder"])
def test_format_1_still_opens(name):
    expected = json.loads((DATA / "format_1/expected_wrappers.json").read_text())[name]
    model = sf.load(DATA / f"format_1/{name}.surefit")
    for method, values in expected.items():
        close(getattr(model, method)(FRAME.head(8)), values)


@pytest.mark.parametrize("smooth", ["auto", 0])
def test_noise_identifiers_encode_to_chance(smooth):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"id": rng.integers(0, 2000, 10_000).astype(str)}), rng.random(10_000) < 0.5
    encoded = sf.TargetEncoder(smooth=smooth).fit_transform(X, y)
    close(metrics.roc_auc_score(y, encoded), 0.5, atol=0.02)
    assert metrics.roc_auc_score(y, sf.TargetEncoder(smooth=0).fit(X, y).transform(X)) > 0.7


def test_encodings_by_hand():
    frame = pd.DataFrame({"g": list("aab"), "x": [7.0, 8, 9], "y": [1.0, 3, 8], "e": [1.0, 1, 2]})
    new = pd.DataFrame({"g": list("abc"), "x": 1.0})
    plain = sf.TargetEncoder(smooth=1).fit(frame.drop(columns="e"), "y")
    with pytest.warns(UnseenLevelWarning, match="'g'.*'c'"):
        close(plain.transform(new), [[8 / 3, 1], [6, 1], [4, 1]])
    rates = sf.TargetEncoder(smooth=0, exposure="e").fit(frame, "y")
    with pytest.warns(UnseenLevelWarning):
        close(rates.transform(new)[:, 0], [2, 4, 3])
    several = sf.TargetEncoder().set_output(transform="pandas")
    assert list(several.fit_transform(FRAME[["g", "x"]], FRAME.label)) == ["g_a", "g_b", "g_c", "x"]
