"""`partial_fit`: close to the exact fit on held-out rows, whatever the units, order or chunks."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from one_pass_support import N, correlated, held_out_loss, passed, signal, words
from scipy.special import expit
from sklearn.base import clone
from support import close

import surefit as sf
from surefit._engines.descent import recursive
from surefit.errors import ConvergenceWarning, DataError, SurefitError


@pytest.fixture(params=["newton", "stochastic"])
def either_method(request, monkeypatch):
    """These tables are narrow, so they would seldom meet the method that wide ones get."""
    if request.param == "stochastic":
        monkeypatch.setattr(recursive, "_MOST_ORDER", 0)


def badly_scaled(rng):
    X = correlated(rng, 12, 0.9)
    y = 1e9 + 1e5 * (signal(rng, X, 3) + rng.normal(size=len(X)))
    return sf.LinearRegression(), X * 10 ** rng.uniform(-6, 6, 12) + 10 ** rng.uniform(-3, 3, 12), y


def nearly_collinear(rng):
    X = correlated(rng, 12, 0.9999)
    return sf.LinearRegression(), X, 5000 * (X[:, 3] - X[:, 4]) + rng.normal(size=len(X))


def heavy_tails(rng):
    X = np.exp(1.5 * correlated(rng, 8, 0.6))
    return sf.LinearRegression(), X, signal(rng, X, 5) + rng.standard_t(4, len(X))


def rare_events(rng):
    X = correlated(rng, 6, 0.8)
    return sf.LogisticRegression(), X, rng.random(len(X)) < expit(signal(rng, X, 1.5) - 6)


def nearly_separated(rng):
    X = correlated(rng, 6, 0.5)
    return sf.LogisticRegression(), X, rng.random(len(X)) < expit(signal(rng, X, 15))


def large_counts(rng):
    X = correlated(rng, 10, 0.8)
    return sf.GLM("poisson"), X, rng.poisson(np.exp(signal(rng, X, 1.5) + 6))


def amounts(rng):
    X = correlated(rng, 10, 0.8)
    return sf.GLM("gamma"), X, rng.gamma(0.5, np.exp(signal(rng, X, 2) + 9))


def _classes(rng):
    X = correlated(rng, 8, 0.8)
    return X, (X @ rng.normal(size=(8, 4)) + np.arange(4) + rng.gumbel(size=(len(X), 4))).argmax(1)


def multinomial(rng):
    return sf.LogisticRegression(), *_classes(rng)


def squared_hinges(rng):
    return sf.LinearSVC(), *_classes(rng)


def hinge(rng):
    X = correlated(rng, 8, 0.8) * 1e3
    return sf.LinearSVC(loss="hinge", tol=1e-3), X, rng.random(len(X)) < expit(signal(rng, X, 4))


def sparse_ridge(rng):
    X = words(rng, 20_000)
    return sf.LogisticRegression(alpha=1e-4), X, rng.random(2 * N) < expit(signal(rng, X, 2) - 1)


def sparse_units(rng):
    X = words(rng, 100)
    y = rng.poisson(np.exp(signal(rng, X, 0.5)))
    return sf.GLM("poisson"), X @ scipy.sparse.diags_array(10 ** rng.uniform(-4, 4, 100)), y


def related_factors(rng):
    Z = correlated(rng, 5, 0.9)
    codes = {f"g{j}": np.digitize(Z[:, j], np.linspace(-2, 2, 5 + 6 * j)) for j in range(4)}
    y = sum(rng.normal(size=30)[own] for own in codes.values()) + Z[:, 4] + rng.normal(size=2 * N)
    X = pd.DataFrame({name: pd.Categorical(own) for name, own in codes.items()}).assign(x=Z[:, 4])
    return sf.LinearRegression(), X, y


@pytest.mark.parametrize(
    "case",
    [
        badly_scaled, nearly_collinear, heavy_tails, rare_events, nearly_separated, large_counts,
        amounts, multinomial, squared_hinges, hinge, sparse_ridge, sparse_units, related_factors,
    ],
)  # fmt: skip
@pytest.mark.usefixtures("either_method")
def test_within_one_percent_of_the_exact_held_out_loss(case):
    model, X, y = case(np.random.default_rng(7))
    exact = held_out_loss(clone(model).fit(X[:N], y[:N]), X[N:], y[N:])
    assert held_out_loss(passed(model, X[:N], y[:N]), X[N:], y[N:]) < 1.01 * exact


def policies(n=N, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abcd"), n)})
    frame["e"], frame["w"], frame["o"] = rng.uniform(0.1, 3, n), rng.gamma(2, size=n), frame.x / 3
    effect = frame.g.map({"a": 0.0, "b": 0.5, "c": -0.5, "d": 1.0})
    # The slope depends on the weight, so a fit that ignored weights would find another.
    eta = effect + frame.o + 0.4 * frame.x * (frame.w > 2)
    frame["y"], frame["label"] = rng.poisson(frame.e * np.exp(eta)), rng.random(n) < expit(eta)
    return frame


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "exposure": "e", "offset": "o"},
        {"family": "tweedie", "exposure": "e", "power": 1.3},
        {"family": "negative_binomial", "theta": 3.0},
        {"family": "poisson", "alpha": 0.5},
        {"family": "gaussian", "alpha": 0.5, "standardize": True},
        {"family": "poisson", "formula": "y ~ 0 + x + e"},
        {"family": "poisson", "formula": "y ~ s(x) + g + x:g", "exposure": "e", "alpha": 1e-3},
        {"family": "binomial", "link": "probit", "formula": "label ~ x + g"},
    ],
)
@pytest.mark.usefixtures("either_method")
def test_roles_links_and_penalties_give_the_exact_fit(options):
    frame, model = policies(), sf.GLM(**{"formula": "y ~ x + g", "weights": "w"} | options)
    exact, found = clone(model).fit(frame).predict(frame), passed(model, frame).predict(frame)
    assert np.abs(found - exact).mean() < 0.015 * exact.mean()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.usefixtures("either_method")
def test_units_do_not_matter(sparse):
    rng = np.random.default_rng(0)
    X = words(rng, 40, 20_000) if sparse else correlated(rng, 40, 0.5, 20_000)
    y, weight = signal(rng, X, 2) + rng.normal(size=20_000), rng.gamma(2, size=20_000)
    units = 10 ** rng.uniform(-8, 8, 40)
    other = X @ scipy.sparse.diags_array(units) if sparse else (X + 100) * units
    plain = sf.LinearRegression().partial_fit(X, y, weight)
    scaled = sf.LinearRegression().partial_fit(other, 1e-7 * (y + 50), 1e6 * weight)
    np.testing.assert_allclose(scaled.predict(other) * 1e7 - 50, plain.predict(X), atol=1e-6)


@pytest.mark.parametrize("case", [rare_events, hinge])
def test_layout_and_threads_change_no_bit(case):
    model, X, y = case(np.random.default_rng(0))
    expected = passed(model, X, y).coef_
    assert np.array_equal(passed(model.set_params(n_jobs=1), pd.DataFrame(X), y).coef_, expected)
    reseeded = passed(model.set_params(random_state=1), X, y).coef_
    assert np.array_equal(reseeded, expected) == (case is rare_events)  # which takes Newton's steps


@pytest.mark.usefixtures("either_method")
def test_several_targets_have_their_own_units():
    rng = np.random.default_rng(0)
    X = correlated(rng, 3, 0.5, N)
    y = (X @ [[1, 3], [2, -1], [0, 1]] + rng.normal(size=(N, 2))) * [1e-6, 1e6]
    found = passed(sf.LinearRegression(), X, y).coef_ / [[1e-6], [1e6]]
    np.testing.assert_allclose(found, [[1, 2, 0], [3, -1, 1]], atol=0.02)


@pytest.mark.usefixtures("either_method")
def test_a_row_at_a_time():
    rng = np.random.default_rng(0)
    X = rng.normal(50, 5, size=(600, 2))
    model = passed(sf.LinearRegression(), X, X @ [2, -1] + rng.normal(size=600), n_chunks=600)
    np.testing.assert_allclose(model.coef_, [2, -1], atol=0.05)


@pytest.mark.usefixtures("either_method")
def test_sorted_labels_are_shuffled_within_a_chunk_and_reported_across_them():
    model, X, y = multinomial(np.random.default_rng(0))
    order = np.argsort(y[:N])
    exact = held_out_loss(clone(model).fit(X[:N], y[:N]), X[N:], y[N:])
    assert held_out_loss(passed(model, X[order], y[order], 1), X[N:], y[N:]) < 1.01 * exact
    with pytest.warns(ConvergenceWarning, match="seems sorted by the response"):
        passed(model, X[order], y[order], classes=range(4))
    rare, X, y = rare_events(np.random.default_rng(0))
    with pytest.warns(ConvergenceWarning, match="seems sorted by the response"):
        passed(rare, X[np.argsort(y)], np.sort(y), classes=[False, True])


@pytest.mark.usefixtures("either_method")
def test_a_first_chunk_may_have_no_events():
    frame = policies()
    model = sf.GLM("poisson", formula="y ~ x + g", exposure="e")
    exact = clone(model).fit(frame).predict(frame)
    model.partial_fit(frame[frame.y == 0][:5]).partial_fit(frame)
    assert np.abs(model.predict(frame) - exact).mean() < 0.015 * exact.mean()


@pytest.mark.usefixtures("either_method")
def test_late_levels_get_columns_of_their_own():
    frame, model = policies(), sf.GLM("poisson", formula="y ~ g * C(w > 2) + x:g", exposure="e")
    exact = clone(model).fit(frame).predict(frame)
    model.partial_fit(frame[(frame.g == "c") & (frame.w <= 2)][:50])
    for start in range(0, N, N // 3):
        model.partial_fit(frame[start : start + N // 3])
    assert {"g[a]", "g[d]", "x:g[b]"} <= set(model.coef_names_)
    assert np.abs(model.predict(frame) - exact).mean() < 0.015 * exact.mean()


@pytest.mark.usefixtures("either_method")
def test_new_levels_leave_the_old_coefficients_in_place():
    frame, model = policies(), sf.GLM("poisson", formula="y ~ g * C(w > 2) + x:g", exposure="e")
    known = frame[frame.g != "a"]
    before = model.partial_fit(known).predict(known)
    after = model.partial_fit(frame[frame.g == "a"][:1]).predict(known)
    np.testing.assert_allclose(after, before, rtol=0.01)


def clicks(n=2 * N):
    rng = np.random.default_rng(0)
    user, site = (3000 ** rng.random(n)).astype(int), rng.integers(3, size=n)
    good, bad = rng.integers(2, size=(2, n))
    eta = rng.normal(size=3000)[user] + rng.normal(size=(3000, 3))[user, site] + good - bad
    text = np.array(["hello", "hello great"])[good] + np.array(["", " awful"])[bad]
    frame = pd.DataFrame({"user": user.astype(str), "site": np.array(list("abc"))[site]})
    return frame.assign(note=text, y=rng.random(n) < expit(eta))


def test_hashed_levels_crosses_and_text_match_named_ones():
    frame = clicks()
    model = sf.LogisticRegression(formula="y ~ user * site + note", text="note", alpha=2e-5)
    hashed = passed(model, frame[:N], n_buckets=2**18)
    assert hashed.coef_names_[[0, 3, -1]].tolist() == ["site[a]", "hashed[0]", "hashed[262143]"]
    with pytest.warns(sf.errors.UnseenLevelWarning):
        exact = held_out_loss(model.fit(frame[:N]), frame[N:], frame.y[N:].to_numpy())
    assert held_out_loss(hashed, frame[N:], frame.y[N:].to_numpy()) < 1.01 * exact


def test_hashing_ignores_how_a_level_is_stored():
    ids, y = np.arange(400) % 4, np.arange(400) % 4 * 10.0
    model = sf.LinearRegression(formula="y ~ C(id)")
    model.partial_fit({"id": ids, "y": y}, hashed="id", n_buckets=1000)
    np.testing.assert_allclose(model.predict({"id": [0.0, 3.0]}), [0, 30], atol=1)
    with pytest.raises(SurefitError, match="hashed= names 'x', which is not a factor"):
        sf.LinearRegression().partial_fit({"x": ids}, y, hashed=["x"])


def test_a_file_holds_no_far_row_and_still_resumes(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    X[7, 0] = 15
    y = rng.gamma(5, np.exp(0.2 * X[:, 0]) / 5)
    y[7] = 0.9 * y[8:2000].max()  # a file does hold each column's range
    sf.GLM("gamma").partial_fit(X[:2000], y[:2000]).save(tmp_path / "model")
    with np.load(tmp_path / "model") as parts:
        assert not any(y[7] in parts[name] for name in parts if name.startswith("arrays"))
    resumed = sf.load(tmp_path / "model").partial_fit(X[2000:], y[2000:])
    np.testing.assert_allclose(resumed.coef_, sf.GLM("gamma").fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("model", [sf.LogisticRegression(alpha=1e-4), sf.LinearSVC()])
def test_saving_and_resuming_changes_no_bit(model, tmp_path):
    frame, model = clicks(6000).assign(x=np.arange(6000) % 7), clone(model).set_params(text="note")
    model.partial_fit(frame[:3000], "y", hashed=["user"], n_buckets=4096).save(tmp_path / "model")
    twins = [sf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    expected = model.partial_fit(frame[3000:], "y").decision_function(frame)
    for twin in twins:
        assert np.array_equal(twin.partial_fit(frame[3000:]).decision_function(frame), expected)


@pytest.mark.parametrize(
    "model",
    [
        sf.GLM("poisson", formula="y ~ x + g", exposure="e"),
        sf.LogisticRegression(formula="C(w // 2 % 3) ~ x + g"),
        sf.LinearSVC(formula="label ~ x + g"),
    ],
)
def test_it_carries_on_from_an_exact_fit(model):
    frame, model = policies(), clone(model)
    scores = getattr(model, "predict_proba", getattr(model, "decision_function", model.predict))
    model.fit(frame)
    exact = scores(frame)
    model.partial_fit(policies(200, seed=1))
    assert 0 < np.abs(scores(frame) - exact).mean() < 0.02 * np.abs(exact).mean()
    model.fit(frame[:300])
    passed_on = model.partial_fit(frame[300:]) and scores(frame)
    assert np.abs(passed_on - exact).mean() < 0.02 * np.abs(exact).mean()


def test_balanced_classes_follow_all_the_rows():
    _, X, y = rare_events(np.random.default_rng(0))
    model = passed(sf.LogisticRegression(class_weight="balanced"), X, y)
    close(model.class_weight_, len(y) / 2 / np.bincount(y))


def test_summary_says_what_was_done():
    frame = policies(2000)
    model = sf.GLM("poisson", formula="y ~ x + g").partial_fit(frame).partial_fit(frame)
    text = str(model.summary())
    assert "4,000" in text and "one pass" in text and "Use fit for inference" in text
    with pytest.raises(SurefitError, match=r"exact fit|partial_fit"):
        model.diagnostics(frame)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sf.GLM(alpha=0.1, l1_ratio=0.5), "does not take l1_ratio="),
        (sf.LogisticRegression(alpha="cv"), "cannot choose alpha"),
        (sf.GLM("negative_binomial"), "needs theta="),
        (sf.GLM("poisson", "identity"), "cannot keep the poisson family in range"),
        (sf.GLM("binomial", "log"), "cannot keep the binomial family in range"),
    ],
)
def test_what_needs_an_exact_fit_says_so(model, message):
    with pytest.raises(AttributeError, match=message):
        model.partial_fit([[0], [1]], [0, 1])


def test_bad_chunks_are_refused_and_leave_the_model_alone():
    frame, model = policies(500), sf.LogisticRegression(formula="g ~ x")
    with pytest.raises(DataError, match=r"only one class.*classes="):
        model.partial_fit(frame[frame.g == "a"])
    before = model.partial_fit(frame[frame.g != "d"]).predict_proba(frame)
    with pytest.raises(DataError, match="not a class"):
        model.partial_fit(frame)
    with pytest.raises(DataError, match="Column 'x' has 1 missing value"):
        model.partial_fit(frame[:1].assign(x=np.nan, g="a"))
    assert np.array_equal(model.predict_proba(frame), before)


def test_a_stream_may_start_with_an_empty_chunk():
    X = np.random.default_rng(0).normal(size=(500, 2))
    chunks = [(X[:0], X[:0, 0]), (X, X[:, 0])]
    found, wanted = (sf.LinearRegression().partial_fit(own) for own in (chunks, chunks[1:]))
    assert (found.coef_ == wanted.coef_).all()
    with pytest.raises(DataError, match="there are no rows"):
        sf.LinearRegression().partial_fit(chunks[:1])


def test_files_and_generators_are_read_once(tmp_path):
    frame, model = policies(), sf.GLM("poisson", formula="y ~ x + g", exposure="e")
    exact, chunks = clone(model).fit(frame).predict(frame), [frame[k::6] for k in range(6)]
    for k, chunk in enumerate([*chunks, frame[:0]]):
        chunk.to_parquet(tmp_path / f"{k}.parquet")
    for source in (tmp_path, iter(chunks)):
        found = clone(model).partial_fit(source)
        assert found.summary().n == N
        assert np.abs(found.predict(frame) - exact).mean() < 0.015 * exact.mean()
