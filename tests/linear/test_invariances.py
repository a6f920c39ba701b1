"""What must not change a model's answer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import clone
from support import close, mixed_frame

import surefit as sf

FEATURES = ["x", "g", "z", "h"]
MODELS = [
    (sf.LinearRegression(), "normal"),
    (sf.LinearRegression(alpha=0.3), "normal"),
    (sf.LinearRegression(formula="s(x) + poly(z, 2) * h + g"), "normal"),
    (sf.GLM("poisson", exposure="e"), "count"),
    (sf.GLM("negative_binomial"), "count"),
    (sf.GLM("tweedie", alpha=0.05, formula="x * g + z + h"), "count"),
    (sf.GLM("gamma", "inverse"), "amount"),
    (sf.GLM("binomial", "probit"), "binary"),
    (sf.LogisticRegression(), "binary"),
    (sf.LogisticRegression(), "label"),
    (sf.LogisticRegression(alpha=0.02), "label"),
]
EVERY_MODEL = pytest.mark.parametrize(("model", "target"), MODELS, ids=str)
FRAME = mixed_frame()


def features(model, frame):
    return frame[FEATURES + ["e"] * (model.exposure is not None)]


def predictions(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def fitted(model, frame, target, weight=None, **parameters):
    return clone(model).set_params(**parameters).fit(features(model, frame), frame[target], weight)


def baseline(model, target):
    return predictions(fitted(model, FRAME, target), FRAME)


@EVERY_MODEL
def test_units_and_origins(model, target):
    moved = FRAME.assign(x=FRAME.x * 1e-40, z=FRAME.z * 1e15 + 1e19)
    close(predictions(fitted(model, moved, target), moved), baseline(model, target), 1e-7, 1e-9)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize(
    "model",
    [
        sf.LinearRegression(alpha=0.1), sf.GLM("gaussian", "log"), sf.GLM("gamma", "inverse"),
        sf.GLM("tweedie"), sf.GLM("quasipoisson", "sqrt"), sf.GLM("inverse_gaussian"),
    ],
    ids=str,
)  # fmt: skip
def test_unit_of_the_response(model, unit):
    scaled = fitted(model, FRAME.assign(amount=FRAME.amount * unit), "amount")
    close(scaled.predict(FRAME) / unit, baseline(model, "amount"), 1e-7)
    expected = fitted(model, FRAME, "amount").summary().coefficients.statistic[1:]
    close(scaled.summary().coefficients.statistic[1:], expected, 1e-6)


def test_origin_of_the_response():
    y = np.round(FRAME.normal * 64)
    near, far = (sf.LinearRegression().fit(FRAME[FEATURES], y + shift) for shift in (0, 2.0**50))
    close(far.summary().coefficients[1:], near.summary().coefficients[1:], 1e-9)


@EVERY_MODEL
@pytest.mark.filterwarnings("ignore:.*prediction is outside the range")  # rows of no weight
def test_integer_weights_repeat_rows(model, target):
    counts = np.random.default_rng(1).integers(0, 4, len(FRAME))
    weighted = fitted(model, FRAME, target, counts, weight_type="frequency")
    repeated = fitted(model, FRAME.loc[FRAME.index.repeat(counts)], target)
    close(predictions(weighted, FRAME), predictions(repeated, FRAME), 1e-7)
    kinds = ["classical", "HC0", "HC1"] + ["HC3"] * (target != "label")
    for cov in [None] if model.alpha else kinds:
        close(weighted.summary(cov).coefficients, repeated.summary(cov).coefficients, 1e-6)
    if not model.alpha:
        close(weighted.summary().bic, repeated.summary().bic)


@EVERY_MODEL
def test_size_of_the_weights(model, target):
    heavy, light = (fitted(model, FRAME, target, FRAME.w * scale) for scale in (1e12, 1e-12))
    close(predictions(heavy, FRAME), predictions(light, FRAME), 1e-7)


@EVERY_MODEL
def test_order_of_rows_and_columns(model, target):
    shuffled = FRAME.sample(frac=1, random_state=0)
    again = clone(model).fit(features(model, shuffled).iloc[:, ::-1], shuffled[target])
    close(predictions(again, FRAME), baseline(model, target), 1e-7)


@EVERY_MODEL
@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: (
            pl.from_pandas(frame).cast({"g": pl.Categorical, "h": pl.Enum(["v", "u"])}).lazy()
        ),
        lambda frame: pa.concat_tables([pa.table(frame[:100]), pa.table(frame[100:])]),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"g": "category"}),
        lambda frame: frame.to_dict("list"),
    ],
)
def test_frame_library(model, target, convert):
    table = convert(features(model, FRAME))
    again = clone(model).fit(table, FRAME[target].to_numpy())
    close(predictions(again, FRAME), baseline(model, target), 1e-7)
    close(predictions(again, table), baseline(model, target), 1e-7)


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize(
    "kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array]
)
def test_sparse_equals_dense(kind, alpha):
    X = pd.get_dummies(FRAME[FEATURES], drop_first=True).to_numpy(float)
    dense = sf.LogisticRegression(alpha=alpha, standardize=False).fit(X, FRAME.label)
    sparse = sf.LogisticRegression(alpha=alpha).fit(kind(X), FRAME.label)
    close(sparse.summary().coefficients, dense.summary().coefficients, 1e-7)
    close(dense.predict_proba(kind(X)), sparse.predict_proba(X), 1e-7)


@EVERY_MODEL
def test_same_bits_on_any_number_of_threads(model, target):
    frame = mixed_frame(120_000)
    one, many = (fitted(model, frame, target, n_jobs=n_jobs) for n_jobs in (1, None))
    pd.testing.assert_frame_equal(
        one.summary().coefficients, many.summary().coefficients, check_exact=True
    )
    assert np.array_equal(predictions(one, frame), predictions(many, frame))


@EVERY_MODEL
def test_saved_model_is_the_same_model(model, target, tmp_path):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.index % 9 > 0), g=FRAME.g.where(FRAME.index % 7 > 0))
    original = fitted(model, frame, target, missing="impute")
    original.save(tmp_path / "model.surefit")
    loaded = sf.load(tmp_path / "model.surefit")
    assert np.array_equal(predictions(loaded, frame), predictions(original, frame))
    assert repr(loaded.summary()) == repr(original.summary())
    assert loaded.get_params() == original.get_params()


@EVERY_MODEL
def test_input_is_untouched(model, target):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.index % 9 > 0))
    X, y, weight = features(model, frame), frame[target].to_numpy().copy(), frame.w.to_numpy() - 1
    before = X.copy(deep=True), y.copy(), weight.copy()
    clone(model).set_params(missing="impute").fit(X, y, weight).score(X, y, weight)
    pd.testing.assert_frame_equal(X, before[0])
    assert np.array_equal(y, before[1])
    assert np.array_equal(weight, before[2])
