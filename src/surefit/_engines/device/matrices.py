"""The sums that PCA, k-means and mixtures ask of a matrix."""

from collections.abc import Callable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from surefit._chunks.device import instead_of
from surefit._data.device import DeviceNumbers, OnDevice, to_host
from surefit._engines.clustering.assignment import CHANGES
from surefit._engines.clustering.cloud import Cloud
from surefit._engines.clustering.lloyd import Lloyd
from surefit._engines.components.principal import Rows
from surefit._engines.device.rows import log_sums
from surefit._engines.matrices.matrix import Matrix, Span
from surefit._engines.matrices.moments import Moments, column_moments
from surefit._engines.mixtures import em, tiles
from surefit._types import Floats, Integers


class DeviceMatrix(Matrix):
    numbers: DeviceNumbers

    def __init__(self, numbers: DeviceNumbers) -> None:
        super().__init__(numbers)
        self.device, self.xp = numbers.device, numbers.device.xp

    def block(
        self, rows: Span = slice(None), centre: Floats | None = None, codes: Integers | None = None
    ) -> Floats:
        """On the host, which asks only for samples."""
        some = self.numbers.take(np.arange(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        return Matrix(some.on_host()).block(centre=centre)

    def centred(
        self, centre: Floats, factor: Floats | None = None, row_cells: int = 0
    ) -> Iterator[tuple[slice, OnDevice]]:
        """Blocks of `(X - centre) * factor`, each row of which will make `row_cells` more."""
        shift, scale = self.device.put(centre), None if factor is None else self.device.put(factor)
        for span, block in self.numbers.each_block(2 * self.width + row_cells):
            yield span, block - shift if scale is None else (block - shift) * scale

    def mapped(
        self,
        function: Callable[[OnDevice], OnDevice],
        centre: Floats,
        factor: Floats | None = None,
        row_cells: int = 0,
    ) -> OnDevice:
        """`function` of each block, as `centred` gives them, end to end."""
        parts = [function(block) for _, block in self.centred(centre, factor, row_cells)]
        return self.xp.concat(parts) if parts[1:] else parts[0]

    def weights(self, weight: Floats | None) -> OnDevice:
        """From a vector, or from tiles of one."""
        if weight is None:
            return self.device.zeros(self.n_rows) + 1
        return self.xp.reshape(self.device.keep(weight), (-1,))[: self.n_rows]

    def projected(self, axes: Floats, centre: Floats) -> OnDevice:
        columns = self.device.put(axes.T)
        return self.mapped(lambda block: block @ columns, centre, row_cells=len(axes))


@instead_of(column_moments)
def _column_moments(matrix: DeviceMatrix, weight: Floats | None) -> Moments:
    anchor = matrix.block(np.array([0 if weight is None else weight.argmax()]))
    weights, sums = matrix.weights(weight), matrix.device.zeros(2, matrix.width)
    for span, gaps in matrix.centred(anchor[0]):
        sums = sums + matrix.xp.stack([weights[span] @ gaps, weights[span] @ (gaps * gaps)])
    first, second = to_host(sums)[:, None]
    total = matrix.n_rows if weight is None else weight.sum()
    squares = (second - first * first / total).clip(0)
    return Moments(np.array([total], np.float64), anchor + first / total, squares)


@instead_of(Rows.gram_along)
def _gram_along(rows: Any, axes: Floats, mean: Floats) -> Floats:
    matrix: DeviceMatrix = rows.matrix
    weights, columns = matrix.weights(rows.weight), matrix.device.put(axes.T)
    gram = matrix.device.zeros(len(axes), len(axes))
    for span, block in matrix.centred(mean, rows.factors, len(axes)):
        rotated = block @ columns
        gram = gram + (rotated.T * weights[span]) @ rotated
    return np.array(to_host(gram))


class DeviceCloud:
    def __init__(
        self, matrix: DeviceMatrix, weight: Floats | None, factor: Floats, origin: Floats
    ) -> None:
        self.matrix, self.factor, self.origin = matrix, factor, origin
        self.weight = np.ones(matrix.n_rows) if weight is None else weight

    @cached_property
    def masses(self) -> Floats:
        matrix = self.matrix
        squares = matrix.mapped(lambda z: matrix.xp.sum(z * z, axis=1), self.origin, self.factor)
        return np.asarray(self.weight * to_host(squares))


@instead_of(Cloud)
def _cloud(matrix: Matrix, *arguments: Any) -> Any:
    return (DeviceCloud if isinstance(matrix, DeviceMatrix) else Cloud)(matrix, *arguments)  # type: ignore[arg-type]


@instead_of(Cloud.distinct_rows)
def _distinct_rows(cloud: DeviceCloud, most: int) -> Integers:
    """Products could round equal rows differently, so the keys are plain sums."""
    matrix, xp = cloud.matrix, cloud.matrix.xp
    mix = matrix.device.put(np.random.default_rng(0).normal(size=(2, matrix.width)))
    keys = matrix.mapped(
        lambda z: xp.sum(z[:, None, :] * mix, axis=2), cloud.origin, cloud.factor,
        row_cells=2 * matrix.width,
    )  # fmt: skip
    return np.sort(np.unique(to_host(keys) @ [1, 1j], return_index=True)[1])[:most]


def nearest(xp: Any, block: OnDevice, centres: OnDevice) -> OnDevice:
    """Both are measured from a point among the rows, so the products lose few digits."""
    return xp.argmin(xp.sum(centres * centres, axis=1) / 2 - block @ centres.T, axis=1)


def distances_to(xp: Any, block: OnDevice, centres: OnDevice) -> OnDevice:
    """From differences, since products would lose half the digits of a short distance."""
    return xp.linalg.vector_norm(block[:, None, :] - centres, axis=2)


@instead_of(Lloyd)
class Assigned:
    """Each row with its nearest centre, as after `Lloyd`'s first step."""

    def __init__(self, cloud: DeviceCloud, centres: Floats) -> None:
        self.cloud, matrix, count = cloud, cloud.matrix, len(centres)
        device, xp, weights = matrix.device, matrix.xp, matrix.weights(cloud.weight)
        scaled, numbers = device.put((centres - cloud.origin) * cloud.factor), device.arange(count)
        sums, labels, distances = device.zeros(count, matrix.width + 2), [], []
        for span, block in matrix.centred(cloud.origin, cloud.factor, matrix.width + 3 * count):
            labels.append(nearest(xp, block, scaled))
            gaps = block - xp.take(scaled, labels[-1], axis=0)
            distances.append(xp.sum(gaps * gaps, axis=1))
            members = device.doubles(numbers[:, None] == labels[-1])
            shares = members * weights[span]
            sizes = xp.stack([xp.sum(shares, axis=1), xp.sum(members, axis=1)], axis=1)
            sums = sums + xp.concat([shares @ block, sizes], axis=1)
        self._labels, self._distances = xp.concat(labels), xp.concat(distances)
        found, inertia = device.fetch(sums, weights @ self._distances)
        found[:, :-2] /= cloud.factor
        self.clusters = SimpleNamespace(sums=np.zeros((count, matrix.width + 3)))
        self.clusters.sums[:, :CHANGES] = found
        means = found[:, :-2] / np.where(found[:, -1] > 0, found[:, -2], np.inf)[:, None]
        self._inertia, self._ways = float(inertia), means - (centres - cloud.origin)

    @cached_property
    def labels(self) -> Integers:
        return to_host(self._labels).astype(np.int32)

    def measure(self) -> tuple[Floats, Floats]:
        return to_host(self._distances), self._ways

    def _inertia_and_ways(self) -> tuple[float, Floats]:
        return self._inertia, self._ways


class Densities:
    """A mixture's components, on a matrix's device."""

    def __init__(self, model: tiles.Gaussians, matrix: DeviceMatrix) -> None:
        put, width = matrix.device.put, matrix.width
        self.is_full, self._xp = model.roots.shape[1] > 1, matrix.xp
        self._roots = put(
            model.roots[:, :width, :width].mT if self.is_full else model.roots[..., :width]
        )
        self._means, self._constants = (
            put(model.means[:, None, :width]),
            put(model.constants[:, None]),
        )
        self.row_cells = 4 * len(model.means) * width

    def logs(self, block: OnDevice) -> OnDevice:
        """(component, row)."""
        gaps = block - self._means
        whitened = gaps @ self._roots if self.is_full else gaps * self._roots
        return self._constants - self._xp.sum(whitened * whitened, axis=2) / 2


def log_densities(model: tiles.Gaussians, matrix: DeviceMatrix) -> OnDevice:
    """(component, row)."""
    own = Densities(model, matrix)
    blocks = matrix.numbers.each_block(own.row_cells)
    return matrix.xp.concat([own.logs(block) for _, block in blocks], axis=1)


instead_of(tiles.tiles_of)(lambda matrix: matrix)


@instead_of(em._sums)
def _expected_moments(
    model: tiles.Gaussians, matrix: DeviceMatrix, weight: Floats, labels: Floats
) -> Floats:
    """Laid out as by `tiles.expected_moments`."""
    device, xp, width, count = matrix.device, matrix.xp, matrix.width, len(model.means)
    densities, weights = Densities(model, matrix), matrix.weights(weight)
    anchors, totals = device.put(model.anchors[:, None, :width]), [0.0] * 4
    for span, block in matrix.numbers.each_block(densities.row_cells):
        if len(labels):
            numbers = device.doubles(device.arange(count))[:, None]
            shares, logs = (
                device.doubles(matrix.weights(labels)[span] == numbers),
                0 * weights[span],
            )
        else:
            logs = log_sums(xp, joint := densities.logs(block))
            shares = xp.exp(joint - logs)
        shares, gaps = shares * weights[span], block - anchors
        weighted = gaps * shares[:, :, None]
        squares = weighted.mT @ gaps if densities.is_full else xp.sum(weighted * gaps, axis=1)
        parts = weights[span] @ logs, xp.sum(shares, axis=1), xp.sum(weighted, axis=1), squares
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    likelihood, counts, first, second = device.fetch(*totals)
    sums = np.zeros((count, 2 + model.roots.shape[1], model.roots.shape[2]))
    sums[0, 0, 1], sums[:, 0, 0], sums[:, 1, :width] = likelihood, counts, first
    second = (second + second.mT) / 2 if densities.is_full else second[:, None]
    sums[:, 2 : 2 + second.shape[1], :width] = second
    return sums
