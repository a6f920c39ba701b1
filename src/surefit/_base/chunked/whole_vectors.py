"""Rows in chunks, for a model that holds each row's response and roles, but not its features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surefit._base.inputs import Training
from surefit._base.sample import Sample
from surefit._chunks.lazy import add_up
from surefit._data.categories import Categories, Level, code_type
from surefit._data.columns import Column, as_categories
from surefit._data.numbers import Numbers
from surefit._data.sources import open_table
from surefit._data.table import Table
from surefit._types import Array


@dataclass(slots=True)
class _WholeVectors(Training):
    chunks: Any = None  # the `Streamed`

    def column(self, name: str) -> Column:
        """Its values' ranks stand for the values, which is all that splitting needs."""
        column = self.chunks.column(name)
        if add_up(lambda own: bool(own.nulls().any()), column, merge=max):
            return Column("number", np.concatenate(add_up(_nulls_as_nan, column)))
        ranks, (kind, distinct) = self.chunks.ranked(column, name)
        ranks = np.concatenate(add_up(lambda own: [own], ranks))
        is_coded = isinstance(distinct, Categories)
        return Column(kind, Categories(ranks, distinct.levels) if is_coded else ranks)


def _nulls_as_nan(column: Column) -> list[Array]:
    return [np.where(column.nulls(), np.nan, 0)]


def with_whole_vectors(training: Training) -> Training:
    """Its sample has every row, but no feature. It takes a pass."""
    streamed, held = training.streamed, training.sample
    levels = [getattr(own.column.values, "levels", None) for own in held.responses]
    origins, *parts = zip(*add_up(_vectors, streamed.samples, levels), strict=True)
    whole: list[Any] = [None if own[0] is None else np.concatenate(own) for own in parts]
    *ys, weight, offset, exposure = whole
    responses = [
        own._replace(
            column=Column(own.column.kind, Categories(y, known) if known else y), nulls=None
        )
        for own, y, known in zip(held.responses, ys, levels, strict=True)
    ]
    used, given = np.array(streamed.sizes).T
    origin = None
    if (used < given).any():
        starts, sizes = (given.cumsum() - given)[used > 0], used[used > 0]
        own = (
            np.arange(n) if rows is None else rows for rows, n in zip(origins, sizes, strict=True)
        )
        origin = np.concatenate([start + rows for start, rows in zip(starts, own, strict=True)])
    table = Table((), (), Numbers(int(used.sum())), origin=origin)
    sample = replace(
        held, table=table, responses=responses, weight=weight, offset=offset, exposure=exposure
    )
    fields = {name: getattr(training, name) for name in Training.__slots__}
    fields |= {"sample": sample, "source": open_table(np.empty((given.sum(), 0))), "streamed": None}
    return _WholeVectors(**fields, chunks=streamed)


def _vectors(sample: Sample, levels: list[tuple[Level, ...] | None]) -> list[tuple[Any, ...]]:
    """Copies, since a view would keep its whole chunk in memory."""
    ys: list[Any] = []
    for response, known in zip(sample.responses, levels, strict=True):
        if known is None:
            ys.append(np.array(response.column.values))
        else:
            codes, own = as_categories(response.column)
            ys.append(np.array([known.index(level) for level in own], code_type(len(known)))[codes])
    roles = (sample.weight, sample.offset, sample.exposure)
    return [(sample.table.origin, *ys, *(None if own is None else own.copy() for own in roles))]
