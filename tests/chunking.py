"""What the tests of rows in chunks share."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from surefit._base.chunked import streamed


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """So that a few thousand rows stream, rather than being fitted in memory."""
    monkeypatch.setattr(streamed, "SAMPLE_ROWS", range(200, 300))


def local_cluster(processes=True):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # Even without a dashboard the scheduler serves HTTP, by default on a port that may be taken.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=processes, protocol="tcp", **options
    )


def policies(n=3000, seed=0):
    """Sorted so that the level 'west' and the largest values of `age` come only at the end."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": np.sort(random.uniform(18, 80, n)),
            "power": random.normal(size=n),
            "zone": random.choice(["north", "south", "east"], n),
            "band": pd.Categorical(random.choice(["low", "mid", "top"], n), ["mid", "top", "low"]),
            "doors": random.integers(2, 6, n),
            "firm": random.integers(0, 40, n),
            "day": random.integers(0, 90, n),
            "years": random.uniform(0.2, 2, n),
            "count": random.integers(0, 4, n).astype(float),
        }
    )
    frame.loc[n - 60 :, "zone"] = "west"
    eta = 0.01 * frame.age + 0.3 * frame.power + 0.3 * (frame.zone == "east") - 0.5
    return frame.assign(
        claims=random.negative_binomial(3, 3 / (3 + frame.years * np.exp(eta))),
        cost=random.gamma(3, np.exp(eta)),
        lapsed=random.random(n) < 1 / (1 + np.exp(-eta)),
        plan=np.array(["a", "b", "c"])[
            (eta + random.normal(size=n)).clip(0, 2).round().astype(int)
        ],
    )


def pieces(frame, seed=0):
    """Uneven chunks, among them an empty one and one of a single row."""
    cuts = np.random.default_rng(seed).integers(2, len(frame), 4)
    cuts = np.sort([0, 1, *cuts, cuts[0], len(frame)])
    return [frame[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007


class Counted:
    """Chunks that count how often they have all been read."""

    def __init__(self, chunks):
        self.chunks, self.passes = chunks, 0

    def __iter__(self):
        yield from self.chunks
        self.passes += 1


def fit_both(model, frame, *arguments, chunks=None):
    """In memory and in chunks, which must give the same kinds of warning."""
    fits, said = [], []
    for X in (frame, Counted(pieces(frame)) if chunks is None else chunks):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fits.append(clone(model).fit(X, *arguments))
        said.append(sorted(warning.category.__name__ for warning in caught))
    assert said[0] == said[1]
    return fits


def assert_close(found, wanted, tolerance=1e-9):
    """Relative to the largest entry."""
    wanted = np.asarray(wanted, float)
    size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(np.asarray(found, float), wanted, rtol=0, atol=tolerance * size)


def assert_same_summary(found, wanted, tolerance=1e-9):
    own, other = found.coefficients, wanted.coefficients
    assert own.index.equals(other.index)
    assert_close(own.estimate, other.estimate, tolerance)
    np.testing.assert_allclose(own.std_error, other.std_error, rtol=tolerance)
    assert repr(found).partition("Solver")[0] == repr(wanted).partition("Solver")[0]
    assert repr(found).partition("\nErrors")[2] == repr(wanted).partition("\nErrors")[2]
    for name in ("deviance", "null_deviance", "aic"):
        if name != "aic" or "AIC" in repr(wanted):
            assert_close(getattr(found, name), getattr(wanted, name), tolerance)
