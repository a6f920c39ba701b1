"""The base of models that see a table as a matrix: numbers, an indicator a level, and text."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from surefit._base.chunked.streamed import read_training
from surefit._base.docstrings import documenting
from surefit._base.embedded_model import PARAMETERS, EmbeddedFit, EmbeddedModel
from surefit._base.embedding import Embedding
from surefit._base.inputs import Inputs, NewRows, Training
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._engines.matrices.chunked import ChunkedMatrix
from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.projection import Projector
from surefit._formula.encoder import Encoder, Product, Run
from surefit._formula.factors import CategoricalVariable
from surefit._formula.text import TextVariable
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.messages import warn
from surefit._runtime.progress import Progress
from surefit._runtime.seeds import generator_of
from surefit._runtime.threads import Jobs
from surefit._saved import record
from surefit._types import Floats, Mask
from surefit.errors import SurefitError, SurefitWarning

document_parameters = documenting(PARAMETERS)


@record
class MatrixFit(EmbeddedFit):
    """Its embedding neither centres nor scales."""


class Lesson(NamedTuple):
    """The training rows, ready for an engine."""

    training: Training
    embedding: Embedding
    matrix: Matrix

    @property
    def encoder(self) -> Encoder:
        return self.embedding.encoder

    @property
    def weight(self) -> Floats | None:
        return self.training.weight

    @property
    def origin(self) -> tuple[Inputs, Embedding]:
        """The first fields of every `MatrixFit`."""
        return self.training.inputs, self.embedding

    @property
    def is_indicator(self) -> Mask:
        """Which columns hold a level, a boolean or a product of those."""
        encoder, table = self.encoder, self.training.sample.table
        is_text = [
            isinstance(term, Product)
            and isinstance(encoder.variables[term.variables[0]], TextVariable)
            for term in encoder.terms
        ]
        counts = np.repeat(is_text, list(map(encoder.term_width, encoder.terms)))
        return np.asarray(~(encoder.has_units(table) | counts) & (table.sparse is None))

    def given_points(self, parameter: str, value: Any, count: int) -> Floats:
        """A parameter that holds rows. A frame with the model's column names is matched by name."""
        if isinstance(value, pd.DataFrame):
            value, names = value.rename(columns=str), list(self.encoder.column_names())
            value = value[names] if set(names) <= set(value.columns) else value
        return given_array(parameter, value, count, self.matrix.width)


class MatrixModel(EmbeddedModel):
    _text_weighting = "counts"
    _streams = True  # whether it can learn from rows in chunks

    def _check_loaded(self) -> None:
        """The record has checked itself."""

    @contextmanager
    def _working(self) -> Iterator[None]:
        with Jobs(self.n_jobs), single_threaded_blas(), Progress(type(self).__name__):
            yield

    def _lesson(self, given: Arguments) -> Lesson:
        training = read_training(self, given) if self._streams else self._read_training(given)
        lesson = self._lesson_of(training)
        if training.streamed is None:
            return lesson
        if training.streamed.device is not None:
            return lesson._replace(matrix=ChunkedMatrix(training.streamed.matrices()))
        parts = training.streamed.of_samples(_training_matrix, lesson.embedding)
        return lesson._replace(matrix=ChunkedMatrix(parts))

    def _lesson_of(self, training: Training) -> Lesson:
        table = training.sample.table
        if training.terms is not None or table.categories or training.text:
            embedding, points = Embedding.learn(training, False, "none")
            self._flag_identifiers(embedding.encoder, training.inputs.n_rows)
            return Lesson(training, embedding, Matrix.of(points))
        width = len(table.names)  # plain numbers are used where they lie
        encoder = Encoder(False, table.names, (), (Run(0, width),))
        embedding = Embedding(encoder, np.zeros(width), np.ones(width), table.sparse is not None)
        return Lesson(training, embedding, Matrix(table.numbers, table.sparse))

    def _flag_identifiers(self, encoder: Encoder, n_rows: int) -> None:
        remedy = "Leave it out" + ", or name it in text= if it is text" * hasattr(self, "text")
        for own in encoder.variables:
            if isinstance(own, CategoricalVariable) and len(own.levels) >= max(0.9 * n_rows, 50):
                warn(
                    f"{own.label!r} has about as many levels as there are rows, and each is "
                    f"matched whole. {remedy}.",
                    SurefitWarning,
                )

    def _new_rows(self, X: Any) -> tuple[NewRows, Matrix]:
        rows = self._read_new_rows(Arguments(X))
        return rows, self._matrix(rows.table)

    def _projected(self, X: Any, projector: Projector) -> Floats:
        with self._working():
            rows = self._read_new_rows(Arguments(X))
            return rows.spread(self._project(rows.table, projector))

    def _scored_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Sample, Matrix]:
        sample = self._read_scored_rows(Arguments(X, y, sample_weight))
        return sample, self._matrix(sample.table)


def _training_matrix(sample: Sample, embedding: Embedding) -> Matrix:
    return embedding.matrix(sample.table, refuse_unseen=True)


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator) or (
        isinstance(random_state, Integral) and int(random_state) >= 0
    ):
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    return np.random.default_rng(generator_of(random_state).randint(2**31))


def given_array(parameter: str, value: Any, *shape: int) -> Floats:
    """A parameter that holds numbers, such as priors or starting centres."""
    try:
        array = np.array(value, np.float64, order="C")
    except (TypeError, ValueError):
        raise SurefitError(f"{parameter}={value!r:.60} must be an array of numbers.") from None
    if array.shape != shape or not np.isfinite(array).all():
        raise SurefitError(
            f"{parameter} must hold finite numbers in shape {shape}, not {array.shape}."
        )
    return array


def given_shares(parameter: str, value: Any, count: int) -> Floats:
    shares = given_array(parameter, value, count)
    if shares.min() < 0 or abs(shares.sum() - 1) > 1e-6:
        raise SurefitError(f"{parameter} must be non-negative and sum to 1, not {shares.sum():g}.")
    return shares
