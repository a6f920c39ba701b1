"""How much random folds flatter a model, beside folds that keep groups or times apart."""

from typing import Any

from surefit._checks.held_out import HeldOut
from surefit._checks.trying import Gain, measured
from surefit._decisions.measures import Predictions, measures_for
from surefit._types import Integers

_CLEAR = 3.5  # standard errors, which leave out the luck of the training rows
_STEADY = ("brier", "accuracy", "pinball", "deviance", "rmse")  # a few bold misses swamp log loss


def optimism(
    model: Any, honest: HeldOut, random: Predictions, least: float, clusters: Integers | None = None
) -> Gain | None:
    """If it is clear, and at least that share of the honest loss."""
    rows, measures = honest.rows, measures_for([model], honest.rows)
    key = next(key for key in _STEADY if key in measures)
    before, after = (measured(key, measures[key], rows, p) for p in (honest.predictions, random))
    gain = Gain(before, after, rows.weight, clusters)
    return gain if gain.share >= least and gain.fall >= _CLEAR * gain.error else None
