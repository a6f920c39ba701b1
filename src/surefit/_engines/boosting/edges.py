"""Where to cut each numeric feature into bins of about equal weight."""

from typing import Any, NamedTuple

import numpy as np

from surefit._data.memory import ADDRESS, KIND, STRIDE, read_values
from surefit._data.numbers import Numbers
from surefit._data.scan import HIGH, LOW
from surefit._runtime.compiling import allocating_kernel, helper, inline, kernel
from surefit._runtime.threads import parallel_map
from surefit._types import Floats, Integers

_SAMPLED_ROWS = 65_536
_STRETCHES = 256  # each is sampled from a phase of its own, so that no period in the rows is missed
_GROUP_VALUES = 2**19
_UNWEIGHTED = np.empty(0)


class Edges(NamedTuple):
    """Feature `j` has `values[starts[j] : starts[j + 1]]`. A value up to an edge lies below it."""

    values: Floats
    starts: Integers

    @property
    def counts(self) -> Integers:
        return np.diff(self.starts)


class Fineness(NamedTuple):
    most_bins: int
    least_weight: float  # of a bin


def joined_edges(parts: list[Edges]) -> Edges:
    counts = np.concatenate([[0], *(part.counts for part in parts)])
    return Edges(np.concatenate([np.empty(0), *(part.values for part in parts)]), counts.cumsum())


def dense_edges(numbers: Numbers, weight: Floats | None, fineness: Fineness) -> Edges:
    """From a sample of the rows, and each column's extremes, which a rare flag may hide in."""
    n_rows = numbers.n_rows
    step = n_rows // _SAMPLED_ROWS or 1
    bounds = np.linspace(0, n_rows, 2 if step == 1 else _STRETCHES + 1).astype(np.int64)
    firsts = bounds[:-1] + np.random.default_rng(0).integers(step, size=len(bounds) - 1)
    counts = -((firsts - bounds[1:]) // step)
    extremes = numbers.scan().found[[LOW, HIGH]].T[:, : 2 * (step > 1)]
    if weight is not None:
        stretches = (weight[first:end:step] for first, end in zip(firsts, bounds[1:], strict=True))
        weight = np.concatenate([*stretches, np.full(extremes.shape[1], weight.mean())])
    size, stride = int(counts.sum()), step
    if type(numbers) is not Numbers:  # its rows are elsewhere, so fetch those of the sample
        rows = [first + step * np.arange(n) for first, n in zip(firsts, counts, strict=True)]
        numbers, stride = numbers.take(np.concatenate(rows)), 1
        firsts, counts = np.zeros(1, np.int64), np.array([size])
    at_once = min(max(_GROUP_VALUES // size, 8), max(numbers.width // 4, _SAMPLED_ROWS // size, 1))

    def cut(first: int) -> Edges:
        layout = numbers.layout[first : first + at_once]
        sample = np.empty((len(layout), size + extremes.shape[1]))
        _read_sample(layout, firsts, counts, stride, sample)
        sample[:, size:] = extremes[first : first + at_once]
        weights = _UNWEIGHTED
        if weight is not None:
            weights = weight[sample.argsort()].ravel()
        sample.sort()
        starts = np.arange(len(layout) + 1) * sample.shape[1]
        least = fineness.least_weight / step
        return Edges(*_cut_columns(sample.ravel(), weights, starts, 0.0, fineness.most_bins, least))

    return joined_edges(parallel_map(cut, range(0, numbers.width, at_once)))


def sparse_edges(columns: Any, weight: Floats | None, fineness: Fineness) -> Edges:
    """The edges of a CSC matrix, as if it were dense."""
    total = float(columns.shape[0] if weight is None else weight.sum())
    starts = columns.indptr.astype(np.int64)
    pieces = np.unique(np.searchsorted(starts, np.arange(_GROUP_VALUES, starts[-1], _GROUP_VALUES)))
    bounds = [0, *pieces.tolist(), columns.shape[1]]

    def cut(piece: int) -> Edges:
        own = starts[bounds[piece] : bounds[piece + 1] + 1]
        entries, own = slice(own[0], own[-1]), own - own[0]
        values = columns.data[entries].copy()
        weights = _UNWEIGHTED if weight is None else weight[columns.indices[entries]]
        (unsorted,) = np.nonzero(~(values[:-1] <= values[1:]))
        for column in np.unique(np.searchsorted(own, unsorted, "right")).tolist():
            part = slice(own[column - 1], own[column])
            if weight is not None:
                weights[part] = weights[part][values[part].argsort()]
            values[part].sort()
        return Edges(*_cut_columns(values, weights, own, total, *fineness))

    return joined_edges(parallel_map(cut, range(len(bounds) - 1)))


@kernel
def _read_sample(
    layout: Integers, firsts: Integers, counts: Integers, step: int, sample: Floats
) -> None:
    filled = 0
    for stretch in range(len(firsts)):
        for column in range(len(layout)):
            stride, kind = layout[column, STRIDE], layout[column, KIND]
            address = layout[column, ADDRESS] + firsts[stretch] * stride
            read_values(address, stride * step, kind, counts[stretch], sample[column, filled:])
        filled += counts[stretch]


@helper
def _tally(values: Floats, weights: Floats, total: float, distinct: Floats, mass: Floats) -> int:
    """The distinct sorted values and their weights. Any more of `total` belongs to zero."""
    zeros = total
    for row in range(len(values)):
        zeros -= weights[row] if len(weights) else 1.0
    lacks_zero, count = zeros > 1e-9 * total > 0, 0
    for row in range(len(values) + 1):
        value = values[row] if row < len(values) else np.nan
        if lacks_zero and not value < 0:
            distinct[count], mass[count], lacks_zero = 0.0, zeros, False
            count += 1
        if value != value:
            break
        if count == 0 or value != distinct[count - 1]:
            distinct[count], mass[count] = value, 0.0
            count += 1
        mass[count - 1] += weights[row] if len(weights) else 1.0
    return count


@inline
def _between(below: float, above: float) -> float:
    middle = 0.5 * below + 0.5 * above
    return middle if below <= middle < above else below


@helper
def _cut(distinct: Floats, mass: Floats, most_bins: int, least: float, edges: Floats) -> int:
    """A value that outweighs a bin gets its own, and the rest share the other bins evenly."""
    left = 0.0
    for k in range(len(mass)):
        left += mass[k]
    heavy, light_left, light_bins = max(left / most_bins, least), left, most_bins
    for k in range(len(mass)):
        if mass[k] >= heavy:
            light_left, light_bins = light_left - mass[k], light_bins - 1
    count, held, wanted = 0, 0.0, light_left / max(light_bins, 1)
    for k in range(len(mass) - 1):
        held, left = held + mass[k], left - mass[k]
        light_left -= mass[k] if mass[k] < heavy else 0.0
        has_room = len(mass) - k <= most_bins - count
        is_full = (
            held >= wanted or mass[k] >= heavy or (mass[k + 1] >= heavy and 2 * held >= wanted)
        )
        if (has_room or is_full) and min(held, left) >= least and count < most_bins - 1:
            edges[count] = _between(distinct[k], distinct[k + 1])
            light_bins -= mass[k] < heavy
            count, held, wanted = count + 1, 0.0, light_left / max(light_bins, 1)
    return count


@allocating_kernel
def _cut_columns(
    values: Floats, weights: Floats, starts: Integers, total: float, most_bins: int, least: float
) -> tuple[Floats, Integers]:
    """Each column's values are sorted, with nulls last."""
    longest = room = 0
    for column in range(len(starts) - 1):
        length = starts[column + 1] - starts[column]
        longest, room = max(longest, length), room + min(length, most_bins)
    distinct, mass, edges = np.empty(longest + 1), np.empty(longest + 1), np.empty(room)
    ends = np.empty(len(starts), np.int64)
    ends[0] = 0
    for column in range(len(starts) - 1):
        start, stop, end = starts[column], starts[column + 1], ends[column]
        count = _tally(values[start:stop], weights[start:stop], total, distinct, mass)
        ends[column + 1] = end + _cut(distinct, mass[:count], most_bins, least, edges[end:])
    return edges[: ends[-1]], ends
