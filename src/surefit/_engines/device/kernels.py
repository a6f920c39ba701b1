"""Kernel matrices that are made, factorised and multiplied on a device, and never leave it."""

import math
from typing import Any

import numpy as np

from surefit._data.device import Device, OnDevice, to_host
from surefit._design.device import cholesky, solve_triangular
from surefit._engines.distances.measures import DOT, EXPANDED, MANHATTAN
from surefit._engines.kernels.matrices import CompiledColumns
from surefit._engines.kernels.program import POWER, ROOT_DECAY, WAVE
from surefit._types import Floats
from surefit.errors import DataError


class DeviceColumns:
    """A kernel's program, with its second argument fixed at some dense points."""

    def __init__(self, device: Device, columns: CompiledColumns) -> None:
        self._device, self._program = device, columns.program.tolist()
        self._points = device.put(columns._points)

    def _measure(self, kind: int, rows: OnDevice) -> OnDevice:
        xp, points = self._device.xp, self._points
        if kind == DOT:
            return rows @ points.T
        if kind == EXPANDED:
            sizes = xp.sum(rows * rows, axis=1)[:, None] + xp.sum(points * points, axis=1)
            return xp.maximum(sizes - 2 * (rows @ points.T), 0.0)
        gaps = (rows[:, j, None] - points[:, j] for j in range(points.shape[1]))
        return sum(xp.abs(gap) if kind == MANHATTAN else gap * gap for gap in gaps)

    def _of_block(self, rows: OnDevice) -> OnDevice:
        xp, total, product = self._device.xp, 0.0, 1.0
        for kind, shape, rate, c0, c1, c2, c3, ends_product in self._program:
            r = rate * self._measure(int(kind), rows)
            if shape == WAVE:
                product = product * c0 * xp.sin(r + math.pi / 4)
            elif shape == POWER:
                product = product * c0 * (r + c1) ** int(c2)
            else:
                r = xp.sqrt(r) if shape == ROOT_DECAY else r
                height = c0 + r * (c1 + r * (c2 + r * c3)) if c1 else c0
                product = product * height * xp.exp(-r)
            if ends_product:
                total, product = total + product, 1.0
        return total

    def product(self, rows: OnDevice, coef: OnDevice) -> OnDevice:
        """The rows' kernel matrix times `coef`, in little memory."""
        spans = self._device.spans(rows.shape[0], 4 * self._points.shape[0])
        return self._device.xp.concat([self._of_block(rows[span, :]) @ coef for span in spans])

    def square(self) -> OnDevice:
        xp, count = self._device.xp, self._points.shape[0]
        spans = self._device.spans(count, 4 * count)
        matrix = xp.concat([self._of_block(self._points[span, :]) for span in spans])
        if not bool(xp.all(xp.isfinite(xp.linalg.diagonal(matrix)))):
            raise DataError("The kernel overflows on these rows. Lower its gamma or its degree.")
        return matrix


class Resident:
    """A matrix on a device, whose products with the host's vectors come back to the host."""

    def __init__(self, device: Device, matrix: OnDevice) -> None:
        self._device, self._matrix = device, matrix

    def __len__(self) -> int:
        return int(self._matrix.shape[0])

    @property
    def T(self) -> "Resident":
        return Resident(self._device, self._matrix.T)

    def __getitem__(self, rows: slice) -> "Resident":
        return Resident(self._device, self._matrix[slice(*rows.indices(len(self))), :])

    def __pow__(self, power: int) -> "Resident":
        return Resident(self._device, self._matrix**power)

    def __matmul__(self, other: Floats) -> Floats:
        return np.array(to_host(self._matrix @ self._device.put(other)))


class DeviceSquare:
    """As `ridge.HostSquare`. Call it inside `device.working()`."""

    def __init__(self, device: Device, columns: CompiledColumns) -> None:
        self._device, self._matrix = device, DeviceColumns(device, columns).square()

    def diagonal(self) -> Floats:
        return np.array(to_host(self._device.xp.linalg.diagonal(self._matrix)))

    def times(self, vector: Floats) -> Floats:
        return Resident(self._device, self._matrix) @ vector

    def _weighed(self, matrix: OnDevice, roots: Floats) -> OnDevice:
        own = self._device.put(roots)
        return matrix if (roots == 1).all() else matrix * own * own[:, None]

    def solve(self, roots: Floats, ridge: float, right: Floats) -> Floats | None:
        device = self._device
        matrix = self._weighed(self._matrix, roots) + float(ridge) * device.eye(len(roots))
        if (lower := cholesky(device, matrix)) is None:
            return None
        half = solve_triangular(device, lower, device.put(right))
        return np.array(to_host(solve_triangular(device, lower.T, half, upper=True)))

    def eigenpairs(self, across: Floats, down: Floats, roots: Floats, ones: Floats) -> Any:
        device, put = self._device, self._device.put
        centred = self._matrix - put(across) - put(down[:, None])
        values, vectors = device.xp.linalg.eigh(self._weighed(centred, roots))
        vectors = vectors - put(ones[:, None]) * (put(ones) @ vectors)
        return np.array(to_host(values)), Resident(device, vectors)
