"""The one thread pool.

The caller always works too, and never waits for a helper that has not started. So calls may nest,
come from several threads at once, or find every helper busy, and still finish.
"""

import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from numbers import Integral
from types import TracebackType
from typing import Any, Generic, TypeVar

import joblib

from surefit.errors import SurefitError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in rough processor cycles. A smaller chunk would not repay handing it over;
# a larger one would keep Ctrl-C waiting.
_LEAST_CHUNK_WORK = 1_000_000
_MOST_CHUNK_WORK = 400_000_000
_PREFERRED_CHUNKS = 64

_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)
# The count of cores, which holds for a whole block of `Jobs`.
_cores: ContextVar[list[int] | None] = ContextVar("cores", default=None)


class Jobs:
    """Within this block, use `n_jobs` threads: None for all cores, -2 for all but one."""

    def __init__(self, n_jobs: int | None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise SurefitError(f"n_jobs={n_jobs!r} must be None or a whole number other than 0.")
        self._n_jobs = n_jobs

    def __enter__(self) -> None:
        self._tokens = _n_jobs.set(self._n_jobs), _cores.set([])

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        _n_jobs.reset(self._tokens[0])
        _cores.reset(self._tokens[1])


def _count_cores() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return _recent(joblib.cpu_count, affinity, int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _recent(count: Callable[[], int], affinity: int, second: int) -> int:
    """A container's quota is read from several files, which takes longer than most predictions."""
    return int(count())


def thread_count() -> int:
    """Threads to use now, within the process's CPU affinity and container quota."""
    n_jobs = _n_jobs.get()
    if n_jobs == 1:
        return 1
    known = _cores.get()
    cores = known[0] if known else _count_cores()
    if known == []:
        known.append(cores)
    if n_jobs is None:
        # joblib and Dask set this in their workers, to share the cores out among them.
        shared = os.environ.get("OMP_NUM_THREADS", "")
        n_jobs = int(shared) if shared.isdigit() and int(shared) else cores
    return min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1)


def row_chunks(n_rows: int, row_work: float, setup_work: float = 0, multiple: int = 1) -> range:
    """The first row of each chunk. It depends on the problem alone, never on the thread count."""
    if n_rows * row_work < _LEAST_CHUNK_WORK:
        return range(0, 1, n_rows + 1)
    work = min(max(n_rows * row_work / _PREFERRED_CHUNKS, _LEAST_CHUNK_WORK), _MOST_CHUNK_WORK)
    n_chunks = max(1, int(n_rows * row_work / max(work, 12 * setup_work)))
    if n_chunks > 2:
        n_chunks -= n_chunks % (4 if n_chunks > 4 else 2)  # so that few threads get equal shares
    return range(0, n_rows, -(-n_rows // (n_chunks * multiple)) * multiple)


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def offer(self, job: Callable[[], None], helpers: int) -> None:
        with self._lock:
            while self._size < helpers:
                threading.Thread(target=self._serve, name="surefit", daemon=True).start()
                self._size += 1
        for _ in range(helpers):
            self._jobs.put(job)

    def _serve(self) -> None:
        _n_jobs.set(1)
        while True:
            self._jobs.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # threads do not survive a fork


def offer(job: Callable[[], None], helpers: int) -> None:
    """Have that many of the pool's threads run `job`, each when it is free."""
    _pool.offer(job, helpers)


class _OrderedRun(Generic[Item, Result]):
    """Tasks are claimed in order by any thread, and their results are consumed in order."""

    def __init__(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        consume: Callable[[Result], object],
        lead: int,
    ) -> None:
        self._task, self._items, self._consume = task, items, consume
        self._lead = lead  # bounds the results held while an earlier one is late
        self._changed = threading.Condition(threading.Lock())
        self._finished: dict[int, Result] = {}
        self._claimed = self._consumed = self._helping = 0
        self._error: BaseException | None = None

    def _work(self) -> None:
        while True:
            with self._changed:
                while self._claimed >= self._consumed + self._lead and self._error is None:
                    self._changed.wait()
                if self._error is not None or self._claimed == len(self._items):
                    return
                index = self._claimed
                self._claimed += 1
            self._finished[index] = self._task(self._items[index])
            with self._changed:
                while self._consumed in self._finished:
                    self._consume(self._finished.pop(self._consumed))
                    self._consumed += 1
                self._changed.notify_all()

    def _work_until_failure(self) -> None:
        try:
            self._work()
        except BaseException as error:  # Ctrl-C too: it stops the other threads
            with self._changed:
                self._error = self._error or error
                self._changed.notify_all()

    def help(self) -> None:
        with self._changed:
            self._helping += 1
        self._work_until_failure()
        with self._changed:
            self._helping -= 1
            self._changed.notify_all()

    def lead(self) -> None:
        self._work_until_failure()
        with self._changed:
            self._changed.wait_for(lambda: not self._helping)
        if self._error is not None:
            raise self._error


def for_each(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    consume: Callable[[Result], object] = lambda result: None,
) -> None:
    """Run `task` on every item in parallel, and `consume` on the results in the items' order."""
    threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    if threads == 1:
        for item in items:
            consume(task(item))
        return
    # A busy pool takes up the offer late. By then it must not be keeping the task's data alive.
    under_way = [_OrderedRun(task, items, consume, lead=4 * threads)]
    offer(functools.partial(_help, under_way), threads - 1)
    try:
        under_way[0].lead()
    finally:
        under_way.clear()


def _help(under_way: list[_OrderedRun[Any, Any]]) -> None:
    for run in under_way.copy():
        run.help()


def parallel_map(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: list[Result] = []
    for_each(task, items, results.append)
    return results


def ordered_sum(task: Callable[[Item], Any], items: Sequence[Item]) -> Any:
    """The sum of the tasks' results, with the same bits for any number of threads."""
    if len(items) == 1:
        return task(items[0])
    total: Any = None

    def add(part: Any) -> None:
        nonlocal total
        if total is None:
            total = part
        else:
            total += part

    for_each(task, items, add)
    return total
