"""The model file opens whole, or is refused with a reason."""

import contextlib
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from model_files import edits, manifest_of, npy, rewritten
from support import DATA, close, mixed_frame, quietly
from test_every_estimator import NAMES, RELEASED, new_rows, output

import surefit as sf
from surefit._base import model_file
from surefit.errors import ModelFileError, SurefitError

FRAME = mixed_frame()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.surefit"
    sf.GLM("poisson", formula="count ~ s(x) + g:poly(z, 2) + g*h", exposure="e").fit(FRAME).save(
        path
    )
    return path


def test_format_1_still_opens():
    """The expected values are R's, for the same models."""
    expected = json.loads((DATA / "format_1" / "expected.json").read_text())
    for name, case in expected.items():
        model, table = sf.load(DATA / "format_1" / f"{name}.surefit"), sf.load_example(case["data"])
        predict = getattr(model, "predict_proba", model.predict)
        close(predict(table.head(3)), case["fitted"], 1e-6)
        close(model.summary().deviance, case["deviance"], 1e-7)


def test_cut_or_flipped_files_are_refused(saved, tmp_path):
    whole, rng, expected = (
        saved.read_bytes(),
        np.random.default_rng(0),
        sf.load(saved).predict(FRAME),
    )
    refused = 0
    for position in rng.integers(0, len(whole), 150):
        flipped = whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :]
        for damaged in (whole[:position], flipped):
            (tmp_path / "damaged").write_bytes(damaged)
            try:
                assert np.array_equal(sf.load(tmp_path / "damaged").predict(FRAME), expected)
            except ModelFileError:
                refused += 1
    assert refused > 200


def assert_refused_or_working(path, rows, count, folder):
    every = [edit for edit in edits(path) if edit[0].startswith("fitted")]
    for chosen in np.random.default_rng(0).choice(len(every), count, replace=False):
        description, changes = every[chosen]
        with quietly(), np.errstate(all="ignore"), contextlib.suppress(SurefitError):
            found = output(sf.load(rewritten(path, folder / "edited", changes)), rows)
            assert len(found) == len(rows), description


def test_an_edited_formula_model_is_refused_or_works(saved, tmp_path):
    assert_refused_or_working(saved, FRAME, 600, tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_file_of_any_class_is_refused_or_works(name, tmp_path):
    assert_refused_or_working(RELEASED / f"{name}.surefit", new_rows(name), 60, tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        npy(np.array([print], object)),
        npy(np.zeros(10**6)),
        npy(np.zeros(3)).replace(b"(3,), } ", b"(9999,)}"),
    ],
    ids=["pickled", "inflating", "lying header"],
)
def test_bad_arrays_are_refused(saved, tmp_path, content):
    with pytest.raises(ModelFileError, match="damaged"):
        sf.load(rewritten(saved, tmp_path / "bad", {"arrays/0.npy": content}, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize(
    ("text", "compression", "reason"),
    [
        ("[" + "[]," * 3_000_000 + "[]]", zipfile.ZIP_DEFLATED, "too many values"),
        ("[" * 100_000, zipfile.ZIP_STORED, "damaged"),
        ("{}", zipfile.ZIP_BZIP2, "unknown method"),
    ],
    ids=["many values", "deep", "bzip2"],
)
def test_manifests_that_would_swell_are_refused(saved, tmp_path, text, compression, reason):
    with pytest.raises(ModelFileError, match=reason):
        sf.load(rewritten(saved, tmp_path / "bad", {"model.json": text}, compression))


def test_a_model_too_large_to_open_is_not_saved(saved, tmp_path, monkeypatch):
    model = sf.load(saved)
    monkeypatch.setattr(model_file, "_MOST_MANIFEST_BYTES", 1000)
    with pytest.raises(ModelFileError, match="larger than"):
        sf.load(saved)
    with pytest.raises(ModelFileError, match="Cannot save this GLM"):
        model.save(tmp_path / "large")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"version": 99}, {"estimator": "load_example"}])
def test_unknown_versions_and_classes_are_refused(saved, tmp_path, change):
    manifest = json.dumps(manifest_of(saved) | change)
    with pytest.raises(ModelFileError, match="Upgrade"):
        sf.load(rewritten(saved, tmp_path / "newer", {"model.json": manifest}))


def test_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    model = sf.load(saved)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


@pytest.mark.parametrize("labels", [[True, False], [3, 7], [0.0, 2.0], ["é", "007"]])
def test_labels_keep_their_type(labels, tmp_path):
    y = np.array(labels)[FRAME.binary]
    sf.LogisticRegression().fit(FRAME[["x"]], y).save(tmp_path / "model")
    classes = sf.load(tmp_path / "model").classes_.tolist()
    assert list(map(repr, classes)) == list(map(repr, sorted(labels)))


OPEN_EACH_ALONE = """
import os, sys, surefit
load = surefit.load
for path in sys.argv[1:]:
    if not os.fork():
        load(path)
        os._exit(0)
    assert os.wait()[1] == 0, path
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="a new interpreter for each file is too slow")
def test_files_open_before_their_classes_are_imported(tmp_path):
    wrapped = sf.Calibrated(sf.DecisionTreeClassifier(formula="binary ~ x")).fit(FRAME)
    wrapped.save(tmp_path / "wrapped")
    paths = [tmp_path / "wrapped", *(DATA / "format_1").glob("*.surefit")]
    subprocess.run([sys.executable, "-c", OPEN_EACH_ALONE, *paths], check=True)
