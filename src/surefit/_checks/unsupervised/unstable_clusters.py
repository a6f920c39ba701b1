"""Other rows would give other clusters: the partition cuts through the data, not between groups.

A cluster's stability is Hennig's: its mean Jaccard similarity with its best match in refits.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse.csgraph

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, graded, spelled
from surefit._checks.points import Cloud, cloud
from surefit._checks.trying import changed
from surefit._checks.unsupervised.collapsed_component import collapses
from surefit._engines.matrices.matrix import Matrix
from surefit._runtime.messages import listed
from surefit._types import Floats, Integers
from surefit._unsupervised.k_means import KMeans
from surefit._unsupervised.mixture_base import MixtureModel
from surefit._unsupervised.mixtures import GaussianMixture

_STABLE = 0.7
_LEAST_SHARE = 0.15  # of the rows, in unstable clusters
_N_REFITS, _MOST_ROWS, _LEAST_A_CLUSTER = 4, 2000, 40
_GIVEN_STARTS = ("weights_init", "means_init", "precisions_init")


def applies(context: Context) -> bool:
    return isinstance(context.model, KMeans | MixtureModel)


def _labels(model: Any, points: Any) -> Integers:
    matrix = Matrix.of(points)
    if isinstance(model, KMeans):
        return np.asarray(model._assigned(matrix).clusters.labels, np.intp)
    return np.asarray(model._joint(matrix).argmax(axis=1))


def _balanced(context: Context) -> tuple[Cloud, Integers]:
    """A sample in order of cluster, and its clusters. Small ones keep more rows, of less weight."""
    own, rng = context.shared(cloud), context.rng()
    labels = _labels(context.model, own.points)
    counts = np.bincount(labels)
    chances = np.clip(_LEAST_A_CLUSTER / counts, _MOST_ROWS / len(labels), None).clip(0, 1)[labels]
    rows = rng.permutation(np.flatnonzero(rng.random(len(labels)) < chances))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    own = own._replace(weight=own.weight / chances).take(rows)
    if isinstance(context.model, KMeans):
        own = own._replace(points=own.points * context.model._fitted.factors)
    return own, labels[rows]


def _bare(model: Any, count: int) -> Any:
    """A copy that takes the points as they are, and starts afresh."""
    arguments: dict[str, Any] = dict.fromkeys(("formula", "weights", "groups", "time"))
    if isinstance(model, KMeans):
        arguments |= {"n_clusters": count, "standardize": False, "init": "k-means++"}
    elif isinstance(model, GaussianMixture):
        arguments |= {"n_components": count} | dict.fromkeys(
            model.get_params().keys() & {*_GIVEN_STARTS}
        )
    return changed(model, arguments)


def _refits(context: Context, own: Cloud, labels: Integers) -> list[Integers]:
    """The clusters of all rows, by fits to halves of each cluster."""
    rng, found = context.rng(), []
    bare, points = _bare(context.model, len(np.unique(labels))), own.points
    points = points.tocsr() if hasattr(points, "tocsr") else points
    for seed in range(_N_REFITS):
        if seed % 2 == 0:
            order = np.lexsort((rng.random(len(labels)), labels))
        is_alone = np.bincount(labels)[labels[order]] == 1
        half = order[(np.arange(len(order)) % 2 == seed % 2) | is_alone]
        weight = own.weight[half] / own.weight[half].mean()
        bare.set_params(random_state=seed).fit(
            points[half], None, weight if np.ptp(weight) else None
        )
        found.append(_labels(bare, points))
    return found


def _similarities(labels: Integers, other: Integers, weight: Floats) -> Floats:
    shared = np.zeros((labels.max() + 1, other.max() + 1))
    np.add.at(shared, (labels, other), weight)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return np.asarray(np.nan_to_num(shared / either).max(axis=1))


def _count_groups(points: Floats, weight: Floats, partitions: list[Integers]) -> int:
    """Rows that always stay together form cells. Cells join unless the rows thin out between."""
    cells = np.unique(np.array(partitions[:3]), axis=1, return_inverse=True)[1]
    counts = np.bincount(cells)
    members = [
        cells == cell for cell in np.argsort(-counts)[:40] if counts[cell] >= 0.02 * len(cells)
    ]
    centres = [np.average(points[own], 0, weight[own]) for own in members]
    joins = np.zeros((len(members),) * 2, bool)
    for a, b in zip(*np.triu_indices(len(members), 1), strict=True):
        line, both = centres[b] - centres[a], members[a] | members[b]
        along = (points[both] - centres[a]) @ line / (line @ line)
        near_a, between, near_b = np.bincount(
            np.digitize(along, [-0.25, 0.25, 0.75, 1.25]), minlength=5
        )[1:4]
        joins[a, b] = between >= 0.5 * min(near_a, near_b)
    return max(int(scipy.sparse.csgraph.connected_components(joins)[0]), 1)


def _remedy(model: Any, own: Cloud, partitions: list[Integers]) -> tuple[str, dict[str, Any]]:
    if isinstance(model, GaussianMixture) and model.n_components != "bic":
        return "Pass n_components='bic'.", {"n_components": "bic"}
    if hasattr(own.points, "tocsr"):
        return "Try fewer clusters, or treat these as an arbitrary partition.", {}
    points = (
        own.dense if isinstance(model, KMeans) else own.dense / own.dense.std(axis=0).clip(1e-300)
    )
    count = _count_groups(points, own.weight, partitions)
    arguments = {"n_clusters" if isinstance(model, KMeans) else "n_components": count}
    if count == 1:
        words = "The rows show no gaps, so treat the clusters as an arbitrary partition, or pass"
    elif count == len(np.unique(partitions[0])):
        words = "The rows have gaps, but other partitions fit as well. Try"
        arguments = {"n_init": 50}
    else:
        words = f"Gaps part the rows into {count} groups. Pass"
    return f"{words} {spelled(arguments)}.", arguments


def run(context: Context) -> Iterator[Finding]:
    if isinstance(context.model, MixtureModel) and context.shared(collapses):
        raise Skip("a component has collapsed. Mend that first.")
    own, labels = _balanced(context)
    if len(clusters := np.unique(labels)) < 2:
        return
    if len(labels) < 6 * len(clusters):
        raise Skip("it needs six rows for each cluster.")
    refits = _refits(context, own, labels)
    stability = np.mean([_similarities(labels, other, own.weight) for other in refits], axis=0)
    ranked = clusters[np.argsort(stability[clusters], kind="stable")]
    unstable = ranked[stability[ranked] < _STABLE]
    share = float(np.bincount(labels, own.weight)[unstable].sum() / own.weight.sum())
    if share < _LEAST_SHARE:
        return
    remedy, arguments = _remedy(context.model, own, [labels, *refits])
    yield Finding(
        "unstable_clusters",
        graded(share * (1 - stability[unstable].mean()), 0.15, 0.45),
        (),
        float(stability[ranked[0]]),
        f"Fits to halves of the rows did not bring back {len(unstable)} of the {len(clusters)} "
        f"clusters, which hold {share:.0%} of the rows: {listed(sorted(unstable.tolist()))}. The "
        f"least stable overlaps its best match by only {stability[ranked[0]]:.0%}.",
        remedy,
        breaks="coefficients",
        draw=partial(
            pictures.bars,
            [f"cluster {k}" for k in ranked],
            stability[ranked],
            "mean Jaccard similarity with its best match",
            _STABLE,
        ),
        arguments=arguments,
    )
