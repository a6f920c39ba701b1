"""From the members' nodes to the layout that all tree models share."""

from collections.abc import Sequence

import numpy as np

from surefit._engines.boosting.edges import Edges
from surefit._engines.boosting.grower import SPLIT
from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.member import Member
from surefit._engines.trees.layout import LEAF, NUMERIC, Trees
from surefit._types import Array, Integers


def averaged_trees(
    members: Sequence[Member], n_rounds: int, edges: Edges, n_levels: Integers, objective: Objective
) -> Trees:
    """Round by round, then member by member, then output by output; in the user's units."""
    sizes = np.stack([np.concatenate(member.sizes)[:n_rounds] for member in members], 1)
    nodes = _interleaved(members, sizes.sum(2))
    feature, cut, unit = nodes["feature"].copy(), nodes["cut"], objective.unit
    by_level = (feature != LEAF) & (n_levels[feature] > 0)
    (by_number,) = np.nonzero((feature != LEAF) & ~by_level)
    # A cut after the last bin parts the nulls from everything else.
    bounds = np.insert(edges.values, edges.starts[1:], np.inf)
    threshold, cut_feature = np.zeros(len(nodes)), feature[by_number]
    threshold[by_number] = bounds[edges.starts[cut_feature] + cut_feature + cut[by_number]]
    lengths = (n_levels[feature[by_level]] + 7) // 8
    level_start = np.full(len(nodes), NUMERIC, np.int32)
    level_start[by_level] = lengths.cumsum() - lengths
    level_bits = nodes["bits"][by_level][np.arange(32) < lengths[:, None]]
    outputs = np.tile(np.arange(sizes.shape[2], dtype=np.int32), n_rounds * len(members))
    shifts = [member.baseline - objective.baseline for member in members]
    baseline = objective.baseline + np.mean(shifts, axis=0)
    with np.errstate(over="ignore"):
        gain = np.minimum(
            nodes["gain"] * objective.score_unit * (unit / len(members)), np.finfo(float).max
        )
    return Trees(
        sizes.ravel(), outputs, feature, nodes["left"].copy(), threshold,
        nodes["null_left"] & (feature != LEAF), level_start,
        nodes["value"][:, None] * (unit / len(members)), nodes["cover"] * objective.weight_unit,
        gain, level_bits, n_levels, baseline * unit + objective.centre,
    )  # fmt: skip


def _interleaved(members: Sequence[Member], counts: Integers) -> Array:
    """`counts` has the nodes of each round and member."""
    parts = []
    for member, count in zip(members, counts.sum(0).tolist(), strict=True):
        parts.append(nodes := np.concatenate(member.nodes)[:count])
        feature = nodes.view(SPLIT)["feature"]
        feature[:] = np.append(member.features["source"], LEAF)[feature]
    if len(parts) == 1:
        return parts[0].view(SPLIT)
    rounds = [np.repeat(np.arange(len(counts)), own) for own in counts.T]
    return np.concatenate(parts)[np.argsort(np.concatenate(rounds), kind="stable")].view(SPLIT)
