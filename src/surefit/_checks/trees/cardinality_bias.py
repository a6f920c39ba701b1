"""`feature_importances_` ranks a column high because its many values offer many splits.

Each suspect is shuffled in held-out rows, beside columns of few values that it outranks.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._checks import pictures
from surefit._checks.capacity import is_grown, is_lean
from surefit._checks.context import Context
from surefit._checks.finding import Finding, Skip, spelled
from surefit._checks.held_out import fold_fits
from surefit._checks.trees._stages import (
    features_of,
    from_totals,
    stops_itself,
    thinned,
)
from surefit._checks.trying import Gain, loss_of
from surefit._data.numbers import Numbers
from surefit._decisions.measures import Predictions
from surefit._decisions.pooling import joined_rows, stacked
from surefit._runtime.messages import listed
from surefit._trees.adaboost import AdaBoostFit
from surefit._trees.explaining import _variable_gains
from surefit._types import Floats

_FEW_VALUES, _MANY_VALUES = 10, 40
_LEAST_IMPORTANCE = 0.05
_MOST_WORTH = 0.15  # of a column that it outranks
_LEAST_RISE = 0.02  # in the loss, when that one is shuffled
_CLEAR = 3.0  # standard errors
_MOST_SHUFFLED, _MOST_HELD_ROWS = 4, 2000


def applies(context: Context) -> bool:
    return not (stops_itself(context.model) or isinstance(context.model._fitted, AdaBoostFit))


def _contenders(context: Context, shares: Floats) -> tuple[list[int], list[int]]:
    """Variables of many values, and the variables of few that some of them outrank."""
    features = features_of(context.model, context.rows)[1]
    if features.sparse is not None:
        raise Skip("it needs dense columns.")
    columns, ranked = features.numbers.columns(), np.argsort(-shares, kind="stable")[:40].tolist()
    step = -(-len(columns[0]) // 1000)
    counts = {j: len(np.unique(columns[j][::step])) for j in ranked if shares[j]}
    many = [j for j, n in counts.items() if n >= _MANY_VALUES and shares[j] >= _LEAST_IMPORTANCE]
    few = [
        j for j, n in counts.items() if n <= _FEW_VALUES and many and shares[j] < shares[many[0]]
    ]
    many = [j for j in many if few and shares[j] > shares[few[:_MOST_SHUFFLED][-1]]]
    return many[: 2 * _MOST_SHUFFLED], few[:_MOST_SHUFFLED]


def _shuffled(context: Context, variables: list[int]) -> dict[int, Gain]:
    """For each variable, what having it unshuffled gains."""
    fits, rng = thinned(context, context.shared(fold_fits), _MOST_HELD_ROWS), context.rng()
    found: dict[int, list[Predictions]] = {j: [] for j in (-1, *variables)}
    for model, held in fits:
        (new, features), order = features_of(model, held), rng.permutation(len(held))
        pairs = list(
            zip(
                features.numbers.columns(),
                model._fitted.features.variable_of_feature(),
                strict=True,
            )
        )
        for j, parts in found.items():
            numbers = Numbers(len(held), [v[order] if own == j else v for v, own in pairs])
            totals = model._predictor.totals(features._replace(numbers=numbers))
            parts.append(from_totals(model, new, totals))
    rows = joined_rows([held for _, held in fits])
    losses = {j: loss_of([context.model], rows, stacked(parts)) for j, parts in found.items()}
    return {j: Gain.between(losses[j], losses[-1], rows) for j in variables}


def run(context: Context) -> Iterator[Finding]:
    model, fit = context.model, context.model._fitted
    if is_lean(model):
        return
    shares = _variable_gains(fit.features, fit.trees)
    many, few = _contenders(context, shares := shares / shares.sum())
    if not many:
        return
    gains, names = _shuffled(context, many + few), fit.features.names
    rises = {j: gain.before.mean / gain.after.mean - 1 for j, gain in gains.items()}
    wrongs = [
        (j, k)
        for j in many
        for k in sorted(few, key=lambda k: -rises[k])
        if shares[j] > shares[k]
        and rises[k] >= _LEAST_RISE
        and rises[j] <= _MOST_WORTH * rises[k]
        and gains[k].before.mean - gains[j].before.mean
        > _CLEAR * np.hypot(gains[j].error, gains[k].error)
    ]
    if not wrongs:
        return
    (j, k), suspects = wrongs[0], list(dict.fromkeys(names[j] for j, _ in wrongs))
    leaf = int(np.clip(fit.inputs.n_rows // 20, 2, 100))
    arguments = {"min_samples_leaf": leaf} if is_grown(model) else {"early_stopping": True}
    shown = sorted(gains, key=lambda j: -shares[j])
    worth = np.array([max(rises[j], 0) for j in shown])
    series = {
        "feature_importances_": shares[shown],
        "by shuffling held-out rows": worth / worth.sum() * shares[shown].sum(),
    }
    yield Finding(
        "cardinality_bias",
        "low",
        tuple(suspects),
        float(shares[j]),
        f"feature_importances_ ranks {names[j]!r} ({shares[j]:.0%}) above {names[k]!r} "
        f"({shares[k]:.0%}), but only because it has more values to split on. Shuffling it changes "
        f"the held-out {gains[j].before.name} by {rises[j]:+.0%}, against {rises[k]:+.0%}."
        + f" The same holds for {listed(suspects[1:])}."
        * (len(suspects) > 1),
        "Rank columns with sklearn.inspection.permutation_importance on held-out rows, or refit "
        f"with {spelled(arguments)}.",
        breaks="coefficients",
        draw=partial(pictures.paired_bars, [names[j] for j in shown], series, "importance"),
        arguments=arguments,
    )
