"""Arrays of other libraries give NumPy's answers, and their rows stay on their device.

array-api-strict's second device refuses to become a NumPy array, or to mix with one. PyTorch and
JAX run where they are installed, on a GPU if they have one.
"""

import pickle
import subprocess
import sys
from functools import partial

import array_api_strict
import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from support import close, quietly

import surefit as sf
from surefit._data import device as device_module
from surefit._data.device import to_host
from surefit.errors import AliasWarning, DataError, SeparationWarning
from surefit.kernels import RBF, Linear, Matern


def strict(values):
    return array_api_strict.asarray(values, device=array_api_strict.Device("device1"))


@pytest.fixture(params=["strict", "torch"])
def put(request, monkeypatch):
    """Blocks are made small, so that every sum has several."""
    monkeypatch.setattr(device_module, "_PROCESSOR_BLOCK_CELLS", 2**14)
    monkeypatch.setattr(device_module, "_LEAST_BLOCK_ROWS", 1)
    if request.param == "strict":
        return strict
    torch = pytest.importorskip("torch")
    return partial(torch.tensor, device="cuda" if torch.cuda.is_available() else "cpu")


def same(found, expected, like, rtol=1e-8, atol=1e-10):
    assert type(found) is type(like) and found.device == like.device
    close(to_host(found), expected, rtol, atol)


def data(n=1500, width=6):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n, width)) @ (np.eye(width) + 0.5 / width)
    eta = Z @ rng.normal(size=width) / np.sqrt(width)
    responses = {
        "number": 1e6 + eta + rng.normal(size=n),
        "two": np.c_[eta + rng.normal(size=n), 1e3 * rng.normal(size=n)],
        "flag": (rng.random(n) < expit(eta)).astype(np.int64),
        "class": (Z[:, :4] + rng.gumbel(size=(n, 4))).argmax(axis=1) * 2,
        "count": rng.negative_binomial(3, 3 / (3 + np.exp(eta))).astype(float),
        "amount": rng.gamma(3, np.exp(eta / 2)),
    }
    X = Z * 10 ** rng.uniform(-3, 3, width) + np.eye(width)[0] * 1e4
    return X, responses, rng.integers(0, 4, n).astype(float)


LINEAR = [
    (sf.LinearRegression(), "number"),
    (sf.LinearRegression(fit_intercept=False), "two"),
    (sf.LinearRegression(cov="HC3"), "two"),
    (sf.Ridge(alpha=0.1), "number"),
    (sf.Ridge(), "two"),
    (sf.Lasso(cv=3), "number"),
    (sf.LogisticRegression(), "flag"),
    (sf.LogisticRegression(firth=True), "flag"),
    (sf.LogisticRegression(alpha=0.01, class_weight="balanced"), "class"),
    (sf.LogisticRegression(alpha=0.01, l1_ratio=0.5), "flag"),
    (sf.LogisticRegression(cov="HC1"), "class"),
    (sf.GLM("binomial", "probit"), "flag"),
    (sf.GLM("binomial", "cloglog"), "flag"),
    (sf.GLM("poisson", lags=3), "count"),
    (sf.GLM("negative_binomial"), "count"),
    (sf.GLM("tweedie"), "count"),
    (sf.GLM("gamma", "inverse"), "amount"),
    (sf.GLM("inverse_gaussian"), "amount"),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("model", "response"), LINEAR, ids=str)
def test_linear_models_match_numpy(put, model, response, weighted):
    X, responses, weight = data()
    arguments = [X, responses[response], *[weight] * weighted]
    given = [put(own) for own in arguments]
    with quietly():
        expected, found = clone(model).fit(*arguments), clone(model).fit(*given)
        rtol = 1e-5 if getattr(model, "l1_ratio", 0) else 1e-7
        close(found.summary().coefficients, expected.summary().coefficients, rtol, 1e-9)
        close(found.summary().null_deviance, expected.summary().null_deviance)
        close(found.score(*given), expected.score(*arguments), rtol)
        for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
            if hasattr(model, name):
                same(
                    getattr(found, name)(given[0]), getattr(expected, name)(X), given[0], rtol, 1e-6
                )


def test_exposure_offset_and_later_errors(put):
    X, responses, weight = data()
    y, roles = responses["count"], {"exposure": weight + 1, "offset": np.sin(X[:, 1])}
    given = {name: put(own) for name, own in roles.items()}
    expected, found = (
        sf.GLM("poisson").fit(X, y, **roles),
        sf.GLM("poisson").fit(put(X), put(y), **given),
    )
    same(found.predict(put(X), **given), expected.predict(X, **roles), put(X))
    same(found.predict_interval(put(X), **given), expected.predict_interval(X, **roles), put(X))
    for errors in ({"cov": "HC2"}, {"cluster": np.arange(len(y)) % 40}):
        close(found.summary(**errors).coefficients, expected.summary(**errors).coefficients, 1e-7)
    close(found.summary().aic, expected.summary().aic)
    close(found.anova(), expected.anova(), 1e-6)
    with pytest.raises(DataError, match="fitted with an exposure"):
        found.predict(put(X))


def test_many_columns_are_factorised_on_the_device(put):
    X, responses, _ = data(3000, 420)
    for model, y in (
        (sf.LinearRegression(), "number"),
        (sf.LogisticRegression(alpha=1e-3), "flag"),
    ):
        found = clone(model).fit(put(X), put(responses[y])).summary().coefficients
        close(found, model.fit(X, responses[y]).summary().coefficients, 1e-5, 1e-9)


def test_many_classes_need_no_hessian(put):
    X, responses, _ = data(1000, 300)
    y, model = np.arange(1000) % 5 + responses["flag"], sf.LogisticRegression(alpha=0.1)
    same(
        clone(model).fit(put(X), put(y)).predict_proba(put(X)),
        model.fit(X, y).predict_proba(X),
        put(X),
        1e-6,
    )


def test_hard_cases(put):
    rng = np.random.default_rng(1)
    t, z = 1.7e12 + np.sort(rng.integers(0, 3 * 10**10, 200)), rng.normal(size=200)
    y = 5 + 1e-10 * (t - 1.7e12) + 2 * z + rng.normal(0, 0.1, 200)
    model = sf.LinearRegression().fit(put(np.c_[t, z * 1e-170]), put(y))
    close(model.coef_, [9.8770278619e-11, 1.9790885328e170], 1e-6)

    powers = np.linspace(1, 2, 200)[:, None] ** np.arange(1, 7)
    exact = sf.LinearRegression().fit(powers, y).summary().coefficients
    close(sf.LinearRegression().fit(put(powers), put(y)).summary().coefficients, exact, 1e-6)
    with pytest.warns(AliasWarning, match="'x2'"):
        sf.LinearRegression().fit(put(np.c_[t, z, 3 * z]), put(y))

    rng = np.random.default_rng(7)
    X, y = np.c_[rng.normal(size=120), np.arange(120) < 8], rng.random(120) < 0.4
    with pytest.warns(SeparationWarning, match="'x1'"):
        model = sf.LogisticRegression().fit(put(X), put(y | (np.arange(120) < 8)))
    close([model.intercept_[0], model.coef_[0, 0]], [-0.553515, 0.292342], atol=1e-3)


def blobs(n):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 5)) * 6
    X = centres[rng.integers(4, size=n)] + rng.normal(size=(n, 5)) @ (np.eye(5) + 0.2)
    return X + 1e5, centres + 1e5, rng.integers(0, 3, n).astype(float)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        sf.PCA(3, whiten=True),
        sf.PCA(standardize=True),
        sf.KMeans(4),
        sf.KMeans(4, init=blobs(1)[1], standardize=True),
        sf.KMeans(5, init=np.vstack([blobs(1)[1], np.zeros(5)])),
        sf.GaussianMixture(4),
        sf.GaussianMixture(4, covariance_type="diag", means_init=blobs(1)[1]),
        sf.BayesianGaussianMixture(4, covariance_type="tied"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_unsupervised_models_match_numpy(put, model, weighted):
    X, _, weight = blobs(2000)
    expected = clone(model).fit(X, sample_weight=weight if weighted else None)
    found = clone(model).fit(put(X), sample_weight=put(weight) if weighted else None)
    for name in ("predict", "predict_proba", "transform", "score_samples"):
        if hasattr(model, name):
            same(getattr(found, name)(put(X)), getattr(expected, name)(X), put(X), 1e-6, 1e-7)
    if isinstance(model, sf.KMeans):
        same(found.labels_, expected.labels_, put(X))
        close(found.inertia_, expected.inertia_)
    if isinstance(model, sf.PCA):
        scores = expected.transform(X)
        same(found.inverse_transform(put(scores)), expected.inverse_transform(scores), put(X))


def test_components_that_a_gram_matrix_would_lose(put):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3)) * [1, 1e-3, 1e-7] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    close(sf.PCA().fit(put(X)).singular_values_, expected, 1e-6)


def test_fewer_distinct_rows_than_clusters(put):
    X = np.repeat([[0.0, 0], [1, 1], [5, 2]], 20, axis=0)
    with pytest.warns(sf.errors.SurefitWarning, match="only 3 distinct points"):
        assert sf.KMeans(5, init=np.arange(10.0).reshape(5, 2)).fit(put(X)).inertia_ == 0


@pytest.mark.parametrize(
    "model",
    [
        sf.KernelRidge(),
        sf.KernelRidge(1e-3, kernel="laplacian", fit_intercept=False),
        sf.KernelRidge(cv=3, kernel="poly"),
        sf.KernelRidge(1e-3, kernel=Matern() * RBF() + Linear()),
        sf.KernelRidge(approximation="fourier", n_components=50),
        sf.KernelRidge(1e-3, kernel=lambda a, b: a @ b.T),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("width", [4, 14])
def test_kernel_ridge_matches_numpy(put, model, width):
    X, responses, weight = data(300, width)
    expected = clone(model).fit(X, responses["two"], weight)
    found = clone(model).fit(put(X), put(responses["two"]), put(weight))
    close(found.alpha_, expected.alpha_)
    same(found.predict(put(X)), expected.predict(X), put(X), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("model", "response"),
    [
        (sf.LogisticRegression(cov="HC3"), "flag"),
        (sf.Ridge(), "number"),
        (sf.PCA(2), "flag"),
        (sf.KMeans(3), "flag"),
        (sf.GaussianMixture(2, tol=0.1), "flag"),
    ],
    ids=str,
)
def test_the_rows_stay_on_the_device(model, response, monkeypatch):
    X, responses, _ = data(100_000, 30)
    X, y, moved, to_device = strict(X), strict(responses[response]), [], type(strict(0)).to_device
    monkeypatch.setattr(type(X), "to_device", lambda a, d: moved.append(a.size) or to_device(a, d))
    model.fit(X, y)
    assert 0 < sum(moved) < X.size / 4
    moved.clear()
    getattr(model, "transform", getattr(model, "predict", None))(X)
    assert not moved


def test_the_kernel_matrix_stays_on_the_device(monkeypatch):
    X, responses, _ = data(1000)
    moved, to_device = [], type(strict(0)).to_device
    monkeypatch.setattr(
        type(strict(0)), "to_device", lambda a, d: moved.append(a.size) or to_device(a, d)
    )
    monkeypatch.delattr("surefit._kernel_models.base.Setting.matrix")
    sf.KernelRidge().fit(strict(X), strict(responses["number"]))
    assert 0 < sum(moved) < len(X) ** 2 / 4


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.bool_])
def test_narrow_types_give_the_answer_for_the_same_numbers(put, dtype):
    X, responses, _ = data()
    X = (np.median(X, axis=0) < X if dtype is np.bool_ else X * 1e3).astype(dtype)
    found = sf.GLM("poisson").fit(put(X), put(responses["count"].astype(np.int32)))
    expected = sf.GLM("poisson").fit(X, responses["count"])
    close(found.coef_, expected.coef_, 1e-8)
    predicted = to_host(found.predict(put(X)))
    assert predicted.dtype == (np.float32 if dtype is np.float32 else np.float64)
    close(predicted, expected.predict(X), 1e-6)


def test_saved_models_serve_either_kind_of_array(put, tmp_path):
    X, responses, _ = data()
    labels = np.array(["no", "yes"])[responses["flag"]]
    model = sf.LogisticRegression().fit(put(X), labels)
    model.save(tmp_path / "model")
    for twin in (sf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        same(twin.predict_proba(put(X)), model.predict_proba(X), put(X))
        assert twin.predict(put(X)).tolist() == model.predict(X).tolist()
        close(twin.summary("HC0", data=(X, labels)).coefficients, model.summary("HC0").coefficients)


@pytest.mark.parametrize(
    "model",
    [
        sf.LinearRegression(formula="~ s(x1) + x2"),
        sf.LinearRegression(missing="impute"),
        sf.QuantileRegression(),
    ],
    ids=str,
)
def test_what_needs_the_host_still_answers_on_the_device(put, model):
    X, responses, _ = data(300)
    expected = clone(model).fit(X, responses["amount"]).predict(X)
    same(clone(model).fit(put(X), put(responses["amount"])).predict(put(X)), expected, put(X))


def test_other_models_copy_the_rows(put):
    X, responses, _ = data(300)
    expected = sf.DecisionTreeClassifier().fit(X, responses["flag"]).predict(X)
    assert (
        sf.DecisionTreeClassifier().fit(put(X), put(responses["flag"])).predict(put(X)) == expected
    ).all()


def test_bad_input_is_named(put):
    X, responses, _ = data(300)
    y, model = put(responses["number"]), sf.LinearRegression().fit(X, responses["number"])
    X[17, 2] = np.nan
    for call in (
        lambda: clone(model).fit(put(X), y),
        lambda: model.predict(put(X)),
        lambda: sf.KMeans().fit(put(X)),
    ):
        with pytest.raises(DataError, match=r"'x2' has 1 missing value \(NaN; first at row 17\)"):
            call()
    with pytest.raises(DataError, match="X has 2 features"):
        model.predict(put(X[:, :2]))
    with pytest.raises(DataError, match="one dimension"):
        clone(model).fit(y, y)


def test_a_device_without_float64_is_served_by_the_host():
    X, responses, _ = data(300)
    X, y = X.astype(np.float32), responses["amount"]
    given = array_api_strict.asarray(X, device=array_api_strict.Device("no_float64"))
    same(sf.Ridge().fit(given, y).predict(given), sf.Ridge().fit(X, y).predict(X), given, 1e-6)


@pytest.mark.parametrize(
    "model",
    [sf.LogisticRegression(), sf.KernelRidge(0.1), sf.PCA(2), sf.KMeans(2), sf.GaussianMixture(2)],
    ids=str,
)
def test_jax_with_float64_switched_off(model):
    """JAX compiles each operation for each shape, so it gets few cases."""
    jax = pytest.importorskip("jax")
    X, responses, _ = data(400)
    X, y = X.astype(np.float32), responses["flag"]
    given = jax.numpy.asarray(X)
    found, expected = clone(model).fit(given, jax.numpy.asarray(y)), clone(model).fit(X, y)
    for name in ("predict", "predict_proba", "transform"):
        if hasattr(model, name):
            answer = getattr(found, name)(given)
            same(answer, getattr(expected, name)(X), given, 1e-6, 1e-7)
            assert answer.dtype.itemsize == 4 and not jax.config.jax_enable_x64


def test_tensors_from_a_network():
    torch = pytest.importorskip("torch")
    X, responses, _ = data()
    given = torch.tensor(X[:, 1:], requires_grad=True).to(torch.bfloat16)
    expected = sf.Ridge().fit(given.detach().double().numpy(), responses["number"])
    close(sf.Ridge().fit(given, responses["number"]).coef_, expected.coef_, 1e-7)


def test_numpy_work_imports_no_array_library():
    code = (
        "import sys, surefit as sf; sf.LinearRegression().fit([[0], [1], [3]], [0, 1, 2]);"
        "assert not {'torch', 'jax', 'cupy', 'array_api_compat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_a_gpu_does_differently(monkeypatch):
    X, responses, _ = data(5000)
    monkeypatch.setattr(device_module, "_DLPACK_CPU", None)
    found = sf.Ridge().fit(strict(X.round(1)), responses["number"])
    expected = sf.Ridge().fit(X.round(1), responses["number"])
    close(found.coef_, expected.coef_)
    for name in ("quantiles", "at_most"):
        close(*(getattr(own._fitted.inputs.profile, name) for own in (found, expected)), 0)
