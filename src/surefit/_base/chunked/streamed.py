"""Training rows that stay in their chunks, as an estimator sees them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from surefit._base.chunked.opening import for_workers, open_training
from surefit._base.chunked.survey import RESPONSE, Survey, Surveyor
from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs, Training
from surefit._base.roles import Arguments
from surefit._base.sample import Sample
from surefit._chunks.lazy import Chunk, Chunked, add_up, each, together
from surefit._chunks.opening import collected, is_chunked, place_of
from surefit._chunks.place import Place
from surefit._chunks.stream import Stream
from surefit._data.categories import Categories, Level, categories_from_codes
from surefit._data.columns import Column, as_categories
from surefit._data.device import is_device_array
from surefit._data.profile import _SAMPLED_ROWS, Profile
from surefit._data.scan import _ROW_WEIGHTS, CHECKSUM, LOW, _span_weight
from surefit._data.sources import open_table
from surefit._design.chunked import ChunkedDesign
from surefit._design.design import Design
from surefit._formula.bases import NaturalSpline, OrthogonalPolynomials
from surefit._formula.chunked import exact_polynomials, exact_spline
from surefit._formula.encoder import Encoder, Product
from surefit._formula.factors import CategoricalVariable, NumericVariable, evaluate, learn_variable
from surefit._formula.parsing import Name
from surefit._formula.text import text_from_counts
from surefit._formula.variables import variable
from surefit._runtime.progress import report
from surefit._types import Floats
from surefit.errors import DataError

# The rows that stay in memory. A table no longer than that is simply fitted there.
SAMPLE_ROWS = range(2**11, 2**16)
_SAMPLE_CELLS = 2**21


def read_training(model: Estimator, given: Arguments) -> Training:
    """For a model that can learn from chunks. If it must, `sample` has only some of the rows."""
    if model._on_device and is_device_array(given.X):
        from surefit._base.chunked.on_device import read_on_device

        return read_on_device(model, given)
    if not is_chunked(given.X):
        return model._read_training(given)
    model._check_reading()
    place = place_of(given.X, given[1:])
    if place.is_one_shot:
        raise DataError(
            "X is an iterator, which gives its chunks only once, but a fit reads them several "
            "times. Pass a list, a path, or a function that returns a new iterator."
        )
    source, formula, has_formula = open_training(model, given, place)
    text, width = model._text_columns(source, formula.feature_columns), len(formula.feature_columns)
    size = min(max(_SAMPLE_CELLS // (width or 1), SAMPLE_ROWS.start), SAMPLE_ROWS.stop)
    surveyor = Surveyor(
        for_workers(model),
        formula,
        has_formula,
        text,
        size,
        len(place.pieces()),
        place.selection.names,
    )
    report("checking and counting the rows")
    survey: Survey = place.fold(surveyor.of_chunk, surveyor.merged)
    n_used, n_given = np.sum(survey.counts, axis=0).tolist()
    if not n_used and n_given > size:
        raise DataError("No rows are left: each has a weight of zero, or a value that is missing.")
    if n_given <= size or n_used <= width:
        return model._read_training(Arguments(*collected(place, "A table that is wider than long")))
    training = _read_held(model, place, surveyor.thinned(survey))
    training.inputs.schema.layout = source.names
    return training


def _read_held(model: Estimator, place: Place, survey: Survey) -> Training:
    ((held, ranks),) = survey.held
    try:
        training = model._read_table(Arguments(*held), survey.means())
    except DataError as error:  # counts and positions would be those of the sample
        text = re.sub(r"[\d,]+ ([a-z ]+?)s? \(([^;]*); first at row \d+\)", r"\1s (\2)", str(error))
        where = [label for name, label in survey.blanks.items() if f"Column {name!r}" in text]
        raise DataError(f"In {where[0]}: {text}" if where else text) from None
    stream = Stream(place, survey.sizes, Chunk(held, 0, len(ranks), is_sample=True))
    inputs, random_rows = training.inputs, np.flatnonzero(ranks > 0)
    inputs.n_rows, inputs.n_dropped = stream.n_rows, survey.n_dropped
    source, formula = training.source, bool(inputs.has_formula)
    table = replace(inputs.schema, imputation=None).read(source, not formula)
    least = min(stream.n_rows, _SAMPLED_ROWS)  # which readers of a profile take it to rest on
    random_rows = np.resize(random_rows, max(len(random_rows), least))
    inputs.profile = Profile.of(table.take(random_rows), training.text)
    training.streamed = Streamed(model, training, stream, survey)
    return training


class Streamed:
    """Each attribute that has a value for each row is `Chunked`."""

    device: Any = None  # the one that holds the rows, if any

    def __init__(self, model: Estimator, held: Training, stream: Stream, survey: Survey) -> None:
        self.stream, self._held, self._survey = stream, held, survey
        self._chunks = Chunked(stream)
        self.samples = each(partial(_sample_of, for_workers(model), held.inputs), self._chunks)
        self.weight = None if held.sample.weight is None else self.of_samples(_weight_of)
        self.sizes = survey.counts
        if self.weight is not None:
            self.weight.expect()
        self._fingerprint_soon()

    def of_samples(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return each(function, self.samples, *arguments)

    def trainings(self, *columns: str) -> Any:
        """Each chunk as a `Training` of its own, whose source has these columns too."""
        names = self._held.inputs.schema.layout
        for name in columns:
            if name not in names:
                open_table({name: [] for name in names}).position(name, "is asked for")
            self.stream.place.also_read(name)
        return each(partial(_training_of, self._held.inputs), self._chunks, self.samples)

    def column(self, name: str) -> Any:
        return each(Training.column, self.trainings(name), name)

    def ranked(self, column: Any, name: str) -> tuple[Any, Column]:
        """Each row's rank among the column's distinct values, and those. It takes a pass."""
        kind, distinct = add_up(_distinct, column, merge=partial(_union, name))
        if not isinstance(distinct, dict):
            return each(lambda own: np.searchsorted(distinct, own.values), column), Column(
                kind, distinct
            )
        levels = categories_from_codes(np.arange(len(distinct)), list(distinct), False).levels
        if name in (source := self._held.source):
            own = as_categories(source.column(name)).levels
            levels = own if len(own) == len(levels) else levels  # which keeps an order of its own
        ranks = {level: rank for rank, level in enumerate(levels)}
        return each(_recoded, column, ranks), Column(
            kind, Categories(np.arange(len(levels)), levels)
        )

    def class_totals(self, classes: Sequence[Level]) -> Floats:
        return np.array([self._survey.levels[RESPONSE][label] for label in classes])

    def learn_variables(self, names: Sequence[Name]) -> list[Any]:
        """What all the rows would teach. Splines and polynomials take passes, which they share."""
        return together(self._chunks, self._learn_variable, names)

    def _learn_variable(self, name: Name) -> Any:
        held, survey = self._held, self._survey
        if name.is_column and name.label in held.text:
            held_texts = held.sample.table.columns[name.label]
            options, counts = held.text[name.label], survey.terms[name.label]
            return text_from_counts(name.label, held_texts, counts, survey.total_weight, options)
        found = learn_variable(name, evaluate(name, held.sample.table), held.sample.weight, None)
        if isinstance(found, CategoricalVariable):
            totals = np.array([survey.levels[name].get(level, 0.0) for level in found.levels])
            return replace(found, shares=totals / totals.sum())
        x = self.of_samples(lambda own: np.asarray(evaluate(name, own.table).values, np.float64))
        if isinstance(found.basis, OrthogonalPolynomials):
            found.basis = exact_polynomials(found.basis, x, self.weight)
        elif isinstance(found.basis, NaturalSpline):
            found.basis = exact_spline(name.label, x, self.weight, variable(*name).options)
        return found

    def design(self, encoder: Encoder) -> Design:
        return ChunkedDesign(self.of_samples(_design_of, encoder), self._has_ranges(encoder))

    def _has_ranges(self, encoder: Encoder) -> bool:
        """Whether each numeric column of the design is one whose extremes the survey kept."""
        held, imputation = self._held, self._held.inputs.schema.imputation
        if held.sample.table.sparse is not None or held.text:
            return False
        if held.terms and imputation and imputation.indicators:
            return False
        numeric = {
            v: own for v, own in enumerate(encoder.variables) if isinstance(own, NumericVariable)
        }
        crossed = [t.variables for t in encoder.terms if isinstance(t, Product) and t.variables[1:]]
        return not any(
            own.basis or any(v in term for term in crossed) for v, own in numeric.items()
        )

    def _fingerprint_soon(self) -> None:
        """Checksums weigh rows by their place among all, so they wait for the second pass."""
        sample, found = self._held.sample, self._held.inputs.fingerprint
        categories = sample.table.categories.items()
        ranks = [_ranks(own.column.values) for own in sample.responses]
        ranks += [{} if name in self._held.text else _ranks(own) for name, own in categories]

        def keep(checksums: Floats) -> None:
            found[CHECKSUM, : len(checksums)] = checksums
            # Texts and the entries of a sparse matrix are not followed.
            found[LOW, len(checksums) :] = np.nan
            found[LOW, np.flatnonzero(np.isnan(checksums[: sample.scan.found.shape[1]]))] = np.nan

        self.stream.deliver(each(_checksums, self._chunks, self.samples, ranks), np.add, keep)


def _design_of(sample: Sample, encoder: Encoder) -> Design:
    return encoder.design(sample.table, encoder.encode(sample.table, refuse_unseen=True))


def _ranks(values: Any) -> dict[Level, int] | None:
    is_coded = isinstance(values, Categories)
    return {level: rank for rank, level in enumerate(values.levels)} if is_coded else None


def _sample_of(model: Estimator, inputs: Inputs, chunk: Chunk) -> Sample:
    return model._read_scored_rows(Arguments(*chunk.arguments), inputs)


def _weight_of(sample: Sample) -> Floats | None:
    return sample.weight


def _training_of(inputs: Inputs, chunk: Chunk, sample: Sample) -> Training:
    return Training(inputs, sample, None, True, None, open_table(chunk.arguments[0]))


def _distinct(column: Column) -> tuple[Any, Any]:
    kind, values = column
    return kind, dict.fromkeys(values.levels) if isinstance(values, Categories) else np.unique(
        values
    )


def _union(name: str, first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    if isinstance(first[1], dict) != isinstance(second[1], dict):
        raise DataError(f"Column {name!r} holds numbers in some chunks, but categories in others.")
    return first[0], first[1] | second[1] if isinstance(first[1], dict) else np.union1d(
        first[1], second[1]
    )


def _recoded(column: Column, ranks: dict[Level, int]) -> Any:
    codes, levels = as_categories(column)
    return np.array([ranks.get(level, np.nan) for level in levels])[codes]


def _checksums(chunk: Chunk, sample: Sample, ranks: list[Any]) -> Floats:
    """As `Sample.fingerprint` would find them, had it all the rows."""
    table, span = sample.table, len(_ROW_WEIGHTS)
    first, stop = chunk.start // span, (chunk.start + chunk.n_rows) // span + 1
    weights = np.outer(_span_weight(np.arange(first, stop) * span), _ROW_WEIGHTS).ravel()  # type: ignore[arg-type]
    weights = weights[chunk.start % span :][: chunk.n_rows]
    columns = [own.column for own in sample.responses]
    columns += [Column("category", own) for own in table.categories.values()]
    coded = [
        c.values if own is None else _recoded(c, own) for c, own in zip(columns, ranks, strict=True)
    ]
    roles = [role for role in (sample.weight, sample.offset, sample.exposure) if role is not None]
    count = len(sample.responses)
    blocks: list[Any] = [*coded[:count], *roles, *coded[count:], *table.numbers.blocks]
    return np.hstack([np.empty(0), *(weights @ block for block in blocks)])
