"""Training rows that stay on their device, as an estimator sees them."""

from dataclasses import replace
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np

from surefit._base.chunked.streamed import Streamed, _design_of, _training_of
from surefit._base.chunked.survey import _notable_rows
from surefit._base.estimator import Estimator
from surefit._base.inputs import Training
from surefit._base.roles import Arguments, Vector
from surefit._base.sample import Sample
from surefit._base.scores import class_codes
from surefit._chunks.device import DeviceChunk, DeviceStream
from surefit._chunks.lazy import Chunked, each
from surefit._data.columns import as_categories
from surefit._data.device import DeviceNumbers
from surefit._data.sources import DeviceSource
from surefit._design.design import Design
from surefit._design.device import ResidentDesign
from surefit._engines.device.matrices import DeviceMatrix
from surefit._engines.matrices.matrix import Matrix
from surefit._formula.encoder import Encoder
from surefit._types import Floats, Integers

# Newton's method starts from a fit to a sample, which is on the device too.
_LEAST_SAMPLE_ROWS, _SAMPLE_ROWS_A_COLUMN, _LEAST_STRIDE = 8192, 200, 8


def read_on_device(model: Estimator, given: Arguments) -> Training:
    """The rows are copied to the host if they need a formula, repairs or a splitter, or are few."""
    model._check_reading()
    source = DeviceSource.of(given.X)
    is_plain = model.formula is None and model.missing == "error"
    is_plain &= isinstance(getattr(model, "cv", None), Integral | None)
    if source is None or not is_plain or source.n_rows <= len(source.names) + 1:
        return model._read_training(given)
    training = model._read_table(given._replace(X=source))
    if training.sample.table.n_rows <= len(source.names) + 1:  # after those of no weight have gone
        return model._read_training(given)
    training.streamed = Resident(model, training)
    return training


class Resident(Streamed):
    """The training's `sample` has every row, with its vectors on the host."""

    def __init__(self, model: Estimator, training: Training) -> None:
        sample, source = training.sample, training.source
        self._held, self.device = training, source.device
        some = _rows_of(sample, _sampled_rows(sample, hasattr(model, "class_weight")))
        whole, held = (
            DeviceChunk((source,), 0, own.table.n_rows, own is some, device=self.device, sample=own)
            for own in (sample, some)
        )
        self.stream = DeviceStream(whole, held)
        self._chunks, self.sizes = Chunked(self.stream), [(whole.n_rows, source.n_rows)]
        self.samples = each(attrgetter("sample"), self._chunks)
        self.weight = None if sample.weight is None else self.of_samples(attrgetter("weight"))

    def trainings(self, *columns: str) -> Any:
        return each(_training_of, self._held.inputs, self._chunks, self.samples)

    def class_totals(self, classes: Any) -> Floats:
        sample = self._held.sample
        return np.asarray(np.bincount(class_codes(sample, classes), sample.weight), np.float64)

    def design(self, encoder: Encoder) -> Design:
        return ResidentDesign(self.of_samples(_design_of, encoder), sample_has_ranges=True)

    def matrices(self) -> Any:
        return each(_matrix_of, self._chunks)


def _matrix_of(chunk: DeviceChunk) -> Matrix:
    """Of the sample, engines ask only the kind and the ranges."""
    numbers: DeviceNumbers = chunk.sample.table.numbers
    if not chunk.is_sample:
        return DeviceMatrix(numbers)
    matrix = Matrix.of(np.broadcast_to(numbers.scan().found[0], (chunk.n_rows, numbers.width)))
    matrix.numbers._scan = numbers.scan()
    return matrix


def _sampled_rows(sample: Sample, has_classes: bool) -> Integers:
    """Evenly spaced ones, and one with each class or with each end of the response."""
    n_rows, width = sample.table.n_rows, sample.table.numbers.width
    wanted = max(_LEAST_SAMPLE_ROWS, _SAMPLE_ROWS_A_COLUMN * width) if sample.responses else 1
    rows: list[Integers] = [np.arange(0, n_rows, max(n_rows // wanted, _LEAST_STRIDE))]
    for own in sample.responses:
        rows.append(_notable_rows(as_categories(own.column) if has_classes else own.column.values))
    return np.unique(np.concatenate(rows))


def _rows_of(sample: Sample, rows: Integers) -> Sample:
    table = sample.table.take(rows)
    table.numbers._scan = sample.table.numbers.scan()
    responses = [Vector(own.label, own.column.take(rows)) for own in sample.responses]
    roles = {name: getattr(sample, name) for name in ("weight", "offset", "exposure")}
    taken: Any = {name: None if own is None else own[rows] for name, own in roles.items()}
    return replace(sample, table=table, responses=responses, **taken)
