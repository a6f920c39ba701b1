"""What boosting learns from held-out rows: when to stop, and the level of its predictions."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from scipy.special import log_softmax
from sklearn.metrics import mean_gamma_deviance
from sklearn.model_selection import TimeSeriesSplit
from support import close

from surefit import AutoRegressor
from surefit import GradientBoostingClassifier as Classifier
from surefit import GradientBoostingRegressor as Regressor
from surefit._engines.boosting import losses
from surefit._engines.boosting.stopping import levelled_loss
from surefit.errors import SurefitError, SurefitWarning
from surefit.families import FAMILIES


def claims(n=3000, seed=0):
    """One policy in ten claims, and the amounts have a heavy tail."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n, 4)), columns=list("abcd"))
    frame["years"], frame["w"] = random.uniform(0.1, 1, (2, n))
    amounts = np.exp(0.5 * frame.a) * random.lognormal(0, 1.5, n)
    return frame.assign(y=amounts * (random.random(n) < 0.2 * frame.years), day=np.arange(n) // 50)


ROLES = {"formula": "y ~ a + b + c + d", "exposure": "years", "weights": "w"}


@pytest.mark.parametrize(
    "options",
    [{}, {"cv": 3}, {"time": "day"}, {"groups": "day"}, {"n_estimators": 30, "balance": True}],
    ids=str,
)
def test_tweedie_predictions_add_up_to_the_true_total(options):
    frame = claims()
    model = Regressor("tweedie", **ROLES, **options).fit(frame)
    close(model.predict(frame) @ frame.w, frame.y @ frame.w, 1e-9)


def test_the_total_is_that_of_the_training_rows_alone():
    frame = claims()
    X, y = scipy.sparse.csr_array(frame[list("abcd")].clip(1.5) - 1.5), frame.y.to_numpy()
    model = Regressor("tweedie").fit(X[:2000], y[:2000], X_val=X[2000:], y_val=y[2000:])
    close(model.predict(X[:2000]).sum(), y[:2000].sum(), 1e-9)


def test_the_textbook_algorithm_says_how_far_its_total_is_out():
    frame, model = claims(), Regressor("tweedie", **ROLES, n_estimators=30)
    with pytest.warns(SurefitWarning, match="balance=True") as caught:
        predicted = model.fit(frame).predict(frame)
    assert f"{predicted @ frame.w / (frame.y @ frame.w):.0%} of" in str(caught[0].message)
    assert np.array_equal(model.set_params(balance=False).fit(frame).predict(frame), predicted)


def test_an_automatic_model_asks_for_no_parameter_that_it_lacks(recwarn):
    """On a short, wide table its boosting has a fixed number of rounds."""
    random = np.random.default_rng(4)
    X = random.normal(size=(150, 160))
    y = np.exp(3 * (abs(X[:, 0]) > 0.7)) * random.gamma(2, 1, 150)
    assert type(AutoRegressor("gamma").fit(X, y).model_) is Regressor
    assert not [own for own in recwarn if "balance" in str(own.message)]


@pytest.mark.parametrize("options", [{}, {"family": "quantile", "n_estimators": 5}], ids=str)
def test_balance_needs_something_to_balance(options):
    with pytest.raises(SurefitError, match="needs a log link"):
        Regressor(balance=True, **options).fit(claims(100), "y")


@pytest.mark.parametrize("level", [0.05, 0.9, 0.99])
def test_a_quantile_covers_its_share_of_new_rows(level):
    random = np.random.default_rng(1)
    X = random.normal(size=(24_000, 6))
    y = 50 + 9 * (X[:, 0] + np.sin(2 * X[:, 1]) + np.exp(0.4 * X[:, 2]) * X[:, 5])
    model = Regressor("quantile", quantile=level).fit(X[:4000, :5], y[:4000])
    error = np.sqrt(level * (1 - level) * (1 / 3200 + 1 / 20_000))
    assert abs(np.mean(y[4000:] <= model.predict(X[4000:, :5])) - level) < 3 * error


def test_a_trend_does_not_move_a_low_quantile_above_the_median():
    frame = claims(1000).assign(y=lambda own: own.a + own.b + own.day)
    low, middle = (
        Regressor("quantile", quantile=level, formula="y ~ a", time="day").fit(frame).predict(frame)
        for level in (0.1, 0.5)
    )
    assert np.mean(low < middle) > 0.99


@pytest.mark.parametrize("level", [0.1, 0.9])
@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(3)], ids=["X_val", "cv"])
def test_later_rows_move_a_quantile_towards_the_median_only_if_asked(cv, level):
    side = np.sign(0.5 - level)
    frame = claims(1000).assign(y=lambda own: own.a + own.b + side * own.day)
    given = {"X": frame} if cv else {"X": frame[:800], "X_val": frame[800:]}
    model = Regressor("quantile", quantile=level, formula="y ~ a", cv=cv)
    default, plain, asked = (
        model.set_params(balance=own).fit(**given).predict(frame) for own in ("auto", False, True)
    )
    assert np.array_equal(default, plain) and (side * (asked - plain) > 1).all()


@pytest.mark.parametrize("role", ["time", "groups"])
@pytest.mark.parametrize("kind", ["gaussian", "absolute", "classes"])
def test_a_trend_does_not_stop_the_fit_before_it_has_the_effect(role, kind):
    """The feature's mean falls in the last years, so learning its effect widens their gap."""
    random, year = np.random.default_rng(2), np.arange(6000) // 600
    X = pd.DataFrame({"x": random.normal(size=6000) - 0.4 * (year >= 5), "year": year})
    y = 0.5 * X.x + 0.5 * year + random.normal(0, 0.5, 6000)
    if kind == "classes":
        scores = Classifier(**{role: "year"}).fit(X, y > 2.2).decision_function(X)
    else:
        scores = Regressor(kind, **{role: "year"}).fit(X, y).predict(X)
    pooled = np.polyfit(X.x, 4 * (y > 2.2) if kind == "classes" else y, 1)[0]
    assert np.polyfit(X.x, scores, 1)[0] > 0.5 * pooled


def test_a_levelled_loss_is_the_least_that_a_constant_can_reach():
    random = np.random.default_rng(3)
    scores, w = random.normal(size=(3, 200)), random.uniform(0.5, 2, 200)
    y, labels = random.gamma(2, 40, 200), random.integers(3, size=200)
    gamma = losses.family_terms(FAMILIES["gamma"]), losses.NEWTON, 0.0, y
    softmax = losses.softmax_terms, losses.SOFTMAX, 0.0, labels.astype(float)
    for loss, at in (
        (
            gamma,
            lambda c: w.sum() * mean_gamma_deviance(y, np.exp(scores[0] + c[0]), sample_weight=w),
        ),
        (softmax, lambda c: -2 * w @ log_softmax(scores.T + c, 1)[np.arange(200), labels]),
    ):
        rows = losses.Objective(*loss, w, None, np.zeros(3), True)
        close(levelled_loss(rows, scores), scipy.optimize.minimize(at, np.zeros(3)).fun, 1e-7)
