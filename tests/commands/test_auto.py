"""The automatic choice, on tables whose truth is known by construction."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.special
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import DATA, close
from typer.testing import CliRunner

import surefit as sf
from surefit._auto import clock, contest, streaming
from surefit._auto.target import guess_family, guess_task
from surefit._cli.app import app
from surefit._data.columns import from_numpy
from surefit.errors import DataError, SurefitError, SurefitWarning

RNG = np.random.default_rng


def table(n=600, seed=0, truth=lambda d: 2 * d.a - d.b + (d.g == "u"), noise=1.0):
    rng = RNG(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    frame["g"] = rng.choice(["u", "v", "w"], n)
    return frame.assign(y=truth(frame) + noise * rng.normal(size=n))


def steps(d):
    return 3.0 * ((d.a > 0) ^ (d.b > 0) ^ (d.c > 0.8))


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def guessed(model):
    return dict(model.guesses_.dropna(subset="column")[["column", "choice"]].to_numpy().tolist())


@pytest.fixture(scope="module")
def linear():
    return sf.AutoRegressor().fit(table(), "y")


@pytest.mark.parametrize(
    ("draw", "task", "family"),
    [
        (lambda r: r.normal(50, 5, 500), "regression", "gaussian"),
        (lambda r: r.integers(18, 90, 500), "regression", "gaussian"),
        (lambda r: r.poisson(0.4, 500), "regression", "poisson"),
        (lambda r: r.negative_binomial(1, 0.1, 500), "regression", "poisson"),
        (lambda r: r.lognormal(8, 1, 500).round(), "regression", "gamma"),
        (lambda r: r.gamma(1, 900, 500).round() * (r.random(500) < 0.2), "regression", "tweedie"),
        (lambda r: r.integers(0, 10, 500), "classification", None),
        (lambda r: r.choice([-1, 1], 500), "classification", None),
        (lambda r: r.choice(["ash", "elm"], 500), "classification", None),
    ],
)
def test_the_task_and_family_are_those_that_drew_the_response(draw, task, family):
    y = draw(RNG(0))
    assert guess_task(from_numpy(y, "y")).choice == task
    if family:
        assert guess_family(y.astype(float), False, False).choice == family


def test_a_linear_truth_gets_the_linear_model(linear):
    assert linear.choice_ == "linear" and linear.readable_model_ is linear.model_
    assert {"baseline", "kernel", "boosting"} <= set(linear.comparison_.index)
    close(linear.model_.coef_[:3], [2, -1, 0], atol=0.15)
    assert linear.final_score_.lower["rmse"] < 1 < linear.final_score_.upper["rmse"]


def test_the_additive_model_takes_up_the_interaction_that_boosting_found():
    frame = table(2000, truth=lambda d: np.sin(1.5 * d.c) + 2 * d.a * d.b)
    model = sf.AutoRegressor().fit(frame, "y")
    assert model.choice_ == "additive"
    assert any("(a," in term and "(b," in term for term in model.model_.formula.split(" + "))


def test_the_price_of_a_readable_model_is_its_gap_on_new_rows():
    frame, new = table(2500, truth=steps), table(20_000, 1, steps)
    free = sf.AutoRegressor().fit(frame, "y")
    bound = sf.AutoRegressor(explainable=True).fit(frame, "y")
    assert isinstance(free.model_, sf.GradientBoostingRegressor)
    assert isinstance(bound.model_, sf.GLM) and "required" in bound.reason_
    close(free.readable_model_.predict(new), bound.predict(new))
    gap = np.subtract(*(mean_squared_error(new.y, m.predict(new)) for m in (bound, free)))
    assert free.gap_["lower"] > 0 and abs(free.gap_["difference"] - gap) < 0.25 * gap


def test_the_rows_of_the_final_score_do_not_move_the_choice(linear):
    frame, held = table(), linear.held_out_
    test = held[held.is_test]
    rmse = mean_squared_error(frame.y[test.index], test.prediction) ** 0.5
    close(linear.final_score_.estimate["rmse"], rmse)
    assert len(test) == linear.final_score_.attrs["n_rows"] and held.index.is_unique
    frame.loc[test.index, "a"] *= -1
    spoilt = sf.AutoRegressor().fit(frame, "y")
    pd.testing.assert_frame_equal(spoilt.comparison_, linear.comparison_)
    assert spoilt.final_score_.estimate["rmse"] > 3


def test_noise_is_called_noise():
    model = sf.AutoRegressor().fit(table(300, truth=lambda d: 0), "y")
    score = model.final_score_.loc["rmse"]
    assert score.lower < score.baseline and "better than a constant" in model.reason_


def test_roles_are_guessed_and_can_be_overridden():
    frame, rng = table(200), RNG(1)
    frame = frame.assign(
        row_id=np.arange(200), ref=[f"r{k}" for k in range(200)], one=1, none=np.nan,
        zip=rng.choice([1001, 5000, 9000], 200), paid=rng.normal(size=200),
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, 200), "D"),
    )  # fmt: skip
    model = sf.AutoRegressor().fit(frame, "y")
    assert guessed(model) == {
        "row_id": "identifier", "ref": "identifier", "one": "unused", "none": "unused",
        "zip": "category", "day": "date",
    }  # fmt: skip
    assert len(model.predict(frame.drop(columns=["row_id", "ref", "one", "none"]))) == 200
    model = sf.AutoRegressor(as_is=["row_id", "zip"], drop="day", categorical="one").fit(frame, "y")
    assert set(guessed(model)) == {"ref", "none"}
    assert "row_id" in model.feature_names_in_ and "day" not in model.feature_names_in_


@pytest.mark.parametrize(
    ("name", "first", "is_identifier"),
    [("policy_no", 1, True), ("Claim Number", 1, True), ("pol", 100_000, True),
     ("dose", 1, False), ("built", 1900, False), ("period", 100_000, False)],
)  # fmt: skip
def test_serial_numbers_are_identifiers(name, first, is_identifier):
    model = sf.AutoRegressor(cv=2).fit(table(60).assign(**{name: first + np.arange(60)}), "y")
    assert (name in model.feature_names_in_) != is_identifier


@pytest.mark.parametrize("name", ["patient_id", "subject"])
def test_recurring_units_stay_in_one_fold(name):
    rng, unit = RNG(0), np.repeat(np.arange(100), 6)
    frame = pd.DataFrame(rng.normal(size=(100, 3))[unit], columns=["a", "b", "c"])
    frame = frame.assign(**{name: unit}, y=rng.normal(size=100)[unit])
    model = sf.AutoRegressor().fit(frame, "y")
    assert guessed(model) == {name: "groups"}
    assert (model.held_out_.is_test.groupby(unit).nunique() == 1).all()
    assert model.comparison_.loss.min() > 0.6 * frame.y.var()  # memorising would give 0


@pytest.mark.parametrize("time", [None, "day"])
def test_a_trend_is_carried_into_the_future(time):
    frame = table(1800, truth=steps, noise=0.3)
    frame["day"] = pd.date_range("2020", periods=1800)
    frame["y"] += 0.02 * np.arange(1800)
    model, future = sf.AutoRegressor(time=time).fit(frame[:1500], "y"), frame[1500:]
    assert model.choice_ == "detrended"
    assert model.held_out_.is_test.is_monotonic_increasing
    assert mean_squared_error(future.y, model.predict(future)) < 0.6  # a flat forecast gives 12
    assert "no_skill" in sf.check(model, frame[:1500]).passed


@pytest.mark.parametrize("n_years", [2, 3, 8])
@pytest.mark.parametrize("slope", [0, 1])
def test_a_few_years_order_the_folds(n_years, slope):
    frame = table(480).assign(year=2010 + np.arange(480) % n_years)
    frame["y"] += slope * (frame.year - 2010)
    model = sf.AutoRegressor(time="year").fit(frame, "y")
    assert frame.year[model.held_out_.index].min() > 2010
    assert model.score(frame) > 0.75


@pytest.mark.parametrize("has_classes", [False, True])
def test_rows_without_a_response_are_left_out(has_classes):
    frame, kind = table(150), sf.AutoClassifier if has_classes else sf.AutoRegressor
    frame["y"] = np.where(frame.y > 0, "up", "down") if has_classes else frame.y
    frame.loc[::10, "y"], frame.loc[::7, "a"] = None, np.nan
    model, known = kind(cv=2).fit(frame, "y"), frame.dropna(subset="y")
    assert "15 rows without a response" in model.notes_[0]
    pd.testing.assert_frame_equal(model.comparison_, kind(cv=2).fit(known, "y").comparison_)
    assert model.held_out_.index.equals(known.index) and len(model.predict(frame)) == 150
    assert model.score(frame) == model.score(known) and "no_skill" in sf.check(model, frame).passed


def test_one_answer_spelt_several_ways_is_named():
    labels = RNG(0).choice(["Yes", "yes", "Y", "No"], 80)
    with pytest.warns(SurefitWarning, match="'Y', 'Yes' and 'yes' are separate classes"):
        sf.AutoClassifier(cv=2).fit(table(80), labels)


def test_folds_without_an_error_do_not_breed_certainty():
    frame = table(60, 1, lambda d: d.a + d.b, noise=0)
    frame = frame[frame.y.abs() > 0.4]
    model = sf.AutoClassifier(explainable=True).fit(frame[["a", "b"]], frame.y > 0)
    # By the rule of succession, some 45 rows cannot make a nearer row surer than this.
    assert model.predict_proba({"a": [0.1], "b": [0.1]}).max() < 0.98


def test_a_straight_model_that_the_checks_would_refuse_gives_way():
    model = sf.AutoRegressor().fit(table(truth=lambda d: d.a + 0.3 * d.b**2), "y")
    assert model.choice_ == "additive" and "nonlinearity" not in model.findings_


def test_a_leak_is_in_the_verdict_and_its_remedy_is_a_flag(tmp_path):
    table(300).assign(paid=lambda d: 2 * d.y + 0.01 * d.c).to_csv(tmp_path / "d.csv", index=False)
    said = " ".join(run("fit", tmp_path / "d.csv", "--target", "y").stdout.split())
    assert "Do not rely on it yet" in said and "with --drop paid" in said


def test_three_events_do_not_pin_down_the_auc():
    frame = pd.DataFrame({"x": np.arange(1000.0), "y": np.isin(np.arange(1000), [380, 390, 400])})
    model = sf.LogisticRegression().fit(frame.assign(y=frame.x % 7 < frame.x / 200), "y")
    score = sf.evaluate(model, frame).loc["roc_auc"]
    assert score.lower < 0.25 and score.upper > 0.6  # the error of a mean of 3 uniforms is 0.17


def test_a_series_with_only_its_dates():
    days = pd.DataFrame({"day": pd.date_range("2020", periods=150)})
    model = sf.AutoRegressor().fit(days[:120], np.arange(120) + RNG(0).normal(size=120))
    close(model.predict(days[120:]), np.arange(120, 150), atol=2)


def test_the_day_of_the_week_is_found():
    days = pd.Series(pd.date_range("2021", periods=400))
    frame = table(400, truth=lambda d: 5.0 * (days.dt.day_of_week == 2)).assign(day=days)
    model = sf.AutoRegressor(explainable=True).fit(frame, "y")
    assert model.final_score_.estimate["rmse"] < 1.25
    page = re.sub("<[^>]*>", " ", sf.report(model, frame, "y").html)
    assert 3.5 < float(re.search(r"day: Wednesday\s+([\d.]+)", page)[1]) < 5.5
    assert re.search(r" 2021-\d\d ", page)  # an axis is marked in months


def messages(n=300):
    rng, words = RNG(0), [a + b + c for a in "bdfg" for b in "aeiou" for c in "kmnt"]
    spam = rng.random(n) < 0.4
    body = [" ".join([*rng.choice(words, 6), "prize" if own else "lunch"]) for own in spam]
    return pd.DataFrame({"body": body, "x": rng.normal(size=n)}), spam


def test_text_is_split_into_words():
    frame, spam = messages()
    model = sf.AutoClassifier().fit(frame, spam)
    assert guessed(model) == {"body": "text"} and "naive_bayes" in model.comparison_.index
    new = {"body": ["a prize", "a lunch"], "x": [0, 0]}
    assert model.predict(new).tolist() == [True, False]
    assert sf.AutoRegressor().fit(frame, 10.0 * spam + frame.x).final_score_.upper["rmse"] < 1


def test_words_and_trees_are_blended_and_the_blend_is_saved(tmp_path):
    words, spam = messages(1200)
    frame = table(1200, truth=lambda d: 3.0 * (d.a * d.b * d.c > 0) + 3 * spam, noise=0.3)
    frame.assign(body=words.body).to_csv(data := tmp_path / "data.csv", index=False)
    run("fit", data, "--target", "y", "--out", tmp_path / "m")
    run("predict", tmp_path / "m", data, "--out", tmp_path / "out.csv")
    model, written = sf.load(tmp_path / "m"), pd.read_csv(tmp_path / "out.csv")
    assert model.choice_ == "blend" and len(model.members_) == 2
    assert model.final_score_.upper["rmse"] < 1.5  # the least that words or trees alone can reach
    close(written.prediction, model.predict(pd.read_csv(data)))


def test_a_wide_table_gets_a_sparse_model():
    X = RNG(0).normal(size=(80, 300))
    model = sf.AutoRegressor().fit(X, 3 * X[:, 7] - 2 * X[:, 99] + RNG(1).normal(0, 0.3, 80))
    assert model.choice_ == "sparse"
    assert set(np.flatnonzero(np.abs(model.model_.coef_) > 0.5)) == {7, 99}


def amounts(n, seed):
    frame, rng = table(n, seed), RNG(seed + 9)
    frame["years"] = rng.uniform(0.5, 4, n)
    frame["count"] = rng.poisson(frame.years * np.exp(0.5 * frame.a))
    return frame.assign(y=rng.gamma(2, np.exp(frame.a)))


def test_intervals_cover_small_and_large_amounts_alike():
    frame, new = amounts(2500, 0).drop(columns="count"), amounts(20_000, 1)
    model = sf.AutoRegressor(level=0.8).fit(frame, "y")
    low, high = model.predict_interval(new).T
    assert model.family_ == "gamma"
    close(sf.evaluate(model, new).estimate["coverage"], ((low <= new.y) & (new.y <= high)).mean())
    close(((low <= new.y) & (new.y <= high)).groupby(new.a > 0).mean(), [0.8, 0.8], atol=0.04)


def test_exposure_multiplies_the_mean():
    frame = amounts(900, 0).drop(columns="y")
    model = sf.AutoRegressor(exposure="years").fit(frame, "count")
    assert model.family_ == "poisson"
    close(model.predict(frame), model.predict(frame, exposure=1) * frame.years)
    close(np.median(model.predict(frame, exposure=1) / np.exp(0.5 * frame.a)), 1, atol=0.06)
    given = sf.AutoRegressor().fit(frame[[*"abcg"]], frame["count"], exposure=frame.years)
    close(given.predict(frame, exposure=frame.years), model.predict(frame))
    with pytest.raises(DataError, match="exposure"):
        model.predict(frame.drop(columns="years"))


def test_sets_cover_a_rare_class_and_probabilities_are_near_the_truth():
    def draw(n, seed):
        frame = table(n, seed).drop(columns="y")
        chance = scipy.special.expit(1.5 * frame.a - 3)
        return frame, (RNG(seed + 9).random(n) < chance).to_numpy(), chance

    (X, y, _), (new, truth, chance) = draw(3000, 0), draw(20_000, 1)
    model = sf.AutoClassifier(class_weight="balanced").fit(X, y)
    assert model.predict_set(new)[truth, 1].mean() > 0.86
    assert log_loss(truth, model.predict_proba(new)) < 1.02 * log_loss(truth, chance)
    assert model.predict(new)[truth].mean() > 0.7
    close(model.final_score_.estimate["accuracy"], model.score(new, truth), atol=0.06)
    close(sf.evaluate(model, new, truth).estimate["recall"], model.predict(new)[truth].mean())


def test_zero_weights_delete_rows_and_threads_change_nothing(linear):
    frame = pd.concat([table(50, 3).assign(y=1e6), table()], ignore_index=True)
    frame["w"] = 1.0 * (frame.y < 1e6)
    model = sf.AutoRegressor(weights="w").fit(frame, "y")
    close(model.predict(frame), linear.predict(frame))
    assert model.held_out_.index.min() == 50
    alone = sf.AutoRegressor(n_jobs=1).fit(pl.from_pandas(table()), "y")
    assert np.array_equal(alone.predict(frame), linear.predict(frame))


def test_awkward_tables():
    frame = table(120).rename(columns={"a": "unit price", "b": "in", "c": "größe (m²)"})
    frame.loc[::7, "in"], frame.loc[::9, "g"] = np.nan, None
    frame["label"] = np.where(frame.pop("y") > 0, "yes", "no")
    frame.loc[5, "label"] = "once"
    model = sf.AutoClassifier().fit(frame, "label")
    assert not model.comparison_.attrs["skipped"] and "additive" in model.comparison_.index
    assert model.predict_proba(frame).shape == (120, 3) and model.score(frame) > 0.7
    doctors = sf.load_example("british_doctors")
    model = sf.AutoRegressor(exposure="person_years").fit(doctors, "deaths")
    assert "too few rows" in model.notes_[0] and model.score(doctors) > 0.8
    X = scipy.sparse.random_array((300, 40), density=0.2, rng=RNG(0), format="csr")
    assert sf.AutoRegressor().fit(X, X @ np.arange(-20, 20)).final_score_.estimate["rmse"] < 1


def test_a_formula_and_given_folds_are_used():
    frame = table(200).assign(y=lambda d: np.exp(d.y))
    model = sf.AutoRegressor(formula="log(y) ~ a + g", cv=KFold(3)).fit(frame)
    assert model.comparison_.attrs["n_folds"] == 3
    assert model.feature_names_in_.tolist() == ["a", "g"]
    close(model.predict(frame).mean(), np.log(frame.y).mean(), atol=0.05)
    assert sf.evaluate(model, table(50, 1).assign(y=1.0)).index[0] == "rmse"


@pytest.mark.parametrize("budget", [2.5, 20, 60])
def test_the_time_budget_is_kept(monkeypatch, budget):
    """On a clock by which each fit takes a second for a thousand rows."""
    now, fit = [0.0], contest.fit_predictor

    def timed(rows, *models):
        now[0] += len(rows) / 1000
        return fit(rows, *models)

    monkeypatch.setattr(contest, "fit_predictor", timed)
    monkeypatch.setattr(clock, "monotonic", lambda: now[0])
    model = sf.AutoRegressor(time_budget=budget).fit(table(15_000), "y")
    assert budget / 2 < now[0] <= budget and "time budget" in " ".join(model.notes_)
    assert model.final_score_.estimate["rmse"] < 1.05


def test_a_long_stream_gets_a_linear_model_of_every_row(monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(streaming, "MOST_ROWS_IN_MEMORY", 3000)
    frame = table(6000).assign(id=np.arange(6000))
    chunks = [frame[k : k + 1000] for k in range(0, 6000, 1000)]
    model = sf.AutoRegressor().fit(chunks, "y")
    exact = sf.LinearRegression(formula="y ~ a + b + c + g").fit(frame)
    assert "6,000 rows" in model.notes_[0]
    close(model.predict(chunks), exact.predict(frame), atol=0.02)
    held = model.held_out_
    assert mean_squared_error(frame.y[held.index], held.prediction) < 1.3
    short = sf.AutoRegressor().fit([frame[:200], frame[200:400]], "y")
    close(short.predict(frame), sf.AutoRegressor().fit(frame[:400], "y").predict(frame))


def test_format_1_still_opens():
    """It was fitted to `table(noise=0.01)`."""
    model, new = sf.load(DATA / "format_1/auto.surefit"), table(20, 1, noise=0)
    close(model.predict(new), new.y, atol=0.01)
    assert model.choice_ == "linear" and "Comparison" in model.summary()


def test_the_story_survives_a_file(linear, tmp_path):
    linear.save(tmp_path / "m")
    for copy in (sf.load(tmp_path / "m"), pickle.loads(pickle.dumps(linear))):
        assert copy.summary() == linear.summary()
        assert np.array_equal(copy.predict_interval(table()), linear.predict_interval(table()))
        pd.testing.assert_frame_equal(copy.held_out_, linear.held_out_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "aa"}, "no column 'aa'"),
        ({"drop": "a", "as_is": "a"}, "in both"),
        ({"drop": [*"abcg"]}, "No column is left"),
        ({"family": "gamma"}, "outside the range"),
        ({"time_budget": 0}, "time_budget"),
        ({"formula": "y ~ a", "drop": "b"}, "leave out drop"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(SurefitError, match=message):
        sf.AutoRegressor(**options).fit(table(60), "y")


def test_the_command_line(tmp_path):
    data, saved, out = (tmp_path / name for name in ("data.csv", "model", "out.csv"))
    frame = table(200).assign(id=np.arange(200), y=lambda d: np.where(d.y > 0, "up", "down"))
    frame.to_csv(data, index=False)
    done = run("fit", data, "--target", "y", "--explainable", "--out", saved)
    assert "--as-is id" in done.stdout and "classification" in done.stdout
    assert "fold 1 of 5" in done.stderr
    run("predict", saved, data, "--out", out)
    written, model = pd.read_csv(out), sf.AutoClassifier(explainable=True).fit(frame, "y")
    close(written.probability_up, model.predict_proba(frame)[:, 1])
    assert np.array_equal(written.in_set_up, model.predict_set(frame)[:, 1])
    assert "HC3" in run("fit", data, "--target", "a", "--cov", "HC3").stdout


def random_failures(estimator):
    reason = "folds of weighted rows are not those of repeated rows"
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [sf.AutoClassifier(cv=2), sf.AutoRegressor(cv=2)], expected_failed_checks=random_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)
