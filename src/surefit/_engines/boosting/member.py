"""One sequence of trees, fitted to some rows and watched on others."""

import functools
from typing import Any

import numpy as np

from surefit._engines.boosting import gradients, leaves, rounds
from surefit._engines.boosting.bins import Bins
from surefit._engines.boosting.grower import NODE, NOISE_PERIOD, SPLIT, STATE, Grower, Rules
from surefit._engines.boosting.growth import grow
from surefit._engines.boosting.histograms import gather_shard
from surefit._engines.boosting.losses import HUBER, QUANTILE, SOFTMAX, Objective
from surefit._engines.boosting.partition import partition_shard
from surefit._engines.boosting.search import search_blocks
from surefit._engines.boosting.settings import Settings
from surefit._engines.boosting.state import COPIES, HELD_OUT, TURN, Booster, Course, Worker
from surefit._engines.trees.codes import MOVE, TILE
from surefit._runtime.compiling import address_of
from surefit._runtime.crew import crew_size, new_board
from surefit._runtime.intrinsics import LANES
from surefit._types import Array, Floats, Integers

_NONE = np.empty(0)
_CHUNK_ROWS, _MOST_CHUNKS = 1024, 64
_SAMPLED_ROWS = 2048  # for a quantile that only needs to be roughly right
_MOST_EXACT_WEIGHT = 2**22  # past this, a row has few bits, and is rounded at random
_KNEE = 5.0
_KEPT_SHARE = 2 / 3  # of a one-sided sample, the rows that are chosen for their scores
_BATCH_NODES = 2**15
_LONGEST_SEGMENT = 1024
_TYPICAL_ROWS = 20_000


class Member:
    def __init__(
        self,
        bins: Bins,
        objective: Objective,
        n_training: int,
        settings: Settings,
        seed: int,
        board: Integers,
        shares_outputs: bool,
    ) -> None:
        """The crew of `board` shares each tree's rows, or else each round's outputs."""
        course = _course(objective, n_training, settings, seed)
        rules = _rules(bins, objective, n_training, settings)
        size, n_outputs = crew_size(board), len(objective.baseline)
        boards = [new_board(1) for _ in range(size)] if shares_outputs else [board]
        self._workers = [_worker(course, _grower(bins, rules, course, own)) for own in boards]
        n_nodes = 2 * rules.max_leaves - 1
        self.most_rounds = max(min(_BATCH_NODES // (n_outputs * n_nodes), settings.n_rounds), 1)
        self._booster = booster = Booster(
            self._workers[0], np.array([worker.address for worker in self._workers], np.int64),
            board if shares_outputs else new_board(1), board, np.zeros(2, np.int64),
            np.zeros(2, np.int64), np.empty((size, 2, TILE)), np.zeros(course.bounds.shape[1] - 1),
            np.empty(self.most_rounds), np.empty((self.most_rounds, n_outputs), np.int32),
            np.empty((self.most_rounds, n_outputs, n_nodes), SPLIT),
        )  # fmt: skip
        needs_closing = n_outputs > 1 or n_training < len(objective.y)
        booster.tasks[:] = _addresses(
            booster, rounds.add_trees, needs_closing and rounds.close_round
        )
        self.features, self.baseline, self.n_rounds = bins.features, objective.baseline, 0
        self.scores = course.scores  # (output, row)
        self.sizes: list[Integers] = []  # for each batch: (round, output)
        self.nodes: list[Array] = []

    def advance(self, count: int) -> Floats:
        """Add up to `most_rounds` rounds, and give the held-out deviance after each."""
        booster = self._booster
        rounds.run_rounds(booster, self.n_rounds, count)
        self.n_rounds += count
        self.sizes.append(sizes := booster.sizes[:count].copy())
        is_used = np.arange(booster.trees.shape[2]) < sizes[..., None]
        self.nodes.append(booster.trees[:count].view(f"V{SPLIT.itemsize}")[is_used])
        return booster.losses[:count]

    def finish(self, n_rounds: int, keeps_scores: bool) -> None:
        """Keep only the trees; and if asked, the scores as they were after `n_rounds`."""
        if not keeps_scores:
            del self.scores
        elif n_rounds < self.n_rounds:
            nodes, sizes = np.concatenate(self.nodes).view(SPLIT), np.concatenate(self.sizes)
            for tree in np.split(nodes, sizes.cumsum())[n_rounds:-1]:
                leaves.take_back(self._workers[0], tree)
        del self._booster, self._workers


def _addresses(state: Any, *tasks: Any) -> list[int]:
    return [address_of(task, state, 0) if task else 0 for task in tasks]


def _course(objective: Objective, n_training: int, settings: Settings, seed: int) -> Course:
    n_rows, weight = len(objective.y), objective.weight
    total_weight = objective.take(slice(n_training)).total_weight
    n_chunks = min(1 << (n_training // (2 * _CHUNK_ROWS)).bit_length(), _MOST_CHUNKS)
    ends = np.array([[0, n_training], [n_training, n_rows]])
    lengths = -(-np.diff(ends) // (64 * n_chunks)) * 64
    bounds = np.minimum(ends[:, :1] + lengths * np.arange(n_chunks + 1), ends[:, 1:])
    repeats = weight is not None and total_weight <= _MOST_EXACT_WEIGHT and not (weight % 1).any()
    kept = (
        _KEPT_SHARE * settings.subsample
        if settings.is_one_sided and settings.subsample < 1
        else 0.0
    )
    return Course(
        np.ascontiguousarray(objective.y),
        _NONE if weight is None else np.ascontiguousarray(weight),
        objective.first_scores(),
        np.zeros(n_rows if objective.kind == SOFTMAX else 0),
        bounds,
        objective.address,
        objective.kind,
        float(objective.parameter),
        total_weight,
        repeats,
        float(settings.learning_rate),
        float(settings.haste),
        _KNEE if objective.is_unitless else np.inf,
        float((settings.subsample - kept) / (1 - kept)),
        kept,
        _dither(n_training > _MOST_EXACT_WEIGHT),
        seed,
    )


@functools.cache
def _dither(is_random: bool) -> Floats:
    size = NOISE_PERIOD + TILE
    return np.random.default_rng(0).random(size) if is_random else np.full(size, 0.5)


@functools.cache
def _noise() -> Array:
    return np.random.default_rng(0).standard_normal(NOISE_PERIOD + _LONGEST_SEGMENT, "f")


def _rules(bins: Bins, objective: Objective, n_training: int, settings: Settings) -> Rules:
    l2 = settings.l2 / objective.weight_unit
    if settings.l2_rows:
        typical = objective.take(slice(0, n_training, n_training // _TYPICAL_ROWS or 1))
        curvature = typical.first_terms(int(objective.baseline.argmax()))[1].sum()
        l2 += settings.l2_rows * curvature / typical.total_weight
    return Rules(
        min(settings.max_leaves, 2 ** min(settings.max_depth, 30), max(n_training, 2)),
        settings.max_depth,
        float(settings.least_size),
        settings.l1 / objective.score_unit,
        float(l2),
        settings.min_gain / objective.score_unit / objective.unit,
        float(settings.column_share),
        bool(bins.features["sign"].any()),
        np.float32(settings.jitter) * _noise(),
        float(settings.level_penalty),
        float(settings.level_smoothing),
    )


def _grower(bins: Bins, rules: Rules, course: Course, board: Integers) -> Grower:
    size, n_rows, n_nodes = (
        crew_size(board),
        int(course.bounds[HELD_OUT, 0]),
        2 * rules.max_leaves - 1,
    )
    grower = Grower(
        bins, rules, board, np.zeros(3, np.int64), np.zeros(1, STATE), np.empty(n_rows, np.int64),
        course.weight, np.empty((2, n_rows), np.uint32), np.zeros((size, n_nodes + 8, 3), np.int64),
        np.zeros(256, np.uint8), np.zeros(n_rows if len(bins.entry_rows) else 0, np.uint8),
        np.zeros((size, bins.block_slots[-1] + 16), np.int64),
        np.zeros((rules.max_leaves, bins.segment_candidates[-1]), np.int64),
        np.ones((2, len(bins.segment_features) - 1), bool), np.zeros((size, 4, 2 * LANES), "f"),
        np.zeros((size, 3, 256 + LANES), np.int64), np.zeros(n_nodes, NODE),
        np.zeros(n_nodes, SPLIT), np.zeros(n_nodes),
    )  # fmt: skip
    grower.tasks[:] = _addresses(grower, partition_shard, gather_shard, search_blocks)
    return grower


def _worker(course: Course, grower: Grower) -> Worker:
    size, n_leaves, features = (
        crew_size(grower.board),
        grower.rules.max_leaves,
        grower.bins.features,
    )
    moves_a_split = (features["n_bins"] * features["by_level"]).max(initial=0) // 2 + 1
    worker = Worker(
        course, grower, np.zeros(9, np.int64), np.zeros(1, TURN), np.empty((2, len(grower.packed))),
        np.empty(len(course.y), np.uint8 if n_leaves <= 256 else np.uint16),
        np.zeros((course.bounds.shape[1] - 1, n_leaves + 2, 4)),
        np.zeros((size, (n_leaves + 1) * COPIES * 4)), np.zeros(size, np.int64),
        np.zeros(n_leaves * moves_a_split, MOVE), np.zeros(n_leaves, np.int64),
        np.zeros(2 * n_leaves, np.int64), np.zeros(n_leaves), np.empty((size, TILE)),
        np.zeros((size, TILE), np.uint8), np.empty(_SAMPLED_ROWS),
        np.empty(_SAMPLED_ROWS, np.int64),
    )  # fmt: skip
    tasks = (
        course.kind == HUBER and gradients.adapt_threshold,
        gradients.measure_shard,
        course.kept_share > 0 and gradients.choose_kept,
        gradients.quantise_shard,
        leaves.route_shard,
        course.kind == QUANTILE and leaves.select_quantiles,
        grower.rules.is_monotone and leaves.enforce_order,
        leaves.update_shard,
    )
    worker.tasks[:] = *_addresses(worker, *tasks), *_addresses(grower, grow)
    return worker
