"""A model's coefficients along falling penalties."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from surefit._data.categories import Level
from surefit._engines.paths.problem import N_ALPHAS, PathProblem
from surefit._engines.paths.rules import response_factor
from surefit._formula.encoder import Encoder
from surefit._linear.penalty.tuning import given_alphas
from surefit._runtime.messages import counted, require_number, warn
from surefit._types import Array, Floats, Integers
from surefit.errors import ConvergenceWarning


@dataclass(eq=False)
class Path:
    """Each array has an entry, or a row, for each alpha.

    Attributes
    ----------
    alphas : array
    intercepts : array
        With more than two classes, it has a column for each.
    sparse_coefs : scipy.sparse.csr_array
        `coefs`, without the memory for its zeros. With classes, each term's are side by side.
    deviance : array
    null_deviance : float
    violations : array
        The worst miss of the optimality (KKT) conditions, as a share of the L1 penalty.
    classes : tuple
    """

    alphas: Floats
    intercepts: Floats
    sparse_coefs: Any
    deviance: Floats
    null_deviance: float
    violations: Floats
    classes: tuple[Level, ...]
    _encoder: Encoder
    _deviations: Floats  # of each coefficient's column

    @cached_property
    def coefs(self) -> Floats:
        """(alpha, term), in the columns' own units; or (alpha, class, term)."""
        coefs: Floats = self.sparse_coefs.toarray()
        if len(self.classes) <= 2:
            return coefs
        return coefs.reshape(len(coefs), -1, len(self.classes)).transpose(0, 2, 1)

    @cached_property
    def names(self) -> Array:
        """Of the terms in `coefs`."""
        return np.array(self._encoder.column_names()[int(self._encoder.intercept) :], object)

    @property
    def n_nonzero(self) -> Integers:
        return np.asarray(np.diff(self.sparse_coefs.indptr))

    def __repr__(self) -> str:
        return (
            f"<Path of {counted(len(self.alphas), 'alpha')} from {self.alphas[0]:.4g} to "
            f"{self.alphas[-1]:.4g}, with up to {self.n_nonzero.max():,} not zero>"
        )


def trace_path(
    problem: PathProblem,
    encoder: Encoder,
    classes: tuple[Level, ...],
    wanted: Any,
    least_share: float | None,
    tol: float | None,
) -> Path:
    for name, value in (("alpha_min_ratio", least_share), ("tol", tol)):
        if value is not None:
            require_number(name, value, 0, 1, "()")
    alphas, walker = given_alphas(wanted), problem.walker()
    if alphas is None:
        alphas = problem.grid(walker, wanted or N_ALPHAS, least_share)
    rising, places = np.unique(alphas, return_inverse=True)
    found = problem.follow(walker, rising[::-1].tolist(), tol or problem.default_tol(len(alphas)))
    solutions = [found[~place] for place in places.tolist()]
    if failed := [alpha for alpha, s in zip(alphas, solutions, strict=True) if not s.converged]:
        warn(
            f"The path did not converge at {counted(len(failed), 'alpha')}, the largest "
            f"{max(failed):.3g}. See its `violations`, and use larger alphas or raise max_iter.",
            ConvergenceWarning,
        )
    (intercepts, slopes), unit = problem.to_user(solutions), response_factor(problem.loss)
    slopes.sort_indices()
    return Path(
        alphas, intercepts if problem.n_outputs > 1 else intercepts[:, 0], slopes,
        np.array([s.deviance for s in solutions]) / unit / unit,
        walker.spread.null_deviance / unit / unit,
        np.array([s.violation for s in solutions]), classes, encoder, problem.deviations(walker),
    )  # fmt: skip
