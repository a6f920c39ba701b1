"""Trees, forests and boosting."""

from dataclasses import replace

import numpy as np
import pandas as pd

import surefit as sf
from benchmarks.checks._draws import in_units, pick, response, standard
from benchmarks.checks._study import Case, Scenario


def _steps(rng, n):
    """A response that splits on single columns can fit exactly."""
    z = standard(rng, n, rng.integers(3, 9))
    steps = np.sign(z[:, :3] - rng.uniform(-0.4, 0.4, 3))
    return z, steps[:, 0] * (1 + 0.5 * steps[:, 1] * pick(rng, 0, 1)) + 0.5 * steps[:, 2]


def _model(kind, has_classes, **arguments):
    return getattr(sf, kind + ("Classifier" if has_classes else "Regressor"))(**arguments)


def _n_trees(n):
    return 100 if n < 5000 else 30 if n < 100_000 else 8


def _sized(rng, n, has_classes):
    leaf = round(n**0.5 / 1.5)
    return pick(
        rng,
        _model(
            "DecisionTree",
            has_classes,
            min_samples_leaf=leaf,
            ccp_alpha="cv" if n < 100_000 else 1e-4,
        ),
        _model(
            "RandomForest",
            has_classes,
            n_estimators=_n_trees(n),
            min_samples_leaf=leaf,
            max_features=1.0,
        ),
        _model(
            "GradientBoosting",
            has_classes,
            **({} if n < 5000 else {"n_estimators": 50, "max_leaves": 8}),
        ),
    )


def sound(rng, n):
    (z, signal), has_classes = _steps(rng, n), rng.random() < 0.5
    X = in_units(rng, z).assign(g=pd.Categorical.from_codes(rng.integers(3, size=n), [*"abc"]))
    return Case(_sized(rng, n, has_classes), X, response(rng, signal, has_classes, 1.3))


def too_large(rng, n):
    (z, signal), has_classes = _steps(rng, n), rng.random() < 0.5
    choices = [_model("DecisionTree", has_classes)]
    if n < 100_000:  # on a million rows, boosting needs hours to overfit
        leaves = 31 if n < 5000 else 255
        choices += [
            _model(
                "GradientBoosting",
                has_classes,
                n_estimators=200,
                learning_rate=0.3,
                max_leaves=leaves,
            )
        ]
    return Case(pick(rng, *choices), in_units(rng, z), response(rng, signal, has_classes, 1.8))


def deep_forest(rng, n):
    """Few columns, so that its trees are alike."""
    x = standard(rng, n, 1)
    model = sf.RandomForestRegressor(_n_trees(n))
    return Case(
        model, in_units(rng, x), response(rng, np.sin(2 * x[:, 0]), False, rng.uniform(0.5, 1.5))
    )


def trending(rng, n):
    (z, signal), when = _steps(rng, n), np.sort(rng.random(n))
    X, model = in_units(rng, z), _sized(rng, n, False)
    if rng.random() < 0.5:
        X["trend"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(when * 1000, "D")
    else:
        X["trend"], X["week"] = 100 + 50 * when + rng.normal(0, 1, n), np.floor(when * 150)
        model.set_params(time="week")
    y = response(rng, signal + pick(rng, -1, 1) * rng.uniform(5, 9) * when, False)
    return Case(model, X, y, ("trend",))


def detrend(case, finding):
    residuals = case.y - sf.LinearRegression(formula="~ trend").fit(case.X, case.y).predict(case.X)
    return replace(case, y=residuals)  # the column stays, so that the check still looks at it


def noise_with_many_values(rng, n):
    X = pd.DataFrame({f"x{j}": rng.integers(2, size=n) for j in range(rng.integers(2, 5))})
    X["noise"], has_classes = pick(rng, rng.random(n), rng.permutation(n)), rng.random() < 0.5
    model = _model("RandomForest", has_classes, n_estimators=_n_trees(n))
    signal = 1.8 * (X.x0 - 0.5) + 0.5 * (X.x1 - 0.5)
    return Case(model, X, response(rng, signal.to_numpy(), has_classes, 1.2), ("noise",))


def diagonal(rng, n):
    """More rows make a finer staircase, so the sum has more terms there."""
    width, has_classes = rng.integers(2, 5) + 2 * (n > 5000) + 2 * (n > 100_000), rng.random() < 0.5
    z = standard(rng, n, width + rng.integers(0, 4))
    signal = z[:, :width] @ (rng.uniform(0.7, 1, width) * rng.choice([-1, 1], width))
    y = response(rng, signal, has_classes, 0.1 if has_classes else 0.25)
    return Case(
        _sized(rng, n, has_classes), in_units(rng, z), y, tuple(f"x{j}" for j in range(width))
    )


def _boxes(rng, n):
    z = standard(rng, n, rng.integers(2, 7))
    return z, pick(rng, z[:, 0], np.minimum(z[:, 0], z[:, 1]) + 0.55)


def sound_votes(rng, n):
    """Classes that overlap near their boundary, with log-odds that stumps can add up to.

    On `_boxes` they cannot, and the model is truly miscalibrated.
    """
    z = standard(rng, n, rng.integers(2, 7))
    signal = z[:, 0] + pick(rng, 0, 0.4) * np.sign(z[:, 1])
    return Case(
        sf.AdaBoostClassifier(20 if n < 5000 else 100),
        in_units(rng, z),
        response(rng, signal, True, rng.uniform(0.2, 1.2)),
    )


def wrong_labels(rng, n):
    z, signal = _boxes(rng, n)
    y = (signal > 0) ^ (rng.random(n) < rng.uniform(0.1, 0.2))
    return Case(sf.AdaBoostClassifier(50, max_depth=pick(rng, 1, 2, 3)), in_units(rng, z), y)


SCENARIOS = [
    Scenario("sound trees", None, sound),
    Scenario("sound AdaBoost", None, sound_votes),
    Scenario("overfit", "overfit", too_large),
    Scenario("overfit forest", "overfit", deep_forest),
    Scenario("trending_feature", "trending_feature", trending, mend=detrend),
    Scenario("cardinality_bias", "cardinality_bias", noise_with_many_values),
    Scenario("diagonal_boundary", "diagonal_boundary", diagonal),
    Scenario("label_noise", "label_noise", wrong_labels),
]
