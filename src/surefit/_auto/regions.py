"""Conformal intervals and sets, from the held-out predictions that choosing a model leaves."""

import math

import numpy as np

from surefit._decisions.conformity import Conformity
from surefit._saved import record
from surefit._types import Array, Floats, Integers, Mask
from surefit.families import Family

_MOST_BANDS = 10
_MISSES_A_BAND = 20  # in each tail, so that a band's quantiles are steady


def _quantile(scores: Floats, weight: Floats, units: Integers, level: float) -> float:
    own = Conformity.of(scores, weight, units, np.array([0, len(scores)]), level)
    return float(own.limit(np.zeros((1, 1)), np.ones((1, 1)))[0])


@record
class Regions:
    """For numbers, the tails of the error within bands of the prediction; or a cut for each class.

    The error is the ratio to the prediction if `are_ratios`, and otherwise the difference.
    """

    edges: Floats
    limits: Floats  # (band, 2) or (class,)
    are_ratios: bool
    are_counts: bool

    def is_valid(self) -> bool:
        is_banded = self.limits.shape == (len(self.edges) + 1, 2)
        return self.edges.ndim == 1 and (is_banded or self.limits.ndim == 1)

    def intervals(self, means: Floats, family: Family) -> Floats:
        limits, means = self.limits[self.edges.searchsorted(means)], means[:, None]
        with np.errstate(invalid="ignore"):  # no exposure, times an unbounded ratio
            limits = np.where(means == 0, 0, means * limits) if self.are_ratios else means + limits
        if self.are_counts:  # whole numbers, of which the interval must hold at least one
            limits = np.floor(limits * (1 + 1e-12))
        return np.asarray(limits.clip(*family.support) + 0.0)  # and not -0.0

    def sets(self, chances: Floats) -> Mask:
        """The likeliest class is always in, so no set is empty."""
        return np.asarray((chances >= self.limits) | (chances == chances.max(1, keepdims=True)))


def rows_needed(level: float) -> int:
    return math.ceil(level / (1 - level) - 1e-9)


def learn_sets(chances: Floats, y: Array, weight: Floats, units: Integers, level: float) -> Regions:
    """Each class is covered at the level. Those too rare for that share one cut."""
    misses, counts = -chances[np.arange(len(y)), y], np.bincount(y, minlength=chances.shape[1])
    is_rare = counts < rows_needed(level)
    pool = is_rare[y] if counts[is_rare].sum() >= rows_needed(level) else np.ones(len(y), bool)
    own = (pool if rare else y == k for k, rare in enumerate(is_rare))
    cuts = [-_quantile(misses[rows], weight[rows], units[rows], level) for rows in own]
    return Regions(np.empty(0), np.array(cuts), False, False)


def _band_edges(means: Floats, size: float) -> Floats:
    n_bands = int(np.clip(len(means) // size, 1, _MOST_BANDS))
    edges = np.unique(np.quantile(means, np.arange(1, n_bands) / n_bands, method="lower"))
    while len(edges):  # tied predictions leave small bands
        sizes = np.bincount(edges.searchsorted(means), minlength=len(edges) + 1)
        if sizes.min() >= size / 2:
            break
        edges = np.delete(edges, min(int(sizes.argmin()), len(edges) - 1))
    return edges


def learn_intervals(
    means: Floats,
    y: Floats,
    weight: Floats,
    units: Integers,
    level: float,
    family: Family,
    are_counts: bool,
) -> Regions:
    are_ratios, tail = family.link.name == "log", (1 + level) / 2
    errors = y / means if are_ratios else y - means
    if len(y) < rows_needed(tail):  # too few for two tails, though perhaps not for one
        centre = float(are_ratios)
        reach = _quantile(np.abs(errors - centre), weight, units, level)
        limits = np.array([[centre - reach, centre + reach]])
        return Regions(np.empty(0), limits, are_ratios, are_counts)
    edges = _band_edges(means, _MISSES_A_BAND / (1 - tail))
    bands = edges.searchsorted(means)
    ends = [
        [sign * _quantile(sign * errors[own], weight[own], units[own], tail) for sign in (-1, 1)]
        for own in (bands == band for band in range(len(edges) + 1))
    ]
    return Regions(edges, np.array(ends), are_ratios, are_counts)
