"""R's answers on real data, and NIST's certified regressions."""

import json

import numpy as np
import pytest
import scipy.linalg
from support import close, quietly, reference_fits, shared, table

import surefit as sf

TOLERANCE = 1e-7
FITS = reference_fits()


def cases(*families):
    """Of these families, or else of all that GLM fits."""
    families = families or sf.families.FAMILIES
    return [pytest.param(fit, id=fit["id"]) for fit in FITS if fit["family"] in families]


def check_measures(summary, expected):
    for ours, theirs in [
        *((name, name) for name in ("deviance", "null_deviance", "aic", "bic", "n", "rank")),
        *((name, name) for name in ("df_residual", "df_null", "dispersion", "pearson_chi2")),
        *((name, name) for name in ("r_squared", "adj_r_squared", "theta", "f_statistic")),
        ("log_likelihood", "loglik"),
        ("theta_std_error", "theta_se"),
    ]:
        if expected.get(theirs) is not None:
            assert getattr(summary, ours) == pytest.approx(expected[theirs], rel=TOLERANCE), ours


@pytest.mark.parametrize("expected", cases())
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
    close(found.p_value, list(expected["p_value"].values()), TOLERANCE, atol=1e-300)
    for cov, errors in expected["se"].items():
        cluster = expected["cluster"]["column"] if cov == "cluster" else None
        lags = expected["newey_west"]["lags"] if cov == "newey_west" else None
        robust = model.summary(cov, cluster=cluster, lags=lags).coefficients
        close(robust.drop(expected["aliased"]).std_error, list(errors.values()), TOLERANCE)
    diagnostics = model.diagnostics()
    for name in ("leverage", "cooks_distance"):
        close(diagnostics.rows[name].head(5), expected[name], TOLERANCE)
    if inflation := expected.get("vif") or expected.get("gvif"):
        close(diagnostics.vif.vif[list(inflation)], list(inflation.values()), TOLERANCE)
    if limits := expected.get("profile_ci_95"):
        close(model.confint()[["lower", "upper"]], list(limits.values()), TOLERANCE)
    close(fitted, expected["fitted"], TOLERANCE)
    check_measures(summary, expected)


@pytest.mark.parametrize("expected", cases("multinomial"))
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


@pytest.mark.parametrize("expected", cases("quantile"))
def test_quantile_matches_r(expected):
    data = table(expected["data"])
    model = sf.QuantileRegression(expected["tau"], formula=expected["formula"]).fit(data)
    close(model.summary().coefficients.estimate, list(expected["coef"].values()), 1e-11)
    close(model.summary().deviance, expected["check_loss"], 1e-12)
    close(model.predict(data.head(5)), expected["fitted"], 1e-11)
    for ours, theirs in (("iid", "iid"), ("nid", "nid"), ("kernel", "ker")):
        errors = list(expected["se"][theirs].values())
        # "iid" rests on a median fit of its own, which R warns is not unique on these data.
        is_tied = ours == "iid" and expected["id"] == "quantile_prestige_90"
        close(model.summary(ours).coefficients.std_error, errors, 0.01 if is_tied else TOLERANCE)
    check_measures(model.summary(), expected)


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
