"""R's answers on real data, and NIST's certified regressions."""

import json

import numpy as np
import pytest
import scipy.linalg
from support import close, quietly, reference_fits, shared, table

import surefit as sf

TOLERANCE = 1e-7
FITS = reference_fits()


def cases(multinomial):
    return [
        pytest.param(f, id=f["id"]) for f in FITS if (f["family"] == "multinomial") == multinomial
    ]


def check_measures(summary, expected):
    for ours, theirs in [
        *((name, name) for name in ("deviance", "null_deviance", "aic", "bic", "n", "rank")),
        *((name, name) for name in ("df_residual", "df_null", "dispersion", "pearson_chi2")),
        *((name, name) for name in ("r_squared", "adj_r_squared", "theta")),
        ("log_likelihood", "loglik"),
        ("theta_std_error", "theta_se"),
    ]:
        if expected.get(theirs) is not None:
            assert getattr(summary, ours) == pytest.approx(expected[theirs], rel=TOLERANCE), ours


@pytest.mark.parametrize("expected", cases(multinomial=False))
def test_glm_matches_r(expected):
    data = table(expected["data"])
    roles = {name: expected[name] for name in ("formula", "weights", "exposure")}
    model = sf.GLM(
        expected["family"], expected["link"], power=expected.get("power"), missing="drop", **roles
    )
    with quietly():
        summary = model.fit(data).summary()
        fitted = model.predict(data.head(5))
    assert model.certificate_.converged
    found = summary.coefficients
    assert list(found.index[found.estimate.isna()]) == expected["aliased"]
    found = found.drop(expected["aliased"])
    assert list(found.index) == list(expected["coef"])
    close(found.estimate, list(expected["coef"].values()), TOLERANCE)
    close(found.std_error, list(expected["se"]["classical"].values()), TOLERANCE)
    close(found.p_value, list(expected["p_value"].values()), 1e-5, atol=1e-300)
    for cov in expected["se"].keys() & {"HC0", "HC1", "HC3"}:
        robust = model.summary(cov=cov).coefficients.drop(expected["aliased"])
        close(robust.std_error, list(expected["se"][cov].values()), TOLERANCE)
    close(fitted, expected["fitted"], TOLERANCE)
    check_measures(summary, expected)


@pytest.mark.parametrize("expected", cases(multinomial=True))
def test_multinomial_matches_r(expected):
    data = table(expected["data"])
    model = sf.LogisticRegression(formula=expected["formula"], missing="drop").fit(data)
    summary = model.summary()
    for label, coef in expected["coef"].items():
        found = summary.coefficients.loc[int(label)]
        assert list(found.index) == list(coef)
        close(found.estimate, list(coef.values()), TOLERANCE)
        close(found.std_error, list(expected["se"]["classical"][label].values()), TOLERANCE)
    close(model.predict_proba(data.head(5)), expected["fitted"], TOLERANCE)
    check_measures(summary, expected)


def correct_digits(found, certified):
    error = np.max(np.abs(np.asarray(found) / np.array(certified, float) - 1))
    return -np.log10(max(error, 1e-15))


@pytest.mark.parametrize(
    "name",
    ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", "Filip"]
    + [f"Wampler{k}" for k in range(1, 6)],
)
def test_nist_digits_match_qr(name):
    problem = json.loads(shared(f"data/nist/{name}.json").read_text())
    X, y = np.array(problem["x"], float), np.array(problem["y"], float)
    if X.shape[1] == 1:
        X = X ** np.arange(1, problem["degree"] + 1)
    full = np.c_[np.ones(len(y)), X] if problem["intercept"] else X
    norms = np.linalg.norm(full, axis=0)
    q, r = scipy.linalg.qr(full / norms, mode="economic")
    by_qr = scipy.linalg.solve_triangular(r, q.T @ y) / norms

    summary = sf.LinearRegression(fit_intercept=problem["intercept"]).fit(X, y).summary()
    certified = problem["certified"]
    digits = correct_digits(summary.coefficients.estimate, certified["coef"])
    print(name, round(digits, 1), "QR", round(correct_digits(by_qr, certified["coef"]), 1))
    assert summary.rank == full.shape[1]
    assert digits >= max(correct_digits(by_qr, certified["coef"]) - 1, 7 * (name == "Filip"))
    close(
        summary.coefficients.std_error,
        certified["se"],
        1e-7,
        atol=1e-9 * (name in ("Wampler1", "Wampler2")),
    )
