"""Held-out predictions are too high or too low: at some of their own values, or in some region."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from sklearn.base import is_classifier

from surefit._checks import pictures
from surefit._checks.bins import bin_totals, binned, number_codes
from surefit._checks.context import Context
from surefit._checks.finding import LEVEL, Finding, Skip, graded
from surefit._checks.held_out import held_out
from surefit._checks.linear import interaction, nonlinearity
from surefit._checks.nesting import innermost
from surefit._checks.remedies import plain_formula, replaced_by
from surefit._data.categories import Categories
from surefit._decisions.calibrated import Calibrated
from surefit._decisions.measures import measures_for
from surefit._decisions.models import setting
from surefit._linear.base import LinearEstimator
from surefit._types import Array, Floats

# The root mean square miss, over the response's standard deviation: 0.05 for an even chance.
_LEAST_SIZE = 0.1
_LEAST_SIZE_OF_AMOUNT = 0.2
_MOST_CLASSES = 5
_ROLES = ("weights", "exposure", "offset", "groups", "time", "family")


class Forecast(NamedTuple):
    subject: str
    predicted: Floats
    observed: Floats
    weight: Floats  # with a mean of 1
    is_chance: bool


class Miss(NamedTuple):
    size: float
    feature: int
    forecast: Forecast
    predicted: float  # in the bin that misses most
    observed: float
    rows: Array  # of that bin


def applies(context: Context) -> bool:
    """A linear model of an amount has sharper checks of its own."""
    if is_classifier(context.model):
        return hasattr(context.model, "predict_proba")
    if isinstance(innermost(context.model), LinearEstimator):
        return False
    own = innermost(context.model)
    is_median = any(
        getattr(own, name, None) in ("absolute", "absolute_error", "huber")
        for name in ("family", "loss")
    )
    return not is_median and "pinball" not in measures_for([context.model], context.all_rows)


def _forecasts(context: Context) -> list[Forecast]:
    rows, _, predictions = context.shared(held_out)
    weight = rows.weight / rows.weight.mean()
    if rows.classes is None:
        return [Forecast("the response", predictions["mean"], rows.y, weight, False)]
    counts, labels = np.bincount(rows.y, minlength=len(rows.classes)), rows.classes.tolist()
    common = [1] if len(labels) == 2 else np.argsort(-counts, kind="stable")[:_MOST_CLASSES]
    chances = predictions["chances"]
    return [
        Forecast(
            f"the chance of {labels[k]!r}",
            np.ascontiguousarray(chances[:, k]),
            1.0 * (rows.y == k),
            weight,
            True,
        )
        for k in common
    ]


def _miss(forecast: Forecast, codes: Array, level: float) -> Miss | None:
    """The feature over whose bins the forecast misses most, if that is significant and matters."""
    _, predicted, observed, weight, is_chance = forecast
    residuals = observed - predicted
    misses, totals = bin_totals(codes, weight * residuals, weight)
    # The larger of the variances that the model claims and that the rows show, so that neither a
    # forecast of certainty nor a bin with no events proves too much.
    claimed = (
        predicted * (1 - predicted) if is_chance else np.full(len(weight), residuals.var() / 4)
    )
    variances = np.maximum(*bin_totals(codes, weight**2 * claimed, (weight * residuals) ** 2))
    is_used, totals = variances > 0, np.where(totals > 0, totals, np.inf)
    statistics = (misses**2 / np.where(is_used, variances, np.inf)).sum(axis=1)
    excess = (misses**2 - variances) / totals
    sizes = np.sqrt(np.maximum(excess.sum(axis=1), 0) / len(weight) / observed.var())
    p_values = scipy.special.chdtrc(np.maximum(is_used.sum(axis=1), 1), statistics)
    sizes *= p_values < level / len(codes)
    worst = int(np.nan_to_num(sizes).argmax())
    if not (_LEAST_SIZE if is_chance else _LEAST_SIZE_OF_AMOUNT) <= sizes[worst] < np.inf:
        return None
    rows = codes[worst] == excess[worst].argmax()
    said, seen = (float(np.average(v[rows], weights=weight[rows])) for v in (predicted, observed))
    return Miss(float(sizes[worst]), worst, forecast, said, seen, rows)


def _contrast(miss: Miss) -> str:
    form = ".1%" if miss.forecast.is_chance else ",.4g"
    return (
        f"puts {miss.forecast.subject} at {miss.predicted:{form}}, but it is {miss.observed:{form}}"
    )


def _draw_reliability(forecast: Forecast, ax: Any) -> None:
    ax.axline((forecast.predicted.mean(),) * 2, slope=1, color="0.5", lw=0.8)
    pictures.trend(
        *forecast[1:4], f"{forecast.subject}, as predicted for held-out rows", "observed", ax
    )


def _draw_region(x: Floats | Categories, forecast: Forecast, label: str, ax: Any) -> None:
    ax.axhline(0, color="0.5", lw=0.8)
    misses = forecast.observed - forecast.predicted
    pictures.trend(
        x, misses, forecast.weight, label, f"{forecast.subject}: observed less predicted", ax
    )


def _off_level(context: Context, miss: Miss) -> Finding:
    remedy = "Fit again on rows like these; or see that the model has an intercept."
    if (time := context.all_rows.time) is not None:
        remedy = (
            f"The level moves with {time!r}: fit that trend with a linear model, or refit often."
        )
    return Finding(
        "miscalibration",
        graded(miss.size, 0.2, 0.4),
        (),
        miss.size,
        f"On average over held-out rows, the model {_contrast(miss)}.",
        remedy,
        breaks="predictions",
        draw=partial(_draw_reliability, miss.forecast),
    )


def _overall(miss: Miss) -> Finding:
    return Finding(
        "miscalibration",
        graded(miss.size, 0.15, 0.3),
        (),
        miss.size,
        f"In {miss.rows.mean():.0%} of held-out rows the model {_contrast(miss)}. Its ranking may "
        "still be good.",
        "Use Calibrated(model).",
        breaks="predictions",
        rebuild=Calibrated,
        draw=partial(_draw_reliability, miss.forecast),
    )


def _region_in_words(x: Floats | Categories, rows: Array) -> str:
    if isinstance(x, Categories):
        levels = np.unique(x.codes[rows])
        return f"is {x.levels[levels[0]]!r}" if len(levels) == 1 else "has one of its rarer levels"
    low, high = x[rows].min(), x[rows].max()
    return "is null" if np.isnan(low) else f"is {low:.4g}" + f" to {high:.4g}" * bool(high > low)


def _more_flexible(context: Context, name: str, kind: str) -> dict[str, Any]:
    """The remedy: the term that a linear model lacks, or else boosting with the same roles."""
    own = innermost(context.model)
    if isinstance(context.model, LinearEstimator):
        with contextlib.suppress(Skip):
            for found in itertools.chain(nonlinearity.run(context), interaction.run(context)):
                return {"remedy": found.remedy, "arguments": found.arguments}
    if "Boosting" in type(own).__name__:
        return {"remedy": f"Let the model bend more in {name!r}: raise n_estimators or max_leaves."}
    kept = {}
    if context.inputs is not None:
        kept = {role: value for role in _ROLES if (value := setting([context.model], role))}
        kept |= {"formula": plain_formula(own)} if own.formula else {}
    remedy = f"Give the model terms or settings that follow {name!r} better, or use {kind}()."
    return {"remedy": remedy, "rebuild": partial(replaced_by, kind, kept)}


def _regional(context: Context, miss: Miss, positions: Array) -> Finding:
    bins = context.shared(binned)
    name, kind = bins.names[miss.feature], "Classifier" if miss.forecast.is_chance else "Regressor"
    x = bins.values(name).take(positions)
    return Finding(
        "miscalibration",
        graded(miss.size, 0.2, 0.4),
        (name,),
        miss.size,
        f"Where {name!r} {_region_in_words(x, miss.rows)}, the model {_contrast(miss)}, in "
        "held-out rows. No rescaling of its output can mend that.",
        breaks="predictions",
        draw=partial(_draw_region, x, miss.forecast, name),
        **_more_flexible(context, name, f"GradientBoosting{kind}"),
    )


def _recalibrated(forecast: Forecast, codes: Array) -> Forecast:
    """With the mean miss at each of its own values taken out."""
    misses, totals = bin_totals(
        codes, forecast.weight * (forecast.observed - forecast.predicted), forecast.weight
    )
    predicted = forecast.predicted + (misses / np.where(totals > 0, totals, 1))[0, codes[0]]
    return forecast._replace(predicted=predicted.clip(0, 1) if forecast.is_chance else predicted)


def _worst_region(
    context: Context, forecasts: list[Forecast], positions: Array, level: float
) -> Miss | None:
    try:
        codes = context.shared(binned).codes
    except Skip:
        return None
    codes = codes if len(positions) == codes.shape[1] else codes[:, positions]
    misses = filter(None, (_miss(forecast, codes, level) for forecast in forecasts))
    return max(misses, key=lambda miss: miss.size, default=None)


def run(context: Context) -> Iterator[Finding]:
    forecasts, positions = _forecasts(context), context.shared(held_out).positions
    level, overall = LEVEL / len(forecasts), []
    for k, forecast in enumerate(forecasts):
        # An amount has one bin, so that a wrong level is not blamed on whichever column shows it.
        codes = number_codes(forecast.predicted[None]) * forecast.is_chance
        if miss := _miss(forecast, codes, level):
            overall.append(miss)
            forecasts[k] = _recalibrated(forecast, codes)
    worst = max(overall, key=lambda miss: miss.size, default=None)
    region = _worst_region(context, forecasts, positions, level)
    # A miss in a region shows among the model's own values too, where rescaling would not end it.
    if worst is not None and (region is None or worst.size > 1.5 * region.size):
        yield _overall(worst) if worst.forecast.is_chance else _off_level(context, worst)
    if region is not None:
        yield _regional(context, region, positions)
