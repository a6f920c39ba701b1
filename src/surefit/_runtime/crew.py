"""Threads that wait inside compiled code, for steps too short to hand to the pool.

A step has one *share* for each thread. A thread takes its own share first, whose data its cache
holds, and then any that is unclaimed. So the leader never waits for a thread that is not running,
unless that one lost its core in the middle of a share.
"""

import threading
from types import TracebackType

import numpy as np

from surefit._runtime import threads
from surefit._runtime.atomics import advance, increment, observe, yield_core
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.intrinsics import call
from surefit._types import Integers

_LINE = 16  # entries that different threads write lie this far apart
_STEP, _TASK, _STATE, _CLOSED = range(4)
_DONE, _CLAIMS = _LINE, 2 * _LINE
_SPINS = 4000  # about a microsecond, after which an idle thread offers its core


def new_board(size: int) -> Integers:
    """Where a crew's steps are posted. With no `Crew` at work, the leader takes every share."""
    return np.zeros(_CLAIMS + size * _LINE, np.int64)


@inline
def crew_size(board: Integers) -> int:
    return (len(board) - _CLAIMS) // _LINE


@inline
def share_of(count: int, share: int, n_shares: int) -> range:
    return range(count * share // n_shares, count * (share + 1) // n_shares)


@helper
def _take_shares(board: Integers, step: int, own: int) -> None:
    size = crew_size(board)
    for turn in range(size):
        share = own + turn - size * (own + turn >= size)
        claim = _CLAIMS + share * _LINE
        # A claim on a finished step fails, so the task read next is still this step's.
        if observe(board, claim) < step and advance(board, claim, step):
            call(board[_TASK], (board[_STATE], share))
            increment(board, _DONE)


@helper
def run_step(board: Integers, task: int, state: int, together: bool) -> None:
    """Call the kernel at `task` on the `Pinned` at `state` and on each share, and wait."""
    size = crew_size(board)
    if size == 1 or not together:
        for share in range(size):
            call(task, (state, share))
        return
    board[_TASK], board[_STATE] = task, state
    step, spins = board[_STEP] + 1, 0
    increment(board, _STEP)
    _take_shares(board, step, 0)
    while observe(board, _DONE) < step * size:
        spins += 1
        if spins % (64 * _SPINS) == 0:
            if observe(board, _CLOSED):
                raise RuntimeError("A thread of the fit failed.")
            yield_core()


@kernel
def _serve(board: Integers, own: int) -> None:
    served, spins = 0, 0
    while not observe(board, _CLOSED):
        step = observe(board, _STEP)
        if step > served:
            _take_shares(board, step, own)
            served, spins = step, 0
        spins += 1
        if spins % _SPINS == 0:
            yield_core()


class Crew:
    """Within this block, the pool's threads serve a board."""

    def __init__(self, board: Integers) -> None:
        self._board = board
        self._changed = threading.Condition()
        self._arrived = self._serving = 0
        self._error: BaseException | None = None

    @property
    def is_alone(self) -> bool:
        return crew_size(self._board) == 1

    def __enter__(self) -> "Crew":
        threads.offer(self._help, crew_size(self._board) - 1)
        return self

    def _help(self) -> None:
        with self._changed:
            self._arrived += 1
            self._serving += 1
            own = self._arrived
        try:
            _serve(self._board, own)
        except BaseException as error:
            self._error, self._board[_CLOSED] = error, 1
        with self._changed:
            self._serving -= 1
            self._changed.notify_all()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._board[_CLOSED] = 1
        with self._changed:
            self._changed.wait_for(lambda: not self._serving)
        if self._error is not None:
            raise self._error
