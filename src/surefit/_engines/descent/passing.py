"""One chunk of a pass, in rounds. Between rounds, the steps are fitted to what has been seen."""

import math

import numpy as np

from surefit._data.memory import SPAN, aligned, padded
from surefit._data.numbers import Numbers
from surefit._data.scan import HIGH, LOW
from surefit._design.design import Design
from surefit._design.sweep import Batch
from surefit._design.tile import Tile
from surefit._engines.descent import steps
from surefit._engines.descent.losses import first_intercepts, has_fixed_dispersion, response_moments
from surefit._engines.descent.state import Descent, Moments, Shrinkage
from surefit._engines.descent.steps import BATCH, Chunk, Learner, Round, Scratch
from surefit._engines.losses.single import Loss
from surefit._linalg.cholesky import factorise
from surefit._runtime.blas import blas_for_order
from surefit._runtime.intrinsics import LANES
from surefit._runtime.progress import report
from surefit._types import Floats, Integers, Mask

_GROWTH = 0.5  # a round's rows, as a share of those before it
_MOST_ROUND_WORK = 2**26
_SHUFFLED_CELLS = 2**22
_LEAST_SAMPLE = 1024
_SAMPLED_PER_COLUMN = 4
# Information, for a move of one natural unit, from which steps fall more slowly than 1 / rows;
# and the fewest rows that must supply it.
_WELL_KNOWN, _WELL_KNOWN_ROWS = 20.0, 10.0
_PRIOR = 0.06  # the weak prior's precision, for each coded entry in a row
_PSEUDO_ROWS = 4
_FORGETTING = 4  # a sampled row's weight in the Hessian grows as this power of its position


def count_coded(design: Design) -> int:
    n_sparse = 0 if design.sparse is None else design.sparse.shape[1]
    return int(n_sparse + sum(factor.n_levels for factor in design.factors))


def begin(design: Design, loss: Loss) -> Descent:
    """The state of a pass that starts from the null model of its first chunk."""
    centre = np.zeros(design.dense.width)
    if design.has_intercept and len(centre):
        sample = design.dense.take(np.arange(0, design.n_rows, -(-design.n_rows // SPAN)))
        centre = np.median(np.column_stack(sample.blocks).astype(np.float64), axis=0)
    state = Descent.blank(
        design.cells, centre, count_coded(design), (loss.n_outputs, loss.n_totals)
    )
    if design.has_intercept:
        intercepts = first_intercepts(loss, response_moments(loss))
        state.plane[:, len(centre)] = state.average[:, len(centre)] = intercepts
    return state


class Pass:
    """Feeds one chunk to `state`."""

    def __init__(self, state: Descent, design: Design, loss: Loss, shrinkage: Shrinkage) -> None:
        shape = state.order - 1, state.coded.shape[1], len(state.plane), len(state.totals)
        if shape != (design.dense.width, count_coded(design), loss.n_outputs, loss.n_totals):
            raise ValueError("The model's state does not match its columns.")
        self._state, self._design, self._loss = state, design, loss
        self._affine = np.zeros((2, padded(state.order)))
        self._affine[0, : state.order], self._affine[1] = [*state.centre, -1.0], 1.0
        self._survey(shrinkage)
        size = self._affine.shape[1]
        self._learner = Learner(
            state.plane, state.average, state.coded, state.tallies, state.clock, state.pace,
            np.zeros(state.plane.shape), aligned((len(state.hessians), size, size), make=np.zeros),
            *self._penalties(shrinkage), float(shrinkage.alpha), float(shrinkage.fixed),
            float(state.response.weight), math.inf if loss.is_quadratic else 1.0,
        )  # fmt: skip
        self._inverted_at, self._scales = -math.inf, np.ones(size)

    def _survey(self, shrinkage: Shrinkage) -> None:
        state, design = self._state, self._design
        state.response = state.response.merged(response := response_moments(self._loss))
        found = design.dense.scan().found
        state.reach = np.maximum(state.reach, abs(found[[LOW, HIGH]] - state.centre).max(axis=0))
        state.n_entries += design.n_rows * len(design.factors)
        state.n_entries += 0 if design.sparse is None else design.sparse.nnz
        self._n_rows = float(state.clock[steps.ROWS]) + design.n_rows
        self._units = np.ones(len(state.plane))
        if self._loss.is_quadratic:
            mean, variance = state.response.mean, state.response.variance
            squares = np.where((variance > 0) & design.has_intercept, variance, variance + mean**2)
            self._units = np.sqrt(np.where(squares > 0, squares, 1.0))
        if shrinkage.has_faded(state.columns):
            return
        if shrinkage.standardised is not None and shrinkage.standardised.any():
            own = _column_moments(
                design, self._loss.weight, response.weight, shrinkage.standardised
            )
            state.columns = own if state.columns is None else state.columns.merged(own)

    def _penalties(self, shrinkage: Shrinkage) -> tuple[Floats, Floats]:
        """The square of each dense slot's spread, and of each coded column's unless all are 1."""
        state, scaled = self._state, shrinkage.standardised
        dense, coded = np.zeros(state.plane.shape[1]), np.empty(0)
        dense[: state.order - 1] = 1.0
        if scaled is not None and state.columns is not None:
            mean, variance = state.columns.mean[scaled], state.columns.variance[scaled]
            squares, cells = np.where(variance > 0, variance, mean**2), state.cells[scaled]
            dense[cells[cells < state.order - 1]] = squares[cells < state.order - 1]
            if (is_coded := cells >= state.order).any():
                coded = np.ones(state.coded.shape[1])
                coded[cells[is_coded] - state.order] = squares[is_coded]
        return dense, coded

    def run(self, random: np.random.Generator) -> None:
        design, loss = self._design, self._loss
        if design.n_rows > SPAN * BATCH and not _is_serial(loss.values):
            self._visit(design, loss, random)
            return
        order = random.permutation(design.n_rows)
        size = max(SPAN * BATCH, int(_SHUFFLED_CELLS / self._row_work))
        for start in range(0, design.n_rows, size):
            rows = order[start : start + size]
            self._visit(design.take(rows), loss.take(rows, np.ones(len(rows))), random)

    @property
    def _row_work(self) -> float:
        return self._state.order + 4 * self._state.n_entries / self._n_rows + 16

    def _visit(self, design: Design, loss: Loss, random: np.random.Generator) -> None:
        """Spans of rows, in random order."""
        state, visit = self._state, _Visit(design, loss, self._affine, self._learner, self._state)
        starts = random.permutation(np.arange(0, design.n_rows, SPAN))
        if not state.tallies[0, steps.COUNT]:
            self._measure(visit, starts[: -(-self._sample_size // SPAN)])
        most = _MOST_ROUND_WORK / self._row_work / len(state.plane)
        while len(starts):
            seen = float(state.clock[steps.ROWS])
            count = max(1, int(min(_GROWTH * seen, most) / SPAN))
            self._set_pace(seen + min(count * SPAN, design.n_rows) / 2)
            mean_curvature = (
                state.tallies[:, steps.CURVATURE] / state.tallies[:, steps.COUNT]
            ).sum()
            quota = mean_curvature * _GROWTH * seen / self._sample_size
            dense_every = (
                min(_most_batches(state.order), math.isqrt(int(seen) * state.order) // (8 * BATCH))
                or 1
            )
            self._run_round(visit, starts[:count], dense_every, quota)
            starts = starts[count:]
            report("{:,.0f} rows", seen)

    @property
    def _sample_size(self) -> int:
        return max(_LEAST_SAMPLE, _SAMPLED_PER_COLUMN * self._state.order)

    def _run_round(self, visit: "_Visit", starts: Integers, dense_every: int, quota: float) -> None:
        state, before = self._state, self._state.clock[steps.ROWS] + self._sample_size
        room = min(2 * self._sample_size, len(starts) * SPAN)
        sample, weights = np.empty((room, state.order)), np.empty((len(state.plane), room))
        state.clock[steps.SAMPLED] = 0
        visit.run(Round(starts, dense_every, self._scales, float(quota), sample, weights))
        count = int(state.clock[steps.SAMPLED])
        kept = (before / (state.clock[steps.ROWS] + self._sample_size)) ** _FORGETTING
        if len(state.hessians) < len(weights):
            weights = weights[:, :count].mean(axis=0, keepdims=True)
        with blas_for_order(state.order):
            for hessian, weight in zip(state.hessians, weights, strict=True):
                rooted = sample[:count] * np.sqrt(weight[:count, None])
                hessian *= kept
                hessian += rooted.T @ rooted
        state.n_sampled = float(state.n_sampled * kept + count)

    def _measure(self, visit: "_Visit", starts: Integers) -> None:
        """Look at some rows without learning from them, for a first dispersion and Hessian."""
        state, clock, tallies = self._state, self._state.clock.copy(), self._state.tallies
        state.pace[:, steps.PRIOR], tallies[:, steps.LEAST_DISPERSION] = 1.0, 1e-100
        self._run_round(visit, starts, 0, 0.0)
        state.clock[:], state.pace[:], state.totals[:] = clock, 0, 0
        # Rows that happen to fit well must not pass for precise ones.
        curvature = tallies[:, steps.CURVATURE] / tallies[:, steps.COUNT]
        curvature = np.where(curvature > 0, curvature, state.response.weight / self._n_rows)
        tallies[:, steps.SQUARES] += _PSEUDO_ROWS * (curvature * self._units) ** 2
        tallies[:, steps.CURVATURE] += _PSEUDO_ROWS * curvature
        tallies[:, steps.COUNT] += _PSEUDO_ROWS
        tallies[:, steps.PRECISION] = 0

    def _set_pace(self, n_rows: float) -> None:
        """For a round in whose middle `n_rows` will have been seen."""
        state, tallies, unit_precision = self._state, self._state.tallies, self._units**-2
        curvature = tallies[:, steps.CURVATURE] / tallies[:, steps.COUNT]
        tallies[:, steps.LEAST_DISPERSION] = (
            state.response.weight
            / self._n_rows
            * (1.0 if has_fixed_dispersion(self._loss) else 0.0)
            + 1e-14 * curvature / unit_precision
        )
        precision = 1 / np.array([steps.dispersion_of(tally) for tally in tallies])
        information = curvature * precision  # of one row
        known = np.maximum(_WELL_KNOWN * unit_precision, _WELL_KNOWN_ROWS * information)
        entries = max(state.n_entries / self._n_rows, 1.0)
        state.pace[:, steps.THRESHOLD] = known
        state.pace[:, steps.PRIOR] = _PRIOR * entries * unit_precision
        total, known = n_rows * information, np.maximum(known, state.order * information)
        weight = state.response.weight / self._n_rows
        share = n_rows * weight * self._learner.alpha + self._learner.fixed_penalty
        stiffness = np.minimum(total, np.sqrt(total * known)) + unit_precision
        state.pace[:, steps.DENSE_STIFFNESS] = stiffness
        if n_rows > (1 + _GROWTH / 2) * self._inverted_at:
            self._inverted_at = n_rows
            self._invert(share * precision / stiffness)

    def _invert(self, penalty: Floats) -> None:
        """Invert the Hessian of an average row, guarded against what its sample has missed."""
        state, order = self._state, self._state.order
        size = order - (not self._design.has_intercept)
        doubt = math.exp(-((state.n_sampled / order) ** 2))
        least = np.append(state.reach**2 / self._n_rows, 1.0)
        squares = state.hessians.diagonal(0, 1, 2).sum(axis=0)
        squares = np.maximum(squares / (squares[-1] or 1.0), least) * order
        self._scales[:order] = np.divide(1, squares, np.zeros(order), where=squares > 0)
        if len(state.hessians) < len(penalty):
            penalty = penalty.max(keepdims=True)
        for k, hessian in enumerate(state.hessians):
            matrix = hessian / (hessian[-1, -1] or 1.0)
            matrix[-1, -1] = 1.0
            added = doubt * matrix.diagonal() + penalty[k] * self._learner.dense_penalty[:order]
            added += (least - matrix.diagonal()).clip(0)
            matrix[np.diag_indices(order)] += added
            if size:
                root = factorise(np.ascontiguousarray(matrix[:size, :size]), 1e-14).root
                with blas_for_order(size):
                    self._learner.inverses[k, :size, :size] = root.T @ root

    def coefficients(self) -> Floats:
        """(output, column), in the user's units."""
        state, order = self._state, self._state.order
        by_cell = np.empty((len(state.plane), order + state.coded.shape[1]))
        steps.coded_coefficients(self._learner, order, by_cell)
        by_cell[:, :order] = state.average[:, :order]
        by_cell[:, order - 1] -= (by_cell[:, : order - 1] * state.centre).sum(axis=1)
        return by_cell.take(state.cells, axis=1)

    def resume(
        self, coef: Floats, n_rows: int, column_squares: Floats, random: np.random.Generator
    ) -> None:
        """Start as firmly as after `n_rows` rows with these mean squares, which gave `coef`."""
        state, design, order = self._state, self._design, self._state.order
        by_cell = np.zeros((len(coef), order + state.coded.shape[1]))
        by_cell[:, state.cells] = coef
        by_cell[:, order - 1] += (by_cell[:, : order - 1] * state.centre).sum(axis=1)
        state.plane[:, :order] = state.average[:, :order] = by_cell[:, :order]
        repeats, weight = n_rows / design.n_rows, state.response.weight
        state.response.weight *= 1 + repeats
        state.n_entries *= 1 + repeats
        self._n_rows += n_rows
        squares = np.zeros(by_cell.shape[1])
        squares[state.cells] = column_squares
        coded, largest = state.coded, np.ones(state.coded.shape[1])
        if design.sparse is not None:
            found = design.sparse.multiply(design.sparse).max(axis=0).toarray().ravel()
            largest[: len(found)] = np.where(found > 0, found, 1.0)
        is_free = coded[0, :, steps.STIFFNESS] == 0
        coded[:, is_free, steps.STIFFNESS], coded[..., steps.PULL] = 1e60, 1e60 * by_cell[:, order:]
        visit = _Visit(design, self._loss, self._affine, self._learner, state)
        self._measure(visit, random.permutation(np.arange(0, design.n_rows, SPAN))[:BATCH])
        state.clock[[steps.ROWS, steps.TOTAL_WEIGHT]] = n_rows, weight * repeats
        self._set_pace(n_rows)
        for k, (tally, pace) in enumerate(zip(state.tallies, state.pace, strict=True)):
            precision = 1 / steps.dispersion_of(tally)
            tally[steps.PRECISION] = weight * repeats * precision
            tally[steps.AVERAGED] = tally[steps.PRECISION] * math.sqrt(n_rows)
            rows = n_rows * squares[order:] + largest * min(repeats, 1.0)
            total = rows * tally[steps.CURVATURE] / tally[steps.COUNT] * precision
            firm = np.minimum(total, np.sqrt(2 * total * pace[steps.THRESHOLD] * largest))[is_free]
            coded[k, is_free, steps.STIFFNESS], coded[k, :, steps.LARGEST_SQUARE] = firm, largest
            coded[k, is_free, steps.HISTORY] = by_cell[k, order:][is_free] * firm**3
        steps.set_pulls(self._learner, order, by_cell)


class _Visit:
    """Some rows, with the memory that their steps need."""

    def __init__(
        self, design: Design, loss: Loss, affine: Floats, learner: Learner, state: Descent
    ) -> None:
        self._design, self._loss, self._learner = design, loss, learner
        sparse, sizes = design.sparse, [factor.n_levels for factor in design.factors]
        self._codes = Numbers(design.n_rows, [factor.codes for factor in design.factors])
        indptr, indices, data = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
        n_entries, n_sparse = BATCH * len(sizes), 0
        if sparse is not None:
            indptr, n_sparse = np.ascontiguousarray(sparse.indptr, np.int64), sparse.shape[1]
            indices = np.ascontiguousarray(sparse.indices, np.int32)
            data = np.ascontiguousarray(sparse.data, np.float64)
            n_entries += int(np.diff(indptr[::BATCH], append=indptr[-1]).max())
        level_starts = np.cumsum([n_sparse, *sizes])
        self._chunk = Chunk(
            design.dense.layout, affine, self._codes.layout, level_starts, indptr, indices, data,
            design.n_rows,
        )  # fmt: skip
        (n_outputs, n_slots), n_tiles = learner.plane.shape, _most_batches(state.order)
        tiles = aligned((n_tiles, n_slots // LANES, BATCH + 1, LANES), make=np.zeros)
        self._work = Scratch(
            np.zeros((LANES, BATCH)), np.zeros(2 * LANES, np.int64), np.zeros(BATCH + 1, np.uint32),
            np.zeros(n_entries + int(steps.AHEAD), np.uint32), np.zeros(n_entries),
            np.zeros(n_entries), np.zeros(n_entries),
            np.zeros((n_outputs, BATCH)), np.zeros(n_slots), tiles,
            np.zeros((n_tiles, n_outputs, BATCH)),
        )  # fmt: skip
        nothing = np.empty(0, np.uint32)
        tile = Tile(tiles[0], np.empty((0, 0), np.uint32), nothing, nothing, np.empty(0))
        eta, score, curvature = aligned((3, n_outputs, BATCH), make=np.zeros)
        scratch = np.zeros((n_outputs + 2, BATCH))
        self._batch = Batch(eta, np.zeros(BATCH), score, curvature, scratch, state.totals, tile)

    def run(self, plan: Round) -> None:
        function, rows = self._loss.function.address, self._loss.rows()
        steps.run_round(self._chunk, function, rows, self._learner, plan, self._work, self._batch)


def _most_batches(order: int) -> int:
    """Between dense steps: enough that a step costs no more than its rows do."""
    return max(-(-order // BATCH), 4)


def _is_serial(values: Floats) -> bool:
    """Whether neighbouring responses are alike, so that whole spans are not fair samples."""
    y = np.atleast_2d(values)[0]
    y = y - y.mean()
    lagged, squares = np.einsum("i,i", y[1:], y[:-1]), np.einsum("i,i", y, y)
    return bool(lagged >= 4 / math.sqrt(len(y)) * squares)


def _column_moments(design: Design, weight: Floats | None, total: float, wanted: Mask) -> Moments:
    """Coded columns are passed over unless some are `wanted`."""
    is_dense = design.cells < design.dense.width
    if (wanted & ~is_dense).any():
        chosen, part = wanted, Design(design.dense, design.cells, design.sparse, design.factors)
        columns: Mask | slice = wanted
    else:
        cells = np.r_[design.dense.width, design.cells[is_dense]]
        chosen, part, columns = is_dense, Design(design.dense, cells), slice(1, None)
    centre, factor = (own[columns] for own in part.normalise())
    first, second = (own[columns] for own in part.moments(weight))
    unit = np.divide(1, factor, np.zeros(len(factor)), where=factor > 0)
    mean, variance = np.zeros((2, design.n_columns))
    mean[chosen], variance[chosen] = centre + first * unit, (second - first**2).clip(0) * unit**2
    return Moments(total, mean, variance)
