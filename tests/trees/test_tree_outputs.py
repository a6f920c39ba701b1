"""Tree models outside Python: model files, the command line and pictures."""

import copy
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold
from support import DATA, close, mixed_frame, quietly
from typer.testing import CliRunner

import surefit as sf
from surefit._cli.app import app
from surefit.errors import ModelFileError, SurefitError

FRAME = mixed_frame().assign(x=lambda d: d.x.where(d.e > 0.7), site=lambda d: d.z.round(2))
TERMS = "x + g + C(site) + I(z * e)"
MODELS = [
    sf.DecisionTreeRegressor(formula=f"normal ~ {TERMS}", ccp_alpha="cv", cv=KFold(3)),
    sf.DecisionTreeClassifier(formula=f"label ~ {TERMS}", max_depth=4),
    sf.RandomForestRegressor(30, formula=f"normal ~ {TERMS}", oob_score=True),
    sf.RandomForestClassifier(3, formula=f"label ~ {TERMS}", random_state=np.random.RandomState(0)),
    sf.AdaBoostClassifier(5, formula=f"binary ~ {TERMS}", weights="w"),
]


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_loaded_model_is_the_same(model):
    model = clone(model).fit(FRAME)
    model.save("model")
    loaded = sf.load("model")
    assert np.array_equal(outputs(loaded, FRAME), outputs(model, FRAME))
    assert loaded.contributions(FRAME).equals(model.contributions(FRAME))
    for name in ("feature_importances_", "oob_score_", "ccp_alpha_", "estimator_weights_"):
        assert np.array_equal(getattr(loaded, name, 0), getattr(model, name, 0))
    if hasattr(model, "rules"):
        assert loaded.rules() == model.rules()
    assert outputs(loaded.fit(FRAME), FRAME).shape == outputs(model, FRAME).shape


def test_format_1_trees_still_open():
    """The expected values are scikit-learn's, for the same models."""
    expected = json.loads((DATA / "format_1" / "expected_trees.json").read_text())
    for name, case in expected.items():
        model = sf.load(DATA / "format_1" / f"{name}.surefit")
        rows = sf.load_example("penguins").dropna().iloc[::40]
        close(getattr(model, case["method"])(rows), case["values"], atol=1e-12)


def with_member(name, content):
    with zipfile.ZipFile("model") as old, zipfile.ZipFile("edited", "w") as new:
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member))
    return "edited"


def use_or_refuse(path):
    """Whether the file was refused. Any other failure escapes."""
    try:
        with quietly(), np.errstate(all="ignore"):
            model = sf.load(path)
            assert len(outputs(model, FRAME)) == len(model.contributions(FRAME)) == len(FRAME)
            assert len(model.feature_importances_) == model.n_features_in_
            if hasattr(model, "rules"):
                model.rules()
    except SurefitError:
        return True
    return False


@pytest.mark.parametrize("model", [MODELS[1], MODELS[3], MODELS[4]], ids=lambda m: type(m).__name__)
def test_an_edited_file_is_refused_or_works(model):
    clone(model).fit(FRAME).save("model")
    rng, refusals = np.random.default_rng(0), []
    with zipfile.ZipFile("model") as archive:
        manifest = json.loads(archive.read("model.json"))
        arrays = {name: np.load(archive.open(name)) for name in archive.namelist()[1:]}
    for name, array in arrays.items():
        edits = [array[:-1], array[None], array.astype(np.int16 if array.dtype != float else "f4")]
        for value in (-2, 0, 100, np.nan if array.dtype == float else 2**31 - 1) * (array.size > 0):
            edits.append(edited := array.copy())
            edited.flat[rng.integers(min(array.size, 4))] = np.array(value).astype(array.dtype)
        for edited in edits:
            np.save(content := io.BytesIO(), edited)
            refusals.append(use_or_refuse(with_member(name, content.getvalue())))
    for key, value in (("classes", []), ("classes", [1, 2, 3, 4]), ("class_dtype", "V0x")):
        edited = copy.deepcopy(manifest)
        edited["fitted"]["dict"][key] = value
        with pytest.raises(ModelFileError):
            sf.load(with_member("model.json", json.dumps(edited)))
    assert np.mean(refusals) > 0.5


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


@pytest.mark.parametrize(
    ("flags", "model", "printed"),
    [
        (
            "tree --target label --max-leaves 4",
            sf.DecisionTreeClassifier(max_leaf_nodes=4),
            "Rules",
        ),
        ("tree --target normal --ccp-alpha cv", sf.DecisionTreeRegressor(ccp_alpha="cv"), "all: "),
        ("forest --target binary", sf.RandomForestClassifier(), "Out-of-bag accuracy: 0."),
        (
            "forest --target normal --groups h --n-estimators 40 --random-state 3",
            sf.RandomForestRegressor(40, groups="h", random_state=3),
            "40 trees",
        ),
        ("boosting --target label", sf.GradientBoostingClassifier(), "Held-out loss"),
        (
            "boosting --target count --exposure e",
            sf.GradientBoostingRegressor("poisson", exposure="e"),
            "%  x",
        ),
        (
            "boosting --target amount --family quantile --quantile 0.9 --n-estimators 9",
            sf.GradientBoostingRegressor("quantile", quantile=0.9, n_estimators=9),
            "300 rows",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_commands_fit_what_the_library_does(flags, model, printed):
    target = flags.split()[2]
    frame = FRAME[["x", "g", "h", "e", target]].round(4)
    frame.to_csv("data.csv", index=False)
    assert printed in run("fit", "data.csv", "--out", "model", "--model", *flags.split()).stdout
    written = pd.read_csv(io.StringIO(run("predict", "model", "data.csv").stdout))
    expected = outputs(model.fit(frame, target), frame).reshape(300, -1)
    close(written.iloc[:, int(is_classifier(model)) :], expected, atol=1e-12)


def test_the_advice_on_a_total_names_a_flag_that_mends_it():
    frame = FRAME[["z"]].assign(y=np.random.default_rng(0).lognormal(0, 2, 300))
    frame.to_csv("data.csv", index=False)
    line = "fit data.csv --target y --model boosting --family gamma --n-estimators 60 --out model"
    assert "Pass --balance to scale them to it." in run(*line.split()).stderr
    assert not run(*line.split(), "--balance").stderr
    close(sf.load("model").predict(frame).sum(), frame.y.sum(), 1e-9)


def test_the_printed_loss_is_that_of_the_kept_round():
    """Under a trend, that need not be the least."""
    random, year = np.random.default_rng(2), np.arange(3000) // 300
    x = random.normal(size=3000) - 0.4 * (year >= 5)
    frame = pd.DataFrame({"x": x, "year": year, "y": x + year + random.normal(size=3000)})
    frame.to_csv("data.csv", index=False)
    line = "fit data.csv --target y --model boosting --time year --out m"
    printed = run(*line.split()).stdout
    model = sf.load("m")
    kept = model.validation_loss_[model.n_estimators_ - 1]
    assert kept > 1.001 * model.validation_loss_.min() and f"loss: {kept:.6g}" in printed


def test_levels_match_across_formats():
    pd.DataFrame({"zone": [1, 2, 3] * 5, "y": [5.0, 7, 5] * 5}).to_parquet("data.parquet")
    run("fit", "data.parquet", "--model", "tree", "--formula", "y ~ C(zone)", "--out", "model")
    pd.DataFrame({"zone": [2.0, 3.0]}).to_csv("new.csv", index=False)
    assert run("predict", "model", "new.csv").stdout.split() == ["prediction", "7", "5"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("forest --alpha 1", "--alpha does not apply to --model forest"),
        ("tree --exposure e", "--exposure does not apply to --model tree"),
        ("glm --max-depth 3", "--max-depth does not apply to --model glm"),
        ("forest --family poisson", "Use --model boosting"),
        ("tree --max-leaves 1", "--max-leaves 1 must be"),
        ("tree --ccp-alpha best", "--ccp-alpha best must be"),
        ("tree --missing impute", "--missing impute is not one of"),
        ("forest --groups sight", "Did you mean 'site'"),
    ],
)
def test_flags_that_do_not_apply_are_refused(flags, message):
    FRAME.to_csv("data.csv", index=False)
    refusal = run("fit", "data.csv", "--target", "count", "--model", *flags.split(), status=1)
    assert message in refusal.stderr


@pytest.mark.parametrize("inches", [(12, 8), (4, 3)])
def test_a_picture_has_a_box_for_each_node_and_none_overlap(inches):
    frame = FRAME.rename(columns={"x": r"$\bad{$"})
    model = sf.DecisionTreeRegressor().fit(frame[[r"$\bad{$", "g", "z"]], frame.normal)
    canvas = FigureCanvasAgg(figure := Figure(inches))
    ax = sf.plot.tree(model, ax=figure.add_subplot())
    canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert len(boxes) == len(model.nodes(3))
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert any(r"$\bad{$ <=" in text.get_text() for text in ax.texts)
    with pytest.raises(SurefitError, match="max_depth"):
        sf.plot.tree(model, None)
    with pytest.raises(SurefitError, match="single decision tree"):
        sf.plot.tree(sf.RandomForestRegressor())
