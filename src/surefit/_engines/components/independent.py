"""The rotation of whitened rows that is most likely to make them independent.

A source's log density is `-y^2 / 2 - log cosh(y)` if it is super-Gaussian, and with a plus if it is
sub-Gaussian, as the rows decide. Fixed-point steps find the optimum's neighbourhood; preconditioned
L-BFGS over rotations (Picard-O) then converges even where the sources are not quite independent.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from surefit._runtime import scalar
from surefit._runtime.compiling import summing_kernel
from surefit._runtime.progress import report
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats

_BLOCK_ROWS = 1000  # a product of this many numbers up to 2 is finite
_MOST_FIXED_POINT_STEPS = 12
_LEAST_SAMPLED_ROWS = 5_000
_SAMPLED_ROWS_A_SOURCE = 300
_MEMORY = 7
_LEAST_CURVATURE = 1e-2
_HALVINGS = 10


class Whitened(NamedTuple):
    rows: Floats  # (row, column)
    weight: Floats  # empty if equal
    total: float


class Point(NamedTuple):
    rotation: Floats
    contrasts: Floats  # each source's mean log cosh
    products: Floats  # (i, j): the mean of tanh(y_i) y_j
    slopes: Floats  # the mean of tanh'(y_i)

    @property
    def stabilities(self) -> Floats:
        """Above zero for a super-Gaussian source, and below for a sub-Gaussian one."""
        return self.slopes - self.products.diagonal()

    @property
    def signs(self) -> Floats:
        return np.where(self.stabilities < 0, -1.0, 1.0)

    @property
    def gradient(self) -> Floats:
        signed = self.signs[:, None] * self.products
        return (signed - signed.T) / 2


@summing_kernel
def _squash(sources: Floats, weight: Floats, contrasts: Floats, slopes: Floats) -> None:
    """Replace each value by its weighted tanh, and add up log cosh and tanh'."""
    for k in range(len(sources)):
        own, size, product, slope = sources[k], 0.0, 1.0, 0.0
        if len(weight):
            for row in range(len(own)):
                decay = scalar.exp(-2 * abs(own[row]))
                tanh = (1 - decay) / (1 + decay)
                size += weight[row] * (abs(own[row]) + scalar.log(1 + decay))
                slope += weight[row] * (1 - tanh * tanh)
                own[row] = weight[row] * scalar.where(own[row] < 0, -tanh, tanh)
        else:
            for row in range(len(own)):
                decay = scalar.exp(-2 * abs(own[row]))
                tanh = (1 - decay) / (1 + decay)
                size, product, slope = (
                    size + abs(own[row]),
                    product * (1 + decay),
                    slope + 1 - tanh * tanh,
                )
                own[row] = scalar.where(own[row] < 0, -tanh, tanh)
        contrasts[k] += size + scalar.log(product)
        slopes[k] += slope


def evaluate(data: Whitened, rotation: Floats) -> Point:
    (n_rows, count), rows = data.rows.shape, data.rows
    chunks = row_chunks(n_rows, count * (count / 8 + 3), 100_000, _BLOCK_ROWS)

    def of_chunk(start: int) -> Floats:
        sums = np.zeros((count + 2, count))
        for first in range(start, min(start + chunks.step, n_rows), _BLOCK_ROWS):
            own = slice(first, first + _BLOCK_ROWS)
            sources = rotation @ rows[own].T
            _squash(sources, data.weight[own], sums[-2], sums[-1])
            sums[:count] += sources @ rows[own]
        return sums

    sums = ordered_sum(of_chunk, chunks) / data.total
    return Point(rotation, sums[-2], sums[:count] @ rotation.T, sums[-1])


def nearest_rotation(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _direction(point: Point, memory: list[tuple[Floats, Floats]]) -> Floats:
    """L-BFGS's two loops around the Hessian that independent sources would have."""
    sizes, direction, shares = np.abs(point.stabilities), -point.gradient, []
    for step, change in reversed(memory):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction = direction - shares[-1] * change
    direction = direction / np.maximum((sizes + sizes[:, None]) / 2, _LEAST_CURVATURE)
    for (step, change), share in zip(memory, reversed(shares), strict=True):
        direction = direction + (share - np.vdot(change, direction) / np.vdot(step, change)) * step
    return np.asarray(direction)


def _search_line(data: Whitened, point: Point, step: Floats) -> tuple[Point, Floats] | None:
    for _ in range(_HALVINGS):
        found = evaluate(data, scipy.linalg.expm(step) @ point.rotation)
        if point.signs @ (found.contrasts - point.contrasts) < 1e-14 * len(step):  # rounding
            return found, step
        step = step / 2
    return None


def warm_start(data: Whitened, start: Floats, random: np.random.Generator) -> Floats:
    """In a large table, the rotation that a sample of the rows leads to."""
    size = max(_LEAST_SAMPLED_ROWS, _SAMPLED_ROWS_A_SOURCE * len(start))
    if len(data.rows) < 4 * size or len(data.weight):
        return start
    rows = data.rows[np.sort(random.integers(len(data.rows), size=size))]
    rows -= rows.mean(axis=0)
    variances, axes = np.linalg.eigh(rows.T @ rows / size)
    if variances[0] < 0.1:  # it missed the few rows that make up some source
        return start
    sample = Whitened(rows @ ((axes / np.sqrt(variances)) @ axes.T), data.weight, size)
    return find_rotation(sample, start, _MOST_FIXED_POINT_STEPS, 1e-3)[0].rotation


def find_rotation(data: Whitened, start: Floats, max_iter: int, tol: float) -> tuple[Point, int]:
    """The last point, and the steps taken."""
    point, memory = evaluate(data, start), list[tuple[Floats, Floats]]()
    for n_iter in range(max_iter):
        if (size := np.abs(point.gradient).max()) <= tol:
            return point, n_iter
        report("step {}, gradient {:.1e}", n_iter + 1, size)
        if n_iter < _MOST_FIXED_POINT_STEPS:
            turn = nearest_rotation(np.diag(point.slopes) - point.products)
            point = evaluate(data, turn @ point.rotation)
            continue
        if (found := _search_line(data, point, _direction(point, memory))) is None:
            if not memory:
                return point, n_iter
            memory.clear()
            continue
        change = found[0].gradient - point.gradient
        if not np.array_equal(found[0].signs, point.signs):
            memory.clear()
        elif np.vdot(found[1], change) > 0:
            memory = [*memory[1 - _MEMORY :], (found[1], change)]
        point = found[0]
    return point, max_iter
