"""Clusters, mixtures and independent components."""

import json
import re
from dataclasses import replace

import numpy as np

import surefit as sf
from benchmarks.checks._draws import named, pick
from benchmarks.checks._study import Case, Scenario, apply_remedy


def _blobs(rng, n, count):
    """Round groups of unequal size, five to nine standard deviations apart."""
    width = rng.integers(max(count, 3), 9)
    centres = np.linalg.qr(rng.normal(size=(width, count)))[0].T * rng.uniform(5, 9) / 2**0.5
    groups = rng.choice(count, n, p=rng.dirichlet(np.full(count, 10)))
    return centres[groups] + rng.standard_normal((n, width)), groups


def _sources(rng, n, count):
    kinds = (
        lambda: rng.laplace(size=n),
        lambda: rng.uniform(-2, 2, n),
        lambda: rng.exponential(size=n),
    )
    return [pick(rng, *kinds)() for _ in range(count)]


def _mixed(rng, sources):
    return named(np.array(sources).T @ rng.normal(size=(len(sources),) * 2))


def sound(rng, n):
    count = rng.integers(2, 6)
    if rng.random() < 0.3:  # one Gaussian source does no harm
        sources = _sources(rng, n, count) + [rng.standard_normal(n)] * pick(rng, 0, 1)
        return Case(sf.ICA(), _mixed(rng, sources))
    shape = pick(rng, "full", "diag", "tied")
    model = pick(rng, sf.KMeans(count), sf.GaussianMixture(count, covariance_type=shape))
    return Case(model, named(_blobs(rng, n, count)[0]))


def too_many_clusters(rng, n):
    count = rng.integers(1, 4)
    model = pick(rng, sf.KMeans, sf.GaussianMixture)(count + rng.integers(2, 5))
    return Case(model, named(_blobs(rng, n, count)[0]))


def tied_values(rng, n):
    """In one group a column always holds the same value, as at a limit of detection."""
    x, groups = _blobs(rng, n, count := rng.integers(2, 5))
    j = rng.integers(x.shape[1])
    x[groups == 0, j] = x[groups == 0, j].mean()
    model = sf.GaussianMixture(count, covariance_type=pick(rng, "full", "diag"))
    return Case(model, named(x), columns=(f"x{j}",))


def gaussian(rng, n):
    sources = _sources(rng, n, rng.integers(0, 4))
    return Case(sf.ICA(), _mixed(rng, [*sources, *rng.standard_normal((rng.integers(2, 4), n))]))


def keep_sound_sources(case, finding):
    if (kept := re.search(r"\[:, (.*)\]", finding.remedy)) is None:
        return apply_remedy(case, finding)
    return replace(case, X=case.fit().transform(case.X)[:, json.loads(kept[1])])


SCENARIOS = [
    Scenario("sound unsupervised", None, sound),
    Scenario("unstable_clusters", "unstable_clusters", too_many_clusters),
    Scenario("collapsed_component", "collapsed_component", tied_values),
    Scenario("gaussian_sources", "gaussian_sources", gaussian, mend=keep_sound_sources),
]
