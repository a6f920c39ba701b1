"""Properties of all public estimators. A new one is held to each unless it is excused here."""

import copy
import functools
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from support import DATA

import surefit as sf
from surefit._runtime import threads
from surefit.errors import DataError, SurefitError, UnseenLevelWarning

pytestmark = pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")

RELEASED = DATA / "format_1" / "classes"
NAMES = [
    name
    for name in sf.__all__
    if isinstance(kind := getattr(sf, name), type) and issubclass(kind, BaseEstimator)
]
ARGUMENTS = {
    "Calibrated": {"model": sf.LogisticRegression()},
    "Conformal": {"model": sf.LinearRegression()},
    "Thresholded": {"model": sf.LogisticRegression(), "recall": 0.8},
    "GLM": {"family": "gamma"},
    "KMeans": {"n_clusters": 2},
    "GaussianMixture": {"n_components": 2},
    "BayesianGaussianMixture": {"n_components": 2},
    "BernoulliNB": {"binarize": 20},
    "RandomForestClassifier": {"n_estimators": 10},
    "RandomForestRegressor": {"n_estimators": 10},
}
# These draw rows, for folds or samples, by their positions.
DRAW_ROWS = {
    "AutoClassifier", "AutoRegressor", "Calibrated", "Conformal", "Thresholded", "ElasticNet",
    "Lasso", "GradientBoostingClassifier", "GradientBoostingRegressor", "RandomForestClassifier",
    "RandomForestRegressor", "Nystroem",
}  # fmt: skip
# By default these draw columns by position, or grow nodes so small that columns tie.
WITHOUT_CHANCE = {
    "DecisionTree": {"max_depth": 2},
    "RandomForest": {"max_depth": 2, "max_features": 1.0, "bootstrap": False},
    "GradientBoosting": {"n_estimators": 5, "max_leaves": 3, "early_stopping": False},
}
# These take the numbers as given, by definition.
HAVE_UNITS = {
    "BernoulliNB", "MultinomialNB", "KMeans", "PCA", "ProbabilisticPCA", "NearestNeighbors",
}  # fmt: skip


def each(excused=()):
    return pytest.mark.parametrize("name", [name for name in NAMES if name not in excused])


def make(name):
    return clone(getattr(sf, name)(**ARGUMENTS.get(name, {})))


def table(name, n=90, seed=0):
    """Whole numbers in two clumps, so that narrower types hold them exactly."""
    rng = np.random.default_rng(seed)
    clump = np.arange(n) % 2
    X = np.round(rng.uniform(0, 900, (n, 3)) + clump[:, None] * [3000, 0, 1500])
    score = X[:, 1] / 300 + clump + rng.normal(size=n)
    y = (score > 2).astype(int) if is_classifier(make(name)) else np.exp(score / 4)
    return pd.DataFrame(X, columns=list("abc")), y


def new_rows(name):
    return table(name, 20, seed=1)[0] + 0.25


def output(model, X):
    """The most exact thing that it says of each row."""
    if isinstance(model, sf.NearestNeighbors):
        return model.kneighbors(X)[0]
    methods = "predict_interval", "predict_proba", "decision_function", "transform", "predict"
    for method in methods[not isinstance(model, sf.Conformal) :]:
        if hasattr(model, method):
            return np.asarray(getattr(model, method)(X), float)
    raise AssertionError("it has no output")


@functools.cache
def fitted(name):
    return make(name).fit(*table(name))


def assert_same(found, expected, name, tolerance=1e-9):
    if name in ("KMeans", "GaussianMixture", "BayesianGaussianMixture", "ICA"):  # in any order
        found, expected = np.sort(np.abs(found)), np.sort(np.abs(expected))
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def expected_of(name):
    return output(fitted(name), new_rows(name))


FORMS = {
    "array": lambda X: np.ascontiguousarray(X),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
}


@each()
@pytest.mark.parametrize("form", FORMS)
def test_the_frame_library_does_not_matter(name, form):
    (X, y), convert = table(name), FORMS[form]
    found = output(make(name).fit(convert(X), y), convert(new_rows(name)))
    assert_same(found, expected_of(name), name)


@each()
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_narrow_types_give_the_same_numbers(name, dtype):
    X, y = table(name)
    found = output(make(name).fit(X.astype(dtype), y), new_rows(name).astype("float32"))
    assert_same(found, expected_of(name), name)


@each(HAVE_UNITS)
def test_units_and_origins_do_not_matter(name):
    def moved(X):
        return X * [2.0**-30, 2.0**25, 1] + [0, 0, 2.0**32]

    X, y = table(name)
    found = output(make(name).fit(moved(X), y), moved(new_rows(name)))
    assert_same(found, expected_of(name), name, 1e-5)


@each(DRAW_ROWS | {"GLS"})  # whose rows are a series
def test_the_order_of_rows_does_not_matter(name):
    X, y = table(name)
    assert_same(
        output(make(name).fit(X[::-1], y[::-1]), new_rows(name)), expected_of(name), name, 1e-3
    )


@each({"RandomFourierFeatures"})  # whose random directions have an entry for each position
def test_the_order_of_columns_does_not_matter(name):
    (X, y), family = table(name), name.removesuffix("Classifier").removesuffix("Regressor")
    model = make(name).set_params(**WITHOUT_CHANCE.get(family, {}))
    found, expected = (output(model.fit(X[list(own)], y), new_rows(name)) for own in ("cab", "abc"))
    if name == "TargetEncoder":  # which keeps the columns as they come
        expected = expected[:, [2, 0, 1]]
    assert_same(found, expected, name, 1e-3)


@each()
def test_new_columns_match_by_name(name):
    assert_same(output(fitted(name), new_rows(name)[list("cab")]), expected_of(name), name, 0)


@each()
def test_a_weight_of_zero_deletes_a_row(name):
    (X, y), (others, their_y) = table(name), table(name, 10, seed=2)
    both = pd.concat([others * 50, X], ignore_index=True)
    model = make(name).fit(both, np.r_[their_y, y], sample_weight=np.arange(100) >= 10)
    assert_same(output(model, new_rows(name)), expected_of(name), name, 1e-7)


@each(DRAW_ROWS | {"GLS", "NearestNeighbors"})  # which lists rows
def test_a_whole_weight_repeats_its_row(name):
    X, y = table(name)
    weight = 1 + np.arange(len(y)) % 3
    rows = np.arange(len(y)).repeat(weight)
    model = make(name)
    if "weight_type" in model.get_params():  # an estimate of the noise counts observations
        model.set_params(weight_type="frequency")
    weighted = output(model.fit(X, y, sample_weight=weight), new_rows(name))
    assert_same(weighted, output(make(name).fit(X.iloc[rows], y[rows]), new_rows(name)), name, 1e-3)


@each()
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])
def test_the_input_is_untouched_and_may_be_read_only(name, form):
    X, y = table(name)
    X, weight = form(X.to_numpy()), 1.0 + np.arange(len(y)) % 3
    is_sparse = scipy.sparse.issparse(X)
    if is_sparse and not make(name).__sklearn_tags__().input_tags.sparse:
        pytest.skip("it takes no sparse input")
    arrays = [y, weight, *((X.data, X.indices, X.indptr) if is_sparse else [X])]
    before = copy.deepcopy(arrays)
    for array in arrays:
        array.setflags(write=False)
    output(make(name).fit(X, y, sample_weight=weight), X)
    assert all(map(np.array_equal, before, arrays))  # kernels that take addresses ignore the flag


@pytest.fixture
def eager_threads(monkeypatch):
    """Three cores, among which even a small table is shared out."""
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(threads, "_LEAST_CHUNK_WORK", 2_000)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def fit_and_predict(name, seed=0, **settings):
    X, y = table(name, 90 if name.startswith("Auto") else 530, seed)
    return output(make(name).set_params(**settings).fit(X, y), X).tobytes()


@each()
def test_threads_change_no_bit_and_may_fit_at_once(name, eager_threads):
    alone = {"n_jobs": 1} if "n_jobs" in make(name).get_params() else {}
    expected = [fit_and_predict(name, seed, **alone) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(functools.partial(fit_and_predict, name), range(3))) == expected


@each()
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_and_predicts(name, eager_threads):
    refitted, predicted = fit_and_predict(name), expected_of(name)
    threads.parallel_map(abs, range(3))  # in case the model left the pool unused
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_and_predict, [name]).get(120) == refitted
        assert np.array_equal(pool.apply_async(expected_of, [name]).get(120), predicted)


@each()
def test_a_file_of_the_first_format_opens_whole(name):
    """Each was fitted to `table(name)`. Its outputs then are the record of what it meant."""
    model = sf.load(RELEASED / f"{name}.surefit")
    with np.load(RELEASED / "outputs.npz") as kept:
        found = output(model, pd.DataFrame(kept["rows"], columns=list("abc")))
        assert_same(found, kept[name], name)


@each()
def test_files_and_pickles_keep_every_bit(name, tmp_path):
    fitted(name).save(tmp_path / "model")
    for model in (sf.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted(name)))):
        assert np.array_equal(output(model, new_rows(name)), expected_of(name))


@each()
def test_threads_can_share_a_model(name):
    model = pickle.loads(pickle.dumps(fitted(name)))  # with nothing prepared yet
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(functools.partial(output, model), [new_rows(name)] * 6))
    assert all(np.array_equal(own, expected_of(name)) for own in found)


@each()
def test_a_row_is_predicted_alone_as_among_others(name):
    assert_same(output(fitted(name), new_rows(name)[3:4]), expected_of(name)[3:4], name)
    assert len(output(fitted(name), new_rows(name)[:0])) == 0


DEGENERATE = {
    "one row": lambda X, y: (X[:1], y[:1]),
    "two rows": lambda X, y: (X[:2], y[[y.argmin(), y.argmax()]]),
    "a constant column": lambda X, y: (X.assign(b=7.0), y),
    "only constants": lambda X, y: (X * 0 + 7, y),
    "a null column": lambda X, y: (X.assign(b=np.nan), y),
    "a constant response": lambda X, y: (X, np.full_like(y, y.max())),
    "an infinity": lambda X, y: (X.assign(b=X.b.where(X.index != 5, np.inf)), y),
}


@each()
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_input_gets_an_answer_or_a_reason(name, case):
    try:
        found = output(make(name).fit(*DEGENERATE[case](*table(name))), new_rows(name))
    except SurefitError:
        return
    assert not np.isnan(found).any()
    assert np.isfinite(found).all() or name == "Conformal"  # which may be honestly unbounded


@each()
def test_no_rows_and_repeated_names_are_refused(name):
    X, y = table(name)
    with pytest.raises(SurefitError, match=r"0 sample|no rows"):
        make(name).fit(X[:0], y[:0])
    with pytest.raises(SurefitError, match="'a'"):
        make(name).fit(X.set_axis(list("aba"), axis=1), y)


def takes_y(name):
    return make(name).__sklearn_tags__().target_tags.required


@each()
def test_a_misaligned_index_is_refused(name):
    X, y = table(name)
    backwards = pd.Series(y)[::-1]
    with pytest.raises(DataError, match="index of sample_weight"):
        make(name).fit(X, y, sample_weight=backwards + 1)
    if takes_y(name):
        with pytest.raises(DataError, match="index of y"):
            make(name).fit(X, backwards)


@each()
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_responses_and_weights_must_be_finite(name, bad, word):
    X, y = table(name)
    spoiled = np.where(X.index == 7, bad, y)
    with pytest.raises(DataError, match=f"sample_weight has .*{word}"):
        make(name).fit(X, y, sample_weight=spoiled + 1)
    if takes_y(name):
        with pytest.raises(DataError, match=f"y has .*{word}"):
            make(name).fit(X, spoiled)


@each({name for name in NAMES if not is_classifier(make(name))})
def test_a_class_of_no_weight_shifts_no_label(name):
    X, y = table(name)
    labels = np.where(X.index < 10, -1, y)
    found = make(name).fit(X, labels, sample_weight=X.index >= 10).predict(X)
    assert np.array_equal(found, make(name).fit(X[10:], y[10:]).predict(X))


@each()
def test_levels_match_by_value_in_any_type(name):
    (X, y), new = table(name), new_rows(name)[:2]
    labels = np.where(y > np.median(y), "oak", np.where(X.index % 3, "ash", "elm"))
    model = make(name).fit(X.assign(g=pd.Categorical(labels)), y)
    expected = output(model, new.assign(g=["oak", "elm"]))
    reordered = pd.Categorical(["oak", "elm"], categories=["yew", "oak", "elm"])
    assert np.array_equal(output(model, new.assign(g=reordered)), expected)
    nullable = X.astype("Int64").assign(g=pd.array(labels, "string"))
    assert_same(output(make(name).fit(nullable, y), new.assign(g=reordered)), expected, name)
    with pytest.warns(UnseenLevelWarning, match="'g'.*'yew'"):
        output(model, new.assign(g="yew"))
