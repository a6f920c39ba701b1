"""Loading dense columns into a tile.

Both loaders set `tile[panel, row, lane]` to `(x - affine[0]) * affine[1]`, where x is zero past
the last column.
"""

from surefit._data.memory import address_ahead, eight_at, read_across, row_major_view, values_at
from surefit._runtime.compiling import helper, inline
from surefit._runtime.intrinsics import LANES, Lanes, load, prefetch, store, transpose
from surefit._types import Floats, Integers


@helper
def load_rows(layout: Integers, first: int, count: int, affine: Floats, tile: Floats) -> None:
    address, stride, is_double = row_major_view(layout, first)
    last = affine.shape[1] // LANES - 1
    for row in range(count if last else 0):
        for panel in range(last):
            x = read_across(address + row * stride, is_double, panel * LANES, LANES)
            store(tile, (panel, row, 0), _shifted(x, affine, panel * LANES))
    centre, factor = load(affine, (0, last * LANES)), load(affine, (1, last * LANES))
    for row in range(count):
        x = read_across(address + row * stride, is_double, last * LANES, len(layout) % LANES)
        store(tile, (last, row, 0), (x - centre) * factor)


@inline
def _shifted(x: Lanes, affine: Floats, column: int) -> Lanes:
    return (x - load(affine, (0, column))) * load(affine, (1, column))


@helper
def load_columns(
    layout: Integers,
    first: int,
    count: int,
    affine: Floats,
    staged: Floats,
    addresses: Integers,
    tile: Floats,
) -> None:
    sources, ahead = addresses[:LANES], addresses[LANES:]
    for column in range(0, affine.shape[1], LANES):
        # Each lane's source is the user's memory or, for other types, a converted copy.
        for lane in range(LANES):
            sources[lane] = values_at(layout, column + lane, first, count, staged[lane])
            ahead[lane] = address_ahead(
                layout, column + LANES + lane, affine.shape[1], first, count
            )
        for row in range(0, count, LANES):
            rows = transpose((
                eight_at(sources[0], row), eight_at(sources[1], row),
                eight_at(sources[2], row), eight_at(sources[3], row),
                eight_at(sources[4], row), eight_at(sources[5], row),
                eight_at(sources[6], row), eight_at(sources[7], row),
            ))  # fmt: skip
            for k in range(LANES):
                prefetch(ahead[k] + row * 8)
                store(tile, (column // LANES, row + k, 0), _shifted(rows[k], affine, column))
