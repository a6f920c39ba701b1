"""The sampled rows as a model of points, or of a matrix, sees them."""

from typing import Any, NamedTuple

import numpy as np

from surefit._base.roles import Arguments
from surefit._checks.context import Context, spread_rows
from surefit._checks.finding import Skip
from surefit._checks.origins import origins
from surefit._decisions.rows import take
from surefit._engines.distances.points import Points, is_sparse
from surefit._types import Array, Floats, Integers, Mask

_MOST_CELLS = 2_000_000
_LEAST_ROWS = 1_000


class Cloud(NamedTuple):
    points: Points
    weight: Floats
    y: Any  # numbers, class positions, or None
    rows: Integers  # among the context's sampled rows, for a supervised model
    origins: list[tuple[str, ...]]  # the table's columns behind each of the points'
    has_units: Mask

    @property
    def dense(self) -> Floats:
        if is_sparse(self.points):
            raise Skip("it needs dense columns.")
        return np.asarray(self.points)

    def take(self, rows: Array) -> "Cloud":
        parts = (take(part, rows) for part in self[:4])
        return Cloud._make((*parts, *self[4:]))

    def thinned(self, size: int, context: Context) -> "Cloud":
        n_rows = len(self.weight)
        return self if n_rows <= size else self.take(spread_rows(n_rows, size, context.rng()))

    def by_column(self, values: Floats) -> dict[str, float]:
        """Totals for the table's columns, the largest first."""
        totals: dict[str, float] = {}
        for j in np.flatnonzero(values):
            for name in self.origins[j]:
                totals[name] = totals.get(name, 0.0) + values[j] / len(self.origins[j])
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))


def leading(sizes: dict[str, float], share: float) -> tuple[str, ...]:
    """The columns that reach this share of the largest size."""
    least = share * max(sizes.values(), default=0)
    return tuple(name for name, size in sizes.items() if size >= least)


def cloud(context: Context) -> Cloud:
    """Ask for it through `context.shared`."""
    model, fit = context.model, context.model._fitted
    if context.is_supervised:
        table = model._read_new_rows(Arguments(context.X)).table
        weight, y = context.rows.weight, context.rows.y
    else:
        given = context.given.sample_weight
        given = given if given is None else np.asarray(given)
        sample = model._read_scored_rows(Arguments(context.X, None, take(given, context.sampled)))
        table, y = sample.table, None
        weight = np.ones(table.n_rows) if sample.weight is None else sample.weight
    embedding = fit.embedding
    size = max(_MOST_CELLS // embedding.width, _LEAST_ROWS)
    rows = spread_rows(table.n_rows, table.n_rows if embedding.is_sparse else size, context.rng())
    if len(rows) < table.n_rows:
        table, weight, y = table.take(rows), weight[rows], take(y, rows)
    model._require_finite(table)
    encoder = embedding.encoder
    points = embedding.points(table, False)
    return Cloud(points, weight, y, rows, origins(encoder, fit.inputs), encoder.has_units(table))
