"""A column is null more or less often than in training."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._checks import pictures
from surefit._checks.finding import LEVEL, Finding, graded
from surefit._checks.shifts._context import Comparison, DriftContext, others, percent
from surefit._checks.shifts._counts import homogeneity
from surefit._data.profile import MOST_LEVELS, N_QUANTILES
from surefit._data.scan import CHECKSUM
from surefit._types import Floats

# In Cohen's h, the change in twice the angle whose squared sine is the share. It is reached from 0
# by 1%, from 10% by 17%, and from 50% by 60%.
_LEAST_CHANGE = 0.2


def applies(context: DriftContext) -> bool:
    return True


def _in_numbers(own: Comparison) -> Floats:
    """(least or most, column): the training shares of nulls that the profile allows."""
    profile, imputation = own.profile, own.inputs.schema.imputation
    if own.is_sparse:
        has_nulls = own.estimator.missing == "route"
        return np.tile([[0.0], [float(has_nulls)]], len(own.table.names))
    if profile.at_most is not None:
        return np.tile(1 - profile.at_most[:, -1] / own.n_sampled, (2, 1))
    if imputation is None:
        had_nulls = np.isnan(own.inputs.fingerprint[CHECKSUM, ::-1][: len(profile.quantiles)][::-1])
    else:
        had_nulls = np.isin(own.table.numeric_names, list(imputation.indicators))
    counts = np.isnan(profile.quantiles).sum(axis=1)
    ranks = np.array([counts - 1, np.maximum(counts, had_nulls)])
    return np.asarray(np.clip(ranks / (N_QUANTILES - 1), 0, 1))


def _shares(own: Comparison) -> tuple[list[str], Floats, Floats]:
    """The columns, their shares of nulls in training, and their shares now."""
    table, (least, most) = own.table, _in_numbers(own).tolist()
    names, nulls = list(table.numeric_names), table.non_finite_columns()
    new = [np.isnan(nulls[name]).mean() if name in nulls else 0.0 for name in names]
    for name, common in own.profile.categories.items():
        share = dict(zip(common.levels, common.shares, strict=True)).get(None, 0.0)
        is_hidden = own.profile.at_most is None and len(common.levels) == MOST_LEVELS
        names.append(name)
        least.append(share)
        most.append(share or common.shares[-1] * is_hidden)
        new.append(table.categories[name].nulls().mean())
    if own.inputs.drops_nulls:  # the profile is of the rows that were kept
        most = [own.inputs.n_dropped / (own.inputs.n_dropped + own.inputs.n_rows)] * len(names)
    return names, np.clip(new, least, most), np.array(new)


def _consequence(own: Comparison, name: str, old: float) -> tuple[str, str]:
    missing, is_level = own.estimator.missing, name in own.table.categories
    refit = "Find out why. If the change will last, fit again on rows like these"
    if missing == "error" and not is_level:
        choice = "route" if "route" in own.estimator._missing_choices else "impute"
        return "The model refuses them.", f"Fill them in, or fit again with missing={choice!r}."
    if missing == "drop" and not is_level:
        choice = "route" if "route" in own.estimator._missing_choices else "impute"
        return "They get no prediction.", f"{refit}, with missing={choice!r}."
    if not old or missing == "drop":
        return "The model has not learnt what a null there means.", f"{refit}."
    return "What the model learnt from its nulls may no longer hold.", f"{refit}."


def run(context: DriftContext) -> Iterator[Finding]:
    own = context.comparison
    names, old, new = _shares(own)
    change = 2 * np.abs(np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))
    chance = homogeneity(
        np.c_[old, 1 - old] * own.n_sampled, np.c_[new, 1 - new] * own.table.n_rows
    )
    is_fatal = (new > 0) & (own.estimator.missing == "error")
    is_fatal[len(own.table.numeric_names) :] = False
    is_shifted = (change >= _LEAST_CHANGE) & (chance < LEVEL / max(len(names), 1))
    found = [
        j
        for j in np.flatnonzero(is_shifted | is_fatal)
        if is_fatal[j] or own.inputs.drops_nulls or names[j] not in own.unused
    ]
    if not found:
        return
    found.sort(key=lambda j: (not is_fatal[j], -change[j]))
    worst, named = found[0], [names[j] for j in found]
    effect, remedy = _consequence(own, named[0], old[worst])
    is_bound = old[worst] and (own.inputs.drops_nulls or own.profile.at_most is None)
    bound = ("at most " if old[worst] < new[worst] else "at least ") if is_bound else ""
    size = float(new[worst] - old[worst])
    series = {"training": old[found], "these rows": new[found]}
    yield Finding(
        "missingness_shift",
        "high" if is_fatal[worst] else graded(abs(size), 0.05, 0.3),
        tuple(named),
        size,
        f"{named[0]!r} is null in {percent(new[worst])} of these rows, and was in {bound}"
        f"{percent(old[worst])} of training rows.{others(named)} {effect}",
        remedy,
        breaks="predictions",
        draw=partial(pictures.paired_bars, named, series, "share of rows that are null"),
    )
