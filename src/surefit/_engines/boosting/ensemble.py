"""Members that grow side by side, and stop together when their held-out loss stops falling."""

import dataclasses
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefit._engines.boosting.coded import CodedTable, Fold
from surefit._engines.boosting.losses import Objective
from surefit._engines.boosting.member import Member
from surefit._engines.boosting.settings import Settings
from surefit._runtime.crew import Crew, new_board
from surefit._runtime.progress import report
from surefit._runtime.threads import for_each, thread_count
from surefit._types import Floats

_BATCH_SECONDS = 0.05  # so that Ctrl-C is heard
_FIRST_BATCH_CELLS = 50_000_000
_CELLS_A_THREAD = 40_000  # of a tree's root; with fewer, meeting costs more than sharing saves
_CELLS_A_CANDIDATE = 20
_MOST_CREW = 32
_LEAST_PROGRESS = 1e-5  # of the fall so far; outliers can make the loss itself any size


class Ensemble(NamedTuple):
    members: list[Member]
    n_rounds: int
    losses: Floats  # the mean held-out deviance after each round, if any rows were held out


def boost(
    table: CodedTable, objective: Objective, folds: Sequence[Fold], settings: Settings, seed: int
) -> Ensemble:
    """Threads share the members, a round's outputs or a tree's rows: all give one result."""
    n_threads, n_outputs = thread_count(), len(objective.baseline)
    own = [objective.take(fold.rows) for fold in folds]
    bins = [table.bins(fold, own[k], seed + k, n_threads) for k, fold in enumerate(folds)]
    cells = bins[0].columns.size + 2 * len(bins[0].row_slots) + 8 * folds[0].n_training
    cells += _CELLS_A_CANDIDATE * int(bins[0].segment_candidates[-1])
    by_rows = min(max(cells // _CELLS_A_THREAD, 1), n_threads, _MOST_CREW)
    by_outputs, by_members = (n / -(-n // n_threads) for n in (n_outputs, len(folds)))
    is_small = cells * n_threads < _FIRST_BATCH_CELLS  # each worker has its own arrays of rows
    shares_outputs = is_small and by_outputs > max(0.7 * by_rows, by_members)
    size = min(n_threads, n_outputs) if shares_outputs else by_rows
    board = new_board(1 if not shares_outputs and by_members > 0.7 * by_rows else size)
    own = [
        part if fold.baseline is None else dataclasses.replace(part, baseline=fold.baseline)
        for part, fold in zip(own, folds, strict=True)
    ]
    members = [
        Member(bins[k], own[k], fold.n_training, settings, seed + k, board, shares_outputs)
        for k, fold in enumerate(folds)
    ]
    held_out = (
        part.take(slice(fold.n_training, None)) for part, fold in zip(own, folds, strict=True)
    )
    weight = sum(part.total_weight for part in held_out)
    first_count = max(_FIRST_BATCH_CELLS // (cells * n_outputs * len(folds)), 1)
    with Crew(board) as crew:
        losses, best = _advance(members, settings, weight > 0, first_count, crew.is_alone)
    for member in members:
        member.finish()
    return Ensemble(members, best, losses / weight if weight else losses[:0])


def _advance(
    members: list[Member], settings: Settings, is_watched: bool, count: int, side_by_side: bool
) -> tuple[Floats, int]:
    """The loss after each round, and the best number of rounds."""
    history, done, last_progress, to_beat = [], 0, 0, np.inf
    while (limit := min(last_progress + settings.patience, settings.n_rounds)) > done:
        count = min(count, limit - done, members[0].most_rounds)
        losses, started = np.zeros(count), time.perf_counter()
        if side_by_side:
            for_each(lambda member, n=count: member.advance(n), members, losses.__iadd__)  # type: ignore[misc]
        else:
            for member in members:
                losses += member.advance(count)
        history.append(losses)
        for loss in losses.tolist():
            done += 1
            if loss < to_beat or not is_watched:
                last_progress, to_beat = done, loss - _LEAST_PROGRESS * (history[0][0] - loss)
        count = max(int(count * _BATCH_SECONDS / (time.perf_counter() - started + 1e-6)), 1)
        report("round {:,}", done)
    losses = np.concatenate(history)
    return losses, int(np.nan_to_num(losses, nan=np.inf).argmin()) + 1 if is_watched else done
