"""The middle of a sandwich: the covariance of the summed scores.

Rows' scores are added up by group, and for Newey-West then over each window of `lags + 1` groups,
which gives Bartlett's weights. The meat is the sum of the outer products of those totals. Only a
block of totals exists at a time, and an absorbed factor's stay sparse.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from surefit._chunks.lazy import each, stream_of, summed
from surefit._data.memory import SPAN
from surefit._design.design import Design, as_matrix
from surefit._design.row_sums import group_sums
from surefit._design.sweep import NO_MATRIX, NO_ROWS, Batch, Plan, RowFunction, Rows
from surefit._engines.glm.objective import join_blocks
from surefit._runtime.blas import blas_for_order, single_threaded_blas
from surefit._runtime.compiling import kernel
from surefit._runtime.threads import ordered_sum, row_chunks
from surefit._types import Floats, Integers
from surefit.errors import DataError

_BLOCK_CELLS = 400_000
_PASS_CELLS = 2**22  # the block of totals that one pass over chunks finds
_MOST_PASSES = 100
_LEAST_BLOCK_GROUPS = 512


class Grouping(NamedTuple):
    codes: Integers  # each row's group; every group occurs
    n_groups: int
    lags: int = 0


def times_meat(
    left: Floats, design: Design, scores: Floats, grouping: Grouping | None
) -> tuple[Floats, Floats]:
    """`left @ meat`, and the meat's diagonal, of which only absorbed levels' entries are used."""
    if grouping is None or (grouping.n_groups == design.n_rows and not grouping.lags):
        plan = Plan(n_grams=len(scores) * (len(scores) + 1) // 2)
        rows = NO_ROWS._replace(values=each(as_matrix, scores))
        meat = join_blocks(design.sweep(_score_products, rows, NO_MATRIX, plan).grams)
    else:
        meat = _grouped(left, design, scores, grouping) / (grouping.lags + 1)
        if design.absorbed is not None:
            return meat[:-1], meat[-1]
    with blas_for_order(len(left)):
        return left @ meat, meat.diagonal()


def group_totals(design: Design, scores: Floats, grouping: Grouping) -> Floats:
    """(group, column), for a design with an absorbed factor."""
    assert design.absorbed is not None
    core, levels = _totals(design, grouping.codes, scores, grouping.n_groups)
    totals: Floats = levels.toarray()
    totals[:, ~design.absorbed] = core
    return totals


@RowFunction
@kernel
def _score_products(rows: Rows, first: int, count: int, batch: Batch) -> None:
    pair = 0
    for k in range(len(rows.values)):
        for other in range(k + 1):
            left, right = rows.values[k, first:], rows.values[other, first:]
            for row in range(count):
                batch.curvature[pair, row] = left[row] * right[row]
            pair += 1


def _grouped(left: Floats, design: Design, scores: Floats, grouping: Grouping) -> Floats:
    """The meat; or with an absorbed factor `left @ meat`, and below that its diagonal."""
    codes, n_groups, lags = grouping
    cells = _BLOCK_CELLS if stream_of(design) is None else _PASS_CELLS
    step = max(cells // (design.n_core * len(scores)), _LEAST_BLOCK_GROUPS, design.n_core, 2 * lags)
    if n_groups <= step:
        return _products(left, design, *_totals(design, codes, scores, n_groups), lags, slice(None))
    rows_between = _finder(codes, -(-n_groups // step))

    def add_block(start: int) -> Floats:
        first, stop = max(start - lags, 0), min(start + step, n_groups)
        rows = rows_between(first, stop)
        totals = _totals(design.take(rows), codes[rows] - first, scores[:, rows], stop - first)
        windows = slice(start - first, stop - first if stop < n_groups else None)
        return _products(left, design, *totals, lags, windows)

    starts = range(0, n_groups, step)
    in_turn = stream_of(design) is not None
    return np.asarray(sum(map(add_block, starts)) if in_turn else ordered_sum(add_block, starts))


def _finder(codes: Integers, n_blocks: int) -> Callable[[int, int], Any]:
    """A function from a range of groups to their rows."""
    if stream_of(codes) is None:
        order = np.argsort(codes, kind="stable")
        bounds = np.concatenate([[0], np.cumsum(np.bincount(codes))])
        return lambda first, stop: order[bounds[first] : bounds[stop]]
    if n_blocks > _MOST_PASSES:
        raise DataError(
            f"With so many clusters or periods, these errors would take {n_blocks:,} passes over "
            "the chunks. Use a coarser cluster= or time= column, or cov='HC1'."
        )
    return lambda first, stop: each(np.flatnonzero, (codes >= first) & (codes < stop))


def _add_totals(first: tuple[Floats, Any], second: tuple[Floats, Any]) -> tuple[Floats, Any]:
    return first[0] + second[0], None if first[1] is None else first[1] + second[1]


@summed(_add_totals)
def _totals(design: Design, codes: Integers, scores: Floats, n_groups: int) -> tuple[Floats, Any]:
    """Each group's summed scores for the core columns, and sparse for absorbed ones."""
    keyed, n_rows = as_matrix(np.vstack([codes, scores])), design.n_rows
    setup = n_groups * design.n_core * len(scores)
    chunks = row_chunks(n_rows, design.row_work(len(scores), 0), setup, SPAN)
    core = ordered_sum(
        lambda start: group_sums(design, keyed, n_groups, start, min(start + chunks.step, n_rows)),
        chunks,
    )
    if design.absorbed is None:
        return core, None
    columns = design.absorbed_columns()
    has_column = columns >= 0
    entries = scores[0, has_column], (codes[has_column], columns[has_column])
    return core, scipy.sparse.csr_array(entries, shape=(n_groups, design.n_columns))


def _products(
    left: Floats, design: Design, core: Floats, levels: Any, lags: int, windows: slice
) -> Floats:
    """Window k ends at group k. The first and last few overhang the groups."""
    if lags:
        n_groups = len(core)
        running = np.empty((n_groups + lags, core.shape[1]))
        np.cumsum(core, axis=0, out=running[:n_groups])
        running[n_groups:] = running[n_groups - 1]
        running[lags + 1 :] -= running[: n_groups - 1]
        core = running[windows]
        if levels is not None:
            shape, offsets = (n_groups + lags, n_groups), range(-lags, 1)
            bands = scipy.sparse.diags_array([1.0] * (lags + 1), offsets=offsets, shape=shape)
            levels = bands.tocsr()[windows] @ levels
    with single_threaded_blas():
        if design.absorbed is None:
            return core.T @ core
        projected = core @ left[:, ~design.absorbed].T + levels @ left.T
        product = (levels.T @ projected).T
        product[:, ~design.absorbed] = projected.T @ core
    return np.vstack([product, (levels * levels).sum(axis=0)])
