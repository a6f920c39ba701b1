"""The row functions of linear models. A family's own functions serve as they are."""

from typing import Any

import numpy as np

from surefit._chunks.device import instead_of
from surefit._data.device import OnDevice, to_host
from surefit._design.device import Block, Columns, DeviceDesign, Found, affine
from surefit._engines.losses import single as losses
from surefit._engines.losses import softmax
from surefit._engines.squares.spectrum import Spectrum
from surefit._engines.uncertainty import meat
from surefit._types import Floats


def _weighed(block: Block, values: OnDevice) -> OnDevice:
    return values if block.weight is None else values * block.weight


@instead_of(losses._squared_rows)
def _squared_rows(block: Block) -> Found:
    device, xp = block.device, block.device.xp
    centre_and_factor = device.put(block.parameters.reshape(2, -1, 1))
    residual = (block.values - centre_and_factor[0, ...]) * centre_and_factor[1, ...] - block.eta
    score, weight = _weighed(block, residual), _weighed(block, xp.ones_like(residual[:1, :]))
    curvature = None if block.weight is None else weight
    return Found(score, curvature, xp.sum(score * residual, axis=1), weight)


@instead_of(losses._FamilyRows)
def _family_rows(block: Block) -> Found:
    xp, (parameter, is_observed) = block.device.xp, block.parameters.tolist()
    family = block.function._family  # type: ignore[attr-defined]
    terms = family.terms_function(xp, block.values[:1, :], block.eta, parameter)
    information = terms.observed if is_observed else terms.expected
    found = xp.concat([terms.score, information, terms.deviance, terms.pearson])
    if block.weight is not None:  # a row of no weight may lie outside the family's range
        found = xp.where(block.weight > 0, found * block.weight, 0.0)
    return Found(found[:1, :], found[1:2, :], xp.sum(found[2:, :], axis=1), found[1:2, :])


@instead_of(losses._times_weight)
def _times_weight(block: Block) -> Found:
    return Found(block.values[:1, :] * block.eta)


def _pairs(block: Block, count: int) -> list[OnDevice]:
    """The two outputs of each Gram matrix: all pairs, or each with itself."""
    is_own = block.plan.n_grams == count
    return list(map(block.device.put, np.diag_indices(count) if is_own else np.tril_indices(count)))


@instead_of(softmax._softmax_rows)
def _softmax_rows(block: Block) -> Found:
    device, xp, count = block.device, block.device.xp, block.eta.shape[0]
    eta = xp.concat([xp.zeros_like(block.eta[:1, :]), block.eta])
    eta = eta + block.values[1:, :] if block.values.shape[0] > 1 else eta
    logs = log_shares(xp, eta)
    is_own = block.values[:1, :] == device.doubles(device.arange(count + 1))[:, None]
    probability, curvature = xp.exp(logs[1:, :]), None
    if block.plan.n_grams:
        first, second = _pairs(block, count)
        others = device.doubles(first == second)[:, None] - xp.take(probability, second, axis=0)
        curvature = _weighed(block, xp.take(probability, first, axis=0) * others)
    deviance = -2 * xp.sum(_weighed(block, xp.where(is_own, logs, 0.0)))
    score = _weighed(block, device.doubles(is_own[1:, :]) - probability)
    return Found(score, curvature, xp.reshape(deviance, (1,)), probability)


def log_sums(xp: Any, logs: OnDevice) -> OnDevice:
    """The logarithm of the sum of the exponentials down each column."""
    top = xp.max(logs, axis=0)
    return top + xp.log(xp.sum(xp.exp(logs - top), axis=0))


def log_shares(xp: Any, logs: OnDevice) -> OnDevice:
    shifted = logs - xp.max(logs, axis=0)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=0))


@instead_of(softmax._times_covariance)
def _times_covariance(block: Block) -> Found:
    mean = block.device.xp.sum(block.values * block.eta, axis=0)
    return Found(_weighed(block, block.values * (block.eta - mean)))


@instead_of(meat._score_products)
def _score_products(block: Block) -> Found:
    xp, (first, second) = block.device.xp, _pairs(block, block.values.shape[0])
    return Found(None, xp.take(block.values, first, axis=0) * xp.take(block.values, second, axis=0))


@instead_of(Spectrum._left_out_sums)
def _left_out_sums(
    spectrum: Spectrum, design: DeviceDesign, loss: Any, left_out: Floats, inverses: Floats
) -> Floats:
    device, xp, columns = design.dense.device, design.dense.device.xp, Columns(design)
    axes, by_alpha = columns.spread(spectrum._axes), device.put(inverses.T)
    products, units = device.put(spectrum.products), (1 / np.array(loss.factor)).tolist()
    targets = device.put(loss.targets().reshape(len(units), -1) - spectrum._levels[:, None])
    weights, sums = device.put(loss.row_weights), device.zeros(2, inverses.shape[1])
    removed = device.put(left_out)
    for span, block in columns.blocks(len(inverses) + 4 * inverses.shape[1]):
        z, weight = affine(axes, block), weights[span]
        leverage = by_alpha @ (z * z) + design.has_intercept / spectrum.weight
        room = xp.maximum(1 - leverage * removed[span], 1e-12)
        squares = sum(
            ((targets[t, span] - (by_alpha * products[t, :]) @ z) * unit / room) ** 2 / len(units)
            for t, unit in enumerate(units)
        )
        sums = sums + xp.stack([squares @ weight, (squares * squares) @ weight])
    return np.array(to_host(sums))
