"""Sparse features as codes. Those that are never nonzero together share a column: a *bundle*.

In a bundle, code 0 means that all are zero, and each feature has a range of the other codes.
Features too rare to fill a bundle stay *scattered*, as lists of their nonzeros.
"""

from typing import Any

import numpy as np

from surefit._engines.boosting.bins import EXPLICIT, FEATURE, SCATTERED, Entries
from surefit._engines.boosting.edges import Edges
from surefit._engines.trees.codes import LADDER, TILE, build_ladder, rank_values
from surefit._runtime.compiling import frozen, kernel
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Array, Floats, Integers

_MOST_BUNDLES = 64  # a bit of a word for each
_LEAST_FILL = 0.25  # below this, a list of nonzeros is quicker than a column


def sparse_codes(matrix: Any, edges: Edges) -> tuple[Array, Integers, Entries]:
    """The features of a CSC matrix that can be split, and their codes."""
    n_rows, starts = matrix.shape[0], matrix.indptr.astype(np.int64)
    has_null = np.zeros(matrix.shape[1], bool)
    has_null[np.searchsorted(starts, np.flatnonzero(np.isnan(matrix.data)), "right") - 1] = True
    (usable,) = np.nonzero(edges.counts + has_null)
    features = np.zeros(len(usable), FEATURE)
    features["source"], features["has_null"] = usable, has_null[usable]
    features["n_bins"] = edges.counts[usable] + 1
    features["first_entry"], features["last_entry"] = starts[usable], starts[usable + 1]
    rows, bins = (
        matrix.indices.astype(np.int32, copy=False).view(np.uint32),
        np.empty(matrix.nnz, np.uint8),
    )
    chunks = row_chunks(len(features), 12 * matrix.nnz / max(len(features), 1))

    def rank(first: int) -> None:
        _rank(
            features[first : first + chunks.step],
            frozen(matrix.data),
            *edges,
            np.empty(LADDER),
            bins,
        )

    for_each(rank, chunks)
    n_columns = _choose_columns(features, rows, n_rows)
    features = features[np.argsort(features["column"].view(np.uint32), kind="stable")]
    counts = features["last_entry"] - features["first_entry"]
    n_entries = counts[features["column"] == SCATTERED].sum()
    columns = np.zeros((n_columns, n_rows), np.uint8)
    entries = Entries(np.empty(n_entries, np.uint32), np.empty(n_entries, np.uint8))
    _write_codes(features, rows, bins, columns, *entries)
    return features, columns, entries


@kernel
def _rank(
    features: Array, values: Floats, edges: Floats, starts: Integers, spare: Floats, bins: Integers
) -> None:
    for feature in features:
        own = edges[starts[feature["source"]] : starts[feature["source"] + 1]]
        build_ladder(own, spare)
        for first in range(feature["first_entry"], feature["last_entry"], TILE):
            stop = min(first + TILE, feature["last_entry"])
            rank_values(values[first:stop], spare, bins[first:stop])
        for edge in own:
            feature["zero_bin"] += edge < 0


def _choose_columns(features: Array, rows: Integers, n_rows: int) -> int:
    """Set each feature's `column`, and count the columns. A plain one has no first code."""
    counts = features["last_entry"] - features["first_entry"]
    is_plain = features["has_null"] | (2 * counts > n_rows)
    order = np.argsort(-counts, kind="stable")
    features["column"] = SCATTERED
    taken, next_code = np.zeros(n_rows, np.int64), np.ones(_MOST_BUNDLES, np.int64)
    _bundle(features, order[~is_plain[order]], rows, taken, next_code)
    fill = np.bincount(features["column"] + 1, counts, _MOST_BUNDLES + 1)[1:]
    is_kept = fill >= _LEAST_FILL * n_rows
    renumbered = np.append(np.where(is_kept, is_kept.cumsum() - 1, SCATTERED), SCATTERED)
    features["column"] = renumbered[features["column"]]
    is_alone = (features["column"] == SCATTERED) & ~is_plain
    features["first_code"][is_alone] = 1
    is_plain |= is_alone & (counts >= _LEAST_FILL * n_rows)
    features["column"][is_plain] = is_kept.sum() + np.arange(is_plain.sum())
    features["first_code"][is_plain] = 0
    return int(is_kept.sum() + is_plain.sum())


@kernel
def _bundle(
    features: Array, order: Integers, rows: Integers, taken: Integers, next_code: Integers
) -> None:
    """Put each feature in the first bundle that has room, and none of its rows."""
    for k in order:
        feature, clashes = features[k], 0
        own = rows[feature["first_entry"] : feature["last_entry"]]
        for row in own:
            clashes |= taken[row]
        for bundle in range(len(next_code)):
            if not clashes >> bundle & 1 and next_code[bundle] + feature["n_bins"] <= 256:
                feature["column"], feature["first_code"] = bundle, next_code[bundle]
                next_code[bundle] += feature["n_bins"]
                for row in own:
                    taken[row] |= 1 << bundle
                break


@kernel
def _write_codes(
    features: Array,
    rows: Integers,
    bins: Integers,
    columns: Integers,
    entry_rows: Integers,
    entry_codes: Integers,
) -> None:
    n_entries = 0
    for feature in features:
        column, first_code = feature["column"], feature["first_code"]
        own = range(feature["first_entry"], feature["last_entry"])
        if column == SCATTERED:
            feature["first_entry"], feature["last_entry"] = n_entries, n_entries + len(own)
            for entry in own:
                entry_rows[n_entries], entry_codes[n_entries] = (
                    rows[entry],
                    first_code + bins[entry],
                )
                n_entries += 1
            continue
        if first_code == 0:
            for row in range(columns.shape[1]):
                columns[column, row] = feature["zero_bin"]
            feature["zero_bin"] = EXPLICIT
        for entry in own:
            columns[column, rows[entry]] = first_code + bins[entry]
