"""The rows that wrappers and verbs hold out, and what rests on that."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from support import close, mixed_frame

import surefit as sf
from surefit._base.roles import Arguments
from surefit._decisions import scheduling
from surefit._decisions.rows import read_rows
from surefit.errors import SurefitWarning

FRAME = mixed_frame(600).assign(site=np.arange(600) // 10)


def held_out(model, y, cv, groups=None, seed=0):
    rows = read_rows([model], Arguments(np.zeros((len(y), 1)), y), groups)
    return [split.held_out for split in rows.splits(cv, seed)]


@pytest.mark.parametrize("n_groups", [2, 3, 4, 5, 10, 15, 25])
@pytest.mark.parametrize("cv", [2, 5, 10])
def test_every_row_is_held_out_once(n_groups, cv):
    groups = np.arange(300) % n_groups
    folds = held_out(sf.LinearRegression(), np.arange(300.0), cv, groups)
    assert sorted(np.concatenate(folds)) == list(range(300))
    assert len(folds) == min(cv, n_groups)
    assert sum(len(set(groups[fold])) for fold in folds) == n_groups


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_reaches_every_fold(seed):
    y = np.arange(60_000) < 30
    assert all(y[fold].any() for fold in held_out(sf.GaussianNB(), y, 10, seed=seed))
    groups = np.repeat(np.arange(60), np.random.default_rng(seed).integers(5, 40, 60))
    y = groups < 10
    assert all(y[fold].any() for fold in held_out(sf.GaussianNB(), y, 10, groups, seed))


def test_compare_takes_a_class_that_few_groups_have():
    frame = FRAME.assign(rare=FRAME.site < 4)
    models = [sf.LogisticRegression(formula=f"rare ~ {x}", groups="site") for x in "xz"]
    assert sf.compare(models, frame).p_value.iloc[1] > 0.05


def test_a_new_group_is_covered():
    """A group's rows are copies, so 12 groups are 12 scores, and the rank is ceil(13 * 0.8)."""
    site = np.repeat(np.arange(1.0, 13), 50)
    zero = DummyRegressor().fit(site[:, None], 0 * site)
    model = sf.Conformal(zero, 0.8, cv="prefit").fit(site[:, None], site, groups=site)
    assert model.predict_interval([[0]]).tolist() == [[-11, 11]]
    with pytest.warns(SurefitWarning, match="19 groups"):
        model.set_params(level=0.95).fit(site[:, None], site, groups=site)


def test_prefit_models_know_their_training_rows():
    first, second = FRAME[:300], FRAME[300:]
    forest = sf.RandomForestRegressor(5, formula="normal ~ x + g").fit(first)
    sf.Conformal(forest, cv="prefit").fit(second)
    with pytest.warns(SurefitWarning, match="these very rows"):
        sf.Conformal(forest, cv="prefit").fit(first)
    with pytest.warns(SurefitWarning, match="these very rows"):
        sf.compare([FrozenEstimator(forest), forest], first)
    coverage = sf.evaluate(sf.Conformal(forest, cv="prefit"), second).estimate["coverage"]
    close(coverage, 0.9, atol=0.03)


def test_rows_are_dropped_for_all_compared_models():
    gaps = FRAME.assign(x=FRAME.x.mask(FRAME.index < 50), z=FRAME.z.mask(FRAME.index > 550))
    models = [sf.LinearRegression(formula=f"normal ~ {x}", missing="drop") for x in "xz"]
    close(sf.compare(models, gaps).score, sf.compare(models, gaps.dropna()).score)


@pytest.mark.filterwarnings("error")
def test_a_level_that_a_fold_lacks_raises_no_warning():
    frame = FRAME.assign(g=FRAME.g.mask(FRAME.index == 0, "once"))
    model = sf.LinearRegression(formula="normal ~ g")
    assert "g[T.once]" in sf.Conformal(model, cv=5).fit(frame).model_.coef_names_
    assert sf.compare([model, model], frame).difference.iloc[1] == 0


def test_other_libraries_counts_are_scored_by_deviance():
    given = FRAME[["x"]], FRAME["count"]
    theirs = sf.evaluate(PoissonRegressor(alpha=0, tol=1e-10), *given)
    close(theirs, sf.evaluate(sf.GLM("poisson"), *given), 1e-6)


def test_roles_and_families_are_seen_inside_pipelines():
    glm = sf.GLM("poisson", formula="count ~ x", exposure="e", weights="w", groups="site")
    piped = make_pipeline(FunctionTransformer(), glm)
    close(sf.evaluate(piped, FRAME, "count"), sf.evaluate(glm, FRAME))


def test_a_search_by_groups_gets_them():
    search = GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=GroupKFold(2))
    given = FRAME[["x", "site"]], FRAME.normal
    close(sf.evaluate(search, *given, groups="site"), sf.evaluate(Ridge(), *given, groups="site"))


def test_plots_keep_groups_together():
    given = DecisionTreeClassifier(), FRAME[["site"]], FRAME.site % 2
    for groups, is_leaky in ((None, True), (FRAME.site, False)):
        x, y = sf.plot.roc(*given, groups=groups, ax=Figure().subplots()).lines[0].get_data()
        assert (np.trapezoid(y, x) > 0.6) == is_leaky


def test_folds_side_by_side_give_the_same_bits(monkeypatch):
    inner = sf.GradientBoostingClassifier(formula="binary ~ x + g", n_estimators=20)
    model, found = sf.Conformal(sf.Calibrated(inner), cv=3), []
    for quick in (0, np.inf):
        monkeypatch.setattr(scheduling, "_QUICK_SECONDS", quick)
        monkeypatch.setattr(scheduling, "_SLOW_SECONDS", np.inf)
        fitted = clone(model).fit(FRAME)
        found.append(np.c_[fitted.predict_proba(FRAME), fitted.predict_set(FRAME)])
    assert np.array_equal(*found)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.filterwarnings("ignore:These are the model.s training rows")
def test_a_cut_is_judged_by_precision_and_recall(positive):
    inner = sf.LogisticRegression(formula="binary ~ x", class_weight={1: 2})
    own = sf.Thresholded(inner, pos_label=positive).fit(FRAME)
    assert (own.predict(FRAME) == own.model_.predict(FRAME)).all()
    flagged, is_positive = pd.Series(own.predict(FRAME) == positive), FRAME.binary == positive
    table = sf.evaluate(own, FRAME).loc[["precision", "recall"]]
    close(table.estimate, [is_positive[flagged].mean(), flagged[is_positive].mean()])
    close(table.baseline, [is_positive.mean(), flagged.mean()])
