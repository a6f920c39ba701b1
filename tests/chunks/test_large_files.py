"""The command line streams large files, globs and folders, with the results of one small file."""

import numpy as np
import pandas as pd
import pytest
from chunking import (
    assert_close,
    assert_same_summary,
    policies,
    small_sample,  # noqa: F401
)
from sklearn.base import clone
from typer.testing import CliRunner

import surefit as sf
from surefit._cli.app import app

FRAME = policies()[["claims", "years", "age", "zone", "doors", "firm", "plan"]]
FIT = "--target claims --exposure years --model glm --categorical doors --drop plan --cluster firm"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("surefit._files.delimited._BLOCK_BYTES", 30_000)


def run(arguments, exit_code=0):
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def write(frame, name):
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name, index=False)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_large_file_or_a_glob_gives_what_a_small_file_does(suffix, monkeypatch):
    write(FRAME, f"all.{suffix}")
    write(FRAME[:1000], f"part1.{suffix}")
    write(FRAME[1000:], f"part2.{suffix}")
    run(f"fit all.{suffix} {FIT} --out whole.surefit")
    run(f"predict whole.surefit all.{suffix} --out whole.csv")
    scores = run(f"evaluate whole.surefit all.{suffix}").stdout
    monkeypatch.setattr("surefit._cli.large.LEAST_BYTES", 0)
    monkeypatch.setattr("surefit._files.reading.Reading.open", None)
    for data in (f"all.{suffix}", f"part*.{suffix}"):
        run(f"fit {data} {FIT} --out chunked.surefit")
        assert_same_summary(
            sf.load("chunked.surefit").summary(), sf.load("whole.surefit").summary()
        )
        run(f"predict chunked.surefit {data} --out chunked.{suffix}")
        found = getattr(pd, f"read_{suffix}")(f"chunked.{suffix}")
        assert_close(found, pd.read_csv("whole.csv"))
        assert run(f"evaluate chunked.surefit {data}").stdout == scores


def test_a_class_in_the_last_file_decides_the_family():
    write(FRAME[FRAME.plan != "c"], "1.csv")
    write(FRAME[FRAME.plan == "c"][:30], "2.csv")
    assert "multinomial" in run("fit *.csv --formula plan~age --model glm --out m.surefit").stderr
    assert sf.load("m.surefit").classes_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("model", ["boosting --n-estimators 3", "tree", "gaussian-nb"])
def test_other_models_take_a_glob(model):
    write(FRAME[:1000], "1.parquet")
    write(FRAME[1000:], "2.parquet")
    run(f"fit *.parquet --target plan --model {model} --out m.surefit")
    assert len(run("predict m.surefit *.parquet").stdout.splitlines()) == 3001


def test_many_rows_get_a_linear_model(monkeypatch):
    monkeypatch.setattr("surefit._auto.streaming.MOST_ROWS_IN_MEMORY", 2000)
    monkeypatch.setattr("surefit._auto.streaming.SAMPLE_ROWS", 500)
    frame = FRAME[["claims", "age", "zone"]].assign(policy_id=[f"P{k}" for k in range(3000)])
    frame.loc[7, "age"] = np.nan
    write(frame, "1.csv")
    said = run("fit *.csv --target claims --out m.surefit --report r.html").stdout
    assert "With 3,000 rows, a sample" in said and "'policy_id' is left out" in said
    model = sf.load("m.surefit").model_
    assert_close(model.coef_, clone(model).fit(frame, "claims").coef_)


def test_faults_name_the_file_and_leave_no_output(tmp_path):
    write(FRAME, "1.csv")
    run("fit 1.csv --formula claims~age+zone --model glm --out m.surefit")
    write(FRAME.assign(zone="overseas"), "2.csv")
    assert run("predict m.surefit *.csv --out p.parquet").stderr.count("overseas") == 1
    write(FRAME.assign(age=FRAME.age.mask(FRAME.index == 2500)), "2.csv")
    for command in ("predict m.surefit", "fit --formula claims~age --model glm"):
        said = run(f"{command} *.csv --out q.parquet", 1).stderr
        assert "In 2.csv" in said and "first at data row 2501" in said
    assert not (tmp_path / "q.parquet").exists()
    assert "would overwrite an input" in run("predict m.surefit *.csv --out 2.csv", 1).stderr
    assert "No data file" in run("predict m.surefit none*.csv", 1).stderr


@pytest.mark.parametrize(
    "options",
    [
        "--formula plan~age+zone --model glm --groups shop --weights w",
        "--formula claims~age+zone --model boosting --n-estimators 5 --level 0.8",
    ],
)
def test_evaluate_keeps_no_table_and_gives_the_same_scores(options, monkeypatch):
    frame = FRAME.assign(shop=np.arange(3000) % 40, w=1 + np.arange(3000) % 3)
    write(frame[:1500], "train.csv")
    write(frame[1500:], "new.csv")
    write(frame[:700], "train1.csv")
    write(frame[700:1500], "train2.csv")
    write(frame[1500:2200], "new1.csv")
    write(frame[2200:], "new2.csv")
    run(f"fit train.csv {options} --out m.surefit")
    scores = run("evaluate m.surefit new.csv").stdout
    monkeypatch.setattr("surefit._cli.large.whole", None)
    chunked = run("evaluate m.surefit new?.csv")
    assert chunked.stdout == scores and "training rows" not in chunked.stderr
    assert "training rows" in run("evaluate m.surefit train?.csv").stderr


def test_evaluate_takes_a_chunk_without_weight():
    frame = FRAME.assign(w=1.0 * (np.arange(3000) < 2000))
    write(frame, "all.csv")
    write(frame[:2000], "1.csv")
    write(frame[2000:], "2.csv")
    run("fit all.csv --formula claims~age --model glm --weights w --out m.surefit")
    assert run("evaluate m.surefit ?.csv").stdout == run("evaluate m.surefit all.csv").stdout


@pytest.mark.parametrize("model", ["glm", "auto"])
def test_a_report_on_many_rows_rests_on_a_sample_and_says_so(model, monkeypatch, tmp_path):
    monkeypatch.setattr("surefit._auto.streaming.MOST_ROWS_IN_MEMORY", 2000)
    monkeypatch.setattr("surefit._auto.streaming.SAMPLE_ROWS", 1000)
    monkeypatch.setattr("surefit._cli.large.whole", None)
    noise = np.random.default_rng(0).normal(size=3000)
    write(pd.DataFrame({"x": (x := np.sin(np.arange(3000))), "y": 9 * x + noise}), "1.csv")
    run(f"fit *.csv --target y --model {model} --report r.html")
    page = (tmp_path / "r.html").read_text()
    assert "a random 1,000 of the 3,000 rows" in page and "sample cannot show it" in page
    assert "The model predicts better than a constant" in page
