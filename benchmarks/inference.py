"""Jobs that end in a table of coefficients. Each contender gives one standard error or slope."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.measure import Job

_CLAIMS = "VehPower + VehAge + DrivAge + BonusMalus + Density + VehGas + Area + VehBrand + Region"
_CHOICES = {"classical": {}, "hc3": {"cov": "HC3"}, "cluster": {"cluster": "postcode"}}


def _policies() -> pd.DataFrame:
    """Each population density stands for a place: there are 1,607."""
    frame = pd.read_parquet(tables.SHARED / "insurance.parquet")
    return frame.assign(postcode=frame.Density)


def _surefit_claims(kind: str, frame: pd.DataFrame):
    import surefit as sf

    model = sf.GLM("poisson", formula=f"ClaimNb ~ {_CLAIMS}", exposure="Exposure")
    summary = model.fit(frame).summary(**_CHOICES[kind])
    repr(summary)
    return lambda: summary.coefficients.std_error["BonusMalus"]


def _statsmodels_claims(kind: str, frame: pd.DataFrame):
    """Asked for HC3, it computes the cheaper HC0."""
    import statsmodels.api as sm

    options = {
        "hc3": {"cov_type": "HC3"},
        "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": frame.postcode}},
    }
    results = sm.GLM.from_formula(
        f"ClaimNb ~ {_CLAIMS}", frame, family=sm.families.Poisson(), exposure=frame.Exposure
    ).fit(**options.get(kind, {}))
    results.summary()
    return lambda: results.bse["BonusMalus"]


def _glum_claims(kind: str, frame: pd.DataFrame):
    """It has no HC3, so computes the cheaper HC1."""
    from glum import GeneralizedLinearRegressor

    X, offset = frame[_CLAIMS.split(" + ")], np.log(frame.Exposure)
    X = X.astype(dict.fromkeys(["VehGas", "Area", "VehBrand", "Region"], "category"))
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
    clusters = pd.factorize(frame.postcode)[0] if kind == "cluster" else None
    table = model.fit(X, frame.ClaimNb, offset=offset).coef_table(
        X, frame.ClaimNb, offset=offset, robust=kind != "classical", clusters=clusters, dispersion=1
    )
    return lambda: table.se["BonusMalus"]


def _shops(family: str) -> pd.DataFrame:
    data, rng = tables.dense(1_000_000, 5, family), np.random.default_rng(1)
    shop = rng.choice(10_000, len(data.y), p=rng.dirichlet(np.full(10_000, 10.0)))
    return tables.as_frame(data).X.assign(y=data.y, shop=shop)


def _surefit_shops(family: str, frame: pd.DataFrame):
    import surefit as sf

    model = sf.GLM(family, formula="y ~ x0 + x1 + x2 + x3 + x4 + C(shop)", cluster="shop")
    table = model.fit(frame).summary().coefficients
    return lambda: table.std_error["x0"]


def _surefit_median(data: tables.Data):
    import surefit as sf

    table = sf.QuantileRegression().fit(data.X, data.y).summary().coefficients
    return lambda: table.estimate.to_numpy()


def _statsmodels_median(data: tables.Data):
    import statsmodels.api as sm

    results = sm.QuantReg(data.y, sm.add_constant(data.X)).fit()
    return lambda: results.params


def _check_loss(data: tables.Data, coef: np.ndarray) -> float:
    return float(np.abs(data.y - coef[0] - data.X @ coef[1:]).mean() / 2)


def _as_given(_: object, value: float) -> float:
    return float(value)


_CLAIM_FITS = {"surefit": _surefit_claims, "glum": _glum_claims, "statsmodels": _statsmodels_claims}
_MEDIAN_FITS = {"surefit": _surefit_median, "statsmodels": _statsmodels_median}

JOBS = {
    **{
        f"summary_{kind}": Job(
            f"poisson on insurance, with {kind} errors", 3, _policies,
            {name: partial(fit, kind) for name, fit in _CLAIM_FITS.items()},
            _as_given, "an error",
        )
        for kind in _CHOICES
    },
    **{
        f"levels_{family}": Job(
            f"{family}, 1,000,000 rows, 10,000 levels, clustered", 1, partial(_shops, family),
            {"surefit": partial(_surefit_shops, family)}, _as_given, "an error",
        )
        for family in ("gaussian", "poisson")
    },
    **{
        f"quantile_{name}": Job(
            f"median with errors, {n:,} x {p}", 2, partial(tables.dense, n, p, "gaussian"),
            _MEDIAN_FITS, _check_loss, "mean check loss",
        )
        for name, n, p in (("small", 200, 5), ("medium", 20_000, 30), ("large", 1_000_000, 10))
    },
}  # fmt: skip
