"""Labels are wrong even far from the boundary, and AdaBoost weighs such rows more each round.

Where classes merely overlap, errors die away among the rows that are easiest to call. Wrong labels
leave a floor. AdaBoost's own votes rank rows too coarsely to show it, so a small forest does.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from surefit._checks import pictures
from surefit._checks.context import Context, spread_rows
from surefit._checks.finding import Finding, Skip, graded
from surefit._checks.held_out import held_out
from surefit._checks.remedies import recast
from surefit._trees.adaboost import AdaBoostFit
from surefit._trees.boosting_classifier import GradientBoostingClassifier
from surefit._trees.forest import RandomForestClassifier
from surefit._types import Floats

_LEAST_EXCESS = 0.04  # of the floor, over what overlap would leave
_CLEAR = 4.7  # binomial errors; the forest's own mistakes in ranking make up about two of them
_MOST_ERROR = 0.75  # of guessing the commonest class; beyond it there is no boundary to speak of
_N_TREES, _LEAST_ROWS, _MOST_ROWS, _MOST_LISTED_ROWS = 20, 100, 3000, 10


def applies(context: Context) -> bool:
    return isinstance(context.model._fitted, AdaBoostFit)


def _floor_from_overlap(error: float) -> float:
    """The error in the surer half of rows whose log-odds are normal, and give `error` in all."""
    sizes = scipy.special.ndtri(0.5 + (np.arange(100) + 0.5) / 200)
    errors = scipy.special.expit(-np.geomspace(100, 0.01, 60)[:, None] * sizes)
    return float(np.interp(error, errors.mean(axis=1), errors[:, 50:].mean(axis=1)))


def _draw(sureness: Floats, is_wrong: Floats, ax: Any) -> None:
    ranks = sureness.argsort(kind="stable").argsort() / len(sureness)
    labels = "rows, from the hardest to call to the easiest", "share whose label differs"
    pictures.trend(ranks, is_wrong, np.ones(len(ranks)), *labels, ax)
    ax.set_ylim(bottom=0)


def run(context: Context) -> Iterator[Finding]:
    model, chosen = context.model, spread_rows(len(context.rows), _MOST_ROWS, context.rng())
    rows = context.rows.take(chosen)
    if len(rows) < _LEAST_ROWS:
        raise Skip(f"it needs {_LEAST_ROWS} rows.")
    size = {"n_estimators": _N_TREES, "min_samples_leaf": round(len(rows) ** 0.5 / 1.5)}
    forest = recast(
        RandomForestClassifier, model, class_weight=None, max_features=0.7, oob_score=True, **size
    )
    chances = np.nan_to_num(rows.fit_with_every_class(forest).oob_decision_function_)
    sureness, is_wrong = chances.max(axis=1), 1.0 * (chances.argmax(axis=1) != rows.y)
    is_sure, error = sureness >= np.median(sureness), float(is_wrong.mean())
    floor, expected = float(is_wrong[is_sure].mean()), _floor_from_overlap(error)
    deviation = np.sqrt(max(expected, 0.02) * (1 - expected) / is_sure.sum())
    guessing = min(1 - np.bincount(rows.y).max() / len(rows), 0.5)
    if floor - expected < max(_LEAST_EXCESS, _CLEAR * deviation) or error > _MOST_ERROR * guessing:
        return
    held, _, predictions = context.shared(held_out)
    own_error = float(np.mean(predictions["best"] != held.y))
    suspects = context.sampled[chosen][
        np.argsort(-sureness * is_wrong, kind="stable")[:_MOST_LISTED_ROWS]
    ]
    origin, harm = rows.training.sample.table.origin, 1 - error / max(own_error, error)
    yield Finding(
        "label_noise",
        graded(harm, 0.1, 0.3),
        (),
        floor,
        f"Even among the half of rows that are easiest to call, {floor:.0%} have another label; "
        f"overlap alone would leave {expected:.0%}. AdaBoost weighs such rows more each round."
        + f" Its held-out error rate is {own_error:.0%}, and a small forest's {error:.0%}."
        * (harm >= 0.1),
        "Use sf.GradientBoostingClassifier(), whose loss bounds a row's weight. The finding's rows "
        "are the labels to look at first.",
        breaks="predictions",
        draw=partial(_draw, sureness, is_wrong),
        rows=tuple((suspects if origin is None else origin[suspects]).tolist()),
        rebuild=partial(recast, GradientBoostingClassifier),
    )
