"""The pass over a dense design, in the operations of the array API.

It makes one transfer to the device, of the coefficients, and one back, of the sums.
"""

import copy
import importlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from surefit._chunks.device import device_version, instead_of
from surefit._data.device import Device, DeviceNumbers, OnDevice, to_host
from surefit._data.numbers import Numbers
from surefit._design.chunked import ChunkedDesign
from surefit._design.design import Design, Sums, as_matrix
from surefit._design.sweep import (
    NO_MATRIX,
    NO_ROWS,
    Plan,
    RowFunction,
    Rows,
    keep_predictors,
    weigh_rows,
)
from surefit._linalg.cholesky import InverseRoot, factorise
from surefit._types import Floats, Integers

_LEAST_PANEL_COLUMNS, _MOST_PANELS = 128, 8
_LEAST_DEVICE_ORDER = 400  # a smaller matrix is factorised sooner than it is sent
_SAFE_FACTORS = 2.0**-200, 2.0**200


class Block(NamedTuple):
    """A row function's view of some rows. Arrays have a column for each, as in a `Batch`."""

    device: Device
    function: RowFunction
    plan: Plan
    parameters: Floats
    eta: OnDevice  # None without coefficients
    values: OnDevice
    weight: OnDevice  # None for ones


class Found(NamedTuple):
    """What a row function makes of a `Block`."""

    score: OnDevice = None
    curvature: OnDevice = None  # None for ones
    totals: OnDevice = None
    state: OnDevice = None  # which follows the scores in `Rows.out`


@instead_of(keep_predictors)
def _keep_predictors(block: Block) -> Found:
    return Found(state=block.eta)


@instead_of(weigh_rows)
def _weigh_rows(block: Block) -> Found:
    if block.weight is None:
        return Found(block.values)
    score = None if block.values is None else block.values * block.weight
    return Found(score, block.weight[None, :])


class Columns:
    """How a design's columns come from the matrix, which is copied only if it must be shifted.

    Its *own* columns are the matrix's, the derived ones, and then the ones. Factors are powers of
    two, so they are applied to coefficients and sums instead of rows.
    """

    def __init__(self, design: "DeviceDesign") -> None:
        blocks, device, width = design._blocks, design.dense.device, design.dense.width
        centre, factor = blocks.affine[:, :width]
        self._numbers, self._xp, n_slots = design.dense, device.xp, blocks.affine.shape[1]
        self._centre = device.put(centre) if centre.any() else None
        self._factor = self._recipes = None
        if ((factor > 0) & (factor.clip(*_SAFE_FACTORS) != factor)).any():  # squares could overflow
            self._factor, factor = device.put(factor), np.ones(width)
        if n_derived := blocks.recipes.shape[1]:
            recipes = blocks.recipes[: width + 1] * np.append(factor, 1)[:, None]
            self._recipes = device.put(recipes)
        self.scale = np.r_[factor, np.ones(n_derived + 1)]
        by_slot = np.zeros(n_slots + n_derived, np.intp)
        by_slot[np.r_[:width, n_slots : len(by_slot), width]] = np.arange(len(self.scale))
        self.own = by_slot[design.slots]  # of each of the design's

    def blocks(self, extra_cells: int = 0) -> Iterator[tuple[slice, OnDevice]]:
        """Of the own columns but the ones, unscaled."""
        for span, block in self._numbers.each_block(len(self.scale) + extra_cells):
            block = block if self._centre is None else block - self._centre
            block = block if self._factor is None else block * self._factor
            if self._recipes is not None:
                derived = block @ self._recipes[:-1, :] + self._recipes[-1, :]
                block = self._xp.concat([block, derived], axis=1)
            yield span, block

    def spread(self, coef: Floats) -> OnDevice:
        """The design's coefficients, for the own columns."""
        own = np.zeros((len(coef), len(self.scale)))
        own[:, self.own] = coef
        return self._numbers.device.put(own * self.scale)


def affine(coef: OnDevice, block: OnDevice) -> OnDevice:
    """(output, row), where the last coefficient is that of the ones."""
    return coef[:, :-1] @ block.T + coef[:, -1:]


def _level(coef: OnDevice, block: OnDevice) -> OnDevice:
    return coef[:, -1:] + 0 * block[:, :1].T


class _Totals:
    """The sums of one pass, which stay on the device until it ends."""

    def __init__(self, device: Device, plan: Plan, width: int) -> None:
        self._device, self._plan = device, plan
        count = min(max(width // _LEAST_PANEL_COLUMNS, 1), _MOST_PANELS)
        step = -(-width // (16 * count)) * 16
        self._panels = [slice(start, min(start + step, width)) for start in range(0, width, step)]
        self._sums: dict[Any, OnDevice] = {}

    def _add(self, key: Any, part: OnDevice) -> None:
        self._sums[key] = self._sums[key] + part if key in self._sums else part

    def add(self, block: OnDevice, found: Found) -> None:
        xp, plan = self._device.xp, self._plan
        vectors, weights = [found.score] if plan.n_scores else [], found.curvature
        if plan.n_grams:  # their products with the ones share the gradient's reading of the block
            vectors.append(
                self._device.zeros(1, block.shape[0]) + 1 if weights is None else weights
            )
        if vectors:
            stacked = xp.concat(vectors) if vectors[1:] else vectors[0]
            sums = [stacked @ block, xp.sum(stacked, axis=1, keepdims=True)]
            self._add("vectors", xp.concat(sums, axis=1))
        if plan.n_totals:
            self._add("totals", found.totals)
        if plan.diagonal_only and weights is None:
            self._add("squares", xp.linalg.vector_norm(block, axis=0)[None, :] ** 2)
        elif plan.diagonal_only:
            self._add("squares", weights @ (block * block))
        for k in range(0 if plan.diagonal_only else plan.n_grams):
            for panel in self._panels:  # the matrix is symmetric, so each needs only later columns
                left = block[:, panel] if weights is None else block[:, panel] * weights[k, :, None]
                self._add((k, panel.start), left.T @ block[:, panel.start :])

    def _gram(self, k: int) -> OnDevice:
        device, xp = self._device, self._device.xp
        ones = self._sums["vectors"][self._plan.n_scores + k, :, None]
        panels = [
            xp.concat([device.zeros(p.stop - p.start, p.start), self._sums[k, p.start]], axis=1)
            for p in self._panels
        ]
        upper = xp.concat([xp.concat([*panels, device.zeros(1, ones.shape[0] - 1)]), ones], axis=1)
        order = device.arange(ones.shape[0])
        return xp.where(order[:, None] <= order, upper, upper.T)

    def fetched(self, columns: Columns) -> Sums:
        device, xp, (n_scores, n_grams, *_) = self._device, self._device.xp, self._plan
        own, scale = columns.own, columns.scale[columns.own]
        vectors = (
            self._sums["vectors"] if n_scores + n_grams else device.zeros(0, len(columns.scale))
        )
        if self._plan.diagonal_only:
            grams = xp.concat([self._sums["squares"], vectors[n_scores:, -1:]], axis=1)
        elif n_grams:
            picks, sizes = device.put(own), device.put(scale)
            grams = xp.stack([self._gram(k) for k in range(n_grams)])
            grams = xp.take(xp.take(grams, picks, axis=1), picks, axis=2) * (sizes[:, None] * sizes)
        else:
            grams = device.zeros(0, len(own), len(own))
        vectors, grams, totals = device.fetch(
            vectors, grams, self._sums.get("totals", device.zeros(0))
        )
        grams = grams.take(own, axis=1) * scale**2 if self._plan.diagonal_only else grams
        return Sums(vectors[:n_scores].take(own, axis=1) * scale, grams, totals)


class DeviceDesign(Design):
    dense: DeviceNumbers

    def __init__(self, dense: DeviceNumbers, cells: Integers) -> None:
        super().__init__(Numbers(0, [np.empty((0, dense.width))]), cells)
        self.dense, self.n_rows = dense, dense.n_rows

    def take(self, rows: Integers) -> Self:
        part = copy.copy(self)
        part.n_rows, part.dense = len(rows), self.dense.take(rows)
        part._blocks = self._blocks._replace(affine=self._blocks.affine.copy())
        return part

    def sweep(self, function: RowFunction, rows: Rows, coef: Floats, plan: Plan) -> Sums:
        device, version = (
            self.dense.device,
            device_version(function) or device_version(type(function)),
        )
        if coef.size != len(coef) * self.n_columns:
            raise ValueError(f"Expected {self.n_columns} coefficients, not {coef.shape[1]}.")
        with device.working():
            columns, kept = Columns(self), []
            own = columns.spread(coef) if len(coef) else None
            # A fit starts with no slopes, and then its predictors need no reading of the rows.
            is_flat = not coef[:, columns.own < len(columns.scale) - 1].any() if len(coef) else True
            arrays = [device.keep(array) if len(array) else None for array in rows[:3]]
            totals = _Totals(device, plan, len(columns.scale) - 1)
            for span, block in columns.blocks(8 * len(coef) + plan.n_grams):
                values, weight, offset = (None if a is None else a[..., span] for a in arrays)
                eta = None if own is None else (_level if is_flat else affine)(own, block)
                eta = eta if eta is None or offset is None else eta + offset
                found = version(Block(device, function, plan, rows.parameters, eta, values, weight))
                totals.add(block, found)
                if len(rows.out):
                    results = [part for part in (found.score, found.state) if part is not None]
                    kept.append(device.xp.concat(results)[: len(rows.out), :])
            if kept:
                rows.out[:] = to_host(device.xp.concat(kept, axis=1))
            return totals.fetched(columns)

    def moments(self, weight: Floats | None) -> tuple[Floats, Floats]:
        if weight is not None:
            return super().moments(weight)
        rows = NO_ROWS._replace(values=as_matrix(np.ones(self.n_rows)))
        sums = self.sweep(weigh_rows, rows, NO_MATRIX, Plan(1, 1, diagonal_only=1))
        return sums.gradient[0] / self.n_rows, sums.grams[0] / self.n_rows

    def quadratic_forms(self, matrix: Floats) -> Floats:
        device, found = self.dense.device, []
        with device.working():
            columns = Columns(self)
            own = np.zeros((len(columns.scale), len(matrix)))
            own[columns.own] = matrix
            table = columns.spread(own * columns.scale[:, None])
            for _, block in columns.blocks(2 * len(own)):
                products = affine(table, block)
                found.append(device.xp.sum(products[:-1, :] * block.T, axis=0) + products[-1, :])
            return np.array(to_host(device.xp.concat(found)))

    def visit(self, function: RowFunction, rows: Rows, start: int, stop: int) -> None:
        """The array API cannot add into groups, so these rows visit the host."""
        numbers = self.dense.take(np.arange(start, stop)).on_host()
        part = Design(numbers, self.cells)._with(
            self.slots, self._blocks._replace(dense=numbers.layout)
        )
        part.visit(
            function, rows._replace(values=as_matrix(rows.values[:, start:stop])), 0, stop - start
        )


instead_of(Design.sweep)(lambda design, *arguments: design.sweep(*arguments))
instead_of(Design.take)(DeviceDesign.take)


def dense_design(numbers: Numbers, cells: Integers) -> Design:
    """Wherever the numbers are."""
    return (
        DeviceDesign(numbers, cells)
        if isinstance(numbers, DeviceNumbers)
        else Design(numbers, cells)
    )


class ResidentDesign(ChunkedDesign):
    """What a solver sees of a device's one chunk."""

    dense: DeviceNumbers
    row_work = Design.row_work

    def factorise(self, matrix: Any, least_pivot: float) -> InverseRoot:
        """The host takes over if a column must be passed over."""
        device, xp = self.dense.device, self.dense.device.xp
        if len(matrix) >= _LEAST_DEVICE_ORDER:
            with device.working():
                if (lower := cholesky(device, device.put(matrix))) is not None:
                    root = xp.tril(solve_triangular(device, lower, device.eye(len(matrix))))
                    sizes = (root * root) @ device.put(matrix.diagonal())
                    root, sizes = device.fetch(root, sizes)
                    if (root.diagonal() ** -2.0 > least_pivot * matrix.diagonal()).all():
                        return InverseRoot(root, sizes, float(sizes.max()))
        return factorise(matrix, least_pivot)


def cholesky(device: Device, matrix: OnDevice) -> OnDevice:
    """The lower factor. If there is none, some libraries raise, and others fill it with NaN."""
    try:
        lower = device.xp.linalg.cholesky(matrix)
    except (RuntimeError, np.linalg.LinAlgError):
        return None
    return lower if bool(device.xp.all(device.xp.linalg.diagonal(lower) > 0)) else None


def solve_triangular(
    device: Device, matrix: OnDevice, right: OnDevice, upper: bool = False
) -> OnDevice:
    """The array API has only the general solver, so use the library's own where it has one."""
    library = type(matrix).__module__.partition(".")[0]
    if hasattr(device.xp.linalg, "solve_triangular"):
        return device.xp.linalg.solve_triangular(matrix, right, upper=upper)
    if module := {"cupy": "cupyx.scipy.linalg", "jaxlib": "jax.scipy.linalg"}.get(library):
        return importlib.import_module(module).solve_triangular(matrix, right, lower=not upper)
    return device.xp.linalg.solve(matrix, right)
