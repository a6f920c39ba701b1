"""Weighted least squares around each query, with weights that fall off as a Gaussian."""

import math
from dataclasses import dataclass

import numpy as np

from surefit._data.memory import aligned
from surefit._engines.distances.measures import SQUARED, TILE, measure_strip
from surefit._engines.distances.points import Panels, Rows
from surefit._runtime import scalar
from surefit._runtime.compiling import helper, kernel, summing_kernel
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_REACH = 36.0  # beyond this exponent, a weight is rounding beside the nearest row's
_BLOCK = 256
_RIDGE = 1e-10  # a slope that the nearby rows do not determine is zero


@dataclass(frozen=True)
class Neighbourhoods(Pinned):
    panels: Panels
    table: Floats  # (column, row): the columns that get slopes, then the targets
    n_slopes: int
    roots: Floats  # of the weights
    variances: Floats

    @classmethod
    def of(cls, points: Floats, y: Floats, weight: Floats, degree: int) -> "Neighbourhoods":
        sloped = points if degree else points[:, :0]
        table, weight = np.ascontiguousarray(np.hstack([sloped, y]).T), weight / weight.max()
        centred = sloped - np.average(sloped, axis=0, weights=weight)
        variances = np.average(centred * centred, axis=0, weights=weight)
        return cls(Panels.of(points), table, sloped.shape[1], np.sqrt(weight), variances)

    def predict(
        self, queries: Floats, bandwidths: Floats, own: tuple[Integers, Floats] | None = None
    ) -> Floats:
        """(query, bandwidth, target). `own` is each query's row, and the share of it to ignore."""
        count, size = self.panels.count, len(self.table) + 1
        positions, shares = own or (np.zeros(len(queries), np.int64), np.zeros(len(queries)))
        out = np.empty((len(queries), len(bandwidths), len(self.table) - self.n_slopes))
        asked = _Queries(Rows.of(queries), bandwidths, positions, np.sqrt(1 - shares), out)
        chunks = row_chunks(len(queries), count * len(bandwidths) * (4 + size + size**2 / 16))

        def predict(start: int) -> None:
            scratch = _Scratch(
                aligned((TILE, self.panels.strip)), np.empty(count), np.empty(count, np.uint64),
                aligned((size, _BLOCK)), np.empty((size, size)), np.empty(size),
            )  # fmt: skip
            _predict(self, asked, start, min(start + chunks.step, len(queries)), scratch)

        for_each(predict, chunks)
        return out


@dataclass(frozen=True)
class _Queries(Pinned):
    rows: Rows
    bandwidths: Floats
    own: Integers
    own_factor: Floats
    out: Floats


@dataclass(frozen=True)
class _Scratch(Pinned):
    strip: Floats
    distances: Floats
    near: Integers
    block: Floats  # (column, row): the root weights, then the table's columns times them
    gram: Floats
    point: Floats


@summing_kernel
def _add_gram(block: Floats, count: int, n_predictors: int, gram: Floats) -> None:
    for i in range(len(block)):
        for j in range(min(i + 1, n_predictors)):
            a, b, total = block[i], block[j], 0.0
            for k in range(count):
                total += a[k] * b[k]
            gram[i, j] += total


@helper
def _gather(
    model: Neighbourhoods, scratch: _Scratch, nearest: int, rate: float, own: int, factor: float
) -> None:
    """The Gram matrix, with columns centred on the nearest row so that it loses no digits."""
    distances, block, least = scratch.distances, scratch.block, scratch.distances[nearest]
    count, roots, limit = 0, block[0], least + _REACH / rate
    for row in range(len(distances)):
        scratch.near[np.uint64(count)] = row
        count += distances[row] <= limit
    scratch.gram[:] = 0.0
    for start in range(0, count, _BLOCK):
        rows = scratch.near[start : min(start + _BLOCK, count)]
        for k in range(len(rows)):
            roots[k] = distances[rows[k]]
        for k in range(len(rows)):
            roots[k] = scalar.exp(0.5 * rate * (least - roots[k]))
        for k in range(len(rows)):
            roots[k] *= model.roots[rows[k]] * (factor if rows[k] == np.uint64(own) else 1.0)
        for column in range(len(model.table)):
            values, out = model.table[column], block[column + 1]
            centre = values[nearest]
            for k in range(len(rows)):
                out[k] = roots[k] * (values[rows[k]] - centre)
        _add_gram(block, len(rows), model.n_slopes + 1, scratch.gram)


@helper
def _solve(
    model: Neighbourhoods, gram: Floats, query: Floats, nearest: int, bandwidth: float,
    point: Floats, out: Floats,
) -> None:  # fmt: skip
    """Eliminate the predictors in turn from the Gram matrix, and from the query's own row."""
    size = model.n_slopes + 1
    point[0] = 1.0
    for k in range(model.n_slopes):
        point[k + 1] = query[k] - model.table[k, nearest]
        gram[k + 1, k + 1] += _RIDGE * gram[0, 0] * min(bandwidth**2, model.variances[k])
    for target in range(len(out)):
        out[target] = model.table[model.n_slopes + target, nearest]
    for k in range(size):
        if not gram[k, k] > 0:
            continue
        for i in range(k + 1, len(gram)):
            slope = gram[i, k] / gram[k, k]
            for j in range(k + 1, min(i + 1, size)):
                gram[i, j] -= slope * gram[j, k]
            if i < size:
                point[i] -= slope * point[k]
            else:
                out[i - size] += slope * point[k]


@kernel
def _predict(
    model: Neighbourhoods, asked: _Queries, first: int, stop: int, scratch: _Scratch
) -> None:
    panels, distances = model.panels, scratch.distances
    for row in range(first, stop):
        for start in range(0, panels.count, panels.strip):
            measure_strip(SQUARED, asked.rows, row, 1, panels, start, scratch.strip)
            part = distances[start : start + panels.strip]
            for k in range(len(part)):
                part[k] = scratch.strip[0, k]
        own, factor, nearest, least = asked.own[row], asked.own_factor[row], 0, math.inf
        if factor == 0:
            distances[own] = math.inf
        for k in range(len(distances)):
            if distances[k] < least:
                nearest, least = k, distances[k]
        for choice in range(len(asked.bandwidths)):
            bandwidth, query = asked.bandwidths[choice], asked.rows.dense[row]
            _gather(model, scratch, nearest, 0.5 / bandwidth**2, own, factor)
            out = asked.out[row, choice]
            _solve(model, scratch.gram, query, nearest, bandwidth, scratch.point, out)
