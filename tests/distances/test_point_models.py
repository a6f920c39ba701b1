"""What holds for all kernel models and neighbours: invariances, tables, files and commands."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from model_files import manifest_of, places, rewritten
from sklearn.base import clone, is_classifier
from support import DATA, close, mixed_frame, quietly
from typer.testing import CliRunner

import surefit as sf
from surefit._cli.app import app
from surefit.errors import DataError, ModelFileError, SurefitError, UnseenLevelWarning
from surefit.kernels import RBF, Linear

FRAME = mixed_frame(150)
X = FRAME[["x", "g", "z", "h"]]
MODELS = [
    sf.SVC(tol=1e-10),
    sf.SVC(kernel="poly", tol=1e-10),
    sf.LinearSVC(tol=1e-12),
    sf.KernelRidge(),
    sf.KernelRidge(0.01, kernel=RBF() + 0.1 * Linear()),
    sf.KernelRidge(approximation=sf.RandomFourierFeatures(40)),
    sf.GaussianProcessRegressor("matern"),
    sf.KNeighborsClassifier("cv"),
    sf.KNeighborsRegressor(weights="distance", metric="manhattan"),
    sf.LocallyWeightedRegression(),
    sf.SVC(probability=True, tol=1e-10),
]
RANDOM = [
    sf.SVC(probability=True, class_weight={"a": 2}),
    sf.SVC(approximation="nystroem", n_components=20),
    sf.GaussianProcessRegressor(approximation="fourier", n_components=20),
    sf.Nystroem(20),
    sf.RandomFourierFeatures(20),
    sf.NearestNeighbors(),
]


def fitted(model, data=X, rows=slice(None), weight=None):
    y = FRAME["label" if is_classifier(model) else "normal"].to_numpy()
    return clone(model).fit(data.iloc[rows], y[rows], weight)


def output(model, data=X):
    names = ("predict_proba", "decision_function", "predict", "transform", "kneighbors")
    return np.asarray(getattr(model, next(name for name in names if hasattr(model, name)))(data))


@pytest.mark.parametrize("model", MODELS)
def test_units_origins_and_column_order_do_not_matter(model):
    moved = X.assign(x=X.x * 1e-12, z=(X.z + 1e4) * 1e9)
    new = X.assign(x=X.x + 0.1)
    moved_new = moved.assign(x=new.x * 1e-12).iloc[:, ::-1]
    close(output(fitted(model, moved), moved_new), output(fitted(model), new), 0, 1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_weights_repeat_and_delete_rows(model):
    weight, new = np.arange(len(X)) % 4, X.assign(x=X.x + 0.1)
    repeated = fitted(model, rows=np.arange(len(X)).repeat(weight))
    close(output(fitted(model, weight=weight), new), output(repeated, new), 0, 1e-5)


@pytest.mark.parametrize("model", [m for m in MODELS if not is_classifier(m)])
def test_the_targets_unit_does_not_matter(model):
    scaled = clone(model).fit(X, 1e-9 * (FRAME.normal + 1e3)).predict(X)
    close(1e9 * scaled - 1e3, output(fitted(model)), 0, 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        sf.SVC(),
        sf.SVC(approximation="fourier", n_components=200),
        sf.LinearSVC(loss="hinge"),
        sf.KernelRidge(approximation="nystroem", n_components=200),
        sf.KNeighborsClassifier("cv"),
        sf.LocallyWeightedRegression(2.0),
    ],
)
def test_same_bits_on_any_number_of_threads(model):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(5000, 13))
    y = np.digitize(data[:, 0] + data[:, 1] * data[:, 2], [-0.5, 0.5])
    one, two = (clone(model).set_params(n_jobs=n).fit(data, y) for n in (1, 2))
    assert np.array_equal(output(one, data[:500]), output(two, data[:500]))


@pytest.mark.parametrize("n_levels", [3, 120])
def test_factors_are_indicators_and_an_unseen_level_is_their_mean(n_levels):
    data = pd.DataFrame({"g": [f"{k % n_levels:03}" for k in range(150)], "x": FRAME.x + 1e6})
    by_hand = np.c_[
        pd.get_dummies(data.g).to_numpy(float), (FRAME.x - FRAME.x.mean()) / FRAME.x.std(ddof=0)
    ]
    model, plain = (sf.KernelRidge(0.01, standardize=s) for s in ("auto", False))
    model.fit(data, FRAME.normal), plain.fit(by_hand, FRAME.normal)
    data.loc[1, "g"], by_hand[1, :-1] = "new", by_hand[:, :-1].mean(axis=0)
    with pytest.warns(UnseenLevelWarning, match="'new'"):
        close(model.predict(data), plain.predict(by_hand), 0, 1e-7)


@pytest.mark.parametrize("model", MODELS[:5] + MODELS[6:9])
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_and_dense_rows_agree(model, standardize):
    sparse = scipy.sparse.random(150, 300, 0.04, "csr", rng=0)
    sparse.indices[:2], sparse.data[:2] = sparse.indices[1::-1].copy(), sparse.data[1::-1].copy()
    model = clone(model).set_params(standardize=standardize)
    y = FRAME["label" if is_classifier(model) else "normal"]
    trained = clone(model).fit(sparse, y)
    close(output(trained, sparse.toarray()), output(trained, sparse), 0, 1e-9)
    if not standardize:
        close(output(model.fit(sparse.toarray(), y), sparse), output(trained, sparse), 0, 1e-5)


@pytest.mark.parametrize(
    ("model", "chosen"),
    [
        (sf.KernelRidge(gamma=20.0), "alpha_"),
        (sf.KNeighborsRegressor("cv"), "n_neighbors_"),
        (sf.LocallyWeightedRegression(degree=0), "bandwidth_"),
    ],
)
def test_tuning_holds_out_whole_groups(model, chosen):
    """Each group is one noisy row, twice over. Only a leak makes a rough fit look good."""
    data = FRAME[["x", "z"]].assign(y=np.random.default_rng(1).normal(size=150), id=range(150))
    model, data = clone(model).set_params(formula="y ~ x + z"), pd.concat([data, data])
    data["x"] += np.linspace(0, 1e-6, len(data))  # exact copies are held out together anyway
    leaky = getattr(model.fit(data), chosen)
    assert getattr(model.set_params(groups="id").fit(data), chosen) > 5 * leaky


@pytest.mark.parametrize("model", MODELS[:1] + RANDOM[-2:])
def test_missing_values(model):
    gappy = X.assign(x=X.x.mask(X.index == 3))
    with pytest.raises(DataError, match="'x' has 1 missing value"):
        fitted(model, gappy)
    assert np.isfinite(
        output(fitted(clone(model).set_params(missing="impute"), gappy), gappy)
    ).all()


@pytest.mark.parametrize("model", MODELS + RANDOM)
def test_files_and_pickles_predict_the_same_bits(model, tmp_path):
    model = fitted(model)
    expected = output(model)
    model.save(tmp_path / "model")
    for copied in (sf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(output(copied), expected)
    assert np.array_equal(output(fitted(sf.load(tmp_path / "model"))), expected)


@pytest.mark.parametrize("model", MODELS + RANDOM)
def test_one_row_or_none(model):
    model = fitted(model)
    axis = int(isinstance(model, sf.NearestNeighbors))
    close(output(model, X[:1]), output(model).take([0], axis), 1e-9, 1e-12)
    assert output(model, X[:0]).shape[axis] == 0


def test_a_function_cannot_be_saved(tmp_path):
    with pytest.raises(ModelFileError, match="never code"):
        fitted(sf.KernelRidge(kernel=lambda a, b: a @ b.T)).save(tmp_path / "model")


def test_format_1_still_opens():
    """The expected values are scikit-learn's, for the same models."""
    new = sf.load_example("penguins").dropna().iloc[[1, 150, 300]]
    for name, case in json.loads((DATA / "format_1/expected_kernels.json").read_text()).items():
        model = sf.load(DATA / "format_1" / f"{name}.surefit")
        close(getattr(model, case["method"])(new), case["expected"], 1e-7, 1e-5)


@pytest.mark.parametrize("model", [MODELS[k] for k in (2, 6, 7, 9)] + RANDOM[:1] + RANDOM[3:4])
def test_a_damaged_file_gives_a_clear_error_or_a_working_model(model, tmp_path):
    fitted(model).save(saved := tmp_path / "model")
    manifest, rng = manifest_of(saved), np.random.default_rng(0)
    for *parents, key in places(manifest["fitted"], ("fitted",)):
        if "inputs" in parents:
            continue
        edited = node = copy.deepcopy(manifest)
        for parent in parents:
            node = node[parent]
        values = [None, -1, 10**9, "x", [], {"array": f"arrays/{rng.integers(10)}.npy"}]
        node[key] = values[rng.integers(len(values))]
        path = rewritten(saved, tmp_path / "edited", {"model.json": json.dumps(edited)})
        try:
            with quietly():
                assert len(output(sf.load(path))) == len(X)
        except SurefitError:
            pass


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        (
            "svm --C 2 --kernel laplacian --probability",
            sf.SVC(2, kernel="laplacian", probability=True),
        ),
        (
            "svm --approximation fourier --n-components 40",
            sf.SVC(approximation="fourier", n_components=40),
        ),
        ("linear-svm", sf.LinearSVC()),
        ("kernel-ridge --gamma 0.1 --alpha cv", sf.KernelRidge(gamma=0.1)),
        ("gp", sf.GaussianProcessRegressor()),
        ("knn --n-neighbors cv", sf.KNeighborsClassifier("cv")),
        ("knn --n-neighbors 3 --metric cosine", sf.KNeighborsRegressor(3, metric="cosine")),
        ("local --bandwidth 2", sf.LocallyWeightedRegression(2.0)),
    ],
)
def test_the_command_line(flags, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = "label" if is_classifier(model) else "normal"
    FRAME[[*X, target]].to_csv("data.csv", index=False)
    command = f"fit data.csv --target {target} --out model --model {flags}"
    assert f"{type(model).__name__}: 150 rows" in CliRunner().invoke(app, command).stdout
    assert CliRunner().invoke(app, "predict model data.csv --out out.csv").exit_code == 0
    pd.testing.assert_series_equal(
        pd.read_csv("out.csv").prediction, pd.Series(fitted(model).predict(X), name="prediction")
    )


def test_the_command_line_names_a_response_of_the_wrong_kind(tmp_path):
    FRAME[["x", "normal"]].to_csv(path := tmp_path / "data.csv", index=False)
    result = CliRunner().invoke(app, ["fit", str(path), "--target", "normal", "--model", "svm"])
    assert result.exit_code == 1 and "--family multinomial for classes" in result.stderr
