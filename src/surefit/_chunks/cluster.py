"""Dask collections as a place. Chunks stay on the workers, and only their merged sums come back."""

import functools
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from surefit._chunks.frames import has_rows, standard
from surefit._chunks.lazy import Merge
from surefit._chunks.place import (
    Part,
    Piece,
    Place,
    Selection,
    Task,
    as_part,
    fold_piece,
    merge_known,
    no_chunks,
)
from surefit._runtime.threads import Jobs
from surefit.errors import DataError

Call = tuple[
    Any, ...
]  # a function that gives a piece's chunks, and its arguments, which may be lazy

_FAN_IN = 16
_MOST_INLINED_BYTES = 20_000


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def fold_on_dask(calls: Sequence[Call], task: Task, merge: Merge, client: Any = None) -> Any:
    """Results merge in a fixed tree, so the bits do not depend on which worker did what."""
    import dask

    job, merging = _shipped((task, merge)), _shipped(merge)
    # One task reads a partition and sums it. The scheduler then sees its size, and leaves it put.
    results = [dask.delayed(_sum_piece)(job, k, *call) for k, call in enumerate(calls)]
    while len(results) > 1:
        groups = (results[k : k + _FAN_IN] for k in range(0, len(results), _FAN_IN))
        results = [dask.delayed(_merge_pieces)(merging, *group) for group in groups]
    total = results[0].compute(scheduler=client, optimize_graph=False) if results else None
    if total is None:
        raise no_chunks()
    return total


def _shipped(value: Any) -> Any:
    """Pickled once. If that is large, it is a task of its own, which each worker fetches once."""
    import cloudpickle
    import dask

    content = cloudpickle.dumps(value)
    if len(content) <= _MOST_INLINED_BYTES:
        return content
    return dask.delayed(content, name=f"surefit-{uuid.uuid4().hex}", traverse=False)


def _sum_piece(job: bytes, number: int, read: Callable[..., Any], *arguments: Any) -> Any:
    with Jobs(1):  # Dask runs a task on each core
        return fold_piece(functools.partial(read, *arguments), number, *pickle.loads(job))


def _merge_pieces(merge: bytes, *results: Any) -> Any:
    return functools.reduce(functools.partial(merge_known, pickle.loads(merge)), results)


@dataclass
class _Partition:
    selection: Selection
    number: int

    def read(self, *arguments: Any) -> list[Part]:
        others = (None,) * (len(arguments) - 1)
        return [as_part(arguments, others, self.selection, f"partition {self.number}")]


def _is_array(collection: Any) -> bool:
    return hasattr(collection, "numblocks")


def _in_row_blocks(array: Any) -> Any:
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def _beside(X: Any, argument: Any) -> Any:
    """A vector or table with the same partitions as X."""
    import dask.array

    if _is_array(X) and not np.isnan(X.shape[0]):
        if not is_dask(argument):
            argument = dask.array.from_array(np.asarray(argument), chunks=-1, name=False)
        if _is_array(argument) and not np.isnan(argument.shape[0]):
            if len(argument) != len(X):
                raise DataError(f"X has {len(X):,} rows, but a vector has {len(argument):,}.")
            argument = argument.rechunk({0: X.chunks[0]})
    if is_dask(argument) and _is_array(argument):
        argument = _in_row_blocks(argument)
    if not is_dask(argument) or argument.npartitions != X.npartitions:
        raise DataError(
            "X is a Dask collection, so y and any weights, exposure or offset must be its columns, "
            "or Dask collections with the same partitions."
        )
    return argument


class Partitions(Place):
    def __init__(self, X: Any, others: tuple[Any, ...]) -> None:
        if X.ndim != 2:
            raise DataError(f"X must be a Dask DataFrame or a 2-D Dask Array, not {X.ndim}-D.")
        self._X = X = _in_row_blocks(X) if _is_array(X) else X
        self.others = tuple(_beside(X, own) if has_rows(own) else own for own in others)
        self._planned: tuple[Selection, list[Any]] | None = None

    def _selected(self) -> Any:
        X, names = self._X, self.selection.names
        if _is_array(X) or names is None:
            return X
        return X[[label for label in X.columns if str(label) in names]]

    def head(self) -> Part:
        """Values are fetched only where y may be one of the columns."""
        X, y = self._X, self.others[0]
        if _is_array(X):
            return Part((np.empty((0, X.shape[1])), y if isinstance(y, str) else None), "X")
        if not is_dask(y) or _is_array(y):
            return Part((X._meta, y if isinstance(y, str) else None), "X")
        import dask

        heads = (own.partitions[0].map_partitions(_first_rows) for own in (X, y))
        return Part(dask.compute(*heads), "partition 0")

    def pieces(self) -> Sequence[Any]:
        if self._planned is None or self._planned[0] != self.selection:
            count, selection = self._X.npartitions, self.selection._replace(layout=None)
            columns = [
                np.ravel(np.array(own.to_delayed(), object)) if is_dask(own) else [own] * count
                for own in (self._selected(), *self.others)
            ]
            rows = enumerate(zip(*columns, strict=True))
            self._planned = (
                self.selection,
                [(_Partition(selection, k).read, *row) for k, row in rows],
            )
        return self._planned[1]

    def here(self, number: int) -> Piece:
        import dask

        read, *arguments = self.pieces()[number]
        return functools.partial(read, *dask.compute(*arguments, traverse=False))

    def fold(self, task: Task, merge: Merge) -> Any:
        return fold_on_dask(self.pieces(), task, merge)

    def lazily(self, function: Callable[[Part], Any]) -> Any:
        """`function` of each partition, as a collection. A frame's index carries over."""
        import dask.array
        import dask.dataframe

        X, arguments = self._selected(), (self._selected(), *self.others)
        empty = X._meta.reshape(0, X.shape[1]) if _is_array(X) else X._meta
        meta = _of_partition(
            function, empty, *(np.empty(0) if is_dask(a) else a for a in self.others)
        )
        if not _is_array(X) and meta.ndim <= 2 and isinstance(meta, pd.Series | pd.DataFrame):
            task = functools.partial(_of_partition, function)
            return dask.dataframe.map_partitions(
                task, *arguments, meta=meta, enforce_metadata=False
            )
        sizes = X.chunks[0] if _is_array(X) else (np.nan,) * X.npartitions
        run = dask.delayed(functools.partial(_of_piece, function))
        blocks = [
            dask.array.from_delayed(run(*piece), (size, *meta.shape[1:]), meta=meta)
            for piece, size in zip(self.pieces(), sizes, strict=True)
        ]
        return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


def _first_rows(frame: Any) -> Any:
    return frame.head(1000)


def _of_piece(function: Callable[[Part], Any], read: Any, *arguments: Any) -> Any:
    return function(*read(*arguments))


def _of_partition(function: Callable[[Part], Any], *arguments: Any) -> Any:
    found, X = function(Part(tuple(map(standard, arguments)), "X")), arguments[0]
    if isinstance(X, pd.DataFrame) and isinstance(found, np.ndarray) and found.ndim <= 2:
        return (pd.Series if found.ndim == 1 else pd.DataFrame)(found, index=X.index)
    return found
