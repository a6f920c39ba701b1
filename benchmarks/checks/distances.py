"""Neighbours, support vector machines and other kernel models."""

import numpy as np

import surefit as sf
from benchmarks.checks._draws import in_units, named, pick, response, standard
from benchmarks.checks._study import Case, Scenario


def _local(rng, n, has_classes, **arguments):
    """Exact kernel models only where their time and memory allow."""
    k = 15 if n < 5000 else 40
    if has_classes:
        choices = [sf.KNeighborsClassifier(k), sf.SVC()][: 1 + (n < 100_000)]
    else:
        choices = [
            sf.KNeighborsRegressor(k),
            sf.KernelRidge(approximation=None if n < 5000 else "nystroem", n_components=200),
        ]
    return pick(rng, *choices).set_params(**arguments)


def _curved(z):
    return np.sin(1.5 * z[:, 0]) + np.tanh(z[:, 1])


def sound(rng, n):
    """A surface of two dimensions, in two columns or spread over many."""
    z, has_classes = standard(rng, n, 2, ("normal", "uniform")), rng.random() < 0.5
    width = pick(rng, 0, 12, 30)
    x = z @ rng.normal(size=(2, width)) + 0.02 * standard(rng, n, width) if width else z
    return Case(
        _local(rng, n, has_classes), in_units(rng, x), response(rng, _curved(z), has_classes, 0.4)
    )


def one_large_unit(rng, n):
    z, has_classes = standard(rng, n, rng.integers(3, 6)), rng.random() < 0.5
    y, j = response(rng, _curved(z), has_classes, 0.4), rng.integers(2, z.shape[1])
    z[:, j] *= n * rng.uniform(0.3, 3)
    return Case(_local(rng, n, has_classes, standardize=False), named(z), y, (f"x{j}",))


def one_large_unit_in_clusters(rng, n):
    z, j = standard(rng, n, rng.integers(3, 6)), rng.integers(3)
    z[:, j] *= rng.uniform(30, 1000)
    return Case(sf.KMeans(3), named(z), columns=(f"x{j}",))


def noise_columns(rng, n):
    z, has_classes = standard(rng, n, rng.integers(12, 24)), rng.random() < 0.5
    signal = pick(rng, _curved(z), z[:, 0] * z[:, 1])
    model = (
        _local(rng, n, has_classes)
        if n < 5000
        else (sf.KNeighborsClassifier if has_classes else sf.KNeighborsRegressor)(15)
    )
    idle = tuple(f"x{j}" for j in range(2, z.shape[1]))
    return Case(model, in_units(rng, z), response(rng, signal, has_classes, 0.3), idle)


def many_dimensions(rng, n):
    z, has_classes = standard(rng, n, rng.integers(40, 70)), rng.random() < 0.5
    signal = z @ rng.choice([-1, 1], z.shape[1]) / z.shape[1] ** 0.5
    model = sf.KNeighborsClassifier() if has_classes else sf.KNeighborsRegressor()
    if n < 5000 and has_classes:
        model = pick(rng, model, sf.SVC(gamma=1.0))
    return Case(model, in_units(rng, z), response(rng, signal, has_classes, 0.3))


def overlapping(rng, n):
    z = standard(rng, n, rng.integers(2, 6))
    choices = [sf.LinearSVC(), sf.KNeighborsClassifier(1), sf.SVC()][: 2 + (n < 5000)]
    return Case(
        pick(rng, *choices),
        in_units(rng, z),
        response(rng, z[:, 0] + z[:, 1], True, rng.uniform(2.8, 3.5)),
    )


SCENARIOS = [
    Scenario("sound distances", None, sound),
    Scenario("dominant_scale", "dominant_scale", one_large_unit),
    Scenario("dominant_scale in k-means", "dominant_scale", one_large_unit_in_clusters),
    Scenario("irrelevant_features", "irrelevant_features", noise_columns),
    Scenario("distance_concentration", "distance_concentration", many_dimensions),
    Scenario("heavy_overlap", "heavy_overlap", overlapping),
]
