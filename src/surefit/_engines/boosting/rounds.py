"""The loop of boosting. A *round* adds one tree to each output."""

import numpy as np

from surefit._engines.boosting.gradients import set_scales
from surefit._engines.boosting.grower import mixed
from surefit._engines.boosting.leaves import plan_moves, set_values
from surefit._engines.boosting.losses import SOFTMAX
from surefit._engines.boosting.state import (
    ADAPT,
    CLOSE,
    GROW,
    HELD_OUT,
    KEEP,
    MEASURE,
    ORDER,
    QUANTISE,
    ROUTE,
    SELECT,
    TREES,
    UPDATE,
    Booster,
    Course,
    Worker,
    chunks_of,
    weight_at,
)
from surefit._engines.trees.codes import TILE
from surefit._runtime import scalar
from surefit._runtime.compiling import helper, inline, kernel
from surefit._runtime.crew import crew_size, run_step, share_of
from surefit._runtime.intrinsics import call
from surefit._runtime.pinned import at_address
from surefit._types import Floats


@inline
def _run(worker: Worker, task: int) -> None:
    if worker.tasks[task]:
        run_step(worker.grower.board, worker.tasks[task], worker.address, True)


@inline
def _run_alone(worker: Worker, task: int) -> None:
    if worker.tasks[task]:
        call(worker.tasks[task], (worker, 0))


@helper
def _add_tree(worker: Worker, number: int, output: int) -> None:
    course, turn = worker.course, worker.turn[0]
    worker.grower.state[0]["seed"] = mixed(mixed(course.seed, number), output)
    turn["output"], turn["parameter"] = (
        output,
        output if course.kind == SOFTMAX else course.parameter,
    )
    turn["rate"] = course.learning_rate * (1 + course.haste * number)
    turn["least_kept"] = np.inf
    _run_alone(worker, ADAPT)
    _run(worker, MEASURE)
    _run_alone(worker, KEEP)
    set_scales(worker)
    _run(worker, QUANTISE)
    total = 0
    for part in worker.totals:
        total += part
    call(worker.tasks[GROW], (worker.grower, total))
    plan_moves(worker)
    _run(worker, ROUTE)
    _run(worker, SELECT)
    set_values(worker)
    _run_alone(worker, ORDER)
    for leaf in range(turn["n_leaves"]):
        worker.values[leaf] = worker.grower.splits[worker.leaf_nodes[leaf]]["value"]
    _run(worker, UPDATE)


@kernel
def add_trees(booster: Booster, share: int) -> None:
    worker, place = at_address(booster.workers[share], booster.worker), booster.clock[1]
    for output in share_of(booster.sizes.shape[1], share, crew_size(booster.outputs_board)):
        _add_tree(worker, booster.clock[0], output)
        booster.sizes[place, output] = size = worker.grower.state[0]["n_nodes"]
        for node in range(size):
            booster.trees[place, output, node] = worker.grower.splits[node]


@helper
def _normalise_tile(course: Course, first: int, stop: int, total: Floats) -> None:
    top = course.normaliser[first:stop]
    for row in range(len(top)):
        top[row], total[row] = -np.inf, 0.0
    for output in range(len(course.scores)):
        scores = course.scores[output, first:]
        for row in range(len(top)):
            top[row] = scalar.maximum(top[row], scores[row])
    for output in range(len(course.scores)):
        scores = course.scores[output, first:]
        for row in range(len(top)):
            total[row] += scalar.exp(scores[row] - top[row])
    for row in range(len(top)):
        top[row] += scalar.log(total[row])


@helper
def _tile_loss(course: Course, first: int, stop: int, spare: Floats) -> float:
    y, eta, deviances = course.y[first:stop], course.scores[0, first:stop], spare[0, : stop - first]
    if len(course.normaliser):
        eta = spare[1, : len(y)]
        for row in range(len(y)):
            eta[row] = course.scores[np.int64(y[row]), first + row] - course.normaliser[first + row]
    call(course.terms, (y, eta, course.parameter, deviances, deviances[:0]))
    total, weight = 0.0, course.weight[first:]
    for row in range(len(y)):
        total += weight_at(weight, row) * deviances[row]
    return total


@kernel
def close_round(booster: Booster, share: int) -> None:
    """Bring the softmax up to date, and score the held-out rows."""
    course, spare = booster.worker.course, booster.spare[share]
    for chunk in chunks_of(course, booster.rows_board, share):
        loss = 0.0
        for part in range(2):
            for first in range(course.bounds[part, chunk], course.bounds[part, chunk + 1], TILE):
                stop = min(first + TILE, course.bounds[part, chunk + 1])
                if len(course.normaliser):
                    _normalise_tile(course, first, stop, spare[0])
                if part == HELD_OUT:
                    loss += _tile_loss(course, first, stop, spare)
        booster.chunk_losses[chunk] = loss


@kernel
def run_rounds(booster: Booster, first: int, count: int) -> None:
    for place in range(count):
        booster.clock[0], booster.clock[1] = first + place, place
        run_step(booster.outputs_board, booster.tasks[TREES], booster.address, True)
        if booster.tasks[CLOSE]:
            run_step(booster.rows_board, booster.tasks[CLOSE], booster.address, True)
        booster.losses[place] = 0.0
        for loss in booster.chunk_losses:
            booster.losses[place] += loss
