"""Dask collections as X, on worker processes of a cluster that the tests start on loopback."""

import os

import numpy as np
import pytest
from chunking import (
    assert_close,
    assert_same_summary,
    fit_both,
    local_cluster,
    policies,
    small_sample,  # noqa: F401
)
from typer.testing import CliRunner

import surefit as sf
from surefit._cli.app import app
from surefit.errors import DataError

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

# A killed worker leaves its sockets for the garbage collector.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)

COUNTS = {"formula": "claims ~ s(age) + zone + band + C(doors)", "exposure": "years"}


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    "model",
    [
        sf.GLM("poisson", **COUNTS, cluster="firm"),
        sf.GLM("gamma", formula="cost ~ age", cov="HC3"),
        sf.LinearRegression(formula="cost ~ poly(age, 2) + zone", weights="count", cov="HC1"),
        sf.LogisticRegression(formula="plan ~ age + zone"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_frames_fit_as_in_memory(client, model):
    frame = policies()
    whole, spread = fit_both(model, frame, chunks=dd.from_pandas(frame, 9))
    assert_same_summary(spread.summary(), whole.summary())


@pytest.mark.parametrize("model", [sf.Ridge(), sf.ElasticNet()], ids=repr)
def test_arrays_fit_and_predict(client, model):
    X = np.random.default_rng(0).normal(size=(2000, 5))
    y = X[:, 0] + X[:, 1] * X[:, 2]
    lazy = da.from_array(X, (450, 3))
    spread = type(model)().fit(lazy, da.from_array(y, 700))
    assert_close(spread.coef_, model.fit(X, y).coef_)
    predicted = spread.predict(lazy)
    assert isinstance(predicted, da.Array) and predicted.shape == (2000,)
    assert_close(predicted.compute(), model.predict(X))


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (sf.MultinomialNB(formula="plan ~ doors + zone", alpha="cv"), "predict_proba"),
        (sf.QuadraticDiscriminantAnalysis(formula="plan ~ age + power"), "predict_proba"),
        (sf.PCA(2, formula="~ age + power + zone"), "transform"),
        (sf.KMeans(2, formula="~ age + power", init=[[20, 0], [70, 0]]), "transform"),
        (sf.GaussianMixture(2, formula="~ age + cost", n_init=1, tol=0.01), "score_samples"),
        (sf.GradientBoostingRegressor(formula="cost ~ age + zone", n_estimators=5), "predict"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_other_models_match(client, model, method):
    frame = policies()
    lazy = dd.from_pandas(frame, 3)
    whole, spread = fit_both(model, frame, chunks=lazy)
    assert_close(getattr(spread, method)(lazy).compute(), getattr(whole, method)(frame))


def test_a_series_as_y_is_not_also_a_feature(client):
    frame = policies()[["cost", "age", "zone"]]
    lazy = dd.from_pandas(frame, 3)
    spread = sf.LinearRegression().fit(lazy, lazy.cost)
    assert_same_summary(spread.summary(), sf.LinearRegression().fit(frame, "cost").summary())
    with pytest.raises(DataError, match="same partitions"):
        sf.LinearRegression().fit(lazy, lazy.cost.repartition(npartitions=2))


def test_scores_and_one_pass(client):
    frame = policies().sample(frac=1, random_state=0, ignore_index=True)
    spread = dd.from_pandas(frame, 3)
    model = sf.GLM("poisson", formula="claims ~ age + power", exposure="years").partial_fit(spread)
    assert_close(model.score(spread), found := model.score(frame))
    assert found == pytest.approx(model.fit(frame).score(frame), abs=0.005)


def test_predictions_stay_lazy(client):
    frame = policies().set_index(np.arange(3000) * 2)
    model = sf.LogisticRegression(formula="plan ~ age + zone").fit(frame)

    def never(partition):
        raise AssertionError

    model.predict_proba(dd.from_pandas(frame, 3).map_partitions(never, meta=frame[:0]))
    lazy = dd.from_pandas(frame, 3)
    labelled = lazy.assign(guess=model.predict(lazy)).compute()
    assert labelled.guess.tolist() == model.predict(frame).tolist()
    assert_close(model.predict_proba(lazy).compute(), model.predict_proba(frame))
    limits = model.predict_proba_interval(lazy).compute()
    assert_close(limits, model.predict_proba_interval(frame))


def test_workers_read_files_and_name_a_damaged_one(client, tmp_path):
    frame = policies()
    for k in range(3):
        frame[1000 * k :][:1000].to_parquet(tmp_path / f"{k}.parquet")
    model, files = sf.GLM("poisson", **COUNTS), sf.scan(tmp_path, client=client)
    whole, spread = fit_both(model, frame, chunks=files)
    assert_same_summary(spread.summary(), whole.summary())
    content = (tmp_path / "1.parquet").read_bytes()
    (tmp_path / "1.parquet").write_bytes(content[:4] + bytes(3000) + content[3004:])
    with pytest.raises(DataError, match=r"Cannot read .*1\.parquet"):
        model.fit(files)


def test_the_command_line_takes_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = policies()[["claims", "age", "zone"]]
    frame.to_parquet("all.parquet", row_group_size=1000)
    arguments = "fit all.parquet --target claims --model glm --family poisson --out m.surefit"
    with distributed.get_task_stream(client) as tasks:
        result = CliRunner().invoke(
            app, [*arguments.split(), "--scheduler", client.scheduler.address]
        )
    assert result.exit_code == 0, result.stderr
    assert tasks.data
    whole = sf.GLM("poisson").fit(frame, "claims")
    assert_same_summary(sf.load("m.surefit").summary(), whole.summary())


def test_killing_a_worker_in_mid_fit_changes_no_bit(client, tmp_path):
    frame, model = policies(), sf.GLM("poisson", **COUNTS, cov="HC1")
    lazy, reads, death = dd.from_pandas(frame, 6), tmp_path / "reads", tmp_path / "death"

    def die_in_the_fifth_pass(partition):
        with reads.open("a") as file:
            file.write(".")
        if reads.stat().st_size >= 27 and not death.exists():
            death.touch()
            os._exit(1)
        return partition

    calm = model.fit(lazy).summary().coefficients
    shaken = model.fit(lazy.map_partitions(die_in_the_fifth_pass, meta=lazy._meta))
    assert death.exists()
    assert shaken.summary().coefficients.equals(calm)
