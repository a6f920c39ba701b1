"""How strongly each row pulls its own fitted value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from surefit._chunks.lazy import by_chunk
from surefit._design import row_sums
from surefit._design.design import Design
from surefit._design.device import DeviceDesign
from surefit._engines.glm.objective import Objective
from surefit._engines.glm.optimum import Optimum
from surefit._linalg.cholesky import InverseRoot
from surefit._types import Floats

_LEAST_ROOM = 1e-9  # of a leverage below 1
_BLOCK_CELLS = 2_000_000


def quadratic_forms(design: Design, matrix: Any) -> Floats:
    if isinstance(design, DeviceDesign):
        return design.quadratic_forms(matrix)
    return row_sums.quadratic_forms(design, matrix)


def predictor_variances(design: Design, root: InverseRoot) -> Floats:
    """`x' inverse x` for each row. Times the row's working weight, that is its leverage."""
    return quadratic_forms(design, root.inverse())


def predictor_covariances(design: Design, root: InverseRoot) -> Iterator[tuple[slice, Floats]]:
    """The same for coupled outputs, as (row, output, output), a block of rows at a time."""
    width = design.n_columns
    n_outputs = len(root.root) // width
    blocks = np.reshape(np.asarray(root.inverse()), (n_outputs, width, n_outputs, width))
    step = max(_BLOCK_CELLS // n_outputs**2, 1)
    for start in range(0, design.n_rows, step):
        part = design.take(np.arange(start, min(start + step, design.n_rows)))
        forms = np.empty((part.n_rows, n_outputs, n_outputs))
        for k, other in zip(*np.tril_indices(n_outputs), strict=True):
            block = blocks[k, :, other]
            forms[:, k, other] = forms[:, other, k] = quadratic_forms(part, (block + block.T) / 2)
        yield slice(start, start + step), forms


def class_weight_roots(probability: Floats, weight: Floats | float) -> Floats:
    """For each row of the non-reference classes' p, an F with `F F' = weight (diag p - p p')`."""
    root = np.sqrt(probability)
    shrink = 1 / (1 + np.sqrt(np.maximum(1 - probability.sum(axis=1), 0)))
    factor = -(probability * shrink[:, None])[:, :, None] * root[:, None, :]
    factor += root[:, :, None] * np.eye(root.shape[1])
    return np.asarray(factor * np.reshape(np.sqrt(weight), (-1, 1, 1)))


class Deletion(NamedTuple):
    """What leaving out one observation of each row would do. NaN where its leverage is 1."""

    leverage: Floats
    scores: Floats  # (output, row): the observation's, at the fit to the others
    shifts: Floats  # (output, row): how far it has pulled its own predictor


def deletions(optimum: Optimum, repeats: Floats | None, power: float = 1) -> Deletion:
    """Scores are multiplied by `(1 - leverage) ** -power`, a matrix if outputs are coupled."""
    objective, n_outputs = optimum.objective, len(optimum.coef)
    results = objective.row_results(optimum.coef, objective.loss.n_coupled)
    scores, state = results[:n_outputs], results[n_outputs:]
    if repeats is not None:
        scores /= repeats
    if objective.loss.n_grams == 1:
        variances = predictor_variances(optimum.design, optimum.inverse_root)
        leverage = variances * (state[0] if repeats is None else state[0] / repeats)
        scores /= _room(leverage) ** power
        return Deletion(leverage, scores, scores * variances)
    weight = objective.loss.weight if repeats is None else None
    leverage, shifts = np.empty(optimum.design.n_rows), np.empty(scores.shape)
    for rows, forms in predictor_covariances(optimum.design, optimum.inverse_root):
        factor = class_weight_roots(state[:, rows].T, 1 if weight is None else weight[rows])
        pulled, score = factor.mT @ forms, scores[:, rows].T[..., None]
        sizes, axes = np.linalg.eigh(pulled @ factor)
        sizes = np.maximum(sizes, 1e-10)  # rounding in so small a gain does no harm
        gain = (_room(sizes) ** -power - 1) / sizes
        score = score + factor @ (axes @ (gain[..., None] * (axes.mT @ (pulled @ score))))
        leverage[rows] = np.einsum("iab,iba->i", pulled, factor)
        scores[:, rows], shifts[:, rows] = score[..., 0].T, (forms @ score)[..., 0].T
    return Deletion(leverage, scores, shifts)


@by_chunk
def deleted_scores(
    objective: Objective, coef: Floats, root: InverseRoot, repeats: Floats | None, power: float
) -> Floats:
    return deletions(Optimum(objective, coef, root, np.asarray), repeats, power).scores


def _room(leverage: Floats) -> Floats:
    return np.where(leverage > 1 - _LEAST_ROOM, np.nan, 1 - leverage)
