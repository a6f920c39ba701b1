"""A loss on a design, with an optional ridge penalty: its value, gradient and curvature."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from surefit._chunks.lazy import HasRows, by_chunk, each, stream_of
from surefit._design.design import Design, as_matrix
from surefit._design.sweep import NO_VECTOR, Plan
from surefit._engines.losses.single import Loss
from surefit._linalg.bordered import Bordered, Symmetric, zeroed_outside
from surefit._linalg.cholesky import InverseRoot, factorise
from surefit._linalg.conjugate_gradients import conjugate_gradients
from surefit._types import Floats, Mask

Information = Literal["expected", "observed"]


@dataclass(slots=True)
class Ridge:
    """Half the sum over outputs of `coef' strength coef`."""

    strength: Floats  # a diagonal, or a whole matrix
    # For outputs measured from a reference class: the number of classes. The penalty then falls
    # on every class's distance from their mean, so that no class is special.
    n_classes: float = math.inf

    def times(self, coef: Floats) -> Floats:
        centred: Floats = coef - coef.sum(axis=0) / self.n_classes
        if self.strength.ndim == 1:
            return centred * self.strength
        return np.asarray(np.einsum("kj,jl->kl", centred, self.strength))

    def add_to(self, matrix: Symmetric) -> None:
        """Add the penalty's Hessian, for one output or for all outputs together."""
        if isinstance(matrix, Bordered):
            matrix.add_diagonal(self.strength)
            return
        width = len(self.strength)  # none, if every column is zero
        n_outputs = len(matrix) // max(width, 1)
        coupling = np.eye(n_outputs) - 1 / self.n_classes
        blocks, columns = matrix.reshape(n_outputs, width, n_outputs, width), np.arange(width)
        if self.strength.ndim == 1:
            blocks[:, columns, :, columns] += self.strength[:, None, None] * coupling
        else:
            blocks += coupling[:, None, :, None] * self.strength[None, :, None, :]


class Factored:
    """A Hessian, factorised. One matrix serves all outputs unless the loss couples them."""

    def __init__(self, matrix: Symmetric, root: InverseRoot, free: Mask | None = None) -> None:
        self.matrix, self.root = matrix, root
        self.is_definite = root.worst < math.inf or (
            free is not None and bool((root.kept == free).all())
        )

    def solve(self, gradient: Floats, accuracy: float) -> Floats:
        if len(self.matrix) == gradient.shape[1]:
            return self.root.solve(gradient)
        return self.root.solve(gradient.reshape(1, -1)).reshape(gradient.shape)


class Implicit:
    """A Hessian too large to form, known by its diagonal and its products with vectors."""

    def __init__(self, objective: "Objective", state: Floats, diagonal: Floats) -> None:
        assert objective.ridge is not None
        self._design, self._loss, self._ridge = objective.design, objective.loss, objective.ridge
        self._rows = self._loss.rows()._replace(values=each(as_matrix, state), offset=NO_VECTOR)
        diagonal = np.abs(diagonal) + self._ridge.strength
        self._preconditioner = np.divide(1, diagonal, np.zeros(diagonal.shape), where=diagonal > 0)
        self.is_definite = bool(state.min() >= 0)

    def _times(self, vector: Floats) -> Floats:
        plan = Plan(n_scores=len(vector))
        product = self._design.sweep(self._loss.times_curvature, self._rows, vector, plan)
        return product.gradient + self._ridge.times(vector)

    def _precondition(self, residual: Floats) -> Floats:
        if math.isinf(self._ridge.n_classes):
            return residual * self._preconditioner
        # As though every class had its own coefficients, the reference too.
        shared: Floats = residual.sum(axis=0) * self._preconditioner.mean(axis=0)
        return residual * self._preconditioner + shared

    def solve(self, gradient: Floats, accuracy: float) -> Floats:
        return conjugate_gradients(self._times, self._precondition, gradient, accuracy)


@dataclass(slots=True)
class Point:
    coef: Floats  # (output, column)
    value: float  # infinite outside the loss's domain
    descent: Floats  # minus the gradient
    totals: Floats
    curvature: Factored | Implicit | None
    information: Information | None


@dataclass(slots=True)
class Objective(HasRows):
    design: Design
    loss: Loss
    ridge: Ridge | None = None
    free: Mask | None = None  # coefficients that may move, flattened
    implicit: bool = False
    stride: int = 1  # use one tile of rows in this many
    ends_on_hessian: bool = True  # whether a solution must have its own, as errors need
    least_pivot: float = 1e-14  # as for `factorise`

    @property
    def stream(self) -> Any:
        return stream_of(self.design)

    def evaluate(self, coef: Floats, information: Information | None = None) -> Point:
        """One pass over the rows."""
        loss, n_outputs, observed = self.loss, len(coef), information == "observed"
        n_grams = 0 if information is None else loss.n_grams
        rows = loss.rows(observed)
        if implicit := bool(self.implicit and n_grams):
            n_grams = min(n_grams, n_outputs)
            if self.stream is None:
                rows = loss.rows(observed, np.empty((n_outputs + n_grams, self.design.n_rows)))
        plan = Plan(n_outputs, n_grams, loss.n_totals, int(implicit), self.stride)
        descent, grams, totals = self.design.sweep(loss.function, rows, coef, plan)
        value = 0.5 * loss.deviance(totals)
        if not (math.isfinite(value) and (loss.is_quadratic or math.isfinite(descent.sum()))):
            return Point(coef, math.inf, descent, totals, None, None)
        if self.ridge is not None:
            pull = self.ridge.times(coef)
            value, descent = value + 0.5 * float((pull * coef).sum()), descent - pull
        curvature: Factored | Implicit | None = None
        if implicit:
            results = rows.out if self.stream is None else self.row_results(coef, n_grams, observed)
            curvature = Implicit(self, results[n_outputs:], grams)
        elif n_grams:
            curvature = self._factored(join_blocks(grams))
        return Point(coef, value, descent, totals, curvature, information)

    def _factored(self, matrix: Symmetric) -> Factored:
        if self.ridge is not None:
            self.ridge.add_to(matrix)
        movable = matrix if self.free is None else zeroed_outside(matrix, self.free)
        root = getattr(self.design, "factorise", factorise)(movable, self.least_pivot)
        return Factored(matrix, root, self.free)

    @by_chunk
    def row_results(self, coef: Floats, n_states: int = 0, observed: bool = False) -> Floats:
        """Each row's weighted score for each output, and then the loss's state."""
        out = np.empty((len(coef) + n_states, self.design.n_rows))
        plan = Plan(len(coef), 0, self.loss.n_totals)
        self.design.sweep(self.loss.function, self.loss.rows(observed, out), coef, plan)
        return out

    def curvature_cost(self, overhead: float = 0) -> float:
        """The cost of a pass that factorises the Hessian, in passes that do not.

        Either kind costs `overhead` cycles beside its work on the rows.
        """
        design, loss = self.design, self.loss
        order = design.n_core * loss.n_coupled
        factorising = (
            order**2 * design.n_columns * loss.n_coupled / 10 * self.stride / design.n_rows
        )
        whole = design.row_work(loss.n_outputs, loss.n_grams) + factorising
        fixed = overhead / design.n_rows
        return (whole + fixed) / (design.row_work(loss.n_outputs, 0) + fixed)


def join_blocks(blocks: Any) -> Any:
    """The symmetric matrix whose lower triangle of symmetric blocks is given row by row."""
    if len(blocks) == 1:
        return blocks[0]
    n_outputs, width = math.isqrt(2 * len(blocks)), blocks.shape[1]
    rows, columns = np.tril_indices(n_outputs)
    matrix = np.empty((n_outputs, width, n_outputs, width))
    matrix[rows, :, columns, :] = matrix[columns, :, rows, :] = blocks
    return matrix.reshape(n_outputs * width, -1)
