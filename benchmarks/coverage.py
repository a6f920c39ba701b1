"""How often 95% intervals cover the truth, each kind on the data that it is meant for.

Run it as `python -m benchmarks.coverage`. The test suite runs some of them.
"""

import sys
from collections.abc import Callable

import numpy as np
import scipy.signal
import scipy.special

import surefit as sf

SLOPE = 0.5
Trial = Callable[[np.random.Generator], float]


def _covers(table, term: str = "x") -> float:
    row = table.iloc[-1] if table.index.nlevels > 1 else table.loc[term]
    return float(row["lower"] <= SLOPE <= row["upper"])


def _respond(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    mean = np.exp(eta)
    match family:
        case "gaussian":
            return eta + rng.normal(size=len(eta))
        case "binomial":
            return 1.0 * (rng.random(len(eta)) < scipy.special.expit(eta))
        case "multinomial":
            return np.argmax(np.outer(eta, [0, -1, 1]) + rng.gumbel(size=(len(eta), 3)), axis=1)
        case "gamma":
            return rng.gamma(3, mean / 3)
        case "inverse_gaussian":
            return rng.wald(mean, 4)
        case "tweedie":
            return rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)
    return rng.poisson(mean * (rng.gamma(2, 0.5, len(eta)) if family != "poisson" else 1))


def _model(family: str, **settings):
    if family == "multinomial":
        return sf.LogisticRegression(formula="y ~ x", **settings)
    if family == "quantile":
        return sf.QuantileRegression(formula="y ~ x", **settings)
    return sf.GLM(family, formula="y ~ x", **settings)


def _independent(rng: np.random.Generator, family: str, n: int) -> dict[str, np.ndarray]:
    x = rng.normal(size=n)
    return {"x": x, "y": _respond(rng, "gaussian" if family == "quantile" else family, SLOPE * x)}


def clean(family: str, n: int = 500, **settings) -> Trial:
    model = _model(family, **settings)
    return lambda rng: _covers(model.fit(_independent(rng, family, n)).summary().coefficients)


def limits(family: str, n: int, method: str, **settings) -> Trial:
    model, options = _model(family, **settings), {"method": method, "n_resamples": 199}
    return lambda rng: _covers(model.fit(_independent(rng, family, n)).confint("x", **options))


def uneven(family: str, **settings) -> Trial:
    """The noise grows with the size of x."""

    def trial(rng: np.random.Generator) -> float:
        x = rng.uniform(-2, 2, 1000)
        y = SLOPE * x + (0.3 + np.abs(x)) * rng.normal(size=1000)
        if family == "poisson":
            y = rng.poisson(np.exp(SLOPE * x) * rng.gamma(1, 1, 1000))
        return _covers(_model(family, **settings).fit({"x": x, "y": y}).summary().coefficients)

    return trial


def dependent(family: str, kind: str) -> Trial:
    """Both x and the noise are shared within 100 clusters, one way or two, or follow AR(1) 0.5."""
    a, b = (
        np.divmod(np.arange(5000), 50) if kind != "two_way" else np.divmod(np.arange(10_000), 100)
    )
    settings = {"cluster": {"cluster": "a"}, "two_way": {"cluster": ("a", "b")}}.get(
        kind, {"lags": 30}
    )
    model = sf.GLS(formula="y ~ x") if kind == "gls" else _model(family, **settings)

    def draw(rng: np.random.Generator) -> np.ndarray:
        own = rng.normal(size=len(a))
        if "cluster" not in settings:
            return scipy.signal.lfilter([1], [1, -0.5], own)
        return (own + rng.normal(size=100)[a] + (kind == "two_way") * rng.normal(size=100)[b]) / 2

    def trial(rng: np.random.Generator) -> float:
        x, noise = draw(rng), draw(rng)
        y = rng.poisson(np.exp(SLOPE * x + noise / 2)) if family == "poisson" else SLOPE * x + noise
        return _covers(model.fit({"x": x, "y": y, "a": a, "b": b}).summary().coefficients)

    return trial


def skewed_tail(cov: str) -> Trial:
    """The ninth decile of lognormal noise, beside four columns that have no effect."""
    model = sf.QuantileRegression(0.9, cov=cov)

    def trial(rng: np.random.Generator) -> float:
        X = rng.normal(size=(500, 5))
        model.fit(X, SLOPE * X[:, 0] + rng.lognormal(size=500))
        return _covers(model.summary().coefficients, "x0")

    return trial


def rare_level(cov: str) -> Trial:
    """x marks 15 rows of 4,000."""
    model, x = _model("quantile", cov=cov), 1.0 * (np.arange(4000) < 15)

    def trial(rng: np.random.Generator) -> float:
        data = {"x": x, "y": SLOPE * x + rng.normal(size=len(x))}
        return _covers(model.fit(data).summary().coefficients)

    return trial


def surveyed(rng: np.random.Generator) -> float:
    """Rows are sampled by their response, and weighted back."""
    data = _independent(rng, "gaussian", 4000)
    chance = np.where(data["y"] > 0, 0.4, 0.1)
    kept = rng.random(4000) < chance
    data = {name: values[kept] for name, values in (data | {"w": 1 / chance}).items()}
    model = _model("gaussian", weights="w", weight_type="sampling")
    return _covers(model.fit(data).summary().coefficients)


def marginal_effect(rng: np.random.Generator) -> float:
    x = rng.normal(size=500)
    p = scipy.special.expit(x - 0.3 * x * x)
    model = sf.LogisticRegression(formula="y ~ x + I(x**2)").fit({"x": x, "y": rng.random(500) < p})
    row = model.summary().marginal_effects().iloc[0]
    return float(row["lower"] <= np.mean(p * (1 - p) * (1 - 0.6 * x)) <= row["upper"])


def new_responses(family: str, level: float = 0.0) -> Trial:
    def trial(rng: np.random.Generator) -> float:
        x = rng.uniform(-2, 2, 220)
        y = _respond(rng, family, level + SLOPE * x)
        low, high = _model(family).fit({"x": x[20:], "y": y[20:]}).predict_interval({"x": x[:20]}).T
        return float(np.mean((low <= y[:20]) & (y[:20] <= high)))

    return trial


_FAMILIES = (
    "gaussian",
    "binomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "inverse_gaussian",
    "tweedie",
)
_KERNELS = ("adaptive", "kernel")
TRIALS = {
    **{f"classical {family}": clean(family) for family in (*_FAMILIES, "multinomial")},
    **{f"HC{k} {f}": uneven(f, cov=f"HC{k}") for k in range(4) for f in ("gaussian", "poisson")},
    "HC3 multinomial": clean("multinomial", cov="HC3"),
    **{
        f"{kind} {family}": dependent(family, kind)
        for kind in ("cluster", "two_way", "newey_west")
        for family in ("gaussian", "poisson", "quantile")
    },
    "gls": dependent("gaussian", "gls"),
    "sampling weights": surveyed,
    "nid quantile": clean("quantile", 1000, cov="nid"),
    "nid quantile, misspecified": uneven("quantile", cov="nid"),
    "iid quantile": clean("quantile", 5000, cov="iid"),
    **{f"{c} quantile": uneven("quantile", cov=c) for c in _KERNELS},
    **{f"{c} quantile, 200 rows": clean("quantile", 200, cov=c) for c in _KERNELS},
    **{f"{c} quantile, skewed tail": skewed_tail(c) for c in _KERNELS},
    **{f"{c} quantile, rare level": rare_level(c) for c in _KERNELS},
    "profile binomial": limits("binomial", 100, "profile"),
    "profile firth": limits("binomial", 30, "profile", firth=True),
    "bootstrap gaussian": limits("gaussian", 200, "bootstrap"),
    "marginal effect": marginal_effect,
    **{f"prediction {f}": new_responses(f) for f in ("gaussian", "gamma", "inverse_gaussian")},
    **{f"prediction {f}": new_responses(f, 4) for f in ("poisson", "negative_binomial", "tweedie")},
}


def coverage(name: str, n_trials: int) -> float:
    return float(np.mean([TRIALS[name](rng) for rng in np.random.default_rng(0).spawn(n_trials)]))


if __name__ == "__main__":
    for name in sys.argv[1:] or TRIALS:
        print(f"{name:32}{coverage(name, 2000):8.1%}", flush=True)
