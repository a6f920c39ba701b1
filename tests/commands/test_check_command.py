"""`surefit check`, as a scheduled job would run it."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from support import mixed_frame
from typer.testing import CliRunner

import surefit as sf
from surefit._checks.findings import Findings
from surefit._cli.app import app
from surefit._cli.remedies import in_flags

FIT = "fit train.csv --model glm --target count --exposure e --family poisson --out m.surefit"


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def codes(line):
    return [finding["code"] for finding in json.loads(run(f"{line} --json").stdout)["findings"]]


def month(seed):
    return mixed_frame(2000, seed)[["x", "z", "g", "h", "e", "count"]]


@pytest.fixture(autouse=True)
def fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    month(0).to_csv("train.csv", index=False)
    run(FIT)


def test_the_printed_remedy_is_a_flag_that_clears_the_finding():
    text = run("check m.surefit train.csv").stdout
    assert "overdispersion" in text
    run(f"{FIT} {re.search(r'Use (--family [a-z_]+)', text)[1]}")
    assert codes("check m.surefit train.csv") == []


def test_a_formula_remedy_is_quoted_for_the_shell():
    month(0).assign(count=lambda d: d["count"] + (3 * d.x**2).round()).to_csv(
        "train.csv", index=False
    )
    run(FIT)
    text = " ".join(run("check m.surefit train.csv").stdout.split())
    flag = re.search(r"Fit a spline, with (--formula '[^']+')", text)[1]
    run(f"{FIT} {flag}")
    assert "nonlinearity" not in codes("check m.surefit train.csv")


def test_new_rows_get_drift_and_with_the_response_the_assumptions_too():
    later = month(1).assign(g=lambda d: d.g.replace("oak", "yew"))
    later.to_csv("with.csv", index=False)
    later.drop(columns="count").to_csv("without.csv", index=False)
    assert {"new_levels", "overdispersion"} <= set(codes("check m.surefit with.csv"))
    assert "overdispersion" not in codes("check m.surefit without.csv")
    assert re.search(
        "new_levels.*need the response", run("check m.surefit without.csv").stdout, re.S
    )


def test_nulls_that_the_model_refuses_are_a_finding():
    month(1).assign(x=lambda d: d.x.mask(d.z > 2.5)).to_csv("new.csv", index=False)
    assert "missingness_shift" in codes("check m.surefit new.csv")


def test_the_exit_status_tells_findings_from_errors():
    (finding, *_) = json.loads(run("check m.surefit train.csv --json").stdout)["findings"]
    assert finding["severity"] == "medium"
    for severity, status in (("low", 3), ("medium", 3), ("high", 0)):
        run(f"check m.surefit train.csv --fail-on {severity}", status)
    month(1).drop(columns="x").to_csv("new.csv", index=False)
    assert "'x'" in run("check m.surefit new.csv --fail-on low", 1).stderr
    assert "'claims'" in run("check m.surefit train.csv --target claims", 1).stderr


@pytest.mark.parametrize("options", ["kmeans --n-clusters 2", "boosting --target h --calibrate"])
def test_other_kinds_of_model_are_checked(options):
    run(f"fit train.csv --out m.surefit --model {options}")
    report = json.loads(run("check m.surefit train.csv --json").stdout)
    assert "covariate_shift" in report["passed"]
    assert "the assumptions" not in report["skipped"]


FLAGS = {"calibrate", "family", "link", "alpha", "l1_ratio", "formula", "shrinkage", "drop"}


@pytest.mark.parametrize(
    ("remedy", "worded"),
    [
        ("Use sf.Calibrated(model) to mend it.", "Use --calibrate to mend it."),
        ("Use GLM('gamma', link='log').", "Use --model glm --family gamma --link log."),
        ("sf.ElasticNet(alpha=0.1, l1_ratio=0.9)", "--model glm --alpha 0.1 --l1-ratio 0.9"),
        ("Use sf.GradientBoostingClassifier(), whose", "Use --model boosting, whose"),
        ("Pass formula='y ~ s(x, df=10) + C(g)'.", "Pass --formula 'y ~ s(x, df=10) + C(g)'."),
        ("Pass relax=0.0, alpha='cv'.", "Pass relax=0.0, --alpha cv."),
        ("Use Thresholded(model, alpha=2).", "Use Thresholded(model, alpha=2)."),
    ],
)  # fmt: skip
def test_a_remedy_is_all_flags_or_all_python(remedy, worded):
    found = Findings(
        "", [sf.Finding("code", "low", (), 0, "", remedy, breaks="errors", draw=str)], (), {}
    )
    assert in_flags(found, FLAGS, sf.GLM())[0].remedy == worded


def test_a_remedy_for_the_automatic_choice_is_a_command_that_runs():
    def rows(seed, strength):
        random = np.random.default_rng(seed)
        x = random.normal(size=1500)
        return pd.DataFrame({"x": x, "y": strength * x + random.logistic(size=1500) > 0})

    rows(0, 3).to_csv("train.csv", index=False)
    rows(1, 0.8).to_csv("later.csv", index=False)
    run("fit train.csv --target y --explainable --out m.surefit")
    text = " ".join(run("check m.surefit later.csv").stdout.split())
    flags = re.search(r"Remedy: Use (.*?--calibrate)", text)[1]
    assert "calibrated" in run(f"fit train.csv --target y {flags}").stdout
