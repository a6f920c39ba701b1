"""The points at which a kernel model is expanded: training rows, landmarks or frequencies."""

import math
from typing import Any, Literal

import numpy as np
import scipy.linalg

from surefit._base.embedding import Embedding, StoredPoints
from surefit._engines.distances.measures import DOT
from surefit._engines.distances.points import Points, is_sparse, like
from surefit._engines.kernels.matrices import Called, Columns, Compiled, Precomputed, Similarity
from surefit._engines.kernels.program import WAVE, Factor, as_program
from surefit._runtime.blas import blas_for_order
from surefit._saved import record
from surefit._types import Floats, Integers
from surefit.errors import SurefitError
from surefit.kernels._kernels import BuiltIn, Kernel

_LEAST_EIGENVALUE = 1e-12  # of the landmarks' kernel matrix, as a share of the greatest


def similarity_of(kernel: Any) -> Similarity:
    if isinstance(kernel, Kernel):
        return kernel._compiled()
    return Called(kernel) if callable(kernel) else Precomputed()


@record
class Basis:
    kind: Literal["rows", "nystroem", "fourier"]
    kernel: BuiltIn | Literal["precomputed"]  # or a function, which cannot be saved
    points: StoredPoints
    positions: Integers  # in the training table

    @classmethod
    def of_rows(
        cls, kernel: Any, points: Points, positions: Integers, kind: Any = "rows"
    ) -> "Basis":
        kept = np.empty((len(positions), 0)) if kernel == "precomputed" else points
        kept = kept.copy() if is_sparse(kept) else kept  # it may be the user's own matrix
        return cls(kind, kernel, StoredPoints.of(kept), positions)

    def __len__(self) -> int:
        return len(self.points)

    def fits(self, embedding: Embedding) -> bool:
        if self.positions.shape != (len(self),) or self.positions.dtype.kind != "i":
            return False
        if isinstance(self.kernel, str):
            inside = (self.positions >= 0) & (self.positions < embedding.width)
            return self.kind == "rows" and bool(inside.all())
        return self.points.width == embedding.width and None not in self.kernel._numbers()

    def columns(self, part: slice | None = None) -> Columns:
        points, positions = self.points.points, self.positions
        if part is not None:
            points, positions = points[part], positions[part]
        if self.kind != "fourier" or isinstance(self.kernel, str):
            return similarity_of(self.kernel).at(points, positions)
        height = math.sqrt(2 * self.kernel._peak() / len(self))
        return Compiled(as_program([(Factor(DOT, WAVE, 1.0, (height, 0, 0, 0)),)])).at(points)


def draw_fourier(kernel: Any, points: Points, count: int, seed: int) -> Basis:
    """Each frequency comes with its negative. The pair spans its sine and cosine."""
    if not isinstance(kernel, Kernel):
        raise SurefitError("Fourier features need a built-in kernel. Use Nystroem for any other.")
    half = kernel._frequencies(np.random.default_rng(seed), ((count + 1) // 2, points.shape[1]))
    frequencies = like(np.vstack([half, -half])[:count], points)
    return Basis.of_rows(kernel, frequencies, np.arange(count), "fourier")


def draw_nystroem(
    kernel: Any, points: Points, positions: Integers, weight: Floats, count: int, seed: int
) -> tuple[Basis, Floats]:
    """Landmarks, and the inverse root of their kernel matrix."""
    rows = np.arange(len(weight))
    if count < len(rows):
        keys = np.random.default_rng(seed).exponential(size=len(rows)) / weight
        rows = np.sort(np.argpartition(keys, count)[:count])
    basis = Basis.of_rows(kernel, points[rows], positions[rows], "nystroem")
    with blas_for_order(len(rows)):
        values, vectors = scipy.linalg.eigh(basis.columns().matrix(points[rows]), driver="evd")
        kept = values > _LEAST_EIGENVALUE * max(values[-1], 0)
        return basis, vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T
