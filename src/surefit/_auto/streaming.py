"""Rows that come in chunks. Past a size, a sample chooses, and a linear model streams the rest."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from surefit._auto.contest import rescaled_alpha
from surefit._auto.story import AutoFit, HeldOutRows
from surefit._auto.terms import quoted
from surefit._base.chunked_input import whole
from surefit._base.roles import Arguments
from surefit._chunks.frames import joined, taken
from surefit._chunks.opening import is_chunked, place_of
from surefit._chunks.place import Key, Part
from surefit._runtime.messages import listed
from surefit._types import Floats
from surefit.errors import DataError

MOST_ROWS_IN_MEMORY = 10_000_000
SAMPLE_ROWS = 500_000


class _Draw(NamedTuple):
    """The sample is the rows of least rank. They stay in their order."""

    n_rows: int
    chunks: list[tuple[Floats, tuple[Any, ...]]]


def _below(draw: _Draw, size: int) -> _Draw:
    ranks = np.concatenate([own for own, _ in draw.chunks])
    if len(ranks) <= size:
        return draw
    cut, chunks = np.partition(ranks, size)[size], []
    for own, arguments in draw.chunks:
        if len(kept := np.flatnonzero(own < cut)):
            chunks.append((own[kept], tuple(taken(part, kept) for part in arguments)))
    return _Draw(draw.n_rows, chunks)


def _draw(size: int, key: Key, part: Part) -> _Draw:
    ranks = np.random.default_rng(key).random(part.n_rows)
    rows = np.sort(ranks.argsort()[:size])
    return _Draw(part.n_rows, [(ranks[rows], tuple(taken(own, rows) for own in part.arguments))])


def _merge(size: int, first: _Draw, second: _Draw) -> _Draw:
    both = _Draw(first.n_rows + second.n_rows, first.chunks + second.chunks)
    is_ample = sum(len(ranks) for ranks, _ in both.chunks) > 2 * size
    return _below(both, size) if is_ample else both


def sampled(given: Arguments, size: int) -> tuple[Arguments, int]:
    """Up to `size` rows at random, and the number of all."""
    place = place_of(given.X, given[1:])
    draw = _below(place.fold(partial(_draw, size), partial(_merge, size)), size)
    parts = zip(*(arguments for _, arguments in draw.chunks), strict=True)
    return Arguments(*map(joined, parts)), draw.n_rows


def in_memory(given: Arguments, name: str) -> tuple[Arguments, int | None]:
    """All the rows; or a sample, with the number that it stands for."""
    if not is_chunked(given.X) or place_of(given.X, given[1:]).is_one_shot:
        return whole(given, name), None
    sample, n_rows = sampled(given, SAMPLE_ROWS)
    if n_rows <= SAMPLE_ROWS:
        return sample, None
    if n_rows <= MOST_ROWS_IN_MEMORY:
        try:
            return whole(given, name), None
        except DataError:  # they do not fit; any other fault will recur in the stream
            pass
    return sample, n_rows


def with_all_rows(fit: AutoFit, given: Arguments, n_rows: int) -> AutoFit:
    """`fit` chose a readable model on a sample. The same one, fitted to the whole stream."""
    (member,), n_sampled = fit.chosen.members, fit.inputs.n_rows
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
        held_out=HeldOutRows(fit.held_out.positions[:0], 0, fit.held_out.predicted[:0]),
        notes=(note, *fit.notes),
    )
