"""A single tree in words."""

import math
from typing import Any

import numpy as np
import pandas as pd

from surefit._data.categories import Level, iso_date
from surefit._engines.trees.layout import LEAF
from surefit._runtime.messages import printable
from surefit._trees.base import TreeFit
from surefit._types import Mask

_MOST_LISTED = 40
_MOST_DAYS = 1e8


def node_table(fit: TreeFit, max_depth: int | None, digits: int) -> pd.DataFrame:
    tree, conditions = fit.trees, _Conditions(fit, digits)
    found: list[tuple[int, int, int, str]] = []
    waiting: list[tuple[int, int, int, str, dict[int, Mask]]] = [(0, -1, 0, "all", {})]
    while waiting:
        node, parent, depth, condition, possible = waiting.pop()
        found.append((node, parent, depth, condition))
        if tree.feature[node] != LEAF and depth != max_depth:
            for side in (1, 0):
                child = int(tree.left[node]) + side
                waiting.append((child, node, depth + 1, *conditions.of(node, not side, possible)))
    table = pd.DataFrame(found, columns=["node", "parent", "depth", "condition"]).set_index("node")
    nodes = table.index.to_numpy()
    table["is_leaf"], table["weight"] = tree.feature[nodes] == LEAF, tree.cover[nodes]
    if not fit.classes:
        return table.assign(prediction=tree.value[nodes, 0])
    shares, factors = tree.value[nodes], fit.inputs.class_factors
    best = (shares if factors is None else shares * factors).argmax(axis=1)
    labels = np.array(fit.classes, fit.class_dtype)[best]
    return table.assign(prediction=labels, probability=shares[np.arange(len(best)), best])


class _Conditions:
    def __init__(self, fit: TreeFit, digits: int) -> None:
        self._digits = digits
        self._fit, self._variables = fit, fit.features.variable_of_feature()
        schema, profile = fit.inputs.schema, fit.inputs.profile
        self._kinds = dict(zip(schema.names, schema.kinds, strict=True))
        low, _, checksum = fit.inputs.fingerprint
        numeric = [name for name, kind in self._kinds.items() if kind != "category"]
        # The fingerprint ends with the numeric columns, and a null spoils a checksum.
        spoilt = np.isnan(checksum[len(low) - len(numeric) :]) & (profile.nonzero_shares is None)
        self._with_nulls = {name for name, flag in zip(numeric, spoilt, strict=False) if flag}

    def of(
        self, node: int, is_left: bool, possible: dict[int, Mask]
    ) -> tuple[str, dict[int, Mask]]:
        """The words for one side of a split; and the levels, or nulls, that can be there."""
        tree, features = self._fit.trees, self._fit.features
        feature, threshold = int(tree.feature[node]), float(tree.threshold[node])
        variable = int(self._variables[feature])
        name = features.names[variable]
        if (levels := features.levels.get(name)) is None:
            was_possible = possible.get(variable, np.array([self._may_be_null(name)]))
            here = was_possible & (tree.null_left[node] == is_left)
            words = self._by_number(name, threshold, is_left, bool(here[0]))
        else:
            if feature == variable:
                goes_left = tree.levels_going_left(node)
            else:
                goes_left = features.lookups[feature - len(features.names)].values[:-1] <= threshold
            here = possible.get(variable, True) & (goes_left == is_left)
            words = _by_level(name, [levels[code] for code in np.flatnonzero(here)])
        return words, possible | {variable: here}

    def _may_be_null(self, name: str) -> bool:
        return name in self._with_nulls or (name not in self._kinds and bool(self._with_nulls))

    def _by_number(self, name: str, threshold: float, is_left: bool, has_nulls: bool) -> str:
        if threshold == math.inf:
            return f"{name} is {'not ' * is_left}missing"
        kind = self._kinds.get(name)
        words = f"{name} {'<=' if is_left else '>'} {_spelled(threshold, kind, self._digits)}"
        if kind == "boolean":
            words = f"{name} is {not is_left}"
        return words + " or missing" * has_nulls


def _spelled(threshold: float, kind: str | None, digits: int) -> str:
    """A cut between whole numbers keeps its half, however many digits that takes."""
    if kind == "date" and abs(threshold) < _MOST_DAYS:
        return iso_date(threshold)
    if 1 <= abs(threshold) < 1e16:
        digits = max(digits, int(math.log10(abs(threshold))) + 2)
    return f"{threshold:.{digits}g}" + " days" * (kind == "duration")


def _by_level(name: str, levels: list[Level]) -> str:
    known = [level for level in levels if level is not None]
    if not known:
        return f"{name} is missing"
    words = f"{name} is {known[0]!r}" if len(known) == 1 else _among(name, known)
    return words + " or missing" * (len(known) < len(levels))


def _among(name: str, levels: list[Any]) -> str:
    shown = [repr(level) for level in levels[:_MOST_LISTED]]
    if len(levels) > _MOST_LISTED:
        shown.append(f"and {len(levels) - _MOST_LISTED:,} more")
    return f"{name} in {{{', '.join(shown)}}}"


def outcomes(nodes: pd.DataFrame) -> list[str]:
    """What each node predicts, with enough digits to tell the nodes apart."""
    if "probability" in nodes:
        pairs = zip(nodes["prediction"].tolist(), nodes["probability"], strict=True)
        return [f"{label} ({probability:.0%})" for label, probability in pairs]
    values = nodes["prediction"].to_numpy()
    largest, spread = np.abs(values).max(), np.ptp(values)
    digits = min(4 + int(math.log10(largest / spread)), 15) if 0 < spread < largest else 4
    return [_number(value, digits) for value in values]


def sizes(nodes: pd.DataFrame) -> list[str]:
    return [f"n = {_number(weight, 4)}" for weight in nodes["weight"]]


def _number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def as_text(nodes: pd.DataFrame) -> str:
    parts = nodes["depth"], nodes["condition"], outcomes(nodes), sizes(nodes), nodes["is_leaf"]
    lines = (
        f"{'|   ' * depth}{condition}: {outcome}, {size}{' *' * is_leaf}"
        for depth, condition, outcome, size, is_leaf in zip(*parts, strict=True)
    )
    return "\n".join(map(printable, lines))
