"""Inputs on which statistical libraries go silently wrong. Each must be right by default."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import all_coefficients, close

import surefit as sf
from surefit.errors import (
    AliasWarning,
    DataError,
    FormulaError,
    ModelFileError,
    SeparationWarning,
    UnseenLevelWarning,
)

LEAST_SQUARES = pytest.mark.parametrize("make", [sf.LinearRegression, sf.GLM])


@LEAST_SQUARES
@pytest.mark.parametrize("unit", [1, 1e6])
def test_timestamp(make, unit):
    rng = np.random.default_rng(1)
    t = 1.7e12 + np.sort(rng.integers(0, 3 * 10**10, 200))
    z = rng.normal(size=200)
    y = 5 + 1e-10 * (t - 1.7e12) + 2 * z + rng.normal(0, 0.1, 200)
    found = make().fit(np.c_[t * unit, z], y).summary().coefficients
    close(found.estimate, [-162.88892432, 9.8770278619e-11 / unit, 1.9790885328], 1e-6)
    close(found.std_error, [1.4429700573, 8.4122051995e-13 / unit, 7.8301818464e-3], 1e-6)


@LEAST_SQUARES
def test_float32(make):
    rng = np.random.default_rng(2)
    X = (rng.normal(size=(20000, 2)) * [2000, 1] + [50000, 0]).astype(np.float32)
    y = (0.001 * X[:, 0] + 3 * X[:, 1] + rng.normal(size=20000)).astype(np.float32)
    model, double = make().fit(X, y), make().fit(X.astype(float), y.astype(float))
    close(model.coef_, [1.00127004e-3, 3.00122691], 1e-3)
    close(model.predict(X), double.predict(X.astype(float)), 1e-13)


@pytest.mark.parametrize("model", [sf.LogisticRegression(), sf.GLM("binomial")])
def test_unscaled_logistic(model):
    rng = np.random.default_rng(6)
    X = np.c_[rng.normal(4e6, 1e6, 500), rng.normal(0.03, 0.01, 500)]
    y = (rng.random(500) < 1 / (1 + np.exp(-(X - [4e6, 0.03]) @ [1e-6, 150]))).astype(int)
    close(all_coefficients(model.fit(X, y)), [-10.53238955, 1.09351066e-6, 199.3712888], 1e-3)


def test_quasi_separation():
    rng = np.random.default_rng(7)
    X = pd.DataFrame(np.c_[rng.normal(size=120), np.arange(120) < 8], columns=["age", "flag"])
    y = (rng.random(120) < 0.4).astype(int)
    y[:8] = 1
    with pytest.warns(SeparationWarning, match=r"Separation.* for 'flag'\."):
        model = sf.LogisticRegression().fit(X, y)
    found = model.summary().coefficients
    close(found.estimate[:2], [-0.553515, 0.292342], 0, atol=1e-3)
    assert found.p_value.isna().tolist() == [False, False, True]
    close(model.predict_proba(X)[:8, 1], 1, 1e-10)
    assert sf.LogisticRegression(alpha=0.01).fit(X, y).certificate_.converged


@LEAST_SQUARES
def test_aliased_columns(make):
    rng = np.random.default_rng(8)
    x, a = rng.normal(size=60), (rng.random(60) < 0.5) * 1.0
    X, y = pd.DataFrame({"x": x, "a": a, "not_a": 1 - a}), 10 + x + rng.normal(size=60)
    with pytest.warns(AliasWarning, match="'not_a'"):
        summary = make().fit(X, y).summary()
    close(summary.coefficients.estimate[:3], [9.85327873, 0.87434714, 0.23646697], 1e-6)
    close(summary.coefficients.std_error[:3], [0.20142276, 0.12407598, 0.28446137], 1e-6)
    assert summary.coefficients.loc["not_a"].isna().all()
    assert summary.df_residual == 57


def test_log_binomial():
    rng = np.random.default_rng(9)
    X = rng.uniform(0, 1, (300, 1))
    y = (rng.random(300) < np.exp(-2 + 1.9 * X[:, 0])).astype(int)
    model = sf.GLM("binomial", link="log").fit(X, y)
    close(all_coefficients(model), [-1.99318162, 1.93405266], 1e-4)


@LEAST_SQUARES
def test_zero_weights_in_inference(make):
    rng = np.random.default_rng(10)
    X = rng.normal(size=(60, 1))
    y = 1 + 0.5 * X[:, 0] + rng.normal(size=60)
    summary = make().fit(X, y, (np.arange(60) < 15) * 1.0).summary()
    close(summary.coefficients.estimate, [0.59590328, 0.47284490], 1e-6)
    close(summary.coefficients.std_error, [0.23925237, 0.35854418], 1e-6)
    assert summary.df_residual == 13


def test_weights_repeat_and_delete_rows_in_kernel_ridge():
    rng = np.random.default_rng(11)
    X = rng.normal(size=(150, 1))
    y = np.sin(2 * X[:, 0]) + rng.normal(0, 0.3, 150)
    w, new = rng.integers(0, 5, 150), rng.normal(size=(50, 1))
    fixed, tuned = sf.KernelRidge(alpha=0.01), sf.KernelRidge()
    repeated = fixed.fit(X.repeat(w, 0), y.repeat(w)).predict(new)
    close(fixed.fit(X, y, w).predict(new), repeated, 0, atol=1e-5)
    kept = tuned.fit(X[w > 0], y[w > 0]).predict(new)
    close(tuned.fit(X, y, w > 0).predict(new), kept, 0, atol=1e-5)


def test_boosting_on_one_thread_and_two():
    rng = np.random.default_rng(25)
    X = rng.normal(size=(5000, 5))
    y = X[:, 0] * X[:, 1] + rng.normal(size=5000)
    one, two = (sf.GradientBoostingRegressor(n_jobs=n).fit(X, y).predict(X) for n in (1, 2))
    assert np.array_equal(one, two)


def test_class_of_zero_weight():
    rng = np.random.default_rng(12)
    y = np.repeat([0, 1, 2], 30)
    X = rng.normal(size=(90, 2)) + 6 * np.c_[y == 1, y == 2]
    predicted = sf.LogisticRegression(alpha=0.01).fit(X, y, (y != 0) * 1.0).predict(X)
    assert (predicted[30:] == y[30:]).all()
    assert 0 not in predicted


def test_exposure():
    rng = np.random.default_rng(13)
    X, exposure = rng.normal(size=(200, 1)), rng.uniform(0.1, 30, 200)
    y = rng.poisson(exposure * np.exp(-1 + 0.4 * X[:, 0]))
    model = sf.GLM("poisson").fit(X, y, exposure=exposure)
    close(all_coefficients(model), [-1.02204294, 0.42627148], 1e-6)
    close([model.summary().deviance, model.summary().null_deviance], [210.495492, 462.094565], 1e-6)
    close(model.predict(X, exposure=exposure).sum(), 1224, 1e-6)
    close(model.predict(X, exposure=1).sum(), 82.9, 1e-3)
    with pytest.raises(DataError, match="exposure"):
        model.predict(X)


@LEAST_SQUARES
def test_categories_at_prediction(make):
    train = pd.DataFrame({"g": pd.Categorical(np.tile(["ash", "elm", "oak"], 100))})
    y = np.tile([1.0, 5.0, 9.0], 100)
    new = pd.DataFrame({"g": pd.Categorical(["oak", "elm"], categories=["oak", "elm"])})
    unseen = pd.DataFrame({"g": pd.Categorical(["yew"])})
    model = make().fit(train, y)
    assert model.predict(new).tolist() == model.predict(train)[[2, 1]].tolist()
    close(model.predict(new), [9, 5])
    with pytest.warns(UnseenLevelWarning, match="'g'.*'yew'"):
        close(model.predict(unseen), [5])
    with pytest.raises(DataError, match=r"'g'.*'yew'"):
        make(unseen="error").fit(train, y).predict(unseen)


@LEAST_SQUARES
def test_reordered_columns(make):
    frame = pd.DataFrame(np.random.default_rng(16).normal(size=(200, 2)), columns=["a", "b"])
    model = make().fit(frame, 3 * frame.a - frame.b)
    close(model.predict(frame[["b", "a"]]), 3 * frame.a - frame.b, 1e-9)


@LEAST_SQUARES
def test_misaligned_index(make):
    rng = np.random.default_rng(17)
    frame = pd.DataFrame({"x": rng.normal(size=200)})
    y = 2 * frame.x + rng.normal(0, 0.1, 200)
    weight = pd.Series(np.exp(2 * y))
    for arguments in ([y.sort_values()], [y, weight.sort_values()]):
        with pytest.raises(DataError, match="index"):
            make().fit(frame, *arguments)


@LEAST_SQUARES
def test_nullable_dtypes(make):
    labels = pd.array(["lo", "hi"] * 50, dtype="string")
    frame = pd.DataFrame({"n": pd.array(np.arange(100) // 2, dtype="Int64"), "g": labels})
    y = 0.5 * (np.arange(100) // 2) + 4 * (np.arange(100) % 2)
    frame.loc[7, "n"] = pd.NA
    with pytest.raises(DataError, match=r"'n' has 1 missing value \(NaN; first at row 7\)"):
        make().fit(frame, y)
    for model in (make().fit(frame.drop(7), np.delete(y, 7)), make(missing="drop").fit(frame, y)):
        assert model.coef_names_.tolist() == ["n", "g[T.lo]"]
        close(model.coef_, [0.5, -4], 0, atol=1e-9)


@pytest.mark.parametrize(
    "model", [sf.LinearRegression(), sf.GLM("poisson"), sf.LogisticRegression()]
)
@pytest.mark.parametrize("role", ["y", "sample_weight", "offset", "exposure"])
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_missing_targets_and_roles(model, role, bad, word):
    X = np.random.default_rng(19).normal(size=(200, 1))
    arguments = {"y": np.arange(200) % 2 * 1.0} | {role: np.ones(200)}
    arguments[role][::4] = bad
    with pytest.raises(DataError, match=f"^{role} has 50 .*{word}"):
        model.fit(X, **arguments)


def test_missing_target_in_score():
    X = np.random.default_rng(19).normal(size=(200, 1))
    model = sf.LinearRegression().fit(X, 100 + X[:, 0])
    with pytest.raises(DataError, match=r"^y has .*NaN"):
        model.score(X, np.where(X[:, 0] > 0, np.nan, 100))


@pytest.mark.parametrize(
    "term", ["I(km**2)", "I(km^2)", "I(km*km)", "poly(km, 2, raw=True)", "km:m"]
)
def test_integer_overflow(term):
    frame = pd.DataFrame({"km": np.arange(1000, 101000, 1000, dtype=np.int32)})
    frame = frame.assign(y=1 + 2e-9 * frame.km.astype(float) ** 2, m=frame.km)
    model = sf.LinearRegression(formula=f"y ~ {term}").fit(frame)
    close([model.intercept_, model.coef_[-1]], [1, 2e-9], 1e-5)


def test_score_of_small_integers():
    predicted, actual = np.array([10, 200], np.uint8), np.array([40, 100], np.uint8)
    model = sf.LinearRegression().fit(predicted[:, None], predicted)
    close(model.score(predicted[:, None], actual), 1 - 5450 / 900)


def test_formula_is_not_code(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 5], "y": [1.0, 3, 2, 6]})
    with pytest.raises(FormulaError, match="__import__"):
        sf.LinearRegression(formula="y ~ I(x * __import__('math').pi)").fit(frame)
    with pytest.raises(FormulaError, match="open"):
        sf.LinearRegression(formula=f"y ~ I(x * open('{tmp_path}/ran', 'w'))").fit(frame)
    assert not list(tmp_path.iterdir())


class Note:
    def __reduce__(self):
        return print, ("code ran on load",)


def test_model_file_is_not_code(tmp_path, capsys):
    (tmp_path / "model").write_bytes(pickle.dumps(Note()))
    with pytest.raises(ModelFileError, match="format"):
        sf.load(tmp_path / "model")
    assert capsys.readouterr().out == ""
    frame = pd.DataFrame({"x": [1.0, 2, 3, 5], "y": [1.0, 3, 2, 6]})
    model = sf.LinearRegression(formula="y ~ log(x)").fit(frame)
    model.save(tmp_path / "model")
    assert sf.load(tmp_path / "model").predict(frame).tolist() == model.predict(frame).tolist()
