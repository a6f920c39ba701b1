"""A tree model's held-out predictions at each smaller size, from one fit to each fold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surefit._base.inputs import NewRows
from surefit._base.roles import Arguments
from surefit._checks.capacity import is_grown
from surefit._checks.context import Context, spread_rows
from surefit._checks.held_out import fold_fits
from surefit._decisions.measures import Predictions
from surefit._decisions.pooling import joined_rows, stacked
from surefit._decisions.rows import Rows
from surefit._engines.cart.pruning import collapse_alphas
from surefit._engines.trees.layout import LEAF, Features
from surefit._engines.trees.truncation import truncated_totals
from surefit._trees.boosting_base import BoostedFit
from surefit._trees.decision_tree import DecisionTreeFit
from surefit._trees.forest import ForestFit
from surefit._types import Floats

_MOST_HELD_ROWS = 4_000
_SPLIT_ROWS = np.array([0, 5, 10, 20, 40, 80, 160, 320, 640])
_N_STAGES = 10


class Stages(NamedTuple):
    """The first is the model as it is."""

    rows: Rows  # only their responses and roles
    sizes: Floats  # rounds, leaves, or for a forest `min_samples_split`
    predictions: list[Predictions]


def stops_itself(model: Any) -> bool:
    is_stopped = isinstance(model._fitted, BoostedFit) and len(model._fitted.validation_loss) > 0
    return is_stopped or getattr(model, "ccp_alpha", 0) == "cv"


def features_of(model: Any, rows: Rows) -> tuple[NewRows, Features]:
    given = Arguments(rows.features(model), None, None, rows.given.exposure, rows.given.offset)
    new = model._read_new_rows(given)
    return new, model._features(new.table)


def from_totals(model: Any, new: NewRows, totals: Floats) -> Predictions:
    if model._fitted.classes:
        chances = model._probabilities(totals)
        return {"chances": chances, "best": chances.argmax(axis=1)}
    means = totals[:, 0] if is_grown(model) else model._means(new, totals)
    return dict.fromkeys(("mean", "quantile"), means)


def thinned(
    context: Context, fits: Sequence[tuple[Any, Rows]], size: int
) -> list[tuple[Any, Rows]]:
    """With about `size` held-out rows in all, or as many more as rare events need."""
    size = size * max(len(context.rows) // 10_000, 1) // len(fits)
    return [
        (
            model,
            rows if len(rows) <= size else rows.take(spread_rows(len(rows), size, context.rng())),
        )
        for model, rows in fits
    ]


def _has_fixed_size(model: Any) -> bool:
    """Whether more rows would mean larger leaves, so that a sample would overstate overfitting."""
    if not is_grown(model) or model.max_depth or model.max_leaf_nodes or model.ccp_alpha:
        return True
    limits = model.min_samples_leaf, model.min_samples_split
    is_share = model.min_weight_fraction_leaf or model.min_impurity_decrease
    return bool(is_share) or any(isinstance(limit, float) for limit in limits)


def fits_at_scale(context: Context) -> list[tuple[Any, Rows]]:
    every = context.all_rows
    if len(every) == len(context.rows) or not _has_fixed_size(context.model):
        return thinned(context, context.shared(fold_fits), _MOST_HELD_ROWS)
    share = min(0.2, len(context.rows) / len(every))
    ((training, held),) = every.splits(share, context.seed)
    return [(every.take(training).fit_with_every_class(context.model), every.take(held))]


def _falling(count: int) -> Floats:
    return np.unique(np.geomspace(1, count, _N_STAGES).round())[::-1]


def _staged_totals(model: Any, rows: Rows, features: Features, sizes: Floats) -> Sequence[Floats]:
    fit, trees = model._fitted, model._fitted.trees
    if isinstance(fit, DecisionTreeFit):
        keys = collapse_alphas(trees)
        ranked = np.r_[np.sort(keys[trees.feature != LEAF])[::-1], -np.inf]
        cuts = ranked[np.minimum(sizes.astype(int), len(ranked)) - 1]
    elif isinstance(fit, ForestFit):
        # A node's rows are its distinct ones, which a bootstrap makes fewer than its draws.
        draws = trees.cover[0] / fit.inputs.n_rows / rows.weight.mean()
        distinct = -np.expm1(-draws) if model.bootstrap else 1.0
        keys, cuts = trees.cover, sizes * trees.cover[0] / (distinct * fit.inputs.n_rows)
    else:
        totals, found, start = np.tile(trees.baseline, (len(rows), 1)), [], 0
        for stop in np.minimum(sizes[::-1].astype(int) * fit.trees_a_round, len(trees)).tolist():
            if stop > start:
                model._predictor.add(features, range(start, start := stop), totals)
            found.append(totals.copy())
        return found[::-1]
    cuts[0] = -np.inf
    return list(truncated_totals(trees, model._predictor.leaves(features), keys, cuts))


def stages(context: Context) -> Stages:
    """Ask for them through `context.shared`."""
    fits, found = context.shared(fits_at_scale), []
    trees, fit = fits[0][0]._fitted.trees, context.model._fitted
    if isinstance(fit, ForestFit):
        sizes = _SPLIT_ROWS[fits[0][0]._fitted.inputs.n_rows > 2 * _SPLIT_ROWS] * 1.0
    elif isinstance(fit, DecisionTreeFit):
        sizes = _falling((len(trees.left) + 1) // 2)
    else:
        sizes = _falling(
            max(len(model._fitted.trees) // model._fitted.trees_a_round for model, _ in fits)
        )
    for model, rows in fits:
        new, features = features_of(model, rows)
        staged = _staged_totals(model, rows, features, sizes)
        found.append([from_totals(model, new, totals) for totals in staged])
    return Stages(
        joined_rows([rows for _, rows in fits]), sizes, list(map(stacked, zip(*found, strict=True)))
    )
