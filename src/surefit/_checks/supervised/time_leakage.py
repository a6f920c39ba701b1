"""Random folds let the model learn from the future, and flatter it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._base.splits import Split
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded
from surefit._checks.held_out import (
    out_of_fold,
    plain_step,
    refitted,
    require_quick_refits,
    scored,
    to_refit,
)
from surefit._checks.keys import likely_clock, role_remedy
from surefit._checks.supervised._optimism import optimism

_LEAST_OPTIMISM = 0.1
_LEAST_PROMISED = 1.05


def applies(context: Context) -> bool:
    return context.is_training and context.all_rows.time is None


def run(context: Context) -> Iterator[Finding]:
    if (clock := context.shared(likely_clock)) is None:
        return
    require_quick_refits(context)
    name, times, is_text = clock
    is_late = times > np.quantile(times, 2 / 3, method="lower")
    if not 0.1 < is_late.mean() < 0.5:
        return
    if (step := plain_step(context)) and step.loss_ratio(is_late) < _LEAST_PROMISED:
        return
    # The last third, learnt from as many rows either way: random ones, or the earlier ones.
    split = scored(context, Split(np.flatnonzero(~is_late), np.flatnonzero(is_late)))
    forward, shuffled = out_of_fold(context, [split], to_refit(context)), context.shared(refitted)
    own = {key: values[is_late[shuffled.positions]] for key, values in shuffled.predictions.items()}
    if (gain := optimism(context.model, forward, own, _LEAST_OPTIMISM)) is None:
        return
    remedy, arguments = role_remedy(context, "time", name)
    yield Finding(
        "time_leakage",
        graded(gain.share, 0.15, 0.3),
        (name,),
        gain.share,
        f"On the latest third of the rows by {name!r}, the {gain.after.name} is "
        f"{gain.after.mean:.4g} in random folds, but {gain.before.mean:.4g} when only earlier rows "
        "are learnt from. Forecasts will be that much worse than cross-validation says.",
        f"Convert {name!r} from text to dates. " * is_text + remedy,
        breaks="scores",
        arguments={} if is_text else arguments,
        draw=partial(gain.draw, f"from earlier {name}", "random folds"),
    )
