"""Sandwich errors against their definitions, and a large factor against the same model expanded."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
from support import close, mixed_frame, quietly

import surefit as sf
from surefit._design import design
from surefit._engines.uncertainty import meat
from surefit.errors import DataError, SeparationWarning, SurefitError

FRAME = mixed_frame().assign(firm=np.arange(300) % 37, day=np.arange(300) // 3)
CHOICES = [
    {"cov": "classical"},
    {"cov": "HC1"},
    {"cov": "HC3"},
    {"cluster": "firm"},
    {"cluster": ("firm", "day")},
    {"lags": 4},
]
each_choice = pytest.mark.parametrize("choice", CHOICES, ids=str)


def errors(model, **choice):
    return model.summary(**choice).coefficients.std_error


@pytest.mark.parametrize("block_groups", [7, 512])
@pytest.mark.parametrize("kind", ["cluster", "newey_west"])
def test_multinomial_sandwiches_are_their_definition(kind, block_groups, monkeypatch):
    monkeypatch.setattr(meat, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(meat, "_LEAST_BLOCK_GROUPS", block_groups)
    model = sf.LogisticRegression(formula="label ~ x + h + x:h", weights="w").fit(FRAME)
    X = np.c_[np.ones(300), FRAME.x, FRAME.h == "v", FRAME.x * (FRAME.h == "v")]
    residuals = (pd.get_dummies(FRAME.label).to_numpy() - model.predict_proba(FRAME))[:, 1:]
    scores = np.einsum("i,ik,ij->ikj", FRAME.w, residuals, X).reshape(300, -1)
    if kind == "cluster":
        kernel = np.equal.outer(FRAME.firm.values, FRAME.firm.values) * 37 / 36 * 299 / 296
    else:
        kernel = scipy.linalg.toeplitz(np.maximum(1 - np.arange(300) / 5, 0))
    bread = model.summary().covariance.to_numpy()
    found = model.summary(**({"cluster": "firm"} if kind == "cluster" else {"lags": 4}))
    close(found.covariance, bread @ scores.T @ kernel @ scores @ bread, 1e-7)


@pytest.mark.parametrize(("cov", "power"), [("HC2", 0.5), ("HC3", 1)])
def test_multinomial_leverage_corrections(cov, power):
    model = sf.LogisticRegression(formula="label ~ x + z", weights="w").fit(FRAME)
    bread, meat_found = model.summary().covariance.to_numpy(), 0
    shares, own = model.predict_proba(FRAME)[:, 1:], pd.get_dummies(FRAME.label).to_numpy()[:, 1:]
    leverages = []
    for x, p, y, w in zip(np.c_[np.ones(300), FRAME.x, FRAME.z], shares, own, FRAME.w, strict=True):
        rows = np.kron(np.eye(2), x)
        hat = w * (np.diag(p) - np.outer(p, p)) @ rows @ bread @ rows.T
        score = scipy.linalg.fractional_matrix_power(np.eye(2) - hat, -power) @ (w * (y - p)) @ rows
        meat_found += np.outer(score, score)
        leverages.append(np.trace(hat))
    close(model.summary(cov).covariance, bread @ meat_found @ bread, 1e-7)
    close(model.diagnostics().rows.leverage, leverages, 1e-7)


@each_choice
@pytest.mark.parametrize("y", ["normal", "count", "label"])
def test_frequency_weights_repeat_rows(y, choice):
    def fit(frame, **roles):
        roles |= {"formula": f"{y} ~ x + g", "time": "day"}
        if y == "label":
            return sf.LogisticRegression(**roles).fit(frame)
        return sf.GLM("gaussian" if y == "normal" else "quasipoisson", **roles).fit(frame)

    counted = fit(FRAME, weights="w", weight_type="frequency").summary(**choice)
    repeated = fit(FRAME.loc[FRAME.index.repeat(FRAME.w.astype(int))]).summary(**choice)
    close(counted.coefficients, repeated.coefficients, 1e-7)


@each_choice
def test_errors_do_not_depend_on_units_or_threads(choice):
    frame = mixed_frame(60_000).assign(firm=np.arange(60_000) % 37, day=np.arange(60_000) // 3)
    moved = frame.assign(x=frame.x * 1e3 + 1.7e12, normal=frame.normal * 1e-9)
    one, two, far = (
        sf.LinearRegression(formula="normal ~ x + g", n_jobs=n_jobs, **choice).fit(data)
        for n_jobs, data in ((1, frame), (2, frame), (2, moved))
    )
    assert np.array_equal(errors(one), errors(two))
    close(errors(far)[1:] * [1e12, 1e9, 1e9], errors(one)[1:], 1e-6)
    widths = (
        np.diff(m.predict_interval(d.head(), "confidence")) for m, d in ((far, moved), (one, frame))
    )
    close(next(widths) * 1e9, next(widths), 1e-4)


def test_clusters_from_the_constructor_are_a_role_and_are_saved(tmp_path):
    frame = FRAME[["x", "firm", "day", "normal"]]
    model = sf.LinearRegression(cluster=["firm", "day"]).fit(frame, "normal")
    assert list(model.coef_names_) == ["x"]
    model.save(tmp_path / "model")
    plain = sf.LinearRegression().fit(frame[["x"]].to_numpy(), frame.normal.to_numpy())
    expected = errors(plain, cluster=(frame.firm.to_numpy(), frame.day.astype(str)))
    for restored in (sf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        close(errors(restored), expected)
        close(errors(restored, cov="cluster"), expected)
        assert len(restored.predict(frame[["x"]])) == 300


def test_clusters_follow_dropped_rows_and_default_to_groups():
    frame = FRAME.assign(w=FRAME.w * (FRAME.firm > 3), x=FRAME.x.where(FRAME.day != 50))
    roles = {"formula": "normal ~ x", "weights": "w", "missing": "drop"}
    expected = errors(
        sf.LinearRegression(**roles).fit(frame.query("w > 0").dropna()), cluster="firm"
    )
    model = sf.LinearRegression(groups="firm", **roles).fit(frame)
    close(errors(model, cov="cluster"), expected)
    close(errors(model, cluster=frame.firm), expected)


def test_sparse_columns_give_the_errors_of_dense_ones():
    X = scipy.sparse.random_array((300, 11), density=0.3, format="csr", rng=0)
    sparse, dense = (sf.GLM("poisson").fit(each, FRAME["count"]) for each in (X, X.toarray()))
    for choice in ({"cov": "HC3"}, {"cluster": FRAME.firm}, {"lags": 3}):
        close(errors(sparse, **choice), errors(dense, **choice), 1e-7)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"cluster": "one"}, "'one' has only one cluster"),
        ({"cluster": "gappy"}, "'gappy' has 1 missing value"),
        ({"cluster": "frim"}, "Did you mean 'firm'"),
        ({"cov": "cluster"}, "need one column or two"),
        ({"cluster": ["firm", "day", "g"]}, "need one column or two"),
        ({"cov": "HC3", "cluster": "firm"}, "applies to cov='cluster'"),
        ({"cov": "HC3", "lags": 2}, "applies to cov='newey_west'"),
        ({"lags": -1}, "whole number"),
        ({"lags": 300}, "fewer lags"),
        ({"cov": "HC9"}, "not one of"),
    ],
)
def test_errors_with_no_answer(choice, message):
    frame = FRAME.assign(one="a", gappy=FRAME.firm.where(FRAME.index != 5))
    with pytest.raises(SurefitError, match=message):
        sf.LinearRegression(formula="normal ~ x", **choice).fit(frame)
    with pytest.raises(SurefitError, match=message):
        sf.LinearRegression(formula="normal ~ x").fit(frame).summary(**choice)


def test_levels_that_are_clusters_get_a_note():
    model = sf.LinearRegression(formula="normal ~ x + C(firm)").fit(FRAME)
    assert "only one cluster" in repr(model.summary(cluster="firm"))
    assert "only one cluster" not in repr(model.summary(cluster="day"))


def test_cluster_vectors_must_match_the_table():
    model = sf.LinearRegression(formula="normal ~ x").fit(FRAME)
    with pytest.raises(DataError, match="one value for each row"):
        model.summary(cluster=np.arange(299))
    with pytest.raises(DataError, match="index"):
        model.summary(cluster=FRAME.firm[::-1])


def test_a_summary_outlives_a_new_fit():
    model = sf.GLM("poisson", formula="count ~ x + g").fit(FRAME)
    summary = model.summary("HC3")
    expected = summary.marginal_effects()
    model.set_params(formula="count ~ z").fit(FRAME.head(100))
    close(summary.marginal_effects(), expected)


def many_levels(n=4000, levels=500):
    frame, rng = mixed_frame(n), np.random.default_rng(1)
    shop = rng.permutation(n) % levels
    rate = np.exp(0.3 * frame.x + rng.normal(1.5, 0.3, levels)[shop])
    return frame.assign(
        shop=shop, firm=rng.integers(0, 900, n), day=np.arange(n) // 4, count=rng.poisson(rate)
    )


def absorbed_and_expanded(monkeypatch, work):
    absorbed = work()
    monkeypatch.setattr(design, "_LEAST_ABSORBED_LEVELS", 10**9)
    return absorbed, work()


@each_choice
@pytest.mark.parametrize("formula", ["count ~ C(shop) + x * g", "count ~ 0 + C(shop) + z"])
def test_an_absorbed_factor_changes_nothing(choice, formula, monkeypatch):
    frame = many_levels(levels=520)
    monkeypatch.setattr(meat, "_BLOCK_CELLS", 1)

    def work():
        model = sf.GLM("quasipoisson", formula=formula, exposure="e", **choice).fit(frame)
        summary, names = model.summary(), model.coef_names_[[5, 6]]
        return model._fitted.covariance.own, [
            summary.coefficients,
            summary.contrast({names[0]: 1, names[1]: -1}),
            summary.marginal_effects(),
            model.predict_interval(frame.head(20), "confidence"),
            model.diagnostics().rows,
        ]

    (own, absorbed), (no_own, expanded) = absorbed_and_expanded(monkeypatch, work)
    assert own is not None and no_own is None
    for found, expected in zip(absorbed, expanded, strict=True):
        close(found, expected, 1e-6, atol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("empty", [(3, 77, 400), (0, 9)], ids=["others", "reference"])
def test_separated_levels_of_an_absorbed_factor(family, empty, monkeypatch):
    frame = many_levels(levels=520)
    response = (
        frame["count"]
        if family == "poisson"
        else frame.binary.where(frame.shop > 0, frame.index % 2)
    )
    frame["y"] = response * ~frame.shop.isin(empty)

    def work():
        with pytest.warns(SeparationWarning):
            model = sf.GLM(family, formula="y ~ C(shop) + x", cluster="firm").fit(frame)
        table = model.summary().coefficients
        return table.estimate[table.std_error.notna()], table.std_error, model.predict(frame)

    for found, expected in zip(*absorbed_and_expanded(monkeypatch, work), strict=True):
        close(found, expected, 1e-6, atol=1e-8)


@pytest.mark.parametrize("levels", [600, 4000])
def test_columns_that_a_large_factor_determines(levels):
    frame = many_levels(5 * levels, levels)
    frame = frame.assign(size=np.sin(frame.shop), region=frame.shop % 5)
    expected = sf.LinearRegression(formula="normal ~ x + C(shop)").fit(frame).summary()
    with quietly():
        found = sf.LinearRegression(formula="normal ~ x + size + C(region) + C(shop)").fit(frame)
    table = found.summary().coefficients
    close(table.loc["x"], expected.coefficients.loc["x"], 1e-8)
    assert found.summary().rank == expected.rank
    assert np.isnan(table.estimate["size"]) == (levels > 3000)


def test_a_large_factor_is_the_within_estimator_in_little_memory(tmp_path):
    frame = many_levels(200_000, 20_000)
    frame["shop"] = frame.shop.where(frame.index > 0, -1)  # a reference level of one row
    sf.LinearRegression(formula="normal ~ x + g", cluster="g").fit(frame.head(99))  # compiles
    tracemalloc.start()
    model = sf.LinearRegression(formula="normal ~ x + C(shop)", cluster="shop").fit(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(frame)
    x, y = (
        frame[name] - frame[name].groupby(frame.shop).transform("mean") for name in ("x", "normal")
    )
    slope = x @ y / (x @ x)
    scores = (x * (y - slope * x)).groupby(frame.shop).sum()
    error = np.sqrt(scores @ scores * 20_001 / 20_000 * 199_999 / (200_000 - 20_002)) / (x @ x)
    model.save(tmp_path / "model")
    close(sf.load(tmp_path / "model").summary().coefficients.loc["x"][:2], [slope, error], 1e-9)
