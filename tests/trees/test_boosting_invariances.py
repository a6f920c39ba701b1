"""What must not change a boosted model, and what its options promise."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss, mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close

import surefit as sf
from surefit import GradientBoostingClassifier as Classifier
from surefit import GradientBoostingRegressor as Regressor
from surefit._runtime import threads
from surefit.errors import DataError, MissingValueWarning, SurefitError, UnseenLevelWarning


def problem(n=2000, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 4)), columns=list("abcd"))
    few, many = random.integers(6, size=n), random.integers(400, size=n)
    signal = X.a * X.b + np.sin(2 * X.c) + (few % 2) + np.sin(many)
    X["few"], X["many"] = few.astype(str), many.astype(str)
    X.loc[random.random(n) < 0.1, "c"] = np.nan
    return X, signal.to_numpy() + random.normal(size=n)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "absolute", "huber"])
def test_whole_weights_repeat_rows(family):
    random = np.random.default_rng(11)
    X = random.normal(size=(150, 1))
    y = np.sin(2 * X[:, 0]) + random.normal(0, 0.3, 150) + 3
    w, X_new = random.integers(0, 5, 150), random.normal(size=(50, 1))
    model = Regressor(family, early_stopping=False)
    repeated = model.fit(X.repeat(w, 0), y.repeat(w)).predict(X_new)
    close(model.fit(X, y, w).predict(X_new), repeated, 1e-9)


def test_zero_weights_delete_rows():
    X, y = problem(600)
    X, keep = X.drop(columns="many"), np.arange(600) % 3 > 0
    weighted = Regressor().fit(X, y, keep * 1.0).predict(X)
    close(weighted, Regressor().fit(X[keep], y[keep]).predict(X), 1e-12)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "huber", "absolute"])
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_units_do_not_matter(family, unit):
    X, y = problem(500)
    X, y, w = X[["a", "b", "c"]], np.exp(y / 3), np.linspace(0.5, 1.7, 500)
    unit = unit if family != "gamma" else unit**0.1
    model = Regressor(family, n_estimators=20, balance=family == "gamma")
    plain = model.fit(X, y, w).predict(X)
    scaled = model.fit(X * unit, y * unit, w / 1024)
    close(scaled.predict(X * unit) / unit, plain, 1e-9)


CASES = {
    "self-tuned": lambda X, y: (Regressor(), X[:3000], y[:3000]),
    "rows": lambda X, y: (Regressor(n_estimators=5, subsample=0.7, max_features=0.6), X, y),
    "one-sided": lambda X, y: (Classifier(n_estimators=5, sampling="gradient"), X, y > 0),
    "quantile": lambda X, y: (Regressor("quantile", quantile=0.8, n_estimators=5), X, y),
    "classes": lambda X, y: (Classifier(n_estimators=3), X, np.digitize(y, [-1, 0, 1, 2, 3])),
    "wide": lambda X, y: (Regressor(n_estimators=3), np.sin(np.outer(X.a, range(70))), y),
    "sparse": lambda X, y: (
        Regressor(n_estimators=5),
        scipy.sparse.random_array((len(y), 300), density=0.03, rng=0, format="csr"),
        y,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_threads_change_no_bit(case, monkeypatch):
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 5)
    model, X, y = CASES[case](*problem(30_000))
    predict = getattr(model, "predict_proba", model.predict)
    results = []
    for n_jobs in (1, 2, 5):
        model.set_params(n_jobs=n_jobs).fit(X, y)
        results.append(predict(X))
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


@pytest.mark.parametrize(
    "options", [{}, {"family": "absolute"}, {"n_estimators": 30, "sampling": "gradient"}], ids=str
)
def test_monotone_constraints_hold_everywhere(options):
    X, y = problem(1500)
    model = Regressor(monotonic_cst={"a": 1, "c": -1}, **options).fit(X, y + X.a - X.c.fillna(0))
    for name, sign in (("a", 1), ("c", -1)):
        curves = [model.predict(X[:200].assign(**{name: v})) for v in np.linspace(-3, 3, 40)]
        rises = sign * np.diff(curves, axis=0)
        assert rises.min() > -1e-12 and rises.sum(0).mean() > 2


@pytest.mark.parametrize("weighted", [False, True])
def test_no_leaf_is_smaller_than_the_limit(weighted):
    X, y = problem()
    w = np.random.default_rng(0).integers(1, 4, len(y)) if weighted else np.ones(len(y))
    X = X.drop(columns="many")
    model = Classifier(n_estimators=30, learning_rate=0.5, min_samples_leaf=25).fit(X, y > 2, w)
    for leaves in model.apply(X).T:
        sizes = np.bincount(leaves, w)
        assert sizes[sizes > 0].min() >= 25


def test_an_identifier_teaches_nothing_and_real_levels_do():
    X, y = problem(8000)
    X["id"] = np.arange(8000).astype(str)
    model = Regressor(formula=None, n_estimators=100).fit(X[["id"]], y)
    assert model.score(X[["id"]], y) < 0.05  # on its own rows, where a leak would give nearly 1
    scores = [
        Regressor().fit(X[columns][:6000], y[:6000]).score(X[columns][6000:], y[6000:])
        for columns in (["a", "b", "c", "few"], ["a", "b", "c", "few", "many"])
    ]
    assert scores[1] > scores[0] + 0.7 * 0.5 / y.var()  # the levels' effects have variance 0.5


@pytest.mark.parametrize("layout", ["frame", "sparse"])
@pytest.mark.parametrize("family", ["gaussian", "tweedie", "quantile"])
def test_validation_loss_is_that_of_the_staged_predictions(family, layout):
    X, y = problem(3000)
    y, w = np.exp(y / 3), np.linspace(0.2, 3, 3000)
    X.loc[2990:, "few"], X.loc[2980:, "a"] = "new", np.nan
    if layout == "sparse":
        X = scipy.sparse.csr_array(X[["a", "b", "c", "d"]].where(lambda v: ~(v < 1), 0))
    model = Regressor(family, n_estimators=300, n_iter_no_change=7, learning_rate=0.3)
    with pytest.warns(UnseenLevelWarning) if layout == "frame" else np.errstate():
        model.fit(
            X[:2000], y[:2000], w[:2000], X_val=X[2000:], y_val=y[2000:], sample_weight_val=w[2000:]
        )
        stages = list(model.staged_predict(X[2000:]))
        assert np.array_equal(stages[-1], model.predict(X[2000:]))
    if family == "quantile":
        losses = [2 * mean_pinball_loss(y[2000:], p, sample_weight=w[2000:]) for p in stages]
    else:
        power = 1.5 * (family == "tweedie")
        losses = [
            mean_tweedie_deviance(y[2000:], p, sample_weight=w[2000:], power=power) for p in stages
        ]
    close(model.validation_loss_[: len(stages)], losses, 1e-7)
    assert model.n_estimators_ == len(stages) == model.validation_loss_.argmin() + 1 < 290


def test_validation_of_classes():
    X, y = problem(1500)
    X, labels = X.drop(columns="many"), np.array(list("xyz"))[np.digitize(y, [0, 1])]
    model = Classifier(n_estimators=20).fit(
        X[:999], labels[:999], X_val=X[999:], y_val=labels[999:]
    )
    losses = [2 * log_loss(labels[999:], p) for p in model.staged_predict_proba(X[999:])]
    close(model.validation_loss_[: len(losses)], losses, 1e-10)
    with pytest.raises(DataError, match="y_val has a class"):
        model.fit(X[labels != "z"], labels[labels != "z"], X_val=X, y_val=labels)


@pytest.mark.parametrize(
    "options", [{"groups": "who"}, {"time": "who"}, {"groups": "who", "cv": GroupKFold(4)}], ids=str
)
def test_held_out_rows_respect_groups_and_time(options):
    """Each person's rows are copies, so a split that parts them rewards memorising noise."""
    random = np.random.default_rng(6)
    frame = pd.DataFrame(random.normal(size=(300, 4)), columns=list("abcy"))
    frame = frame.assign(who=np.arange(300)).loc[np.arange(3000) % 300]
    assert Regressor(formula="y ~ a + b + c").fit(frame).score(frame) > 0.9
    assert Regressor(formula="y ~ .", **options).fit(frame).score(frame) < 0.3


def test_cv_chooses_the_rounds_and_then_fits_all_rows():
    X, y = problem(900)
    X, options = X[["a", "b", "c"]], {"learning_rate": 0.3, "max_leaves": 8, "min_samples_leaf": 5}
    splits = list(KFold(3).split(X))
    tuned = Regressor(n_estimators=500, cv=splits, **options).fit(X, y)
    assert 3 < tuned.n_estimators_ == tuned.validation_loss_.argmin() + 1 < 400
    fixed = Regressor(n_estimators=tuned.n_estimators_, **options).fit(X, y)
    assert np.array_equal(tuned.predict(X), fixed.predict(X))


def test_theta_is_estimated_net_of_the_signal():
    random = np.random.default_rng(8)
    X = random.normal(size=(8000, 2))
    y = random.poisson(random.gamma(3, np.exp(1 + np.tanh(2 * X[:, 0])) / 3))
    assert 2.6 < Regressor("negative_binomial").fit(X, y).theta_ < 3.4


def test_a_saved_model_predicts_the_same(tmp_path):
    X, y = problem(800)
    X["e"] = np.linspace(0.5, 2, 800)
    for model, target in (
        (Regressor("tweedie", exposure="e", monotonic_cst={"a": 1}, cv=KFold(3)), np.exp(y / 3)),
        (Classifier(monotonic_cst=[1, 0, 0, 0, 0, 0, 0]), y > 0),
    ):
        model.fit(X, target).save(tmp_path / "m.surefit")
        loaded = sf.load(tmp_path / "m.surefit")
        assert np.array_equal(loaded.predict(X), model.predict(X))
        assert loaded.n_estimators_ == model.n_estimators_


@pytest.mark.parametrize("n_rows", [1, 2, 5, 40])
def test_tables_with_nothing_to_learn(n_rows):
    y = np.arange(n_rows) + 1.0
    for X in (
        np.ones((n_rows, 2)),
        np.full((n_rows, 1), np.nan),
        scipy.sparse.csr_array((n_rows, 3)),
    ):
        close(Regressor(n_estimators=3).fit(X, y).predict(X), np.full(n_rows, y.mean()), 1e-12)
        assert np.abs(Regressor().fit(X, y).predict(X) - y.mean()).max() <= 0.1 * y.std()
    close(Regressor().fit(y[:, None], 0 * y + 7).predict(y[:, None]), 0 * y + 7, 1e-15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "hubber"}, "Did you mean 'huber'"),
        ({"family": "poisson", "link": "identity"}, "could give a mean"),
        ({"quantile": 0.9}, "applies to"),
        ({"family": "quantile", "quantile": 1}, "below 1"),
        ({"max_leaves": 5000}, "from 2 to 4,096"),
        ({"learning_rate": 0}, "above 0"),
        ({"monotonic_cst": {"few": 1}}, "no order"),
        ({"monotonic_cst": {"A": 1}}, "Did you mean 'a'"),
        ({"monotonic_cst": [1]}, "each of 6 features"),
        ({"family": "huber", "exposure": "a"}, "positive|no meaning"),
        ({"time": "many"}, "holds text"),
        ({"groups": "c"}, "missing value"),
        ({"cv": [([0, 1], [999])]}, "positions among"),
        ({"cv": [1, 2]}, "pairs of positions"),
    ],
    ids=str,
)
def test_bad_options_are_named(options, message):
    X, y = problem(100)
    with pytest.raises(SurefitError, match=message):
        Regressor(**options).fit(X, np.abs(y))


def _randomised(model):
    reason = "the rows that each member holds out are random"
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, reason) if model.n_estimators is None else {}


@pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")
@parametrize_with_checks(
    [Regressor(), Classifier(), Regressor("poisson", n_estimators=30), Classifier(n_estimators=30)],
    expected_failed_checks=_randomised,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_self_tuned_fit_takes_large_weights_as_relative():
    X, y = problem(600)
    close(
        Regressor().fit(X, y, np.full(600, 4096)).predict(X), Regressor().fit(X, y).predict(X), 1e-6
    )


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
@pytest.mark.parametrize("n_plain", [0, 40])
def test_bundled_columns_leave_nothing_in_other_columns_sums(n_plain, n_jobs, monkeypatch):
    """Indicators that share columns, among rare columns and full ones, against the dense fit."""
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 5)
    random, n = np.random.default_rng(3), 6000
    indicators = [np.eye(12)[random.integers(12, size=n), 4:] for _ in range(5)]
    rare = random.normal(size=(n, 300)).round(1) * (random.random((n, 300)) < 0.02)
    X = np.hstack([*indicators, rare, random.normal(size=(n, n_plain))])
    y = X @ random.normal(size=X.shape[1]) + random.normal(size=n)
    model = Regressor(n_estimators=8, n_jobs=n_jobs)
    dense = model.fit(X, y).predict(X)
    close(model.fit(scipy.sparse.csr_array(X), y).predict(X), dense, 1e-12)


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_one_sided_sampling_keeps_a_quantile_at_its_level(level):
    X, y = problem(6000)
    X = X.drop(columns="many")  # in predictions, a row's statistic would hold its own response
    model = Regressor(
        "quantile", quantile=level, n_estimators=80, max_leaves=4, sampling="gradient"
    )
    assert abs((y < model.fit(X, y).predict(X)).mean() - level) < 0.015


@pytest.mark.parametrize("family", ["absolute", "huber"])
def test_the_size_of_outliers_does_not_stop_a_robust_fit(family):
    X, y = problem(3000)
    is_outlier = np.arange(3000) % 100 == 0
    near, far = (
        Regressor(family)
        .fit(X, np.where(is_outlier, size, y))
        .score(X[~is_outlier], y[~is_outlier])
        for size in (1e2, 1e8)
    )
    assert far > near - 0.02


def test_validation_rows_may_be_sparse_or_dense():
    X, y = problem(600)
    X = X[["a", "b", "d"]].to_numpy() * (np.random.default_rng(0).random((600, 3)) < 0.2)
    layouts, model = (np.asarray, scipy.sparse.csr_array), Regressor(n_estimators=5)
    losses = [
        model.fit(own(X[:400]), y[:400], X_val=other(X[400:]), y_val=y[400:]).validation_loss_
        for own in layouts
        for other in layouts
    ]
    close(losses[1:], losses[:1] * 3, 1e-12)


@pytest.mark.parametrize("y_val", [None, [1, 2], [1, 2, np.nan], [1, 2, -3]], ids=str)
def test_errors_in_validation_rows_say_so(y_val):
    X = np.arange(3.0)[:, None]
    with pytest.raises(DataError, match="validation rows"):
        Regressor("poisson").fit(X, [1, 2, 3], X_val=X, y_val=y_val)


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        (
            {"monotonic_cst": {"a": 1, "d": -1}},
            {"monotonic_cst": pd.Series({"d": -1, "b": 0, "a": 1})},
        ),
        (
            {"max_leaves": 200, "max_depth": 9},
            {"max_leaves": np.uint8(200), "max_depth": np.int8(9)},
        ),
        ({"random_state": 3}, {"random_state": np.int64(3)}),
    ],
    ids=["series", "narrow integers", "seed"],
)
def test_an_option_means_the_same_in_any_type(plain, other):
    X, y = problem(500)
    X = X[["a", "b", "d"]]
    first, second = (
        Regressor(n_estimators=5, subsample=0.8, **options).fit(X, y).predict(X)
        for options in (plain, other)
    )
    assert np.array_equal(first, second)


def test_dropped_rows_are_told_of_an_option_that_trees_have():
    X, y = problem(100)
    model = Regressor(n_estimators=1, missing="drop").fit(X[["c"]], y)
    with pytest.warns(MissingValueWarning, match='missing="route"'):
        model.predict(X)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "huber"])
@pytest.mark.parametrize("role", ["time", "groups"])
def test_a_level_that_differs_among_years_does_not_hide_the_signal(role, family):
    random = np.random.default_rng(4)
    X = pd.DataFrame({"x": random.uniform(-1, 1, 6000), "year": np.arange(6000) // 1000})
    y = 5 + 0.7 * X.x + 0.3 * X.year + random.normal(0, 0.3, 6000)
    model = Regressor(family, **{role: "year"}).fit(X, y)
    predicted = model.predict(X)
    assert abs(np.polyfit(X.x, predicted, 1)[0] / 0.7 - 1) < 0.25
    assert abs(predicted.mean() / y.mean() - 1) < 0.05


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D"])
def test_periods_order_rows_as_their_dates_do(frequency):
    X, y = problem(300)
    periods = pd.period_range("1999", periods=30, freq=frequency)[np.arange(300) * 7 % 30]
    X, model = X[["a", "b"]], Regressor(time="when", n_estimators=20, early_stopping=True)
    expected = model.fit(X.assign(when=periods.to_timestamp()), y).validation_loss_
    assert np.array_equal(model.fit(X.assign(when=periods), y).validation_loss_, expected)


def test_held_out_loss_starts_from_the_other_rows_alone():
    y, splits = np.arange(12.0) ** 2, list(KFold(3).split(range(12)))
    errors = np.concatenate([y[test] - y[training].mean() for training, test in splits])
    model = Regressor(n_estimators=1, cv=splits).fit(np.zeros((12, 1)), y)
    close(model.validation_loss_, [np.mean(errors**2)], 1e-12)
