"""A column is far from normal within classes, so a few rows set its means and variances."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded, spelled
from surefit._checks.points import cloud
from surefit._checks.remedies import formula_with, quoted, terms_in
from surefit._checks.trying import changed, tried
from surefit._formula.parsing import Name
from surefit._generative.discriminants import Discriminant
from surefit._generative.naive_bayes import GaussianNB
from surefit._runtime.messages import listed
from surefit._types import Floats
from surefit.plot._axes import label_axes

# The standard deviation over the mean absolute one, as a multiple of a normal column's.
_LEAST_RATIO = 1.15
_GEARY_ERROR, _CLEAR = 0.27, 5.0  # that ratio's standard error, times the root of the rows
_LEAST_GAIN = 0.05
_LEAST_VALUES, _MOST_TAMED, _MOST_ROWS = 10, 100, 4000
_LONGEST_SHOWN = 400


def applies(context: Context) -> bool:
    return isinstance(context.model, Discriminant | GaussianNB)


def _within_classes(x: Floats, y: Any) -> Floats:
    """Each value's gap from its class's mean, in that class's mean absolute gaps."""
    members = 1.0 * (y == np.unique(y)[:, None])
    averaging = members / members.sum(axis=1, keepdims=True)
    gaps = x - members.T @ (averaging @ x)
    sizes = members.T @ (averaging @ np.abs(gaps))
    return np.asarray(np.where(sizes > 1e-12 * np.abs(x), gaps / sizes, np.nan))


def _tamed(name: str, values: Floats) -> str:
    """A term that draws in the column's tails."""
    term, (low, middle, high) = quoted(name), np.quantile(values, [0.25, 0.5, 0.75])
    if values.min() >= 0 and values.max() - middle > 3 * (middle - values.min()):
        start = np.quantile(values[values > 0], 0.05)
        return f"log({term})" if values.min() > 0 else f"log({term} + {start:.2g})"
    width = 2 * (high - low) or np.abs(values - middle).mean()
    middle = round(float(middle), 2 - int(np.floor(np.log10(width))))
    gap = f"{term} {'+' if middle < 0 else '-'} {abs(middle)}"
    return f"I(({gap}) / (abs({gap}) + {width:.2g}))"


def _draw(label: str, gaps: Floats, ax: Any) -> None:
    ordered = np.sort(gaps[np.isfinite(gaps)]) / np.nanstd(gaps)
    normal = scipy.special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    ax.plot(normal, ordered, ".", ms=4)
    ax.axline((0, 0), slope=1, color="C3", lw=1, ls="--")
    label_axes(ax, "normal quantile", f"{label}, in standard deviations within its class")


def run(context: Context) -> Iterator[Finding]:
    model, fit = context.model, context.model._fitted
    own = context.shared(cloud).thinned(_MOST_ROWS, context)
    gaps, labels = _within_classes(own.dense, own.y), model.column_names_
    ratios = np.sqrt(np.nanmean(gaps**2, axis=0) * 2 / np.pi)
    least = max(_LEAST_RATIO, 1 + _CLEAR * _GEARY_ERROR / len(gaps) ** 0.5)
    kinds = dict(zip(fit.inputs.schema.names, fit.inputs.schema.kinds, strict=True))
    heavy = [
        j
        for j in np.argsort(-ratios)[:_MOST_TAMED]
        if ratios[j] >= least
        and kinds.get(labels[j]) == "number"
        and len(np.unique(own.dense[:, j])) >= _LEAST_VALUES
    ]
    if not heavy:
        return
    names, worst = labels[heavy].tolist(), heavy[0]
    tamed = {Name(labels[j], True): Name(_tamed(labels[j], own.dense[:, j]), False) for j in heavy}
    arguments = {
        "formula": formula_with(model, [(tamed.get(t[0], t[0]), *t[1:]) for t in terms_in(model)])
    }
    if not (gain := tried(context, changed(model, arguments))).reaches(_LEAST_GAIN):
        return
    farthest = np.nanmax(np.abs(gaps[:, worst])) / np.nanstd(gaps[:, worst])
    remedy = f"Pass {spelled(arguments)}."
    if len(remedy) > _LONGEST_SHOWN:
        example = tamed[Name(names[0], True)].label
        remedy = f"Pass the formula in this finding's arguments, with terms such as {example}."
    yield Finding(
        "heavy_tails",
        graded(gain.share, 0.1, 0.4),
        tuple(names),
        float(ratios[worst]),
        f"The model takes each class to be normal, but {names[0]!r} has values {farthest:.0f} "
        "standard deviations from their class's mean."
        + f" The tails of {listed(names[1:], 4)} are heavy too." * (len(names) > 1)
        + f" Drawing them in lowers {gain}.",
        remedy,
        breaks="predictions",
        draw=partial(_draw, names[0], gaps[:, worst]),
        arguments=arguments,
    )
