"""Explanations of any tree model, in the user's columns rather than in the trees' features."""

import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from surefit._base.inputs import NewRows
from surefit._data.table import Table
from surefit._engines.trees.interactions import strongest_pairs
from surefit._engines.trees.layout import LEAF, Features, Trees
from surefit._engines.trees.predictor import Predictor
from surefit._engines.trees.shapley import Shapley
from surefit._formula.variables import variable
from surefit._trees.features import FeatureMap
from surefit._types import Floats, Integers

BASELINE = "(baseline)"
_SCREENED_ROWS = 20_000
_SCREENED_VARIABLES = 40


def _columns_of_variables(features: FeatureMap) -> list[tuple[str, ...]]:
    return [
        variable(name, False).columns if position in features.computed else (name,)
        for position, name in enumerate(features.names)
    ]


def _variable_gains(features: FeatureMap, trees: Trees) -> Floats:
    is_split = trees.feature != LEAF
    variables = features.variable_of_feature()[trees.feature[is_split]]
    return np.bincount(variables, trees.gain[is_split], len(features.names)).astype(np.float64)


def importances(names: tuple[str, ...], features: FeatureMap, trees: Trees) -> Floats:
    """The columns of an expression share its gain equally."""
    gains = _variable_gains(features, trees)
    if features.names != names:
        by_column = dict.fromkeys(names, 0.0)
        for columns, gain in zip(_columns_of_variables(features), gains, strict=True):
            for column in columns:
                by_column[column] += gain / len(columns)
        gains = np.array(list(by_column.values()))
    return gains / (gains.sum() or 1.0)


def contributions(
    feature_map: FeatureMap, trees: Trees, features: Features, classes: list[Any], rows: NewRows
) -> Any:
    """A frame; or for sparse rows a sparse matrix, since most columns are never split."""
    sources = zip(feature_map.names, _columns_of_variables(feature_map), strict=True)
    labels = [columns[0] if len(columns) == 1 else name for name, columns in sources]
    players, names = pd.factorize(np.array(labels, object))
    shapley = Shapley(trees, players[feature_map.variable_of_feature()])
    places, width, blocks = np.append(shapley.used, len(names)), len(names) + 1, []
    for output in explained_outputs(trees):
        shares, expected = shapley.contributions(features, output)
        block = rows.spread(np.column_stack([shares, np.full(len(shares), expected)]))
        blocks.append(_widened(block, places, width, features.sparse is not None))
    if features.sparse is not None:
        return scipy.sparse.hstack(blocks, format="csr")
    header = pd.Index([*names, BASELINE])
    if len(blocks) > 1:
        header = pd.MultiIndex.from_product([classes, header])
    return pd.DataFrame(np.hstack(blocks), columns=header, copy=False)


def explained_outputs(trees: Trees) -> range:
    """Of two classes, the first says nothing that the second does not."""
    return range(len(trees.baseline) == 2, len(trees.baseline))


def _widened(block: Floats, places: Integers, width: int, is_sparse: bool) -> Any:
    if is_sparse:
        narrow = scipy.sparse.csr_array(block)
        parts = narrow.data, places[narrow.indices], narrow.indptr
        return scipy.sparse.csr_array(parts, (len(block), width))
    wide = np.where(np.isnan(block[:, -1:]), np.nan, np.zeros(width))
    wide[:, places] = block
    return wide


def screened_rows(table: Table, weight: Floats | None) -> tuple[Table, Floats]:
    weight = np.ones(table.n_rows) if weight is None else weight
    if table.n_rows <= _SCREENED_ROWS:
        return table, weight
    rows = np.sort(np.random.default_rng(0).choice(table.n_rows, _SCREENED_ROWS, replace=False))
    return table.take(rows), weight[rows]


def interactions(
    feature_map: FeatureMap,
    predictor: Predictor,
    features: Features,
    weight: Floats,
    gives_shares: bool,
    k: int,
) -> list[str]:
    gains = _variable_gains(feature_map, predictor.trees)
    leading = np.argsort(-gains, kind="stable")[:_SCREENED_VARIABLES]
    screened = sorted(leading[gains[leading] > 0].tolist())
    if len(screened) < 2 or not len(weight):
        return []
    if features.sparse is None:
        every = features.numbers.columns()
        columns = [every[position].astype(np.float64) for position in screened]
    else:
        columns = list(features.sparse[:, screened].toarray().T.astype(np.float64))
    outputs = predictor.totals(features)[:, explained_outputs(predictor.trees)]
    is_level = (features.n_levels[screened] > 0).tolist()
    sources = _columns_of_variables(feature_map)
    pairs = [
        (first, second)
        for second in range(len(screened))
        for first in range(second)
        if sources[screened[first]] != sources[screened[second]]
    ]
    pairs = strongest_pairs(columns, is_level, pairs, outputs, weight, gives_shares, k)
    return [":".join(_term(feature_map, screened[side]) for side in pair) for pair in pairs]


def _term(features: FeatureMap, position: int) -> str:
    name = features.names[position]
    is_plain = position in features.computed or re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name)
    return name if is_plain and name != "in" else f"`{name}`"
