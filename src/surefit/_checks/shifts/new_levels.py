"""A categorical column has levels that training never saw."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.finding import LEVEL, Finding, graded
from surefit._checks.shifts._context import Comparison, DriftContext, others, percent
from surefit._data.categories import Level
from surefit._runtime.messages import counted, listed
from surefit._trees.base import TreeFit

_LEAST_SHARE = 0.01


def applies(context: DriftContext) -> bool:
    own = context._comparison
    return own is None or bool(own.levels)


def _unseen(own: Comparison, name: str) -> dict[Level, int]:
    """The rows of each new level, the commonest first. Nulls have a check of their own."""
    column, known = own.table.categories[name], {*own.levels[name], None}
    if known.issuperset(column.levels):
        return {}
    counts = zip(column.levels, column.totals().astype(int).tolist(), strict=True)
    return dict(sorted((pair for pair in counts if pair[0] not in known), key=lambda p: -p[1]))


def _is_surprising(own: Comparison, name: str, counts: list[int]) -> bool:
    """New levels arrive as often as training saw one only once (Good and Turing).

    Among many levels that rate is known only to be small, but no one of them should be common.
    """
    n_old, n_new, level = own.inputs.n_rows, own.table.n_rows, LEVEL / len(own.levels)
    n_repeated = np.count_nonzero(own.profile.categories[name].shares * own.n_sampled > 1.5)
    n_single = len(own.levels[name]) - n_repeated
    # Were all rows alike, each that is of a rare level would be new with this chance.
    chance = n_new / (n_new + n_old)
    are_many = scipy.special.betainc(sum(counts), n_single + 1, chance) < level
    is_common = chance ** counts[0] * (n_single + 1) < level
    return bool(
        (are_many and sum(counts) >= _LEAST_SHARE * n_new)
        or (is_common and counts[0] >= _LEAST_SHARE * n_new)
    )


def run(context: DriftContext) -> Iterator[Finding]:
    own = context.comparison
    refuses = own.estimator.unseen == "error"
    found = {
        name: counts
        for name in own.levels
        if (counts := _unseen(own, name))
        and (refuses or (name not in own.unused and _is_surprising(own, name, [*counts.values()])))
    }
    if not found:
        return
    names = sorted(found, key=lambda name: -sum(found[name].values()))
    counts = found[names[0]]
    share = sum(counts.values()) / own.table.n_rows
    fate = "missing values" if isinstance(own.fit, TreeFit) else "the average level"
    yield Finding(
        "new_levels",
        "high" if refuses else graded(share, 0.05, 0.25),
        tuple(names),
        share,
        f"{names[0]!r} has {counted(len(counts), 'level')} that training never saw, in "
        f"{percent(share)} of rows: {listed(counts, 4)}.{others(names)} "
        + ("With unseen='error', the model refuses them." if refuses else f"They count as {fate}."),
        "If they are known levels spelt anew, recode them. Otherwise fit again on rows that have "
        "them.",
        breaks="predictions",
        draw=partial(
            pictures.bars, [*counts], [*counts.values()], f"rows, by new {names[0]}", None
        ),
    )
