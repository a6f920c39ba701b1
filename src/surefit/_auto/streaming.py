"""Rows that come in chunks. Past a size, a sample chooses, and a linear model streams the rest."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from surefit._auto.contest import rescaled_alpha
from surefit._auto.story import AutoFit
from surefit._base.chunked.opening import whole
from surefit._base.roles import Arguments
from surefit._checks.remedies import quoted
from surefit._chunks.frames import joined, taken
from surefit._chunks.opening import is_chunked, place_of
from surefit._chunks.place import Key, Part
from surefit._runtime.messages import listed
from surefit._types import Floats, Integers
from surefit.errors import DataError

MOST_ROWS_IN_MEMORY = 10_000_000
SAMPLE_ROWS = 500_000


class _Chunk(NamedTuple):
    ranks: Floats  # the sample is the rows of least rank
    positions: Integers
    arguments: tuple[Any, ...]

    def take(self, rows: Integers) -> "_Chunk":
        arguments = tuple(taken(part, rows) for part in self.arguments)
        return _Chunk(self.ranks[rows], self.positions[rows], arguments)


class Draw(NamedTuple):
    """Some of a stream's rows, in their order."""

    n_rows: int  # of the stream
    chunks: list[_Chunk]

    @property
    def arguments(self) -> Arguments:
        parts = zip(*(chunk.arguments for chunk in self.chunks), strict=True)
        return Arguments(*map(joined, parts))

    @property
    def positions(self) -> Integers:
        return np.concatenate([chunk.positions for chunk in self.chunks])

    def cut_to(self, size: int) -> "Draw":
        if len(ranks := np.concatenate([chunk.ranks for chunk in self.chunks])) <= size:
            return self
        cut = np.partition(ranks, size)[size]
        kept = ((chunk, np.flatnonzero(chunk.ranks < cut)) for chunk in self.chunks)
        return Draw(self.n_rows, [chunk.take(rows) for chunk, rows in kept if len(rows)])


def _draw(key: Key, part: Part) -> Draw:
    ranks = np.random.default_rng(key).random(part.n_rows)
    chunk = _Chunk(ranks, np.arange(part.n_rows), part.arguments)
    return Draw(part.n_rows, [chunk.take(np.sort(ranks.argsort()[:SAMPLE_ROWS]))])


def _merge(first: Draw, second: Draw) -> Draw:
    later = [own._replace(positions=own.positions + first.n_rows) for own in second.chunks]
    both = Draw(first.n_rows + second.n_rows, first.chunks + later)
    is_ample = sum(len(chunk.ranks) for chunk in both.chunks) > 2 * SAMPLE_ROWS
    return both.cut_to(SAMPLE_ROWS) if is_ample else both


def drawn(given: Arguments) -> Draw:
    """One pass. The same chunks always give the same sample."""
    draw: Draw = place_of(given.X, given[1:]).fold(_draw, _merge)
    return draw.cut_to(SAMPLE_ROWS)


def in_memory(given: Arguments, name: str) -> tuple[Arguments, Draw | None]:
    """All the rows; or a sample, and where it came from."""
    if not is_chunked(given.X) or place_of(given.X, given[1:]).is_one_shot:
        return whole(given, name), None
    draw = drawn(given)
    if SAMPLE_ROWS < draw.n_rows <= MOST_ROWS_IN_MEMORY:
        with suppress(DataError):  # they do not fit; any other fault will recur in the stream
            return whole(given, name), None
    return draw.arguments, draw if draw.n_rows > SAMPLE_ROWS else None


def with_all_rows(fit: AutoFit, given: Arguments, draw: Draw) -> AutoFit:
    """`fit` chose a readable model on a sample. The same one, fitted to the whole stream."""
    (member,), n_sampled, n_rows = fit.chosen.members, fit.inputs.n_rows, draw.n_rows
    model = clone(member.model)
    model.set_params(alpha=rescaled_alpha(member.model, n_sampled, n_rows))
    if model.formula is None and fit.inputs.schema.named:  # the stream has every column
        model.set_params(formula=f"~ {' + '.join(map(quoted, member.model.feature_names_in_))}")
    model.fit(**{name: value for name, value in given._asdict().items() if value is not None})
    if late := [
        c for c in getattr(model, "classes_", np.empty(0)).tolist() if c not in fit.classes
    ]:
        raise DataError(
            f"Class {listed(late)} is too rare to be in the sample of {n_sampled:,} rows that "
            "chooses the model. Merge it with another, or name a model."
        )
    note = (
        f"With {n_rows:,} rows, a sample of {n_sampled:,} chose among linear models and gave the "
        "scores and checks. The chosen one was then streamed over all rows."
    )
    return replace(
        fit,
        chosen=replace(fit.chosen, members=(replace(member, model=model),)),
        held_out=replace(fit.held_out, positions=draw.positions[fit.held_out.positions]),
        notes=(note, *fit.notes),
    )
