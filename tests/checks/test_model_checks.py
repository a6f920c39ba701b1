"""The checks of penalised, tree, distance, generative and unsupervised models.

Their rates of detection and of false alarms are in test_check_study.py.
"""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import close

import surefit as sf
from benchmarks.checks import distances, generative, penalised, trees, unsupervised
from surefit._engines.trees.truncation import truncated_totals

FAULTS = [
    scenario
    for module in (penalised, trees, distances, generative, unsupervised)
    for scenario in module.SCENARIOS
    if scenario.code
]
PENGUINS = sf.load_example("penguins")

pytestmark = pytest.mark.filterwarnings("ignore::surefit.errors.SurefitWarning")


def planted(name, seed=1, n=800):
    scenario = next(scenario for scenario in FAULTS if scenario.name == name)
    return scenario.make(np.random.default_rng(seed), n)


def loss(model, X, y):
    if hasattr(model, "predict_proba") and not isinstance(model, sf.AdaBoostClassifier):
        return np.mean((model.predict_proba(X) - (y[:, None] == model.classes_)) ** 2)
    return 1 - model.score(X, y)


@pytest.mark.parametrize("scenario", FAULTS, ids=lambda scenario: scenario.name)
def test_a_loaded_model_and_awkward_names_give_a_finding_that_draws(scenario, tmp_path):
    case = planted(scenario.name)
    X = case.X.rename(columns=lambda name: name if name == "week" else f"{name} ($, net)")
    clone(case.model).fit(X, case.y).save(tmp_path / "model")
    found = sf.check(sf.load(tmp_path / "model"), pl.from_pandas(X), case.y)
    finding = found[scenario.code]
    assert set(finding.columns) <= set(X.columns) and json.loads(found.to_json())["findings"]
    figure = Figure()
    assert finding.plot(figure.subplots()).has_data()
    figure.savefig(tmp_path / "plot.png", dpi=20)
    if finding.arguments or finding.rebuild:
        assert scenario.code not in sf.check(finding.apply(case.model), X, case.y)


@pytest.mark.parametrize(
    "name",
    [
        "penalty_at_edge", "overfit", "overfit forest", "diagonal_boundary", "dominant_scale",
        "irrelevant_features", "distance_concentration", "redundant_evidence",
        "unequal_covariance", "heavy_tails",
    ],
)  # fmt: skip
@pytest.mark.parametrize("seed", [2, 3])
def test_the_remedy_predicts_fresh_rows_better(name, seed):
    case, old, new = planted(name, seed, 4000), slice(800), slice(800, None)
    model = clone(case.model).fit(case.X[old], case.y[old])
    finding = sf.check(model, case.X[old], case.y[old])[name.split()[0]]
    mended = finding.apply(model).fit(case.X[old], case.y[old])
    before, after = (loss(own, case.X[new], case.y[new]) for own in (model, mended))
    assert after < 0.95 * before


def every_model():
    for name in sf.__all__:
        kind = getattr(sf, name)
        if hasattr(kind, "fit") and "model" not in kind._get_param_names() and "Auto" not in name:
            yield pytest.param(kind(), id=name)


@pytest.mark.parametrize("model", list(every_model()))
def test_every_model_is_checked_on_a_table_with_nulls_levels_and_roles(model):
    target = "species" if is_classifier(model) else "body_mass_g"
    table = PENGUINS.dropna(subset="body_mass_g").assign(
        w=lambda t: np.arange(len(t)) % 3, nest=lambda t: np.arange(len(t)) // 2, flat=1.0
    )
    table.loc[::9, "bill_depth_mm"] = np.nan
    takes = model.get_params()
    if "formula" not in takes or isinstance(model, sf.GLS):
        pytest.skip("It takes no formula, or needs a covariance.")
    left = target if model._has_response else ""
    formula = (
        f"{left} ~ log(bill_length_mm) + bill_depth_mm + flipper_length_mm + sex + flat + year"
    )
    options = {"formula": formula, "weights": "w", "groups": "nest", "missing": "drop"}
    model.set_params(**{name: value for name, value in options.items() if name in takes})
    with warnings.catch_warnings(action="ignore"):
        found = sf.check(model.fit(table), table)
        for finding in (own for own in found if own.arguments or own.rebuild):
            finding.apply(model).fit(table)
    own = {scenario.code for scenario in FAULTS}
    skipped = {code: why for code, why in found.skipped.items() if code in own}
    assert all("collapsed" in why for why in skipped.values()), skipped


def test_truncated_trees_are_those_that_stopped_sooner():
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(300, 1)), rng.normal(size=300), rng.normal(size=(50, 1))
    full = sf.DecisionTreeRegressor().fit(X, y)
    grown, sizes = full._fitted.trees, np.array([5, 20, 80])
    found = truncated_totals(grown, full.apply(new)[:, None], grown.cover, sizes - 1.0)
    for size, totals in zip(sizes.tolist(), found, strict=True):
        close(totals[:, 0], sf.DecisionTreeRegressor(min_samples_split=size).fit(X, y).predict(new))


def test_overfitting_is_judged_at_the_size_of_the_whole_table():
    """A tree of 400 leaves overfits the sample that stands for the table, but not the table."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 2))
    y, model = (
        np.sign(X[:, 0]) + rng.normal(size=len(X)),
        sf.DecisionTreeRegressor(max_leaf_nodes=400),
    )
    assert "overfit" in sf.check(model, X[:7000], y[:7000])
    assert "overfit" in sf.check(model, X, y).passed


def test_overfitting_of_rare_claims_is_judged_by_the_skill_that_it_costs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(8000, 4)), columns=[*"abcd"])
    table["years"] = rng.uniform(0.2, 1, len(table))
    table["n"] = rng.poisson(table.years * np.exp(0.4 * table.a - 1.5))
    model = sf.GradientBoostingRegressor(
        "poisson", formula="n ~ .", exposure="years", n_estimators=100
    )
    finding = sf.check(model, table)["overfit"]
    assert finding.severity != "low" and finding.arguments == {"early_stopping": True}


def test_the_chance_of_dropping_a_column_is_that_of_fresh_samples():
    def sample(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 1)) + 0.06 * rng.normal(size=(400, 2))
        return X, X.mean(axis=1) + rng.normal(size=400)

    model = sf.Lasso(0.03)
    drops = np.mean([(model.fit(*sample(seed)).coef_ == 0).any() for seed in range(400)])
    close(sf.check(model, *sample(0))["unstable_selection"].statistic, drops, atol=0.07)


def test_the_two_levels_of_a_factor_are_no_rivals():
    found = sf.check(sf.Lasso(formula="body_mass_g ~ sex + bill_depth_mm"), PENGUINS.dropna())
    assert "unstable_selection" in found.passed


def test_a_grid_that_ends_where_no_penalty_is_needed_is_no_finding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    for y in (X.sum(axis=1) + rng.normal(size=2000), X.sum(axis=1)):
        for model in (sf.Lasso(alphas=[0.001, 0.1, 1]), sf.Ridge(), sf.Lasso("bic")):
            assert "penalty_at_edge" in sf.check(model, X, y).passed


def test_dimension_is_intrinsic():
    rng = np.random.default_rng(0)
    assert not sf.check(
        sf.NearestNeighbors(), rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 200))
    )
    X = rng.normal(size=(1000, 30))
    finding = sf.check(sf.NearestNeighbors(), X)["distance_concentration"]
    assert 18 < finding.statistic < 33  # the estimate is known to fall short in many dimensions
    assert finding.apply(sf.NearestNeighbors()).fit(X)[-1].n_features_in_ == 8


def test_screening_many_noise_columns_proves_nothing():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        found = sf.check(sf.KNeighborsClassifier(), rng.normal(size=(60, 500)), np.arange(60) % 2)
        assert "irrelevant_features" in found.passed


def test_a_wrong_kernel_or_rare_class_is_not_called_overlap():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    assert "heavy_overlap" in sf.check(sf.LinearSVC(), X, X[:, 0] * X[:, 1] > 0).passed
    rare = X[:, 0] + 0.5 * rng.normal(size=3000) > 2.1
    assert "heavy_overlap" in sf.check(sf.LinearSVC(), X, rare).passed


def test_evidence_in_five_copies_is_counted_five_times():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    X = np.tile((y + rng.normal(size=4000))[:, None], 5)
    close(sf.check(sf.GaussianNB(), X, y)["redundant_evidence"].statistic, 5, 1e-6)
    words = scipy.sparse.csr_array(np.tile(rng.poisson(np.c_[1 + y, 2 - y]), 5))
    close(sf.check(sf.MultinomialNB(), words, y)["redundant_evidence"].statistic, 5, 0.2)


def test_remedies_reach_through_wrappers_and_pipelines():
    case = planted("dominant_scale")
    for model in (sf.Conformal(case.model), make_pipeline(FunctionTransformer(), case.model)):
        finding = sf.check(model, case.X, case.y)["dominant_scale"]
        assert "dominant_scale" not in sf.check(finding.apply(model), case.X, case.y)


def test_the_rows_of_label_noise_are_flipped_ones():
    rng = np.random.default_rng(0)
    X, is_flipped = rng.normal(size=(2000, 3)), rng.random(2000) < 0.1
    weight = 1.0 * (np.arange(2000) >= 100)
    model = sf.AdaBoostClassifier()
    finding = sf.check(model, X, (X[:, 0] > 0) ^ is_flipped, weight)["label_noise"]
    assert len(finding.rows) == 10 and is_flipped[list(finding.rows)].all()
    close(finding.statistic, 0.1, atol=0.025)


def test_a_table_sorted_by_size_has_no_trend():
    table = sf.load_example("engel").sort_values("income").rename(columns={"income": "time"})
    assert "trending_feature" in sf.check(sf.DecisionTreeRegressor(), table, "foodexp")
    shuffled = sf.check(sf.DecisionTreeRegressor(), table.sample(frac=1, random_state=0), "foodexp")
    assert "time=" in shuffled.skipped["trending_feature"]


def test_the_number_of_groups_is_offered_and_a_tiny_one_is_kept():
    rng = np.random.default_rng(0)
    groups = rng.choice(4, 30_000, p=[0.5, 0.3, 0.198, 0.002])
    X = 12 * np.eye(5)[groups] + rng.normal(size=(30_000, 5))
    X[groups == 3] *= 3
    assert not sf.check(sf.KMeans(4), X)
    assert sf.check(sf.KMeans(7), X[groups < 3])["unstable_clusters"].arguments == {"n_clusters": 3}


def test_a_narrow_group_is_no_collapse_but_a_lone_outlier_is():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(300, 2)), rng.normal(9, 0.02, (300, 2))]
    assert not sf.check(sf.GaussianMixture(2), X)
    found = sf.check(sf.GaussianMixture(2), np.r_[X[:300], [[90, 90]]])
    assert "only 1 row" in found["collapsed_component"].message
