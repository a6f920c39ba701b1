"""What `partial_fit` does with a chunk, for any model with a linear predictor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from surefit._base.chunked.opening import open_training
from surefit._base.classifier import class_factors
from surefit._base.docstrings import documenting
from surefit._base.estimator import Estimator
from surefit._base.inputs import Inputs, Training
from surefit._base.responses import only_response, read_classes
from surefit._base.roles import Arguments
from surefit._base.sample import NoRows, Sample
from surefit._base.scores import class_codes
from surefit._chunks.opening import is_chunked, place_of
from surefit._chunks.place import fold_piece, no_chunks
from surefit._data.categories import Level
from surefit._data.columns import as_categories, from_numpy
from surefit._design.design import Design
from surefit._engines.descent.losses import response_moments
from surefit._engines.descent.passing import Pass, begin, count_coded
from surefit._engines.descent.recursive import Recursion, suits_recursion
from surefit._engines.descent.state import Descent, Memory, Moments, Quadratic, Shrinkage
from surefit._engines.descent.underflow import LEAST_SIZE, tiny_columns
from surefit._engines.losses.single import Loss
from surefit._formula.encoder import Encoder
from surefit._formula.growing import columns_kept, first_encoder, with_levels_of
from surefit._formula.hashing import MOST_BUCKETS
from surefit._runtime.messages import listed, require_choice, require_count, warn
from surefit._runtime.progress import Progress
from surefit._runtime.seeds import seed_of
from surefit._runtime.threads import Jobs
from surefit._types import Floats, Integers
from surefit.errors import ConvergenceWarning, DataError, SurefitError

N_BUCKETS = 2**20
_MOST_DENSE_COLUMNS = 8192
_LEAST_JUDGED_ROWS = 100

document_hashing = documenting(
    """hashed : list of str, optional
            Categorical columns to hash, with every term that has them. By default, those with
            over 1,000 levels in the first chunk. Text is always hashed.
        n_buckets : int, default=2**20
            The columns that all hashed terms share. Only the first call reads these two.""",
    "hashing",
)


class Hashing(NamedTuple):
    columns: str | Sequence[str] | None
    n_buckets: int


@dataclass
class Lesson:
    """A chunk, and what was known before it."""

    inputs: Inputs
    sample: Sample
    encoder: Encoder
    training: Training | None = None  # of a first chunk
    state: Memory | None = None
    coef: Floats | None = None  # of an exact fit, to carry on from


def feed(model: Any, given: Arguments, learn: Callable[[Arguments], None]) -> None:
    """Have `learn` take X, or each of its chunks. Files and partitions come in random order."""
    fault = no_chunks()

    def visit(chunk: Arguments) -> None:
        nonlocal fault
        try:
            learn(chunk)
        except NoRows as error:  # it teaches nothing, which is a fault only if no other does
            fault = error.with_traceback(None)

    with Jobs(model.n_jobs), Progress(type(model).__name__):
        if not is_chunked(given.X):
            visit(given)
        else:
            place = place_of(given.X, given[1:])
            if not place.is_one_shot:
                open_training(model, given, place)
            for k in np.random.default_rng(seed_of(_seed(model))).permutation(len(place.pieces())):
                fold_piece(place.here(k), k, lambda _, own: visit(Arguments(*own.arguments)), max)
    if not model.__sklearn_is_fitted__():
        raise fault


def first_lesson(model: Estimator, given: Arguments, hashing: Hashing, intercept: bool) -> Lesson:
    require_count("n_buckets", hashing.n_buckets, 1, MOST_BUCKETS)
    training = model._read_training(given)
    sample, hashed = training.sample, hashing.columns
    encoder = first_encoder(
        sample.table, training.terms, training.intercept and intercept, sample.weight,
        training.text, [hashed] if isinstance(hashed, str) else hashed, int(hashing.n_buckets),
    )  # fmt: skip
    return Lesson(replace(training.inputs, n_rows=0, n_dropped=0), sample, encoder, training)


def next_sample(model: Estimator, given: Arguments) -> Sample:
    inputs: Inputs = model._fitted.inputs
    sample = model._read_scored_rows(given, inputs)
    model._require_finite(sample.table)
    return sample


def first_classes(lesson: Lesson, classes: Any, model: str) -> tuple[tuple[Level, ...], str]:
    """The labels and their dtype: as given, or else those of the first chunk."""
    training = lesson.training
    assert training is not None
    if classes is None:
        try:
            found, dtype = read_classes(training, model)
        except DataError as error:
            is_one = "only one class" in str(error)
            raise DataError(f"{error}{' Pass all of them as classes=.' * is_one}") from None
        return found.levels, dtype
    only_response(training, model)
    labels = np.unique(classes)
    require_count("len(classes)", len(labels), 2)
    return _levels(labels), labels.dtype.str if labels.dtype.kind in "fiub" else "O"


def _levels(classes: Any) -> tuple[Level, ...]:
    return as_categories(from_numpy(np.unique(classes), "classes")).levels


def known_codes(sample: Sample, known: tuple[Level, ...], classes: Any) -> Integers:
    """`classes` is what this call was given, if anything."""
    if classes is not None and _levels(classes) != known:
        raise SurefitError(f"classes= differs from the first call's, {listed(known)}.")
    codes = class_codes(sample, known)
    if codes.min() < 0:
        found = sample.table.locate(codes < 0, "label", "not a class")
        raise DataError(
            f"y has {found}. The classes are {listed(known)}. Pass all of them as classes= to the "
            "first partial_fit."
        )
    return codes


def running_class_factors(
    lesson: Lesson, class_weight: Any, classes: tuple[Level, ...], codes: Integers
) -> Floats | None:
    """Balanced weights follow the shares of all the rows so far."""
    if class_weight is None:
        return None
    totals, before = np.bincount(codes, lesson.sample.weight, len(classes)), lesson.inputs
    shares = totals / totals.sum() * len(codes)
    if before.class_factors is not None:  # which are one over the shares, if they are balanced
        earlier = 1 / before.class_factors
        shares += earlier / earlier.sum() * before.n_rows
    return class_factors(class_weight, classes, np.maximum(shares, 0.5))


def learn_chunk(
    model: Any, lesson: Lesson, loss: Loss, alpha: float = 0.0, fixed: float = 0.0
) -> tuple[Memory, Floats]:
    """The state and the coefficients after this chunk. `lesson` is brought up to date."""
    require_choice("standardize", model.standardize, ("auto", True, False))
    table, old, seen = lesson.sample.table, lesson.encoder, lesson.inputs.n_rows
    share = table.n_rows / (seen + table.n_rows)
    encoder = lesson.encoder = with_levels_of(table, old, lesson.sample.importance, share)
    design = encoder.design(table, encoder.encode(table, refuse_unseen=True))
    if not design.n_columns or design.dense.width > _MOST_DENSE_COLUMNS:
        raise DataError(
            f"partial_fit takes from 1 to {_MOST_DENSE_COLUMNS:,} dense columns, not "
            f"{design.dense.width:,}. A sparse matrix may have any number."
        )
    if lesson.coef is None:
        _refuse_tiny_columns(lesson, old, design)
    if lesson.state is not None:
        _report_order(lesson.state.response, response_moments(loss), seen, table.n_rows)
    standardised = None
    if (alpha or fixed) and model.standardize:
        is_auto = model.standardize == "auto"
        standardised = encoder.has_units(table) if is_auto else np.ones(design.n_columns, bool)
        standardised[: encoder.intercept] = False
    shrinkage, kept = Shrinkage(alpha, fixed, standardised), partial(columns_kept, old, encoder)
    state: Memory
    is_recursive = lesson.coef is None and not isinstance(lesson.state, Descent)
    if is_recursive and suits_recursion(design, loss, seen):
        before = lesson.state
        assert not isinstance(before, Descent)
        if before is not None and design.n_columns > len(before.centre):
            before = before.widened(design.n_columns, kept())
        state = Recursion(before, design, loss, shrinkage).run()
        coef = state.coefficients()
    else:
        random = np.random.default_rng([seed_of(_seed(model)), seen])
        state, coef = _descend(lesson, design, loss, shrinkage, kept, random)
    n_dropped = lesson.inputs.n_dropped + lesson.sample.n_dropped
    lesson.inputs = replace(lesson.inputs, n_rows=seen + table.n_rows, n_dropped=n_dropped)
    if not np.isfinite(coef).all():
        raise DataError("The steps overflowed on this chunk. Check it for huge values or offsets.")
    return state, coef


def _refuse_tiny_columns(lesson: Lesson, old: Encoder, design: Design) -> None:
    tiny, before = tiny_columns(design, lesson.state), lesson.state
    if len(tiny) and isinstance(before, Quadratic):
        sizes = abs(before.columns.mean) + np.sqrt(before.columns.variance)
        tiny = np.setdiff1d(tiny, columns_kept(old, lesson.encoder)[sizes >= LEAST_SIZE])
    if len(tiny):
        names = lesson.encoder.column_names()
        raise DataError(
            f"The values of {listed([names[j] for j in tiny])} are all under {LEAST_SIZE:g} in "
            "size, which is too small for partial_fit. Rescale them, or use fit."
        )


def _descend(
    lesson: Lesson,
    design: Design,
    loss: Loss,
    shrinkage: Shrinkage,
    kept: Callable[[], Integers],
    random: np.random.Generator,
) -> tuple[Descent, Floats]:
    """Stochastic steps, which may take over from Newton's. `kept` places the old columns."""
    before = lesson.state
    state = before if isinstance(before, Descent) else begin(design, loss)
    if design.n_columns > len(state.cells):
        state.widen(design.cells, count_coded(design), kept())
    visit = Pass(state, design, loss, shrinkage)
    if (
        start := before.coefficients() if isinstance(before, Quadratic) else lesson.coef
    ) is not None:
        old, squares = kept(), np.zeros(design.n_columns)
        coef = np.zeros((len(start), design.n_columns))
        coef[:, old] = start
        if isinstance(before, Quadratic):
            squares[old] = before.columns.variance + before.columns.mean**2
        else:  # the exact fit's rows were presumably like these
            squares[old] = design.moments(None)[1][old]
        visit.resume(coef, lesson.inputs.n_rows, squares, random)
    visit.run(random)
    return state, visit.coefficients()


def _seed(model: Any) -> Any:
    return getattr(model, "random_state", 0)


def _report_order(before: Moments, chunk: Moments, n_before: int, n_chunk: int) -> None:
    """A chunk is shuffled within itself, but cannot be mixed with those that have gone."""
    if min(n_before, n_chunk) < _LEAST_JUDGED_ROWS:
        return
    gaps, spread = abs(chunk.mean - before.mean), np.sqrt(before.merged(chunk).variance)
    is_clear = gaps > spread * 8 * np.sqrt(1 / n_before + 1 / n_chunk)
    is_pure = (np.minimum(before.variance, chunk.variance) == 0) & (spread > 0)
    if (is_clear & (is_pure | (gaps > spread))).any():
        k = np.argmax(gaps * is_clear)
        warn(
            f"The input seems sorted by the response, whose mean or share is {chunk.mean[k]:.3g} "
            f"in this chunk and {before.mean[k]:.3g} before it. One pass then leans to the last "
            "rows. Shuffle across chunks, pass the rows in one call, or use fit.",
            ConvergenceWarning,
        )


def offered_if(check: Callable[[Any], None]) -> Callable[[Any], Any]:
    """As scikit-learn's `available_if`, but the `AttributeError` says what `check` refused."""

    class Offered(property):
        def __get__(self, model: Any, owner: Any = None) -> Any:
            if model is not None:
                try:
                    check(model)
                except SurefitError as error:
                    raise AttributeError(str(error)) from None
            return self.fget.__get__(model, owner)  # type: ignore[union-attr]

    return Offered
