"""Generative and unsupervised models in files, on the command line and in plots."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from sklearn.base import clone
from support import DATA, close, quietly
from typer.testing import CliRunner

import surefit as sf
from surefit._cli.app import app
from surefit.errors import ModelFileError, SurefitError

PENGUINS = sf.load_example("penguins").dropna()
SIZES = "~ bill_length_mm + bill_depth_mm + flipper_length_mm"
MODELS = {
    "multinomial-nb": sf.MultinomialNB(formula=f"species {SIZES} + island"),
    "bernoulli-nb": sf.BernoulliNB(formula="species ~ island + sex"),
    "gaussian-nb": sf.GaussianNB(formula=f"species {SIZES}"),
    "lda": sf.LinearDiscriminantAnalysis(formula=f"species {SIZES} + sex"),
    "qda": sf.QuadraticDiscriminantAnalysis(formula=f"species {SIZES}"),
    "kmeans": sf.KMeans(formula=SIZES),
    "mixture": sf.GaussianMixture("bic", formula=SIZES),
    "bayesian-mixture": sf.BayesianGaussianMixture(3, formula=SIZES),
    "pca": sf.PCA(0.99, formula=SIZES),
    "ppca": sf.ProbabilisticPCA(2, formula=SIZES),
    "ica": sf.ICA(2, formula=SIZES),
}


def outputs(model, rows=PENGUINS):
    return (model.predict_proba if hasattr(model, "predict_proba") else model.transform)(rows)


def fitted(kind):
    with quietly():
        return clone(MODELS[kind]).fit(PENGUINS)


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.mark.parametrize("kind", MODELS)
def test_a_saved_model_gives_the_same_bits_and_a_damaged_one_is_refused(kind, tmp_path):
    model, path = fitted(kind), tmp_path / "model"
    model.save(path)
    assert np.array_equal(outputs(sf.load(path)), outputs(model))
    whole = model._fitted
    for name, value in vars(whole).items():
        if isinstance(value, np.ndarray) and value.ndim == 2:
            model._fitted = dataclasses.replace(whole, **{name: value[:, 1:]})
            model.save(path)
            with pytest.raises(ModelFileError):
                sf.load(path)


@pytest.mark.parametrize("kind", MODELS)
def test_rows_that_are_dropped_get_no_result(kind):
    with quietly():
        model = clone(MODELS[kind]).set_params(missing="drop").fit(PENGUINS)
        found = outputs(model, PENGUINS.head(2).assign(bill_depth_mm=np.nan))
    assert np.isnan(found).all() == (kind != "bernoulli-nb")


def test_format_1_still_opens():
    """The expected values are scikit-learn's, for the same models."""
    expected = json.loads((DATA / "format_1" / "expected_matrix_models.json").read_text())
    for name, case in expected.items():
        model = sf.load(DATA / "format_1" / f"{name}.surefit")
        found = getattr(model, case["method"])(PENGUINS.iloc[::40])
        close(abs(found), np.abs(case["values"]), 1e-6, 1e-9)


@pytest.mark.parametrize("kind", MODELS)
def test_the_command_line(kind, tmp_path):
    data, saved, out = (tmp_path / name for name in ("data.csv", "model", "out.csv"))
    PENGUINS.to_csv(data, index=False)
    model = fitted(kind)
    count = getattr(model, "n_components", None)
    flags = ["--formula", model.formula, *(["--n-components", count] if count else [])]
    done = run("fit", data, "--model", kind, "--out", saved, *flags)
    assert f"{type(model).__name__}: 333 rows" in done.stdout, done.stderr
    assert run("predict", saved, data, "--out", out).exit_code == 0
    written = pd.read_csv(out)
    if kind == "kmeans":
        assert np.array_equal(written.cluster, model.labels_)
    else:
        close(written.filter(regex="probability|component"), outputs(model), atol=1e-12)


@pytest.mark.parametrize("flags", [["multinomial-nb"], ["linear-svm"], ["glm", "--alpha", 0.01]])
def test_text_on_the_command_line(flags, tmp_path):
    data, saved, new = (tmp_path / name for name in ("data.csv", "model", "new.csv"))
    data.write_text("body,label\n" + "win cash now,spam\nlunch at noon,ham\n" * 5)
    new.write_text("body,id\nfree cash,1\nlate lunch,2\n")
    done = run(
        "fit", data, "--target", "label", "--text", "body", "--out", saved, "--model", *flags
    )
    assert done.exit_code == 0, done.stderr
    lines = run("predict", saved, new).stdout.replace('"', "").splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["spam", "ham"]
    assert "no response" in run("fit", data, "--target", "label", "--model", "pca").stderr


def test_plots_show_the_models_numbers():
    pca, mixture = fitted("pca"), fitted("mixture")
    ax = sf.plot.scree(pca, ax=Figure().subplots())
    close([bar.get_height() for bar in ax.patches], pca.explained_variance_ratio_)
    ax = sf.plot.biplot(pca, PENGUINS, ax=Figure().subplots())
    close(ax.collections[0].get_offsets(), pca.transform(PENGUINS)[:, :2])
    ax = sf.plot.bic(mixture, ax=Figure().subplots())
    close(ax.lines[0].get_ydata(), list(mixture.bics_.values()))
    ax = sf.plot.clusters(mixture, PENGUINS, level=0.8, ax=Figure().subplots())
    rows, labels = mixture.sample(20_000)
    close(Path(ax.lines[0].get_xydata()).contains_points(rows[labels == 0, :2]).mean(), 0.8, 0.03)
    assert len(sf.plot.clusters(fitted("kmeans"), PENGUINS, ax=Figure().subplots()).lines) == 8
    with pytest.raises(SurefitError, match="needs a PCA"):
        sf.plot.scree(mixture)
