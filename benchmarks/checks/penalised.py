"""Lasso, ridge and penalised GLMs."""

import surefit as sf
from benchmarks.checks._draws import in_units, pick, response, standard
from benchmarks.checks._study import Case, Scenario


def _sparse_truth(rng, n):
    z = standard(rng, n, rng.integers(8, 40 if n < 100_000 else 16))
    z[:, 1:] += rng.uniform(0, 0.6) * z[:, :-1]
    return z, z[:, :4] @ (rng.uniform(0.4, 0.8, 4) * rng.choice([-1, 1], 4))


def _selector(rng, signal):
    if rng.random() < 0.25:
        model = sf.LogisticRegression(alpha=0.5 / len(signal) ** 0.5, l1_ratio=1)
        return model, response(rng, signal, True, 1.5)
    return sf.Lasso(pick(rng, "cv", "bic")), response(rng, signal, False)


def sound(rng, n):
    z, signal = _sparse_truth(rng, n)
    model, y = _selector(rng, signal)
    if rng.random() < 0.4:
        model, y = pick(rng, sf.Ridge(), sf.ElasticNet()), response(rng, signal, False)
    return Case(model, in_units(rng, z), y)


def twin_columns(rng, n):
    """Two readings of one quantity, which differ by less than these rows can resolve."""
    z, signal = _sparse_truth(rng, n)
    j, signal = rng.integers(4, z.shape[1] - 1), signal / 2
    z[:, j] = rng.standard_normal(n)
    z[:, -1] = pick(rng, -1, 1) * z[:, j] + pick(rng, 0, 0.3, 0.8) / n**0.5 * rng.standard_normal(n)
    model, y = _selector(rng, signal + 0.8 * z[:, j])
    return Case(model, in_units(rng, z), y, (f"x{j}", f"x{z.shape[1] - 1}"))


def narrow_grid(rng, n):
    z, signal = _sparse_truth(rng, n)
    model = pick(
        rng,
        sf.Ridge(alphas=[2, 10, 100]),
        sf.Lasso(alphas=[0.45, 1, 10]),
        sf.ElasticNet("bic", alphas=[0.7, 1, 3]),
    )
    return Case(model, in_units(rng, z), response(rng, signal, False, 0.7))


SCENARIOS = [
    Scenario("sound penalty", None, sound),
    Scenario("unstable_selection", "unstable_selection", twin_columns),
    Scenario("penalty_at_edge", "penalty_at_edge", narrow_grid),
]
