"""Whether probabilities mean what they say."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._data.columns import as_categories
from surefit._runtime.messages import require_choice, require_count
from surefit._types import Array, Floats, Integers
from surefit.errors import DataError
from surefit.metrics._inputs import read, read_binary


class BrierParts(NamedTuple):
    """`brier = reliability - resolution + uncertainty`, exactly."""

    brier: float
    reliability: float
    resolution: float
    uncertainty: float


def _read(y: Any, chances: Any, sample_weight: Any, pos_label: Any) -> tuple[Array, Floats, Floats]:
    """With over two classes: whether the likeliest was right, and its probability."""
    if np.ndim(chances) == 2 and np.shape(chances)[1] > 2:
        response, table, weight = read(y, chances, sample_weight)
        codes, labels = as_categories(response.column)
        if len(labels) != table.shape[1]:
            raise DataError(f"y has {len(labels)} classes, for {table.shape[1]} probabilities.")
        ranks = np.array(labels).argsort().argsort()
        happened, chance = ranks[codes] == table.argmax(axis=1), table.max(axis=1)
    else:
        happened, chance, weight = read_binary(y, chances, sample_weight, pos_label)
    if chance.min() < 0 or chance.max() > 1:
        raise DataError(
            f"Probabilities must be from 0 to 1, not from {chance.min():g} to {chance.max():g}."
        )
    return happened, chance, weight


def quantile_bins(values: Floats, weight: Floats, n_bins: int) -> Integers:
    """Bins of about equal weight, numbered from 0, that never part equal values."""
    require_count("n_bins", n_bins, 1)
    place = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(place, weight)
    bins = ((totals.cumsum() - totals / 2) / totals.sum() * n_bins).astype(np.intp)
    return np.unique(bins, return_inverse=True)[1][place]


def _binned(y: Array, chance: Floats, weight: Floats, n_bins: int, strategy: str) -> Any:
    require_choice("strategy", strategy, ("uniform", "quantile"))
    require_count("n_bins", n_bins, 1)
    if strategy == "quantile":
        bins = quantile_bins(chance, weight, n_bins)
    else:
        bins = np.unique(np.ceil(chance * n_bins).clip(1), return_inverse=True)[1]
    totals = np.bincount(bins, weight)
    predicted, observed = (np.bincount(bins, weight * part) / totals for part in (chance, y))
    return pd.DataFrame({"predicted": predicted, "observed": observed, "weight": totals})


def reliability_table(
    y_true: Any,
    y_prob: Any,
    *,
    n_bins: int = 15,
    strategy: str = "uniform",
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Any:
    """The mean probability, observed share and weight of each bin that has rows.

    `strategy` is "uniform" for bins of equal width, or "quantile" for equal weight. With a column
    for each of over two sorted classes, the table is of each row's likeliest class.
    """
    return _binned(*_read(y_true, y_prob, sample_weight, pos_label), n_bins, strategy)


def expected_calibration_error(
    y_true: Any,
    y_prob: Any,
    *,
    n_bins: int = 15,
    strategy: str = "uniform",
    sample_weight: Any = None,
    pos_label: Any = None,
) -> float:
    """The mean gap between predicted and observed, over the bins of `reliability_table`."""
    table = _binned(*_read(y_true, y_prob, sample_weight, pos_label), n_bins, strategy)
    return float(np.average(abs(table.predicted - table.observed), weights=table.weight))


def brier_decomposition(
    y_true: Any, y_prob: Any, *, n_bins: int = 15, sample_weight: Any = None, pos_label: Any = None
) -> BrierParts:
    """Murphy's parts of the Brier score. Resolution includes what varies within the bins."""
    y, chance, weight = _read(y_true, y_prob, sample_weight, pos_label)
    table, share = _binned(y, chance, weight, n_bins, "uniform"), np.average(y, weights=weight)
    brier, uncertainty = float(np.average((y - chance) ** 2, weights=weight)), share * (1 - share)
    reliability = float(np.average((table.predicted - table.observed) ** 2, weights=table.weight))
    return BrierParts(
        brier, reliability, float(reliability + uncertainty - brier), float(uncertainty)
    )
