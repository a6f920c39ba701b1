"""A design by column, for problems in which few of many columns matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._data.memory import (
    CACHE_LINE,
    SPAN,
    aligned,
    is_row_major,
    read_column,
    row_major_view,
)
from surefit._design.design import Design
from surefit._design.scaling import Scaling
from surefit._engines.paths.penalty import entry_alpha, threshold
from surefit._engines.paths.support import dot
from surefit._runtime.compiling import helper, inline, kernel, summing_kernel
from surefit._runtime.intrinsics import (
    LANES,
    Lanes,
    broadcast,
    fma,
    lane_sum,
    load,
    prefetch,
    read_lanes,
    store,
    transpose,
)
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

BLOCK = 4  # columns that are screened together
_NO_ENTRIES: tuple[Any, ...] = np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0)


@dataclass(frozen=True)
class Columns(Pinned):
    places: Integers  # of each column: its row of `dense`, or the complement of its sparse number
    dense: Floats
    dense_moments: Floats  # the unweighted mean and mean square of each row of `dense`
    starts: Integers  # these three are CSC
    rows: Integers
    values: Floats
    # The same entries as CSR, in a whole design.
    row_starts: Integers
    row_numbers: Integers
    row_values: Floats

    @property
    def work(self) -> float:
        """The cycles that reading a typical column takes."""
        return (self.dense.size / 2 + 2 * len(self.values)) / max(len(self.places), 1) + 10

    def subset(self, chosen: Integers) -> "Columns":
        """These columns, with their sparse entries side by side."""
        places = self.places[chosen]
        (coded,) = np.nonzero(places < 0)
        numbers = ~places[coded]
        starts = np.append(0, (self.starts[numbers + 1] - self.starts[numbers]).cumsum())
        places[coded] = ~np.arange(len(coded))
        found = Columns(
            places,
            self.dense,
            self.dense_moments,
            starts,
            np.empty(starts[-1], np.uint32),
            np.empty(starts[-1]),
            *_NO_ENTRIES,
        )
        _copy_entries(self, numbers, found)
        return found

    def dense_block(self, chosen: Integers) -> Floats:
        """(column, row)."""
        block = np.zeros((len(chosen), self.dense.shape[1]))
        add_columns(self, chosen, np.arange(len(chosen)), np.ones(len(chosen)), block)
        return block

    def dots(self, chosen: Integers, outputs: Integers, scores: Floats) -> Floats:
        """Each chosen column's product with that row of `scores`."""
        found, chunks = np.empty(len(chosen)), row_chunks(len(chosen), self.work)

        def task(start: int) -> None:
            own = slice(start, start + chunks.step)
            _dots(self, chosen[own], outputs[own], scores, found[own])

        for_each(task, chunks)
        return found

    def moments(self, weight: Floats | None) -> tuple[Floats, Floats]:
        """The weighted mean and mean square of each column."""
        if weight is None and self.places.min(initial=0) >= 0:
            mean, square = self.dense_moments.take(self.places, 0).T.copy()
            return mean, square
        weight = np.ones(self.dense.shape[1]) if weight is None else np.array(weight)
        found, chunks = np.empty((2, len(self.places))), row_chunks(len(self.places), self.work)
        for_each(lambda start: _moments(self, weight, start, start + chunks.step, found), chunks)
        return found[0] / weight.sum(), found[1] / weight.sum()


def columns_of(design: Design, scaling: Scaling) -> tuple[Columns, Scaling]:
    """A copy of a normalised design, and its scaling. Any intercept centres dense columns."""
    is_coded, matrix = design.coded_columns()
    places = plain = np.arange(len(is_coded))
    if matrix is not None:
        places = np.where(is_coded, ~(is_coded.cumsum() - 1), (~is_coded).cumsum() - 1)
        (plain,) = np.nonzero(~is_coded)
    dense, centre = aligned((len(plain), design.n_rows)), scaling.centre.copy()
    moments = np.empty((len(plain), 2))
    chunks = row_chunks(len(plain), 4 * design.n_rows, multiple=LANES)

    def fill(start: int) -> None:
        own, rows = plain[start : start + chunks.step], dense[start : start + chunks.step]
        _fill(
            design.dense.layout,
            design.cells,
            own,
            design.has_intercept,
            centre,
            scaling.factor,
            rows,
            moments[start : start + chunks.step],
        )

    for_each(fill, chunks)
    entries = _NO_ENTRIES * 2 if matrix is None else _entries(matrix.tocsc()) + _entries(matrix)
    return Columns(places, dense, moments, *entries), Scaling(centre, scaling.factor)


def _entries(matrix: Any) -> tuple[Any, ...]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data


@kernel
def _fill(
    layout: Integers,
    cells: Integers,
    columns: Integers,
    centres: bool,
    centre: Floats,
    factor: Floats,
    out: Floats,
    moments: Floats,
) -> None:
    n_rows, lie_across = out.shape[1], is_row_major(layout)
    for group in range(0, len(columns), LANES):  # neighbours share the cache lines of a C array
        done = _turn(layout, cells, columns[group:], out[group:]) if lie_across else 0
        for first in range(done, n_rows, SPAN):
            for k in range(group, min(group + LANES, len(columns))):
                if cells[columns[k]] < len(layout):
                    read_column(
                        layout, cells[columns[k]], first, min(SPAN, n_rows - first), out[k, first:]
                    )
        for k in range(group, min(group + LANES, len(columns))):
            j, values = columns[k], out[k]
            if cells[j] == len(layout):
                for row in range(n_rows):
                    values[row] = 1.0
                moments[k, 0] = moments[k, 1] = 1.0
                continue
            mean, square = _rescale(values, centre[j], factor[j])
            if centres and factor[j] > 0:
                centre[j] += mean / factor[j]
                mean, square = _rescale(values, mean, 1.0)
            moments[k, 0], moments[k, 1] = mean, square


@helper
def _rescale(values: Floats, shift: float, scale: float) -> tuple[float, float]:
    """Gives the new mean and mean square."""
    whole = len(values) // LANES * LANES
    shifts, scales, sums, squares = (
        broadcast(shift),
        broadcast(scale),
        broadcast(0.0),
        broadcast(0.0),
    )
    for row in range(np.uint64(0), np.uint64(whole), np.uint64(LANES)):
        x = (load(values, (row,)) - shifts) * scales
        store(values, (row,), x)
        sums, squares = sums + x, fma(x, x, squares)
    total, square = lane_sum(sums), lane_sum(squares)
    for row in range(whole, len(values)):
        values[row] = value = (values[row] - shift) * scale
        total, square = total + value, square + value * value
    return total / len(values), square / len(values)


@helper
def _turn(layout: Integers, cells: Integers, columns: Integers, out: Floats) -> int:
    """Copy eight columns of a row-major table, if they are neighbours. Gives the rows done."""
    address, stride, is_double = row_major_view(layout, 0)
    cell, done = cells[columns[0]], out.shape[1] // LANES * LANES
    if not is_double or len(columns) < LANES or cell + LANES > len(layout):
        return 0
    for k in range(LANES):
        if cells[columns[k]] != cell + k:
            return 0
    for row in range(0, done, LANES):
        at = address + row * stride + cell * 8
        turned = transpose((
            _across(at), _across(at + stride), _across(at + 2 * stride), _across(at + 3 * stride),
            _across(at + 4 * stride), _across(at + 5 * stride), _across(at + 6 * stride),
            _across(at + 7 * stride),
        ))  # fmt: skip
        for k in range(LANES):
            store(out, (k, row), turned[k])
    return int(done)


@inline
def _across(address: int) -> Lanes:
    prefetch(address + 2 * CACHE_LINE)
    return read_lanes(address, 0, np.float64, LANES)


@summing_kernel
def sum_of(values: Floats) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total


@inline
def entries_of(columns: Columns, place: int) -> range:
    return range(np.uint64(columns.starts[~place]), np.uint64(columns.starts[~place + 1]))


@kernel
def _copy_entries(source: Columns, numbers: Integers, target: Columns) -> None:
    count = np.uint64(0)
    for number in numbers:
        for entry in entries_of(source, ~number):
            target.rows[count], target.values[count] = source.rows[entry], source.values[entry]
            count += np.uint64(1)


@inline
def column_dot(columns: Columns, column: int, vector: Floats) -> float:
    place, total = columns.places[column], 0.0
    if place >= 0:
        return dot(columns.dense[place], vector)
    for entry in entries_of(columns, place):
        total += columns.values[entry] * vector[columns.rows[entry]]
    return total


@kernel
def _dots(
    columns: Columns, chosen: Integers, outputs: Integers, scores: Floats, out: Floats
) -> None:
    for k in range(len(chosen)):
        out[k] = column_dot(columns, chosen[k], scores[outputs[k]])


@kernel
def add_columns(
    columns: Columns, chosen: Integers, outputs: Integers, coef: Floats, eta: Floats
) -> None:
    """Add each chosen column, times its coefficient, to that row of `eta`."""
    for k in range(len(chosen)):
        place, times, target = columns.places[chosen[k]], coef[k], eta[outputs[k]]
        if times != 0 and place >= 0:
            values = columns.dense[place]
            for row in range(len(values)):
                target[row] += times * values[row]
        elif times != 0:
            for entry in entries_of(columns, place):
                target[columns.rows[entry]] += times * columns.values[entry]


@summing_kernel
def weighted_sums(columns: Columns, column: int, weight: Floats) -> tuple[float, float]:
    """Of a column's values, and of their squares."""
    place, total, squares = columns.places[column], 0.0, 0.0
    if place >= 0:
        values = columns.dense[place]
        for row in range(len(values)):
            total += weight[row] * values[row]
            squares += weight[row] * values[row] * values[row]
    else:
        for entry in entries_of(columns, place):
            term = weight[columns.rows[entry]] * columns.values[entry]
            total, squares = total + term, squares + term * columns.values[entry]
    return total, squares


@kernel
def _moments(columns: Columns, weight: Floats, start: int, stop: int, out: Floats) -> None:
    for column in range(start, min(stop, len(columns.places))):
        out[0, column], out[1, column] = weighted_sums(columns, column, weight)


@helper
def _eight_dots(columns: Columns, column: int, scores: Floats, out: Floats) -> None:
    """Of a sparse column."""
    total = broadcast(0.0)
    for entry in entries_of(columns, columns.places[column]):
        total = fma(broadcast(columns.values[entry]), load(scores, (columns.rows[entry], 0)), total)
    store(out, (0,), total)


@helper
def _block_dots(columns: Columns, first: int, scores: Floats, out: Floats) -> None:
    """Of `BLOCK` columns, of which the dense ones share each load of the scores."""
    places, last, has_dense = columns.places, len(columns.places) - 1, False
    for k in range(BLOCK):
        has_dense |= places[min(first + k, last)] >= 0
    if has_dense:
        dense = columns.dense
        w, x = dense[max(places[first], 0)], dense[max(places[min(first + 1, last)], 0)]
        y = dense[max(places[min(first + 2, last)], 0)]
        z = dense[max(places[min(first + 3, last)], 0)]
        a = b = c = d = broadcast(0.0)
        for row in range(np.uint64(len(w))):
            own = load(scores, (row, 0))
            a, b = fma(broadcast(w[row]), own, a), fma(broadcast(x[row]), own, b)
            c, d = fma(broadcast(y[row]), own, c), fma(broadcast(z[row]), own, d)
        store(out, (0, 0), a)
        store(out, (1, 0), b)
        store(out, (2, 0), c)
        store(out, (3, 0), d)
    for k in range(min(BLOCK, len(places) - first)):
        if places[first + k] < 0:
            _eight_dots(columns, first + k, scores, out[k])


@kernel
def screen(
    columns: Columns,
    rules: Floats,
    scores: Floats,
    alphas: Floats,
    start: int,
    stop: int,
    spare: Floats,
    entries: Floats,
    breaches: Integers,
) -> None:
    """Check every variable of these columns against up to eight solutions, in one pass.

    `scores` is (output, row, solution). It gives each variable's entry alpha at the last solution,
    and the first solution at which it should not have been zero.
    """
    stop = min(stop, len(columns.places))
    for first in range(start, stop, BLOCK):
        for output in range(len(scores)):
            _block_dots(columns, first, scores[output], spare)
            for column in range(first, min(first + BLOCK, stop)):
                v, own, largest = column * len(scores) + output, spare[column - first], 0.0
                breaches[v] = LANES
                for k in range(LANES):
                    largest = max(largest, abs(own[k]))
                is_suspect = largest > threshold(rules[v], alphas[-1])
                for k in range(len(alphas) - 1 if is_suspect else -1, -1, -1):
                    breaches[v] = k if entry_alpha(rules[v], own[k]) > alphas[k] else breaches[v]
                entries[v] = entry_alpha(rules[v], own[len(alphas) - 1])
