"""Which values of X come in chunks, and reading them whole for code that cannot stream."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from surefit._chunks.cluster import Partitions, is_dask
from surefit._chunks.files import DATA_SUFFIXES, FilePlace, Files, scan
from surefit._chunks.frames import joined, n_bytes, taken
from surefit._chunks.place import Iterated, Key, Part, Place
from surefit._runtime.available_memory import available_bytes
from surefit.errors import DataError

_MOST_MEMORY_SHARE = 0.25  # joining the chunks copies them, and so do most fits


def _is_path(value: Any) -> bool:
    is_named = isinstance(value, str) and value.lower().endswith(DATA_SUFFIXES)
    return is_named or isinstance(value, os.PathLike)


def _is_chunk(item: Any) -> bool:
    first = item[0] if isinstance(item, tuple) and item else item
    return len(getattr(first, "shape", ())) == 2


def is_chunked(X: Any) -> bool:
    if _is_in_memory(type(X)):  # type: ignore[arg-type]
        return False
    if isinstance(X, list | tuple):
        return len(X) > 0 and (_is_chunk(X[0]) or _is_path(X[0]))
    if isinstance(X, str | os.PathLike | Files) or is_dask(X):
        return True
    return callable(X) or hasattr(X, "__iter__") or hasattr(X, "to_batches")


@lru_cache(maxsize=64)
def _is_in_memory(kind: type) -> bool:
    if issubclass(kind, list | tuple | str | os.PathLike | Files) or hasattr(
        kind, "__dask_graph__"
    ):
        return False
    is_table = any(hasattr(kind, name) for name in ("__array__", "shape", "columns"))
    return is_table or issubclass(kind, Mapping | bytes | set | range)


def place_of(X: Any, others: tuple[Any, ...]) -> Place:
    """`others` are the remaining arguments of `fit`."""
    if is_dask(X):
        return Partitions(X, others)
    if isinstance(X, str | os.PathLike) or (isinstance(X, list | tuple) and _is_path(X[0])):
        X = scan(X)
    if isinstance(X, Files):
        return FilePlace(X, others)
    start = getattr(X, "to_batches", None) or (partial(iter, X) if hasattr(X, "__iter__") else X)
    place = Iterated(start, others)
    place.is_one_shot = isinstance(X, Iterator)
    return place


def _copied(key: Key, part: Part) -> tuple[int, list[tuple[Any, ...]]]:
    """An iterable may fill the same arrays again for its next chunk."""
    rows = np.arange(part.n_rows)
    own = tuple(a if isinstance(a, pa.Table) else taken(a, rows) for a in part.arguments)
    return sum(map(n_bytes, own)), [own]


def _within(limit: float, purpose: str, first: Any, second: Any) -> Any:
    if (size := first[0] + second[0]) > limit:
        raise DataError(
            f"{purpose} needs all the rows in memory, and they would take over {limit / 1e9:.2g} "
            "GB. Pass a sample of them. docs/large-data.md lists what can be done in chunks."
        )
    return size, first[1] + second[1]


def collected(place: Place, purpose: str) -> tuple[Any, ...]:
    """The arguments of `fit`, whole, if there is room for them."""
    limit = _MOST_MEMORY_SHARE * available_bytes()
    _, chunks = place.fold(_copied, partial(_within, limit, purpose))
    chunks = [chunk for chunk in chunks if chunk[0].shape[0]] or chunks[:1]
    try:
        return tuple(map(joined, zip(*chunks, strict=True)))
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"The chunks of X do not make one table: {error}") from None
