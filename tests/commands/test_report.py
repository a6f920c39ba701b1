"""The report's numbers, its words, and the models and tables that it takes."""

import base64
import html
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.stats
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import close, mixed_frame, quietly
from typer.testing import CliRunner

import surefit as sf
from surefit._base.roles import Arguments
from surefit._checks.context import Context
from surefit._cli.app import app
from surefit._report import charts
from surefit._report.calibration import calibration, outcomes
from surefit._report.effects import effects
from surefit._report.evidence import gather
from surefit.errors import SurefitError, SurefitWarning

FRAME, LATER = mixed_frame(600), mixed_frame(500, seed=1)
NUMBERS = FRAME[["x", "z"]]
SECTIONS = ["verdict", "comparison", "findings", "effects", "calibration", "data", "reproduce"]


def text_of(page, section):
    markup = re.search(rf'(?s)<section id="{section}">(.*?)</section>', page)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def code_of(page):
    return html.unescape(re.search(r"(?s)<pre><code>(.*?)</code>", page)[1])


def evidence_of(model, X, y=None):
    return gather(Context(model, Arguments(X, y)), None)


def unplaced(chart, mark):
    """A mark's points, back in the units of the axes."""
    x, y = np.transpose(mark.points)[:2] / 100
    return chart.x.low + x * (chart.x.high - chart.x.low), chart.y.high - y * (
        chart.y.high - chart.y.low
    )


CASES = {
    "glm": (sf.GLM("poisson", formula="count ~ x + g", exposure="e"), FRAME, None),
    "weights": (sf.GLM("gamma", formula="amount ~ s(x) + h", weights="w"), FRAME, None),
    "computed response": (sf.LinearRegression(formula="log(amount) ~ x + g"), FRAME, None),
    "no columns": (sf.GLM(formula="normal ~ 1"), FRAME, None),
    "quantile": (sf.QuantileRegression(quantile=0.9, formula="normal ~ x"), FRAME, None),
    "lasso": (sf.Lasso(), NUMBERS.to_numpy(), FRAME.normal.to_numpy()),
    "lists": (sf.Ridge(), NUMBERS.to_numpy().tolist(), FRAME.normal.tolist()),
    "sparse": (sf.Ridge(), scipy.sparse.csr_array(NUMBERS), FRAME.normal),
    "polars": (sf.LogisticRegression(formula="label ~ x + g"), pl.from_pandas(FRAME), None),
    "arrow": (sf.LogisticRegression(formula="binary ~ x + g"), pa.table(FRAME), None),
    "numbered columns": (sf.LinearRegression(), pd.DataFrame(NUMBERS.to_numpy()), FRAME.normal),
    "dropped rows": (
        sf.LinearRegression(missing="drop"),
        NUMBERS.mask(NUMBERS > 2.8).set_axis(FRAME.g),
        FRAME.normal.to_numpy(),
    ),
    "groups": (
        sf.DecisionTreeRegressor(max_depth=2, groups="k"),
        NUMBERS.assign(k=FRAME.index // 9),
        FRAME.normal,
    ),
    "dates": (
        sf.DecisionTreeClassifier(max_depth=3),
        pd.DataFrame({"day": pd.to_datetime(FRAME.x * 400, unit="D"), "flag": FRAME.g == "elm"}),
        FRAME.binary == 1,
    ),
    "no probabilities": (sf.LinearSVC(), NUMBERS, FRAME.label),
    "margins": (sf.LinearSVC(), NUMBERS, FRAME.binary),
    "conformal": (sf.Conformal(sf.LinearRegression(formula="normal ~ x + g")), FRAME, None),
    "calibrated": (sf.Calibrated(sf.GaussianNB()), NUMBERS, FRAME.binary),
    "foreign": (ExtraTreesClassifier(5, max_depth=3, random_state=0), NUMBERS, FRAME.label),
    "pipeline": (make_pipeline(StandardScaler(), Ridge()), NUMBERS, FRAME.normal),
    "texts": (
        make_pipeline(CountVectorizer(), sf.MultinomialNB()),
        (FRAME.g + " tree").tolist(),
        FRAME.binary,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_any_supervised_model_gets_every_section_and_the_scores_of_evaluate(case):
    model, X, y = CASES[case]
    page = sf.report(model, X, y).html
    assert re.findall(r'<section id="(\w+)"', page) == SECTIONS
    assert not re.search(r"\b(nan|None|inf)\b", re.sub(r"base64,[^\"]*", "", page))
    shown = re.findall(r"<td><b>(.*?)</b>", page)
    close([float(cell) for cell in shown], sf.evaluate(model, X, y).estimate, 1e-3)


def test_new_rows_are_scored_by_the_model_itself():
    model = sf.LinearRegression(formula="normal ~ x + g").fit(FRAME)
    said = text_of(sf.report(model, LATER).html, "verdict")
    error = np.sqrt(np.mean((model.predict(LATER) - LATER.normal) ** 2))
    assert (
        f"500 rows that it was not fitted to, its root mean squared error is {error:#.4g}" in said
    )


def test_another_librarys_model_is_not_trusted_to_be_new_to_the_rows():
    model = ExtraTreesClassifier(5, random_state=0).fit(NUMBERS, FRAME.binary)
    assert "right class for 100%" not in sf.report(model, NUMBERS, FRAME.binary).html
    assert "right class for 100%" in sf.report(model, NUMBERS, FRAME.binary, new_rows=True).html


def test_verdicts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    assert (
        "passed every check"
        in sf.report(sf.LinearRegression(), x, x[:, 0] + rng.normal(size=400)).verdict
    )
    assert (
        "better than a constant, "
        not in sf.report(sf.LinearRegression(), x, rng.normal(size=400)).verdict
    )
    counts = rng.poisson(np.exp(2 + x[:, 0] / 2) * rng.gamma(1, 1, 400))
    made = sf.report(sf.GLM("poisson"), x, counts)
    assert made.verdict.startswith("Do not rely on this model's error bars")
    assert "negative_binomial" in text_of(made.html, "findings")
    assert b"<svg" in base64.b64decode(re.search(r'base64,([^"]*)', made.html)[1])


def test_training_scores_are_called_so_where_no_rows_can_be_held_out():
    y = FRAME.label.mask(FRAME.index == 0, "lone")
    model = sf.DecisionTreeClassifier(max_depth=2).fit(NUMBERS, y)
    with pytest.warns(SurefitWarning, match="could hold no rows out"):
        page = sf.report(model, NUMBERS, y).html
    assert "New rows will score worse" in text_of(page, "verdict")


def test_the_limits_of_the_gain_are_the_delta_methods():
    model = sf.GLM("poisson", formula="count ~ x + g", exposure="e").fit(FRAME)
    y, ratio = LATER["count"], evidence_of(model, LATER).ratio
    losses = [
        2 * (scipy.special.xlogy(y, y / mean) - y + mean)
        for mean in (model.predict(LATER), LATER.e * y.sum() / LATER.e.sum())
    ]
    error = scipy.stats.sem(losses[0] / losses[0].mean() - losses[1] / losses[1].mean())
    limits = scipy.stats.t.interval(0.95, 499, np.log(losses[0].mean() / losses[1].mean()), error)
    close([ratio.lower, ratio.upper], np.exp(limits))


def test_effects_of_a_log_link_are_its_coefficients_for_one_unit_of_exposure():
    model = sf.GLM("poisson", formula="count ~ x + g", exposure="e").fit(FRAME)
    curves = {chart.title: chart for chart in effects(evidence_of(model, FRAME), 0).curves}
    assert set(curves) == {"x", "g"}
    coef = model.summary().coefficients.estimate
    x, rates = unplaced(curves["x"], curves["x"].marks[-1])
    close(np.polyfit(x, np.log(rates), 1)[0], coef["x"], 1e-3)
    assert list(curves["g"].y.ticks.values()) == ["ash", "elm", "oak"]
    rates = [
        np.average(model.predict(FRAME.assign(g=g, e=1)), weights=FRAME.e)
        for g in ("ash", "elm", "oak")
    ]
    close(unplaced(curves["g"], curves["g"].marks[-1])[0], rates, 0.03)


def test_the_columns_that_matter_are_found_among_many():
    X = np.random.default_rng(0).normal(size=(300, 90))
    y = 3 * X[:, 77] - X[:, 40] + X[:, 0] ** 3 / 100
    for model in (sf.Ridge(), sf.DecisionTreeRegressor(max_depth=6)):
        found = effects(evidence_of(model.fit(X, y), X, y), 0)
        assert [name for name, _ in found.reliance[:2]] == ["x77", "x40"]


def test_bands_are_of_rates_and_add_up_to_the_totals():
    model = sf.GLM("poisson", formula="count ~ x + z", exposure="e").fit(FRAME)
    rates, bands = (
        model.predict(LATER, exposure=1),
        calibration(evidence_of(model, LATER), []).bands,
    )
    assert sum(band.n_rows for band in bands) == len(LATER)
    lowest = np.argsort(rates)[: bands[0].n_rows]
    own = LATER.iloc[lowest]
    close(bands[0][1:3], [rates[lowest] @ own.e / own.e.sum(), own["count"].sum() / own.e.sum()])


def test_limits_of_a_band_of_signed_numbers_are_students():
    model = sf.LinearRegression(formula="normal ~ x").fit(FRAME)
    band = calibration(evidence_of(model, LATER), []).bands[0]
    y = LATER.normal[np.argsort(model.predict(LATER))[: band.n_rows]]
    close(band[3:], scipy.stats.ttest_1samp(y, 0).confidence_interval())


def test_outcomes_are_the_confusion_matrix():
    model = sf.LogisticRegression(formula="label ~ x + g").fit(FRAME)
    expected = pd.crosstab(LATER.label, model.predict(LATER), normalize="index")
    close([own.shares for own in outcomes(evidence_of(model, LATER))], expected)


@pytest.mark.parametrize("seed", range(20))
def test_an_axis_spans_its_values_with_distinct_ticks(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(
        rng.choice([0, 1, -1e5]), 10.0 ** rng.integers(-3, 3), 5
    ) * 10.0 ** rng.integers(-30, 30)
    axis = charts.scale("", values, [np.nan, np.inf])
    assert axis.low < values.min() and values.max() < axis.high
    assert 1 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 6


def test_an_automatic_model_reports_its_own_test_and_a_saved_one_the_same(tmp_path):
    table = FRAME[["x", "g", "z", "label"]].assign(row_id=[f"id{k}" for k in range(600)])
    model = sf.AutoClassifier().fit(table, "label")
    page = sf.report(model, table, "label", path=tmp_path / "report.html").html
    assert (tmp_path / "report.html").read_text("utf-8") == page
    close(
        list(map(float, re.findall(r"<td><b>(.*?)</b>", page))), model.final_score_.estimate, 1e-3
    )
    assert all(name in text_of(page, "comparison") for name in model.comparison_.index)
    assert "id17" not in page
    model.save(tmp_path / "model")
    assert sf.report(sf.load(tmp_path / "model"), table, "label").html == page
    assert "500 rows that it was not fitted to" in sf.report(model, LATER, "label").html


@pytest.mark.parametrize("case", ["conformal", "pipeline", "glm"])
def test_the_python_that_it_shows_makes_it_again(case):
    model, X, y = CASES[case]
    page = sf.report(model, X, y, title="It's $5", random_state=3).html
    *lines, last = code_of(page).splitlines()
    exec("\n".join([*lines, f"again = {last}"]), names := {"X": X, "y": y})
    assert names["again"].html == page


def test_the_command_that_it_shows_makes_it_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.rename(columns={"x": "it's $x; `y`"}).to_csv(
        "-my data.csv", sep=";", decimal=",", index=False
    )
    flags = [
        "--target",
        "binary",
        "--model",
        "glm",
        "--firth",
        "--decimal",
        ",",
        "--report",
        "r.html",
    ]
    flags += [word for name in ("it's $x; `y`", "label", "count") for word in ("--drop", name)]
    assert CliRunner().invoke(app, ["fit", *flags, "--", "-my data.csv"]).exit_code == 0
    page = Path("r.html").read_text("utf-8")
    Path("r.html").unlink()
    assert CliRunner().invoke(app, shlex.split(code_of(page))[1:]).exit_code == 0
    assert Path("r.html").read_text("utf-8") == page


def test_a_notebook_gets_a_frame_that_holds_the_page():
    made = sf.report(*CASES["lasso"])
    assert html.unescape(re.search(r'srcdoc="([^"]*)"', made._repr_html_())[1]) == made.html


def test_refusals():
    with pytest.raises(SurefitError, match="a classifier or a regressor"):
        sf.report(sf.KMeans(2), NUMBERS)
    with quietly(), pytest.raises(SurefitError, match=r"one (response|target)"):
        sf.report(sf.LinearRegression(), NUMBERS, FRAME[["normal", "amount"]])


def test_columns_that_the_model_was_not_given_stay_out_of_its_refits():
    table = FRAME[["x", "g", "normal"]]
    wider = table.assign(leak=2 * table.normal + FRAME.z / 100, id=[f"r{k}" for k in range(600)])
    for model in (sf.LinearRegression(), sf.DecisionTreeRegressor(max_depth=3)):
        model.fit(table, "normal")
        own, other = (evidence_of(model, X, "normal") for X in (table, wider))
        pd.testing.assert_frame_equal(own.trial.scores, other.trial.scores)
        refits = (Context(model, Arguments(X, "normal")).rows.fit(model) for X in (table, wider))
        assert [list(refit.feature_names_in_) for refit in refits] == [["x", "g"]] * 2


def test_an_automatic_model_that_dropped_rows_is_matched_to_the_rest():
    y = (3 * FRAME.x + FRAME.normal / 100).mask(FRAME.index % 9 == 0)
    table = NUMBERS.assign(y=y, z=FRAME.z.mask(FRAME.index % 10 == 0))
    evidence = evidence_of(sf.AutoRegressor(missing="drop").fit(table, "y"), table, "y")
    assert len(evidence.rows) == len(table.dropna()) and not evidence.are_new
    close(evidence.trial.predictions["mean"], evidence.trial.rows.y, 0, 0.1)
