"""Files and iterables as X: what they may be, and what is said when they are wrong."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from chunking import (
    assert_close,
    assert_same_summary,
    fit_both,
    pieces,
    policies,
    small_sample,  # noqa: F401
)
from sklearn.base import clone

import surefit as sf
from surefit.errors import DataError, SurefitWarning

MODEL = sf.GLM("poisson", formula="claims ~ age + zone + band + C(doors)", exposure="years")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("surefit._files.delimited._BLOCK_BYTES", 8000)


def written(chunks, folder, suffix="parquet", **options):
    for number, chunk in enumerate(chunks):
        write = chunk.to_parquet if suffix == "parquet" else chunk.to_csv
        write(folder / f"part-{number * 5}.{suffix}", index=False, **options)
    return str(folder / f"*.{suffix}")


@pytest.mark.parametrize(
    "form",
    [
        lambda chunks, folder: written(chunks, folder),
        lambda chunks, folder: written(chunks, folder, row_group_size=70) and folder,
        lambda chunks, folder: sf.scan(written(chunks, folder), chunk_rows=111),
        lambda chunks, folder: list(sf.scan(written(chunks, folder)).paths),
        lambda chunks, _: lambda: iter(chunks),
        lambda chunks, _: [own.iloc[:, :: (-1) ** k] for k, own in enumerate(chunks)],
    ],
    ids=["glob", "folder", "scan", "paths", "function", "reordered"],
)
def test_every_source_fits_and_predicts_as_the_table_does(form, tmp_path):
    frame = policies()
    source = form(pieces(frame), tmp_path)
    whole, chunked = fit_both(MODEL, frame, chunks=source)
    assert_same_summary(chunked.summary("HC1"), whole.summary("HC1"))
    assert_close(chunked.predict(source), whole.predict(frame))
    assert_close(
        chunked.predict_interval(source, "confidence"), whole.predict_interval(frame, "confidence")
    )
    assert_close(chunked.predict(source, exposure=1), whole.predict(frame, exposure=1))
    assert_close(chunked.score(source), whole.score(frame))


@pytest.mark.parametrize("library", ["polars", "arrow", "dataset"])
def test_chunks_of_other_libraries(library):
    frame = pa.Table.from_pandas(policies())
    chunks = {
        "polars": list(pl.from_arrow(frame).iter_slices(700)),
        "arrow": frame.to_batches(700),
        "dataset": pyarrow.dataset.dataset(frame.to_batches(700)),
    }
    whole, chunked = fit_both(MODEL, frame, chunks=chunks[library])
    assert_same_summary(chunked.summary(), whole.summary())


def test_threads_change_no_bit(tmp_path):
    path = written(pieces(policies()), tmp_path)
    one, all_ = (sf.GLM(**MODEL.get_params() | {"n_jobs": n}).fit(path) for n in (1, None))
    assert one.coef_.tolist() == all_.coef_.tolist()


def test_partition_folders_give_columns(tmp_path):
    frame = policies()[["cost", "age", "zone"]].sort_values("zone")
    frame.to_parquet(tmp_path, partition_cols=["zone"])
    whole, chunked = fit_both(sf.LinearRegression(), frame, "cost", chunks=tmp_path)
    assert_same_summary(chunked.summary(), whole.summary())


@pytest.mark.usefixtures("small_blocks")
def test_csv_is_typed_from_every_row(tmp_path):
    """A fraction, a padded code and a blank each come long after the first block."""
    frame = policies().assign(size=1.0 * np.arange(3000) // 7, code="12", region="NA")
    frame.loc[::3, ["code", "region"]] = "7", "Asia"
    frame.loc[2900, "size"], frame.loc[2500:2510, "code"] = 1.5, "007"
    frame.loc[2000:2010, "region"] = None
    frame = frame[["cost", "size", "code", "region", "zone"]]
    path = tmp_path / "all.csv.gz"
    path.write_bytes(gzip.compress(frame.to_csv(index=False, float_format="%.17g").encode()))
    with pytest.warns(SurefitWarning, match="'code' has leading zeros"):
        chunked = sf.LinearRegression().fit(path, "cost")
    whole = sf.LinearRegression().fit(frame, "cost")
    assert_same_summary(chunked.summary(), whole.summary())
    frame[:50].to_csv(tmp_path / "new.csv", index=False)
    assert_close(chunked.predict(tmp_path / "new.csv"), whole.predict(frame[:50]))


@pytest.mark.usefixtures("small_blocks")
def test_csv_options_and_faults(tmp_path):
    frame = policies()[["cost", "age", "zone"]]
    path = written([frame[:1000], frame[1000:]], tmp_path, "csv", sep=";", decimal=",")
    whole, chunked = fit_both(sf.LinearRegression(), frame, "cost", chunks=path)
    assert_same_summary(chunked.summary(), whole.summary())
    frame = frame.astype({"age": object})
    frame.loc[2500, "age"] = "old"
    written([frame[:1000], frame[1000:]], tmp_path, "csv")
    with pytest.raises(DataError, match=r"part-5.csv: Column 'age', data row 1501, holds 'old'"):
        sf.LinearRegression().fit(path, "cost")
    pd.DataFrame({"y": [1, 2], "x": ["1,250", "2,500"]}).to_csv(tmp_path / "two.csv", index=False)
    with pytest.raises(DataError, match=r"surefit.scan\(path, decimal=','\)"):
        sf.LinearRegression().fit(tmp_path / "two.csv", "y")
    model = sf.LinearRegression().fit(sf.scan(tmp_path / "two.csv", decimal=","), "y")
    assert_close(model.coef_, [0.8])


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-100], lambda b: b[:4] + bytes(3000) + b[3004:], lambda b: b""]
)
def test_a_damaged_file_is_named(damage, tmp_path):
    pattern = written([policies()[:1500], policies()[1500:]], tmp_path)
    path = tmp_path / "part-5.parquet"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=r"Cannot read .*part-5.parquet"):
        MODEL.fit(pattern)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.drop(columns="age"), r"part-5.parquet lacks 'age'"),
        (lambda f: f.assign(more=1), r"part-5.parquet has 'more', which the first rows lack"),
        (
            lambda f: f.assign(age="old"),
            r"'age' holds numbers in .*part-0.parquet, but text in .*part-5",
        ),
        (
            lambda f: f.assign(age=f.age.mask(f.index == 1700)),
            r"part-5.parquet: Column 'age' has 1 missing value \(NaN; first at row 200\)",
        ),
        (lambda f: f.assign(age=np.nan), r"part-5.parquet: Column 'age' has missing values"),
        (
            lambda f: f.assign(claims=f.claims.mask(f.index == 1700, -1)),
            r"part-5.parquet: .* \(-1; first at row 200\)",
        ),
    ],
)
def test_files_that_disagree_are_named(spoil, message, tmp_path):
    frame = policies()[["claims", "age", "zone"]]
    pattern = written([frame[:1500], spoil(frame[1500:])], tmp_path)
    with pytest.raises(DataError, match=message):
        sf.GLM("poisson").fit(sf.scan(pattern, chunk_rows=150), "claims")


def test_sources_that_cannot_be_read_again(tmp_path):
    chunks = pieces(policies())
    with pytest.raises(DataError, match="gives its chunks only once"):
        MODEL.fit(chunk for chunk in chunks)
    shared = iter(chunks)
    with pytest.raises(DataError, match=r"changed since the first pass|used up"):
        MODEL.fit(lambda: shared)
    with pytest.raises(DataError, match="changed since the first pass"):
        MODEL.fit(
            lambda: (chunk.sample(frac=np.random.default_rng().random()) for chunk in chunks[1:])
        )
    with pytest.raises(DataError, match="No data file is at"):
        MODEL.fit(str(tmp_path / "*.parquet"))
    with pytest.raises(DataError, match="y cannot come apart"):
        sf.LinearRegression().fit(chunks, np.zeros(3000))
    assert len(MODEL.fit(chunks).predict(chunk for chunk in chunks)) == 3000


@pytest.mark.parametrize(
    "form", [lambda own: own, pl.from_pandas, lambda own: own.to_numpy()], ids=["pd", "pl", "np"]
)
def test_rows_that_come_in_another_order_are_refused(form):
    frame, random = policies()[["age", "power"]], np.random.default_rng(0)

    def shuffled():
        rows = frame.sample(frac=1, random_state=random)
        return form(rows[:1500]), form(rows[1500:])

    with pytest.raises(DataError, match="changed since the first pass"):
        sf.PCA().fit(shuffled)


def test_a_file_that_is_rewritten_in_mid_fit_is_named(tmp_path, monkeypatch):
    chunks = pieces(policies())
    pattern, last = written(chunks, tmp_path), chunks[-1].copy()
    last.loc[last.index[1], "claims"] += 100

    def rewrite(*_):
        written([*chunks[:-1], last], tmp_path)

    monkeypatch.setattr("surefit._chunks.stream.report", rewrite)
    with pytest.raises(DataError, match=r"part-0\.parquet has changed while it was being read"):
        MODEL.fit(pattern)


@pytest.mark.parametrize("as_files", [False, True])
def test_chunks_that_were_each_made_categorical(as_files, tmp_path):
    frame, kinds = policies(), {"doors": "category", "zone": "category"}
    frame.loc[2900:, ["doors", "zone"]] = 1, "central"
    chunks = [chunk.astype(kinds) for chunk in pieces(frame)]
    model = sf.LinearRegression(formula="cost ~ doors + zone + band")
    chunks = written(chunks, tmp_path) if as_files else chunks
    whole, chunked = fit_both(model, frame.astype(kinds), chunks=chunks)
    assert_same_summary(chunked.summary(), whole.summary())


def test_files_may_store_flags_and_dates_in_two_ways(tmp_path):
    frame = policies()
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.day, "D")
    chunks = [frame[:999], frame[999:].assign(day=frame.day.dt.date, lapsed=frame.lapsed * 1)]
    model = sf.LinearRegression(formula="cost ~ day + lapsed")
    whole, chunked = fit_both(model, frame, chunks=written(chunks, tmp_path))
    assert_close(chunked.predict(frame), whole.predict(frame))


def test_csv_files_may_be_empty_or_spell_whole_numbers_as_decimals(tmp_path):
    frame = policies()
    chunks = [frame[:0], frame[:1500], frame[:0], frame[1500:].astype({"doors": float})]
    model = sf.GLM("poisson", formula="claims ~ age + C(doors)")
    whole, chunked = fit_both(model, frame, chunks=written(chunks, tmp_path, "csv"))
    assert_close(chunked.coef_, whole.coef_)
    with pytest.raises(DataError, match=r"part-0\.csv has a header but no rows"):
        model.fit(tmp_path / "part-0.csv")


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        sf.GLM("negative_binomial", formula="claims ~ age", exposure="years", weights="count"),
        sf.GLM("binomial", formula="lapsed ~ age", offset="power"),
        sf.GLM("gamma", formula="cost ~ age + zone", weights="count"),
        sf.GLM("poisson", link="identity", formula="claims ~ age", exposure="years"),
        sf.LinearRegression(formula="cost + claims ~ age", weights="count"),
        sf.LinearRegression(formula="cost ~ age", offset="power"),
        sf.GradientBoostingRegressor(formula="cost ~ age + zone", n_estimators=3),
        sf.LogisticRegression(formula="plan ~ age + zone", weights="count"),
        sf.GaussianNB(formula="plan ~ age + power"),
        sf.KMeans(3, formula="~ age + power", weights="count", random_state=0),
        sf.GaussianMixture(2, formula="~ age + power", random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scores_need_no_room_for_the_rows(model, monkeypatch):
    model, frame = clone(model).fit(policies()), policies(seed=1).sort_values("claims")
    monkeypatch.setattr("surefit._chunks.opening.available_bytes", lambda: 1000)
    assert_close(model.score(pieces(frame)), model.score(frame), 1e-10)


def test_scores_of_an_iterator_a_constant_and_nothing():
    frame = policies()
    model = sf.LinearRegression(formula="cost ~ age").fit(frame)
    assert_close(model.score(iter(pieces(frame))), model.score(frame))
    assert model.score(pieces(frame.assign(cost=0.1))) == 0
    with pytest.raises(DataError, match="no rows to score"):
        model.score([frame[:0]])


def test_weights_must_come_with_every_chunk_or_none():
    X = np.random.default_rng(0).normal(size=(400, 2))
    with pytest.raises(DataError, match="some come with a y or weights, and some without"):
        sf.LinearRegression().fit([(X, X[:, 0]), (X, X[:, 0], np.ones(400))])


def test_a_chunk_may_reuse_its_memory():
    X, y = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000.0)

    def chunks():
        own = np.empty((100, 3))
        for start in range(0, 2000, 100):
            own[:] = X[start : start + 100]
            yield own, y[start : start + 100]

    for model in (sf.LinearRegression, sf.QuantileRegression):
        assert_close(model().fit(chunks).coef_, model().fit(X, y).coef_)


@pytest.mark.parametrize(
    "model",
    [
        sf.RandomForestRegressor(3),
        sf.KNeighborsRegressor(),
        sf.QuantileRegression(),
        sf.BayesianLinearRegression(),
        sf.Conformal(sf.LinearRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_other_models_read_the_chunks_whole(model, tmp_path, monkeypatch):
    frame = policies(600)[["cost", "age", "zone"]]
    path = written(pieces(frame), tmp_path)
    whole, chunked = fit_both(model, frame, "cost", chunks=path)
    assert_close(chunked.predict(path), whole.predict(frame))
    monkeypatch.setattr("surefit._chunks.opening.available_bytes", lambda: 1000)
    with pytest.raises(DataError, match="needs all the rows in memory"):
        model.fit(path, "cost")


def test_memory_does_not_grow_with_the_rows():
    def peak(n_chunks):
        def chunks():
            for number in range(n_chunks):
                X = np.random.default_rng(number).normal(size=(20_000, 8))
                yield X, X[:, 0] + X[:, 1] ** 2 > 1

        tracemalloc.start()
        sf.LogisticRegression(cov="HC1").fit(chunks)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(30) < 1.3 * peak(5)
