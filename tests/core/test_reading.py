"""The quick ways of reading text, frames and matrices agree with the plain ones."""

import multiprocessing
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import surefit as sf
from surefit._data.canonical import canonical
from surefit._data.sources import open_table
from surefit.errors import DataError


def labels(n_rows, n_levels, seed=0):
    """Of many lengths, which differ in one place only: the start, the middle or the end."""
    rng = np.random.default_rng(seed)
    levels = {None: 0, "": 0, "\0": 0, "a\0": 0, "a": 0}
    while len(levels) < n_levels:
        letters = ["a"] * int(rng.integers(1, 45))
        letters[rng.integers(len(letters))] = str(rng.choice(["b", "é", "猫", len(levels)]))
        levels["".join(letters)] = 0
    return rng.choice(np.array(list(levels), object), n_rows).tolist()


def in_pieces(values, kind):
    """Slices, whose offsets are not whole bytes of the bitmap of nulls."""
    whole = pa.array(["unused"] * 3 + values, kind)[3:]
    return pa.table({"g": pa.chunked_array([whole[:5], whole[5:5], whole[5:]], kind)})


TEXT_FORMS = {
    "string": lambda values: in_pieces(values, pa.string()),
    "large": lambda values: in_pieces(values, pa.large_string()),
    "views": lambda values: in_pieces(values, pa.string_view()),
    "polars": lambda values: pl.concat(
        [pl.DataFrame({"g": own}, {"g": pl.String}) for own in (values[:7], values[7:])],
        rechunk=False,
    ),
    "pandas": lambda values: pd.DataFrame({"g": pd.array(values, "string[pyarrow]")}),
}


@pytest.mark.parametrize("form", TEXT_FORMS)
@pytest.mark.parametrize(
    ("n_rows", "n_levels"), [(1, 9), (150, 40), (900, 40), (40_000, 700), (20_000, 6_000)]
)
def test_text_is_numbered_in_sorted_order(form, n_rows, n_levels):
    values = labels(n_rows, n_levels)
    codes, levels = open_table(TEXT_FORMS[form](values)).column("g").values
    assert levels == (*sorted(set(values) - {None}), *{None} & set(values))
    assert [levels[code] for code in codes] == values


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_long_identifiers_keep_every_digit_in_a_small_frame(library):
    table = library({"id": [2**60, 2**60 + 1], "x": [0.5, 1.5]})
    column = open_table(table).read(("id", "x")).columns["id"]
    assert column.values.tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("kind", [pl.Float32, pl.Float64, pl.Int8, pl.UInt64, pl.Boolean])
def test_polars_nulls_are_missing(kind):
    frame = pl.DataFrame({"x": [1, None, 0]}).cast(kind)
    np.testing.assert_equal(open_table(frame).read(("x",)).columns["x"].values, [1, np.nan, 0])


@pytest.mark.parametrize("width", [1, 7, 8, 9, 24])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_small_matrix_gets_the_bits_of_any_other(width, intercept):
    rng = np.random.default_rng(width)
    X, y = rng.normal(size=(60, width)), rng.normal(size=(60, 2))
    model = sf.LinearRegression(fit_intercept=intercept).fit(X, y)
    assert np.array_equal(model.predict(X), model.predict(pd.DataFrame(X)))
    X[41, -1] = np.nan
    with pytest.raises(DataError, match=f"'x{width - 1}'.*row 41"):
        model.predict(X)


@pytest.mark.parametrize(("n_rows", "width"), [(2_003, 1), (2_560, 8), (30_001, 11)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_long_frame_gets_the_bits_of_a_matrix(n_rows, width, intercept):
    rng = np.random.default_rng(width)
    frame = pd.DataFrame(100 * rng.normal(size=(n_rows, width))).astype({0: "int32"})
    y, offset = rng.normal(size=(2, n_rows))
    model = sf.LinearRegression(fit_intercept=intercept).fit(frame, y, offset=offset)
    expected = model.predict(np.ascontiguousarray(frame), offset=offset)
    assert np.array_equal(model.predict(frame, offset=offset), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("n_rows", [200, 5_000])
@pytest.mark.parametrize("has_text", [False, True])
def test_a_forked_child_reads_polars_without_its_threads(n_rows, has_text):
    rng, context = np.random.default_rng(0), multiprocessing.get_context("fork")
    columns = {name: rng.random(n_rows) for name in "abc"}
    frame = pl.DataFrame(columns | ({"g": rng.choice(["u", "v"], n_rows)} if has_text else {}))
    frame.sort("a")  # which starts them
    model = sf.LinearRegression().fit(frame, rng.random(n_rows))
    expected, results = model.predict(frame), context.Queue()
    child = context.Process(target=lambda: results.put(model.predict(frame)), daemon=True)
    child.start()
    assert np.array_equal(results.get(timeout=60), expected)
    child.join()


def test_sparse_structure_is_checked_as_scipy_checks_it():
    rng = np.random.default_rng(0)
    for _ in range(300):
        matrix = scipy.sparse.random_array((5, 4), density=0.5, format="csr", rng=rng)
        spoiled = matrix.indices if rng.random() < 0.6 else matrix.indptr[1:-1]
        spoiled[rng.integers(len(spoiled))] += rng.integers(-3, 4)
        try:
            matrix.copy().check_format(full_check=True)
        except ValueError:
            with pytest.raises(ValueError, match="ind"):
                canonical(matrix)
            continue
        found = canonical(matrix)
        np.testing.assert_allclose(found.toarray(), matrix.toarray())
        assert all((np.diff(row) > 0).all() for row in np.split(found.indices, found.indptr))
