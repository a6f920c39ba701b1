"""Tables as they are: types, roles, nulls, and errors that name their cause."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from support import all_coefficients, close, mixed_frame, quietly

import surefit as sf
from surefit._data.sources import open_table
from surefit.errors import (
    AliasWarning,
    BoundaryWarning,
    DataError,
    MissingValueWarning,
    SurefitError,
    SurefitWarning,
)

FRAME = mixed_frame()
DAYS = pd.Series(pd.date_range("2020-01-01", periods=30))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"t": DAYS}),
        pd.DataFrame({"t": DAYS.astype("datetime64[s]")}),
        pd.DataFrame({"t": DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")}),
        pd.DataFrame({"t": DAYS.dt.date}),
        pl.DataFrame({"t": DAYS.dt.date.tolist()}),
        pa.table({"t": pa.array(DAYS, pa.timestamp("ms", "UTC"))}),
    ],
)
def test_dates_count_days(table):
    model = sf.LinearRegression().fit(table, 2.0 * np.arange(30))
    close(model.coef_, [2])
    close(model.predict({"t": [datetime.date(2020, 2, 10)]}), [80])


@pytest.mark.parametrize(
    "column",
    [
        pd.to_timedelta(np.arange(30), unit="D"),
        [decimal.Decimal(k) for k in range(30)],
        np.arange(30, dtype=np.uint64),
        pd.array(np.arange(30), "UInt8"),
        pd.arrays.SparseArray(np.arange(30.0), fill_value=0),
    ],
)
def test_other_numbers(column):
    close(sf.LinearRegression().fit(pd.DataFrame({"t": column}), 2.0 * np.arange(30)).coef_, [2])


def test_declared_order_of_levels_sets_the_reference():
    frame = pd.DataFrame({"g": pd.Categorical(FRAME.g, ["unused", "oak", "elm", "ash"])})
    assert sf.LinearRegression().fit(frame, FRAME.x).coef_names_.tolist() == [
        "g[T.elm]",
        "g[T.ash]",
    ]


def test_binned_column(tmp_path):
    frame = pd.DataFrame({"band": pd.cut(FRAME.z, 3)})
    sf.LinearRegression().fit(frame, FRAME.x).save(tmp_path / "model")
    close(sf.load(tmp_path / "model").predict(frame), FRAME.x.groupby(frame.band).transform("mean"))


def test_null_category_is_a_level():
    frame = pd.DataFrame({"g": ["a", None, "b", np.nan, "a", "b"]})
    model = sf.LinearRegression().fit(frame, [1, 7, 3, 9, 1, 3])
    assert model.coef_names_.tolist() == ["g[T.b]", "g[T.(missing)]"]
    for new in ({"g": [None]}, {"g": [np.nan]}, pl.DataFrame({"g": [None]})):
        close(model.predict(new), [8])


def test_integer_levels_match_across_types():
    model = sf.LinearRegression(formula="C(k)").fit({"k": [1, 2, 1, 2]}, [1, 5, 1, 5])
    for new in ([2.0], pd.Categorical([2]), pd.array([2], "Int8")):
        close(model.predict({"k": new}), [5])
    with pytest.raises(DataError, match=r"C\(k\).*never match"):
        model.predict({"k": ["2"]})


def test_impute_is_the_mean_plus_an_indicator():
    known = FRAME.index % 5 > 0
    frame = FRAME.assign(x=FRAME.x.where(known))
    mean = np.average(FRAME.x[known], weights=FRAME.w[known])
    by_hand = np.c_[frame.x.fillna(mean), FRAME.z, ~known]
    expected = sf.LinearRegression().fit(by_hand, FRAME.normal, FRAME.w)
    model = sf.LinearRegression(formula="normal ~ x + z", missing="impute", weights="w").fit(frame)
    assert model.coef_names_.tolist() == ["x", "z", "missing(x)"]
    close(all_coefficients(model), all_coefficients(expected))
    mean_z = np.average(FRAME.z, weights=FRAME.w)
    close(model.predict({"x": [1.0], "z": [None]}), expected.predict([[1, mean_z, 0]]))


def test_drop_counts_rows_and_predict_keeps_them():
    frame = FRAME.copy()
    frame.loc[0, "x"], frame.loc[1, "g"], frame.loc[2, "label"], frame.loc[3, "z"] = [None] * 4
    model = sf.LogisticRegression(formula="label ~ x + g", missing="drop").fit(frame)
    assert (model.summary().n, model.summary().n_dropped) == (297, 3)
    close(model.coef_, sf.LogisticRegression(formula="label ~ x + g").fit(frame[3:]).coef_)
    with pytest.warns(MissingValueWarning, match="'x'"):
        labels, shares = model.predict(frame.loc[[0, 2]]), model.predict_proba(frame.loc[[0, 2]])
    assert labels.tolist() == [None, model.predict(frame.loc[[2]])[0]]
    assert np.isnan(shares).sum(axis=1).tolist() == [3, 0]
    assert model.score(frame) == model.score(frame[3:])


def test_rows_of_zero_weight_are_not_even_checked():
    frame = pd.concat([FRAME, pd.DataFrame({"w": [0.0], "g": ["fir"], "count": [-1]})])
    model = sf.GLM("poisson", formula="count ~ s(x) + g", weights="w", exposure="e")
    close(model.fit(frame).coef_, sf.GLM(**model.get_params()).fit(FRAME).coef_)


def test_response_and_roles_are_never_implicit_features():
    frame = FRAME[["x", "count", "w", "e", "z", "g", "h"]]
    model = sf.GLM("poisson", weights="w", exposure="e", offset="z", groups="g", time="h")
    for y in ("count", frame["count"]):
        assert model.fit(frame, y).feature_names_in_.tolist() == ["x"]
    assert model.score(frame) == model.score(frame, frame["count"])


def test_y_must_agree_with_the_formula():
    model = sf.LinearRegression(formula="log(amount) ~ x").fit(FRAME, np.log(FRAME.amount))
    close(model.predict(FRAME).mean(), np.log(FRAME.amount).mean())
    for method in (model.fit, model.score):
        with pytest.raises(DataError, match=r"differs from .*log\(amount\)"):
            method(FRAME, FRAME.amount)


def test_exposure_multiplies_the_mean_under_any_link():
    rates = FRAME.groupby("g")["count"].transform("sum") / FRAME.groupby("g").e.transform("sum")
    additive, multiplicative = (
        sf.GLM("poisson", link, formula="count ~ g", exposure="e").fit(FRAME)
        for link in ("identity", "log")
    )
    close(additive.predict(FRAME), rates * FRAME.e)
    close(additive.summary().aic, multiplicative.summary().aic)
    linear = sf.LinearRegression(formula="normal ~ x", exposure="e").fit(FRAME).summary()
    expected = sf.LinearRegression(formula="normal ~ 0 + e + e:x").fit(FRAME).summary()
    close(linear.coefficients, expected.coefficients)
    close(linear.aic, expected.aic)


def test_offset_in_least_squares():
    model = sf.LinearRegression(formula="normal ~ x", offset="z").fit(FRAME)
    expected = sf.LinearRegression(formula="I(normal - z) ~ x").fit(FRAME)
    close(model.predict(FRAME), expected.predict(FRAME) + FRAME.z)
    close(model.score(FRAME), expected.summary().r_squared)


def test_array_after_frame_is_matched_by_position():
    model = sf.LinearRegression().fit(FRAME[["x", "z"]], FRAME.normal)
    with pytest.warns(SurefitWarning, match="by position"):
        close(model.predict(FRAME[["x", "z"]].to_numpy()), model.predict(FRAME))


def test_duplicate_sparse_entries_are_summed_without_touching_the_input():
    X = scipy.sparse.csr_array(([1.0, 1, 3, 5], [0, 0, 0, 0], [0, 2, 3, 4]), shape=(3, 1))
    close(sf.LinearRegression().fit(X, [4, 6, 10]).coef_, [2])
    assert X.nnz == 4


def test_identifier_column_is_called_out():
    with pytest.warns(AliasWarning, match="'id'.*identifier"):
        sf.LinearRegression().fit(FRAME[["x"]].assign(id=FRAME.index.astype(str)), FRAME.z)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (sf.LinearRegression(formula="normal ~ X"), [FRAME], "no column 'X'.*Did you mean 'x'"),
        (
            sf.LinearRegression(formula="normal ~ . - Z"),
            [FRAME],
            "'Z', which the formula subtracts",
        ),
        (sf.LinearRegression(weights="wt"), [FRAME, "x"], "no column 'wt'.*weights"),
        (sf.LinearRegression(weights="w"), [FRAME, "x", FRAME.w], "twice"),
        (sf.LinearRegression(weights="x"), [FRAME, "z"], "weights column 'x' has .* negative"),
        (sf.LinearRegression(weights="g"), [FRAME, "z"], "'g' must hold numbers"),
        (sf.LinearRegression(weights="z", weight_type="frequency"), [FRAME, "x"], "count rows"),
        (sf.LinearRegression(), [FRAME, "g"], "'g' must hold numbers.*LogisticRegression"),
        (sf.LinearRegression(), [FRAME[["x", "x"]], FRAME.z], "several columns named 'x'"),
        (sf.LinearRegression(), [FRAME[:0], "x"], "no rows"),
        (sf.LinearRegression(), [FRAME, [1, 2]], "300 rows, but y has 2"),
        (sf.LinearRegression(), [{"kg": [1, 2, "12 kg"]}, [1, 2, 3]], "'kg'.*row 2 holds '12 kg'"),
        (sf.LinearRegression(), [[[1, 2], [3]], [1, 2]], "differ in length"),
        (sf.LinearRegression(), [np.ma.masked_equal([[1], [2]], 2), [1, 2]], "'x0' has 1 missing"),
        (sf.LinearRegression(), [pl.DataFrame({"v": [[1], [2]]}), [1, 2]], "Cannot use column 'v'"),
        (sf.LinearRegression(missing="impute"), [{"a": [1, np.inf]}, [1, 2]], "'a' has 1 infinite"),
        (sf.LinearRegression(missing="drop"), [FRAME.assign(z=np.nan), "x"], "no rows.*'z'"),
        (sf.LinearRegression(missing="skip"), [FRAME, "x"], "missing='skip'"),
        (sf.LinearRegression(alpha=-1), [FRAME, "x"], "alpha=-1"),
        (sf.GLM("poisson"), [FRAME, "x"], "'x' has .* outside the range of the poisson"),
        (sf.GLM("gamma"), [FRAME, "count"], "tweedie"),
        (sf.GLM("binomial"), [FRAME, "count"], "successes / trials"),
        (sf.GLM("poisson", exposure="binary"), [FRAME, "count"], "'binary' must be positive"),
        (sf.GLM("poisson"), [FRAME, np.zeros(300)], "0 in every row"),
        (sf.LogisticRegression(exposure="e"), [FRAME, "binary"], "cloglog"),
        (sf.LogisticRegression(offset="e"), [FRAME, "label"], "more than two classes"),
        (sf.LogisticRegression(), [FRAME, ["a"] * 300], "one class"),
    ],
)
def test_bad_training_input(model, arguments, message):
    with pytest.raises(SurefitError, match=message):
        model.fit(*arguments)


@pytest.mark.parametrize("formula", [None, "I(x > 0) + g"])
@pytest.mark.parametrize(
    ("new", "message"),
    [
        (FRAME.drop(columns="x"), "no column 'x'"),
        (FRAME.drop(columns="e"), "exposure.*'e'"),
        (FRAME.assign(x=np.nan), "'x' has 300 missing"),
        (FRAME.assign(x=np.inf), "'x' has 300 infinite"),
        (FRAME.assign(x="many"), "'x' held numbers.*'many'"),
        (FRAME.assign(x=pd.Timestamp(0)), "'x' held numbers.*dates"),
        (FRAME.assign(g=1), "Text and numbers never match"),
        (FRAME.assign(e=-1), "'e' has 300 negative"),
    ],
)
def test_bad_new_rows(formula, new, message):
    model = sf.GLM("poisson", formula=formula, exposure="e").fit(
        FRAME[["x", "g", "e"]], FRAME["count"]
    )
    with pytest.raises(DataError, match=message):
        model.predict(new)


def test_no_rows_and_no_exposure_to_predict():
    model = sf.GLM("poisson", formula="count ~ s(x) + g", exposure="e").fit(FRAME)
    assert model.predict(FRAME[:0]).shape == (0,)
    assert model.predict(FRAME[:2].assign(e=0)).tolist() == [0, 0]


@pytest.mark.parametrize("values", [[1, 2, None], [False, True, None]])
@pytest.mark.parametrize(
    ("formula", "missing"), [("C(k)", "error"), ("C(k)", "impute"), ("C(k) + k:x", "impute")]
)
def test_null_in_a_factor_of_numbers_is_a_level(values, formula, missing, tmp_path):
    frame = pd.DataFrame({"k": values * 100, "x": FRAME.x})
    model = sf.LinearRegression(formula=formula, missing=missing)
    with quietly():
        model.fit(frame, [1, 5, 20] * 100).save(tmp_path / "model")
    assert model.coef_names_[1] == "C(k)[T.(missing)]"
    close(sf.load(tmp_path / "model").predict(frame[:3]), [1, 5, 20])


def test_transformed_response_left_among_the_features_is_called_out():
    with pytest.warns(SurefitWarning, match="function of the column 'amount'"):
        sf.LinearRegression().fit(FRAME[["x", "amount"]], np.log(FRAME.amount))


def test_default_pandas_labels_match_by_label():
    frame = pd.DataFrame(FRAME[["x", "z"]].to_numpy())
    model = sf.LinearRegression().fit(frame, FRAME[["normal", "amount"]])
    close(model.predict(frame[[1, 0]]), model.predict(frame))
    close(
        *(
            model.score(frame, FRAME[names])
            for names in (["normal", "amount"], ["amount", "normal"])
        )
    )


def test_the_later_label_is_the_event_whatever_the_declared_order():
    y = pd.Categorical(np.where(FRAME.binary, "yes", "no"), ["yes", "no"])
    close(
        sf.GLM("binomial").fit(FRAME[["x"]], y).coef_,
        sf.GLM("binomial").fit(FRAME[["x"]], FRAME.binary).coef_,
    )


def test_impossible_predictions_are_reported():
    model = sf.GLM("gamma", "inverse", formula="amount ~ z").fit(FRAME)
    with pytest.warns(BoundaryWarning, match="In 1 row"):
        model.predict({"z": [-1e3, 1e3]})


def test_text_in_a_condition_never_matches_numbers():
    model = sf.LinearRegression(formula="I(k == '2')").fit({"k": ["1", "2", "1"]}, [1, 5, 1])
    with pytest.raises(SurefitError, match="with numbers"):
        model.predict({"k": [2]})


def test_ranks_stand_in_only_for_a_classifiers_labels():
    with pytest.raises(DataError, match="differs"):
        sf.GLM("poisson", formula="w ~ x").fit(FRAME, FRAME.w.astype(int) - 1)
    frame = FRAME.assign(k=FRAME.binary + 1)
    on_labels = sf.LogisticRegression(formula="k ~ x").fit(frame)
    with pytest.raises(DataError, match="differs"):
        on_labels.score(frame, frame.binary)
    on_ranks = sf.LogisticRegression(formula="k ~ x").fit(frame, frame.binary)
    assert on_ranks.score(frame, frame.binary) == on_labels.score(frame)


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.parametrize("length", [1, 15, 17, 400, 401])
def test_sparse_rows_in_any_order(length, has_duplicates):
    rng = np.random.default_rng(0)
    columns = np.concatenate([rng.choice(500, length, has_duplicates) for _ in range(9)])
    starts = np.r_[0, length * np.arange(10)].astype(np.int32)
    X = scipy.sparse.csr_array(
        (rng.random(len(columns)), columns.astype(np.int32), starts), (10, 500)
    )
    source = open_table(X)
    read = source.read(source.names).sparse
    assert read.has_canonical_format and np.array_equal(X.indices, columns)
    close(read.toarray(), X.toarray(), 1e-15)
