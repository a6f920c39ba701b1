"""Random folds let the model learn from the future, and flatter it."""

import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._base.splits import Split
from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded
from surefit._checks.held_out import out_of_fold, refitted, require_quick_refits, to_refit
from surefit._checks.keys import other_columns, role_remedy, time_rank
from surefit._checks.supervised._losses import gap, steady_loss
from surefit._data.categories import Categories
from surefit._types import Array

_ISO_DATE = re.compile(r"\d{4}-\d\d")
_LEAST_TIMES = 4


def applies(context: Context) -> bool:
    return context.is_training and context.all_rows.time is None


def _times(context: Context) -> tuple[str, Array] | None:
    """The likeliest time column, with its values in the sampled rows."""
    found: list[tuple[bool, float, int, str, Array]] = []
    for name, (kind, values) in context.shared(other_columns).items():
        rank = time_rank(name)
        if isinstance(values, Categories):
            if not all(isinstance(v, str) and _ISO_DATE.match(v) for v in values.levels):
                continue
            kind, values = "date", np.argsort(np.argsort(np.array(values.levels)))[values.codes]
        is_time = kind == "date" or rank is not None
        if is_time and not np.isnan(values).any() and len(np.unique(values)) >= _LEAST_TIMES:
            found.append(
                (kind != "date", math.inf if rank is None else rank, len(found), name, values)
            )
    return min(found)[3:] if found else None


def run(context: Context) -> Iterator[Finding]:
    if (found := _times(context)) is None:
        return
    require_quick_refits(context)
    name, times = found
    is_late = times > np.quantile(times, 2 / 3, method="lower")
    if not 0.1 < is_late.mean() < 0.5:
        return
    # The last third, learnt from as many rows either way: random ones, or the earlier ones.
    split = Split(np.flatnonzero(~is_late), np.flatnonzero(is_late))
    forward, shuffled = out_of_fold(context, [split], to_refit(context)), context.shared(refitted)
    own = {key: values[is_late] for key, values in shuffled.predictions.items()}
    optimism = gap(
        *steady_loss(context.model, forward.rows), forward.rows, own, forward.predictions
    )
    if not (optimism.is_optimism and optimism.share >= 0.1):
        return
    remedy, arguments = role_remedy(context, "time", name)
    labels = ["random folds", f"from earlier {name}"]
    yield Finding(
        "time_leakage",
        graded(optimism.share, 0.15, 0.3),
        (name,),
        optimism.share,
        f"On the latest third of the rows by {name!r}, the {optimism.name} is {optimism.first:.4g} "
        f"in random folds, but {optimism.second:.4g} when only earlier rows are learnt from. "
        "Forecasts will be that much worse than cross-validation says.",
        remedy,
        breaks="scores",
        arguments=arguments,
        draw=partial(pictures.bars, labels, optimism[1:3], f"held-out {optimism.name}", None),
    )
