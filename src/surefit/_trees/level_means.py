"""A category with too many levels to split by subset is split by its levels' mean responses."""

import dataclasses

import numpy as np

from surefit._base.splits import Split
from surefit._data.numbers import Numbers
from surefit._engines.boosting.statistics import level_steps
from surefit._engines.trees.layout import Features
from surefit._trees.features import FeatureMap, Lookup
from surefit._types import Floats

_MOST_CLASSES = 8


def with_level_means(
    feature_map: FeatureMap,
    features: Features,
    most_levels: int,
    y: Floats,
    n_classes: int,
    weight: Floats,
    folds: list[Split],
) -> tuple[FeatureMap, Features]:
    """A training row's mean comes from other folds, so it holds none of its own response."""
    targets = [y / (np.abs(y).max() or 1.0)]
    if n_classes > 2:
        common = np.argsort(-np.bincount(y.astype(np.intp), weight), kind="stable")
        targets = [(y == label).astype(np.float64) for label in common[:_MOST_CLASSES]]
    lookups, columns = [], features.numbers.columns()
    for target in targets:
        terms = np.stack([weight * (target - np.average(target, weights=weight)), weight])
        for variable in np.flatnonzero(features.n_levels > most_levels).tolist():
            codes, n_levels = columns[variable], int(features.n_levels[variable])
            lookups.append(Lookup(variable, level_steps(codes, n_levels, terms)[0]))
            columns.append(means := np.zeros(len(y)))
            for others, own in folds:
                means[own] = level_steps(codes[others], n_levels, terms[:, others])[0][codes[own]]
    feature_map = dataclasses.replace(feature_map, lookups=tuple(lookups))
    return feature_map, Features(Numbers(len(y), columns), None, feature_map.n_levels())
