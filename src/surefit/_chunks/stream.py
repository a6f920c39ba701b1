"""Passes over a place. Each is costly, so it answers every request that is waiting."""

import contextvars
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from surefit._chunks.lazy import Chunk, Chunked, Merge
from surefit._chunks.place import Key, Part, Place, merge_known
from surefit._runtime.blas import single_threaded_blas
from surefit._runtime.progress import report
from surefit.errors import DataError

Size = tuple[int, tuple[int, ...]]  # a chunk's used rows, and its `Part.signature`
Extent = tuple[int, int, tuple[int, ...]]  # its first used row among all, and then the same

_CHANGED = (
    "The chunks have changed since the first pass over them. A fit reads them several times, and "
    "needs the same rows in the same order each time. Give a query an ORDER BY, a shuffle a seed, "
    "and call persist() on a Dask collection."
)


class Stream:
    """A place whose chunks have been counted, with a `sample` of its rows in memory."""

    def __init__(self, place: Place, sizes: dict[Key, Size], sample: Chunk) -> None:
        self.place, self.sample = place, sample
        self._signed = place.selection.names  # later passes may read more
        starts = [0, *itertools.accumulate(used for used, _ in sizes.values())]
        self.n_rows = starts.pop()
        self._extents = {
            key: (start, *sizes[key]) for key, start in zip(sizes, starts, strict=True)
        }
        self._waiting: list[tuple[Chunked, Merge, Callable[[Any], None]]] = []
        self._strand: _Strand | None = None
        self._n_passes = 1

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # a worker is handed its chunk, and needs nothing of the others

    def deliver(self, value: Chunked, merge: Merge, keep: Callable[[Any], None]) -> None:
        """Have the next pass merge the value's chunks, and hand the result to `keep`."""
        self._waiting.append((value, merge, keep))

    def flush(self) -> None:
        if self._waiting:
            self._wait()

    def request(self, value: Chunked, merge: Merge) -> Callable[[], Any]:
        answer: list[Any] = []
        self.deliver(value, merge, answer.append)

        def result() -> Any:
            while not answer:
                self._wait()
            return answer[0]

        return result

    def _wait(self) -> None:
        if self._strand is not None:
            self._strand.pause()
            return
        values, merges, keepers = zip(*self._waiting, strict=True)
        self._n_passes += 1
        report("pass {} over {:,} rows", self._n_passes, self.n_rows)
        task = partial(_evaluate, values, self._extents, self._signed)
        n_chunks, *results = self.place.fold(task, partial(_merge_each, (operator.add, *merges)))
        if n_chunks != len(self._extents):
            raise DataError(_CHANGED)
        self._waiting = []
        for keep, result in zip(keepers, results, strict=True):
            keep(result)

    def together(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Each task runs in turn until it needs a pass, and then one pass serves them all."""
        strands, outer = [_Strand(partial(task, item)) for item in items], self._strand
        try:
            while True:
                for self._strand in strands:
                    self._strand.resume()
                self._strand = outer
                if all(strand.has_ended for strand in strands):
                    return [strand.result for strand in strands]
                self._wait()
        finally:
            self._strand = outer
            for strand in strands:
                strand.abandon()


def _evaluate(
    values: Sequence[Chunked],
    extents: dict[Key, Extent],
    signed: Sequence[str] | None,
    key: Key,
    part: Part,
) -> list[Any]:
    start, n_used, signature = extents.get(key, (0, 0, ()))
    if signature != part.signature(signed):
        raise DataError(_CHANGED)
    chunk = Chunk(part.arguments, start, n_used)
    # The code that asked for these values may have been ignoring such errors at the time.
    with np.errstate(all="ignore"), single_threaded_blas():
        return [1, *(chunk.value_of(value) if n_used else None for value in values)]


def _merge_each(merges: Sequence[Merge], first: list[Any], second: list[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return list(map(merge_known, merges, first, second))


class _Abandoned(BaseException):
    pass


class _Strand:
    """A task that can pause. It has a thread for its stack, but never runs beside another."""

    def __init__(self, task: Callable[[], Any]) -> None:
        self.has_ended, self._is_abandoned = False, False
        self.result: Any = None
        self._error: BaseException | None = None
        self._turn, self._return = threading.Semaphore(0), threading.Semaphore(0)
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._run, task), name="surefit", daemon=True).start()

    def _run(self, task: Callable[[], Any]) -> None:
        try:
            self._await_turn()
            self.result = task()
        except BaseException as error:
            self._error = error
        self.has_ended = True
        self._return.release()

    def _await_turn(self) -> None:
        self._turn.acquire()
        if self._is_abandoned:
            raise _Abandoned

    def pause(self) -> None:
        self._return.release()
        self._await_turn()

    def resume(self) -> None:
        if not self.has_ended:
            self._turn.release()
            self._return.acquire()
        if self._error is not None:
            raise self._error

    def abandon(self) -> None:
        self._is_abandoned = True
        if not self.has_ended:
            self._turn.release()
            self._return.acquire()
