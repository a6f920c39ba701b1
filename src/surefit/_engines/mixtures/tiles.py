"""Gaussian densities and weighted moments over tiles of rows, a vector of rows at a time.

A tile is (column, row). Its columns are padded with zeros to a multiple of four.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefit._data.memory import CACHE_LINE, aligned_zeros
from surefit._engines.matrices.matrix import Matrix
from surefit._runtime import scalar
from surefit._runtime.compiling import allocating_kernel, helper, inline
from surefit._runtime.intrinsics import LANES, broadcast, fma, lane_sum, load, store, transpose
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each
from surefit._types import Array, Floats

TILE = 128
_LEAST_EXPONENT = -200.0  # smaller responsibilities are zero, since subnormal products are slow


def padded_width(width: int) -> int:
    return -(-width // 4) * 4


def _as_tiles(block: Floats) -> Floats:
    """(tile, column, row); the last tile is filled up with copies of the last row."""
    shape = (-(-len(block) // TILE), padded_width(block.shape[1]), TILE)
    tiles = aligned_zeros(shape[0] * shape[1] * TILE).reshape(shape)
    _transpose(block, tiles)
    return tiles


def tiles_of(matrix: Matrix) -> Floats:
    """As `_as_tiles`, without a second copy of the rows."""
    shape = (-(-matrix.n_rows // TILE), padded_width(matrix.width), TILE)
    memory = np.zeros(shape[0] * shape[1] * TILE + LANES)
    tiles = memory[-memory.ctypes.data % CACHE_LINE // 8 :][: len(memory) - LANES].reshape(shape)
    step = 8 * TILE

    def fill(first: int) -> None:
        block = matrix.block(slice(first, first + step))
        _transpose(block, tiles[first // TILE : (first + step) // TILE])

    for_each(fill, range(0, matrix.n_rows, step))
    return tiles


def by_tile(values: Array) -> Floats:
    """(tile, row), filled up with zeros."""
    tiled = np.zeros((-(-len(values) // TILE), TILE))
    tiled.ravel()[: len(values)] = values
    return tiled


@dataclass(frozen=True)
class Gaussians(Pinned):
    """A component's log density is `constant - |root @ (x - mean)|^2 / 2`."""

    means: Floats
    roots: Floats  # (component, row, column): lower triangles, or one row that holds a diagonal
    constants: Floats
    anchors: Floats  # about which moments are summed; usually the means

    @classmethod
    def of(cls, means: Floats, roots: Floats, constants: Floats) -> "Gaussians":
        """`roots` are matrices, or vectors that stand for diagonal ones."""
        count, width = means.shape
        size = padded_width(width)
        wide_means = np.zeros((count, size))
        wide_roots = np.zeros((count, size if roots.ndim == 3 else 1, size))
        wide_means[:, :width] = means
        wide_roots[:, :width, :width] = roots if roots.ndim == 3 else roots[:, None]
        return cls(wide_means, wide_roots, np.array(constants), wide_means)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must pin the arrays at its own addresses."""
        return Gaussians, (self.means, self.roots, self.constants, self.anchors)

    def about(self, anchors: Floats) -> "Gaussians":
        wide = np.zeros(self.means.shape)
        wide[:, : anchors.shape[1]] = anchors
        return Gaussians(self.means, self.roots, self.constants, wide)

    @property
    def work(self) -> float:
        """Rough processor cycles for one row's densities."""
        return self.roots.size / 16 + self.means.size / 4 + 2 * len(self.means)

    def log_densities(self, matrix: Matrix) -> Floats:
        """(row, component)."""
        return matrix.apply(lambda rows: self._of(matrix.block(rows)), self.work, len(self.means))

    def log_sums(self, matrix: Matrix) -> Floats:
        """The log of the sum of each row's densities."""

        def of_block(rows: slice) -> Floats:
            logs = self._of(matrix.block(rows))
            top = logs.max(axis=1)
            return np.asarray(top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))

        return matrix.apply(of_block, self.work)

    def _of(self, block: Floats) -> Floats:
        return _log_densities(self, _as_tiles(block))[: len(block)]


@allocating_kernel
def _transpose(block: Floats, tiles: Floats) -> None:
    for tile in range(len(tiles)):
        for row in range(TILE):
            source = min(tile * TILE + row, len(block) - 1)
            for column in range(block.shape[1]):
                tiles[tile, column, row] = block[source, column]


@helper
def _subtract(tile: Floats, mean: Floats, gaps: Floats) -> None:
    for column in range(len(tile)):
        centre = broadcast(mean[column])
        for row in range(0, TILE, LANES):
            store(gaps, (column, row), load(tile, (column, row)) - centre)


@inline
def _four_more(sums: Any, four: Any, other: Any) -> Any:
    return (
        fma(four[0], other, sums[0]),
        fma(four[1], other, sums[1]),
        fma(four[2], other, sums[2]),
        fma(four[3], other, sums[3]),
    )


@inline
def _add_squares(total: Any, four: Any) -> Any:
    a, b, c, d = four
    return total + (fma(a, a, b * b) + fma(c, c, d * d))


@helper
def _triangular_squares(root: Floats, gaps: Floats, out: Floats) -> None:
    zero = broadcast(0.0)
    for row in range(0, TILE, 2 * LANES):
        first = second = zero
        for quarter in range(len(root) // 4):
            a, b = root[4 * quarter], root[4 * quarter + 1]
            c, d = root[4 * quarter + 2], root[4 * quarter + 3]
            left = right = (zero, zero, zero, zero)
            for k in range(4 * quarter + 4):
                four = broadcast(a[k]), broadcast(b[k]), broadcast(c[k]), broadcast(d[k])
                left = _four_more(left, four, load(gaps, (k, row)))
                right = _four_more(right, four, load(gaps, (k, row + LANES)))
            first, second = _add_squares(first, left), _add_squares(second, right)
        store(out, (row,), first)
        store(out, (row + LANES,), second)


@helper
def _diagonal_squares(tile: Floats, mean: Floats, root: Floats, out: Floats) -> None:
    for row in range(TILE):
        out[row] = 0.0
    for column in range(len(tile)):
        centre, factor = broadcast(mean[column]), broadcast(root[column])
        for row in range(0, TILE, LANES):
            gap = (load(tile, (column, row)) - centre) * factor
            store(out, (row,), fma(gap, gap, load(out, (row,))))


@helper
def _tile_densities(model: Gaussians, tile: Floats, gaps: Floats, out: Floats) -> None:
    for k in range(len(model.means)):
        if model.roots.shape[1] > 1:
            _subtract(tile, model.means[k], gaps)
            _triangular_squares(model.roots[k], gaps, out[k])
        else:
            _diagonal_squares(tile, model.means[k], model.roots[k, 0], out[k])
        constant = model.constants[k]
        for row in range(TILE):
            out[k, row] = constant - 0.5 * out[k, row]


@allocating_kernel
def _log_densities(model: Gaussians, tiles: Floats) -> Floats:
    count, width = model.means.shape
    gaps, logs = aligned_zeros(width * TILE).reshape(width, TILE), np.empty((count, TILE))
    out = np.empty((len(tiles) * TILE, count))
    for tile in range(len(tiles)):
        _tile_densities(model, tiles[tile], gaps, logs)
        for row in range(TILE):
            for k in range(count):
                out[tile * TILE + row, k] = logs[k, row]
    return out


@helper
def _share_out(logs: Floats, weight: Floats, top: Floats, total: Floats) -> float:
    """Turn log densities into weighted responsibilities, and give the log likelihood."""
    for row in range(TILE):
        top[row], total[row] = logs[0, row], 0.0
    for k in range(1, len(logs)):
        for row in range(TILE):
            top[row] = scalar.maximum(top[row], logs[k, row])
    for k in range(len(logs)):
        for row in range(TILE):
            gap = logs[k, row] - top[row]
            share = scalar.exp(scalar.maximum(gap, _LEAST_EXPONENT))
            logs[k, row] = share = scalar.where(gap < _LEAST_EXPONENT, 0.0, share)
            total[row] += share
    for row in range(TILE):
        top[row] = weight[row] * (top[row] + scalar.log(total[row]))
        total[row] = weight[row] / total[row]
    for k in range(len(logs)):
        for row in range(TILE):
            logs[k, row] *= total[row]
    return _total(top)


@helper
def _total(values: Floats) -> float:
    total = broadcast(0.0)
    for row in range(0, TILE, LANES):
        total += load(values, (row,))
    return float(lane_sum(total))


@helper
def _add_products(weighted: Floats, gaps: Floats, spare: Floats, out: Floats) -> None:
    """Add the lower triangle of `weighted @ gaps.T`, four rows by two columns at a time."""
    zero = broadcast(0.0)
    for i in range(0, len(gaps), 4):
        for j in range(0, i + 4, 2):
            left = right = (zero, zero, zero, zero)
            for row in range(0, TILE, LANES):
                four = (
                    load(weighted, (i, row)), load(weighted, (i + 1, row)),
                    load(weighted, (i + 2, row)), load(weighted, (i + 3, row)),
                )  # fmt: skip
                left = _four_more(left, four, load(gaps, (j, row)))
                right = _four_more(right, four, load(gaps, (j + 1, row)))
            v = transpose(left + right)
            store(spare, (0,), ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7])))
            for k in range(4):
                out[i + k, j] += spare[k]
                out[i + k, j + 1] += spare[4 + k]


@helper
def _add_moments(tile: Floats, mean: Floats, shares: Floats, work: Floats, sums: Floats) -> None:
    is_full, zero, gaps, weighted = len(sums) > 3, broadcast(0.0), work[0], work[1]
    for column in range(len(tile)):
        centre, first, second = broadcast(mean[column]), zero, zero
        for row in range(0, TILE, LANES):
            gap = load(tile, (column, row)) - centre
            own = gap * load(shares, (row,))
            first += own
            if is_full:
                store(gaps, (column, row), gap)
                store(weighted, (column, row), own)
            else:
                second = fma(own, gap, second)
        sums[1, column] += lane_sum(first)
        if not is_full:
            sums[2, column] += lane_sum(second)
    if is_full:
        _add_products(weighted, gaps, work[2, 0], sums[2:])


@allocating_kernel
def expected_moments(model: Gaussians, tiles: Floats, weight: Floats, labels: Floats) -> Floats:
    """The E step and the M step's sums in one pass. Given `labels`, they replace the E step.

    For each component, row 0 holds its weight, and for the first also the log likelihood. Row 1
    holds the sums about its anchor, and the rest their products or squares.
    """
    count, height, width = model.roots.shape
    sums = np.zeros((count, 2 + height, width))
    work = aligned_zeros(3 * width * TILE).reshape(3, width, TILE)
    shares = aligned_zeros((count + 2) * TILE).reshape(count + 2, TILE)
    for tile in range(len(tiles)):
        if len(labels):
            for k in range(count):
                for row in range(TILE):
                    shares[k, row] = weight[tile, row] if labels[tile, row] == k else 0.0
        else:
            _tile_densities(model, tiles[tile], work[0], shares)
            sums[0, 0, 1] += _share_out(
                shares[:count], weight[tile], shares[count], shares[count + 1]
            )
        for k in range(count):
            own = _total(shares[k])
            if own > 0:
                sums[k, 0, 0] += own
                _add_moments(tiles[tile], model.anchors[k], shares[k], work, sums[k])
    for k in range(count):
        for i in range(height):
            for j in range(i):
                sums[k, 2 + j, i] = sums[k, 2 + i, j]
    return sums
