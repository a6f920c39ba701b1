"""The command line, on files as people save them."""

import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import close, mixed_frame
from typer.testing import CliRunner

import surefit as sf
from surefit._cli.app import app

FRAME = (
    mixed_frame(60)[["x", "g", "e", "count"]]
    .round(3)
    .assign(pay=lambda d: np.round(d.e * 3000.37, 2))
)
CLEAN = FRAME.to_csv(index=False)
FIT = ["--target", "count", "--exposure", "e", "--family", "poisson", "--model", "glm"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def named(arguments):
    """These tests are of the linear model; test_auto.py has the automatic choice."""
    is_unnamed = arguments[0] == "fit" and "--model" not in arguments
    return [*arguments, *["--model", "glm"] * is_unnamed]


def run(*arguments):
    result = CliRunner().invoke(app, named(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def refusal(*arguments):
    result = CliRunner().invoke(app, named(arguments), catch_exceptions=False)
    assert result.exit_code == 1
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert "bug" not in line
    return line


def write(content, name="data.csv"):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def predictions(*arguments):
    return pd.read_csv(io.StringIO(run("predict", "model", *arguments).stdout))


@pytest.mark.parametrize(
    ("content", "name", "flags"),
    [
        (CLEAN, "data [1].csv", []),
        (FRAME.to_parquet(), "data.parquet", []),
        (FRAME[::-1].iloc[np.r_[1:60, 0]].to_parquet(), "indexed.parquet", []),
        (gzip.compress(CLEAN.encode()), "data.csv.gz", []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "data.csv", []),
        (FRAME.to_csv(index=False, sep="\t"), "data.tsv", []),
        (FRAME.to_csv(index=False, sep=";", decimal=","), "data.csv", []),
        (FRAME.to_csv(index=False, quoting=1), "data.csv", []),
        (FRAME.to_csv(), "with index.csv", []),
        (FRAME.assign(pay=FRAME.pay.map("{:,.2f}".format)).to_csv(index=False), "data.csv", []),
        ("\n" + CLEAN.replace(",", " , ").replace("\n", "\n\n"), "data.csv", []),
        ("Claims, 2024\n" + CLEAN, "data.csv", ["--skip-rows", "1"]),
        (CLEAN.encode("utf-16"), "data.csv", ["--encoding", "utf-16"]),
    ],
    ids=range(13),
)
def test_files_give_the_librarys_result(content, name, flags):
    expected = sf.GLM("poisson", exposure="e").fit(FRAME, "count")
    assert "rate ratio" in run("fit", write(content, name), *FIT, "--out", "model", *flags).stdout
    close(sf.load("model").coef_, expected.coef_)
    close(np.sort(predictions(name, *flags).prediction), np.sort(expected.predict(FRAME)))
    close(predictions(write(CLEAN), "--rate").prediction, expected.predict(FRAME, exposure=1))


def test_types_come_from_every_row():
    x = np.r_[np.arange(150_000) % 7, 1.6]
    write("x,y\n" + "".join(f"{v:g},{2 * v:g}\n" for v in x))
    run("fit", "data.csv", "--target", "y", "--out", "model")
    close(predictions("data.csv").prediction, 2 * x, 1e-12, 1e-12)


def test_classifier_output():
    penguins = sf.load_example("penguins")
    penguins.to_csv("data.csv", index=False, na_rep="NA")
    run(
        "fit",
        "data.csv",
        "--formula",
        "species ~ body_mass_g",
        "--missing",
        "drop",
        "--out",
        "model",
    )
    assert (
        "No prediction for 2 rows" in run("predict", "model", "data.csv", "--out", "out.csv").stderr
    )
    found = pd.read_csv("out.csv")
    assert list(found) == [
        "prediction",
        *(f"probability_{s}" for s in ("Adelie", "Chinstrap", "Gentoo")),
    ]
    assert found.prediction.isna().tolist() == penguins.body_mass_g.isna().tolist()
    close(
        found.dropna().iloc[:, 1:].mean(),
        penguins.dropna(subset="body_mass_g").species.value_counts(True).sort_index(),
    )


def test_codes_keep_their_zeros():
    run("fit", write("zip,y\n007,1\n120,5\n007,1\n120,5\n"), "--target", "y", "--out", "model")
    close(predictions(write("zip\n120\n")).prediction, [5])
    close(predictions(write("zip\n007\n")).prediction, [1])


LEVELS = {
    "padded text": ["WD ", "New", "Oth"],
    "NA as a code": ["NA", "EU", None],
    "codes with a null": [1.0, 2.0, None],
    "versions": ["1.1", "1.10", "2"],
    "float32": np.array([0.1, 0.2, 0.7], np.float32),
    "booleans": [True, False, None],
    "dates": pd.to_datetime(["2020-01-01", "2020-02-01", "2021-01-01"]),
    "two lines": ["High St\nLeeds, UK", "a", "b"],
}


@pytest.mark.parametrize("name", LEVELS)
@pytest.mark.parametrize(
    "flags", [["--formula", "y ~ C(g)"], ["--target", "y", "--categorical", "g"]]
)
def test_levels_match_across_formats(name, flags):
    frame = pd.DataFrame({"g": LEVELS[name], "y": [1.5, 5, 20]}).iloc[[0, 1, 2, 0, 1, 2]]
    files = [write(frame.to_csv(index=False)), write(frame.to_parquet(), "data.parquet")]
    for training in files:
        run("fit", training, *flags, "--out", "model")
        for new in files:
            close(predictions(new).prediction, frame.y)


def test_decimal_mark_is_judged_from_the_whole_file():
    text = "a\tz\ty\n1.250\t3,5\t1250\n2.500\t1,5\t2500\n4.000\t2,5\t4000\n"
    run("fit", write(text), "--formula", "y ~ a", "--out", "model")
    close(sf.load("model").coef_, [1])


def test_dates_written_as_numbers():
    text = "day,y\n20200131,0\n20200201,1\n20200301,30\n"
    run("fit", write(text), "--target", "y", "--date-format", "%Y%m%d", "--out", "model")
    close(predictions(write("day\n2020-02-10 00:00:00 UTC\n")).prediction, [10])


def test_blank_line_in_a_lone_column_is_a_row():
    run(
        "fit", write("x,y\n1,2\n2,4\n4,8\n"), "--target", "y", "--missing", "drop", "--out", "model"
    )
    close(predictions(write("x\n1\n\n3\n")).prediction, [2, np.nan, 6])


def test_dates():
    text = "day,y\n01/02/2024,0\n03/02/2024,2\n01/03/2024,29\n"
    assert "--date-format" in refusal("fit", write(text), "--target", "y")
    run("fit", "data.csv", "--target", "y", "--date-format", "%d/%m/%Y", "--out", "model")
    close(predictions(write("day\n2024-02-11\n")).prediction, [10])


def test_labels_are_inert_in_a_spreadsheet():
    run("fit", write("x,y\n1,=1+1\n2,=1+1\n3,b\n1,b\n4,b\n"), "--target", "y", "--out", "model")
    assert set(predictions("data.csv").prediction) == {"'=1+1", "b"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3\n4,5\n", "data row 2 has 1 field"),
        ("x,y\n1,2\n2,3,4\n5,6,7\n8,9,1\n", "data row 2 has 3 fields"),
        ("My title\nx,y\n1,2\n", "--skip-rows"),
        ('y,g\n1,a\n2,"b\n3,c\n4,d\n', "quote that is not closed"),
        ('g,y\n"big,1\n"small",2\nz,3\n', "line 2 has a quote that is not closed"),
        ('g,y\na,1\n",2\n",3\nb,4\n', "data row 2 has a quote that is not closed"),
        ('x,b,y\n1.250,"1,2",1\n2.500,"2,3",3\n', "--decimal"),
        ("x,y\n1.5,1\n<0.1,2\n2.5,2\n<0.1,1\n", "holds '<0.1'"),
        ("g,y\na,1\nb,2\nTotal,3\n", "labelled 'Total'"),
        ("x,z,y\n1,,2\n2,,3\n", "'z' is empty"),
        ("x,y\n1,2\n12 kg,3\n4,5\n", "'x', data row 2, holds '12 kg'"),
        ("x,y\n$1,2\n$2,3\n$4,5\n", "'x', data row 1, holds '$1'"),
        ("x,y\n1,2\n3,#DIV/0!\n4,5\n", "'y', data row 2"),
        ("x;y\n1.250;2\n3.100;4\n", "--decimal"),
        (
            "x,y\n1,2\n,3\n4,5\n",
            "first at data row 2), which LinearRegression cannot use. Pass --missing drop",
        ),
        ("x,Y\n1,2\n", "Did you mean 'Y'"),
        ("x,x,y\n1,2,3\n", "several columns named 'x'"),
        ("é,y\n1,2\n".encode("cp1252"), "--encoding"),
        (FRAME.to_parquet(), "--encoding"),
    ],
    ids=range(21),
)
def test_bad_files_get_one_message_and_no_output(content, message, tmp_path):
    assert message in refusal("fit", write(content), "--target", "y", "--out", "model")
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


def test_output_never_replaces_an_input_or_a_good_file(tmp_path):
    assert "overwrite" in refusal("fit", write(CLEAN), *FIT, "--out", "./data.csv")
    run("fit", "data.csv", *FIT, "--out", "model")
    assert "overwrite" in refusal("predict", "model", "data.csv", "--out", "model")
    write("kept", "out.csv")
    write(FRAME.drop(columns="e").to_csv(index=False))
    assert "--rate" in refusal("predict", "model", "data.csv", "--out", "out.csv")
    assert "model format" in refusal("predict", "data.csv", "data.csv", "--out", "out.csv")
    assert "No such file" in refusal("predict", "model", "absent.csv", "--out", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "kept"


def test_as_a_program():
    command = [sys.executable, "-m", "surefit", "fit", write(CLEAN), "--target", "cuont"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--cluster g --cluster t", sf.LinearRegression(cluster=["g", "t"])),
        ("--lags 2 --time t --drop g", sf.LinearRegression(lags=2, time="t", groups="g")),
        (
            "--quantile 0.8 --cluster t --drop g",
            sf.QuantileRegression(0.8, cluster="t", groups="g"),
        ),
        ("--family poisson --firth --drop t", sf.GLM("poisson", firth=True, time="t")),
        ("--family tweedie --power 1.2 --drop t", sf.GLM("tweedie", power=1.2, time="t")),
    ],
)
def test_errors_and_methods(flags, model):
    frame = FRAME[["x", "g", "count"]].assign(t=np.arange(60) * 7 % 20)
    name = write(frame.to_csv(index=False))
    printed = run("fit", name, "--target", "count", "--out", "model", *flags.split()).stdout
    assert printed == repr(model.fit(frame, "count").summary()) + "\n"
    run("predict", "model", name, "--out", "out.csv")
    close(pd.read_csv("out.csv").prediction, model.predict(frame))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quantile 0.5 --family poisson", "--quantile does not apply"),
        ("--quantile 0.5 --alpha 1", "--alpha does not apply"),
        ("--quantile 90", "--quantile 90"),
        ("--cov cluster", "--cluster firm"),
        ("--cluster gg", "'gg'"),
        ("--firth --family gamma", "--firth needs"),
        ("--family tweedie --power most", "'profile'"),
    ],
)
def test_errors_and_methods_with_no_answer(flags, message):
    assert message in refusal("fit", write(CLEAN), "--target", "count", *flags.split())


@pytest.mark.parametrize("alpha", ["0.05", "cv", "bic"])
def test_lasso(alpha):
    options = ["--model", "glm", "--target", "pay", "--l1-ratio", "1"]
    run("fit", write(CLEAN), *options, "--alpha", alpha, "--out", "m")
    expected = sf.Lasso(alpha if alpha.isalpha() else float(alpha)).fit(FRAME, "pay")
    close(sf.load("m").predict(FRAME), expected.predict(FRAME), 1e-7)
    assert "needs --alpha" in refusal("fit", "data.csv", *options)


def test_level_writes_the_intervals_that_python_gives():
    FRAME.to_csv("data.csv", index=False)
    run("fit", "data.csv", *FIT, "--level", "0.8", "--out", "m")
    found = pd.read_csv(io.StringIO(run("predict", "m", "data.csv").stdout))
    model = sf.Conformal(sf.GLM("poisson", exposure="e"), 0.8, cv=5).fit(FRAME, "count")
    close(found[["lower", "upper"]], model.predict_interval(FRAME), 1e-7)
    rates = run("predict", "m", "data.csv", "--rate")
    assert "lower" not in rates.stdout
    assert "no intervals" in rates.stderr
    assert "classes" in refusal("fit", "data.csv", *FIT, "--calibrate")


@pytest.mark.parametrize("target", ["label", "binary"])
def test_calibrated_sets_and_evaluate(target):
    frame = mixed_frame()[["x", "g", "w", target]]
    frame.to_csv("data.csv", index=False)
    wrappers = ["--calibrate", "--level", "0.9"]
    run("fit", "data.csv", "--target", target, "--weights", "w", *wrappers, "--out", "m")
    found = pd.read_csv(io.StringIO(run("predict", "m", "data.csv").stdout))
    assert np.array_equal(found.filter(like="in_set_"), sf.load("m").predict_set(frame))
    scored = run("evaluate", "m", "data.csv")
    assert "training rows" in scored.stderr
    printed = pd.read_csv(io.StringIO(scored.stdout), sep=r"\s+")
    with pytest.warns(sf.errors.SurefitWarning, match="training rows"):
        close(printed, sf.evaluate(sf.load("m"), frame), 1e-3)
    frame.drop(columns=target).to_csv("data.csv", index=False)
    assert target in refusal("evaluate", "m", "data.csv")
