"""The response follows a weighted sum of columns, which trees can only approach by a staircase."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.linalg

from surefit._checks.capacity import is_lean
from surefit._checks.context import MOST_ROWS, Context, spread_rows
from surefit._checks.finding import Finding, Skip, graded, spelled
from surefit._checks.held_out import refitted
from surefit._checks.remedies import formula_with, quoted, terms_in
from surefit._checks.trees._stages import (
    features_of,
    fits_at_scale,
    stages,
)
from surefit._checks.trying import Gain, loss_of
from surefit._decisions.measures import Predictions, no_skill, predictions_of
from surefit._decisions.pooling import stacked
from surefit._decisions.rows import Rows
from surefit._formula.parsing import Name
from surefit._runtime.messages import listed
from surefit._trees.adaboost import AdaBoostFit
from surefit._types import Floats
from surefit.plot._axes import label_axes

_LEAST_GAIN = 0.15
_LEAST_LOSS = 0.005  # of a constant's: what is left below that is not worth a finding
_CLEAR_SLOPE = 3.0  # standard errors
_SAME_AS_A_FEATURE = 0.98
_MOST_COLUMNS, _MOST_TERMS, _MOST_ROWS = 100, 12, 4_000


class _Index(NamedTuple):
    """A weighted sum of columns, and a broken line from it to the response."""

    names: list[str]
    slopes: Floats
    knots: Floats
    heights: Floats  # (knot, target)
    optimism: float  # what its training loss must be multiplied by

    @property
    def term(self) -> Name:
        first, *rest = map(quoted, self.names)
        pairs = zip(self.slopes[1:], rest, strict=True)
        added = "".join(f" {'-' if b < 0 else '+'} {abs(b):.3g} * {name}" for b, name in pairs)
        return Name(f"I({first}{added})", False)

    def predict(self, model: Any, rows: Rows) -> Predictions:
        columns = features_of(model, rows)[0].table.columns
        along = self.slopes @ np.array([columns[name].values for name in self.names])
        along = np.nan_to_num(along, nan=np.median(self.knots))
        means = np.array([np.interp(along, self.knots, own) for own in self.heights.T]).T
        return {"mean": means[:, 0], "chances": means.clip(0, 1), "best": means.argmax(axis=1)}


def applies(context: Context) -> bool:
    fit = context.model._fitted
    is_mean = getattr(fit, "family", "") not in ("quantile", "absolute", "huber")
    return is_mean and not (fit.inputs.has_exposure or fit.inputs.has_offset)


def _direction(z: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The slopes that explain most of the targets, and their t statistics. Rows are weighted."""
    inverse = scipy.linalg.pinvh(z.T @ z, rtol=1e-10)
    slopes = inverse @ (z.T @ targets)
    mix = np.linalg.eigh(slopes.T @ (z.T @ targets))[1][:, -1]
    noise = np.sum(((targets - z @ slopes) @ mix) ** 2) / (len(z) - z.shape[1])
    return slopes @ mix, slopes @ mix / np.sqrt(noise * inverse.diagonal())


def _learn_index(columns: dict[str, Floats], rows: Rows) -> _Index | None:
    targets = rows.y[:, None] if rows.classes is None else np.eye(len(rows.classes))[rows.y]
    root, x = np.sqrt(rows.weight)[:, None], np.array([*columns.values()]).T
    deviations, centred = x.std(axis=0), targets - np.average(targets, 0, rows.weight)
    z = (x - np.average(x, 0, rows.weight)) / deviations * root
    slopes, scores = _direction(z, centred * root)
    kept = np.argsort(-np.abs(slopes) * (np.abs(scores) > _CLEAR_SLOPE))
    kept = kept[: min(np.count_nonzero(np.abs(scores) > _CLEAR_SLOPE), _MOST_TERMS)]
    if len(kept) < 2:
        return None
    slopes = _direction(z[:, kept], centred * root)[0] / deviations[kept]
    slopes = np.array([float(f"{slope:.3g}") for slope in slopes / slopes[0]])
    along = x[:, kept] @ slopes
    knots = np.unique(np.quantile(along, np.linspace(0, 1, int(np.clip(len(x) ** 0.4, 4, 24)))))
    hats = np.array([np.interp(along, knots, unit) for unit in np.eye(len(knots))]).T * root
    heights = np.linalg.lstsq(hats.T @ hats, hats.T @ (targets * root))[0]
    optimism = 1 + 2 * (len(kept) + len(knots)) / len(x)
    return _Index([[*columns][j] for j in kept], slopes, knots, heights, optimism)


def _candidates(context: Context, rows: Rows) -> tuple[dict[str, Floats], list[Any]]:
    """The measured columns that the trees use most, and all their numeric features."""
    model, (new, features) = context.model, features_of(context.model, rows)
    if new.table.sparse is not None:
        raise Skip("it needs dense columns.")
    names, every = model._fitted.inputs.schema.names, cast(Any, new.table.columns)
    count = min(_MOST_COLUMNS, len(rows) // 5)
    used = np.argsort(-model.feature_importances_, kind="stable")[:count]
    columns = {
        name: values.astype(np.float64)
        for name, (kind, values) in ((names[j], every[names[j]]) for j in used)
        if kind == "number" and np.isfinite(values).all() and values.min() < values.max()
    }
    numeric = zip(features.numbers.columns(), features.n_levels, strict=True)
    return columns, [values for values, n_levels in numeric if not n_levels]


def _gain(context: Context, index: _Index) -> Gain | None:
    """Over the trees at their best size, so that overfitting gets no blame here."""
    model, fit = context.model, context.model._fitted
    key = "accuracy" if isinstance(fit, AdaBoostFit) else "brier" if fit.classes else "rmse"

    def over(rows: Rows, parts: list[Rows], staged: list[Predictions]) -> Gain | None:
        own = min((loss_of([model], rows, stage, key) for stage in staged), key=lambda s: s.mean)
        rival = loss_of([model], rows, stacked([index.predict(model, part) for part in parts]), key)
        gain = Gain.between(own, rival._replace(mean=rival.mean * index.optimism), rows)
        constant = loss_of([model], rows, no_skill(model, rows), key).mean
        return gain if gain.reaches(_LEAST_GAIN) and own.mean > _LEAST_LOSS * constant else None

    if is_lean(model):
        return over(context.rows, [context.rows], [predictions_of(model, context.rows)])
    rows, _, predictions = context.shared(refitted)
    if over(rows, [rows], [predictions]) is None:  # on a sample, trees do no better than on all
        return None
    rows, _, staged = context.shared(stages)
    return over(rows, [held for _, held in context.shared(fits_at_scale)], staged)


def _draw(columns: dict[str, Floats], index: _Index, rows: Rows, ax: Any) -> None:
    first, *rest = (
        slope * columns[name] for name, slope in zip(index.names, index.slopes, strict=True)
    )
    is_pair = len(rest) == 1
    shown = ax.scatter(first, columns[index.names[1]] if is_pair else sum(rest), 8, rows.y, lw=0)
    if rows.classes is None:
        ax.figure.colorbar(shown, ax=ax, label="response")
    label_axes(ax, index.names[0], index.names[1] if is_pair else "the other columns' weighted sum")


def run(context: Context) -> Iterator[Finding]:
    model, rows = context.model, context.rows
    size = _MOST_ROWS * max(len(rows) // MOST_ROWS, 1)
    rows = rows if len(rows) <= size else rows.take(spread_rows(len(rows), size, context.rng()))
    columns, features = _candidates(context, rows)
    if len(columns) < 2 or (index := _learn_index(columns, rows)) is None:
        return
    along = index.slopes @ [columns[name] for name in index.names]
    others = np.array(features, float)
    others -= others.mean(axis=1, keepdims=True)
    likeness = (
        np.abs(others @ along) / np.linalg.norm(others, axis=1) / along.std() / len(along) ** 0.5
    )
    if (likeness >= _SAME_AS_A_FEATURE).any() or (gain := _gain(context, index)) is None:
        return
    arguments = {"formula": formula_with(model, [*terms_in(model), (index.term,)])}
    yield Finding(
        "diagonal_boundary",
        graded(gain.share, 0.25),
        tuple(index.names),
        gain.share,
        f"The response follows a weighted sum of {listed(index.names, 5)}, and trees split on one "
        f"column at a time. A curve through that sum alone lowers {gain}.",
        f"Give the trees the sum, with {spelled(arguments)}, or use a linear model.",
        breaks="predictions",
        draw=partial(_draw, columns, index, rows),
        arguments=arguments,
    )
