"""The training rows as codes, and where each feature's sums lie in a histogram.

Codes are kept twice: by column, for routing rows, and by row in *blocks* of up to 32 columns,
whose histogram stays close to the core. Sums are gathered in *slots*, one for each code, and
kept as *candidates*: for each possible split, the sum of the rows that go left. Candidates are
searched, and sampled, in *segments*: a dense feature, or several sparse ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefit._data.memory import SPAN, prefetch_share, read_column
from surefit._data.numbers import Numbers
from surefit._data.scan import CHECKSUM
from surefit._engines.boosting.edges import Edges
from surefit._engines.trees.codes import LADDER, TILE, build_ladder, rank_values
from surefit._runtime.compiling import kernel
from surefit._runtime.intrinsics import LANES
from surefit._runtime.pinned import Pinned
from surefit._runtime.threads import for_each, row_chunks
from surefit._types import Array, Floats, Integers

COLUMN_SLOTS = 264  # not 256, or the first bins of all columns would compete for one cache set
SCATTERED = -1  # the `column` of a sparse feature that is in no bundle
EXPLICIT = -1  # the `zero_bin` of a feature whose zeros have a code
BLOCK_WIDTH = 32
_SEGMENT_CANDIDATES = 256

FEATURE = np.dtype(
    [
        ("first_entry", "i8"), ("last_entry", "i8"), ("first_candidate", "i8"),
        ("source", "i4"),  # its number among the model's features
        ("column", "i4"), ("first_slot", "i4"), ("first_code", "i4"), ("n_bins", "i4"),
        ("zero_bin", "i4"), ("sign", "i1"), ("has_null", "?"), ("by_level", "?"),
    ],
    align=True,
)  # fmt: skip


class Entries(NamedTuple):
    """The scattered features' nonzeros, feature by feature."""

    rows: Integers
    codes: Integers


NO_ENTRIES = Entries(np.empty(0, np.uint32), np.empty(0, np.uint8))


@dataclass(frozen=True)
class Bins(Pinned):
    features: Array
    columns: Integers  # (column, row)
    blocks: Integers  # (block, row, column of the block)
    width: int  # of a block
    n_bundles: int  # the first columns, whose code 0 belongs to no feature
    entry_rows: Integers
    entry_codes: Integers
    row_starts: Integers  # (scattered block, row): where its part of `row_slots` starts
    row_slots: Integers
    # Each of these ends with the total count.
    segment_features: Integers
    segment_candidates: Integers
    block_segments: Integers
    block_slots: Integers


def dense_features(numbers: Sequence[Numbers], edges: Edges, n_levels: Integers) -> Array:
    """One for each column that can be split. `n_levels` is -1 for any that must not be."""
    has_null = np.any([np.isnan(part.scan().found[CHECKSUM]) for part in numbers], axis=0)
    n_bins = np.where(n_levels == 0, edges.counts + 1, n_levels)
    (usable,) = np.nonzero(n_bins + has_null > 1)
    features = np.zeros(len(usable), FEATURE)
    features["source"], features["column"] = usable, np.arange(len(usable))
    features["n_bins"], features["zero_bin"] = n_bins[usable], EXPLICIT
    features["has_null"], features["by_level"] = has_null[usable], n_levels[usable] > 0
    return features


def encode(numbers: Numbers, features: Array, edges: Edges, start: int, columns: Integers) -> None:
    """Write these features' codes to their columns, from row `start` on."""
    chunks = row_chunks(numbers.n_rows, 8 * len(features), LADDER * len(features), SPAN)

    def encode_chunk(first: int) -> None:
        stop, spare = min(first + chunks.step, numbers.n_rows), np.empty((BLOCK_WIDTH + 1, LADDER))
        for group in range(0, len(features), BLOCK_WIDTH):
            own = features[group : group + BLOCK_WIDTH]
            _encode(numbers.layout, own, *edges, first, stop, start, spare, columns)

    for_each(encode_chunk, chunks)


@kernel
def _encode(
    layout: Integers,
    features: Array,
    edges: Floats,
    starts: Integers,
    start: int,
    stop: int,
    shift: int,
    spare: Floats,
    columns: Integers,
) -> None:
    for k in range(len(features)):
        source = features[k]["source"]
        build_ladder(edges[starts[source] : starts[source + 1]], spare[k])
    group = layout[features[0]["source"] : features[-1]["source"] + 1]
    for first in range(start, stop, SPAN):
        values = spare[-1, : min(SPAN, stop - first)]
        for k in range(len(features)):
            source, codes = features[k]["source"], columns[features[k]["column"], shift + first :]
            prefetch_share(group, first + SPAN, SPAN, k, len(features))
            read_column(layout, source, first, len(values), values)
            if features[k]["by_level"]:
                for row in range(len(values)):
                    codes[row] = np.int32(values[row])
            else:
                rank_values(values, spare[k], codes)


def arrange(features: Array, columns: Integers, entries: Entries, n_threads: int) -> Bins:
    """Features come in the order of their columns, and the scattered ones last."""
    features, (n_columns, n_rows) = features.copy(), columns.shape
    n_dense = -(-n_columns // BLOCK_WIDTH)
    width = -(-n_columns // n_dense) if n_dense else 1
    n_dense = -(-n_columns // width)
    segment_features, segment_candidates = _place_candidates(features)
    block_features = np.concatenate(
        [
            np.searchsorted(features["column"].view(np.uint32), np.arange(n_dense) * width),
            _scattered_blocks(features, segment_features, n_rows, n_threads),
        ]
    )
    features["first_slot"] = features["column"] % width * COLUMN_SLOTS + features["first_code"]
    block_sizes = [width * COLUMN_SLOTS] * n_dense
    row_starts = np.zeros((len(block_features) - 1 - n_dense, n_rows + 2), np.int64)
    row_slots = np.empty(len(entries.rows), np.uint32)
    for block, starts in enumerate(row_starts, n_dense):
        own = features[block_features[block] : block_features[block + 1]]
        own["first_slot"] = own["n_bins"].cumsum() - own["n_bins"]
        block_sizes.append(int(own["n_bins"].sum()))
        _list_by_row(own, *entries, starts, row_slots)
    n_bundles = int(features["column"][features["first_code"] > 0].max(initial=-1)) + 1
    return Bins(
        features, columns, _by_row(columns, n_dense, width), width, n_bundles, *entries, row_starts,
        row_slots, segment_features, segment_candidates,
        np.searchsorted(segment_features, block_features), np.cumsum([0, *block_sizes]),
    )  # fmt: skip


def _place_candidates(features: Array) -> tuple[Integers, Integers]:
    """A feature with nulls has each cut twice: with them on the right, and then on the left."""
    counts = features["n_bins"].astype(np.int64) * (1 + features["has_null"])
    ends = counts.cumsum()
    together = np.clip(counts.sum() // _SEGMENT_CANDIDATES, 1, _SEGMENT_CANDIDATES)
    begins = features["zero_bin"] == EXPLICIT
    for kind in (features["column"], features["sign"], (ends - counts) // together):
        begins[1:] |= kind[1:] != kind[:-1]
    begins[:1] = True
    firsts = np.append(np.flatnonzero(begins), len(features))
    unpadded = np.append(0, ends)[firsts]
    starts = np.append(0, (-(-np.diff(unpadded) // LANES) * LANES).cumsum())
    shift = np.repeat((starts - unpadded)[:-1], np.diff(firsts))
    features["first_candidate"] = ends - counts + shift
    return firsts, starts


def _scattered_blocks(features: Array, segments: Integers, n_rows: int, n_threads: int) -> Integers:
    """The first feature of each, in a block of about equal work for each thread, and the end."""
    first = int(np.count_nonzero(features["column"] != SCATTERED))
    if first == len(features):
        return np.array([first])
    scattered = features[first:]
    work = (scattered["last_entry"] - scattered["first_entry"] + 30 * scattered["n_bins"]).cumsum()
    count = int(np.clip(scattered["last_entry"][-1] // n_rows, 1, n_threads))
    wanted = first + np.searchsorted(work, work[-1] * np.arange(count) / count)
    return np.unique(np.append(segments[np.searchsorted(segments, wanted)], len(features)))


@kernel
def _list_by_row(
    features: Array, rows: Integers, codes: Integers, starts: Integers, slots: Integers
) -> None:
    """`starts` comes as zeros, with a spare place at its end."""
    starts[0] = starts[1] = features[0]["first_entry"]
    for entry in range(features[0]["first_entry"], features[-1]["last_entry"]):
        starts[rows[entry] + 2] += 1
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    for feature in features:
        shift = feature["first_slot"] - feature["first_code"]
        for entry in range(feature["first_entry"], feature["last_entry"]):
            slots[starts[rows[entry] + 1]] = shift + codes[entry]
            starts[rows[entry] + 1] += 1


def _by_row(columns: Integers, n_blocks: int, width: int) -> Integers:
    n_rows, stride = columns.shape[1], 1 << (width - 1).bit_length()
    memory = np.empty(n_blocks * n_rows * stride + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: len(memory) - 64]  # no row straddles two lines
    blocks, chunks = aligned.reshape(n_blocks, n_rows, stride), row_chunks(n_rows, len(columns))
    for_each(
        lambda row: _transpose(columns, width, row, min(row + chunks.step, n_rows), blocks), chunks
    )
    return blocks


@kernel
def _transpose(columns: Integers, width: int, start: int, stop: int, blocks: Integers) -> None:
    for first in range(start, stop, TILE):
        for column in range(len(columns)):
            codes = columns[column, first : min(first + TILE, stop)]
            block, place = blocks[column // width, first:], np.uint64(column % width)
            for row in range(len(codes)):
                block[row, place] = codes[row]
