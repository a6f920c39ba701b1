"""The multinomial loss, with the first class as the reference."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from surefit._chunks.lazy import by_chunk
from surefit._design.sweep import Batch, RowFunction, Rows
from surefit._engines.losses.single import Loss, keep_row_results
from surefit._runtime import scalar
from surefit._runtime.compiling import helper, kernel, summing_kernel
from surefit._types import Floats, Mask


@dataclass
class SoftmaxLoss(Loss):
    """`values[0]` holds each row's class. A cell is a row and one of its other classes.

    Further rows of `values`, if any, are added to each class's predictor: -inf rules a cell out.
    """

    n_classes: int

    @property
    def n_outputs(self) -> int:
        return self.n_classes - 1

    @property
    def n_grams(self) -> int:
        return self.n_classes * (self.n_classes - 1) // 2

    @property
    def function(self) -> RowFunction:
        return _softmax_rows

    @property
    def times_curvature(self) -> RowFunction:
        return _times_covariance

    def intercepts(self) -> list[Floats]:
        totals = np.bincount(self.values[0].astype(np.intp), self.weight, self.n_classes)
        return [np.log(totals[1:] / totals[0])]

    @property
    def can_separate(self) -> bool:
        return True

    @by_chunk
    def margins(self, eta: Floats) -> Floats:
        own = (self.values[0].astype(np.intp), np.arange(eta.shape[1]))
        by_class = np.vstack([np.zeros(eta.shape[1]), eta])
        margins: Floats = by_class[own] - by_class
        margins[own] = np.nan
        if len(self.values) > 1:
            margins[np.isinf(self.values[1:])] = np.nan
        return margins

    def limiting_margins(self, gap: float) -> float:
        return -math.log(gap)

    def without(self, cells: Mask) -> Self:
        shifts = np.where(cells, -np.inf, self.values[1:] if len(self.values) > 1 else 0.0)
        return dataclasses.replace(self, values=np.vstack([self.values[0], shifts]))


@helper
def _shift_by_largest(rows: Rows, first: int, count: int, batch: Batch) -> None:
    """Put each class's predictor, less the row's largest, in the first rows of `scratch`."""
    n_classes = len(batch.eta) + 1
    largest = batch.scratch[n_classes]
    for row in range(count):
        largest[row] = -np.inf
    for k in range(n_classes):
        shifted, eta = batch.scratch[k], batch.eta[max(k - 1, 0)]
        for row in range(count):
            shifted[row] = eta[row] if k else 0.0
        if len(rows.values) > 1:
            for row in range(count):
                shifted[row] += rows.values[k + 1, first + row]
        for row in range(count):
            largest[row] = scalar.maximum(shifted[row], largest[row])
    for k in range(n_classes):
        for row in range(count):
            batch.scratch[k, row] -= largest[row]


@RowFunction
@summing_kernel
def _softmax_rows(rows: Rows, first: int, count: int, batch: Batch) -> None:
    n_classes, y, weight = len(batch.eta) + 1, rows.values[0, first:], batch.weight
    _shift_by_largest(rows, first, count, batch)
    normaliser, log_likelihood = batch.scratch[n_classes], 0.0
    for row in range(count):
        normaliser[row] = 0.0
    for k in range(n_classes):
        share = batch.scratch[k]
        for row in range(count):
            log_likelihood += scalar.where(y[row] == k, weight[row] * share[row], 0.0)
            share[row] = scalar.exp(share[row])
            normaliser[row] += share[row]
    for row in range(count):
        log_likelihood -= weight[row] * scalar.log(normaliser[row])
    batch.totals[0] -= 2.0 * log_likelihood
    probability = batch.scratch[1:n_classes]
    for k in range(n_classes - 1):
        for row in range(count):
            probability[k, row] /= normaliser[row]
            batch.score[k, row] = weight[row] * ((y[row] == k + 1) - probability[k, row])
    if len(batch.curvature):
        _fill_covariances(probability, weight, count, batch.curvature)
    keep_row_results(rows, first, count, batch.score, probability)


@helper
def _fill_covariances(probability: Floats, weight: Floats, count: int, out: Floats) -> None:
    """Row by row of the lower triangle; only the diagonal if `out` has a row for each output."""
    pair = 0
    for k in range(len(probability)):
        for other in range(k if len(out) == len(probability) else 0, k + 1):
            same = 1.0 if other == k else 0.0
            for row in range(count):
                out[pair, row] = (
                    weight[row] * probability[k, row] * (same - probability[other, row])
                )
            pair += 1


@RowFunction
@kernel
def _times_covariance(rows: Rows, first: int, count: int, batch: Batch) -> None:
    mean = batch.scratch[0]
    for row in range(count):
        mean[row] = 0.0
    for k in range(len(batch.eta)):
        probability = rows.values[k, first:]
        for row in range(count):
            mean[row] += probability[row] * batch.eta[k, row]
    for k in range(len(batch.eta)):
        probability, weight = rows.values[k, first:], batch.weight
        for row in range(count):
            batch.score[k, row] = weight[row] * probability[row] * (batch.eta[k, row] - mean[row])
