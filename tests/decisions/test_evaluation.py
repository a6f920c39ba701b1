"""Metrics, `evaluate`, `compare`, `bias_variance` and their plots."""

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as peer
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from support import close, mixed_frame

import surefit as sf
from surefit import metrics
from surefit.errors import DataError
from surefit.metrics._ranking import area_under_roc, average_precision

FRAME = mixed_frame(600)
Y, SCORE, WEIGHT = FRAME.binary.to_numpy(), FRAME.x.round(1).to_numpy(), FRAME.w.to_numpy()


@pytest.mark.parametrize(("ranks", "auc", "ap"), [((1, 3), 0.9375, 5 / 6), ((2, 4), 0.8125, 0.5)])
def test_known_rankings(ranks, auc, ap):
    y, score = np.isin(np.arange(1, 11), ranks), -np.arange(10)
    close(metrics.roc_auc_score(y, score), auc)
    close(metrics.average_precision_score(y, score), ap)
    close(metrics.gini(y, score), 2 * auc - 1)
    close(metrics.precision_at_budget(y, score, 0.4), 0.5)
    close(metrics.lift(y, score, 0.4), 2.5)


@pytest.mark.parametrize("name", ["roc_auc_score", "average_precision_score"])
def test_rankings_match_scikit_learn_and_refuse_one_class(name):
    ours, theirs = getattr(metrics, name), getattr(peer, name)
    close(ours(Y, SCORE, sample_weight=WEIGHT - 1), theirs(Y, SCORE, sample_weight=WEIGHT - 1))
    with pytest.raises(DataError, match="positive class is missing"):
        ours(np.zeros(6, int), np.linspace(0.1, 0.9, 6))
    with pytest.raises(DataError, match="index"):
        ours(FRAME.binary, FRAME.x.sort_values())
    with pytest.raises(DataError, match="NaN"):
        ours([0, 1, np.nan], [1, 2, 3])


@pytest.mark.parametrize("metric", [area_under_roc, average_precision])
def test_influence_is_the_derivative_in_the_weight(metric):
    value, influence = metric(Y == 1, SCORE, WEIGHT)
    for row in range(6):
        nudged = WEIGHT * (1 + 1e-5 * (np.arange(600) == row))
        close(influence[row], (metric(Y == 1, SCORE, nudged)[0] - value) / 1e-5, 1e-4)


def test_delong_by_its_definition():
    wins = (np.sign(SCORE[Y == 1, None] - SCORE[Y == 0]) + 1) / 2
    error = np.sqrt(sum(wins.mean(k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1)))
    close(metrics.delong_interval(Y, SCORE), wins.mean() + np.array([-1, 1]) * 1.959963985 * error)


def test_metrics_by_hand():
    y, chance = [0, 0, 0, 1, 1, 1, 1, 0], [0.1] * 4 + [0.8] * 4
    close(metrics.expected_calibration_error(y, chance), 0.1)
    close(metrics.brier_decomposition(y, chance), [0.2, 0.0125, 0.0625, 0.25])
    assert metrics.mean_squared_error(np.uint8([10, 200]), np.uint8([40, 100])) == 5450
    assert metrics.coverage([1, 5], [[0, 1], [0, 4]]) == 0.5
    assert metrics.mean_width([[0, 1], [0, 4]]) == 2.5
    assert metrics.coverage(["b", "a"], [[False, True], [False, True]]) == 0.5
    counts, e = FRAME["count"], FRAME.e
    expected = peer.mean_poisson_deviance(counts / e, np.ones(600), sample_weight=e)
    close(metrics.mean_deviance(counts, e, "poisson", exposure=e), expected)


@pytest.mark.filterwarnings("ignore:These are the model.s training rows")
def test_evaluate_matches_scikit_learn():
    model = sf.LogisticRegression(formula="binary ~ x + g", weights="w").fit(FRAME)
    table, chance = sf.evaluate(model, FRAME), model.predict_proba(FRAME)[:, 1]
    names = ("roc_auc_score", "average_precision_score", "log_loss", "brier_score_loss")
    expected = [getattr(peer, name)(Y, chance, sample_weight=WEIGHT) for name in names]
    close(table.estimate, [*expected, model.score(FRAME)])
    close(table.baseline[:2], [0.5, np.average(Y, weights=WEIGHT)])
    assert sf.evaluate(GaussianNB(), FRAME[["x"]], FRAME.z > 2.9).index[0] == "average_precision"


def test_evaluate_reports_coverage_and_width():
    model = sf.Conformal(sf.LinearRegression(formula="normal ~ x")).fit(FRAME)
    table, limits = sf.evaluate(model, FRAME).estimate, model.predict_interval(FRAME)
    close(table["coverage"], metrics.coverage(FRAME.normal, limits))
    close(table["width"], metrics.mean_width(limits))


@pytest.mark.filterwarnings("ignore:These are the model.s training rows")
def test_the_baseline_keeps_the_exposure():
    rng = np.random.default_rng(13)
    X, exposure = rng.normal(size=(200, 1)), rng.uniform(0.1, 30, 200)
    y = rng.poisson(exposure * np.exp(-1 + 0.4 * X[:, 0]))
    model = sf.GLM("poisson").fit(X, y, exposure=exposure)
    deviance = 200 * sf.evaluate(model, X, y, exposure=exposure).iloc[0]
    close([deviance.estimate, deviance.baseline], [210.495492, 462.094565], 1e-6)


def test_intervals_cover_with_repeated_rows_as_groups():
    rng = np.random.default_rng(0)

    def draw(n):
        y = rng.random(n) < 0.3
        return rng.normal(size=(n, 1)) + y[:, None], y

    model, twice = GaussianNB().fit(*draw(500)), np.arange(600) // 2
    truth = sf.evaluate(model, *draw(200_000)).estimate
    tables = [sf.evaluate(model, *(v[twice] for v in draw(300)), groups=twice) for _ in range(200)]
    covered = np.mean([(t.lower <= truth) & (truth <= t.upper) for t in tables], axis=0)
    close(covered, 0.95, atol=0.04)


def test_compare_is_fair_to_equals_and_sees_a_gap():
    rng, n_different = np.random.default_rng(0), 0
    models = {name: sf.LinearRegression(formula=f"y ~ {name}") for name in "ab"}
    for _ in range(60):
        frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("aby"))
        frame["y"] += frame.a + frame.b
        n_different += sf.compare(models, frame).p_value["b"] < 0.05
    assert n_different <= 4
    table = sf.compare([models["a"], LinearRegression()], frame)
    assert table.upper.iloc[1] < 0
    close(table.score.iloc[1], 1, atol=0.25)  # it would be 0 if y had become a feature
    with pytest.raises(DataError, match="another response"):
        sf.compare([models["a"], sf.LinearRegression(formula="b ~ a")], frame)


def test_bias_and_variance_of_least_squares():
    def generator(rng):
        X = rng.normal(size=(1000, 4))
        mean = X[:, 0] + (X[:, 1] ** 2 - 1) / 2**0.5
        return X, mean + rng.normal(size=1000), mean

    parts = sf.bias_variance(sf.LinearRegression(), generator=generator, n_repeats=100)
    close(parts[:3], [1, (5 * 2 + 4) / 1000, 1], rtol=0.25)
    parts = sf.bias_variance(sf.LinearRegression(), *generator(np.random.default_rng(1))[:2])
    close(parts[:2], [2, 14 / 750], rtol=0.4)


@pytest.mark.filterwarnings("ignore:These are the model.s training rows")
def test_plots_draw_the_metrics():
    model = sf.LogisticRegression(formula="binary ~ x + g").fit(FRAME)
    table, axes = sf.evaluate(model, FRAME).estimate, iter(Figure().subplots(8))

    def drawn(plot, *arguments, **options):
        return plot(*arguments, ax=next(axes), **options).lines

    x, y = drawn(sf.plot.roc, model, FRAME)[0].get_data()
    close(np.trapezoid(y, x), table["roc_auc"])
    x, y = drawn(sf.plot.precision_recall, model, FRAME)[0].get_data()
    close(np.diff(x) @ y[1:], table["average_precision"])
    close(drawn(sf.plot.lift, model, FRAME)[0].get_ydata()[-1], 1)
    close(drawn(sf.plot.reliability, model, FRAME)[0].get_ydata().mean(), Y.mean())
    actual, expected = drawn(sf.plot.actual_expected, model, FRAME, by="g")
    close(actual.get_ydata(), expected.get_ydata(), 1e-6)
    close(drawn(sf.plot.learning_curve, model, FRAME)[0].get_xdata()[-1], 480)
    cut = sf.Thresholded(model, false_positive_cost=2).fit(FRAME)
    x, y = drawn(sf.plot.cost, cut)[0].get_data()
    assert x[np.argmin(y)] == cut.threshold_


def test_scoring_the_training_rows_warns():
    X, y = np.random.default_rng(0).normal(size=(2, 80))
    model = sf.LinearRegression().fit(X[:, None], y)
    with pytest.warns(sf.errors.SurefitWarning, match="training rows"):
        sf.evaluate(model, X[:, None], y)
    sf.evaluate(model, X[:, None], y, cv=5)
    sf.evaluate(model, X[:, None] + 1, y)
