"""Rows of the Hessian among some variables of a design that is held by column.

`curvature` and `probability` are as a `RowModel` takes them.
"""

import numpy as np

from surefit._engines.paths.columns import Columns, entries_of
from surefit._runtime.compiling import kernel
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Floats, Integers

_SPARES = 16  # places for the products of other columns; with one, each would wait for the last


def dense_rows(
    block: Floats, outputs: Integers, first: int, curvature: Floats, probability: Floats
) -> Floats:
    """From row `first` on, for the variables whose columns are the rows of `block`."""
    if not (first or len(probability)):
        rooted = block * np.sqrt(curvature)
        return rooted @ rooted.T  # which BLAS knows to be symmetric
    weighted = block[first:] * curvature[outputs[first:] if len(probability) else 0]
    rows: Floats = weighted @ block.T
    if len(probability):
        rows = (
            rows * (outputs[first:, None] == outputs) - weighted @ (block * probability[outputs]).T
        )
    return rows


def sparse_rows(
    columns: Columns,
    chosen: Integers,
    outputs: Integers,
    first: int,
    curvature: Floats,
    probability: Floats,
) -> Floats:
    """As `dense_rows`, with at most one column made dense at a time."""
    rows, places = np.zeros((len(chosen) - first, len(chosen) + _SPARES)), columns.places[chosen]
    is_alone = (places >= 0) | (len(probability) > 0)
    if not is_alone[first:].all():
        positions = np.arange(len(columns.starts), dtype=np.uint32) % _SPARES + len(chosen)
        positions[~places[places < 0]] = np.flatnonzero(places < 0)
        work = (
            np.diff(columns.starts)[~places[first:][~is_alone[first:]]].sum()
            * 3.0
            * len(columns.values)
            / curvature.shape[1]
        )
        chunks = row_chunks(len(rows), work / len(rows))

        def task(start: int) -> None:
            own = slice(start, start + chunks.step)
            _add_sparse_products(columns, places[first:][own], positions, curvature[0], rows[own])

        for_each(task, chunks)
    for v in np.flatnonzero(is_alone).tolist():
        shares = np.arange(len(curvature))[:, None] == outputs[v]
        shares = shares - probability[outputs[v]] if len(probability) else shares
        start = 0 if v >= first else first
        scores = curvature * shares * columns.dense_block(chosen[v : v + 1])
        products = columns.dots(chosen[start:], outputs[start:], scores)
        rows[:, v] = products[first - start :]
        if v >= first:
            rows[v - first, :-_SPARES] = products
    return rows[:, :-_SPARES]


@kernel
def _add_sparse_products(
    columns: Columns, places: Integers, positions: Integers, weight: Floats, out: Floats
) -> None:
    for k, place in enumerate(places):
        if place >= 0:
            continue
        own = out[k]
        for entry in entries_of(columns, place):
            row = columns.rows[entry]
            times = columns.values[entry] * weight[row]
            for other in range(
                np.uint64(columns.row_starts[row]), np.uint64(columns.row_starts[row + 1])
            ):
                own[positions[columns.row_numbers[other]]] += times * columns.row_values[other]
