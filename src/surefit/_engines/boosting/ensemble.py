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
from surefit._engines.boosting.stopping import Watch, levelled_loss
from surefit._runtime.crew import Crew, new_board
from surefit._runtime.progress import report
from surefit._runtime.threads import for_each, thread_count
from surefit._types import Floats, Integers

_BATCH_SECONDS = 0.05  # so that Ctrl-C is heard
_FIRST_BATCH_CELLS = 50_000_000
_CELLS_A_THREAD = 40_000  # of a tree's root; with fewer, meeting costs more than sharing saves
_CELLS_A_CANDIDATE = 20
_MOST_CREW = 32
_ROUNDS_A_LEVELLING = 5


class Ensemble(NamedTuple):
    members: list[Member]
    folds: Sequence[Fold]
    n_rounds: int
    losses: Floats  # the mean held-out deviance after each round, if any rows were held out

    def held_out(self) -> tuple[Integers, Floats]:
        """Each member's held-out rows, and its scores of them, which it must have kept."""
        rows, scores = [], []
        for fold, member in zip(self.folds, self.members, strict=True):
            own = np.arange(member.scores.shape[1]) if isinstance(fold.rows, slice) else fold.rows
            rows.append(own[fold.n_training :])
            scores.append(member.scores[0, fold.n_training :])
        return np.concatenate(rows), np.concatenate(scores)


def boost(
    table: CodedTable,
    objective: Objective,
    folds: Sequence[Fold],
    settings: Settings,
    seed: int,
    keeps_scores: bool,
) -> Ensemble:
    """Only a model of one output can keep its scores."""
    own = [objective.take(fold.rows) for fold in folds]
    bins = [table.bins(fold, own[k], seed + k, thread_count()) for k, fold in enumerate(folds)]
    cells = bins[0].columns.size + 2 * len(bins[0].row_slots) + 8 * folds[0].n_training
    cells += _CELLS_A_CANDIDATE * int(bins[0].segment_candidates[-1])
    board, shares_outputs = _divide_work(cells, len(objective.baseline), len(folds))
    members, held_out = [], []
    for k, (part, fold) in enumerate(zip(own, folds, strict=True)):
        if fold.baseline is not None:
            part = dataclasses.replace(part, baseline=fold.baseline)
        members.append(
            Member(bins[k], part, fold.n_training, settings, seed + k, board, shares_outputs)
        )
        held_out.append(part.take(slice(fold.n_training, None)))
    count = max(_FIRST_BATCH_CELLS // (cells * len(objective.baseline) * len(folds)), 1)
    with Crew(board) as crew:
        is_levelled = folds[0].keys is not None
        losses, best = _advance(members, held_out, settings, is_levelled, count, crew.is_alone)
    for_each(lambda member: member.finish(best, keeps_scores), members)
    weight = sum(part.total_weight for part in held_out)
    return Ensemble(members, folds, best, losses / weight if weight else losses)


def _divide_work(cells: int, n_outputs: int, n_members: int) -> tuple[Integers, bool]:
    """A crew's board, and whether it shares each round's outputs rather than each tree's rows.

    With a crew of one, threads share the members. All three ways give one result.
    """
    n_threads = thread_count()
    by_rows = min(max(cells // _CELLS_A_THREAD, 1), n_threads, _MOST_CREW)
    by_outputs, by_members = (n / -(-n // n_threads) for n in (n_outputs, n_members))
    is_small = cells * n_threads < _FIRST_BATCH_CELLS  # each worker has its own arrays of rows
    if is_small and by_outputs > max(0.7 * by_rows, by_members):
        return new_board(min(n_threads, n_outputs)), True
    return new_board(1 if by_members > 0.7 * by_rows else by_rows), False


def _advance(
    members: list[Member],
    held_out: list[Objective],
    settings: Settings,
    is_levelled: bool,
    count: int,
    side_by_side: bool,
) -> tuple[Floats, int]:
    """The held-out loss after each round, and the best number of rounds.

    Later times, or other groups, may lie at a level that no feature foretells. The gap then hides
    what the trees gain, so the rounds go on while the loss falls either with it or without it.
    """
    plain, levelled, done = Watch(), Watch(), 0
    is_watched = any(len(part.y) for part in held_out)
    stride = min(max(settings.patience // 4, 1), _ROUNDS_A_LEVELLING) * (is_levelled and is_watched)
    while True:
        if stride and done % stride == 0:
            pairs = zip(held_out, (member.scores for member in members), strict=True)
            levelled.note(done, sum(levelled_loss(own, s[:, -len(own.y) :]) for own, s in pairs))
        progress = max(plain.last_progress, levelled.last_progress) if is_watched else np.inf
        left = int(min(progress + settings.patience, settings.n_rounds)) - done
        if not left:
            break
        count = min(count, left, members[0].most_rounds, stride - done % stride if stride else left)
        started = time.perf_counter()
        losses = _add_rounds(members, count, side_by_side)
        for number, loss in enumerate(losses.tolist() if is_watched else (), done + 1):
            plain.note(number, loss)
        done += count
        count = max(int(count * _BATCH_SECONDS / (time.perf_counter() - started + 1e-6)), 1)
        report("round {:,}", done)
    best = max(plain.best_round, levelled.best_round, 1) if is_watched else done
    return np.array(plain.losses), best


def _add_rounds(members: list[Member], count: int, side_by_side: bool) -> Floats:
    losses = np.zeros(count)
    if side_by_side:
        for_each(lambda member: member.advance(count), members, losses.__iadd__)
    else:
        for member in members:
            losses += member.advance(count)
    return losses
